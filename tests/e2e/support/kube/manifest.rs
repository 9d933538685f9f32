//! What tests send to the API server, and what comes back when it says no.

use std::path::PathBuf;

use serde_json::{Value, json};

/// Objects as JSON values, as YAML text of any number of documents, or in a file.
pub trait Manifest {
    fn objects(&self) -> Vec<Value>;
}

impl Manifest for Value {
    fn objects(&self) -> Vec<Value> {
        self.as_array().cloned().unwrap_or(vec![self.clone()])
    }
}

impl Manifest for str {
    fn objects(&self) -> Vec<Value> {
        serde_saphyr::read::<_, Value>(&mut self.as_bytes())
            .map(|document| document.unwrap_or_else(|error| panic!("{error} in:\n{self}")))
            .filter(|document| !document.is_null())
            .collect()
    }
}

impl Manifest for String {
    fn objects(&self) -> Vec<Value> {
        self.as_str().objects()
    }
}

impl Manifest for PathBuf {
    fn objects(&self) -> Vec<Value> {
        std::fs::read_to_string(self).unwrap().objects()
    }
}

impl<T: Manifest + ?Sized> Manifest for &T {
    fn objects(&self) -> Vec<Value> {
        (**self).objects()
    }
}

/// A CRD in `v1` whose schema takes anything, for a kind of another project.
pub fn stand_in_crd(group: &str, kind: &str, scope: &str) -> Value {
    let plural = (kind.to_lowercase() + "s").replace("cys", "cies");
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": scope, "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "subresources": {"status": {}}, "schema": {"openAPIV3Schema": anything},
            }],
        },
    })
}

/// A write that failed, for whatever reason.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
    pub warnings: Vec<String>,
}

impl Refusal {
    /// Whether a webhook answered no, as opposed to being down or the schema objecting.
    pub fn by_webhook(&self) -> bool {
        self.message.contains("denied the request")
    }

    /// Asserts that the message holds `text`.
    #[track_caller]
    pub fn mentions(&self, text: &str) -> &Self {
        let message = &self.message;
        assert!(message.contains(text), "no {text:?} in: {message}");
        self
    }
}

/// The entry of `status.conditions` with this type, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let conditions = object["status"]["conditions"].as_array();
    conditions
        .and_then(|all| all.iter().find(|condition| condition["type"] == kind))
        .unwrap_or(&Value::Null)
}

/// Whether the status is about the present spec, which shows that Portreeve has seen it.
pub fn is_observed(object: &Value) -> bool {
    object["status"]["observedGeneration"] == object["metadata"]["generation"]
}
