//! One pass over a document's events before any value is built. It finds what the values would
//! cost, where each field stands, and what kubectl would read differently.

use std::{borrow::Cow, collections::HashMap, ops::Range};

use anyhow::bail;
use serde_saphyr::granit_parser::{self, Event, Parser, Span, StructureStyle, Tag};

use super::{
    Problem,
    lines::{PathHash, Position},
    memory::{self, MemoryLimit},
    scalars::{self, Reading},
    split::{self, DocumentText},
};
use crate::model::shortened;

/// Several times the largest request that the API server takes.
pub const MAX_SCALAR_BYTES: usize = 16 << 20;
/// What aliases may add to one document's memory.
const MAX_ALIASED_BYTES: usize = 16 << 20;
/// Line breaks to kubectl and ordinary characters to YAML 1.2, so a comment could hide a field.
const OLD_LINE_BREAKS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];
pub const MERGE_KEY: &str = "<<";

#[derive(Default)]
pub struct Scan {
    /// The bytes that the values and `fields` will take.
    pub memory: usize,
    pub root_line: usize,
    pub fields: Vec<Position>,
    /// The first thing that kubectl reads differently. It matters only in a Kubernetes object.
    pub ambiguity: Option<Problem>,
    /// Unquoted scalars that must be read as text.
    pub texts: Vec<Range<usize>>,
    pub has_merge_keys: bool,
    /// The most collections that are open at once.
    pub depth: usize,
}

struct Scanner<'a> {
    document: DocumentText<'a>,
    scan: Scan,
    open: Vec<Collection>,
    /// The memory of each anchored value, by the anchor's ID.
    anchors: HashMap<usize, usize>,
    aliased_bytes: usize,
    has_quoted_merge_key: bool,
}

struct Collection {
    is_mapping: bool,
    is_flow: bool,
    path: PathHash,
    /// Keys and values so far.
    nodes: usize,
    last_key: PathHash,
    anchor: usize,
    memory_before: usize,
}

/// `reserved` bytes of the limit have been taken for this document already.
pub fn scan(document: DocumentText, limit: &MemoryLimit, reserved: usize) -> Result<Scan, Problem> {
    let DocumentText {
        text, first_line, ..
    } = document;
    let mut scanner = Scanner {
        document,
        scan: Scan::default(),
        open: Vec::new(),
        anchors: HashMap::new(),
        aliased_bytes: 0,
        has_quoted_merge_key: false,
    };
    if !document.is_json {
        refuse_old_line_breaks(document)?;
    }
    if split::starts_with_bad_separator(text) {
        scanner.ambiguous(
            first_line,
            "kubectl takes only a comment after ---; start a new line",
        );
    }
    let options = granit_parser::options! { emit_comments: false, emit_anchor_events: true };
    let mut documents = 0;
    for event in Parser::new_from_str_with_options(text, options) {
        let (event, span) = event
            .map_err(|error| Problem::syntax(document, error.marker().line(), error.info()))?;
        let line = first_line + span.start.line().saturating_sub(1);
        documents += usize::from(matches!(event, Event::DocumentStart { .. }));
        if documents > 1 {
            let why = "kubectl would not read this document; put a line of --- before it";
            return Err(Problem::new(line, why));
        }
        scanner
            .take(&event, span, line)
            .map_err(|why| Problem::syntax(document, span.start.line(), why.to_string()))?;
        limit
            .has_room_for(scanner.scan.memory.saturating_sub(reserved))
            .map_err(|past| Problem::past_limit(first_line, past))?;
    }
    Ok(scanner.scan)
}

fn refuse_old_line_breaks(document: DocumentText) -> Result<(), Problem> {
    if document.text.is_ascii() {
        return Ok(());
    }
    for (line, text) in (document.first_line..).zip(document.text.lines()) {
        if let Some(found) = text.chars().find(|c| OLD_LINE_BREAKS.contains(c)) {
            let code = u32::from(found);
            let why = format!(
                "kubectl ends a line at the invisible character U+{code:04X}; \
                 remove it, or write \\u{code:04X} inside double quotes"
            );
            return Err(Problem::new(line, why));
        }
    }
    Ok(())
}

/// Such as `str` for `!!str`.
fn standard_name(tag: &Tag) -> Option<Cow<'_, str>> {
    tag.suffix_in_namespace("tag:yaml.org,2002:")
}

