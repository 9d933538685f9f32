//! The forms that AWS's ARNs take, with `*` for each part that varies.

use std::{
    collections::HashMap,
    sync::{LazyLock, OnceLock},
};

use super::pattern::{Form, Pattern};

/// `scripts/update-arn-formats` writes it.
const LINES: &str = include_str!("formats.txt");

/// In the order of their services.
static FORMATS: LazyLock<Vec<Format>> = LazyLock::new(|| {
    let lines = LINES.lines().filter(|line| !line.starts_with('#'));
    let mut formats: Vec<_> = lines.filter_map(Format::read).collect();
    formats.sort_by_key(|format| format.service);
    formats
});

static BY_SERVICE: LazyLock<HashMap<&str, &[Format]>> = LazyLock::new(|| {
    let groups = FORMATS.chunk_by(|a, b| a.service == b.service);
    let named = groups.filter_map(|group| Some((group.first()?.service, group)));
    named.filter(|(service, _)| *service != "*").collect()
});

pub struct Format {
    pub service: &'static str,
    pub region: &'static str,
    pub account: &'static str,
    pub name: &'static str,
    /// `SERVICE/TYPE` for each service whose actions take such a resource, with commas between.
    listed_types: &'static str,
    types: OnceLock<Box<[(&'static str, &'static str)]>>,
    pattern: OnceLock<Box<Pattern>>,
}

pub fn all() -> &'static [Format] {
    &FORMATS
}

pub fn services() -> impl Iterator<Item = &'static str> {
    BY_SERVICE.keys().copied()
}

/// There are none for a service that is unknown, or written with a wildcard.
pub fn for_service(service: &str) -> &'static [Format] {
    BY_SERVICE.get(service).copied().unwrap_or_default()
}

/// The formats that stand for a resource of any service.
pub fn of_any_service() -> impl Iterator<Item = &'static Format> {
    FORMATS.iter().take_while(|format| format.service == "*")
}

impl Format {
    fn read(line: &'static str) -> Option<Self> {
        let (arn, types) = line.split_once(' ')?;
        let mut fields = arn.splitn(4, ':');
        Some(Self {
            service: fields.next()?,
            region: fields.next()?,
            account: fields.next()?,
            name: fields.next()?,
            listed_types: types,
            types: OnceLock::new(),
            pattern: OnceLock::new(),
        })
    }

    /// The resource type that starts the name, such as `table/`. A bucket or a queue has none.
    pub fn head(&self) -> &'static str {
        self.name.split(['*']).next().unwrap_or_default()
    }

    /// Whether the name starts with this format's resource type.
    pub fn is_type_of(&self, name: &str) -> bool {
        !self.head().is_empty() && name.starts_with(self.head())
    }

    pub fn users(&self) -> impl Iterator<Item = &'static str> {
        self.types().map(|(service, _)| service)
    }

    /// Each service that takes it, with the name that the service gives the type.
    pub fn types(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let listed = self.listed_types.split(',');
        let read = || listed.filter_map(|it| it.split_once('/')).collect();
        self.types.get_or_init(read).iter().copied()
    }

    /// The names that one service gives the type.
    pub fn types_in(&self, service: &str) -> impl Iterator<Item = &'static str> {
        let own = self.types().filter(move |(user, _)| *user == service);
        own.map(|(_, name)| name)
    }

    /// Matches every ARN of this format, in any partition.
    pub fn pattern(&self) -> &Pattern {
        self.pattern.get_or_init(|| {
            let (service, region, account) = (self.service, self.region, self.account);
            let text = format!("arn:*:{service}:{region}:{account}:{}", self.name);
            Pattern::plain(&text, Form::Fields).into()
        })
    }
}

#[cfg(test)]
#[test]
fn every_line_is_read() {
    let lines = LINES.lines().filter(|line| !line.starts_with('#'));
    assert_eq!(lines.count(), all().len());
    let names: Vec<_> = for_service("secretsmanager")
        .iter()
        .map(|f| f.name)
        .collect();
    assert_eq!(names, ["secret:*"]);
}
