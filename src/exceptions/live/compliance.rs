//! Judges stored exceptions again, and names those that break a guardrail. It deletes none.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use kube::core::ApiResource;
use parking_lot::Mutex;
use prometheus_client::metrics::{family::Family, gauge::Gauge};

use super::{
    Exceptions, Snapshot,
    stored::{StoredException, StoredGuardrail},
};
use crate::{
    cluster::{Cache, EventType, Requeue, Violation},
    exceptions::{guardrail::ExceptionGuardrail, native::MatchConditions},
    model::NamespaceInfo,
};

/// A new guardrail over thousands of exceptions must not flood the API server, or hold up bypasses.
const EVENTS_A_PASS: usize = 50;

pub type Gauges = Family<[(&'static str, String); 2], Gauge>;

/// By each guardrail's UID, the UIDs of the exceptions whose violation has had its Event.
pub type Told = Mutex<HashMap<String, HashSet<String>>>;

type Offence = (Arc<StoredException>, Violation);

impl Exceptions {
    pub(super) async fn report_violations(
        &self,
        snapshot: Arc<Snapshot>,
        exempt: HashSet<String>,
        told: &Told,
    ) -> Requeue {
        let (judged, namespaces) = (snapshot.clone(), self.cluster.namespaces.clone());
        let mut offences = match tokio::task::spawn_blocking(move || {
            offences(&judged, &exempt, &namespaces)
        })
        .await
        {
            Ok(offences) => offences,
            Err(error) => {
                tracing::error!(%error, "cannot judge the stored exceptions");
                return Requeue::Retry;
            }
        };
        self.metrics.violations.clear();
        for (guardrail, offences) in &offences {
            for (_, violation) in offences {
                let labels = [
                    ("guardrail", guardrail.clone()),
                    ("namespace", violation.namespace.clone()),
                ];
                self.metrics.violations.get_or_create(&labels).inc();
            }
        }
        told.lock().retain(|uid, _| {
            snapshot
                .guardrails
                .iter()
                .any(|guardrail| guardrail.uid == *uid)
        });
        let mut next = Requeue::Done;
        for guardrail in &snapshot.guardrails {
            let offences = offences.remove(&guardrail.key.name).unwrap_or_default();
            match self.report(guardrail, &offences, told).await {
                Requeue::Done => {}
                again => next = again,
            }
        }
        next
    }

    async fn report(
        &self,
        guardrail: &StoredGuardrail,
        offences: &[Offence],
        told: &Told,
    ) -> Requeue {
        let violations = offences
            .iter()
            .map(|(_, violation)| violation.clone())
            .collect();
        let (old, problems) = (&guardrail.state, &guardrail.read.problems);
        let status = old.next(guardrail.generation, problems, violations, Timestamp::now());
        let resource = ApiResource::erase::<ExceptionGuardrail>(&());
        if status != *old
            && let Err(error) = self
                .cluster
                .write_status(&resource, &guardrail.key, &status)
                .await
        {
            tracing::warn!(guardrail = %guardrail.key, %error, "cannot write the status");
            return Requeue::Retry;
        }
        // With no memory of its own yet, a new leader takes the status for what has been said.
        let remembered = told.lock().remove(&guardrail.uid);
        let was_told = |(exception, violation): &&Offence| match &remembered {
            Some(uids) => uids.contains(&exception.uid),
            None => status == *old || old.violations.contains(violation),
        };
        let (mut known, mut new): (Vec<_>, Vec<_>) = offences.iter().partition(was_told);
        let later = new.split_off(new.len().min(EVENTS_A_PASS));
        for (exception, violation) in &new {
            let note = format!(
                "the exception {} breaks the guardrail {}: {}",
                exception.key, guardrail.key, violation.message
            );
            self.cluster
                .event(
                    exception.reference(),
                    EventType::Warning,
                    "GuardrailViolated",
                    &note,
                )
                .await;
        }
        known.extend(new);
        told.lock().insert(
            guardrail.uid.clone(),
            known
                .iter()
                .map(|(exception, _)| exception.uid.clone())
                .collect(),
        );
        if later.is_empty() {
            Requeue::Done
        } else {
            Requeue::After(Duration::from_secs(1))
        }
    }
}

/// By the guardrail's name.
fn offences(
    snapshot: &Snapshot,
    exempt: &HashSet<String>,
    namespaces: &Cache<NamespaceInfo>,
) -> HashMap<String, Vec<Offence>> {
    let (now, mut offences) = (Timestamp::now(), HashMap::<_, Vec<_>>::new());
    let mut conditions = MatchConditions::new(&snapshot.rules);
    let mut exceptions: Vec<_> = snapshot.exceptions.iter().collect();
    exceptions.retain(|exception| !exempt.contains(&exception.uid));
    // Of two that conflict, the newer is at fault.
    exceptions.sort_by_key(|exception| exception.read.created);
    for exception in exceptions {
        let conflicts = conditions.conflicts(&exception.read);
        conditions.add(&exception.read);
        // The namespace's arrival in the cache starts another pass.
        let Some(namespace) = namespaces.get("", &exception.key.namespace) else {
            continue;
        };
        for (guardrail, problem) in
            snapshot
                .rules
                .violations(&exception.read, &namespace.labels, conflicts, now)
        {
            let offence = (exception.clone(), Violation::new(&exception.key, &problem));
            offences
                .entry(guardrail.name.clone())
                .or_default()
                .push(offence);
        }
    }
    offences
}
