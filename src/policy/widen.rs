//! Reads a role's policy as widely as AWS might, where AWS does not document what it does.
//!
//! A Deny with a doubtful constraint is left out, and an Allow's doubtful constraint is taken to
//! hold. A denied resource is only narrowed, as `segments` describes.

use std::sync::Arc;

use super::{
    ambiguity::Ambiguity,
    glob::Variable,
    keys::{Keys, Type},
    pattern::{Form, Pattern},
    statement::{Constraint, Policy, SetOperator, Statement},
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

/// A part of a statement that a proof may not rely on.
pub struct Doubt<'a> {
    pub statement: &'a Statement,
    /// `None` for an operator with no keys.
    constraint: Option<&'a Constraint>,
    pub ambiguity: Ambiguity,
}

impl Doubt<'_> {
    pub fn path(&self) -> FieldPath {
        match self.constraint {
            Some(constraint) => self.statement.path_of(constraint, None),
            None => self.statement.path_of_empty_operator().unwrap_or_default(),
        }
    }
}

/// The widened policy and what was doubted, or `None` if there is nothing to doubt.
pub fn widen<'a>(role: &'a Policy, reference: &Policy) -> Option<(Policy, Vec<Doubt<'a>>)> {
    widen_with(role, reference, Statement::colon_ambiguity)
}

/// Like `widen`, but with every wildcard in a resource taken to match colons.
pub fn widen_except_colons<'a>(
    role: &'a Policy,
    reference: &Policy,
) -> Option<(Policy, Vec<Doubt<'a>>)> {
    widen_with(role, reference, |_| None)
}

fn widen_with<'a>(
    role: &'a Policy,
    reference: &Policy,
    about_colons: fn(&Statement) -> Option<Ambiguity>,
) -> Option<(Policy, Vec<Doubt<'a>>)> {
    let keys = Keys::new(role, reference);
    let about_constraints = |statement: &'a Statement| {
        let keys = &keys;
        let constraints = statement.constraints().skip(1);
        let empty = statement
            .empty_operator
            .iter()
            .filter(|_| !statement.allows);
        constraints
            .filter_map(move |constraint| {
                Some((
                    Some(constraint),
                    find_ambiguity(constraint, statement.allows, keys)?,
                ))
            })
            .chain(empty.map(|_| (None, Ambiguity::EmptyOperator)))
    };
    let doubts_of = |statement: &'a Statement| {
        let colons =
            about_colons(statement).map(|ambiguity| (Some(&*statement.resource), ambiguity));
        let doubts = colons.into_iter().chain(about_constraints(statement));
        doubts.map(move |(constraint, ambiguity)| Doubt {
            statement,
            constraint,
            ambiguity,
        })
    };
    let doubts: Vec<_> = role.statements.iter().flat_map(doubts_of).collect();
    if doubts.is_empty() {
        return None;
    }
    let widened = role.statements.iter().filter_map(|statement| {
        if !statement.allows && about_constraints(statement).next().is_some() {
            return None;
        }
        let mut widened = statement.clone();
        widened
            .conditions
            .retain(|constraint| find_ambiguity(constraint, statement.allows, &keys).is_none());
        if find_ambiguity(&widened.resource, statement.allows, &keys).is_some() {
            widened.resource = Arc::new(Constraint::resource("*"));
        } else if about_colons(statement).is_some() {
            widened.resource = Arc::new(statement.resources_as_documented());
        }
        Some(widened)
    });
    Some((Policy::new(widened.collect()), doubts))
}

fn find_ambiguity(constraint: &Constraint, in_allow: bool, keys: &Keys) -> Option<Ambiguity> {
    let any_entry = |is: fn(&Pattern) -> bool| constraint.patterns().iter().any(is);
    let has_wild_default =
        |v: &Variable| v.default.as_ref().is_some_and(|d| d.contains(['*', '?']));
    let absence_matters = !in_allow && (constraint.negated || constraint.patterns().len() > 1);
    if constraint.variables().any(has_wild_default) {
        return Some(Ambiguity::WildcardInDefault);
    }
    if absence_matters
        && constraint
            .variables()
            .any(|variable| variable.default.is_none())
    {
        return Some(Ambiguity::VariableWithoutValue);
    }
    let name = constraint.key()?;
    let key = keys.get(name);
    let is_single_valued =
        constraint.set_operator.is_none() && Type::compared_by(constraint).is_some();
    // The conditions of a role may seem to contradict each other, or its Denies to cover every
    // case, only because a key was taken for the wrong type or for a single value.
    let is_understood = match Type::compared_by(constraint) {
        None => key.tested_by_reference,
        Some(Type::Text) if STRING_KEYS.iter().any(|start| name.starts_with(start)) => true,
        Some(_) => key.typed_by_reference,
    };
    Some(if !is_understood {
        Ambiguity::UnknownKeyType
    } else if is_single_valued && (key.holds_set || SET_KEYS.contains(&name)) {
        Ambiguity::SingleValueOperatorOnSet
    } else if constraint.set_operator == Some(SetOperator::ForAnyValue) && constraint.if_absent {
        Ambiguity::ForAnyValueIfExists
    } else if any_entry(|entry| entry.form == Form::Bool && entry.glob.has_holes()) {
        Ambiguity::VariableUnderBool
    } else if any_entry(|entry| entry.form == Form::Arn && entry.is_short() && !is_variable(entry))
    {
        Ambiguity::ShortArnInCondition
    } else if any_entry(|entry| entry.text.is_empty())
        && (!in_allow || !is_single_valued || constraint.negated)
    {
        Ambiguity::EmptyString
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
