//! When an exception ends.

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde_json::Value;

use super::{kyverno::Group, quoted};
use crate::finding::{FieldPath, Finding};

pub const EXPIRES: &str = "portreeve.dev/expires";

#[derive(Debug, Default)]
pub struct Lifetime {
    /// The earlier of the annotation and Kyverno's `spec.expiresAt`.
    pub expiry: Option<Expiry>,
    pub unreadable: Vec<Finding>,
}

#[derive(Debug)]
pub struct Expiry {
    pub at: Timestamp,
    pub path: FieldPath,
}

impl Lifetime {
    pub fn of(group: Group, exception: &Value) -> Self {
        let annotation = exception
            .pointer("/metadata/annotations")
            .and_then(|all| all.get(EXPIRES));
        let field = exception
            .pointer("/spec/expiresAt")
            .filter(|_| group == Group::Cel);
        let mut lifetime = Self::default();
        for (written, path) in [
            (annotation, FieldPath::annotation(EXPIRES)),
            (field, FieldPath::of("spec.expiresAt")),
        ] {
            let Some(written) = written.filter(|written| !written.is_null()) else {
                continue;
            };
            match written.as_str().and_then(parse) {
                Some(at) if lifetime.end().is_some_and(|earlier| earlier <= at) => {}
                Some(at) => lifetime.expiry = Some(Expiry { at, path }),
                None => lifetime.unreadable.push(unreadable(written, path)),
            }
        }
        lifetime
    }

    pub fn end(&self) -> Option<Timestamp> {
        self.expiry.as_ref().map(|expiry| expiry.at)
    }

    pub fn ended(&self, now: Timestamp) -> Option<&Expiry> {
        self.expiry.as_ref().filter(|expiry| expiry.at <= now)
    }
}

/// A date stands for its first instant in UTC.
fn parse(text: &str) -> Option<Timestamp> {
    let text = text.trim();
    if text.len() != "YYYY-MM-DD".len() {
        return text.parse().ok();
    }
    let start = text.parse::<Date>().ok()?.to_zoned(TimeZone::UTC).ok()?;
    Some(start.timestamp())
}

fn unreadable(written: &Value, path: FieldPath) -> Finding {
    let written = written
        .as_str()
        .map_or_else(|| written.to_string(), str::to_owned);
    let message = format!(
        "{} is not a time, so it would never take effect; write a date (2031-05-17) or an RFC 3339 \
         time with its zone (2031-05-17T09:00:00Z)",
        quoted(&written)
    );
    Finding::refusal("exception-lifetime", path, message)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lifetime(annotation: &str, spec: Value) -> Lifetime {
        Lifetime::of(
            Group::Cel,
            &json!({"metadata": {"annotations": {EXPIRES: annotation}}, "spec": spec}),
        )
    }

    #[test]
    fn a_date_or_a_time_with_a_zone_is_an_expiry() {
        for (written, expected) in [
            ("2031-05-17", "2031-05-17T00:00:00Z"),
            ("2031-05-17T09:00:00+02:00\n", "2031-05-17T07:00:00Z"),
        ] {
            assert_eq!(
                lifetime(written, json!({})).end().unwrap().to_string(),
                expected
            );
        }
    }

    #[test]
    fn anything_else_is_reported() {
        for written in [
            "",
            "soon",
            "2031-02-30",
            "17/05/2031",
            "2031-05-17T09:00:00",
            "720h",
        ] {
            let lifetime = lifetime(written, json!({}));
            assert_eq!(
                (lifetime.end(), lifetime.unreadable.len()),
                (None, 1),
                "{written}"
            );
        }
    }

    #[test]
    fn the_earlier_of_the_two_fields_counts() {
        let spec = json!({"expiresAt": "2031-01-01T00:00:00Z"});
        let field = |annotation| lifetime(annotation, spec.clone()).expiry.unwrap().path;
        assert_eq!(field("2032-01-01"), FieldPath::of("spec.expiresAt"));
        assert_eq!(field("2030-01-01"), FieldPath::annotation(EXPIRES));
        assert_eq!(field("never"), FieldPath::of("spec.expiresAt"));
    }
}
