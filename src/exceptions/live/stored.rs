//! What the caches keep of each object.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Resource, core::TypeMeta};
use serde::de::DeserializeOwned;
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
            exception::{
                Exception, {self},
            },
            policy::{Policy, PolicyKind},
        },
        limits::{
            Trimmed, {self},
        },
        summary::Summary,
    },
    model::{Key, Raw, shortened, text_at},
};

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// Holds the exception's own `NAMESPACE/NAME`, so that a copy of it is not taken for ours.
pub const KEPT_AT: &str = "portreeve.dev/kept-at";

/// The API server sets no limit on the fields of an owner reference.
const LONGEST_NAME: usize = 253;

pub type StoredBypass = Stored<Bypass, PolicyBypassStatus>;
pub type StoredException = Stored<Summary, Option<Claim>>;

pub struct Stored<T, State> {
    pub key: Key,
    pub uid: String,
    pub generation: Option<i64>,
    pub terminating: bool,
    api_version: String,
    resource_version: String,
    pub read: Arc<T>,
    /// What Portreeve has written on it.
    pub state: State,
}

/// An exception's word that a PolicyBypass keeps it. Anyone can write one, so all it ever earns
/// is being overwritten or deleted.
#[derive(Debug, PartialEq, Eq)]
pub struct Claim {
    pub bypass: String,
    pub bypass_uid: String,
    pub labelled: bool,
}

impl<T, State> PartialEq for Stored<T, State> {
    fn eq(&self, other: &Self) -> bool {
        (&self.uid, &self.resource_version) == (&other.uid, &other.resource_version)
    }
}

impl<T, State> Stored<T, State> {
    fn new(raw: &Raw, object: &Value, read: Arc<T>, state: State) -> Self {
        Self {
            key: raw.key(),
            uid: raw.metadata.uid.clone().unwrap_or_default(),
            generation: raw.metadata.generation,
            terminating: raw.metadata.deletion_timestamp.is_some(),
            api_version: text_at(object, "apiVersion").into(),
            resource_version: raw.metadata.resource_version.clone().unwrap_or_default(),
            read,
            state,
        }
    }
}

impl<T, Status: DeserializeOwned + Default> Stored<T, Status> {
    /// A status that cannot be read counts as none, and is written again.
    pub fn own(raw: &Raw, read: fn(&Value) -> T) -> Self {
        let object = value(raw);
        let status = object
            .get("status")
            .and_then(|status| Status::deserialize(status).ok());
        Self::new(
            raw,
            &object,
            read(&object).into(),
            status.unwrap_or_default(),
        )
    }
}

impl StoredException {
    pub fn exception(group: Group, raw: &Raw) -> Self {
        let Trimmed { object, unread } = Trimmed::of(raw, Some(&limits::EXCEPTION));
        let namespace = raw.key().namespace;
        let exception = Exception::new(group, &namespace, &object, unread, Timestamp::now());
        Self::new(raw, &object, exception.summary, claim(raw))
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
    let Trimmed { object, unread } = Trimmed::of(raw, limit);
    let mut policy = Policy::of_kind(kind, &object);
    if let Some(problem) = unread {
        tracing::warn!(kind = kind.name, policy = %raw.key(), %problem, "cannot read the policy");
        policy.unread = true;
    }
    policy
}

/// What the caches keep of a PolicyException, for tests and benchmarks of memory.
pub fn reduce_exception(raw: &Raw) -> impl PartialEq + Send + Sync + use<> {
    let types = raw.parse::<TypeMeta>().ok();
    let is_cel = types.is_some_and(|types| types.api_version.starts_with(Group::Cel.name()));
    Stored::exception(if is_cel { Group::Cel } else { Group::Classic }, raw)
}

/// The same of a team's `kyverno.io` Policy.
pub fn reduce_policy(raw: &Raw) -> impl PartialEq + Send + Sync + use<> {
    policy(PolicyKind::NAMESPACED, raw)
}

fn claim(raw: &Raw) -> Option<Claim> {
    let metadata = &raw.metadata;
    metadata
        .annotations
        .as_ref()?
        .get(KEPT_AT)
        .filter(|at| **at == raw.key().to_string())?;
    let owner = metadata.owner_references.iter().flatten().find(|owner| {
        owner.kind == PolicyBypass::kind(&()) && owner.api_version == PolicyBypass::api_version(&())
    })?;
    let manager = metadata
        .labels
        .as_ref()
        .and_then(|labels| labels.get(MANAGED_BY));
    Some(Claim {
        bypass: shortened(&owner.name, LONGEST_NAME).into_owned(),
        bypass_uid: shortened(&owner.uid, LONGEST_NAME).into_owned(),
        labelled: manager.is_some_and(|manager| manager == NAME),
    })
}

/// An object nested too deeply to parse keeps its metadata, and reads as having no spec.
fn value(raw: &Raw) -> Value {
    raw.parse().unwrap_or_else(|problem| {
        tracing::warn!(object = %raw.key(), %problem, "cannot read the object's spec");
        let api_version = raw.parse::<TypeMeta>().ok().map(|types| types.api_version);
        json!({"apiVersion": api_version, "metadata": raw.metadata})
    })
}
