//! Reads YAML and JSON files as kubectl does, or names what is ambiguous in them. Nothing else in
//! Portreeve parses a file.
//!
//! ```text
//! path ─▶ find ─▶ split ─▶ scan ─▶ values ─▶ objects ─▶ context
//!                   ├────▶ json_list ─────────▶┤
//!                   │                          ▼
//!                   └────▶ aws_details ───▶ aws_output
//! ```

mod aws_details;
mod aws_output;
#[cfg(test)]
mod aws_output_tests;
mod context;
mod find;
pub mod fuzz;
mod json_list;
mod lines;
mod memory;
mod objects;
#[cfg(test)]
mod packing_tests;
mod repository;
mod scalars;
mod scan;
mod split;
#[cfg(test)]
mod tests;
mod values;

use std::{borrow::Cow, path::Path, sync::Arc};

use serde_json::Value;

pub(super) use self::values::from_json;
use self::{
    aws_details::Details,
    find::File,
    lines::{Lines, PathHash, Position},
    memory::PastMemoryLimit,
    split::DocumentText,
};
pub use self::{
    context::{ContextScope, Kinds, Loaded, Options, load},
    memory::{DEFAULT_MEMORY_MIB, MemoryLimit},
    objects::Inputs,
    repository::{Omission, Repository, Selection},
};
use super::Packed;
use crate::model::{FieldPath, Step, printable, shortened, text_at};

/// A file with this many bad documents is not a manifest, and the rest of it is left unread.
const MAX_ERRORS_IN_A_FILE: usize = 100;
/// What is kept for each object beside its value: its place, its verdict, or an error.
const BYTES_PER_DOCUMENT: usize = 1024;

/// The usual causes of a syntax error, by what gives them away in the file or in the message.
const HINTS: [(&str, &str); 9] = [
    ("{{", "if this is a template, render it first"),
    ("\u{a0}", "replace the non-breaking space with a plain one"),
    ("```", "remove the Markdown fence"),
    ("// ", "comments start with #, and only in YAML"),
    ("%YAML", "kubectl takes no directives, so remove the line"),
    ("<document start>", "put --- between documents"),
    ("cannot start with '-'", "quote the -"),
    ("unknown escape", "remove the backslash, or double it"),
    ("not a finite number", "if it is text, quote it"),
];

/// One document of a file, or one item of a `List`.
#[derive(Debug)]
pub struct Document {
    /// Only the `apiVersion` and the `kind`, if the object is packed.
    pub value: Value,
    packed: Option<Packed>,
    file: Arc<str>,
    lines: Arc<Lines>,
    position: Position,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {}", printable(.place), printable(.cause))]
pub struct Error {
    /// The file, with a line if one is to blame.
    place: String,
    cause: String,
}

impl Error {
    fn new(place: impl ToString, cause: impl ToString) -> Self {
        Self {
            place: place.to_string(),
            cause: shortened(&cause.to_string(), 600).into_owned(),
        }
    }
}

/// What is wrong with one document.
#[derive(Debug)]
struct Problem {
    line: usize,
    cause: String,
    ends_the_file: bool,
}

impl Problem {
    fn new(line: usize, cause: impl ToString) -> Self {
        Self {
            line,
            cause: cause.to_string(),
            ends_the_file: false,
        }
    }

    fn past_limit(line: usize, cause: PastMemoryLimit) -> Self {
        Self {
            ends_the_file: true,
            ..Self::new(line, cause)
        }
    }

    /// `line` is counted from the start of the document. A cause that gives no way out gets a hint.
    fn syntax(document: DocumentText, line: usize, mut cause: String) -> Self {
        // The parser often stops a little after the line that is to blame.
        let near = document
            .text
            .lines()
            .take(line)
            .skip(line.saturating_sub(3));
        let hint = |line: &str| HINTS.iter().find(|(sign, _)| line.contains(sign));
        if let Some((_, hint)) = near.filter_map(hint).last().or(hint(&cause))
            && !cause.contains("; ")
        {
            cause = format!("{cause}; {hint}");
        }
        Self::new(document.first_line + line.saturating_sub(1), cause)
    }
}

impl Document {
    /// The path as it was given, or `-`.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// The line of the field or, if it is absent, of the nearest field that would hold it.
    pub fn line(&self, path: &FieldPath) -> usize {
        let below = |position, step| self.lines.below(position, step);
        path.steps().iter().fold(self.position, below).line
    }

