//! Follows one kind for ever, through errors and through its CRD coming and going.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use kube::{Client, core::ApiResource};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    Source,
    absent::AbsentKind,
    freshness::{Freshness, Tracker, describe},
    response::{Change, WatchEvent},
    source::{Position, cannot_resume},
};
use crate::model::{Key, Raw};

const RETRY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_delay(Duration::from_secs(3))
    .with_jitter()
    .without_max_times();
/// A request that has lasted this long can be followed by the next with no pause.
const STABLE_AFTER: Duration = Duration::from_secs(5);
/// When the API server has refused a watch for this long, a list may still succeed.
const LIST_WHEN_OLDER_THAN: Duration = Duration::from_secs(120);
const RETRY_FORBIDDEN_EVERY: Duration = Duration::from_secs(10);

/// What the watches of a process share. Cheap to clone.
#[derive(Clone)]
pub struct Watcher {
    client: Client,
    pub(super) freshness: Freshness,
    lease_revision: Arc<Mutex<u64>>,
    restores: watch::Sender<()>,
}

impl From<Client> for Watcher {
    fn from(client: Client) -> Self {
        Self {
            client,
            freshness: Freshness::default(),
            lease_revision: Arc::default(),
            restores: watch::Sender::new(()),
        }
    }
}

impl Watcher {
    /// After etcd is restored from a backup, the API server accepts a watch from a version that it
    /// has not reached, and sends nothing. The Lease is written every few seconds, so a drop in its
    /// version reveals the restore, and every watch then lists again.
    pub(super) fn observe_lease_version(&self, resource_version: &str) {
        let Ok(revision) = resource_version.parse() else {
            return;
        };
        let previous = std::mem::replace(&mut *self.lease_revision.lock(), revision);
        if revision < previous {
            tracing::warn!("the cluster has gone back to an earlier state; listing everything");
            self.restores.send_replace(());
        }
    }
}

/// What `follow` reports. Every list is `Listing`, its objects, then `Listed`; whatever a list
/// did not mention is gone.
#[expect(
    clippy::large_enum_variant,
    reason = "passed to a callback, never stored"
)]
pub enum Update {
    Listing,
    Object(Raw),
    Listed(ApiResource),
    Deleted(Key),
    /// The cluster does not serve this kind.
    Absent,
    /// What is known may be stale. What was missed follows, as changes or as a new list.
    Failed(String),
}

type Report<'a> = &'a mut (dyn FnMut(Update) + Send);

/// Lists and watches the source for ever.
///
/// It draws its pauses from `RETRY` itself, rather than retry a call, because a watch that ends
/// early without an error needs a pause too, and one that lasted resets the backoff.
pub async fn follow(watcher: Watcher, source: Source, report: Report<'_>) {
    let mut restores = watcher.restores.subscribe();
    let mut follower = Follower {
        client: watcher.client.clone(),
        tracker: watcher.freshness.track(source.name()),
        absent: AbsentKind::new(&source),
        stage: Stage::List,
        source,
        report,
    };
    let mut delays = RETRY.build();
    loop {
        let started = Instant::now();
        let result = tokio::select! {
            result = follower.step() => result,
            _ = restores.changed() => {
                follower.stage = Stage::List;
                follower.absent = AbsentKind::new(&follower.source);
                continue;
            }
        };
        let was_stable = started.elapsed() > STABLE_AFTER;
        if was_stable {
            delays = RETRY.build();
        }
        let should_pause = match result {
            Ok(Step::Done) => false,
            Ok(Step::WatchEnded) => !was_stable,
            Err(error) => {
                follower.failed(&error);
                true
            }
        };
        if should_pause {
            sleep(delays.next().unwrap_or(STABLE_AFTER)).await;
        }
    }
}

struct Follower<'a> {
    client: Client,
    source: Source,
    tracker: Tracker,
    absent: AbsentKind,
    stage: Stage,
    report: Report<'a>,
}

enum Stage {
    List,
    Watch(Position),
    Absent,
    /// RBAC has never allowed a list, of a kind that may then be taken as empty.
    Forbidden,
}

enum Step {
    Done,
    WatchEnded,
}

