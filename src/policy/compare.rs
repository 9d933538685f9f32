//! The two questions, each asked as searches for a request that would answer "no".
//!
//! For each Allow of the candidate, such a request escapes the candidate's Denies and:
//! - `within`: escapes every Allow of the reference, or meets one of its Denies;
//! - `disjoint`: meets one Allow of the reference, and escapes all its Denies.

use std::ops::ControlFlow;

use super::{
    Budget, catalogue,
    example::example,
    keys::Keys,
    pattern::Pattern,
    request::Request,
    search::{Query, Search},
    statement::{Policy, Statement, Test},
    variables::{NO_ASSUMPTIONS, Reason},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// Does the reference allow every request that the candidate allows?
    Within,
    /// Is no request allowed by both?
    Disjoint,
}

/// It has three cases, so that "could not tell" can never be read as "yes".
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub enum Answer {
    Holds,
    Refuted(Request),
    Undecided(Reason),
}

/// One action of one Allow that breaks the question, or could not be shown not to.
pub(super) struct Failure<'a> {
    pub grant: &'a Statement,
    /// `None` for `NotAction`.
    pub entry: Option<usize>,
    /// The reference's statement that the request meets, if any.
    pub against: Option<&'a Statement>,
    pub example: Result<Request, Reason>,
}

impl Question {
    pub fn ask(self, candidate: &Policy, reference: &Policy, budget: &Budget) -> Answer {
        let mut best: Option<Failure> = None;
        let comparison = Comparison::new(self, candidate, reference, budget);
        comparison.each_failure(|failure| {
            let is_ideal = failure.is_ideal();
            failure.replace_if_better(&mut best);
            if is_ideal {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        match best.map(|failure| failure.example) {
            None => Answer::Holds,
            Some(Ok(request)) => Answer::Refuted(request),
            Some(Err(reason)) => Answer::Undecided(reason),
        }
    }
}

impl Failure<'_> {
    pub fn action(&self) -> Option<&Pattern> {
        self.grant.action.patterns().get(self.entry?)
    }

    fn is_ideal(&self) -> bool {
        let example = self.example.as_ref();
        example.is_ok_and(|request| catalogue::spelling(&request.action).is_some())
    }

    fn replace_if_better(self, best: &mut Option<Self>) {
        let rank = |failure: &Self| (failure.example.is_ok(), failure.is_ideal());
        if best.as_ref().is_none_or(|best| rank(&self) > rank(best)) {
            *best = Some(self);
        }
    }
}

pub(super) struct Comparison<'a> {
    question: Question,
    candidate: &'a Policy,
    reference: &'a Policy,
    budget: &'a Budget,
    example_budget: Budget,
}

impl<'a> Comparison<'a> {
    pub fn new(
        question: Question,
        candidate: &'a Policy,
        reference: &'a Policy,
        budget: &'a Budget,
    ) -> Self {
        Self {
            question,
            candidate,
            reference,
            budget,
            example_budget: Budget::of(Budget::STEPS / 4),
        }
    }

    /// Leaves examples as plain as the search finds them.
    pub fn without_examples(self) -> Self {
        Self {
            example_budget: Budget::of(0),
            ..self
        }
    }

