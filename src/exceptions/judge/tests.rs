use serde_json::{Value, json};

use crate::{
    exceptions::{
        judge_config,
        testing::{
            annotated, assert_lines, cel, classic, cluster_policy, guardrail, judge, matching,
            object, refusals, validating_policy, yaml,
        },
    },
    finding::Effect,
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
        [Effect::Refuse, Effect::Warn, Effect::Report]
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
    assert_lines(
        &judge(&[strict], &confined()),
        &["this Namespace is not among the inputs"],
    );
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
        assert_lines(&judge_config(&guardrail(spec)).unwrap(), &[field]);
        assert_lines(&refusals(&[guardrail(spec)], &confined()), &[field]);
    }
}

fn warnings(entries: &str, resources: &str, rest: &str) -> Vec<String> {
    let rule = "{name: team, match: {any: [{resources: {kinds: [Pod]}}]}, validate: {deny: {}}}";
    let own_policy = |namespace: &str, name| {
        let mut policy = object(
            "kyverno.io/v1",
            "Policy",
            name,
            json!({"rules": [yaml(rule)]}),
        );
        policy["metadata"]["namespace"] = json!(namespace);
        policy
    };
    let context = [
        cluster_policy("labels", &[rule]),
        own_policy("shop", "local"),
        own_policy("bank", "secret"),
    ];
    let r#match = format!("{{any: [{{resources: {{namespaces: [shop], {resources}}}}}]}}");
    let exception = classic(&format!(
        "{{exceptions: [{entries}], match: {match}, {rest}}}"
    ));
    let findings = judge(&context, &exception);
    assert!(
        findings
            .iter()
            .all(|finding| finding.effect == Effect::Warn)
    );
    findings.iter().map(ToString::to_string).collect()
}

#[test]
fn an_unknown_policy_or_rule_warns_with_the_nearest_name() {
    for (entry, expected) in [
        ("{policyName: labels, ruleNames: ['t*']}", &[][..]),
        ("{policyName: shop/local, ruleNames: [team]}", &[]),
        (
            "{policyName: lables, ruleNames: [team]}",
            &["no ClusterPolicy \"lables\" (did you mean \"labels\"?)"],
        ),
        (
            "{policyName: local, ruleNames: [team]}",
            &["write \"shop/local\""],
        ),
        (
            "{policyName: shop/secrets, ruleNames: [team]}",
            &["no Policy \"secrets\", so"],
        ),
        (
            "{policyName: '*', ruleNames: [team]}",
            &["as a name, not a glob"],
        ),
        (
            "{policyName: labels, ruleNames: [taem]}",
            &["ruleNames[0]: labels has no rule \"taem\" (did you mean \"team\"?)"],
        ),
        (
            "{policyName: labels, ruleNames: []}",
            &["ruleNames: is empty"],
        ),
    ] {
        assert_lines(&warnings(entry, "kinds: [Pod]", ""), expected);
    }
}

#[test]
fn the_rules_of_an_outsize_team_policy_are_not_kept() {
    let exception = classic(
        "{exceptions: [{policyName: shop/big, ruleNames: [unknown]}], match: {any: [{resources: {kinds: [Pod]}}]}}",
    );
    let warnings = |count| {
        let mut policy = object(
            "kyverno.io/v1",
            "Policy",
            "big",
            json!({"rules": vec![json!({"name": "r"}); count]}),
        );
        policy["metadata"]["namespace"] = json!("shop");
        judge(&[policy], &exception).len()
    };
    assert_eq!((warnings(200), warnings(201)), (1, 0));
}

#[test]
fn a_forgotten_autogen_rule_warns_for_the_kinds_matched() {
    let team = "{policyName: labels, ruleNames: [team]}";
    assert_lines(
        &warnings(team, "kinds: [Pod, Job]", ""),
        &["add \"autogen-team\""],
    );
    assert_lines(
        &warnings(team, "kinds: [CronJob]", ""),
        &["add \"autogen-cronjob-team\""],
    );
    let both = format!("{team}, {{policyName: labels, ruleNames: ['autogen-*']}}");
    assert_lines(&warnings(&both, "kinds: ['*']", ""), &[]);
}

#[test]
fn a_field_without_effect_warns() {
    let team = "{policyName: labels, ruleNames: [team]}";
    for (resources, rest, expected) in [
        (
            "kinds: [Pod], operations: [CREATE]",
            "",
            "operations: Kyverno ignores",
        ),
        (
            "kinds: [Pod], nmes: [a]",
            "",
            "resources.nmes: is not a field of Kyverno's (did you mean \"names\"?)",
        ),
        (
            "kinds: [Pod]",
            "podSecurity: [{controlName: Seccomp}]",
            "skips that rule whole",
        ),
        (
            "kinds: [Pod, apps/Deployment]",
            "",
            "kinds[1]: matches nothing",
        ),
        (
            "kinds: [Pod], selector: {matchExpressions: [{key: a, operator: In}]}",
            "",
            "selector: is not a valid selector",
        ),
        ("kinds: [Service]", "", "none of these rules applies"),
    ] {
        assert_lines(&warnings(team, resources, rest), &[expected]);
    }
    let lenient = [guardrail("{ownNamespaceOnly: false}")];
    for context in [&lenient[..], &[]] {
        assert_lines(&judge(context, &matching("{}")), &["spec.match: is empty"]);
    }
    let apart = matching("{all: [{resources: {namespaces: [a]}}, {resources: {namespaces: [b]}}]}");
    assert_lines(&judge(&[], &apart), &["can match nothing"]);
}

#[test]
fn a_cel_reference_to_an_unknown_policy_or_kind_warns() {
    let mut exception = cel(&["request.namespace == 'shop'"]);
    assert_lines(&judge(&[], &exception), &[]);
    assert_lines(
        &judge(&[validating_policy("label", "{}")], &exception),
        &["did you mean \"label\""],
    );
    exception["spec"]["policyRefs"][0]["kind"] = json!("ClusterPolicy");
    assert_lines(&judge(&[], &exception), &["policyRefs[0].kind: "]);
}
