//! The roles in AWS, as the leader and `check --aws` see them.

use std::time::Duration;

use super::*;
use crate::support::{Fault, NAMESPACE, REGION, Stack, stays, until};

const DETAILS: &str = "GetAccountAuthorizationDetails";

#[tokio::test]
async fn a_role_that_is_widened_by_hand_appears_in_the_guardrails_status() {
    let stack = Stack::builder().features("iam").moto().start().await;
    let role = stack.iam().create_role().role_name("by-hand");
    role.assume_role_policy_document(trusting("shop:api").to_string())
        .send()
        .await
        .unwrap();
    let grant = async |bucket| {
        let call = stack
            .iam()
            .put_role_policy()
            .role_name("by-hand")
            .policy_name("own");
        call.policy_document(reading(bucket)).send().await.unwrap();
    };
    let set = async |inventory: Value| {
        let spec = merged(json!({"region": REGION}), &json!({"inventory": inventory}));
        let metadata = json!({"name": "default", "namespace": NAMESPACE});
        let config = json!({"apiVersion": "portreeve.dev/v1alpha1", "kind": "AwsConfig", "metadata": metadata, "spec": spec});
        stack.apply(config).await
    };
    let count =
        |count: u32| stack.wait_for("IamGuardrail", "", "teams", "/status/violationCount", count);
    let violations = || {
        stack.server.metric(
            "portreeve_iam_guardrail_violations",
            &[("guardrail", "teams")],
        )
    };
    let failing = || stack.server.metric("portreeve_iam_inventory_failing", &[]);

    grant("payroll").await;
    stack
        .apply(guardrail(json!({"enforcement": "Audit"})))
        .await
        .unwrap();
    count(0).await;
    stays(
        "no violation while it is off",
        Duration::from_secs(1),
        violations,
        |it| *it == Some(0.0),
    )
    .await;
    set(json!({"interval": "soon"}))
        .await
        .unwrap_err()
        .mentions("spec.inventory.interval");
    set(json!({"interval": "1s"})).await.unwrap();
    count(1).await;
    grant("shop").await;
    count(0).await;
    grant("payroll").await;
    count(1).await;
    let stored = stack.get("IamGuardrail", "", "teams").await.unwrap();
    let named = &stored["status"]["violations"][0];
    assert_eq!(
        [&named["kind"], &named["namespace"], &named["name"]],
        ["AwsRole", "shop", "by-hand"]
    );
    assert_eq!(
        (violations().await, failing().await),
        (Some(1.0), Some(0.0))
    );
    assert!(stack.iam_proxy().writes().is_empty());

    let folder = Scratch::create();
    let check_aws = async || {
        let mut command = portreeve();
        command
            .args(["check", "--aws"])
            .arg(folder.write("guardrail.json", guardrail(json!({})).to_string()));
        let keys = [
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "test"),
            ("AWS_REGION", REGION),
        ];
        run(
            command
                .envs(keys)
                .env("AWS_ENDPOINT_URL", stack.iam_proxy().url()),
            "",
        )
        .await
    };
    let ran = check_aws().await;
    assert!(
        ran.code == Some(1) && ran.stdout.contains("AwsRole shop/by-hand is refused"),
        "{ran:?}"
    );

    // A read that is denied clears no violation, and stops nothing else.
    let denied = stack
        .iam_proxy()
        .on_action(DETAILS)
        .then(Fault::aws(403, "AccessDenied", "no"));
    until("the alert's metric", failing, |it| *it == Some(1.0)).await;
    let ran = check_aws().await;
    assert!(
        ran.code == Some(2) && ran.stderr.contains(DETAILS),
        "{ran:?}"
    );
    assert_eq!(violations().await, Some(1.0));
    stack.apply(guardrail(json!({}))).await.unwrap();
    let team = stack.namespace("team").await;
    let policy: Value = serde_json::from_str(&reading(&team)).unwrap();
    let iamrole = object(
        "iammanager.keikoproj.io/v1alpha1",
        "Iamrole",
        "api",
        json!({"PolicyDocument": policy}),
    );
    let account = json!({"iam.amazonaws.com/irsa-service-account": "api"});
    let iamrole = merged(
        annotated(iamrole, account),
        &json!({"metadata": {"namespace": team}}),
    );
    crate::support::eventually("the Iamrole to be admitted", || stack.apply(&iamrole)).await;
    stack
        .wait_for("Iamrole", &team, "api", "/status/state", "Ready")
        .await;

    // The Iamrole's own role keeps the guardrail, owner tags and all.
    denied.lift();
    grant("shop").await;
    count(0).await;
    grant("payroll").await;
    count(1).await;
    set(Value::Null).await.unwrap();
    count(0).await;
    assert_eq!(failing().await, Some(0.0));
}
