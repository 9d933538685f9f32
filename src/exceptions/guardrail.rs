//! `ExceptionGuardrail`: what the platform team requires of exceptions.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    CustomResource,
    core::{Selector, SelectorExt},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{lifetime::Lifetime, own_spec, quoted};
use crate::{
    cluster::{GuardrailStatus, namespace_selector},
    model::{Enforcement, FieldPath, Finding, NAME_LABEL, Rule, text_at},
};

/// What the PolicyExceptions in the selected namespaces must keep to.
#[allow(clippy::duplicated_attributes, reason = "each column has its own type")]
#[derive(Clone, Debug, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "portreeve.dev",
    version = "v1alpha1",
    kind = "ExceptionGuardrail",
    doc = "Limits the Kyverno PolicyExceptions that teams may write.",
    status = "GuardrailStatus",
    category = "portreeve",
    printcolumn(
        name = "Enforcement",
        type_ = "string",
        json_path = ".spec.enforcement"
    ),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Violations",
        type_ = "integer",
        json_path = ".status.violationCount"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExceptionGuardrailSpec {
    /// The namespaces whose exceptions are judged. Empty selects all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    namespace_selector: Option<LabelSelector>,
    #[serde(default)]
    enforcement: Enforcement,
    /// Globs on the names of policies that may never be excepted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    protected_policies: Vec<String>,
    /// Whether an exception may reach only the namespace that holds it.
    #[serde(default = "yes")]
    own_namespace_only: bool,
    /// How far ahead an exception's expiry may lie, such as 720h. If set, an expiry is required.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    max_lifetime: Option<String>,
    /// Annotations that every exception must give a value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    required_annotations: Vec<String>,
}

fn yes() -> bool {
    true
}

#[derive(Debug, Default)]
pub struct Guardrail {
    pub name: String,
    selector: Selector,
    pub enforcement: Enforcement,
    pub protected: Vec<String>,
    pub own_namespace_only: bool,
    pub max_lifetime: Option<SignedDuration>,
    pub required_annotations: Vec<String>,
    /// What is wrong with the guardrail itself. With any, every exception it selects breaks it.
    pub problems: Vec<Finding>,
}

impl Guardrail {
    pub fn read(object: &Value) -> Self {
        let name = text_at(object, "metadata.name").to_owned();
        let selector = namespace_selector(object);
        let spec: ExceptionGuardrailSpec = match own_spec(object) {
            Ok(spec) => spec,
            Err(problem) => {
                let mode = object
                    .pointer("/spec/enforcement")
                    .map(Enforcement::deserialize);
                return Self {
                    name,
                    selector: selector.unwrap_or_default(),
                    enforcement: mode.and_then(Result::ok).unwrap_or_default(),
                    // There is no telling what it was meant to protect.
                    protected: vec!["*".into()],
                    problems: vec![problem],
                    ..Self::default()
                };
            }
        };
        let max_lifetime = spec.max_lifetime.as_deref().map(max_lifetime).transpose();
        let problems = [selector.as_ref().err(), max_lifetime.as_ref().err()];
        Self {
            name,
            problems: problems.into_iter().flatten().cloned().collect(),
            selector: selector.unwrap_or_default(),
            enforcement: spec.enforcement,
            protected: spec.protected_policies,
            own_namespace_only: spec.own_namespace_only,
            max_lifetime: max_lifetime.unwrap_or_default(),
            required_annotations: spec.required_annotations,
        }
    }

    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        self.selector.matches(labels)
    }

    /// Whether it admits the exception only because of Kyverno's `ttl` label.
    pub fn relies_on_ttl(&self, lifetime: &Lifetime, now: Timestamp) -> bool {
        let relies = |longest| lifetime.relies_on_ttl(longest, now);
        self.problems.is_empty() && self.max_lifetime.is_some_and(relies)
    }

    /// Whether a namespace's name is too little to tell if it is selected.
    pub fn reads_labels(&self) -> bool {
        use kube::core::Expression::{DoesNotExist, Equal, Exists, In, NotEqual, NotIn};
        self.selector.clone().into_iter().any(|expression| {
            let (In(key, _)
            | NotIn(key, _)
            | Equal(key, _)
            | NotEqual(key, _)
            | Exists(key)
            | DoesNotExist(key)) = expression;
            key != NAME_LABEL
        })
    }
}

fn max_lifetime(written: &str) -> Result<SignedDuration, Finding> {
    written
        .parse()
        .ok()
        .filter(SignedDuration::is_positive)
        .ok_or_else(|| {
            let why = format!(
                "{} is not a positive duration; write it in hours, such as 720h for 30 days",
                quoted(written)
            );
            Finding::refusal(
                Rule::InvalidGuardrail,
                FieldPath::of("spec.maxLifetime"),
                why,
            )
        })
}
