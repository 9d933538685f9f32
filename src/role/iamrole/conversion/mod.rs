//! `Iamrole` `v1beta1`: the stored `v1alpha1`, with Kubernetes' usual spelling in `spec`.

pub mod fuzz;
#[cfg(test)]
mod tests;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion,
};
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use crate::model::{quoted, text_at, unparsed::Fields};

const GROUP: &str = "iammanager.keikoproj.io";
const STORED: &str = "v1alpha1";
const RESPELLED: &str = "v1beta1";
const SPELLINGS: [(&str, &str); 5] = [
    ("PolicyDocument", "policy"),
    ("AssumeRolePolicyDocument", "trustPolicy"),
    ("RoleName", "roleName"),
    ("ManagedPolicyArns", "managedPolicyArns"),
    ("MaxSessionDuration", "maxSessionDuration"),
];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ConversionError {
    #[error("cannot convert an object that cannot be read: {0}")]
    Unreadable(String),
    #[error("cannot convert the kind {}, only Iamrole", quoted(.0))]
    OtherKind(String),
    #[error("{} is not a version of Iamrole; use {GROUP}/{STORED} or {GROUP}/{RESPELLED}", quoted(.0))]
    UnknownVersion(String),
}

/// The CRD with `v1beta1` served beside the stored version. The caller sets `spec.conversion`.
pub fn with_v1beta1(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let stored = crd
        .spec
        .versions
        .iter()
        .find(|version| version.name == STORED);
    let respelled = stored.cloned().map(respell_version);
    crd.spec.versions.extend(respelled);
    crd
}

/// The object in the version asked for. It fails only for another kind or an unknown version: one
/// malformed object that did not convert would fail every list that holds it.
pub fn convert(mut object: Value, api_version: &str) -> Result<Value, ConversionError> {
    let field = |name| text_at(&object, name);
    if !needs_respelling(field("kind"), field("apiVersion"), api_version)? {
        return Ok(object);
    }
    if let Some(version) = object.get_mut("apiVersion") {
        *version = api_version.into();
    }
    if let Some(Value::Object(spec)) = object.get_mut("spec") {
        let fields = std::mem::take(spec).into_iter();
        *spec = fields.map(|(key, value)| (respell(key), value)).collect();
    }
    Ok(object)
}

/// `convert` for the webhook, which leaves the policies unparsed, however large they are.
pub fn convert_json(json: &str, api_version: &str) -> Result<Box<RawValue>, ConversionError> {
    let unreadable = |error: serde_json::Error| ConversionError::Unreadable(error.to_string());
    let (version, spec);
    let mut object = Fields::from_json(json).map_err(unreadable)?;
    let field = |name| -> String {
        let text = object.json(name).map(serde_json::from_str);
        text.and_then(Result::ok).unwrap_or_default()
    };
    if needs_respelling(&field("kind"), &field("apiVersion"), api_version)? {
        version = to_raw_value(api_version).map_err(unreadable)?;
        object.0.insert("apiVersion".into(), &version);
        if let Some(json) = object.json("spec").filter(|json| json.starts_with('{')) {
            let fields = Fields::from_json(json).map_err(unreadable)?.0.into_iter();
            let fields = Fields(fields.map(|(key, value)| (respell(key), value)).collect());
            spec = to_raw_value(&fields).map_err(unreadable)?;
            object.0.insert("spec".into(), &spec);
        }
    }
    to_raw_value(&object).map_err(unreadable)
}

fn needs_respelling(kind: &str, from: &str, to: &str) -> Result<bool, ConversionError> {
    if kind != "Iamrole" {
        return Err(ConversionError::OtherKind(kind.to_owned()));
    }
    Ok(version_of(from)? != version_of(to)?)
}

fn version_of(api_version: &str) -> Result<&str, ConversionError> {
    match api_version.split_once('/') {
        Some((GROUP, version @ (STORED | RESPELLED))) => Ok(version),
        _ => Err(ConversionError::UnknownVersion(api_version.to_owned())),
    }
}

/// Each spelling becomes the other. A swap is its own inverse, so nothing is lost even where an
/// object holds both, and a stray field never comes into force.
fn respell(key: String) -> String {
    let both_ways = SPELLINGS
        .into_iter()
        .flat_map(|(old, new)| [(old, new), (new, old)]);
    let other = both_ways.into_iter().find(|(from, _)| *from == key);
    other.map_or(key, |(_, to)| to.to_owned())
}

fn respell_version(
    mut version: CustomResourceDefinitionVersion,
) -> CustomResourceDefinitionVersion {
    version.name = RESPELLED.into();
    version.storage = false;
    let root = version
        .schema
        .as_mut()
        .and_then(|schema| schema.open_api_v3_schema.as_mut());
    if let Some(spec) = root.and_then(|root| root.properties.as_mut()?.get_mut("spec")) {
        spec.properties = (spec.properties.take()).map(|fields| {
            fields
                .into_iter()
                .map(|(key, schema)| (respell(key), schema))
                .collect()
        });
        spec.required = spec
            .required
            .take()
            .map(|keys| keys.into_iter().map(respell).collect());
    }
    version
}
