//! The questions as a guardrail asks them: on the role's widest reading, naming every entry at
//! fault.

use std::ops::ControlFlow;

use super::{
    ambiguity::Ambiguity,
    compare::{Comparison, Failure, Question, Scope},
    place::Place,
    request::Request,
    statement::{Policy, Statement},
    variables::Reason,
    widen::{Doubt, widen, widen_except_colons},
};
use crate::model::{Budget, FieldPath};

/// One entry of a role's `Action` (or one `NotAction`) that breaks the question, or could not be
/// shown not to.
#[derive(Clone, Debug)]
pub struct Breach {
    pub grant: Statement,
    pub path: FieldPath,
    /// The entry's text. `None` for `NotAction`.
    pub entry: Option<String>,
    /// The reference's statement that the example meets, if any.
    pub against: Option<Statement>,
    pub example: Result<Request, Reason>,
    /// Set if the example stands only because this part of the role cannot be relied on, and why.
    pub doubt: Option<(FieldPath, &'static str)>,
}

impl Question {
    /// The first `most` breaches. An empty list means that the question holds, however AWS reads
    /// the role.
    pub fn breaches(
        self,
        role: &Policy,
        reference: &Policy,
        most: usize,
        budget: &Budget,
    ) -> Vec<Breach> {
        self.breaches_in(Scope::default(), role, reference, most, budget)
    }

    /// Like `breaches`, with examples that are set in this place.
    pub fn breaches_at(
        self,
        place: Place,
        role: &Policy,
        reference: &Policy,
        most: usize,
        budget: &Budget,
    ) -> Vec<Breach> {
        let scope = Scope {
            place: Some(place),
            ..Scope::default()
        };
        self.breaches_in(scope, role, reference, most, budget)
    }

    pub(super) fn breaches_in(
        self,
        scope: Scope,
        role: &Policy,
        reference: &Policy,
        most: usize,
        budget: &Budget,
    ) -> Vec<Breach> {
        let widened = widen_except_colons(role, reference);
        let breaches = self.widened_breaches(scope, role, widened, reference, most, budget);
        if breaches.is_empty()
            && let Some(reference) = self.reference_as_documented(role, reference)
        {
            let widened = widen(role, &reference);
            return self.widened_breaches(scope, role, widened, &reference, most, budget);
        }
        breaches
    }

    fn widened_breaches(
        self,
        scope: Scope,
        role: &Policy,
        widened: Option<(Policy, Vec<Doubt>)>,
        reference: &Policy,
        most: usize,
        budget: &Budget,
    ) -> Vec<Breach> {
        let Some((widened, doubts)) = widened else {
            return self.breaches_as_written(scope, role, reference, most, budget);
        };
        let mut breaches = self.breaches_as_written(scope, &widened, reference, most, budget);
        if breaches.is_empty() {
            return breaches;
        }
        // An example that the role allows as written is the more convincing one.
        let as_written = self.breaches_as_written(scope, role, reference, most, budget);
        for breach in &mut breaches {
            match as_written.iter().find(|same| same.path == breach.path) {
                Some(same) if same.example.is_ok() => *breach = same.clone(),
                _ => breach.doubt = likely_cause(breach, &doubts),
            }
        }
        breaches
    }

    fn breaches_as_written(
        self,
        scope: Scope,
        role: &Policy,
        reference: &Policy,
        most: usize,
        budget: &Budget,
    ) -> Vec<Breach> {
        let mut breaches = Vec::new();
        let comparison = Comparison::new(self, role, reference, budget).in_scope(scope);
        comparison.each_failure(|failure| {
            breaches.push(Breach::from(failure));
            if breaches.len() < most {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        breaches
    }
}

impl Breach {
    /// Whether the example's action is none that AWS has today.
    pub fn is_of_future_action(&self) -> bool {
        let is_wild = (self.entry.as_ref()).is_none_or(|entry| entry.contains(['*', '?']));
        let example = self.example.as_ref();
        is_wild && example.is_ok_and(|it| super::catalogue::spelling(&it.action).is_none())
    }
}

impl From<Failure<'_>> for Breach {
    fn from(failure: Failure) -> Self {
        Self {
            grant: failure.grant.clone(),
            path: failure.grant.path_of(&failure.grant.action, failure.entry),
            entry: failure.action().map(|action| action.text.clone()),
            against: failure.against.cloned(),
            example: failure.example,
            doubt: None,
        }
    }
}

/// The doubt that most likely let the example through.
fn likely_cause(breach: &Breach, doubts: &[Doubt]) -> Option<(FieldPath, &'static str)> {
    let (example, budget) = (breach.example.as_ref().ok()?, Budget::default());
    let is_relevant = |doubt: &&Doubt| {
        if doubt.statement.allows {
            doubt.statement.origin == breach.grant.origin
        } else {
            doubt.statement.action.holds(example, &budget)
        }
    };
    // Most roles have a condition that the guardrail does not compare, and it is rarely the cause.
    let doubt = doubts
        .iter()
        .filter(is_relevant)
        .min_by_key(|doubt| doubt.ambiguity == Ambiguity::UnknownKeyType)?;
    Some((doubt.path(), doubt.ambiguity.explanation()))
}
