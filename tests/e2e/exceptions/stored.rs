//! Exceptions that are already in the cluster.

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use super::{
    Crds,
    objects::{
        CEL, CLASSIC, TTL, cel_exception, exception, expiring, guarded_namespace, guardrail,
        in_force, validating_policy, with_ttl,
    },
    with_both_crds,
};
use crate::support::{Stack, condition, eventually, until};

with_both_crds!(
    they_are_judged_again_when_anything_changes,
    they_are_deleted_when_they_expire,
    the_ttl_label_is_enforced_where_a_guardrail_relies_on_it,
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
    let deleted = stack
        .server
        .metric("portreeve_exceptions_expired_total", &[]);
    assert!(deleted.await >= Some(2.0));
}

async fn the_ttl_label_is_enforced_where_a_guardrail_relies_on_it(crds: Crds) {
    let stack = crds.shared().await;
    let team = guarded_namespace(&stack, json!({"maxLifetime": "48h"})).await;
    let trial = guarded_namespace(
        &stack,
        json!({"maxLifetime": "48h", "enforcement": "Audit"}),
    )
    .await;
    let free = guarded_namespace(&stack, json!({})).await;
    let labelled =
        |namespace: &str, name, ttl| with_ttl(exception(namespace, name, namespace), ttl);

    stack.apply(labelled(&team, "daily", "1d")).await.unwrap();
    for (ttl, expected) in [
        (json!("3d"), "past maxLifetime"),
        (Value::Null, "required by maxLifetime"),
    ] {
        let edit = json!({"metadata": {"labels": {TTL: ttl}}});
        let outcome = stack.patch(CLASSIC, &team, "daily", edit).await;
        outcome.unwrap_err().mentions(expected);
    }

    let dated = expiring(labelled(&team, "dated", "5s"), Timestamp::now() + 1.hour());
    let mut held = labelled(&team, "held", "7s");
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    let all = json!([
        labelled(&free, "left", "5s"),
        labelled(&trial, "left", "5s"),
        dated,
        held
    ]);
    stack.apply(all).await.unwrap();
    stack.gone(CLASSIC, &team, "held").await;
    stack.event(CLASSIC, &team, "held", "Expired").await;
    let note = stack
        .event(CLASSIC, &trial, "left", "GuardrailViolated")
        .await;
    assert!(note.contains("Kyverno has not deleted"), "{note}");
    for (namespace, name) in [
        (&team, "daily"),
        (&team, "dated"),
        (&trial, "left"),
        (&free, "left"),
    ] {
        assert!(
            stack.get(CLASSIC, namespace, name).await.is_some(),
            "{name}"
        );
    }

    let limit = json!({"spec": {"maxLifetime": "48h"}});
    stack
        .patch("ExceptionGuardrail", "", &free, limit)
        .await
        .unwrap();
    stack.gone(CLASSIC, &free, "left").await;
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
    let probe = exception(&team, "probe", &team);
    eventually("the webhooks to go", || stack.dry_run(&probe)).await;
    let mut odd = exception(&team, "odd", &team);
    odd["spec"]["match"] = 7.into();
    let mut deep = exception(&team, "deep", &team);
    deep["spec"]["conditions"] = (0..200).fold(json!(1), |inner, _| json!([inner]));
    let mut large = exception(&team, "large", &team);
    large["spec"]["match"]["any"][0]["resources"]["names"] = json!(vec!["a"; 30_000]);
    let mut stale = expiring(large.clone(), "2001-01-01");
    stale["metadata"]["name"] = "stale".into();
    let days = json!({"maxLifetime": "30d", "namespaceSelector": {"matchLabels": {"days": "yes"}}});
    let guardrails = [guardrail("default", json!({})), guardrail("days", days)];
    stack
        .create(json!([
            odd,
            deep,
            large,
            stale,
            guardrails[0],
            guardrails[1]
        ]))
        .await
        .unwrap();
    let restore = json!({"webhooks": webhooks["webhooks"]});
    stack
        .patch("ValidatingWebhookConfiguration", "", "portreeve", restore)
        .await
        .unwrap();
    stack.serve().await;

    stack.gone(CLASSIC, &team, "stale").await;
    offenders(&stack, "default", &["deep", "large", "odd"]).await;
    let note = stack.event(CLASSIC, &team, "large", "NotJudged").await;
    assert!(note.contains("split the exception"), "{note}");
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
        .mentions("refuses every exception until the platform team repairs it: spec.maxLifetime");
}
