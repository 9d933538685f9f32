//! Builds the `policies.kyverno.io` exception for a bypass.

use serde_json::{Value, json};

use super::{
    CONDITION_SUFFIX,
    resource::{PolicyBypassSpec, Subject, SubjectKind},
};
use crate::exceptions::kyverno::{
    glob::is_glob,
    kinds::{KindSelector, Kinds},
    policy::PolicyKind,
};

/// The spec has one condition, because Kyverno ORs conditions in a native admission policy. Every
/// optional field is guarded, because an error here would fail the policy for everyone.
pub fn spec<'a>(
    name: &str,
    bypass: &PolicyBypassSpec,
    policies: impl Iterator<Item = &'a str>,
) -> Value {
    let subjects: Vec<_> = bypass.subjects.iter().map(subject_test).collect();
    let kinds: Vec<_> = bypass
        .kinds
        .iter()
        .map(|kind| kind_test(&KindSelector::parse(kind)))
        .collect();
    let expression = format!(
        "({}) && request.operation in {} && ({})",
        subjects.join(" || "),
        json!(bypass.operations),
        kinds.join(" || ")
    );
    let references =
        policies.map(|name| json!({"kind": PolicyKind::VALIDATING.name, "name": name}));
    json!({
        "policyRefs": references.collect::<Vec<_>>(),
        "matchConditions": [{"name": format!("{name}{CONDITION_SUFFIX}"), "expression": expression}],
    })
}

/// The resources that the kinds may be served as, which is what a ValidatingPolicy matches.
pub fn resources(kinds: &[String]) -> Kinds {
    let as_resources = |selector: KindSelector| {
        plurals(&selector.kind)
            .into_iter()
            .map(move |kind| KindSelector {
                kind,
                ..selector.clone()
            })
    };
    kinds
        .iter()
        .map(|kind| KindSelector::parse(kind))
        .flat_map(as_resources)
        .collect()
}

/// Guesses a kind's resource names. Discovery would be exact, but `check` cannot use it, and a CRD
/// may be installed later. A wrong guess only lists an extra policy: the condition tests the kind.
fn plurals(kind: &str) -> Vec<String> {
    let singular = kind.to_lowercase();
    if singular.ends_with('*') {
        return vec![singular];
    }
    let mut plurals = vec![format!("{singular}s"), format!("{singular}es")];
    plurals.extend(singular.strip_suffix('y').map(|stem| format!("{stem}ies")));
    plurals.extend(singular.ends_with('s').then_some(singular));
    plurals
}

fn subject_test(subject: &Subject) -> String {
    let identity = subject.identity();
    match subject.kind {
        SubjectKind::Group => format!(
            "has(request.userInfo.groups) && request.userInfo.groups.exists(g, {})",
            glob_test("g", &identity)
        ),
        SubjectKind::User | SubjectKind::ServiceAccount => {
            format!(
                "has(request.userInfo.username) && {}",
                glob_test("request.userInfo.username", &identity)
            )
        }
    }
}

fn kind_test(selector: &KindSelector) -> String {
    let subresource = "(has(request.subResource) ? request.subResource : \"\")";
    // For a subresource `request.kind` is that of the body, such as Scale, and not the parent's.
    let (parent, kind) = match selector.subresource.as_str() {
        "" => (
            "request.kind",
            glob_test("request.kind.kind", &selector.kind),
        ),
        _ => {
            let plurals = plurals(&selector.kind).into_iter();
            let tests: Vec<_> = plurals
                .map(|plural| glob_test("request.resource.resource", &plural))
                .collect();
            ("request.resource", format!("({})", tests.join(" || ")))
        }
    };
    let parts = [
        (format!("{parent}.group"), &selector.group),
        (format!("{parent}.version"), &selector.version),
        (subresource.to_owned(), &selector.subresource),
    ];
    let limited = parts.iter().filter(|(_, glob)| *glob != "*");
    limited.fold(kind, |tests, (field, glob)| {
        format!("{tests} && {}", glob_test(field, glob))
    })
}

/// CEL that tests a string against a glob. A JSON string is also a CEL string.
fn glob_test(field: &str, glob: &str) -> String {
    if !is_glob(glob) {
        return format!("{field} == {}", json!(glob));
    }
    let translate = |c: char| match c {
        '*' => ".*".to_owned(),
        '?' => ".".to_owned(),
        other => regex::escape(&other.to_string()),
    };
    let pattern: String = glob.chars().map(translate).collect();
    format!("{field}.matches({})", json!(format!("^{pattern}$")))
}
