//! The verdict on an object of any kind, without a cluster.

use jiff::Timestamp;
use serde_json::Value;

use super::{Purpose, find, misspelt::misspelt, schema};
use crate::{
    audit, exceptions, iam_sync,
    inventory::{Inventory, files::Kinds},
    model::{
        ClusterIdentity, FieldPath, Finding, GroupKind, limits::Limit, unparsed::size_of_parsed,
    },
};

pub const OBJECT_LIMIT: Limit = Limit {
    what: "an object that it admits",
    // The most that the API server takes in a request.
    bytes: 3 << 20,
    values: 10_000,
    advice: "split it into several",
};

/// Each feature's judge of one inventory.
pub struct InventoryJudges<'a> {
    pub iam: iam_sync::InventoryJudge<'a>,
    pub exceptions: exceptions::InventoryJudge<'a>,
    pub audit: audit::InventoryJudge,
}

impl<'a> InventoryJudges<'a> {
    pub fn new(inventory: &'a Inventory, identity: ClusterIdentity, now: Timestamp) -> Self {
        Self {
            iam: iam_sync::InventoryJudge::new(inventory, identity),
            exceptions: exceptions::InventoryJudge::new(inventory, now),
            audit: audit::InventoryJudge::new(inventory),
        }
    }

    /// What admission would add to `judge_alone`.
    pub fn admit(&self, object: &Value) -> Option<Vec<Finding>> {
        let judge = find(GroupKind::of(object))?.judge_in_inventory?;
        Some(judge(self, object))
    }

    /// What kubectl, the API server, admission and the audit would say, given the result of
    /// `judge_alone`. `None` if none of them has rules for the object.
    pub fn judge(&self, object: &Value, alone: Option<Vec<Finding>>) -> Option<Vec<Finding>> {
        let verdicts = [
            misspelt(object).map(|finding| vec![finding]),
            schema::invalid_name(object).map(|finding| vec![finding]),
            alone,
            self.admit(object),
            self.audit.judge(object),
        ];
        let findings = verdicts.into_iter().flatten().reduce(|mut all, more| {
            all.extend(more);
            all
        });
        with_unknown_fields(object, findings)
    }
}

/// What can be said of an object with no other in sight, or the refusal of one that is too large
/// to admit. `None` if there is nothing to say of its kind.
pub fn judge_alone(object: &Value) -> Option<Vec<Finding>> {
    let kind = find(GroupKind::of(object))?;
    if kind.webhook.is_some()
        && let Err(too_large) =
            OBJECT_LIMIT.check(size_of_parsed(object, &[]), &FieldPath::default())
    {
        return Some(vec![too_large]);
    }
    kind.judge_alone.map(|judge| judge(object))
}

/// For the commands that give no verdicts: why the cluster would never hold this object, if it is
/// context or only a slip in its type keeps it from being read.
pub fn refusal_of_context(object: &Value) -> Option<Finding> {
    misspelt(object).or_else(|| {
        Purpose::Verdicts.context_scope(object)?;
        let findings = with_unknown_fields(object, judge_alone(object))?;
        findings.into_iter().find(Finding::refuses)
    })
}

pub fn is_misspelt(object: &Value) -> bool {
    misspelt(object).is_some()
}

/// A kind's own judge may have refused the same field already.
fn with_unknown_fields(object: &Value, findings: Option<Vec<Finding>>) -> Option<Vec<Finding>> {
    let mut unknown = schema::unknown_fields(object);
    if unknown.is_empty() {
        return findings;
    }
    let findings = findings.unwrap_or_default();
    unknown.retain(|field| {
        !findings
            .iter()
            .any(|it| it.refuses() && it.path == field.path)
    });
    Some([findings, unknown].concat())
}
