//! Looks for a request that some statements all apply to and others all do not.
//!
//! It fixes the action, then the resource, then each key, and tracks the excluded statements that
//! could still apply, which are called *live*. Fewer live statements is always better, so once the
//! search has failed with one set of them, it skips every superset.

use std::slice;

use super::{
    bits::Bits,
    classes::{Class, Dimension, Slot},
    index::Indexed,
    keys::{KeyUse, Keys},
    pattern::{Form, Pattern},
    request::Request,
    statement::{Statement, Subject},
    variables::Assumptions,
};
use crate::model::Budget;

/// The search recurses once for each key.
const MOST_KEYS: usize = 256;
/// Older failures seldom rule anything out, and looking through them all would be quadratic.
const REMEMBERED_FAILURES: usize = 64;

#[derive(Clone, Copy)]
pub struct Query<'a> {
    /// An Allow of the candidate.
    pub goal: &'a Statement,
    /// A statement of the reference that must apply as well.
    pub against: Option<&'a Statement>,
    /// An Allow from each of the candidate's limits, which must apply too.
    pub limit_allows: &'a [&'a Statement],
    pub excluded: &'a Indexed<'a>,
    pub keys: &'a Keys<'a>,
}

impl<'a> Query<'a> {
    pub fn required(self) -> impl Iterator<Item = &'a Statement> {
        let limit_allows = self.limit_allows.iter().copied();
        [self.goal]
            .into_iter()
            .chain(self.against)
            .chain(limit_allows)
    }

    pub fn statements(self) -> impl Iterator<Item = &'a Statement> {
        self.required()
            .chain(self.excluded.statements.iter().copied())
    }

    pub fn is_answered_by(self, request: &Request, budget: &Budget) -> bool {
        self.misjudged(request, budget).next().is_none() && !budget.is_spent()
    }

    /// The statements that apply to the request and must not, or must apply and do not.
    pub fn misjudged(
        self,
        request: &Request,
        budget: &Budget,
    ) -> impl Iterator<Item = &'a Statement> {
        let action = Pattern::plain(&request.action, Form::Action);
        let excluded = self
            .excluded
            .touching(Some(&action), budget)
            .into_iter()
            .map(|(_, s)| s);
        let applies = move |statement: &Statement| statement.applies(request, budget);
        self.required()
            .filter(move |s| !applies(s))
            .chain(excluded.filter(move |s| applies(s)))
    }
}

pub struct Search<'a> {
    pub query: Query<'a>,
    pub assumptions: &'a Assumptions,
    pub budget: &'a Budget,
    realistic: bool,
    /// The subject last fixed, and the excluded statements then left, of branches that failed.
    failed: Vec<(&'a Subject, Vec<usize>)>,
}

impl<'a> Search<'a> {
    pub fn new(query: Query<'a>, assumptions: &'a Assumptions, budget: &'a Budget) -> Self {
        Self {
            query,
            assumptions,
            budget,
            realistic: false,
            failed: Vec::new(),
        }
    }

    /// Makes it prefer values that could be real.
    pub fn realistic(self) -> Self {
        Self {
            realistic: true,
            ..self
        }
    }

    /// `None` proves that there is no such request. A request is only a hint, until confirmed.
    /// `action` stands in for the goal's own actions, and must lie within them.
    pub fn find(&mut self, action: Option<&Pattern>) -> Option<Request> {
        let live = self.query.excluded.touching(action, self.budget);
        let mut request = self.fix(&Subject::Action, action, &live, "", 0)?;
        self.assumptions.add_to(&mut request);
        Some(request)
    }

