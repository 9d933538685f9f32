//! The `namespaceSelector` of either kind of guardrail.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, Selector};
use serde_json::Value;

use crate::model::{self, FieldPath, Finding, Rule, is_label_value, is_qualified_name, quoted};

/// A selector that is misread selects the wrong namespaces in silence, so nothing in it is skipped.
pub fn namespace_selector(guardrail: &Value) -> Result<Selector, Finding> {
    let written = model::at(guardrail, "spec.namespaceSelector");
    if written.is_null() {
        return Ok(Selector::default());
    }
    let at = FieldPath::of("spec.namespaceSelector");
    let selector: LabelSelector = model::parse(written, &at)?;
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

/// A warning if the selector has a key or a value that no label can have, such as `team-*`.
pub fn impossible_label(selector: &Selector) -> Option<Finding> {
    let odd = selector.clone().into_iter().find_map(|expression| {
        let key = key_of(&expression);
        if !is_qualified_name(key) {
            return Some(format!("the key {}", quoted(key)));
        }
        let mut values = match &expression {
            Expression::In(_, values) | Expression::NotIn(_, values) => Vec::from_iter(values),
            Expression::Equal(_, value) | Expression::NotEqual(_, value) => vec![value],
            Expression::Exists(_) | Expression::DoesNotExist(_) => Vec::new(),
        };
        values.retain(|value| !is_label_value(value));
        Some(format!("the value {}", quoted(values.first()?)))
    })?;
    let message = format!(
        "no label can have {odd}, so no namespace has it; a selector takes no wildcards or \
         templates, so write each one out"
    );
    let at = FieldPath::of("spec.namespaceSelector");
    Some(Finding::warning(Rule::DoubtfulGuardrail, at, message))
}

pub fn key_of(expression: &Expression) -> &str {
    match expression {
        Expression::In(key, _)
        | Expression::NotIn(key, _)
        | Expression::Equal(key, _)
        | Expression::NotEqual(key, _)
        | Expression::Exists(key)
        | Expression::DoesNotExist(key) => key,
    }
}

fn invalid(path: FieldPath, message: impl Into<String>) -> Finding {
    Finding::refusal(Rule::InvalidGuardrail, path, message)
}
