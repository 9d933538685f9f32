//! Reads an AdmissionReview, parsing its objects only once they are known to be within limits.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::{
    kinds,
    kinds::OBJECT_LIMIT,
    model::{self, FieldPath, Finding, GroupKind, Review, Rule, unparsed::UnparsedObject},
};

const DEEPEST: usize = 64;

pub struct Request {
    /// Its `object` is null if it could not be read.
    pub review: Review,
    /// Why the object could not be read.
    pub problem: Option<Finding>,
    /// Whether to admit it unjudged, as when a finalizer is removed.
    pub changes_nothing_judged: bool,
}

/// Fails only if this is no AdmissionReview.
pub fn read(body: &[u8]) -> serde_json::Result<Request> {
    let request = split(body)?;
    // An object that was stored before a limit existed must still be able to be deleted.
    let is_unchanged = match (&request.object, &request.old_object) {
        (Ok(new), Some(Ok(old))) => judged_parts(new) == judged_parts(old),
        _ => false,
    };
    // Each value takes at least a byte.
    let may_be_too_large = body.len() > OBJECT_LIMIT.values;
    let parse = |object: &UnparsedObject| parse(object, may_be_too_large);
    let mut problem = None;
    let parse_new = |new: serde_json::Result<UnparsedObject>| {
        new.map_err(unreadable)
            .and_then(|new| parse(&new))
            .unwrap_or_else(|found| {
                problem = Some(found);
                Value::Null
            })
    };
    // An edit may repair an object that is past a limit, and is then judged as if the object had had
    // no spec.
    let parse_old = |mut old: UnparsedObject| {
        parse(&old).ok().or_else(|| {
            old.body.0.remove("spec");
            parse(&old).ok()
        })
    };
    let review = request.map(parse_new, |old| {
        old.ok().and_then(parse_old).unwrap_or_default()
    });
    let kind = kinds::find(GroupKind::new(&review.kind.group, &review.kind.kind));
    let judged_label = kind.and_then(|kind| kind.webhook?.judged_label);
    let changes_nothing_judged = match problem {
        None => review.changes_nothing_judged(judged_label),
        Some(_) => is_unchanged,
    };
    Ok(Request {
        review,
        problem,
        changes_nothing_judged,
    })
}

/// The review, with each object split into its fields.
fn split(body: &[u8]) -> serde_json::Result<Review<serde_json::Result<UnparsedObject<'_>>>> {
    #[derive(Deserialize)]
    #[serde(bound = "Object: Deserialize<'de>")]
    struct Envelope<Object> {
        request: Review<Option<Object>>,
    }
    // Text is read faster than bytes, in which each string has to be checked by itself.
    let body = str::from_utf8(body).map_err(serde::de::Error::custom)?;
    if let Ok(Envelope::<UnparsedObject> { request }) = serde_json::from_str(body) {
        let or_empty = |object: Option<_>| Ok(object.unwrap_or_default());
        return Ok(request.map(or_empty, or_empty));
    }
    // A second pass tells a broken object, which is refused, from a broken review.
    let Envelope::<&RawValue> { request } = serde_json::from_str(body)?;
    let split = |object: Option<_>| UnparsedObject::from_json(object.map_or("{}", RawValue::get));
    Ok(request.map(split, split))
}

/// The API server writes equal values as equal text.
fn judged_parts<'a>(object: &UnparsedObject<'a>) -> [Option<&'a str>; 3] {
    [
        object.body.json("spec"),
        object.metadata.json("annotations"),
        object.metadata.json("labels"),
    ]
}

fn parse(object: &UnparsedObject, may_be_too_large: bool) -> Result<Value, Finding> {
    if may_be_too_large {
        OBJECT_LIMIT.check(object.size(), &FieldPath::default())?;
    }
    let too_deep = || {
        refusal(format!(
            "the object is nested more than {DEEPEST} levels deep"
        ))
    };
    match object.parse().map(Value::Object) {
        Ok(object) if deeper_than(&object, DEEPEST) => Err(too_deep()),
        Ok(object) => Ok(object),
        // serde_json has a depth limit of its own, and exposes no code for that error.
        Err(error) if error.to_string().starts_with("recursion limit") => Err(too_deep()),
        Err(error) => Err(unreadable(error)),
    }
}

fn unreadable(error: serde_json::Error) -> Finding {
    refusal(format!("the object cannot be read: {error}"))
}

pub fn refusal(why: String) -> Finding {
    let why = model::shortened(&why, 1000);
    Finding::refusal(Rule::Request, FieldPath::default(), why)
}

fn deeper_than(value: &Value, levels: usize) -> bool {
    match (value, levels.checked_sub(1)) {
        (Value::Array(_) | Value::Object(_), None) => true,
        (Value::Array(items), Some(left)) => items.iter().any(|item| deeper_than(item, left)),
        (Value::Object(fields), Some(left)) => fields.values().any(|item| deeper_than(item, left)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn update(old: &Value, new: &Value) -> Request {
        let kind = json!({"group": "g", "version": "v", "kind": "K"});
        let request = json!({"uid": "1", "operation": "UPDATE", "kind": kind, "object": new, "oldObject": old});
        read(json!({"request": request}).to_string().as_bytes()).unwrap()
    }

    fn oversized(finalizers: &[&str]) -> Value {
        json!({"metadata": {"finalizers": finalizers}, "spec": vec![0; 10_000], "status": {"a": 1}})
    }

    #[test]
    fn an_oversized_object_can_lose_its_finalizer_but_not_change() {
        let request = update(&oversized(&["a"]), &oversized(&[]));
        assert!(request.changes_nothing_judged);

        let mut changed = oversized(&["a"]);
        changed["spec"][0] = 1.into();
        let request = update(&oversized(&["a"]), &changed);
        assert!(!request.changes_nothing_judged && request.review.object.is_null());
        assert_eq!(request.problem.unwrap().rule, Rule::TooLarge);
    }

    #[test]
    fn an_oversized_object_can_be_repaired_and_keeps_its_status() {
        let request = update(&oversized(&[]), &json!({"spec": [0]}));
        assert!(request.problem.is_none() && !request.changes_nothing_judged);
        assert_eq!(request.review.old_object.unwrap()["status"]["a"], 1);
    }

    #[test]
    fn an_object_that_cannot_be_split_is_refused_and_can_be_repaired() {
        let (broken, sound) = (json!({"metadata": 7}), json!({"metadata": {}, "spec": 1}));
        let problem = update(&sound, &broken).problem.unwrap();
        assert!(problem.message.starts_with("the object cannot be read"));
        let repair = update(&broken, &sound);
        assert!(repair.problem.is_none() && !repair.changes_nothing_judged);
        assert_eq!(repair.review.object, sound);
    }

    #[test]
    fn a_blank_annotation_is_kept_for_the_judge() {
        let new = json!({"metadata": {"annotations": {"a": null}}, "spec": 1});
        assert_eq!(update(&json!({}), &new).review.object, new);
    }
}
