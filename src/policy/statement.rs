//! A parsed policy: statements, each a list of constraints that a request must all pass.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    glob::{Variable, lowered},
    pattern::{Form, Pattern},
    principal::Principal,
    scalar::{Scale, Span},
};
use crate::model::{Budget, FieldPath};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// What a role may do.
    Identity,
    /// Who may assume a role. Its variables are always live, whatever its `Version`.
    Trust,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub(super) kind: Kind,
    pub statements: Vec<Statement>,
}

/// Its parts are shared, so that a variant of a statement is cheap to make.
#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    pub origin: Origin,
    pub allows: bool,
    /// The services of its actions, as in `Glob::services`.
    pub services: u64,
    pub action: Arc<Constraint>,
    /// In a trust policy, every resource.
    pub resource: Arc<Constraint>,
    /// In the order of their keys.
    pub conditions: Vec<Arc<Constraint>>,
    /// The first condition operator that lists no keys. It is taken to hold.
    pub empty_operator: Option<String>,
    pub principals: Vec<Principal>,
}

/// Where a statement was written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    /// The path of the document's `Statement`.
    pub list: Arc<FieldPath>,
    /// `None` if that is one object and not a list.
    pub index: Option<usize>,
}

/// The part of a request that a constraint reads. The search takes them in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Action,
    Resource,
    /// In lower case.
    Key(String),
}

/// An `Action`, a `Resource`, or one key under one condition operator.
#[derive(Clone, Debug, PartialEq)]
pub struct Constraint {
    pub subject: Subject,
    pub entries: Entries,
    /// A value passes when it matches no entry, instead of any.
    pub negated: bool,
    pub set_operator: Option<SetOperator>,
    /// The result when the key has no value.
    pub if_absent: bool,
    pub spelling: Spelling,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Entries {
    Patterns(Vec<Pattern>),
    Spans(Scale, Vec<Span>),
    /// `Null`, which lists no values: every value passes, or none does.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetOperator {
    ForAllValues,
    ForAnyValue,
}

/// How a constraint was written, for paths and examples.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spelling {
    pub operator: String,
    pub key: String,
    pub is_list: bool,
    /// The values of a condition that has no patterns to keep them.
    pub values: Vec<String>,
}

impl Policy {
    /// An identity policy of these statements.
    pub fn new(statements: Vec<Statement>) -> Self {
        Self {
            kind: Kind::Identity,
            statements,
        }
    }

    pub fn allows(&self) -> impl Iterator<Item = &Statement> + Clone {
        self.statements.iter().filter(|statement| statement.allows)
    }

    pub fn denies(&self) -> impl Iterator<Item = &Statement> + Clone {
        self.statements.iter().filter(|statement| !statement.allows)
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Constraint> + Clone {
        let conditions = self.statements.iter().flat_map(|s| &s.conditions);
        conditions.map(Arc::as_ref)
    }

    /// The services in which it allows anything.
    pub fn services(&self) -> u64 {
        self.allows().fold(0, |all, allow| all | allow.services)
    }

    /// The names of those services, with `*` for an entry that is not tied to one.
    pub fn service_names(&self) -> BTreeSet<String> {
        let entries = self.allows().flat_map(|allow| {
            let patterns = allow.action.patterns().iter();
            patterns.map(|pattern| (pattern.glob.head(), allow.action.negated))
        });
        let name = |(head, negated): (String, bool)| match head.split_once(':') {
            Some((service, _)) if !negated => service.to_owned(),
            _ => "*".to_owned(),
        };
        entries.map(name).collect()
    }
}

impl Statement {
    pub fn allow(action: Constraint, resource: Constraint) -> Self {
        let services = action.patterns().iter().map(|p| p.glob.services);
        Self {
            origin: Origin::default(),
            allows: true,
            services: if action.negated {
                u64::MAX
            } else {
                services.fold(0, |all, service| all | service)
            },
            action: action.into(),
            resource: resource.into(),
            conditions: Vec::new(),
            empty_operator: None,
            principals: Vec::new(),
        }
    }

    pub fn allow_everything() -> Self {
        Self::allow(Constraint::actions(["*"]), Constraint::resource("*"))
    }

    pub fn with_effect(&self, allows: bool) -> Self {
        Self {
            allows,
            ..self.clone()
        }
    }

    pub fn when(mut self, conditions: impl IntoIterator<Item = Constraint>) -> Self {
        self.conditions.extend(conditions.into_iter().map(Arc::new));
        self.conditions.sort_by(|a, b| a.subject.cmp(&b.subject));
        self
    }

    /// A copy that is cheap however many principals it names.
    pub fn without_principals(&self) -> Self {
        Self {
            origin: self.origin.clone(),
            action: self.action.clone(),
            resource: self.resource.clone(),
            conditions: self.conditions.clone(),
            empty_operator: self.empty_operator.clone(),
            principals: Vec::new(),
            ..*self
        }
    }

