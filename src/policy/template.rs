//! A guardrail's policy, in which `{{namespace}}` and the other templates stand for where a role
//! lives.
//!
//! It is parsed once. Each verdict fills in only the statements that share a service with the role,
//! and shares the rest, so nothing is kept for a namespace. A template with no value stays an
//! unknown that a proof must hold for whatever it is: it can neither widen a ceiling nor narrow a
//! prohibition. A Namespace's labels and annotations are always known, and are filled in first.

use std::sync::Arc;

use serde_json::Value;

use super::{
    lint::lint_guardrail,
    namespace_values::{NoValue, namespace_templates},
    parse::{key_subject, read},
    pattern::{Dialect, Pattern, TEMPLATES},
    statement::{Constraint, Kind, Policy, Statement},
};
use crate::model::{FieldPath, Finding, NamespaceInfo};

#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    policy: Policy,
    /// Whether it has templates for labels or annotations.
    reads_namespace: bool,
}

/// What the templates stand for.
#[derive(Clone, Copy, Debug)]
pub struct TemplateValues<'a> {
    plain: [Option<&'a str>; TEMPLATES.len()],
    namespace: &'a NamespaceInfo,
}

impl<'a> TemplateValues<'a> {
    /// A value that could be read as a wildcard, a variable or a colon counts as unknown.
    pub fn new(
        namespace: &'a NamespaceInfo,
        cluster: Option<&'a str>,
        account: Option<&'a str>,
        region: Option<&'a str>,
    ) -> Self {
        let is_plain =
            |value: &&str| !value.is_empty() && !value.contains(['*', '?', '$', '{', '}', ':']);
        let plain = [Some(namespace.name()), cluster, account, region];
        Self {
            plain: plain.map(|value| value.filter(is_plain)),
            namespace,
        }
    }

    /// The patterns that an entry which allows something stands for. It has none without a value.
    pub fn patterns(&self, pattern: &Pattern) -> Vec<Pattern> {
        let patterns = pattern
            .in_namespace(self.namespace, true)
            .unwrap_or_default();
        patterns.iter().map(|it| self.pattern(it)).collect()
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
        let (mut filled, mut rest) = (String::with_capacity(2 * text.len()), text);
        while let Some((before, after)) = rest.split_once('{') {
            filled += before;
            let mut known = TEMPLATES.into_iter().zip(self.plain);
            let found = known.find_map(|(name, value)| {
                Some((value?, after.strip_prefix(name.strip_prefix('{')?)?))
            });
            let (value, after) = found.unwrap_or(("{", after));
            filled += value;
            rest = after;
        }
        filled + rest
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
                let template = Self {
                    policy,
                    reads_namespace: !namespace_templates(&document.to_string()).is_empty(),
                };
                (is_sound.then_some(template), findings)
            }
            Err(findings) => (None, findings),
        }
    }

    /// The whole policy as it is written. An error says that it cannot be used in this namespace.
    pub fn fill(&self, values: &TemplateValues) -> Result<Policy, NoValue> {
        self.filled(values, u64::MAX, true, Statement::clone)
    }

    /// Like `fill`, for forbidden rules.
    pub fn fill_rules(&self, values: &TemplateValues) -> Result<Policy, NoValue> {
        self.filled(values, u64::MAX, false, Statement::clone)
    }

    /// The statements that share a service with the role, read as a ceiling, in which no wildcard
    /// grants more by running on into an ARN's name.
    pub fn fill_ceiling(&self, values: &TemplateValues, role: &Policy) -> Result<Policy, NoValue> {
        self.filled(values, role.services(), true, |it| it.in_ceiling(role))
    }

    /// The same, read as forbidden rules, whose ARNs are matched field by field.
    pub fn fill_forbidden(
        &self,
        values: &TemplateValues,
        role: &Policy,
    ) -> Result<Policy, NoValue> {
        self.filled(values, role.services(), false, |it| {
            it.in_forbidden_rule(role)
        })
    }

    fn filled(
        &self,
        values: &TemplateValues,
        services: u64,
        allows_grant: bool,
        read: impl Fn(&Statement) -> Statement,
    ) -> Result<Policy, NoValue> {
        let mut statements = Vec::new();
        for written in &self.policy.statements {
            let in_namespace;
            // A missing value is an error whichever services the role uses.
            let statement = if self.reads_namespace {
                let grants = allows_grant && written.allows;
                in_namespace = written.in_namespace(values.namespace, grants)?;
                in_namespace.as_ref()
            } else {
                Some(written)
            };
            let Some(mut statement) = statement
                .filter(|it| it.services & services != 0)
                .map(&read)
            else {
                continue;
            };
            statement.resource = values.fill_constraint(&statement.resource);
            for constraint in &mut statement.conditions {
                *constraint = values.fill_constraint(constraint);
            }
            statement
                .conditions
                .sort_by(|a, b| a.subject.cmp(&b.subject));
            statements.push(statement);
        }
        Ok(Policy::new(statements))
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
