//! The policy that `portreeve credentials` prints is enough, and holds nothing to spare.
//!
//! moto enforces actions but neither the names of new roles nor conditions. So it gets the policy's
//! actions on `*`, and the recorded calls are then judged here against the policy as printed.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    IAMROLE, aws_config, guardrail, managed_policy, new_key, ready, reported, role, role_says,
};
use crate::support::{
    ACCOUNT, Fault, ISSUER, Stack,
    authorising::{Request, actions, allowed_actions, allows},
    is_observed, portreeve, run,
};

const TAGS: &str = "iammanager.keikoproj.io/tags";

fn settings() -> Value {
    aws_config(json!({
        "tags": {"cost-center": "platform"},
        "roles": {
            "namePattern": "k8s-{{namespace}}-{{name}}",
            "permissionsBoundary": "limit",
            "managedPolicies": ["shared"],
            "prune": true,
        },
    }))
}

fn iam_manager_config() -> Value {
    json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {
            "name": "iam-manager-iamroles-v1alpha1-configmap", "namespace": "iam-manager-system",
        },
        "data": {"iam.irsa.enabled": "true", "k8s.cluster.oidc.issuer.url": ISSUER},
    })
}

#[tokio::test]
async fn the_printed_policy_allows_a_roles_whole_life_and_no_other_action() {
    let mut print = portreeve();
    print.args([
        "credentials",
        "--cluster-name",
        "test",
        "--account",
        ACCOUNT,
        "-",
    ]);
    let inputs = format!("{}\n---\n{}", settings(), iam_manager_config());
    let policy: Value = serde_json::from_str(&run(&mut print, &inputs).await.success()).unwrap();

    let namespace = json!({"name": "iam-manager-system"});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": namespace});
    let builder = Stack::builder().features("iam").moto();
    let builder = builder.existing(json!([namespace, iam_manager_config()]));
    let builder = builder
        .manifests_args(&["--iam-manager-config"])
        .args(&["--iam-manager-config"]);
    let stack = &builder.install().await;
    crate::iam::remove_oidc_provider(stack).await;
    act_as_a_user_with_only(stack, &actions(&policy)).await;
    stack.serve().await;
    stack.apply(json!([settings(), guardrail()])).await.unwrap();
    reported(stack, "Ready", "Connected", "").await;
    stack
        .wait_until("IamGuardrail", "", "s3", is_observed)
        .await;
    let team = stack.namespace("shop").await;
    let name = format!("k8s-{team}-api");
    let denied = Arc::new(Mutex::new(Vec::new()));
    let noted = denied.clone();
    // The SDK cannot read moto's refusals, so Portreeve's own log would not name them.
    stack
        .iam_proxy()
        .on(|_| true)
        .then(Fault::edit_reply(move |call, reply| {
            noted
                .lock()
                .extend(reply.contains("AccessDenied").then(|| call.action.clone()));
            reply
        }));
    live_a_whole_life(stack, &team, &name).await;

    let called = allowed_actions(&policy, &stack.iam_proxy().calls());
    assert_eq!(called, actions(&policy));
    assert_eq!(denied.lock().as_slice(), [""; 0]);
    the_policy_stops_at_portreeves_own_roles(&policy, &name);
}

async fn act_as_a_user_with_only(stack: &Stack, actions: &BTreeSet<String>) {
    for name in ["limit", "shared"] {
        managed_policy(stack, name).await;
    }
    let widened = json!({"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Action": actions, "Resource": "*"},
    ]});
    stack
        .iam()
        .create_user()
        .user_name("portreeve")
        .send()
        .await
        .unwrap();
    let put = stack
        .iam()
        .put_user_policy()
        .user_name("portreeve")
        .policy_name("own");
    put.policy_document(widened.to_string())
        .send()
        .await
        .unwrap();
    let key = new_key(stack, "portreeve").await;
    stack
        .server
        .env("AWS_ACCESS_KEY_ID", key.id)
        .env("AWS_SECRET_ACCESS_KEY", key.secret);
    stack.moto().enforce(true).await;
    assert!(
        stack.iam().list_roles().send().await.is_err(),
        "moto is not enforcing"
    );
}

