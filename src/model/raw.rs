//! An object as the API server sent it, before anyone has relied on its shape.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::{ApiResource, DynamicResourceScope, Resource};
use schemars::{Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{Error, value::MapDeserializer},
};
use serde_json::value::RawValue;

use crate::model::{self, FieldPath, Finding};

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The schema of a field that holds an IAM document. Any stricter one would make the API server drop
/// a misspelt `Condition`; left whole, the document reaches admission, which refuses it.
pub fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// Names an object within its kind. The namespace is empty for a cluster-scoped one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn from_metadata(metadata: &ObjectMeta) -> Self {
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        Self::new(text(&metadata.namespace), text(&metadata.name))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// Metadata and unparsed JSON. Only the metadata, which the API server vouches for, has to parse,
/// so no stored object can break the list or the watch of its kind.
#[derive(Clone)]
pub struct Raw {
    /// Whole but for `managedFields`. A team can make this many times the size of its JSON, so a
    /// summary keeps only the entries that it needs.
    pub metadata: ObjectMeta,
    json: String,
}

impl Raw {
    pub fn from_json(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            metadata: BTreeMap<&'a str, &'a RawValue>,
        }
        let mut fields = serde_json::from_str::<Envelope>(json)?.metadata;
        // Large, of no use here, and as deeply nested as the object's author likes.
        let slim = fields
            .remove("managedFields")
            .and_then(|managed| with_null_for(json, managed.get()));
        Ok(Self {
            metadata: ObjectMeta::deserialize(MapDeserializer::new(fields.into_iter()))?,
            json: slim.unwrap_or_else(|| json.to_owned()),
        })
    }

    pub fn key(&self) -> Key {
        Key::from_metadata(&self.metadata)
    }

    /// The items of a list of a built-in kind have no `apiVersion` or `kind`, and
    /// `managedFields` is always null or absent.
    pub fn json(&self) -> &str {
        &self.json
    }

    /// The object's status, or an empty one if it has none that can be read, which the next write
    /// replaces.
    pub fn status<'a, S: Deserialize<'a> + Default>(&'a self) -> S {
        #[derive(Deserialize)]
        struct StatusOnly<S> {
            status: S,
        }
        self.parse()
            .map(|StatusOnly { status }| status)
            .unwrap_or_default()
    }

    /// Reads the object as `T`, which may be `Value` or a struct of just the fields wanted.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Finding> {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&self.json))
            .map_err(|error| model::malformed(&error, &FieldPath::default()))
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        Self::from_json(json.get()).map_err(Error::custom)
    }
}

/// `json` with `null` in the place of `part`, which is a slice of it.
fn with_null_for(json: &str, part: &str) -> Option<String> {
    let start = part.as_ptr().addr().checked_sub(json.as_ptr().addr())?;
    Some([json.get(..start)?, "null", json.get(start + part.len()..)?].concat())
}

/// Shows the name alone: the object may be a Secret.
impl fmt::Debug for Raw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Raw").field(&self.key()).finish()
    }
}

impl Resource for Raw {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.kind)
    }
    fn group(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.group)
    }
    fn version(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.version)
    }
    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.plural)
    }
    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn managed_fields_are_cut_out_and_nothing_else_is() {
        let json = |managed| {
            format!(
                r#"{{"spec":{{"managedFields":["é"]}},
                   "metadata":{{"labels":{{"a":"b"}},"managedFields": {managed} ,"name":"x"}}}}"#
            )
        };
        let raw = Raw::from_json(&json(r#"[{"fieldsV1":{"f:spec":{}}}]"#)).unwrap();
        assert_eq!(raw.json(), json("null"));
        assert_eq!(raw.key(), Key::new("", "x"));
        assert_eq!(raw.metadata.labels.unwrap().len(), 1);
    }

    #[test]
    fn an_object_nested_too_deep_to_parse_still_arrives() {
        let deep = format!("{}1{}", r#"{"a":"#.repeat(300), "}".repeat(300));
        let event = format!(
            r#"{{"type":"ADDED","object":{{"spec":{deep},
               "metadata":{{"name":"x","managedFields":[{{"fieldsV1":{deep}}}]}}}}}}"#
        );
        let kube::core::WatchEvent::<Raw>::Added(raw) = serde_json::from_str(&event).unwrap()
        else {
            panic!("not an addition");
        };
        assert_eq!(raw.key(), Key::new("", "x"));
        let finding = raw.parse::<serde_json::Value>().unwrap_err();
        assert!(finding.message.contains("recursion limit"), "{finding}");
    }
}
