//! Reconciles the CredentialsRequest. Only the leader does this.

use jiff::{SignedDuration, Timestamp};
use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use serde_json::{Value, json};

use super::{
    Aws,
    connection::{ConnectionInputs, NotReady, Reason},
    connector::ConnectionState,
    openshift::Mode,
    permissions::Account,
    request::{
        self, Action, GRACE_PERIOD, Request, RequestParams, SERVED_SPEC_ANNOTATION, StoredRequest,
    },
    watches::request_resource,
};
use crate::{
    cluster::{CacheState, NAME},
    model::{Raw, arn::partition_of},
};

const HOLD_BACK_FOR: SignedDuration = SignedDuration::from_mins(30);

/// A spec that the operator failed to serve. A new leader tries it again, which does no harm.
#[derive(Clone, Debug, PartialEq)]
pub struct HeldBack {
    spec: Value,
    until: Timestamp,
    failure: String,
}

impl HeldBack {
    /// The operator's error and what Portreeve did about it. `None` once it is time to try again.
    pub fn explanation(&self) -> Option<String> {
        (Timestamp::now() < self.until).then(|| {
            format!(
                "{}; Portreeve has taken back what it asked for, so that the cluster is not \
                 marked Degraded, and asks again every 30 minutes and when restarted; in Mint \
                 mode, restore the root Secret kube-system/aws-creds until then",
                self.failure
            )
        })
    }
}

impl Aws {
    /// Whatever goes wrong, the last good request stays, and with it the credentials.
    pub(super) async fn reconcile_request(
        &self,
        inputs: &ConnectionInputs,
        connection: &ConnectionState,
    ) -> Result<String, NotReady> {
        if let Some(why) = self.watches.operator_loading() {
            return Err(NotReady::starting(why));
        }
        if self.watches.request.state() == CacheState::Absent {
            let message = "the cluster does not serve CredentialsRequests; enable OpenShift's \
                           CloudCredential capability, or create the Secret by hand";
            return Err(NotReady::new(Reason::NoOperator, message));
        }
        let request = self.wanted_request(inputs, connection)?;
        self.watches.held_back.send_if_modified(|held| {
            let is_over = |it: &mut HeldBack| it.spec != request.spec || it.explanation().is_none();
            held.take_if(is_over).is_some()
        });
        let stored = self.watches.stored_request();
        let is_held_back = self.watches.held_back.borrow().is_some();
        let written = match stored.as_deref() {
            _ if is_held_back => Ok(()),
            Some(stored) if stored.deleting => {
                let message = "it is being deleted, and will be made again once it has gone";
                return Err(NotReady::new(Reason::Deleting, message));
            }
            Some(stored) => {
                self.update_request(stored, &request.spec, inputs.mode)
                    .await
            }
            None => self.create_request(&request).await,
        };
        written.map_err(|error| {
            let message = format!("cannot write it in {}: {error}", request::NAMESPACE);
            NotReady::new(Reason::WriteFailed, message)
        })?;
        if let Some(failure) = self.watches.request_failure() {
            let message = format!("the Cloud Credential Operator reports {failure}");
            return Err(NotReady::new(Reason::OperatorFailed, message));
        }
        let kept = format!("{}/{} is up to date", request::NAMESPACE, request::NAME);
        Ok([kept]
            .into_iter()
            .chain(request.compromise)
            .chain(request.caveat.map(String::from))
            .collect::<Vec<_>>()
            .join("; "))
    }

    fn wanted_request(
        &self,
        inputs: &ConnectionInputs,
        connection: &ConnectionState,
    ) -> Result<Request, NotReady> {
        let config = inputs.config.as_ref();
        let config = config.map_err(|error| NotReady::new(Reason::InvalidConfig, error))?;
        let scope = self.watches.scope.borrow().clone();
        let scope =
            scope.ok_or_else(|| NotReady::starting("waiting for usable settings for roles"))?;
        let (region, identity) = (inputs.region()?, connection.cluster_identity(&self.watches));
        let partition = connection
            .session
            .as_ref()
            .map(|session| session.partition.as_str());
        let params = RequestParams {
            namespace: &self.cluster.namespace,
            scope: &scope,
            additional: &config.additional_permissions,
            account: Account {
                partition: partition.unwrap_or_else(|| partition_of(&region.name)),
                id: identity.account.as_deref(),
            },
            mode: inputs.mode,
            sts_role: inputs.environment.sts_role.as_deref(),
        };
        Request::new(&params).map_err(|error| NotReady::new(Reason::InvalidConfig, error))
    }

