//! A role as IAM holds it, and the changes that can be made to one.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

pub type Tags = BTreeMap<String, String>;

/// What `GetRole` returns.
#[derive(Clone, Debug, PartialEq)]
pub struct Role {
    pub name: String,
    pub id: String,
    pub arn: String,
    pub settings: RoleSettings,
}

/// What `CreateRole` sets.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize)]
pub struct RoleSettings {
    pub description: String,
    pub session_seconds: i32,
    pub trust: Value,
    pub boundary: Option<String>,
    pub tags: Tags,
}

/// The policies on a role.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grants {
    pub inline: BTreeMap<String, Value>,
    /// The ARNs of the managed policies.
    pub attached: BTreeSet<String>,
}

/// One write to one role, which is one call.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Create(RoleSettings),
    SetDetails {
        description: String,
        session_seconds: i32,
    },
    SetTrust(Value),
    SetBoundary(String),
    Tag(Tags),
    Untag(Vec<String>),
    PutPolicy {
        name: String,
        document: Value,
    },
    DeletePolicy(String),
    Attach(String),
    Detach(String),
    Delete,
}

impl Change {
    /// The IAM action, without its `iam:` prefix.
    pub fn action(&self) -> &'static str {
        match self {
            Self::Create(_) => "CreateRole",
            Self::SetDetails { .. } => "UpdateRole",
            Self::SetTrust(_) => "UpdateAssumeRolePolicy",
            Self::SetBoundary(_) => "PutRolePermissionsBoundary",
            Self::Tag(_) => "TagRole",
            Self::Untag(_) => "UntagRole",
            Self::PutPolicy { .. } => "PutRolePolicy",
            Self::DeletePolicy(_) => "DeleteRolePolicy",
            Self::Attach(_) => "AttachRolePolicy",
            Self::Detach(_) => "DetachRolePolicy",
            Self::Delete => "DeleteRole",
        }
    }
}

/// A tag's value. IAM ignores the case of a role's tag keys.
pub fn tag<'a>(tags: &'a Tags, key: &str) -> Option<&'a str> {
    let key = key.to_lowercase();
    tags.iter()
        .find(|(held, _)| held.to_lowercase() == key)
        .map(|(_, value)| value.as_str())
}
