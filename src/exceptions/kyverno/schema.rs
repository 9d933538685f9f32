//! The fields of an exception, so that a file is read as the API server would store it.

use serde_json::{Map, Value};

use super::Group;
use crate::model::FieldPath;

/// An object's fields; a list has the fields of its items. No fields means "anything".
struct Fields(&'static [(&'static str, Fields)]);

const ANY: Fields = Fields(&[]);

const SELECTOR: Fields = Fields(&[
    ("matchLabels", ANY),
    (
        "matchExpressions",
        Fields(&[("key", ANY), ("operator", ANY), ("values", ANY)]),
    ),
]);

const RESOURCES: Fields = Fields(&[
    ("annotations", ANY),
    ("kinds", ANY),
    ("name", ANY),
    ("names", ANY),
    ("namespaceSelector", SELECTOR),
    ("namespaces", ANY),
    ("operations", ANY),
    ("selector", SELECTOR),
]);

const FILTER: Fields = Fields(&[
    ("clusterRoles", ANY),
    ("resources", RESOURCES),
    ("roles", ANY),
    ("subjects", ANY),
]);

const CLASSIC: Fields = Fields(&[
    ("background", ANY),
    ("conditions", Fields(&[("all", ANY), ("any", ANY)])),
    (
        "exceptions",
        Fields(&[("policyName", ANY), ("ruleNames", ANY)]),
    ),
    ("match", Fields(&[("all", FILTER), ("any", FILTER)])),
    ("podSecurity", ANY),
]);

const CEL: Fields = Fields(&[
    ("allowedValues", ANY),
    ("evaluationMode", ANY),
    ("expiresAt", ANY),
    ("images", ANY),
    (
        "matchConditions",
        Fields(&[("expression", ANY), ("name", ANY)]),
    ),
    ("policyRefs", Fields(&[("kind", ANY), ("name", ANY)])),
    ("properties", ANY),
    ("reportResult", ANY),
]);

const MOST_REPORTED: usize = 10;

/// A field that Kyverno does not have.
#[derive(Debug)]
pub struct UnknownField {
    pub path: FieldPath,
    pub nearest: Option<&'static str>,
}

/// The spec without nulls and unknown fields, and the first few of those fields.
pub fn pruned(group: Group, spec: &Value) -> (Value, Vec<UnknownField>) {
    let fields = match group {
        Group::Classic => &CLASSIC,
        Group::Cel => &CEL,
    };
    let (mut spec, mut unknown) = (spec.clone(), Vec::new());
    prune(&mut spec, fields, &FieldPath::of("spec"), &mut unknown);
    (spec, unknown)
}

fn prune(value: &mut Value, fields: &Fields, path: &FieldPath, unknown: &mut Vec<UnknownField>) {
    match value {
        Value::Object(object) => prune_object(object, fields, path, unknown),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                if let Value::Object(object) = item {
                    prune_object(object, fields, &path.index(index), unknown);
                }
            }
        }
        _ => {}
    }
}

fn prune_object(
    object: &mut Map<String, Value>,
    Fields(fields): &Fields,
    path: &FieldPath,
    unknown: &mut Vec<UnknownField>,
) {
    object.retain(|_, value| !value.is_null());
    if fields.is_empty() {
        return;
    }
    object.retain(|key, value| {
        let known = fields.iter().find(|(name, _)| name == key);
        match known {
            Some((name, inner)) => prune(value, inner, &path.key(*name), unknown),
            None if unknown.len() < MOST_REPORTED => unknown.push(UnknownField {
                path: path.key(crate::model::shortened(key, 100).into_owned()),
                nearest: crate::model::nearest(key, fields.iter().map(|(name, _)| *name)),
            }),
            None => {}
        }
        known.is_some()
    });
}
