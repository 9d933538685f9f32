//! The same decisions from a set of objects, for `check` and `explain`.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound,
    ptr,
    sync::{Arc, OnceLock},
};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use rayon::prelude::*;
use serde_json::Value;

use super::{
    OwnKind,
    bypass::Bypass,
    guardrail::Guardrail,
    judge::{MOST_NEIGHBOURS, Place, Rules},
    kyverno::{
        Group,
        exception::Exception,
        policy::{Policy, PolicyKind},
    },
    lifetime,
    limits::{
        Trimmed, {self},
    },
    native::MatchConditions,
    workloads::{
        Reached, {self},
    },
};
use crate::{
    cluster::Source,
    model::{Finding, NamespaceInfo, Raw, items_at, text_at},
};

pub struct Offline<'a> {
    rules: Rules,
    namespaces: BTreeMap<String, NamespaceInfo>,
    /// Policies in name order, by their namespace.
    own_policies: HashMap<String, Vec<Arc<Policy>>>,
    exceptions: Vec<&'a Value>,
    /// The verdicts that depend on other exceptions, by the address of the input.
    in_turn: OnceLock<HashMap<usize, Vec<Finding>>>,
    now: Timestamp,
}

impl<'a> Offline<'a> {
    pub fn new(objects: &[&'a Value], now: Timestamp) -> Self {
        let (mut guardrails, mut bypasses, mut policies) = (Vec::new(), Vec::new(), Vec::new());
        let (mut namespaces, mut exceptions) = (BTreeMap::new(), Vec::new());
        let mut own_policies = HashMap::<_, Vec<Arc<Policy>>>::new();
        for &object in objects {
            match (
                OwnKind::of(object),
                Policy::read(object),
                text_at(object, "kind"),
            ) {
                (Some(OwnKind::Guardrail), ..) => guardrails.push(Guardrail::read(object).into()),
                (Some(OwnKind::Bypass), ..) => bypasses.push(Bypass::read(object).into()),
                (_, Some(policy), _) if policy.namespace.is_empty() => policies.push(policy.into()),
                (_, Some(policy), _) => own_policies
                    .entry(policy.namespace.clone())
                    .or_default()
                    .push(policy.into()),
                (.., "Namespace") if text_at(object, "apiVersion") == "v1" => {
                    namespaces.insert(
                        text_at(object, "metadata.name").to_owned(),
                        namespace(object),
                    );
                }
                _ => exceptions.extend(Exception::group_of(object).map(|_| object)),
            }
        }
        for policies in own_policies.values_mut() {
            policies.sort_by(|left, right| left.name.cmp(&right.name));
        }
        Self {
            rules: Rules::new(guardrails, bypasses, policies),
            namespaces,
            own_policies,
            exceptions,
            in_turn: OnceLock::new(),
            now,
        }
    }

    /// What to list from a live cluster for [`Self::reaching`], beside its Namespaces.
    pub fn sources() -> Vec<Source> {
        let exceptions = Group::ALL.map(Group::exception_source);
        let policies = [PolicyKind::VALIDATING, PolicyKind::MUTATING].map(PolicyKind::source);
        exceptions.into_iter().chain(policies).collect()
    }

    /// What [`Self::reaching`] reads of a stored exception, and why its spec is missing if it is.
    pub fn trimmed(exception: &Raw) -> (Value, Option<Finding>) {
        let Trimmed { object, unread } = Trimmed::of(exception, Some(&limits::EXCEPTION));
        (object, unread)
    }

    /// What admission would say of a PolicyException; `None` for any other kind.
    ///
    /// One of the inputs is judged after those before it, and any other object by itself.
    pub fn judge(&self, object: &Value) -> Option<Vec<Finding>> {
        Exception::group_of(object)?;
        if !self.names_a_native_policy(object) {
            return Some(self.verdict(&Exception::read(object, self.now)?, Vec::new()));
        }
        let in_turn = self.in_turn.get_or_init(|| self.judge_in_turn());
        in_turn.get(&address(object)).cloned().or_else(|| {
            let exception = Exception::read(object, self.now)?;
            let conflicts = MatchConditions::new(&self.rules).conflicts(&exception.summary);
            Some(self.verdict(&exception, conflicts))
        })
    }

    fn names_a_native_policy(&self, exception: &Value) -> bool {
        items_at(exception, "spec.policyRefs")
            .iter()
            .any(|reference| {
                let mut named = self.rules.policies_named(text_at(reference, "name")).iter();
                named.any(|policy| policy.native)
            })
    }

    /// Judges the exceptions of native policies as a cluster would get them: those that are stored
    /// already, oldest first, and then the rest in the order of the inputs.
    fn judge_in_turn(&self) -> HashMap<usize, Vec<Finding>> {
        let mut objects = self.exceptions.clone();
        objects.retain(|object| self.names_a_native_policy(object));
        objects.sort_by_cached_key(|object| lifetime::created(object).unwrap_or(Timestamp::MAX));
        let mut conditions = MatchConditions::new(&self.rules);
        let mut verdicts = HashMap::new();
        for object in objects {
            let Some(exception) = Exception::read(object, self.now) else {
                continue;
            };
            let summary = &exception.summary;
            let findings = self.verdict(&exception, conditions.conflicts(summary));
            if summary.created.is_some() || !findings.iter().any(Finding::refuses) {
                conditions.replace(summary);
            }
            verdicts.insert(address(object), findings);
        }
        verdicts
    }

    fn verdict(&self, read: &Exception, conflicts: Vec<Finding>) -> Vec<Finding> {
        let exception = &read.summary;
        let given = self.namespaces.get(&exception.namespace);
        let assumed = NamespaceInfo::named(&exception.namespace);
        // Inputs without a single policy are not a cluster without one.
        let policies_given = !(self.rules.policies().is_empty() && self.own_policies.is_empty());
        let own_policies = self
            .own_policies
            .get(&exception.namespace)
            .map_or(&[][..], Vec::as_slice);
        let place = Place {
            labels: &given.unwrap_or(&assumed).labels,
            policies: policies_given.then_some(own_policies),
            neighbours: &|prefix| {
                let from = (Bound::Included(prefix), Bound::Unbounded);
                let names = self.namespaces.range::<str, _>(from).map(|(name, _)| name);
                let near = names.take_while(|name| name.starts_with(prefix));
                near.take(MOST_NEIGHBOURS).cloned().collect()
            },
        };
        let mut findings = self.rules.judge(read, &place, conflicts, self.now);
        if given.is_none() {
            let mut guardrails = self.rules.guardrails.iter();
            findings.extend(guardrails.find_map(|it| it.unknown_namespace(&exception.namespace)));
        }
        findings
    }

    /// For each workload, the exceptions that may apply to it or its Pods, but no more than `most`.
    pub fn reaching(&self, workloads: &[&Value], most: usize) -> Vec<Reached> {
        let read = |object: &&Value| Exception::read(object, self.now);
        let exceptions = self.exceptions.par_iter().filter_map(read).collect();
        workloads::reached(workloads, &self.namespaces, exceptions, &self.rules, most)
    }
}

/// Tells inputs apart, even two that are equal or have no name.
fn address(object: &Value) -> usize {
    ptr::from_ref(object).addr()
}

fn namespace(object: &Value) -> NamespaceInfo {
    let labels = object
        .pointer("/metadata/labels")
        .and_then(Value::as_object)
        .into_iter()
        .flatten();
    let labels =
        labels.map(|(key, value)| (key.clone(), value.as_str().unwrap_or_default().to_owned()));
    let name = text_at(object, "metadata.name").to_owned();
    NamespaceInfo::of(&ObjectMeta {
        name: Some(name),
        labels: Some(labels.collect()),
        ..Default::default()
    })
}
