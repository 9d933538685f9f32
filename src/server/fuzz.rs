//! The entry point for fuzzing the bodies that the webhooks are sent.

use serde_json::Value;

use super::{
    admission::{Answer, request},
    body::RequestBody,
    conversion,
};
use crate::{
    kinds,
    model::{GroupKind, at},
};

/// Panics if an object is judged as other than it was sent, or an edit of its spec goes unjudged.
pub fn exercise(bytes: &[u8]) {
    let body = RequestBody::from(bytes);
    assert!(body.namespace().len() <= 63 && body.uid().is_none_or(|uid| uid.len() <= 128));
    conversion::answer(bytes).ok();
    let Ok(request) = request::read(bytes) else {
        return;
    };
    let review = request.review;
    assert_eq!(request.problem.is_some(), review.object.is_null());

    if let (Ok(sent), None) = (serde_json::from_slice::<Value>(bytes), &request.problem) {
        let (new, old) = (at(&sent, "request.object"), at(&sent, "request.oldObject"));
        // The API server sends only objects, but serde also takes a list for a struct.
        if new.is_object() {
            for path in ["spec", "metadata.annotations", "metadata.labels"] {
                assert_eq!(at(&review.object, path), at(new, path));
            }
            let is_edit = at(&sent, "request.operation") == "UPDATE";
            if is_edit && request.changes_nothing_judged && !at(new, "spec").is_null() {
                assert_eq!(at(new, "spec"), at(old, "spec"));
            }
        }
    }

    let kind = kinds::find(GroupKind::new(&review.kind.group, &review.kind.kind));
    let judge = kind.and_then(|kind| kind.judge_alone);
    let mut findings = judge.map_or_else(Vec::new, |judge| judge(&review.object));
    findings.extend(request.problem);
    let answer = Answer::new(review.uid, &findings);
    assert_eq!(answer.allows(), !findings.iter().any(|it| it.refuses()));
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;

    #[test]
    fn a_damaged_review_is_judged_as_it_was_sent_or_refused() {
        let seed = include_str!("../../fuzz/seeds/review/update.json");
        let junk = ["", "{", "[", "\"", "\\u0061", "null", ",", "1e999", " "];
        let mut random = StdRng::seed_from_u64(1);
        let damaged = |_| {
            let (mut text, at) = (seed.to_owned(), random.random_range(0..seed.len()));
            text.replace_range(at..=at, junk.choose(&mut random).unwrap());
            exercise(text.as_bytes());
            request::read(text.as_bytes()).is_ok()
        };
        let read = (0..1000).map(damaged).filter(|is_read| *is_read).count();
        assert!((1..1000).contains(&read), "{read}");
    }
}
