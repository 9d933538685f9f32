//! One object of an inventory.

use std::borrow::Cow;

use serde_json::Value;

use super::files::from_json;
use crate::model::{GroupKind, LAST_APPLIED, at_mut};

/// Most objects are written without growing a buffer of this size.
const USUAL_BYTES: usize = 4096;

#[derive(PartialEq)]
pub enum Stored<'a> {
    Whole(Cow<'a, Value>),
    Packed(Packed),
}

/// An object as compact JSON, which takes a twentieth of the memory that its value does.
#[derive(Debug, PartialEq)]
pub struct Packed {
    group: Box<str>,
    kind: Box<str>,
    json: Box<str>,
}

impl Stored<'_> {
    /// `None` if it is packed.
    pub fn whole(&self) -> Option<&Value> {
        match self {
            Self::Whole(object) => Some(object),
            Self::Packed(_) => None,
        }
    }

    pub fn kind(&self) -> GroupKind<'_> {
        match self {
            Self::Whole(object) => GroupKind::of(object),
            Self::Packed(packed) => GroupKind::new(&packed.group, &packed.kind),
        }
    }

    /// A packed object is parsed each time.
    #[expect(
        clippy::expect_used,
        reason = "this is a value's own JSON, and no reader gives one too deep to parse"
    )]
    pub fn value(&self) -> Cow<'_, Value> {
        match self {
            Self::Whole(object) => Cow::Borrowed(object),
            Self::Packed(packed) => Cow::Owned(from_json(&packed.json).expect("JSON")),
        }
    }
}

impl Packed {
    /// It leaves out the bookkeeping that is not read from a cluster either.
    pub fn new(object: &mut Value) -> Option<Self> {
        for (path, key) in [
            ("metadata", "managedFields"),
            ("metadata.annotations", LAST_APPLIED),
        ] {
            if let Some(Value::Object(fields)) = at_mut(object, path) {
                fields.remove(key);
            }
        }
        let GroupKind { group, kind } = GroupKind::of(object);
        let mut json = Vec::with_capacity(USUAL_BYTES);
        serde_json::to_writer(&mut json, object).ok()?;
        Some(Self {
            group: group.into(),
            kind: kind.into(),
            json: str::from_utf8(&json).ok()?.into(),
        })
    }

    pub fn bytes(&self) -> usize {
        self.group.len() + self.kind.len() + self.json.len()
    }
}
