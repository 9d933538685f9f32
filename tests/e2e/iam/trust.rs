//! The trust policy reaches IAM whole, and Ready means that a pod can use it.

use serde_json::json;

use super::*;
use crate::support::{Fault, ISSUER, condition};

const DEPLOYER: &str = "arn:aws:iam::123456789012:role/deployer";
const DELETED_ID: &str = "AROAEXAMPLEDELETED123";

fn with_trust(mut object: Value, statements: Value) -> Value {
    object["spec"]["AssumeRolePolicyDocument"] = json!({"Statement": statements});
    object
}

fn for_repository(name: &str) -> Value {
    let provider = format!("arn:aws:iam::{ACCOUNT}:oidc-provider/ci.example.com");
    json!({"Effect": "Allow", "Action": "sts:AssumeRoleWithWebIdentity",
        "Principal": {"Federated": provider},
        "Condition": {"StringLike": {"ci.example.com:sub": format!("repo:acme/{name}:*")}}})
}

fn with_actions(mut object: Value, actions: &[&str]) -> Value {
    object["spec"]["PolicyDocument"]["Statement"][0]["Action"] = json!(actions);
    object
}

#[tokio::test]
async fn under_the_config_map_a_statement_that_iam_manager_drops_is_named() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "dropped").await;
    let both = json!([for_repository("shop"), for_repository("ui")]);
    let warnings = subject
        .apply(with_trust(subject.object(), both))
        .await
        .join("\n");
    assert!(
        warnings.contains("AssumeRolePolicyDocument.Statement[0]: is left out"),
        "{warnings}"
    );
    subject.state("Ready").await;
    let trust = subject.held().await.unwrap().trust;
    assert_eq!(trust["Statement"], json!([for_repository("ui")]));
}

#[tokio::test]
async fn a_narrowing_lands_while_iam_refuses_the_trust_policy() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "narrow").await;
    subject
        .ready(with_actions(
            subject.object(),
            &["s3:GetObject", "s3:DeleteObject"],
        ))
        .await;
    let refusal = Fault::aws(
        400,
        "MalformedPolicyDocument",
        "Invalid principal in policy",
    );
    let is_trust = subject.is_call("UpdateAssumeRolePolicy");
    let refused = stack.iam_proxy().on(is_trust).then(refusal);
    subject
        .apply(annotated(subject.object(), IRSA, "web"))
        .await;
    subject.says("Invalid principal").await;
    assert_eq!(
        subject.held().await.unwrap().inline["custom"],
        allowing("s3:GetObject")
    );
    refused.lift();
    subject.state("Ready").await;
}

#[tokio::test]
async fn a_namesake_of_a_deleted_principal_is_trusted_only_when_asked() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "namesake").await;
    let statements = trusting(json!({"AWS": DEPLOYER}))["Statement"].take();
    let version = |accounts, actions: &[&str]| {
        let object = with_trust(
            annotated(subject.object(), IRSA, accounts),
            statements.clone(),
        );
        with_actions(object, actions)
    };
    let before = subject
        .ready(version("web,old", &["s3:GetObject", "s3:DeleteObject"]))
        .await;
    // As IAM shows it after the deletion. moto would take the ARN again, as IAM does once there is
    // a new role of that name.
    let stale = before.trust.to_string().replace(DEPLOYER, DELETED_ID);
    let update = stack
        .iam()
        .update_assume_role_policy()
        .role_name(&subject.role);
    update.policy_document(stale).send().await.unwrap();
    subject
        .says(&format!("portreeve.dev/trust-again={DELETED_ID}"))
        .await;
    subject.event("DeletedPrincipal").await;

    subject.apply(version("web", &["s3:GetObject"])).await;
    subject.state("Error").await;
    let narrowed = subject.held().await.unwrap();
    assert_eq!(narrowed.inline["custom"], allowing("s3:GetObject"));
    assert_eq!(
        narrowed.trust["Statement"],
        json!([before.trust["Statement"][0]])
    );

    let wider = version("web", &["s3:PutObject"]);
    subject.apply(wider.clone()).await;
    subject.state("Error").await;
    subject.resynced().await;
    assert_eq!(subject.held().await, Some(narrowed));

    let asked = subject
        .ready(annotated(wider, "portreeve.dev/trust-again", DELETED_ID))
        .await;
    assert!(asked.trust.to_string().contains(DEPLOYER));
    assert_eq!(asked.inline["custom"], allowing("s3:PutObject"));
    assert_eq!(
        subject.state("Ready").await["deletedPrincipals"],
        Value::Null
    );
}

