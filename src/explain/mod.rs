//! Who holds which privilege.
//!
//! ```text
//! workload ─▶ ServiceAccount ─▶ IAM role ─▶ what it permits
//!    ├──────▶ the Kyverno exceptions that may apply
//!    └──────▶ its access to the node, and its audit findings
//! ```

mod host;
pub mod live;
pub mod page;
mod power;
mod risk;
mod role;
mod scene;
#[cfg(test)]
mod tests;
pub mod who_can;

use std::{cmp::Reverse, sync::Arc};

use jiff::Timestamp;
use rayon::prelude::*;
use serde::Serialize;
use serde_json::Value;

use self::{host::HostAccess, role::Roles};
pub use self::{role::Role, scene::Scene, scene::Subject};
use crate::{
    audit, exceptions,
    finding::{Finding, Severity},
    iam,
};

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
    pub exceptions: Vec<Exception>,
    /// The worst first, and accepted ones last.
    pub findings: Vec<AuditFinding>,
    #[serde(skip)]
    points: u8,
}

#[derive(Serialize)]
pub struct Exception {
    pub namespace: String,
    pub name: String,
    pub policies: Vec<String>,
    pub expires: Option<Timestamp>,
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

/// Calls `done` once for each workload.
pub fn explain(scene: &Scene, site: iam::Site, done: impl Fn() + Sync) -> Explanation {
    let (context, now) = (scene.context(), Timestamp::now());
    let roles = Roles::new(&context, site);
    let exceptions = exceptions::Offline::new(&context, now);
    let audit = audit::Offline::new(&context, now);

    let workloads = scene.workloads.par_iter().map(|(object, footprint)| {
        let subject = Subject::of(object, footprint);
        let reaching = exceptions.reaching(object).into_iter();
        let mut workload = Workload {
            roles: roles.held_by(&subject.namespace, footprint),
            subject,
            host_access: footprint.host_access.clone(),
            exceptions: reaching.map(Exception::from).collect(),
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
    let unseen = scene.unseen(role::unseen(held));
    Explanation { workloads, unseen }
}

fn findings(audit: &audit::Offline, object: &Value) -> Vec<AuditFinding> {
    let show = |finding: Finding, accepted| AuditFinding {
        path: finding.path.to_string(),
        message: finding.message,
        id: finding.id.into_owned(),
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

impl From<&exceptions::Reaching> for Exception {
    fn from(reaching: &exceptions::Reaching) -> Self {
        Self {
            namespace: reaching.namespace.clone(),
            name: reaching.name.clone(),
            policies: reaching.policies.clone(),
            expires: reaching.expires,
        }
    }
}
