//! Reads a role's policy as widely as AWS might, where AWS does not document what it does.
//!
//! A Deny with a doubtful test is left out, and an Allow's doubtful test is taken to hold. A
//! denied resource is only narrowed, as `segments` describes.

use std::sync::Arc;

use super::{
    glob::Variable,
    keys::{Keys, Type},
    pattern::{Form, Pattern},
    statement::{Policy, SetOperator, Statement, Test},
};
use crate::model::FieldPath;

/// Keys that AWS documents as holding several values.
const SET_KEYS: [&str; 7] = [
    "aws:calledvia",
    "aws:principalorgpaths",
    "aws:principalservicenameslist",
    "aws:resourceorgpaths",
    "aws:sourceorgpaths",
    "aws:tagkeys",
    "dynamodb:attributes",
];

/// Keys, or their beginnings, that hold one string and are often used as variables.
const STRING_KEYS: [&str; 6] = [
    "aws:principalaccount",
    "aws:principaltag/",
    "aws:requesttag/",
    "aws:resourcetag/",
    "aws:userid",
    "aws:username",
];

const UNKNOWN_KEY: &str = "the guardrail does not compare this key, so its type is not known";

pub struct Doubt<'a> {
    pub statement: &'a Statement,
    /// `None` for an operator with no keys.
    test: Option<&'a Test>,
    /// Completes "because ...".
    pub why: &'static str,
}

impl Doubt<'_> {
    pub fn is_routine(&self) -> bool {
        self.why == UNKNOWN_KEY
    }

    pub fn path(&self) -> FieldPath {
        match self.test {
            Some(test) => self.statement.path_of(test, None),
            None => self.statement.path_of_empty_operator().unwrap_or_default(),
        }
    }
}

/// The widened policy and what was doubted, or `None` if there is nothing to doubt.
pub fn cautious<'a>(role: &'a Policy, reference: &Policy) -> Option<(Policy, Vec<Doubt<'a>>)> {
    widen(role, reference, Statement::doubt_about_colons)
}

/// The same, but with every wildcard in a resource taken to match colons.
pub fn cautious_but_for_colons<'a>(
    role: &'a Policy,
    reference: &Policy,
) -> Option<(Policy, Vec<Doubt<'a>>)> {
    widen(role, reference, |_| None)
}

fn widen<'a>(
    role: &'a Policy,
    reference: &Policy,
    about_colons: fn(&Statement) -> Option<&'static str>,
) -> Option<(Policy, Vec<Doubt<'a>>)> {
    let keys = Keys::new(role, reference);
    let about_tests = |statement: &'a Statement| {
        let keys = &keys;
        let tests = statement.tests().skip(1);
        let empty = statement
            .empty_operator
            .iter()
            .filter(|_| !statement.allows);
        tests
            .filter_map(move |test| Some((Some(test), doubt(test, statement.allows, keys)?)))
            .chain(empty.map(|_| (None, "AWS does not define an operator with no keys")))
    };
    let doubts_of = |statement: &'a Statement| {
        let colons = about_colons(statement).map(|why| (Some(&*statement.resource), why));
        let doubts = colons.into_iter().chain(about_tests(statement));
        doubts.map(move |(test, why)| Doubt {
            statement,
            test,
            why,
        })
    };
    let doubts: Vec<_> = role.statements.iter().flat_map(doubts_of).collect();
    if doubts.is_empty() {
        return None;
    }
    let widened = role.statements.iter().filter_map(|statement| {
        if !statement.allows && about_tests(statement).next().is_some() {
            return None;
        }
        let mut widened = statement.clone();
        widened
            .conditions
            .retain(|test| doubt(test, statement.allows, &keys).is_none());
        if doubt(&widened.resource, statement.allows, &keys).is_some() {
            widened.resource = Arc::new(Test::resource("*"));
        } else if about_colons(statement).is_some() {
            widened.resource = Arc::new(statement.resources_as_documented());
        }
        Some(widened)
    });
    Some((Policy::of(widened.collect()), doubts))
}

fn doubt(test: &Test, in_allow: bool, keys: &Keys) -> Option<&'static str> {
    let any_entry = |is: fn(&Pattern) -> bool| test.patterns().iter().any(is);
    let has_wild_default =
        |v: &Variable| v.default.as_ref().is_some_and(|d| d.contains(['*', '?']));
    let absence_matters = !in_allow && (test.negated || test.patterns().len() > 1);
    if test.variables().any(has_wild_default) {
        return Some("AWS does not say whether a wildcard in a variable's default is one");
    }
    if absence_matters && test.variables().any(|variable| variable.default.is_none()) {
        return Some("AWS may void the whole statement when a variable has no value");
    }
    let name = test.key()?;
    let key = keys.get(name);
    let is_plain = test.set_operator.is_none() && Type::of(test).is_some();
    // The conditions of a role may seem to contradict each other, or its Denies to cover every
    // case, only because a key was taken for the wrong type or for a single value.
    let is_understood = match Type::of(test) {
        None => key.tested_by_reference,
        Some(Type::Text) if STRING_KEYS.iter().any(|start| name.starts_with(start)) => true,
        Some(_) => key.typed_by_reference,
    };
    Some(if !is_understood {
        UNKNOWN_KEY
    } else if is_plain && (key.holds_set || SET_KEYS.contains(&name)) {
        "AWS does not define an operator without ForAllValues or ForAnyValue on a set"
    } else if test.set_operator == Some(SetOperator::ForAnyValue) && test.if_absent {
        "AWS does not define ForAnyValue together with IfExists"
    } else if any_entry(|entry| entry.form == Form::Bool && entry.glob.has_holes()) {
        "AWS may not replace a variable under Bool"
    } else if any_entry(|entry| entry.form == Form::Arn && entry.is_short() && !is_variable(entry))
    {
        "AWS does not say how an ARN of fewer than six fields is matched"
    } else if any_entry(|entry| entry.text.is_empty()) && (!in_allow || !is_plain || test.negated) {
        "AWS may take the empty string for no value"
    } else {
        return None;
    })
}

/// A whole ARN in one variable, such as `${aws:PrincipalArn}`.
fn is_variable(entry: &Pattern) -> bool {
    let inside = entry
        .text
        .strip_prefix("${")
        .and_then(|rest| rest.strip_suffix('}'));
    entry.glob.has_holes() && inside.is_some_and(|inside| !inside.contains(['}', ',']))
}
