//! The `AuditConfig` resource, as users write it.

use std::{collections::BTreeMap, num::NonZeroU32, time};

use k8s_openapi::{
    api::core::v1::{ResourceRequirements, Toleration},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{CustomResource, core::Duration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::Severity;

pub const DEFAULT_SCAN_USER: NonZeroU32 = NonZeroU32::new(65532).unwrap();

/// Sets what the configuration audit checks, and how. Only the one named `default` in Portreeve's
/// namespace is read.
#[allow(
    clippy::duplicated_attributes,
    reason = "two columns have the same type"
)]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "portreeve.dev",
    version = "v1alpha1",
    kind = "AuditConfig",
    namespaced,
    status = "AuditConfigStatus",
    category = "portreeve",
    doc = "Sets what the configuration audit checks, and how.",
    printcolumn(name = "Scanner", type_ = "string", json_path = ".spec.scanner"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct AuditConfigSpec {
    pub namespaces: Namespaces,
    /// Objects that carry a label with one of these keys get no report.
    pub skipped_labels: Vec<String>,
    /// IDs of checks that are not run.
    pub disabled_checks: Vec<String>,
    /// Hosts, with their subdomains, or `host/folder` prefixes. Replaces the default list.
    pub trusted_registries: Vec<String>,
    /// Findings that are shown as accepted, and not counted.
    pub accepted: Vec<Accepted>,
    /// Whether an object may accept its own findings, with the annotation `portreeve.dev/accept`.
    pub allow_accept_annotation: bool,
    pub custom_checks: Vec<CustomCheck>,
    pub scanner: Scanner,
    pub reports: Reports,
    pub jobs: Jobs,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conftest: Option<Conftest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub polaris: Option<Polaris>,
}

/// Which namespaces are audited. Names may hold `*` and `?`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Namespaces {
    /// Empty means all.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Accepted {
    pub checks: Vec<String>,
    /// Patterns; empty means any namespace, and cluster-scoped objects too.
    #[serde(default)]
    pub namespaces: Vec<String>,
    /// Patterns; empty means any name.
    #[serde(default)]
    pub names: Vec<String>,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct CustomCheck {
    pub id: String,
    pub severity: Severity,
    /// Kinds that get reports, `Workload` or `*`.
    pub kinds: Vec<String>,
    /// A CEL expression over `object` that is true when the check fails.
    pub fails_when: String,
    pub message: String,
}

/// What judges objects: the built-in checks in process, or Conftest or Polaris in Jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Scanner {
    #[default]
    Builtin,
    Conftest,
    Polaris,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Reports {
    /// Writes `AVD-KSV-0012` for `KSV-0012`, as trivy-operator does.
    pub avd_prefix: bool,
    pub writes_per_second: NonZeroU32,
    /// How many reports, worst first, get metric series of their own.
    pub per_object_metrics: u32,
}

/// Settings of scan Jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Jobs {
    /// How many may exist at once.
    pub limit: NonZeroU32,
    pub timeout: Duration,
    /// The pause after a failed scan. It doubles with each further failure, up to an hour.
    pub retry_after: Duration,
    pub tolerations: Vec<Toleration>,
    /// Put on each Job and its pod.
    pub labels: BTreeMap<String, String>,
    /// Put on each Job and its pod.
    pub annotations: BTreeMap<String, String>,
    /// Names of Secrets in Portreeve's namespace.
    pub image_pull_secrets: Vec<String>,
    /// The pod's user and group. Null names none; nor does the default on OpenShift, which then
    /// picks a user from the namespace's range.
    pub run_as_user: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<ResourceRequirements>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Conftest {
    #[serde(default = "default_conftest_image")]
    pub image: String,
    /// Passed as `--rego-version`: `v0` for policies written before Rego v1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rego_version: Option<String>,
    pub policies: Vec<Policy>,
    /// Modules that are loaded beside every policy.
    #[serde(default)]
    pub libraries: Vec<Library>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Policy {
    pub name: String,
    /// Kinds that get reports, `Workload` or `*`.
    pub kinds: Vec<String>,
    pub rego: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Library {
    pub name: String,
    pub rego: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct Polaris {
    pub image: String,
    /// The text of Polaris's configuration file. Without it, Polaris uses its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AuditConfigStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    pub conditions: Vec<Condition>,
}

impl Default for AuditConfigSpec {
    fn default() -> Self {
        Self {
            namespaces: Namespaces::default(),
            skipped_labels: Vec::new(),
            disabled_checks: Vec::new(),
            trusted_registries: Vec::new(),
            accepted: Vec::new(),
            allow_accept_annotation: true,
            custom_checks: Vec::new(),
            scanner: Scanner::default(),
            reports: Reports::default(),
            jobs: Jobs::default(),
            conftest: None,
            polaris: None,
        }
    }
}

impl Default for Reports {
    fn default() -> Self {
        let writes_per_second = const { NonZeroU32::new(100).unwrap() };
        Self {
            avd_prefix: false,
            writes_per_second,
            per_object_metrics: 0,
        }
    }
}

impl Default for Jobs {
    fn default() -> Self {
        Self {
            limit: const { NonZeroU32::new(10).unwrap() },
            timeout: time::Duration::from_secs(300).into(),
            retry_after: time::Duration::from_secs(30).into(),
            tolerations: Vec::new(),
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            image_pull_secrets: Vec::new(),
            run_as_user: Some(DEFAULT_SCAN_USER),
            resources: None,
        }
    }
}

fn default_conftest_image() -> String {
    "openpolicyagent/conftest:v0.68.0".to_owned()
}
