//! What Kyverno adds to a policy about Pods, so that it also covers their controllers.
//!
//! The rules are computed from the spec, because neither a file nor a policy that Kyverno has not
//! seen yet has a status.

use std::iter;

use serde_json::Value;

use super::{
    kinds::{KindSelector, Kinds},
    policy::{KyvernoRule, matched_kinds},
};
use crate::model::{Budget, at, items_at, text_at, texts_at};

pub const PREFIX: &str = "autogen-";
const ANNOTATION: &str = "pod-policies.kyverno.io/autogen-controllers";
const LONGEST_NAME: usize = 63;
const CRON_JOB: &str = "CronJob";
const CONTROLLERS: [&str; 6] = [
    "DaemonSet",
    "Deployment",
    "Job",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
];

/// Bounds what a long annotation can add to each rule.
const MOST_CUSTOM_CONTROLLERS: usize = 16;

/// The copies of a `kyverno.io` policy's rules, which are given in the order of its spec.
pub fn copies(policy: &Value, rules: &[KyvernoRule], budget: &Budget) -> Vec<KyvernoRule> {
    let written = items_at(policy, "spec.rules");
    // To Kyverno an empty annotation differs from a missing one, so `model::annotation` would not do.
    let annotation = at(policy, "metadata.annotations")
        .get(ANNOTATION)
        .and_then(Value::as_str)
        .unwrap_or("all");
    if annotation == "none" || !policy_is_copied(written) {
        return Vec::new();
    }
    let controllers = controllers(annotation);
    let cron_jobs = annotation.contains(CRON_JOB) || annotation.contains("all");
    let mut copies = Vec::new();
    for (written, rule) in written
        .iter()
        .zip(rules)
        .filter(|(written, _)| rule_is_copied(written))
    {
        let copy = |prefix: &str, kinds| {
            let mut name = format!("{prefix}{}", rule.name);
            name.truncate(name.floor_char_boundary(LONGEST_NAME));
            KyvernoRule {
                name,
                kinds,
                original: Some(rule.name.clone()),
                ..*rule
            }
        };
        if !controllers.is_empty() {
            let swap = |kinds: &[&str]| {
                if kinds.iter().any(|kind| is_pod(kind)) {
                    Kinds::parse(&controllers)
                } else {
                    Kinds::parse(kinds)
                }
            };
            copies.push(copy(PREFIX, matched_kinds(written, swap, budget)));
        }
        if cron_jobs {
            copies.push(copy("autogen-cronjob-", Kinds::parse([CRON_JOB])));
        }
    }
    copies
}

/// Kyverno keeps the kinds that it knows or, if it knows none, takes them all as custom ones.
fn controllers(annotation: &str) -> Vec<&str> {
    let listed = || {
        annotation
            .split(',')
            .filter(|kind| *kind != CRON_JOB && !kind.is_empty())
    };
    if listed().eq(["all"]) {
        return CONTROLLERS.into();
    }
    let known: Vec<_> = CONTROLLERS
        .into_iter()
        .filter(|known| listed().any(|kind| kind == *known))
        .collect();
    let custom = listed()
        .filter(|kind| kind.len() <= 253)
        .take(MOST_CUSTOM_CONTROLLERS);
    if known.is_empty() {
        custom.collect()
    } else {
        known
    }
}

fn policy_is_copied(rules: &[Value]) -> bool {
    let filters = || {
        rules.iter().flat_map(|rule| {
            resource_filters(rule, "match").chain(resource_filters(rule, "exclude"))
        })
    };
    let is_workload = |kind: &str| kind == "Pod" || kind == CRON_JOB || CONTROLLERS.contains(&kind);
    !rules.iter().any(generates_or_patches)
        && !filters().any(is_specific_to_pods)
        && filters().any(|filter| texts_at(filter, "kinds").any(is_workload))
}

fn rule_is_copied(rule: &Value) -> bool {
    let kinds = |block| resource_filters(rule, block).flat_map(|filter| texts_at(filter, "kinds"));
    !text_at(rule, "name").starts_with(PREFIX)
        && kinds("match").any(is_pod)
        && (kinds("exclude").next().is_none() || kinds("exclude").any(is_pod))
        && !is_set(rule, "validate.manifests")
}

/// Each `resources` under a rule's `match` or `exclude`.
fn resource_filters<'a>(rule: &'a Value, block: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    let block = at(rule, block);
    let filters = iter::once(block)
        .chain(items_at(block, "any"))
        .chain(items_at(block, "all"));
    filters.filter_map(|filter| filter.get("resources"))
}

fn generates_or_patches(rule: &Value) -> bool {
    let patches = |mutation: &Value| !text_at(mutation, "patchesJson6902").is_empty();
    !is_blank(at(rule, "generate"))
        || patches(at(rule, "mutate"))
        || items_at(rule, "mutate.foreach").iter().any(patches)
}

/// Whether a filter says something that would not carry over from a Pod to its controller.
fn is_specific_to_pods(filter: &Value) -> bool {
    !text_at(filter, "name").is_empty()
        || !items_at(filter, "names").is_empty()
        || is_set(filter, "selector")
        || is_set(filter, "annotations")
        || (items_at(filter, "kinds").len() > 1 && texts_at(filter, "kinds").any(is_pod))
}

fn is_pod(selector: &str) -> bool {
    KindSelector::parse(selector).kind == "Pod"
}

fn is_set(value: &Value, path: &str) -> bool {
    !at(value, path).is_null()
}

/// Go clients write an unused block as `generate: {clone: {}, cloneList: {}}`.
fn is_blank(block: &Value) -> bool {
    let is_zero = |value: &Value| {
        value.is_null()
            || value == false
            || value == ""
            || value.as_object().is_some_and(|v| v.is_empty())
    };
    block
        .as_object()
        .is_none_or(|fields| fields.values().all(is_zero))
}

/// The controllers that a ValidatingPolicy covers when it matches Pods and nothing else.
pub fn controller_resources(policy: &Value) -> Vec<KindSelector> {
    const CHOSEN: &str = "spec.autogen.podControllers.controllers";
    const RESOURCES: [(&str, &str); 6] = [
        ("apps", "daemonsets"),
        ("apps", "deployments"),
        ("apps", "replicasets"),
        ("apps", "statefulsets"),
        ("batch", "cronjobs"),
        ("batch", "jobs"),
    ];
    let constraints = at(policy, "spec.matchConstraints");
    let [rule] = items_at(constraints, "resourceRules") else {
        return Vec::new();
    };
    let labels = at(constraints, "objectSelector.matchLabels").as_object();
    let only_pods = texts_at(rule, "apiGroups").eq([""])
        && texts_at(rule, "apiVersions").eq(["v1"])
        && texts_at(rule, "resources").eq(["pods"])
        && items_at(rule, "resourceNames").is_empty()
        && items_at(constraints, "excludeResourceRules").is_empty()
        && items_at(constraints, "objectSelector.matchExpressions").is_empty()
        && labels.is_none_or(|labels| labels.is_empty());
    let chosen =
        |resource| !is_set(policy, CHOSEN) || texts_at(policy, CHOSEN).any(|name| name == resource);
    RESOURCES
        .into_iter()
        .filter(|(_, resource)| only_pods && chosen(*resource))
        .map(|(group, resource)| KindSelector::new([group, "v1", resource, ""]))
        .collect()
}
