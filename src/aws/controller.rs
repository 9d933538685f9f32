//! The leader's work: the CredentialsRequest, and `AwsConfig`'s status.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::core::ApiResource;
use parking_lot::Mutex;

use super::{
    Aws,
    config::{AwsConfig, AwsConfigStatus, Identity},
    connection::{ConnectionInputs, NotReady, Reason},
    connector::ConnectionState,
    watches::StoredConfig,
};
use crate::{
    cluster::{Requeue, run_controller},
    model::{CONFIG_NAME, ConditionState, Key, set_condition},
};

const REQUESTED: &str = "CredentialsRequested";
/// A failing request is rolled back, and later tried again, at times that no watch announces.
const RECHECK_FAILURE_EVERY: Duration = Duration::from_secs(15);

/// The message of a condition that is true, or why the condition is false.
type ConditionResult = Result<String, NotReady>;

impl Aws {
    pub async fn lead(self: Arc<Self>) {
        let last_logged = Mutex::default();
        run_controller(self.any_change(), 1, |()| self.reconcile(&last_logged)).await;
    }

    async fn reconcile(&self, last_logged: &Mutex<Option<NotReady>>) -> Requeue {
        let connection = self.connection.borrow().clone();
        // Writing before the first answer from AWS would make the status flicker at each restart.
        if connection
            .problem
            .as_ref()
            .is_some_and(NotReady::is_starting)
        {
            return Requeue::Done;
        }
        let Ok(inputs) = self.watches.connection_inputs() else {
            return Requeue::Done;
        };
        let requested = if inputs.manages_request() {
            Some(self.reconcile_request(&inputs, &connection).await)
        } else {
            None
        };
        let problem = requested.clone().and_then(Result::err);
        let problem = problem.filter(|problem| !problem.is_starting());
        log_if_new(problem.as_ref(), &mut last_logged.lock());

        let observed = Observed {
            inputs,
            identity: connection.identity(&self.watches),
            connection,
            requested,
        };
        if let Err(error) = self.update_status(observed).await {
            tracing::warn!(%error, "could not write the status of AwsConfig");
            return Requeue::Retry;
        }
        match problem.map(|problem| problem.reason) {
            Some(Reason::WriteFailed) => Requeue::Retry,
            Some(_) => Requeue::After(RECHECK_FAILURE_EVERY),
            None => Requeue::Done,
        }
    }

    async fn update_status(&self, observed: Observed) -> kube::Result<()> {
        let Some(config) = self.watches.config() else {
            return Ok(());
        };
        let status = observed.status(&config, Timestamp::now());
        if status == config.status {
            return Ok(());
        }
        let key = Key::new(&*self.cluster.namespace, CONFIG_NAME);
        let resource = ApiResource::erase::<AwsConfig>(&());
        self.cluster.write_status(&resource, &key, &status).await
    }
}

fn log_if_new(problem: Option<&NotReady>, last_logged: &mut Option<NotReady>) {
    if let Some(problem) = problem
        && last_logged.as_ref() != Some(problem)
    {
        tracing::warn!(
            reason = problem.reason.as_str(),
            "the CredentialsRequest is not in force: {problem}"
        );
    }
    *last_logged = problem.cloned();
}

/// What one reconcile saw, from which the status is made.
struct Observed {
    inputs: ConnectionInputs,
    connection: ConnectionState,
    identity: Option<Identity>,
    /// `None` if Portreeve keeps no CredentialsRequest on this cluster.
    requested: Option<ConditionResult>,
}

impl Observed {
    fn status(self, config: &StoredConfig, now: Timestamp) -> AwsConfigStatus {
        let (mut conditions, generation) = (config.status.conditions.clone(), config.generation);
        let ready = self.ready();
        let state = condition_state(&ready, "Connected");
        set_condition(&mut conditions, "Ready", state, generation, now);
        match &self.requested {
            Some(requested) => {
                let state = condition_state(requested, "Requested");
                set_condition(&mut conditions, REQUESTED, state, generation, now);
            }
            None => conditions.retain(|condition| condition.type_ != REQUESTED),
        }
        let region = self.inputs.region().ok();
        let credentials = self.inputs.credentials().ok();
        AwsConfigStatus {
            observed_generation: generation,
            region_source: region.as_ref().map(|region| region.source.to_owned()),
            region: region.map(|region| region.name),
            credential_source: credentials.map(|source| source.name().to_owned()),
            identity: self.identity,
            conditions,
        }
    }

    fn ready(&self) -> ConditionResult {
        if let Err(error) = &self.inputs.config {
            return Err(NotReady::new(Reason::InvalidConfig, error));
        }
        let wanted = self.inputs.resolve()?;
        match (&self.connection.problem, &self.connection.session) {
            (Some(problem), _) => Err(problem.clone()),
            (None, Some(session)) if session.settings == wanted => {
                Ok("STS accepts the credentials".into())
            }
            (None, _) => Err(NotReady::starting(
                "connecting to AWS with the new settings",
            )),
        }
    }
}

fn condition_state<'a>(
    result: &'a ConditionResult,
    reason_if_true: &'static str,
) -> ConditionState<'a> {
    match result {
        Ok(message) => ConditionState {
            holds: true,
            reason: reason_if_true,
            message,
        },
        Err(problem) => ConditionState {
            holds: false,
            reason: problem.reason.as_str(),
            message: &problem.message,
        },
    }
}
