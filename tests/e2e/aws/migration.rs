//! docs/migration.md, followed from iam-manager to Portreeve and back.
//!
//! iam-manager's own binary is not run: the test leaves what it would have left, and renews its Lease.

use serde_json::{Value, json};

use super::{
    IAMROLE,
    guide::{attempt, follow},
    managed_policy,
    plan::writes,
    ready, role_says,
};
use crate::support::{ACCOUNT, Manifest, NAMESPACE, Port, Stack, eventually, test_data};

const CRD: &str = "iamroles.iammanager.keikoproj.io";
const HOME: &str = "iam-manager-system";
const LEASE: &str = "controller-leader-election-helper";
const CONTROLLER: &str = "iam-manager-controller-manager";
const VALIDATING: &str = "iam-manager-validating-webhook-configuration";
const FINALIZER: &str = "iamrole.finalizers.iammanager.keikoproj.io";

#[tokio::test]
async fn the_guide_leads_to_portreeve_and_back() {
    there_and_back(stand_in_crd()).await;
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn the_guide_leads_there_and_back_with_iam_managers_own_crd() {
    there_and_back(test_data("iam-manager/crd.yaml").objects().remove(0)).await;
}

async fn there_and_back(crd: Value) {
    let stack = &Stack::builder().moto().account_only().install().await;
    let role_id = run_iam_manager(stack, &crd).await;

    let preview = follow(stack, "Preview").await;
    for line in [
        "adopt   shop/api (role k8s-api)\n  TagRole\n",
        "keeps by-hand",
        "iam-manager is running",
    ] {
        assert!(preview.contains(line), "no {line:?} in:\n{preview}");
    }
    follow(stack, "Swap").await;
    stack
        .server
        .without_env("PORTREEVE_CLUSTER_NAME")
        .args(&["--iam-manager-config", "--features=iam"]);
    stack.serve().await;
    role_says(stack, "shop", "api", "iam-manager is running").await;
    assert_eq!(
        writes(stack),
        [].into(),
        "nothing is written while the Lease is live"
    );

    hold_lease(stack, 1).await;
    stack.event(IAMROLE, "shop", "api", "Ready").await;
    assert_eq!(ready(stack, "shop", "api").await["roleID"], role_id);
    assert_eq!(
        writes(stack),
        [("k8s-api".into(), vec!["TagRole".into()])].into()
    );

    let mut newer = iamrole("newer");
    let statement = &mut newer["spec"]["PolicyDocument"]["Statement"][0];
    statement["Condition"] = json!({"Bool": {"aws:SecureTransport": "true"}});
    statement["Action"] = "s3:GetObject".into();
    stack.apply(newer).await.unwrap();
    ready(stack, "shop", "newer").await;
    let check = attempt(stack, "Find what would widen").await.stdout;
    for line in [
        "widens     shop/newer: spec.PolicyDocument.Statement[0].Condition",
        "unreadable shop/newer: spec.PolicyDocument.Statement[0].Action",
    ] {
        assert!(check.contains(line), "no {line:?} in:\n{check}");
    }
    stack.apply(iamrole("newer")).await.unwrap();
    ready(stack, "shop", "newer").await;
    assert!(
        !follow(stack, "Find what would widen")
            .await
            .contains("went back")
    );

    stack.iam_proxy().forget();
    stack
        .apply(deployment(NAMESPACE, "portreeve"))
        .await
        .unwrap();
    stack.server.terminate().await;
    follow(stack, "Swap back").await;
    iam_manager_finds_everything_as_it_would_have_left_it(stack, &crd, &role_id).await;
}

async fn iam_manager_finds_everything_as_it_would_have_left_it(
    stack: &Stack,
    crd: &Value,
    id: &str,
) {
    let restored = stack
        .get("CustomResourceDefinition", "", CRD)
        .await
        .unwrap();
    assert_eq!(restored["spec"]["versions"], crd["spec"]["versions"]);
    let webhooks = stack.list("ValidatingWebhookConfiguration", "").await;
    assert_eq!(
        Vec::from_iter(webhooks.iter().map(|it| &it["metadata"]["name"])),
        [VALIDATING]
    );
    for (namespace, name, replicas) in [(HOME, CONTROLLER, 1), (NAMESPACE, "portreeve", 0)] {
        stack
            .wait_for("Deployment", namespace, name, "/spec/replicas", replicas)
            .await;
    }
    for name in ["api", "newer"] {
        let object = stack.get(IAMROLE, "shop", name).await.unwrap();
        assert_eq!(object["spec"], iamrole(name)["spec"]);
        assert_eq!(object["metadata"]["finalizers"], json!([FINALIZER]));
        assert_eq!(
            [&object["status"]["state"], &object["status"]["roleName"]],
            ["Ready", &format!("k8s-{name}")]
        );
        let role = stack
            .iam()
            .get_role()
            .role_name(format!("k8s-{name}"))
            .send()
            .await;
        let role = role.unwrap().role.unwrap();
        assert_eq!(role.role_id == id, name == "api");
        for (key, value) in TAGS {
            assert!(
                role.tags()
                    .iter()
                    .any(|tag| tag.key == key && tag.value == value),
                "{role:?}"
            );
        }
    }
    assert_eq!(writes(stack), [].into());
}

const TAGS: [(&str, &str); 3] = [
    ("managedBy", "iam-manager"),
    ("Namespace", "shop"),
    ("Cluster", "demo"),
];

fn trust() -> Value {
    json!({"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": "lambda.amazonaws.com"}},
    ]})
}

