//! Files of the outside test data that once got a wrong verdict.

use std::{collections::BTreeSet, path::PathBuf};

use serde_json::{Value, json};

use super::{
    Crds,
    native::generated,
    objects::{CEL, in_force},
};
use crate::support::{Manifest, portreeve, run, test_data};

const ALLOWED: &str = "";
const EXPRESSION: &str = "exception-expression";

/// Files that bring their own context, with the ID that refuses each exception or role.
const ALONE: &[(&str, &[&str])] = &[
    ("cel-optional-field-refused", &[ALLOWED]),
    ("cel-other-compile-errors", &[EXPRESSION; 8]),
    ("cel-sends-other-namespaces-objects", &[EXPRESSION]),
    ("cel-typo-stops-the-policy", &[EXPRESSION]),
    ("invalid-audit-guardrail-exception", &[ALLOWED]),
    ("invalid-audit-guardrail-iam", &[ALLOWED]),
    ("kyverno-ttl-label", &[ALLOWED]),
    (
        "protected-misses-namespaced-policy",
        &["exception-protected"],
    ),
];
const WITH_SETUP: &[(&str, &[&str])] = &[
    ("namespace-object", &[EXPRESSION]),
    ("repeated-name", &[ALLOWED, "exception-native"]),
    ("wrong-kind", &["exception-reach"]),
];

fn file(name: &str) -> PathBuf {
    test_data(&format!("faults/exceptions/{name}.yaml"))
}

async fn json_of(arguments: &[&str], files: &[PathBuf]) -> Value {
    let mut command = portreeve();
    command
        .args(arguments)
        .args(files)
        .args(["--format", "json"]);
    command.args(["--cluster-name", "lab", "--account", "111122223333"]);
    command.args([
        "--region",
        "eu-west-1",
        "--oidc-issuer",
        "https://oidc.example.com/id/1",
    ]);
    let ran = run(&mut command, "").await;
    assert!(matches!(ran.code, Some(0 | 1)), "{ran:?}");
    serde_json::from_str(&ran.stdout).unwrap()
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn check_gives_each_file_its_verdict() {
    let mut tried = BTreeSet::from([file("setup"), file("two-bypasses")]);
    let mut wrong = Vec::new();
    for (context, cases) in [(vec![], ALONE), (vec![file("setup")], WITH_SETUP)] {
        for (name, expected) in cases {
            tried.insert(file(name));
            let report = json_of(&["check"], &[context.clone(), vec![file(name)]].concat()).await;
            let mut judged = report["objects"].as_array().unwrap().clone();
            judged.retain(|it| it["kind"] == "PolicyException" || it["kind"] == "Iamrole");
            let is_right = |(verdict, id): (&Value, &&str)| match *id {
                ALLOWED => verdict["allowed"] == true,
                id => {
                    let findings = verdict["findings"].as_array().unwrap();
                    let refuses = |it: &Value| it["id"] == id && it["severity"] == "HIGH";
                    verdict["allowed"] == false && findings.iter().any(refuses)
                }
            };
            if judged.len() != expected.len() || !judged.iter().zip(*expected).all(is_right) {
                wrong.push(format!("{name}: {}", json!(judged)));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    let present = test_data("faults/exceptions").read_dir().unwrap();
    assert_eq!(tried, present.map(|entry| entry.unwrap().path()).collect());

    let explained = json_of(&["explain", "-f"], &[file("kyverno-ttl-label")]).await;
    let exception = &explained["workloads"][0]["exceptions"][0];
    assert!(exception["expires"].is_string(), "{explained:#}");
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn admission_keeps_the_native_policy_acceptable() {
    let stack = Crds::Real.builder().start().await;
    let setup = file("setup").objects();
    let of_kind = |kind: &str| setup.iter().find(|it| it["kind"] == kind).unwrap();
    stack.apply(json!(setup)).await.unwrap();
    // A bypass lists the policy only once Portreeve has seen the whole setup.
    for bypass in file("two-bypasses").objects() {
        let name = bypass["metadata"]["name"].as_str().unwrap().to_owned();
        in_force(&stack, bypass).await;
        let listed = "/spec/policyRefs/0/name";
        stack
            .wait_for(CEL, "shop", &name, listed, "needs-owner")
            .await;
    }
    for (name, text) in [
        ("namespace-object", "namespaceObject"),
        ("repeated-name", "in the exception shop/one"),
        ("wrong-kind", "any one condition is enough"),
    ] {
        let mut exceptions = file(name).objects();
        let last = exceptions.pop().unwrap();
        for earlier in exceptions {
            stack.apply(earlier).await.unwrap();
        }
        stack.refuses(last).await.mentions(text);
    }
    let stored = stack.list(CEL, "").await;
    assert_eq!(stored.len(), 3);
    let native = generated(of_kind("ValidatingPolicy"), &stored);
    stack.dry_run(native).await.unwrap();
}
