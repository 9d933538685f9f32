//! `IamGuardrail`, as it is written.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{guardrail::GuardrailStatus, model::Enforcement};

/// What the IAM roles of the selected namespaces must keep to. Resources, condition keys and
/// values, principals and subjects may hold {{namespace}}, {{cluster}}, {{account}}, {{region}},
/// {{labels.KEY}} and {{annotations.KEY}}.
#[allow(clippy::duplicated_attributes, reason = "each column has its own type")]
#[derive(Clone, Debug, Default, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "portreeve.dev",
    version = "v1alpha1",
    kind = "IamGuardrail",
    doc = "Limits what the IAM roles of some namespaces may do, and who may assume them.",
    status = "IamGuardrailStatus",
    category = "portreeve",
    printcolumn(
        name = "Enforcement",
        type_ = "string",
        json_path = ".spec.enforcement"
    ),
    printcolumn(name = "Max roles", type_ = "integer", json_path = ".spec.maxRoles"),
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
pub struct IamGuardrailSpec {
    /// The namespaces whose roles are judged. Empty selects all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    #[serde(default)]
    pub enforcement: Enforcement,
    /// With false, only the rules that are written here apply, and no namespace is opened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub apply_defaults: Option<bool>,
    /// An IAM policy. A role may grant only what this grants.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::model::any_object")]
    pub ceiling: Option<Value>,
    /// What no role may be able to do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forbidden: Vec<ForbiddenRule>,
    /// Deny statements that are written to every role as a second inline policy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "list_of_objects")]
    pub attached_denies: Vec<Value>,
    /// Managed policies that roles may have, whatever they allow: ARNs, with wildcards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub managed_policies: Vec<String>,
    /// A policy's name or ARN. Iamroles get it as their boundary in place of AwsConfig's, and roles
    /// from other sources must have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permissions_boundary: Option<String>,
    /// The names of the roles and policies that ACK and Crossplane objects may take or attach to,
    /// with wildcards, even if they exist already. By default, none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role_names: Option<Vec<String>>,
    /// Whether a role may have the actions of a known privilege-escalation path. By default, no.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allow_escalation: Option<bool>,
    /// Who, beyond the namespace's own service accounts, may assume a role.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trust: Option<TrustSpec>,
    /// The tags that a team may put on a role. Tags can grant access, so by default there are none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag_keys: Option<Vec<String>>,
    /// Whether a team may use portreeve.dev/deletion-policy: Retain and portreeve.dev/paused. By
    /// default, no.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allow_retain_and_pause: Option<bool>,
    /// How many roles each namespace may have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_roles: Option<u32>,
}

fn list_of_objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": crate::model::any_object(generator)})
}

/// Whether the guardrail is in force (`Ready`), and whether stored roles keep it (`Compliant`).
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct IamGuardrailStatus {
    #[serde(flatten)]
    common: GuardrailStatus,
    /// What the templates for the cluster, the account and the region stand for here.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    template_values: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ForbiddenRule {
    pub actions: Vec<String>,
    /// ARNs, matched field by field. By default, every resource.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<Vec<String>>,
    /// Shown to whoever is refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TrustSpec {
    /// ARNs of roles and users, with wildcards, or the IDs of whole accounts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub principals: Vec<String>,
    /// AWS services, such as lambda.amazonaws.com.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub federated: Vec<FederatedSpec>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FederatedSpec {
    /// An OIDC provider's host and path, a SAML provider as saml-provider/NAME, or the ARN of either.
    pub provider: String,
    /// The subjects that a role may trust, with wildcards.
    pub subjects: Vec<String>,
}
