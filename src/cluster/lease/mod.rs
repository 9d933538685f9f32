//! Leader election: one replica at a time runs the controllers.
//!
//! No clock is compared with another machine's. A rival's Lease has expired when this process has
//! watched it stay unchanged for its whole duration, and the leader stops on a local deadline,
//! well inside that duration, which only a successful renewal extends.

mod record;

use std::{future::poll_fn, panic::AssertUnwindSafe, sync::Arc, task::Poll, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{Api, api::PostParams};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::{Instant, error::Elapsed, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use self::record::{Observer, claim, is_held_by_another};
use super::{Cluster, NAME, Readiness, Watcher, freshness::describe};

/// Runs `controllers` whenever this replica leads, until `stop`; then hands the Lease on.
/// It fails if the controllers end or panic.
pub async fn lead(
    cluster: &Cluster,
    duration: Duration,
    stop: &CancellationToken,
    controllers: impl Fn(Term) -> BoxFuture<'static, ()>,
) -> Result<(), ControllersDied> {
    let help = "Whether this replica runs the controllers";
    let leading: Gauge = cluster.metric("portreeve_leader", help, Gauge::default());
    let gauge = leading.clone();
    cluster
        .health
        .report("controllers", move || match gauge.get() {
            0 => Readiness::Waiting("this replica does not hold the Lease".into()),
            _ => Readiness::Ready,
        });
    let elector = Elector {
        api: Api::namespaced(cluster.client.clone(), &cluster.namespace),
        watcher: &cluster.watcher,
        identity: &cluster.instance,
        duration,
        written: Mutex::default(),
        problem: Mutex::default(),
    };
    while let Some(sent_at) = stop.run_until_cancelled(elector.acquire()).await {
        tracing::info!(
            identity = elector.identity,
            "took the Lease; starting the controllers"
        );
        leading.set(1);
        let term = Term(Arc::new(Mutex::new(elector.deadline(sent_at))));
        let result = tokio::select! {
            biased;
            () = stop.cancelled() => Ok(()),
            () = elector.hold(&term) => Ok(()),
            _ = AssertUnwindSafe(controllers(term.clone())).catch_unwind() => Err(ControllersDied),
        };
        leading.set(0);
        tracing::info!("stopped the controllers");
        if result.is_err() || stop.is_cancelled() {
            elector.release().await;
            return result;
        }
    }
    Ok(())
}

#[derive(Debug, thiserror::Error)]
#[error("the controllers have died; see the log above")]
pub struct ControllersDied;

/// Until when this replica may act as the leader.
#[derive(Clone)]
pub struct Term(Arc<Mutex<Instant>>);

impl Term {
    /// Polls `work` only while the term lasts. It is for work on another task than `lead`'s, which
    /// the caller must also abort when the controllers are dropped. A process that was frozen past
    /// its term could otherwise take a step before the abort arrives.
    pub fn while_leader(
        &self,
        mut work: BoxFuture<'static, ()>,
    ) -> impl Future<Output = ()> + use<> {
        let term = self.clone();
        poll_fn(move |context| {
            if Instant::now() < term.end() {
                return work.as_mut().poll(context);
            }
            // A renewal that has just succeeded may yet extend the term.
            context.waker().wake_by_ref();
            Poll::Pending
        })
    }

    fn end(&self) -> Instant {
        *self.0.lock()
    }
}

struct Elector<'a> {
    api: Api<Lease>,
    watcher: &'a Watcher,
    identity: &'a str,
    duration: Duration,
    /// The Lease as this replica last wrote it, which spares a renewal its read.
    written: Mutex<Option<Lease>>,
    /// The kind of failure that has been logged, until a request succeeds.
    problem: Mutex<Option<FailureKind>>,
}

#[derive(PartialEq)]
enum FailureKind {
    NoAnswer,
    Status(u16),
}

impl Elector<'_> {
    fn period(&self) -> Duration {
        self.duration / 6
    }

    fn deadline(&self, renewed_at: Instant) -> Instant {
        renewed_at + self.duration * 2 / 3
    }

    /// Returns when the winning request was sent, which is the earliest its term can have begun.
    async fn acquire(&self) -> Instant {
        let mut observer = Observer::default();
        loop {
            let sent_at = Instant::now();
            match timeout(self.duration / 3, self.try_acquire(&mut observer)).await {
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => {}
                result => {
                    if self.log_failure(result, "could not take the Lease") == Some(true) {
                        return sent_at;
                    }
                }
            }
            sleep(self.period()).await;
        }
    }

    async fn try_acquire(&self, observer: &mut Observer) -> kube::Result<bool> {
        let stored = self.read().await?;
        let spec = stored.as_ref().and_then(|lease| lease.spec.clone());
        if !observer.may_take(spec, self.identity, self.duration, Instant::now()) {
            return Ok(false);
        }
        self.write(stored).await.map(|()| true)
    }

    /// Renews until the Lease is lost, or two thirds of a term pass with no renewal.
    async fn hold(&self, term: &Term) {
        loop {
            match timeout_at(term.end(), self.renew()).await {
                Ok(Some(sent_at)) => *term.0.lock() = self.deadline(sent_at),
                Ok(None) => return tracing::warn!("another replica has taken the Lease"),
                Err(_) => return tracing::warn!("could not renew the Lease in time"),
            }
        }
    }

    /// Returns when the successful renewal was sent, or `None` if another replica holds the Lease.
    async fn renew(&self) -> Option<Instant> {
        let attempt = async || {
            let written = self.written.lock().take();
            if written.is_some() {
                match self.write(written).await {
                    // Someone else has changed or deleted it.
                    Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
                    result => return result.map(|()| true),
                }
            }
            let stored = self.read().await?;
            let spec = stored.as_ref().and_then(|lease| lease.spec.as_ref());
            if spec.is_some_and(|spec| is_held_by_another(spec, self.identity)) {
                return Ok(false);
            }
            self.write(stored).await.map(|()| true)
        };
        loop {
            sleep(self.period()).await;
            let sent_at = Instant::now();
            let result = timeout(self.duration / 4, attempt()).await;
            if let Some(held) = self.log_failure(result, "could not renew the Lease") {
                return held.then_some(sent_at);
            }
        }
    }

    /// Logs a failure unless the last attempt failed in the same way.
    fn log_failure<T>(&self, result: Result<kube::Result<T>, Elapsed>, failure: &str) -> Option<T> {
        let (problem, error) = match result {
            Ok(Ok(value)) => {
                *self.problem.lock() = None;
                return Some(value);
            }
            Ok(Err(ref error @ kube::Error::Api(ref status))) => {
                (FailureKind::Status(status.code), describe(error))
            }
            Ok(Err(error)) => (FailureKind::NoAnswer, describe(&error)),
            Err(_) => (
                FailureKind::NoAnswer,
                "the API server did not answer".into(),
            ),
        };
        let mut last = self.problem.lock();
        if last.as_ref() != Some(&problem) {
            tracing::warn!(error, "{failure}; trying again quietly");
        }
        *last = Some(problem);
        None
    }

    async fn read(&self) -> kube::Result<Option<Lease>> {
        let stored = self.api.get_opt(NAME).await?;
        Ok(stored.inspect(|lease| self.observe_version(lease)))
    }

    fn observe_version(&self, lease: &Lease) {
        if let Some(version) = &lease.metadata.resource_version {
            self.watcher.observe_lease_version(version);
        }
    }

    /// Creates or replaces the Lease. It fails if anyone else has written since `stored` was read.
    async fn write(&self, stored: Option<Lease>) -> kube::Result<()> {
        let exists = stored.is_some();
        let mut lease = stored.unwrap_or_else(|| Lease {
            metadata: ObjectMeta {
                name: Some(NAME.to_owned()),
                ..Default::default()
            },
            spec: None,
        });
        let spec = lease.spec.get_or_insert_default();
        claim(spec, self.identity, self.duration, Timestamp::now());
        let params = PostParams::default();
        let written = if exists {
            self.api.replace(NAME, &params, &lease).await?
        } else {
            self.api.create(&params, &lease).await?
        };
        self.observe_version(&written);
        *self.written.lock() = Some(written);
        Ok(())
    }

    /// Lets the next leader start at once instead of waiting out the term.
    async fn release(&self) {
        let clear = async {
            let mut lease = self.api.get(NAME).await?;
            if let Some(spec) = lease
                .spec
                .as_mut()
                .filter(|spec| !is_held_by_another(spec, self.identity))
            {
                spec.holder_identity = None;
                self.api
                    .replace(NAME, &PostParams::default(), &lease)
                    .await?;
            }
            Ok::<_, kube::Error>(())
        };
        let result = timeout(self.duration / 4, clear).await;
        if !matches!(result, Ok(Ok(()))) {
            tracing::warn!(
                outcome = ?result,
                "could not release the Lease; it will run out instead"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn work_pauses_when_the_term_ends_and_goes_on_if_it_is_extended() {
        let term = Term(Arc::new(Mutex::new(Instant::now())));
        let mut work = term.while_leader(async {}.boxed()).boxed();
        assert_eq!((&mut work).now_or_never(), None);
        *term.0.lock() = Instant::now() + Duration::from_secs(3600);
        assert_eq!(work.now_or_never(), Some(()));
    }
}
