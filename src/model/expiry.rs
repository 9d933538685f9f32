//! How users write the time at which something ends.

use jiff::{Timestamp, civil::Date, tz::TimeZone};

/// Completes "write ...".
pub const EXPIRY_FORMS: &str =
    "a date (2031-05-17) or an RFC 3339 time with its zone (2031-05-17T09:00:00Z)";

/// A date stands for its first instant in UTC.
pub fn parse_expiry(text: &str) -> Option<Timestamp> {
    let text = text.trim();
    if text.len() != "YYYY-MM-DD".len() {
        return text.parse().ok();
    }
    let start = text.parse::<Date>().ok()?.to_zoned(TimeZone::UTC).ok()?;
    Some(start.timestamp())
}
