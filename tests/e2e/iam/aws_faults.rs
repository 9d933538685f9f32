//! IAM throttles, loses replies and is slow to know what it has made.

use std::time::{Duration, Instant};

use serde_json::json;

use super::*;
use crate::support::{Fault, Identity, Proxy};

#[tokio::test]
async fn thirty_roles_at_once_survive_throttling_and_server_errors() {
    let stack = stack().await;
    let team = stack.namespace("burst").await;
    let turn = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let every = |nth| {
        let (prefix, turn) = (format!("k8s-{team}-"), turn.clone());
        stack.iam_proxy().on(move |call| {
            call.param("RoleName").starts_with(&prefix)
                && turn
                    .fetch_add(1, std::sync::atomic::Ordering::Relaxed)
                    .is_multiple_of(nth)
        })
    };
    let throttled = every(5).then(Fault::aws(400, "Throttling", "Rate exceeded"));
    let failed = every(7).then(Fault::aws(500, "ServiceFailure", "oops"));
    let life = async |number: usize| {
        let subject = Subject::new(&stack, &team, &format!("r{number}"));
        assert_eq!(
            subject.ready(subject.object()).await.inline["custom"],
            allowing("s3:GetObject")
        );
        subject.delete().await;
        assert_eq!(subject.held().await, None);
    };
    futures::future::join_all((0..30).map(life)).await;
    assert!(throttled.hits().iter().any(|call| !call.is_write()) && !failed.hits().is_empty());
}

#[tokio::test]
async fn a_role_whose_creation_went_unanswered_is_found_by_its_tags() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "unanswered").await;
    let lost = stack
        .iam_proxy()
        .on(subject.is_call("CreateRole"))
        .then(Fault::DropReply);
    assert_eq!(subject.ready(subject.object()).await.attached, ["baseline"]);
    assert_eq!(lost.hits().len(), 1);
}

#[tokio::test]
async fn a_principal_that_iam_does_not_know_yet_is_retried_with_backoff() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "principal").await;
    let unknown = Fault::aws(
        400,
        "MalformedPolicyDocument",
        "Invalid principal in policy",
    );
    stack
        .iam_proxy()
        .on(subject.is_call("CreateRole"))
        .times(3)
        .then(unknown);
    let started = Instant::now();
    subject.apply(subject.object()).await;
    assert!(subject.says("Invalid principal in policy").await["retryCount"].as_i64() > Some(0));
    assert_eq!(subject.state("Ready").await["retryCount"], 0);
    // The three pauses are at least 0.5, 1 and 2 s, unless a status write cuts one short.
    assert!(started.elapsed() > Duration::from_millis(3500));
}

#[tokio::test]
async fn a_new_policy_is_not_granted_under_the_old_trust() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "order").await;
    let before = subject.ready(subject.object()).await;
    let unknown = Fault::aws(
        400,
        "MalformedPolicyDocument",
        "Invalid principal in policy",
    );
    let refused = stack
        .iam_proxy()
        .on(subject.is_call("UpdateAssumeRolePolicy"))
        .then(unknown);
    let mut edited = granting(subject.object(), "s3:PutObject");
    edited["spec"]["AssumeRolePolicyDocument"] =
        trusting(json!({"Service": "lambda.amazonaws.com"}));
    subject.apply(edited).await;
    subject.says("Invalid principal in policy").await;
    assert_eq!(subject.held().await, Some(before));
    refused.lift();
    subject
        .held_until(|held| held.inline["custom"] == allowing("s3:PutObject"))
        .await;
}

#[tokio::test]
async fn aws_is_reached_over_https_under_one_rate_limit_and_irsa_needs_no_resync() {
    let stack = start(Stack::builder(), "1h").await;
    let identity = Identity::generate();
    let https = Proxy::https(&stack.moto().url(), &identity).await;
    let roots = stack.plane.folder.write("roots.pem", &identity.authority);
    stack
        .server
        .env("AWS_ENDPOINT_URL", https.url())
        .env("SSL_CERT_FILE", roots.display());
    stack
        .server
        .args(&["--iam-manager-config", "--iam-rate=8", "--log-format=json"])
        .restart()
        .await;

    let (team, started) = (stack.namespace("paced").await, Instant::now());
    let subjects: Vec<_> = (0..6)
        .map(|number| Subject::new(&stack, &team, &format!("r{number}")))
        .collect();
    futures::future::join_all(
        subjects
            .iter()
            .map(|subject| subject.ready(subject.object())),
    )
    .await;
    let calls = https
        .calls()
        .iter()
        .filter(|call| !call.param("RoleName").is_empty())
        .count();
    assert_eq!(calls, 24);
    assert!(
        started.elapsed() >= Duration::from_secs(2),
        "a burst of 8, then 8 a second"
    );

    subjects[0]
        .apply(annotated(subjects[0].object(), IRSA, "web"))
        .await;
    let is_bound = |account: &Value| {
        account["metadata"]["annotations"]["eks.amazonaws.com/role-arn"].is_string()
    };
    let first = stack
        .wait_until("ServiceAccount", &team, "web", is_bound)
        .await;
    stack.delete("ServiceAccount", &team, "web").await;
    let is_new = |account: &Value| account["metadata"]["uid"] != first["metadata"]["uid"];
    stack
        .wait_until("ServiceAccount", &team, "web", |account| {
            is_new(account) && is_bound(account)
        })
        .await;

    let logs = stack.server.logs();
    let created = logs
        .lines()
        .find(|line| line.contains("created the role"))
        .unwrap();
    assert_eq!(created.parse::<Value>().unwrap()["reason"], "Ready");

    remove_oidc_provider(&stack).await;
    let enable = json!({"data": {"iam.irsa.enabled": "true"}});
    stack
        .patch("ConfigMap", "iam-manager-system", CONFIG_MAP, enable)
        .await
        .unwrap();
    let providers = || async {
        stack
            .iam()
            .list_open_id_connect_providers()
            .send()
            .await
            .unwrap()
    };
    until("the OIDC provider", providers, |list| {
        list.open_id_connect_provider_list().len() == 1
    })
    .await;
}
