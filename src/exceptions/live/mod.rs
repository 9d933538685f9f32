//! The feature in a running cluster: caches, admission and the leader's controllers.

mod admission;
mod bypasses;
mod expiry;
mod plan;
mod stored;
mod unreadable;
mod violators;
mod writes;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::task::block_in_place;

use self::stored::{StoredBypass, StoredException};
pub use self::stored::{reduce_exception, reduce_policy};
use super::{
    bypass::resource::PolicyBypass,
    guardrail::{ExceptionGuardrail, Guardrail},
    judge::Rules,
    kyverno::{
        Group, exception,
        policy::{Policy, PolicyKind},
    },
};
use crate::{
    cluster::{Cache, CacheState, Cluster, Readiness, Requeue, Source, run_controller},
    guardrail::{Compliance, ViolationGauges},
};

/// A reconcile waits until no policy has changed for this long, so that a burst costs one write.
const DEBOUNCE: Duration = Duration::from_millis(800);
/// The longest that a reconcile waits, even if the policies keep changing.
const LONGEST_DEBOUNCE: Duration = Duration::from_secs(15);
/// Exceptions are judged again this often, because time alone can bring an expiry within
/// `maxLifetime`.
const RESYNC: Duration = Duration::from_secs(60);

pub struct Exceptions {
    cluster: Cluster,
    caches: Caches,
    admitted: admission::RecentlyAdmitted,
    metrics: Metrics,
}

#[derive(Clone)]
struct Caches {
    guardrails: Cache<Guardrail>,
    bypasses: Cache<StoredBypass>,
    cluster_policies: [Cache<Policy>; 3],
    namespaced_policies: Cache<Policy>,
    exceptions: [(Group, Cache<StoredException>); 2],
}

struct Metrics {
    violations: ViolationGauges,
    bypasses_ready: bypasses::Gauges,
    expired: prometheus_client::metrics::counter::Counter,
}

/// The caches at one moment, so that a reconcile repairs and judges the same objects.
struct Snapshot {
    rules: Rules,
    bypasses: Vec<Arc<StoredBypass>>,
    exceptions: Vec<Arc<StoredException>>,
}

impl Group {
    pub(super) fn exception_source(self) -> Source {
        Source::discovered(self.name(), exception::KIND, exception::PLURAL)
    }
}

impl PolicyKind {
    pub(super) fn source(self) -> Source {
        Source::discovered(self.group.name(), self.name, &self.plural()).page_size(100)
    }
}

impl Exceptions {
    pub fn start(cluster: &Cluster) -> Arc<Self> {
        let caches = Caches::start(cluster);
        let probed = caches.clone();
        cluster
            .health
            .report("exceptions", move || probed.readiness());
        let metrics = Metrics {
            violations: ViolationGauges::by_namespace(
                cluster,
                "portreeve_exception_violations",
                "Stored exceptions that break a guardrail, by guardrail and namespace",
            ),
            bypasses_ready: cluster.metric(
                "portreeve_bypass_ready",
                "Whether a PolicyBypass's exceptions are as they should be",
                Default::default(),
            ),
            expired: cluster.metric(
                "portreeve_exceptions_expired",
                "Exceptions deleted because they had expired",
                Default::default(),
            ),
        };
        Arc::new(Self {
            cluster: cluster.clone(),
            caches,
            admitted: Default::default(),
            metrics,
        })
    }

    pub async fn lead(self: Arc<Self>) {
        let _clear_gauges = ClearOnDrop(&self.metrics);
        let caches = &self.caches;
        let changes = [
            caches.guardrails.changes(),
            caches.bypasses.changes(),
            self.cluster.namespaces.changes(),
        ];
        let exceptions = caches.exceptions.iter().map(|(_, cache)| cache.changes());
        let policies = caches.cluster_policies.iter().map(Cache::changes);
        let triggers = stream::select_all(
            changes
                .into_iter()
                .chain(exceptions)
                .chain(policies)
                .collect::<Vec<_>>(),
        );
        let (compliance, results) =
            Compliance::new::<ExceptionGuardrail>(&self.cluster, &self.metrics.violations);
        tokio::join!(
            self.expire(),
            self.report_unreadable(),
            run_controller(triggers, 1, |()| self.reconcile(&compliance)),
            compliance.run(results)
        );
    }

