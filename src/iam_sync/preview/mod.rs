//! What a sync would do, found with the controller's own functions and no write.

mod difference;
mod rollback;
mod snapshot;

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, stream};
use serde::Serialize;

use self::difference::PlannedCall;
pub use self::{
    rollback::{Harm, Hazard},
    snapshot::{Snapshot, Target},
};
pub use super::controller::owned::Orphan;
use super::{
    controller::{
        associations::observe_removals,
        binding_plan::{BindingPlan, plan_bindings},
        intent::{Desired, Hold, Intent},
        observe::{RoleLookup, TaggedRoles, find_by_tags, is_own_role, observe},
        ownership::may_delete,
        plan,
        restrict::{Restriction, intend},
        steps::{Steps, observe_surroundings},
    },
    judge::{RoleInNamespace, Trigger, judge},
};
use crate::{
    aws::{iam, redact},
    model::Key,
    role::iamrole::parsed::{ParsedIamrole, RecordedStatus},
};

const READERS: usize = 8;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    pub account: String,
    pub region: String,
    pub notes: Vec<String>,
    pub roles: Vec<Forecast>,
    /// `None` if the account's roles could not be listed. A note says why.
    pub orphans: Option<Vec<Orphan>>,
    #[serde(rename = "goingBack")]
    pub rollback: Vec<Hazard>,
}

/// What a sync would do about one Iamrole.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub namespace: String,
    pub name: String,
    pub action: Action,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub changes: Vec<PlannedCall>,
    /// Those that would be pointed at the role.
    pub service_accounts: Vec<String>,
    /// Those that would no longer be. Only the text shows them.
    #[serde(skip)]
    pub released_service_accounts: Vec<String>,
    /// Granting policies that someone else added, and that stay.
    pub added_grants: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Create,
    Adopt,
    Change,
    Delete,
    Refuse,
    Foreign,
    /// IAM could not be read.
    Unknown,
    #[default]
    Nothing,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Adopt => "adopt",
            Self::Change => "change",
            Self::Delete => "delete",
            Self::Refuse => "refuse",
            Self::Foreign => "foreign",
            Self::Unknown => "unknown",
            Self::Nothing => "nothing",
        }
    }
}

impl Serialize for Action {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl Forecast {
    fn because(action: Action, reason: impl Into<String>) -> Self {
        Self {
            action,
            reason: Some(reason.into()),
            ..Self::default()
        }
    }
}

/// Why IAM could not be read.
struct ReadError(String);

impl From<iam::Error> for ReadError {
    fn from(error: iam::Error) -> Self {
        Self(redact(&error.to_string()))
    }
}

impl Snapshot {
    /// Reads IAM for each Iamrole, calling `progress` as each is done.
    pub async fn preview(&self, progress: impl Fn()) -> Preview {
        let (mut roles, mut rollback) = (Vec::new(), self.hazards.clone());
        let mut forecasts = stream::iter(self.iamroles())
            .map(|subject| self.preview_role(subject))
            .buffered(READERS);
        while let Some((forecast, hazards)) = forecasts.next().await {
            roles.push(forecast);
            rollback.extend(hazards);
            progress();
        }
        mark_name_conflicts(&mut roles);
        rollback.sort_by(|a, b| (a.effect, &a.object).cmp(&(b.effect, &b.object)));
        let (mut notes, settings) = (self.notes.clone(), &self.rules.settings);
        let named = self.iamroles().map(|subject| {
            let name = settings.name_of(subject.role, subject.namespace.privileged);
            (subject.role, name.ok())
        });
        let orphans = match &self.owned {
            Ok(owned) => Some(owned.orphans(named)),
            Err(why) => {
                notes.push(format!("the account's roles could not be listed: {why}"));
                None
            }
        };
        Preview {
            account: self.session.account.clone(),
            region: self.session.region.clone(),
            notes,
            roles,
            orphans,
            rollback,
        }
    }

    async fn preview_role(&self, subject: RoleInNamespace<'_>) -> (Forecast, Vec<Hazard>) {
        let findings = judge(subject, Trigger::Sync, &self.rules).findings;
        let (intent, restriction) = intend(subject, &findings, &self.rules);
        // A sync that works ends in the same place with or without a restriction.
        let restriction = restriction.filter(|_| !matches!(intent, Intent::Keep(_)));
        let mut forecast = self.forecast(subject, intent).await;
        if let Some(restriction) = restriction
            && let Err(ReadError(why)) = self.restrict(subject, &restriction, &mut forecast).await
        {
            forecast = Forecast::because(Action::Unknown, why);
        }
        // The controller forgets a recorded name that proves foreign, and tries the pattern's.
        let unnamed = ParsedIamrole {
            recorded: RecordedStatus::default(),
            ..subject.role.clone()
        };
        if forecast.action == Action::Foreign && subject.role.recorded.name.is_some() {
            let subject = RoleInNamespace {
                role: &unnamed,
                ..subject
            };
            forecast = self
                .forecast(subject, intend(subject, &findings, &self.rules).0)
                .await;
        }
        let Key { namespace, name } = subject.role.key.clone();
        let mut hazards = rollback::in_verdict(subject.role, &findings, forecast.action);
        hazards.extend(rollback::in_guardrails(subject, &self.rules));
        (
            Forecast {
                namespace,
                name,
                ..forecast
            },
            hazards,
        )
    }

