//! `portreeve plan` writes nothing, and a sync then does exactly what it showed.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{IAMROLE, aws_config, guardrail, ready, role};
use crate::support::{Fault, Ran, Stack, eventually, run, until};

async fn plan(stack: &Stack, format: &str) -> Ran {
    let mut command = stack.server.command("plan");
    run(command.args(["--format", format]), "").await
}

/// Each Iamrole's action, and each role's calls.
fn summary(plan: &Value) -> (Vec<String>, BTreeMap<String, Vec<String>>) {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let (mut actions, mut calls) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for role in plan["roles"].as_array().unwrap() {
        actions.push(format!("{} {}", text(&role["action"]), text(&role["name"])));
        for change in role["changes"].as_array().unwrap() {
            calls
                .entry(text(&role["roleName"]))
                .or_default()
                .push(text(&change["call"]));
        }
    }
    (actions, calls)
}

/// The writes that reached IAM, by role.
pub fn writes(stack: &Stack) -> BTreeMap<String, Vec<String>> {
    let mut calls = BTreeMap::<_, Vec<_>>::new();
    for call in stack.iam_proxy().writes() {
        calls
            .entry(call.param("RoleName").to_owned())
            .or_default()
            .push(call.action);
    }
    calls
}

#[tokio::test]
async fn a_sync_does_exactly_what_the_plan_showed() {
    let stack = &Stack::builder().features("iam").moto().start().await;
    let team = &stack.namespace("shop").await;
    let named = |name| format!("k8s-test.{team}.{name}");
    stack.apply(guardrail()).await.unwrap();
    stack
        .wait_for("IamGuardrail", "", "s3", "/status/observedGeneration", 1)
        .await;
    for name in ["drifted", "edited", "going", "steady"] {
        stack
            .apply_in(team, role(name, "s3:GetObject"))
            .await
            .unwrap();
        ready(stack, team, name).await;
    }

    stack.server.terminate().await;
    stack.plane.remove_webhooks().await;
    let edits = json!([
        role("edited", "s3:PutObject"),
        role("greedy", "s3:PutObjectAcl"),
        role("new", "s3:GetObject"),
        role("taken", "s3:GetObject"),
    ]);
    eventually("the webhooks to go", || stack.apply_in(team, &edits)).await;
    stack.delete(IAMROLE, team, "going").await;
    let iam = stack.iam();
    let anyone = r#"{"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": "*"}}]}"#;
    let widen = iam.update_assume_role_policy().role_name(named("drifted"));
    widen.policy_document(anyone).send().await.unwrap();
    let foreign = iam.create_role().role_name(named("taken"));
    foreign
        .assume_role_policy_document(anyone)
        .send()
        .await
        .unwrap();

    stack.iam_proxy().forget();
    let writes_before = stack.plane.writes();
    let (text, json) = (plan(stack, "text").await, plan(stack, "json").await);
    assert_eq!((text.code, json.code), (Some(1), Some(1)), "{text:?}");
    assert_eq!(
        (writes(stack), stack.plane.writes()),
        (BTreeMap::new(), writes_before)
    );
    for lines in [
        "    - custom: Allow s3:GetObject on arn:aws:s3:::acme-data/*\n    + custom: Allow s3:PutObject on",
        "  UpdateAssumeRolePolicy\n    - trust: Allow sts:AssumeRole for AWS *\n    + trust: Allow",
        "  points the ServiceAccount new at the role\n",
        "was made by neither Portreeve nor iam-manager",
        ": 1 create, 2 change, 1 delete, 1 refuse, 1 foreign, 1 nothing. Nothing was written.",
    ] {
        assert!(
            text.stdout.contains(lines),
            "no {lines:?} in:\n{}",
            text.stdout
        );
    }
    let (actions, shown) = summary(&serde_json::from_str(&json.stdout).unwrap());
    let expected = "change drifted, change edited, delete going, refuse greedy, create new, \
                    nothing steady, foreign taken";
    assert_eq!(actions.join(", "), expected);

    stack.server.start().await;
    for (name, state) in [
        ("greedy", "PolicyNotAllowed"),
        ("taken", "RoleNameNotAvailable"),
    ] {
        stack
            .wait_for(IAMROLE, team, name, "/status/state", state)
            .await;
    }
    ready(stack, team, "edited").await;
    ready(stack, team, "new").await;
    stack.gone(IAMROLE, team, "going").await;
    let done = || async { writes(stack) };
    until("the writes that were shown", done, |done| *done == shown).await;
    let (_, left) = summary(&serde_json::from_str(&plan(stack, "json").await.stdout).unwrap());
    assert_eq!((left, writes(stack)), (BTreeMap::new(), shown));

    a_role_that_cannot_be_read_is_never_shown_as_missing(stack, named("steady")).await;
    two_iamroles_cannot_both_create_one_name(stack, team).await;
}

async fn a_role_that_cannot_be_read_is_never_shown_as_missing(stack: &Stack, name: String) {
    let reads = stack
        .iam_proxy()
        .on(move |call| call.param("RoleName") == name);
    let denied = reads.then(Fault::aws(403, "AccessDenied", "not for you"));
    let ran = plan(stack, "text").await;
    assert_eq!(ran.code, Some(2));
    assert!(
        ran.stdout.contains("unknown ") && ran.stdout.contains("not for you"),
        "{ran:?}"
    );
    assert!(
        ran.stderr.contains("IAM could not be read for 1 role"),
        "{ran:?}"
    );
    denied.lift();
}

async fn two_iamroles_cannot_both_create_one_name(stack: &Stack, team: &str) {
    stack.server.terminate().await;
    stack
        .apply(aws_config(
            json!({"roles": {"namePattern": "k8s-{{name}}"}}),
        ))
        .await
        .unwrap();
    for namespace in [team, &stack.namespace("web").await] {
        stack
            .apply_in(namespace, role("twin", "s3:GetObject"))
            .await
            .unwrap();
    }
    let (mut actions, _) =
        summary(&serde_json::from_str(&plan(stack, "json").await.stdout).unwrap());
    actions.retain(|action| action.ends_with("twin"));
    assert_eq!(actions, ["create twin", "foreign twin"]);
}