    /// Its action, its resource and its conditions, in that order.
    pub fn constraints(&self) -> impl Iterator<Item = &Constraint> + Clone {
        let fixed = [&self.action, &self.resource].into_iter();
        fixed.chain(&self.conditions).map(Arc::as_ref)
    }

    /// The positions of its actions, or one `None` for a `NotAction`, which cannot be taken apart.
    pub fn entries(&self) -> impl Iterator<Item = Option<usize>> {
        let is_list = !self.action.negated;
        let count = if is_list {
            self.action.patterns().len()
        } else {
            1
        };
        (0..count).map(move |entry| is_list.then_some(entry))
    }

    pub fn entry(&self, entry: Option<usize>) -> Option<&Pattern> {
        self.action.patterns().get(entry?)
    }

    pub fn path(&self) -> FieldPath {
        match self.origin.index {
            Some(index) => self.origin.list.index(index),
            None => FieldPath::clone(&self.origin.list),
        }
    }

    pub fn path_of_empty_operator(&self) -> Option<FieldPath> {
        let operator = self.empty_operator.clone()?;
        Some(self.path().key("Condition").key(operator))
    }

    /// The path of one of its constraints, or of one entry in it.
    pub fn path_of(&self, constraint: &Constraint, entry: Option<usize>) -> FieldPath {
        let list = match (&constraint.subject, constraint.negated) {
            (Subject::Action, false) => self.path().key("Action"),
            (Subject::Action, true) => self.path().key("NotAction"),
            (Subject::Resource, false) => self.path().key("Resource"),
            (Subject::Resource, true) => self.path().key("NotResource"),
            (Subject::Key(_), _) => (self.path().key("Condition"))
                .key(constraint.spelling.operator.clone())
                .key(constraint.spelling.key.clone()),
        };
        match entry {
            Some(entry) if constraint.spelling.is_list => list.index(entry),
            _ => list,
        }
    }
}

impl Constraint {
    /// Passed by a value that matches any of the patterns.
    pub fn any_of(subject: Subject, patterns: Vec<Pattern>) -> Self {
        Self {
            subject,
            entries: Entries::Patterns(patterns),
            negated: false,
            set_operator: None,
            if_absent: false,
            spelling: Spelling::default(),
        }
    }

    pub fn actions<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Self {
        let read = |text| Pattern::plain(text, Form::Action);
        Self::any_of(Subject::Action, patterns.into_iter().map(read).collect())
    }

    pub fn resource(pattern: &str) -> Self {
        let pattern = Pattern::plain(pattern, Form::Resource);
        Self::any_of(Subject::Resource, vec![pattern])
    }

    /// A plain condition, without `IfExists`.
    pub fn condition(key: &str, patterns: Vec<Pattern>) -> Self {
        let mut constraint = Self::any_of(Subject::Key(lowered(key)), patterns);
        constraint.spelling.key = key.to_owned();
        constraint
    }

    /// Holds if the key has no value, or each of its values matches one of the patterns.
    pub fn for_all_values(key: &str, patterns: Vec<Pattern>) -> Self {
        Self {
            set_operator: Some(SetOperator::ForAllValues),
            if_absent: true,
            ..Self::condition(key, patterns)
        }
    }

    /// Holds if the key of this condition has no value.
    pub fn when_absent(&self) -> Self {
        Self {
            subject: self.subject.clone(),
            entries: Entries::None,
            negated: false,
            set_operator: None,
            if_absent: true,
            spelling: Spelling {
                operator: "Null".into(),
                key: self.spelling.key.clone(),
                is_list: false,
                values: vec!["true".into()],
            },
        }
    }

    pub fn with_patterns(&self, patterns: Vec<Pattern>) -> Self {
        Self {
            subject: self.subject.clone(),
            entries: Entries::Patterns(patterns),
            spelling: self.spelling.clone(),
            ..*self
        }
    }

    pub fn patterns(&self) -> &[Pattern] {
        match &self.entries {
            Entries::Patterns(patterns) => patterns,
            _ => &[],
        }
    }

    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.patterns().iter().flat_map(|p| &p.glob.variables)
    }

    pub fn key(&self) -> Option<&str> {
        match &self.subject {
            Subject::Key(key) => Some(key),
            _ => None,
        }
    }

    /// Whether a constraint without variables passes this value.
    pub fn passes(&self, value: &str, budget: &Budget) -> bool {
        self.patterns().iter().any(|p| p.matches(value, budget)) != self.negated
    }

    /// Whether every value of a set must pass, and not only one.
    pub fn needs_every_value(&self) -> bool {
        match self.set_operator {
            Some(operator) => operator == SetOperator::ForAllValues,
            None => self.negated,
        }
    }
}