    async fn forecast(&self, subject: RoleInNamespace<'_>, intent: Intent) -> Forecast {
        let without_iam = |action, why| {
            (
                subject.role.recorded.name.clone(),
                Ok(Forecast::because(action, why)),
            )
        };
        let (role_name, forecast) = match intent {
            Intent::Keep(mut desired) => {
                let forecast = self.keep(subject, &mut desired).await;
                (Some(desired.name), forecast)
            }
            Intent::Narrow { desired, why, .. } => {
                let forecast = self.narrow(subject, &desired, why).await;
                (Some(desired.name), forecast)
            }
            Intent::Delete { mut name } => {
                let forecast = self.delete(subject, &mut name).await;
                (Some(name), forecast)
            }
            Intent::Retain => without_iam(
                Action::Nothing,
                "the Iamrole is being deleted; its role stays".into(),
            ),
            Intent::Hold(Hold::StandingBy(why)) => without_iam(Action::Nothing, why),
            Intent::Hold(Hold::Refused(_, why) | Hold::Waiting(why)) => {
                without_iam(Action::Refuse, why)
            }
        };
        let unread = |ReadError(why)| Forecast::because(Action::Unknown, why);
        Forecast {
            role_name,
            ..forecast.unwrap_or_else(unread)
        }
    }

    /// Looks for the role by its tags if `role`, which has the name `tried`, is not the Iamrole's.
    async fn by_tags(
        &self,
        subject: RoleInNamespace<'_>,
        role: Option<&iam::Role>,
        tried: &str,
    ) -> Result<TaggedRoles, ReadError> {
        let settings = &self.rules.settings;
        if is_own_role(role, subject, settings) {
            return Ok(TaggedRoles::None);
        }
        let listed = self
            .owned
            .as_ref()
            .map_err(|why| ReadError(why.to_string()))?;
        let listed = listed.tagged_for(&subject.role.key);
        Ok(find_by_tags(&self.session.iam, listed, tried, subject, settings).await?)
    }

    async fn keep(
        &self,
        subject: RoleInNamespace<'_>,
        desired: &mut Desired,
    ) -> Result<Forecast, ReadError> {
        let iam = &self.session.iam;
        let mut role = iam.role(&desired.name).await?;
        match self.by_tags(subject, role.as_ref(), &desired.name).await? {
            TaggedRoles::None => {}
            TaggedRoles::One(name) => (role, desired.name) = (iam.role(&name).await?, name),
            TaggedRoles::Several(why) => return Ok(Forecast::because(Action::Refuse, why)),
        }
        let found = observe(iam, role, desired, subject, &self.rules.settings).await?;
        let (observed, action) = match found {
            RoleLookup::Foreign(why) => return Ok(Forecast::because(Action::Foreign, why)),
            RoleLookup::Missing => (None, Action::Create),
            RoleLookup::Own {
                observed,
                adopting: true,
            } => (Some(observed), Action::Adopt),
            RoleLookup::Own { observed, .. } => (Some(observed), Action::Change),
        };
        let (observed, rules) = (observed.as_deref(), &self.rules);
        let around = observe_surroundings(iam, desired, observed, subject, rules).await;
        if let Some(why) = around.associations.unread.values().next() {
            return Err(ReadError(why.clone()));
        }
        let steps = match Steps::plan(desired, observed, &around, subject, rules) {
            Ok(steps) => steps,
            Err(why) => return Ok(Forecast::because(Action::Refuse, why.to_string())),
        };
        let changes = difference::steps(&steps, observed);
        let held = self.bindings.get(&subject.role.key.namespace);
        let held = held.map_or(&[][..], Vec::as_slice);
        let mut bindings = BindingPlan::default();
        if desired.can_bind() {
            bindings = plan_bindings(
                subject,
                desired.bindings(&steps.role_arn, &steps.moving),
                held,
            );
        }
        // One that another Iamrole has is shown as wanted, as it was in the first release.
        let taken = bindings.taken.iter().map(|(name, _)| *name);
        bindings.annotate.extend(taken);
        // One that iam-manager annotated gains only Portreeve's marks.
        bindings.annotate.retain(|name| {
            let mut same = held.iter().filter(|it| it.name == *name);
            observed.is_none() || !same.any(|it| it.role_arn.as_ref() == Some(&steps.role_arn))
        });
        let reasons = (steps.role.withheld.iter().map(|it| it.why.clone()))
            .chain(steps.problems.iter().cloned());
        let reason = reasons.reduce(|all, more| format!("{all}; {more}"));
        let owned = |names: Vec<&str>| names.into_iter().map(str::to_owned).collect();
        Ok(Forecast {
            action: match reason {
                Some(_) => Action::Refuse,
                None if changes.is_empty() && bindings.annotate.is_empty() => Action::Nothing,
                None => action,
            },
            reason,
            changes,
            service_accounts: owned(bindings.annotate),
            released_service_accounts: owned(bindings.release),
            added_grants: steps.role.added_grants.clone(),
            ..Forecast::default()
        })
    }

