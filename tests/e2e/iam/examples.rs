//! iam-manager's own examples and ConfigMaps, applied unchanged.

use serde_json::json;

use super::*;
use crate::support::{Manifest, test_data};

const THEIR_ACCOUNT: &str = "000011112222";

#[derive(Clone, Copy)]
enum Outcome {
    /// The role's name, a part of each trusted principal, and the ServiceAccount if any.
    Ready(&'static str, &'static [&'static str], &'static str),
    Refused(&'static [&'static str]),
    NoTrust,
}
use Outcome::{NoTrust, Ready, Refused};

const NODES: &str = "arn:aws:iam::000011112222:role/demo-nodes";
const EKS: &str = "eks.amazonaws.com";
const DISCOVERED: &str = "000011112222:oidc-provider/oidc.example.com/id/TEST";
const CONFIGURED: &str = "000011112222:oidc-provider/oidc.example.com/id/DEMO";

/// Each example, with its outcome under `installed.yaml` and under `complete.yaml`.
fn outcomes() -> Vec<(&'static str, [Outcome; 2])> {
    let (irsa, multiple) = (
        "k8s-iam-manager-iamrole-irsa",
        "k8s-iam-manager-iamrole-multiple-trust",
    );
    let logs = Refused(&[
        "3 problems",
        "Statement[1].Action[0]",
        "Statement[1].Action[1]",
        "Statement[1].Action[2]",
    ]);
    vec![
        (
            "basic-iam-role",
            [Ready("k8s-basic-s3-reader", &["role/KubernetesNode"], ""); 2],
        ),
        (
            "complex-s3-role",
            [Refused(&["spec.PolicyDocument.Statement[1].Resource[0]"]); 2],
        ),
        (
            "irsa-role",
            [
                logs,
                Ready(
                    "k8s-irsa-dynamodb-app",
                    &[NODES, CONFIGURED],
                    "app-service-account",
                ),
            ],
        ),
        ("sample", [NoTrust, Ready("k8s-sds", &[NODES], "")]),
        (
            "docs-default-trust",
            [
                NoTrust,
                Ready("k8s-iam-manager-iamrole-default-trust", &[NODES], ""),
            ],
        ),
        (
            "docs-service-trust",
            [Ready("k8s-iam-manager-iamrole-eks-role", &[EKS], ""); 2],
        ),
        (
            "docs-irsa",
            [
                Ready(irsa, &[DISCOVERED], "aws-sa"),
                Ready(irsa, &[NODES, CONFIGURED], "aws-sa"),
            ],
        ),
        (
            "docs-multiple-trust",
            [
                Ready(multiple, &[DISCOVERED, EKS], "aws-sa-multiple"),
                Ready(multiple, &[CONFIGURED, EKS], "aws-sa-multiple"),
            ],
        ),
        (
            "docs-custom-name",
            [NoTrust, Ready("k8s-iamrole", &[NODES], "")],
        ),
        (
            "docs-explicit-trust",
            [Refused(&["Principal.AWS[0]", "XXXXXXXXXXX"]); 2],
        ),
    ]
}

