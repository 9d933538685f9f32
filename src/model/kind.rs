//! The type of an object. A kind's name means nothing without its group.

use serde_json::Value;

use super::text_at;

/// The group of Portreeve's own kinds.
pub const OWN_GROUP: &str = "portreeve.dev";
pub const RBAC: &str = "rbac.authorization.k8s.io";

/// The name of the one `AwsConfig` and the one `AuditConfig` that are read.
pub const CONFIG_NAME: &str = "default";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupKind<'a> {
    /// The core group is empty.
    pub group: &'a str,
    pub kind: &'a str,
}

impl<'a> GroupKind<'a> {
    pub const fn new(group: &'a str, kind: &'a str) -> Self {
        Self { group, kind }
    }

    pub fn of(object: &'a Value) -> Self {
        let (group, kind) = group_and_kind(object);
        Self { group, kind }
    }
}

pub fn group_and_kind(object: &Value) -> (&str, &str) {
    let api_version = text_at(object, "apiVersion").split_once('/');
    let group = api_version.map_or("", |(group, _)| group);
    (group, text_at(object, "kind"))
}
