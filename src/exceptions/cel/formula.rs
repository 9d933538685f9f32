//! The part of an expression that can be understood without running it.

use ::cel::common::ast::{IdedExpr, operators};

use super::tree::{self, Call};
use crate::model::NAME_LABEL;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Namespace,
    Kind,
    Name,
}

/// A simplified form of an expression. It is true whenever the expression is, and maybe more often.
#[derive(Debug, PartialEq, Eq)]
pub enum Formula {
    All(Vec<Formula>),
    Any(Vec<Formula>),
    OneOf(Field, Vec<String>),
    Unknown,
}

impl Formula {
    /// Follows only `&&`, `||` and `?:`, so it never enters a macro, where `object` may be rebound.
    pub(super) fn from_expr(expression: &IdedExpr) -> Self {
        let Some(call) = Call::from_expr(expression) else {
            return Self::Unknown;
        };
        let test = match call.parts() {
            (operators::LOGICAL_AND, [left, right]) => return Self::both(left, right),
            (operators::CONDITIONAL, [test, yes, no]) if tree::boolean(no) == Some(false) => {
                return Self::both(test, yes);
            }
            (operators::LOGICAL_OR, [left, right]) | (operators::CONDITIONAL, [_, left, right]) => {
                return Self::either(left, right);
            }
            (operators::EQUALS, [left, right]) => match constant(right) {
                Some(value) => Self::one_of(left, &[value]),
                None => constant(left).and_then(|value| Self::one_of(right, &[value])),
            },
            (operators::IN, [left, right]) => {
                tree::texts(right).and_then(|values| Self::one_of(left, &values))
            }
            _ => None,
        };
        test.unwrap_or(Self::Unknown)
    }

    fn both(left: &IdedExpr, right: &IdedExpr) -> Self {
        match (Self::from_expr(left), Self::from_expr(right)) {
            (Self::Unknown, known) | (known, Self::Unknown) => known,
            (left, right) => Self::All(vec![left, right]),
        }
    }

    fn either(left: &IdedExpr, right: &IdedExpr) -> Self {
        match (Self::from_expr(left), Self::from_expr(right)) {
            (Self::Unknown, _) | (_, Self::Unknown) => Self::Unknown,
            (left, right) => Self::Any(vec![left, right]),
        }
    }

    fn one_of(expression: &IdedExpr, values: &[&str]) -> Option<Self> {
        let mut fields = Vec::new();
        if !reads_only_fields(expression, values, &mut fields) {
            return None;
        }
        let field = *fields.first()?;
        let values = values.iter().map(|value| (*value).to_owned());
        (fields.iter().all(|other| *other == field)).then(|| Self::OneOf(field, values.collect()))
    }

    /// A set that holds every namespace in which it can be true, if one is known.
    pub fn namespaces(&self, own: &str) -> Option<Vec<&str>> {
        match self {
            Self::OneOf(Field::Namespace, values) => {
                Some(values.iter().map(String::as_str).collect())
            }
            Self::OneOf(..) | Self::Unknown => None,
            Self::All(parts) => narrowest(parts.iter().map(|part| part.namespaces(own)), own),
            Self::Any(parts) => {
                let each: Option<Vec<_>> = parts.iter().map(|part| part.namespaces(own)).collect();
                each.map(|each| each.concat())
            }
        }
    }
}

/// Each part of a conjunction may limit it to a set of namespaces. This picks the set that has the
/// fewest besides `own`.
pub fn narrowest<'a>(
    bounds: impl Iterator<Item = Option<Vec<&'a str>>>,
    own: &str,
) -> Option<Vec<&'a str>> {
    bounds
        .flatten()
        .min_by_key(|names| names.iter().filter(|name| **name != own).count())
}

/// Whether the expression can equal one of `values` only by being one of the fields, which it
/// gathers. A default among the values would match where the field is absent.
fn reads_only_fields(expression: &IdedExpr, values: &[&str], fields: &mut Vec<Field>) -> bool {
    if let Some(default) = tree::text(expression) {
        return !values.contains(&default);
    }
    if let Some(field) = field(expression) {
        fields.push(field);
        return true;
    }
    let Some(call) = Call::from_expr(expression) else {
        return false;
    };
    let sources = match call.parts() {
        (".orValue" | ".or", sources @ [_, _])
        | (".value" | "string" | "dyn", sources @ [_])
        | (operators::CONDITIONAL, [_, sources @ ..]) => sources,
        _ => return false,
    };
    sources
        .iter()
        .all(|source| reads_only_fields(source, values, fields))
}

fn field(expression: &IdedExpr) -> Option<Field> {
    let (start, path) = tree::path(expression);
    let variable = if is_an_object(start) {
        "object"
    } else {
        tree::name(start)?
    };
    match (variable, path.as_slice()) {
        ("object", ["metadata", "namespace"])
        | ("request", ["namespace"])
        | ("namespaceObject", ["metadata", "name"] | ["metadata", "labels", NAME_LABEL]) => {
            Some(Field::Namespace)
        }
        ("object", ["kind"]) | ("request", ["kind", "kind"]) => Some(Field::Kind),
        ("object", ["metadata", "name"]) | ("request", ["name"]) => Some(Field::Name),
        _ => None,
    }
}

/// `object`, `oldObject` or a choice between them.
fn is_an_object(expression: &IdedExpr) -> bool {
    match Call::from_expr(expression).as_ref().map(Call::parts) {
        Some((operators::CONDITIONAL, [_, yes, no])) => is_an_object(yes) && is_an_object(no),
        _ => matches!(tree::name(expression), Some("object" | "oldObject")),
    }
}

/// `'text'` or `optional.of('text')`.
fn constant(expression: &IdedExpr) -> Option<&str> {
    match Call::from_expr(expression).as_ref().map(Call::parts) {
        Some(("optional.of", [value])) => tree::text(value),
        _ => tree::text(expression),
    }
}
