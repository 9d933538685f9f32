//! Reads what `kubectl get -o json` prints one item at a time, in a fraction of the time and memory
//! that the general reader takes. A list that would get any error or warning is left to that.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    BYTES_PER_DOCUMENT, Document, Options,
    lines::{Lines, PathHash, Position},
    memory,
    scan::MAX_SCALAR_BYTES,
    split::{DocumentText, line_breaks},
    values,
};
use crate::model::text_at;

/// The most memory that a byte of JSON takes as a value, as in `{"":{"":…}}`.
const MOST_GROWTH: usize = 140;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct List<'a> {
    api_version: &'a str,
    kind: &'a str,
    #[serde(borrow)]
    items: Vec<Item<'a>>,
    #[serde(rename = "metadata")]
    _metadata: Option<Metadata>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Metadata {
    #[serde(rename = "resourceVersion")]
    _resource_version: Option<String>,
}

#[derive(Deserialize)]
#[serde(try_from = "&'a RawValue", bound(deserialize = "'de: 'a"))]
struct Item<'a>(&'a str);

impl<'a> TryFrom<&'a RawValue> for Item<'a> {
    type Error = &'static str;

    /// A list of shorter items would take more memory than its text.
    fn try_from(json: &'a RawValue) -> Result<Self, Self::Error> {
        let lengths = r#"{"apiVersion":"","kind":""}"#.len()..MAX_SCALAR_BYTES;
        let item = lengths.contains(&json.get().len()).then(|| json.get());
        item.map(Self).ok_or("not an object of a usual size")
    }
}

/// `None` takes nothing from the limit.
pub fn read(file: &Arc<str>, document: DocumentText, options: &Options) -> Option<Vec<Document>> {
    let list: List = serde_json::from_str(document.text).ok()?;
    if (list.api_version, list.kind) != ("v1", "List") {
        return None;
    }
    let (mut rest, mut line, mut taken) = (document.text, document.first_line, 0);
    let read = |Item(json)| {
        let (before, from_here) = rest.split_at_checked(offset_of(json, rest)?)?;
        (rest, line) = (from_here, line + line_breaks(before));
        let (document, bytes) = read_item(file, json, line, options)?;
        options.limit.take(bytes).ok()?;
        taken += bytes;
        Some(document)
    };
    let documents: Option<_> = list.items.into_iter().map(read).collect();
    if documents.is_none() {
        options.limit.give_back(taken);
    }
    documents
}

/// With the memory that it takes.
fn read_item(
    file: &Arc<str>,
    json: &str,
    line: usize,
    options: &Options,
) -> Option<(Document, usize)> {
    options.limit.has_room_for(MOST_GROWTH * json.len()).ok()?;
    let value = values::from_json_without_repeats(json).ok()?;
    let is_typed = |field| !text_at(&value, field).is_empty();
    if !is_typed("apiVersion") || !is_typed("kind") || value.get("items").is_some() {
        return None;
    }
    // The list and its `items` are two levels.
    let bytes = memory::of_value(&value, values::MAX_DEPTH - 2)?;
    let mut document = Document {
        value,
        packed: None,
        file: file.clone(),
        lines: Arc::default(),
        position: Position {
            path: PathHash::default(),
            line,
        },
    };
    let bytes = match document.pack_early(options) {
        Some(saved) => bytes.saturating_sub(saved),
        None => {
            document.lines = Lines::of_json(json, line).into();
            bytes + json.len()
        }
    };
    Some((document, bytes + BYTES_PER_DOCUMENT))
}

/// `part` is a slice of `text`.
fn offset_of(part: &str, text: &str) -> Option<usize> {
    part.as_ptr().addr().checked_sub(text.as_ptr().addr())
}
