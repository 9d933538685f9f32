//! iam-manager's ConfigMap, its rules and its Lease.

pub mod lease;
pub mod rules;

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;

use crate::{
    cluster::Source,
    model::{self, FieldPath, GroupKind, Raw, text_at},
};

pub const NAMESPACE: &str = "iam-manager-system";
pub const KIND: GroupKind = GroupKind::new("", "ConfigMap");
pub const CONFIG_MAP: &str = "iam-manager-iamroles-v1alpha1-configmap";
const SHORTEST_RESYNC: u64 = 1800;

/// Whether a ConfigMap from a file is iam-manager's.
pub fn is_config_map(object: &Value) -> bool {
    text_at(object, "apiVersion") == "v1"
        && text_at(object, "metadata.name") == CONFIG_MAP
        && ["", NAMESPACE].contains(&text_at(object, "metadata.namespace"))
}

/// The keys that iam-manager's code reads, with its defaults.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// Why the ConfigMap cannot be obeyed. Then nothing is admitted or written under it.
    pub problem: Option<String>,
    pub action_prefixes: Vec<String>,
    pub banned_in_resources: Vec<String>,
    pub restricted_s3_resources: Vec<String>,
    pub bars_own_dynamodb: bool,
    pub max_roles: usize,
    pub name_pattern: String,
    pub default_trust: Option<String>,
    pub managed_policies: Vec<String>,
    pub boundary: String,
    pub account: Option<String>,
    pub region: String,
    pub cluster: Option<String>,
    pub oidc_issuer: Option<String>,
    pub creates_oidc_provider: bool,
    pub regional_sts: bool,
    pub resync: Duration,
}

impl Config {
    pub fn source() -> Source {
        Source::for_kind::<ConfigMap>()
            .in_namespace(NAMESPACE)
            .named(CONFIG_MAP)
    }

    pub fn from_raw(raw: &Raw) -> Self {
        raw.parse()
            .map_or_else(Self::unreadable, |object| Self::from_value(&object))
    }

    pub fn from_value(object: &Value) -> Self {
        let data = model::at(object, "data");
        let data = model::parse::<Option<_>>(data, &FieldPath::of("data"));
        data.map_or_else(Self::unreadable, |data| {
            Self::new(&data.unwrap_or_default())
        })
    }

    fn unreadable(why: impl std::fmt::Display) -> Self {
        Self {
            problem: Some(problem(why)),
            ..Self::new(&BTreeMap::new())
        }
    }

    pub fn new(data: &BTreeMap<String, String>) -> Self {
        let text = |key| data.get(key).filter(|value| !value.is_empty()).cloned();
        let text_or = |key, default: &str| text(key).unwrap_or_else(|| default.to_owned());
        let is_on = |key| data.get(key).is_some_and(|value| value == "true");
        let list = |key| {
            let entries = data.get(key).into_iter().flat_map(|value| value.split(','));
            entries
                .filter(|entry| !entry.is_empty())
                .map(str::to_owned)
                .collect()
        };
        let mut fault = None;
        let mut number = |key, default: u32| {
            text(key)
                .map_or(Ok(default), |value| value.parse())
                .unwrap_or_else(|error| {
                    fault = Some(problem(format!("{key} is not a whole number ({error})")));
                    default
                })
        };
        let max_roles = number("iam.role.max.limit.per.namespace", 1) as usize;
        let resync = u64::from(number("controller.desired.frequency", 0)).max(SHORTEST_RESYNC);
        Self {
            problem: fault,
            action_prefixes: list("iam.policy.action.prefix.whitelist"),
            banned_in_resources: list("iam.policy.resource.blacklist"),
            restricted_s3_resources: list("iam.policy.s3.restricted.resource"),
            bars_own_dynamodb: is_on("iam.policy.dynamodb.same.account.disallow"),
            max_roles,
            name_pattern: text_or("iam.role.pattern", "k8s-{{ .ObjectMeta.Name }}"),
            default_trust: text("iam.default.trust.policy"),
            managed_policies: list("iam.managed.policies"),
            boundary: text_or(
                "iam.managed.permission.boundary.policy",
                "k8s-iam-manager-cluster-permission-boundary",
            ),
            account: text("aws.accountId"),
            region: text_or("aws.region", "us-west-2"),
            cluster: text("k8s.cluster.name"),
            oidc_issuer: text("k8s.cluster.oidc.issuer.url"),
            creates_oidc_provider: is_on("iam.irsa.enabled"),
            regional_sts: !is_on("iam.irsa.regional.endpoint.disabled"),
            resync: Duration::from_secs(resync),
        }
    }
}

fn problem(why: impl std::fmt::Display) -> String {
    format!(
        "the ConfigMap {NAMESPACE}/{CONFIG_MAP} cannot be used: {why}; the platform team must correct it"
    )
}
