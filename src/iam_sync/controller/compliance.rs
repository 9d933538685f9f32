//! Keeps each `IamGuardrail`'s status: whether it is in force, and which stored roles break it.

use std::{collections::BTreeMap, sync::Arc};

use futures::channel::mpsc::{
    UnboundedReceiver, UnboundedSender, {self},
};
use jiff::Timestamp;
use kube::{CustomResourceExt, Resource};
use parking_lot::Mutex;

use super::Controller;
use crate::{
    cluster::{EventType, GuardrailStatus, Requeue, Violation},
    iam_sync::judge::StoredGuardrail,
    model::Key,
    role::guardrail::IamGuardrail,
};

/// A guardrail as it was judged, with what broke it.
type Standing = (Arc<StoredGuardrail>, Vec<Violation>);

pub struct Compliance {
    standings: Mutex<BTreeMap<String, Standing>>,
    changed: UnboundedSender<Key>,
}

impl Compliance {
    pub fn new() -> (Self, UnboundedReceiver<Key>) {
        let (changed, changes) = mpsc::unbounded();
        (
            Self {
                standings: Mutex::default(),
                changed,
            },
            changes,
        )
    }

    pub fn publish(
        &self,
        guardrails: &[Arc<StoredGuardrail>],
        mut violations: BTreeMap<&str, Vec<Violation>>,
    ) {
        let mut standings = self.standings.lock();
        let (mut before, mut changed) = (std::mem::take(&mut *standings), Vec::new());
        for guardrail in guardrails {
            let name = guardrail.compiled.name();
            let mut violations = violations.remove(name).unwrap_or_default();
            violations.sort();
            let standing = (guardrail.clone(), violations);
            if before.remove(name).as_ref() != Some(&standing) {
                changed.push(name.to_owned());
            }
            standings.insert(name.to_owned(), standing);
        }
        for name in changed.into_iter().chain(before.into_keys()) {
            // It fails only while the controllers are being stopped.
            self.changed.unbounded_send(Key::new("", name)).ok();
        }
    }
}

impl Controller<'_> {
    pub(super) async fn report_compliance(&self, key: Key) -> Requeue {
        let standing = self.compliance.standings.lock().get(&key.name).cloned();
        self.iam
            .metrics
            .count_violations(&key.name, standing.as_ref().map(|(_, all)| all.len()));
        let Some(standing) = standing else {
            return Requeue::Done;
        };
        match self.write_compliance(&key, standing).await {
            Ok(()) => Requeue::Done,
            Err(error) => {
                tracing::warn!(guardrail = key.name, %error, "could not write the status");
                Requeue::Retry
            }
        }
    }

    async fn write_compliance(
        &self,
        key: &Key,
        (guardrail, violations): Standing,
    ) -> kube::Result<()> {
        let (cluster, resource) = (&self.iam.cluster, IamGuardrail::api_resource());
        let Some(object) = cluster.api(&resource, "").get_opt(&key.name).await? else {
            return Ok(());
        };
        let old: GuardrailStatus = object.status();
        let new = old.next(
            guardrail.generation,
            guardrail.compiled.problems(),
            violations,
            Timestamp::now(),
        );
        if new != old {
            cluster.write_status(&resource, key, &new).await?;
        }
        if let Some(first) = new
            .violations
            .iter()
            .find(|violation| !old.violations.contains(violation))
        {
            let Violation {
                namespace,
                name,
                message,
            } = first;
            let note = format!(
                "{namespace}/{name} breaks it ({} in all): {message}",
                new.violation_count
            );
            cluster
                .event(
                    object.object_ref(&resource),
                    EventType::Warning,
                    "Violations",
                    &note,
                )
                .await;
        }
        Ok(())
    }
}
