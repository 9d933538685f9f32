//! Keeps a current report beside each object.
//!
//! Caches hold only hashes. An object is fetched when its report is out of date, and dropped again.

mod config;
mod jobs;
mod metrics;
mod plan;
mod reconcile;
pub(super) mod summary;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    channel::mpsc::{
        UnboundedSender, {self},
    },
    future::join_all,
    stream::{
        BoxStream, {self},
    },
};
use kube::{
    api::{Patch, PatchParams},
    core::{ApiResource, GroupVersionKind},
};
use parking_lot::Mutex;

use self::{
    config::{Rules, StoredConfig},
    jobs::Scans,
    metrics::Counters,
    summary::{StoredReport, Summary},
};
use super::{
    config::AuditConfig,
    kinds::{KINDS, Kind},
    names::{Stamp, Target},
    report,
};
use crate::{
    cluster::{Cache, CacheState, Cluster, NAME, Readiness, Source, run_controller},
    model::{CONFIG_NAME, Key},
};

const WORKERS: usize = 8;
const WAIT_FOR_CRD: Duration = Duration::from_secs(5);

pub struct Audit {
    cluster: Cluster,
    counters: Counters,
    current: Current,
}

/// The controller, while this replica leads.
type Current = Arc<Mutex<Weak<Controller>>>;

impl Audit {
    /// Admission needs nothing of the audit, so a replica that does not lead watches nothing.
    pub fn start(cluster: &Cluster) -> Arc<Self> {
        let current = Current::default();
        let counters = metrics::register(cluster, current.clone());
        let probed = current.clone();
        cluster.health.report("audit", move || {
            let controller = probed.lock().upgrade();
            controller
                .and_then(|it| it.waiting())
                .map_or(Readiness::Ready, Readiness::Waiting)
        });
        Arc::new(Self {
            cluster: cluster.clone(),
            counters,
            current,
        })
    }

    pub async fn lead(self: Arc<Self>) {
        let (wake, woken) = mpsc::unbounded();
        let controller = Arc::new(Controller {
            cluster: self.cluster.clone(),
            counters: self.counters.clone(),
            config: Cache::default(),
            rules: Mutex::default(),
            objects: KINDS.iter().map(|kind| (kind, Cache::default())).collect(),
            latest_rollouts: Cache::default(),
            reports: Cache::default(),
            cluster_reports: Cache::default(),
            evaluated: Mutex::default(),
            scans: Scans::default(),
            large_object: tokio::sync::Mutex::default(),
            wake,
        });
        *self.current.lock() = Arc::downgrade(&controller);
        let triggers = stream::select(woken, controller.changes());
        tokio::join!(
            controller.fill_caches(),
            controller.follow_config(),
            controller.keep_crd(true),
            controller.keep_crd(false),
            run_controller(triggers, WORKERS, |target| controller.reconcile(target)).boxed(),
        );
    }
}

struct Controller {
    cluster: Cluster,
    counters: Counters,
    config: Cache<StoredConfig>,
    /// From the last valid AuditConfig. Until there is one, no report is touched.
    rules: Mutex<Option<Arc<Rules>>>,
    objects: BTreeMap<&'static Kind, Cache<Summary>>,
    /// Each OpenShift DeploymentConfig's `latestVersion`.
    latest_rollouts: Cache<i64>,
    reports: Cache<StoredReport>,
    cluster_reports: Cache<StoredReport>,
    /// For objects with custom checks: what was last evaluated, and the stamp that came of it.
    evaluated: Mutex<HashMap<Target, (Stamp, Stamp)>>,
    scans: Scans,
    /// Held while a large object is audited.
    large_object: tokio::sync::Mutex<()>,
    wake: UnboundedSender<Target>,
}

impl Controller {
    fn reports(&self, namespaced: bool) -> &Cache<StoredReport> {
        if namespaced {
            &self.reports
        } else {
            &self.cluster_reports
        }
    }

    async fn fill_caches(&self) {
        let (watcher, own) = (|| self.cluster.watcher.clone(), &*self.cluster.namespace);
        let config = Source::of::<AuditConfig>()
            .in_namespace(own)
            .named(CONFIG_NAME);
        let rollouts = GroupVersionKind::gvk("apps.openshift.io", "v1", "DeploymentConfig");
        let rollouts = Source::new(ApiResource::from_gvk(&rollouts));
        let mut watches = vec![
            self.config
                .clone()
                .fill(watcher(), config, |raw| Some(StoredConfig::of(raw)))
                .boxed(),
            self.latest_rollouts
                .clone()
                .fill(watcher(), rollouts, summary::latest_rollout)
                .boxed(),
            self.scans
                .jobs
                .clone()
                .fill(watcher(), jobs::source(own), jobs::ScanJob::of)
                .boxed(),
        ];
        for namespaced in [true, false] {
            let source = Source::new(report::resource(namespaced));
            let cache = self.reports(namespaced).clone();
            watches.push(
                cache
                    .fill(watcher(), source, |raw| Some(StoredReport::of(raw)))
                    .boxed(),
            );
        }
        for (&kind, cache) in &self.objects {
            let source = Source::new(kind.resource());
            let watch = cache.clone().fill(watcher(), source, move |raw| {
                summary::read(kind, raw, own).map(|(summary, _)| summary)
            });
            watches.push(watch.boxed());
        }
        join_all(watches).await;
    }

