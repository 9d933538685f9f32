//! `IamExemption`, as it is written.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::role::guardrail::resource::TrustSpec;

/// What some roles may have beyond their guardrails. It may use a guardrail's templates.
#[allow(clippy::duplicated_attributes, reason = "each column has its own type")]
#[derive(Clone, Debug, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "portreeve.dev",
    version = "v1alpha1",
    kind = "IamExemption",
    doc = "Lets some IAM roles have more than their guardrails allow, for a reason and perhaps a time.",
    status = "IamExemptionStatus",
    category = "portreeve",
    printcolumn(
        name = "State",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Roles", type_ = "integer", json_path = ".status.roleCount"),
    printcolumn(name = "Expires", type_ = "string", json_path = ".spec.expires"),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        priority = 1,
        json_path = ".spec.reason"
    )
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct IamExemptionSpec {
    /// The names of the IamGuardrails that it adds to.
    pub guardrails: Vec<String>,
    /// The namespaces whose roles it covers, with wildcards.
    pub namespaces: Vec<String>,
    /// The names of objects, or of their roles in IAM, with wildcards. By default, all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub roles: Option<Vec<String>>,
    /// An IAM policy. What it allows passes those guardrails' ceilings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::model::any_object")]
    pub grants: Option<Value>,
    /// The escalation paths that the roles may have, as refusals name them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub escalation_paths: Vec<String>,
    /// Who else may assume the roles.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trust: Option<TrustSpec>,
    /// Managed policies that the roles may have: ARNs, with wildcards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub managed_policies: Vec<String>,
    /// Why it is needed.
    pub reason: String,
    /// A date or an RFC 3339 time. From then on, what only this admitted is taken from the roles.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<String>,
}

/// Whether the exemption is in force (`Ready`) and near its end (`Expiring`), and who needs it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct IamExemptionStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    pub conditions: Vec<Condition>,
    /// How many stored Iamroles ask for something that only this exemption admits.
    pub role_count: u32,
    /// The first 50 of them, as NAMESPACE/NAME.
    pub roles: Vec<String>,
}
