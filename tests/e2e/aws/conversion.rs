//! `Iamrole` `v1beta1`, through kubectl and the real API server.

use serde_json::{Value, json};

use super::{IAMROLE, guardrail, managed_policy, ready, role};
use crate::support::{ACCOUNT, NAMESPACE, Stack, eventually, until};

const CRD: &str = "iamroles.iammanager.keikoproj.io";
const BETA: &str = "iamroles.v1beta1.iammanager.keikoproj.io";
const ALPHA: &str = "iamroles.v1alpha1.iammanager.keikoproj.io";

fn respelled(name: &str, action: &str) -> Value {
    let trust = json!({"Version": "2012-10-17", "Statement": [{
        "Effect": "Deny", "Action": ["sts:TagSession"], "Principal": {"AWS": "*"},
    }]});
    let mut role = role(name, action);
    role["apiVersion"] = "iammanager.keikoproj.io/v1beta1".into();
    role["spec"] = json!({
        "policy": role["spec"]["PolicyDocument"], "trustPolicy": trust, "roleName": "chosen",
        "managedPolicyArns": [format!("arn:aws:iam::{ACCOUNT}:policy/shared")], "maxSessionDuration": 7200,
    });
    role
}

/// Retries, because the API server takes a moment to use a CRD's new versions or bundle.
async fn kubectl(stack: &Stack, team: &str, args: &[&str], stdin: &str) -> Value {
    let args = [args, &["--namespace", team, "--output", "json"]].concat();
    eventually("kubectl to succeed", || async {
        let ran = stack.plane.kubectl(&args, stdin).await;
        if ran.code == Some(0) {
            Ok(serde_json::from_str(&ran.stdout).unwrap())
        } else {
            Err(ran)
        }
    })
    .await
}

#[tokio::test]
async fn kubectl_reads_and_writes_both_versions_also_after_a_cold_start() {
    let builder = Stack::builder().features("iam").moto();
    let stack = &builder.manifests_args(&["--with-v1beta1"]).start().await;
    let team = &stack.namespace("shop").await;
    let mut guardrail = guardrail();
    guardrail["spec"]["managedPolicies"] = json!([managed_policy(stack, "shared").await]);
    stack.apply(guardrail).await.unwrap();
    stack
        .wait_for("IamGuardrail", "", "s3", "/status/observedGeneration", 1)
        .await;

    let (old, new) = (
        role("old", "s3:GetObject"),
        respelled("new", "s3:GetObject"),
    );
    for object in [&old, &new] {
        kubectl(
            stack,
            team,
            &["apply", "--server-side", "-f", "-"],
            &object.to_string(),
        )
        .await;
    }
    ready(stack, team, "old").await;
    ready(stack, team, "new").await;
    let read = kubectl(stack, team, &["get", BETA, "old"], "").await;
    assert_eq!(
        read["spec"],
        json!({"policy": old["spec"]["PolicyDocument"]})
    );
    assert_eq!(read["status"]["state"], "Ready");
    let stored = json!({
        "PolicyDocument": new["spec"]["policy"],
        "AssumeRolePolicyDocument": new["spec"]["trustPolicy"],
        "RoleName": "chosen",
        "ManagedPolicyArns": new["spec"]["managedPolicyArns"],
        "MaxSessionDuration": 7200,
    });
    assert_eq!(
        kubectl(stack, team, &["get", ALPHA, "new"], "").await["spec"],
        stored
    );
    assert_eq!(
        kubectl(stack, team, &["get", BETA, "new"], "").await["spec"],
        new["spec"]
    );
    stack
        .refuses_in(team, respelled("greedy", "s3:PutObjectAcl"))
        .await
        .mentions("s3:PutObjectAcl");

    a_cold_start_with_no_bundle_does_not_deadlock(stack, team).await;
    the_guide_stops_serving_v1beta1(stack, team).await;
}

async fn a_cold_start_with_no_bundle_does_not_deadlock(stack: &Stack, team: &str) {
    stack.server.terminate().await;
    stack.delete("Secret", NAMESPACE, "portreeve-certs").await;
    let wipe = |path| json!([{"op": "remove", "path": format!("{path}/clientConfig/caBundle")}]);
    let crd = "CustomResourceDefinition";
    stack
        .patch(crd, "", CRD, wipe("/spec/conversion/webhook"))
        .await
        .unwrap();
    for kind in [
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
    ] {
        stack
            .patch(kind, "", "portreeve", wipe("/webhooks/0"))
            .await
            .unwrap();
    }
    let listed = stack
        .plane
        .kubectl(
            &["get", BETA, "--all-namespaces", "--request-timeout=2s"],
            "",
        )
        .await;
    assert_ne!(
        listed.code,
        Some(0),
        "conversion should be down: {listed:?}"
    );

    stack.serve().await;
    let changed = respelled("new", "s3:PutObject").to_string();
    kubectl(
        stack,
        team,
        &["apply", "--server-side", "-f", "-"],
        &changed,
    )
    .await;
    let name = ready(stack, team, "new").await["roleName"].take();
    let policy = stack
        .iam()
        .get_role_policy()
        .role_name(name.as_str().unwrap());
    let policy = policy.policy_name("custom").send().await.unwrap();
    assert!(policy.policy_document.contains("PutObject"));
    assert_eq!(
        kubectl(stack, team, &["get", BETA], "").await["items"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

async fn the_guide_stops_serving_v1beta1(stack: &Stack, team: &str) {
    super::guide::follow(stack, "Stop serving v1beta1").await;
    stack.server.terminate().await;
    let refresh = || {
        stack.plane.kubectl(
            &["api-resources", "--api-group=iammanager.keikoproj.io"],
            "",
        )
    };
    until("kubectl to forget v1beta1", refresh, |ran| {
        ran.stdout.contains("v1alpha1")
    })
    .await;
    let listed = kubectl(stack, team, &["get", "iamroles"], "").await;
    assert_eq!(
        listed["items"][0]["apiVersion"],
        "iammanager.keikoproj.io/v1alpha1"
    );
    // Server-side apply is what fails while an object's managedFields still need converting.
    let mut labelled = role("new", "s3:PutObject");
    labelled["metadata"]["labels"] = json!({"back": "yes"});
    kubectl(
        stack,
        team,
        &["apply", "--server-side", "-f", "-"],
        &labelled.to_string(),
    )
    .await;
    assert!(stack.get(IAMROLE, team, "new").await.unwrap()["spec"]["PolicyDocument"].is_object());
}
