//! Objects that the API server accepts, each the costliest of its sort.

use serde_json::{Value, json};

use crate::{objects::kind, support::Server};

fn of_kind<'a>(ordinary: &'a [Value], wanted: &str) -> &'a Value {
    ordinary
        .iter()
        .find(|object| kind(object) == wanted)
        .unwrap()
}

pub fn all(ordinary: &[Value]) -> Vec<Value> {
    let with = |kind, pointer: &str, value: Value| {
        let mut object = of_kind(ordinary, kind).clone();
        *object.pointer_mut(pointer).unwrap() = value;
        object
    };
    let trust = "/spec/AssumeRolePolicyDocument/Statement/0/Condition/StringEquals";
    let long_key = json!({"k".repeat(60_000): vec!["\u{100}"; 12_000]});
    let small_values = |count| json!({"k": vec![json!({"a": 0}); count]});
    let names = "/spec/match/any/0/resources/names";
    let containers = |count| {
        (0..count)
            .map(|n| json!({"name": format!("c{n}"), "image": "i"}))
            .collect()
    };
    let labels = (0..9_000).map(|n| (format!("{n:0>60}"), ""));
    let pod = "/spec/template/spec";
    vec![
        with("Iamrole", trust, long_key),
        with("Iamrole", trust, small_values(80_000)),
        with("Iamrole", trust, small_values(3_900)),
        with("Iamrole", trust, json!({"k": " ".repeat(60_000)})),
        with("Iamrole", "/metadata/labels", labels.collect()),
        with(
            "PolicyException",
            "/spec/conditions/any/0/value",
            "x".repeat(1_400_000).into(),
        ),
        with("PolicyException", names, vec!["a"; 330_000].into()),
        with(
            "PolicyException",
            names,
            (0..8_500).map(|n| format!("{n:0>24}")).collect(),
        ),
        with(
            "Deployment",
            &format!("{pod}/containers"),
            containers(2_500),
        ),
        with(
            "Deployment",
            &format!("{pod}/initContainers/0/args"),
            vec!["a"; 270_000].into(),
        ),
        with("ConfigMap", "/data/password", "x".repeat(1_000_000).into()),
        with(
            "ServiceAccount",
            "/metadata/annotations/eks.amazonaws.com~1role-arn",
            "x".repeat(250_000).into(),
        ),
    ]
}

pub fn quiet_role(ordinary: &[Value], namespace: &str) -> Value {
    let role = of_kind(ordinary, "Iamrole").to_string();
    serde_json::from_str(&role.replace("shop", namespace)).unwrap()
}

/// An update holds the object twice. The namespace comes first, as the API server writes it.
pub fn update_review(object: &Value) -> String {
    let kind = &Server::review_of(object)["request"]["kind"];
    let mut old = object.clone();
    old["metadata"]["annotations"] = json!({"example.com/edit": "before"});
    let head = format!(r#""uid":"1","kind":{kind},"namespace":"shop","operation":"UPDATE""#);
    format!(r#"{{"request":{{{head},"object":{object},"oldObject":{old}}}}}"#)
}
