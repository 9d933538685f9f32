//! Portreeve's answers against those of Kyverno's own engine, through its CLI.

mod random;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    Crds,
    objects::{
        CEL, CLASSIC, bypass, cluster_policy, guardrail, in_force, object, rule, validating_policy,
    },
};
use crate::support::{Scratch, portreeve, run, tool};

const NAMESPACES: [&str; 4] = ["shop", "shop-2", "shoe", "bank"];

fn documents(objects: &[Value]) -> String {
    objects
        .iter()
        .map(|object| format!("---\n{object}\n"))
        .collect()
}

/// What `portreeve check` says of each PolicyException.
pub async fn check(objects: &[Value]) -> Vec<Value> {
    let ran = run(
        portreeve().args(["check", "--format", "json", "-"]),
        &documents(objects),
    )
    .await;
    assert!(matches!(ran.code, Some(0 | 1)), "{ran:?}");
    let mut report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let mut judged: Vec<Value> = serde_json::from_value(report["objects"].take()).unwrap();
    judged.retain(|object| object["kind"] == "PolicyException");
    judged
}

fn labels(namespace: &str) -> Value {
    let team = if namespace == "bank" {
        "finance"
    } else {
        "retail"
    };
    json!({"kubernetes.io/metadata.name": namespace, "team": team})
}

/// Each namespace with a few workloads, all dressed up as `shop`'s, and one cluster-scoped object.
fn resources() -> Vec<Value> {
    let pod = json!({"containers": [{"name": "web", "image": "web"}]});
    let template = json!({"template": {"metadata": {"labels": labels("shop")}, "spec": pod}});
    let mut resources =
        vec![json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "shop"}})];
    for namespace in NAMESPACES {
        let metadata = json!({"name": namespace, "labels": labels(namespace)});
        resources.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
        for (kind, spec) in [
            ("v1/Pod", pod.clone()),
            ("apps/v1/Deployment", template.clone()),
            (
                "batch/v1/CronJob",
                json!({"jobTemplate": {"spec": template}}),
            ),
        ] {
            let mut workload = object(kind, namespace, "shop", spec);
            workload["metadata"]["labels"] = labels("shop");
            resources.push(workload);
        }
    }
    resources
}

/// What one rule made of one resource.
#[derive(Debug)]
pub struct Outcome {
    pub policy: String,
    pub kind: String,
    /// A Namespace counts as being in itself.
    pub namespace: String,
    pub result: String,
}

