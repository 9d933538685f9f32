use serde_json::json;

use crate::{
    exceptions::testing::{
        assert_lines, cel, classic, cluster_policy, guardrail, judge, matching, object,
        validating_policy, yaml,
    },
    model::Effect,
};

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
        judge(&[policy], &exception)
    };
    assert_lines(&warnings(200), &["big has no rule"]);
    assert_lines(&warnings(201), &["the names of its rules were not checked"]);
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
