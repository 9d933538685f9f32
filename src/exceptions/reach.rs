//! Where an exception can match, whatever namespaces, labels and RBAC exist later.
//!
//! Every step may overstate the reach and none may understate it, so "confined" is a proof.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::{
    cel,
    kyverno::{
        exception::{ClassicSpec, PolicyEntry},
        filter::{Filter, Match},
        glob::{is_glob, overlap},
        kinds::Kinds,
    },
    summary::{CelScope, condition_path},
};
use crate::model::{Budget, FieldPath, NAME_LABEL, shortened};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    /// It matches nothing at all.
    Nowhere,
    /// It matches only in its own namespace, or that Namespace object.
    Confined,
    /// The clause at this path lets it match elsewhere.
    Escapes(FieldPath, EscapeCause),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EscapeCause {
    EmptyMatch,
    NoNamespaces,
    /// A glob, another namespace's name, or the empty name of cluster-scoped resources.
    Names(String),
    /// A selector on labels that any namespace may come to have.
    LooseSelector,
    /// Kyverno ignores a namespace selector when the resource is itself a Namespace.
    SelectorSkipped,
    NoConditions,
    Unproved,
    /// Under this native policy the conditions are ORed, and one does not confine.
    EachConditionCounts(String),
    /// Under this native policy `images` and `allowedValues` hold everywhere.
    AllowanceShared(String),
}

impl EscapeCause {
    /// The name is shortened because it is cached. No real namespace has one this long.
    fn names(name: &str) -> Self {
        Self::Names(shortened(name, 256).into_owned())
    }
}

/// One list of globs that the namespace must fit, and where it is written.
struct Constraint<'a> {
    path: FieldPath,
    globs: Vec<&'a str>,
}

pub fn classic_reach(spec: &ClassicSpec, own: &str, budget: &Budget) -> Reach {
    let policies = policy_namespaces(&spec.exceptions);
    let Match { all, filters } = &spec.r#match;
    if filters.is_empty() {
        return match policies.and_then(|constraint| constraints_reach(&[&constraint], own, budget))
        {
            Some(Reach::Confined) => Reach::Confined,
            _ => Reach::Escapes(FieldPath::of("spec.match"), EscapeCause::EmptyMatch),
        };
    }
    let list = spec.r#match.path();
    let filters: Vec<_> = (0..)
        .map(|index| list.index(index).key("resources"))
        .zip(filters)
        .collect();
    let mut reach = Reach::Nowhere;
    for together in filters.chunks(if *all { filters.len() } else { 1 }) {
        match filters_reach(together, policies.as_ref(), own, budget) {
            Reach::Nowhere => {}
            Reach::Confined => reach = Reach::Confined,
            escape => return escape,
        }
    }
    reach
}

/// A Policy applies only in its namespace, so a list of nothing but Policies is itself a constraint.
fn policy_namespaces(entries: &[PolicyEntry]) -> Option<Constraint<'_>> {
    let namespaces = entries
        .iter()
        .map(|entry| entry.namespaced().map(|(namespace, _)| namespace));
    let namespaces = namespaces
        .collect::<Option<BTreeSet<_>>>()
        .filter(|found| !found.is_empty())?;
    Some(Constraint {
        path: FieldPath::of("spec.exceptions"),
        globs: namespaces.into_iter().collect(),
    })
}

/// The reach of filters that must all hold.
fn filters_reach(
    filters: &[(FieldPath, &Filter)],
    policies: Option<&Constraint>,
    own: &str,
    budget: &Budget,
) -> Reach {
    if filters.iter().any(|(_, filter)| filter.is_empty()) {
        return Reach::Nowhere;
    }
    let (mut listed, mut selected, mut selector_path) = (Vec::new(), Vec::new(), None);
    for (path, Filter { resources, .. }) in filters {
        if !resources.namespaces.is_empty() {
            let globs = resources.namespaces.iter().map(String::as_str).collect();
            listed.push(Constraint {
                path: path.key("namespaces"),
                globs,
            });
        }
        if let Some(selector) = &resources.namespace_selector {
            let path = path.key("namespaceSelector");
            selected.extend(pinned_names(selector, &path, budget));
            selector_path.get_or_insert(path);
        }
    }
    let without_selectors: Vec<_> = listed.iter().chain(policies).collect();
    let with_selectors: Vec<_> = listed.iter().chain(&selected).chain(policies).collect();
    let Some(reach) = constraints_reach(&with_selectors, own, budget) else {
        let first = filters
            .first()
            .map(|(path, _)| path.clone())
            .unwrap_or_default();
        return match selector_path {
            Some(path) => Reach::Escapes(path, EscapeCause::LooseSelector),
            None => Reach::Escapes(first, EscapeCause::NoNamespaces),
        };
    };
    let may_be_namespace = |(_, filter): &(_, &Filter)| {
        Kinds::parse(&filter.resources.kinds).include_namespace(budget)
    };
    match (reach, selected.first()) {
        (escape @ Reach::Escapes(..), _) => escape,
        (_, Some(selector)) if filters.iter().all(may_be_namespace) => {
            match constraints_reach(&without_selectors, own, budget) {
                None | Some(Reach::Escapes(..)) => {
                    Reach::Escapes(selector.path.clone(), EscapeCause::SelectorSkipped)
                }
                Some(reach) => reach,
            }
        }
        (reach, _) => reach,
    }
}

