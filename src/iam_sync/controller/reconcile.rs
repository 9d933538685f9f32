//! One run for one Iamrole: judge it again, act on the verdict, and say what happened.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, core::ApiResource};
use tokio::{sync::watch, time::Instant};

use super::{
    Controller,
    account::Unread,
    intent::{Desired, Hold, Intent},
    live::Live,
    pass::{Error, Pass},
    status::{Outcome, Revision},
};
use crate::{
    aws::redact,
    cluster::{Priority, Requeue},
    iam_sync::judge::{NamespaceRoles, RoleInNamespace},
    model::Key,
    role::iamrole::resource::Iamrole,
};

/// A read made while IAM is settling proves little, so it is repeated after this long.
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
        let Some((live, role)) = Live::read(&self.iam.cluster, key).await? else {
            return Ok(Requeue::Done);
        };
        let keeps_every_role = role.deleting && self.crd_is_going().await?;
        let namespace = self.iam.cluster.namespaces.get("", &key.namespace);
        let namespace =
            namespace.ok_or_else(|| Error::Other("its namespace is not known yet".into()))?;
        let stored = NamespaceRoles::new(self.iam.inputs.roles.in_namespace(&key.namespace));
        let case = RoleInNamespace {
            role: &role,
            namespace: &namespace,
            stored: &stored,
        };
        let surroundings = self.surroundings();
        let intent = surroundings.decide(case).0;
        self.note_intent(key, &intent);
        let intent = if keeps_every_role {
            Intent::Retain
        } else {
            intent
        };

        let settings = &surroundings.rules.settings;
        let mut pass = Pass {
            controller: self,
            case,
            settings,
            live,
        };
        let (resync, mut until_check) = (self.resync(settings), None);
        let acted = match (intent, self.iam.aws.session()) {
            (Intent::Retain, _) => {
                let note = "the role, if there is one, is kept";
                return Ok(pass.live.release(note).await?);
            }
            // It may still own a role from before, as an object restored from a backup does.
            (Intent::Hold(hold @ Hold::Refused(..)), Ok(_)) => {
                pass.live.set_finalizer(true).await?;
                Ok(Outcome::Held(hold))
            }
            (Intent::Hold(hold), _) => Ok(Outcome::Held(hold)),
            (
                Intent::Narrow {
                    desired,
                    state,
                    why,
                },
                aws,
            ) => {
                pass.live.set_finalizer(true).await?;
                let held = Outcome::Held(Hold::Refused(state, why));
                // Unless it has been edited since its last sync, there is nothing to take away.
                let is_edited = role.recorded.synced_hash != Some(desired.hash_for(&role));
                match aws.ok().filter(|_| is_edited) {
                    Some(aws) => pass
                        .narrow(&aws.iam.with_priority(priority), &desired)
                        .await
                        .map(|()| held),
                    None => Ok(held),
                }
            }
            (_, Err(why)) => Ok(Outcome::Held(Hold::Waiting(why))),
            (Intent::Keep(mut desired), Ok(aws)) => {
                pass.live.set_finalizer(true).await?;
                until_check = self
                    .in_step_for(case, &desired, resync)
                    .filter(|_| !is_routine);
                let kept = match until_check {
                    Some(_) => pass.keep_service_accounts(&desired).await,
                    None => {
                        pass.keep(&aws.iam.with_priority(priority), &mut desired)
                            .await
                    }
                };
                match kept {
                    Ok(outcome) => pass.require_provider(&aws.iam, outcome).await,
                    failed => failed,
                }
            }
            (Intent::Delete { name }, Ok(aws)) => {
                match pass.delete(&aws.iam.with_priority(priority), name).await {
                    Ok(Some(note)) => return Ok(pass.live.release(&note).await?),
                    Ok(None) => return Ok(Requeue::Retry),
                    Err(error) => Err(error),
                }
            }
        };
        let outcome = match acted {
            Ok(outcome) => outcome,
            // Waiting here would hold a worker that an edit could use.
            Err(Error::Unread(Unread::Pending)) => return Ok(Requeue::Done),
            Err(error) => Outcome::Failed(redact(&error.to_string())),
        };
        pass.live.report(&outcome, &Revision::of(&role)).await?;
        Ok(match (outcome, until_check) {
            (Outcome::Failed(_), _) => Requeue::Retry,
            (Outcome::Held(_), _) => Requeue::After(resync),
            (Outcome::Synced { .. }, Some(pause)) => Requeue::After(pause),
            (Outcome::Synced { .. }, None) => {
                let pause = if pass.live.is_settling() {
                    resync.min(LOOK_AGAIN)
                } else {
                    resync
                };
                self.track(key, |it| it.next_check = Some(Instant::now() + pause));
                Requeue::After(pause)
            }
        })
    }

    /// If IAM was last seen to hold just this role, how long it is until its next routine check.
    fn in_step_for(
        &self,
        case: RoleInNamespace,
        desired: &Desired,
        resync: Duration,
    ) -> Option<Duration> {
        let role = case.role;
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
    async fn crd_is_going(&self) -> kube::Result<bool> {
        let crds = self
            .iam
            .cluster
            .api(&ApiResource::erase::<CustomResourceDefinition>(&()), "");
        let crd = crds.get_opt(Iamrole::crd_name()).await?;
        Ok(crd.is_none_or(|crd| crd.metadata.deletion_timestamp.is_some()))
    }
}
