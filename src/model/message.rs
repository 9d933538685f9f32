//! Users' text as it is shown in messages.

use std::{borrow::Cow, fmt::Display};

/// The candidate most like a misspelt name, if any is close enough to suggest.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let (name, allowed) = (name.to_lowercase(), (name.len() / 3).clamp(2, 8));
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= allowed)
        .map(|candidate| {
            (
                strsim::osa_distance(&name, &candidate.to_lowercase()),
                candidate,
            )
        })
        .filter(|(distance, _)| *distance <= allowed)
        .min()
        .map(|(_, candidate)| candidate)
}

/// Users' text with control characters escaped, so that it cannot forge a line or drive a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    // The marks that set the direction of text can reorder what follows them.
    let is_control =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_control) {
        return text.into();
    }
    let escape = |c: char| {
        if is_control(c) {
            c.escape_default().to_string()
        } else {
            c.to_string()
        }
    };
    text.chars().map(escape).collect::<String>().into()
}

/// The first `most` items, as in `a, b and 7 more`.
pub fn first_few(items: impl IntoIterator<Item = impl Display>, most: usize) -> String {
    let mut items = items.into_iter();
    let first = Vec::from_iter(items.by_ref().take(most).map(|it| it.to_string())).join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// Users' text, quoted and cut to a length that suits a message.
pub fn quoted(text: &str) -> String {
    format!("{:?}", shortened(text, 160))
}

/// The text cut to at most `bytes`, ending in `...` if anything was lost.
pub fn shortened(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let (kept, _) = text.split_at(text.floor_char_boundary(bytes.saturating_sub(3)));
    format!("{kept}...").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_on_one_line_and_within_its_size() {
        assert_eq!(printable("a\n\u{1b}[2J"), r"a\n\u{1b}[2J");
        assert_eq!(shortened("ééééé", 8), "éé...");
    }
}
