//! Iamroles, from `kubectl apply` to moto.
#![cfg(test)]

mod admission;
mod aws_faults;
mod crashes;
mod deletion;
mod drift;
mod examples;
mod exemptions;
mod others;
mod ownership;
mod platform;
mod pod_identity;
mod priority;
mod restoring;
mod trust;

use std::collections::BTreeMap;

use aws_sdk_iam::types::Tag;
use serde_json::{Value, json};

use crate::support::{
    ACCOUNT, Builder, Call, InUse, NAMESPACE, Shared, Stack, eventually, is_observed, until,
};

const CONFIG_MAP: &str = "iam-manager-iamroles-v1alpha1-configmap";
const FINALIZER: &str = "iamrole.finalizers.iammanager.keikoproj.io";
const IRSA: &str = "iam.amazonaws.com/irsa-service-account";
const TAGS: &str = "iammanager.keikoproj.io/tags";
const ROLE_ARN: &str = "eks.amazonaws.com/role-arn";
const LISTING: &str = "GetAccountAuthorizationDetails";
/// Gives the names that the ConfigMap's pattern gives.
const PATTERN: &str = "k8s-{{namespace}}-{{name}}";

static STACK: Shared = Shared::new();

/// One cluster for the tests that change nothing outside their own namespaces.
async fn stack() -> InUse {
    STACK.get(start(Stack::builder(), "3s")).await
}

async fn start(builder: Builder, resync: &str) -> Stack {
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "iam-manager-system"}});
    let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap",
    "metadata": {"name": CONFIG_MAP, "namespace": "iam-manager-system"},
    "data": {
        "iam.policy.action.prefix.whitelist": "s3:,sqs:",
        "iam.policy.resource.blacklist": "payroll",
        "iam.policy.s3.restricted.resource": "*",
        "iam.role.max.limit.per.namespace": "40",
        "iam.role.pattern": "k8s-{{ .ObjectMeta.Namespace }}-{{ .ObjectMeta.Name }}",
        "iam.managed.policies": "baseline",
        "iam.managed.permission.boundary.policy": "boundary",
        "iam.default.trust.policy": trusting(json!({"AWS": "{{.AccountID}}"})).to_string(),
        "k8s.cluster.name": "test",
    }});
    let builder = builder
        .features("iam")
        .moto()
        .existing(json!([namespace, config_map]));
    let stack = builder
        .args(&["--iam-manager-config", "--iam-rate=500", "--resync", resync])
        .install()
        .await;
    for name in ["baseline", "boundary", "extra"] {
        create_policy(&stack, name, &allowing("sqs:ListQueues")).await;
    }
    stack.serve().await;
    stack
}

/// A cluster of its own with a guardrail in place of the ConfigMap, and no resync.
async fn start_native() -> Stack {
    let builder = Stack::builder().features("iam").moto();
    let stack = builder.args(&["--iam-rate=500"]).start().await;
    stack.apply(guardrail()).await.unwrap();
    configure(&stack, json!({})).await;
    stack
        .wait_for("IamGuardrail", "", "teams", "/status/observedGeneration", 1)
        .await;
    stack
}

fn guardrail() -> Value {
    json!({"apiVersion": "portreeve.dev/v1alpha1", "kind": "IamGuardrail", "metadata": {"name": "teams"},
        "spec": {"ceiling": allowing("s3:*Object"), "tagKeys": ["team"], "allowRetainAndPause": true,
            "trust": {"services": ["lambda.amazonaws.com"],
                "federated": [{"provider": "ci.example.com", "subjects": ["repo:acme/*"]}]}}})
}

/// Sets `spec.roles` in AwsConfig, and waits until the leader has read it.
async fn configure(stack: &Stack, mut roles: Value) {
    if roles["namePattern"].is_null() {
        roles["namePattern"] = PATTERN.into();
    }
    let config = json!({"apiVersion": "portreeve.dev/v1alpha1", "kind": "AwsConfig",
        "metadata": {"name": "default", "namespace": NAMESPACE}, "spec": {"roles": roles}});
    stack.apply(config).await.unwrap();
    stack
        .wait_until("AwsConfig", NAMESPACE, "default", is_observed)
        .await;
}

async fn metric_until(stack: &Stack, name: &str, value: f64) {
    until(
        name,
        || stack.server.metric(name, &[]),
        |now| *now == Some(value),
    )
    .await;
}

/// Deletes the one that moto starts with.
pub async fn remove_oidc_provider(stack: &Stack) {
    let host = crate::support::ISSUER.trim_start_matches("https://");
    let arn = format!("arn:aws:iam::{ACCOUNT}:oidc-provider/{host}");
    let delete = stack.iam().delete_open_id_connect_provider();
    delete
        .open_id_connect_provider_arn(arn)
        .send()
        .await
        .unwrap();
}

fn allowing(action: &str) -> Value {
    json!({"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Action": [action], "Resource": ["arn:aws:s3:::data/*"]}]})
}

