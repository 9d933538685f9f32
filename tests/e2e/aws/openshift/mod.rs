//! OpenShift in each credentials mode. The test plays the Cloud Credential Operator's part.

mod root_key;

use std::time::Duration;

use serde_json::{Value, json};

use self::root_key::{
    a_change_that_is_not_served_is_taken_back, a_request_that_was_never_served_is_withdrawn,
};
use super::{
    Key, assert_never_shown, aws_config, guardrail, new_key, ready, reported, role, role_says,
    signer,
};
use crate::support::{
    ACCOUNT, Fault, Manifest, NAMESPACE, Stack, portreeve, run, stand_in_crd, stays, test_data,
    until,
};

const OPERATOR: &str = "openshift-cloud-credential-operator";
const REQUEST: &str = "CredentialsRequest";
const REQUESTED: &str = "CredentialsRequested";
const FINALIZER: &str = "cloudcredential.openshift.io/deprovision";
const ENTRIES: &str = "/spec/providerSpec/statementEntries";
const TOKEN: &str = "projected-token-of-the-pod";

#[tokio::test]
async fn each_mode_works_when_openshift_arrives_after_the_start() {
    let crds = [
        ("config.openshift.io", "Infrastructure", "Cluster"),
        ("config.openshift.io", "Authentication", "Cluster"),
        ("operator.openshift.io", "CloudCredential", "Cluster"),
        ("cloudcredential.openshift.io", REQUEST, "Namespaced"),
    ];
    let crds = crds.map(|(group, kind, scope)| stand_in_crd(group, kind, scope));
    each_mode(json!(crds)).await;
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn each_mode_works_with_openshifts_own_crds() {
    let files = std::fs::read_dir(test_data("crds/openshift")).unwrap();
    let files = files.map(|entry| entry.unwrap().path());
    let yaml = files.filter(|path| path.extension().is_some_and(|it| it == "yaml"));
    each_mode(yaml.flat_map(|path| path.objects()).collect()).await;
}

async fn each_mode(crds: Value) {
    let builder = Stack::builder().features("iam,credentials").moto();
    let bare = ["AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
    let builder = bare
        .iter()
        .fold(builder, |builder, name| builder.without_env(name));
    let stack = &builder.env("PORTREEVE_LOG_LEVEL", "trace").start().await;
    let team = &stack.namespace("shop").await;
    stack
        .apply(json!([guardrail(), aws_config(settings(json!([])))]))
        .await
        .unwrap();
    reported(stack, "Ready", "NoRegion", "").await;
    stack
        .wait_for("IamGuardrail", "", "s3", "/status/observedGeneration", 1)
        .await;
    stack
        .apply_in(team, role("api", "s3:GetObject"))
        .await
        .unwrap();

    become_openshift(stack, crds).await;
    the_request_comes_before_any_credentials(stack, team).await;
    a_request_that_was_never_served_is_withdrawn(stack).await;
    let minted = mint(stack, team).await;
    let rotated = rotate(stack, team).await;
    the_request_follows_the_config_and_is_repaired(stack).await;
    a_change_that_is_not_served_is_taken_back(stack).await;
    passthrough_and_manual(stack, &minted).await;
    sts(stack, team).await;
    let secrets = [
        &minted.id,
        &minted.secret,
        &rotated.id,
        &rotated.secret,
        TOKEN,
    ];
    assert_never_shown(stack, &secrets).await;
}

async fn become_openshift(stack: &Stack, crds: Value) {
    stack.apply(crds).await.unwrap();
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": OPERATOR}});
    let infrastructure = singleton("config.openshift.io/v1", "Infrastructure", json!({}));
    stack
        .apply(json!([namespace, infrastructure]))
        .await
        .unwrap();
    set_mode(stack, "Mint", "").await;
    let platform = json!({"type": "AWS", "aws": {"region": "eu-central-1"}});
    let status = json!({"status": {"platformStatus": platform}});
    stack
        .patch("Infrastructure", "", "cluster/status", status)
        .await
        .unwrap();
}

async fn the_request_comes_before_any_credentials(stack: &Stack, team: &str) {
    reported(stack, REQUESTED, "Requested", "is up to date").await;
    let status = reported(stack, "Ready", "NoCredentials", "has yet to serve").await;
    assert_eq!(
        [&status["region"], &status["regionSource"]],
        ["eu-central-1", "Infrastructure"]
    );
    role_says(stack, team, "api", "waiting for AWS credentials").await;
    assert_eq!(stack.iam_proxy().calls().len(), 0);

    let mut print = portreeve();
    print.args([
        "credentials",
        "--format",
        "request",
        "--cluster-name",
        "test",
        "-",
    ]);
    let printed = run(&mut print, &aws_config(settings(json!([]))).to_string())
        .await
        .success();
    let spec = request(stack).await["spec"].take();
    assert_eq!(printed.objects()[0]["spec"], spec);
    assert_eq!(
        spec["secretRef"],
        json!({"name": "portreeve-aws", "namespace": NAMESPACE})
    );
    let resource = &spec["providerSpec"]["statementEntries"][0]["resource"];
    assert_eq!(resource, "arn:aws:iam::*:role/k8s-test.*");

    let failure =
        json!({"type": "InsufficientCloudCreds", "status": "True", "message": "too weak"});
    set_request_conditions(stack, json!([failure])).await;
    reported(
        stack,
        "Ready",
        "NoCredentials",
        "InsufficientCloudCreds: too weak",
    )
    .await;
    set_request_conditions(stack, json!([])).await;
}

async fn mint(stack: &Stack, team: &str) -> Key {
    let finalizer = json!({"metadata": {"finalizers": [FINALIZER]}});
    stack
        .patch(REQUEST, OPERATOR, "portreeve", finalizer)
        .await
        .unwrap();
    stack
        .iam()
        .create_user()
        .user_name("minted")
        .send()
        .await
        .unwrap();
    let key = new_key(stack, "minted").await;
    let too_new = Fault::aws(403, "InvalidClientTokenId", "The token is invalid.");
    let too_new = stack
        .iam_proxy()
        .on_action("GetCallerIdentity")
        .then(too_new);
    provide_key(stack, &key).await;
    reported(stack, "Ready", "CredentialsRefused", "InvalidClientTokenId").await;
    too_new.lift();

    let status = reported(stack, "Ready", "Connected", "").await;
    assert_eq!(status["credentialSource"], "Secret");
    assert_eq!(
        status["identity"]["arn"],
        format!("arn:aws:iam::{ACCOUNT}:user/minted")
    );
    ready(stack, team, "api").await;
    let narrowed = format!("arn:aws:iam::{ACCOUNT}:role/k8s-test.*");
    stack
        .wait_for(
            REQUEST,
            OPERATOR,
            "portreeve",
            &format!("{ENTRIES}/0/resource"),
            narrowed,
        )
        .await;
    key
}

async fn rotate(stack: &Stack, team: &str) -> Key {
    let key = new_key(stack, "minted").await;
    provide_key(stack, &key).await;
    let connections = || async { stack.server.logs().matches("connected to AWS").count() };
    until("a session with the new key", connections, |count| {
        *count == 2
    })
    .await;
    stack.iam_proxy().forget();
    stack
        .apply_in(team, role("api", "s3:PutObject"))
        .await
        .unwrap();
    ready(stack, team, "api").await;
    let writes = stack.iam_proxy().writes();
    assert_eq!(writes.iter().map(signer).collect::<Vec<_>>(), [&key.id]);
    key
}

async fn the_request_follows_the_config_and_is_repaired(stack: &Stack) {
    let decrypt = json!({"effect": "Allow", "action": ["kms:Decrypt"], "resource": "*"});
    let has_decrypt = |it: &Value| {
        it.pointer(ENTRIES)
            .unwrap()
            .as_array()
            .unwrap()
            .contains(&decrypt)
    };
    stack
        .apply(aws_config(settings(json!([decrypt]))))
        .await
        .unwrap();
    let good = stack
        .wait_until(REQUEST, OPERATOR, "portreeve", has_decrypt)
        .await["spec"]
        .take();

    stack
        .apply(aws_config(settings(json!(vec![&decrypt; 14]))))
        .await
        .unwrap();
    reported(stack, REQUESTED, "InvalidConfig", "IAM has room for 1848").await;
    assert_eq!(
        request(stack).await["spec"],
        good,
        "the last good request stays"
    );
    stack
        .apply(aws_config(settings(json!([decrypt]))))
        .await
        .unwrap();

    let everything = json!({"effect": "Allow", "action": ["*"], "resource": "*"});
    let edit = json!({"spec": {
        "secretRef": {"namespace": "elsewhere"},
        "cloudTokenPath": "/elsewhere",
        "providerSpec": {"statementEntries": [everything]},
    }});
    stack
        .patch(REQUEST, OPERATOR, "portreeve", edit)
        .await
        .unwrap();
    let repaired = stack
        .wait_for(REQUEST, OPERATOR, "portreeve", "/spec", good.clone())
        .await;
    assert_eq!(repaired["metadata"]["finalizers"], json!([FINALIZER]));

    stack.delete(REQUEST, OPERATOR, "portreeve").await;
    reported(stack, REQUESTED, "Deleting", "once it has gone").await;
    let release = json!({"metadata": {"finalizers": null}});
    stack
        .patch(REQUEST, OPERATOR, "portreeve", release)
        .await
        .unwrap();
    let is_new = |it: &Value| it["metadata"]["uid"] != repaired["metadata"]["uid"];
    assert_eq!(
        stack
            .wait_until(REQUEST, OPERATOR, "portreeve", is_new)
            .await["spec"],
        good
    );

    stack.delete("AwsConfig", NAMESPACE, "default").await;
    stack
        .wait_until(REQUEST, OPERATOR, "portreeve", |it| !has_decrypt(it))
        .await;
    stack.apply(aws_config(settings(json!([])))).await.unwrap();
    reported(stack, REQUESTED, "Requested", "").await;

    tokio::time::sleep(Duration::from_millis(500)).await;
    let writes = || async { stack.plane.writes_in(OPERATOR).len() };
    let before = writes().await;
    stack.server.restart().await;
    stays(
        "no write to a request that is right",
        Duration::from_secs(2),
        writes,
        |n| *n == before,
    )
    .await;
}

async fn passthrough_and_manual(stack: &Stack, key: &Key) {
    set_mode(stack, "Passthrough", "").await;
    reported(
        stack,
        REQUESTED,
        "Requested",
        "the statements limit nothing",
    )
    .await;
    reported(stack, "Ready", "Connected", "").await;

    set_mode(stack, "Manual", "").await;
    stack.delete("Secret", NAMESPACE, "portreeve-aws").await;
    reported(stack, "Ready", "NoCredentials", "mode is Manual; create it").await;
    reported(stack, REQUESTED, "Requested", "until an administrator").await;
    assert_eq!(stack.server.get("/readyz").await.unwrap().status, 200);
    provide(stack, json!({"aws_secret_access_key": key.secret})).await;
    reported(stack, "Ready", "InvalidSecret", "holds no credentials").await;
    provide(
        stack,
        json!({"credentials": profile(key).replace('\n', "\r\n")}),
    )
    .await;
    reported(stack, "Ready", "Connected", "").await;
}

async fn sts(stack: &Stack, team: &str) {
    set_mode(stack, "Manual", "https://oidc.example.com").await;
    stack.delete("Secret", NAMESPACE, "portreeve-aws").await;
    reported(stack, "Ready", "NoCredentials", "ROLEARN").await;

    let own_role = format!("arn:aws:iam::{ACCOUNT}:role/portreeve");
    stack.server.env("ROLEARN", &own_role).restart().await;
    stack.plane.webhooks_in_force().await;
    let named = "/spec/providerSpec/stsIAMRoleARN";
    let request = stack
        .wait_for(REQUEST, OPERATOR, "portreeve", named, &*own_role)
        .await;
    assert_eq!(
        request["spec"]["cloudTokenPath"],
        "/var/run/secrets/openshift/serviceaccount/token"
    );

    let token = stack.plane.folder.join("token");
    let profile = format!(
        "[default]\nsts_regional_endpoints = regional\nrole_arn = {own_role}\n\
         web_identity_token_file = {}",
        token.display()
    );
    provide(stack, json!({"credentials": profile})).await;
    reported(
        stack,
        "Ready",
        "NoCredentials",
        "project a service account token there",
    )
    .await;
    stack.iam_proxy().forget();
    std::fs::write(token, TOKEN).unwrap();
    let status = reported(stack, "Ready", "Connected", "").await;
    assert_eq!(status["credentialSource"], "SecretWebIdentity");
    let assumed = format!("arn:aws:sts::{ACCOUNT}:assumed-role/portreeve/portreeve");
    assert_eq!(status["identity"]["arn"], assumed);
    assert_eq!(
        stack.iam_proxy().calls()[0].param("WebIdentityToken"),
        TOKEN
    );
    stack
        .apply_in(team, role("worker", "s3:GetObject"))
        .await
        .unwrap();
    ready(stack, team, "worker").await;
}

fn settings(additional: Value) -> Value {
    json!({"roles": {"permissionsBoundary": "limit"}, "additionalPermissions": additional})
}

async fn request(stack: &Stack) -> Value {
    stack.get(REQUEST, OPERATOR, "portreeve").await.unwrap()
}

async fn set_request_conditions(stack: &Stack, conditions: Value) {
    let status = json!({"provisioned": false, "lastSyncGeneration": 0, "conditions": conditions});
    stack
        .patch(
            REQUEST,
            OPERATOR,
            "portreeve/status",
            json!({"status": status}),
        )
        .await
        .unwrap();
}

async fn set_mode(stack: &Stack, mode: &str, issuer: &str) {
    let objects = json!([
        singleton(
            "operator.openshift.io/v1",
            "CloudCredential",
            json!({"credentialsMode": mode})
        ),
        singleton(
            "config.openshift.io/v1",
            "Authentication",
            json!({"serviceAccountIssuer": issuer})
        ),
    ]);
    stack.apply(objects).await.unwrap();
}

fn profile(key: &Key) -> String {
    format!(
        "[default]\naws_access_key_id = {}\naws_secret_access_key = {}",
        key.id, key.secret
    )
}

async fn provide_key(stack: &Stack, key: &Key) {
    let data = json!({
        "aws_access_key_id": key.id, "aws_secret_access_key": key.secret, "credentials": profile(key),
    });
    provide(stack, data).await;
}

async fn provide(stack: &Stack, data: Value) {
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret",
        "metadata": {"name": "portreeve-aws", "namespace": NAMESPACE}, "stringData": data,
    });
    match stack.get("Secret", NAMESPACE, "portreeve-aws").await {
        Some(_) => stack.replace(secret).await.unwrap(),
        None => stack.create(secret).await.unwrap(),
    };
}

fn singleton(api_version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "cluster"}, "spec": spec})
}
