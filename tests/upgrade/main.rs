//! What `scripts/upgrade-check` runs: the last release, then today's build on what it stored.
#![cfg(test)]

#[path = "../e2e/support/mod.rs"]
mod support;

use std::{collections::BTreeMap, fs, path::Path};

use serde_json::{Value, json};
use support::{
    ACCOUNT, CLUSTER, Manifest, NAMESPACE, Stack, condition, eventually, portreeve, program, run,
    stand_in_crd, until,
};

const PLATFORM: &str = include_str!("platform.yaml");
const TEAMS: &str = include_str!("teams.yaml");
const CONFIG_KINDS: [&str; 5] = [
    "AwsConfig",
    "AuditConfig",
    "IamGuardrail",
    "ExceptionGuardrail",
    "PolicyBypass",
];

#[tokio::main]
async fn main() {
    let released = std::env::var_os("PORTREEVE_RELEASED").expect("run scripts/upgrade-check");
    let (released, todays) = (Path::new(&released), portreeve());
    let todays = Path::new(todays.get_program());
    assert!(
        fs::read(released).unwrap() != fs::read(todays).unwrap(),
        "the release and today's build are the same program"
    );

    println!("Running the release");
    let stack = &start_the_release(released).await;
    stack.apply(PLATFORM).await.unwrap();
    // A role that is made before the settings are seen would still need a write.
    let is_ready = |it: &Value| condition(it, "Ready")["status"] == "True";
    (stack.wait_until("AwsConfig", NAMESPACE, "default", is_ready)).await;
    for object in TEAMS.objects() {
        eventually("the release to admit", || stack.apply(&object)).await;
    }
    let roles = all_is_ready(stack).await;
    assert!(stack.iam_proxy().writes().len() >= roles.len());
    let before = what_must_stay(stack).await;
    stack.server.terminate().await;

    stack.moto().enforce(true).await;
    let refused = stack.iam().list_roles().send().await;
    assert!(refused.is_err(), "moto is not enforcing");
    stack.server.program(todays).args(&["--resync=3s"]);

    println!("Running today's build under the released CRDs and RBAC");
    run_todays_build(stack, &roles, &before).await;
    println!("Running today's build under its own");
    stack.plane.install(&[""; 0]).await;
    run_todays_build(stack, &roles, &before).await;
    println!(
        "{} roles are Ready, with no IAM write and the same CA.",
        roles.len()
    );
}

async fn start_the_release(released: &Path) -> Stack {
    let kyverno = json!([
        stand_in_crd("kyverno.io", "ClusterPolicy", "Cluster"),
        support::repository("tests/e2e/explain/exceptions-crd.yaml").objects()[0],
    ]);
    let builder = Stack::builder().moto().existing(kyverno);
    let stack = builder.account_only().install().await;
    stack.plane.install_with(program(released), &[""; 0]).await;

    let mut print = program(released);
    print.args([
        "credentials",
        "--cluster-name",
        CLUSTER,
        "--account",
        ACCOUNT,
        "-",
    ]);
    let policy = run(&mut print, &format!("{PLATFORM}---\n{TEAMS}")).await;
    let (iam, user) = (stack.iam(), "portreeve");
    iam.create_user().user_name(user).send().await.unwrap();
    let put = iam.put_user_policy().user_name(user).policy_name("own");
    put.policy_document(policy.success()).send().await.unwrap();
    let key = iam.create_access_key().user_name(user).send().await;
    let key = key.unwrap().access_key.unwrap();
    for name in ["team-boundary", "team-baseline"] {
        let statement = json!({"Effect": "Allow", "Action": "s3:GetObject", "Resource": "*"});
        let document = json!({"Version": "2012-10-17", "Statement": [statement]});
        let create = iam.create_policy().policy_name(name);
        let create = create.policy_document(document.to_string());
        create.send().await.unwrap();
    }

    let server = stack.server.program(released);
    server.env("AWS_ACCESS_KEY_ID", key.access_key_id);
    server.env("AWS_SECRET_ACCESS_KEY", key.secret_access_key);
    stack.serve().await;
    stack
}