/// What a selector requires of the one label that the API server ties to a namespace's name.
fn pinned_names<'a>(
    selector: &'a LabelSelector,
    path: &FieldPath,
    budget: &Budget,
) -> Vec<Constraint<'a>> {
    let mut constraints = Vec::new();
    if let Some(labels) = &selector.match_labels
        && let Some(name) = labels.get(NAME_LABEL)
        // Kyverno expands a glob key into a real one, which then overwrites the entry written out.
        && !labels.keys().any(|key| is_glob(key) && overlap(key, NAME_LABEL, budget))
    {
        constraints.push(Constraint {
            path: path.key("matchLabels"),
            globs: vec![name],
        });
    }
    for (index, requirement) in selector.match_expressions.iter().flatten().enumerate() {
        if requirement.key == NAME_LABEL && requirement.operator == "In" {
            let globs = requirement
                .values
                .iter()
                .flatten()
                .map(String::as_str)
                .collect();
            constraints.push(Constraint {
                path: path.key("matchExpressions").index(index),
                globs,
            });
        }
    }
    constraints
}

/// The reach of constraints that must all hold; `None` if there are none.
fn constraints_reach(constraints: &[&Constraint], own: &str, budget: &Budget) -> Option<Reach> {
    let fits_all = |name: &str| {
        constraints.iter().all(|constraint| {
            constraint
                .globs
                .iter()
                .any(|glob| overlap(glob, name, budget))
        })
    };
    // One constraint proves confinement if each of its globs is the exception's own namespace or is
    // ruled out by another constraint.
    let mut escape = None;
    for constraint in constraints {
        match constraint
            .globs
            .iter()
            .find(|glob| **glob != own && (budget.is_spent() || fits_all(glob)))
        {
            None if fits_all(own) => return Some(Reach::Confined),
            None => return Some(Reach::Nowhere),
            Some(glob) => {
                escape.get_or_insert((&constraint.path, *glob));
            }
        }
    }
    escape.map(|(path, glob)| Reach::Escapes(path.clone(), EscapeCause::names(glob)))
}

/// `native` is a policy it names that Kyverno turns into a native admission policy.
pub fn cel_reach(spec: &CelScope, own: &str, native: Option<&str>) -> Reach {
    let list = FieldPath::of("spec.matchConditions");
    let path = |index| condition_path(index, "expression");
    let constraints: Vec<_> = spec
        .conditions
        .iter()
        .map(|condition| condition.formula.namespaces(own))
        .collect();
    let Some(narrowest) = cel::narrowest(constraints.iter().cloned(), own) else {
        return match constraints.len() {
            0 => Reach::Escapes(list, EscapeCause::NoConditions),
            1 => Reach::Escapes(path(0), EscapeCause::Unproved),
            _ => Reach::Escapes(list, EscapeCause::Unproved),
        };
    };
    if let Some(other) = narrowest.iter().find(|name| **name != own) {
        let index = constraints
            .iter()
            .position(|constraint| constraint.as_ref() == Some(&narrowest));
        return Reach::Escapes(path(index.unwrap_or_default()), EscapeCause::names(other));
    }
    if let Some(policy) = native {
        let confines = |constraint: &Option<Vec<&str>>| {
            constraint
                .as_ref()
                .is_some_and(|names| names.iter().all(|name| *name == own))
        };
        if let Some(index) = constraints
            .iter()
            .position(|constraint| !confines(constraint))
        {
            return Reach::Escapes(path(index), EscapeCause::EachConditionCounts(policy.into()));
        }
        if let Some(field) = spec.allowance {
            return Reach::Escapes(
                FieldPath::of("spec").key(field),
                EscapeCause::AllowanceShared(policy.into()),
            );
        }
    }
    // A native policy ORs the conditions, so one that is never true does not rule out the rest.
    let is_never_true = |names: &Option<Vec<&str>>| names.as_ref().is_some_and(Vec::is_empty);
    let matches_nothing = match native {
        Some(_) => constraints.iter().all(is_never_true),
        None => constraints.iter().any(is_never_true),
    };
    if matches_nothing {
        Reach::Nowhere
    } else {
        Reach::Confined
    }
}