#[tokio::test]
async fn ready_means_that_a_pod_can_assume_the_role() {
    let stack = start_native().await;
    let team = stack.namespace("shop").await;
    a_role_waits_for_the_oidc_provider(&stack, &team).await;
    every_statement_that_was_judged_reaches_iam(&stack, &team).await;
    many_service_accounts_share_a_statement_or_are_told_that_they_cannot_fit(&stack, &team).await;
    removing_the_last_service_account_revokes_it(&stack, &team).await;
    the_platform_chooses_the_audience_and_a_reachable_issuer(&stack, &team).await;
}

async fn a_role_waits_for_the_oidc_provider(stack: &Stack, team: &str) {
    remove_oidc_provider(stack).await;
    let subject = Subject::new(stack, team, "api");
    subject.apply(subject.with_irsa()).await;
    let status = subject.says("there is no OIDC provider").await;
    let ready = condition(&json!({"status": status}), "Ready").clone();
    assert_eq!(
        [&ready["status"], &ready["reason"]],
        ["False", "NoOidcProvider"]
    );
    subject.event("NoOidcProvider").await;
    let lambda = Subject::new(stack, team, "lambda");
    let statements = trusting(json!({"Service": "lambda.amazonaws.com"}))["Statement"].take();
    lambda.ready(with_trust(lambda.object(), statements)).await;

    let create = stack.iam().create_open_id_connect_provider().url(ISSUER);
    create
        .client_id_list("sts.amazonaws.com")
        .send()
        .await
        .unwrap();
    subject.state("Ready").await;
    assert_eq!(subject.writes(), ["CreateRole", "PutRolePolicy"]);
}

async fn every_statement_that_was_judged_reaches_iam(stack: &Stack, team: &str) {
    let subject = Subject::new(stack, team, "ci");
    let both = json!([for_repository("shop"), for_repository("ui")]);
    let held = subject
        .ready(with_trust(subject.object(), both.clone()))
        .await;
    assert_eq!(held.trust["Statement"], both);
}

async fn many_service_accounts_share_a_statement_or_are_told_that_they_cannot_fit(
    stack: &Stack,
    team: &str,
) {
    let subject = Subject::new(stack, team, "many");
    let with = |count: usize, length: usize| {
        let names: Vec<_> = (0..count).map(|n| format!("{n:a>length$}")).collect();
        annotated(subject.object(), IRSA, &names.join(","))
    };
    assert_eq!(subject.apply(with(12, 8)).await, [""; 0]);
    subject.state("Ready").await;
    let trust = subject.held().await.unwrap().trust;
    let tests = trust["Statement"][0]["Condition"]["StringEquals"]
        .as_object()
        .unwrap();
    let subjects: Vec<_> = tests
        .values()
        .map(|it| it.as_array().unwrap().len())
        .collect();
    assert_eq!(subjects, [12]);
    assert!(trust.to_string().len() <= 2048);

    let refusal = stack.refuses_in(team, with(32, 250)).await;
    refusal.mentions("IAM allows at most");
    let warnings = subject.apply(with(12, 200)).await.join("\n");
    assert!(warnings.contains("IAM allows 2048 unless"), "{warnings}");
}

async fn removing_the_last_service_account_revokes_it(stack: &Stack, team: &str) {
    let subject = Subject::new(stack, team, "last");
    subject.ready(subject.with_irsa()).await;
    subject.apply(subject.object()).await;
    subject.says("the role has no trust policy").await;
    let trust = subject.held().await.unwrap().trust.to_string();
    assert!(!trust.contains("Allow"), "{trust}");
    subject.service_account_until("last", Value::is_null).await;
}

async fn the_platform_chooses_the_audience_and_a_reachable_issuer(stack: &Stack, team: &str) {
    let subject = Subject::new(stack, team, "api");
    configure(stack, json!({"oidcAudience": "openshift"})).await;
    subject.says("does not accept the audience openshift").await;
    configure(stack, json!({"oidcAudience": "sts.amazonaws.com"})).await;
    subject.state("Ready").await;
    let key = format!("{}:aud", ISSUER.trim_start_matches("https://"));
    let trust = subject.held().await.unwrap().trust;
    assert_eq!(
        trust["Statement"][0]["Condition"]["StringEquals"][key],
        "sts.amazonaws.com"
    );

    configure(
        stack,
        json!({"oidcIssuer": "https://kubernetes.default.svc"}),
    )
    .await;
    let status = subject.says("AWS cannot reach the cluster's issuer").await;
    assert_eq!(status["state"], "Error");
}
