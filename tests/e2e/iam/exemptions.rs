//! Exemptions, attached Denies and a Namespace's labels, from `kubectl apply` to moto.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::*;
use crate::support::{Fault, condition, run, stays};

const DENIES: &str = "portreeve-attached-denies";
const NOT_RESTRICTED: &str = "portreeve_iam_roles_not_restricted";

fn statement(effect: &str, action: &str, bucket: &str) -> Value {
    json!({"Effect": effect, "Action": action, "Resource": format!("arn:aws:s3:::{bucket}/*")})
}

fn policy(statements: &[Value]) -> Value {
    json!({"Version": "2012-10-17", "Statement": statements})
}

fn reading(buckets: &[&str]) -> Value {
    policy(&Vec::from_iter(
        buckets
            .iter()
            .map(|it| statement("Allow", "s3:GetObject", it)),
    ))
}

fn with_policy(subject: &Subject, document: Value) -> Value {
    let mut role = subject.with_irsa();
    role["spec"]["PolicyDocument"] = document;
    role
}

fn own(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "portreeve.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn lake(namespace: &str) -> Value {
    own(
        "IamExemption",
        namespace,
        json!({"guardrails": ["teams"], "namespaces": [namespace], "reason": "Reads the lake.",
        "grants": reading(&["lake"]), "trust": {"services": ["glue.amazonaws.com"]}}),
    )
}

fn only_in(namespace: &str) -> Value {
    json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}})
}

/// Applies the role once the server has seen what admits it.
async fn admitted(subject: &Subject<'_>, role: &Value) -> Held {
    eventually("the role to be admitted", || {
        subject.stack.apply_in(&subject.namespace, role)
    })
    .await;
    subject.state("Ready").await;
    subject.held().await.unwrap()
}

async fn command(stack: &Stack, args: &[&str]) -> Value {
    let mut command = stack.server.command(args[0]);
    command.env("KUBECONFIG", stack.plane.kubeconfig());
    let ran = run(command.args(&args[1..]).arg("--format=json"), "").await;
    serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))
}

#[tokio::test]
async fn the_platform_gives_and_takes_back() {
    let builder = Stack::builder().features("iam").moto();
    let stack = builder
        .args(&["--iam-rate=500", "--resync=3s"])
        .start()
        .await;
    let mut teams = guardrail();
    let by_label = statement("Allow", "s3:GetObject", "{{labels.team}}.{{account}}");
    teams["spec"]["ceiling"]["Statement"]
        .as_array_mut()
        .unwrap()
        .push(by_label);
    stack.apply(teams).await.unwrap();
    configure(&stack, json!({})).await;
    stack
        .wait_for("IamGuardrail", "", "teams", "/status/observedGeneration", 1)
        .await;

    an_expired_grant_leaves_iam_and_the_rest_stays(&stack).await;
    a_deleted_exemption_removes_nothing(&stack).await;
    an_attached_deny_comes_first_and_goes_last(&stack).await;
    a_changed_label_judges_roles_again(&stack).await;
    without_rbac_or_the_crd_there_are_no_exemptions(&stack).await;
}