async fn run_todays_build(stack: &Stack, roles: &[String], before: &Value) {
    let iam = stack.iam_proxy();
    iam.forget();
    stack.serve().await;
    // A status may be the release's. A role that is read again has been through a whole sync.
    let unread = || async {
        let calls = iam.calls();
        let reads = calls.iter().filter(|call| call.action == "GetRolePolicy");
        let reads: Vec<_> = reads.map(|call| call.param("RoleName")).collect();
        let is_unread = |role: &&String| reads.iter().filter(|name| **name == *role).count() < 2;
        roles.iter().filter(is_unread).collect::<Vec<_>>()
    };
    until("each role to be read twice", unread, Vec::is_empty).await;
    let writes = || {
        let writes = iam.writes().into_iter();
        writes.map(|call| call.params).collect::<Vec<_>>()
    };
    assert_eq!(writes(), [], "today's build wrote to IAM");
    assert_eq!(all_is_ready(stack).await, roles);
    let changes = json_patch::diff(before, &what_must_stay(stack).await);
    assert_eq!(changes.to_string(), "[]");
    for object in [PLATFORM.objects(), TEAMS.objects()].concat() {
        // An update that changes nothing would skip the webhook.
        let mut edited = object;
        edited["metadata"]["annotations"]["example.com/edited"] = "true".into();
        stack.dry_run(edited).await.unwrap();
    }
    stack.server.terminate().await;
    assert_eq!(writes(), [], "today's build wrote to IAM");
}

/// Waits for every Iamrole and every one of Portreeve's own objects. Returns the roles' names.
async fn all_is_ready(stack: &Stack) -> Vec<String> {
    let mut roles = Vec::new();
    for object in [PLATFORM.objects(), TEAMS.objects()].concat() {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let kind = text("/kind").unwrap();
        let conditions: &[_] = match kind {
            "Iamrole" => &["Ready", "Synced"],
            "IamGuardrail" | "ExceptionGuardrail" => &["Ready", "Compliant"],
            _ if CONFIG_KINDS.contains(&kind) => &["Ready"],
            _ => continue,
        };
        let holds = |it: &Value| {
            conditions
                .iter()
                .all(|c| condition(it, c)["status"] == "True")
        };
        let namespace = text("/metadata/namespace").unwrap_or_default();
        let name = text("/metadata/name").unwrap();
        let stored = stack.wait_until(kind, namespace, name, holds).await;
        if kind == "Iamrole" {
            assert_eq!(stored["status"]["state"], "Ready");
            roles.push(stored["status"]["roleName"].as_str().unwrap().to_owned());
        }
    }
    roles
}

async fn what_must_stay(stack: &Stack) -> Value {
    let bundles = "/webhooks/0/clientConfig/caBundle";
    let parts: [(_, &[_]); 6] = [
        ("Iamrole", &["/spec", "/status/roleARN", "/status/roleID"]),
        ("ServiceAccount", &["/metadata/annotations"]),
        ("PolicyException", &["/metadata/uid", "/spec"]),
        ("Secret", &["/data/ca.crt", "/data/tls.crt"]),
        ("MutatingWebhookConfiguration", &[bundles]),
        ("ValidatingWebhookConfiguration", &[bundles]),
    ];
    let mut kept = BTreeMap::new();
    for (kind, pointers) in parts {
        let mut objects = stack.list(kind, "").await;
        objects.retain(|it| kind != "ServiceAccount" || it["metadata"]["namespace"] != NAMESPACE);
        assert!(!objects.is_empty(), "there is no {kind}");
        for object in objects {
            let (namespace, name) = (
                &object["metadata"]["namespace"],
                &object["metadata"]["name"],
            );
            for pointer in pointers {
                let what = format!("{kind} {namespace} {name} {pointer}");
                let value = object.pointer(pointer).expect(&what).clone();
                kept.insert(what, value);
            }
        }
    }
    json!(kept)
}
