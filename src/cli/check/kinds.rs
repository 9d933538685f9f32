//! Catches an object that nothing judges only because its type is misspelt.

use serde_json::Value;

use crate::{
    audit,
    finding::{FieldPath, Finding, nearest},
    iam,
    input::text_at,
};

const OWN_GROUP: &str = "portreeve.dev";
const OWN_KINDS: [(&str, &str); 6] = [
    (iam::GROUP, "Iamrole"),
    (OWN_GROUP, "AuditConfig"),
    (OWN_GROUP, "AwsConfig"),
    (OWN_GROUP, "ExceptionGuardrail"),
    (OWN_GROUP, "IamGuardrail"),
    (OWN_GROUP, "PolicyBypass"),
];
const OTHER_KINDS: [(&str, &str); 3] = [
    ("", "Namespace"),
    ("kyverno.io", "PolicyException"),
    ("policies.kyverno.io", "PolicyException"),
];

/// The API server would refuse such an object. Other products' kinds are left alone.
pub fn misspelt(object: &Value) -> Option<Finding> {
    let kind = text_at(object, "/kind");
    let api_version = text_at(object, "/apiVersion").rsplit_once('/');
    let group = api_version.map_or("", |(group, _)| group);
    let audited = audit::KINDS.iter().map(|kind| (kind.group, kind.name));
    let known = audited.chain(OWN_KINDS).chain(OTHER_KINDS);
    let mut in_group = known.filter(|known| known.0 == group).map(|known| known.1);
    if in_group.clone().any(|known| known == kind) {
        return None;
    }
    let refuse = |field, why| Some(Finding::refusal("unknown-kind", FieldPath::of(field), why));
    if let Some((home, _)) = OWN_KINDS.iter().find(|own| own.1 == kind) {
        return refuse("apiVersion", format!("{kind} is in {home}/v1alpha1"));
    }
    let advice = nearest(kind, in_group.clone()).map(|near| format!("; did you mean {near}?"));
    let impossible = OWN_KINDS.iter().any(|own| own.0 == group)
        || kind.contains(|c: char| !c.is_ascii_alphanumeric() && c != '-')
        || in_group.any(|known| known.eq_ignore_ascii_case(kind));
    let why = format!("there is no kind {kind:?}{}", advice.unwrap_or_default());
    refuse("kind", why).filter(|_| impossible)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn message(api_version: &str, kind: &str) -> Option<String> {
        misspelt(&json!({"apiVersion": api_version, "kind": kind})).map(|it| it.message)
    }

    #[test]
    fn a_slip_is_named_with_what_was_meant() {
        for (api_version, kind, advice) in [
            (
                "iammanager.keikoproj.io/v1alpha1",
                "IamRole",
                "did you mean Iamrole?",
            ),
            (
                "portreeve.dev/v1alpha1",
                "IamGaurdrail",
                "did you mean IamGuardrail?",
            ),
            (
                "portreeve.io/v1alpha1",
                "IamGuardrail",
                "is in portreeve.dev/v1alpha1",
            ),
            ("apps/v1", "deployment", "did you mean Deployment?"),
            ("v1", "Pod ", "did you mean Pod?"),
        ] {
            assert!(
                message(api_version, kind).unwrap().ends_with(advice),
                "{kind}"
            );
        }
    }

    #[test]
    fn other_kinds_are_not_slips() {
        for (api_version, kind) in [("v1", "Node"), ("example.com/v1", "IAMRole"), ("v1", "Pod")] {
            assert_eq!(message(api_version, kind), None);
        }
    }
}
