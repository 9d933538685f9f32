//! What the unit tests of several modules share.

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use serde_json::Value;

/// Replaces about one value in 25 with junk, at any depth.
pub fn damage(value: &mut Value, junk: &[Value], random: &mut StdRng) {
    match value {
        _ if random.random_ratio(1, 25) => *value = junk.choose(random).unwrap().clone(),
        Value::Array(items) => items.iter_mut().for_each(|item| damage(item, junk, random)),
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|field| damage(field, junk, random)),
        _ => {}
    }
}
