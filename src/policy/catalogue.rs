//! The names of AWS's actions. They improve examples and warnings, and never decide a verdict.

use std::sync::LazyLock;

/// One name a line, in order without regard to case. `scripts/update-actions` writes it.
const ACTIONS: &str = include_str!("actions.txt");

static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| {
    ACTIONS
        .lines()
        .filter(|line| !line.starts_with('#'))
        .collect()
});

/// The actions whose names start with this lower-case text.
pub fn starting_with(prefix: &str) -> &'static [&'static str] {
    let rest = at_or_after(prefix);
    let count =
        rest.partition_point(|name| lowercase_bytes(name).take(prefix.len()).eq(prefix.bytes()));
    rest.get(..count).unwrap_or_default()
}

/// AWS's own spelling of an action that exists.
pub fn spelling(action: &str) -> Option<&'static str> {
    let name = at_or_after(action).first().copied();
    name.filter(|name| name.eq_ignore_ascii_case(action))
}

pub fn services() -> impl Iterator<Item = &'static str> {
    let service = |name: &&'static str| name.split_once(':').map(|(service, _)| service);
    let groups = NAMES.chunk_by(move |a, b| service(a) == service(b));
    groups.filter_map(move |group| service(group.first()?))
}

/// The names that sort at or after the text.
fn at_or_after(text: &str) -> &'static [&'static str] {
    let start = NAMES.partition_point(|name| lowercase_bytes(name).lt(lowercase_bytes(text)));
    NAMES.get(start..).unwrap_or_default()
}

fn lowercase_bytes(text: &str) -> impl Iterator<Item = u8> {
    text.bytes().map(|byte| byte.to_ascii_lowercase())
}
