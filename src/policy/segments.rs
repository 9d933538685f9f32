//! The narrowest way in which AWS may read a resource that a role relies on to deny something.
//!
//! AWS documents that a `*` which ends a segment of an ARN matches colons, and says nothing of
//! other wildcards. A role has to keep a guardrail whether they do or not.

use std::collections::BTreeSet;

use super::{
    ambiguity::Ambiguity,
    arn_pattern::ArnPattern,
    compare::Question,
    fields::has_colons,
    formats,
    glob::{COLON, Token},
    pattern::{Form, Pattern},
    statement::{Constraint, Policy, Statement},
};
use crate::model::Budget;

impl Statement {
    /// Why AWS may deny less by this statement's resources than their plain reading does.
    pub(super) fn colon_ambiguity(&self) -> Option<Ambiguity> {
        self.denied_resources().find_map(find_ambiguity)
    }

    /// The statement with those resources read as narrowly as AWS may.
    pub(super) fn resources_as_documented(&self) -> Constraint {
        let narrowed = |pattern: &Pattern| {
            let arn = find_ambiguity(pattern).map(|_| {
                if is_short_arn(pattern) {
                    ArnPattern::new(pattern).completed()
                } else {
                    ArnPattern::new(pattern)
                }
            });
            let narrowed = arn.and_then(|arn| arn.read_as(Form::Segments));
            narrowed.unwrap_or_else(|| pattern.clone())
        };
        let patterns = self.resource.patterns().iter().map(narrowed);
        self.resource.with_patterns(patterns.collect())
    }

    /// A Deny's `Resource`, or an Allow's `NotResource`.
    fn denied_resources(&self) -> impl Iterator<Item = &Pattern> {
        let denies = !self.grants_by(&self.resource);
        self.resource.patterns().iter().filter(move |_| denies)
    }
}

impl Question {
    /// The reference with what it prohibits read as narrowly as the role's Denies are, so that a
    /// role may repeat a Deny on `logs/*.json`. `None` if the role's Denies have only one reading.
    pub(super) fn reference_as_documented(
        self,
        role: &Policy,
        reference: &Policy,
    ) -> Option<Policy> {
        let denied = role.statements.iter().flat_map(Statement::denied_resources);
        let services: BTreeSet<_> = (denied.filter(|pattern| find_ambiguity(pattern).is_some()))
            .map(|pattern| ArnPattern::new(pattern).service().to_owned())
            .collect();
        if services.is_empty() {
            return None;
        }
        let narrowed = |pattern: &Pattern| {
            prohibition_as_documented(pattern, &services).unwrap_or_else(|| pattern.clone())
        };
        let reread = |statement: &Statement| {
            let mut reread = statement.clone();
            if statement.grants_by(&statement.resource) == (self == Self::Disjoint) {
                let patterns = statement.resource.patterns().iter().map(narrowed);
                reread.resource = statement.resource.with_patterns(patterns.collect()).into();
            }
            reread
        };
        Some(Policy::new(
            reference.statements.iter().map(reread).collect(),
        ))
    }
}

/// `None` where a wildcard has to cross the colon after a resource type to match anything, as the
/// guardrail plainly means it to.
fn prohibition_as_documented(pattern: &Pattern, services: &BTreeSet<String>) -> Option<Pattern> {
    if !has_inner_wildcard(pattern) {
        return None;
    }
    let written = ArnPattern::new(pattern);
    let arn = written.realigned().unwrap_or(written);
    let (service, budget) = (Pattern::plain(arn.service(), Form::Like), Budget::default());
    let names_type = |service: &String| {
        let formats = formats::for_service(service);
        !has_colons(formats) || formats.iter().any(|format| format.is_type_of(arn.name()))
    };
    let mut meant = services
        .iter()
        .filter(|name| service.matches(name, &budget));
    let is_clear = !arn.is_short() && meant.all(names_type);
    is_clear.then(|| arn.read_as(Form::FieldsAndSegments))?
}

fn find_ambiguity(pattern: &Pattern) -> Option<Ambiguity> {
    if pattern.form != Form::Resource {
        None
    } else if is_short_arn(pattern) && pattern.can_run_on() && pattern.text.ends_with('*') {
        Some(Ambiguity::ShortResource)
    } else if has_inner_wildcard(pattern) {
        Some(Ambiguity::InnerWildcard)
    } else {
        None
    }
}

fn is_short_arn(pattern: &Pattern) -> bool {
    pattern.text.starts_with("arn:") && ArnPattern::new(pattern).is_short()
}

/// Whether it has a `?`, or a `*` that does not end its segment.
fn has_inner_wildcard(pattern: &Pattern) -> bool {
    let mut segments = pattern.glob.tokens.split(|token| *token == COLON);
    segments.any(|segment| {
        let inner = segment.strip_suffix(&[Token::Many]).unwrap_or(segment);
        inner.iter().any(|t| matches!(t, Token::One | Token::Many))
    })
}