impl Follower<'_> {
    /// Makes one list or one watch, and moves on to the next stage.
    async fn step(&mut self) -> kube::Result<Step> {
        match &mut self.stage {
            Stage::List => self.list().await.map(|()| Step::Done),
            Stage::Forbidden => {
                sleep(RETRY_FORBIDDEN_EVERY).await;
                self.list().await.map(|()| Step::Done)
            }
            Stage::Watch(position) => {
                let watch = async {
                    let mut events = self.source.watch(&self.client, position).await?;
                    while let Some(event) = self.tracker.next(&mut events).await? {
                        forward(event, position, self.report);
                    }
                    Ok(())
                };
                match watch.await {
                    Err(error) if cannot_resume(&error) => self.stage = Stage::List,
                    result => result?,
                }
                Ok(Step::WatchEnded)
            }
            Stage::Absent => {
                if !self.absent.wait(&self.client, &self.tracker).await? {
                    return Ok(Step::WatchEnded);
                }
                self.stage = Stage::List;
                Ok(Step::Done)
            }
        }
    }

    async fn list(&mut self) -> kube::Result<()> {
        (self.report)(Update::Listing);
        let each = |raw| (self.report)(Update::Object(raw));
        let (update, stage) = match self.source.list_to_end(&self.client, each).await {
            Ok(Some(end)) => {
                self.source.is_empty_if_forbidden = false;
                (Update::Listed(end.resource.clone()), Stage::Watch(end))
            }
            Ok(None) => (Update::Absent, Stage::Absent),
            Err(kube::Error::Api(status))
                if status.code == 403 && self.source.is_empty_if_forbidden =>
            {
                if !matches!(self.stage, Stage::Forbidden) {
                    tracing::warn!(
                        resource = self.source.name(),
                        "may not list this kind, so going on as if there were none; apply this release's RBAC"
                    );
                }
                // No watch follows that could clear an earlier failure.
                self.tracker.mark_healthy();
                (Update::Absent, Stage::Forbidden)
            }
            Err(error) => return Err(error),
        };
        self.tracker.mark_listed();
        self.stage = stage;
        (self.report)(update);
        Ok(())
    }

    fn failed(&mut self, error: &kube::Error) {
        self.tracker.failed(error);
        let why = format!("cannot watch {}: {}", self.source.name(), describe(error));
        (self.report)(Update::Failed(why));
        let must_list = match error {
            // The same event would be sent again.
            kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => true,
            kube::Error::Api(_) => self.tracker.age() > LIST_WHEN_OLDER_THAN,
            _ => false,
        };
        if must_list {
            self.stage = Stage::List;
        }
    }
}

fn forward(WatchEvent { change, object }: WatchEvent, position: &mut Position, report: Report) {
    position.advance(&object);
    match change {
        Change::Written => report(Update::Object(object)),
        Change::Deleted => report(Update::Deleted(object.key())),
        Change::Bookmark => {}
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::{client::Body, core::Status};

    use super::*;
    use crate::cluster::Readiness;

    #[tokio::test]
    async fn a_kind_that_may_be_forbidden_is_not_reported_once_an_outage_is_over() {
        let forbidding = tower::service_fn(|_: hyper::Request<Body>| async {
            let status = Status::failure("forbidden", "Forbidden").with_code(403);
            let body = Body::from(serde_json::to_vec(&status).unwrap());
            Ok::<_, Infallible>(hyper::Response::builder().status(403).body(body).unwrap())
        });
        let source = Source::for_kind::<ConfigMap>().empty_if_forbidden();
        let freshness = Freshness::default();
        let mut follower = Follower {
            client: Client::new(forbidding, "default"),
            tracker: freshness.track(source.name()),
            absent: AbsentKind::new(&source),
            stage: Stage::Forbidden,
            source,
            report: &mut |_| (),
        };
        let outage = Status::failure("shutting down", "ServiceUnavailable").with_code(503);
        follower.failed(&kube::Error::Api(outage.boxed()));
        assert_ne!(freshness.readiness(), Readiness::Ready);
        follower.list().await.unwrap();
        assert_eq!(freshness.readiness(), Readiness::Ready);
    }
}