    fn fix(
        &mut self,
        subject: &'a Subject,
        action: Option<&Pattern>,
        live: &[(usize, &'a Statement)],
        chosen_action: &str,
        depth: usize,
    ) -> Option<Request> {
        let (classes, owners) = self.classes(subject, action, live, chosen_action);
        for Class { satisfied, witness } in classes {
            if !self
                .budget
                .spend(10 + owners.len() + live.len() + self.query.excluded.statements.len() / 128)
            {
                break;
            }
            let escaped = owners
                .iter()
                .enumerate()
                .filter(|(slot, _)| satisfied.contains(*slot));
            let escaped = Bits::from_members(
                self.query.excluded.statements.len(),
                escaped.filter_map(|(_, owner)| *owner),
            );
            let mut left = live.to_vec();
            left.retain(|(index, _)| !escaped.contains(*index));
            let chosen_action = match (subject, &witness) {
                (Subject::Action, Some(action)) => action.values().first().map_or("", |a| a),
                _ => chosen_action,
            };
            if let Some(mut request) = self.fix_rest(subject, &left, chosen_action, depth) {
                if let Some(witness) = witness {
                    request.set(subject, witness);
                }
                return Some(request);
            }
        }
        None
    }

    /// Fixes the rest of the request, now that `done` and all before it are fixed.
    fn fix_rest(
        &mut self,
        done: &'a Subject,
        live: &[(usize, &'a Statement)],
        chosen_action: &str,
        depth: usize,
    ) -> Option<Request> {
        let next_of = |statement: &'a Statement| {
            self.budget.spend(4 + 4 * statement.conditions.len());
            statement
                .constraints()
                .map(|constraint| &constraint.subject)
                .find(|subject| *subject > done)
        };
        let mut next = self.query.required().filter_map(next_of).min();
        for (_, statement) in live {
            // An excluded statement with no constraint left applies.
            let subject = next_of(statement)?;
            next = Some(next.map_or(subject, |next| next.min(subject)));
        }
        let Some(next) = next.filter(|_| depth < MOST_KEYS) else {
            return Some(Request::default());
        };
        let is_live = |index: &usize| {
            self.budget.spend(5)
                && live
                    .binary_search_by_key(index, |(index, _)| *index)
                    .is_ok()
        };
        let mut recent = self.failed.iter().rev().take(REMEMBERED_FAILURES);
        let is_ruled_out = recent.any(|(at, failed)| failed.iter().all(is_live) && *at == done);
        if is_ruled_out || self.budget.is_spent() {
            return None;
        }
        let found = self.fix(next, None, live, chosen_action, depth + 1);
        if found.is_none() {
            self.failed
                .push((done, live.iter().map(|(index, _)| *index).collect()));
        }
        found
    }

    /// The subject's classes, and for each of their slots the excluded statement it belongs to.
    fn classes(
        &self,
        subject: &Subject,
        action: Option<&Pattern>,
        live: &[(usize, &'a Statement)],
        chosen_action: &str,
    ) -> (Vec<Class>, Vec<Option<usize>>) {
        let required = self.query.required().map(|statement| (None, statement));
        let excluded = live
            .iter()
            .map(|(index, statement)| (Some(*index), *statement));
        let mut slots = Vec::with_capacity(live.len() + 2);
        for (owner, statement) in required.chain(excluded) {
            self.budget.spend(10 + 4 * statement.conditions.len());
            let constraints = statement
                .constraints()
                .filter(|constraint| constraint.subject == *subject);
            let first = slots.len();
            slots.extend(constraints.map(|constraint| Slot::new(constraint, owner)));
            if let Some([only]) = slots.get_mut(first..) {
                only.is_decisive |= statement
                    .constraints()
                    .all(|constraint| constraint.subject <= *subject);
            }
        }
        if let (Some(action), Some(goal)) = (action, slots.first_mut()) {
            (goal.patterns, goal.negated) = (slice::from_ref(action), false);
        }
        let mut key = KeyUse::default();
        if let Subject::Key(name) = subject {
            key = self.query.keys.get(name);
            slots.extend(
                self.assumptions
                    .constraint(name)
                    .map(|constraint| Slot::new(constraint, None)),
            );
        }
        self.budget.spend(150 + 4 * slots.len());
        let example_action = self.realistic.then_some(chosen_action);
        let dimension = Dimension::new(
            subject,
            key,
            &slots,
            self.assumptions,
            example_action,
            self.budget,
        );
        (
            dimension.classes(),
            slots.iter().map(|slot| slot.excluded).collect(),
        )
    }
}
