//! When an exception ends.

use std::{sync::LazyLock, time::Duration};

use jiff::{
    SignedDuration, Timestamp,
    civil::{Date, DateTime},
    tz::TimeZone,
};
use regex::Regex;
use serde_json::Value;

use super::{kyverno::Group, quoted};
use crate::model::{EXPIRY_FORMS, FieldPath, Finding, Rule, at, parse_expiry, text_at};

pub const EXPIRES: &str = "portreeve.dev/expires";
/// The label by which Kyverno's cleanup controller deletes an object, where it has the right to.
pub const TTL: &str = "cleanup.kyverno.io/ttl";

#[derive(Debug, Default)]
pub struct Lifetime {
    /// The earlier of the annotation and Kyverno's `spec.expiresAt`, which Portreeve always enforces.
    pub expiry: Option<Expiry>,
    /// When the label `TTL` runs out.
    pub ttl: Option<Expiry>,
    pub unreadable: Vec<Finding>,
}

#[derive(Debug)]
pub struct Expiry {
    pub at: Timestamp,
    pub path: FieldPath,
}

impl Lifetime {
    /// An exception that is not in a cluster yet is taken to be created `now`.
    pub fn from_object(group: Group, exception: &Value, now: Timestamp) -> Self {
        // `model::annotation` would hide an empty value, which has to be reported.
        let annotation = at(exception, "metadata.annotations").get(EXPIRES);
        let label = at(exception, "metadata.labels").get(TTL);
        let field = (group == Group::Cel).then(|| at(exception, "spec.expiresAt"));
        let mut lifetime = Self::default();
        for (written, path) in [
            (annotation, FieldPath::annotation(EXPIRES)),
            (field, FieldPath::of("spec.expiresAt")),
        ] {
            let Some(written) = written.filter(|written| !written.is_null()) else {
                continue;
            };
            match written.as_str().and_then(parse_expiry) {
                Some(at) if lifetime.end().is_some_and(|earlier| earlier <= at) => {}
                Some(at) => lifetime.expiry = Some(Expiry { at, path }),
                None => (lifetime.unreadable).push(unreadable(written, path, EXPIRY_FORMS)),
            }
        }
        if let Some(written) = label.filter(|written| !written.is_null()) {
            // The API server's clock may be a little ahead of ours.
            let start = created(exception).map_or(now, |created| created.min(now));
            let path = FieldPath::of("metadata.labels").key(TTL);
            match written.as_str().and_then(|ttl| parse_ttl(ttl, start)) {
                Some(at) => lifetime.ttl = Some(Expiry { at, path }),
                None => {
                    let forms = "a duration (24h, 7d), a date (2031-05-17) or a time in UTC \
                        (2031-05-17T090000Z)";
                    lifetime.unreadable.push(unreadable(written, path, forms));
                }
            }
        }
        lifetime
    }

    pub fn earliest(&self) -> Option<&Expiry> {
        let both = self.expiry.iter().chain(&self.ttl);
        both.min_by_key(|expiry| expiry.at)
    }

    pub fn end(&self) -> Option<Timestamp> {
        self.earliest().map(|expiry| expiry.at)
    }

    pub fn ended(&self, now: Timestamp) -> Option<&Expiry> {
        self.earliest().filter(|expiry| expiry.at <= now)
    }

    /// Whether it has the label, and nothing else ends it within `longest`.
    pub fn relies_on_ttl(&self, longest: SignedDuration, now: Timestamp) -> bool {
        let is_too_late = |expiry: &Expiry| now.duration_until(expiry.at) > longest;
        self.ttl.is_some() && self.expiry.as_ref().is_none_or(is_too_late)
    }
}

pub fn created(exception: &Value) -> Option<Timestamp> {
    text_at(exception, "metadata.creationTimestamp")
        .parse()
        .ok()
}

/// Kyverno counts a duration from the object's creation. A label's value cannot hold a colon.
fn parse_ttl(text: &str, created: Timestamp) -> Option<Timestamp> {
    if let Some(duration) = go_duration(text).or_else(|| duration_in_words(text)) {
        return created.checked_add(duration).ok();
    }
    let time = DateTime::strptime("%Y-%m-%dT%H%M%SZ", text)
        .or_else(|_| Date::strptime("%Y-%m-%d", text).map(DateTime::from));
    TimeZone::UTC.to_timestamp(time.ok()?).ok()
}

