//! The verdict on one Iamrole. Admission, the controller, `check` and `plan` all ask here.

mod denies;
mod escalation;
mod holders;
mod metadata;
mod namespace;
mod policies;
mod policy_writers;
mod quota;
mod rules;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde_json::Value;

pub use self::{
    denies::{AttachedDenies, denies_document},
    escalation::refused_paths,
    namespace::NamespaceRoles,
    policies::asked_policies,
    policy_writers::KnownWriters,
    rules::{Applying, Exemptions, Rules},
};
use super::{legacy, settings::Settings, tags};
use crate::{
    model::{FieldPath, Finding, NamespaceInfo, Rule, quoted},
    policy::{self, Kind, Policy},
    role::{
        Part, Role,
        guardrail::{self, Escalations, Exemption, Guardrail, RoleContext},
        iamrole::parsed::ParsedIamrole,
    },
};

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
    /// For `Trigger::Sync`, the exemptions that it needs, expired or not.
    pub exemptions: Vec<String>,
}

pub fn judge(subject: RoleInNamespace, trigger: Trigger, rules: &Rules) -> Verdict {
    judge_with(subject, trigger, rules, &|policy| {
        escalation::find(subject, trigger, rules, policy)
    })
}

/// The verdict on all but escalation, which depends on the verdicts on other roles.
fn judge_alone(subject: RoleInNamespace, trigger: Trigger, rules: &Rules) -> Verdict {
    judge_with(subject, trigger, rules, &|_| Escalations::default())
}

fn judge_with(
    subject: RoleInNamespace,
    trigger: Trigger,
    rules: &Rules,
    find_escalations: &dyn Fn(&Policy) -> Escalations,
) -> Verdict {
    let (role, settings) = (subject.role, &rules.settings);
    let applying = rules.for_role(role, subject.namespace);
    let guardrails = &applying.guardrails;
    let mut findings = Vec::from_iter(closed_namespace(&role.key.namespace, settings, guardrails));
    let mut model = read_role(subject, settings, &mut findings);
    findings.extend(denies::judge(role, &applying));
    let attached = applying.attached_denies();
    model.policies.extend((!attached.is_empty()).then(|| Part {
        path: FieldPath::default(),
        value: Some(Policy::new(attached)),
    }));
    // A role with an unknown part is already refused, by the findings that say what is wrong with it.
    let model = model.unknown_parts().next().is_none().then_some(&model);
    findings.extend(metadata::judge(subject, trigger, settings));
    findings.extend(
        settings
            .legacy
            .as_ref()
            .and_then(|config| quota::legacy(subject, trigger, config)),
    );

    let only_advises = settings.legacy.is_some() && guardrails.iter().all(|it| it.only_adds_bans());
    let mut escalations = Escalations::default();
    if let Some(model) = model
        && (only_advises || guardrails.iter().any(|it| it.bans_escalation()))
        && let Some(policy) = model.policies.first().and_then(|own| own.value.as_ref())
    {
        escalations = find_escalations(policy);
    }

    let context = applying.context();
    if only_advises && let Some(model) = model {
        findings.extend(guardrail::advise(model, context, &escalations));
    }
    let managed = asked_policies(role);
    findings.extend(
        managed
            .iter()
            .filter_map(|it| rules.unvouched(it, &applying)),
    );
    let (mut breaches, mut exemptions) = (Vec::new(), Vec::new());
    for guardrail in guardrails {
        let judge_under = |exemptions: &[&Exemption]| {
            let context = RoleContext {
                exemptions,
                ..context
            };
            let mut findings =
                model.map_or_else(Vec::new, |it| guardrail.judge(it, context, &escalations));
            findings.extend(rules.judge_managed(guardrail, &managed, &applying, context));
            findings
        };
        let mut own = judge_under(&applying.exemptions);
        let needed = weigh_exemptions(guardrail, &applying, trigger, &judge_under, &mut own);
        exemptions.extend(needed);
        own.extend(rules.judge_boundary(guardrail, &applying));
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
    exemptions.sort();
    exemptions.dedup();
    Verdict {
        findings,
        breaches,
        exemptions,
    }
}

/// The names of the exemptions that make a difference to the guardrail's `findings`. One that has
/// expired is named in the first finding that it would have spared the role.
fn weigh_exemptions(
    guardrail: &Guardrail,
    applying: &Applying,
    trigger: Trigger,
    judge_under: &dyn Fn(&[&Exemption]) -> Vec<Finding>,
    findings: &mut [Finding],
) -> Vec<String> {
    let is_lacking_from = |finding: &Finding, others: &[Finding]| {
        finding.is_violation
            && !others
                .iter()
                .any(|it| (&it.rule, &it.path) == (&finding.rule, &finding.path))
    };
    let adds = |it: &&&Exemption| it.adds_to(&guardrail.name);
    let mut needed = Vec::new();
    // Admission has no use for these, and no time.
    let in_force = applying
        .exemptions
        .iter()
        .filter(|_| matches!(trigger, Trigger::Sync));
    for exemption in in_force.filter(adds) {
        let mut others = applying.exemptions.clone();
        others.retain(|other| other.name != exemption.name);
        if judge_under(&others)
            .iter()
            .any(|it| is_lacking_from(it, findings))
        {
            needed.push(exemption.name.clone());
        }
    }
    let is_broken = findings.iter().any(|it| it.is_violation);
    for exemption in applying.expired.iter().filter(|_| is_broken).filter(adds) {
        let before = judge_under(&[applying.exemptions.as_slice(), &[exemption]].concat());
        if let Some(spared) = findings.iter_mut().find(|it| is_lacking_from(it, &before)) {
            let (name, when) = (
                quoted(&exemption.name),
                exemption.expires.unwrap_or_default(),
            );
            spared.message += &format!(" (the IamExemption {name} admitted this until {when})");
            needed.push(exemption.name.clone());
        }
    }
    needed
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
