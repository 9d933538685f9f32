//! The `namespaceSelector` of either kind of guardrail.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use serde_json::Value;

use crate::model::{self, FieldPath, Finding, Rule};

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

fn invalid(path: FieldPath, message: impl Into<String>) -> Finding {
    Finding::refusal(Rule::InvalidGuardrail, path, message)
}
