//! The fuzz target's body.

use serde_json::Value;

use super::{GROUP, RESPELLED, STORED, convert, convert_json};
use crate::model::text_at;

/// Converts any JSON there and back, and panics if anything is lost.
pub fn exercise(data: &[u8]) {
    let Ok(object) = serde_json::from_slice::<Value>(data) else {
        return;
    };
    let own = text_at(&object, "apiVersion");
    for version in [STORED, RESPELLED] {
        let version = format!("{GROUP}/{version}");
        if let Ok(converted) = convert(object.clone(), &version) {
            if let Ok(unparsed) = convert_json(&object.to_string(), &version) {
                assert_eq!(unparsed.get(), converted.to_string());
            }
            assert_eq!(convert(converted, own).as_ref(), Ok(&object));
        }
    }
}
