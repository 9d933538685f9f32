//! What the caches keep of each object.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Resource, core::TypeMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    cluster::NAME,
    exceptions::{
        bypass::{
            Bypass,
            resource::{PolicyBypass, PolicyBypassStatus},
        },
        kyverno::{
            Group,
            exception::{self, Exception},
            policy::{Policy, PolicyKind},
        },
        limits::{self, Trimmed},
        summary::Summary,
    },
    model::{Key, Raw, at, shortened, text_at},
};

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// Holds the exception's own `NAMESPACE/NAME`, so that a copy of it is not taken for ours.
pub const KEPT_AT: &str = "portreeve.dev/kept-at";

/// The API server sets no limit on the fields of an owner reference.
const LONGEST_NAME: usize = 253;

pub struct StoredBypass {
    pub key: Key,
    pub uid: String,
    pub generation: Option<i64>,
    pub terminating: bool,
    resource_version: String,
    pub parsed: Arc<Bypass>,
    pub status: PolicyBypassStatus,
}

pub struct StoredException {
    pub key: Key,
    pub uid: String,
    api_version: String,
    resource_version: String,
    pub summary: Arc<Summary>,
    pub claim: Option<OwnerClaim>,
}

/// The metadata by which an exception says that a PolicyBypass manages it. Anyone can forge it, so
/// it grants nothing: it only lets Portreeve overwrite or delete the exception.
#[derive(Debug, PartialEq, Eq)]
pub struct OwnerClaim {
    pub bypass: String,
    pub bypass_uid: String,
    pub labelled: bool,
}

impl PartialEq for StoredBypass {
    fn eq(&self, other: &Self) -> bool {
        self.uid == other.uid && self.resource_version == other.resource_version
    }
}

impl PartialEq for StoredException {
    fn eq(&self, other: &Self) -> bool {
        self.uid == other.uid && self.resource_version == other.resource_version
    }
}

impl StoredBypass {
    pub fn from_raw(raw: &Raw) -> Self {
        let object = parse_or_metadata(raw);
        Self {
            key: raw.key(),
            uid: raw.metadata.uid.clone().unwrap_or_default(),
            generation: raw.metadata.generation,
            terminating: raw.metadata.deletion_timestamp.is_some(),
            resource_version: raw.metadata.resource_version.clone().unwrap_or_default(),
            parsed: Bypass::read(&object).into(),
            // A status that cannot be read counts as empty, so it is written again.
            status: PolicyBypassStatus::deserialize(at(&object, "status")).unwrap_or_default(),
        }
    }
}

impl StoredException {
    pub fn from_raw(group: Group, raw: &Raw) -> Self {
        let Trimmed { object, spec_error } = Trimmed::from_raw(raw, Some(&limits::EXCEPTION));
        let key = raw.key();
        let exception =
            Exception::new(group, &key.namespace, &object, spec_error, Timestamp::now());
        Self {
            key,
            uid: raw.metadata.uid.clone().unwrap_or_default(),
            api_version: text_at(&object, "apiVersion").into(),
            resource_version: raw.metadata.resource_version.clone().unwrap_or_default(),
            summary: exception.summary,
            claim: claim(raw),
        }
    }

    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.api_version.clone()),
            kind: Some(exception::KIND.into()),
            namespace: Some(self.key.namespace.clone()),
            name: Some(self.key.name.clone()),
            uid: Some(self.uid.clone()),
            ..Default::default()
        }
    }
}

pub fn policy(kind: PolicyKind, raw: &Raw) -> Policy {
    let limit = (kind == PolicyKind::NAMESPACED).then_some(&limits::TEAM_POLICY);
    let Trimmed { object, spec_error } = Trimmed::from_raw(raw, limit);
    let mut policy = Policy::from_object(kind, &object);
    if let Some(problem) = spec_error {
        tracing::warn!(kind = kind.name, policy = %raw.key(), %problem, "cannot read the policy");
        policy.unreadable = true;
    }
    policy
}

/// What the caches keep of a PolicyException, for tests and benchmarks of memory.
pub fn reduce_exception(raw: &Raw) -> impl PartialEq + Send + Sync + use<> {
    let types = raw.parse::<TypeMeta>().ok();
    let is_cel = types.is_some_and(|types| types.api_version.starts_with(Group::Cel.name()));
    StoredException::from_raw(if is_cel { Group::Cel } else { Group::Classic }, raw)
}

/// What the caches keep of a team's `kyverno.io` Policy.
pub fn reduce_policy(raw: &Raw) -> impl PartialEq + Send + Sync + use<> {
    policy(PolicyKind::NAMESPACED, raw)
}

fn claim(raw: &Raw) -> Option<OwnerClaim> {
    let metadata = &raw.metadata;
    if *metadata.annotations.as_ref()?.get(KEPT_AT)? != raw.key().to_string() {
        return None;
    }
    let owner = metadata.owner_references.iter().flatten().find(|owner| {
        owner.kind == PolicyBypass::kind(&()) && owner.api_version == PolicyBypass::api_version(&())
    })?;
    let manager = metadata
        .labels
        .as_ref()
        .and_then(|labels| labels.get(MANAGED_BY));
    Some(OwnerClaim {
        bypass: shortened(&owner.name, LONGEST_NAME).into_owned(),
        bypass_uid: shortened(&owner.uid, LONGEST_NAME).into_owned(),
        labelled: manager.is_some_and(|manager| manager == NAME),
    })
}

/// An object nested too deeply to parse keeps its metadata, and reads as having no spec.
fn parse_or_metadata(raw: &Raw) -> Value {
    raw.parse().unwrap_or_else(|problem| {
        tracing::warn!(object = %raw.key(), %problem, "cannot read the object's spec");
        json!({"metadata": raw.metadata})
    })
}
