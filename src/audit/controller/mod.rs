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
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    channel::mpsc::{self, UnboundedSender},
    future::join_all,
    stream::{self, BoxStream},
};
use kube::{
    api::{Patch, PatchParams},
    core::{ApiResource, GroupVersionKind},
};
use parking_lot::Mutex;

use self::{
    config::{ActiveConfig, StoredConfig},
    jobs::Scans,
    metrics::Counters,
    summary::{StoredReport, Summary},
};
use super::{
    config::AuditConfig,
    kinds::{KINDS, Kind},
    names::{Fingerprint, Target},
    report,
};
use crate::{
    cluster::{Cache, CacheState, Cluster, NAME, Readiness, Requeue, Source, run_controller},
    model::{CONFIG_NAME, Key},
};

const WORKERS: usize = 8;
const CHECK_CRD_AFTER: Duration = Duration::from_secs(5);

pub struct Audit {
    cluster: Cluster,
    counters: Counters,
    current: ControllerHandle,
}

/// The controller, while this replica leads.
type ControllerHandle = Arc<Mutex<Weak<Controller>>>;

impl Audit {
    /// Admission needs nothing of the audit, so a replica that does not lead watches nothing.
    pub fn start(cluster: &Cluster) -> Arc<Self> {
        let current = ControllerHandle::default();
        let counters = metrics::register(cluster, current.clone());
        let probed = current.clone();
        cluster.health.report("audit", move || {
            let controller = probed.lock().upgrade();
            controller
                .and_then(|it| it.waiting_reason())
                .map_or(Readiness::Ready, Readiness::Waiting)
        });
        Arc::new(Self {
            cluster: cluster.clone(),
            counters,
            current,
        })
    }

    pub async fn lead(self: Arc<Self>) {
        let (queue, queued) = mpsc::unbounded();
        let controller = Arc::new(Controller {
            cluster: self.cluster.clone(),
            counters: self.counters.clone(),
            config: Cache::default(),
            active_config: Mutex::default(),
            objects: KINDS.iter().map(|kind| (kind, Cache::default())).collect(),
            latest_rollouts: Cache::default(),
            reports: Cache::default(),
            cluster_reports: Cache::default(),
            evaluated: Mutex::default(),
            scans: Scans::default(),
            large_object: tokio::sync::Mutex::default(),
            queue,
        });
        *self.current.lock() = Arc::downgrade(&controller);
        let triggers = stream::select(queued, controller.changes());
        tokio::join!(
            controller.fill_caches(),
            controller.run_config_controller(),
            controller.run_crd_controller(true),
            controller.run_crd_controller(false),
            run_controller(triggers, WORKERS, |target| controller.reconcile(target)).boxed(),
        );
    }
}

struct Controller {
    cluster: Cluster,
    counters: Counters,
    config: Cache<StoredConfig>,
    /// From the last valid AuditConfig. Until there is one, no report is touched.
    active_config: Mutex<Option<Arc<ActiveConfig>>>,
    objects: BTreeMap<&'static Kind, Cache<Summary>>,
    /// Each OpenShift DeploymentConfig's `latestVersion`.
    latest_rollouts: Cache<i64>,
    reports: Cache<StoredReport>,
    cluster_reports: Cache<StoredReport>,
    /// The last evaluation of each object that has custom checks.
    evaluated: Mutex<HashMap<Target, Evaluation>>,
    scans: Scans,
    /// Held while a large object is audited.
    large_object: tokio::sync::Mutex<()>,
    queue: UnboundedSender<Target>,
}

