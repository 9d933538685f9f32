//! Numbers, dates, addresses and bytes: values that conditions compare by order, not as text.

use std::{
    net::IpAddr,
    ops::{Bound, RangeBounds},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use ipnet::IpNet;
use jiff::{Timestamp, civil::DateTime, tz::Offset};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scale {
    Number,
    Date,
    Address,
    Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Equal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Point {
    /// A number, or seconds since 1970, in units of 10^-18.
    Decimal(i128),
    Address(IpAddr),
    Bytes(Vec<u8>),
}

/// The values that one entry of a condition matches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span(Bound<Point>, Bound<Point>);

const PLACES: usize = 18;
const UNIT: i128 = 10_i128.pow(PLACES as u32);
const NANOSECOND: i128 = UNIT / 1_000_000_000;
const WHOLE_DIGITS: usize = 19;

impl Span {
    pub fn parse(text: &str, scale: Scale, relation: Relation) -> Option<Self> {
        use Bound::{Excluded, Included, Unbounded};
        if let (Scale::Address, Ok(network)) = (scale, text.parse::<IpNet>()) {
            let end = |address| Included(Point::Address(address));
            return Some(Self(end(network.network()), end(network.broadcast())));
        }
        let point = scale.read(text)?;
        // The last place is kept free, so that a value exists between any two constants.
        if matches!(point, Point::Decimal(units) if units % 10 != 0) {
            return None;
        }
        // Four digits could be a year or a count of seconds.
        if scale == Scale::Date && text.len() == 4 {
            return None;
        }
        Some(match relation {
            Relation::Equal => Self(Included(point.clone()), Included(point)),
            Relation::Less => Self(Unbounded, Excluded(point)),
            Relation::AtMost => Self(Unbounded, Included(point)),
            Relation::Greater => Self(Excluded(point), Unbounded),
            Relation::AtLeast => Self(Included(point), Unbounded),
        })
    }

    pub fn contains(&self, point: &Point) -> bool {
        (self.0.as_ref(), self.1.as_ref()).contains(point)
    }

    fn ends(&self) -> impl Iterator<Item = &Point> {
        [&self.0, &self.1].into_iter().filter_map(|end| match end {
            Bound::Included(point) | Bound::Excluded(point) => Some(point),
            Bound::Unbounded => None,
        })
    }
}

impl Scale {
    pub const ALL: [Self; 4] = [Self::Number, Self::Date, Self::Address, Self::Bytes];

    pub fn expectation(self) -> &'static str {
        match self {
            Self::Number => "a number of at most 19 digits before the point and 17 after",
            Self::Date => "a date such as 2027-01-31T12:00:00Z, or seconds since 1970",
            Self::Address => "an address or a range such as 203.0.113.0/24",
            Self::Bytes => "base64",
        }
    }

    pub fn read(self, text: &str) -> Option<Point> {
        match self {
            Self::Number => decimal(text).map(Point::Decimal),
            Self::Date => decimal(text).or_else(|| instant(text)).map(Point::Decimal),
            Self::Address => text.parse().ok().map(Point::Address),
            Self::Bytes => BASE64_STANDARD.decode(text).ok().map(Point::Bytes),
        }
    }

    pub fn write(self, point: &Point) -> String {
        match point {
            Point::Decimal(units) => {
                let is_instant = self == Self::Date && units % NANOSECOND == 0;
                let instant = is_instant.then(|| Timestamp::from_nanosecond(units / NANOSECOND));
                match instant {
                    Some(Ok(instant)) => instant.to_string(),
                    _ => write_decimal(*units),
                }
            }
            Point::Address(address) => address.to_string(),
            Point::Bytes(bytes) => BASE64_STANDARD.encode(bytes),
        }
    }

    /// A value from every stretch that the spans cut the scale into, the most natural first.
    pub fn samples<'a>(self, spans: impl Iterator<Item = &'a Span>) -> Vec<Point> {
        let mut ends: Vec<Point> = spans.flat_map(Span::ends).cloned().collect();
        ends.sort();
        ends.dedup();
        let following = ends.iter().skip(1).map(Some).chain([None]);
        let after_each = ends.iter().zip(following);
        let mut samples = ends.clone();
        samples.extend(after_each.filter_map(|(end, next)| just_after(end, next)));
        match (self, ends.first()) {
            (Self::Address, _) => samples
                .extend([IpAddr::from([0_u8; 4]), IpAddr::from([0_u8; 16])].map(Point::Address)),
            (Self::Bytes, _) => samples.push(Point::Bytes(vec![0])),
            (_, Some(Point::Decimal(least))) => samples.push(Point::Decimal(least - UNIT)),
            _ => samples.push(Point::Decimal(0)),
        }
        samples
    }
}

/// A value above `end`. If any lies between `end` and `next`, it is one of those.
fn just_after(end: &Point, next: Option<&Point>) -> Option<Point> {
    Some(match end {
        Point::Decimal(units) => {
            let whole = (units.div_euclid(UNIT) + 1) * UNIT;
            Point::Decimal(match next {
                Some(Point::Decimal(next)) if whole >= *next => units.midpoint(*next),
                _ => whole,
            })
        }
        Point::Address(IpAddr::V4(address)) => {
            Point::Address(address.to_bits().checked_add(1)?.to_be_bytes().into())
        }
        Point::Address(IpAddr::V6(address)) => {
            Point::Address(address.to_bits().checked_add(1)?.to_be_bytes().into())
        }
        Point::Bytes(bytes) => Point::Bytes([bytes.as_slice(), &[0]].concat()),
    })
}

fn decimal(text: &str) -> Option<i128> {
    let (sign, digits) = match text.strip_prefix('-') {
        Some(digits) => (-1, digits),
        None => (1, text),
    };
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let fraction = fraction.trim_end_matches('0');
    if whole.is_empty() || whole.len() > WHOLE_DIGITS || fraction.len() > PLACES {
        return None;
    }
    let mut digits = whole.chars().chain(fraction.chars());
    let value = digits.try_fold(0, |value, c| Some(value * 10 + i128::from(c.to_digit(10)?)))?;
    Some(sign * value * 10_i128.pow(u32::try_from(PLACES - fraction.len()).ok()?))
}

fn write_decimal(units: i128) -> String {
    let sign = if units < 0 { "-" } else { "" };
    let (whole, fraction) = (units.abs() / UNIT, units.abs() % UNIT);
    let text = format!("{sign}{whole}.{fraction:0PLACES$}");
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// An ISO 8601 date or time. One without an offset is in UTC.
fn instant(text: &str) -> Option<i128> {
    if text.contains('[') {
        return None;
    }
    let in_utc = || {
        Offset::UTC
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    };
    let instant = text.parse::<Timestamp>().ok().or_else(in_utc)?;
    Some(instant.as_nanosecond() * NANOSECOND)
}
