//! What a part of Portreeve needs installed, declared beside the code that uses it.

use std::collections::BTreeSet;

use k8s_openapi::api::rbac::v1::PolicyRule;

use super::{NAME, source::is_built_in};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, clap::ValueEnum)]
pub enum Feature {
    /// Admit Iamroles and keep them in step with AWS
    Iam,
    /// Admit and expire Kyverno exceptions, and keep bypasses
    Exceptions,
    /// Write configuration audit reports
    Audit,
    /// Ask OpenShift for AWS credentials
    Credentials,
}

#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub cluster_rules: Vec<PolicyRule>,
    /// In Portreeve's own namespace.
    pub own_rules: Vec<PolicyRule>,
    /// In someone else's namespace, which may not exist.
    pub foreign_rules: Vec<(&'static str, Vec<PolicyRule>)>,
}

impl Needs {
    /// Lets each watched kind that has a CRD be waited for, by a watch of that CRD alone.
    pub fn crd_rule(&self) -> Option<PolicyRule> {
        let foreign = self.foreign_rules.iter().flat_map(|(_, rules)| rules);
        let rules = self.cluster_rules.iter().chain(&self.own_rules);
        let mut names = BTreeSet::new();
        for rule in rules.chain(foreign) {
            if !rule.verbs.iter().any(|verb| verb == "watch") {
                continue;
            }
            let groups = rule.api_groups.iter().flatten();
            for group in groups.filter(|group| !is_built_in(group)) {
                let plurals = rule.resources.iter().flatten();
                names.extend(plurals.map(|plural| format!("{plural}.{group}")));
            }
        }
        let crds = ["customresourcedefinitions"];
        // A rule that names nothing would cover every CRD.
        (!names.is_empty()).then(|| PolicyRule {
            resource_names: Some(names.into_iter().collect()),
            ..rule("apiextensions.k8s.io", &crds, &["list", "watch"])
        })
    }
}

pub fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.to_owned()]),
        resources: Some(resources.iter().map(ToString::to_string).collect()),
        verbs: verbs.iter().map(ToString::to_string).collect(),
        ..PolicyRule::default()
    }
}

/// A rule for one object. RBAC cannot limit `create` by name.
pub fn rule_for(name: &str, group: &str, resources: &[&str], verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        resource_names: Some(vec![name.to_owned()]),
        ..rule(group, resources, verbs)
    }
}

pub fn needs() -> Needs {
    Needs {
        cluster_rules: vec![
            rule("", &["namespaces"], &["list", "watch"]),
            rule("events.k8s.io", &["events"], &["create"]),
        ],
        own_rules: vec![
            rule("coordination.k8s.io", &["leases"], &["create"]),
            rule_for(NAME, "coordination.k8s.io", &["leases"], &["get", "update"]),
        ],
        ..Needs::default()
    }
}
