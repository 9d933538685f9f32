//! One pass over one Iamrole: judge it again, observe, plan, apply, and say what happened.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, core::ApiResource};

use super::{
    Controller,
    intent::{Desired, Hold, Intent},
    live::{Live, SETTLING},
    observe::{Found, observe},
    ownership::may_delete,
    plan::{self, Plan},
    service_accounts::{Wanted, bind},
    status::{self, Outcome},
};
use crate::{
    aws::{
        iam::{self, Change, Client},
        redact,
    },
    cluster::{Key, Next},
    iam::{
        judge::{Case, NamespaceRoles},
        resource::{Iamrole, State},
        settings::Settings,
    },
};

/// A read made while IAM is settling proves little, so it is repeated after this long.
const LOOK_AGAIN: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Iam(#[from] iam::Error),
    #[error("Kubernetes: {0}")]
    Kubernetes(#[from] kube::Error),
    #[error("{0}")]
    Other(String),
}

struct Pass<'a> {
    controller: &'a Controller<'a>,
    case: Case<'a>,
    settings: &'a Settings,
    live: Live<'a>,
}

impl Controller<'_> {
    #[tracing::instrument(skip_all, fields(iamrole = %key))]
    pub(super) async fn reconcile(&self, key: Key) -> Next {
        self.try_reconcile(&key).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "could not sync; will try again");
            Next::Retry
        })
    }

    async fn try_reconcile(&self, key: &Key) -> Result<Next, Error> {
        let Some((live, role)) = Live::read(&self.iam.cluster, key).await? else {
            return Ok(Next::Done);
        };
        let namespace = self.iam.cluster.namespaces.get("", &key.namespace);
        let namespace =
            namespace.ok_or_else(|| Error::Other("its namespace is not known yet".into()))?;
        let stored = NamespaceRoles::new(self.iam.inputs.roles.in_namespace(&key.namespace));
        let case = Case {
            role: &role,
            namespace: &namespace,
            stored: &stored,
        };
        let surroundings = self.surroundings();
        let intent = match role.deleting && self.crd_is_going().await? {
            true => Intent::Retain,
            false => surroundings.decide(case).0,
        };

        let settings = &surroundings.rules.settings;
        let mut pass = Pass {
            controller: self,
            case,
            settings,
            live,
        };
        let acted = match (intent, self.iam.aws.session()) {
            (Intent::Retain, _) => {
                return Ok(pass
                    .live
                    .release("the role, if there is one, is kept")
                    .await?);
            }
            // It may still own a role from before, as an object restored from a backup does.
            (Intent::Hold(hold @ Hold::Refused(..)), Ok(_)) => {
                pass.live.set_finalizer(true).await?;
                Ok(Outcome::Held(hold))
            }
            (Intent::Hold(hold), _) => Ok(Outcome::Held(hold)),
            (_, Err(why)) => Ok(Outcome::Held(Hold::Waiting(why))),
            (Intent::Keep(desired), Ok(aws)) => {
                pass.live.set_finalizer(true).await?;
                pass.keep(&aws.iam, &desired).await
            }
            (Intent::Delete { name }, Ok(aws)) => match pass.delete(&aws.iam, &name).await {
                Ok(Some(note)) => return Ok(pass.live.release(&note).await?),
                Ok(None) => return Ok(Next::After(SETTLING / 4)),
                Err(error) => Err(error),
            },
        };
        let outcome = acted.unwrap_or_else(|error| Outcome::Failed(redact(&error.to_string())));
        pass.live
            .report(&outcome, role.generation, Timestamp::now())
            .await?;
        let resync = self.resync(settings);
        Ok(match outcome {
            Outcome::Failed(_) => Next::Retry,
            Outcome::Synced { .. } if pass.live.is_settling() => {
                Next::After(resync.min(LOOK_AGAIN))
            }
            Outcome::Synced { .. } | Outcome::Held(_) => Next::After(resync),
        })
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

impl Pass<'_> {
    async fn keep(&mut self, iam: &Client, desired: &Desired) -> Result<Outcome, Error> {
        let refused = |state, why| Ok(Outcome::Held(Hold::Refused(state, why)));
        let (observed, verb) = match observe(iam, desired, self.case, self.settings).await? {
            Found::Foreign(why) => return refused(State::RoleNameNotAvailable, why),
            Found::Nothing => (None, "created"),
            Found::Own {
                observed,
                adopting: true,
            } => (Some(observed), "adopted"),
            Found::Own { observed, .. } => (Some(observed), "updated"),
        };
        let plan = match plan::plan(desired, observed.as_deref()) {
            Ok(plan) => plan,
            Err(why) => return refused(State::Error, why),
        };
        match &observed {
            Some(observed) => status::record(&mut self.live.status, &observed.role),
            None => self.live.record_name(&desired.name).await?,
        }
        let applied = self.apply(iam, &desired.name, &plan).await;
        // A write that keeps failing must not keep pods from a role that is otherwise in use.
        let bound = match self.live.status.role_arn.as_deref() {
            Some(role_arn) if applied.is_ok() || observed.is_some() => {
                let (names, regional_sts) = (&desired.service_accounts, desired.regional_sts);
                self.bind(Wanted {
                    names,
                    role_arn,
                    regional_sts,
                })
                .await
            }
            _ => Ok(()),
        };
        applied.and(bound)?;
        let calls = plan
            .writes()
            .map(Change::action)
            .collect::<Vec<_>>()
            .join(", ");
        let summary =
            (!calls.is_empty()).then(|| format!("{verb} the role {}: {calls}", desired.name));
        Ok(Outcome::Synced {
            summary,
            added_grants: plan.added_grants,
        })
    }

    /// One failed write holds up no other, unless the rest would be unsafe without it.
    async fn apply(&mut self, iam: &Client, name: &str, plan: &Plan) -> Result<(), Error> {
        let mut failures = Vec::new();
        for change in &plan.changes {
            match iam.apply(name, change).await {
                Ok(Some(created)) => status::record(&mut self.live.status, &created),
                Ok(None) => {}
                Err(error) => {
                    let creating = matches!(change, Change::Create(_));
                    // A name that was never allowed must not outlive a corrected pattern.
                    if creating
                        && error.code() == "AccessDenied"
                        && self.case.role.recorded.name.is_none()
                    {
                        self.live.status.role_name = None;
                    }
                    failures.push(error.to_string());
                    if creating || matches!(change, Change::SetBoundary(_) | Change::SetTrust(_)) {
                        break;
                    }
                }
            }
        }
        if !failures.is_empty() {
            return Err(Error::Other(failures.join("; ")));
        }
        if let Some(ledger) = &plan.ledger {
            iam.apply(name, ledger).await?;
        }
        Ok(())
    }

    /// What became of the role, or `None` if it is too soon to tell.
    async fn delete(&self, iam: &Client, name: &str) -> Result<Option<String>, Error> {
        let recorded = &self.case.role.recorded;
        let note = match iam.role(name).await? {
            None if recorded.name.is_some() && self.live.is_settling() => return Ok(None),
            None => format!("there is no role {name} to delete"),
            Some(role) if may_delete(&role, self.case, self.settings) => remove(iam, name).await?,
            Some(_) => format!("the role {name} is not this Iamrole's, so it is kept"),
        };
        let role_arn = recorded.arn.as_deref().unwrap_or_default();
        self.bind(Wanted {
            names: &[],
            role_arn,
            regional_sts: false,
        })
        .await?;
        Ok(Some(note))
    }

    async fn bind(&self, wanted: Wanted<'_>) -> Result<(), Error> {
        let Controller { iam, bindings, .. } = self.controller;
        bind(&iam.cluster, bindings, self.case, wanted)
            .await
            .map_err(Error::Other)
    }
}

async fn remove(iam: &Client, name: &str) -> Result<String, Error> {
    for change in plan::deletion(&iam.grants(name).await?) {
        let Err(error) = iam.apply(name, &change).await else {
            continue;
        };
        if error.code() != "DeleteConflict" {
            return Err(error.into());
        }
        // Emptying a profile could break a running instance, so that is left to a person.
        return Err(Error::Other(match iam.instance_profiles(name).await {
            Ok(profiles) if profiles.is_empty() => error.to_string(),
            Ok(profiles) => format!(
                "the role {name} is in the instance profile {}; remove it from there and the \
                 deletion will finish",
                profiles.join(", ")
            ),
            Err(unlisted) => format!("{error}; {unlisted}"),
        }));
    }
    Ok(format!("deleted the role {name}"))
}
