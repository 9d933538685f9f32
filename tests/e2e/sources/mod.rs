//! Roles in AWS, in Terraform plans, and in the objects of ACK and Crossplane.

#![cfg(test)]

mod admission;
mod inventory;
mod objects;
mod plans;
mod plans_over_aws;
mod table;

use serde_json::{Value, json};

use crate::support::{ACCOUNT, ISSUER, Ran, Scratch, portreeve, run};

const ACK: &str = "iam.services.k8s.aws/v1alpha1";
const CROSSPLANE: &str = "iam.aws.m.upbound.io/v1beta1";
const ADMIN: &str = "arn:aws:iam::aws:policy/AdministratorAccess";
const VOUCHED: &str = "arn:aws:iam::aws:policy/AWSXRayDaemonWriteAccess";

fn allow(action: &str, resource: &str) -> Value {
    json!({"Effect": "Allow", "Action": action, "Resource": resource})
}

fn document(statements: &[Value]) -> Value {
    json!({"Version": "2012-10-17", "Statement": statements})
}

/// The text of a policy that reads one bucket.
fn reading(bucket: &str) -> String {
    let resource = format!("arn:aws:s3:::acme-{bucket}/*");
    document(&[allow("s3:GetObject", &resource)]).to_string()
}

fn denying_all() -> String {
    document(&[json!({"Effect": "Deny", "Action": "*", "Resource": "*"})]).to_string()
}

/// Admits the ServiceAccounts `NAMESPACE:NAME` that match.
fn trusting(accounts: &str) -> Value {
    let host = ISSUER.trim_start_matches("https://");
    document(&[json!({
        "Effect": "Allow", "Action": "sts:AssumeRoleWithWebIdentity",
        "Principal": {"Federated": format!("arn:aws:iam::{ACCOUNT}:oidc-provider/{host}")},
        "Condition": {"StringLike": {format!("{host}:sub"): format!("system:serviceaccount:{accounts}")}},
    })])
}

fn merged(mut object: Value, patch: &Value) -> Value {
    json_patch::merge(&mut object, patch);
    object
}

/// The guardrail `teams`, with these fields changed.
fn guardrail(fields: Value) -> Value {
    let ceiling = [
        allow("s3:*Object", "arn:aws:s3:::acme-{{namespace}}/*"),
        allow("sqs:SendMessage", "arn:aws:sqs:*:*:orders"),
        allow("iam:PassRole", "*"),
        allow("ec2:RunInstances", "*"),
    ];
    let spec = json!({
        "ceiling": document(&ceiling), "forbidden": [{"actions": ["s3:DeleteObject"]}],
        "managedPolicies": [VOUCHED], "roleNames": ["{{namespace}}_*", "{{namespace}}.*"],
    });
    json!({
        "apiVersion": "portreeve.dev/v1alpha1", "kind": "IamGuardrail",
        "metadata": {"name": "teams"}, "spec": merged(spec, &fields),
    })
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": "shop"});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

fn ack_role(fields: Value) -> Value {
    let spec =
        json!({"name": "shop_api", "assumeRolePolicyDocument": trusting("shop:api").to_string()});
    object(ACK, "Role", "api", merged(spec, &fields))
}

fn ack_policy(text: &str) -> Value {
    object(
        ACK,
        "Policy",
        "read",
        json!({"name": "shop_read", "policyDocument": text}),
    )
}

fn crossplane(kind: &str, name: &str, fields: Value) -> Value {
    object(CROSSPLANE, kind, name, json!({"forProvider": fields}))
}

fn crossplane_role(fields: Value) -> Value {
    let trust = json!({"assumeRolePolicy": trusting("shop:api").to_string()});
    crossplane("Role", "shop.api", merged(trust, &fields))
}

fn annotated(object: Value, annotations: Value) -> Value {
    merged(object, &json!({"metadata": {"annotations": annotations}}))
}

/// An entry of a plan's `resource_changes`, for a resource that is created.
fn created(address: &str, after: Value, unknown: Value) -> Value {
    let (kind, name) = address.split_once('.').unwrap();
    let change =
        json!({"actions": ["create"], "before": null, "after": after, "after_unknown": unknown});
    json!({"address": address, "mode": "managed", "type": kind, "name": name, "change": change})
}

fn plan(changes: &[Value]) -> Value {
    json!({"format_version": "1.2", "resource_changes": changes})
}

struct Checked {
    ran: Ran,
    report: Value,
}

impl Checked {
    /// The findings that refuse, with the object of each.
    fn refusals(&self) -> impl Iterator<Item = (&Value, &Value)> {
        let objects = self.report["objects"].as_array().unwrap().iter();
        let all = objects.flat_map(|it| {
            it["findings"]
                .as_array()
                .unwrap()
                .iter()
                .map(move |found| (it, found))
        });
        all.filter(|(_, finding)| finding["effect"] == "refuse")
    }

    /// The rules of those, in order and each once.
    fn rules(&self) -> String {
        let rules = self
            .refusals()
            .map(|(_, finding)| finding["id"].as_str().unwrap());
        Vec::from_iter(std::collections::BTreeSet::from_iter(rules)).join(" ")
    }

    fn not_judged(&self) -> Vec<String> {
        let entries = self.report["notJudged"].as_array().unwrap().iter();
        entries
            .map(|it| format!("{}: {}", it["name"], it["reason"]).replace('"', ""))
            .collect()
    }
}

/// Runs `check` on a file for each document.
async fn check(documents: &[Value], flags: &[&str]) -> Checked {
    let texts: Vec<_> = documents
        .iter()
        .map(|it| format!("{it:#}").into_bytes())
        .collect();
    check_files(&texts, &[&["--oidc-issuer", ISSUER], flags].concat()).await
}

async fn check_files(texts: &[Vec<u8>], flags: &[&str]) -> Checked {
    let folder = Scratch::create();
    let files = texts
        .iter()
        .zip(0..)
        .map(|(text, n)| folder.write(&format!("{n}.json"), text));
    let mut command = portreeve();
    command.args([
        "check",
        "--format=json",
        "--cluster-name=test",
        "--account",
        ACCOUNT,
    ]);
    let ran = run(command.args(flags).args(files), "").await;
    let report = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    assert_ne!(ran.code, Some(2), "{ran:?}");
    Checked { ran, report }
}
