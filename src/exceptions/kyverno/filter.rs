//! The `match` of a `kyverno.io` exception.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, de::IgnoredAny};

use super::kinds::Kinds;
use crate::model::{Budget, FieldPath};

#[derive(Debug, Deserialize)]
#[serde(try_from = "RawMatch")]
pub struct Match {
    /// Whether every filter must hold (`all`), or one is enough (`any`).
    pub all: bool,
    pub filters: Vec<Filter>,
}

#[derive(Deserialize)]
#[serde(expecting = "a map with any or all")]
struct RawMatch {
    any: Option<Vec<Filter>>,
    all: Option<Vec<Filter>>,
}

#[derive(Debug, thiserror::Error)]
#[error("has both any and all; keep one")]
pub struct BothAnyAndAll;

impl TryFrom<RawMatch> for Match {
    type Error = BothAnyAndAll;

    fn try_from(raw: RawMatch) -> Result<Self, Self::Error> {
        match (raw.any, raw.all) {
            (Some(_), Some(_)) => Err(BothAnyAndAll),
            (any, all) => Ok(Self {
                all: all.is_some(),
                filters: any.or(all).unwrap_or_default(),
            }),
        }
    }
}

impl Match {
    pub fn path(&self) -> FieldPath {
        FieldPath::of(if self.all {
            "spec.match.all"
        } else {
            "spec.match.any"
        })
    }

    pub fn kinds(&self, budget: &Budget) -> Kinds {
        let each = self
            .filters
            .iter()
            .map(|filter| Kinds::parse(&filter.resources.kinds));
        if self.all {
            Kinds::intersection(each, budget)
        } else {
            Kinds::union(each)
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(
    default,
    rename_all = "camelCase",
    expecting = "a map with resources or subjects"
)]
pub struct Filter {
    pub resources: Resources,
    subjects: Vec<IgnoredAny>,
    roles: Vec<String>,
    cluster_roles: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(
    default,
    rename_all = "camelCase",
    expecting = "a map with kinds, names or namespaces"
)]
pub struct Resources {
    pub kinds: Vec<String>,
    pub name: String,
    pub names: Vec<String>,
    pub namespaces: Vec<String>,
    pub annotations: BTreeMap<String, String>,
    pub selector: Option<LabelSelector>,
    pub namespace_selector: Option<LabelSelector>,
    pub operations: Vec<String>,
}

impl Filter {
    pub fn names_requesters(&self) -> bool {
        !(self.subjects.is_empty() && self.roles.is_empty() && self.cluster_roles.is_empty())
    }

    /// Kyverno matches nothing with an empty filter. `operations` alone makes it not empty, and
    /// since that field is otherwise ignored, such a filter matches everything.
    pub fn is_empty(&self) -> bool {
        let resources = &self.resources;
        let lists = [
            &resources.kinds,
            &resources.names,
            &resources.namespaces,
            &resources.operations,
        ];
        lists.iter().all(|list| list.is_empty())
            && resources.name.is_empty()
            && resources.annotations.is_empty()
            && resources.selector.is_none()
            && resources.namespace_selector.is_none()
            && !self.names_requesters()
    }
}

/// Whether each requirement has a known operator, and values exactly if that operator takes them.
pub fn is_well_formed(selector: &LabelSelector) -> bool {
    selector
        .match_expressions
        .iter()
        .flatten()
        .all(|requirement| {
            let has_values = requirement
                .values
                .as_ref()
                .is_some_and(|values| !values.is_empty());
            match requirement.operator.as_str() {
                "In" | "NotIn" => has_values,
                "Exists" | "DoesNotExist" => !has_values,
                _ => false,
            }
        })
}

pub const WELL_FORMED: &str = "use In or NotIn with values, or Exists or DoesNotExist without";
