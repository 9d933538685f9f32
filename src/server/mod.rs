//! `portreeve serve`: wires the features to the two listeners and to the Lease.

pub mod admission;
pub mod bench_baseline;
mod body;
pub mod conversion;
mod features;
pub mod fuzz;
mod keyed_semaphore;
mod listen;
mod probes;

use std::{io, net::SocketAddr, num::NonZeroU32, sync::Arc, time::Duration};

use anyhow::Context;
use futures::FutureExt;
use tokio::{
    runtime::{Builder, Handle, Runtime},
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use self::features::Features;
use crate::{
    certs,
    cluster::{self, Cluster, Feature, Readiness, lease},
    iam_sync,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Portreeve's own namespace [default: $POD_NAMESPACE, or portreeve-system]
    #[arg(long, env = "PORTREEVE_NAMESPACE")]
    namespace: Option<String>,
    /// Where to serve the webhooks, over TLS; [::] is every address, IPv4 too
    #[arg(long, env = "PORTREEVE_WEBHOOK_LISTEN", default_value = "[::]:9443")]
    webhook_listen: SocketAddr,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "PORTREEVE_HTTP_LISTEN", default_value = "[::]:8080")]
    http_listen: SocketAddr,
    /// The features to run
    #[arg(
        long,
        env = "PORTREEVE_FEATURES",
        value_delimiter = ',',
        default_value = "iam,exceptions,audit,credentials"
    )]
    features: Vec<Feature>,
    #[command(flatten)]
    iam: iam_sync::Options,
    /// The most IAM calls to make in a second
    #[arg(long, env = "PORTREEVE_IAM_RATE", default_value = "10")]
    iam_rate: NonZeroU32,
    #[command(flatten)]
    certs: certs::Options,
    /// How long a leader that has died keeps the Lease
    #[arg(long, env = "PORTREEVE_LEASE_DURATION", default_value = "15s")]
    #[arg(value_parser = cluster::positive_duration)]
    lease_duration: Duration,
    /// How long to go on accepting requests after SIGTERM, while endpoints are updated
    #[arg(long, env = "PORTREEVE_SHUTDOWN_DELAY", default_value = "5s")]
    #[arg(value_parser = cluster::duration)]
    shutdown_delay: Duration,
}

/// More threads would only cost memory on a large node.
const MOST_REQUEST_THREADS: usize = 4;
const CONTROLLER_THREADS: usize = 2;

/// Serves until SIGTERM or SIGINT, then drains.
pub fn serve(options: Options) -> anyhow::Result<()> {
    let controllers = runtime("controllers", CONTROLLER_THREADS)?;
    request_runtime()?.block_on(run(options, controllers.handle().clone()))
}

fn request_runtime() -> io::Result<Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    runtime("requests", cores.min(MOST_REQUEST_THREADS))
}

fn runtime(name: &str, count: usize) -> io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    builder
        .thread_name(name)
        .worker_threads(count)
        .enable_all()
        .build()
}

async fn run(options: Options, controller_runtime: Handle) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let client = cluster::connect()
        .await
        .context("cannot reach Kubernetes; set KUBECONFIG")?;
    let cluster = Cluster::new(
        client,
        &cluster::own_namespace(options.namespace.as_deref()),
    );
    let (lease_duration, shutdown_delay) = (options.lease_duration, options.shutdown_delay);
    let webhook_socket = listen::bind(options.webhook_listen, "--webhook-listen")?;
    let http_socket = listen::bind(options.http_listen, "--http-listen")?;

    cluster.watch_namespaces();
    let features = Arc::new(Features::start(&cluster, options));
    let stopping = CancellationToken::new();
    let routes = admission::routes(&cluster, features.judges()).merge(conversion::routes());
    let webhooks = listen::Webhooks::new(webhook_socket, features.certificates.resolver())?;
    let handle = webhooks.handle();
    let mut webhooks = tokio::spawn(webhooks.serve(routes, stopping.clone()));
    cluster.health.spawn(
        "the probe listener",
        listen::serve_http(http_socket, probes::routes(&cluster)),
    );
    let mut leadership = tokio::spawn({
        let (cluster, stopping) = (cluster.clone(), stopping.clone());
        let controllers = move |term| {
            features
                .clone()
                .lead(term, controller_runtime.clone())
                .boxed()
        };
        async move { lease::lead(&cluster, lease_duration, &stopping, controllers).await }
    });
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        namespace = &*cluster.namespace,
        "serving"
    );

    // Dead controllers end the process, after the same drain, so that it is restarted.
    let died = tokio::select! {
        _ = terminate.recv() => None,
        _ = interrupt.recv() => None,
        result = &mut leadership => Some(result),
        result = &mut webhooks => return result?.context("the webhook listener failed"),
    };
    tracing::info!(delay = ?shutdown_delay, "shutting down");
    cluster
        .health
        .report("server", || Readiness::NotReady("shutting down".into()));
    stopping.cancel();
    tokio::time::sleep(shutdown_delay).await;
    handle.graceful_shutdown(Some(listen::DRAIN));
    webhooks.await?.context("the webhook listener failed")?;
    match died {
        Some(result) => Ok(result??),
        None => Ok(leadership.await??),
    }
}
