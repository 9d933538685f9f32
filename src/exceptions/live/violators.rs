//! Judges stored exceptions again, to find those that break a guardrail.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::Snapshot;
use crate::{
    cluster::Cache,
    exceptions::native::MatchConditions,
    guardrail::{Violation, Violator},
    model::NamespaceInfo,
};

/// The exceptions that break each guardrail, by the guardrail's name.
pub fn find(
    snapshot: &Snapshot,
    exempt: &HashSet<String>,
    namespaces: &Cache<NamespaceInfo>,
) -> HashMap<String, Vec<Violator>> {
    let (now, mut violators) = (Timestamp::now(), HashMap::<_, Vec<_>>::new());
    let mut conditions = MatchConditions::new(&snapshot.rules);
    let mut exceptions: Vec<_> = snapshot.exceptions.iter().collect();
    exceptions.retain(|exception| !exempt.contains(&exception.uid));
    // Of two that conflict, the newer is at fault.
    exceptions.sort_by_key(|exception| exception.summary.created);
    for exception in exceptions {
        let conflicts = conditions.conflicts(&exception.summary);
        conditions.add(&exception.summary);
        // The namespace's arrival in the cache starts another reconcile.
        let Some(namespace) = namespaces.get("", &exception.key.namespace) else {
            continue;
        };
        for (guardrail, problem) in
            snapshot
                .rules
                .violations(&exception.summary, &namespace.labels, conflicts, now)
        {
            let violator = Violator {
                object: exception.reference(),
                violation: Violation::new(&exception.key, &problem),
            };
            violators
                .entry(guardrail.name.clone())
                .or_default()
                .push(violator);
        }
    }
    violators
}
