mod config;
mod permissions;
mod role_model;
mod scope;
mod trust;

use serde_json::{Value, json};

use super::{Escalations, Guardrail, RoleContext};
use crate::{
    model::{ClusterIdentity, FieldPath, Finding, NamespaceInfo},
    policy::{Kind, Policy},
    role::{Part, Role},
};

/// A namespace, and the cluster that it is in.
type Namespace = (&'static str, fn() -> ClusterIdentity);

const SHOP: Namespace = ("shop", || ClusterIdentity {
    cluster: Some("prod".into()),
    account: Some("111122223333".into()),
    region: Some("eu-west-1".into()),
    oidc_issuer: Some("https://oidc.example.com/id/A1".into()),
});

/// The same namespace before anything has been heard from AWS.
const UNKNOWN: Namespace = ("shop", ClusterIdentity::default);

fn guardrail(spec: Value) -> Guardrail {
    Guardrail::read(&json!({"metadata": {"name": "teams"}, "spec": spec}))
}

fn document(statements: Value) -> Value {
    json!({"Version": "2012-10-17", "Statement": statements})
}

fn policy_at(path: &'static str, statements: Value, kind: Kind) -> Part<Policy> {
    let path = FieldPath::of(path);
    let value = Some(Policy::parse(&document(statements), kind, &path).unwrap());
    Part { path, value }
}

fn policy(statements: Value, kind: Kind) -> Part<Policy> {
    policy_at("spec", statements, kind)
}

fn unknown<T>(path: &'static str) -> Part<T> {
    Part {
        path: FieldPath::of(path),
        value: None,
    }
}

fn allow(action: impl Into<Value>, resource: impl Into<Value>) -> Value {
    json!({"Effect": "Allow", "Action": action.into(), "Resource": resource.into()})
}

fn role_with(policy: Part<Policy>) -> Role {
    Role {
        name: unknown("name"),
        trust: None,
        policies: vec![policy],
        boundary: None,
        tag_keys: None,
        retained_by: None,
        paused_by: None,
    }
}

fn judge(guardrail: &Guardrail, statements: Value, namespace: &Namespace) -> Vec<Finding> {
    judge_role(
        guardrail,
        &role_with(policy(statements, Kind::Identity)),
        namespace,
    )
}

fn judge_role(
    guardrail: &Guardrail,
    role: &Role,
    (namespace, cluster): &Namespace,
) -> Vec<Finding> {
    let context = RoleContext {
        namespace: &NamespaceInfo::named(namespace),
        cluster: &cluster(),
        exemptions: &[],
    };
    guardrail.judge(role, context, &Escalations::default())
}

/// Asserts that there is one finding, and that it says this.
#[track_caller]
fn only(findings: Vec<Finding>, text: &str) -> Finding {
    let [finding] = findings.as_slice() else {
        panic!("expected only {text:?}, got {findings:#?}");
    };
    assert!(
        finding.to_string().contains(text),
        "no {text:?} in: {finding}"
    );
    finding.clone()
}