async fn an_expired_grant_leaves_iam_and_the_rest_stays(stack: &Stack) {
    let team = stack.namespace("expiry").await;
    let [api, paused] = ["api", "paused"].map(|name| Subject::new(stack, &team, name));
    let mut role = with_policy(&api, reading(&["data", "lake"]));
    let services = ["lambda.amazonaws.com", "glue.amazonaws.com"];
    role["spec"]["AssumeRolePolicyDocument"] = trusting(json!({"Service": services}));
    let refusal = stack.refuses_in(&team, role.clone()).await;
    refusal.mentions("arn:aws:s3:::lake/");

    stack.apply(lake(&team)).await.unwrap();
    let before = admitted(&api, &role).await;
    admitted(&paused, &with_policy(&paused, reading(&["lake", "data"]))).await;
    // The edit never reaches IAM, so the expiry must go by what was last written.
    let edit = with_policy(
        &paused,
        policy(&[statement("Allow", "s3:PutObject", "data")]),
    );
    paused
        .apply(annotated(edit, "portreeve.dev/paused", "true"))
        .await;
    paused.says("paused").await;
    let needed_by = json!([format!("{team}/api")]);
    stack
        .wait_until("IamExemption", "", &team, |it| {
            it["status"]["roles"] == needed_by
        })
        .await;
    let labels = [("exemption", team.as_str())];
    assert_eq!(
        stack
            .server
            .metric("portreeve_iam_exemption_roles", &labels)
            .await,
        Some(1.0)
    );

    let end = Timestamp::from_second(Timestamp::now().as_second() + 6).unwrap();
    let ending = json!({"spec": {"expires": end}});
    stack
        .patch("IamExemption", "", &team, ending)
        .await
        .unwrap();
    assert!(
        api.event("ExemptionExpiring")
            .await
            .contains(&end.to_string())
    );
    stack.event("IamExemption", "", &team, "Expiring").await;
    let expiry = stack
        .server
        .metric("portreeve_iam_exemption_expiry_timestamp_seconds", &labels);
    assert_eq!(expiry.await, Some(end.as_second() as f64));

    let after = api
        .held_until(|it| it.inline["custom"] == reading(&["data"]) && it.trust != before.trust)
        .await;
    assert!(Timestamp::now() >= end);
    let trust = after.trust.to_string();
    assert!(
        trust.contains(services[0])
            && trust.contains("serviceaccount")
            && !trust.contains(services[1])
    );
    let (trust, inline) = (before.trust.clone(), before.inline.clone());
    assert_eq!(
        Held {
            trust,
            inline,
            ..after
        },
        before
    );
    paused
        .held_until(|it| it.inline["custom"] == reading(&["data"]))
        .await;
    assert_eq!(
        api.says("admitted this until").await["state"],
        "PolicyNotAllowed"
    );
    api.event("ExemptionExpired").await;
    stack
        .wait_until("IamExemption", "", &team, |it| {
            condition(it, "Ready")["reason"] == "Expired"
        })
        .await;

    stack
        .patch(
            "IamExemption",
            "",
            &team,
            json!({"spec": {"expires": null}}),
        )
        .await
        .unwrap();
    api.held_until(|it| *it == before).await;
}

async fn a_deleted_exemption_removes_nothing(stack: &Stack) {
    let api = Subject::fresh(stack, "deleted").await;
    stack.apply(lake(&api.namespace)).await.unwrap();
    let before = admitted(&api, &with_policy(&api, reading(&["lake"]))).await;
    let allowed = command(stack, &["allowed", &api.namespace]).await;
    assert_eq!(allowed["exemptions"][0]["grants"], reading(&["lake"]));

    stack.delete("IamExemption", "", &api.namespace).await;
    api.state("PolicyNotAllowed").await;
    let names_it = |it: &Value| {
        it["status"]["violations"]
            .to_string()
            .contains(&api.namespace)
    };
    stack
        .wait_until("IamGuardrail", "", "teams", names_it)
        .await;
    stays(
        "the role",
        Duration::from_secs(4),
        || api.held(),
        |it| it.as_ref() == Some(&before),
    )
    .await;
}

