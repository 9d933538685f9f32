//! A guardrail and an exemption as they apply in one namespace, with their templates filled in.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Exemption, Guardrail, RoleContext, iam_names,
    resource::{ForbiddenRule, TrustSpec},
};
use crate::{
    model::Enforcement,
    policy::{NoValue, Policy, Statement, namespace_values},
    role::document::VERSION,
};

pub type AllowedTrust = TrustSpec;

/// A rule that the guardrail does not have is `None`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AllowedByGuardrail {
    pub name: String,
    pub enforcement: Enforcement,
    pub ceiling: Option<Value>,
    pub forbidden: Vec<ForbiddenRule>,
    pub attached_denies: Vec<Value>,
    pub managed_policies: Vec<String>,
    pub permissions_boundary: Option<String>,
    pub role_names: Option<Vec<String>>,
    pub allow_escalation: bool,
    pub trust: Option<AllowedTrust>,
    pub tag_keys: Option<Vec<String>>,
    pub allow_retain_and_pause: bool,
    pub max_roles: Option<u32>,
    /// Why no role can keep it here, or why it allows less than it seems to.
    pub problems: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AllowedByExemption {
    pub name: String,
    pub guardrails: Vec<String>,
    pub roles: Vec<String>,
    pub grants: Option<Value>,
    pub escalation_paths: Vec<String>,
    pub trust: AllowedTrust,
    pub managed_policies: Vec<String>,
    pub reason: String,
    pub expires: Option<Timestamp>,
}

impl Guardrail {
    pub fn allowed(&self, context: RoleContext) -> AllowedByGuardrail {
        let (rules, values) = (&self.rules, context.template_values());
        let ceiling = rules.ceiling.as_ref().map(|it| it.fill(&values));
        let forbidden = rules
            .forbidden
            .as_ref()
            .map(|it| it.template.fill_rules(&values));
        let denies = self.attached_denies(context);

        let faults = self.problems.iter().filter(|it| it.refuses());
        let mut problems: Vec<_> = faults
            .map(|it| format!("it is invalid, so no role keeps it: {it}"))
            .collect();
        let failed = ceiling
            .iter()
            .chain(&forbidden)
            .filter_map(|it| it.as_ref().err());
        let failed: Vec<&NoValue> = failed
            .chain(denies.iter().filter_map(|it| it.as_ref().err()))
            .collect();
        problems.extend(failed.iter().map(|it| format!("{it}, so no role keeps it")));
        let templates = rules.namespace_templates.iter();
        let missing = templates.filter_map(|it| namespace_values(it, context.namespace).err());
        let missing = missing.filter(|it| !failed.contains(&it));
        problems.extend(missing.map(|it| format!("{it}, so what uses it is left out")));

        let rule = |statement: &Statement| {
            let reasons = rules.forbidden.as_ref().map(|it| &it.reasons);
            ForbiddenRule {
                actions: statement.action.texts(),
                resources: Some(statement.resource.texts()),
                reason: (reasons.zip(statement.origin.index))
                    .and_then(|(all, at)| all.get(at)?.clone()),
            }
        };
        let nothing = |_| Policy::new(Vec::new());
        let texts =
            |keys: &Vec<crate::policy::Pattern>| keys.iter().map(|it| it.text.clone()).collect();
        AllowedByGuardrail {
            name: self.name.clone(),
            enforcement: self.enforcement,
            forbidden: forbidden
                .iter()
                .flatten()
                .flat_map(|it| &it.statements)
                .map(rule)
                .collect(),
            ceiling: ceiling.map(|it| document(&it.unwrap_or_else(nothing))),
            attached_denies: denies.iter().flatten().map(Statement::to_json).collect(),
            managed_policies: iam_names::texts(&rules.managed_policies, &values),
            permissions_boundary: iam_names::texts(rules.boundary.as_slice(), &values).pop(),
            role_names: (rules.role_names.as_ref()).map(|it| iam_names::texts(it, &values)),
            allow_escalation: rules.allow_escalation,
            trust: rules.trust.as_ref().map(|it| it.allowed(&values)),
            tag_keys: rules.tag_keys.as_ref().map(texts),
            allow_retain_and_pause: rules.allow_retain_and_pause,
            max_roles: rules.max_roles,
            problems,
        }
    }
}

impl Exemption {
    pub fn allowed(&self, context: RoleContext) -> AllowedByExemption {
        let roles = self
            .roles
            .as_ref()
            .map(|globs| globs.iter().map(ToString::to_string).collect());
        AllowedByExemption {
            name: self.name.clone(),
            guardrails: self.guardrails.clone(),
            roles: roles.unwrap_or(vec!["*".into()]),
            grants: context.grants_of(self).as_ref().map(document),
            escalation_paths: self.escalation_paths.clone(),
            trust: self.trust.allowed(&context.template_values()),
            managed_policies: iam_names::texts(&self.managed_policies, &context.template_values()),
            reason: self.reason.clone(),
            expires: self.expires,
        }
    }
}

fn document(policy: &Policy) -> Value {
    let statements: Vec<_> = policy.statements.iter().map(Statement::to_json).collect();
    json!({"Version": VERSION, "Statement": statements})
}
