//! All that one sync does for an Iamrole, in the order in which it is done:
//!
//! ```text
//! the role ▶ new associations ▶ ServiceAccounts ▶ old associations ▶ the last trust policy
//! ```
//!
//! The controller applies these steps, and `plan` shows them.

use serde_json::Value;

use super::{
    associations::{AssociationPlan, ObservedAssociations, observe_associations},
    intent::Desired,
    plan::{Observed, Plan, PlanError, lacking_from, plan},
    service_accounts::WantedBindings,
    trust_plan::policy_of,
};
use crate::{
    aws::{
        iam::{Change, Client},
        redact,
    },
    iam_sync::judge::{RoleInNamespace, Rules, asked_policies},
    policy::{Kind, Policy},
    role::document::statements,
};

/// What was read beside the role.
#[derive(Default)]
pub struct Surroundings {
    pub associations: ObservedAssociations,
    /// The managed policies that cannot be attached, each with the reason.
    pub unusable_policies: Vec<(String, String)>,
}

pub struct Steps {
    pub role: Plan,
    /// What the role has, or will have.
    pub role_arn: String,
    pub associations: AssociationPlan,
    /// The ServiceAccounts that are leaving IRSA, and keep it until they have their association.
    pub moving: Vec<String>,
    /// Ends their IRSA, so it follows only if everything else worked.
    pub last_trust: Option<Change>,
    /// What no write will put right.
    pub problems: Vec<String>,
}

/// Makes no call for an Iamrole that has no associations and asks for no new managed policy.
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
    let mut unusable_policies = Vec::new();
    // A mark in the role's tags is short. One for a made-up ARN could match someone else's policy.
    for arn in lacking_from(&attached, &desired.asked_policies) {
        let why = match iam.managed_policy(arn).await {
            Ok(text) => refusal_by_text(arn, &text, subject, rules),
            Err(error) => Some(redact(&error.to_string())),
        };
        unusable_policies.extend(why.map(|why| (arn.clone(), why)));
    }
    let own_role = observed.map(|it| &it.role);
    Surroundings {
        associations: observe_associations(iam, subject.role, own_role, &rules.settings).await,
        unusable_policies,
    }
}

/// No exemption lifts `forbidden`, and admission could not read the policy.
fn refusal_by_text(
    arn: &str,
    text: &Value,
    subject: RoleInNamespace,
    rules: &Rules,
) -> Option<String> {
    let mut asked = asked_policies(subject.role).into_iter();
    let mut policy = asked.find(|it| it.arn.as_deref() == Some(arn))?;
    policy.text.value = Policy::parse(text, Kind::Identity, &policy.text.path).ok();
    let applying = rules.for_role(subject.role, subject.namespace);
    rules
        .policy_refusal(&policy, &applying)
        .map(|it| it.message)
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

        let (namespace, mut moving) = (&subject.role.key.namespace, Vec::new());
        if let (Some(provider), Some(observed)) = (&desired.oidc_provider, observed) {
            moving = subject.role.pod_identity_accounts();
            moving.retain(|name| {
                !subject.role.uses_service_account(name)
                    && !associations.in_place.iter().any(|it| it == name)
                    && provider.is_trusted(&observed.role.settings.trust, namespace, name)
            });
            if !moving.is_empty() && desired.trust_problem.is_none() {
                let mut both = statements(&desired.settings.trust).to_vec();
                both.push(provider.trusting(namespace, &moving));
                (for_now.settings.trust, for_now.trust_long_form) = (policy_of(both), None);
            }
        }
        let role = plan(&for_now, observed)?;
        if role.withheld.is_some() {
            associations.grants.clear();
        }
        let ends_irsa = !moving.is_empty() && role.withheld.is_none() && problems.is_empty();
        Ok(Self {
            last_trust: ends_irsa.then(|| Change::SetTrust(desired.settings.trust.clone())),
            moving: moving.into_iter().map(str::to_owned).collect(),
            role,
            role_arn,
            associations,
            problems,
        })
    }

    /// The name of each call to AWS.
    pub fn calls(&self) -> Vec<&'static str> {
        let associations = self
            .associations
            .grants
            .iter()
            .chain(&self.associations.removals);
        (self.role.writes().map(Change::action))
            .chain(associations.map(|it| it.action()))
            .chain(self.last_trust.iter().map(Change::action))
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
