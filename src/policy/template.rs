//! A guardrail's policy, in which `{{namespace}}` and the other templates stand for where a role
//! lives.
//!
//! It is parsed once. Each verdict fills in only the statements that share a service with the role,
//! and shares the rest, so nothing is kept for a namespace. A template with no value stays an
//! unknown that a proof must hold for whatever it is: it can neither widen a ceiling nor narrow a
//! prohibition.

use std::sync::Arc;

use serde_json::Value;

use super::{
    lint::lint_guardrail,
    parse::{key_subject, read},
    pattern::{Dialect, Pattern, TEMPLATES},
    statement::{Constraint, Kind, Policy, Statement},
};
use crate::model::{FieldPath, Finding};

#[derive(Clone, Debug, PartialEq)]
pub struct Template(Policy);

/// What the templates stand for.
#[derive(Clone, Copy, Debug)]
pub struct TemplateValues<'a>([Option<&'a str>; TEMPLATES.len()]);

impl<'a> TemplateValues<'a> {
    /// A value that could be read as a wildcard, a variable or a colon counts as unknown.
    pub fn new(
        namespace: &'a str,
        cluster: Option<&'a str>,
        account: Option<&'a str>,
        region: Option<&'a str>,
    ) -> Self {
        let is_plain =
            |value: &&str| !value.is_empty() && !value.contains(['*', '?', '$', '{', '}', ':']);
        Self([Some(namespace), cluster, account, region].map(|value| value.filter(is_plain)))
    }

    pub fn pattern(&self, pattern: &Pattern) -> Pattern {
        let is_templated = pattern
            .glob
            .variables
            .iter()
            .any(|variable| variable.is_template);
        let filled = is_templated.then(|| self.text(&pattern.text));
        let filled =
            filled.and_then(|text| Pattern::new(&text, pattern.form, pattern.dialect).ok());
        filled.unwrap_or_else(|| pattern.clone())
    }

    fn text(&self, text: &str) -> String {
        let known = TEMPLATES
            .into_iter()
            .zip(self.0)
            .filter(|(name, _)| text.contains(name));
        known.fold(text.to_owned(), |text, (name, value)| {
            text.replace(name, value.unwrap_or(name))
        })
    }

    fn fill_constraint(&self, constraint: &Arc<Constraint>) -> Arc<Constraint> {
        if constraint.unfilled().is_none() {
            return constraint.clone();
        }
        let mut filled = match constraint.patterns() {
            [] => Constraint::clone(constraint),
            patterns => {
                constraint.with_patterns(patterns.iter().map(|p| self.pattern(p)).collect())
            }
        };
        if constraint.key().is_some() {
            filled.spelling.key = self.text(&constraint.spelling.key);
            filled.subject =
                key_subject(&filled.spelling.key, Dialect::TEMPLATES).unwrap_or(filled.subject);
        }
        filled.into()
    }
}

impl Template {
    /// The template, unless one of the findings refuses it.
    pub fn parse(document: &Value, at: &FieldPath) -> (Option<Self>, Vec<Finding>) {
        match read(document, Kind::Identity, true, at) {
            Ok(policy) => {
                let findings = lint_guardrail(&policy);
                let is_sound = !findings.iter().any(Finding::refuses);
                (is_sound.then_some(Self(policy)), findings)
            }
            Err(findings) => (None, findings),
        }
    }

    /// The policy as it is written, without the statements that share no service with the role.
    pub fn fill(&self, values: &TemplateValues, role: &Policy) -> Policy {
        self.filled(values, role, Statement::clone)
    }

    /// Like `fill`, but read as a ceiling, in which no wildcard grants more by running on into an
    /// ARN's name.
    pub fn fill_ceiling(&self, values: &TemplateValues, role: &Policy) -> Policy {
        self.filled(values, role, |statement| statement.in_ceiling(role))
    }

    /// Like `fill`, but read as forbidden rules, whose ARNs are matched field by field.
    pub fn fill_forbidden(&self, values: &TemplateValues, role: &Policy) -> Policy {
        self.filled(values, role, |statement| statement.in_forbidden_rule(role))
    }

    fn filled(
        &self,
        values: &TemplateValues,
        role: &Policy,
        read: impl Fn(&Statement) -> Statement,
    ) -> Policy {
        let services = role.services();
        let statements = self.0.statements.iter();
        let relevant = statements.filter(|s| s.services & services != 0);
        let fill = |mut statement: Statement| {
            statement.resource = values.fill_constraint(&statement.resource);
            for constraint in &mut statement.conditions {
                *constraint = values.fill_constraint(constraint);
            }
            statement
                .conditions
                .sort_by(|a, b| a.subject.cmp(&b.subject));
            statement
        };
        Policy::new(relevant.map(read).map(fill).collect())
    }
}

impl Statement {
    /// A template in it that has no value.
    pub fn unfilled(&self) -> Option<&str> {
        self.constraints().skip(1).find_map(Constraint::unfilled)
    }
}

impl Constraint {
    fn unfilled(&self) -> Option<&str> {
        let in_entry = self.variables().find(|variable| variable.is_template);
        let in_key = || {
            TEMPLATES
                .into_iter()
                .find(|name| self.spelling.key.contains(name))
        };
        in_entry
            .map(|variable| variable.name.as_str())
            .or_else(in_key)
    }
}
