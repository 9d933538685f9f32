//! Keeps each PolicyBypass's exceptions as computed, and removes those no longer wanted.

use std::collections::HashSet;

use jiff::Timestamp;
use kube::core::ApiResource;
use prometheus_client::metrics::{family::Family, gauge::Gauge};

use super::{
    Exceptions, Snapshot,
    plan::{
        Outcome, Report, Step, {self},
    },
    stored::{StoredBypass, StoredException},
    writes,
};
use crate::{
    cluster::CacheState,
    exceptions::{
        bypass::resource::{Kept, PolicyBypass},
        kyverno::Group,
        native::MatchConditions,
    },
};

pub type Gauges = Family<[(&'static str, String); 1], Gauge>;

#[derive(Default)]
pub struct Pass {
    /// The UIDs of the exceptions that are now right or gone, whatever the snapshot shows.
    pub handled: HashSet<String>,
    pub failed: bool,
}

impl Exceptions {
    pub(super) async fn keep_bypasses(&self, snapshot: &Snapshot) -> Pass {
        let (mut pass, mut readiness) = (Pass::default(), Vec::new());
        for exception in snapshot
            .exceptions
            .iter()
            .filter(|exception| is_stale(exception, snapshot))
        {
            match self.remove(exception).await {
                Ok(()) => drop(pass.handled.insert(exception.uid.clone())),
                Err(error) => {
                    tracing::warn!(exception = %exception.key, %error, "cannot remove a bypass's exception");
                    pass.failed = true;
                }
            }
        }
        let mut conditions = MatchConditions::new(&snapshot.rules);
        if !snapshot.bypasses.is_empty() {
            // What a bypass has written is counted already, even if it is out of date.
            let is_kept = |it: &StoredException| snapshot.bypasses.iter().any(|by| by.owns(it));
            let others = snapshot.exceptions.iter().filter(|it| !is_kept(it));
            others.for_each(|exception| conditions.add(&exception.read));
        }
        for bypass in &snapshot.bypasses {
            let mut reports = Vec::new();
            for group in Group::ALL {
                reports.push(
                    self.keep(bypass, group, snapshot, &conditions, &mut pass)
                        .await,
                );
            }
            let status = plan::status(bypass, reports, Timestamp::now());
            let ready = status
                .conditions
                .iter()
                .all(|condition| condition.status == "True");
            readiness.push(([("bypass", bypass.key.name.clone())], ready));
            let resource = ApiResource::erase::<PolicyBypass>(&());
            if status != bypass.state
                && let Err(error) = self
                    .cluster
                    .write_status(&resource, &bypass.key, &status)
                    .await
            {
                tracing::warn!(bypass = %bypass.key, %error, "cannot write the status");
                pass.failed = true;
            }
        }
        self.metrics.bypasses_ready.clear();
        for (labels, ready) in readiness {
            self.metrics
                .bypasses_ready
                .get_or_create(&labels)
                .set(ready.into());
        }
        pass
    }

    async fn keep(
        &self,
        bypass: &StoredBypass,
        group: Group,
        snapshot: &Snapshot,
        conditions: &MatchConditions<'_>,
        pass: &mut Pass,
    ) -> Report {
        let wanted = bypass.read.wanted(group, &snapshot.rules);
        let report = |outcome, kept| Report {
            group,
            outcome,
            kept,
            protected: wanted.protected.clone(),
        };
        let CacheState::Ready(resource) = self.caches.exceptions_of(group).state() else {
            return report(
                if wanted.spec.is_some() {
                    Outcome::Waiting
                } else {
                    Outcome::NotInstalled
                },
                None,
            );
        };
        let target = bypass.target().unwrap_or_default();
        let present = snapshot
            .exceptions
            .iter()
            .find(|stored| stored.read.group == group && stored.key == target);
        let recorded = bypass.recorded(group);
        let write = writes::Write {
            cluster: &self.cluster,
            resource: &resource,
            bypass,
            target: &target,
            wanted: &wanted,
        };
        let written = match plan::step(bypass, &wanted, present.map(|present| &**present)) {
            Step::Nothing => return report(Outcome::NothingMatches, None),
            Step::Yield => return report(Outcome::NameTaken(target.to_string()), None),
            Step::Create => write.create().await,
            Step::Repair(present) => write.repair(&present.uid).await,
            Step::Leave(present) => {
                let warnings = recorded
                    .filter(|kept| kept.uid == present.uid)
                    .map(|kept| kept.warnings.clone());
                Ok(writes::Written {
                    uid: present.uid.clone(),
                    warnings: warnings.unwrap_or_default(),
                })
            }
        };
        match written {
            Ok(writes::Written { uid, warnings }) => {
                pass.handled.insert(uid.clone());
                let policy_count = u32::try_from(wanted.policies.len()).unwrap_or(u32::MAX);
                let is_full = |name: &&String| group == Group::Cel && conditions.is_overfull(name);
                let full = wanted.policies.iter().find(is_full).cloned();
                report(
                    full.map_or(Outcome::Kept, Outcome::PolicyFull),
                    Some(Kept {
                        api_group: group.name().into(),
                        uid,
                        policy_count,
                        warnings,
                    }),
                )
            }
            Err(error) => {
                tracing::warn!(bypass = %bypass.key, exception = %target, %error, "cannot write the exception");
                pass.failed = true;
                report(Outcome::WriteFailed(error.to_string()), recorded.cloned())
            }
        }
    }
}

/// Whether it was kept for a bypass that has gone, has moved, or has nothing left to except.
fn is_stale(exception: &StoredException, snapshot: &Snapshot) -> bool {
    let mut owners = snapshot
        .bypasses
        .iter()
        .filter(|bypass| bypass.owns(exception))
        .peekable();
    (exception.state.is_some() || owners.peek().is_some())
        && !owners.any(|bypass| {
            bypass
                .read
                .writes_at(&exception.key.namespace, &exception.key.name)
                && bypass
                    .read
                    .wanted(exception.read.group, &snapshot.rules)
                    .spec
                    .is_some()
        })
}
