//! The verdict on a write, from the caches.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::Exceptions;
use crate::{
    cluster::NAME,
    exceptions::{
        judge::{ExceptionNamespace, MOST_EXAMPLE_NAMESPACES, Rules},
        kyverno::{Group, exception::Exception},
        native::{self, MatchConditions},
        summary::Summary,
    },
    model::{FieldPath, Finding, Key, Review, Rule},
};

/// How long an admitted exception may take to reach the cache, if it is stored at all.
const LONGEST_CACHE_LAG: Duration = Duration::from_secs(3);

/// The exceptions of native policies that were admitted and that the cache does not show yet.
/// `kubectl apply` sends the next object of a file sooner than the watch brings the last.
pub type RecentlyAdmitted = Mutex<HashMap<Key, (Instant, Arc<Summary>)>>;

fn unavailable(what: &str, why: &str) -> Vec<Finding> {
    let why = format!("Portreeve has not loaded {what} yet ({why}); try again");
    vec![Finding::refusal(
        Rule::Unavailable,
        FieldPath::default(),
        why,
    )]
}

impl Exceptions {
    pub async fn admit(&self, review: &Review) -> Vec<Finding> {
        // Portreeve's own writes are admitted, because this replica's caches may lag behind those of
        // the leader that computed the bypass.
        let own_account = format!("system:serviceaccount:{}:{NAME}", self.cluster.namespace);
        if review.user_info.username == own_account {
            return Vec::new();
        }
        let caches = &self.caches;
        if let Some(why) = caches.rules_loading() {
            return unavailable("its rules", &why);
        }
        let namespace = match self.cluster.await_namespace(&review.namespace).await {
            Ok(namespace) => namespace,
            Err(unknown) => return vec![unknown],
        };
        let Some(group) = Exception::group_of(&review.object) else {
            let why = "the object is not one of Kyverno's PolicyExceptions";
            return vec![Finding::refusal(Rule::Malformed, FieldPath::default(), why)];
        };
        let now = Timestamp::now();
        let exception = Exception::new(group, &review.namespace, &review.object, None, now);
        let summary = &exception.summary;
        let rules = caches.rules(&caches.guardrails.all(), &caches.bypasses.all());
        let exception_namespace = ExceptionNamespace {
            labels: &namespace.labels,
            policies: Some(&caches.namespaced_policies.in_namespace(&review.namespace)),
            example_namespaces: &|prefix| {
                let names = self.cluster.namespaces.keys().into_iter().map(|it| it.name);
                let near = names.filter(|name| name.starts_with(prefix));
                near.take(MOST_EXAMPLE_NAMESPACES).collect()
            },
        };
        let judge = |conflicts| rules.judge(&exception, &exception_namespace, conflicts, now);
        let findings = judge(Vec::new());
        let has_conditions = summary.cel().is_some_and(|it| !it.conditions.is_empty());
        if !has_conditions || rules.native_policies(summary).is_empty() {
            return findings;
        }
        if let Some(why) = caches.exceptions_of(Group::Cel).loading() {
            return unavailable("the policy's other exceptions", &why);
        }
        let will_be_stored = !review.dry_run && !findings.iter().any(Finding::refuses);
        match self.take_condition_names(summary, &rules, will_be_stored) {
            Ok(()) => findings,
            Err(conflicts) => judge(conflicts),
        }
    }

    /// Fails with the conflicts between its conditions and those of every other exception.
    fn take_condition_names(
        &self,
        summary: &Arc<Summary>,
        rules: &Rules,
        will_be_stored: bool,
    ) -> Result<(), Vec<Finding>> {
        let written = Key::new(&summary.namespace, &summary.name);
        let (policies, mut conditions) = (
            native::policies_of(summary, rules),
            MatchConditions::new(rules),
        );
        let cache = self.caches.exceptions_of(Group::Cel);
        // The lock keeps two requests from taking the same name. Every namespace waits for it, so no
        // judging is done while it is held.
        let mut admitted = self.admitted.lock();
        admitted.retain(|key, (at, summary)| {
            let stored = cache.get(&key.namespace, &key.name);
            at.elapsed() < LONGEST_CACHE_LAG
                && stored.is_none_or(|stored| stored.summary.fingerprint != summary.fingerprint)
        });
        for stored in cache.all().iter().filter(|it| it.key != written) {
            conditions.add_to(&policies, &stored.summary);
        }
        // An admitted edit may still fail, so the stored version's names stay taken too.
        for (_, (_, other)) in admitted.iter().filter(|(key, _)| **key != written) {
            conditions.add_to(&policies, other);
        }
        // Where no guardrail denies it, an exception with conflicts is admitted. It is not recorded,
        // because nothing would limit how many there are.
        let conflicts = conditions.conflicts(summary);
        if !conflicts.is_empty() {
            return Err(conflicts);
        }
        if will_be_stored {
            admitted.insert(written, (Instant::now(), summary.clone()));
        }
        Ok(())
    }
}
