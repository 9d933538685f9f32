//! Hashes that decide whether a report is still current. They are stable across builds.

use std::fmt;

use serde::Serialize;
use serde_json::{Map, Value, json};
use sha2::{Digest as _, Sha256};

use super::{accept::ACCEPT, checks::NGINX_ANNOTATIONS};
use crate::model::{at, items_at, pod_template_path};

/// Long enough that nobody can find a clean and a faulty object that share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Digest([u8; 16]);

impl Digest {
    /// JSON maps keep their keys sorted, so equal values give equal text.
    pub fn from_json(value: &Value) -> Self {
        let hash = Sha256::digest(value.to_string());
        Self(hash.first_chunk().copied().unwrap_or_default())
    }

    pub fn parse(text: &str) -> Option<Self> {
        Some(Self(u128::from_str_radix(text, 16).ok()?.to_be_bytes()))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// One object, hashed as each sort of check sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Digests {
    /// What the built-in checks read.
    pub built_in: Digest,
    /// The whole object, with only those annotations that change the result of an outside scan.
    pub unannotated: Digest,
    pub whole: Digest,
}

impl Digests {
    /// `object` has no status, and none of the metadata that changes by itself. It is changed and
    /// then restored, because a copy could take megabytes.
    pub fn from_object(object: &mut Value) -> Self {
        let built_in = Digest::from_json(&read_by_built_in_checks(object));
        let annotations = (object.get_mut("metadata").and_then(Value::as_object_mut))
            .and_then(|metadata| metadata.remove("annotations"));
        let body = Digest::from_json(object);
        let all = annotations.iter().filter_map(Value::as_object).flatten();
        let affects_scan =
            |name: &str| name == ACCEPT || name.starts_with("polaris.fairwinds.com/");
        let relevant: Vec<_> = all.filter(|(name, _)| affects_scan(name)).collect();
        let unannotated = Digest::from_json(&json!([body, relevant]));
        let whole = Digest::from_json(&json!([body, annotations]));
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.extend(annotations.map(|all| ("annotations".to_owned(), all)));
        }
        Self {
            built_in,
            unannotated,
            whole,
        }
    }
}

/// What the cluster writes in an object's metadata, as opposed to what its author wrote.
pub const SERVER_METADATA: [&str; 3] = ["generation", "managedFields", "resourceVersion"];

const POD_FIELDS: &str = "automountServiceAccountToken hostAliases hostIPC hostNetwork hostPID \
    securityContext volumes";
const CONTAINER_FIELDS: &str =
    "args command image name ports resources securityContext volumeMounts";
const SPEC_FIELDS: &str = "automountServiceAccountToken egress externalIPs externalName hard \
    ingress ingressClassName limits parameters podSelector priorityClassName";

/// The part of an object that the built-in checks read, so that scaling it, restarting it or
/// changing its environment leaves its report alone. Tests check that both give the same findings.
pub fn read_by_built_in_checks(object: &Value) -> Value {
    let mut kept = pick(object, "apiVersion data kind roleRef rules subjects");
    kept.insert("metadata".into(), metadata(at(object, "metadata")));
    if !at(object, "spec").is_null() {
        let mut spec = pick(at(object, "spec"), SPEC_FIELDS);
        if let Some(path) = pod_template_path(object) {
            spec.extend(workload_spec(object, path));
        }
        kept.insert("spec".into(), spec.into());
    }
    kept.into()
}

/// What is read of a workload's spec, whose pod template is at `path`.
fn workload_spec(object: &Value, path: &str) -> Map<String, Value> {
    let template = at(object, path);
    let pod = pod_spec(at(template, "spec"));
    let Some(below_spec) = path.strip_prefix("spec.") else {
        return pod;
    };
    let mut kept = Map::new();
    kept.insert("metadata".into(), metadata(at(template, "metadata")));
    kept.insert("spec".into(), pod.into());
    for key in below_spec.rsplit('.') {
        kept = Map::from_iter([(key.to_owned(), kept.into())]);
    }
    kept
}

fn pod_spec(spec: &Value) -> Map<String, Value> {
    let mut kept = pick(spec, POD_FIELDS);
    for list in ["containers", "initContainers", "ephemeralContainers"] {
        let containers = items_at(spec, list).iter();
        kept.insert(
            list.into(),
            containers.map(|it| pick(it, CONTAINER_FIELDS)).collect(),
        );
    }
    kept
}

fn metadata(metadata: &Value) -> Value {
    let is_read = |name: &str| {
        name == ACCEPT
            || NGINX_ANNOTATIONS.contains(&name)
            || name.contains("seccomp.security.alpha.kubernetes.io/")
            || name.contains("apparmor.security.beta.kubernetes.io/")
    };
    let annotations = at(metadata, "annotations")
        .as_object()
        .into_iter()
        .flatten();
    let annotations = annotations.filter(|(name, _)| is_read(name));
    json!({
        "name": at(metadata, "name"),
        "namespace": at(metadata, "namespace"),
        "labels": pick(at(metadata, "labels"), "app component name tier"),
        "annotations": annotations.map(|(name, value)| (name.clone(), value.clone())).collect::<Value>(),
    })
}

fn pick(value: &Value, fields: &str) -> Map<String, Value> {
    let present = |field: &str| Some((field.to_owned(), value.get(field)?.clone()));
    fields.split(' ').filter_map(present).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::checks::tests::{hardened, patched};

    fn changes(patch: Value) -> [bool; 3] {
        let digests = |mut object: Value| {
            let before = object.clone();
            let digests = Digests::from_object(&mut object);
            assert_eq!(object, before);
            digests
        };
        let (old, new) = (digests(hardened()), digests(patched(hardened(), &patch)));
        [
            old.built_in != new.built_in,
            old.unannotated != new.unannotated,
            old.whole != new.whole,
        ]
    }

    #[test]
    fn each_digest_moves_only_with_what_its_checks_read() {
        let template = |patch: Value| json!({"spec": {"template": patch}});
        let annotated = |name: &str| json!({"metadata": {"annotations": {name: "x"}}});
        assert_eq!(changes(annotated("example.com/seen")), [false, false, true]);
        assert_eq!(
            changes(json!({"spec": {"replicas": 7}})),
            [false, true, true]
        );
        assert_eq!(
            changes(template(annotated("example.com/restarted"))),
            [false, true, true]
        );
        assert_eq!(changes(annotated(ACCEPT)), [true; 3]);
        assert_eq!(
            changes(template(json!({"spec": {"hostPID": true}}))),
            [true; 3]
        );
    }

    #[test]
    fn a_digest_is_the_start_of_the_sha_256_of_sorted_json() {
        let digest = Digest::from_json(&serde_json::from_str(r#"{"b": 2, "a": 1}"#).unwrap());
        assert_eq!(digest.to_string(), "43258cff783fe7036d8a43033f830adf");
        assert_eq!(Digest::parse(&digest.to_string()), Some(digest));
    }
}
