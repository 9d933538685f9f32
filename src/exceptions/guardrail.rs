//! `ExceptionGuardrail`: what the platform team requires of exceptions.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{lifetime::Lifetime, quoted};
use crate::{
    guardrail::{GuardrailRules, GuardrailStatus},
    model::{Enforcement, FieldPath, Finding, Rule},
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
    #[serde(default = "default_true")]
    own_namespace_only: bool,
    /// How far ahead an exception's expiry may lie, such as 720h. If set, an expiry is required.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    max_lifetime: Option<String>,
    /// Annotations that every exception must give a value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    required_annotations: Vec<String>,
}

fn default_true() -> bool {
    true
}

pub type Guardrail = crate::guardrail::Guardrail<ExceptionRules>;

#[derive(Debug, Default, PartialEq)]
pub struct ExceptionRules {
    pub protected: Vec<String>,
    pub own_namespace_only: bool,
    pub max_lifetime: Option<SignedDuration>,
    pub required_annotations: Vec<String>,
}

impl GuardrailRules for ExceptionRules {
    type Spec = ExceptionGuardrailSpec;
    const JUDGES: &str = "exception";

    fn compile(spec: ExceptionGuardrailSpec, problems: &mut Vec<Finding>) -> Self {
        let max_lifetime = spec.max_lifetime.as_deref().map(max_lifetime).transpose();
        problems.extend(max_lifetime.clone().err());
        Self {
            protected: spec.protected_policies,
            own_namespace_only: spec.own_namespace_only,
            max_lifetime: max_lifetime.unwrap_or_default(),
            required_annotations: spec.required_annotations,
        }
    }

    /// An unreadable guardrail may have been meant to protect any policy, so it protects them all.
    fn unreadable() -> Self {
        Self {
            protected: vec!["*".into()],
            ..Self::default()
        }
    }
}

impl Guardrail {
    /// Whether it admits the exception only because of Kyverno's `ttl` label.
    pub fn relies_on_ttl(&self, lifetime: &Lifetime, now: Timestamp) -> bool {
        let relies = |longest| lifetime.relies_on_ttl(longest, now);
        self.is_valid() && self.rules.max_lifetime.is_some_and(relies)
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
