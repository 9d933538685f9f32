//! Keeps each PolicyBypass's exceptions as computed, and removes those no longer wanted.

use std::collections::HashSet;

use jiff::Timestamp;
use kube::core::ApiResource;
use prometheus_client::metrics::{family::Family, gauge::Gauge};

use super::{
    Exceptions, Snapshot,
    plan::{self, Action, GroupResult, SyncState},
    stored::{StoredBypass, StoredException},
    writes,
};
use crate::{
    cluster::CacheState,
    exceptions::{
        bypass::{
            Bypass,
            resource::{ManagedException, PolicyBypass},
        },
        kyverno::Group,
        native::MatchConditions,
    },
};

pub type Gauges = Family<[(&'static str, String); 1], Gauge>;

#[derive(Default)]
pub struct BypassSync {
    /// The UIDs of the exceptions that are now right or gone, whatever the snapshot shows.
    pub handled: HashSet<String>,
    pub failed: bool,
}

impl Exceptions {
    pub(super) async fn sync_bypasses(&self, snapshot: &Snapshot) -> BypassSync {
        let (mut sync, mut readiness) = (BypassSync::default(), Vec::new());
        for exception in snapshot
            .exceptions
            .iter()
            .filter(|exception| is_stale(exception, snapshot))
        {
            match self.remove(exception).await {
                Ok(()) => {
                    sync.handled.insert(exception.uid.clone());
                }
                Err(error) => {
                    tracing::warn!(exception = %exception.key, %error, "cannot remove a bypass's exception");
                    sync.failed = true;
                }
            }
        }
        let mut conditions = MatchConditions::new(&snapshot.rules);
        if !snapshot.bypasses.is_empty() {
            // `MatchConditions::new` has counted each bypass, so their exceptions are left out here.
            let is_managed = |it: &StoredException| snapshot.bypasses.iter().any(|by| by.owns(it));
            for exception in snapshot.exceptions.iter().filter(|it| !is_managed(it)) {
                conditions.add(&exception.summary);
            }
        }
        for bypass in &snapshot.bypasses {
            let mut results = Vec::new();
            for group in Group::ALL {
                results.push(
                    self.sync_group(bypass, group, snapshot, &conditions, &mut sync)
                        .await,
                );
            }
            let status = plan::status(bypass, results, Timestamp::now());
            let ready = status
                .conditions
                .iter()
                .all(|condition| condition.status == "True");
            readiness.push(([("bypass", bypass.key.name.clone())], ready));
            let resource = ApiResource::erase::<PolicyBypass>(&());
            if status != bypass.status
                && let Err(error) = self
                    .cluster
                    .write_status(&resource, &bypass.key, &status)
                    .await
            {
                tracing::warn!(bypass = %bypass.key, %error, "cannot write the status");
                sync.failed = true;
            }
        }
        self.metrics.bypasses_ready.clear();
        for (labels, ready) in readiness {
            self.metrics
                .bypasses_ready
                .get_or_create(&labels)
                .set(ready.into());
        }
        sync
    }

    async fn sync_group(
        &self,
        bypass: &StoredBypass,
        group: Group,
        snapshot: &Snapshot,
        conditions: &MatchConditions<'_>,
        sync: &mut BypassSync,
    ) -> GroupResult {
        let desired = bypass.parsed.desired(group, &snapshot.rules);
        let result = |state, managed| GroupResult {
            group,
            state,
            managed,
            protected: desired.protected.clone(),
        };
        let CacheState::Ready(resource) = self.caches.exceptions_of(group).state() else {
            return result(
                if desired.spec.is_some() {
                    SyncState::Waiting
                } else {
                    SyncState::NotInstalled
                },
                None,
            );
        };
        let target = bypass.target().unwrap_or_default();
        let present = snapshot
            .exceptions
            .iter()
            .find(|stored| stored.summary.group == group && stored.key == target);
        let recorded = bypass.recorded(group);
        let write = writes::Write {
            cluster: &self.cluster,
            resource: &resource,
            bypass,
            target: &target,
            desired: &desired,
        };
        let written = match plan::action(bypass, &desired, present.map(|present| &**present)) {
            Action::Nothing => return result(SyncState::NothingMatches, None),
            Action::NameTaken => return result(SyncState::NameTaken(target.to_string()), None),
            Action::Create => write.create().await,
            Action::Repair(present) => write.repair(&present.uid).await,
            Action::Keep(present) => {
                let warnings = recorded
                    .filter(|managed| managed.uid == present.uid)
                    .map(|managed| managed.warnings.clone());
                Ok(writes::Written {
                    uid: present.uid.clone(),
                    warnings: warnings.unwrap_or_default(),
                })
            }
        };
        match written {
            Ok(writes::Written { uid, warnings }) => {
                sync.handled.insert(uid.clone());
                let policy_count = u32::try_from(desired.policies.len()).unwrap_or(u32::MAX);
                let is_full = |name: &&String| group == Group::Cel && conditions.is_overfull(name);
                let full = desired.policies.iter().find(is_full).cloned();
                result(
                    full.map_or(SyncState::UpToDate, SyncState::PolicyFull),
                    Some(ManagedException {
                        api_group: group.name().into(),
                        uid,
                        policy_count,
                        warnings,
                    }),
                )
            }
            Err(error) => {
                tracing::warn!(bypass = %bypass.key, exception = %target, %error, "cannot write the exception");
                sync.failed = true;
                result(SyncState::WriteFailed(error.to_string()), recorded.cloned())
            }
        }
    }
}

/// Whether it was kept for a bypass that has gone, has moved, or has nothing left to except.
fn is_stale(exception: &StoredException, snapshot: &Snapshot) -> bool {
    let mut owners = snapshot
        .bypasses
        .iter()
        .filter(|bypass| bypass.owns(exception));
    let is_managed = exception.claim.is_some() || owners.clone().next().is_some();
    let is_desired_by = |bypass: &Bypass| {
        let desired = || bypass.desired(exception.summary.group, &snapshot.rules);
        bypass.writes_at(&exception.key.namespace, &exception.key.name) && desired().spec.is_some()
    };
    is_managed && !owners.any(|owner| is_desired_by(&owner.parsed))
}
