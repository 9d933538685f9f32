//! Reports on each `IamExemption`: in its status, in metrics, and in Events before it expires.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::{
    StreamExt,
    channel::mpsc::{self, UnboundedReceiver, UnboundedSender},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{CustomResourceExt, Resource};
use parking_lot::Mutex;

use super::Controller;
use crate::{
    cluster::{EventType, Requeue, run_controller},
    iam_sync::judge::Exemptions,
    model::{ConditionState, Key, set_condition},
    role::guardrail::{Exemption, IamExemption, IamExemptionStatus},
};

const ROLES_NAMED: usize = 50;
const EXPIRING: &str = "Expiring";
/// How long before the end a notice is given, the last first.
const NOTICES: [(SignedDuration, &str); 2] = [
    (SignedDuration::from_hours(24), "WithinADay"),
    (SignedDuration::from_hours(14 * 24), "WithinTwoWeeks"),
];
/// A status that someone else has overwritten is put right within this time, and a notice given.
const RESYNC: Duration = Duration::from_secs(300);

#[derive(PartialEq)]
struct Report {
    exemption: Arc<Exemption>,
    has_expired: bool,
    /// The Iamroles that need it, in order.
    roles: Vec<ObjectReference>,
}

pub struct ExemptionReports {
    reports: Mutex<BTreeMap<String, Arc<Report>>>,
    changed: UnboundedSender<String>,
}

impl ExemptionReports {
    /// The receiver is for `report_exemptions`.
    pub fn new() -> (Self, UnboundedReceiver<String>) {
        let (changed, changes) = mpsc::unbounded();
        let reports = Mutex::default();
        (Self { reports, changed }, changes)
    }
}

impl Controller<'_> {
    pub(super) fn publish_exemptions(
        &self,
        exemptions: &Exemptions,
        mut roles: HashMap<String, Vec<ObjectReference>>,
    ) {
        let mut reports = self.exemptions.reports.lock();
        let before = std::mem::take(&mut *reports);
        for exemption in exemptions.all() {
            let mut roles = roles.remove(&exemption.name).unwrap_or_default();
            roles.sort_by_cached_key(role_name);
            let report = Arc::new(Report {
                exemption: exemption.clone(),
                has_expired: exemptions
                    .expired
                    .iter()
                    .any(|it| it.name == exemption.name),
                roles,
            });
            if before.get(&exemption.name) != Some(&report) {
                // It fails only while the controllers are being stopped.
                self.exemptions
                    .changed
                    .unbounded_send(exemption.name.clone())
                    .ok();
            }
            reports.insert(exemption.name.clone(), report);
        }
        if *reports != before {
            let counts = reports.values().map(|it| (&*it.exemption, it.roles.len()));
            self.iam.metrics.count_exemptions(counts);
        }
    }

    /// Never returns.
    pub(super) async fn report_exemptions(&self, changes: UnboundedReceiver<String>) {
        let report = |key: Key| async move {
            self.report_exemption(&key).await.unwrap_or_else(|error| {
                tracing::warn!(exemption = key.name, %error, "cannot write the status");
                Requeue::Retry
            })
        };
        run_controller(changes.map(|name| Key::new("", name)), 1, report).await;
    }

    async fn report_exemption(&self, key: &Key) -> kube::Result<Requeue> {
        let Some(report) = self.exemptions.reports.lock().get(&key.name).cloned() else {
            return Ok(Requeue::Done);
        };
        let (cluster, resource) = (&self.iam.cluster, IamExemption::api_resource());
        let stored = cluster.api(&resource, "").get_opt(&key.name).await?;
        let Some(stored) = stored.filter(|it| it.metadata.uid == report.exemption.uid) else {
            return Ok(Requeue::Done);
        };
        let old: IamExemptionStatus = stored.status();
        let new = report.status(&old, Timestamp::now());
        // Events go first: after a crash in between, one is repeated and none is lost.
        if let Some((reason, note)) = report.notice(&new) {
            let is_news = stage(&old) != stage(&new);
            let named = report
                .roles
                .iter()
                .take(if is_news { usize::MAX } else { ROLES_NAMED });
            let roles = named.filter(|it| is_news || !old.roles.contains(&role_name(it)));
            let itself = is_news.then(|| stored.object_ref(&resource));
            if let Some(itself) = itself {
                cluster
                    .event(itself, EventType::Warning, reason, &note)
                    .await;
            }
            for role in roles.filter(|_| !report.has_expired) {
                cluster
                    .event(role.clone(), EventType::Warning, "ExemptionExpiring", &note)
                    .await;
            }
        }
        if new != old {
            cluster.write_status(&resource, key, &new).await?;
        }
        Ok(Requeue::After(RESYNC))
    }
}

fn role_name(role: &ObjectReference) -> String {
    let [namespace, name] =
        [&role.namespace, &role.name].map(|it| it.as_deref().unwrap_or_default());
    format!("{namespace}/{name}")
}

/// It changes with each notice, and with the date.
fn stage(status: &IamExemptionStatus) -> Option<(&str, &str)> {
    let condition = status.conditions.iter().find(|it| it.type_ == EXPIRING)?;
    Some((&condition.reason, &condition.message))
}

impl Report {
    fn status(&self, old: &IamExemptionStatus, now: Timestamp) -> IamExemptionStatus {
        let (exemption, mut conditions) = (&self.exemption, old.conditions.clone());
        let mut set = |kind, holds, reason: &str, message: &str| {
            let state = ConditionState {
                holds,
                reason,
                message,
            };
            set_condition(&mut conditions, kind, state, exemption.generation, now);
        };
        let faults = exemption.problems.iter().filter(|it| it.refuses());
        let faults: Vec<_> = faults.map(ToString::to_string).collect();
        let ends = exemption
            .expires
            .map(|at| format!("its end is {at}"))
            .unwrap_or_default();
        match (faults.is_empty(), self.has_expired) {
            (false, _) => set("Ready", false, "Invalid", &faults.join("; ")),
            (true, true) => set("Ready", false, "Expired", &ends),
            (true, false) => set("Ready", true, "InForce", ""),
        }
        let left = exemption
            .expires
            .filter(|_| faults.is_empty())
            .map(|at| now.duration_until(at));
        match NOTICES
            .iter()
            .find(|(notice, _)| left.is_some_and(|left| left <= *notice))
        {
            Some(_) if self.has_expired => set(EXPIRING, false, "Expired", &ends),
            Some((_, reason)) => set(EXPIRING, true, reason, &ends),
            None => set(EXPIRING, false, "NotSoon", &ends),
        }
        IamExemptionStatus {
            observed_generation: exemption.generation,
            conditions,
            role_count: u32::try_from(self.roles.len()).unwrap_or(u32::MAX),
            roles: self.roles.iter().take(ROLES_NAMED).map(role_name).collect(),
        }
    }

    /// The reason and the note of an Event about the end, if that is near or past.
    fn notice(&self, status: &IamExemptionStatus) -> Option<(&'static str, String)> {
        let (name, at) = (&self.exemption.name, self.exemption.expires?);
        Some(match stage(status)?.0 {
            "NotSoon" => return None,
            "Expired" => (
                "Expired",
                format!(
                    "the IamExemption {name} expired at {at}, so what only it admitted is being taken from its roles in IAM"
                ),
            ),
            _ => (
                EXPIRING,
                format!(
                    "the IamExemption {name} expires at {at}, and what only it admits will then be taken from its roles in IAM; do without that, or have the platform team extend it"
                ),
            ),
        })
    }
}