    /// Each object that may need work because it, its report, its Job or its rollout has changed.
    fn changes(&self) -> BoxStream<'static, Target> {
        let mut streams = vec![
            targets(&self.reports, |report| report.target.clone()),
            targets(&self.cluster_reports, |report| report.target.clone()),
            targets(&self.scans.jobs, |job| Some(job.target.clone())),
        ];
        for (&kind, cache) in &self.objects {
            streams.push(cache.changed_keys().map(move |key| (kind, key)).boxed());
            if kind.name == "ReplicationController" {
                let cache = cache.clone();
                let neighbours = move |key: Key| stream::iter(cache.keys_in(&key.namespace));
                let keys = self.latest_rollouts.changed_keys().flat_map(neighbours);
                streams.push(keys.map(move |key| (kind, key)).boxed());
            }
        }
        stream::select_all(streams).boxed()
    }

    fn look_at(&self, targets: impl IntoIterator<Item = Target>) {
        // The receiver lives as long as anything that can call this.
        targets
            .into_iter()
            .for_each(|target| drop(self.wake.unbounded_send(target)));
    }

    fn look_at_everything(&self) {
        for (&kind, cache) in &self.objects {
            self.look_at(cache.keys().into_iter().map(|key| (kind, key)));
        }
        let reports = self
            .reports
            .all()
            .into_iter()
            .chain(self.cluster_reports.all());
        self.look_at(reports.filter_map(|report| report.target.clone()));
        self.look_at(self.scans.jobs.all().iter().map(|job| job.target.clone()));
    }

    async fn keep_crd(&self, namespaced: bool) {
        let cache = self.reports(namespaced);
        loop {
            if let Err(error) = self.install_crd(namespaced).await {
                tracing::warn!(%error, "cannot install a report CRD; trying again");
            }
            let served = cache.until(|| is_served(cache).then_some(()));
            if tokio::time::timeout(WAIT_FOR_CRD, served).await.is_ok() {
                self.look_at_everything();
                cache.until(|| (!is_served(cache)).then_some(())).await;
            }
        }
    }

    async fn install_crd(&self, namespaced: bool) -> kube::Result<()> {
        let kind = GroupVersionKind::gvk("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
        let crds = self.cluster.api(&ApiResource::from_gvk(&kind), "");
        let name = report::crd_name(&report::resource(namespaced));
        if crds.get_opt(&name).await?.is_none() {
            // An apply, unlike a create, can be allowed for one name alone.
            let crd = Patch::Apply(report::crd(namespaced));
            crds.patch(&name, &PatchParams::apply(NAME), &crd).await?;
            tracing::info!(name, "installed a report CRD");
        }
        Ok(())
    }

    /// Why some or all reports are not being kept.
    fn waiting(&self) -> Option<String> {
        let invalid = || {
            let why = "the AuditConfig is invalid; its status says why";
            self.rules.lock().is_none().then(|| why.to_owned())
        };
        let unserved = |cache: &Cache<StoredReport>| {
            let absent = || (!is_served(cache)).then(|| "a report CRD is not installed".to_owned());
            cache.loading().or_else(absent)
        };
        (self.config.loading().or_else(invalid))
            .or_else(|| unserved(&self.reports).or_else(|| unserved(&self.cluster_reports)))
            .or_else(|| self.objects.values().find_map(Cache::loading))
            .or_else(|| {
                self.latest_rollouts
                    .loading()
                    .or_else(|| self.scans.jobs.loading())
            })
    }
}

fn is_served<T>(cache: &Cache<T>) -> bool {
    matches!(cache.state(), CacheState::Ready(_))
}

/// The objects that a cache's changed entries are about, or were about before they changed or went.
fn targets<T: Send + Sync + 'static>(
    cache: &Cache<T>,
    target: fn(&T) -> Option<Target>,
) -> BoxStream<'static, Target> {
    let (keys, cache) = (cache.changed_keys(), cache.clone());
    let mut seen: HashMap<Key, Arc<T>> = HashMap::new();
    let both = move |key: Key| {
        let new = cache.get(&key.namespace, &key.name);
        let old = match &new {
            Some(new) => seen.insert(key, new.clone()),
            None => seen.remove(&key),
        };
        let mut targets: Vec<_> = old.iter().chain(&new).filter_map(|it| target(it)).collect();
        targets.dedup();
        stream::iter(targets)
    };
    keys.flat_map(both).boxed()
}
