//! Managed policies, the length of sessions, and a guardrail's boundary.

use super::*;

const LIMITED: &str = "LimitedByBoundary";

/// Gives the guardrails and exemptions that it used, as they were while in force.
pub async fn all(stack: &Stack) -> Vec<Value> {
    only_what_portreeve_attached_is_detached(stack).await;
    let exemption = what_an_expired_exemption_admitted_is_detached(stack).await;
    let guardrail = a_guardrails_boundary_replaces_the_clusters(stack).await;
    vec![exemption, guardrail]
}

pub fn attaching(mut object: Value, names: &[&str]) -> Value {
    object["spec"]["ManagedPolicyArns"] = names.iter().map(|it| policy_arn(it)).collect();
    object
}

async fn only_what_portreeve_attached_is_detached(stack: &Stack) {
    let api = Subject::fresh(stack, "managed").await;
    let refusal = stack.refuses_in(&api.namespace, attaching(api.with_irsa(), &["cluster"]));
    refusal.await.mentions("spec.ManagedPolicyArns[0]");
    let before = api.ready(api.with_irsa()).await;
    assert_eq!(before.session, 43_200);
    api.attach("shared-b").await;

    let mut object = attaching(api.with_irsa(), &["shared-a", "shared-b"]);
    object["spec"]["MaxSessionDuration"] = 3_600.into();
    object["spec"]
        .as_object_mut()
        .unwrap()
        .remove("PolicyDocument");
    let denial = Fault::aws(403, "AccessDenied", "no tags");
    let untagged = stack.iam_proxy().on(api.is_call("TagRole")).then(denial);
    api.apply(object).await;
    api.says("no tags").await;
    assert_eq!(api.held().await.unwrap().attached, ["shared-b"]);
    untagged.lift();
    api.state("Ready").await;
    let held = api.held().await.unwrap();
    assert_eq!((held.session, held.inline.len()), (3_600, 0));
    assert_eq!(held.attached, ["shared-a", "shared-b"]);

    api.apply(attaching(api.with_irsa(), &["shared-missing"]))
        .await;
    api.says("shared-missing is not attached: iam:GetPolicy failed")
        .await;
    let after = api.held().await.unwrap();
    assert_eq!(after.attached, ["shared-b"]);
    assert_eq!(after.tags["portreeve.dev/policies"], "");
    assert_eq!(
        (after.session, after.inline),
        (before.session, before.inline)
    );
    api.delete().await;
}

async fn what_an_expired_exemption_admitted_is_detached(stack: &Stack) -> Value {
    let api = Subject::fresh(stack, "expiry").await;
    for name in ["lake-read", "lake-theirs"] {
        create_policy(stack, name, &allowing("s3:GetObject")).await;
    }
    let everything = json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "s3:*", "Resource": "*"}]});
    create_policy(stack, "lake-admin", &everything).await;
    let spec = json!({"guardrails": ["teams"], "namespaces": [api.namespace], "reason": "Reads the lake.",
        "managedPolicies": [policy_arn("lake-*")]});
    let exemption = own("IamExemption", "lake", spec);
    put_in_force(stack, exemption.clone()).await;
    api.apply(attaching(api.with_irsa(), &["lake-admin"])).await;
    api.says("s3:DeleteBucket").await;
    assert_eq!(api.held().await.unwrap().attached, [""; 0]);

    api.attach("lake-theirs").await;
    let object = attaching(api.with_irsa(), &["lake-read", "lake-theirs", "shared-a"]);
    let before = api.ready(object.clone()).await;
    assert_eq!(before.attached, ["lake-read", "lake-theirs", "shared-a"]);
    api.apply(annotated(object, "portreeve.dev/paused", "true"))
        .await;
    api.says("paused").await;
    let ended = json!({"spec": {"expires": "2020-01-01"}});
    stack
        .patch("IamExemption", "", "lake", ended)
        .await
        .unwrap();
    api.until(|it| condition(it, "Restricted")["status"] == "True")
        .await;
    let attached = vec!["lake-theirs".into(), "shared-a".into()];
    assert_eq!(api.held().await.unwrap(), Held { attached, ..before });
    api.says("admitted this until").await;
    exemption
}

async fn a_guardrails_boundary_replaces_the_clusters(stack: &Stack) -> Value {
    let api = Subject::fresh(stack, "bounded").await;
    create_policy(stack, "reading", &allowing("s3:GetObject")).await;
    assert_eq!(
        api.ready(api.with_irsa()).await.boundary,
        Some(policy_arn("cluster"))
    );
    let alone = condition(&api.until(|_| true).await, LIMITED).clone();
    assert_eq!(alone["reason"], "NothingFound");
    let setting = |name, boundary: &str, enforcement: &str| {
        let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": api.namespace}});
        let spec = json!({"applyDefaults": false, "namespaceSelector": selector,
            "permissionsBoundary": boundary, "enforcement": enforcement});
        own("IamGuardrail", name, spec)
    };
    put_in_force(stack, setting("second", "cluster", "Warn")).await;
    let first = setting("first", "reading", "Deny");
    put_in_force(stack, first.clone()).await;
    let boundary = || async { api.held().await.unwrap().boundary };
    until("the boundary", boundary, |it| {
        *it == Some(policy_arn("reading"))
    })
    .await;

    for (object, request) in [
        (
            granting(api.with_irsa(), "s3:PutObject"),
            "s3:PutObject on arn:aws:s3:::data/",
        ),
        (attaching(api.with_irsa(), &["shared-a"]), "(in shared-a)"),
    ] {
        api.ready(object).await;
        let limited = condition(&api.until(|_| true).await, LIMITED).clone();
        assert_eq!(limited["status"], "True");
        assert!(
            limited["message"].as_str().unwrap().contains(request),
            "{limited}"
        );
    }
    assert!(api.event(LIMITED).await.contains("policy/reading"));

    put_in_force(stack, setting("second", "cluster", "Deny")).await;
    let status = api.state("PolicyNotAllowed").await;
    let why = status["errorDescription"].as_str().unwrap();
    assert!(
        why.contains("but guardrail \"first\"") && why.contains("but guardrail \"second\""),
        "{why}"
    );
    assert_eq!(
        api.held().await.unwrap().boundary,
        Some(policy_arn("reading"))
    );
    first
}
