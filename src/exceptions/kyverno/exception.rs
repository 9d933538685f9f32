//! A `PolicyException` of either API, reduced to what decisions need.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Group, filter::Match, namespace_or_default, schema};
use crate::{
    exceptions::{
        cel,
        lifetime::{self, Lifetime},
        limits,
        names::Names,
        summary::{Scope, Summary},
    },
    model::{self, FieldPath, Finding, at, items_at, text_at},
};

pub const KIND: &str = "PolicyException";
pub const PLURAL: &str = "policyexceptions";

/// The fields that a CEL policy reads as `exceptions.allowedImages` and `.allowedValues`.
const ALLOWANCES: [&str; 2] = ["images", "allowedValues"];

#[derive(Debug)]
pub struct Exception {
    pub summary: Arc<Summary>,
    pub unknown_fields: Vec<schema::UnknownField>,
    /// `None` if it cannot be read; the summary says why.
    pub spec: Option<Spec>,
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
    pub exceptions: Vec<PolicyEntry>,
    pub r#match: Match,
    pub background: Option<bool>,
    pub conditions: Option<IgnoredAny>,
    #[serde(default)]
    pub pod_security: Vec<IgnoredAny>,
}

#[derive(Debug, Deserialize)]
#[serde(
    rename_all = "camelCase",
    expecting = "a map with policyName and ruleNames"
)]
pub struct PolicyEntry {
    pub policy_name: String,
    pub rule_names: Vec<String>,
}

impl PolicyEntry {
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
    pub condition_names: Vec<String>,
    /// `images` or `allowedValues`, if one is set.
    pub allowance: Option<&'static str>,
    /// The first of their values that does not fit between single quotes in CEL.
    pub unquotable: Option<FieldPath>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a map with kind and name")]
pub struct PolicyRef {
    pub kind: String,
    pub name: String,
}

impl Exception {
    pub fn group_of(object: &Value) -> Option<Group> {
        Group::from_object(object).filter(|_| text_at(object, "kind") == KIND)
    }

    /// Reads the object if it is an exception.
    pub fn read(object: &Value, now: Timestamp) -> Option<Self> {
        let namespace = namespace_or_default(object);
        let group = Self::group_of(object)?;
        Some(Self::new(group, namespace, object, None, now))
    }

    /// `spec_error` is why the object lacks its spec, if that was too costly to parse.
    pub fn new(
        group: Group,
        namespace: &str,
        object: &Value,
        spec_error: Option<Finding>,
        now: Timestamp,
    ) -> Self {
        let mut unknown_fields = Vec::new();
        let within_limits = spec_error.map_or_else(|| limits::check(object), Err);
        let read = within_limits.and_then(|()| {
            let written = at(object, "spec");
            let (pruned, unknown) = schema::pruned(group, written);
            unknown_fields = unknown;
            Ok((Spec::read(group, &pruned)?, Fingerprint::from_spec(pruned)))
        });
        let mut summary = Summary {
            group,
            namespace: namespace.into(),
            name: text_at(object, "metadata.name").into(),
            created: lifetime::created(object),
            annotated: Names::default(),
            lifetime: Lifetime::from_object(group, object, now),
            fingerprint: None,
            policies: Names::default(),
            scope: match &read {
                Ok((spec, _)) => Ok(Scope::from_spec(spec, namespace)),
                Err(problem) => Err(problem.clone()),
            },
        };
        if let Ok((spec, fingerprint)) = &read {
            summary.annotated = annotated(object);
            summary.fingerprint = Some(*fingerprint);
            summary.policies = spec.policy_names();
        }
        Self {
            summary: summary.into(),
            unknown_fields,
            spec: read.ok().map(|(spec, _)| spec),
        }
    }
}

fn annotated(object: &Value) -> Names {
    let annotations = at(object, "metadata.annotations").as_object();
    annotations
        .into_iter()
        .flatten()
        .filter(|(_, value)| value.as_str().is_some_and(|text| !text.trim().is_empty()))
        .map(|(key, _)| key)
        .collect()
}

impl Spec {
    fn policy_names(&self) -> Names {
        match self {
            Self::Classic(spec) => spec.exceptions.iter().map(|it| &it.policy_name).collect(),
            Self::Cel(spec) => spec.policy_refs.iter().map(|it| &it.name).collect(),
        }
    }

    fn read(group: Group, spec: &Value) -> Result<Self, Finding> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", expecting = "a map with policyRefs")]
        struct RawCelSpec {
            policy_refs: Vec<PolicyRef>,
            #[serde(default)]
            match_conditions: Vec<Condition>,
        }
        #[derive(Deserialize)]
        #[serde(expecting = "a map with name and expression")]
        struct Condition {
            #[serde(default)]
            name: String,
            expression: String,
        }

        let path = FieldPath::of("spec");
        if group == Group::Classic {
            return model::parse(spec, &path).map(Self::Classic);
        }
        let written: RawCelSpec = model::parse(spec, &path)?;
        let expressions: Vec<_> = written
            .match_conditions
            .iter()
            .map(|c| &*c.expression)
            .collect();
        let is_set = |field: &&str| !items_at(spec, field).is_empty();
        Ok(Self::Cel(CelSpec {
            policy_refs: written.policy_refs,
            conditions: cel::read(&expressions),
            condition_names: (written.match_conditions.iter())
                .map(|condition| condition.name.clone())
                .collect(),
            allowance: ALLOWANCES.into_iter().find(is_set),
            unquotable: ALLOWANCES.into_iter().find_map(|field| {
                let is_unquotable = |value: &Value| {
                    let text = value.as_str().unwrap_or_default();
                    text.contains(['\'', '\\', '\n', '\r'])
                };
                let mut values = items_at(spec, field).iter();
                Some(path.key(field).index(values.position(is_unquotable)?))
            }),
        }))
    }
}

/// A hash of a spec that ignores the order of keys and the defaults of the schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn from_spec(mut spec: Value) -> Self {
        if let Value::Object(fields) = &mut spec {
            // The schema fills in this default, in the releases that have the field.
            fields.retain(|key, value| key != "reportResult" || value != "skip");
        }
        spec.sort_all_objects();
        Self(Sha256::digest(spec.to_string()).into())
    }
}
