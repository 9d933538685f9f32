//! What the API server does with the schemas of Portreeve's kinds before a webhook is called: it
//! drops nulls, fills in defaults and, for kubectl, refuses unknown fields.

use std::sync::LazyLock;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use serde_json::Value;

use crate::{
    kinds::KINDS,
    model::{
        FieldPath, Finding, OWN_GROUP, Rule, group_and_kind, is_namespace_name, is_object_name,
        nearest, text_at,
    },
    role::iamrole::{conversion, resource::GROUP},
};

const MOST_UNKNOWN_FIELDS: usize = 20;
const HEAD_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];
const METADATA_FIELDS: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

static CRDS: LazyLock<Vec<CustomResourceDefinition>> = LazyLock::new(|| {
    let every_version = |crd: CustomResourceDefinition| match crd.spec.group.as_str() {
        GROUP => conversion::with_v1beta1(crd),
        _ => crd,
    };
    let crds = KINDS
        .iter()
        .filter_map(|kind| Some((kind.crd.as_ref()?.definition)()));
    crds.map(every_version).collect()
});

/// `None` for other products' kinds, and for a version that is not served.
pub fn schema_of(object: &Value) -> Option<&'static JSONSchemaProps> {
    let (group, kind) = group_and_kind(object);
    if group != OWN_GROUP && group != GROUP {
        return None;
    }
    let (_, version) = text_at(object, "apiVersion").split_once('/')?;
    let crd = CRDS
        .iter()
        .find(|crd| crd.spec.group == group && crd.spec.names.kind == kind)?;
    let served = crd.spec.versions.iter().find(|it| it.name == version)?;
    served.schema.as_ref()?.open_api_v3_schema.as_ref()
}

fn field<'a>(schema: &'a JSONSchemaProps, name: &str) -> Option<&'a JSONSchemaProps> {
    match &schema.additional_properties {
        Some(JSONSchemaPropsOrBool::Schema(any)) => Some(any),
        _ => schema.properties.as_ref()?.get(name),
    }
}

fn item(schema: &JSONSchemaProps) -> Option<&JSONSchemaProps> {
    match schema.items.as_ref()? {
        JSONSchemaPropsOrArray::Schema(item) => Some(item),
        JSONSchemaPropsOrArray::Schemas(_) => None,
    }
}

pub fn apply_defaults(object: &mut Value) {
    if let Some(schema) = schema_of(object) {
        default_below(object, schema);
    }
}

fn default_below(value: &mut Value, schema: &JSONSchemaProps) {
    if let (Value::Array(items), Some(schema)) = (&mut *value, item(schema)) {
        items
            .iter_mut()
            .for_each(|item| default_below(item, schema));
    }
    let Value::Object(fields) = value else {
        return;
    };
    fields.retain(|name, value| {
        !value.is_null() || field(schema, name).is_none_or(|it| it.nullable == Some(true))
    });
    for (name, property) in schema.properties.iter().flatten() {
        if let Some(default) = &property.default {
            fields.entry(name).or_insert_with(|| default.0.clone());
        }
    }
    for (name, value) in fields {
        if let Some(schema) = field(schema, name) {
            default_below(value, schema);
        }
    }
}

/// Why the API server would refuse the name or the namespace of one of Portreeve's kinds.
pub fn invalid_name(object: &Value) -> Option<Finding> {
    schema_of(object)?;
    let [name, prefix, namespace] = [
        "metadata.name",
        "metadata.generateName",
        "metadata.namespace",
    ]
    .map(|at| text_at(object, at));
    let (field, why) = if name.is_empty() && prefix.is_empty() {
        ("metadata.name", "is missing; give the object a name")
    } else if !name.is_empty() && !is_object_name(name) {
        (
            "metadata.name",
            "is no valid name; use at most 253 lower-case letters, digits, - and .",
        )
    } else if !namespace.is_empty() && !is_namespace_name(namespace) {
        (
            "metadata.namespace",
            "is no valid namespace; use at most 63 lower-case letters, digits and -",
        )
    } else {
        return None;
    };
    Some(Finding::refusal(Rule::Malformed, FieldPath::of(field), why))
}

/// The fields for which `kubectl apply` would refuse one of Portreeve's kinds, or a Namespace,
/// whose misplaced labels would otherwise cost it its guardrails.
pub fn unknown_fields(object: &Value) -> Vec<Finding> {
    let (mut found, root) = (Vec::new(), FieldPath::default());
    if let Some(schema) = schema_of(object) {
        unknown_below(object, schema, &root, &mut found);
    } else if group_and_kind(object) == ("", "Namespace") {
        let known = HEAD_FIELDS.into_iter().chain(["spec", "status"]);
        unknown_among(object, known, &root, &mut found);
    } else {
        return found;
    }
    if let Some(metadata) = object.get("metadata") {
        unknown_among(
            metadata,
            METADATA_FIELDS.into_iter(),
            &root.key("metadata"),
            &mut found,
        );
    }
    found
}

fn unknown_below(
    value: &Value,
    schema: &JSONSchemaProps,
    at: &FieldPath,
    found: &mut Vec<Finding>,
) {
    if let (Value::Array(items), Some(schema)) = (value, item(schema)) {
        for (index, item) in items.iter().enumerate() {
            unknown_below(item, schema, &at.index(index), found);
        }
    }
    let Value::Object(fields) = value else {
        return;
    };
    let takes_any = schema.x_kubernetes_preserve_unknown_fields == Some(true)
        || schema.additional_properties.is_some();
    if !takes_any && schema.type_.as_deref() == Some("object") {
        let known = schema
            .properties
            .iter()
            .flat_map(|all| all.keys())
            .map(String::as_str);
        let head = HEAD_FIELDS.into_iter().filter(|_| at.steps().is_empty());
        unknown_among(value, known.chain(head), at, found);
    }
    for (name, value) in fields {
        if let Some(schema) = field(schema, name) {
            unknown_below(value, schema, &at.key(name.clone()), found);
        }
    }
}

fn unknown_among<'a>(
    value: &Value,
    known: impl Iterator<Item = &'a str> + Clone,
    at: &FieldPath,
    found: &mut Vec<Finding>,
) {
    let names = value
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.keys());
    let unknown = names.filter(|name| !known.clone().any(|known| known == *name));
    for name in unknown.take(MOST_UNKNOWN_FIELDS.saturating_sub(found.len())) {
        let way_out = nearest(name, known.clone())
            .map_or("remove it".into(), |near| format!("did you mean {near}?"));
        let why = format!("kubectl refuses this unknown field; {way_out}");
        found.push(Finding::refusal(
            Rule::UnknownField,
            at.key(name.clone()),
            why,
        ));
    }
}
