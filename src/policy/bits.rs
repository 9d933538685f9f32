//! A set of small numbers.

use smallvec::{SmallVec, smallvec};

/// Sets that are combined or compared have the same capacity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bits(SmallVec<[u64; 2]>);

impl Bits {
    pub fn empty(capacity: usize) -> Self {
        Self(smallvec![0; capacity.div_ceil(64)])
    }

    pub fn from_members(capacity: usize, members: impl IntoIterator<Item = usize>) -> Self {
        let mut bits = Self::empty(capacity);
        members.into_iter().for_each(|member| bits.insert(member));
        bits
    }

    /// The positions of the items that qualify.
    pub fn select<T>(items: &[T], qualifies: impl Fn(&T) -> bool) -> Self {
        let chosen = items.iter().enumerate().filter(|(_, item)| qualifies(item));
        Self::from_members(items.len(), chosen.map(|(index, _)| index))
    }

    pub fn insert(&mut self, member: usize) {
        if let Some(word) = self.0.get_mut(member / 64) {
            *word |= 1 << (member % 64);
        }
    }

    pub fn contains(&self, member: usize) -> bool {
        let word = self.0.get(member / 64);
        word.is_some_and(|word| word >> (member % 64) & 1 == 1)
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    pub fn includes(&self, other: &Self) -> bool {
        (self.0.iter().zip(&other.0)).all(|(ours, theirs)| theirs & !ours == 0)
    }

    pub fn or(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours | theirs)
    }

    pub fn and(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours & theirs)
    }

    pub fn xor(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours ^ theirs)
    }

    /// The steps that one operation on it costs.
    pub fn cost(&self) -> usize {
        1 + self.0.len()
    }

    fn combine(&self, other: &Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        let words = self.0.iter().zip(&other.0);
        Self(
            words
                .map(|(ours, theirs)| operation(*ours, *theirs))
                .collect(),
        )
    }
}
