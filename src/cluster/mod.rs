//! What every feature needs from Kubernetes: watches that feed small caches, a fair work queue,
//! the Lease, Events, statuses and readiness.
//!
//! ```text
//! API server ──watch──▶ Raw ──reduce──▶ Cache<T> ──keys──▶ run_controller ──▶ reconcile
//! ```

mod absent;
mod cache;
mod events;
mod flags;
mod freshness;
mod health;
pub mod lease;
mod namespaces;
mod needs;
mod queue;
mod response;
mod source;
mod splitter;
mod status;
mod watch;

use std::{sync::Arc, time::Duration};

pub use cache::{Cache, CacheState, ticks};
pub use events::EventType;
pub use flags::{DEFAULT_NAMESPACE, duration, own_namespace, positive_duration};
pub use health::{Health, Readiness};
use kube::{Client, client::ClientBuilder};
pub use needs::{Feature, Needs, needs, rule, rule_for};
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    registry::{Metric, Registry},
};
pub use queue::{Priority, Requeue, Work, run_controller, run_controller_by_priority};
pub use source::Source;
pub use watch::{Update, Watcher, follow};

use crate::model::NamespaceInfo;

/// The name of the ServiceAccount, the Service, the Lease and the webhook configurations.
pub const NAME: &str = "portreeve";

const RESPONSE_DEADLINE: Duration = Duration::from_secs(20);
/// Longer than a watch lasts, so it only ends a body that has stalled.
const READ_DEADLINE: Duration = Duration::from_secs(source::WATCH_SECONDS as u64 + 10);

/// Builds a client on which every call has a deadline.
pub async fn connect() -> Result<Client, kube::Error> {
    let mut config = kube::Config::infer()
        .await
        .map_err(kube::Error::InferConfig)?;
    config.read_timeout = Some(READ_DEADLINE);
    let deadline = tower::timeout::TimeoutLayer::new(RESPONSE_DEADLINE);
    Ok(ClientBuilder::try_from(config)?
        .with_layer(&deadline)
        .build())
}

/// The process's handle on its cluster. Cheap to clone.
#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub watcher: Watcher,
    /// Portreeve's own namespace.
    pub namespace: Arc<str>,
    /// Tells this process from every other replica, and from its own earlier runs.
    pub instance: Arc<str>,
    pub namespaces: Cache<NamespaceInfo>,
    pub health: Health,
    metrics: Arc<Mutex<Registry>>,
}

impl Cluster {
    /// Watches nothing yet: `serve` goes on to call `watch_namespaces`.
    pub fn new(client: Client, namespace: &str) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| NAME.to_owned());
        let cluster = Self {
            watcher: client.clone().into(),
            client,
            namespace: namespace.into(),
            instance: format!("{host}_{:08x}", rand::random::<u32>()).into(),
            namespaces: Cache::default(),
            health: Health::default(),
            metrics: Arc::default(),
        };
        let freshness = cluster.watcher.freshness.clone();
        cluster.collector(freshness.clone());
        cluster
            .health
            .report("caches", move || freshness.readiness());
        cluster
    }

    /// Exports `metric` under its full name (a counter gains `_total`), and hands it back.
    pub fn metric<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        self.metrics.lock().register(name, help, metric.clone());
        metric
    }

    /// Exports metrics that are computed at each scrape.
    pub fn collector(&self, collector: impl Collector) {
        self.metrics.lock().register_collector(Box::new(collector));
    }

    pub fn encode_metrics(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.metrics.lock())?;
        Ok(text)
    }
}
