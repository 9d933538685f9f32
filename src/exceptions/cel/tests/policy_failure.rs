use serde_json::json;

use super::rows;
use crate::exceptions::cel::{
    Condition, MatchedRequests, TargetPolicy, namespace_test, policy_failure, read,
};

const POLICY: TargetPolicy = TargetPolicy {
    name: "labels",
    kind: "ValidatingPolicy",
    native: false,
    requests: MatchedRequests {
        deletes: false,
        connects: false,
        cluster_scoped: false,
    },
};
const NATIVE: TargetPolicy = TargetPolicy {
    native: true,
    ..POLICY
};
const OWN: &str = "object.metadata.namespace == 'shop'";

fn conditions(expressions: &[&str]) -> Vec<Condition> {
    let conditions = read(expressions);
    for condition in &conditions {
        assert_eq!(condition.fault, None, "{expressions:?}");
    }
    conditions.iter().map(|c| c.reduced("shop")).collect()
}

/// Empty if it does none.
fn failure_of(policy: &TargetPolicy, expressions: &[&str]) -> String {
    let found = policy_failure(&conditions(expressions), "shop", policy);
    found.map_or(String::new(), |(index, why)| format!("{index}: {why}"))
}

fn confines(expression: &str) -> bool {
    conditions(&[expression])[0].formula.namespaces("shop") == Some(vec!["shop"])
}

#[test]
fn each_test_of_the_namespace_fails_on_the_requests_that_lack_its_field() {
    // After each come the requests on which it is an error.
    let table = "
        request.?namespace.orValue('') == 'shop' =>
        request.?namespace == optional.of('shop') =>
        has(request.namespace) && request.namespace in ['shop'] =>
        has(request.namespace) ? request.namespace == 'shop' : false =>
        (has(request.namespace) ? request.namespace : '') == 'shop' =>
        object.?metadata.?namespace.orValue('none') == 'shop' =>
        object[?'metadata']['namespace'].orValue('') == 'shop' =>
        object.?metadata.namespace.or(oldObject.?metadata.namespace).orValue('') == 'shop' =>
        object.nope == 1 && 'shop' == request.?namespace.orValue('') =>
        namespaceObject != null && namespaceObject.metadata.name == 'shop' =>
        request.namespace == 'shop' => cluster
        namespaceObject.metadata.labels['kubernetes.io/metadata.name'] == 'shop' => cluster
        object.metadata.?namespace.orValue('') == 'shop' => delete connect
        has(object.metadata.namespace) && object.metadata.namespace == 'shop' => delete connect
        'namespace' in object.metadata && object.metadata['namespace'] == 'shop' => delete connect
        object.metadata.namespace == 'shop' => delete connect cluster
        string(object['metadata'].namespace) == 'shop' => delete connect cluster
        has(request.namespace) && object.metadata.namespace == 'shop' => delete connect cluster
        object != null && object.metadata.namespace == 'shop' => connect cluster
        (object == null ? oldObject : object).metadata.namespace == 'shop' => connect cluster
        request.operation in ['CREATE', 'UPDATE'] && object.metadata.namespace == 'shop' => cluster
        oldObject.metadata.namespace == 'shop' => create delete connect cluster
        request.namespace == 'shop' || oldObject.metadata.namespace == 'shop' => create delete connect cluster
    ";
    for row in rows(table) {
        let (expression, expected) = row.split_once(" =>").unwrap();
        assert!(confines(expression), "{expression}");
        for sort in ["create", "delete", "connect", "cluster"] {
            let requests = MatchedRequests {
                deletes: sort == "delete",
                connects: sort == "connect",
                cluster_scoped: sort == "cluster",
            };
            let found = failure_of(&TargetPolicy { requests, ..POLICY }, &[expression]);
            let advised = found.contains("can end in an error")
                && found.ends_with(&namespace_test("shop", POLICY.kind));
            assert_eq!(advised, expected.contains(sort), "{row}: {sort}: {found}");
            assert_eq!(advised, !found.is_empty(), "{row}: {found}");
        }
    }
}

#[test]
fn a_default_that_could_match_does_not_confine() {
    for expression in rows(
        "
        request.?namespace.orValue('shop') == 'shop'
        request.?namespace.orValue(request.name) == 'shop'
        request.?namespace.or(optional.of('shop')).value() == 'shop'
        request.?namespace.or(request.?name).orValue('') == 'shop'
        (has(request.namespace) ? request.namespace : 'shop') == 'shop'
        (true ? object.spec : object).metadata.namespace == 'shop'
        request.dryRun ? request.namespace == 'shop' : true
        request.namespace == 'shop' ? false : true
        object['metadata.namespace'] == 'shop'
        namespaceObject.metadata.labels['name'] == 'shop'
        'shop' == 'shop'
        ",
    ) {
        assert!(!confines(expression), "{expression}");
    }
}