impl Scanner<'_> {
    fn take(&mut self, event: &Event, span: Span, line: usize) -> anyhow::Result<()> {
        if let Some(tag) = event.tag() {
            self.tag(tag, event, span, line)?;
        }
        match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                if value.len() > MAX_SCALAR_BYTES {
                    let mib = MAX_SCALAR_BYTES >> 20;
                    bail!("this value is longer than the limit of {mib} MiB");
                }
                let is_merge_key = self.at_key()
                    && value == MERGE_KEY
                    && tag.as_ref().map_or(style.is_plain(), |tag| {
                        standard_name(tag).as_deref() == Some("merge")
                    });
                if self.at_key() && value == MERGE_KEY {
                    self.scan.has_merge_keys |= is_merge_key;
                    self.has_quoted_merge_key |= !is_merge_key;
                    if self.scan.has_merge_keys && self.has_quoted_merge_key {
                        bail!(
                            "<< is both a merge key and an ordinary key here; write the merged values out"
                        );
                    }
                }
                if style.is_plain() {
                    self.plain_scalar(value, tag.is_some(), span, line)?;
                }
                // A mapping may have several merge keys, and they are no repeats.
                self.enter(Some(value.as_ref()).filter(|_| !is_merge_key), line);
                self.scan.memory += memory::of_text(value);
                self.remember(*anchor_id, memory::of_text(value));
            }
            Event::Alias { anchor_id, .. } => {
                if self.at_key() {
                    self.ambiguous(line, "a key is an alias; write the key out");
                }
                self.enter(None, line);
                let bytes = self.anchors.get(anchor_id).copied().unwrap_or_default();
                self.scan.memory += bytes;
                self.aliased_bytes += bytes;
                if self.aliased_bytes > MAX_ALIASED_BYTES {
                    bail!(
                        "this document's aliases expand past the limit of {} MiB; write the values out",
                        MAX_ALIASED_BYTES >> 20
                    );
                }
            }
            Event::MappingStart {
                style, anchor_id, ..
            }
            | Event::SequenceStart {
                style, anchor_id, ..
            } => {
                if self.at_key() {
                    bail!("a key must be text, not a list or a mapping");
                }
                let path = self.enter(None, line);
                self.open.push(Collection {
                    is_mapping: matches!(event, Event::MappingStart { .. }),
                    is_flow: self.in_flow() || matches!(style, StructureStyle::Flow),
                    path,
                    nodes: 0,
                    last_key: path,
                    anchor: *anchor_id,
                    memory_before: self.scan.memory,
                });
                self.scan.depth = self.scan.depth.max(self.open.len());
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                if let Some(closed) = self.open.pop() {
                    self.remember(closed.anchor, self.scan.memory - closed.memory_before);
                }
            }
            Event::Anchor { name, .. } => {
                self.scan.memory += 4 * memory::of_text(name);
                if name.contains(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_')) {
                    self.ambiguous(line, "kubectl takes only letters, digits, - and _ in an anchor's name; rename it");
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn at_key(&self) -> bool {
        let parent = self.open.last();
        parent.is_some_and(|parent| parent.is_mapping && parent.nodes.is_multiple_of(2))
    }

    fn in_flow(&self) -> bool {
        self.open.last().is_some_and(|parent| parent.is_flow)
    }

    /// Counts a node in its collection, and returns its path. `text` is a scalar's.
    fn enter(&mut self, text: Option<&str>, line: usize) -> PathHash {
        let at_key = self.at_key();
        let Some(parent) = self.open.last_mut() else {
            self.scan.root_line = line;
            return PathHash::default();
        };
        let index = parent.nodes;
        parent.nodes += 1;
        let (path, growth) = if at_key {
            parent.last_key = text.map_or(parent.path.index(index), |key| parent.path.key(key));
            let entries = index / 2;
            (
                parent.last_key,
                memory::of_map(entries + 1) - memory::of_map(entries),
            )
        } else if parent.is_mapping {
            return parent.last_key;
        } else {
            (parent.path.index(index), memory::of_list(1))
        };
        self.scan.memory += growth + size_of::<Position>();
        self.scan.fields.push(Position { path, line });
        path
    }

    fn remember(&mut self, anchor: usize, bytes: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, bytes);
        }
    }

    fn ambiguous(&mut self, line: usize, why: impl ToString) {
        self.scan
            .ambiguity
            .get_or_insert_with(|| Problem::new(line, why));
    }

    fn text_after(&self, span: Span) -> &str {
        let rest = span
            .byte_range()
            .and_then(|range| self.document.text.get(range.end..));
        rest.unwrap_or_default()
    }

    fn plain_scalar(
        &mut self,
        value: &str,
        is_tagged: bool,
        span: Span,
        line: usize,
    ) -> anyhow::Result<()> {
        if self.in_flow() {
            let why = || {
                let value = shortened(value, 80);
                format!(
                    "kubectl reads the ? or : at {value:?} differently inside brackets or braces; quote the value"
                )
            };
            // To kubectl this starts a key, so it could hide even an object's kind.
            if value.starts_with('?') {
                bail!(why());
            }
            let after_colon = self.text_after(span).trim_start().strip_prefix(':');
            if value.contains('?')
                || value.starts_with(':')
                || after_colon.is_some_and(|rest| rest.starts_with([',', '[', ']', '{', '}']))
            {
                self.ambiguous(line, why());
            }
        }
        if is_tagged {
            return Ok(());
        }
        match scalars::reading(value, self.at_key()) {
            Reading::Same => return Ok(()),
            Reading::Text => {}
            Reading::Ambiguous(why) => self.ambiguous(line, why),
        }
        self.scan.texts.extend(span.byte_range());
        Ok(())
    }

    fn tag(&mut self, tag: &Tag, event: &Event, span: Span, line: usize) -> anyhow::Result<()> {
        // kubectl reads on through a comma or a bracket, and so sees another structure.
        let after = span.tag_span().map_or("", |tag| self.text_after(tag));
        if after.starts_with([',', '[', ']', '{', '}']) {
            bail!("put a space after the tag {}", tag.original());
        }
        let is_read_alike = match (standard_name(tag).as_deref(), event) {
            (Some("map"), Event::MappingStart { .. })
            | (Some("seq"), Event::SequenceStart { .. })
            | (Some("str" | "binary"), Event::Scalar { .. }) => true,
            (Some("merge"), Event::Scalar { value, .. }) => self.at_key() && value == MERGE_KEY,
            (Some("int" | "float" | "bool" | "null"), Event::Scalar { value, .. }) => {
                !self.at_key()
                    && scalars::reading(value, false) == Reading::Same
                    && value.trim() == value
            }
            _ => false,
        };
        // kubectl merges at such a key, so it could hide even an object's kind.
        if !is_read_alike && matches!(event, Event::Scalar { value, .. } if value == MERGE_KEY) {
            bail!("readers disagree on whether this << merges; remove its tag");
        }
        if !is_read_alike {
            let tag = tag.original();
            self.ambiguous(
                line,
                format!("readers disagree on what the tag {tag} means here; remove it"),
            );
        }
        Ok(())
    }
}
