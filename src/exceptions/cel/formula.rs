//! The part of an expression that can be understood without running it.

use ::cel::common::ast::{CallExpr, Expr, LiteralValue, operators};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Namespace,
    Kind,
    Name,
}

/// True whenever its expression is.
#[derive(Debug, PartialEq, Eq)]
pub enum Formula {
    All(Vec<Formula>),
    Any(Vec<Formula>),
    OneOf(Field, Vec<String>),
    Unknown,
}

impl Formula {
    /// Follows only `&&` and `||`, so it never enters a macro, where `object` may be rebound.
    pub(super) fn of(expression: &Expr) -> Self {
        let Expr::Call(CallExpr {
            func_name,
            target: None,
            args,
        }) = expression
        else {
            return Self::Unknown;
        };
        let [left, right] = args.as_slice() else {
            return Self::Unknown;
        };
        let (left, right) = (&left.expr, &right.expr);
        let test = match func_name.as_str() {
            operators::LOGICAL_AND => return Self::All(vec![Self::of(left), Self::of(right)]),
            operators::LOGICAL_OR => return Self::Any(vec![Self::of(left), Self::of(right)]),
            operators::EQUALS => (field(left).zip(string(right)))
                .or_else(|| field(right).zip(string(left)))
                .map(|(field, value)| (field, vec![value])),
            operators::IN => field(left).zip(strings(right)),
            _ => None,
        };
        test.map_or(Self::Unknown, |(field, values)| Self::OneOf(field, values))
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

    /// Whether it can be true, given the fields whose value is known.
    pub fn may_hold<'a>(&self, known: &impl Fn(Field) -> Option<&'a str>) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.may_hold(known)),
            Self::Any(parts) => parts.iter().any(|part| part.may_hold(known)),
            Self::OneOf(field, values) => {
                known(*field).is_none_or(|actual| values.iter().any(|v| v == actual))
            }
            Self::Unknown => true,
        }
    }
}

/// Of several sets that each bound a conjunction, the one with the least outside `own`.
pub fn narrowest<'a>(
    bounds: impl Iterator<Item = Option<Vec<&'a str>>>,
    own: &str,
) -> Option<Vec<&'a str>> {
    bounds
        .flatten()
        .min_by_key(|names| names.iter().filter(|name| **name != own).count())
}

/// The parts of `a.b.c`, if the expression is nothing more than that.
pub(super) fn dotted(mut expression: &Expr) -> Option<Vec<&str>> {
    let mut parts = Vec::new();
    loop {
        match expression {
            Expr::Select(select) if !select.test => {
                parts.push(select.field.as_str());
                expression = &select.operand.expr;
            }
            Expr::Ident(root) => {
                parts.push(root.trim_start_matches('.'));
                parts.reverse();
                return Some(parts);
            }
            _ => return None,
        }
    }
}

fn field(expression: &Expr) -> Option<Field> {
    match dotted(expression)?[..] {
        ["object", "metadata", "namespace"]
        | ["request", "namespace"]
        | ["namespaceObject", "metadata", "name"] => Some(Field::Namespace),
        ["object", "kind"] | ["request", "kind", "kind"] => Some(Field::Kind),
        ["object", "metadata", "name"] | ["request", "name"] => Some(Field::Name),
        _ => None,
    }
}

fn string(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner().into()),
        _ => None,
    }
}

fn strings(expression: &Expr) -> Option<Vec<String>> {
    match expression {
        Expr::List(list) if list.optional_indices.is_empty() => list
            .elements
            .iter()
            .map(|element| string(&element.expr))
            .collect(),
        _ => None,
    }
}
