//! The little that is remembered of each object and each report.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    audit::{
        checks::at,
        digest::{Digest, Digests, strip},
        kinds::{Kind, controller, is_skipped},
        names::{Stamp, Target, entry, is_ours, report_target},
        report::{Counts, SEAL, Verdicts},
    },
    cluster::Raw,
};

#[derive(PartialEq)]
pub struct Summary {
    pub uid: String,
    pub digests: Digests,
    /// Separated by spaces.
    pub label_keys: Box<str>,
    /// For a DeploymentConfig's ReplicationController: its owner's name and its version.
    pub rollout: Option<Box<(String, i64)>>,
}

/// The summary, and the object as scanners see it. `None` for an object that never gets a report.
pub fn read(kind: &Kind, raw: &Raw, own_namespace: &str) -> Option<(Summary, Value)> {
    let metadata = &raw.metadata;
    // Anyone can copy our label, but only the platform can write to our namespace.
    let is_our_own = is_ours(metadata) && metadata.namespace.as_deref() == Some(own_namespace);
    if is_our_own || is_skipped(kind.name, metadata) {
        return None;
    }
    let unreadable =
        |error: &_| tracing::warn!(kind = kind.name, object = %raw.key(), %error, "cannot audit");
    let mut fields: serde_json::Map<_, _> = raw.parse().inspect_err(unreadable).ok()?;
    fields.insert("apiVersion".into(), kind.resource().api_version.into());
    fields.insert("kind".into(), kind.name.into());
    let mut object = Value::Object(fields);
    strip(&mut object);
    let label_keys: Vec<_> = metadata
        .labels
        .iter()
        .flatten()
        .map(|(key, _)| key.as_str())
        .collect();
    let summary = Summary {
        uid: metadata.uid.clone()?,
        digests: Digests::of(&mut object),
        label_keys: label_keys.join(" ").into(),
        rollout: rollout(metadata)
            .filter(|_| kind.name == "ReplicationController")
            .map(Box::new),
    };
    Some((summary, object))
}

fn rollout(metadata: &ObjectMeta) -> Option<(String, i64)> {
    let owner = controller(metadata).filter(|owner| owner.kind == "DeploymentConfig")?;
    let version = entry(
        &metadata.annotations,
        "openshift.io/deployment-config.latest-version",
    )?;
    Some((owner.name.clone(), version.parse().ok()?))
}

pub fn latest_rollout(deployment_config: &Raw) -> Option<i64> {
    at(&deployment_config.parse().ok()?, "status.latestVersion").as_i64()
}

#[derive(Debug, PartialEq)]
pub struct StoredReport {
    pub name: String,
    pub resource_version: Option<String>,
    pub target: Option<Target>,
    pub is_ours: bool,
    /// Missing from a report that someone has edited.
    pub stamp: Option<Stamp>,
    pub counts: Counts,
}

impl StoredReport {
    pub fn of(raw: &Raw) -> Self {
        #[derive(Deserialize)]
        struct Body {
            report: Verdicts,
        }
        let (metadata, is_ours) = (&raw.metadata, is_ours(&raw.metadata));
        // One of ours that does not parse has no stamp, and so is written again.
        let verdicts = is_ours
            .then(|| serde_json::from_str::<Body>(raw.json()).ok())
            .flatten();
        let seal = entry(&metadata.annotations, SEAL).and_then(Digest::parse);
        let intact = verdicts
            .as_ref()
            .is_some_and(|body| Some(body.report.seal()) == seal);
        let owner = controller(metadata).filter(|_| intact);
        Self {
            name: raw.key().name,
            resource_version: metadata.resource_version.clone(),
            target: report_target(metadata),
            is_ours,
            stamp: owner.and_then(|owner| Stamp::read(metadata, &owner.uid)),
            counts: verdicts.map(|body| body.report.summary).unwrap_or_default(),
        }
    }
}
