use serde_json::{Value, json};

use super::{EXCEPTION, Trimmed};
use crate::{
    exceptions::{
        kyverno::{Group, exception::Exception, policy::Policy},
        testing::{
            NOW, annotated, assert_lines, cel, guardrail, judge, matching, object, with_ttl, yaml,
        },
    },
    model::{Raw, Rule},
};

fn confined() -> Value {
    matching("{any: [{resources: {kinds: [Pod], namespaces: [shop]}}]}")
}

fn with(mut exception: Value, pointer: &str, key: &str, value: Value) -> Value {
    exception.pointer_mut(pointer).unwrap()[key] = value;
    exception
}

fn names(count: usize) -> Value {
    let at = "/spec/match/any/0/resources";
    with(confined(), at, "names", json!(vec!["a"; count]))
}

fn policies(count: usize, length: usize) -> Value {
    let entry = json!({"policyName": "p".repeat(length), "ruleNames": ["r"]});
    with(confined(), "/spec", "exceptions", json!(vec![entry; count]))
}

fn annotations(count: usize, length: usize) -> Value {
    let keys = (0..count).map(|index| (format!("{index:0length$}"), json!("v")));
    with(confined(), "/metadata", "annotations", keys.collect())
}

/// As the caches read it.
fn stored(text: &str) -> Exception {
    let raw: Raw = serde_json::from_str(text).unwrap();
    let Trimmed { object, spec_error } = Trimmed::from_raw(&raw, Some(&EXCEPTION));
    let group = Group::from_object(&object).unwrap();
    Exception::new(group, "shop", &object, spec_error, NOW.parse().unwrap())
}

#[test]
fn admission_and_the_caches_agree_on_what_is_past_a_limit() {
    let value = |text: String| with(confined(), "/spec", "conditions", json!({"any": [text]}));
    for (exception, expected) in [
        (names(8_900), None),
        (names(9_000), Some((Rule::TooLarge, "spec"))),
        (value("&".repeat(200_000)), None),
        (value("x".repeat(300_000)), Some((Rule::TooLarge, "spec"))),
        (policies(2_000, 32), None),
        (
            policies(2_001, 1),
            Some((Rule::ExceptionLimit, "spec.exceptions")),
        ),
        (
            policies(300, 253),
            Some((Rule::TooLarge, "spec.exceptions")),
        ),
        (annotations(500, 32), None),
        (
            annotations(501, 4),
            Some((Rule::TooLarge, "metadata.annotations")),
        ),
        (
            annotations(60, 300),
            Some((Rule::TooLarge, "metadata.annotations")),
        ),
    ] {
        let expected = Vec::from_iter(expected.map(|(id, path)| (id, path.into())));
        let named = |it: &crate::model::Finding| (it.rule.clone(), it.path.to_string());
        for context in [&[guardrail("{}")][..], &[]] {
            let findings = judge(context, &exception);
            assert!(findings.iter().all(|finding| finding.refuses()));
            assert_eq!(findings.iter().map(named).collect::<Vec<_>>(), expected);
        }
        // The API server writes an ampersand as an escape.
        let stored = stored(&exception.to_string().replace('&', r"\u0026"));
        let problem = stored.summary.scope.as_ref().err();
        assert_eq!(Vec::from_iter(problem.map(named)), expected);
    }
}

#[test]
fn many_labels_are_refused_and_hide_nothing_once_stored() {
    let labels = (0..900).map(|index| (format!("k{index}"), json!("v")));
    let exception = with(confined(), "/metadata", "labels", labels.collect());
    assert_lines(
        &judge(&[], &exception),
        &["limit for an exception's metadata is 900"],
    );
    assert!(stored(&exception.to_string()).summary.scope.is_ok());
}

#[test]
fn an_exception_past_a_limit_still_expires() {
    let large = with(cel(&[]), "/spec", "images", json!(vec!["a"; 30_000]));
    for exception in [
        annotated(large.clone(), "portreeve.dev/expires", "2031-01-01"),
        with_ttl(large.clone(), "2031-01-01"),
        with(large, "/spec", "expiresAt", json!("2031-01-01T00:00:00Z")),
    ] {
        let summary = stored(&exception.to_string()).summary;
        assert_eq!(summary.scope.as_ref().unwrap_err().rule, Rule::TooLarge);
        assert_eq!(
            summary.lifetime.end().unwrap().to_string(),
            "2031-01-01T00:00:00Z"
        );
    }
}

#[test]
fn long_text_is_not_kept_in_a_finding_or_a_reach() {
    let long = "x".repeat(200_000);
    let at = "/spec/match/any/0/resources";
    for exception in [
        with(confined(), at, "namespaces", json!([long])),
        with(confined(), at, "namespaces", json!(long)),
        with(confined(), at, "annotations", json!({&long: 1})),
        annotated(confined(), "portreeve.dev/expires", &long),
        with_ttl(confined(), &long),
        with(
            cel(&[]),
            "/spec",
            "matchConditions",
            json!([{"name": long, "expression": "true"}]),
        ),
        with(
            cel(&[]),
            "/spec",
            "policyRefs",
            json!([{"name": "p", "kind": long}]),
        ),
        cel(&[&format!(
            "request.namespace in [{}'b']",
            "'a',".repeat(1_000)
        )]),
    ] {
        let kept = format!("{:?}", stored(&exception.to_string()).summary);
        assert!(kept.len() < 3_000, "{}", kept.len());
    }
}

#[test]
fn a_teams_policy_is_kept_while_it_is_of_an_ordinary_size() {
    let read = |count: usize, kinds: &dyn Fn(usize) -> String| {
        let rule = |index| {
            let r#match = format!("{{any: [{{resources: {{kinds: [{}]}}}}]}}", kinds(index));
            json!({"name": format!("check-number-{index}"), "match": yaml(&r#match)})
        };
        let spec = json!({"rules": (0..count).map(rule).collect::<Vec<_>>()});
        let policy = Policy::read(&object("kyverno.io/v1", "Policy", "p", spec)).unwrap();
        (policy.rules.len(), policy.unreadable)
    };
    assert_eq!(read(50, &|_| "Pod".into()), (150, false));
    assert_eq!(read(200, &|index| format!("A{index}, B{index}")), (0, true));
    assert_eq!(read(1, &|_| "K".repeat(100_000)), (0, true));
}
