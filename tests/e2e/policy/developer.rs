//! `portreeve allowed` and `portreeve narrow` on files, and the starting points in `examples/`.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Manifest, Ran, portreeve, repository, run, test_data};

const PLACE: &str = "--cluster-name lab --account 111122223333 --region eu-west-1";
const SHOP: &str = "
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: {tier: tenant, team: blue}
  annotations: {example.com/kms-keys: 'arn:aws:kms:eu-west-1:111122223333:key/1'}
";
const ADD_ONS: &str = include_str!("add-ons.yaml");

async fn portreeve_in(folder: &Path, args: &str, stdin: &str) -> Ran {
    run(
        portreeve()
            .current_dir(folder)
            .args(args.split_whitespace()),
        stdin,
    )
    .await
}

async fn with_examples(command: &str, stdin: &str) -> Ran {
    portreeve_in(
        &repository("examples/guardrails"),
        &format!("{command} {PLACE}"),
        stdin,
    )
    .await
}

fn in_shop(statements: &str) -> String {
    format!(
        "{SHOP}---
apiVersion: iammanager.keikoproj.io/v1beta1
kind: Iamrole
metadata:
  name: api
  namespace: shop
  annotations: {{iam.amazonaws.com/irsa-service-account: api}}
spec:
  policy: {{Version: '2012-10-17', Statement: {statements}}}
"
    )
}

#[tokio::test]
async fn the_starting_points_admit_the_add_ons_and_only_them() {
    let ran = with_examples("check . -", ADD_ONS).await;
    assert_eq!(ran.code, Some(0), "{ran:?}");
    for (from, to, refusal) in [
        ("name: karpenter", "name: other", "pass-a-role-to-ec2"),
        ("role/KarpenterNodeRole-lab", "role/*", "iam:PassRole"),
        (
            "iam:ListServerCertificates",
            "iam:CreateUser",
            "make-an-identity",
        ),
    ] {
        let ran = with_examples("check . -", &ADD_ONS.replace(from, to)).await;
        assert!(
            ran.code == Some(1) && ran.stdout.contains(refusal),
            "{ran:?}"
        );
    }
}

#[tokio::test]
async fn allowed_fills_in_the_templates() {
    let text = with_examples("allowed -f . -f -", SHOP).await.success();
    for expected in [
        "secret:teams/blue/*",
        "on       arn:aws:kms:eu-west-1:111122223333:key/1\n",
        r#"when     {"StringNotEquals":{"aws:RequestedRegion":"eu-west-1"}}"#,
        "role/k8s-lab.shop.* is no escalation",
    ] {
        assert!(text.contains(expected), "no {expected:?} in:\n{text}");
    }
    let json = with_examples("allowed kube-system -f . --format json", "")
        .await
        .success();
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(
        (&json["open"], &json["exemptions"][1]["escalationPaths"]),
        (&json!(true), &json!(["pass-a-role-to-ec2"]))
    );
    let closed = with_examples("allowed other -f .", "").await.success();
    assert!(closed.starts_with("No guardrail opens"), "{closed}");
}

#[tokio::test]
async fn narrow_prints_what_then_passes_and_says_what_went() {
    let greedy = in_shop(
        "[{Effect: Allow, Action: ['s3:*', 'sqs:*', 'secretsmanager:*', 'ec2:*'], Resource: '*'}]",
    );
    let ran = with_examples("narrow . -", &greedy).await;
    assert!(ran.stderr.contains(r#"removed "ec2:*" on "*""#), "{ran:?}");
    let narrowed = ran.success();
    let [role] = &narrowed.objects()[..] else {
        panic!("{narrowed}")
    };
    assert_eq!(
        role["spec"]["policy"]["Statement"]
            .as_array()
            .unwrap()
            .len(),
        3,
        "{narrowed}"
    );
    let passing = format!("{SHOP}---\n{narrowed}");
    with_examples("check . -", &passing).await.success();
    assert_eq!(with_examples("narrow . -", &passing).await.success(), "");

    let nothing = with_examples(
        "narrow . -",
        &in_shop("[{Effect: Allow, Action: 'ec2:*', Resource: '*'}]"),
    )
    .await;
    assert!(
        nothing.code == Some(1) && nothing.stderr.contains("still refused"),
        "{nothing:?}"
    );
    let unplaced = portreeve_in(
        &repository("examples/guardrails"),
        "narrow tenant.yaml -",
        &greedy,
    )
    .await;
    assert!(
        unplaced.code == Some(1) && unplaced.stderr.contains("--region"),
        "{unplaced:?}"
    );
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn roles_that_were_wrongly_refused_pass() {
    let folder = test_data("faults/guardrails");
    let names = std::fs::read_dir(&folder)
        .unwrap()
        .map(|it| it.unwrap().file_name().into_string().unwrap());
    let names: Vec<_> = names.filter(|name| name.starts_with("refused-")).collect();
    assert_eq!(names.len(), 5);
    for name in names {
        let ran = portreeve_in(&folder, &format!("check {name} --fail-on HIGH {PLACE}"), "").await;
        assert_eq!(ran.code, Some(0), "{ran:?}");
    }
    let place =
        "tenant-platform.yaml --cluster-name prod --account 123456789012 --region us-east-1";
    for refused in ["dev-first-try.yaml", "region-lock.yaml role-sqs.yaml"] {
        let narrowed = portreeve_in(&folder, &format!("narrow {refused} {place}"), "")
            .await
            .success();
        let context = refused.split_once(' ').map_or("", |(context, _)| context);
        portreeve_in(&folder, &format!("check - {context} {place}"), &narrowed)
            .await
            .success();
    }
}

#[tokio::test]
async fn who_can_counts_attached_denies_and_leaves_out_what_has_expired() {
    let role =
        in_shop("[{Effect: Allow, Action: 's3:GetObject', Resource: 'arn:aws:s3:::lake/*'}]");
    let platform = |kind, spec: Value| {
        let object = json!({"apiVersion": "portreeve.dev/v1alpha1", "kind": kind, "metadata": {"name": "extra"}, "spec": spec});
        format!("{role}---\n{object}\n")
    };
    let exemption = |expires| {
        let grants = super::allowing("s3:GetObject", "arn:aws:s3:::lake/*");
        platform(
            "IamExemption",
            json!({"guardrails": ["tenant"], "namespaces": ["shop"], "grants": grants, "reason": "Reads.", "expires": expires}),
        )
    };
    let deny = json!({"attachedDenies": [{"Effect": "Deny", "Action": "s3:*", "Resource": "*"}]});
    for (files, count) in [
        (exemption("2999-01-01"), 1),
        (exemption("2020-01-01"), 0),
        (platform("IamGuardrail", deny), 0),
    ] {
        let question = "who-can s3:GetObject arn:aws:s3:::lake/a -f tenant.yaml -f - --format json";
        let answer: Value =
            serde_json::from_str(&with_examples(question, &files).await.success()).unwrap();
        assert_eq!(
            answer["roles"].as_array().unwrap().len(),
            count,
            "{answer:#}"
        );
    }
}

#[tokio::test]
async fn an_object_that_cannot_be_used_is_named() {
    let misspelt = in_shop("[]").replace("kind: Iamrole", "kind: IamRole");
    let invalid =
        "{apiVersion: portreeve.dev/v1alpha1, kind: IamExemption, metadata: {name: a}, spec: {}}";
    for (command, input) in [
        ("narrow . -", &*misspelt),
        ("allowed shop -f . -f -", invalid),
    ] {
        let ran = with_examples(command, input).await;
        assert!(ran.stderr.contains("would refuse this object"), "{ran:?}");
    }
}
