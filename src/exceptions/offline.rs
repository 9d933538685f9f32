//! The same decisions from a set of objects, for `check` and `explain`.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock},
};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::{
    OwnKind,
    bypass::Bypass,
    guardrail::Guardrail,
    judge::{Place, Rules},
    kyverno::{
        Group,
        exception::{self, Exception},
        policy::{Policy, PolicyKind},
        text,
    },
    workloads::{Index, Reaching},
};
use crate::{
    cluster::{NamespaceInfo, Source},
    finding::{FieldPath, Finding},
};

pub struct Offline {
    rules: Rules,
    namespaces: BTreeMap<String, NamespaceInfo>,
    /// Policies, by their namespace.
    own_policies: HashMap<String, Vec<Arc<Policy>>>,
    exceptions: Vec<Value>,
    index: OnceLock<Index>,
    now: Timestamp,
}

impl Offline {
    pub fn new(objects: &[&Value], now: Timestamp) -> Self {
        let (mut rules, mut namespaces) = (Rules::default(), BTreeMap::new());
        let (mut own_policies, mut exceptions) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for &object in objects {
            match (
                OwnKind::of(object),
                Policy::read(object),
                text(object, "/kind"),
            ) {
                (Some(OwnKind::Guardrail), ..) => {
                    rules.guardrails.push(Guardrail::read(object).into())
                }
                (Some(OwnKind::Bypass), ..) => rules.bypasses.push(Bypass::read(object).into()),
                (_, Some(policy), _) if policy.namespace.is_empty() => {
                    rules.policies.push(policy.into())
                }
                (_, Some(policy), _) => own_policies
                    .entry(policy.namespace.clone())
                    .or_default()
                    .push(policy.into()),
                (.., exception::KIND) => exceptions.push(object.clone()),
                (.., "Namespace") if text(object, "/apiVersion") == "v1" => {
                    namespaces.insert(text(object, "/metadata/name").to_owned(), namespace(object));
                }
                _ => {}
            }
        }
        Self {
            rules,
            namespaces,
            own_policies,
            exceptions,
            index: OnceLock::new(),
            now,
        }
    }

    /// What to list from a live cluster for [`Self::reaching`], beside its Namespaces.
    pub fn sources() -> Vec<Source> {
        let exceptions = Group::ALL.map(Group::exception_source);
        let policies = [PolicyKind::VALIDATING, PolicyKind::MUTATING].map(PolicyKind::source);
        exceptions.into_iter().chain(policies).collect()
    }

    /// What admission would say of a PolicyException; `None` for any other kind.
    pub fn judge(&self, object: &Value) -> Option<Vec<Finding>> {
        let exception = Exception::read(object)?;
        let given = self.namespaces.get(&exception.namespace);
        let assumed = NamespaceInfo::named(&exception.namespace);
        // Inputs without a single policy are not a cluster without one.
        let policies_given = !(self.rules.policies.is_empty() && self.own_policies.is_empty());
        let own_policies = self
            .own_policies
            .get(&exception.namespace)
            .map_or(&[][..], Vec::as_slice);
        let place = Place {
            labels: &given.unwrap_or(&assumed).labels,
            policies: policies_given.then_some(own_policies),
            neighbours: &|| self.namespaces.keys().cloned().collect(),
        };
        let mut findings = self.rules.judge(&exception, &place, self.now);
        if let (None, Some(guardrail)) = (
            given,
            self.rules.guardrails.iter().find(|g| g.reads_labels()),
        ) {
            let why = format!(
                "the guardrail {} selects by label, and this Namespace is not among the inputs, so it was \
                 taken to have no labels; add it",
                guardrail.name
            );
            findings.push(Finding::warning(
                "namespace-unknown",
                FieldPath::of("metadata.namespace"),
                why,
            ));
        }
        Some(findings)
    }

    /// The exceptions that may apply to the workload or its Pods, in the order of the inputs.
    pub fn reaching(&self, workload: &Value) -> Vec<&Reaching> {
        let build = || {
            Index::new(
                self.exceptions.iter().filter_map(Exception::read),
                &self.rules,
            )
        };
        self.index
            .get_or_init(build)
            .reaching(workload, &self.namespaces)
    }
}

fn namespace(object: &Value) -> NamespaceInfo {
    let labels = object
        .pointer("/metadata/labels")
        .and_then(Value::as_object)
        .into_iter()
        .flatten();
    let labels =
        labels.map(|(key, value)| (key.clone(), value.as_str().unwrap_or_default().to_owned()));
    let name = text(object, "/metadata/name").to_owned();
    NamespaceInfo::of(&ObjectMeta {
        name: Some(name),
        labels: Some(labels.collect()),
        ..Default::default()
    })
}
