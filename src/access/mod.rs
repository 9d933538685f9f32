//! Who holds which privilege.
//!
//! ```text
//! workload ─▶ ServiceAccount ─▶ IAM role ─▶ what it permits
//!    ├──────▶ the Kyverno exceptions that may apply
//!    └──────▶ its access to the node, and its audit findings
//! ```

mod capability;
mod host;
pub mod live;
pub mod page;
mod risk;
mod role;
#[cfg(test)]
mod tests;
pub mod who_can;
mod workload;

use std::{cmp::Reverse, sync::Arc};

use jiff::Timestamp;
use rayon::prelude::*;
use serde::Serialize;
use serde_json::Value;

use self::{host::HostAccess, role::Roles};
pub use self::{role::Role, workload::Subject};
use crate::{
    audit, exceptions,
    inventory::Inventory,
    model::{ClusterIdentity, Finding, Severity},
};

const NEVER_SEEN: &str = "AWS was not read. Managed policies, permission boundaries, service \
    control policies, resource policies and Pod Identity associations can add to or take from \
    what an Iamrole declares.";

/// Exceptions that each reach every workload would make the answer grow as their product. Each
/// workload gets its share of the first number, and no less than the second.
const MOST_EXCEPTIONS_IN_ALL: usize = 500_000;
const MOST_EXCEPTIONS_EACH: usize = 50;

#[derive(Serialize)]
pub struct Explanation {
    /// The worst first.
    pub workloads: Vec<Workload>,
    pub unseen: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    #[serde(flatten)]
    pub subject: Subject,
    pub risk: Severity,
    pub reason: String,
    pub host_access: Vec<HostAccess>,
    pub roles: Vec<Arc<Role>>,
    pub exceptions: Vec<Arc<exceptions::MatchingException>>,
    /// The worst first, and accepted ones last.
    pub findings: Vec<AuditFinding>,
    #[serde(skip)]
    points: u8,
}

#[derive(Serialize)]
pub struct AuditFinding {
    pub id: String,
    pub severity: Severity,
    pub path: String,
    pub message: String,
    /// The reason for which it does not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted: Option<String>,
}

/// Explains the workloads of one namespace, or of all, and calls `done` once for each.
pub fn explain(
    inventory: &Inventory,
    namespace: Option<&str>,
    identity: ClusterIdentity,
    done: impl Fn() + Sync,
) -> Explanation {
    let roles = Roles::new(inventory, identity);
    let exceptions = exceptions::InventoryJudge::new(inventory, Timestamp::now());
    let audit = audit::InventoryJudge::new(inventory);

    let found = workload::find(inventory, namespace);
    let objects: Vec<_> = found.iter().map(|(object, _)| *object).collect();
    let most = MOST_EXCEPTIONS_EACH.max(MOST_EXCEPTIONS_IN_ALL / objects.len().max(1));
    let reached = exceptions.matching_exceptions(&objects, most);
    let cut_short = match reached.iter().filter(|reached| reached.more).count() {
        0 => None,
        count => Some(format!(
            "More than {most} exceptions may apply to {count} of the workloads. Each of those shows \
             the {most} that last longest; explain one namespace to see more."
        )),
    };

    let workloads = found.par_iter().zip(reached);
    let workloads = workloads.map(|((object, privileges), reached)| {
        let subject = Subject::new(object, privileges);
        let mut workload = Workload {
            roles: roles.held_by(&subject.namespace, privileges),
            subject,
            host_access: privileges.host_access.clone(),
            exceptions: reached.exceptions,
            findings: findings(&audit, object),
            risk: Severity::Low,
            reason: String::new(),
            points: 0,
        };
        (workload.points, workload.reason) = risk::assess(&workload);
        workload.risk = risk::level(workload.points);
        done();
        workload
    });
    let mut workloads: Vec<_> = workloads.collect();
    workloads.sort_by_cached_key(|workload| {
        let counted = workload.findings.iter().filter(|it| it.accepted.is_none());
        let severities: Vec<_> = counted.map(|finding| finding.severity).collect();
        (
            Reverse((workload.points, severities)),
            workload.subject.clone(),
        )
    });

    let held = workloads.iter().flat_map(|workload| &workload.roles);
    let unseen = unseen(inventory, cut_short.into_iter().chain(role::unseen(held)));
    Explanation { workloads, unseen }
}

/// All that an answer could not take into account.
fn unseen(inventory: &Inventory, more: impl IntoIterator<Item = String>) -> Vec<String> {
    let unread = inventory.unseen.iter().cloned();
    unread.chain(more).chain([NEVER_SEEN.into()]).collect()
}

fn findings(audit: &audit::InventoryJudge, object: &Value) -> Vec<AuditFinding> {
    let show = |finding: Finding, accepted| AuditFinding {
        path: finding.path.to_string(),
        id: finding.id().to_owned(),
        message: finding.message,
        severity: finding.severity,
        accepted,
    };
    let counted = audit.judge(object).into_iter().flatten();
    let accepted = audit.accepted(object).into_iter();
    let mut findings: Vec<_> = (counted.map(|finding| show(finding, None)))
        .chain(accepted.map(|(finding, reason)| show(finding, Some(reason))))
        .collect();
    findings.sort_by_key(|it| (it.accepted.is_some(), Reverse(it.severity)));
    findings
}
