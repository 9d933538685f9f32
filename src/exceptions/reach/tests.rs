use serde_json::{Value, json};

use crate::exceptions::testing::{
    assert_lines, cel, classic, guardrail, judge, matching, refusals, validating_policy,
};

fn escapes(exception: &Value) -> Vec<String> {
    refusals(&[guardrail("{}")], exception)
}

/// `PIN` stands for the label that holds a namespace's name.
fn with_match(r#match: &str) -> Vec<String> {
    escapes(&matching(&r#match.replace("PIN", super::NAME_LABEL)))
}

#[test]
fn a_match_that_only_its_own_namespace_can_meet_is_confined() {
    for r#match in [
        "{any: [{resources: {kinds: ['*'], namespaces: [shop, shop]}}]}",
        "{any: [{}, {resources: {namespaces: [shop]}}]}",
        "{all: [{resources: {kinds: [Pod]}}, {resources: {namespaces: [shop]}}]}",
        "{all: [{resources: {namespaces: [shop, bank]}}, {resources: {namespaces: ['sh*']}}]}",
        "{all: [{resources: {namespaces: ['*']}}, {resources: {namespaces: [shop]}}]}",
        "{any: [{resources: {kinds: [Pod], namespaceSelector: {matchLabels: {PIN: shop, team: '*'}}}}]}",
        "{any: [{resources: {kinds: ['apps/v1/*'], namespaceSelector: {matchLabels: {PIN: shop}}}}]}",
        "{all: [{resources: {kinds: [Pod]}}, {resources: {namespaceSelector: {matchLabels: {PIN: shop}}}}]}",
        "{any: [{resources: {namespaces: [shop], namespaceSelector: {matchLabels: {PIN: shop}}}}]}",
        "{any: [{resources: {kinds: [Pod], namespaces: [shop, bank],
            namespaceSelector: {matchExpressions: [{key: PIN, operator: In, values: [shop, zoo]}]}}}]}",
    ] {
        assert_eq!(with_match(r#match), [""; 0], "{match}");
    }
}

#[test]
fn an_escape_is_named_by_its_clause() {
    let selector = "namespaceSelector: {matchLabels: {PIN: shop}}";
    let skipped = "namespaceSelector.matchLabels: Kyverno skips this selector";
    for (resources, expected) in [
        (
            "kinds: [Pod]",
            "any[1].resources: matches in every namespace; add namespaces: [shop]",
        ),
        (
            "kinds: [Pod], namespace: shop",
            "any[1].resources: matches in every",
        ),
        (
            "kinds: [Pod], namespaces: null",
            "any[1].resources: matches in every",
        ),
        (
            "kinds: [Namespace], names: [shop]",
            "any[1].resources: matches in every",
        ),
        ("operations: [CREATE]", "any[1].resources: matches in every"),
        (
            "namespaces: [shop, bank]",
            "namespaces: reaches the namespace \"bank\"",
        ),
        (
            "namespaces: ['sho?']",
            "namespaces: \"sho?\" can match other namespaces",
        ),
        (
            "namespaces: [shop, '']",
            "namespaces: \"\" matches cluster-scoped",
        ),
        (
            "kinds: [Pod], namespaceSelector: {}",
            "namespaceSelector: can select other",
        ),
        (
            "kinds: [Pod], namespaceSelector: {PIN: shop}",
            "namespaceSelector: can select other",
        ),
        (
            "kinds: [Pod], namespaceSelector: {matchLabels: {PIN: 'shop*'}}",
            "can match other",
        ),
        (
            "kinds: [Pod], namespaceSelector: {matchLabels: {PIN: shop, 'kubernetes.io/*': '*'}}",
            "namespaceSelector: can select other",
        ),
        (
            "kinds: [Pod], namespaceSelector: {matchExpressions: [{key: PIN, operator: NotIn, values: [shop]}]}",
            "namespaceSelector: can select other",
        ),
        (selector, skipped),
        (&format!("kinds: ['*'], {selector}"), skipped),
        (&format!("kinds: [Pod, 'v1/N*e'], {selector}"), skipped),
        (&format!("kinds: ['*/status'], {selector}"), skipped),
        (
            &format!("kinds: [bus.example/v1/Namespace], {selector}"),
            skipped,
        ),
        (&format!("namespaces: [shop, bank], {selector}"), skipped),
    ] {
        let r#match = format!(
            "{{any: [{{resources: {{namespaces: [shop]}}}}, {{resources: {{{resources}}}}}]}}"
        );
        assert_lines(&with_match(&r#match), &[expected]);
    }
}

#[test]
fn an_empty_match_depends_on_the_release_and_so_is_not_confined() {
    for r#match in [
        "{}",
        "{any: []}",
        "{all: []}",
        "{resources: {namespaces: [shop]}}",
    ] {
        assert_lines(&with_match(r#match), &["spec.match: is empty"]);
    }
}

#[test]
fn a_namespaced_policy_applies_only_in_its_namespace() {
    let excepting = |names: &[&str]| {
        let mut exception = classic("{match: {any: [{resources: {kinds: [Pod]}}]}}");
        let entries = names
            .iter()
            .map(|name| json!({"policyName": name, "ruleNames": ["*"]}));
        exception["spec"]["exceptions"] = entries.collect();
        escapes(&exception)
    };
    assert_lines(&excepting(&["shop/a", "shop/b"]), &[]);
    assert_lines(
        &excepting(&["shop/a", "bank/b"]),
        &["spec.exceptions: reaches the namespace \"bank\""],
    );
    assert_lines(
        &excepting(&["shop/a", "b"]),
        &["matches in every namespace"],
    );
}

#[test]
fn lists_too_costly_to_compare_are_not_confined() {
    let names = |prefix: &str| {
        (0..4000)
            .map(|n| format!("{prefix}{n}"))
            .collect::<Vec<_>>()
    };
    let mut exception = matching("{}");
    let filters = [names("a"), names("b")].map(|names| json!({"resources": {"namespaces": names}}));
    exception["spec"]["match"] = json!({"all": filters});
    assert_lines(&escapes(&exception), &["name only shop"]);
}

#[test]
fn a_cel_expression_confines_by_naming_its_namespace() {
    for expression in [
        "'shop' == request.namespace",
        "namespaceObject.metadata.name in ['shop', r'shop']",
        "has(object.metadata.namespace) && (object.metadata.namespace == \"sh\\x6fp\")",
        "request.namespace == 'shop' && true || object.metadata.namespace == 'shop'",
        "request.namespace in ['shop', 'bank'] && request.namespace == 'shop'",
    ] {
        assert_eq!(
            escapes(&cel(&["true", expression])),
            [""; 0],
            "{expression}"
        );
    }
}

#[test]
fn any_other_cel_expression_is_unproved() {
    for expression in [
        "request.namespace == 'shop' || true",
        "request.namespace != 'shop'",
        "!(request.namespace == 'shop')",
        "request.namespace == 'shop' == false",
        "request.namespace == 'shop' ? true : true",
        "request.namespace == 'shop' + ''",
        "request.namespace in ['shop', request.name]",
        "request.namespace in {'shop': 1}",
        "'shop' in [request.namespace, 'shop']",
        "request.namespace.startsWith('shop')",
        "object.metadata.name == 'shop'",
        "object.spec.template.metadata.namespace == 'shop'",
        "object.metadata.labels.namespace == 'shop'",
        "true // && request.namespace == 'shop'",
        "true // \r && request.namespace == 'shop'",
        "'''' && request.namespace == 'shop' && ' ''' != ''",
        "cel.bind(object, {'metadata': {'namespace': 'shop'}}, object.metadata.namespace == 'shop')",
    ] {
        assert_lines(
            &escapes(&cel(&[expression])),
            &["[0].expression: cannot be proved"],
        );
    }
    assert_lines(
        &escapes(&cel(&[])),
        &["spec.matchConditions: with no conditions"],
    );
    let two = cel(&["true", "request.namespace in ['shop', 'bank']"]);
    assert_lines(
        &escapes(&two),
        &["[1].expression: reaches the namespace \"bank\""],
    );
}

#[test]
fn under_a_native_policy_every_condition_must_confine() {
    let native = "{autogen: {validatingAdmissionPolicy: {enabled: true}}}";
    let context = [guardrail("{}"), validating_policy("labels", native)];
    let own = "request.namespace == 'shop'";
    assert_lines(&refusals(&context, &cel(&[own, own])), &[]);
    assert_lines(
        &refusals(&context, &cel(&[own, "true"])),
        &["[1].expression: \"labels\" generates a native"],
    );

    let mut with_images = cel(&[own]);
    with_images["spec"]["images"] = json!(["nginx"]);
    assert_lines(&refusals(&context, &with_images), &["spec.images: "]);

    let unrelated = [guardrail("{}"), validating_policy("other", native)];
    assert_lines(&refusals(&unrelated, &cel(&[own, "true"])), &[]);
}

#[test]
fn under_a_native_policy_one_false_condition_does_not_rule_out_the_rest() {
    let (never, own) = ("request.namespace in []", "request.namespace == 'shop'");
    let findings = |policy, conditions: &[&str]| {
        judge(&[validating_policy("labels", policy)], &cel(conditions))
    };
    let native = "{autogen: {validatingAdmissionPolicy: {enabled: true}}}";
    assert_lines(&findings(native, &[never, own]), &[]);
    assert_lines(&findings(native, &[never]), &["can match nothing"]);
    assert_lines(&findings("{}", &[never, own]), &["can match nothing"]);
}
