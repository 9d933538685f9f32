mod advice;

use serde_json::{Value, json};

use crate::{
    exceptions::{
        judge_guardrail,
        testing::{
            annotated, assert_lines, cel, guardrail, judge, matching, refusals, with_ttl, yaml,
        },
    },
    model::Effect,
};

fn confined() -> Value {
    matching("{any: [{resources: {kinds: [Pod], namespaces: [shop]}}]}")
}

fn wide() -> Value {
    matching("{any: [{resources: {kinds: [Pod]}}]}")
}

fn expiring(at: &str) -> Value {
    annotated(confined(), "portreeve.dev/expires", at)
}

fn namespace(name: &str, labels: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": yaml(labels)}})
}

fn effects(context: &[Value], exception: &Value) -> Vec<Effect> {
    judge(context, exception)
        .iter()
        .map(|finding| finding.effect)
        .collect()
}

#[test]
fn each_guardrail_applies_in_its_own_mode() {
    let modes =
        ["Deny", "Warn", "Audit"].map(|mode| guardrail(&format!("{{enforcement: {mode}}}")));
    assert_eq!(
        effects(&modes, &wide()),
        [Effect::Refuse, Effect::Warn, Effect::Audit]
    );
    assert_eq!(effects(&[], &wide()), [Effect::Warn]);
    assert_eq!(
        effects(&[guardrail("{ownNamespaceOnly: false}")], &wide()),
        []
    );
}

#[test]
fn a_guardrail_selects_by_the_labels_of_the_holding_namespace() {
    let strict = guardrail("{namespaceSelector: {matchLabels: {env: prod}}}");
    let context = [
        strict.clone(),
        namespace("shop", "{env: prod}"),
        namespace("bank", "{}"),
    ];
    assert_lines(
        &refusals(&context, &wide()),
        &["every namespace, such as bank; add"],
    );
    assert_lines(
        &refusals(&[strict.clone(), namespace("shop", "{env: test}")], &wide()),
        &[],
    );
    assert_lines(&judge(&[strict], &confined()), &["is not among the inputs"]);
}

#[test]
fn a_name_or_a_glob_that_meets_a_protected_pattern_is_refused() {
    let context = [guardrail("{protectedPolicies: ['no-root-*']}")];
    for (name, refused) in [
        ("no-root-x", true),
        ("*-x", true),
        ("no-root", false),
        ("yes-*", false),
    ] {
        let mut exception = confined();
        exception["spec"]["exceptions"][0]["policyName"] = json!(name);
        let expected: &[_] = if refused {
            &["spec.exceptions[0].policyName: "]
        } else {
            &[]
        };
        assert_lines(&refusals(&context, &exception), expected);
    }
}

#[test]
fn a_policy_is_protected_however_either_side_spells_its_namespace() {
    for (pattern, kind, name, refused) in [
        ("no-*", "", "shop/no-root", true),
        ("no-root", "", "*/no-r??t", true),
        ("no-*", "", "shop/other", false),
        ("shop/no-*", "", "shop/no-root", true),
        ("*/no-*", "", "shop/no-root", true),
        ("bank/no-*", "", "shop/no-root", false),
        ("shop/no-*", "", "no-root", false),
        ("no-*", "NamespacedValidatingPolicy", "no-root", true),
        ("bank/no-*", "NamespacedValidatingPolicy", "no-root", true),
        ("shop/no-*", "NamespacedMutatingPolicy", "other", false),
        ("shop/no-*", "ValidatingPolicy", "no-root", false),
        ("no-*", "Misspelt", "no-root", true),
    ] {
        let mut exception = confined();
        exception["spec"]["exceptions"][0]["policyName"] = json!(name);
        if !kind.is_empty() {
            exception = cel(&["request.?namespace.orValue('') == 'shop'"]);
            exception["spec"]["policyRefs"] = json!([{"kind": kind, "name": name}]);
        }
        let context = [guardrail(&format!("{{protectedPolicies: ['{pattern}']}}"))];
        let findings = judge(&context, &exception);
        let found = findings.iter().any(|it| it.id() == "exception-protected");
        assert_eq!(found, refused, "{pattern} {kind} {name}");
    }
}

#[test]
fn kyvernos_ttl_label_counts_as_an_expiry() {
    let context = [guardrail("{maxLifetime: 48h}")];
    let label = "metadata.labels[\"cleanup.kyverno.io/ttl\"]: ";
    for (ttl, expected) in [
        ("2d", None),
        ("2030-01-02T120000Z", None),
        ("49h", Some("2030-01-03T01:00:00Z is more than 48h away")),
        ("2029-12-31", Some("the exception expired")),
        ("soon", Some("\"soon\" is not a time")),
    ] {
        let expected = expected.map(|text| format!("{label}{text}"));
        let found = refusals(&context, &with_ttl(confined(), ttl));
        assert_lines(&found, expected.as_deref().as_slice());
    }
    assert_lines(
        &refusals(&context, &with_ttl(expiring("2999-01-01"), "1h")),
        &[],
    );
    assert_lines(
        &refusals(&context, &with_ttl(expiring("2030-01-02"), "9w")),
        &[],
    );
}

