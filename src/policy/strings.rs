//! Finds which slots can be matched by the strings of one glob, called the guide.
//!
//! A pattern *helps* if the search wants it to match. Unknown variables are read in the search's
//! favour, so that finding nothing is a proof. A pattern that helps may match wherever a wildcard
//! would. Any other matches only where it must, because it covers a pattern that is taken to match.

use std::{borrow::Cow, ops::ControlFlow};

use super::{
    bits::Bits,
    classes::{Dimension, Slot},
    glob::Glob,
    walk::{Tracked, Walk},
};

/// An entry that matches some of the guide's strings, and perhaps not all.
struct PartialMatch<'a> {
    slot: usize,
    glob: Cow<'a, Glob>,
    helps: bool,
}

/// Receives the slots that have a matching entry, and a function that builds the string.
pub type Visit<'v> = &'v mut dyn FnMut(&Bits, &dyn Fn() -> String);

impl Dimension<'_> {
    /// Visits one best string for each set of slots that can match. `own` is the slot that the
    /// guide is an entry of.
    pub fn strings(&self, guide: &Glob, own: Option<usize>, visit: Visit) {
        let (certain, partial) = self.sort_entries(guide, own);
        let helpful = partial.iter().filter(|entry| entry.helps);
        let ideal = certain.or(&Bits::from_members(
            self.slots.len(),
            helpful.map(|entry| entry.slot),
        ));
        if !self.could_satisfy(&ideal) {
            return;
        }
        if partial.is_empty() && guide.is_literal() {
            return visit(&certain, &|| guide.head());
        }
        let (walked, forcible): (Vec<_>, Vec<_>) = partial
            .iter()
            .partition(|entry| entry.helps || !entry.glob.has_holes());
        let tracked: Vec<_> = (walked.iter())
            .map(|entry| Tracked {
                glob: &entry.glob,
                helps: entry.helps,
                list: entry.slot,
            })
            .collect();
        Walk::new(guide, &tracked, self.budget).run(|matching, spell| {
            let matching = matching
                .iter()
                .filter_map(|index| walked.get(*index).copied());
            let match_sets = self.match_sets(&certain, matching, &forcible);
            match_sets.iter().for_each(|matched| visit(matched, spell));
            if match_sets.contains(&ideal) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
    }

    /// The slots that all of the guide's strings match, and the other slots' entries that match
    /// only some.
    fn sort_entries(&self, guide: &Glob, own: Option<usize>) -> (Bits, Vec<PartialMatch<'_>>) {
        let repeats_guide = |slot: &Slot| {
            self.budget.spend(1 + slot.patterns.len() / 4)
                && slot.patterns.iter().any(|pattern| pattern.glob == *guide)
        };
        let (mut certain, mut partial) = (Bits::select(self.slots, repeats_guide), Vec::new());
        if let Some(own) = own {
            certain.insert(own);
        }
        let is_useless = |index| certain.contains(index) && self.is_ruled_out_by_match(index);
        if !self.budget.spend(20) || (0..self.slots.len()).any(is_useless) {
            return (certain, partial);
        }
        for (index, slot) in self.slots.iter().enumerate() {
            if certain.contains(index) || !self.budget.spend(2 + slot.patterns.len() / 2) {
                continue;
            }

            let earlier = partial.len();
            for glob in slot
                .patterns
                .iter()
                .filter_map(|pattern| self.glob(pattern))
            {
                if !glob.may_overlap(guide, self.budget) {
                    continue;
                }
                if glob.covers(guide, self.budget) {
                    certain.insert(index);
                    partial.truncate(earlier);
                    break;
                }
                if !guide.is_literal() || glob.has_holes() {
                    partial.push(PartialMatch {
                        slot: index,
                        glob,
                        helps: slot.match_helps(),
                    });
                }
            }
        }
        (certain, partial)
    }

    /// The sets of slots that one string may match. An entry with variables may match or not, and
    /// if it does, so does each entry that covers it.
    fn match_sets<'e>(
        &self,
        certain: &Bits,
        matching: impl Iterator<Item = &'e PartialMatch<'e>>,
        forcible: &[&PartialMatch],
    ) -> Vec<Bits> {
        let mut match_sets = vec![certain.clone()];
        for entry in matching {
            let forcible = if entry.glob.has_holes() {
                forcible
            } else {
                &[]
            };
            if !self
                .budget
                .spend(forcible.len() + 8 * match_sets.len() * certain.cost())
            {
                break;
            }
            let forced = forcible
                .iter()
                .filter(|other| other.glob.covers(&entry.glob, self.budget));
            let mut forced = Bits::from_members(self.slots.len(), forced.map(|other| other.slot));
            if forced.is_empty() {
                match_sets
                    .iter_mut()
                    .for_each(|matched| matched.insert(entry.slot));
                continue;
            }
            forced.insert(entry.slot);
            for with in match_sets
                .iter()
                .map(|matched| matched.or(&forced))
                .collect::<Vec<_>>()
            {
                if self.budget.spend(match_sets.len() * with.cost()) && !match_sets.contains(&with)
                {
                    match_sets.push(with);
                }
            }
        }
        match_sets
    }
}
