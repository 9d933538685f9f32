//! The conditions of a CEL exception: parsed and checked, never run.
//!
//! Kyverno compiles a condition with the policy that it excepts, and runs it for every namespace.
//! So only listed variables and functions are allowed. `check` decides whether a condition compiles,
//! `formula` finds where it can be true, and `policy_failure` finds whether it would make a policy
//! fail in other namespaces.

mod check;
mod cost;
mod formula;
mod functions;
mod literals;
mod other_namespaces;
mod pattern;
mod policy_failure;
#[cfg(test)]
mod tests;
mod tree;
mod types;

use std::{fmt, sync::Arc};

use ::cel::{
    common::ast::{IdedExpr, SourceInfo},
    parser::{ParseErrors, Parser},
};
use anyhow::{anyhow, bail};

use self::{cost::ObjectSize, other_namespaces::OtherNamespaces};
pub use self::{
    formula::{Field, Formula, narrowest},
    policy_failure::{MatchedRequests, TargetPolicy, policy_failure},
};
use crate::model::{
    shortened,
    stack::{LARGE_STACK, with_stack},
};

/// The most bytes of CEL in one exception, and the deepest nesting of an expression.
const MOST_BYTES: usize = 16 * 1024;
const DEEPEST: u16 = 64;
/// A negative number is ambiguous in CEL's grammar, and costs the parser ten times any other.
const MOST_SIGNS: usize = 512;
/// The cost at which Kubernetes and Kyverno stop an expression.
const MOST_COST: u64 = 1_000_000;
/// A message that quotes its expression can be six times as long, and the caches keep messages.
const MOST_FAULT_BYTES: usize = 4096;

#[derive(Debug)]
pub struct Condition {
    /// What the expression is known to require.
    pub formula: Formula,
    pub fault: Option<Fault>,
    features: Vec<Feature>,
    other_namespaces: OtherNamespaces,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It does not parse, or is too large to try.
    Invalid(Arc<str>),
    /// It parses, but cannot be shown to compile and to read nothing but the request.
    NotKnownSafe(Arc<str>),
}

impl Fault {
    pub fn why(&self) -> &str {
        match self {
            Self::Invalid(why) | Self::NotKnownSafe(why) => why,
        }
    }
}

/// A part of CEL that is safe, but that some kinds of policy do not support.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Feature {
    Request,
    NamespaceObject,
    Bind,
    Images,
    Addresses,
    TwoVariables,
    EndsInComment,
}

/// CEL that tests for the namespace and fails on no request, for a policy of this kind.
/// `request.namespace` is absent for a cluster-scoped object, and `object` is null on DELETE.
pub fn namespace_test(own: &str, kind: &str) -> String {
    if kind.ends_with("DeletingPolicy") {
        format!("object.metadata.?namespace.orValue('') == '{own}'")
    } else if kind.ends_with("MutatingPolicy") {
        format!("object.?metadata.?namespace.orValue('') == '{own}'")
    } else {
        format!("request.?namespace.orValue('') == '{own}'")
    }
}

pub fn read(expressions: &[&str]) -> Vec<Condition> {
    let all_invalid = |why: &str| {
        expressions
            .iter()
            .map(|_| Condition::invalid(why.into()))
            .collect()
    };
    if expressions.is_empty() {
        return Vec::new();
    }
    if let Some(why) = past_a_limit(expressions) {
        return all_invalid(&why);
    }
    let parse_all = || {
        expressions
            .iter()
            .map(|text| Condition::parse(text))
            .collect()
    };
    with_stack(LARGE_STACK, parse_all)
        .unwrap_or_else(|| all_invalid("the CEL parser failed on these conditions; simplify them"))
}

/// Copies small enough to cache, which get the same verdicts in the namespace `own`.
pub fn reduced(conditions: &[Condition], own: &str) -> Box<[Condition]> {
    let mut reduced: Box<[_]> = conditions.iter().map(|it| it.reduced(own)).collect();
    let mut kept: Vec<Arc<str>> = Vec::new();
    for fault in reduced.iter_mut().filter_map(|it| it.fault.as_mut()) {
        let (Fault::Invalid(why) | Fault::NotKnownSafe(why)) = fault;
        if let Some(same) = kept.iter().find(|it| *it == why) {
            *why = same.clone();
        } else if kept.iter().map(|it| it.len()).sum::<usize>() > MOST_FAULT_BYTES {
            *why = "has a fault too, as later conditions may; mend the earlier ones to see".into();
        } else {
            kept.push(why.clone());
        }
    }
    reduced
}

