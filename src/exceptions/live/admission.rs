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
        native::MatchConditions,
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
        let has_conditions = summary.cel().is_some_and(|it| !it.conditions.is_empty());
        if !has_conditions || rules.native_policies(summary).is_empty() {
            return rules.judge(&exception, &exception_namespace, Vec::new(), now);
        }
        if let Some(why) = caches.exceptions_of(Group::Cel).loading() {
            return unavailable("the policy's other exceptions", &why);
        }
        // The lock is held to the end, so that two requests cannot both take the same name.
        let mut admitted = self.admitted.lock();
        let key = Key::new(&summary.namespace, &summary.name);
        let conflicts = self
            .other_conditions(&key, &rules, &mut admitted)
            .conflicts(summary);
        // Where no guardrail denies it, an exception with conflicts is admitted. It is not recorded,
        // because nothing would limit how many there are.
        let fits = conflicts.is_empty();
        let findings = rules.judge(&exception, &exception_namespace, conflicts, now);
        if fits && !review.dry_run && !findings.iter().any(Finding::refuses) {
            admitted.insert(key, (Instant::now(), summary.clone()));
        }
        findings
    }

    /// The conditions of every exception but the one being written.
    fn other_conditions<'a>(
        &self,
        written: &Key,
        rules: &'a Rules,
        admitted: &mut HashMap<Key, (Instant, Arc<Summary>)>,
    ) -> MatchConditions<'a> {
        let cache = self.caches.exceptions_of(Group::Cel);
        admitted.retain(|key, (at, summary)| {
            let stored = cache.get(&key.namespace, &key.name);
            at.elapsed() < LONGEST_CACHE_LAG
                && stored.is_none_or(|stored| stored.summary.fingerprint != summary.fingerprint)
        });
        let mut conditions = MatchConditions::new(rules);
        for stored in cache.all() {
            if stored.key != *written {
                conditions.add(&stored.summary);
            }
        }
        // An admitted edit may still fail, so the stored version's names stay taken too.
        for (_, (_, summary)) in admitted.iter().filter(|(key, _)| *key != written) {
            conditions.add(summary);
        }
        conditions
    }
}