#[test]
fn one_false_condition_forgives_errors_but_not_in_a_native_policy() {
    let requests = MatchedRequests {
        deletes: true,
        ..MatchedRequests::default()
    };
    let both = [OWN, "request.namespace == 'shop'"];
    assert_eq!(failure_of(&TargetPolicy { requests, ..POLICY }, &both), "");
    let found = failure_of(&TargetPolicy { requests, ..NATIVE }, &both);
    assert!(found.starts_with("0: can end in an error on DELETE in other"));
}

#[test]
fn a_native_policy_takes_only_what_the_api_server_has() {
    for (more, expected) in [
        (
            "namespaceObject.metadata.name == 'shop'",
            "get no namespaceObject",
        ),
        ("cel.bind(a, 1, a == 1)", "no cel.bind"),
        ("isImage('web')", "no image functions"),
        ("isIP('web')", "before 1.31"),
        ("object.a.all(k, v, k == v)", "before 1.33"),
        ("true // why", "inside the last comment"),
        ("true // why\r", "inside the last comment"),
        ("true // why\n", ""),
        ("request.name != 'https://example.com'", ""),
        ("[1].all(namespaceObject, namespaceObject == 1)", ""),
    ] {
        let expression = format!("{OWN} && {more}");
        assert_eq!(failure_of(&POLICY, &[&expression]), "");
        let found = failure_of(&NATIVE, &[&expression]);
        assert!(found.contains(expected), "{more}: {found}");
        assert_eq!(found.is_empty(), expected.is_empty(), "{more}: {found}");
    }
}

#[test]
fn a_kind_that_is_not_read_may_match_anything() {
    let (advised, scheduled) = (
        namespace_test("shop", POLICY.kind),
        "object.metadata.?namespace.orValue('') == 'shop'",
    );
    let mutating = namespace_test("shop", "MutatingPolicy");
    for (kind, fails, passes) in [
        (
            "NamespacedValidatingPolicy",
            OWN,
            "request.namespace == 'shop'",
        ),
        ("GeneratingPolicy", "request.namespace == 'shop'", &advised),
        ("DeletingPolicy", &advised, scheduled),
        ("NamespacedDeletingPolicy", &advised, OWN),
        ("MutatingPolicy", "cel.bind(a, true, a)", OWN),
        ("MutatingPolicy", &advised, &mutating),
        ("NamespacedMutatingPolicy", &advised, &mutating),
        ("MutatingPolicy", "namespaceObject != null", OWN),
        ("DeletingPolicy", "object.a.all(k, v, true)", scheduled),
    ] {
        let policy = TargetPolicy { kind, ..POLICY };
        assert_ne!(failure_of(&policy, &[fails]), "", "{kind}");
        assert_eq!(failure_of(&policy, &[passes]), "", "{kind}");
    }
}

#[test]
fn costly_work_must_wait_for_the_test_of_the_namespace() {
    let costly = "object.spec.containers.all(a, object.spec.containers.all(b, a.name <= b.name))";
    assert_eq!(failure_of(&POLICY, &[&format!("{OWN} && {costly}")]), "");
    assert_eq!(failure_of(&POLICY, &[OWN, costly]), "");
    for expressions in [
        &[costly, OWN][..],
        &[&format!("{costly} && {OWN}")],
        &[&format!("{OWN} || {costly} && {OWN}")],
        &[&format!(
            "(request.namespace == 'bank' && {costly} || true) && {OWN}"
        )],
        &[&format!("request.namespace == 'bank' && {costly}"), OWN],
    ] {
        let found = failure_of(&POLICY, expressions);
        assert!(found.starts_with("0: does costly work"), "{expressions:?}");
    }
    for cheap in [
        "object.metadata.name.matches('^legacy-[a-z]+$')",
        "object.metadata.?annotations['a'].orValue('').startsWith('b')",
        "object.metadata.labels.exists(k, k.startsWith('example.com/'))",
        "object.spec.containers.exists(c, c.image.matches('^example[.]com/legacy/'))",
    ] {
        assert_eq!(failure_of(&NATIVE, &[&format!("{cheap} && {OWN}")]), "");
    }
}

#[test]
fn a_policys_rules_say_which_requests_it_meets() {
    for (group, resource, operation, scope, expected) in [
        ("", "pods", "CREATE", "*", [false, false, false]),
        ("apps", "deployments", "*", "*", [true, false, false]),
        ("", "pods/exec", "CONNECT", "*", [false, true, false]),
        ("", "namespaces", "UPDATE", "*", [false, false, true]),
        ("*", "*/*", "*", "*", [true, true, true]),
        ("example.com", "jobs", "CREATE", "*", [false, false, true]),
        ("example.com", "*", "CREATE", "Namespaced", [false; 3]),
    ] {
        let rule = json!({"apiGroups": [group], "resources": [resource], "operations": [operation], "scope": scope});
        let found = MatchedRequests::from_policy(
            &json!({"spec": {"matchConstraints": {"resourceRules": [rule]}}}),
        );
        let found = [found.deletes, found.connects, found.cluster_scoped];
        assert_eq!(found, expected, "{rule}");
    }
}
