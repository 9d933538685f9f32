//! Mint mode after the root key has been removed, when the operator serves nothing new.

use super::*;

fn no_root_key() -> Value {
    json!([{
        "type": "CredentialsProvisionFailure", "status": "True",
        "message": "failed to grant creds: unable to fetch root cloud cred secret: not found",
    }])
}

pub async fn a_request_that_was_never_served_is_withdrawn(stack: &Stack) {
    let finalizers = async |all: Value| {
        let patch = json!({"metadata": {"finalizers": all}});
        let patched = stack.patch(REQUEST, OPERATOR, "portreeve", patch).await;
        patched.unwrap();
    };
    finalizers(json!([FINALIZER])).await;
    set_request_conditions(stack, no_root_key()).await;
    let is_going = |it: &Value| it["metadata"]["deletionTimestamp"].is_string();
    let going = stack.wait_until(REQUEST, OPERATOR, "portreeve", is_going);
    // The operator is about to delete the Secret of this name.
    assert_ne!(going.await["spec"]["secretRef"]["name"], "portreeve-aws");
    finalizers(Value::Null).await;
    reported(stack, REQUESTED, "OperatorFailed", "has taken back").await;
    reported(stack, "Ready", "NoCredentials", "kube-system/aws-creds").await;
    let stored = || stack.get(REQUEST, OPERATOR, "portreeve");
    stays(
        "no request",
        Duration::from_secs(1),
        stored,
        Option::is_none,
    )
    .await;

    restart(stack).await;
    reported(stack, REQUESTED, "Requested", "is up to date").await;
}

pub async fn a_change_that_is_not_served_is_taken_back(stack: &Stack) {
    let set_status = async |status: Value| {
        let patch = json!({"status": status});
        let patched = stack.patch(REQUEST, OPERATOR, "portreeve/status", patch);
        patched.await.unwrap();
    };
    let served = request(stack).await;
    let generation = &served["metadata"]["generation"];
    set_status(json!({"provisioned": true, "lastSyncGeneration": generation})).await;
    let is_noted = |it: &Value| it["metadata"]["annotations"].is_object();
    stack
        .wait_until(REQUEST, OPERATOR, "portreeve", is_noted)
        .await;

    let more = json!([{"effect": "Allow", "action": ["kms:Sign"], "resource": "*"}]);
    stack.apply(aws_config(settings(more))).await.unwrap();
    let is_changed = |it: &Value| it["spec"] != served["spec"];
    stack
        .wait_until(REQUEST, OPERATOR, "portreeve", is_changed)
        .await;
    set_status(json!({"provisioned": false, "conditions": no_root_key()})).await;
    stack
        .wait_for(
            REQUEST,
            OPERATOR,
            "portreeve",
            "/spec",
            served["spec"].clone(),
        )
        .await;
    set_status(json!({"conditions": []})).await;
    reported(stack, REQUESTED, "OperatorFailed", "has taken back").await;
    reported(stack, "Ready", "Connected", "").await;
    let stored = || request(stack);
    stays("the served spec", Duration::from_secs(1), stored, |it| {
        !is_changed(it)
    })
    .await;

    stack.apply(aws_config(settings(json!([])))).await.unwrap();
    reported(stack, REQUESTED, "Requested", "is up to date").await;
}

async fn restart(stack: &Stack) {
    stack.server.restart().await;
    stack.plane.webhooks_in_force().await;
}