fn past_a_limit(expressions: &[&str]) -> Option<String> {
    let bytes: usize = expressions.iter().map(|expression| expression.len()).sum();
    let after_minus = expressions
        .iter()
        .flat_map(|expression| expression.split('-').skip(1));
    let signs = after_minus
        .filter(|rest| !rest.starts_with(char::is_alphabetic))
        .count();
    let counts = [
        (bytes, MOST_BYTES, "bytes"),
        (signs, MOST_SIGNS, "minus signs"),
    ];
    let (count, most, unit) = counts.into_iter().find(|(count, most, _)| count > most)?;
    Some(format!(
        "the conditions hold {count} {unit}, past the limit of {most}; split the exception"
    ))
}

impl Condition {
    fn parse(expression: &str) -> Self {
        let (tree, source) = match parse(expression) {
            Ok(parsed) => parsed,
            Err(failure) => {
                return Self::invalid(
                    does_not_compile(describe_parse_errors(&failure)).to_string(),
                );
            }
        };
        let formula = Formula::from_expr(&tree);
        let named = formula.namespaces("").unwrap_or_default();
        let (fault, features, other_namespaces) = match features(&tree, &source) {
            Ok(features) => (
                None,
                features,
                OtherNamespaces::analyse(&tree, named.first().copied()),
            ),
            Err(why) => (
                Some(Fault::NotKnownSafe(why.to_string().into())),
                vec![],
                OtherNamespaces::default(),
            ),
        };
        Self {
            formula,
            fault,
            features,
            other_namespaces,
        }
    }

    fn invalid(why: String) -> Self {
        Self {
            formula: Formula::Unknown,
            fault: Some(Fault::Invalid(why.into())),
            features: Vec::new(),
            other_namespaces: OtherNamespaces::default(),
        }
    }

    fn reduced(&self, own: &str) -> Self {
        let kept = |names: Vec<&str>| {
            let own_if_listed = names.iter().find(|name| **name == own);
            let other = names.iter().find(|name| **name != own);
            let names = own_if_listed.into_iter().chain(other);
            let names = names.map(|name| shortened(name, 253).into_owned());
            Formula::OneOf(Field::Namespace, names.collect())
        };
        Self {
            formula: self.formula.namespaces(own).map_or(Formula::Unknown, kept),
            fault: self.fault.clone(),
            features: self.features.clone(),
            other_namespaces: self.other_namespaces.clone(),
        }
    }
}

fn parse(expression: &str) -> Result<(IdedExpr, SourceInfo), ParseErrors> {
    Parser::new()
        .enable_optional_syntax(true)
        .max_recursion_depth(DEEPEST)
        .error_recovery_limit(1)
        .parse_with_source_info(expression)
}

/// The parser gives its errors only as text, which is used here to choose the advice.
fn describe_parse_errors(failure: &ParseErrors) -> String {
    let placed = failure.errors.iter().find(|error| error.pos.0 > 0);
    match placed.or(failure.errors.first()) {
        Some(error) if error.msg.contains("ecursion") || error.pos.0 == 0 => {
            format!("is incomplete, or nests deeper than the limit of {DEEPEST}; correct it")
        }
        Some(error) => {
            let (line, column) = error.pos;
            let cause = shortened(error.msg.trim_start_matches("Syntax error: "), 100);
            let advice = if cause.contains("token recognition") && cause.contains('\\') {
                "double each backslash, or write the string as r'...'"
            } else {
                "correct it"
            };
            format!("does not parse at line {line}, column {column} ({cause}); {advice}")
        }
        None => "does not parse; correct it".into(),
    }
}

/// The features that a safe expression uses, or why it is not known to be safe.
fn features(tree: &IdedExpr, source: &SourceInfo) -> anyhow::Result<Vec<Feature>> {
    let text = &source.source;
    let mut features = check::condition(tree, text).map_err(|problem| {
        let (offset, _) = source.offset_for(problem.id).unwrap_or_default();
        let before = text.get(..offset as usize).unwrap_or_default();
        let line = before.split('\n').count();
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        anyhow!("at line {line}, column {column}, {}", problem.why)
    })?;
    if cost::estimate(tree, ObjectSize::Ordinary) > MOST_COST {
        bail!(
            "could cost more than the limit of {MOST_COST} for an ordinary object; nest fewer \
             macros, and give replace() and join() only short literals to add"
        );
    }
    // If the text still parses with an extra bracket at its end, the bracket is inside a comment.
    let last_line = text.rsplit('\n').next().unwrap_or_default();
    if last_line.contains("//") && parse(&format!("{text})")).is_ok() {
        features.insert(Feature::EndsInComment);
    }
    Ok(features.into_iter().collect())
}

fn does_not_compile(why: impl fmt::Display) -> anyhow::Error {
    anyhow!("{why} (an expression that Kyverno cannot compile disables the policy for everyone)")
}
