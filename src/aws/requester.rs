//! Keeps the CredentialsRequest as it should be, on the leader.

use jiff::{SignedDuration, Timestamp};
use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use serde_json::{Value, json};

use super::{
    Aws,
    inputs::request_resource,
    link::Link,
    openshift::Mode,
    permissions::Account,
    request::{
        GRACE, Order, Request, SERVED_SPEC, Step, Stored, {self},
    },
    route::{Facts, Wait},
};
use crate::{
    cluster::{CacheState, NAME},
    model::{Raw, arn::partition_of},
};

pub const WRITE_FAILED: &str = "WriteFailed";
const HOLD_BACK_FOR: SignedDuration = SignedDuration::from_mins(30);

/// A spec that the operator failed to serve. A new leader tries it again, which does no harm.
#[derive(Clone, Debug, PartialEq)]
pub struct HeldBack {
    spec: Value,
    until: Timestamp,
    failure: String,
}

impl HeldBack {
    /// The operator's complaint and what came of it, for as long as that holds.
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
    pub(super) async fn keep_request(&self, facts: &Facts, link: &Link) -> Result<String, Wait> {
        if let Some(why) = self.inputs.operator_loading() {
            return Err(Wait::starting(why));
        }
        if self.inputs.request.state() == CacheState::Absent {
            let message = "the cluster does not serve CredentialsRequests; enable OpenShift's \
                           CloudCredential capability, or create the Secret by hand";
            return Err(Wait::new("NoOperator", message));
        }
        let request = self.wanted_request(facts, link)?;
        self.inputs.held_back.send_if_modified(|held| {
            let is_over = |it: &mut HeldBack| it.spec != request.spec || it.explanation().is_none();
            held.take_if(is_over).is_some()
        });
        let stored = self.inputs.stored_request();
        let is_held_back = self.inputs.held_back.borrow().is_some();
        let written = match stored.as_deref() {
            _ if is_held_back => Ok(()),
            Some(stored) if stored.deleting => {
                let message = "it is being deleted, and will be made again once it has gone";
                return Err(Wait::new("Deleting", message));
            }
            Some(stored) => self.update_request(stored, &request.spec, facts.mode).await,
            None => self.create_request(&request).await,
        };
        written.map_err(|error| {
            let message = format!("cannot write it in {}: {error}", request::NAMESPACE);
            Wait::new(WRITE_FAILED, message)
        })?;
        if let Some(failure) = self.inputs.request_failure() {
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

    /// Creating by server-side apply lets RBAC name the one request that Portreeve may make.
    async fn create_request(&self, request: &Request) -> kube::Result<()> {
        let (params, patch) = (
            PatchParams::apply(NAME).force(),
            Patch::Apply(request.object()),
        );
        self.requests()
            .patch(request::NAME, &params, &patch)
            .await?;
        tracing::info!(created = true, "wrote the CredentialsRequest");
        Ok(())
    }

    async fn update_request(
        &self,
        stored: &Stored,
        wanted: &Value,
        mode: Mode,
    ) -> kube::Result<()> {
        if stored.needs_note() {
            let note = json!({"metadata": {"annotations": {SERVED_SPEC: stored.spec.to_string()}}});
            self.patch_request(Patch::Merge(note)).await?;
        }
        let now = Timestamp::now();
        // In the other modes no request marks the cluster Degraded.
        let may_degrade = !matches!(mode, Mode::Manual | Mode::Sts);
        let undo_from = may_degrade.then(|| *self.undo_from.lock());
        match stored.step(wanted, undo_from, now) {
            Step::Nothing => return Ok(()),
            Step::Write(spec) => {
                if stored.failure.is_some() {
                    // That failure is the last spec's, and this one deserves its own try.
                    *self.undo_from.lock() = now + GRACE;
                }
                return self.write_spec(spec).await;
            }
            Step::Revert(spec) => self.write_spec(spec).await?,
            Step::Withdraw => self.withdraw_request(stored).await?,
        }
        self.inputs.held_back.send_replace(Some(HeldBack {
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

    async fn withdraw_request(&self, stored: &Stored) -> kube::Result<()> {
        let api = self.requests();
        let only_this = Preconditions {
            uid: stored.uid.clone(),
            resource_version: None,
        };
        let delete = DeleteParams::default().preconditions(only_this);
        // An earlier release's RBAC has no `delete`, and then nothing must be changed.
        api.delete(request::NAME, &delete.clone().dry_run()).await?;
        // With a request, the operator deletes the Secret that it names, whoever made that.
        let elsewhere = json!({"spec": {"secretRef": {"name": "portreeve-aws-withdrawn"}}});
        self.patch_request(Patch::Merge(elsewhere)).await?;
        api.delete(request::NAME, &delete).await?;
        tracing::info!("deleted the CredentialsRequest, which was never served");
        Ok(())
    }

    async fn patch_request(&self, patch: Patch<Value>) -> kube::Result<()> {
        let (api, params) = (self.requests(), PatchParams::default());
        api.patch(request::NAME, &params, &patch).await.map(drop)
    }

    fn requests(&self) -> Api<Raw> {
        self.cluster.api(&request_resource(), request::NAMESPACE)
    }
}
