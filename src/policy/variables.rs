//! Turns the search's hints into proofs or confirmed requests, by cases on policy variables.
//!
//! The search reads unknown variables in its own favour. When a hint is not real, one variable of
//! a statement that it misjudged is split: absent, each literal it is compared with, or another
//! value. Guesses at a value can find a request, and prove nothing.

use std::{collections::BTreeMap, fmt};

use super::{
    glob::{Glob, Token},
    pattern::{Form, KeyState, Pattern},
    request::{ContextValue, Request},
    search::{Query, Search},
    statement::{Constraint, Statement},
};
use crate::model::Budget;

const MOST_SPLITS: usize = 12;

/// Why a question was neither proved nor refuted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    Budget,
    Variable(String),
    /// The only requests found give this key a value of another type than its operators compare.
    Mistyped(String),
    Conditions,
    /// The answer depends on a policy whose text is not known.
    UnknownPolicy,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cut = |name| crate::model::shortened(name, 160);
        match self {
            Self::Budget => write!(
                f,
                "the analysis ran past its budget of {} steps; use fewer wildcards or conditions",
                Budget::STEPS
            ),
            Self::Variable(name) => write!(
                f,
                "the answer depends on what ${{{}}} holds; write the value out, or fix it with \
                 StringEquals",
                cut(name)
            ),
            Self::Mistyped(key) => write!(
                f,
                "the answer depends on {} holding only values of the type that its operators \
                 compare; do without that condition",
                cut(key)
            ),
            Self::Conditions => f.write_str(
                "its conditions compare one key as several types, or test over 250 keys; \
                 simplify them",
            ),
            Self::UnknownPolicy => {
                f.write_str("the answer depends on a policy whose text is not known")
            }
        }
    }
}

#[derive(Clone, Debug)]
enum Assumption {
    Absent,
    Is(String),
    /// Present, and passing this constraint.
    Other(Box<Constraint>),
}

#[derive(Clone, Debug, Default)]
pub struct Assumptions(BTreeMap<String, Assumption>);

pub static NO_ASSUMPTIONS: Assumptions = Assumptions(BTreeMap::new());

impl Assumptions {
    /// Every variable of the query as it is in the request, which makes a search exact.
    pub fn as_in(request: &Request, query: Query, budget: &Budget) -> Self {
        let constraints = query
            .statements()
            .flat_map(|statement| statement.constraints().skip(1));
        let constraints =
            constraints.take_while(|constraint| budget.spend(1 + constraint.patterns().len()));
        let assumed = constraints.flat_map(Constraint::variables).map(|variable| {
            budget.spend(40);
            let assumption = match request.variable(&variable.key) {
                KeyState::Is(value) => Assumption::Is(value.to_owned()),
                _ => Assumption::Absent,
            };
            (variable.key.clone(), assumption)
        });
        Self(assumed.collect())
    }

    pub fn known(&self, key: &str) -> KeyState<'_> {
        match self.0.get(key) {
            Some(Assumption::Absent) => KeyState::Absent,
            Some(Assumption::Is(value)) => KeyState::Is(value),
            Some(Assumption::Other(_)) => KeyState::Present,
            None => KeyState::Unknown,
        }
    }

    pub fn constraint(&self, key: &str) -> Option<&Constraint> {
        match self.0.get(key) {
            Some(Assumption::Other(constraint)) => Some(constraint),
            _ => None,
        }
    }

    pub fn add_to(&self, request: &mut Request) {
        for (key, assumption) in &self.0 {
            if let Assumption::Is(value) = assumption {
                request
                    .context
                    .insert(key.clone(), ContextValue::One(value.clone()));
            }
        }
    }

    fn and(&self, key: &str, assumption: Assumption) -> Self {
        let mut more = self.clone();
        more.0.insert(key.to_owned(), assumption);
        more
    }
}

/// `Ok(None)` is a proof that there is no request; `Ok(Some)` is one that has been confirmed.
pub type Solution = Result<Option<Request>, Reason>;