    /// Such as `roles/api.yaml:12`.
    pub fn place(&self, path: &FieldPath) -> String {
        format!("{}:{}", self.file, self.line(path))
    }

    pub fn error(&self, path: &FieldPath, cause: impl ToString) -> Error {
        Error::new(self.place(path), cause)
    }

    /// A value that was taken out of this one.
    fn part(&self, step: &Step, value: Value) -> Self {
        Self {
            value,
            packed: None,
            file: self.file.clone(),
            lines: self.lines.clone(),
            position: self.lines.below(self.position, step),
        }
    }
}

/// How files are read for `explain` and `who-can`. Every other command takes the default.
#[derive(Clone, Copy, Default)]
struct Reading<'a> {
    /// Whether the AWS CLI's output is an input.
    reads_aws: bool,
    /// Says which objects are packed as soon as they are read.
    packing: Option<&'a Options<'a>>,
}

/// What one file holds.
#[derive(Debug, Default)]
struct Contents {
    documents: Vec<Document>,
    /// Each with the place at which it starts.
    details: Vec<(Details, String)>,
    errors: Vec<Error>,
    warnings: Vec<Error>,
    text_bytes: usize,
}

/// The file's documents, with empty ones left out and lists opened. `-` is standard input.
pub fn read(path: &Path) -> Result<Vec<Document>, Error> {
    if path.is_dir() {
        return Err(Error::new(
            path.display(),
            "is a folder; name the files in it",
        ));
    }
    let contents = Contents::read(
        &File::named(path),
        &MemoryLimit::new(DEFAULT_MEMORY_MIB),
        Reading::default(),
    );
    contents
        .errors
        .into_iter()
        .next()
        .map_or(Ok(contents.documents), Err)
}

/// The text of a file that holds no manifests.
pub fn read_text(path: &Path) -> Result<String, Error> {
    File::named(path).text(&MemoryLimit::new(DEFAULT_MEMORY_MIB))
}

impl Contents {
    fn read(file: &File, limit: &MemoryLimit, reading: Reading) -> Self {
        match file.text(limit) {
            Ok(text) => Self::parse(&file.name, &text, limit, reading),
            Err(error) => Self {
                errors: vec![error],
                ..Self::default()
            },
        }
    }

    fn parse(name: &str, text: &str, limit: &MemoryLimit, reading: Reading) -> Self {
        let file = Arc::from(name);
        let mut contents = Self {
            text_bytes: text.len(),
            ..Self::default()
        };
        for document in split::documents(text) {
            if contents.errors.len() >= MAX_ERRORS_IN_A_FILE {
                let why =
                    format!("not read from here on, after {MAX_ERRORS_IN_A_FILE} bad documents");
                contents.fail(name, Problem::new(document.first_line, why));
                break;
            }
            let options = reading.packing.filter(|_| document.is_json);
            if let Some(items) = options.and_then(|it| json_list::read(&file, document, it)) {
                contents.documents.extend(items);
                continue;
            }
            if reading.reads_aws && contents.add_details(name, document, limit) {
                continue;
            }
            let known = contents.documents.len();
            let added = contents.add(&file, document, limit);
            if let Some(options) = reading.packing {
                let documents = contents.documents.iter_mut().skip(known);
                limit.give_back(documents.filter_map(|it| it.pack_early(options)).sum());
            }
            if let Err(problem) = added {
                let ends_the_file = problem.ends_the_file;
                contents.fail(name, problem);
                if ends_the_file {
                    break;
                }
            }
        }
        contents
    }

    fn fail(&mut self, file: &str, problem: Problem) {
        let place = format!("{file}:{}", problem.line);
        self.errors.push(Error::new(place, problem.cause));
    }

    /// Whether the document was an account's roles in JSON.
    fn add_details(&mut self, file: &str, document: DocumentText, limit: &MemoryLimit) -> bool {
        let Some(bytes) = Details::memory_for(document).filter(|it| limit.take(*it).is_ok()) else {
            return false;
        };
        let Some(details) = Details::from_json(document.text) else {
            limit.give_back(bytes);
            return false;
        };
        let blank_lines = document.text.lines().take_while(|it| it.trim().is_empty());
        let line = document.first_line + blank_lines.count();
        self.details.push((details, format!("{file}:{line}")));
        true
    }

