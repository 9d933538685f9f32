//! What decisions need to know about a namespace.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::{LAST_APPLIED, at, text_at};

/// The API server gives every namespace this label.
pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";
const PRIVILEGED: &str = "iammanager.keikoproj.io/privileged";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamespaceInfo {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// Whether its Iamroles may choose their own role names.
    pub privileged: bool,
}

impl NamespaceInfo {
    /// Adds the name label as the API server does, so that a file and a cluster agree.
    pub fn from_metadata(metadata: &ObjectMeta) -> Self {
        let mut labels = metadata.labels.clone().unwrap_or_default();
        labels.extend(metadata.name.clone().map(|name| (NAME_LABEL.into(), name)));
        let mut annotations = metadata.annotations.clone().unwrap_or_default();
        annotations.remove(LAST_APPLIED);
        Self {
            labels,
            privileged: annotations.get(PRIVILEGED).is_some_and(|it| it == "true"),
            annotations,
        }
    }

    pub fn name(&self) -> &str {
        self.labels.get(NAME_LABEL).map_or("", String::as_str)
    }

    /// The same for a Namespace from a file, in which a label may be blank.
    pub fn from_value(namespace: &Value) -> Self {
        let texts = |path| {
            let entries = at(namespace, path).as_object().into_iter().flatten();
            let owned = entries.map(|(key, value)| (key.clone(), text_at(value, "").to_owned()));
            Some(owned.collect())
        };
        Self::from_metadata(&ObjectMeta {
            name: Some(text_at(namespace, "metadata.name").to_owned()),
            labels: texts("metadata.labels"),
            annotations: texts("metadata.annotations"),
            ..ObjectMeta::default()
        })
    }

    /// A namespace of which only the name is known.
    pub fn named(name: &str) -> Self {
        Self::from_metadata(&ObjectMeta {
            name: Some(name.to_owned()),
            ..Default::default()
        })
    }
}