fn trusting(principal: Value) -> Value {
    json!({"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": principal}]})
}

fn iamrole(name: &str) -> Value {
    json!({"apiVersion": "iammanager.keikoproj.io/v1alpha1", "kind": "Iamrole",
        "metadata": {"name": name}, "spec": {"PolicyDocument": allowing("s3:GetObject")}})
}

fn annotated(mut object: Value, name: &str, value: &str) -> Value {
    object["metadata"]["annotations"][name] = value.into();
    object
}

fn granting(mut object: Value, action: &str) -> Value {
    object["spec"]["PolicyDocument"] = allowing(action);
    object
}

fn policy_arn(name: &str) -> String {
    format!("arn:aws:iam::{ACCOUNT}:policy/{name}")
}

async fn create_policy(stack: &Stack, name: &str, document: &Value) {
    let create = stack.iam().create_policy().policy_name(name);
    create
        .policy_document(document.to_string())
        .send()
        .await
        .unwrap();
}

fn sdk_tags(tags: &[(&str, &str)]) -> Option<Vec<Tag>> {
    Some(
        tags.iter()
            .map(|(key, value)| Tag::builder().key(*key).value(*value).build().unwrap())
            .collect(),
    )
}

/// Everything that moto holds about a role.
#[derive(Clone, Debug, PartialEq)]
struct Held {
    id: String,
    description: String,
    session: i32,
    boundary: Option<String>,
    trust: Value,
    tags: BTreeMap<String, String>,
    inline: BTreeMap<String, Value>,
    attached: Vec<String>,
}

/// `None` if the role is not there, or goes while it is being read.
async fn held(stack: &Stack, name: &str) -> Option<Held> {
    fn found<T, E: aws_sdk_iam::error::ProvideErrorMetadata + std::fmt::Debug>(
        result: Result<T, E>,
    ) -> Option<T> {
        result
            .inspect_err(|error| assert_eq!(error.code(), Some("NoSuchEntity"), "{error:?}"))
            .ok()
    }
    let decode = |text: &str| {
        serde_json::from_slice(&Vec::from_iter(percent_encoding::percent_decode_str(text))).unwrap()
    };
    let iam = stack.iam();
    let role = found(iam.get_role().role_name(name).send().await)?.role?;
    let mut inline = BTreeMap::new();
    for policy in found(iam.list_role_policies().role_name(name).send().await)?.policy_names {
        let read = found(
            iam.get_role_policy()
                .role_name(name)
                .policy_name(&policy)
                .send()
                .await,
        )?;
        inline.insert(policy, decode(&read.policy_document));
    }
    let attached = found(
        iam.list_attached_role_policies()
            .role_name(name)
            .send()
            .await,
    )?;
    let mut attached = Vec::from_iter(
        attached
            .attached_policies()
            .iter()
            .flat_map(|p| p.policy_name.clone()),
    );
    attached.sort();
    Some(Held {
        id: role.role_id,
        description: role.description.unwrap_or_default(),
        session: role.max_session_duration.unwrap_or_default(),
        boundary: role
            .permissions_boundary
            .and_then(|boundary| boundary.permissions_boundary_arn),
        trust: decode(&role.assume_role_policy_document?),
        tags: role
            .tags
            .into_iter()
            .flatten()
            .map(|tag| (tag.key, tag.value))
            .collect(),
        inline,
        attached,
    })
}

/// An Iamrole, and the role that the pattern gives it.
#[derive(Clone)]
struct Subject<'a> {
    stack: &'a Stack,
    namespace: String,
    name: String,
    role: String,
}

impl<'a> Subject<'a> {
    fn new(stack: &'a Stack, namespace: &str, name: &str) -> Self {
        Self {
            stack,
            namespace: namespace.into(),
            name: name.into(),
            role: format!("k8s-{namespace}-{name}"),
        }
    }

    /// `api`, in a namespace of its own.
    async fn fresh(stack: &'a Stack, prefix: &str) -> Self {
        Self::new(stack, &stack.namespace(prefix).await, "api")
    }

    /// Two Iamroles to which the pattern gives one name.
    async fn namesakes(stack: &'a Stack) -> [Self; 2] {
        let namespace =
            |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        stack
            .apply(json!([namespace("a"), namespace("a-b")]))
            .await
            .unwrap();
        [Self::new(stack, "a-b", "c"), Self::new(stack, "a", "b-c")]
    }

    fn object(&self) -> Value {
        iamrole(&self.name)
    }

    /// For the ServiceAccount of the same name.
    fn with_irsa(&self) -> Value {
        annotated(self.object(), IRSA, &self.name)
    }

    /// Waits until a ServiceAccount's annotations are `good`, and returns them.
    async fn service_account_until(&self, name: &str, good: impl Fn(&Value) -> bool) -> Value {
        let is_good = |account: &Value| good(&account["metadata"]["annotations"]);
        let account = self
            .stack
            .wait_until("ServiceAccount", &self.namespace, name, is_good);
        account.await["metadata"]["annotations"].take()
    }

