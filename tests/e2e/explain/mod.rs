//! `portreeve explain` and `who-can`. `tests/browser` has the tests of the HTML page.

#![cfg(test)]

mod outside_data;
mod rbac;

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{ControlPlane, Ran, portreeve, repository, run};

const CLUSTER: &str = include_str!("cluster.yaml");
const WORST: &str = "runs privileged, under an exception that never expires, \
    with a role that can read arn:aws:s3:::payroll/*";

const EXCEPTIONS_CRD: &str = include_str!("exceptions-crd.yaml");
/// Sees Deployments and Iamroles, in one namespace.
const TEAM_MEMBER: &str = r#"
apiVersion: v1
kind: ServiceAccount
metadata: {name: member}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: member}
rules: [{apiGroups: ["*"], resources: [deployments, iamroles], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: member}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: member}
subjects: [{kind: ServiceAccount, name: member, namespace: finance}]
"#;

async fn from_files(args: &str) -> Ran {
    run(portreeve().args(args.split(' ')).args(["-f", "-"]), CLUSTER).await
}

async fn from_cluster(kubeconfig: &Path, args: &str) -> Value {
    let mut command = portreeve();
    command.env("KUBECONFIG", kubeconfig).args(args.split(' '));
    parsed(run(command.arg("--format=json"), "").await)
}

fn parsed(ran: Ran) -> Value {
    serde_json::from_str(&ran.success()).unwrap()
}

fn ranking(explanation: &Value) -> Value {
    let workloads = explanation["workloads"].as_array().unwrap().iter();
    workloads
        .map(|it| json!([it["risk"], it["name"], it["reason"]]))
        .collect()
}

#[tokio::test]
async fn the_dangerous_combination_comes_first_with_its_reason() {
    let explanation = parsed(from_files("explain --format=json").await);
    assert_eq!(
        ranking(&explanation),
        json!([
            ["CRITICAL", "reports", WORST],
            ["HIGH", "agent", "shares the node's processes"],
            [
                "MEDIUM",
                "backup",
                "runs with a role whose policy was not seen"
            ],
            ["LOW", "orders", "runs with a role for logs, ses, sqs"],
        ])
    );
    assert!(
        explanation["unseen"]
            .to_string()
            .contains("role/made-by-hand")
    );

    let text = from_files("explain").await.success();
    let first = format!("CRITICAL Deployment finance/reports\n  {WORST}\n");
    assert!(text.starts_with(&first), "{text}");
    assert!(text.contains("accepted: KSV-0010"), "{text}");
}

#[tokio::test]
async fn who_can_names_the_role_the_statement_and_the_workload() {
    let ask =
        "who-can s3:GetObject arn:aws:s3:::payroll/june.csv --cluster-name=prod --format=json";
    let roles = parsed(from_files(ask).await)["roles"].take();
    assert_eq!(roles.as_array().unwrap().len(), 1);
    assert_eq!(roles[0]["name"], "k8s-prod.finance.reports");
    assert_eq!(
        roles[0]["statements"][0]["path"],
        "spec.PolicyDocument.Statement[1].Action[0]"
    );
    assert_eq!(
        roles[0]["workloads"],
        json!([{"kind": "Deployment", "namespace": "finance", "name": "reports", "serviceAccount": "reports"}])
    );

    for (question, answer) in [
        ("ses:Send*", "2 roles may."),
        ("ses:Send* -n shop", "1 role may."),
        ("s3:GetObject arn:aws:s3:::other/*", "0 roles may."),
    ] {
        let text = from_files(&format!("who-can {question}")).await.success();
        assert!(
            text.contains(answer) && text.contains("made-by-hand"),
            "{text}"
        );
    }
}

#[tokio::test]
async fn a_question_that_cannot_be_meant_is_not_answered_with_nobody() {
    for (question, code, hint) in [
        ("GetObject", 2, "SERVICE:NAME"),
        ("s3:GetObject payroll", 2, "is not an ARN"),
        ("s3:GetObjct", 0, "s3:GetObject"),
    ] {
        let ran = from_files(&format!("who-can {question}")).await;
        assert!(
            ran.code == Some(code) && ran.stderr.contains(hint),
            "{ran:?}"
        );
    }
}

#[tokio::test]
async fn a_cluster_gives_what_its_files_give_and_says_what_it_hides() {
    let plane = ControlPlane::start().await;
    plane.apply(EXCEPTIONS_CRD).await.unwrap();
    plane
        .apply(repository("crds/iamroles.iammanager.keikoproj.io.yaml"))
        .await
        .unwrap();
    plane.apply(CLUSTER).await.unwrap();

    let live = from_cluster(&plane.kubeconfig(), "explain").await;
    let files = parsed(from_files("explain --format=json").await);
    assert_eq!(ranking(&live), ranking(&files));
    let holders = from_cluster(&plane.kubeconfig(), "who-can s3:GetObject").await;
    assert_eq!(holders["roles"][0]["workloads"][0]["name"], "reports");

    plane.apply_in("finance", TEAM_MEMBER).await.unwrap();
    let token = plane.token("finance", "member").await;
    let member = plane.write_kubeconfig("member", &plane.url(), &token);
    let partial = from_cluster(&member, "explain finance").await;
    let reason = "runs privileged, with a role that can read arn:aws:s3:::payroll/*";
    assert_eq!(ranking(&partial), json!([["CRITICAL", "reports", reason]]));
    let unseen = partial["unseen"].to_string();
    for hidden in [
        "pods in the namespace",
        "policyexceptions.kyverno.io in the namespace",
    ] {
        assert!(
            unseen.contains(&format!("{hidden}: you are not allowed")),
            "{unseen}"
        );
    }

    plane.stop();
    let ran = run(portreeve().env("KUBECONFIG", &member).arg("explain"), "").await;
    assert!(
        ran.code == Some(2) && ran.stderr.contains("cannot read the cluster"),
        "{ran:?}"
    );
}
