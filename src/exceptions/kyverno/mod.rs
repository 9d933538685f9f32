//! Kyverno's objects, read the way Kyverno reads them. Nothing here decides anything.

mod autogen;
pub mod exception;
pub mod filter;
pub mod glob;
pub mod kinds;
pub mod policy;
mod schema;

use serde_json::Value;

use crate::model::{group_and_kind, text_at};

/// Kyverno's two APIs. Each has its own `PolicyException`, which excepts only its own policies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Group {
    Classic,
    Cel,
}

impl Group {
    pub const ALL: [Self; 2] = [Self::Classic, Self::Cel];

    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "kyverno.io",
            Self::Cel => "policies.kyverno.io",
        }
    }

    pub fn from_object(object: &Value) -> Option<Self> {
        let (group, _) = group_and_kind(object);
        Self::ALL.into_iter().find(|known| known.name() == group)
    }
}

/// A manifest that names no namespace is taken to be in `default`.
pub fn namespace_or_default(object: &Value) -> &str {
    match text_at(object, "metadata.namespace") {
        "" => "default",
        namespace => namespace,
    }
}
