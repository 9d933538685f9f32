//! A `PolicyException` of either API, reduced to what decisions need.

use std::collections::BTreeSet;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Group, filter::Match, items, schema, text};
use crate::{
    exceptions::{cel, lifetime::Lifetime},
    finding::{self, FieldPath, Finding},
};

pub const KIND: &str = "PolicyException";
pub const PLURAL: &str = "policyexceptions";

/// The most policies, filters or conditions that one exception may list.
const MOST_POLICIES: usize = 10_000;
const MOST_FILTERS: usize = 1_000;
const MOST_CONDITIONS: usize = 64;

#[derive(Debug)]
pub struct Exception {
    pub group: Group,
    pub namespace: String,
    pub name: String,
    /// The annotations that have a value.
    pub annotated: BTreeSet<String>,
    pub lifetime: Lifetime,
    pub fingerprint: Fingerprint,
    pub unknown_fields: Vec<schema::Unknown>,
    /// An exception that cannot be read still has a name and an expiry.
    pub spec: Result<Spec, Finding>,
}

#[derive(Debug)]
pub enum Spec {
    Classic(ClassicSpec),
    Cel(CelSpec),
}

#[derive(Debug, Deserialize)]
#[serde(
    rename_all = "camelCase",
    expecting = "a map with exceptions and match"
)]
pub struct ClassicSpec {
    pub exceptions: Vec<Entry>,
    pub r#match: Match,
    pub background: Option<bool>,
    #[serde(default)]
    pub pod_security: Vec<IgnoredAny>,
}

#[derive(Debug, Deserialize)]
#[serde(
    rename_all = "camelCase",
    expecting = "a map with policyName and ruleNames"
)]
pub struct Entry {
    pub policy_name: String,
    pub rule_names: Vec<String>,
}

impl Entry {
    /// The namespace and name, if this names a `Policy` rather than a `ClusterPolicy`.
    pub fn namespaced(&self) -> Option<(&str, &str)> {
        self.policy_name
            .split_once('/')
            .filter(|(namespace, _)| !namespace.is_empty())
    }
}

#[derive(Debug)]
pub struct CelSpec {
    pub policy_refs: Vec<PolicyRef>,
    pub conditions: Vec<cel::Condition>,
    /// `images` or `allowedValues`, if one is set.
    pub allowance: Option<&'static str>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a map with kind and name")]
pub struct PolicyRef {
    pub kind: String,
    pub name: String,
}

impl Exception {
    /// Reads the object if it is an exception.
    pub fn read(object: &Value) -> Option<Self> {
        let group = Group::of(object).filter(|_| text(object, "/kind") == KIND)?;
        Some(Self::of_group(group, object))
    }

    pub fn of_group(group: Group, object: &Value) -> Self {
        let (spec, unknown_fields) =
            schema::pruned(group, object.get("spec").unwrap_or(&Value::Null));
        let annotations = object
            .pointer("/metadata/annotations")
            .and_then(Value::as_object);
        let annotated = annotations.into_iter().flatten();
        let annotated =
            annotated.filter(|(_, value)| value.as_str().is_some_and(|v| !v.trim().is_empty()));
        Self {
            group,
            namespace: match text(object, "/metadata/namespace") {
                "" => "default".into(),
                namespace => namespace.into(),
            },
            name: text(object, "/metadata/name").into(),
            annotated: annotated.map(|(key, _)| key.clone()).collect(),
            lifetime: Lifetime::of(group, object),
            fingerprint: Fingerprint::of(&spec),
            unknown_fields,
            spec: Spec::read(group, &spec),
        }
    }

    pub fn policy_names(&self) -> Vec<&str> {
        match &self.spec {
            Ok(Spec::Classic(spec)) => spec
                .exceptions
                .iter()
                .map(|entry| &*entry.policy_name)
                .collect(),
            Ok(Spec::Cel(spec)) => spec
                .policy_refs
                .iter()
                .map(|policy| &*policy.name)
                .collect(),
            Err(_) => Vec::new(),
        }
    }

    pub fn policy_name_path(&self, index: usize) -> FieldPath {
        match self.group {
            Group::Classic => FieldPath::of("spec.exceptions")
                .index(index)
                .key("policyName"),
            Group::Cel => FieldPath::of("spec.policyRefs").index(index).key("name"),
        }
    }
}

impl Spec {
    fn read(group: Group, spec: &Value) -> Result<Self, Finding> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", expecting = "a map with policyRefs")]
        struct Written {
            policy_refs: Vec<PolicyRef>,
            #[serde(default)]
            match_conditions: Vec<Condition>,
        }
        #[derive(Deserialize)]
        #[serde(expecting = "a map with name and expression")]
        struct Condition {
            expression: String,
        }

        within_limits(spec)?;
        let at = FieldPath::of("spec");
        if group == Group::Classic {
            return finding::parse(spec, &at).map(Self::Classic);
        }
        let written: Written = finding::parse(spec, &at)?;
        let expressions: Vec<_> = written
            .match_conditions
            .iter()
            .map(|c| &*c.expression)
            .collect();
        let is_set = |field: &&str| !items(spec, &format!("/{field}")).is_empty();
        Ok(Self::Cel(CelSpec {
            policy_refs: written.policy_refs,
            conditions: cel::read(&expressions),
            allowance: ["images", "allowedValues"].into_iter().find(is_set),
        }))
    }
}

fn within_limits(spec: &Value) -> Result<(), Finding> {
    for (pointer, path, most) in [
        ("/exceptions", "spec.exceptions", MOST_POLICIES),
        ("/policyRefs", "spec.policyRefs", MOST_POLICIES),
        ("/match/any", "spec.match.any", MOST_FILTERS),
        ("/match/all", "spec.match.all", MOST_FILTERS),
        ("/matchConditions", "spec.matchConditions", MOST_CONDITIONS),
    ] {
        let count = items(spec, pointer).len();
        if count > most {
            let message =
                format!("has {count} items, past the limit of {most}; split the exception");
            return Err(Finding::refusal(
                "exception-limit",
                FieldPath::of(path),
                message,
            ));
        }
    }
    Ok(())
}

/// Equal for two specs that say the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(spec: &Value) -> Self {
        let mut spec = spec.clone();
        if let Value::Object(fields) = &mut spec {
            // The schema fills in this default, in the releases that have the field.
            fields.retain(|key, value| key != "reportResult" || value != "skip");
        }
        spec.sort_all_objects();
        Self(Sha256::digest(spec.to_string()).into())
    }
}