pub async fn kyverno(
    policies: &[Value],
    exceptions: &[Value],
    user: &str,
    groups: &[&str],
    operation: &str,
) -> Vec<Outcome> {
    let cli = |kind, mut fields: Value| {
        fields["apiVersion"] = "cli.kyverno.io/v1alpha1".into();
        fields["kind"] = json!(kind);
        fields["metadata"] = json!({"name": "test"});
        [fields]
    };
    let namespaces = NAMESPACES.map(|name| json!({"name": name, "labels": labels(name)}));
    let objects =
        NAMESPACES.map(|name| json!({"metadata": {"name": name, "labels": labels(name)}}));
    let values = json!({
        "globalValues": {"request.operation": operation},
        "namespaceSelector": namespaces,
        "namespaces": objects,
    });
    let requester = json!({"userInfo": {"username": user, "groups": groups}});
    let folder = Scratch::create();
    let mut command = tool("kyverno");
    command.args(["apply", "--policy-report", "--output-format=json"]);
    command.arg(folder.write("policies.yaml", documents(policies)));
    for (flag, objects) in [
        ("resource", &resources()[..]),
        ("exception", exceptions),
        ("values-file", &cli("Values", values)),
        ("userinfo", &cli("UserInfo", requester)),
    ] {
        command
            .arg(format!("--{flag}"))
            .arg(folder.write(&format!("{flag}.yaml"), documents(objects)));
    }
    let ran = run(&mut command, "").await;
    // The report comes last, after any mutated resources.
    let start = ran.stdout.find(r#"{"kind":"ClusterReport""#);
    let report = start.and_then(|at| serde_json::from_str::<Value>(ran.stdout.split_at(at).1).ok());
    let results = report
        .as_ref()
        .and_then(|report| report["results"].as_array());
    assert!(results.is_some(), "{ran:?}");
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let outcome = |result: &Value| {
        let resource = &result["resources"][0];
        let place = if resource["kind"] == "Namespace" {
            "name"
        } else {
            "namespace"
        };
        Outcome {
            policy: text(&result["policy"]),
            kind: text(&resource["kind"]),
            namespace: text(&resource[place]),
            result: text(&result["result"]),
        }
    };
    results.unwrap().iter().map(outcome).collect()
}

/// Each exception, held in `shop`, has a policy of its own name that denies everything.
async fn confined_ones_exempt_nothing_elsewhere(policies: Vec<Value>, exceptions: Vec<Value>) {
    let judged = check(&[&[guardrail("default", json!({}))], &exceptions[..]].concat()).await;
    let outcomes = kyverno(
        &policies,
        &exceptions,
        "system:serviceaccount:shop:ci",
        &[],
        "CREATE",
    )
    .await;
    assert_eq!(judged.len(), exceptions.len());
    let (mut confined, mut useful, mut escaped) = (0, 0, 0);
    for (verdict, exception) in judged.iter().zip(&exceptions) {
        let tried: Vec<_> = outcomes
            .iter()
            .filter(|outcome| verdict["name"] == outcome.policy)
            .collect();
        assert_eq!(tried.len(), resources().len(), "{exception}: {tried:#?}");
        let exempt = tried.into_iter().filter(|outcome| outcome.result == "skip");
        let (own, elsewhere): (Vec<_>, Vec<_>) =
            exempt.partition(|outcome| outcome.namespace == "shop");
        if verdict["allowed"] == true {
            assert!(
                elsewhere.is_empty(),
                "{exception:#} was judged confined, but exempts {elsewhere:#?}"
            );
            confined += 1;
            useful += usize::from(!own.is_empty());
        } else {
            let findings = verdict["findings"].as_array().unwrap();
            assert!(
                findings
                    .iter()
                    .any(|finding| finding["id"] == "exception-reach"),
                "{exception}: {verdict:#}"
            );
            escaped += usize::from(!elsewhere.is_empty());
        }
    }
    let (all, refused) = (exceptions.len(), exceptions.len() - confined);
    println!(
        "of {all}: {confined} confined, {useful} with effect; {refused} refused, {escaped} seen to escape"
    );
    assert!(
        confined * 10 >= all * 3,
        "only {confined} of {all} were confined"
    );
    // Otherwise the engine could be ignoring the exceptions, or the resources be too few to tell.
    assert!(useful * 3 >= confined && escaped * 2 >= refused);
}

#[tokio::test]
async fn no_random_exception_judged_confined_exempts_another_namespace() {
    let mut random = random::Exceptions::seeded();
    let names = || (0..300).map(|index| format!("e{index}"));
    let policies = names().map(|name| cluster_policy(&name, &[rule("r", &["*"])]));
    confined_ones_exempt_nothing_elsewhere(
        policies.collect(),
        names().map(|name| random.classic(&name)).collect(),
    )
    .await;
}

#[tokio::test]
async fn no_random_cel_exception_judged_confined_exempts_another_namespace() {
    let mut random = random::Exceptions::seeded();
    let names = || (0..100).map(|index| format!("e{index}"));
    let policies = names().map(|name| validating_policy(&name, &["*"]));
    confined_ones_exempt_nothing_elsewhere(
        policies.collect(),
        names().map(|name| random.cel(&name)).collect(),
    )
    .await;
}

#[tokio::test]
async fn a_bypass_excepts_what_it_should_and_no_more() {
    const INSTALLER: &str = "system:serviceaccount:tools:installer";
    let stack = Crds::StandIn.builder().start().await;
    let mutate = json!({
        "name": "mutate",
        "match": {"any": [{"resources": {"kinds": ["Namespace"]}}]},
        "mutate": {"patchStrategicMerge": {"metadata": {"labels": {"seen": "yes"}}}},
    });
    let policies = [
        cluster_policy("everything", &[rule("all", &["*"])]),
        cluster_policy(
            "spellings",
            &[
                rule("a", &["v1/Namespace"]),
                rule("b", &["apps/*/Dep*", "CronJob"]),
            ],
        ),
        cluster_policy("pods", &[rule(&"long".repeat(15), &["Pod"])]),
        cluster_policy("mutates", &[mutate]),
        cluster_policy("no-root", &[rule("all", &["*"])]),
        validating_policy("cel-everything", &["*"]),
        validating_policy("cel-some", &["namespaces", "cronjobs"]),
        validating_policy("no-cel-root", &["*"]),
        controllers_too(validating_policy("cel-pods", &["pods"])),
    ];
    stack.apply(json!(policies)).await.unwrap();
    in_force(
        &stack,
        guardrail("default", json!({"protectedPolicies": ["no-*"]})),
    )
    .await;
    let mut installer = bypass("installer", "default", &["Namespace", "apps/v1/Deploy*"]);
    let subjects = installer["spec"]["subjects"].as_array_mut().unwrap();
    subjects.push(json!({"kind": "Group", "name": "ops.*"}));
    let mut janitor = bypass("janitor", "default", &["*"]);
    janitor["spec"]["subjects"] = json!([{"kind": "User", "name": "janitor"}]);
    janitor["spec"]["operations"] = json!(["DELETE"]);
    let mut exceptions = Vec::new();
    for (name, bypass) in [("installer", installer), ("janitor", janitor)] {
        in_force(&stack, bypass).await;
        for kind in [CLASSIC, CEL] {
            let stored = stack.get(kind, "default", name).await.unwrap();
            exceptions.push(object(kind, "default", name, stored["spec"].clone()));
        }
    }

    for (user, groups, operation, trusted) in [
        (INSTALLER, &[][..], "CREATE", true),
        ("ann", &["staff", "ops.eu"], "UPDATE", true),
        (INSTALLER, &[], "DELETE", false),
        ("janitor", &[], "CREATE", false),
        (&format!("{INSTALLER}-2"), &["opsxeu"], "CREATE", false),
        ("", &[], "CREATE", false),
    ] {
        // The CLI cannot mutate on DELETE, and puts every request to CEL policies as a CREATE.
        let can_delete = |policy: &Value| policy["spec"]["rules"][0]["validate"].is_object();
        let mut policies = policies.to_vec();
        policies.retain(|policy| operation != "DELETE" || can_delete(policy));
        let outcomes = kyverno(&policies, &exceptions, user, groups, operation).await;
        for outcome in &outcomes {
            let expected = match outcome.policy.as_str() {
                "mutates" => "pass",
                "no-root" | "no-cel-root" => "fail",
                _ if trusted && ["Namespace", "Deployment"].contains(&&*outcome.kind) => "skip",
                _ => "fail",
            };
            assert_eq!(
                outcome.result, expected,
                "{operation} by {user:?}: {outcome:?}"
            );
        }
        let applied: BTreeSet<_> = outcomes.iter().map(|outcome| &*outcome.policy).collect();
        assert_eq!(
            applied.len(),
            policies.len(),
            "{operation} by {user:?}: {applied:?}"
        );
    }
}

/// Kyverno extends a policy to Pod controllers only if it names Pods exactly.
fn controllers_too(mut policy: Value) -> Value {
    let rule = &mut policy["spec"]["matchConstraints"]["resourceRules"][0];
    (rule["apiGroups"], rule["apiVersions"]) = (json!([""]), json!(["v1"]));
    policy
}
