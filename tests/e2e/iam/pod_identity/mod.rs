//! Pod Identity, managed policies and a guardrail's boundary, with moto and the stand-in for EKS.

mod associations;
mod crashes;
mod mishaps;
mod policies;

use std::collections::BTreeSet;

use serde_json::json;

use super::*;
use crate::support::{
    Fault, REGION,
    authorising::{Request, actions, allowed_actions, allows},
    condition, portreeve, run,
};

const PODS: &str = "portreeve.dev/pod-identity-service-accounts";
const EKS_CLUSTER: &str = "prod";
const CREATE: &str = "CreatePodIdentityAssociation";
const DELETE: &str = "DeletePodIdentityAssociation";

fn own(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "portreeve.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn settings() -> Value {
    let roles = json!({"namePattern": PATTERN, "permissionsBoundary": "cluster"});
    let mut config = own(
        "AwsConfig",
        "default",
        json!({"eksCluster": EKS_CLUSTER, "roles": roles}),
    );
    config["metadata"]["namespace"] = NAMESPACE.into();
    config
}

fn teams() -> Value {
    let mut teams = guardrail();
    teams["spec"]["managedPolicies"] = json!([policy_arn("shared-*")]);
    teams["spec"]["forbidden"] = json!([{"actions": ["s3:DeleteBucket"]}]);
    teams
}

async fn start_on_eks() -> Stack {
    let builder = Stack::builder().features("iam").eks();
    let stack = builder
        .args(&["--iam-rate=500", "--resync=1h"])
        .start()
        .await;
    for name in ["cluster", "shared-a", "shared-b"] {
        create_policy(&stack, name, &allowing("s3:*Object")).await;
    }
    put_in_force(&stack, teams()).await;
    put_in_force(&stack, settings()).await;
    stack
}

/// Applies one of the platform's objects, and waits until the leader has read it.
async fn put_in_force(stack: &Stack, object: Value) {
    stack.apply(&object).await.unwrap();
    let [kind, namespace, name] = [
        &object["kind"],
        &object["metadata"]["namespace"],
        &object["metadata"]["name"],
    ]
    .map(|it| it.as_str().unwrap_or_default());
    stack.wait_until(kind, namespace, name, is_observed).await;
}

/// A restart checks every role for drift.
async fn restart(stack: &Stack) {
    stack.server.terminate().await;
    stack.serve().await;
}

async fn plan(stack: &Stack, format: &str) -> String {
    let mut command = stack.server.command("plan");
    // Its calls are the user's, and stay out of the record of Portreeve's.
    command.env("AWS_ENDPOINT_URL", stack.eks().url());
    run(command.args(["--format", format]), "").await.stdout
}

impl Subject<'_> {
    fn arn(&self) -> String {
        format!("arn:aws:iam::{ACCOUNT}:role/{}", self.role)
    }

    fn with_pods(&self, names: &str) -> Value {
        annotated(self.object(), PODS, names)
    }

    fn associations(&self) -> Vec<Value> {
        self.stack.eks().associations(&self.namespace)
    }

    /// Picks out the calls about its role and its namespace's associations.
    fn is_any_call(&self) -> impl Fn(&Call) -> bool + Send + Sync + use<> {
        let (in_iam, in_eks) = (self.is_call(""), self.stack.eks().is_about(&self.namespace));
        move |call| in_iam(call) || in_eks(call)
    }

    fn all_calls(&self) -> Vec<Call> {
        let calls = self.stack.iam_proxy().calls().into_iter();
        calls.filter(self.is_any_call()).collect()
    }

    fn all_writes(&self) -> Vec<String> {
        let writes = self.all_calls().into_iter().filter(Call::is_write);
        writes.map(|it| it.action).collect()
    }

    /// Applies the object and waits until it is Ready. An edit of annotations changes no generation.
    async fn edited(&self, object: Value) -> Value {
        let before = self.until(|_| true).await["status"]["syncedHash"].take();
        self.apply(object).await;
        self.synced_since(&before).await
    }

    async fn synced_since(&self, hash: &Value) -> Value {
        let is_new = |it: &Value| {
            let status = &it["status"];
            status["state"] == "Ready"
                && status["syncedHash"].is_string()
                && status["syncedHash"] != *hash
        };
        self.until(is_new).await["status"].take()
    }
}

