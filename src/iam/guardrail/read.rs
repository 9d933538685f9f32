//! Compiles a guardrail, and finds what is wrong with it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use serde_json::Value;

use super::{Guardrail, permissions::Forbidden, resource::IamGuardrailSpec, trust::Trust};
use crate::{
    finding::{self, FieldPath, Finding},
    policy::{Form, Pattern, Template, quoted},
};

pub fn invalid(path: FieldPath, message: impl Into<String>) -> Finding {
    Finding::refusal("invalid-guardrail", path, message)
}

pub fn doubtful(path: FieldPath, message: impl Into<String>) -> Finding {
    Finding::warning("doubtful-guardrail", path, message)
}

impl Guardrail {
    /// One that cannot be read refuses every role that it may select, whatever its mode.
    pub fn read(object: &Value) -> Self {
        let name = object.pointer("/metadata/name").and_then(Value::as_str);
        let name = name.unwrap_or_default().to_owned();
        let mut spec = object.get("spec").cloned().unwrap_or_default();
        drop_nulls(&mut spec);

        let mut problems = Vec::new();
        let selector = selector(&spec).map_err(|problem| problems.push(problem));
        let selector = selector.unwrap_or_default();
        let compiled = match finding::parse(&spec, &FieldPath::of("spec")) {
            Ok(spec) => Some(Self::compile(spec, &mut problems)),
            Err(problem) => {
                problems = vec![problem];
                None
            }
        };
        let rules = compiled.filter(|_| !problems.iter().any(Finding::refuses));
        Self {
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

/// A selector that is misread selects the wrong namespaces in silence, so nothing in it is skipped.
fn selector(spec: &Value) -> Result<Selector, Finding> {
    let at = FieldPath::of("spec.namespaceSelector");
    let Some(written) = spec.get("namespaceSelector") else {
        return Ok(Selector::default());
    };
    let selector: LabelSelector = finding::parse(written, &at)?;
    let mut fields = written
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, _)| name);
    if let Some(name) = fields.find(|name| *name != "matchLabels" && *name != "matchExpressions") {
        return Err(invalid(
            at.key(name.clone()),
            "unknown field; put labels under matchLabels",
        ));
    }
    for (index, expression) in selector.match_expressions.iter().flatten().enumerate() {
        let has_values = expression
            .values
            .as_ref()
            .is_some_and(|values| !values.is_empty());
        let is_valid = match expression.operator.as_str() {
            "In" | "NotIn" => has_values,
            "Exists" | "DoesNotExist" => !has_values,
            _ => false,
        };
        if !is_valid || expression.key.is_empty() {
            let message =
                "needs a key, and In or NotIn with values, or Exists or DoesNotExist without";
            return Err(invalid(at.key("matchExpressions").index(index), message));
        }
    }
    Selector::try_from(selector).map_err(|error| invalid(at, error.to_string()))
}

fn ceiling(document: &Value, problems: &mut Vec<Finding>) -> Option<Template> {
    let at = FieldPath::of("spec.ceiling");
    let (template, findings) = Template::parse(document, &at);
    problems.extend(findings);
    let has_variables = document
        .get("Version")
        .is_some_and(|version| version == "2012-10-17");
    if !has_variables && document.to_string().contains("${") {
        let message = "reads ${...} as plain text; set Version to \"2012-10-17\" for variables";
        problems.push(doubtful(at, message));
    }
    template
}

fn tag_keys(keys: &[String], problems: &mut Vec<Finding>) -> Vec<Pattern> {
    let malformed = keys
        .iter()
        .enumerate()
        .filter(|(_, key)| key.is_empty() || key.contains('{'));
    problems.extend(malformed.map(|(index, key)| {
        let message = format!(
            "{} is not a tag's key; wildcards work here, templates do not",
            quoted(key)
        );
        invalid(FieldPath::of("spec.tagKeys").index(index), message)
    }));
    keys.iter()
        .map(|key| Pattern::plain(&key.to_lowercase(), Form::Like))
        .collect()
}
