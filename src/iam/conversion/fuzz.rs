//! The fuzz target's body.

use serde_json::Value;

use super::{GROUP, RESPELLED, STORED, convert};

/// Converts any JSON there and back, and panics if anything is lost.
pub fn exercise(data: &[u8]) {
    let Ok(object) = serde_json::from_slice::<Value>(data) else {
        return;
    };
    let own = object
        .get("apiVersion")
        .and_then(Value::as_str)
        .unwrap_or_default();
    for version in [STORED, RESPELLED] {
        if let Ok(converted) = convert(object.clone(), &format!("{GROUP}/{version}")) {
            assert_eq!(convert(converted, own).as_ref(), Ok(&object));
        }
    }
}