    fn add(
        &mut self,
        file: &Arc<str>,
        document: DocumentText,
        limit: &MemoryLimit,
    ) -> Result<(), Problem> {
        let past_limit = |cause| Problem::past_limit(document.first_line, cause);
        // The parser may copy a long scalar into a growing buffer before the scan can measure it.
        let reserved = 2 * document.text.len();
        limit
            .take(reserved + BYTES_PER_DOCUMENT)
            .map_err(past_limit)?;
        // kubectl drops one carriage return from each line, even where there are two.
        let text = if document.text.contains("\r\r\n") {
            Cow::Owned(document.text.replace("\r\n", "\n"))
        } else {
            Cow::Borrowed(document.text)
        };
        let document = DocumentText {
            text: &text,
            ..document
        };

        let mut scan = scan::scan(document, limit, reserved)?;
        limit
            .take(scan.memory.saturating_sub(reserved))
            .map_err(past_limit)?;
        if scan.root_line == 0 {
            return Ok(());
        }
        let lines = Lines::new(std::mem::take(&mut scan.fields));
        let repeat = lines.first_repeat();
        let value = values::build(document, &scan, repeat.is_some())?;
        let is_for_kubectl = has_a_kind(&value);
        if let Some(ambiguity) = scan.ambiguity.filter(|_| is_for_kubectl || value.is_null()) {
            return Err(ambiguity);
        }
        if let Some(line) = repeat.filter(|_| is_for_kubectl) {
            let why = "a key is repeated with the same value; remove one";
            self.warnings
                .push(Error::new(format!("{file}:{line}"), why));
        }
        if value.is_null() {
            return Ok(());
        }
        let root = Document {
            value,
            packed: None,
            file: file.clone(),
            lines: Arc::new(lines),
            position: Position {
                path: PathHash::default(),
                line: scan.root_line,
            },
        };
        self.open_lists(root, limit)
    }

    /// kubectl takes any object with `items` for a list. The items of a typed one, such as the
    /// API's `DeploymentList`, may leave their kind to it.
    fn open_lists(&mut self, mut list: Document, limit: &MemoryLimit) -> Result<(), Problem> {
        let kind = text_at(&list.value, "kind").to_owned();
        let api_version = text_at(&list.value, "apiVersion").to_owned();
        let items = list.value.get("items").filter(|_| !kind.is_empty());
        let is_list = items.is_some_and(|items| items.is_array() || !api_version.is_empty());
        let Some(items) = list
            .value
            .get_mut("items")
            .filter(|_| is_list)
            .map(Value::take)
        else {
            self.documents.push(list);
            return Ok(());
        };
        let holder = list.part(&Step::Key("items".into()), Value::Null);
        let line = holder.position.line;
        if !kind.ends_with("List") && !api_version.is_empty() {
            let why = "kubectl would send these items in place of the object; make its kind List, or remove them";
            return Err(Problem::new(line, why));
        }
        let items = match items {
            Value::Array(items) => items,
            Value::Null => Vec::new(),
            _ => return Err(Problem::new(line, "items must be a list of objects")),
        };
        let item_kind = kind.strip_suffix("List").unwrap_or_default();
        let per_item = BYTES_PER_DOCUMENT + kind.len() + api_version.len();
        limit
            .take(items.len().saturating_mul(per_item))
            .map_err(|cause| Problem::past_limit(line, cause))?;
        for (index, mut value) in items.into_iter().enumerate() {
            let is_untyped =
                text_at(&value, "kind").is_empty() && text_at(&value, "apiVersion").is_empty();
            if let Some(fields) = value
                .as_object_mut()
                .filter(|_| is_untyped && !item_kind.is_empty())
            {
                fields.insert("kind".into(), item_kind.into());
                fields.insert("apiVersion".into(), api_version.as_str().into());
            }
            match self.open_lists(holder.part(&Step::Index(index), value), limit) {
                Err(problem) if !problem.ends_the_file => self.fail(&list.file, problem),
                outcome => outcome?,
            }
        }
        Ok(())
    }
}

/// Without a kind, kubectl sends nothing.
fn has_a_kind(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_a_kind),
        _ => value.get("kind").is_some(),
    }
}
