//! The limits on what teams write, and reading a stored object within them.

#[cfg(test)]
mod tests;

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::lifetime::TTL;
use crate::model::{
    FieldPath, Finding, Raw, Rule, at, items_at,
    limits::{Limit, Size},
    unparsed::size_of_parsed,
};

pub const EXCEPTION: Limit = Limit {
    what: "an exception's spec",
    bytes: 256 * 1024,
    values: 9_000,
    advice: "split the exception",
};
pub const TEAM_POLICY: Limit = Limit {
    what: "a Policy's spec",
    advice: "split the Policy",
    ..EXCEPTION
};

/// Together with the limit on the spec, this stays under what admission parses of any object.
const METADATA: Limit = Limit {
    what: "an exception's metadata",
    bytes: 512 * 1024,
    values: 900,
    advice: "remove labels, annotations, finalizers or owners",
};

/// The caches keep the policy names and annotation keys of each exception, so both have limits.
const POLICY_NAMES: Limit = Limit {
    what: "the names of an exception's policies",
    bytes: 64 * 1024,
    values: MOST_POLICIES,
    advice: "split the exception",
};
const ANNOTATION_KEYS: Limit = Limit {
    what: "the keys of an exception's annotations",
    bytes: 16 * 1024,
    values: 500,
    advice: "remove some",
};

const MOST_POLICIES: usize = 2_000;
const MOST_FILTERS: usize = 1_000;
const MOST_CONDITIONS: usize = 64;

/// Longer than any time, however it is written.
const LONGEST_TIME: usize = 256;

/// Checks an exception's size, before anything else reads it.
pub fn check(exception: &Value) -> Result<(), Finding> {
    let spec = at(exception, "spec");
    EXCEPTION.check(Size::of(spec), &FieldPath::of("spec"))?;
    for (list, path, most) in [
        ("exceptions", "spec.exceptions", MOST_POLICIES),
        ("policyRefs", "spec.policyRefs", MOST_POLICIES),
        ("match.any", "spec.match.any", MOST_FILTERS),
        ("match.all", "spec.match.all", MOST_FILTERS),
        ("matchConditions", "spec.matchConditions", MOST_CONDITIONS),
    ] {
        let count = items_at(spec, list).len();
        if count > most {
            let why = format!("has {count} items, past the limit of {most}; split the exception");
            let path = FieldPath::of(path);
            return Err(Finding::refusal(Rule::ExceptionLimit, path, why));
        }
    }
    for (list, path, field) in [
        ("exceptions", "spec.exceptions", "policyName"),
        ("policyRefs", "spec.policyRefs", "name"),
    ] {
        let entries = items_at(spec, list).iter();
        let names = entries.filter_map(|entry| entry.get(field)?.as_str());
        POLICY_NAMES.check(size_of_all(names), &FieldPath::of(path))?;
    }
    let annotations = at(exception, "metadata.annotations").as_object();
    let keys = annotations
        .into_iter()
        .flatten()
        .map(|(key, _)| key.as_str());
    ANNOTATION_KEYS.check(size_of_all(keys), &FieldPath::of("metadata.annotations"))?;
    let metadata = size_of_parsed(exception, &["spec", "status"]);
    METADATA.check(metadata, &FieldPath::of("metadata"))
}

fn size_of_all<'a>(texts: impl Iterator<Item = &'a str> + Clone) -> Size {
    Size {
        bytes: texts.clone().map(str::len).sum(),
        values: texts.count(),
    }
}

/// The parts of a stored exception or policy that decisions read.
///
/// Other labels, finalizers and owners are dropped and not counted. They can be edited without a
/// verdict, so counting them would let a team hide an exception's conditions from the others.
pub struct Trimmed {
    pub object: Value,
    /// Why the spec was not parsed. All that the object then has of it is `expiresAt`.
    pub spec_error: Option<Finding>,
}

impl Trimmed {
    pub fn from_raw(raw: &Raw, limit: Option<&Limit>) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Parts<'a> {
            api_version: Option<String>,
            kind: Option<String>,
            #[serde(borrow)]
            spec: Option<&'a RawValue>,
        }
        let (parts, spec) = match raw.parse::<Parts>() {
            Ok(parts) => {
                let spec = parse_spec(parts.spec.map_or("null", RawValue::get), limit);
                (parts, spec)
            }
            Err(problem) => (Parts::default(), Err(problem)),
        };
        let metadata = &raw.metadata;
        let ttl = metadata.labels.as_ref().and_then(|labels| labels.get(TTL));
        let spec_error = spec.as_ref().err().cloned();
        let spec = spec.unwrap_or_else(|_| json!({"expiresAt": parts.spec.and_then(expires_at)}));
        let metadata = json!({
            "namespace": metadata.namespace,
            "name": metadata.name,
            "creationTimestamp": metadata.creation_timestamp,
            "annotations": metadata.annotations,
            "labels": {TTL: ttl},
        });
        let fields = [
            ("apiVersion", parts.api_version.into()),
            ("kind", parts.kind.into()),
            ("metadata", metadata),
            ("spec", spec),
        ];
        Self {
            object: fields.into_iter().collect(),
            spec_error,
        }
    }
}

fn parse_spec(text: &str, limit: Option<&Limit>) -> Result<Value, Finding> {
    let path = FieldPath::of("spec");
    if let Some(limit) = limit {
        limit.check(Size::of_json(text), &path)?;
    }
    serde_json::from_str(text)
        .map_err(|error| Finding::refusal(Rule::Malformed, path, error.to_string()))
}

fn expires_at(spec: &RawValue) -> Option<Value> {
    #[derive(Deserialize)]
    struct Expiry<'a> {
        #[serde(borrow, rename = "expiresAt")]
        at: &'a RawValue,
    }
    let expiry: Expiry = serde_json::from_str(spec.get()).ok()?;
    let text = expiry.at.get();
    if text.len() > LONGEST_TIME {
        return None;
    }
    serde_json::from_str(text).ok()
}