fn example(name: &str) -> Value {
    test_data(&format!("iam-manager/examples/{name}.yaml"))
        .objects()
        .remove(0)
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn iam_managers_examples_reach_their_outcomes() {
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "iam-manager-system"}});
    let builder = Stack::builder()
        .features("iam")
        .account(THEIR_ACCOUNT)
        .existing(namespace);
    let builder = builder
        .without_env("PORTREEVE_CLUSTER_NAME")
        .args(&["--iam-manager-config", "--iam-rate=500"]);
    let stack = builder.install().await;
    create_policy(
        &stack,
        "shared.cluster.k8s.local",
        &allowing("s3:GetObject"),
    )
    .await;
    let provider = stack.iam().create_open_id_connect_provider();
    provider
        .url("https://oidc.example.com/id/DEMO")
        .send()
        .await
        .unwrap();
    let configure = async |config_map: Value| {
        stack.apply(config_map).await.unwrap();
        stack.server.restart().await;
    };
    stack.serve().await;

    for (column, name) in ["installed", "complete"].into_iter().enumerate() {
        configure(
            test_data(&format!("iam-manager/configmaps/{name}.yaml"))
                .objects()
                .remove(0),
        )
        .await;
        for (file, outcomes) in outcomes() {
            // A namespace each, so that the quota of one is never waited for.
            let object = example(file);
            let namespace = match object["metadata"]["namespace"].as_str() {
                Some(own) => own.to_owned(),
                None => stack.namespace("example").await,
            };
            reaches(
                &stack,
                &namespace,
                object,
                outcomes[column],
                "iam-manager-permission-boundary",
            )
            .await;
        }
    }

    let boundary = "iam-manager-permission-boundary";
    stack
        .apply(example("docs-privileged-namespace"))
        .await
        .unwrap();
    reaches(
        &stack,
        "test-namespace1",
        example("docs-custom-name"),
        Ready("k8s-my-own-name", &[NODES], ""),
        boundary,
    )
    .await;
    let mended = example("docs-explicit-trust")
        .to_string()
        .replace("XXXXXXXXXXX", THEIR_ACCOUNT);
    let kiam = Ready("k8s-iam-manager-iamrole", &["k8s-kiam-role"], "");
    reaches(&stack, "default", mended.parse().unwrap(), kiam, boundary).await;

    let mut hack = test_data("iam-manager/configmaps/hack.yaml")
        .objects()
        .remove(0);
    hack["metadata"] = json!({"name": CONFIG_MAP, "namespace": "iam-manager-system"});
    configure(hack).await;
    let default_boundary = "k8s-iam-manager-cluster-permission-boundary";
    reaches(
        &stack,
        "default",
        example("basic-iam-role"),
        outcomes()[0].1[0],
        default_boundary,
    )
    .await;
}

async fn reaches(stack: &Stack, namespace: &str, object: Value, outcome: Outcome, boundary: &str) {
    let mut subject = Subject::new(
        stack,
        namespace,
        object["metadata"]["name"].as_str().unwrap(),
    );
    match outcome {
        Refused(texts) => {
            let refusal = stack.refuses_in(namespace, object).await;
            return texts.iter().for_each(|text| _ = refusal.mentions(text));
        }
        NoTrust => {
            subject.apply(object).await;
            assert_eq!(subject.says("no trust policy").await["state"], "Error");
            assert_eq!(stack.moto().role_names().await, [""; 0]);
        }
        Ready(role, trusted, service_account) => {
            subject.role = role.into();
            let held = subject.ready(object.clone()).await;
            assert_eq!(
                held.inline["custom"]["Statement"],
                object["spec"]["PolicyDocument"]["Statement"]
            );
            assert_eq!(
                held.boundary,
                Some(format!("arn:aws:iam::{THEIR_ACCOUNT}:policy/{boundary}"))
            );
            assert_eq!(held.attached, ["shared.cluster.k8s.local"]);
            let statements = held.trust["Statement"].as_array().unwrap();
            assert_eq!(statements.len(), trusted.len(), "{role}: {}", held.trust);
            for (statement, principal) in statements.iter().zip(trusted) {
                assert!(
                    statement["Principal"].to_string().contains(principal),
                    "{role}: {statement}"
                );
            }
            if !service_account.is_empty() {
                let account = stack
                    .get("ServiceAccount", namespace, service_account)
                    .await
                    .unwrap();
                let arn = &account["metadata"]["annotations"]["eks.amazonaws.com/role-arn"];
                assert_eq!(*arn, format!("arn:aws:iam::{THEIR_ACCOUNT}:role/{role}"));
            }
        }
    }
    subject.delete().await;
    assert_eq!(stack.moto().role_names().await, [""; 0]);
}
