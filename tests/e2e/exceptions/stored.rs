//! Exceptions that are already in the cluster.

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use super::{
    Crds,
    objects::{
        CEL, CLASSIC, cel_exception, exception, expiring, guarded_namespace, guardrail, in_force,
        validating_policy,
    },
    with_both_crds,
};
use crate::support::{Stack, condition, until};

with_both_crds!(
    they_are_judged_again_when_anything_changes,
    they_are_deleted_when_they_expire
);

/// Waits until the guardrail's status names exactly these exceptions.
async fn offenders(stack: &Stack, guardrail: &str, names: &[&str]) -> Value {
    let named = |stored: &Value| {
        let violations = stored["status"]["violations"].as_array();
        violations.is_some_and(|all| all.iter().map(|violation| &violation["name"]).eq(names))
    };
    stack
        .wait_until("ExceptionGuardrail", "", guardrail, named)
        .await
}

async fn they_are_judged_again_when_anything_changes(crds: Crds) {
    let stack = crds.shared().await;
    let team = stack.namespace("team").await;
    let own = format!("request.namespace == '{team}'");
    stack.apply(exception(&team, "wide", "*")).await.unwrap();
    stack
        .apply(exception(&team, "narrow", &team))
        .await
        .unwrap();
    stack
        .apply(cel_exception(&team, "two", "goes-native", &[&own, "true"]))
        .await
        .unwrap();
    let spec = json!({"namespaceSelector": {"matchLabels": {"guarded-by": "late"}}, "enforcement": "Audit"});
    in_force(&stack, guardrail("late", spec)).await;
    offenders(&stack, "late", &[]).await;

    let label = json!({"metadata": {"labels": {"guarded-by": "late"}}});
    stack.patch("Namespace", "", &team, label).await.unwrap();
    let broken = offenders(&stack, "late", &["wide"]).await;
    assert_eq!(condition(&broken, "Compliant")["status"], "False");
    let note = stack
        .event(CLASSIC, &team, "wide", "GuardrailViolated")
        .await;
    assert!(
        note.contains("guardrail late") && note.contains("can match other namespaces"),
        "{note}"
    );
    let labels = [("guardrail", "late"), ("namespace", &team)];
    let metric = || {
        stack
            .server
            .metric("portreeve_exception_violations", &labels)
    };
    until("the metric to count it", metric, |count| {
        *count == Some(1.0)
    })
    .await;

    let mut native = validating_policy("goes-native", &["services"]);
    native["spec"]["autogen"] = json!({"validatingAdmissionPolicy": {"enabled": true}});
    stack.apply(native).await.unwrap();
    offenders(&stack, "late", &["two", "wide"]).await;

    let protect = json!({"spec": {"protectedPolicies": ["labels"]}});
    stack
        .patch("ExceptionGuardrail", "", "late", protect)
        .await
        .unwrap();
    offenders(&stack, "late", &["narrow", "two", "wide"]).await;
    assert_eq!(stack.events(CLASSIC, &team, "wide").await.len(), 1);

    for (kind, name) in [(CLASSIC, "wide"), (CLASSIC, "narrow"), (CEL, "two")] {
        stack.delete(kind, &team, name).await;
    }
    let clean = offenders(&stack, "late", &[]).await;
    assert_eq!(condition(&clean, "Compliant")["status"], "True");
    until("the metric to go", metric, Option::is_none).await;
}

async fn they_are_deleted_when_they_expire(crds: Crds) {
    let stack = crds.shared().await;
    let team = guarded_namespace(&stack, json!({"maxLifetime": "720h"})).await;
    let in_an_hour = Timestamp::now() + 1.hour();
    let mut held = expiring(exception(&team, "held", &team), in_an_hour);
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    stack.apply(&held).await.unwrap();
    stack
        .apply(expiring(exception(&team, "lasting", &team), in_an_hour))
        .await
        .unwrap();
    let notice = stack.event(CLASSIC, &team, "held", "ExpiringSoon").await;
    assert!(notice.contains(&in_an_hour.to_string()), "{notice}");

    let soon = Timestamp::now() + 5.seconds();
    let mut cel = cel_exception(
        &team,
        "cel",
        "labels",
        &[&format!("request.namespace == '{team}'")],
    );
    cel["spec"]["expiresAt"] = soon.to_string().into();
    let both = json!([expiring(held, soon), cel]);
    stack.apply(&both).await.unwrap();
    for (kind, name) in [(CLASSIC, "held"), (CEL, "cel")] {
        stack.gone(kind, &team, name).await;
        assert!(Timestamp::now() >= soon);
        stack.event(kind, &team, name, "Expired").await;
    }
    stack.refuses(&both[0]).await.mentions("expired at");
    stack
        .refuses(&both[1])
        .await
        .mentions("spec.expiresAt: the exception expired");
    assert!(stack.get(CLASSIC, &team, "lasting").await.is_some());
    assert_eq!(
        stack
            .server
            .metric("portreeve_exceptions_expired_total", &[])
            .await,
        Some(2.0)
    );
}

#[tokio::test]
async fn what_got_in_while_the_webhook_was_off_is_reported_and_stops_nothing() {
    let stack = Crds::StandIn.builder().install().await;
    let webhooks = stack
        .get("ValidatingWebhookConfiguration", "", "portreeve")
        .await
        .unwrap();
    stack
        .patch(
            "ValidatingWebhookConfiguration",
            "",
            "portreeve",
            json!({"webhooks": null}),
        )
        .await
        .unwrap();
    let team = stack.namespace("team").await;
    let mut odd = exception(&team, "odd", &team);
    odd["spec"]["match"] = 7.into();
    let mut deep = exception(&team, "deep", &team);
    deep["spec"]["conditions"] = (0..200).fold(json!(1), |inner, _| json!([inner]));
    let stale = expiring(exception(&team, "stale", &team), "2001-01-01");
    let days = json!({"maxLifetime": "30d", "namespaceSelector": {"matchLabels": {"days": "yes"}}});
    let guardrails = [guardrail("default", json!({})), guardrail("days", days)];
    stack
        .create(json!([odd, deep, stale, guardrails[0], guardrails[1]]))
        .await
        .unwrap();
    let restore = json!({"webhooks": webhooks["webhooks"]});
    stack
        .patch("ValidatingWebhookConfiguration", "", "portreeve", restore)
        .await
        .unwrap();
    stack.serve().await;

    stack.gone(CLASSIC, &team, "stale").await;
    offenders(&stack, "default", &["deep", "odd"]).await;
    stack
        .event(CLASSIC, &team, "deep", "GuardrailViolated")
        .await;
    let unreadable = offenders(&stack, "days", &[]).await;
    assert_eq!(condition(&unreadable, "Ready")["reason"], "Invalid");
    stack.apply(exception(&team, "fine", &team)).await.unwrap();
    let other = stack
        .labelled_namespace("team", json!({"days": "yes"}))
        .await;
    stack
        .refuses(exception(&other, "fine", &other))
        .await
        .mentions("repairs the guardrail's spec.maxLifetime");
}
