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

use self::escalation::Escalations;
pub use self::namespace::NamespaceRoles;
use super::{legacy, settings::Settings, tags};
use crate::{
    model::{FieldPath, Finding, NamespaceInfo, Rule},
    policy::{self, Kind, Policy},
    role::{
        guardrail::{self, Guardrail, Proposal},
        iamrole::parsed::{ParsedIamrole, Spec},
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
    let (team_tags, tag_findings) = tags::team_tags(role);
    let documents = match &role.spec {
        Ok(spec) => read_documents(spec, settings, &mut findings),
        Err(problem) => {
            findings.push(problem.clone());
            None
        }
    };
    findings.extend(tag_findings);
    findings.extend(metadata::judge(subject, trigger, settings));
    findings.extend(
        settings
            .legacy
            .as_ref()
            .and_then(|config| quota::legacy(subject, trigger, config)),
    );

    let only_advises = guardrails.is_empty() && settings.legacy.is_some();
    let mut bans = guardrails.iter().filter(|g| g.bans_escalation()).peekable();
    let escalations = match &documents {
        Some((policy, _)) if only_advises || bans.peek().is_some() => {
            find_escalations(policy, bans.any(|g| g.denies()))
        }
        _ => Escalations::default(),
    };

    let (namespace, cluster) = (&role.key.namespace, settings.resolved_identity());
    let tag_keys: Vec<_> = team_tags.keys().map(String::as_str).collect();
    let proposal = documents.as_ref().map(|(policy, trust)| Proposal {
        policy,
        trust: trust.as_ref(),
        tag_keys: &tag_keys,
        retains: role.retains(),
        pauses: role.is_paused(),
        open_paths: &escalations.open,
        paths_were_open: escalations.were_open,
    });
    if let Some(proposal) = proposal.as_ref().filter(|_| only_advises) {
        findings.extend(guardrail::advise(proposal, namespace, &cluster));
    }
    let mut breaches = Vec::new();
    for guardrail in guardrails {
        let mut own = match &proposal {
            Some(proposal) => guardrail.judge(proposal, namespace, &cluster),
            None => Vec::new(),
        };
        own.extend(quota::judge_max_roles(subject, trigger, guardrail));
        // What cannot be read cannot be shown to keep a guardrail.
        let unreadable = findings
            .iter()
            .filter(|finding| proposal.is_none() && finding.refuses());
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

/// The policy and the trust policy, if both can be analysed.
fn read_documents(
    spec: &Spec,
    settings: &Settings,
    findings: &mut Vec<Finding>,
) -> Option<(Policy, Option<Policy>)> {
    findings.extend(spec.warnings.iter().cloned());
    let policy_document = spec.policy.value();
    let mut read = |document: &Value, kind, at| {
        let at = FieldPath::of(at);
        let parsed =
            Policy::parse(document, kind, &at).map_err(|problems| findings.extend(problems));
        let parsed = parsed.ok()?;
        let problems = policy::lint(document, &parsed, &at);
        let is_too_large = problems
            .iter()
            .any(|problem| problem.rule == Rule::IamSize && problem.refuses());
        findings.extend(problems);
        (!is_too_large).then_some(parsed)
    };
    let policy = read(&policy_document, Kind::Identity, "spec.PolicyDocument");
    let trust = spec
        .trust
        .as_ref()
        .map(|trust| read(&trust.value(), Kind::Trust, "spec.AssumeRolePolicyDocument"));
    if let Some(config) = settings.legacy.as_ref().filter(|_| policy.is_some()) {
        findings.extend(legacy::rules::judge(&policy_document, config));
    }
    match trust {
        Some(None) => None,
        trust => Some((policy?, trust.flatten())),
    }
}
