//! The leader's work: the CredentialsRequest, and `AwsConfig`'s status.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::core::ApiResource;
use parking_lot::Mutex;

use super::{
    Aws,
    config::{AwsConfig, AwsConfigStatus, Identity},
    inputs::StoredConfig,
    link::Link,
    requester::WRITE_FAILED,
    route::{Facts, Wait},
};
use crate::{
    cluster::{Requeue, run_controller},
    model::{CONFIG_NAME, ConditionState, Key, set_condition},
};

const REQUESTED: &str = "CredentialsRequested";
/// Time alone decides when a failing request is taken back, and when it is tried again.
const LOOK_AT_A_FAILURE_EVERY: Duration = Duration::from_secs(15);

/// A condition's message when it holds, or why it does not.
type Outcome = Result<String, Wait>;

impl Aws {
    pub async fn lead(self: Arc<Self>) {
        let logged = Mutex::default();
        run_controller(self.any_change(), 1, |()| self.reconcile(&logged)).await;
    }

    async fn reconcile(&self, logged: &Mutex<Option<Wait>>) -> Requeue {
        let link = self.link.borrow().clone();
        // Before the first answer from AWS, a restart would only make the status flicker.
        let starting = link.problem.as_ref().is_some_and(Wait::is_starting);
        let Some(facts) = self.inputs.facts().ok().filter(|_| !starting) else {
            return Requeue::Done;
        };
        let requested = match facts.requests() {
            true => Some(self.keep_request(&facts, &link).await),
            false => None,
        };
        let problem = requested.clone().and_then(Result::err);
        let problem = problem.filter(|wait| !wait.is_starting());
        let last = std::mem::replace(&mut *logged.lock(), problem.clone());
        if let Some(wait) = problem.as_ref().filter(|_| problem != last) {
            tracing::warn!(
                reason = wait.reason,
                "the CredentialsRequest is not in force: {wait}"
            );
        }
        let mut next = match problem {
            Some(wait) if wait.reason == WRITE_FAILED => Requeue::Retry,
            Some(_) => Requeue::After(LOOK_AT_A_FAILURE_EVERY),
            None => Requeue::Done,
        };
        if let Some(config) = self.inputs.config() {
            let found = Found {
                facts,
                identity: link.identity(&self.inputs),
                link,
                requested,
            };
            let status = found.status(&config, Timestamp::now());
            let key = Key::new(&*self.cluster.namespace, CONFIG_NAME);
            let resource = ApiResource::erase::<AwsConfig>(&());
            if status != config.status
                && let Err(error) = self.cluster.write_status(&resource, &key, &status).await
            {
                tracing::warn!(%error, "could not write the status of AwsConfig");
                next = Requeue::Retry;
            }
        }
        next
    }
}

/// What one pass found.
struct Found {
    facts: Facts,
    link: Link,
    identity: Option<Identity>,
    /// Absent where Portreeve keeps no request.
    requested: Option<Outcome>,
}

impl Found {
    fn status(self, config: &StoredConfig, now: Timestamp) -> AwsConfigStatus {
        let ready = Some(self.ready());
        let mut conditions = config.status.conditions.clone();
        conditions.retain(|condition| condition.type_ != REQUESTED || self.requested.is_some());
        let outcomes = [
            ("Ready", "Connected", ready),
            (REQUESTED, "Requested", self.requested),
        ];
        for (kind, reason, outcome) in outcomes {
            let verdict = match &outcome {
                Some(Ok(message)) => ConditionState {
                    holds: true,
                    reason,
                    message,
                },
                Some(Err(Wait { reason, message })) => ConditionState {
                    holds: false,
                    reason,
                    message,
                },
                None => continue,
            };
            set_condition(&mut conditions, kind, verdict, config.generation, now);
        }
        let region = self.facts.region().ok();
        AwsConfigStatus {
            observed_generation: config.generation,
            region_source: region.as_ref().map(|region| region.source.to_owned()),
            region: region.map(|region| region.name),
            credential_source: self
                .facts
                .credentials()
                .ok()
                .map(|source| source.name().to_owned()),
            identity: self.identity,
            conditions,
        }
    }

    fn ready(&self) -> Outcome {
        self.facts
            .config
            .as_ref()
            .map_err(|error| Wait::new("InvalidConfig", error))?;
        let route = self.facts.route()?;
        match (&self.link.problem, &self.link.session) {
            (Some(wait), _) => Err(wait.clone()),
            (None, Some(open)) if open.route == route => Ok("STS accepts the credentials".into()),
            (None, _) => Err(Wait::starting("connecting to AWS with the new settings")),
        }
    }
}
