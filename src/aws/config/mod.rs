//! `AwsConfig`: the platform's settings for AWS, and what Portreeve reports about its access.

mod judge;

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::judge::{
    ConfigError, is_eks_cluster_name, judge_config, judge_permissions, read_spec, tag_problem,
};
use super::permissions::Permission;
use crate::cluster::duration;

/// Portreeve's region, the tags and settings of the roles it makes, and any further permissions
/// that it asks OpenShift for. Only the one named `default`, in Portreeve's namespace, is read.
#[allow(clippy::duplicated_attributes, reason = "each column has its own type")]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "portreeve.dev",
    version = "v1alpha1",
    kind = "AwsConfig",
    namespaced,
    category = "portreeve",
    status = "AwsConfigStatus",
    doc = "Portreeve's settings for AWS. Only the one named default, in its namespace, is read.",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Region", type_ = "string", json_path = ".status.region"),
    printcolumn(
        name = "Credentials",
        type_ = "string",
        json_path = ".status.credentialSource"
    ),
    printcolumn(
        name = "Identity",
        type_ = "string",
        json_path = ".status.identity.arn"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct AwsConfigSpec {
    /// The AWS region. The `AWS_REGION` variable wins over it; OpenShift's own is the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// The cluster's name in EKS. With it, Iamroles can have Pod Identity associations.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub eks_cluster: Option<String>,
    /// Tags put on every role.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
    /// Statements added to the CredentialsRequest on OpenShift.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub additional_permissions: Vec<Permission>,
    /// How roles are made. Each field, where set, overrides iam-manager's ConfigMap.
    #[serde(default, skip_serializing_if = "RoleSettings::is_unset")]
    pub roles: RoleSettings,
    /// Has the account's roles judged, for the guardrails' statuses. Nothing in AWS is changed.
    #[serde(default, skip_serializing_if = "InventorySettings::is_off")]
    pub inventory: InventorySettings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct InventorySettings {
    /// The time between two reads of the account, such as `1h`. By default, it is never read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interval: Option<String>,
}

impl InventorySettings {
    fn is_off(&self) -> bool {
        self.interval.is_none()
    }

    /// `None` also for one that is not valid, which admission refuses.
    pub fn interval(&self) -> Option<Duration> {
        self.read_interval().ok().flatten()
    }

    fn read_interval(&self) -> anyhow::Result<Option<Duration>> {
        let interval = self.interval.as_deref().map(duration).transpose()?;
        let is_too_short = interval.is_some_and(|it| it < Duration::from_secs(1));
        anyhow::ensure!(
            !is_too_short,
            "it must be at least 1s; leave it out to read nothing"
        );
        Ok(interval)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct RoleSettings {
    /// The name of a new role, from `{{cluster}}`, `{{namespace}}` and `{{name}}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name_pattern: Option<String>,
    /// The permissions boundary of each role that no guardrail gives one: a policy's name or ARN.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permissions_boundary: Option<String>,
    /// Policies attached to every role, by name or ARN.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub managed_policies: Option<Vec<String>>,
    /// The trust policy of a role whose Iamrole has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::model::any_object")]
    pub default_trust_policy: Option<Value>,
    /// The issuer of service account tokens. By default, the API server's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oidc_issuer: Option<String>,
    /// The audience that a service account's token must have, such as `sts.amazonaws.com`. Setting
    /// it adds an `aud` condition to the trust policy of every IRSA role.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oidc_audience: Option<String>,
    /// What happens to a role when its Iamrole is deleted. By default, `Delete`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletion_policy: Option<DeletionPolicy>,
    /// Whether granting policies that were added outside Portreeve are removed. By default, no.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prune: Option<bool>,
}

impl RoleSettings {
    fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Retain,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AwsConfigStatus {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The region in use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// Where the region came from: `Environment`, `AwsConfig`, `Infrastructure` or `IamManager`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region_source: Option<String>,
    /// Where the credentials come from: `Environment`, `WebIdentity`, `Container`, `Profile`,
    /// `Secret`, `SecretWebIdentity` or `DefaultChain`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credential_source: Option<String>,
    /// Who STS last said that Portreeve is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
    /// `Ready`, and on OpenShift `CredentialsRequested`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub account: String,
    pub arn: String,
}
