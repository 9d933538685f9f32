//! Compiles a guardrail, and finds what is wrong with it.

use serde_json::Value;

use super::{Guardrail, permissions::Forbidden, resource::IamGuardrailSpec, trust::Trust};
use crate::{
    cluster::namespace_selector,
    model::{
        FieldPath, Finding, Rule, quoted, {self},
    },
    policy::{Form, MOST_PROBLEMS, Pattern, Template},
    role::iamrole::numbers,
};

pub fn invalid(path: FieldPath, message: impl Into<String>) -> Finding {
    Finding::refusal(Rule::InvalidGuardrail, path, message)
}

pub fn doubtful(path: FieldPath, message: impl Into<String>) -> Finding {
    Finding::warning(Rule::DoubtfulGuardrail, path, message)
}

/// Keeps a problem while there is room to show it. A refusal is never lost to warnings.
pub fn note(problems: &mut Vec<Finding>, problem: Finding) {
    let is_first_refusal = || problem.refuses() && !problems.iter().any(Finding::refuses);
    if problems.len() < MOST_PROBLEMS || is_first_refusal() {
        problems.push(problem);
    }
}

impl Guardrail {
    /// One that cannot be read is broken by every role that it may select. It keeps its mode, if
    /// that can be read.
    pub fn read(object: &Value) -> Self {
        let name = object.pointer("/metadata/name").and_then(Value::as_str);
        let name = name.unwrap_or_default().to_owned();
        let mut spec = object.get("spec").cloned().unwrap_or_default();
        drop_nulls(&mut spec);

        let mut problems = Vec::new();
        let selector = namespace_selector(object).map_err(|problem| problems.push(problem));
        let selector = selector.unwrap_or_default();
        let compiled = match model::parse(&spec, &FieldPath::of("spec")) {
            Ok(spec) => Some(Self::compile(spec, &mut problems)),
            Err(problem) => {
                problems = vec![problem];
                None
            }
        };
        let rules = compiled.filter(|_| !problems.iter().any(Finding::refuses));
        let enforcement = spec.get("enforcement").cloned().map(serde_json::from_value);
        Self {
            enforcement: enforcement.and_then(Result::ok).unwrap_or_default(),
            open_ended: super::overlap::open_ended(&spec),
            name,
            selector,
            problems,
            ..rules.unwrap_or_default()
        }
    }

    fn compile(spec: IamGuardrailSpec, problems: &mut Vec<Finding>) -> Self {
        Self {
            enforcement: spec.enforcement,
            ceiling: spec
                .ceiling
                .and_then(|document| ceiling(&document, problems)),
            forbidden: Forbidden::read(spec.forbidden, problems),
            allow_escalation: spec.allow_escalation,
            trust: Trust::read(spec.trust.unwrap_or_default(), problems),
            tag_keys: tag_keys(&spec.tag_keys, problems),
            allow_retain_and_pause: spec.allow_retain_and_pause,
            max_roles: spec.max_roles,
            ..Self::default()
        }
    }
}

/// A field left empty in YAML is absent, as it is once the API server has stored it. A ceiling is
/// stored as it is written.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            let typed = fields.iter_mut().filter(|(name, _)| *name != "ceiling");
            typed.for_each(|(_, field)| drop_nulls(field));
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn ceiling(document: &Value, problems: &mut Vec<Finding>) -> Option<Template> {
    let at = FieldPath::of("spec.ceiling");
    let (template, findings) = Template::parse(document, &at);
    problems.extend(findings);
    for number in numbers::unquoted(document, &at) {
        note(problems, doubtful(number.path, number.message));
    }
    let has_variables = document
        .get("Version")
        .is_some_and(|version| version == "2012-10-17");
    if !has_variables && document.to_string().contains("${") {
        let message = "reads ${...} as plain text; set Version to \"2012-10-17\" for variables";
        note(problems, doubtful(at, message));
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
        note(
            problems,
            invalid(FieldPath::of("spec.tagKeys").index(index), message),
        );
    }
    keys.iter()
        .map(|key| Pattern::plain(&key.to_lowercase(), Form::Like))
        .collect()
}
