//! Gives notice of an exception's expiry, then deletes it.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use super::{Exceptions, stored::StoredException};
use crate::{
    cluster::{CacheState, EventType, Requeue, run_controller},
    exceptions::{
        guardrail::Guardrail,
        kyverno::Group,
        lifetime::Lifetime,
        limits::{self, Trimmed},
    },
    model::Key,
};

/// How long before the expiry each Event is sent. Events last only an hour, so a single one would
/// be easy to miss.
const NOTICES: [SignedDuration; 3] = [
    SignedDuration::from_hours(1),
    SignedDuration::from_hours(24),
    SignedDuration::from_hours(7 * 24),
];
/// Timers follow a clock that stops while the machine sleeps, so sleeps are kept short.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
const WORKERS: usize = 4;

/// The last notice sent for each exception.
type NoticesSent = Mutex<HashMap<(Group, Key), Notice>>;

#[derive(Clone, PartialEq)]
struct Notice {
    uid: String,
    expiry: Timestamp,
    /// Which of `NOTICES` it was.
    ahead: SignedDuration,
}

impl Exceptions {
    pub(super) async fn expire(&self) {
        let keys = Group::ALL.map(|group| {
            let cache = self.caches.exceptions_of(group);
            // Whether the `ttl` label is enforced depends on the guardrails and on the namespace.
            let guardrails = self.caches.guardrails.changes().map(|()| cache.all());
            let namespaces = self.cluster.namespaces.changed_keys();
            let namespaces = namespaces.map(|namespace| cache.in_namespace(&namespace.name));
            let labelled = stream::select(guardrails, namespaces).flat_map(|mut exceptions| {
                exceptions.retain(|stored| stored.summary.lifetime.ttl.is_some());
                stream::iter(exceptions).map(|stored| stored.key.clone())
            });
            let keys = stream::select(cache.changed_keys(), labelled);
            keys.map(move |key| (group, key)).boxed()
        });
        let notices_sent = NoticesSent::default();
        run_controller(stream::select_all(keys), WORKERS, |item| {
            self.reconcile_expiry(item, &notices_sent)
        })
        .await;
    }

    async fn reconcile_expiry(&self, item: (Group, Key), notices_sent: &NoticesSent) -> Requeue {
        let (group, key) = &item;
        let stored = self
            .caches
            .exceptions_of(*group)
            .get(&key.namespace, &key.name);
        let Some(stored) = stored.filter(|stored| stored.summary.lifetime.end().is_some()) else {
            notices_sent.lock().remove(&item);
            return Requeue::Done;
        };
        let Some(end) = self.deadline(&stored.summary.lifetime, &key.namespace) else {
            return Requeue::Done;
        };
        let now = Timestamp::now();
        let Some(wait) = wait_until(end, now) else {
            return self.delete_expired(&stored).await.unwrap_or_else(|error| {
                tracing::warn!(exception = %key, %error, "cannot delete the expired exception");
                Requeue::Retry
            });
        };
        let left = now.duration_until(end);
        if let Some(ahead) = NOTICES.into_iter().find(|ahead| left <= *ahead) {
            let notice = Notice {
                uid: stored.uid.clone(),
                expiry: end,
                ahead,
            };
            let previous = notices_sent.lock().insert(item.clone(), notice.clone());
            if previous != Some(notice) {
                let note = format!(
                    "the exception {key} expires at {end} and will then be deleted; renew it or stop relying on it"
                );
                self.cluster
                    .event(
                        stored.reference(),
                        EventType::Warning,
                        "ExpiringSoon",
                        &note,
                    )
                    .await;
            }
        }
        wait
    }

    /// When to delete an exception. Kyverno's `ttl` label is left to Kyverno, unless a guardrail
    /// would refuse the exception without it.
    fn deadline(&self, lifetime: &Lifetime, namespace: &str) -> Option<Timestamp> {
        let (now, namespace) = (Timestamp::now(), self.cluster.namespaces.get("", namespace));
        let relies = |guardrail: &Guardrail| {
            guardrail.denies()
                && guardrail.relies_on_ttl(lifetime, now)
                && (namespace.as_ref()).is_some_and(|known| guardrail.selects(&known.labels))
        };
        let guardrails = || self.caches.guardrails.all();
        if lifetime.ttl.is_some() && guardrails().iter().any(|guardrail| relies(guardrail)) {
            return lifetime.end();
        }
        lifetime.expiry.as_ref().map(|expiry| expiry.at)
    }

    /// Reads the exception again, in case it has just been renewed. A precondition on its version
    /// would also catch that, but would let a stream of edits put off the deletion for ever.
    async fn delete_expired(&self, stored: &StoredException) -> kube::Result<Requeue> {
        let CacheState::Ready(resource) = self.caches.exceptions_of(stored.summary.group).state()
        else {
            return Ok(Requeue::After(LONGEST_SLEEP));
        };
        let current = self
            .cluster
            .api(&resource, &stored.key.namespace)
            .get_opt(&stored.key.name)
            .await?;
        let Some(current) =
            current.filter(|current| current.metadata.uid.as_ref() == Some(&stored.uid))
        else {
            return Ok(Requeue::Done);
        };
        let (now, current) = (
            Timestamp::now(),
            Trimmed::from_raw(&current, Some(&limits::EXCEPTION)),
        );
        let lifetime = Lifetime::from_object(stored.summary.group, &current.object, now);
        let Some(end) = self.deadline(&lifetime, &stored.key.namespace) else {
            return Ok(Requeue::Done);
        };
        // If the API server's clock is ahead of ours, the cached end of a `ttl` is too early, and no
        // edit will follow to trigger another look.
        if let Some(wait) = wait_until(end, now) {
            return Ok(wait);
        }
        self.remove(stored).await?;
        self.metrics.expired.inc();
        tracing::info!(exception = %stored.key, expired = %end, "deleted the expired exception");
        let note = format!(
            "the exception {} expired at {end} and has been deleted",
            stored.key
        );
        self.cluster
            .event(stored.reference(), EventType::Warning, "Expired", &note)
            .await;
        Ok(Requeue::Done)
    }
}

/// When to look again at an exception that ends at `end`; `None` if that time has come.
fn wait_until(end: Timestamp, now: Timestamp) -> Option<Requeue> {
    let left = now.duration_until(end);
    left.is_positive()
        .then(|| Requeue::After(left.unsigned_abs().min(LONGEST_SLEEP)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::exceptions::lifetime::TTL;

    #[test]
    fn a_ttl_that_was_cached_by_a_slow_clock_is_waited_for() {
        let metadata = json!({"creationTimestamp": "2030-01-01T00:00:02Z", "labels": {TTL: "1h"}});
        let exception = json!({"metadata": metadata});
        let end_as_read_at = |now| {
            let lifetime = Lifetime::from_object(Group::Classic, &exception, now);
            lifetime.end().unwrap()
        };
        let arrival = "2030-01-01T00:00:00Z".parse().unwrap();
        let cached = end_as_read_at(arrival);
        let real = end_as_read_at(cached);
        assert_eq!(
            [arrival, cached, real].map(|now| wait_until(real, now)),
            [
                Some(Requeue::After(LONGEST_SLEEP)),
                Some(Requeue::After(Duration::from_secs(2))),
                None
            ]
        );
    }
}