impl Search<'_> {
    /// The only place where a search's result becomes a conclusion.
    pub fn solve(&mut self, action: Option<&Pattern>) -> Solution {
        let solution = match self.find(action) {
            Some(hint) => self.confirm_or_split(hint, action),
            None => Ok(None),
        };
        if self.budget.is_spent() {
            Err(Reason::Budget)
        } else {
            solution
        }
    }

    fn confirm_or_split(&self, hint: Request, action: Option<&Pattern>) -> Solution {
        let misjudged: Vec<_> = self.query.misjudged(&hint, self.budget).collect();
        if misjudged.is_empty() {
            return Ok(Some(hint));
        }
        let constraints = misjudged
            .iter()
            .flat_map(|statement| statement.constraints());
        let mut variables = constraints.flat_map(Constraint::variables).peekable();
        let first = variables.peek().map(|variable| variable.name.clone());
        let splittable = variables.find(|variable| {
            !self.assumptions.0.contains_key(&variable.key)
                && !self.query.keys.get(&variable.key).holds_set
        });
        match splittable.filter(|_| self.assumptions.0.len() < MOST_SPLITS) {
            Some(variable) => self.split(&variable.key, &hint, &misjudged, action),
            None => Err(first.map_or(Reason::Conditions, Reason::Variable)),
        }
    }

    fn split(
        &self,
        key: &str,
        hint: &Request,
        misjudged: &[&Statement],
        action: Option<&Pattern>,
    ) -> Solution {
        let literals = self.literals(key);
        let mut guesses = self.guesses(key, hint, misjudged);
        guesses.retain(|guess| literals.iter().all(|literal| literal.text != *guess));
        let guesses = guesses
            .into_iter()
            .map(|guess| (Assumption::Is(guess), false));
        let values: Vec<_> = literals
            .iter()
            .map(|l| Assumption::Is(l.text.clone()))
            .collect();
        let mut other = Constraint::condition(key, literals);
        other.negated = true;
        let size = 100 + 10 * values.len();
        let cases = values
            .into_iter()
            .chain([Assumption::Absent, Assumption::Other(other.into())]);

        let mut solution = Ok(None);
        for (assumption, is_needed_for_proof) in guesses.chain(cases.map(|case| (case, true))) {
            let assumptions = self.assumptions.and(key, assumption);
            self.budget.spend(size * assumptions.0.len());
            match Search::new(self.query, &assumptions, self.budget).solve(action) {
                last @ (Ok(Some(_)) | Err(Reason::Budget)) => return last,
                Err(reason) if is_needed_for_proof => solution = Err(reason),
                Ok(None) | Err(_) => {}
            }
        }
        solution
    }

    /// The fixed values that the statements compare the key with.
    fn literals(&self, key: &str) -> Vec<Pattern> {
        let conditions = self.query.statements().flat_map(|s| &s.conditions);
        let conditions =
            conditions.take_while(|constraint| self.budget.spend(2 + constraint.patterns().len()));
        let patterns = conditions
            .filter(|constraint| constraint.key() == Some(key))
            .flat_map(|t| t.patterns());
        let globs = patterns
            .map(|pattern| &pattern.glob)
            .filter(|glob| glob.is_literal());
        let globs = globs.take_while(|glob| self.budget.spend(40 + 4 * glob.tokens.len()));
        let mut values: Vec<_> = globs.map(Glob::head).collect();
        values.sort();
        values.dedup();
        values
            .iter()
            .map(|value| Pattern::plain(value, Form::Exact))
            .collect()
    }

    /// The key's value in the hint, a value that nothing mentions, and the text that the variable
    /// would have to hold for the hint to be real.
    fn guesses(&self, key: &str, hint: &Request, misjudged: &[&Statement]) -> Vec<String> {
        let mut guesses = Vec::new();
        if let KeyState::Is(value) = hint.variable(key) {
            guesses.push(value.to_owned());
        }
        guesses.push(format!("value{}", self.assumptions.0.len() + 1));
        for constraint in misjudged
            .iter()
            .flat_map(|statement| statement.constraints())
        {
            let patterns = constraint.patterns().iter().filter(|p| p.glob.has_holes());
            let known = |key: &str| self.assumptions.known(key);
            for glob in patterns.filter_map(|pattern| pattern.resolve(known, self.budget)) {
                for text in hint.values(&constraint.subject) {
                    let covered = covered_text(&glob, key, text, self.budget);
                    guesses.extend(covered.filter(|covered| !guesses.contains(covered)));
                }
            }
        }
        guesses.truncate(5);
        guesses
    }
}

/// A part of the text that the key's first hole can stand for, if the glob is to match it all.
fn covered_text(glob: &Glob, key: &str, text: &str, budget: &Budget) -> Option<String> {
    let is_key = |token: &Token| match token {
        Token::Hole(index) => glob
            .variable(*index)
            .is_some_and(|variable| variable.key == key),
        _ => false,
    };
    if !budget.spend(glob.tokens.len() + text.len()) {
        return None;
    }
    let (before, rest) = glob.tokens.split_at(glob.tokens.iter().position(is_key)?);
    let widened = |tokens: &[Token]| {
        let tokens = tokens.iter().map(|token| glob.widened(*token));
        Glob::new(tokens.collect(), Vec::new(), None)
    };
    let (before, after) = (widened(before), widened(rest.get(1..)?));
    let fits = |glob: &Glob, part: Option<&str>| {
        part.is_some_and(|part| {
            budget.spend(10 + part.len()) && glob.covers(&Glob::literal(part), budget)
        })
    };
    let cuts = || text.char_indices().map(|(at, _)| at).chain([text.len()]);
    let start = cuts().find(|at| fits(&before, text.get(..*at)))?;
    // The empty string is the last resort, as AWS may take it for no value.
    let mut ends = cuts().filter(|at| *at > start).chain([start]);
    let end = ends.find(|at| fits(&after, text.get(*at..)))?;
    text.get(start..end).map(str::to_owned)
}
