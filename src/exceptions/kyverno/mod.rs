//! Kyverno's objects, read the way Kyverno reads them. Nothing here decides anything.

mod autogen;
pub mod exception;
pub mod filter;
pub mod glob;
pub mod kinds;
pub mod policy;
mod schema;

use serde_json::Value;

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

    pub fn of(object: &Value) -> Option<Self> {
        let (group, _) = text(object, "/apiVersion").split_once('/')?;
        Self::ALL.into_iter().find(|known| known.name() == group)
    }
}

/// The string at a JSON pointer; empty if there is none, as in Go.
pub fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

/// The items of the list at a JSON pointer.
pub fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value
        .pointer(pointer)
        .and_then(Value::as_array)
        .map_or(&[], Vec::as_slice)
}

/// The strings of the list at a JSON pointer.
pub fn texts<'a>(value: &'a Value, pointer: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    items(value, pointer).iter().filter_map(Value::as_str)
}
