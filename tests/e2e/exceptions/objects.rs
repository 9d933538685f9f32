//! The objects that the stories write.

use serde_json::{Value, json};

use crate::support::{Stack, is_observed, until};

pub const CLASSIC: &str = "kyverno.io/v2/PolicyException";
pub const CEL: &str = "policies.kyverno.io/v1/PolicyException";

/// `kind` starts with its API version.
pub fn object(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    let (api_version, kind) = kind.rsplit_once('/').unwrap();
    let mut object =
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec});
    if !namespace.is_empty() {
        object["metadata"]["namespace"] = namespace.into();
    }
    object
}

/// Excepts the rule `team` of `labels`, for Pods in the namespaces that `reach` matches.
pub fn exception(namespace: &str, name: &str, reach: &str) -> Value {
    let spec = json!({
        "exceptions": [{"policyName": "labels", "ruleNames": ["team"]}],
        "match": {"any": [{"resources": {"kinds": ["Pod"], "namespaces": [reach]}}]},
    });
    object(CLASSIC, namespace, name, spec)
}

pub fn cel_exception(namespace: &str, name: &str, policy: &str, expressions: &[&str]) -> Value {
    let condition = |(index, text)| json!({"name": format!("c{index}"), "expression": text});
    let spec = json!({
        "policyRefs": [{"kind": "ValidatingPolicy", "name": policy}],
        "matchConditions": expressions.iter().enumerate().map(condition).collect::<Vec<_>>(),
    });
    object(CEL, namespace, name, spec)
}

pub fn expiring(mut exception: Value, at: impl ToString) -> Value {
    exception["metadata"]["annotations"]["portreeve.dev/expires"] = at.to_string().into();
    exception
}

pub const TTL: &str = "cleanup.kyverno.io/ttl";

pub fn with_ttl(mut exception: Value, ttl: &str) -> Value {
    exception["metadata"]["labels"][TTL] = ttl.into();
    exception
}

/// A rule that denies whatever it matches.
pub fn rule(name: &str, kinds: &[&str]) -> Value {
    json!({
        "name": name,
        "match": {"any": [{"resources": {"kinds": kinds}}]},
        "validate": {"failureAction": "Enforce", "allowExistingViolations": false, "deny": {}},
    })
}

pub fn cluster_policy(name: &str, rules: &[Value]) -> Value {
    object(
        "kyverno.io/v1/ClusterPolicy",
        "",
        name,
        json!({"background": false, "rules": rules}),
    )
}

/// A policy that denies whatever it matches.
pub fn validating_policy(name: &str, resources: &[&str]) -> Value {
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": resources});
    let spec = json!({
        "validationActions": ["Deny"],
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "false"}],
    });
    object("policies.kyverno.io/v1/ValidatingPolicy", "", name, spec)
}

pub fn guardrail(name: &str, spec: Value) -> Value {
    object("portreeve.dev/v1alpha1/ExceptionGuardrail", "", name, spec)
}

/// For the service account `tools/installer`; its exceptions are `NAMESPACE/NAME`.
pub fn bypass(name: &str, namespace: &str, kinds: &[&str]) -> Value {
    let spec = json!({
        "subjects": [{"kind": "ServiceAccount", "namespace": "tools", "name": "installer"}],
        "kinds": kinds,
        "exception": {"namespace": namespace, "name": name},
    });
    object("portreeve.dev/v1alpha1/PolicyBypass", "", name, spec)
}

/// Applies one of Portreeve's own kinds, and returns it once its status has caught up.
pub async fn in_force(stack: &Stack, object: Value) -> Value {
    stack.apply(&object).await.unwrap();
    let (kind, name) = (
        object["kind"].as_str().unwrap(),
        object["metadata"]["name"].as_str().unwrap(),
    );
    stack.wait_until(kind, "", name, is_observed).await
}

/// A new namespace, under a guardrail of the same name that selects no other.
pub async fn guarded_namespace(stack: &Stack, mut spec: Value) -> String {
    let team = stack.namespace("team").await;
    spec["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": team}});
    in_force(stack, guardrail(&team, spec)).await;
    team
}

/// Waits until the exception lists exactly these rules of these policies; none means it is absent.
pub async fn excepts(stack: &Stack, namespace: &str, name: &str, expected: &Value) {
    let listed = || async {
        let stored = stack.get(CLASSIC, namespace, name).await;
        stored.map(|exception| exception["spec"]["exceptions"].clone())
    };
    let expected = Some(expected).filter(|expected| **expected != json!([]));
    until(&format!("{name} to except {expected:?}"), listed, |found| {
        found.as_ref() == expected
    })
    .await;
}
