//! Off OpenShift: the region, the SDK's sources of credentials, and AWS being down.

use serde_json::json;

use super::{
    add_oidc_provider, assert_never_shown, aws_config, credential_scope, guardrail, ready,
    reported, role, role_says, signer,
};
use crate::support::{ACCOUNT, Fault, Identity, Proxy, Stack};

const TOKEN: &str = "projected-token-of-the-pod";
const POD_KEY: &str = "ASIAPODIDENTITY00001";
const POD_SECRET: &str = "secret-from-the-pod-identity-agent";
const POD_SESSION: &str = "session-from-the-pod-identity-agent";

#[tokio::test]
async fn it_waits_for_a_region_and_credentials_and_takes_them_from_wherever_they_come() {
    let builder = Stack::builder().features("iam,credentials").moto();
    let bare = ["AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
    let builder = bare
        .iter()
        .fold(builder, |builder, name| builder.without_env(name));
    let stack = builder.env("PORTREEVE_LOG_LEVEL", "trace").start().await;
    let team = stack.namespace("shop").await;

    admission_works_and_roles_say_what_they_wait_for(&stack, &team).await;
    irsa_works_in_another_partition(&stack, &team).await;
    pod_identity_works_over_https(&stack, &team).await;
    an_outage_is_reported_and_ends_by_itself(&stack, &team).await;
    assert_never_shown(&stack, &[TOKEN, POD_KEY, POD_SECRET, POD_SESSION]).await;
}

async fn admission_works_and_roles_say_what_they_wait_for(stack: &Stack, team: &str) {
    stack
        .apply(json!([guardrail(), aws_config(json!({}))]))
        .await
        .unwrap();
    reported(stack, "Ready", "NoRegion", "set spec.region").await;
    stack
        .wait_for("IamGuardrail", "", "s3", "/status/observedGeneration", 1)
        .await;
    stack
        .refuses_in(team, role("greedy", "s3:PutObjectAcl"))
        .await
        .mentions("s3:PutObjectAcl");
    let mut api = role("api", "s3:GetObject");
    api["spec"]["PolicyDocument"]["Statement"][0]["Resource"][0] =
        "arn:aws-us-gov:s3:::acme-data/*".into();
    stack.apply_in(team, api).await.unwrap();
    role_says(stack, team, "api", "no AWS region is known").await;

    stack
        .refuses(aws_config(json!({"region": "Ohio"})))
        .await
        .mentions("spec.region");
    let settings = json!({"region": "us-gov-west-1", "roles": {"permissionsBoundary": "limit"}});
    stack.apply(aws_config(settings)).await.unwrap();
    let status = reported(
        stack,
        "Ready",
        "NoCredentials",
        "use IRSA or EKS Pod Identity",
    )
    .await;
    assert_eq!(
        [&status["region"], &status["regionSource"]],
        ["us-gov-west-1", "AwsConfig"]
    );
    role_says(stack, team, "api", "no AWS credentials were found").await;
    assert!(
        stack
            .server
            .readiness()
            .await
            .contains("aws: waiting: no AWS credentials")
    );
    assert_eq!(stack.iam_proxy().calls().len(), 0);
}

async fn irsa_works_in_another_partition(stack: &Stack, team: &str) {
    let own_role = format!("arn:aws-us-gov:iam::{ACCOUNT}:role/portreeve");
    add_oidc_provider(stack, "us-gov-west-1").await;
    let token = stack.plane.folder.join("irsa-token");
    stack
        .server
        .env("AWS_ROLE_ARN", &own_role)
        .env("AWS_WEB_IDENTITY_TOKEN_FILE", token.display());
    stack.server.restart().await;
    reported(stack, "Ready", "NoCredentials", "from WebIdentity").await;
    std::fs::write(&token, TOKEN).unwrap();
    let status = reported(stack, "Ready", "Connected", "").await;
    assert_eq!(status["credentialSource"], "WebIdentity");
    assert_eq!(status["identity"]["account"], ACCOUNT);

    let arn = ready(stack, team, "api").await["roleARN"].take();
    assert_eq!(
        arn,
        format!("arn:aws-us-gov:iam::{ACCOUNT}:role/k8s-test.{team}.api")
    );
    let calls = stack.iam_proxy().calls();
    let call = |action| calls.iter().find(|call| call.action == action).unwrap();
    let assume = call("AssumeRoleWithWebIdentity");
    assert_eq!(
        [assume.param("RoleArn"), assume.param("WebIdentityToken")],
        [&own_role, TOKEN]
    );
    let create = call("CreateRole");
    let in_partition = |resource| format!("arn:aws-us-gov:iam::{ACCOUNT}:{resource}");
    assert_eq!(
        create.param("PermissionsBoundary"),
        in_partition("policy/limit")
    );
    let provider = in_partition("oidc-provider/oidc.example.com/id/TEST");
    assert!(
        create.param("AssumeRolePolicyDocument").contains(&provider),
        "{create:?}"
    );
}

/// The proxy's answer stands in for the EKS Pod Identity agent.
async fn pod_identity_works_over_https(stack: &Stack, team: &str) {
    let keys = json!({
        "AccessKeyId": POD_KEY, "SecretAccessKey": POD_SECRET, "Token": POD_SESSION,
        "AccountId": ACCOUNT, "Expiration": "2100-01-01T00:00:00Z",
    });
    let agent = stack.iam_proxy().on(|call| call.path == "/v1/credentials");
    let agent = agent.then(Fault::Answer(200, keys.to_string()));
    let identity = Identity::generate();
    let https = Proxy::https(&stack.moto().url(), &identity).await;
    let folder = &stack.plane.folder;
    // As the pod has them: the image's roots, and a ConfigMap's keys as links into a folder.
    let [roots, mount] = ["roots", "trusted-ca"].map(|name| folder.join(name));
    std::fs::create_dir(&roots).unwrap();
    std::fs::create_dir_all(mount.join("..data")).unwrap();
    folder.write("roots/public.crt", Identity::generate().authority);
    folder.write("trusted-ca/..data/corp", &identity.authority);
    std::os::unix::fs::symlink("..data/corp", mount.join("corp")).unwrap();
    (stack
        .server
        .without_env("AWS_ROLE_ARN")
        .without_env("AWS_WEB_IDENTITY_TOKEN_FILE"))
    .env(
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        stack.iam_proxy().url() + "/v1/credentials",
    )
    .env(
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
        folder.write("pod-token", TOKEN).display(),
    )
    .env("AWS_REGION", "eu-west-1")
    .env("AWS_ENDPOINT_URL", https.url())
    .env(
        "SSL_CERT_DIR",
        format!("{}:{}", roots.display(), mount.display()),
    );
    stack.server.restart().await;
    stack.plane.webhooks_in_force().await;

    stack
        .apply_in(team, role("worker", "s3:GetObject"))
        .await
        .unwrap();
    ready(stack, team, "worker").await;
    let status = reported(stack, "Ready", "Connected", "").await;
    assert_eq!(status["credentialSource"], "Container");
    assert_eq!(
        [&status["region"], &status["regionSource"]],
        ["eu-west-1", "Environment"]
    );
    assert_eq!(agent.hit().await.headers["authorization"], TOKEN);
    assert!(
        https
            .writes()
            .iter()
            .any(|call| call.action == "CreateRole")
    );
    assert!(https.calls().iter().all(|call| signer(call) == POD_KEY));
    for call in https.calls() {
        let signed_for = &credential_scope(&call)[2..];
        assert!(
            signed_for == ["us-east-1", "iam"] || signed_for == ["eu-west-1", "sts"],
            "{signed_for:?}"
        );
    }
    stack
        .server
        .env("AWS_ENDPOINT_URL", stack.iam_proxy().url());
}

async fn an_outage_is_reported_and_ends_by_itself(stack: &Stack, team: &str) {
    let quoting = format!("{POD_KEY} is having a bad day\nx-amz-security-token:{POD_SESSION}");
    let to_aws = stack.iam_proxy().on(|call| call.path == "/");
    let outage = to_aws.then(Fault::aws(503, "ServiceUnavailable", &quoting));
    stack.server.restart().await;
    stack.plane.webhooks_in_force().await;
    let status = reported(
        stack,
        "Ready",
        "AwsUnreachable",
        "[key] is having a bad day",
    )
    .await;
    assert_eq!(
        status["identity"]["account"], ACCOUNT,
        "a restart must not forget the account"
    );
    assert_eq!(
        stack.server.metric("portreeve_aws_connected", &[]).await,
        Some(0.0)
    );
    stack
        .apply_in(team, role("late", "s3:GetObject"))
        .await
        .unwrap();
    role_says(stack, team, "late", "cannot reach AWS STS").await;

    outage.lift();
    reported(stack, "Ready", "Connected", "").await;
    ready(stack, team, "late").await;
    assert_eq!(
        stack.server.metric("portreeve_aws_connected", &[]).await,
        Some(1.0)
    );
}
