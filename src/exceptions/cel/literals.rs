//! Arguments whose value matters, because cel-go tries constants out while it compiles.

use std::sync::LazyLock;

use ::cel::common::ast::{Expr, IdedExpr, LiteralValue, operators};
use anyhow::{Context, anyhow, bail};
use regex::Regex;

use super::{
    does_not_compile, pattern,
    tree::{self, Call},
    types::{TYPE_NAMES, Type},
};
use crate::exceptions::quoted;

const CONVERSIONS: [&str; 8] = [
    "bool",
    "double",
    "duration",
    "dyn",
    "int",
    "string",
    "timestamp",
    "type",
];

/// Checks the arguments of a call whose types fit, and gives the size of its pattern, if any.
pub fn check(call: &Call) -> anyhow::Result<u64> {
    let require = |holds: bool, why: &'static str| if holds { Ok(0) } else { Err(anyhow!(why)) };
    match call.parts() {
        // Kubernetes validates the first argument as the pattern, even in this form.
        ("matches", [text, _]) if tree::literal(text).is_some() => {
            bail!("write text.matches(pattern) for a literal text")
        }
        (".matches" | "matches" | ".find" | ".findAll", [_, pattern, ..]) => regex(pattern),
        ("dyn" | "type", _) => Ok(0),
        (name, [value]) if CONVERSIONS.contains(&name) && may_be_constant(value) => {
            conversion(name, value).map(|()| 0)
        }
        ("quantity" | "isQuantity", [value]) => require(
            tree::text(value).is_none_or(is_quantity),
            "this is not a plain quantity; write one such as '500m' or '2Gi'",
        ),
        (operators::INDEX | operators::OPT_INDEX, [_, key]) => require(
            !may_be_constant(key) || is_key(key),
            "a constant index must be a plain string or int; write one",
        ),
        // Between two parts of an object these take quadratic time, which no cost limit interrupts.
        (".indexOf" | ".lastIndexOf", [_, sought, ..]) => require(
            tree::literal(sought).is_some(),
            "indexOf() may look only for a literal; write contains() or in",
        ),
        (name, lists) if name.starts_with("sets.") => require(
            lists.iter().any(|list| tree::elements(list).is_some()),
            "one of the two sets must be written out as a list; or write a.all(x, x in b)",
        ),
        _ => Ok(0),
    }
}

pub fn is_key(key: &IdedExpr) -> bool {
    matches!(
        tree::literal(key),
        Some(LiteralValue::String(_) | LiteralValue::Int(_) | LiteralValue::Boolean(_))
    )
}

/// Whether cel-go may work the value out before there is a request.
fn may_be_constant(expression: &IdedExpr) -> bool {
    match Call::from_expr(expression).as_ref().map(Call::parts) {
        Some((operators::IN, [_, list])) => may_be_constant(list),
        Some((name, [value])) if CONVERSIONS.contains(&name) => may_be_constant(value),
        Some(_) => false,
        None => {
            matches!(
                expression.expr,
                Expr::Literal(_) | Expr::List(_) | Expr::Map(_)
            ) || tree::name(expression).is_some_and(|name| TYPE_NAMES.contains(&name))
        }
    }
}

fn regex(argument: &IdedExpr) -> anyhow::Result<u64> {
    let text = tree::text(argument)
        .context("a pattern must be one string literal, so that it can be checked; write it out")?;
    pattern::size(text).map_err(|why| {
        does_not_compile(format!(
            "{} is not a usable regular expression: {why}",
            quoted(text)
        ))
    })
}

fn conversion(name: &str, value: &IdedExpr) -> anyhow::Result<()> {
    let Some(text) = tree::text(value) else {
        return match (name, tree::literal(value)) {
            ("string" | "bool" | "double", Some(_)) | ("int", Some(LiteralValue::Int(_))) => Ok(()),
            _ => Err(anyhow!(
                "{name}() of this constant cannot be shown to succeed; write the value itself"
            )),
        };
    };
    let (is_valid, example) = match name {
        "bool" => (text == "true" || text == "false", "true"),
        "int" => (text.parse::<i64>().is_ok(), "42"),
        "double" => (text.parse().is_ok_and(f64::is_finite), "1.5"),
        "duration" => (is_duration(text), "'36h' or '1h30m' (there are no days)"),
        "timestamp" => (is_timestamp(text), "'2031-01-31T00:00:00Z'"),
        _ => return Ok(()),
    };
    if is_valid {
        return Ok(());
    }
    Err(does_not_compile(format!(
        "{} is not a valid {name}; write one such as {example}",
        quoted(text)
    )))
}

fn fits(shape: &LazyLock<Result<Regex, regex::Error>>, text: &str) -> bool {
    shape.as_ref().is_ok_and(|shape| shape.is_match(text))
}

/// The digits and parts are limited, so that the duration stays within Go's 292 years.
fn is_duration(text: &str) -> bool {
    static SHAPE: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        let part = r"([0-9]{1,5}(\.[0-9]{1,9})?[hm]|[0-9]{1,9}(\.[0-9]{1,9})?[mun]?s)";
        Regex::new(&format!("^(0|-?{part}{{1,6}})$"))
    });
    fits(&SHAPE, text)
}

/// RFC 3339 as Go reads it: no leap second, no lower case, and an offset that keeps it in range.
fn is_timestamp(text: &str) -> bool {
    static SHAPE: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        let day = "[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}";
        let time = r"([01][0-9]|2[0-3])(:[0-5][0-9]){2}(\.[0-9]{1,9})?";
        Regex::new(&format!("^{day}T{time}(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])$"))
    });
    // The pattern cannot tell whether the day exists. On the last day of the year 9999, an offset or
    // a fraction could put the time out of range.
    let day = text.get(..10).unwrap_or_default();
    fits(&SHAPE, text)
        && day.parse::<jiff::civil::Date>().is_ok()
        && (day != "9999-12-31" || text.ends_with('Z') && !text.contains('.'))
}

/// An exponent is refused, because Kubernetes would expand it digit by digit.
fn is_quantity(text: &str) -> bool {
    static SHAPE: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new(r"^-?[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[numkMGTPE])?$"));
    fits(&SHAPE, text)
}

/// Checks `'%s of %d'.format([..])`, given the type of each value.
pub fn format(template: &str, values: &[Type]) -> anyhow::Result<()> {
    let (mut characters, mut values) = (template.chars(), values.iter());
    let wrong = || {
        Err(does_not_compile(format!(
            "{} does not fit its values; write one %s for each string, int or bool, or %d for an int",
            quoted(template)
        )))
    };
    while characters.any(|c| c == '%') {
        let clause = characters.next();
        if clause == Some('%') {
            continue;
        }
        match (clause, values.next()) {
            (Some('s'), Some(Type::String | Type::Bool))
            | (Some('s' | 'd'), Some(Type::Int | Type::Dyn)) => {}
            _ => return wrong(),
        }
    }
    if values.next().is_some() {
        return wrong();
    }
    Ok(())
}
