//! A failed check, whichever scanner found it.

use std::borrow::Cow;

use super::checks::{Check, Subject};
use crate::model::{Effect, FieldPath, Finding, Rule, Severity};

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub finding: Finding,
    pub title: Cow<'static, str>,
    pub category: Cow<'static, str>,
    pub fix: Option<&'static str>,
    pub scope: Scope,
    /// The reason for which it was accepted.
    pub accepted: Option<String>,
    /// The length of the part of the message that comes before the fix.
    pub description_len: Option<usize>,
}

/// The part of the object that a report's entry names.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    /// The finding's own path.
    Field,
    Container(String),
    ConfigMapKey(String),
}

impl Failure {
    /// A failure of the object as a whole.
    pub fn new(rule: Rule, severity: Severity, message: String) -> Self {
        Self {
            title: match &rule {
                Rule::Check(id) => id.clone(),
                other => other.to_string().into(),
            },
            finding: Finding {
                severity,
                effect: Effect::Audit,
                ..Finding::refusal(rule, FieldPath::default(), message)
            },
            category: "Kubernetes Security Check".into(),
            fix: None,
            scope: Scope::Field,
            accepted: None,
            description_len: None,
        }
    }

    pub fn from_check(check: &Check, subject: Subject, path: FieldPath) -> Self {
        let message = format!("{subject} {}; {}", check.problem, check.fix);
        let description_len = message.len() - "; ".len() - check.fix.len();
        let scope = match subject {
            Subject::Container(name) => Scope::Container(name.to_owned()),
            Subject::Key(key) | Subject::Line(_, key) => Scope::ConfigMapKey(key.to_owned()),
            Subject::Object | Subject::Pod | Subject::Volume(_) | Subject::Rule => Scope::Field,
        };
        let mut failure = Self::new(Rule::Check(check.id.into()), check.severity, message);
        failure.finding.path = path;
        Self {
            title: check.problem.into(),
            fix: Some(check.fix),
            scope,
            description_len: Some(description_len),
            ..failure
        }
    }

    /// The message without the fix. Only a built-in check's failure has one.
    pub fn description(&self) -> Option<&str> {
        self.finding.message.get(..self.description_len?)
    }

    /// Ends the message with a note in brackets. Reports give such a failure no description.
    pub fn add_note(&mut self, note: &str) {
        self.finding.message += &format!(" ({note})");
        self.description_len = None;
    }
}

pub fn capitalized(text: &str) -> String {
    let mut text = text.to_owned();
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}
