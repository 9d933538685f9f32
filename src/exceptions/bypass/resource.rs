//! `PolicyBypass` as users write it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    exceptions::{
        kyverno::{glob::is_glob, kinds::KindSelector},
        quoted,
    },
    model::{FieldPath, Finding, Rule, is_namespace_name, is_object_name},
};

/// Keeps the generated CEL well inside what Kyverno and the API server will compile.
const MOST_ITEMS: usize = 32;

/// Who may skip Kyverno's validation, for which kinds and operations.
#[allow(clippy::duplicated_attributes, reason = "each column has its own type")]
#[derive(Clone, Debug, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "portreeve.dev",
    version = "v1alpha1",
    kind = "PolicyBypass",
    plural = "policybypasses",
    doc = "Keeps Kyverno's PolicyExceptions for a trusted subject up to date.",
    status = "PolicyBypassStatus",
    category = "portreeve",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(
        name = "Namespace",
        type_ = "string",
        json_path = ".spec.exception.namespace"
    ),
    printcolumn(
        name = "Exception",
        type_ = "string",
        json_path = ".spec.exception.name"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(deny_unknown_fields)]
pub struct PolicyBypassSpec {
    /// The trusted requesters.
    pub subjects: Vec<Subject>,
    /// The kinds they may write, in any of Kyverno's spellings.
    pub kinds: Vec<String>,
    /// The operations that skip validation.
    #[serde(default = "create_and_update")]
    pub operations: Vec<Operation>,
    /// Where to keep the exceptions: a namespace in which Kyverno reads them.
    pub exception: Target,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Subject {
    pub kind: SubjectKind,
    /// For a ServiceAccount only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum SubjectKind {
    ServiceAccount,
    User,
    Group,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

fn create_and_update() -> Vec<Operation> {
    vec![Operation::Create, Operation::Update]
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Target {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicyBypassStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    pub conditions: Vec<Condition>,
    /// The exceptions kept, at most one in each of Kyverno's API groups.
    pub exceptions: Vec<ManagedException>,
    /// Policies that match but are left out, because a guardrail protects them.
    pub protected_policies: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ManagedException {
    pub api_group: String,
    /// The exception's UID, by which it is still known if its metadata is edited.
    pub uid: String,
    /// How many policies it excepts.
    pub policy_count: u32,
    /// What admission, Kyverno's included, warned of when it was last written.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl PolicyBypassSpec {
    /// To Kyverno an empty list is no constraint, so each would widen the bypass to everything.
    pub fn problems(&self) -> Vec<Finding> {
        let mut problems = Vec::new();
        let mut refuse =
            |path, why: &str| problems.push(Finding::refusal(Rule::InvalidBypass, path, why));
        for (path, count) in [
            ("spec.subjects", self.subjects.len()),
            ("spec.kinds", self.kinds.len()),
            ("spec.operations", self.operations.len()),
        ] {
            if !(1..=MOST_ITEMS).contains(&count) {
                refuse(
                    FieldPath::of(path),
                    &format!("has {count} items; list from 1 to {MOST_ITEMS}"),
                );
            }
        }
        let Target { namespace, name } = &self.exception;
        for (path, name, is_valid) in [
            (
                "spec.exception.namespace",
                namespace,
                is_namespace_name(namespace),
            ),
            ("spec.exception.name", name, is_object_name(name)),
        ] {
            if !is_valid {
                refuse(
                    FieldPath::of(path),
                    &format!("{} is not a valid name in Kubernetes", quoted(name)),
                );
            }
        }
        for (index, kind) in self.kinds.iter().enumerate() {
            if let Some(mistake) = KindSelector::parse(kind).mistake() {
                refuse(FieldPath::of("spec.kinds").index(index), &mistake);
            }
        }
        for (index, subject) in self.subjects.iter().enumerate() {
            problems.extend(subject.problem(&FieldPath::of("spec.subjects").index(index)));
        }
        problems
    }
}

impl Subject {
    /// The user or group name that Kyverno compares with the requester's, as a glob.
    pub fn identity(&self) -> String {
        match (self.kind, &self.namespace) {
            (SubjectKind::ServiceAccount, Some(namespace)) => {
                format!("system:serviceaccount:{namespace}:{}", self.name)
            }
            _ => self.name.clone(),
        }
    }

    fn problem(&self, path: &FieldPath) -> Option<Finding> {
        let refuse = |field, why| Some(Finding::refusal(Rule::InvalidBypass, path.key(field), why));
        let has_namespace = self
            .namespace
            .as_ref()
            .is_some_and(|namespace| !namespace.is_empty());
        let identity = self.identity();
        let is_service_account = self.kind == SubjectKind::ServiceAccount;
        let is_wide = is_glob(&identity)
            || ["system:authenticated", "system:serviceaccounts"].contains(&&*identity);
        if self.name.is_empty() {
            refuse("name", "is empty; name the subject")
        } else if is_service_account && !has_namespace {
            refuse("namespace", "is required for a ServiceAccount")
        } else if !is_service_account && has_namespace {
            refuse("namespace", "would not limit a User or a Group; remove it")
        } else if is_wide {
            let why = format!(
                "{} covers many requesters, who will all skip validation",
                quoted(&identity)
            );
            Some(Finding::warning(Rule::WideBypass, path.clone(), why))
        } else {
            None
        }
    }
}
