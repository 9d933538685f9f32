use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{MatchConditions, Policy, Rules, policies_of};
use crate::{
    exceptions::kyverno::exception::Exception,
    exceptions::testing::{
        assert_lines, cel, cluster_policy, guardrail, inventory_judge, judge, matching, object,
        refusals, validating_policy, yaml,
    },
    inventory::Inventory,
    model::Effect,
};

const OWN: &str = "request.?namespace.orValue('') == 'shop'";

/// The guardrail, and the native policy `labels` with a condition of its own.
fn native() -> Vec<Value> {
    let spec = "{
        autogen: {validatingAdmissionPolicy: {enabled: true}},
        matchConstraints: {resourceRules: [
            {apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]},
        matchConditions: [{name: not-system, expression: 'true'}]}";
    vec![guardrail("{}"), validating_policy("labels", spec)]
}

fn exception(namespace: &str, name: &str, conditions: &[impl AsRef<str>]) -> Value {
    let expression = OWN.replace("shop", namespace);
    let condition = |name: &str| json!({"name": name, "expression": expression});
    let mut exception = cel(&[]);
    exception["metadata"] = json!({"namespace": namespace, "name": name});
    let conditions = conditions.iter().map(|name| condition(name.as_ref()));
    exception["spec"]["matchConditions"] = conditions.collect();
    exception
}

fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{prefix}{index}")).collect()
}

/// Checks the refusal of each exception among the inputs; an empty text stands for none.
#[track_caller]
fn assert_in_order(inputs: &[Value], expected: &[&str]) {
    let inventory = Inventory::from_iter(inputs);
    let judge = inventory_judge(&inventory);
    let verdicts: Vec<_> = inputs.iter().filter_map(|it| judge.judge(it)).collect();
    assert_eq!(verdicts.len(), expected.len());
    for (mut findings, text) in verdicts.into_iter().zip(expected) {
        findings.retain(|finding| finding.refuses());
        assert_lines(
            &findings,
            Some(*text).filter(|it| !it.is_empty()).as_slice(),
        );
    }
}

#[test]
fn the_kind_that_an_exception_gives_does_not_matter() {
    for kind in [
        "ImageValidatingPolicy",
        "NamespacedValidatingPolicy",
        "GeneratingPolicy",
        "x",
    ] {
        let mut wide = cel(&[OWN, "true"]);
        wide["spec"]["policyRefs"][0]["kind"] = json!(kind);
        let expected = "[1].expression: \"labels\" generates a native";
        assert_lines(&refusals(&native(), &wide), &[expected]);

        let mut narrow = cel(&[OWN]);
        narrow["spec"]["policyRefs"][0]["kind"] = json!(kind);
        assert_lines(&refusals(&native(), &narrow), &[]);
        assert_lines(
            &judge(&native(), &narrow),
            &["kind: Kyverno goes by the name alone"],
        );
    }
}

#[test]
fn a_policy_listed_twice_repeats_the_conditions() {
    for kind in ["ValidatingPolicy", "GeneratingPolicy"] {
        let mut twice = cel(&[OWN]);
        let policies = twice["spec"]["policyRefs"].as_array_mut().unwrap();
        policies.push(json!({"kind": kind, "name": "labels"}));
        assert_lines(
            &refusals(&native(), &twice),
            &["policyRefs[1].name: repeats a name"],
        );
    }
}

#[test]
fn a_conditions_name_must_be_valid_and_its_own() {
    let (long, prefix) = ("n".repeat(64), format!("{}/n", "p".repeat(254)));
    for name in [
        "",
        "has space",
        "-a",
        "a_",
        "Shop/a",
        "a/b/c",
        "/a",
        "é",
        "a\n",
        &long,
        &prefix,
    ] {
        let exception = exception("shop", "e", &[name]);
        assert_lines(&refusals(&native(), &exception), &["is not a valid name"]);
        assert_lines(&refusals(&[guardrail("{}")], &exception), &[]);
    }
    for (names, expected) in [
        (
            &["a", "A", "shop.example/a_b.C-1", &"n".repeat(63)][..],
            &[][..],
        ),
        (&["a", "a"], &["[1].name: \"a\" is the name of an earlier"]),
        (
            &["not-system"],
            &["a condition's name in the policy itself"],
        ),
        (
            &["tools/portreeve-bypass"],
            &["may be needed by a PolicyBypass"],
        ),
    ] {
        assert_lines(
            &refusals(&native(), &exception("shop", "e", names)),
            expected,
        );
    }
}