    async fn apply(&self, object: Value) -> Vec<String> {
        self.stack.apply_in(&self.namespace, object).await.unwrap()
    }

    async fn patch(&self, patch: Value) {
        self.stack
            .patch("Iamrole", &self.namespace, &self.name, patch)
            .await
            .unwrap();
    }

    /// Applies the object, and returns the role once it is Ready.
    async fn ready(&self, object: Value) -> Held {
        self.apply(object).await;
        self.state("Ready").await;
        self.held().await.unwrap()
    }

    /// Waits for a state that is about the present spec, and returns the status.
    async fn state(&self, state: &str) -> Value {
        let object = self.until(|object| object["status"]["state"] == state && is_observed(object));
        object.await["status"].clone()
    }

    /// Waits until the status gives this reason, and returns the status.
    async fn says(&self, why: &str) -> Value {
        let says = |object: &Value| {
            object["status"]["errorDescription"]
                .as_str()
                .is_some_and(|text| text.contains(why))
        };
        self.until(says).await["status"].clone()
    }

    async fn until(&self, good: impl Fn(&Value) -> bool) -> Value {
        self.stack
            .wait_until("Iamrole", &self.namespace, &self.name, good)
            .await
    }

    async fn event(&self, reason: &str) -> String {
        self.stack
            .event("Iamrole", &self.namespace, &self.name, reason)
            .await
    }

    async fn held(&self) -> Option<Held> {
        held(self.stack, &self.role).await
    }

    async fn held_until(&self, good: impl Fn(&Held) -> bool) -> Held {
        until(
            &self.role,
            || self.held(),
            |held| held.as_ref().is_some_and(&good),
        )
        .await
        .unwrap()
    }

    async fn start_deleting(&self) {
        self.stack
            .delete("Iamrole", &self.namespace, &self.name)
            .await;
    }

    async fn gone(&self) {
        self.stack
            .gone("Iamrole", &self.namespace, &self.name)
            .await;
    }

    async fn delete(&self) {
        self.start_deleting().await;
        self.gone().await;
    }

    /// Picks out the calls about this role whose action starts with `action`.
    fn is_call(&self, action: &'static str) -> impl Fn(&Call) -> bool + Send + Sync + use<> {
        let role = self.role.clone();
        move |call| call.param("RoleName") == role && call.action.starts_with(action)
    }

    fn calls(&self) -> Vec<Call> {
        self.stack
            .iam_proxy()
            .calls()
            .into_iter()
            .filter(self.is_call(""))
            .collect()
    }

    fn writes(&self) -> Vec<String> {
        self.calls()
            .into_iter()
            .filter(Call::is_write)
            .map(|call| call.action)
            .collect()
    }

    /// Waits until a resync has begun after now, and has ended.
    async fn resynced(&self) {
        let reads = || {
            self.calls()
                .iter()
                .filter(|call| call.action == "GetRole")
                .count()
        };
        let before = reads();
        eventually("a resync", || async {
            (reads() >= before + 2).then_some(()).ok_or(reads())
        })
        .await;
    }

    /// Makes the role as someone else would, with a policy named `custom`.
    async fn made_elsewhere(&self, tags: &[(&str, &str)]) -> Held {
        let iam = self.stack.iam();
        let create = iam
            .create_role()
            .role_name(&self.role)
            .set_tags(sdk_tags(tags));
        let create = create
            .description("#DO NOT DELETE#. Managed by iam-manager")
            .max_session_duration(43200);
        let trust = trusting(json!({"AWS": [ACCOUNT]})).to_string();
        create
            .permissions_boundary(policy_arn("boundary"))
            .assume_role_policy_document(trust)
            .send()
            .await
            .unwrap();
        self.put_policy("custom", &allowing("s3:GetObject")).await;
        self.attach("baseline").await;
        self.held().await.unwrap()
    }

    async fn made_by_iam_manager(&self) -> Held {
        self.made_elsewhere(&[
            ("managedBy", "iam-manager"),
            ("Namespace", &self.namespace),
            ("Cluster", "test"),
        ])
        .await
    }

    async fn put_policy(&self, name: &str, document: &Value) {
        let put = self
            .stack
            .iam()
            .put_role_policy()
            .role_name(&self.role)
            .policy_name(name);
        put.policy_document(document.to_string())
            .send()
            .await
            .unwrap();
    }

    async fn attach(&self, policy: &str) {
        let attach = self.stack.iam().attach_role_policy().role_name(&self.role);
        attach.policy_arn(policy_arn(policy)).send().await.unwrap();
    }

    async fn tag(&self, key: &str, value: &str) {
        let tag = self.stack.iam().tag_role().role_name(&self.role);
        tag.set_tags(sdk_tags(&[(key, value)]))
            .send()
            .await
            .unwrap();
    }
}