fn go_duration(text: &str) -> Option<Duration> {
    // This refuses a sign, and also the empty text, which kube reads as zero and Go refuses.
    if !text.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let duration: kube::core::Duration = text.parse().ok()?;
    Some(duration.into())
}

/// Whole numbers with the units that Kyverno adds to Go's, such as `1w2d` or `90minutes`.
fn duration_in_words(text: &str) -> Option<Duration> {
    static TERM: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new("([0-9]+)([a-z]+)"));
    let (text, mut total, mut read) = (text.to_ascii_lowercase(), Duration::ZERO, 0);
    for term in TERM.as_ref().ok()?.captures_iter(&text) {
        let (whole, [count, unit]) = term.extract();
        let is = |short: &[&str], word| short.contains(&unit) || unit.starts_with(word);
        let units = [
            (is(&["ns"], "nano"), Duration::from_nanos(1)),
            (is(&["us"], "micro"), Duration::from_micros(1)),
            (is(&["ms"], "milli"), Duration::from_millis(1)),
            (is(&["s"], "sec"), Duration::from_secs(1)),
            (is(&["m"], "min"), Duration::from_mins(1)),
            (is(&["h", "hr"], "hour"), Duration::from_hours(1)),
            (is(&["d"], "day"), Duration::from_hours(24)),
            (is(&["w", "wk"], "week"), Duration::from_hours(7 * 24)),
        ];
        let (_, length) = units.into_iter().find(|(matches, _)| *matches)?;
        total = total.checked_add(length.checked_mul(count.parse().ok()?)?)?;
        read += whole.len();
    }
    (read > 0 && read == text.len()).then_some(total)
}

fn unreadable(written: &Value, path: FieldPath, forms: &str) -> Finding {
    let written = written
        .as_str()
        .map_or_else(|| written.to_string(), str::to_owned);
    let message = format!(
        "{} is not a time, so it would never take effect; write {forms}",
        quoted(&written)
    );
    Finding::refusal(Rule::ExceptionLifetime, path, message)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lifetime(annotation: &str, spec: Value) -> Lifetime {
        Lifetime::from_object(
            Group::Cel,
            &json!({"metadata": {"annotations": {EXPIRES: annotation}}, "spec": spec}),
            Timestamp::UNIX_EPOCH,
        )
    }

    fn ttl(label: &str, created: Value) -> Lifetime {
        let metadata = json!({"creationTimestamp": created, "labels": {TTL: label}});
        let now = "2030-01-10T00:00:00Z".parse().unwrap();
        Lifetime::from_object(Group::Classic, &json!({"metadata": metadata}), now)
    }

    #[test]
    fn the_label_is_read_as_kyverno_reads_it() {
        for (label, expected) in [
            ("24h", "2030-01-02T00:00:00Z"),
            ("1.5h", "2030-01-01T01:30:00Z"),
            ("1w2d3h", "2030-01-10T03:00:00Z"),
            ("2Days", "2030-01-03T00:00:00Z"),
            ("90minutes", "2030-01-01T01:30:00Z"),
            ("1M", "2030-01-01T00:01:00Z"),
            ("0", "2030-01-01T00:00:00Z"),
            ("2031-05-17", "2031-05-17T00:00:00Z"),
            ("2031-05-17T093000Z", "2031-05-17T09:30:00Z"),
        ] {
            let end = ttl(label, json!("2030-01-01T00:00:00Z")).end();
            assert_eq!(end.unwrap().to_string(), expected, "{label}");
        }
        for created in [Value::Null, json!("2040-01-01T00:00:00Z")] {
            let end = ttl("1d", created).end().unwrap();
            assert_eq!(end.to_string(), "2030-01-11T00:00:00Z");
        }
    }

    #[test]
    fn any_other_label_is_reported() {
        let huge = format!("{}h", "9".repeat(30));
        for label in [
            "",
            "soon",
            "30",
            "1.5d",
            "1y",
            "1month",
            "1d2x",
            "-1h",
            &huge,
            "2031-02-30",
        ] {
            let lifetime = ttl(label, Value::Null);
            let found = (lifetime.end(), lifetime.unreadable.len());
            assert_eq!(found, (None, 1), "{label}");
        }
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