#[test]
fn of_two_exceptions_with_one_name_the_later_is_refused() {
    let mut refused = exception("shop", "refused", &["free"]);
    refused["spec"]["images"] = json!(["nginx"]);
    let mut unrelated = exception("shop", "unrelated", &["check"]);
    unrelated["spec"]["policyRefs"][0]["name"] = json!("other");
    let exceptions = vec![
        exception("shop", "one", &["check"]),
        exception("shop", "two", &["check"]),
        exception("bank", "three", &["check"]),
        exception("shop", "one", &["check", "more"]),
        exception("shop", "one", &["more"]),
        exception("shop", "freed", &["check"]),
        refused,
        exception("shop", "takes-it", &["free"]),
        unrelated,
    ];
    let expected = [
        "",
        "name in the exception shop/one",
        "name in an exception in another namespace",
        "",
        "",
        "",
        "spec.images",
        "",
        "",
    ];
    assert_in_order(&[native(), exceptions].concat(), &expected);

    let mut stored = exception("shop", "stored", &["check"]);
    stored["metadata"]["creationTimestamp"] = json!("2029-01-01T00:00:00Z");
    let exceptions = vec![exception("shop", "new", &["check"]), stored];
    assert_in_order(&[native(), exceptions].concat(), &["shop/stored", ""]);
}

#[test]
fn the_policy_its_bypasses_and_its_exceptions_share_sixty_four_conditions() {
    let bypass = "{subjects: [{kind: User, name: u}], kinds: [ConfigMap], exception: {namespace: a, name: b}}";
    let inputs = vec![
        object("portreeve.dev/v1alpha1", "PolicyBypass", "b", yaml(bypass)),
        exception("shop", "most", &numbered("a", 60)),
        exception("bank", "too-many", &numbered("b", 3)),
        exception("bank", "fits", &numbered("c", 2)),
        exception("bank", "fits", &numbered("d", 2)),
        exception("zoo", "late", &["e"]),
    ];
    let expected = ["", "add 3 to the 62 conditions", "", "", "add 1 to the 64"];
    assert_in_order(&[native(), inputs].concat(), &expected);
}

#[test]
fn it_is_refused_under_any_deny_guardrail_and_warned_of_elsewhere() {
    let mut quoted = exception("shop", "e", &["a"]);
    quoted["spec"]["allowedValues"] = json!(["fine", "it's"]);
    let mut context = native();
    context[0] = guardrail("{ownNamespaceOnly: false}");
    assert_lines(
        &refusals(&context, &quoted),
        &["spec.allowedValues[1]: holds a quote"],
    );

    let findings = judge(&context[1..], &exception("shop", "e", &["not-system"]));
    let found: Vec<_> = findings.iter().map(|it| (it.id(), it.effect)).collect();
    assert_eq!(found, [("exception-native", Effect::Warn)]);
}

#[test]
fn a_filter_must_suit_the_exclusions_of_a_cluster_policy_that_generates() {
    let policy = |generate| {
        let rule = format!("{{name: team, validate: {{cel: {{generate: {generate}}}}}}}");
        [
            guardrail("{ownNamespaceOnly: false}"),
            cluster_policy("labels", &[&rule]),
        ]
    };
    for (resources, expected) in [
        ("kinds: [Pod], namespaces: [shop, shop]", &[][..]),
        ("namespaces: [shop], selector: {}", &[]),
        ("kinds: [Pod], names: [a, b]", &[]),
        (
            "namespaces: [shop, shop]",
            &["namespaces: \"labels\" generates a native"],
        ),
        (
            "kinds: [Pod], names: [a], name: a",
            &["names: \"labels\" generates a native"],
        ),
    ] {
        let exception = matching(&format!("{{any: [{{resources: {{{resources}}}}}]}}"));
        assert_lines(&refusals(&policy(true), &exception), expected);
        assert_lines(&refusals(&policy(false), &exception), &[]);
    }
}

#[test]
fn another_exception_counts_only_for_the_wanted_policies_that_it_names() {
    let policy = |name: &str| {
        let mut policy = native().remove(1);
        policy["metadata"]["name"] = name.into();
        Arc::new(Policy::read(&policy).unwrap())
    };
    let rules = Rules::new(Vec::new(), Vec::new(), vec![policy("a"), policy("b")]);
    let naming = |namespace, policies: &[&str]| {
        let mut object = exception(namespace, "one", &["same"]);
        let reference = |name| json!({"kind": "ValidatingPolicy", "name": name});
        object["spec"]["policyRefs"] = policies.iter().map(reference).collect();
        Exception::read(&object, Timestamp::UNIX_EPOCH)
            .unwrap()
            .summary
    };
    let conflicts = |wanted: &[&str], others: &[&str], asked: &[&str]| {
        let mut conditions = MatchConditions::new(&rules);
        let wanted = policies_of(&naming("shop", wanted), &rules);
        conditions.add_to(&wanted, &naming("payroll", others));
        conditions.conflicts(&naming("shop", asked)).len()
    };
    assert_eq!(conflicts(&["a"], &["z", "b", "a", "c"], &["a"]), 1);
    assert_eq!(conflicts(&["a"], &["z", "b", "c"], &["a"]), 0);
    assert_eq!(conflicts(&["a"], &["a", "b"], &["b"]), 0);
    assert_eq!(
        policies_of(&naming("shop", &["b", "a", "b"]), &rules).len(),
        2
    );
}