async fn an_attached_deny_comes_first_and_goes_last(stack: &Stack) {
    let team = stack.namespace("denies").await;
    let [api, held_back] = ["api", "held"].map(|name| Subject::new(stack, &team, name));
    let deleting = policy(&[statement("Allow", "s3:DeleteObject", "data")]);
    admitted(&held_back, &with_policy(&held_back, deleting)).await;
    let rules = json!([{"actions": ["s3:DeleteObject"]}, {"actions": ["s3:*"], "resources": ["arn:aws:s3:::data/secret/*"]}]);
    let ban =
        json!({"namespaceSelector": only_in(&team), "applyDefaults": false, "forbidden": rules});
    stack.apply(own("IamGuardrail", "ban", ban)).await.unwrap();
    held_back.state("PolicyNotAllowed").await;
    let role = with_policy(&api, reading(&["data"]));
    stack
        .refuses_in(&team, role.clone())
        .await
        .mentions("data/secret/");

    let denied = [statement("Deny", "s3:*", "data/secret")];
    let is_deny =
        |call: &Call| call.action == "PutRolePolicy" && call.param("PolicyName") == DENIES;
    let failing = stack
        .iam_proxy()
        .on(is_deny)
        .then(Fault::aws(400, "LimitExceeded", "no room"));
    let lock = json!({"namespaceSelector": only_in(&team), "applyDefaults": false, "attachedDenies": denied});
    stack
        .apply(own("IamGuardrail", "lock", lock))
        .await
        .unwrap();
    eventually("the role to be admitted", || stack.apply_in(&team, &role)).await;
    api.says("no room").await;
    assert!(api.held().await.unwrap().inline.is_empty());
    metric_until(stack, NOT_RESTRICTED, 1.0).await;
    let plan = command(stack, &["plan"]).await;
    let planned = plan["roles"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["namespace"] == *team);
    assert_eq!(
        planned
            .filter(|it| it["changes"][0].to_string().contains(DENIES))
            .count(),
        2,
        "{plan:#}"
    );

    failing.lift();
    let has_deny = |held: &Held| held.inline.get(DENIES) == Some(&policy(&denied));
    for subject in [&api, &held_back] {
        subject
            .held_until(|it| has_deny(it) && it.inline.len() == 2)
            .await;
        subject.put_policy(DENIES, &allowing("s3:*")).await;
        subject.held_until(has_deny).await;
    }
    metric_until(stack, NOT_RESTRICTED, 0.0).await;

    stack.delete("IamGuardrail", "", "lock").await;
    api.state("PolicyNotAllowed").await;
    stays(
        "the Deny",
        Duration::from_secs(4),
        || api.held(),
        |it| it.as_ref().is_some_and(has_deny),
    )
    .await;
    stack.iam_proxy().forget();
    api.ready(with_policy(&api, reading(&["data/open"]))).await;
    assert_eq!(api.writes(), ["PutRolePolicy", "DeleteRolePolicy"]);
    assert!(has_deny(&held_back.held().await.unwrap()));
}

async fn a_changed_label_judges_roles_again(stack: &Stack) {
    let team = stack
        .labelled_namespace("labels", json!({"team": "blue"}))
        .await;
    let (api, bucket) = (Subject::new(stack, &team, "api"), format!("blue.{ACCOUNT}"));
    admitted(&api, &with_policy(&api, reading(&[&bucket]))).await;
    let allowed = command(stack, &["allowed", &team]).await;
    assert_eq!(
        allowed["guardrails"][0]["ceiling"]["Statement"][1],
        statement("Allow", "s3:GetObject", &bucket)
    );
    for (label, state) in [
        (json!("red"), "PolicyNotAllowed"),
        (json!("blue"), "Ready"),
        (json!(null), "PolicyNotAllowed"),
    ] {
        let labels = json!({"metadata": {"labels": {"team": label}}});
        stack.patch("Namespace", "", &team, labels).await.unwrap();
        api.state(state).await;
    }
}

async fn without_rbac_or_the_crd_there_are_no_exemptions(stack: &Stack) {
    let api = Subject::fresh(stack, "upgrade").await;
    stack.apply(lake(&api.namespace)).await.unwrap();
    let role = stack.get("ClusterRole", "", "portreeve").await.unwrap();
    let mut older = role["rules"].as_array().unwrap().clone();
    older.retain(|rule| !rule["resources"].to_string().contains("iamexemptions"));
    stack
        .patch("ClusterRole", "", "portreeve", json!({"rules": older}))
        .await
        .unwrap();
    stack.server.restart().await;
    admitted(&api, &with_policy(&api, reading(&["data"]))).await;
    let exempt = with_policy(&api, reading(&["lake"]));
    stack
        .refuses_in(&api.namespace, exempt.clone())
        .await
        .mentions("lake");
    assert!(stack.server.logs().contains("apply this release's RBAC"));

    stack
        .patch(
            "ClusterRole",
            "",
            "portreeve",
            json!({"rules": role["rules"]}),
        )
        .await
        .unwrap();
    admitted(&api, &exempt).await;
    stack
        .delete(
            "CustomResourceDefinition",
            "",
            "iamexemptions.portreeve.dev",
        )
        .await;
    api.state("PolicyNotAllowed").await;
    stack.server.restart().await;
    admitted(&api, &with_policy(&api, reading(&["data"]))).await;
}
