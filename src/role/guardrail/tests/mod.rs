mod config;
mod permissions;
mod scope;
mod trust;

use serde_json::{Value, json};

use super::{Guardrail, Proposal};
use crate::{
    model::{ClusterIdentity, FieldPath, Finding},
    policy::{Kind, Policy},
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

fn policy(statements: Value, kind: Kind) -> Policy {
    Policy::parse(&document(statements), kind, &FieldPath::of("spec")).unwrap()
}

fn allow(action: impl Into<Value>, resource: impl Into<Value>) -> Value {
    json!({"Effect": "Allow", "Action": action.into(), "Resource": resource.into()})
}

fn proposing(policy: &Policy) -> Proposal<'_> {
    Proposal {
        policy,
        trust: None,
        tag_keys: &[],
        retains: false,
        pauses: false,
        open_paths: &[],
        paths_were_open: false,
    }
}

fn judge(guardrail: &Guardrail, statements: Value, namespace: &Namespace) -> Vec<Finding> {
    judge_role(
        guardrail,
        &proposing(&policy(statements, Kind::Identity)),
        namespace,
    )
}

fn judge_role(
    guardrail: &Guardrail,
    role: &Proposal,
    (namespace, cluster): &Namespace,
) -> Vec<Finding> {
    guardrail.judge(role, namespace, &cluster())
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
