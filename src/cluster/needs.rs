//! What a part of Portreeve needs installed, declared beside the code that uses it.

use k8s_openapi::{
    api::rbac::v1::PolicyRule,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};

use super::NAME;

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
    pub crds: Vec<CustomResourceDefinition>,
    pub cluster_rules: Vec<PolicyRule>,
    /// In Portreeve's own namespace.
    pub own_rules: Vec<PolicyRule>,
    /// In someone else's namespace, which may not exist.
    pub foreign_rules: Vec<(&'static str, Vec<PolicyRule>)>,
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
