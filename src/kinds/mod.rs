//! The registry of kinds. Admission routes, webhook configurations, CRDs with their RBAC, and what
//! `check` does with an object all follow from its entries.

mod files;
#[cfg(test)]
mod guardrail_tests;
mod judge;
mod misspelt;
mod registry;
mod schema;

use std::sync::Arc;

use futures::future::BoxFuture;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;

pub use self::{
    files::Purpose,
    judge::{InventoryJudges, OBJECT_LIMIT, is_misspelt, judge_alone, refusal_of_context},
    registry::KINDS,
};
use crate::{
    exceptions::Exceptions,
    iam_sync::Iam,
    model::{FieldPath, Finding, GroupKind, Review, Rule},
};

pub struct Kind {
    pub name: GroupKind<'static>,
    pub scope: Scope,
    pub context: Context,
    /// Only for a kind that Portreeve installs.
    pub crd: Option<Crd>,
    pub webhook: Option<&'static Webhook>,
    /// What can be said of an object with no other in sight.
    pub judge_alone: Option<fn(&Value) -> Vec<Finding>>,
    /// What depends on other objects, as a replica's caches hold them.
    pub admit: Option<Admit>,
    /// The same, as an inventory holds them.
    pub judge_in_inventory: Option<fn(&InventoryJudges, &Value) -> Vec<Finding>>,
}

type Admit = for<'a> fn(&'a LiveJudges, &'a mut Review) -> BoxFuture<'a, Vec<Finding>>;
type Definition = fn() -> CustomResourceDefinition;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Cluster,
    Namespace,
    /// Namespaced, but only the one named `default` in Portreeve's own namespace is read.
    OwnNamespace,
}

/// When other objects are judged under an object of the kind.
#[derive(Clone, Copy)]
pub enum Context {
    Never,
    Always,
    /// Only where the question is who holds which role.
    ForAccess,
    /// Only for the one object that passes this test.
    Singleton(fn(&Value) -> bool),
}

pub struct Crd {
    /// The part of an install that brings it.
    pub part: &'static str,
    pub definition: Definition,
    /// What Portreeve may do to its objects, beside writing their status.
    pub verbs: &'static [&'static str],
}

/// The writes that one admission route judges. Its groups are those of the kinds that name it.
pub struct Webhook {
    pub route: &'static str,
    /// The part of an install that brings it.
    pub part: &'static str,
    pub version: &'static str,
    pub resources: &'static [&'static str],
    /// A label whose change is judged, as one of the spec or the annotations is.
    pub judged_label: Option<&'static str>,
    pub mutate: Option<Mutation>,
}

/// A mutating webhook on the same writes.
#[derive(Clone, Copy)]
pub struct Mutation {
    pub patch: fn(&Value) -> Option<json_patch::Patch>,
    /// CEL that holds wherever there is a patch, which spares the API server the other calls.
    pub is_needed: &'static str,
}

/// The features of a replica that admit objects. Each is `None` if it is off.
#[derive(Clone)]
pub struct LiveJudges {
    pub iam: Option<Arc<Iam>>,
    pub exceptions: Option<Arc<Exceptions>>,
}

impl Kind {
    const fn new(name: GroupKind<'static>, scope: Scope, context: Context) -> Self {
        Self {
            name,
            scope,
            context,
            crd: None,
            webhook: None,
            judge_alone: None,
            admit: None,
            judge_in_inventory: None,
        }
    }

    pub fn is_served_by(&self, webhook: &Webhook) -> bool {
        self.webhook.is_some_and(|own| own.route == webhook.route)
    }
}

impl Webhook {
    pub fn groups(&self) -> Vec<&'static str> {
        let kinds = KINDS.iter().filter(|kind| kind.is_served_by(self));
        let mut groups: Vec<_> = kinds.map(|kind| kind.name.group).collect();
        groups.sort_unstable();
        groups.dedup();
        groups
    }
}

/// An entry for the kind `*` stands for all of its group.
pub fn find(name: GroupKind) -> Option<&'static Kind> {
    let any = GroupKind::new(name.group, "*");
    KINDS
        .iter()
        .find(|kind| kind.name == name || kind.name == any)
}

/// Each once.
pub fn webhooks() -> Vec<&'static Webhook> {
    let mut webhooks: Vec<_> = KINDS.iter().filter_map(|kind| kind.webhook).collect();
    webhooks.sort_by_key(|webhook| webhook.route);
    webhooks.dedup_by_key(|webhook| webhook.route);
    webhooks
}

fn feature_is_off(feature: &str) -> Vec<Finding> {
    let why = format!("the {feature} feature is off; add it to --features");
    vec![Finding::refusal(Rule::Request, FieldPath::default(), why)]
}
