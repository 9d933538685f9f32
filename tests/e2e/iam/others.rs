//! What others put on a ServiceAccount or a role is reported, and not lost.

use serde_json::json;

use super::*;

const REGIONAL_STS: &str = "eks.amazonaws.com/sts-regional-endpoints";

#[tokio::test]
async fn what_others_wrote_outlasts_a_restart() {
    let stack = start_native().await;
    let subject = Subject::fresh(&stack, "others").await;
    let team = &subject.namespace;
    let theirs = |arn: String| json!({ROLE_ARN: arn, REGIONAL_STS: "false", "kept": "yes"});
    let accounts = [
        (
            "web",
            theirs(format!("arn:aws:iam::{ACCOUNT}:role/made-elsewhere")),
        ),
        ("huge", theirs("x".repeat(200_000))),
    ];
    for (name, annotations) in &accounts {
        let metadata = json!({"name": name, "namespace": team, "annotations": annotations});
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
        stack.create(account).await.unwrap();
    }
    subject
        .ready(annotated(subject.object(), IRSA, "web,huge"))
        .await;
    let bound = subject.service_account_until("web", |_| true).await;
    assert_eq!(bound[ROLE_ARN], subject.state("Ready").await["roleARN"]);
    assert_eq!(bound[REGIONAL_STS], "false");
    let note = stack
        .event("ServiceAccount", team, "web", "ReplacedAnnotation")
        .await;
    assert!(note.contains("role/made-elsewhere"), "{note}");
    assert!(subject.event("ReplacedAnnotation").await.len() < 500);

    subject.put_policy("by-hand", &allowing("s3:*")).await;
    stack.server.terminate().await;
    stack.serve().await;
    const ADDED: &str = "portreeve_iam_roles_with_added_grants";
    metric_until(&stack, ADDED, 1.0).await;

    subject
        .apply(annotated(subject.object(), IRSA, "web"))
        .await;
    subject
        .service_account_until("huge", |held| *held == accounts[1].1)
        .await;
    subject.delete().await;
    subject
        .service_account_until("web", |held| *held == accounts[0].1)
        .await;
    metric_until(&stack, ADDED, 0.0).await;
}
