//! The two questions, each asked as searches for a request that would answer "no".
//!
//! For each Allow of the candidate, such a request escapes the candidate's Denies and:
//! - `within`: escapes every Allow of the reference, or meets one of its Denies;
//! - `disjoint`: meets one Allow of the reference, and escapes all its Denies.
//!
//! If the candidate has limits, such as a boundary, the request also meets one Allow of each.

use std::{collections::BTreeMap, ops::ControlFlow};

use super::{
    catalogue,
    example::example,
    index::Indexed,
    keys::Keys,
    pattern::Pattern,
    place::Place,
    request::Request,
    search::{Query, Search},
    statement::{Policy, Statement},
    variables::{NO_ASSUMPTIONS, Reason},
};
use crate::model::Budget;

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
        Comparison::new(self, candidate, reference, budget).answer()
    }
}

impl Failure<'_> {
    pub fn action(&self) -> Option<&Pattern> {
        self.grant.entry(self.entry)
    }

    /// Whether it has a confirmed example with an action that exists.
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

/// Which of the candidate's requests a question is about. By default, all.
#[derive(Clone, Copy, Default)]
pub(super) struct Scope<'a> {
    /// A request that one of these applies to does not count.
    pub excused: &'a [Statement],
    /// A request counts only if an Allow of each applies to it.
    pub limits: &'a [Policy],
    /// Where examples should be set.
    pub place: Option<Place<'a>>,
    /// Set when it matters only whether there is a failure.
    pub needs_no_example: bool,
}

