//! One run for one Iamrole: judge it again, act on the verdict, and say what happened.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, core::ApiResource};
use tokio::{sync::watch, time::Instant};

use super::{
    Controller, Decision,
    account::ListingError,
    intent::{Desired, Hold, Intent},
    live::{LiveIamrole, SETTLING},
    restrict::Restricted,
    status::{Revision, SyncResult},
    sync::{Error, RoleSync},
};
use crate::{
    aws::redact,
    cluster::{Priority, Requeue},
    iam_sync::judge::{NamespaceRoles, RoleInNamespace},
    model::Key,
    role::iamrole::{
        parsed::ParsedIamrole,
        resource::{Iamrole, RESTRICTED, State},
    },
};

/// IAM may return stale data just after a write, so such a read is repeated after this long.
const LOOK_AGAIN: Duration = Duration::from_secs(30);

impl Controller<'_> {
    #[tracing::instrument(skip_all, fields(iamrole = %key))]
    pub(super) async fn reconcile(&self, key: Key, priority: watch::Receiver<Priority>) -> Requeue {
        let next = self.try_reconcile(&key, priority).await;
        next.unwrap_or_else(|error| {
            tracing::warn!(%error, "could not sync; will try again");
            Requeue::Retry
        })
    }

    async fn try_reconcile(
        &self,
        key: &Key,
        priority: watch::Receiver<Priority>,
    ) -> Result<Requeue, Error> {
        let is_routine = *priority.borrow() == Priority::Routine;
        let Some((live, role)) = LiveIamrole::read(&self.iam.cluster, key).await? else {
            return Ok(Requeue::Done);
        };
        let keeps_every_role = role.deleting && self.is_crd_being_deleted().await?;
        let namespace = self.iam.cluster.namespaces.get("", &key.namespace);
        let namespace =
            namespace.ok_or_else(|| Error::Other("its namespace is not known yet".into()))?;
        let stored = NamespaceRoles::new(self.iam.inputs.roles.in_namespace(&key.namespace));
        let subject = RoleInNamespace {
            role: &role,
            namespace: &namespace,
            stored: &stored,
        };
        if self.awaits_foreign_roles(&role) {
            return Ok(Requeue::Done);
        }
        let sync_inputs = self.sync_inputs();
        let decision = sync_inputs.decide(subject);
        self.note_decision(key, &decision);
        let Decision {
            intent,
            restriction,
            ..
        } = decision;
        let intent = if keeps_every_role {
            Intent::Retain
        } else {
            intent
        };

        let settings = &sync_inputs.rules.settings;
        let mut sync = RoleSync {
            controller: self,
            subject,
            rules: &sync_inputs.rules,
            settings,
            live,
        };
        let needs_restricting = match &intent {
            Intent::Keep(desired) => role.recorded.synced_hash != Some(desired.hash_for(&role)),
            _ => !keeps_every_role,
        };
        let is_restricted = match (restriction, self.iam.aws.session()) {
            (Some(restriction), Ok(aws)) if needs_restricting => {
                sync.restrict(&aws.iam.with_priority(priority.clone()), &restriction)
                    .await
            }
            _ => Restricted::NotTried,
        };
        let (resync, mut until_check) = (self.resync(settings), None);
        let acted = match (intent, self.iam.aws.session()) {
            (Intent::Retain, _) => {
                let note = "the role, if there is one, is kept";
                return Ok(sync.live.release(note).await?);
            }
            // It may still own a role from before, as an object restored from a backup does.
            (Intent::Hold(hold @ Hold::Refused(..)), Ok(_)) => {
                sync.live.set_finalizer(true).await?;
                Ok(SyncResult::Held(hold))
            }
            (Intent::Hold(hold), _) => Ok(SyncResult::Held(hold)),
            (
                Intent::Narrow {
                    desired,
                    state,
                    why,
                },
                aws,
            ) => {
                sync.live.set_finalizer(true).await?;
                let held = SyncResult::Held(Hold::Refused(state, why));
                // Unless it has been edited since its last sync, there is nothing to take away.
                let is_edited = role.recorded.synced_hash != Some(desired.hash_for(&role));
                match aws.ok().filter(|_| is_edited) {
                    Some(aws) => sync
                        .narrow(&aws.iam.with_priority(priority), &desired)
                        .await
                        .map(|()| held),
                    None => Ok(held),
                }
            }
            (_, Err(why)) => Ok(SyncResult::Held(Hold::Waiting(why.to_string()))),
            (Intent::Keep(mut desired), Ok(aws)) => {
                sync.live.set_finalizer(true).await?;
                until_check = self
                    .time_until_resync(subject, &desired, resync)
                    .filter(|_| !is_routine);
                let kept = match until_check {
                    Some(_) => sync.keep_service_accounts(&desired).await,
                    None => {
                        sync.keep(&aws.iam.with_priority(priority), &mut desired)
                            .await
                    }
                };
                match kept {
                    Ok(outcome) => sync.require_provider(&aws.iam, outcome).await,
                    failed => failed,
                }
            }
            (Intent::Delete { name }, Ok(aws)) => {
                match sync.delete(&aws.iam.with_priority(priority), name).await {
                    Ok(Some(note)) => return Ok(sync.live.release(&note).await?),
                    Ok(None) => return Ok(Requeue::Retry),
                    Err(error) => Err(error),
                }
            }
        };
        let outcome = match acted {
            Ok(outcome) => outcome,
            // Waiting here would hold a worker that an edit could use.
            Err(Error::Listing(ListingError::Pending)) => return Ok(Requeue::Done),
            Err(error) => SyncResult::Failed(redact(&error.to_string())),
        };
        let is_in_step = matches!(
            outcome,
            SyncResult::Synced {
                not_ready: None,
                ..
            }
        );
        if is_in_step {
            sync.settle_exemptions();
        }
        if is_in_step || (is_restricted == Restricted::NotTried && sync_inputs.is_running()) {
            sync.live
                .status
                .conditions
                .retain(|it| it.type_ != RESTRICTED);
        }
        sync.live
            .report(&outcome, &Revision::from_role(&role))
            .await?;
        Ok(match (outcome, until_check) {
            (SyncResult::Failed(_), _) => Requeue::Retry,
            _ if is_restricted == Restricted::Failed && !is_in_step => Requeue::Retry,
            (SyncResult::Held(_), _) => Requeue::After(resync),
            (SyncResult::Synced { .. }, Some(pause)) => Requeue::After(pause),
            (SyncResult::Synced { .. }, None) => {
                let pause = if is_in_step && sync.live.status.synced_hash.is_none() {
                    resync.min(SETTLING)
                } else if sync.live.is_settling() {
                    resync.min(LOOK_AGAIN)
                } else {
                    resync
                };
                self.track(key, |it| it.next_check = Some(Instant::now() + pause));
                Requeue::After(pause)
            }
        })
    }

    /// A role that is held back may be so for passing a foreign role, which a new leader does not
    /// know of until it has listed the account. It is synced as soon as that is done.
    fn awaits_foreign_roles(&self, role: &ParsedIamrole) -> bool {
        let has = |name| role.spec_actions().is_some_and(|it| it.has(name));
        !role.deleting
            && role.recorded.state.as_deref() != Some(State::Ready.name())
            && (has("iam:PassRole") || has("sts:AssumeRole"))
            && self.iam.aws.session().is_ok()
            && matches!(
                self.roles_tagged_for(&role.key, &self.iam.rules().settings),
                Err(ListingError::Pending)
            )
    }

    /// If IAM was last seen to hold just this role, how long it is until its next routine check.
    fn time_until_resync(
        &self,
        subject: RoleInNamespace,
        desired: &Desired,
        resync: Duration,
    ) -> Option<Duration> {
        let role = subject.role;
        if role.recorded.synced_hash.as_ref()? != &desired.hash_for(role) {
            return None;
        }
        let due = self
            .track(&role.key, |it| it.next_check)?
            .unwrap_or(self.started);
        // A stream of triggers must not put the check off for ever.
        (due.elapsed() < resync).then(|| due.saturating_duration_since(Instant::now()))
    }

    /// Deleting the CRD deletes every Iamrole, and nobody means that to delete every role.
    async fn is_crd_being_deleted(&self) -> kube::Result<bool> {
        let crds = self
            .iam
            .cluster
            .api(&ApiResource::erase::<CustomResourceDefinition>(&()), "");
        let crd = crds.get_opt(Iamrole::crd_name()).await?;
        Ok(crd.is_none_or(|crd| crd.metadata.deletion_timestamp.is_some()))
    }
}
