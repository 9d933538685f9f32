//! The names of condition operators, and what each means.

use anyhow::{Result, anyhow, bail};

use super::{
    pattern::Form,
    scalar::{Relation, Scale},
    statement::SetOperator,
};
use crate::model::nearest;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compares {
    Text(Form),
    Scalar(Scale, Relation),
    Presence,
}

#[derive(Clone, Copy, Debug)]
pub struct Operator {
    pub compares: Compares,
    pub negated: bool,
    pub set_operator: Option<SetOperator>,
    if_exists: bool,
}

/// Each operator's name, the name of its negation, and what both compare.
const OPERATORS: [(&str, Option<&str>, Compares); 19] = {
    use Compares::*;
    use Relation::*;
    use Scale::*;
    [
        ("StringEquals", Some("StringNotEquals"), Text(Form::Exact)),
        ("StringLike", Some("StringNotLike"), Text(Form::Like)),
        (
            "StringEqualsIgnoreCase",
            Some("StringNotEqualsIgnoreCase"),
            Text(Form::AnyCase),
        ),
        ("ArnEquals", Some("ArnNotEquals"), Text(Form::Arn)),
        ("ArnLike", Some("ArnNotLike"), Text(Form::Arn)),
        ("Bool", None, Text(Form::Bool)),
        ("Null", None, Presence),
        ("IpAddress", Some("NotIpAddress"), Scalar(Address, Equal)),
        ("BinaryEquals", None, Scalar(Bytes, Equal)),
        (
            "NumericEquals",
            Some("NumericNotEquals"),
            Scalar(Number, Equal),
        ),
        ("NumericLessThan", None, Scalar(Number, Less)),
        ("NumericLessThanEquals", None, Scalar(Number, AtMost)),
        ("NumericGreaterThan", None, Scalar(Number, Greater)),
        ("NumericGreaterThanEquals", None, Scalar(Number, AtLeast)),
        ("DateEquals", Some("DateNotEquals"), Scalar(Date, Equal)),
        ("DateLessThan", None, Scalar(Date, Less)),
        ("DateLessThanEquals", None, Scalar(Date, AtMost)),
        ("DateGreaterThan", None, Scalar(Date, Greater)),
        ("DateGreaterThanEquals", None, Scalar(Date, AtLeast)),
    ]
};

impl Operator {
    pub fn parse(name: &str) -> Result<Self> {
        let (set_operator, rest) = match name.split_once(':') {
            None => (None, name),
            Some(("ForAllValues", rest)) => (Some(SetOperator::ForAllValues), rest),
            Some(("ForAnyValue", rest)) => (Some(SetOperator::ForAnyValue), rest),
            Some(_) => bail!("unknown set operator; use ForAllValues or ForAnyValue"),
        };
        let base = rest.strip_suffix("IfExists");
        let (if_exists, base) = (base.is_some(), base.unwrap_or(rest));
        let (positive, _, compares) = (OPERATORS.into_iter())
            .find(|(positive, negated, _)| *positive == base || *negated == Some(base))
            .ok_or_else(|| unknown(base))?;
        if compares == Compares::Presence && (if_exists || set_operator.is_some()) {
            bail!("\"Null\" takes neither IfExists nor a set operator");
        }
        Ok(Self {
            compares,
            negated: positive != base,
            set_operator,
            if_exists,
        })
    }

    pub fn if_absent(self) -> bool {
        self.if_exists
            || match self.set_operator {
                Some(operator) => operator == SetOperator::ForAllValues,
                None => self.negated,
            }
    }
}

/// The operator that passes just the values that this one fails. Neither has a prefix or a suffix.
pub fn negation(name: &str) -> Option<&'static str> {
    OPERATORS.into_iter().find_map(|(positive, negated, _)| {
        let negated = negated?;
        (name == positive)
            .then_some(negated)
            .or((name == negated).then_some(positive))
    })
}

fn unknown(name: &str) -> anyhow::Error {
    let names = OPERATORS.into_iter();
    let names = names.flat_map(|(positive, negated, _)| [Some(positive), negated]);
    match nearest(name, names.flatten()) {
        Some(known) => anyhow!("unknown condition operator; did you mean {known:?}?"),
        None => anyhow!("unknown condition operator; use one of IAM's, such as StringEquals"),
    }
}
