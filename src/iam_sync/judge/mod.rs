//! The verdict on one Iamrole. Admission, the controller, `check` and `plan` all ask here.

mod escalation;
mod holders;
mod metadata;
mod namespace;
mod quota;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde_json::Value;

pub use self::namespace::NamespaceRoles;
use super::{legacy, settings::Settings, tags};
use crate::{
    model::{FieldPath, Finding, NamespaceInfo, Rule},
    policy::{self, Kind, Policy},
    role::{
        Role,
        guardrail::{self, Escalations, Guardrail},
        iamrole::parsed::ParsedIamrole,
    },
};

/// Everything that the platform has decided.
#[derive(Clone, Default, PartialEq)]
pub struct Rules {
    pub settings: Settings,
    pub guardrails: Vec<Arc<Guardrail>>,
}

/// An Iamrole in its namespace.
#[derive(Clone, Copy)]
pub struct RoleInNamespace<'a> {
    pub role: &'a ParsedIamrole,
    pub namespace: &'a NamespaceInfo,
    /// The namespace's stored Iamroles, which may include this one.
    pub stored: &'a NamespaceRoles,
}

impl<'a> RoleInNamespace<'a> {
    pub fn neighbours(self) -> impl Iterator<Item = &'a ParsedIamrole> + Clone {
        let others = self.stored.iter().map(Arc::as_ref);
        others.filter(move |other| other.key.name != self.role.key.name && other.may_hold_a_role())
    }
}

#[derive(Clone, Copy)]
pub enum Trigger<'a> {
    Create,
    Update { before: &'a ParsedIamrole },
    Sync,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub findings: Vec<Finding>,
    /// Each guardrail that the role breaks, in whatever mode, with its first finding.
    pub breaches: Vec<(String, Finding)>,
}

pub fn judge(subject: RoleInNamespace, trigger: Trigger, rules: &Rules) -> Verdict {
    judge_with(subject, trigger, rules, &|policy, is_enforced| {
        escalation::find(subject, trigger, rules, policy, is_enforced)
    })
}

/// The verdict on all but escalation, which depends on the verdicts on other roles.
fn judge_alone(subject: RoleInNamespace, trigger: Trigger, rules: &Rules) -> Verdict {
    judge_with(subject, trigger, rules, &|_, _| Escalations::default())
}

fn judge_with(
    subject: RoleInNamespace,
    trigger: Trigger,
    rules: &Rules,
    find_escalations: &dyn Fn(&Policy, bool) -> Escalations,
) -> Verdict {
    let (role, settings) = (subject.role, &rules.settings);
    let guardrails = rules.guardrails.iter().map(Arc::as_ref);
    let guardrails: Vec<_> = guardrails
        .filter(|g| g.selects(&subject.namespace.labels))
        .collect();
    let mut findings = Vec::from_iter(closed_namespace(&role.key.namespace, settings, &guardrails));
    let model = read_role(subject, settings, &mut findings);
    // A role with an unknown part is already refused, by the findings that say what is wrong with it.
    let model = model.unknown_parts().next().is_none().then_some(&model);
    findings.extend(metadata::judge(subject, trigger, settings));
    findings.extend(
        settings
            .legacy
            .as_ref()
            .and_then(|config| quota::legacy(subject, trigger, config)),
    );

    let only_advises = guardrails.is_empty() && settings.legacy.is_some();
    let mut bans = guardrails.iter().filter(|g| g.bans_escalation()).peekable();
    let mut escalations = Escalations::default();
    if let Some(model) = model
        && (only_advises || bans.peek().is_some())
        && let Some(policy) = model.effective_policy().upper_bound()
    {
        escalations = find_escalations(policy, bans.any(|g| g.denies()));
    }

    let (namespace, cluster) = (&role.key.namespace, settings.resolved_identity());
    if only_advises && let Some(model) = model {
        findings.extend(guardrail::advise(model, namespace, &cluster, &escalations));
    }
    let mut breaches = Vec::new();
    for guardrail in guardrails {
        let mut own = match model {
            Some(model) => guardrail.judge(model, namespace, &cluster, &escalations),
            None => Vec::new(),
        };
        own.extend(quota::judge_max_roles(subject, trigger, guardrail));
        // What cannot be read cannot be shown to keep a guardrail.
        let unreadable = findings
            .iter()
            .filter(|finding| model.is_none() && finding.refuses());
        let breach = own
            .iter()
            .chain(unreadable)
            .find(|finding| finding.is_violation);
        breaches.extend(breach.map(|first| (guardrail.name.as_str().to_owned(), first.clone())));
        findings.extend(own);
    }
    Verdict { findings, breaches }
}

/// A namespace gets no roles until someone has said what they may do.
fn closed_namespace(
    namespace: &str,
    settings: &Settings,
    guardrails: &[&Guardrail],
) -> Option<Finding> {
    let why = match &settings.legacy {
        Some(config) => config.problem.clone()?,
        None if guardrails
            .iter()
            .any(|guardrail| guardrail.opens_namespace()) =>
        {
            return None;
        }
        None => format!(
            "the namespace {namespace:?} is not open to IAM roles; the platform team opens it with \
             an IamGuardrail that selects it and has a ceiling and enforcement Deny"
        ),
    };
    Some(Finding::refusal(
        Rule::IamClosed,
        FieldPath::of("metadata.namespace"),
        why,
    ))
}

/// Reads the Iamrole into the role model, and adds to `findings` what is wrong with its documents
/// and tags. A document that is too large for IAM is not analysed, and so is unknown.
fn read_role(subject: RoleInNamespace, settings: &Settings, findings: &mut Vec<Finding>) -> Role {
    let iamrole = subject.role;
    match &iamrole.spec {
        Ok(spec) => findings.extend(spec.warnings.iter().cloned()),
        Err(problem) => findings.push(problem.clone()),
    }
    let name = settings.name_of(iamrole, subject.namespace.privileged).ok();
    let (tags, tag_findings) = tags::team_tags(iamrole);
    let mut legacy_findings = Vec::new();
    let role = iamrole.to_role(name, tags.into_keys().collect(), |document, kind, at| {
        let policy = parse_and_lint(document, kind, at, findings)?;
        if let (Kind::Identity, Some(config)) = (kind, &settings.legacy) {
            legacy_findings = legacy::rules::judge(document, config);
        }
        Some(policy)
    });
    findings.extend(legacy_findings);
    findings.extend(tag_findings);
    role
}

fn parse_and_lint(
    document: &Value,
    kind: Kind,
    at: &FieldPath,
    findings: &mut Vec<Finding>,
) -> Option<Policy> {
    let policy = match Policy::parse(document, kind, at) {
        Ok(policy) => policy,
        Err(problems) => {
            findings.extend(problems);
            return None;
        }
    };
    let problems = policy::lint(document, &policy, at);
    let is_too_large = problems
        .iter()
        .any(|problem| problem.rule == Rule::IamSize && problem.refuses());
    findings.extend(problems);
    (!is_too_large).then_some(policy)
}