/// Lets an object with custom checks be skipped until it changes again.
struct Evaluation {
    /// Of the whole object that was evaluated.
    input: Fingerprint,
    /// Of the findings, as written on the report.
    report: Fingerprint,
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
        let watcher = || self.cluster.watcher.clone();
        let own = &*self.cluster.namespace;
        let config = Source::for_kind::<AuditConfig>()
            .in_namespace(own)
            .named(CONFIG_NAME);
        let rollouts = GroupVersionKind::gvk("apps.openshift.io", "v1", "DeploymentConfig");
        let rollouts = Source::new(ApiResource::from_gvk(&rollouts));
        let mut watches = vec![
            self.config
                .clone()
                .fill(watcher(), config, |raw| Some(StoredConfig::from_raw(raw)))
                .boxed(),
            self.latest_rollouts
                .clone()
                .fill(watcher(), rollouts, summary::latest_rollout)
                .boxed(),
            self.scans
                .jobs
                .clone()
                .fill(watcher(), jobs::source(own), jobs::ScanJob::from_raw)
                .boxed(),
        ];
        for namespaced in [true, false] {
            let source = Source::new(report::resource(namespaced));
            let cache = self.reports(namespaced).clone();
            watches.push(
                cache
                    .fill(watcher(), source, |raw| Some(StoredReport::from_raw(raw)))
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
                let in_same_namespace = move |key: Key| stream::iter(cache.keys_in(&key.namespace));
                let keys = self
                    .latest_rollouts
                    .changed_keys()
                    .flat_map(in_same_namespace);
                streams.push(keys.map(move |key| (kind, key)).boxed());
            }
        }
        stream::select_all(streams).boxed()
    }

    fn enqueue(&self, targets: impl IntoIterator<Item = Target>) {
        for target in targets {
            // This cannot fail: the receiver lives as long as anything that can call this.
            self.queue.unbounded_send(target).ok();
        }
    }

    fn enqueue_all(&self) {
        for (&kind, cache) in &self.objects {
            self.enqueue(cache.keys().into_iter().map(|key| (kind, key)));
        }
        let reports = self
            .reports
            .all()
            .into_iter()
            .chain(self.cluster_reports.all());
        self.enqueue(reports.filter_map(|report| report.target.clone()));
        self.enqueue(self.scans.jobs.all().iter().map(|job| job.target.clone()));
    }

    /// Installs a report CRD whenever it is missing, and queues every object once it is served.
    async fn run_crd_controller(&self, namespaced: bool) {
        let was_served = AtomicBool::new(false);
        let reconcile = |()| self.reconcile_crd(namespaced, &was_served);
        run_controller(self.reports(namespaced).changes(), 1, reconcile)
            .boxed()
            .await;
    }

    async fn reconcile_crd(&self, namespaced: bool, was_served: &AtomicBool) -> Requeue {
        let is_served = is_served(self.reports(namespaced));
        let was_served = was_served.swap(is_served, Ordering::Relaxed);
        if is_served {
            if !was_served {
                self.enqueue_all();
            }
            return Requeue::Done;
        }
        if let Err(error) = self.install_crd(namespaced).await {
            tracing::warn!(%error, "cannot install a report CRD; trying again");
        }
        Requeue::After(CHECK_CRD_AFTER)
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
    fn waiting_reason(&self) -> Option<String> {
        let invalid = || {
            let why = "the AuditConfig is invalid; its status says why";
            self.active_config.lock().is_none().then(|| why.to_owned())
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

/// For each cache entry that changes, the object that it was about and the one it is about now.
fn targets<T: Send + Sync + 'static>(
    cache: &Cache<T>,
    target: fn(&T) -> Option<Target>,
) -> BoxStream<'static, Target> {
    let (keys, cache) = (cache.changed_keys(), cache.clone());
    let mut seen: HashMap<Key, Arc<T>> = HashMap::new();
    let old_and_new = move |key: Key| {
        let new = cache.get(&key.namespace, &key.name);
        let old = match &new {
            Some(new) => seen.insert(key, new.clone()),
            None => seen.remove(&key),
        };
        let mut targets: Vec<_> = old.iter().chain(&new).filter_map(|it| target(it)).collect();
        targets.dedup();
        stream::iter(targets)
    };
    keys.flat_map(old_and_new).boxed()
}