fn iamrole(name: &str) -> Value {
    let mut role = super::role(name, "s3:GetObject");
    role["metadata"] = json!({"name": name, "namespace": "shop"});
    role["spec"]["AssumeRolePolicyDocument"] = trust();
    role
}

/// Leaves an install of iam-manager with one Ready role, and returns the role's ID.
async fn run_iam_manager(stack: &Stack, crd: &Value) -> String {
    let (iam, mut api) = (stack.iam(), iamrole("api"));
    let policy = api["spec"]["PolicyDocument"].to_string();
    let create = (iam
        .create_role()
        .role_name("k8s-api")
        .max_session_duration(43200))
    .description("#DO NOT DELETE#. Managed by iam-manager")
    .permissions_boundary(managed_policy(stack, "limit").await)
    .assume_role_policy_document(trust().to_string());
    let role = create.send().await.unwrap().role.unwrap();
    for (key, value) in TAGS {
        let tag = aws_sdk_iam::types::Tag::builder()
            .key(key)
            .value(value)
            .build()
            .unwrap();
        iam.tag_role()
            .role_name("k8s-api")
            .tags(tag)
            .send()
            .await
            .unwrap();
    }
    for name in ["custom", "by-hand"] {
        let put = iam.put_role_policy().role_name("k8s-api").policy_name(name);
        put.policy_document(&policy).send().await.unwrap();
    }

    let namespace =
        |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let config = json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"name": "iam-manager-iamroles-v1alpha1-configmap", "namespace": HOME},
        "data": {
            "aws.accountId": ACCOUNT, "k8s.cluster.name": "demo",
            "iam.policy.action.prefix.whitelist": "s3:", "iam.policy.resource.blacklist": "kops",
            "iam.role.max.limit.per.namespace": "5", "iam.managed.permission.boundary.policy": "limit",
        },
    });
    let install = json!([
        crd,
        namespace(HOME),
        namespace("shop"),
        config,
        deployment(HOME, CONTROLLER)
    ]);
    stack.apply(install).await.unwrap();
    api["metadata"]["finalizers"] = json!([FINALIZER]);
    eventually("the CRD to be served", || stack.apply(&api)).await;
    let status = json!({"status": {
        "state": "Ready", "retryCount": 0,
        "roleName": role.role_name, "roleARN": role.arn, "roleID": role.role_id,
    }});
    stack
        .patch(IAMROLE, "shop", "api/status", status)
        .await
        .unwrap();
    stack
        .apply(json!([webhooks("Mutating"), webhooks("Validating")]))
        .await
        .unwrap();
    hold_lease(stack, 3600).await;
    role.role_id
}

async fn hold_lease(stack: &Stack, seconds: u32) {
    let now = jiff::Timestamp::now().strftime("%FT%T%.6fZ").to_string();
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"name": LEASE, "namespace": HOME},
        "spec": {"holderIdentity": "iam-manager", "leaseDurationSeconds": seconds, "renewTime": now},
    });
    stack.apply(lease).await.unwrap();
}

/// They fail closed, and nothing answers them.
fn webhooks(kind: &str) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": format!("{kind}WebhookConfiguration"),
        "metadata": {"name": format!("iam-manager-{}-webhook-configuration", kind.to_lowercase())},
        "webhooks": [{
            "name": "iamrole.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": format!("https://{}/", Port::closed())},
            "rules": [{
                "apiGroups": ["iammanager.keikoproj.io"], "apiVersions": ["v1alpha1"],
                "operations": ["CREATE", "UPDATE"], "resources": ["iamroles"],
            }],
        }],
    })
}

fn deployment(namespace: &str, name: &str) -> Value {
    let labels = json!({"app": name});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": namespace},
        "spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": {
            "metadata": {"labels": labels}, "spec": {"containers": [{"name": name, "image": name}]},
        }},
    })
}

/// As narrow as iam-manager's where it matters here: a policy has no `Condition`.
fn stand_in_crd() -> Value {
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let list = |items: Value| json!({"type": "array", "items": items});
    let text = json!({"type": "string"});
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let statement =
        json!({"Effect": text, "Action": list(text.clone()), "Resource": list(text.clone())});
    let policy = object(json!({"Version": text, "Statement": list(object(statement))}));
    let spec = object(json!({"PolicyDocument": policy, "AssumeRolePolicyDocument": anything}));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": CRD},
        "spec": {
            "group": "iammanager.keikoproj.io", "scope": "Namespaced",
            "names": {"kind": "Iamrole", "plural": "iamroles"},
            "versions": [{
                "name": "v1alpha1", "served": true, "storage": true, "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": object(json!({"spec": spec, "status": anything}))},
            }],
        },
    })
}
