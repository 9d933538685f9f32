//! Which tests' patterns the strings of one guide can match.
//!
//! Unknown variables are read in the search's favour, so that finding nothing is a proof: a
//! pattern that helps may match wherever a wildcard would, and one that hinders matches only
//! where it must, because it covers a pattern that is taken to match.

use std::{borrow::Cow, ops::ControlFlow};

use super::{
    bits::Bits,
    classes::{Dimension, Slot},
    glob::Glob,
    walk::{Tracked, Walk},
};

/// An entry that matches some of the guide's strings, and perhaps not all.
struct Open<'a> {
    slot: usize,
    glob: Cow<'a, Glob>,
    helps: bool,
}

/// Is shown the slots with a matching entry, and a way to spell the string.
pub type Visit<'v> = &'v mut dyn FnMut(&Bits, &dyn Fn() -> String);

impl Dimension<'_> {
    /// Shows a best string for each outcome. `own` is the slot that the guide is an entry of.
    pub fn strings(&self, guide: &Glob, own: Option<usize>, visit: Visit) {
        let (certain, open) = self.sort_entries(guide, own);
        let helpful = open.iter().filter(|entry| entry.helps);
        let ideal = certain.or(&Bits::of(self.slots.len(), helpful.map(|entry| entry.slot)));
        if !self.could_serve(&ideal) {
            return;
        }
        if open.is_empty() && guide.is_literal() {
            return visit(&certain, &|| guide.head());
        }
        let (walked, forcible): (Vec<_>, Vec<_>) = open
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
            let outcomes = self.outcomes(&certain, matching, &forcible);
            outcomes.iter().for_each(|matched| visit(matched, spell));
            match outcomes.contains(&ideal) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
    }

    /// The slots that all of the guide's strings match, and the other slots' open entries.
    fn sort_entries(&self, guide: &Glob, own: Option<usize>) -> (Bits, Vec<Open<'_>>) {
        let repeats_guide = |slot: &Slot| {
            self.budget.spend(1 + slot.patterns.len() / 4)
                && slot.patterns.iter().any(|pattern| pattern.glob == *guide)
        };
        let (mut certain, mut open) = (Bits::select(self.slots, repeats_guide), Vec::new());
        own.into_iter().for_each(|own| certain.insert(own));
        let is_useless = |index| certain.contains(index) && self.must_not_match(index);
        if !self.budget.spend(20) || (0..self.slots.len()).any(is_useless) {
            return (certain, open);
        }
        for (index, slot) in self.slots.iter().enumerate() {
            if certain.contains(index) || !self.budget.spend(2 + slot.patterns.len() / 2) {
                continue;
            }

            let earlier = open.len();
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
                    open.truncate(earlier);
                    break;
                }
                if !guide.is_literal() || glob.has_holes() {
                    open.push(Open {
                        slot: index,
                        glob,
                        helps: slot.match_helps(),
                    });
                }
            }
        }
        (certain, open)
    }

    /// An entry with variables may match or not. If it does, so does each that covers it.
    fn outcomes<'e>(
        &self,
        certain: &Bits,
        matching: impl Iterator<Item = &'e Open<'e>>,
        forcible: &[&Open],
    ) -> Vec<Bits> {
        let mut outcomes = vec![certain.clone()];
        for entry in matching {
            let forcible = if entry.glob.has_holes() {
                forcible
            } else {
                &[]
            };
            if !self
                .budget
                .spend(forcible.len() + 8 * outcomes.len() * certain.cost())
            {
                break;
            }
            let forced = forcible
                .iter()
                .filter(|other| other.glob.covers(&entry.glob, self.budget));
            let mut forced = Bits::of(self.slots.len(), forced.map(|other| other.slot));
            if forced.is_empty() {
                outcomes
                    .iter_mut()
                    .for_each(|outcome| outcome.insert(entry.slot));
                continue;
            }
            forced.insert(entry.slot);
            for with in outcomes
                .iter()
                .map(|outcome| outcome.or(&forced))
                .collect::<Vec<_>>()
            {
                if self.budget.spend(outcomes.len() * with.cost()) && !outcomes.contains(&with) {
                    outcomes.push(with);
                }
            }
        }
        outcomes
    }
}
