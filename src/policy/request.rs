//! One concrete request, and whether a statement applies to it.

use std::{collections::BTreeMap, fmt, slice};

use serde::Serialize;

use super::{
    glob::{Glob, lowered},
    pattern::KeyState,
    statement::{Constraint, Entries, Statement, Subject},
};
use crate::model::{Budget, quoted, shortened};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Request {
    pub action: String,
    pub resource: String,
    /// Absent keys are left out. Keys are in lower case until the request becomes an example.
    pub context: BTreeMap<String, ContextValue>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum ContextValue {
    One(String),
    Set(Vec<String>),
}

impl ContextValue {
    pub fn values(&self) -> &[String] {
        match self {
            Self::One(value) => slice::from_ref(value),
            Self::Set(values) => values,
        }
    }
}

impl Request {
    pub(super) fn values(&self, subject: &Subject) -> &[String] {
        match subject {
            Subject::Action => slice::from_ref(&self.action),
            Subject::Resource => slice::from_ref(&self.resource),
            Subject::Key(key) => self.context.get(key).map_or(&[], ContextValue::values),
        }
    }

    pub(super) fn set(&mut self, subject: &Subject, value: ContextValue) {
        match (subject, value) {
            (Subject::Key(key), value) => {
                self.context.insert(key.clone(), value);
            }
            (Subject::Action, ContextValue::One(action)) => self.action = action,
            (Subject::Resource, ContextValue::One(resource)) => self.resource = resource,
            (_, ContextValue::Set(_)) => {}
        }
    }

    /// A key that holds a set gives a variable no value.
    pub(super) fn variable(&self, key: &str) -> KeyState<'_> {
        match self.context.get(key) {
            Some(ContextValue::One(value)) => KeyState::Is(value),
            _ => KeyState::Absent,
        }
    }

    /// Such as ` when aws:SourceVpc is "vpc-1"`, or nothing.
    pub fn circumstances(&self) -> String {
        let clauses = self.context.iter().take(4).map(|(key, value)| match value {
            ContextValue::One(value) => format!("{} is {}", shortened(key, 160), quoted(value)),
            ContextValue::Set(values) => {
                let values = format!("{values:?}");
                format!("{} is {}", shortened(key, 160), shortened(&values, 160))
            }
        });
        let more = (self.context.len() > 4).then(|| "more".to_owned());
        match clauses.chain(more).collect::<Vec<_>>().join(" and ") {
            clauses if clauses.is_empty() => clauses,
            clauses => format!(" when {clauses}"),
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (action, resource) = (shortened(&self.action, 160), shortened(&self.resource, 320));
        write!(f, "{action} on {resource}{}", self.circumstances())
    }
}

impl Statement {
    pub(super) fn applies(&self, request: &Request, budget: &Budget) -> bool {
        self.constraints()
            .all(|constraint| constraint.holds(request, budget))
    }
}

impl Constraint {
    pub(super) fn holds(&self, request: &Request, budget: &Budget) -> bool {
        let passes = |value: &String| self.matches_an_entry(value, request, budget) != self.negated;
        match request.values(&self.subject) {
            [] => self.if_absent,
            values if self.needs_every_value() => values.iter().all(passes),
            values => values.iter().any(passes),
        }
    }

    fn matches_an_entry(&self, value: &str, request: &Request, budget: &Budget) -> bool {
        budget.spend(10 + value.len() + self.patterns().len());
        match &self.entries {
            Entries::Patterns(patterns) => {
                let value = match self.subject {
                    Subject::Action => Glob::literal(&lowered(value)),
                    _ => Glob::literal(value),
                };
                let mut globs = patterns
                    .iter()
                    .filter_map(|pattern| pattern.resolve(|key| request.variable(key), budget));
                globs.any(|glob| glob.covers(&value, budget))
            }
            Entries::Spans(scale, spans) => {
                budget.spend(spans.len());
                let point = scale.read(value);
                point.is_some_and(|point| spans.iter().any(|span| span.contains(&point)))
            }
            Entries::None => false,
        }
    }
}
