//! The leader's work: the CredentialsRequest, and `AwsConfig`'s status.

use std::sync::Arc;

use jiff::Timestamp;
use kube::{
    api::{Patch, PatchParams},
    core::ApiResource,
};
use serde_json::json;

use super::{
    Aws,
    arn::partition_of,
    config::{AwsConfig, AwsConfigStatus, CONFIG_NAME, Identity},
    inputs::{StoredConfig, request_resource},
    link::Link,
    permissions::Account,
    request::{self, Order, Request},
    route::{Facts, Wait},
};
use crate::cluster::{CacheState, Key, NAME, Next, Verdict, control, set_condition};

const REQUESTED: &str = "CredentialsRequested";
const WRITE_FAILED: &str = "WriteFailed";

/// A condition's message when it holds, or why it does not.
type Outcome = Result<String, Wait>;

impl Aws {
    pub async fn lead(self: Arc<Self>) {
        control(self.any_change(), 1, |()| self.reconcile()).await;
    }

    async fn reconcile(&self) -> Next {
        let link = self.link.borrow().clone();
        // Before the first answer from AWS, a restart would only make the status flicker.
        let starting = link.problem.as_ref().is_some_and(Wait::is_starting);
        let Some(facts) = self.inputs.facts().ok().filter(|_| !starting) else {
            return Next::Done;
        };
        let requested = match facts.requests() {
            true => Some(self.keep_request(&facts, &link).await),
            false => None,
        };
        let mut next = Next::Done;
        if let Some(Err(wait)) = &requested
            && !wait.is_starting()
        {
            tracing::warn!(
                reason = wait.reason,
                "the CredentialsRequest is not in force: {wait}"
            );
            if wait.reason == WRITE_FAILED {
                next = Next::Retry;
            }
        }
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
                next = Next::Retry;
            }
        }
        next
    }

    /// Whatever goes wrong, the last good request stays, and with it the credentials.
    async fn keep_request(&self, facts: &Facts, link: &Link) -> Outcome {
        if let Some(why) = self.inputs.operator_loading() {
            return Err(Wait::starting(why));
        }
        if self.inputs.request.state() == CacheState::Absent {
            let message = "the cluster does not serve CredentialsRequests; enable OpenShift's \
                           CloudCredential capability, or create the Secret by hand";
            return Err(Wait::new("NoOperator", message));
        }
        let request = self.wanted_request(facts, link)?;
        let stored = self.inputs.stored_request();
        match stored.as_deref() {
            Some(stored) if stored.deleting => {
                let message = "it is being deleted, and will be made again once it has gone";
                return Err(Wait::new("Deleting", message));
            }
            Some(stored) if stored.spec == request.spec => {}
            _ => self
                .write_request(&request, stored.is_some())
                .await
                .map_err(|error| {
                    Wait::new(
                        WRITE_FAILED,
                        format!("cannot write it in {}: {error}", request::NAMESPACE),
                    )
                })?,
        }
        if let Some(failure) = &facts.request_failure {
            let message = format!("the Cloud Credential Operator reports {failure}");
            return Err(Wait::new("OperatorFailed", message));
        }
        let kept = format!("{}/{} is up to date", request::NAMESPACE, request::NAME);
        Ok([kept]
            .into_iter()
            .chain(request.compromise)
            .chain(request.caveat.map(String::from))
            .collect::<Vec<_>>()
            .join("; "))
    }

    fn wanted_request(&self, facts: &Facts, link: &Link) -> Result<Request, Wait> {
        let invalid = |message| Wait::new("InvalidConfig", message);
        let config = facts.config.clone().map_err(invalid)?;
        let scope = self.inputs.scope.borrow().clone();
        let scope = scope.ok_or_else(|| Wait::starting("waiting for usable settings for roles"))?;
        let (region, known) = (facts.region()?, link.known(&self.inputs));
        let partition = link
            .session
            .as_ref()
            .map(|session| session.partition.as_str());
        let order = Order {
            namespace: &self.cluster.namespace,
            scope: &scope,
            additional: &config.additional_permissions,
            account: Account {
                partition: partition.unwrap_or_else(|| partition_of(&region.name)),
                id: known.account.as_deref(),
            },
            mode: facts.mode,
            sts_role: facts.environment.sts_role.as_deref(),
        };
        Request::new(&order).map_err(invalid)
    }

    /// A repair replaces the whole spec and nothing else, so the operator's finalizer stays.
    /// Creating by server-side apply lets RBAC name the one request that Portreeve may make.
    async fn write_request(&self, request: &Request, exists: bool) -> kube::Result<()> {
        let (params, patch) = if exists {
            let replace = json!([{"op": "add", "path": "/spec", "value": request.spec}]);
            let replace = serde_json::from_value(replace).map_err(kube::Error::SerdeError)?;
            (PatchParams::default(), Patch::Json(replace))
        } else {
            (
                PatchParams::apply(NAME).force(),
                Patch::Apply(request.object()),
            )
        };
        let api = self.cluster.api(&request_resource(), request::NAMESPACE);
        api.patch(request::NAME, &params, &patch).await?;
        tracing::info!(created = !exists, "wrote the CredentialsRequest");
        Ok(())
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
                Some(Ok(message)) => Verdict {
                    holds: true,
                    reason,
                    message,
                },
                Some(Err(Wait { reason, message })) => Verdict {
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
