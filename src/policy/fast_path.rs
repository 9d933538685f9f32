//! Cheap proofs, which settle most of a real role without a search. True is a proof, and false
//! means only that a search is needed.

use std::collections::BTreeMap;

use super::{
    glob::Glob,
    pattern::Pattern,
    statement::{Constraint, Entries, Statement},
};
use crate::model::Budget;

impl Statement {
    /// Whether one of the others applies wherever this does with `action` (`None` for
    /// a `NotAction`). `covers_rest` remembers, by position, what does not depend on the action.
    pub(super) fn is_trivially_covered(
        &self,
        action: Option<&Pattern>,
        others: Vec<(usize, &Self)>,
        covers_rest: &mut BTreeMap<usize, bool>,
        budget: &Budget,
    ) -> bool {
        others.into_iter().any(|(position, other)| {
            let covers_action = match action {
                Some(action) => other.action.trivially_passes(&action.glob, budget),
                None => other.action.equals(&self.action, budget),
            };
            let rest = || other.trivially_covers_rest(self, budget);
            covers_action && *covers_rest.entry(position).or_insert_with(rest)
        })
    }

    fn trivially_covers_rest(&self, goal: &Self, budget: &Budget) -> bool {
        let is_repeated = |ours: &Constraint| {
            goal.conditions
                .iter()
                .any(|theirs| ours.equals(theirs, budget))
        };
        let mut resources = goal.resource.patterns().iter();
        self.conditions.iter().all(|ours| is_repeated(ours))
            && if goal.resource.negated {
                self.resource.equals(&goal.resource, budget)
            } else {
                resources.all(|entry| self.resource.trivially_passes(&entry.glob, budget))
            }
    }
}

impl Constraint {
    pub(super) fn trivially_passes(&self, glob: &Glob, budget: &Budget) -> bool {
        let ours = || self.patterns().iter().map(|pattern| &pattern.glob);
        !self.negated
            && budget.spend(2 + self.patterns().len() / 2)
            && (ours().any(|ours| ours == glob) || ours().any(|ours| ours.covers(glob, budget)))
    }

    /// Whether it passes no value that the glob matches.
    pub(super) fn trivially_fails(&self, glob: &Glob, budget: &Budget) -> bool {
        let mut ours = self.patterns().iter();
        !self.negated
            && budget.spend(2 + self.patterns().len() / 2)
            && !ours.any(|ours| ours.glob.may_overlap(glob, budget))
    }

    pub(super) fn trivially_misses(&self, other: &Self, budget: &Budget) -> bool {
        let misses = |theirs: &Pattern| self.trivially_fails(&theirs.glob, budget);
        !self.negated && !other.negated && other.patterns().iter().all(misses)
    }

    pub(super) fn equals(&self, other: &Self, budget: &Budget) -> bool {
        let form = |constraint: &Self| {
            (
                constraint.negated,
                constraint.set_operator,
                constraint.if_absent,
            )
        };
        budget.spend(2)
            && form(self) == form(other)
            && self.subject == other.subject
            && budget.spend(8 * self.patterns().len())
            && match (&self.entries, &other.entries) {
                (Entries::Patterns(ours), Entries::Patterns(theirs)) => {
                    // A guardrail's pattern may have templates, which changes nothing once filled.
                    let is_same = |(a, b): (&Pattern, &Pattern)| {
                        a.glob == b.glob && a.form == b.form && a.text == b.text
                    };
                    ours.len() == theirs.len() && ours.iter().zip(theirs).all(is_same)
                }
                (ours, theirs) => ours == theirs,
            }
    }
}
