//! What a team sees when it applies an exception.

use jiff::{Timestamp, ToSpan};
use serde_json::json;

use super::{
    Crds,
    objects::{
        CLASSIC, bypass, cel_exception, cluster_policy, exception, expiring, guarded_namespace,
        guardrail, in_force, object, rule,
    },
    with_both_crds,
};
use crate::support::until;

with_both_crds!(
    every_served_version_is_judged,
    a_refusal_lists_each_broken_rule,
    mistakes_are_admitted_with_warnings,
    a_central_namespace_has_a_guardrail_of_its_own,
);

async fn every_served_version_is_judged(crds: Crds) {
    let stack = crds.shared().await;
    let team = guarded_namespace(&stack, json!({})).await;
    for version in ["v2", "v2beta1"] {
        let in_version = |reach| {
            let mut exception = exception(&team, version, reach);
            exception["apiVersion"] = format!("kyverno.io/{version}").into();
            exception
        };
        stack.apply(in_version(&team)).await.unwrap();
        let refusal = stack.refuses(in_version("*")).await;
        refusal
            .mentions("spec.match.any[0].resources.namespaces: \"*\" can match other namespaces");
        refusal.mentions(&format!("name only {team}"));
    }
    let own = format!("request.namespace == '{team}'");
    for version in ["v1", "v1beta1", "v1alpha1"] {
        let in_version = |expressions: &[&str]| {
            let mut exception = cel_exception(&team, version, "labels", expressions);
            exception["apiVersion"] = format!("policies.kyverno.io/{version}").into();
            exception
        };
        stack.apply(in_version(&[&own])).await.unwrap();
        stack
            .refuses(in_version(&[&format!("{own} || true")]))
            .await
            .mentions("cannot be proved");
        stack
            .refuses(in_version(&[&own, "object.kind = 'Pod'"]))
            .await
            .mentions("does not parse");
    }
}

async fn a_refusal_lists_each_broken_rule(crds: Crds) {
    let stack = crds.shared().await;
    let spec = json!({"protectedPolicies": ["lab*"], "maxLifetime": "48h", "requiredAnnotations": ["why"]});
    let team = guarded_namespace(&stack, spec).await;
    let refusal = stack.refuses(exception(&team, "all", "default")).await;
    refusal
        .mentions("4 problems")
        .mentions("reaches the namespace \"default\"")
        .mentions("is protected");
    refusal
        .mentions("required by maxLifetime")
        .mentions("annotations.why: is required");

    let mut good = cel_exception(
        &team,
        "good",
        "other",
        &[&format!("request.namespace == '{team}'")],
    );
    good["metadata"]["annotations"] = json!({"why": "A vendor's image."});
    stack
        .refuses(expiring(good.clone(), "2999-01-01"))
        .await
        .mentions("past maxLifetime");
    good["spec"]["expiresAt"] = (Timestamp::now() + 24.hours()).to_string().into();
    stack.apply(expiring(good, "2999-01-01")).await.unwrap();
}

async fn mistakes_are_admitted_with_warnings(crds: Crds) {
    let stack = crds.shared().await;
    let team = stack.namespace("unguarded").await;
    let rules = [rule("team", &["Pod"])];
    stack.apply(cluster_policy("labels", &rules)).await.unwrap();
    stack
        .apply(object(
            "kyverno.io/v1/Policy",
            &team,
            "local",
            json!({"rules": rules}),
        ))
        .await
        .unwrap();
    let mut sloppy = exception(&team, "sloppy", "*");
    sloppy["spec"]["match"]["any"][0]["resources"]["kinds"] = json!(["Pod", "Deployment"]);
    sloppy["spec"]["exceptions"] = json!([
        {"policyName": "labels", "ruleNames": ["team"]},
        {"policyName": format!("{team}/local"), "ruleNames": ["taem"]},
    ]);
    let expected = [
        "can match other namespaces",
        "add \"autogen-team\"",
        "did you mean \"team\"",
    ];
    let warnings = || async { stack.dry_run(&sloppy).await.unwrap().join("\n") };
    until("every warning", warnings, |all| {
        expected.iter().all(|text| all.contains(text))
    })
    .await;
    assert_eq!(
        stack.apply(exception(&team, "tidy", &team)).await.unwrap(),
        [""; 0]
    );
}

async fn a_central_namespace_has_a_guardrail_of_its_own(crds: Crds) {
    let stack = crds.shared().await;
    let central = stack
        .labelled_namespace("central", json!({"site": "central"}))
        .await;
    let team = stack
        .labelled_namespace("team", json!({"site": "central"}))
        .await;
    let selector = |operator| {
        let name = json!({"key": "kubernetes.io/metadata.name", "operator": operator, "values": [central]});
        json!({"matchLabels": {"site": "central"}, "matchExpressions": [name]})
    };
    let lenient = json!({"namespaceSelector": selector("In"), "ownNamespaceOnly": false, "maxLifetime": "48h"});
    in_force(&stack, guardrail("central", lenient)).await;
    let everyone = json!({"namespaceSelector": {"matchLabels": {"site": "central"}}});
    in_force(&stack, guardrail("teams", everyone)).await;
    let for_team = expiring(
        exception(&central, "for-team", &team),
        Timestamp::now() + 24.hours(),
    );
    stack
        .refuses(&for_team)
        .await
        .mentions("--exceptionNamespace")
        .mentions("(guardrail teams)");

    in_force(
        &stack,
        guardrail("teams", json!({"namespaceSelector": selector("NotIn")})),
    )
    .await;
    stack.apply(&for_team).await.unwrap();
    stack
        .refuses(exception(&central, "for-ever", &team))
        .await
        .mentions("(guardrail central)");
    stack
        .refuses(exception(&team, "outward", &central))
        .await
        .mentions("(guardrail teams)");
}

#[tokio::test]
async fn an_unseen_namespace_is_not_taken_to_be_unguarded() {
    let stack = Crds::StandIn.shared().await;
    let answer = stack
        .server
        .review("/validate/policyexception", &exception("unseen", "a", "*"))
        .await;
    assert_eq!(answer["allowed"], false);
    assert!(
        answer["status"]["message"]
            .as_str()
            .unwrap()
            .contains("try again"),
        "{answer}"
    );
}

#[tokio::test]
async fn a_broken_guardrail_or_bypass_is_refused() {
    let stack = Crds::StandIn.shared().await;
    stack
        .refuses(guardrail("days", json!({"maxLifetime": "30d"})))
        .await
        .mentions("such as 720h");
    stack
        .refuses(bypass("anything", "default", &[]))
        .await
        .mentions("spec.kinds: has 0 items");
}

#[tokio::test]
async fn an_exception_that_would_now_be_refused_can_still_be_deleted() {
    let stack = Crds::StandIn.shared().await;
    let team = stack.namespace("team").await;
    let mut held = exception(&team, "held", "*");
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    stack.apply(held).await.unwrap();
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": team}});
    in_force(
        &stack,
        guardrail(&team, json!({"namespaceSelector": selector})),
    )
    .await;

    stack.delete(CLASSIC, &team, "held").await;
    let edit = stack
        .patch(
            CLASSIC,
            &team,
            "held",
            json!({"spec": {"background": false}}),
        )
        .await;
    edit.unwrap_err().mentions("can match other namespaces");
    stack
        .patch(
            CLASSIC,
            &team,
            "held",
            json!({"metadata": {"finalizers": null}}),
        )
        .await
        .unwrap();
    stack.gone(CLASSIC, &team, "held").await;
}
