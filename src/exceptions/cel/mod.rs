//! The conditions of a CEL exception: parsed, never run.

mod formula;
mod names;
#[cfg(test)]
mod tests;

use std::thread;

use ::cel::parser::Parser;

pub use self::formula::{Field, Formula, narrowest};
use crate::finding::shortened;

/// The most bytes of CEL in one exception, and the deepest nesting of an expression.
const MOST_BYTES: usize = 16 * 1024;
const DEEPEST: u16 = 64;
/// A negative number is ambiguous in CEL's grammar, and costs the parser ten times any other.
const MOST_SIGNS: usize = 512;

/// The parser recurses through a dozen large frames a level. Untouched stack costs nothing.
const PARSER_STACK: usize = 32 * 1024 * 1024;

#[derive(Debug)]
pub struct Condition {
    /// What the expression is known to require.
    pub formula: Formula,
    pub fault: Option<Fault>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    /// Kyverno could not compile it, or it is past a limit.
    Invalid(String),
    /// It uses a name that is not on our list of Kyverno's, which a later release may outgrow.
    UnknownName(String),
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
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(PARSER_STACK);
        let parse_all = || {
            expressions
                .iter()
                .map(|text| Condition::parse(text))
                .collect()
        };
        match parser
            .spawn_scoped(scope, parse_all)
            .map(|parser| parser.join())
        {
            Ok(Ok(conditions)) => conditions,
            Ok(Err(_)) => all_invalid("the CEL parser failed on these conditions; simplify them"),
            Err(error) => all_invalid(&format!(
                "the CEL parser could not start ({error}); try again"
            )),
        }
    })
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
        let parser = Parser::new()
            .enable_optional_syntax(true)
            .max_recursion_depth(DEEPEST);
        match parser.error_recovery_limit(1).parse(expression) {
            Ok(tree) => Self {
                formula: Formula::of(&tree.expr),
                fault: names::fault(&tree.expr),
            },
            Err(failure) => {
                let placed = failure.errors.iter().find(|error| error.pos.0 > 0);
                let why = match placed.or(failure.errors.first()) {
                    Some(error) if error.msg.contains("ecursion") || error.pos.0 == 0 => {
                        format!("is incomplete, or nests deeper than the limit of {DEEPEST}")
                    }
                    Some(error) => {
                        let (line, column) = error.pos;
                        let cause = error.msg.trim_start_matches("Syntax error: ");
                        format!(
                            "does not parse at line {line}, column {column} ({})",
                            shortened(cause, 100)
                        )
                    }
                    None => "does not parse".into(),
                };
                Self::invalid(format!("{why}; {BREAKS_THE_POLICY}"))
            }
        }
    }

    fn invalid(why: String) -> Self {
        Self {
            formula: Formula::Unknown,
            fault: Some(Fault::Invalid(why)),
        }
    }
}

const BREAKS_THE_POLICY: &str =
    "correct it, since an expression that Kyverno cannot compile disables the policy for everyone";
