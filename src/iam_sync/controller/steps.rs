//! All that one sync does for an Iamrole, in the order in which it is done:
//!
//! ```text
//! the role ▶ new associations ▶ ServiceAccounts ▶ old associations
//! ```
//!
//! The controller applies these steps, and `plan` shows them.

use std::sync::Arc;

use serde_json::Value;

use super::{
    associations::{AssociationPlan, ObservedAssociations, observe_associations},
    intent::Desired,
    plan::{Observed, Plan, PlanError, lacking_from, plan},
    service_accounts::WantedBindings,
};
use crate::{
    aws::{
        iam::{Change, Client},
        redact,
    },
    iam_sync::{
        judge::{RoleInNamespace, Rules, asked_policies},
        trust,
    },
    policy::{Kind, Policy, Statement},
};

/// What was read beside the role.
#[derive(Default)]
pub struct Surroundings {
    pub associations: ObservedAssociations,
    /// The managed policies that cannot be attached, each with the reason.
    pub unusable_policies: Vec<(String, String)>,
    /// A sentence for each that is attached, and would not be attached now.
    pub forbidden_policies: Vec<String>,
}

pub struct Steps {
    pub role: Plan,
    /// What the role has, or will have.
    pub role_arn: String,
    pub associations: AssociationPlan,
    /// The ServiceAccounts that are leaving IRSA, and keep it until a later sync finds that their
    /// association has had time to take effect.
    pub moving: Vec<String>,
    /// What no write will put right.
    pub problems: Vec<String>,
}

/// Makes no call for an Iamrole that has no associations and asks for no managed policy.
pub async fn observe_surroundings(
    iam: &Client,
    desired: &Desired,
    observed: Option<&Observed>,
    subject: RoleInNamespace<'_>,
    rules: &Rules,
) -> Surroundings {
    let attached = observed
        .map(|it| it.grants.attached.clone())
        .unwrap_or_default();
    let missing: Vec<_> = lacking_from(&attached, &desired.asked_policies).collect();
    let mut around = Surroundings::default();
    for arn in &desired.asked_policies {
        // A mark in the role's tags is short. One for a made-up ARN could match someone else's
        // policy, so each is read before it is attached.
        let is_missing = missing.contains(&arn);
        // If a text that may allow anything passes, then any does.
        if !is_missing && refusal_by_text(arn, &Value::Null, subject, rules).is_none() {
            continue;
        }
        let why = match iam.managed_policy(arn).await {
            Ok(text) => refusal_by_text(arn, &text, subject, rules),
            Err(error) => Some(redact(&error.to_string())),
        };
        match why {
            Some(why) if is_missing => around.unusable_policies.push((arn.clone(), why)),
            Some(why) => (around.forbidden_policies).push(format!("{arn} stays attached: {why}")),
            None => {}
        }
    }
    let own_role = observed.map(|it| &it.role);
    around.associations = observe_associations(iam, subject.role, own_role, &rules.settings).await;
    around
}

/// No exemption lifts `forbidden`, and admission could not read the policy. A text that does not
/// parse may allow anything.
fn refusal_by_text(
    arn: &str,
    text: &Value,
    subject: RoleInNamespace,
    rules: &Rules,
) -> Option<String> {
    let mut asked = asked_policies(subject.role).into_iter();
    let mut policy = asked.find(|it| it.arn.as_deref() == Some(arn))?;
    let parsed = Policy::parse(text, Kind::Identity, &policy.text.path);
    let widest = || Policy::new(vec![Statement::allow_everything()]);
    policy.text.value = Some(parsed.as_ref().map_or_else(|_| widest(), Policy::clone));
    let applying = rules.for_role(subject.role, subject.namespace);
    let refusal = rules.policy_refusal(&policy, &applying)?;
    Some(match parsed.err().and_then(|it| it.into_iter().next()) {
        Some(why) => {
            format!("it cannot be shown to keep a forbidden rule, as it does not parse ({why})")
        }
        None => refusal.message,
    })
}

/// The ServiceAccounts that IRSA still admits, though the Iamrole names them only for Pod Identity.
fn leaving_irsa<'a>(
    desired: &Desired,
    observed: &Observed,
    associations: &AssociationPlan,
    subject: RoleInNamespace<'a>,
) -> Vec<&'a str> {
    let (role, held) = (subject.role, &observed.role.settings.trust);
    let mut names = role.pod_identity_accounts();
    names.retain(|name| {
        let is_in_effect =
            !observed.is_settling && associations.in_place.iter().any(|it| it == name);
        let mut provider = desired.oidc_provider.iter();
        !role.uses_service_account(name)
            && !is_in_effect
            && provider.any(|it| it.is_trusted(held, &role.key.namespace, name))
    });
    names
}

impl Steps {
    pub fn plan(
        desired: &Desired,
        observed: Option<&Observed>,
        around: &Surroundings,
        subject: RoleInNamespace,
        rules: &Rules,
    ) -> Result<Self, PlanError> {
        let role_arn = observed.map_or_else(
            || rules.settings.arn(&format!("role/{}", desired.name)),
            |it| it.role.arn.clone(),
        );
        let mut associations = around.associations.plan(&desired.owner, &role_arn);
        let (mut for_now, mut problems) = (desired.clone(), Vec::new());
        for (arn, why) in &around.unusable_policies {
            for_now.managed_policies.remove(arn);
            for_now.asked_policies.remove(arn);
            problems.push(format!("{arn} is not attached: {why}"));
        }
        problems.extend(around.associations.unread.values().cloned());
        problems.append(&mut associations.conflicts);

        problems.extend(around.forbidden_policies.iter().cloned());

        let moving = observed.map(|it| leaving_irsa(desired, it, &associations, subject));
        let (moving, former) = (
            moving.unwrap_or_default(),
            &around.associations.former_cluster,
        );
        if desired.trust_problem.is_none() && (!moving.is_empty() || former.is_some()) {
            let (role, mut settings) = (subject.role, rules.settings.clone());
            if former.is_some() {
                Arc::make_mut(&mut settings.config)
                    .eks_cluster
                    .clone_from(former);
            }
            let trust = trust::assemble(
                role.own_trust(),
                &[role.service_accounts(), moving.clone()].concat(),
                &role.pod_identity_accounts(),
                &role.key.namespace,
                &settings,
            );
            let trust = trust.map_err(|why| PlanError::TrustWithheld(why.to_string()))?;
            (for_now.settings.trust, for_now.trust_long_form) = (trust.document, trust.long_form);
        }
        let role = plan(&for_now, observed)?;
        if role.withheld.is_some() {
            associations.grants.clear();
        }
        Ok(Self {
            moving: moving.into_iter().map(str::to_owned).collect(),
            role,
            role_arn,
            associations,
            problems,
        })
    }

    /// The name of each call to AWS.
    pub fn calls(&self) -> Vec<&'static str> {
        (self.role.writes().map(Change::action))
            .chain(self.associations.writes().map(|it| it.action()))
            .collect()
    }
}

impl Desired {
    /// Whether the trust policy will admit the ServiceAccounts that are to point at the role.
    pub fn can_bind(&self) -> bool {
        self.trust_problem.is_none() || self.service_accounts.is_empty()
    }

    /// Those in `kept` are neither annotated nor released.
    pub fn bindings<'a>(&'a self, role_arn: &'a str, kept: &'a [String]) -> WantedBindings<'a> {
        WantedBindings {
            names: &self.service_accounts,
            kept,
            role_arn,
            regional_sts: self.regional_sts,
            awaits_accounts: self.awaits_service_accounts,
        }
    }
}
