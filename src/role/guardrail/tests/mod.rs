mod config;
mod permissions;
mod scope;
mod trust;

use serde_json::{Value, json};

use super::{Guardrail, Place, Proposal};
use crate::{
    model::{FieldPath, Finding},
    policy::{Kind, Policy},
};

const SHOP: Place = Place {
    namespace: "shop",
    cluster: Some("prod"),
    account: Some("111122223333"),
    region: Some("eu-west-1"),
    oidc_issuer: Some("oidc.example.com/id/A1"),
};

/// The same namespace before anything has been heard from AWS.
const UNKNOWN: Place = Place {
    namespace: "shop",
    cluster: None,
    account: None,
    region: None,
    oidc_issuer: None,
};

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

fn judge(guardrail: &Guardrail, statements: Value, place: &Place) -> Vec<Finding> {
    guardrail.judge(&proposing(&policy(statements, Kind::Identity)), place)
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