    /// Creating by server-side apply lets RBAC name the one request that Portreeve may make.
    async fn create_request(&self, request: &Request) -> kube::Result<()> {
        let (params, patch) = (
            PatchParams::apply(NAME).force(),
            Patch::Apply(request.object()),
        );
        self.request_api()
            .patch(request::NAME, &params, &patch)
            .await?;
        tracing::info!(created = true, "wrote the CredentialsRequest");
        Ok(())
    }

    async fn update_request(
        &self,
        stored: &StoredRequest,
        wanted: &Value,
        mode: Mode,
    ) -> kube::Result<()> {
        if stored.needs_annotation() {
            let patch = json!({"metadata": {"annotations": {SERVED_SPEC_ANNOTATION: stored.spec.to_string()}}});
            self.patch_request(Patch::Merge(patch)).await?;
        }
        let now = Timestamp::now();
        // In the other modes no request marks the cluster Degraded.
        let may_degrade = !matches!(mode, Mode::Manual | Mode::Sts);
        let rollback_not_before = may_degrade.then(|| *self.rollback_not_before.lock());
        match stored.next_action(wanted, rollback_not_before, now) {
            Action::Nothing => return Ok(()),
            Action::Write(spec) => {
                if stored.failure.is_some() {
                    // The failure belongs to the previous spec, so the new one gets its own time.
                    *self.rollback_not_before.lock() = now + GRACE_PERIOD;
                }
                return self.write_spec(spec).await;
            }
            Action::Revert(spec) => self.write_spec(spec).await?,
            Action::Withdraw => self.withdraw_request(stored).await?,
        }
        self.watches.held_back.send_replace(Some(HeldBack {
            spec: wanted.clone(),
            until: now + HOLD_BACK_FOR,
            failure: stored.failure.clone().unwrap_or_default(),
        }));
        Ok(())
    }

    /// Replaces the whole spec and nothing else, so the operator's finalizer stays.
    async fn write_spec(&self, spec: &Value) -> kube::Result<()> {
        let replace = json!([{"op": "add", "path": "/spec", "value": spec}]);
        let replace = serde_json::from_value(replace).map_err(kube::Error::SerdeError)?;
        self.patch_request(Patch::Json(replace)).await?;
        tracing::info!(created = false, "wrote the CredentialsRequest");
        Ok(())
    }

    async fn withdraw_request(&self, stored: &StoredRequest) -> kube::Result<()> {
        let api = self.request_api();
        let only_this = Preconditions {
            uid: stored.uid.clone(),
            resource_version: None,
        };
        let delete = DeleteParams::default().preconditions(only_this);
        // A dry run comes first: under an earlier release's RBAC, which has no `delete`, the
        // request must stay as it is.
        api.delete(request::NAME, &delete.clone().dry_run()).await?;
        // The operator deletes the Secret that a deleted request names, even one that it did not
        // create. So the request is first pointed at another name.
        let elsewhere = json!({"spec": {"secretRef": {"name": "portreeve-aws-withdrawn"}}});
        self.patch_request(Patch::Merge(elsewhere)).await?;
        api.delete(request::NAME, &delete).await?;
        tracing::info!("deleted the CredentialsRequest, which was never served");
        Ok(())
    }

    async fn patch_request(&self, patch: Patch<Value>) -> kube::Result<()> {
        let (api, params) = (self.request_api(), PatchParams::default());
        api.patch(request::NAME, &params, &patch).await.map(drop)
    }

    fn request_api(&self) -> Api<Raw> {
        self.cluster.api(&request_resource(), request::NAMESPACE)
    }
}
