//! How long a change waits just after a restart, in an empty account and in a full one.
//!
//! ```text
//! cargo bench --bench sync            2,000 roles
//! cargo bench --bench sync -- 200     another number
//! ```

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "a panic is how a benchmark fails"
)]

#[path = "../../tests/e2e/support/mod.rs"]
mod support;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use aws_sdk_iam::types::{EntityType, Tag};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use support::{CLUSTER, Call, Fault, Stack, eventually};

const ROLES: usize = 2_000;
const NAMESPACES: usize = 100;
const CALLS_PER_CHECK: usize = 4;

/// moto fails a call that looks for a role while another creates one.
static IN_MOTO: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// Every IAM call, with the time at which it reached the proxy.
type Log = Arc<Mutex<Vec<(Instant, Call)>>>;

#[tokio::main]
async fn main() {
    let roles = std::env::args().find_map(|arg| arg.parse().ok());
    let roles = roles.unwrap_or(ROLES);
    let stack = Stack::builder().features("iam").moto().install().await;
    // Objects are then stored with no replica up, and the set-up needs no admission.
    stack.plane.remove_webhooks().await;
    let guardrail = json!({"apiVersion": "portreeve.dev/v1alpha1", "kind": "IamGuardrail",
        "metadata": {"name": "teams"},
        "spec": {"ceiling": policy("{{namespace}}/*"), "trust": {"services": ["lambda.amazonaws.com"]}}});
    eventually("the webhooks to go", || stack.apply(&guardrail)).await;
    let mut namespaces = Vec::new();
    for _ in 0..NAMESPACES.min(roles.max(1)) {
        namespaces.push(stack.namespace("team").await);
    }
    let log = Log::default();
    let noted = log.clone();
    let note = move |call: &Call| {
        noted.lock().push((Instant::now(), call.clone()));
        false
    };
    stack.iam_proxy().on(note).then(Fault::Cut);

    let team = namespaces.last().unwrap();
    println!("At the default 10 IAM calls a second, from the leader's first read of the account:");
    measure(&stack, &log, team, 0).await;
    let store = |number: usize| store_role(&stack, &namespaces[number % namespaces.len()], number);
    stream::iter(0..roles).for_each_concurrent(8, store).await;
    measure(&stack, &log, team, roles).await;
}

async fn measure(stack: &Stack, log: &Log, team: &str, roles: usize) {
    let started = Instant::now();
    let list = stack.iam().get_account_authorization_details();
    list.filter(EntityType::Role).send().await.unwrap();
    let listing = started.elapsed();

    // By name, it is the last of its namespace.
    let name = format!("z-new-{roles}");
    let role_name = format!("k8s-{CLUSTER}.{team}.{name}");
    let mut object = iamrole(team, &name);
    object["metadata"]["annotations"] = json!({"iam.amazonaws.com/irsa-service-account": name});
    eventually("the webhooks to go", || stack.create(&object)).await;
    log.lock().clear();
    stack.server.start().await;
    let reached = |action: &'static str, after: Instant| {
        let role_name = &role_name;
        eventually(action, move || async move {
            let is_it = |call: &Call| {
                call.action == action && ["", role_name].contains(&call.param("RoleName"))
            };
            let log = log.lock();
            let found = log.iter().find(|(at, call)| *at > after && is_it(call));
            found.map(|(at, _)| *at).ok_or("no such call")
        })
    };
    let first_read = reached("GetAccountAuthorizationDetails", started).await;
    let new_role = reached("PutRolePolicy", first_read).await - first_read;
    stack
        .wait_for("Iamrole", team, &name, "/status/state", "Ready")
        .await;

    let edited = Instant::now();
    object["spec"]["PolicyDocument"] = policy(&format!("{team}/public/*"));
    stack.apply(&object).await.unwrap();
    let edit = reached("PutRolePolicy", edited).await - edited;
    let peak = stack.server.memory("VmHWM");
    stack.server.terminate().await;

    let log = log.lock();
    let stored = log
        .iter()
        .filter(|(_, call)| call.param("RoleName").contains(".stored-"));
    assert!(
        !stored.clone().any(|(_, call)| call.is_write()),
        "a stored role was not in step"
    );
    let resync = Duration::from_millis(100) * (roles * CALLS_PER_CHECK) as u32;
    println!(
        "{roles:5} roles: a new role in {new_role:.2?} (moto alone lists them in {listing:.2?}), \
         then an edit in {edit:.2?}; {} checked meanwhile, of a resync of {resync:.0?}; peak \
         {peak:.0} MiB",
        stored.count() / CALLS_PER_CHECK
    );
}

fn policy(objects: &str) -> Value {
    json!({"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Action": "s3:GetObject", "Resource": format!("arn:aws:s3:::{objects}")}]})
}

fn trust() -> Value {
    json!({"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": "lambda.amazonaws.com"}}]})
}

fn iamrole(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "iammanager.keikoproj.io/v1alpha1", "kind": "Iamrole",
        "metadata": {"name": name, "namespace": namespace,
            "finalizers": ["iamrole.finalizers.iammanager.keikoproj.io"]},
        "spec": {"PolicyDocument": policy(&format!("{namespace}/*")), "AssumeRolePolicyDocument": trust()}})
}

/// An Iamrole and its role as a sync leaves them, in fewer calls than a sync makes.
async fn store_role(stack: &Stack, namespace: &str, number: usize) {
    let name = format!("stored-{number}");
    let (object, role_name) = (
        iamrole(namespace, &name),
        format!("k8s-{CLUSTER}.{namespace}.{name}"),
    );
    let tags = [
        ("managedBy", "iam-manager"),
        ("Namespace", namespace),
        ("Cluster", CLUSTER),
        ("portreeve.dev/cluster", CLUSTER),
        ("portreeve.dev/namespace", namespace),
        ("portreeve.dev/name", &name),
    ];
    let tags = tags.map(|(key, value)| Tag::builder().key(key).value(value).build().unwrap());
    let create = (stack.iam().create_role().role_name(&role_name))
        .description("Managed by Portreeve. Edit its Iamrole, not this role.")
        .max_session_duration(43_200)
        .assume_role_policy_document(trust().to_string())
        .set_tags(Some(tags.into()));
    let alone = IN_MOTO.lock().await;
    let role = create.send().await.unwrap().role.unwrap();
    let put = stack
        .iam()
        .put_role_policy()
        .role_name(&role_name)
        .policy_name("custom");
    let put = put.policy_document(object["spec"]["PolicyDocument"].to_string());
    put.send().await.unwrap();
    drop(alone);

    stack.create(object).await.unwrap();
    let status = json!({"status": {"state": "Ready", "retryCount": 0, "observedGeneration": 1,
        "roleName": role.role_name, "roleARN": role.arn, "roleID": role.role_id}});
    let path = format!("{name}/status");
    stack
        .patch("Iamrole", namespace, &path, status)
        .await
        .unwrap();
}
