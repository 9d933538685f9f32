//! An object as the API server sent it, before anyone has relied on its shape.

use std::{borrow::Cow, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::{ApiResource, DynamicResourceScope, Resource};
use schemars::{Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::value::RawValue;

use crate::finding::{self, FieldPath, Finding};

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

    pub fn of(metadata: &ObjectMeta) -> Self {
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
    /// Without `managedFields`.
    pub metadata: ObjectMeta,
    json: Box<RawValue>,
}

impl Raw {
    pub fn key(&self) -> Key {
        Key::of(&self.metadata)
    }

    /// The items of a list of a built-in kind have no `apiVersion` or `kind`.
    pub fn json(&self) -> &str {
        self.json.get()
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
        serde_path_to_error::deserialize(&*self.json)
            .map_err(|error| finding::malformed(&error, &FieldPath::default()))
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            metadata: std::collections::BTreeMap<&'a str, &'a RawValue>,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let mut fields = serde_json::from_str::<Envelope>(json.get())
            .map_err(Error::custom)?
            .metadata;
        // Large, of no use here, and as deeply nested as the object's author likes.
        fields.remove("managedFields");
        let fields = serde::de::value::MapDeserializer::new(fields.into_iter());
        let metadata = ObjectMeta::deserialize(fields).map_err(Error::custom)?;
        Ok(Self { metadata, json })
    }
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
