//! How current each watch is, for `/readyz`, a metric and the log.

use std::{
    collections::{BTreeMap, BTreeSet},
    error::Error,
    fmt, iter,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};
use tokio::time::{Instant, timeout};

use super::{
    Readiness,
    response::{WatchEvent, WatchStream},
};
use crate::model::{first_few, shortened};

/// The API server can answer a watch with 200 and then refuse it in the first event.
const WAIT_FOR_REFUSAL: Duration = Duration::from_secs(1);
const RESOURCES_NAMED: usize = 5;

/// Every watch of the process. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Freshness(Arc<Mutex<Watches>>);

#[derive(Debug, Default)]
struct Watches {
    next_id: u64,
    states: BTreeMap<u64, WatchState>,
}

#[derive(Debug)]
struct WatchState {
    resource: String,
    /// When the API server last showed that the watch had missed nothing.
    confirmed: Instant,
    problem: Option<String>,
    /// The kinds of failure that the watch has met since it last worked.
    causes: BTreeSet<FailureKind>,
}

/// Failures of the same kind share one line of the log.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum FailureKind {
    NoAnswer,
    Status(u16),
    /// Each resource needs a permission of its own.
    Forbidden(String),
}

impl Freshness {
    pub fn track(&self, resource: String) -> Tracker {
        let mut watches = self.0.lock();
        let id = watches.next_id;
        watches.next_id += 1;
        let state = WatchState {
            resource,
            confirmed: Instant::now(),
            problem: None,
            causes: BTreeSet::new(),
        };
        watches.states.insert(id, state);
        Tracker {
            all: self.clone(),
            id,
        }
    }

    /// Never `NotReady`: when the API server is down, every replica's caches fail together.
    pub fn readiness(&self) -> Readiness {
        let watches = self.0.lock();
        let failing = watches.states.values();
        let mut failing: Vec<_> = failing
            .filter_map(|state| Some((state.confirmed, &*state.resource, state.problem.as_ref()?)))
            .collect();
        failing.sort();
        let Some((oldest, _, problem)) = failing.first() else {
            return Readiness::Ready;
        };
        let names = failing.iter().map(|(_, resource, _)| *resource);
        let names = first_few(names, RESOURCES_NAMED);
        Readiness::Waiting(format!(
            "cannot watch {names}; last current {} s ago: {problem}",
            oldest.elapsed().as_secs()
        ))
    }

    /// The age of the oldest watch of each resource.
    fn ages(&self) -> BTreeMap<String, Duration> {
        let mut ages = BTreeMap::<_, Duration>::new();
        for state in self.0.lock().states.values() {
            let age = ages.entry(state.resource.clone()).or_default();
            *age = state.confirmed.elapsed().max(*age);
        }
        ages
    }
}

impl Collector for Freshness {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut family = encoder.encode_descriptor(
            "portreeve_cache_age_seconds",
            "How long ago the API server last showed a cache to be current.",
            None,
            MetricType::Gauge,
        )?;
        for (resource, age) in self.ages() {
            family
                .encode_family(&[("resource", resource)])?
                .encode_gauge(&age.as_secs_f64().floor())?;
        }
        Ok(())
    }
}

/// Updates one watch's entry, and removes it when dropped.
pub struct Tracker {
    all: Freshness,
    id: u64,
}

impl Tracker {
    /// Reads a watch, and notes that it works.
    pub async fn next(&self, events: &mut WatchStream) -> kube::Result<Option<WatchEvent>> {
        let Ok(event) = timeout(WAIT_FOR_REFUSAL, events.next()).await else {
            self.mark_healthy();
            return events.next().await;
        };
        if matches!(event, Ok(Some(_))) {
            self.mark_healthy();
        }
        event
    }

    /// A list makes the cache current, but does not show that the watch after it will work.
    pub fn mark_listed(&self) {
        if let Some(state) = self.all.0.lock().states.get_mut(&self.id) {
            state.confirmed = Instant::now();
        }
    }

    pub fn mark_healthy(&self) {
        let states = &mut self.all.0.lock().states;
        let Some(state) = states.get_mut(&self.id) else {
            return;
        };
        state.confirmed = Instant::now();
        state.problem = None;
        let (resource, causes) = (state.resource.clone(), std::mem::take(&mut state.causes));
        if causes.iter().any(|cause| !is_logged(states, cause)) {
            tracing::info!(resource, "watching again");
        }
    }

    /// Logs the error unless a watch is already failing for the same cause.
    pub fn failed(&self, error: &kube::Error) {
        let states = &mut self.all.0.lock().states;
        let Some(resource) = states.get(&self.id).map(|state| state.resource.clone()) else {
            return;
        };
        let cause = match error {
            kube::Error::Api(status) if status.code == 403 => {
                FailureKind::Forbidden(resource.clone())
            }
            kube::Error::Api(status) => FailureKind::Status(status.code),
            _ => FailureKind::NoAnswer,
        };
        let error = describe(error);
        if !is_logged(states, &cause) {
            tracing::warn!(
                resource,
                error,
                "cannot watch; trying again quietly, and /readyz names each cache that is behind"
            );
        }
        if let Some(state) = states.get_mut(&self.id) {
            state.problem = Some(error);
            state.causes.insert(cause);
        }
    }

    pub fn age(&self) -> Duration {
        let watches = self.all.0.lock();
        let state = watches.states.get(&self.id);
        state.map_or(Duration::ZERO, |state| state.confirmed.elapsed())
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        self.all.0.lock().states.remove(&self.id);
    }
}

fn is_logged(states: &BTreeMap<u64, WatchState>, cause: &FailureKind) -> bool {
    states.values().any(|state| state.causes.contains(cause))
}

/// One line with the API server's own words, or with the first cause of a failed connection.
pub fn describe(error: &kube::Error) -> String {
    let text = match error {
        kube::Error::Api(status) => format!("{} ({})", status.message, status.code),
        _ => {
            let causes = iter::successors(Some(error as &dyn Error), |&error| error.source());
            let first = causes.last().map(ToString::to_string).unwrap_or_default();
            format!("no usable answer from the API server: {first}")
        }
    };
    shortened(&text.replace('\n', " "), 500).into_owned()
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn a_failing_watch_is_named_until_it_works_or_ends() {
        let all = Freshness::default();
        let [pods, jobs] = ["pods", "jobs.batch"].map(|name| all.track(name.into()));
        assert_eq!(all.readiness(), Readiness::Ready);
        let status = Status::failure("pods is forbidden", "Forbidden").with_code(403);
        let error = kube::Error::Api(status.boxed());
        pods.failed(&error);
        pods.mark_listed();
        assert!(matches!(all.readiness(), Readiness::Waiting(why)
            if why.starts_with("cannot watch pods;") && why.ends_with("pods is forbidden (403)")));
        pods.mark_healthy();
        jobs.failed(&error);
        drop(jobs);
        assert_eq!(all.readiness(), Readiness::Ready);
        assert_eq!(all.ages().into_keys().collect::<Vec<_>>(), ["pods"]);
    }
}