#[tokio::test]
async fn associations_and_managed_policies_live_a_whole_life_under_the_printed_policy() {
    let stack = &start_on_eks().await;
    a_role_without_the_new_fields_makes_no_call_to_eks(stack).await;
    associations::all(stack).await;
    let platform = policies::all(stack).await;

    let printed = async |objects: Value| -> Value {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        let mut print = portreeve();
        print.args([
            "credentials",
            "--cluster-name=test",
            "--account",
            ACCOUNT,
            "--region",
            REGION,
            "-",
        ]);
        serde_json::from_str(&run(&mut print, &list.to_string()).await.success()).unwrap()
    };
    let policy = printed(Value::from_iter(
        platform.into_iter().chain([settings(), teams()]),
    ))
    .await;
    let mut plain = settings();
    plain["spec"].as_object_mut().unwrap().remove("eksCluster");
    // `aws::permissions` shows that each of these is called.
    let usual = actions(&printed(json!([plain, guardrail()])).await);
    let called = allowed_actions(&policy, &stack.iam_proxy().calls());
    assert_eq!(&called - &usual, &actions(&policy) - &usual);
    assert_eq!((&called - &usual).len(), 8, "{called:#?}");
    the_policy_stops_at_this_cluster_and_these_policies(&policy);
}

async fn a_role_without_the_new_fields_makes_no_call_to_eks(stack: &Stack) {
    let api = Subject::fresh(stack, "plain").await;
    api.ready(api.with_irsa()).await;
    api.delete().await;
    let called = BTreeSet::from_iter(stack.iam_proxy().calls().iter().map(Call::permission));
    let is_new = |it: &&String| it.starts_with("eks:");
    assert!(called.contains("iam:DeleteRole"));
    assert_eq!(called.iter().find(is_new), None);
}

fn the_policy_stops_at_this_cluster_and_these_policies(policy: &Value) {
    let eks = |resource: &str| format!("arn:aws:eks:{REGION}:{ACCOUNT}:{resource}");
    let role = |name: &str| format!("arn:aws:iam::{ACCOUNT}:role/{name}");
    let (other, cluster) = (policy_arn("other"), policy_arn("cluster"));
    let marked = ("aws:ResourceTag/managedBy", "iam-manager");
    let marking = ("aws:RequestTag/managedBy", "iam-manager");
    let bounded = ("iam:PermissionsBoundary", cluster.as_str());
    let passed_to = |service| ("iam:PassedToService", service);
    for (action, resource, context) in [
        (
            "eks:CreatePodIdentityAssociation",
            eks("cluster/other"),
            vec![marking],
        ),
        (
            "eks:CreatePodIdentityAssociation",
            eks("cluster/prod"),
            vec![],
        ),
        (
            "eks:DeletePodIdentityAssociation",
            eks("podidentityassociation/prod/a-1"),
            vec![],
        ),
        (
            "eks:UpdatePodIdentityAssociation",
            eks("podidentityassociation/other/a-1"),
            vec![marked],
        ),
        (
            "iam:PassRole",
            role("admin"),
            vec![passed_to("pods.eks.amazonaws.com")],
        ),
        (
            "iam:PassRole",
            role("k8s-a-b"),
            vec![passed_to("ec2.amazonaws.com")],
        ),
        (
            "iam:AttachRolePolicy",
            role("k8s-a-b"),
            vec![marked, bounded, ("iam:PolicyARN", &other)],
        ),
        (
            "iam:PutRolePermissionsBoundary",
            role("k8s-a-b"),
            vec![marked, ("iam:PermissionsBoundary", &other)],
        ),
        ("iam:GetPolicy", other.clone(), vec![]),
    ] {
        let context = context
            .into_iter()
            .map(|(key, value)| (key.into(), value.into()));
        let request = Request {
            action: action.into(),
            resource,
            context: context.collect(),
        };
        assert!(!allows(policy, &request), "{request:#?} is allowed");
    }
}
