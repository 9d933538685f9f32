//! Objects for the unit tests. Every exception lives in the namespace `shop`.

use serde_json::{Value, json};

use super::InventoryJudge;
use crate::{inventory::Inventory, model::Finding};

pub const NOW: &str = "2030-01-01T00:00:00Z";

/// Tests write objects in YAML's flow style, which needs fewer quotes than JSON.
pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

pub fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn exception(api_version: &str, spec: Value) -> Value {
    let mut exception = object(api_version, "PolicyException", "mine", spec);
    exception["metadata"]["namespace"] = json!("shop");
    exception
}

/// Excepts the rule `team` of the policy `labels`.
pub fn matching(r#match: &str) -> Value {
    classic(&format!(
        "{{exceptions: [{{policyName: labels, ruleNames: [team]}}], match: {match}}}"
    ))
}

pub fn classic(spec: &str) -> Value {
    exception("kyverno.io/v2", yaml(spec))
}

/// Excepts the ValidatingPolicy `labels`.
pub fn cel(expressions: &[&str]) -> Value {
    let conditions: Vec<_> = expressions
        .iter()
        .enumerate()
        .map(|(index, e)| json!({"name": format!("c{index}"), "expression": e}))
        .collect();
    let policies = json!([{"kind": "ValidatingPolicy", "name": "labels"}]);
    exception(
        "policies.kyverno.io/v1",
        json!({"policyRefs": policies, "matchConditions": conditions}),
    )
}

pub fn annotated(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["annotations"][key] = json!(value);
    object
}

pub fn with_ttl(mut object: Value, value: &str) -> Value {
    object["metadata"]["labels"]["cleanup.kyverno.io/ttl"] = json!(value);
    object
}

pub fn guardrail(spec: &str) -> Value {
    object(
        "portreeve.dev/v1alpha1",
        "ExceptionGuardrail",
        "default",
        yaml(spec),
    )
}

pub fn cluster_policy(name: &str, rules: &[&str]) -> Value {
    let rules: Vec<_> = rules.iter().map(|rule| yaml(rule)).collect();
    object(
        "kyverno.io/v1",
        "ClusterPolicy",
        name,
        json!({"rules": rules}),
    )
}

pub fn validating_policy(name: &str, spec: &str) -> Value {
    object(
        "policies.kyverno.io/v1",
        "ValidatingPolicy",
        name,
        yaml(spec),
    )
}

pub fn inventory_judge<'a>(inventory: &'a Inventory) -> InventoryJudge<'a> {
    InventoryJudge::new(inventory, NOW.parse().unwrap())
}

pub fn judge(context: &[Value], exception: &Value) -> Vec<Finding> {
    inventory_judge(&Inventory::from_iter(context))
        .judge(exception)
        .unwrap()
}

pub fn refusals(context: &[Value], exception: &Value) -> Vec<String> {
    judge(context, exception)
        .iter()
        .filter(|f| f.refuses())
        .map(Finding::to_string)
        .collect()
}

/// Checks that there is one line for each expected text, and that it holds that text.
#[track_caller]
pub fn assert_lines(lines: &[impl ToString], expected: &[&str]) {
    let lines: Vec<_> = lines.iter().map(ToString::to_string).collect();
    let agree = lines
        .iter()
        .zip(expected)
        .all(|(line, text)| line.contains(text));
    assert!(
        agree && lines.len() == expected.len(),
        "expected {expected:#?}, found {lines:#?}"
    );
}
