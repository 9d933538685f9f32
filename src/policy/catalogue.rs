//! AWS's actions, and the types of resource that each takes. The names only improve examples and
//! warnings. The types decide which requests a ceiling sets aside.

use std::sync::LazyLock;

/// One action a line, in order without regard to case. `scripts/update-actions` writes it.
const ACTIONS: &str = include_str!("actions.txt");

static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| lines().map(|(name, _)| name).collect());

/// In the order of `NAMES`.
static TYPES: LazyLock<Vec<&str>> = LazyLock::new(|| lines().map(|(_, types)| types).collect());

fn lines() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = ACTIONS.lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| line.split_once(' ').unwrap_or((line, "")))
}

/// The service of an action that exists, and its resource types with commas between. `None` if it
/// has none, and so is asked for on `*`.
pub fn resource_types(action: &str) -> Option<(&'static str, &'static str)> {
    let (service, _) = spelling(action)?.split_once(':')?;
    let types = TYPES.get(NAMES.len() - at_or_after(action).len())?;
    (!types.is_empty()).then_some((service, types))
}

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