    /// Brings the bypasses up to date, then judges every stored exception.
    async fn reconcile(&self, compliance: &Compliance) -> Requeue {
        self.caches.debounce().await;
        if self.caches.loading().is_some() || !self.cluster.namespaces.is_loaded() {
            return Requeue::Done;
        }
        let snapshot = self.caches.snapshot();
        let sync = self.sync_bypasses(&snapshot).await;
        let (guardrails, namespaces) = (
            snapshot.rules.guardrails.clone(),
            self.cluster.namespaces.clone(),
        );
        // Expiry shares this task, and must not wait for thousands of verdicts.
        let find = move || violators::find(&snapshot, &sync.handled, &namespaces);
        match tokio::task::spawn_blocking(find).await {
            Ok(violators) => compliance.publish(&guardrails, violators),
            Err(error) => {
                tracing::error!(%error, "cannot judge the stored exceptions");
                return Requeue::Retry;
            }
        }
        if sync.failed {
            Requeue::Retry
        } else {
            Requeue::After(RESYNC)
        }
    }
}

/// Clears the gauges when leadership ends, because only the leader keeps them up to date.
struct ClearOnDrop<'a>(&'a Metrics);

impl Drop for ClearOnDrop<'_> {
    fn drop(&mut self) {
        self.0.bypasses_ready.clear();
    }
}

impl Caches {
    fn start(cluster: &Cluster) -> Self {
        // Reading what a team wrote can take long enough to hold up the other watches.
        let policies = |kind: PolicyKind| {
            cluster.cache(kind.source(), move |raw| {
                Some(block_in_place(|| stored::policy(kind, raw)))
            })
        };
        let exceptions = |group: Group| {
            cluster.cache(group.exception_source(), move |raw| {
                Some(block_in_place(|| StoredException::from_raw(group, raw)))
            })
        };
        Self {
            guardrails: cluster.cache(Source::for_kind::<ExceptionGuardrail>(), |raw| {
                Some(Guardrail::from_raw(raw))
            }),
            bypasses: cluster.cache(Source::for_kind::<PolicyBypass>(), |raw| {
                Some(StoredBypass::from_raw(raw))
            }),
            cluster_policies: [
                PolicyKind::CLUSTER,
                PolicyKind::VALIDATING,
                PolicyKind::MUTATING,
            ]
            .map(policies),
            namespaced_policies: policies(PolicyKind::NAMESPACED),
            exceptions: Group::ALL.map(|group| (group, exceptions(group))),
        }
    }

    /// Why a verdict cannot be given yet. It does not wait for teams' Policies, which only add
    /// warnings.
    fn rules_loading(&self) -> Option<String> {
        let policies = || self.cluster_policies.iter().find_map(Cache::loading);
        self.guardrails
            .loading()
            .or_else(|| self.bypasses.loading())
            .or_else(policies)
    }

    fn loading(&self) -> Option<String> {
        self.rules_loading().or_else(|| {
            self.exceptions
                .iter()
                .find_map(|(_, cache)| cache.loading())
        })
    }

    fn readiness(&self) -> Readiness {
        let absent = |(_, cache): &(_, Cache<_>)| cache.state() == CacheState::Absent;
        match (self.rules_loading(), self.loading()) {
            (Some(why), _) => Readiness::NotReady(why),
            (None, Some(why)) => Readiness::Waiting(why),
            (None, None) if self.exceptions.iter().all(absent) => {
                Readiness::Waiting("Kyverno's PolicyException CRDs are not installed".into())
            }
            (None, None) => Readiness::Ready,
        }
    }

    fn exceptions_of(&self, group: Group) -> &Cache<StoredException> {
        let [(_, classic), (_, cel)] = &self.exceptions;
        if group == Group::Classic {
            classic
        } else {
            cel
        }
    }

    fn rules(&self, guardrails: &[Arc<Guardrail>], bypasses: &[Arc<StoredBypass>]) -> Rules {
        Rules::new(
            guardrails.to_vec(),
            bypasses.iter().map(|it| it.parsed.clone()).collect(),
            self.cluster_policies.iter().flat_map(Cache::all).collect(),
        )
    }

    fn snapshot(&self) -> Snapshot {
        let (guardrails, mut bypasses) = (self.guardrails.all(), self.bypasses.all());
        bypasses.retain(|bypass| !bypass.terminating);
        let exceptions = self
            .exceptions
            .iter()
            .flat_map(|(_, cache)| cache.all())
            .collect();
        Snapshot {
            rules: self.rules(&guardrails, &bypasses),
            bypasses,
            exceptions,
        }
    }

    /// Waits for the policies to stop changing. That also lets the caches see the last reconcile's
    /// writes.
    async fn debounce(&self) {
        let mut changes = stream::select_all(self.cluster_policies.iter().map(Cache::changes));
        let quiet = async {
            while let Ok(Some(())) = tokio::time::timeout(DEBOUNCE, changes.next()).await {}
        };
        tokio::select! {
            () = quiet => {}
            () = tokio::time::sleep(LONGEST_DEBOUNCE) => {}
        }
    }
}
