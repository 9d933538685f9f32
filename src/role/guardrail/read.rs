//! Compiles a guardrail, and finds what is wrong with it.

use serde_json::Value;

use super::{
    RoleRules,
    attached::AttachedDenies,
    iam_names,
    permissions::Forbidden,
    resource::{IamGuardrailSpec, TrustSpec},
    trust::TrustRules,
};
use crate::{
    guardrail::GuardrailRules,
    model::{FieldPath, Finding, Rule, quoted},
    policy::{Form, MOST_PROBLEMS, Pattern, Template, namespace_templates},
    role::numbers,
};

pub fn invalid(path: FieldPath, message: impl Into<String>) -> Finding {
    Finding::refusal(Rule::InvalidGuardrail, path, message)
}

pub fn doubtful(path: FieldPath, message: impl Into<String>) -> Finding {
    Finding::warning(Rule::DoubtfulGuardrail, path, message)
}

/// Adds a problem unless the list is full. The first refusal is always added, so that warnings
/// cannot crowd it out.
pub fn add_problem(problems: &mut Vec<Finding>, problem: Finding) {
    let is_first_refusal = || problem.refuses() && !problems.iter().any(Finding::refuses);
    if problems.len() < MOST_PROBLEMS || is_first_refusal() {
        problems.push(problem);
    }
}

impl GuardrailRules for RoleRules {
    type Spec = IamGuardrailSpec;
    const JUDGES: &str = "role";

    fn compile(spec: IamGuardrailSpec, problems: &mut Vec<Finding>) -> Self {
        let written = serde_json::json!(spec);
        let applies_defaults = spec.apply_defaults.unwrap_or(true);
        let is_allowed = |field: Option<bool>| field.unwrap_or(!applies_defaults);
        let trust = spec
            .trust
            .or_else(|| applies_defaults.then(TrustSpec::default));
        let keys = spec.tag_keys.or_else(|| applies_defaults.then(Vec::new));
        let names = spec.role_names.or_else(|| applies_defaults.then(Vec::new));
        let at = FieldPath::of("spec.ceiling");
        Self {
            applies_defaults,
            open_ended: super::overlap::open_ended(&written),
            namespace_templates: templates_in(&written),
            ceiling: (spec.ceiling).and_then(|document| ceiling(&document, at, problems)),
            forbidden: Forbidden::read(spec.forbidden, problems),
            attached_denies: AttachedDenies::read(&spec.attached_denies, problems),
            managed_policies: iam_names::managed_policies(&spec.managed_policies, problems),
            boundary: (spec.permissions_boundary).and_then(|it| iam_names::boundary(&it, problems)),
            role_names: names.map(|names| iam_names::role_names(&names, problems)),
            allow_escalation: is_allowed(spec.allow_escalation),
            trust: trust.map(|trust| TrustRules::read(trust, problems)),
            tag_keys: keys.map(|keys| tag_keys(&keys, problems)),
            allow_retain_and_pause: is_allowed(spec.allow_retain_and_pause),
            max_roles: spec.max_roles,
        }
    }

    fn unreadable() -> Self {
        Self::default()
    }
}

/// The templates for labels and annotations in a spec.
pub fn templates_in(spec: &Value) -> Vec<String> {
    let text = spec.to_string();
    namespace_templates(&text)
        .into_iter()
        .map(str::to_owned)
        .collect()
}

pub fn ceiling(document: &Value, at: FieldPath, problems: &mut Vec<Finding>) -> Option<Template> {
    let (template, findings) = Template::parse(document, &at);
    problems.extend(findings);
    for number in numbers::unquoted(document, &at) {
        add_problem(problems, doubtful(number.path, number.message));
    }
    let has_variables = document
        .get("Version")
        .is_some_and(|version| version == "2012-10-17");
    if !has_variables && document.to_string().contains("${") {
        let message = "reads ${...} as plain text; set Version to \"2012-10-17\" for variables";
        add_problem(problems, doubtful(at, message));
    }
    template
}

fn tag_keys(keys: &[String], problems: &mut Vec<Finding>) -> Vec<Pattern> {
    let malformed = keys
        .iter()
        .enumerate()
        .filter(|(_, key)| key.is_empty() || key.contains('{'));
    for (index, key) in malformed {
        let message = format!(
            "{} is not a tag's key; wildcards work here, templates do not",
            quoted(key)
        );
        add_problem(
            problems,
            invalid(FieldPath::of("spec.tagKeys").index(index), message),
        );
    }
    keys.iter()
        .map(|key| Pattern::plain(&key.to_lowercase(), Form::Like))
        .collect()
}