    /// The deletions of the associations that the Iamrole no longer wants.
    async fn removals(
        &self,
        subject: RoleInNamespace<'_>,
        own_role: Option<&iam::Role>,
    ) -> Result<Vec<PlannedCall>, ReadError> {
        let (role, settings) = (subject.role, &self.rules.settings);
        let (observed, plan) = observe_removals(&self.session.iam, role, own_role, settings).await;
        if let Some(why) = observed.removal_failures().into_iter().next() {
            return Err(ReadError(why));
        }
        Ok(plan
            .removals
            .iter()
            .map(|it| difference::association(it, ""))
            .collect())
    }

    async fn narrow(
        &self,
        subject: RoleInNamespace<'_>,
        desired: &Desired,
        why: String,
    ) -> Result<Forecast, ReadError> {
        let (iam, mut forecast) = (&self.session.iam, Forecast::because(Action::Refuse, why));
        let role = iam.role(&desired.name).await?;
        if let RoleLookup::Own { observed, .. } =
            observe(iam, role, desired, subject, &self.rules.settings).await?
        {
            let change = plan::narrowing(desired, &observed);
            forecast.changes =
                difference::writes(change.iter(), &observed.role.settings, &observed.grants);
            forecast
                .changes
                .extend(self.removals(subject, Some(&observed.role)).await?);
        }
        Ok(forecast)
    }

    /// Adds the writes that reach a role which is not synced.
    async fn restrict(
        &self,
        subject: RoleInNamespace<'_>,
        restriction: &Restriction,
        forecast: &mut Forecast,
    ) -> Result<(), ReadError> {
        let (iam, settings) = (&self.session.iam, &self.rules.settings);
        let role = iam.role(&restriction.name).await?;
        let Some(role) = role.filter(|it| is_own_role(Some(it), subject, settings)) else {
            return Ok(());
        };
        let grants = iam.grants(&role.name).await?;
        let plan = restriction.plan(subject, &self.rules, &role, &grants);
        let changes = difference::writes(plan.changes.iter(), &role.settings, &grants);
        if forecast.action == Action::Nothing && !changes.is_empty() {
            forecast.action = Action::Change;
        }
        forecast.changes.splice(..0, changes);
        let reasons = forecast.reason.take().into_iter().chain(plan.problems);
        forecast.reason = reasons.reduce(|all, more| format!("{all}; {more}"));
        Ok(())
    }

    async fn delete(
        &self,
        subject: RoleInNamespace<'_>,
        name: &mut String,
    ) -> Result<Forecast, ReadError> {
        let mut role = self.session.iam.role(name).await?;
        if subject.role.recorded.name.is_none()
            && let TaggedRoles::One(tagged) = self.by_tags(subject, role.as_ref(), name).await?
        {
            (role, *name) = (self.session.iam.role(&tagged).await?, tagged);
        }
        let role = role.filter(|role| may_delete(role, subject, &self.rules.settings));
        let mut changes = self.removals(subject, role.as_ref()).await?;
        let Some(role) = role else {
            let why = "the Iamrole is being deleted, and has no role of its own";
            let action = if changes.is_empty() {
                Action::Nothing
            } else {
                Action::Delete
            };
            return Ok(Forecast {
                changes,
                ..Forecast::because(action, why)
            });
        };
        let grants = self.session.iam.grants(name).await?;
        changes.extend(difference::writes(
            plan::deletion(&grants).iter(),
            &role.settings,
            &grants,
        ));
        Ok(Forecast {
            action: Action::Delete,
            changes,
            ..Forecast::default()
        })
    }

    pub fn iamroles(&self) -> impl Iterator<Item = RoleInNamespace<'_>> {
        self.namespaces.iter().flat_map(|(namespace, stored)| {
            let roles = stored
                .iter()
                .map(Arc::as_ref)
                .filter(|role| role.may_hold_a_role());
            roles.map(move |role| RoleInNamespace {
                role,
                namespace,
                stored,
            })
        })
    }
}

/// IAM holds one role of a name, whatever its case, so only one of several Iamroles can make it.
fn mark_name_conflicts(roles: &mut [Forecast]) {
    let mut makers = HashMap::new();
    for role in roles
        .iter_mut()
        .filter(|role| role.action == Action::Create)
    {
        let key = Key::new(&role.namespace, &role.name);
        let name = role.role_name.as_deref().unwrap_or_default().to_lowercase();
        let first = makers.entry(name).or_insert_with(|| key.clone());
        if *first != key {
            let why = format!(
                "the Iamrole {first} wants the same name, and whichever is synced first gets it; \
                 rename one"
            );
            (role.action, role.reason) = (Action::Foreign, Some(why));
            (role.changes, role.service_accounts) = Default::default();
        }
    }
}
