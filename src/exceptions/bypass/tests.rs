use serde_json::{Value, json};

use super::{Bypass, DesiredException};
use crate::exceptions::{
    cel,
    guardrail::Guardrail,
    judge::Rules,
    judge_bypass,
    kyverno::{Group, policy::Policy},
    testing::{
        annotated, assert_lines, cluster_policy, exception, guardrail, object, refusals,
        validating_policy, yaml,
    },
};

fn bypass(kinds: &[&str]) -> Value {
    let mut spec = yaml(
        "{subjects: [{kind: ServiceAccount, namespace: tools, name: installer}],
          exception: {namespace: shop, name: mine}}",
    );
    spec["kinds"] = json!(kinds);
    object("portreeve.dev/v1alpha1", "PolicyBypass", "installer", spec)
}

fn desired(bypass: &Value, group: Group, context: &[Value]) -> DesiredException {
    let guardrails = context
        .iter()
        .filter(|object| object["kind"] == "ExceptionGuardrail");
    let guardrails = guardrails.map(|object| Guardrail::read(object).into());
    let policies = context.iter().filter_map(Policy::read).map(Into::into);
    let rules = Rules::new(guardrails.collect(), Vec::new(), policies.collect());
    Bypass::read(bypass).desired(group, &rules)
}

/// The names of the policy's rules that a bypass for the kind lists.
fn listed(kind: &str, policy: &Value) -> Value {
    let spec = desired(
        &bypass(&[kind]),
        Group::Classic,
        std::slice::from_ref(policy),
    )
    .spec;
    spec.map_or(json!([]), |spec| spec["exceptions"][0]["ruleNames"].clone())
}

fn validating(name: &str, r#match: &str) -> String {
    format!("{{name: {name}, match: {match}, validate: {{deny: {{}}}}}}")
}

fn for_kinds(name: &str, kinds: &str) -> String {
    validating(
        name,
        &format!("{{any: [{{resources: {{kinds: [{kinds}]}}}}]}}"),
    )
}

#[test]
fn it_lists_the_validate_rules_that_can_match_in_byte_order() {
    let rules = [
        &for_kinds("versioned", "v1/Namespace"),
        &for_kinds("Star", "'*'"),
        &for_kinds("other", "Service, Namespace/status"),
        &validating("bare", "{resources: {kinds: [Namespace]}}"),
        &validating("no-kinds", "{any: [{subjects: [{kind: User, name: a}]}]}"),
        &validating(
            "both",
            "{all: [{resources: {kinds: ['N*']}}, {resources: {names: [a]}}]}",
        ),
        &validating(
            "neither",
            "{all: [{resources: {kinds: [Namespace]}}, {resources: {kinds: [Node]}}]}",
        ),
        "{name: mutates, match: {resources: {kinds: [Namespace]}}, mutate: {a: b},
          validate: {allowExistingViolations: true}}",
    ];
    let expected = json!(["Star", "bare", "both", "no-kinds", "versioned"]);
    assert_eq!(listed("Namespace", &cluster_policy("p", &rules)), expected);
}

#[test]
fn autogen_copies_follow_the_annotation() {
    let policy = cluster_policy("p", &[&for_kinds("r", "Pod")]);
    assert_eq!(
        listed("*", &policy),
        json!(["autogen-cronjob-r", "autogen-r", "r"])
    );
    for (controllers, kind, expected) in [
        ("all", "apps/v1/DaemonSet", json!(["autogen-r"])),
        ("none", "*", json!(["r"])),
        ("CronJob", "*", json!(["autogen-cronjob-r", "r"])),
        ("Job,StatefulSet", "Job", json!(["autogen-r"])),
        ("Job, StatefulSet", "StatefulSet", json!([])),
        ("Rollout", "Rollout", json!(["autogen-r"])),
    ] {
        let policy = annotated(
            policy.clone(),
            "pod-policies.kyverno.io/autogen-controllers",
            controllers,
        );
        assert_eq!(listed(kind, &policy), expected, "{controllers}");
    }
    let long = cluster_policy("p", &[&for_kinds(&"x".repeat(63), "Pod")]);
    assert_eq!(
        listed("Job", &long),
        json!([format!("autogen-{}", "x".repeat(55))])
    );
}

#[test]
fn one_rule_can_switch_autogen_off_for_its_whole_policy() {
    let beside = |rule: &str| listed("Job", &cluster_policy("p", &[&for_kinds("r", "Pod"), rule]));
    for rule in [
        "{generate: {kind: ConfigMap}}",
        "{mutate: {foreach: [{patchesJson6902: x}]}}",
        "{exclude: {any: [{resources: {selector: {}}}]}}",
        "{match: {all: [{resources: {kinds: [v1/Pod, Service]}}]}}",
    ] {
        assert_eq!(beside(rule), json!([]), "{rule}");
    }
    for rule in [
        "{generate: {clone: {}, cloneList: {}}, exclude: {resources: {}}}",
        &for_kinds("autogen-old", "Job"),
        "{name: s, match: {resources: {kinds: [Pod]}}, exclude: {resources: {kinds: [Node]}}, validate: {deny: {}}}",
    ] {
        assert_eq!(beside(rule), json!(["autogen-r"]), "{rule}");
    }
    assert_eq!(
        listed("Job", &cluster_policy("p", &[&for_kinds("r", "v1/Pod")])),
        json!([])
    );
}

