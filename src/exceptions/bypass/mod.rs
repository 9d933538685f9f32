//! The exceptions that a `PolicyBypass` stands for, computed from the cluster's state alone.

mod cel_exception;
pub mod resource;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use self::resource::{PolicyBypassSpec, Target};
use super::{
    judge::Rules,
    kyverno::{
        Group, exception::Fingerprint, glob::overlaps_any, kinds::Kinds, policy::PolicyKind,
    },
};
use crate::model::{Budget, Finding, parse_spec, text_at};

/// A bypass's condition is named after the bypass, with this suffix, because the names in a native
/// policy must be unique.
pub const CONDITION_SUFFIX: &str = "/portreeve-bypass";

#[derive(Debug)]
pub struct Bypass {
    name: String,
    /// `None` if any problem refuses it: such a bypass excepts nothing.
    spec: Option<PolicyBypassSpec>,
    pub problems: Vec<Finding>,
}

/// What a bypass asks for in one of Kyverno's API groups.
#[derive(Debug, Default)]
pub struct DesiredException {
    /// The exception's spec; `None` if there should be no exception.
    pub spec: Option<Value>,
    /// The policies that it excepts.
    pub policies: Vec<String>,
    /// Policies that match but are left out.
    pub protected: Vec<String>,
}

impl DesiredException {
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        self.spec.clone().map(Fingerprint::from_spec)
    }
}

/// Policies by name, each with its rules that match. Both are in byte order.
type Matching<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

impl Bypass {
    pub fn read(object: &Value) -> Self {
        let name = text_at(object, "metadata.name").to_owned();
        match parse_spec::<PolicyBypassSpec>(object) {
            Ok(spec) => {
                let problems = spec.problems();
                Self {
                    name,
                    spec: (!problems.iter().any(Finding::refuses)).then_some(spec),
                    problems,
                }
            }
            Err(problem) => Self {
                name,
                spec: None,
                problems: vec![problem],
            },
        }
    }

    pub fn target(&self) -> Option<&Target> {
        self.spec.as_ref().map(|spec| &spec.exception)
    }

    pub fn writes_at(&self, namespace: &str, name: &str) -> bool {
        self.target()
            .is_some_and(|target| target.namespace == namespace && target.name == name)
    }

    pub fn desired(&self, group: Group, rules: &Rules) -> DesiredException {
        let Some(spec) = &self.spec else {
            return DesiredException::default();
        };
        let budget = Budget::unlimited();
        // A bypass reaches every namespace, so every `Deny` guardrail applies to it.
        let enforced = || rules.guardrails.iter().filter(|g| g.denies());
        let (protected, excepted): (Matching, Matching) = matching(spec, group, rules)
            .into_iter()
            .partition(|(name, _)| {
                enforced().any(|g| overlaps_any(name, &g.rules.protected, &budget))
            });
        DesiredException {
            spec: (!excepted.is_empty()).then(|| match group {
                Group::Classic => classic_spec(spec, &excepted),
                Group::Cel => cel_exception::spec(&self.name, spec, excepted.keys().copied()),
            }),
            policies: excepted.into_keys().map(str::to_owned).collect(),
            protected: protected.into_keys().map(str::to_owned).collect(),
        }
    }
}

fn matching<'a>(spec: &PolicyBypassSpec, group: Group, rules: &'a Rules) -> Matching<'a> {
    let budget = Budget::unlimited();
    let (kinds, resources) = (
        Kinds::parse(&spec.kinds),
        cel_exception::resources(&spec.kinds),
    );
    let mut found = Matching::new();
    for policy in rules.policies() {
        match (group, policy.kind) {
            (Group::Classic, PolicyKind::CLUSTER) => {
                for rule in policy
                    .rules
                    .iter()
                    .filter(|rule| rule.validates && rule.kinds.overlap(&kinds, &budget))
                {
                    found.entry(&policy.name).or_default().insert(&rule.name);
                }
            }
            (Group::Cel, PolicyKind::VALIDATING)
                if policy.resources.overlap(&resources, &budget) =>
            {
                found.entry(&policy.name).or_default();
            }
            _ => {}
        }
    }
    found
}

fn classic_spec(spec: &PolicyBypassSpec, excepted: &Matching) -> Value {
    let entries = excepted
        .iter()
        .map(|(policy, rules)| json!({"policyName": policy, "ruleNames": rules}));
    json!({
        "background": false,
        "exceptions": entries.collect::<Vec<_>>(),
        "match": {"all": [{
            "subjects": spec.subjects,
            "resources": {"kinds": spec.kinds, "operations": spec.operations},
        }]},
        // Kyverno ignores an exception's `operations`; this is what limits them.
        "conditions": {"all": [
            {"key": "{{ request.operation }}", "operator": "AnyIn", "value": spec.operations},
        ]},
    })
}
