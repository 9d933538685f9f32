//! Reads the fields of an object whose shape is not known to be right.
//!
//! A path is a list of keys with dots between, such as `metadata.name`. As in Go, a field that is
//! missing or of another type reads as empty. `parse` is for where that has to be an error.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{FieldPath, Finding, Rule, shortened};

/// The value at the path, or null. An empty path gives the value itself.
pub fn at<'a>(value: &'a Value, path: &str) -> &'a Value {
    debug_assert!(!path.contains('/'), "{path} is a JSON pointer");
    let found = keys(path).try_fold(value, |value, key| value.as_object()?.get(key));
    found.unwrap_or(&Value::Null)
}

/// The value at the path, to be changed.
pub fn at_mut<'a>(value: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    keys(path).try_fold(value, |value, key| value.as_object_mut()?.get_mut(key))
}

/// On text this short, splitting at a set of characters is much faster than at one.
pub fn keys(path: &str) -> impl Iterator<Item = &str> {
    path.split(['.']).filter(|key| !key.is_empty())
}

pub fn text_at<'a>(value: &'a Value, path: &str) -> &'a str {
    at(value, path).as_str().unwrap_or_default()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn items_at<'a>(value: &'a Value, path: &str) -> &'a [Value] {
    items(at(value, path))
}

/// The strings of the list at the path.
pub fn texts_at<'a>(value: &'a Value, path: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    items_at(value, path).iter().filter_map(Value::as_str)
}

/// The annotation of an object or a pod template, unless it is empty. Its name may hold dots.
pub fn annotation<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    let text = at(object, "metadata.annotations").get(name)?.as_str();
    text.filter(|text| !text.is_empty())
}

/// Reads a typed value, or names the field below `at` that has the wrong shape.
pub fn parse<T: DeserializeOwned>(value: &Value, at: &FieldPath) -> Result<T, Finding> {
    serde_path_to_error::deserialize(value).map_err(|error| malformed(&error, at))
}

/// The spec of one of Portreeve's own kinds. As to the API server, a null field is an absent one,
/// but for inside an IAM document, which is stored as it is written.
pub fn parse_spec<T: DeserializeOwned>(object: &Value) -> Result<T, Finding> {
    let (mut spec, path) = (at(object, "spec").clone(), FieldPath::of("spec"));
    if spec.is_null() {
        return Err(Finding::refusal(Rule::Malformed, path, "is required"));
    }
    drop_nulls(&mut spec);
    parse(&spec, &path)
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) if !fields.contains_key("Statement") => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// The refusal for a field that serde could not read.
pub fn malformed(error: &serde_path_to_error::Error<serde_json::Error>, at: &FieldPath) -> Finding {
    use serde_path_to_error::Segment;
    let path = error
        .path()
        .iter()
        .fold(at.clone(), |path, segment| match segment {
            Segment::Seq { index } => path.index(*index),
            Segment::Map { key } => path.key(key.clone()),
            Segment::Enum { .. } | Segment::Unknown => path,
        });
    // serde quotes the value whole, and says what it expected last.
    let message = error.inner().to_string();
    let message = match message.rsplit_once(", expected ") {
        Some((found, expected)) => {
            let (found, expected) = (shortened(found, 200), shortened(expected, 1000));
            format!("{found}, expected {expected}")
        }
        None => shortened(&message, 1000).into_owned(),
    };
    Finding::refusal(Rule::Malformed, path, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_shape_is_named_by_its_path() {
        let value = serde_json::json!([[1], [2, "three"]]);
        let finding = parse::<Vec<Vec<u8>>>(&value, &FieldPath::of("spec")).unwrap_err();
        assert_eq!(finding.path.to_string(), "spec[1][1]");
    }

    #[test]
    fn a_finding_holds_no_copy_of_a_long_key_or_value() {
        let long = "k".repeat(60_000);
        let value = serde_json::json!({&long: &long});
        type Counts = std::collections::BTreeMap<String, u8>;
        let finding = parse::<Counts>(&value, &FieldPath::of("spec").key(long)).unwrap_err();
        let text = finding.to_string();
        assert!(text.len() < 1000 && text.ends_with("expected u8"), "{text}");
    }
}
