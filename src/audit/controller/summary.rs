//! What the caches keep of each object and each report.

use anyhow::ensure;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    audit::{
        digest::{Digest, Digests, SERVER_METADATA},
        kinds::{Kind, controller, is_skipped},
        limits::{LONGEST_NAME, is_large, too_large},
        names::{Fingerprint, Target, is_ours, map_value, report_target},
        report::{CHECKS_HASH, CheckResults, Counts},
    },
    model::{Raw, limits::Size, shortened, unparsed::UnparsedObject},
};

/// The most bytes of label keys kept for an object. `skippedLabels` does not see the keys past it.
const MOST_LABEL_KEYS: usize = 4096;
/// No report that Portreeve writes has this many JSON values.
const MOST_VALUES_IN_A_REPORT: usize = 20_000;

#[derive(PartialEq)]
pub struct Summary {
    pub uid: String,
    pub digests: Digests,
    /// Set only for an object far above the usual size. Keeping every size would make each edit
    /// change the summary, and so cause a reconcile.
    pub large: Option<Size>,
    /// Separated by spaces.
    pub label_keys: Box<str>,
    /// For a DeploymentConfig's ReplicationController: its owner's name and its version.
    pub rollout: Option<Box<(String, i64)>>,
}

/// The summary, and the object as scanners see it, which is null if it is past the audit's limits.
/// `None` for an object that never gets a report.
pub fn read(kind: &Kind, raw: &Raw, own_namespace: &str) -> Option<(Summary, Value)> {
    let metadata = &raw.metadata;
    // Anyone can copy our label, but only the platform can write to our namespace.
    let is_our_own = is_ours(metadata) && metadata.namespace.as_deref() == Some(own_namespace);
    if is_our_own || is_skipped(kind.name, metadata) {
        return None;
    }
    let (size, mut object) = parse(kind, raw)
        .inspect_err(|error| {
            let object = shortened(&raw.key().to_string(), 320).into_owned();
            tracing::warn!(
                kind = kind.name,
                object,
                error = error.to_string(),
                "cannot audit"
            );
        })
        .ok()?;
    let digests = match object {
        Value::Null => Digests::from_object(&mut json!({"data": [size.bytes, size.values]})),
        _ => Digests::from_object(&mut object),
    };
    let mut room = MOST_LABEL_KEYS;
    let label_keys = metadata.labels.iter().flatten().map_while(|(key, _)| {
        room = room.checked_sub(key.len() + 1)?;
        Some(key.as_str())
    });
    let summary = Summary {
        uid: metadata.uid.clone()?,
        digests,
        large: is_large(size).then_some(size),
        label_keys: label_keys.collect::<Vec<_>>().join(" ").into(),
        rollout: rollout(metadata)
            .filter(|_| kind.name == "ReplicationController")
            .map(Box::new),
    };
    Some((summary, object))
}

fn parse(kind: &Kind, raw: &Raw) -> anyhow::Result<(Size, Value)> {
    let name = raw.metadata.name.as_deref().unwrap_or_default();
    ensure!(
        name.len() <= LONGEST_NAME,
        "its name is longer than the limit of {LONGEST_NAME} bytes"
    );
    let mut unparsed = UnparsedObject::from_json(raw.json())?;
    // The items of a list have no type, and the status is not the author's.
    for field in ["apiVersion", "kind", "status"] {
        unparsed.body.0.remove(field);
    }
    for field in SERVER_METADATA {
        unparsed.metadata.0.remove(field);
    }
    let size = unparsed.size();
    if too_large(kind.name, size).is_some() {
        return Ok((size, Value::Null));
    }
    let mut fields = unparsed.parse()?;
    fields.insert("apiVersion".into(), kind.resource().api_version.into());
    fields.insert("kind".into(), kind.name.into());
    Ok((size, fields.into()))
}

fn rollout(metadata: &ObjectMeta) -> Option<(String, i64)> {
    let owner = controller(metadata)
        .filter(|owner| owner.kind == "DeploymentConfig" && owner.name.len() <= LONGEST_NAME)?;
    let version = map_value(
        &metadata.annotations,
        "openshift.io/deployment-config.latest-version",
    )?;
    Some((owner.name.clone(), version.parse().ok()?))
}

pub fn latest_rollout(deployment_config: &Raw) -> Option<i64> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Status {
        latest_version: Option<i64>,
    }
    deployment_config.status::<Status>().latest_version
}

#[derive(Debug, PartialEq)]
pub struct StoredReport {
    pub name: String,
    pub resource_version: Option<String>,
    pub target: Option<Target>,
    pub is_ours: bool,
    /// Missing from a report that someone has edited.
    pub fingerprint: Option<Fingerprint>,
    pub counts: Counts,
}

impl StoredReport {
    pub fn from_raw(raw: &Raw) -> Self {
        #[derive(Deserialize)]
        struct Body {
            report: CheckResults,
        }
        let metadata = &raw.metadata;
        let is_ours = is_ours(metadata);
        // A report of ours that does not parse gets no fingerprint, and so is written again.
        let results = if is_ours && Size::of_json(raw.json()).values <= MOST_VALUES_IN_A_REPORT {
            serde_json::from_str::<Body>(raw.json()).ok()
        } else {
            None
        };
        let stored_hash = map_value(&metadata.annotations, CHECKS_HASH).and_then(Digest::parse);
        let intact = results
            .as_ref()
            .is_some_and(|body| Some(body.report.hash()) == stored_hash);
        let owner = controller(metadata).filter(|owner| intact && owner.uid.len() <= LONGEST_NAME);
        Self {
            name: raw.key().name,
            resource_version: metadata.resource_version.clone(),
            target: report_target(metadata).filter(|(_, key)| key.name.len() <= LONGEST_NAME),
            is_ours,
            fingerprint: owner.and_then(|owner| Fingerprint::from_metadata(metadata, &owner.uid)),
            counts: results.map(|body| body.report.summary).unwrap_or_default(),
        }
    }
}

#[cfg(test)]
#[test]
fn what_the_api_server_writes_changes_no_digest() {
    let digests = |version: u8, replicas: u8| {
        let object = json!({
            "metadata": {
                "name": "web", "namespace": "shop", "uid": "1", "generation": version,
                "resourceVersion": version.to_string(), "managedFields": [{"time": version}],
            },
            "spec": {"replicas": replicas},
            "status": {"observedGeneration": version},
        });
        let raw = Raw::from_json(&object.to_string()).unwrap();
        let (summary, _) = read(Kind::named("Deployment").unwrap(), &raw, "own").unwrap();
        summary.digests
    };
    assert!(digests(1, 1) == digests(2, 1));
    assert!(digests(1, 1) != digests(1, 2));
}
