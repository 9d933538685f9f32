//! Reads YAML and JSON files as people save them. Nothing else in Portreeve parses a file.

mod lines;
mod objects;
#[cfg(test)]
mod tests;

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    sync::Arc,
};

use serde_json::Value;
use serde_saphyr::{UserMessageFormatter, budget::BudgetBreach};

use self::lines::Source;
pub use self::objects::{Inputs, gather, text_at};
use crate::finding::{FieldPath, printable, shortened};

const MAX_BYTES: usize = 256 << 20;
const MAX_DEPTH: usize = 64;
/// Bounds memory: a value takes far more room in memory than in its file.
const MAX_VALUES: usize = 20_000_000;

/// The usual causes of a syntax error, by what gives them away in the file or in the message.
const HINTS: [(&str, &str); 6] = [
    ("{{", "if this is a template, render it first"),
    ("\u{a0}", "replace the non-breaking space with a plain one"),
    ("```", "remove the Markdown fence"),
    ("// ", "comments start with #, and only in YAML"),
    (
        "<document start>",
        "put --- between documents, or JSON objects in one array",
    ),
    ("not a finite number", "if it is text, quote it"),
];

/// One document of a file, or one item of a `List`.
#[derive(Debug)]
pub struct Document {
    pub value: Value,
    source: Arc<Source>,
    /// Where the value is, starting with its document's position in the file.
    at: FieldPath,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {}", printable(.place), printable(&shortened(.cause, 500)))]
pub struct Error {
    /// The file, with a line if one is to blame.
    place: String,
    cause: String,
}

impl Error {
    fn new(place: impl ToString, cause: impl ToString) -> Self {
        Self {
            place: place.to_string(),
            cause: cause.to_string(),
        }
    }
}

impl Document {
    /// The path as it was given, or `-`.
    pub fn file(&self) -> &str {
        &self.source.name
    }

    /// The line of the field or, if it is absent, of the nearest field that would hold it.
    pub fn line(&self, path: &FieldPath) -> usize {
        self.source.line(self.at.steps().iter().chain(path.steps()))
    }

    fn error(&self, cause: impl ToString) -> Error {
        let line = self.line(&FieldPath::default());
        Error::new(format!("{}:{line}", self.file()), cause)
    }
}

/// The file's documents, with empty ones left out and lists opened. `-` is standard input.
pub fn read(path: &Path) -> Result<Vec<Document>, Error> {
    let name = path.display().to_string();
    let text = match name.as_str() {
        "-" => decode(io::stdin().lock()),
        _ => open(path).and_then(decode),
    };
    let text = text.map_err(|cause| Error::new(&name, cause))?;
    parse(name, text)
}

fn open(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    match file.metadata()?.len() > MAX_BYTES as u64 {
        true => Err(too_large()),
        false => Ok(file),
    }
}

fn decode(bytes: impl Read) -> io::Result<String> {
    let mut text = Vec::new();
    encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
        .take(MAX_BYTES as u64 + 1)
        .read_to_end(&mut text)?;
    if text.len() > MAX_BYTES {
        return Err(too_large());
    }
    String::from_utf8(text).map_err(|error| {
        let valid = error
            .as_bytes()
            .iter()
            .take(error.utf8_error().valid_up_to());
        let line = 1 + valid.filter(|byte| **byte == b'\n').count();
        io::Error::other(format!("line {line} is not UTF-8; save the file as UTF-8"))
    })
}

fn too_large() -> io::Error {
    io::Error::other(format!(
        "larger than the limit of {} MiB; split the file",
        MAX_BYTES >> 20
    ))
}

/// JSON is read as the YAML it also is, so that a repeated key is an error in both.
pub fn parse(name: String, text: String) -> Result<Vec<Document>, Error> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_VALUES,
            max_total_scalar_bytes: MAX_BYTES,
            max_recorded_anchor_events: 100_000,
            max_events: usize::MAX,
            max_documents: usize::MAX,
            max_aliases: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        // As kubectl reads it: 0644 is 420.
        legacy_octal_numbers: true,
        emit_comments: false,
        with_snippet: false,
    };
    let values: Vec<Value> = serde_saphyr::from_str_multiple_with_options(&text, options)
        .map_err(|error| syntax_error(&name, &text, &error))?;

    let source = Arc::new(Source::new(name, text));
    let mut documents = Vec::new();
    let mut position = 0;
    for value in values {
        let at = FieldPath::default().index(position);
        position += usize::from(value.is_object() || value.is_array());
        let source = source.clone();
        open_lists(Document { value, source, at }, &mut documents);
    }
    Ok(documents)
}

fn syntax_error(name: &str, text: &str, error: &serde_saphyr::Error) -> Error {
    let line = error.location().map_or(1, |location| location.line());
    let mut cause = match error.budget_breach() {
        Some(BudgetBreach::Depth { .. }) => format!("nested past the limit of {MAX_DEPTH} levels"),
        Some(BudgetBreach::Nodes { .. }) => {
            format!("holds more than the limit of {MAX_VALUES} values; split the file")
        }
        Some(_) => "its anchors and aliases expand past the limit; write the values out".into(),
        None => error.render_with_formatter(&UserMessageFormatter),
    };
    // The parser often stops a little after the line that is to blame.
    let near = text
        .lines()
        .take(line as usize)
        .skip((line as usize).saturating_sub(3));
    let hint = |line: &str| HINTS.iter().find(|(sign, _)| line.contains(sign));
    if let Some((_, hint)) = near.filter_map(hint).last().or(hint(&cause)) {
        cause = format!("{cause}; {hint}");
    }
    Error::new(format!("{name}:{line}"), cause)
}

/// The items of a typed list, such as the API's `DeploymentList`, may leave their kind to it.
fn open_lists(mut list: Document, documents: &mut Vec<Document>) {
    let item_kind = text_at(&list.value, "/kind").strip_suffix("List");
    let item_kind = item_kind.map(str::to_owned);
    let api_version = text_at(&list.value, "/apiVersion").to_owned();
    let (Some(item_kind), Some(Value::Array(items))) = (item_kind, list.value.get_mut("items"))
    else {
        return documents.push(list);
    };
    let at = list.at.key("items");
    for (index, mut value) in items.drain(..).enumerate() {
        if let Some(fields) = value.as_object_mut().filter(|_| !item_kind.is_empty()) {
            fields.entry("kind").or_insert(item_kind.as_str().into());
            fields
                .entry("apiVersion")
                .or_insert(api_version.as_str().into());
        }
        let (source, at) = (list.source.clone(), at.index(index));
        open_lists(Document { value, source, at }, documents);
    }
}