    /// Shows each failure in the candidate's order. The question holds if there is none.
    pub fn each_failure(&self, mut visit: impl FnMut(Failure<'a>) -> ControlFlow<()>) {
        let keys = Keys::new(self.candidate, self.reference);
        let within = self.question == Question::Within;
        let (escaped, met): (Vec<_>, Vec<_>) = self
            .reference
            .statements
            .iter()
            .partition(|statement| statement.allows == within);
        let denies: Vec<_> = self.candidate.denies().collect();
        let all_excluded = [denies.as_slice(), &escaped].concat();
        for goal in self.candidate.allows() {
            self.budget.spend(1 + self.reference.statements.len() / 4);
            let search = |against, excluded| {
                let query = Query {
                    goal,
                    against,
                    excluded,
                    keys: &keys,
                };
                Search::new(query, &NO_ASSUMPTIONS, self.budget)
            };
            let mut searches = Vec::new();
            if within
                && !escaped
                    .iter()
                    .any(|allow| allow.plainly_covers(goal, self.budget))
            {
                searches.push(search(None, &all_excluded));
            }
            let excluded = if within { &denies } else { &all_excluded };
            let met = met
                .iter()
                .filter(|other| !other.plainly_misses(goal, self.budget));
            searches.extend(met.map(|other| search(Some(*other), excluded)));

            let entries = if goal.action.negated {
                1
            } else {
                goal.action.patterns().len()
            };
            for entry in 0..entries {
                let entry = (!goal.action.negated).then_some(entry);
                let failure = self.failure(goal, entry, &mut searches);
                let is_last = self.budget.is_spent();
                if failure.is_some_and(|failure| visit(failure).is_break()) || is_last {
                    return;
                }
            }
        }
    }

    /// The best failure of one entry. There is always one if the budget has run out.
    fn failure(
        &self,
        grant: &'a Statement,
        entry: Option<usize>,
        searches: &mut [Search],
    ) -> Option<Failure<'a>> {
        let action = entry.and_then(|entry| grant.action.patterns().get(entry));
        let failure = |against, example| Failure {
            grant,
            entry,
            against,
            example,
        };
        let mut best = None;
        for search in searches {
            let Some(found) = search.solve(action).transpose() else {
                continue;
            };
            let query = search.query;
            let example =
                found.and_then(|found| example(found, query, action, &self.example_budget));
            let is_met =
                |other: &&Statement| query.against.is_some_and(|s| std::ptr::eq(s, *other));
            let against = self.reference.statements.iter().find(is_met);
            failure(against, example).replace_if_better(&mut best);
            if self.budget.is_spent() || best.as_ref().is_some_and(Failure::is_ideal) {
                break;
            }
        }
        best.or_else(|| {
            self.budget
                .is_spent()
                .then(|| failure(None, Err(Reason::Budget)))
        })
    }
}

/// Cheap proofs, which settle most statements of a real role without a search.
impl Statement {
    fn plainly_covers(&self, goal: &Self, budget: &Budget) -> bool {
        let is_repeated = |ours: &Test| {
            goal.conditions
                .iter()
                .any(|theirs| ours.equals(theirs, budget))
        };
        goal.services & !self.services == 0
            && self.action.plainly_covers(&goal.action, budget)
            && self.resource.plainly_covers(&goal.resource, budget)
            && self.conditions.iter().all(|ours| is_repeated(ours))
    }

    fn plainly_misses(&self, goal: &Self, budget: &Budget) -> bool {
        self.services & goal.services == 0
            || self.resource.plainly_misses(&goal.resource, budget)
            || self.action.plainly_misses(&goal.action, budget)
    }
}

impl Test {
    fn plainly_covers(&self, other: &Self, budget: &Budget) -> bool {
        if self.negated || other.negated {
            return self.equals(other, budget);
        }
        other.patterns().iter().all(|theirs| {
            budget.spend(2 + self.patterns().len() / 2)
                && self
                    .patterns()
                    .iter()
                    .any(|ours| ours.glob.covers(&theirs.glob, budget))
        })
    }

    fn plainly_misses(&self, other: &Self, budget: &Budget) -> bool {
        let misses = |theirs: &Pattern| {
            budget.spend(2 + self.patterns().len() / 2)
                && !self
                    .patterns()
                    .iter()
                    .any(|ours| ours.glob.may_overlap(&theirs.glob, budget))
        };
        !self.negated && !other.negated && other.patterns().iter().all(misses)
    }

    fn equals(&self, other: &Self, budget: &Budget) -> bool {
        let form = |test: &Self| (test.negated, test.set_operator, test.if_absent);
        budget.spend(2)
            && form(self) == form(other)
            && self.subject == other.subject
            && budget.spend(8 * self.patterns().len())
            && self.entries == other.entries
    }
}
