//! Finds a field's line. Decisions see plain values, so the lines are kept beside them, under a
//! hash of each field's path. A collision could only give a wrong line.

use std::{
    hash::{BuildHasher, Hash},
    sync::OnceLock,
};

use super::{MemoryLimit, scan::scan, split::DocumentText};
use crate::model::Step;

/// The hash of a path from the root of a document.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathHash(u64);

impl PathHash {
    pub fn key(self, key: &str) -> Self {
        self.then(key)
    }

    pub fn index(self, index: usize) -> Self {
        self.then(index)
    }

    fn then(self, step: impl Hash) -> Self {
        Self(foldhash::quality::FixedState::default().hash_one((self.0, step)))
    }
}

/// A field, and its line or that of the nearest field that would hold it. What an alias brings
/// in is on the line of the alias.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub path: PathHash,
    pub line: usize,
}

/// One document's fields.
#[derive(Debug, Default)]
pub struct Lines {
    /// Sorted by path.
    fields: OnceLock<Vec<Position>>,
    /// Text that is scanned only once a line is asked for, and its first line.
    json: (Box<str>, usize),
}

impl Lines {
    pub fn new(fields: Vec<Position>) -> Self {
        Self {
            fields: sorted(fields).into(),
            ..Self::default()
        }
    }

    pub fn of_json(text: &str, first_line: usize) -> Self {
        Self {
            json: (text.into(), first_line),
            ..Self::default()
        }
    }

    fn fields(&self) -> &[Position] {
        self.fields.get_or_init(|| {
            let document = DocumentText {
                text: &self.json.0,
                first_line: self.json.1,
                is_json: true,
            };
            // Its value was within the limit. Without a scan, each field is on the first line.
            let scan = scan(document, &MemoryLimit::new(u32::MAX), 0);
            sorted(scan.map(|scan| scan.fields).unwrap_or_default())
        })
    }

    pub fn below(&self, parent: Position, step: &Step) -> Position {
        let path = match step {
            Step::Key(key) => parent.path.key(key),
            Step::Index(index) => parent.path.index(*index),
        };
        let fields = self.fields();
        let found = fields.get(fields.partition_point(|field| field.path < path));
        let line = found
            .filter(|field| field.path == path)
            .map_or(parent.line, |field| field.line);
        Position { path, line }
    }

    /// The first line on which a key stands for the second time.
    pub fn first_repeat(&self) -> Option<usize> {
        let same_path = self.fields().chunk_by(|a, b| a.path == b.path);
        same_path.filter_map(|same| Some(same.get(1)?.line)).min()
    }
}

fn sorted(mut fields: Vec<Position>) -> Vec<Position> {
    fields.sort_unstable_by_key(|field| (field.path, field.line));
    fields.shrink_to_fit();
    fields
}