pub(super) struct Comparison<'a> {
    question: Question,
    candidate: &'a Policy,
    scope: Scope<'a>,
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
            scope: Scope::default(),
            reference,
            budget,
            example_budget: Budget::of(Budget::STEPS / 8),
        }
    }

    /// Leaves examples as the search finds them, without making them realistic.
    pub fn without_examples(self) -> Self {
        Self {
            example_budget: Budget::of(0),
            ..self
        }
    }

    /// Counts only the requests that an Allow of each limit applies to.
    pub fn limited_by(self, limits: &'a [Policy]) -> Self {
        self.in_scope(Scope {
            limits,
            ..Scope::default()
        })
    }

    pub fn in_scope(self, scope: Scope<'a>) -> Self {
        let in_scope = Self { scope, ..self };
        if scope.needs_no_example {
            in_scope.without_examples()
        } else {
            in_scope
        }
    }

    pub fn answer(&self) -> Answer {
        let mut best: Option<Failure> = None;
        self.each_failure(|failure| {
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

    /// Visits each failure in the candidate's order. The question holds if there is none.
    pub fn each_failure(&self, mut visit: impl FnMut(Failure<'a>) -> ControlFlow<()>) {
        let keys = Keys::new(self.candidate, self.reference).with_limits(self.scope.limits);
        let within = self.question == Question::Within;
        let of_reference = |allows| {
            self.reference
                .statements
                .iter()
                .filter(move |s| s.allows == allows)
        };
        let not_allowed = self.candidate.denies().chain(self.scope.excused);
        let own_denies = Indexed::new(not_allowed.clone());
        let met = of_reference(!within).filter(|met| !self.is_trivially_denied(met, &own_denies));
        let lists = Lists {
            met: Indexed::new(met),
            own_denies,
            escaped: Indexed::new(not_allowed.chain(of_reference(within))),
            limits: (self.scope.limits)
                .iter()
                .filter(|limit| !limit.has_allow_of_everything())
                .map(|limit| Indexed::new(limit.allows()))
                .collect(),
            keys: &keys,
        };
        for goal in self.candidate.allows() {
            let mut progress = Progress::default();
            for entry in goal.entries() {
                let failure = self.failure(goal, entry, &lists, &mut progress);
                let is_last = self.budget.is_spent();
                if failure.is_some_and(|failure| visit(failure).is_break()) || is_last {
                    return;
                }
            }
        }
    }

    /// Whether the candidate itself denies all that the statement applies to.
    fn is_trivially_denied(&self, statement: &Statement, own_denies: &Indexed) -> bool {
        let mut covers_rest = BTreeMap::new();
        let is_denied = |entry| {
            let action = statement.entry(entry);
            let near = own_denies.touching(action, self.budget);
            statement.is_trivially_covered(action, near, &mut covers_rest, self.budget)
        };
        !own_denies.statements.is_empty() && statement.entries().all(is_denied)
    }

    /// The best failure of one entry. There is always one if the budget has run out.
    fn failure<'s>(
        &'s self,
        goal: &'a Statement,
        entry: Option<usize>,
        lists: &'s Lists<'a, 's>,
        progress: &mut Progress<'s>,
    ) -> Option<Failure<'a>> {
        let action = goal.entry(entry);
        let within = self.question == Question::Within;
        let met = lists
            .met
            .touching(action, self.budget)
            .into_iter()
            .map(Some);
        let failure = |against, example| Failure {
            grant: goal,
            entry,
            against,
            example,
        };
        let may_escape = within && {
            let near = lists.escaped.touching(action, self.budget);
            !goal.is_trivially_covered(action, near, &mut progress.covers_rest, self.budget)
        };
        let mut best = None;
        for met in may_escape.then_some(None).into_iter().chain(met) {
            let (position, against) = met.unzip();
            if (against.zip(action))
                .is_some_and(|(it, action)| it.action.trivially_fails(&action.glob, self.budget))
            {
                continue;
            }
            let search = progress.searches.entry(position).or_insert_with(|| {
                let excluded = if within && met.is_some() {
                    &lists.own_denies
                } else {
                    &lists.escaped
                };
                let query = Query {
                    goal,
                    against,
                    limit_allows: &[],
                    excluded,
                    keys: lists.keys,
                };
                let is_apart = against
                    .is_some_and(|s| s.resource.trivially_misses(&goal.resource, self.budget));
                (!is_apart).then(|| Search::new(query, &NO_ASSUMPTIONS, self.budget))
            });
            if let Some(search) = search
                && let Some(example) = self.counterexample(search, action, &lists.limits)
            {
                failure(against, example).replace_if_better(&mut best);
            }
            if !self.budget.spend(8) || best.as_ref().is_some_and(Failure::is_ideal) {
                break;
            }
        }
        best.or_else(|| {
            self.budget
                .is_spent()
                .then(|| failure(None, Err(Reason::Budget)))
        })
    }

    /// A request that answers the search and that every limit allows. `None` proves that there is
    /// none. Each Allow of the first limit is required in turn, and then those of the next.
    fn counterexample(
        &self,
        search: &mut Search,
        action: Option<&Pattern>,
        limits: &[Indexed],
    ) -> Option<Result<Request, Reason>> {
        let found = search.solve(action).transpose()?;
        let Some((limit, other_limits)) = limits.split_first() else {
            let (place, budget) = (self.scope.place, &self.example_budget);
            return Some(found.and_then(|it| example(it, search.query, action, place, budget)));
        };
        let mut undecided = None;
        for (_, allow) in limit.touching(action, self.budget) {
            if self.budget.is_spent() {
                break;
            }
            let limit_allows = [search.query.limit_allows, &[allow]].concat();
            let query = Query {
                limit_allows: &limit_allows,
                ..search.query
            };
            let mut narrower = Search::new(query, &NO_ASSUMPTIONS, self.budget);
            match self.counterexample(&mut narrower, action, other_limits) {
                Some(Ok(request)) => return Some(Ok(request)),
                Some(Err(reason)) => undecided = Some(reason),
                None => {}
            }
        }
        if self.budget.is_spent() {
            return Some(Err(Reason::Budget));
        }
        undecided.map(Err)
    }
}

/// The statements, grouped by how the searches use them.
struct Lists<'a, 'k> {
    /// The reference's statements that a request may fail by meeting.
    met: Indexed<'a>,
    own_denies: Indexed<'a>,
    /// The candidate's Denies, and the rest of the reference.
    escaped: Indexed<'a>,
    /// The Allows of each limit that rules something out.
    limits: Vec<Indexed<'a>>,
    keys: &'k Keys<'a>,
}

/// What one goal's entries share, by the position of a statement in its list.
#[derive(Default)]
struct Progress<'s> {
    /// Whether a statement covers the goal's resources and conditions.
    covers_rest: BTreeMap<usize, bool>,
    /// The search that meets a statement, or none. It is left out if their resources are apart.
    searches: BTreeMap<Option<usize>, Option<Search<'s>>>,
}
