//! What goes wrong around Portreeve, on real processes. Each story ends with IAM and the cluster
//! in agreement.

#![cfg(test)]

mod caches;
mod clients;
mod iam;
mod leadership;
mod platforms;
mod watches;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::support::{CLUSTER, Server, Stack, eventually, until};

/// Lets each namespace do `actions` in its own bucket.
fn guardrail(actions: &[&str]) -> Value {
    let statement =
        json!({"Effect": "Allow", "Action": actions, "Resource": "arn:aws:s3:::{{namespace}}/*"});
    json!({
        "apiVersion": "portreeve.dev/v1alpha1", "kind": "IamGuardrail",
        "metadata": {"name": "teams"},
        "spec": {"ceiling": {"Version": "2012-10-17", "Statement": [statement]}},
    })
}

/// A role that may read one folder of its namespace's bucket.
fn role(namespace: &str, name: &str, folder: &str) -> Value {
    let resource = format!("arn:aws:s3:::{namespace}/{folder}/*");
    let statement = json!({"Effect": "Allow", "Action": ["s3:GetObject"], "Resource": [resource]});
    json!({
        "apiVersion": "iammanager.keikoproj.io/v1alpha1", "kind": "Iamrole",
        "metadata": {
            "name": name, "namespace": namespace,
            "annotations": {"iam.amazonaws.com/irsa-service-account": name},
        },
        "spec": {"PolicyDocument": {"Version": "2012-10-17", "Statement": [statement]}},
    })
}

fn role_name(namespace: &str, name: &str) -> String {
    format!("k8s-{CLUSTER}.{namespace}.{name}")
}

async fn allows(server: &Server, role: &Value) -> bool {
    server.review("/validate/iamrole", role).await["allowed"] == true
}

/// Applies the usual guardrail, and returns a new namespace in which it is in force.
async fn open_namespace(stack: &Stack, prefix: &str) -> String {
    stack.apply(guardrail(&["s3:Get*"])).await.unwrap();
    let team = stack.namespace(prefix).await;
    let probe = role(&team, "probe", "any");
    until(
        "the guardrail to be in force",
        || allows(&stack.server, &probe),
        |yes| *yes,
    )
    .await;
    team
}

/// Waits until IAM holds exactly the cluster's roles, each with its declared policy and the ID
/// in its status: none lost, none duplicated, none leaked.
async fn converged(stack: &Stack) {
    eventually("IAM and the cluster to agree", || async {
        let mut declared = Vec::new();
        for object in stack
            .list("iammanager.keikoproj.io/v1alpha1/Iamrole", "")
            .await
        {
            declared.push(agrees(stack, &object).await?);
        }
        declared.sort();
        let found = stack.moto().role_names().await;
        (found == declared)
            .then_some(())
            .ok_or(format!("IAM has {found:?}, not {declared:?}"))
    })
    .await;
}

async fn agrees(stack: &Stack, object: &Value) -> Result<String, String> {
    let text = |pointer| {
        object
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    };
    let name = role_name(text("/metadata/namespace"), text("/metadata/name"));
    if text("/status/state") != "Ready" || !text("/metadata/deletionTimestamp").is_empty() {
        return Err(format!("{name} is {}", object["status"]));
    }
    let absent = |error: String| format!("{name}: {error}");
    let role = stack.iam().get_role().role_name(&name).send().await;
    let role = role
        .map_err(|error| absent(error.to_string()))?
        .role
        .unwrap();
    let policy = stack
        .iam()
        .get_role_policy()
        .role_name(&name)
        .policy_name("custom");
    let policy = policy
        .send()
        .await
        .map_err(|error| absent(error.to_string()))?;
    let policy = percent_decode_str(&policy.policy_document).decode_utf8_lossy();
    let resource = text("/spec/PolicyDocument/Statement/0/Resource/0");
    match policy.contains(resource) && role.role_id == text("/status/roleID") {
        true => Ok(name),
        false => Err(format!("{name} is {} with {policy}", role.role_id)),
    }
}
