//! Region, credentials, Portreeve's own permissions, `plan`, the move from iam-manager, `v1beta1`.

#![cfg(test)]

mod conversion;
mod eks;
mod guide;
mod migration;
mod openshift;
mod permissions;
mod plan;

use serde_json::{Value, json};

use crate::support::{Call, ISSUER, NAMESPACE, Stack, condition};

const IAMROLE: &str = "iammanager.keikoproj.io/v1alpha1/Iamrole";

/// Opens every namespace to S3.
fn guardrail() -> Value {
    json!({
        "apiVersion": "portreeve.dev/v1alpha1", "kind": "IamGuardrail",
        "metadata": {"name": "s3"},
        "spec": {
            "tagKeys": ["team", "tier"],
            "allowRetainAndPause": true,
            "ceiling": {"Version": "2012-10-17", "Statement": [
                {"Effect": "Allow", "Action": "s3:*Object", "Resource": "arn:*:s3:::acme-*"},
            ]},
        },
    })
}

/// An Iamrole for the service account of the same name.
fn role(name: &str, action: &str) -> Value {
    json!({
        "apiVersion": "iammanager.keikoproj.io/v1alpha1", "kind": "Iamrole",
        "metadata": {"name": name, "annotations": {"iam.amazonaws.com/irsa-service-account": name}},
        "spec": {"PolicyDocument": {"Version": "2012-10-17", "Statement": [
            {"Effect": "Allow", "Action": [action], "Resource": ["arn:aws:s3:::acme-data/*"]},
        ]}},
    })
}

fn aws_config(spec: Value) -> Value {
    json!({
        "apiVersion": "portreeve.dev/v1alpha1", "kind": "AwsConfig",
        "metadata": {"name": "default", "namespace": NAMESPACE}, "spec": spec,
    })
}

/// Waits until a condition of AwsConfig has this reason and mentions `text`. Returns the status.
async fn reported(stack: &Stack, kind: &str, reason: &str, text: &str) -> Value {
    let says = |config: &Value| {
        let found = condition(config, kind);
        found["reason"] == reason
            && found["observedGeneration"] == config["metadata"]["generation"]
            && found["message"].as_str().unwrap().contains(text)
    };
    stack
        .wait_until("AwsConfig", NAMESPACE, "default", says)
        .await["status"]
        .take()
}

async fn ready(stack: &Stack, namespace: &str, name: &str) -> Value {
    let is_ready = |role: &Value| {
        role["status"]["state"] == "Ready"
            && condition(role, "Ready")["observedGeneration"] == role["metadata"]["generation"]
    };
    stack.wait_until(IAMROLE, namespace, name, is_ready).await["status"].take()
}

/// Waits until an Iamrole's status mentions `text`.
async fn role_says(stack: &Stack, namespace: &str, name: &str, text: &str) {
    let says = |role: &Value| role["status"].to_string().contains(text);
    stack.wait_until(IAMROLE, namespace, name, says).await;
}

/// The ID of the key that signed a call.
fn signer(call: &Call) -> &str {
    credential_scope(call)[0]
}

/// The key's ID, the date, the region and the service of a call's signature.
fn credential_scope(call: &Call) -> Vec<&str> {
    let authorization = call.headers["authorization"].to_str().unwrap();
    let (_, scope) = authorization.split_once("Credential=").unwrap();
    scope.split('/').take(4).collect()
}

/// Gives another partition than moto's usual one an OIDC provider for the cluster.
async fn add_oidc_provider(stack: &Stack, region: &'static str) {
    let region = aws_sdk_iam::config::Region::new(region);
    let config = stack.iam().config().to_builder().region(region).build();
    let provider = aws_sdk_iam::Client::from_conf(config).create_open_id_connect_provider();
    let provider = provider.url(ISSUER).client_id_list("sts.amazonaws.com");
    provider.send().await.unwrap();
}

struct Key {
    id: String,
    secret: String,
}

async fn new_key(stack: &Stack, user: &str) -> Key {
    let made = stack.iam().create_access_key().user_name(user).send().await;
    let key = made.unwrap().access_key.unwrap();
    Key {
        id: key.access_key_id,
        secret: key.secret_access_key,
    }
}

/// A managed policy, to attach or to use as a boundary. Returns its ARN.
async fn managed_policy(stack: &Stack, name: &str) -> String {
    let document = json!({"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Action": "s3:GetObject", "Resource": "*"},
    ]});
    let create = stack.iam().create_policy().policy_name(name);
    let made = create.policy_document(document.to_string()).send().await;
    made.unwrap().policy.unwrap().arn.unwrap()
}

/// Asserts that none of `secrets` is in a log, a metric, a probe, an Event or a status.
async fn assert_never_shown(stack: &Stack, secrets: &[&str]) {
    let server = &stack.server;
    let mut shown = vec![
        server.logs(),
        server.metrics().await,
        server.readiness().await,
    ];
    for kind in ["v1/Event", "AwsConfig", IAMROLE] {
        shown.push(json!(stack.list(kind, "").await).to_string());
    }
    assert!(
        shown[0].contains("connected to AWS"),
        "the log was not captured"
    );
    for secret in secrets {
        let line = shown
            .iter()
            .flat_map(|text| text.lines())
            .find(|line| line.contains(secret));
        assert_eq!(line, None, "{secret} is shown");
    }
}
