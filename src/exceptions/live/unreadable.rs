//! Names the stored exceptions that cannot be read, whether or not a guardrail selects them.

use std::collections::HashMap;

use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::Exceptions;
use crate::{
    cluster::{EventType, Requeue, run_controller},
    exceptions::kyverno::Group,
    model::Key,
};

/// The UID of each exception that has had its Event.
type EventsSent = Mutex<HashMap<(Group, Key), String>>;

impl Exceptions {
    pub(super) async fn report_unreadable(&self) {
        let keys = Group::ALL.map(|group| {
            let keys = self.caches.exceptions_of(group).changed_keys();
            keys.map(move |key| (group, key))
        });
        let events_sent = EventsSent::default();
        let report = |item| self.report_if_unreadable(item, &events_sent);
        run_controller(stream::select_all(keys), 1, report).await;
    }

    async fn report_if_unreadable(&self, item: (Group, Key), events_sent: &EventsSent) -> Requeue {
        let (group, key) = &item;
        let cache = self.caches.exceptions_of(*group);
        let stored = cache.get(&key.namespace, &key.name);
        let problem = stored
            .as_ref()
            .and_then(|it| it.summary.scope.as_ref().err());
        let (Some(stored), Some(problem)) = (&stored, problem) else {
            events_sent.lock().remove(&item);
            return Requeue::Done;
        };
        let last = events_sent.lock().insert(item.clone(), stored.uid.clone());
        if last.as_ref() != Some(&stored.uid) {
            tracing::warn!(exception = %key, %problem, "cannot judge the stored exception");
            let note = format!("the exception {key} cannot be judged: {problem}");
            self.cluster
                .event(stored.reference(), EventType::Warning, "NotJudged", &note)
                .await;
        }
        Requeue::Done
    }
}
