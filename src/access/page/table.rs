//! Values that the page holds once, and names elsewhere by their positions.

use std::{collections::HashMap, hash::Hash};

use serde::{Serialize, Serializer};

pub struct Table<T>(HashMap<T, usize>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Eq + Hash> Table<T> {
    /// The value's position. It is added if it is new.
    pub fn add(&mut self, value: T) -> usize {
        let next = self.0.len();
        *self.0.entry(value).or_insert(next)
    }
}

impl<T: Serialize> Serialize for Table<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut values: Vec<_> = self.0.iter().collect();
        values.sort_unstable_by_key(|(_, position)| **position);
        serializer.collect_seq(values.into_iter().map(|(value, _)| value))
    }
}

/// A shared value that is told apart by its address, which is quicker than by its content.
#[derive(Serialize)]
pub struct Shared<'a, T>(pub &'a T);

impl<T> PartialEq for Shared<'_, T> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl<T> Eq for Shared<'_, T> {}

impl<T> Hash for Shared<'_, T> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}
