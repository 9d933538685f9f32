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
    document.to_string().chars().count()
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