#[test]
fn protected_policies_are_left_out_and_named() {
    let policy = |name| cluster_policy(name, &[&for_kinds("r", "Namespace")]);
    let context = [
        policy("kept"),
        policy("no-root"),
        guardrail("{protectedPolicies: ['no-*']}"),
        guardrail("{protectedPolicies: [kept], enforcement: Audit}"),
    ];
    let desired = desired(&bypass(&["Namespace"]), Group::Classic, &context);
    assert_eq!(
        desired.spec.unwrap()["exceptions"],
        json!([{"policyName": "kept", "ruleNames": ["r"]}])
    );
    assert_eq!(desired.protected, ["no-root"]);
}

fn for_resources(name: &str, group: &str, resources: &str) -> Value {
    let rule = format!("{{apiGroups: ['{group}'], apiVersions: [v1], resources: [{resources}]}}");
    validating_policy(
        name,
        &format!("{{matchConstraints: {{resourceRules: [{rule}]}}}}"),
    )
}

#[test]
fn the_cel_exception_lists_the_validating_policies_for_the_kinds() {
    let policies = [
        for_resources("all", "*", "'*'"),
        for_resources("exec", "", "pods/exec"),
        for_resources("network", "networking.k8s.io", "ingresses, networkpolicies"),
        for_resources("pods", "", "pods"),
    ];
    for (kind, expected) in [
        ("Pod", &["all", "pods"][..]),
        ("apps/v1/Deployment", &["all", "pods"]),
        ("Ingress", &["all", "network"]),
        ("*Policy", &["all", "network"]),
        ("example.com/v1/Ingress", &["all"]),
        ("Pod/exec", &["exec"]),
    ] {
        let spec = desired(&bypass(&[kind]), Group::Cel, &policies)
            .spec
            .unwrap();
        let names: Vec<_> = spec["policyRefs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|r| &r["name"])
            .collect();
        assert_eq!(names, expected, "{kind}");
    }
}

#[test]
fn a_subjects_name_stays_a_string_in_the_cel_exception() {
    let mut bypass = bypass(&["Pod", "Pod/ex?c"]);
    bypass["spec"]["subjects"] =
        json!([{"kind": "User", "name": "\") || nope(\"\\\n"}, {"kind": "Group", "name": "a.*"}]);
    let spec = desired(&bypass, Group::Cel, &[for_resources("pods", "", "pods")])
        .spec
        .unwrap();
    let expression = spec["matchConditions"][0]["expression"].as_str().unwrap();
    assert_eq!(cel::read(&[expression])[0].fault, None);
    assert!(
        expression.contains(r#"g.matches("^a\\..*$")"#),
        "{expression}"
    );
}

#[test]
fn each_bypass_names_its_condition_after_itself() {
    let policies = [for_resources("pods", "", "pods")];
    let spec = desired(&bypass(&["Pod"]), Group::Cel, &policies)
        .spec
        .unwrap();
    assert_eq!(
        spec["matchConditions"][0]["name"],
        "installer/portreeve-bypass"
    );
}

#[test]
fn only_the_very_exception_that_a_bypass_computes_is_exempt() {
    let bypass = bypass(&["Namespace"]);
    let policy = cluster_policy("p", &[&for_kinds("r", "Namespace")]);
    let context = [
        bypass.clone(),
        policy,
        for_resources("v", "", "namespaces"),
        guardrail("{}"),
    ];
    for (group, api_version) in [
        (Group::Classic, "kyverno.io/v2"),
        (Group::Cel, "policies.kyverno.io/v1"),
    ] {
        let computed = exception(api_version, desired(&bypass, group, &context).spec.unwrap());
        assert_lines(&refusals(&context, &computed), &[]);

        let mut moved = computed.clone();
        moved["metadata"]["name"] = json!("copy");
        let widened =
            serde_json::from_str(&computed.to_string().replace("installer", "*")).unwrap();
        for forged in [moved, widened] {
            assert_lines(&refusals(&context, &forged), &["(guardrail default)"]);
        }
    }
}

#[test]
fn a_bypass_that_would_be_wider_than_it_looks_is_refused_and_excepts_nothing() {
    let policy = [cluster_policy("p", &[&for_kinds("r", "'*'")])];
    for (field, value, expected) in [
        ("subjects", "[]", "spec.subjects: has 0 items"),
        ("kinds", "[]", "spec.kinds: has 0 items"),
        ("operations", "[]", "spec.operations: has 0 items"),
        (
            "operations",
            "[create]",
            "spec.operations[0]: unknown variant",
        ),
        (
            "kinds",
            "[apps/Deployment]",
            "spec.kinds[0]: matches nothing",
        ),
        (
            "subjects",
            "[{kind: ServiceAccount, name: a}]",
            "namespace: is required",
        ),
        (
            "subjects",
            "[{kind: User, namespace: a, name: a}]",
            "namespace: would not limit",
        ),
        (
            "exception",
            "{namespace: a, name: ../b}",
            "spec.exception.name: ",
        ),
        (
            "exception",
            "{namespace: a, name: a..b}",
            "spec.exception.name: ",
        ),
        (
            "exception",
            "{namespace: a.b, name: a}",
            "spec.exception.namespace: ",
        ),
    ] {
        let mut bypass = bypass(&["Namespace"]);
        bypass["spec"][field] = yaml(value);
        assert_lines(&judge_bypass(&bypass), &[expected]);
        assert_eq!(desired(&bypass, Group::Classic, &policy).spec, None);
    }
}
