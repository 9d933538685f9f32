//! Finds a field's line. Decisions see plain values, so the lines are kept beside them, under a
//! hash of each field's path. A collision could only give a wrong line.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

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
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one((self.0, step)))
    }
}

/// A field, and its line or that of the nearest field that would hold it. What an alias brings
/// in is on the line of the alias.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub path: PathHash,
    pub line: usize,
}

/// One document's fields, sorted by path.
#[derive(Debug)]
pub struct Lines(Vec<Position>);

impl Lines {
    pub fn new(mut fields: Vec<Position>) -> Self {
        fields.sort_unstable_by_key(|field| (field.path, field.line));
        fields.shrink_to_fit();
        Self(fields)
    }

    pub fn below(&self, parent: Position, step: &Step) -> Position {
        let path = match step {
            Step::Key(key) => parent.path.key(key),
            Step::Index(index) => parent.path.index(*index),
        };
        let found = self
            .0
            .get(self.0.partition_point(|field| field.path < path));
        let line = found
            .filter(|field| field.path == path)
            .map_or(parent.line, |field| field.line);
        Position { path, line }
    }

    /// The first line on which a key stands for the second time.
    pub fn first_repeat(&self) -> Option<usize> {
        let same_path = self.0.chunk_by(|a, b| a.path == b.path);
        same_path.filter_map(|same| Some(same.get(1)?.line)).min()
    }
}
