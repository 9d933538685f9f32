//! Each workload's audit findings and Kyverno exceptions, which are all that needs its whole object.

use std::{cmp::Reverse, collections::HashSet, sync::Arc};

use rayon::prelude::*;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::Holder;
use crate::{
    audit,
    exceptions::{Matchers, WorkloadExceptions},
    model::{Finding, Severity},
};

/// How many workloads are held as values at a time.
const UNPACKED_AT_ONCE: usize = 256;

/// A large cluster has 100,000 of these and few different texts, so the texts are shared.
#[derive(Serialize)]
pub struct AuditFinding {
    pub id: Arc<str>,
    pub severity: Severity,
    pub path: Arc<str>,
    /// Cut at each `"`, which sets the names of containers and the like apart.
    #[serde(serialize_with = "joined")]
    pub message: Box<[Arc<str>]>,
    /// The reason for which it does not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted: Option<Arc<str>>,
}

#[derive(Default)]
struct SharedTexts(HashSet<Arc<str>>);

/// Gives each workload at most `most` exceptions, and calls `done` once for each.
pub fn of_each(
    holders: &[&Holder],
    exceptions: &Matchers,
    audit: &audit::InventoryJudge,
    most: usize,
    done: impl Fn(),
) -> Vec<(WorkloadExceptions, Vec<AuditFinding>)> {
    let (mut all, mut texts) = (Vec::with_capacity(holders.len()), SharedTexts::default());
    for holders in holders.chunks(UNPACKED_AT_ONCE) {
        let audited = holders.par_iter().map(|holder| {
            let object = holder.workload.object.value();
            (worst_first(audit, &object), object)
        });
        let (findings, objects): (Vec<_>, Vec<_>) = audited.unzip();
        let objects: Vec<&Value> = objects.iter().map(AsRef::as_ref).collect();
        for (exceptions, findings) in exceptions.reached(&objects, most).into_iter().zip(findings) {
            let findings = findings
                .iter()
                .map(|(it, accepted)| texts.finding(it, accepted.as_deref()));
            all.push((exceptions, findings.collect()));
            done();
        }
    }
    all
}

/// Accepted ones come last, each with its reason.
fn worst_first(audit: &audit::InventoryJudge, object: &Value) -> Vec<(Finding, Option<String>)> {
    let counted = audit.judge(object).into_iter().flatten();
    let accepted = audit.accepted(object).into_iter();
    let mut findings: Vec<_> = (counted.map(|finding| (finding, None)))
        .chain(accepted.map(|(finding, reason)| (finding, Some(reason))))
        .collect();
    findings.sort_by_key(|(it, accepted)| (accepted.is_some(), Reverse(it.severity)));
    findings
}

impl SharedTexts {
    fn finding(&mut self, finding: &Finding, accepted: Option<&str>) -> AuditFinding {
        AuditFinding {
            id: self.get(finding.id()),
            severity: finding.severity,
            path: self.get(&finding.path.to_string()),
            message: finding.message.split('"').map(|it| self.get(it)).collect(),
            accepted: accepted.map(|reason| self.get(reason)),
        }
    }

    fn get(&mut self, text: &str) -> Arc<str> {
        self.0.get(text).cloned().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            self.0.insert(text.clone());
            text
        })
    }
}

fn joined<S: Serializer>(pieces: &[Arc<str>], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&pieces.join("\""))
}