#[test]
fn a_lifetime_is_required_and_limited() {
    let context = [guardrail("{maxLifetime: 48h}")];
    assert_lines(
        &refusals(&context, &confined()),
        &["is required by maxLifetime"],
    );
    assert_lines(&refusals(&context, &expiring("2030-01-03")), &[]);
    assert_lines(
        &refusals(&context, &expiring("2030-01-03T00:00:01Z")),
        &["more than 48h away"],
    );
    assert_lines(
        &refusals(&context, &expiring("next week")),
        &["is not a time"],
    );

    let with_field = |mut exception: Value| {
        exception["spec"]["expiresAt"] = json!("2030-01-02T00:00:00Z");
        refusals(&context, &exception)
    };
    assert_lines(&with_field(cel(&["request.namespace == 'shop'"])), &[]);
    // `kyverno.io` has no such field, so the API server would drop it.
    assert_lines(&with_field(confined()), &["is required by maxLifetime"]);
}

#[test]
fn an_expired_exception_is_refused_even_with_no_guardrail() {
    assert_lines(
        &refusals(&[], &expiring("2030-01-01")),
        &["expired at 2030-01-01T00:00:00Z"],
    );
}

#[test]
fn a_required_annotation_needs_a_value() {
    let context = [guardrail("{requiredAnnotations: [why]}")];
    assert_lines(
        &refusals(&context, &annotated(confined(), "why", " ")),
        &["annotations.why: is required"],
    );
    assert_lines(
        &refusals(&context, &annotated(confined(), "why", "vendor")),
        &[],
    );
}

#[test]
fn a_broken_expression_is_refused_even_beside_one_that_confines() {
    for broken in ["object.kind ==", "nope()"] {
        let exception = cel(&["request.namespace == 'shop'", broken]);
        let context = [guardrail("{ownNamespaceOnly: false}")];
        assert_lines(
            &refusals(&context, &exception),
            &["spec.matchConditions[1].expression: "],
        );
        assert_eq!(effects(&[], &exception), [Effect::Warn]);
    }
}

#[test]
fn a_malformed_exception_is_refused_by_its_field() {
    for (r#match, expected) in [
        (
            "{any: [{resources: {namespaces: shop}}]}",
            "spec.match.any[0].resources.namespaces: invalid type",
        ),
        ("{any: [], all: []}", "spec.match: has both any and all"),
        ("null", "spec: missing field `match`"),
    ] {
        assert_lines(&refusals(&[], &matching(r#match)), &[expected]);
    }
    assert_lines(
        &refusals(&[], &cel(&["true"; 65])),
        &["past the limit of 64"],
    );
}

#[test]
fn a_broken_guardrail_is_refused_and_refuses() {
    for (spec, field) in [
        ("{maxLifetime: 30d}", "spec.maxLifetime"),
        ("{maxLifetime: -1h}", "spec.maxLifetime"),
        ("{namespaceSelector: {env: prod}}", "spec.namespaceSelector"),
        (
            "{namespaceSelector: {matchExpressions: [{key: a, operator: Is}]}}",
            "spec.namespaceSelector",
        ),
        ("{protectedPolicy: [a]}", "protectedPolicy"),
        ("{enforcement: deny}", "spec.enforcement"),
    ] {
        assert_lines(&judge_guardrail(&guardrail(spec)), &[field]);
        assert_lines(&refusals(&[guardrail(spec)], &confined()), &[field]);
    }
}

#[test]
fn a_broken_guardrail_keeps_the_mode_and_the_selector_that_can_be_read() {
    for fault in [
        "maxLifetime: soon",
        "protectedPolicies: 7",
        "nope: 1",
        "namespaceSelector: 1",
    ] {
        for (mode, effect) in [
            ("Audit", Effect::Audit),
            ("Warn", Effect::Warn),
            ("Deny", Effect::Refuse),
            ("audit", Effect::Refuse),
        ] {
            let context = [guardrail(&format!("{{enforcement: {mode}, {fault}}}"))];
            assert_eq!(effects(&context, &confined()), [effect], "{mode} {fault}");
        }
    }
    let other_namespaces =
        "{nope: 1, namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: bank}}}";
    assert_eq!(effects(&[guardrail(other_namespaces)], &confined()), []);
}
