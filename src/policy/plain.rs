//! Cheap proofs, which settle most of a real role without a search. False means only "not plainly".

use std::collections::BTreeMap;

use super::{
    glob::Glob,
    pattern::Pattern,
    statement::{Statement, Test},
};
use crate::model::Budget;

impl Statement {
    /// Whether one of the others applies wherever this does, as far as `action` goes (`None` for
    /// a `NotAction`). `covers_rest` remembers, by position, what does not depend on the action.
    pub(super) fn is_plainly_covered(
        &self,
        action: Option<&Pattern>,
        others: Vec<(usize, &Self)>,
        covers_rest: &mut BTreeMap<usize, bool>,
        budget: &Budget,
    ) -> bool {
        others.into_iter().any(|(position, other)| {
            let covers_action = match action {
                Some(action) => other.action.plainly_passes(&action.glob, budget),
                None => other.action.equals(&self.action, budget),
            };
            let rest = || other.plainly_covers_rest(self, budget);
            covers_action && *covers_rest.entry(position).or_insert_with(rest)
        })
    }

    fn plainly_covers_rest(&self, goal: &Self, budget: &Budget) -> bool {
        let is_repeated = |ours: &Test| {
            goal.conditions
                .iter()
                .any(|theirs| ours.equals(theirs, budget))
        };
        let mut resources = goal.resource.patterns().iter();
        self.conditions.iter().all(|ours| is_repeated(ours))
            && match goal.resource.negated {
                true => self.resource.equals(&goal.resource, budget),
                false => resources.all(|entry| self.resource.plainly_passes(&entry.glob, budget)),
            }
    }
}

impl Test {
    fn plainly_passes(&self, glob: &Glob, budget: &Budget) -> bool {
        let ours = || self.patterns().iter().map(|pattern| &pattern.glob);
        !self.negated
            && budget.spend(2 + self.patterns().len() / 2)
            && (ours().any(|ours| ours == glob) || ours().any(|ours| ours.covers(glob, budget)))
    }

    pub(super) fn plainly_misses(&self, other: &Self, budget: &Budget) -> bool {
        let misses = |theirs: &Pattern| {
            budget.spend(2 + self.patterns().len() / 2)
                && !self
                    .patterns()
                    .iter()
                    .any(|ours| ours.glob.may_overlap(&theirs.glob, budget))
        };
        !self.negated && !other.negated && other.patterns().iter().all(misses)
    }

    pub(super) fn equals(&self, other: &Self, budget: &Budget) -> bool {
        let form = |test: &Self| (test.negated, test.set_operator, test.if_absent);
        budget.spend(2)
            && form(self) == form(other)
            && self.subject == other.subject
            && budget.spend(8 * self.patterns().len())
            && self.entries == other.entries
    }
}
