//! The `Iamrole` resource: iam-manager's own, widened to the whole policy grammar.

#![expect(
    clippy::duplicated_attributes,
    reason = "each printer column has its own type"
)]

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const GROUP: &str = "iammanager.keikoproj.io";
/// The condition that is true while the role has granting policies that someone else added.
pub const ADDED_GRANTS: &str = "AddedGrants";
/// The condition that says whether a role that is not synced has its attached Denies, and has lost
/// what expired exemptions admitted.
pub const RESTRICTED: &str = "Restricted";
/// The condition that is true while the role's boundary takes away some of what it asks for.
pub const LIMITED_BY_BOUNDARY: &str = "LimitedByBoundary";
/// Lists the unique IDs of deleted principals whose namesakes may be trusted in their place.
pub const TRUST_AGAIN: &str = "portreeve.dev/trust-again";
pub const FINALIZER: &str = "iamrole.finalizers.iammanager.keikoproj.io";

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "iammanager.keikoproj.io",
    version = "v1alpha1",
    kind = "Iamrole",
    shortname = "iam",
    namespaced,
    status = "IamroleStatus",
    doc = "An AWS IAM role, kept as declared.",
    printcolumn(name = "State", type_ = "string", json_path = ".status.state"),
    printcolumn(name = "RoleName", type_ = "string", json_path = ".status.roleName"),
    printcolumn(
        name = "RetryCount",
        type_ = "integer",
        json_path = ".status.retryCount"
    ),
    printcolumn(
        name = "LastUpdatedTimestamp",
        type_ = "string",
        format = "date-time",
        json_path = ".status.lastUpdatedTimestamp"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    ),
    printcolumn(
        name = "Why",
        type_ = "string",
        priority = 1,
        json_path = ".status.errorDescription"
    )
)]
#[serde(rename_all = "PascalCase")]
pub struct IamroleSpec {
    /// What the role may do: an IAM policy. `Version` is 2012-10-17 unless given. Only a role
    /// with managed policies can do without.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::model::any_object")]
    pub policy_document: Option<Value>,
    /// Who may assume the role: an IAM trust policy. Without it, the platform's default applies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::model::any_object")]
    pub assume_role_policy_document: Option<Value>,
    /// The name of a new role. Obeyed only in a namespace that the platform marked as privileged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role_name: Option<String>,
    /// The ARNs of managed policies to attach. The guardrails or an exemption must list each.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub managed_policy_arns: Option<Vec<String>>,
    /// The longest session in seconds, from 3600 to 43200, which is the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_session_duration: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct IamroleStatus {
    /// Ready, PolicyNotAllowed, RolesMaxLimitReached, RoleNameNotAvailable or Error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// The role's name in IAM. Once set, it never changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role_name: Option<String>,
    #[serde(rename = "roleARN", skip_serializing_if = "Option::is_none")]
    pub role_arn: Option<String>,
    /// The unique ID that IAM gave the role.
    #[serde(rename = "roleID", skip_serializing_if = "Option::is_none")]
    pub role_id: Option<String>,
    /// Why the role is not being kept as declared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_description: Option<String>,
    /// When the role was last written to, or a sync last failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_updated_timestamp: Option<Time>,
    /// How many syncs in a row have failed.
    pub retry_count: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// A hash of the annotations that shape the role, since editing them changes no generation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_annotations: Option<String>,
    /// A hash of the role that IAM was last found or made to hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub synced_hash: Option<String>,
    /// The ARNs of the roles and users that have been written into the trust policy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub trusted_principals: Vec<String>,
    /// The unique IDs of trusted roles and users that have since been deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deleted_principals: Vec<String>,
    /// The expired IamExemptions of which the role is known to hold nothing, as UID and generation.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub settled_exemptions: Vec<String>,
    /// The role's actions in IAM with which another role could complete an escalation path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub escalation_actions: Option<Vec<String>>,
    /// The Pod Identity associations that the role has or may have, as CLUSTER/SERVICEACCOUNT.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub associations: Vec<String>,
    /// `Ready`, `Synced`, `AddedGrants`, `Restricted` and `LimitedByBoundary`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl IamroleStatus {
    pub fn has_added_grants(&self) -> bool {
        let mut conditions = self.conditions.iter();
        conditions.any(|it| it.type_ == ADDED_GRANTS && it.status == "True")
    }

    pub fn lacks_restrictions(&self) -> bool {
        let mut conditions = self.conditions.iter();
        conditions.any(|it| it.type_ == RESTRICTED && it.status == "False")
    }
}

/// iam-manager's states. Each is also the reason of an Event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    Ready,
    PolicyNotAllowed,
    RolesMaxLimitReached,
    RoleNameNotAvailable,
    Error,
}

impl State {
    pub const ALL: [Self; 5] = [
        Self::Ready,
        Self::PolicyNotAllowed,
        Self::RolesMaxLimitReached,
        Self::RoleNameNotAvailable,
        Self::Error,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ready => "Ready",
            Self::PolicyNotAllowed => "PolicyNotAllowed",
            Self::RolesMaxLimitReached => "RolesMaxLimitReached",
            Self::RoleNameNotAvailable => "RoleNameNotAvailable",
            Self::Error => "Error",
        }
    }
}

/// iam-manager's CRD stores objects with no `spec`, and those must stay writable.
pub fn crd() -> CustomResourceDefinition {
    let mut crd = Iamrole::crd();
    let schemas = crd
        .spec
        .versions
        .iter_mut()
        .filter_map(|version| version.schema.as_mut());
    for schema in schemas.filter_map(|schema| schema.open_api_v3_schema.as_mut()) {
        schema.required = None;
    }
    crd
}
