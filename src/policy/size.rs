//! How large a document is to IAM, and how large IAM lets it be.

use serde_json::Value;

use super::statement::Kind;
use crate::model::{FieldPath, Finding, Rule};

/// For all of a role's inline policies together. It cannot be raised.
pub const MOST_INLINE_CHARACTERS: usize = 10_240;
/// An account's quota for a trust policy, until someone raises it.
pub const USUAL_TRUST_CHARACTERS: usize = 2_048;
/// The most that the quota can be raised to.
pub const MOST_TRUST_CHARACTERS: usize = 8_192;

/// The characters of a document without the white space between its tokens. Spaces inside strings
/// count, or a document of any length could pass for a small one.
pub fn size(document: &Value) -> usize {
    // A bracket or a comma comes before each member, and one bracket ends them.
    let marks = |members: usize| members.max(1) + 1;
    match document {
        Value::String(text) => string_size(text),
        Value::Array(items) => marks(items.len()) + items.iter().map(size).sum::<usize>(),
        Value::Object(fields) => {
            let field = |(name, value): (&String, _)| string_size(name) + 1 + size(value);
            marks(fields.len()) + fields.iter().map(field).sum::<usize>()
        }
        scalar => scalar.to_string().len(),
    }
}

/// With its quotes and escapes.
fn string_size(text: &str) -> usize {
    let is_plain = |byte| matches!(byte, b' '..=b'~') & (byte != b'"') & (byte != b'\\');
    // With no early exit, many bytes are tested at once.
    if text.bytes().fold(true, |all, byte| all & is_plain(byte)) {
        text.len() + 2
    } else {
        Value::from(text).to_string().chars().count()
    }
}

/// A refusal if no account could store the document, and a warning if only some could.
pub(super) fn check(document: &Value, kind: Kind, at: &FieldPath) -> Option<Finding> {
    let size = size(document);
    let over = |limit, rest| {
        format!("has {size} characters without white space, and IAM allows {limit}{rest}")
    };
    Some(match kind {
        Kind::Identity if size > MOST_INLINE_CHARACTERS => {
            let advice = "; merge statements, use wildcards or split the role";
            Finding::refusal(
                Rule::IamSize,
                at.clone(),
                over(MOST_INLINE_CHARACTERS, advice),
            )
        }
        Kind::Trust if size > MOST_TRUST_CHARACTERS => {
            let advice = " under the highest quota; merge statements or split the role";
            Finding::refusal(
                Rule::IamSize,
                at.clone(),
                over(MOST_TRUST_CHARACTERS, advice),
            )
        }
        Kind::Trust if size > USUAL_TRUST_CHARACTERS => {
            let proviso = " unless the account's quota was raised";
            Finding::warning(
                Rule::IamSize,
                at.clone(),
                over(USUAL_TRUST_CHARACTERS, proviso),
            )
        }
        _ => return None,
    })
}

#[cfg(test)]
#[test]
fn the_size_is_that_of_the_compact_text() {
    let texts = ["", "a b", "é\u{1f600}", "\"\\\n\u{1}\u{7f}"];
    let document =
        serde_json::json!({"k\"": texts, "b": [[], {}, null, true, -1.5], "c": {"d": 10}});
    assert_eq!(size(&document), document.to_string().chars().count());
}
