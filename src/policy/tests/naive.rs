//! Evaluates one request against a policy's JSON, as plainly as possible. It shares no code with
//! the analysis, so that each checks the other.

#![allow(
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::unwrap_used,
    reason = "only tests include it, and they give it valid policies"
)]

use std::{cmp::Ordering, net::IpAddr};

use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    Char(char),
    One,
    Many,
}

/// Whether the request, in the form of `policy --format json`, shows that the question fails.
pub fn refutes(within: bool, candidate: &Value, reference: &Value, request: &Value) -> bool {
    allows(candidate, request) && allows(reference, request) != within
}

pub fn allows(policy: &Value, request: &Value) -> bool {
    let reading = Reading {
        request,
        has_variables: policy["Version"] == "2012-10-17",
    };
    let applying = list(&policy["Statement"])
        .iter()
        .filter(|s| reading.applies(s));
    let effects: Vec<_> = applying.map(|statement| &statement["Effect"]).collect();
    !effects.is_empty() && effects.iter().all(|effect| *effect == "Allow")
}

struct Reading<'a> {
    request: &'a Value,
    has_variables: bool,
}

impl Reading<'_> {
    fn applies(&self, statement: &Value) -> bool {
        let action = text(&self.request["action"]).to_lowercase();
        let resource = text(&self.request["resource"]);
        let element = |name: &str, matches: &dyn Fn(&str) -> bool| match statement.get(name) {
            Some(entries) => list(entries).iter().any(|entry| matches(&text(entry))),
            None => !list(&statement[format!("Not{name}")])
                .iter()
                .any(|e| matches(&text(e))),
        };
        let mut operators = statement["Condition"].as_object().into_iter().flatten();
        element("Action", &|entry| {
            like(&pieces(&entry.to_lowercase(), true), &chars(&action))
        }) && element("Resource", &|entry| self.resource_matches(entry, &resource))
            && operators.all(|(operator, keys)| {
                let mut keys = keys.as_object().unwrap().iter();
                keys.all(|(key, listed)| self.condition(operator, key, list(listed)))
            })
    }

    fn resource_matches(&self, entry: &str, resource: &str) -> bool {
        self.substitute(entry, true).is_some_and(|mut pattern| {
            if entry.starts_with("arn:") && pattern.last() != Some(&Piece::Many) {
                complete(&mut pattern);
            }
            like(&pattern, &chars(resource))
        })
    }

    fn condition(&self, operator: &str, key: &str, listed: &[Value]) -> bool {
        let values = self.key(key).map(list).unwrap_or_default();
        if operator == "Null" {
            return listed
                .iter()
                .any(|entry| text(entry) == values.is_empty().to_string());
        }
        let (set, operator) = operator.split_once(':').unwrap_or(("", operator));
        if operator.ends_with("IfExists") && values.is_empty() {
            return true;
        }
        let negated = operator.contains("Not");
        let positive = operator.replace("IfExists", "").replace("Not", "");
        let passes = |value: &Value| {
            listed
                .iter()
                .any(|entry| self.compare(&positive, &text(value), &text(entry)))
                != negated
        };
        match (set, negated) {
            ("ForAllValues", _) | ("", true) => values.iter().all(passes),
            _ => values.iter().any(passes),
        }
    }

    fn compare(&self, operator: &str, value: &str, entry: &str) -> bool {
        let pattern = |wildcards| self.substitute(entry, wildcards);
        let small = |piece: &Piece| match piece {
            Piece::Char(c) => Piece::Char(c.to_lowercase().next().unwrap()),
            other => *other,
        };
        match operator {
            "StringEquals" | "Bool" | "BinaryEquals" => {
                pattern(false).is_some_and(|pattern| like(&pattern, &chars(value)))
            }
            "StringEqualsIgnoreCase" => pattern(false).is_some_and(|pattern| {
                like(
                    &pattern.iter().map(small).collect::<Vec<_>>(),
                    &chars(&value.to_lowercase()),
                )
            }),
            "StringLike" => pattern(true).is_some_and(|pattern| like(&pattern, &chars(value))),
            "ArnLike" | "ArnEquals" => pattern(true).is_some_and(|mut pattern| {
                complete(&mut pattern);
                let fields: Vec<_> = value.splitn(6, ':').collect();
                let patterns = pattern.splitn(6, |piece| *piece == Piece::Char(':'));
                fields.len() == 6
                    && patterns
                        .zip(fields)
                        .all(|(p, field)| like(p, &chars(field)))
            }),
            "IpAddress" => value
                .parse::<IpAddr>()
                .is_ok_and(|address| match entry.parse() {
                    Ok(range) => ipnet::IpNet::contains(&range, &address),
                    Err(_) => entry.parse() == Ok(address),
                }),
            _ => {
                let relation = operator.replace("Numeric", "").replace("Date", "");
                let read = if operator.starts_with("Date") {
                    seconds
                } else {
                    number
                };
                match read(value)
                    .partial_cmp(&read(entry))
                    .filter(|_| read(value).is_some())
                {
                    Some(Ordering::Less) => relation.starts_with("Less"),
                    Some(Ordering::Equal) => relation.ends_with("Equals"),
                    Some(Ordering::Greater) => relation.starts_with("Greater"),
                    None => false,
                }
            }
        }
    }

    /// `None` if a variable has no value.
    fn substitute(&self, entry: &str, wildcards: bool) -> Option<Vec<Piece>> {
        let Some((before, rest)) = entry.split_once("${").filter(|_| self.has_variables) else {
            return Some(pieces(entry, wildcards));
        };
        let (inside, after) = rest.split_once('}').unwrap();
        let (key, default) = match inside.split_once(',') {
            Some((key, default)) => (key, Some(default.trim().trim_matches('\''))),
            None => (inside, None),
        };
        let value = match key {
            "*" | "?" | "$" => key,
            _ => self.key(key).and_then(Value::as_str).or(default)?,
        };
        let after = self.substitute(after, wildcards)?;
        Some([pieces(before, wildcards), pieces(value, false), after].concat())
    }

    fn key(&self, name: &str) -> Option<&Value> {
        let mut context = self.request["context"].as_object()?.iter();
        context
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }
}

fn like(pattern: &[Piece], text: &[char]) -> bool {
    match (pattern.first(), text.first()) {
        (None, next) => next.is_none(),
        (Some(Piece::Many), _) => (0..=text.len()).any(|skip| like(&pattern[1..], &text[skip..])),
        (Some(_), None) => false,
        (Some(piece), Some(c)) => {
            [Piece::One, Piece::Char(*c)].contains(piece) && like(&pattern[1..], &text[1..])
        }
    }
}

fn complete(arn: &mut Vec<Piece>) {
    while arn
        .iter()
        .filter(|piece| **piece == Piece::Char(':'))
        .count()
        < 5
    {
        arn.extend([Piece::Char(':'), Piece::Many]);
    }
}

fn pieces(text: &str, wildcards: bool) -> Vec<Piece> {
    let piece = |c| match c {
        '*' if wildcards => Piece::Many,
        '?' if wildcards => Piece::One,
        _ => Piece::Char(c),
    };
    text.chars().map(piece).collect()
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok()
}

fn seconds(text: &str) -> Option<f64> {
    let instant = |text: &str| text.parse::<jiff::Timestamp>().ok();
    let instant = instant(text).or_else(|| instant(&format!("{text}T00:00:00Z")));
    number(text).or(instant.map(|instant| instant.as_duration().as_secs_f64()))
}

fn chars(text: &str) -> Vec<char> {
    text.chars().collect()
}

fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

fn list(value: &Value) -> &[Value] {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
}