/// Does something to IAM by hand. Portreeve is stopped, so that all its own calls are checked.
async fn behind_its_back(stack: &Stack, act: impl Future<Output = ()>) {
    stack.server.terminate().await;
    stack.moto().enforce(false).await;
    act.await;
    stack.moto().enforce(true).await;
    stack.serve().await;
}

async fn live_a_whole_life(stack: &Stack, team: &str, name: &str) {
    let iam = stack.iam();
    let mut object = role("api", "s3:GetObject");
    object["metadata"]["annotations"][TAGS] = "team=shop;;tier=1".into();
    stack.apply_in(team, &object).await.unwrap();
    ready(stack, team, "api").await;

    behind_its_back(stack, async {
        iam.delete_role_permissions_boundary()
            .role_name(name)
            .send()
            .await
            .unwrap();
        iam.update_role()
            .role_name(name)
            .description("mine now")
            .send()
            .await
            .unwrap();
        let extra = managed_policy(stack, "extra").await;
        iam.attach_role_policy()
            .role_name(name)
            .policy_arn(extra)
            .send()
            .await
            .unwrap();
        iam.create_instance_profile()
            .instance_profile_name("nodes")
            .send()
            .await
            .unwrap();
        let add = iam
            .add_role_to_instance_profile()
            .instance_profile_name("nodes");
        add.role_name(name).send().await.unwrap();
    })
    .await;
    let mut object = role("api", "s3:PutObject");
    object["metadata"]["annotations"] =
        json!({TAGS: "team=store", "iam.amazonaws.com/irsa-service-account": "other"});
    stack.apply_in(team, &object).await.unwrap();
    ready(stack, team, "api").await;

    stack.delete(IAMROLE, team, "api").await;
    role_says(stack, team, "api", "nodes").await;
    behind_its_back(stack, async {
        let remove = iam
            .remove_role_from_instance_profile()
            .instance_profile_name("nodes");
        remove.role_name(name).send().await.unwrap();
    })
    .await;
    stack.gone(IAMROLE, team, "api").await;
    stack.moto().enforce(false).await;
    assert_eq!(stack.moto().role_names().await, [""; 0]);
}

fn the_policy_stops_at_portreeves_own_roles(policy: &Value, own: &str) {
    let policy_arn = |name| format!("arn:aws:iam::{ACCOUNT}:policy/{name}");
    let (limit, other) = (policy_arn("limit"), policy_arn("other"));
    let marked = ("aws:ResourceTag/managedBy", "iam-manager");
    let marking = ("aws:RequestTag/managedBy", "iam-manager");
    let bounded = ("iam:PermissionsBoundary", limit.as_str());
    for (action, role, context) in [
        ("GetRole", "admin", vec![]),
        ("CreateRole", "admin", vec![marking, bounded]),
        ("CreateRole", own, vec![marking]),
        ("CreateRole", own, vec![bounded]),
        ("DeleteRole", own, vec![bounded]),
        ("PutRolePolicy", own, vec![marked]),
        (
            "PutRolePermissionsBoundary",
            own,
            vec![marked, ("iam:PermissionsBoundary", &other)],
        ),
        (
            "AttachRolePolicy",
            own,
            vec![marked, bounded, ("iam:PolicyARN", &other)],
        ),
    ] {
        let request = Request {
            action: format!("iam:{action}"),
            resource: format!("arn:aws:iam::{ACCOUNT}:role/{role}"),
            context: context
                .iter()
                .map(|&(key, value)| (key.into(), value.into()))
                .collect(),
        };
        assert!(!allows(policy, &request), "{request:#?} is allowed");
    }
}
