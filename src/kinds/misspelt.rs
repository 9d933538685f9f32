//! Catches an object that nothing judges only because its type is misspelt.

use serde_json::Value;

use super::schema;
use crate::{
    audit,
    kinds::KINDS,
    model::{FieldPath, Finding, GroupKind, Rule, group_and_kind, nearest, quoted, text_at},
};

/// The API server would refuse such an object. Other products' kinds are left alone.
pub fn misspelt(object: &Value) -> Option<Finding> {
    let (group, kind) = group_and_kind(object);
    let refuse = |field, why| {
        Some(Finding::refusal(
            Rule::UnknownKind,
            FieldPath::of(field),
            why,
        ))
    };
    if let Some(home) = proper_api_version(object) {
        return refuse("apiVersion", format!("{kind} is in {home}"));
    }
    let mut in_group = known()
        .filter(|known| known.0 == group)
        .map(|known| known.1);
    if in_group.clone().any(|known| known == kind) {
        return None;
    }
    let near = nearest(kind, in_group.clone());
    // These groups' kinds are not all listed here, and some differ by only a few letters.
    let one_slip = |near: &str| strsim::osa_distance(kind, near) == 1;
    let impossible = own_kinds().any(|own| own.group == group)
        || kind.contains(|c: char| !c.is_ascii_alphanumeric() && c != '-')
        || near.is_some_and(|near| one_slip(near) || near == "Namespace")
        || in_group.any(|known| known.eq_ignore_ascii_case(kind));
    let advice = near.map(|near| format!("; did you mean {near}?"));
    let why = format!(
        "there is no kind {}{}",
        quoted(kind),
        advice.unwrap_or_default()
    );
    refuse("kind", why).filter(|_| impossible)
}

fn known() -> impl Iterator<Item = (&'static str, &'static str)> + Clone {
    let audited = audit::KINDS.iter().map(|kind| (kind.group, kind.name));
    audited.chain(KINDS.iter().map(|kind| (kind.name.group, kind.name.kind)))
}

/// The kinds that Portreeve installs.
fn own_kinds() -> impl Iterator<Item = GroupKind<'static>> {
    KINDS
        .iter()
        .filter(|kind| kind.crd.is_some())
        .map(|kind| kind.name)
}

/// Where the kind belongs, if its `apiVersion` is a slip and not another product's.
fn proper_api_version(object: &Value) -> Option<String> {
    let (group, kind) = group_and_kind(object);
    // A custom resource's group always has a dot.
    let is_built_in = !group.contains('.');
    if kind == "Namespace" {
        return (is_built_in && text_at(object, "apiVersion") != "v1").then(|| "v1".into());
    }
    let resembles = |home: &'static str| {
        let mut words = home.split('.').filter(|word| word.len() > 3);
        nearest(group, [home]).is_some() || words.any(|word| group.contains(word))
    };
    if let Some(GroupKind { group: home, .. }) = own_kinds().find(|own| own.kind == kind) {
        let is_slip = is_built_in || resembles(home) || known().any(|known| known.0 == group);
        return (is_slip && schema::schema_of(object).is_none())
            .then(|| format!("{home}/v1alpha1"));
    }
    let (home, _) = known().find(|known| known.0.ends_with("kyverno.io") && known.1 == kind)?;
    let is_slip = nearest(group, ["kyverno.io", "policies.kyverno.io"]).is_some();
    (is_slip && !known().any(|known| known == (group, kind))).then(|| format!("the group {home}"))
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
            ("apps/v1", "Deploymnet", "did you mean Deployment?"),
            ("v1", "Pod ", "did you mean Pod?"),
            (
                "portreeve.dev/v1",
                "IamGuardrail",
                "is in portreeve.dev/v1alpha1",
            ),
            ("portreeve.dev", "AwsConfig", "is in portreeve.dev/v1alpha1"),
            (
                "portreeve.dev/v1alpha1",
                "Iamrole",
                "is in iammanager.keikoproj.io/v1alpha1",
            ),
            ("core/v1", "Namespace", "is in v1"),
            ("v1beta1", "Namespace", "is in v1"),
            (
                "kyverno.io/v1",
                "ValidatingPolicy",
                "is in the group policies.kyverno.io",
            ),
            (
                "kyverno.io/v1",
                "ClusterPolcy",
                "did you mean ClusterPolicy?",
            ),
        ] {
            assert!(
                message(api_version, kind).unwrap().ends_with(advice),
                "{kind}"
            );
        }
    }

    #[test]
    fn other_kinds_are_not_slips() {
        for (api_version, kind) in [
            ("v1", "Node"),
            ("example.com/v1", "IAMRole"),
            ("v1", "Pod"),
            ("example.com/v1", "AuditConfig"),
            ("servicebus.azure.com/v1", "Namespace"),
            ("iam.aws.upbound.io/v1beta1", "Policy"),
            ("kyverno.io/v2", "CleanupPolicy"),
            ("policies.kyverno.io/v1", "GeneratingPolicy"),
            ("iammanager.keikoproj.io/v1beta1", "Iamrole"),
        ] {
            assert_eq!(message(api_version, kind), None);
        }
    }
}
