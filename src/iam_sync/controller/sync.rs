//! What one sync does in IAM, in EKS and to ServiceAccounts: observe, plan and apply.

use jiff::Timestamp;

use super::{
    Controller,
    account::ListingError,
    intent::{Desired, Hold},
    live::LiveIamrole,
    observe::{RoleLookup, TaggedRoles, find_by_tags, is_own_role, observe},
    ownership::may_delete,
    plan::{self, DENIES_POLICY, INLINE_POLICY, Plan, inline_policy},
    service_accounts::{BindError, REPLACED, WantedBindings, bind},
    status::{self, SyncResult},
    steps::{Steps, observe_surroundings},
    trust_plan::{Withheld, named_principals},
};
use crate::{
    aws::iam::{self, Change, Client, Role},
    cluster::EventType,
    iam_sync::{
        judge::{RoleInNamespace, Rules},
        settings::Settings,
    },
    model::{ConditionState, set_condition},
    role::iamrole::resource::State,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Iam(#[from] iam::Error),
    #[error("Kubernetes: {0}")]
    Kubernetes(#[from] kube::Error),
    #[error(transparent)]
    Listing(#[from] ListingError),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error("the Iamrole CRD is older than Portreeve; apply this release's CRDs")]
    OldCrd,
    #[error("{0}")]
    Other(String),
}

impl Error {
    pub fn of_all(failures: Vec<String>) -> Result<(), Self> {
        if failures.is_empty() {
            return Ok(());
        }
        Err(Self::Other(failures.join("; ")))
    }
}

/// One sync of one Iamrole.
pub struct RoleSync<'a> {
    pub controller: &'a Controller<'a>,
    pub subject: RoleInNamespace<'a>,
    pub rules: &'a Rules,
    pub settings: &'a Settings,
    pub live: LiveIamrole<'a>,
}

impl RoleSync<'_> {
    /// Makes IAM, EKS and the ServiceAccounts match.
    pub async fn keep(&mut self, iam: &Client, desired: &mut Desired) -> Result<SyncResult, Error> {
        let refused = |state, why| Ok(SyncResult::Held(Hold::Refused(state, why)));
        self.live.status.synced_hash = None;
        let role = self.find_role(iam, desired).await?;
        let (mut observed, verb) =
            match observe(iam, role, desired, self.subject, self.settings).await? {
                RoleLookup::Foreign(why) => {
                    self.controller.note_foreign_role(&desired.name);
                    return refused(State::RoleNameNotAvailable, why);
                }
                RoleLookup::Missing => (None, "created"),
                RoleLookup::Own {
                    observed,
                    adopting: true,
                } => (Some(observed), "adopted"),
                RoleLookup::Own { observed, .. } => (Some(observed), "updated"),
            };
        let (subject, rules, was_settling) = (self.subject, self.rules, self.live.is_settling());
        if let Some(observed) = &mut observed {
            observed.is_settling = was_settling;
        }
        let around = observe_surroundings(iam, desired, observed.as_deref(), subject, rules).await;
        let steps = match Steps::plan(desired, observed.as_deref(), &around, subject, rules) {
            Ok(steps) => steps,
            Err(why) => return refused(State::Error, why.to_string()),
        };
        let plan = &steps.role;
        self.live.added_grants = Some(plan.added_grants.clone());
        let is_ours = |name| [INLINE_POLICY, DENIES_POLICY].contains(&name);
        if plan.writes().filter_map(inline_policy).any(is_ours) {
            if let Some(hold) = self.reserve_escalation_actions().await? {
                return Ok(SyncResult::Held(hold));
            }
        } else if observed
            .as_ref()
            .is_some_and(|it| plan::put_policy(desired, &it.grants).is_none())
        {
            self.note_policy_in_iam();
        }
        match &observed {
            Some(observed) => self.record(&observed.role),
            None => self.live.record_name(&desired.name).await?,
        }
        let is_recorded = self
            .live
            .record_deleted_principals(&plan.deleted_principals)
            .await?;
        if !is_recorded {
            return Err(Error::OldCrd);
        }
        self.record_associations(&around.associations, &steps.associations)
            .await?;

        let applied = self.apply(iam, desired, plan).await;
        let sets_trust = plan.writes().any(|it| matches!(it, Change::SetTrust(_)));
        let has_trust = applied.is_ok() || !sets_trust;
        if desired.trust_problem.is_none() && has_trust {
            self.live.status.trusted_principals = named_principals(&desired.settings.trust);
        }
        // A write that keeps failing must not keep pods from a role that is otherwise in use.
        let is_usable = applied.is_ok() || observed.is_some();
        let mut failures = Vec::from_iter(applied.err().map(|it| it.to_string()));
        if is_usable {
            self.connect_pods(iam, desired, &steps, has_trust, &mut failures)
                .await;
            self.note_boundary(iam, desired).await;
        }
        self.settle_associations(&around.associations, &steps.associations, was_settling)
            .await;
        failures.extend(steps.problems.iter().cloned());
        Error::of_all(failures)?;
        if plan.withheld.is_none() {
            self.note_policy_in_iam();
            self.live.status.deleted_principals.clear();
            desired.deleted_principals.clear();
            // A move takes a second sync.
            let hash = || desired.hash_for(self.subject.role);
            self.live.status.synced_hash = steps.moving.is_empty().then(hash);
        }
        let calls = steps.calls();
        let summary = format!("{verb} the role {}: {}", desired.name, calls.join(", "));
        Ok(SyncResult::Synced {
            summary: (!calls.is_empty()).then_some(summary),
            not_ready: steps.role.withheld,
        })
    }

    /// The steps after the role's own. `failures` has those so far, and gains any more.
    async fn connect_pods(
        &mut self,
        iam: &Client,
        desired: &Desired,
        steps: &Steps,
        has_trust: bool,
        failures: &mut Vec<String>,
    ) {
        let failure = |result: Result<(), Error>| result.err().map(|it| it.to_string());
        if has_trust {
            failures.extend(failure(
                self.write_associations(iam, &steps.associations.grants)
                    .await,
            ));
        }
        if desired.can_bind() {
            failures.extend(failure(self.bind_wanted(desired, &steps.moving).await));
        }
        failures.extend(failure(
            self.write_associations(iam, &steps.associations.removals)
                .await,
        ));
    }

    /// For a role that IAM is known to hold as desired.
    pub async fn keep_service_accounts(&self, desired: &Desired) -> Result<SyncResult, Error> {
        self.bind_wanted(desired, &[]).await?;
        Ok(SyncResult::Synced {
            summary: None,
            not_ready: None,
        })
    }

    /// Ready means that a pod can assume the role, which also takes an OIDC provider.
    pub async fn require_provider(
        &self,
        iam: &Client,
        mut outcome: SyncResult,
    ) -> Result<SyncResult, Error> {
        if let SyncResult::Synced { not_ready, .. } = &mut outcome
            && not_ready.is_none()
            && !self.subject.role.service_accounts().is_empty()
        {
            let reason = "NoOidcProvider";
            let problem = self.controller.oidc_problem(iam, self.settings).await?;
            *not_ready = problem.map(|why| Withheld { reason, why });
        }
        Ok(outcome)
    }

    /// The role of the desired name, unless tags show that the Iamrole has another. Then that one's
    /// name becomes the desired name.
    async fn find_role(
        &mut self,
        iam: &Client,
        desired: &mut Desired,
    ) -> Result<Option<Role>, Error> {
        if self.subject.role.recorded.name.is_none()
            && let Err(ListingError::Pending) = self.tagged()
        {
            return Err(ListingError::Pending.into());
        }
        let role = iam.role(&desired.name).await?;
        if is_own_role(role.as_ref(), self.subject, self.settings) {
            return Ok(role);
        }
        match find_by_tags(
            iam,
            self.tagged()?,
            &desired.name,
            self.subject,
            self.settings,
        )
        .await?
        {
            TaggedRoles::None => Ok(role),
            TaggedRoles::Several(why) => Err(Error::Other(why)),
            TaggedRoles::One(name) => {
                // On OpenShift, recording the name is what extends Portreeve's permissions to it.
                self.live.record_name(&name).await?;
                desired.name = name;
                Ok(iam.role(&desired.name).await?)
            }
        }
    }

    pub fn set_condition(&mut self, kind: &str, state: ConditionState) {
        let (conditions, generation) = (
            &mut self.live.status.conditions,
            self.subject.role.generation,
        );
        set_condition(conditions, kind, state, generation, Timestamp::now());
    }

    fn tagged(&self) -> Result<Vec<String>, ListingError> {
        self.controller
            .roles_tagged_for(&self.subject.role.key, self.settings)
    }

    fn record(&mut self, role: &Role) {
        status::record(&mut self.live.status, role);
        self.controller
            .note_role(&role.name, Some(&self.subject.role.key));
    }

    /// One failed write holds up no other, unless the rest would be unsafe without it.
    async fn apply(&mut self, iam: &Client, desired: &Desired, plan: &Plan) -> Result<(), Error> {
        let (name, mut failures, mut is_tagged) = (&desired.name, Vec::new(), true);
        for (position, change) in plan.changes.iter().enumerate() {
            // Without its mark in the tags, it would never be detached.
            if !is_tagged
                && matches!(change, Change::Attach(arn) if desired.asked_policies.contains(arn))
            {
                continue;
            }
            let mut rest = plan.changes.iter().skip(position).filter_map(inline_policy);
            let awaits_denies = rest.clone().any(|name| name == DENIES_POLICY);
            match iam.apply(name, change).await {
                Ok(Some(created)) => self.record(&created),
                Ok(None) if inline_policy(change) == Some(INLINE_POLICY) && !awaits_denies => {
                    self.note_policy_in_iam();
                }
                Ok(None) => {}
                Err(error) => {
                    failures.push(error.to_string());
                    is_tagged &= !matches!(change, Change::Tag(_));
                    if let Change::Create(_) = change {
                        // A name that was never allowed must not outlive a corrected pattern.
                        if error.is_denied() && self.subject.role.recorded.name.is_none() {
                            self.live.status.role_name = None;
                        }
                        break;
                    }
                    if matches!(change, Change::SetBoundary(_) | Change::SetTrust(_))
                        || inline_policy(change) == Some(DENIES_POLICY)
                    {
                        if rest.any(|name| name == INLINE_POLICY) {
                            failures.push(POLICY_WAITS.into());
                        }
                        break;
                    }
                }
            }
        }
        Error::of_all(failures)?;
        for change in plan.loosening.iter().chain(&plan.ledger) {
            iam.apply(name, change).await?;
        }
        Ok(())
    }

    /// What became of the role, or `None` if it is too soon to tell.
    pub async fn delete(
        &mut self,
        iam: &Client,
        mut name: String,
    ) -> Result<Option<String>, Error> {
        let (subject, settings) = (self.subject, self.settings);
        let recorded = &subject.role.recorded;
        let mut role = iam.role(&name).await?;
        if recorded.name.is_none() && !is_own_role(role.as_ref(), subject, settings) {
            // If several roles have the tags, it is not known which to delete, so all are kept.
            if let TaggedRoles::One(tagged) =
                find_by_tags(iam, self.tagged()?, &name, subject, settings).await?
            {
                self.live.record_name(&tagged).await?;
                (role, name) = (iam.role(&tagged).await?, tagged);
            }
        }
        let own_role = role.as_ref().filter(|it| may_delete(it, subject, settings));
        if !self.remove_associations(iam, own_role).await? {
            return Ok(None);
        }
        let mut role_arn = recorded.arn.clone().unwrap_or_default();
        let note = match role {
            None if recorded.name.is_some() && self.live.is_settling() => return Ok(None),
            None => {
                self.controller.note_role(&name, None);
                format!("there is no role {name} to delete")
            }
            Some(role) if may_delete(&role, subject, settings) => {
                let note = remove(iam, &name).await?;
                self.controller.note_role(&role.name, None);
                role_arn = role.arn;
                note
            }
            Some(_) => format!("the role {name} is not this Iamrole's, so it is kept"),
        };
        self.bind(WantedBindings {
            role_arn: &role_arn,
            ..WantedBindings::default()
        })
        .await?;
        Ok(Some(note))
    }

    async fn bind_wanted(&self, desired: &Desired, kept: &[String]) -> Result<(), Error> {
        let Some(role_arn) = &self.live.status.role_arn else {
            return Ok(());
        };
        self.bind(desired.bindings(role_arn, kept)).await
    }

    async fn bind(&self, wanted: WantedBindings<'_>) -> Result<(), Error> {
        let (Controller { iam, bindings, .. }, mut replaced) = (self.controller, Vec::new());
        let bound = bind(&iam.cluster, bindings, self.subject, wanted, &mut replaced).await;
        for note in replaced {
            self.live
                .announce(EventType::Warning, REPLACED, &note)
                .await;
        }
        Ok(bound?)
    }
}

const POLICY_WAITS: &str = "the new policy waits for that, as it may allow more than the old one; \
    an edit that only takes permissions away does not wait";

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
