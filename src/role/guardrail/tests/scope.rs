use serde_json::json;

use super::*;
use crate::{model::Effect, role::guardrail::Guardrail};

#[test]
fn an_invalid_guardrail_keeps_the_enforcement_that_can_be_read() {
    let ceiling = document(allow("*", "*"));
    for (enforcement, effect) in [
        (json!("Audit"), Effect::Audit),
        (json!("Warn"), Effect::Warn),
        (json!("Deny"), Effect::Refuse),
        (json!("audit"), Effect::Refuse),
        (json!(null), Effect::Refuse),
    ] {
        for fault in [json!([""]), json!(7)] {
            let spec = json!({"enforcement": enforcement, "ceiling": ceiling, "tagKeys": fault});
            let guardrail = guardrail(spec);
            assert!(guardrail.problems[0].refuses() && !guardrail.opens_namespace());
            let finding = only(judge(&guardrail, json!([]), &SHOP), "is invalid");
            assert_eq!(finding.effect, effect, "{enforcement}");
        }
    }
}

fn overlaps(guardrail: &Guardrail, namespaces: &[&str]) -> Vec<Finding> {
    guardrail.overlaps(namespaces.iter().copied(), |name| name != "kube")
}

#[test]
fn a_template_that_gives_one_namespace_anothers_resources_is_named() {
    let on = |name: &str| {
        guardrail(json!({"ceiling": document(allow("s3:*", format!("arn:aws:s3:::{name}")))}))
    };
    for (name, other, overlap) in [
        ("{{namespace}}-*", "shop-eu", true),
        ("{{namespace}}*", "shopping", true),
        ("{{account}}-{{namespace}}-*/*", "shop-eu", true),
        ("*-{{namespace}}/*", "eu-shop", true),
        ("*{{namespace}}*", "a-shop-b", true),
        ("{{namespace}}-*", "shopping", false),
        ("{{namespace}}-*", "eu-shop", false),
        ("{{namespace}}-logs-*", "shop-eu", false),
        ("{{namespace}}/*", "shop-eu", false),
        ("{{namespace}}.*", "shop-eu", false),
    ] {
        let warnings = overlaps(&on(name), &["shop", other, "kube", "kube-system"]);
        assert_eq!(warnings.len(), usize::from(overlap), "{name} for {other}");
    }
    let says = "spec.ceiling.Statement.Resource: \"arn:aws:s3:::{{namespace}}-*\" gives the \
                namespace \"shop\" what is meant for the namespace \"shop-eu\"";
    assert!(!only(overlaps(&on("{{namespace}}-*"), &["shop-eu", "shop"]), says).refuses());
}

#[test]
fn only_a_template_that_grants_can_overlap() {
    let (arn, both) = ("arn:aws:s3:::{{namespace}}-*", ["shop", "shop-eu"]);
    let mut tagged = allow("s3:*", "*");
    tagged["Condition"] = json!({"StringEquals": {"aws:ResourceTag/a": "{{namespace}}-*"}});
    let denying = guardrail(json!({
        "ceiling": document(json!([tagged, {"Effect": "Deny", "Action": "*", "Resource": arn}])),
        "forbidden": [{"actions": ["s3:*"], "resources": [arn]}],
    }));
    assert_eq!(overlaps(&denying, &both), []);

    let subject = json!({"provider": "ci.example", "subjects": ["repo:acme/{{namespace}}*"]});
    let trusting = guardrail(json!({"trust": {"federated": [subject]}}));
    only(
        overlaps(&trusting, &both),
        "spec.trust.federated[0].subjects[0]",
    );
}
