//! Waits for a kind that the cluster does not serve, by watching for its CRD.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Client;
use tokio::time::{Instant, sleep};

use super::{
    Source,
    freshness::Tracker,
    response::Change,
    source::{Position, cannot_resume},
};

/// Discovery can lag behind a CRD by seconds where there are several API servers, so it is asked
/// several times.
const CHECKS_AFTER_A_CHANGE: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_times(7);
/// An aggregated API, such as OpenShift's DeploymentConfig, comes with no CRD.
const CHECK_ANYWAY_EVERY: Duration = Duration::from_secs(600);
/// Polling takes the place of the watch where RBAC does not allow that.
const POLL_EVERY: Duration = Duration::from_secs(10);
const RETRY_WATCH_EVERY: Duration = Duration::from_secs(60);

pub struct AbsentKind {
    name: String,
    /// Where the watch of the CRD has got to.
    position: Option<Position>,
    check_delays: Option<ExponentialBackoff>,
    last_check: Instant,
    refused_at: Option<Instant>,
}

impl AbsentKind {
    pub fn new(source: &Source) -> Self {
        Self {
            name: source.name(),
            position: None,
            check_delays: None,
            last_check: Instant::now(),
            refused_at: None,
        }
    }

    /// Waits for the length of one watch at most. True if it is time to look for the kind.
    pub async fn wait(&mut self, client: &Client, tracker: &Tracker) -> kube::Result<bool> {
        let is_refused = |at: Instant| at.elapsed() < RETRY_WATCH_EVERY;
        if let Some(pause) = self.check_delays.as_mut().and_then(Iterator::next) {
            sleep(pause).await;
        } else if self.refused_at.is_some_and(is_refused) {
            tracker.mark_healthy();
            sleep(POLL_EVERY).await;
        } else if self.watch_crd(client, tracker).await? {
            self.check_delays = Some(CHECKS_AFTER_A_CHANGE.build());
        } else if self.last_check.elapsed() < CHECK_ANYWAY_EVERY {
            return Ok(false);
        }
        self.last_check = Instant::now();
        Ok(true)
    }

    /// True as soon as the CRD is new or has changed; false if the watch ends first.
    async fn watch_crd(&mut self, client: &Client, tracker: &Tracker) -> kube::Result<bool> {
        match self.next_change(client, tracker).await {
            Err(kube::Error::Api(status)) if status.code == 403 => {
                if self.refused_at.replace(Instant::now()).is_none() {
                    tracing::info!(
                        crd = self.name,
                        "may not watch for this CRD, so polling for it; apply this release's RBAC"
                    );
                }
                Ok(false)
            }
            Err(error) if cannot_resume(&error) => {
                self.position = None;
                Ok(false)
            }
            changed => changed.inspect(|_| self.refused_at = None),
        }
    }

    async fn next_change(&mut self, client: &Client, tracker: &Tracker) -> kube::Result<bool> {
        let mut crd = Source::for_kind::<CustomResourceDefinition>().named(&self.name);
        // A watch that starts with what exists would save the list, but older etcds refuse it.
        if self.position.is_none() {
            let mut exists = false;
            self.position = crd.list_to_end(client, |_| exists = true).await?;
            if exists {
                return Ok(true);
            }
        }
        let Some(position) = &mut self.position else {
            return Ok(false);
        };
        let mut events = crd.watch(client, position).await?;
        while let Some(event) = tracker.next(&mut events).await? {
            position.advance(&event.object);
            if event.change == Change::Written {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
