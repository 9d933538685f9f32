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
    let position = position(action)?;
    let ((service, _), types) = (NAMES.get(position)?.split_once(':')?, TYPES.get(position)?);
    (!types.is_empty()).then_some((service, types))
}

/// The actions whose names start with this lower-case text.
pub fn starting_with(prefix: &str) -> &'static [&'static str] {
    let rest = NAMES.get(first_from(prefix)..).unwrap_or_default();
    let has_prefix = |name: &&str| {
        let start = name.as_bytes().get(..prefix.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
    };
    rest.get(..rest.partition_point(has_prefix))
        .unwrap_or_default()
}

/// AWS's own spelling of an action that exists.
pub fn spelling(action: &str) -> Option<&'static str> {
    NAMES.get(position(action)?).copied()
}

pub fn services() -> impl Iterator<Item = &'static str> {
    let service = |name: &&'static str| name.split_once(':').map(|(service, _)| service);
    let groups = NAMES.chunk_by(move |a, b| service(a) == service(b));
    groups.filter_map(move |group| service(group.first()?))
}

fn position(action: &str) -> Option<usize> {
    let position = first_from(action);
    let name = NAMES.get(position)?;
    name.eq_ignore_ascii_case(action).then_some(position)
}

/// The position of the first name that does not sort before the text.
fn first_from(text: &str) -> usize {
    NAMES.partition_point(|name| {
        // Most bytes are equal as they are written, which is quicker to see.
        let mut pairs = name.bytes().zip(text.bytes());
        match pairs.find(|(a, b)| a != b && !a.eq_ignore_ascii_case(b)) {
            Some((a, b)) => a.to_ascii_lowercase() < b.to_ascii_lowercase(),
            None => name.len() < text.len(),
        }
    })
}
