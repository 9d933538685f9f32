//! The platform's settings for roles: `AwsConfig`, over iam-manager's ConfigMap, over defaults.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use super::{
    legacy,
    naming::{self, NameError, Pattern},
    trust::{DefaultTrust, OidcProvider},
};
use crate::{
    aws::{self, AwsConfigSpec, DeletionPolicy, Scope},
    model::{
        ClusterIdentity, FieldPath, Finding, Rule,
        arn::{self, Arn},
    },
    policy::{self, Kind, Policy},
    role::iamrole::parsed::ParsedIamrole,
};

const DEFAULT_PATTERN: &str = "k8s-{{cluster}}.{{namespace}}.{{name}}";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub identity: ClusterIdentity,
    pub config: Arc<AwsConfigSpec>,
    pub legacy: Option<Arc<legacy::Config>>,
}

impl Settings {
    pub fn cluster(&self) -> Option<&str> {
        self.identity
            .cluster
            .as_deref()
            .or_else(|| self.legacy.as_ref()?.cluster.as_deref())
    }

    /// The `Cluster` tag that iam-manager would write, and so expects if it comes back.
    pub fn legacy_cluster(&self) -> Option<&str> {
        self.legacy
            .as_ref()
            .map_or(self.cluster(), |legacy| legacy.cluster.as_deref())
    }

    pub fn account(&self) -> Option<&str> {
        let configured = self
            .legacy
            .as_ref()
            .and_then(|legacy| legacy.account.as_deref());
        configured.or(self.identity.account.as_deref())
    }

    pub fn region(&self) -> Option<&str> {
        let chosen = self
            .identity
            .region
            .as_deref()
            .or(self.config.region.as_deref());
        chosen.or_else(|| Some(&self.legacy.as_ref()?.region))
    }

    fn oidc_issuer(&self) -> Option<&str> {
        let legacy = || self.legacy.as_ref()?.oidc_issuer.as_deref();
        let configured = self.config.roles.oidc_issuer.as_deref().or_else(legacy);
        configured.or(self.identity.oidc_issuer.as_deref())
    }

    /// The issuer as IAM names it: host and path.
    pub fn oidc_host(&self) -> Option<&str> {
        let issuer = self.oidc_issuer()?;
        Some(issuer.strip_prefix("https://").unwrap_or(issuer))
    }

    /// The IAM provider that IRSA roles trust.
    pub fn oidc_provider(&self) -> Option<OidcProvider> {
        let host = self.oidc_host()?;
        Some(OidcProvider {
            arn: self.arn(&format!("oidc-provider/{host}")),
            host: host.to_owned(),
            audience: self.config.roles.oidc_audience.clone(),
        })
    }

    /// The ARN of something in the account's IAM. Until the account and the region are known it
    /// has only the right length, and no role is synced.
    pub fn arn(&self, resource: &str) -> String {
        let partition = self.region().map_or("aws", arn::partition_of);
        let account = self.account().unwrap_or(arn::NO_ACCOUNT);
        format!("arn:{partition}:iam::{account}:{resource}")
    }

    /// The ARN of a managed policy that is given by its name or its ARN.
    pub fn policy_arn(&self, policy: &str) -> String {
        if policy.starts_with("arn:") {
            policy.to_owned()
        } else {
            self.arn(&format!("policy/{policy}"))
        }
    }

    /// The cluster's name in EKS. Without it no association is made.
    pub fn eks_cluster(&self) -> Option<&str> {
        self.config.eks_cluster.as_deref()
    }

    /// Like `arn`, it has only about the right length until the account and the region are known.
    pub fn eks_cluster_arn(&self) -> Option<String> {
        let (name, region) = (self.eks_cluster()?, self.region().unwrap_or("us-east-1"));
        let (partition, account) = (
            arn::partition_of(region),
            self.account().unwrap_or(arn::NO_ACCOUNT),
        );
        Some(format!(
            "arn:{partition}:eks:{region}:{account}:cluster/{name}"
        ))
    }

    /// The issuer whose IAM provider Portreeve is asked to create.
    pub fn oidc_host_to_register(&self) -> Option<&str> {
        self.oidc_host().filter(|_| {
            self.legacy
                .as_ref()
                .is_some_and(|l| l.creates_oidc_provider)
        })
    }

    /// The cluster's identity, with the values from `AwsConfig` and the ConfigMap applied.
    pub fn resolved_identity(&self) -> ClusterIdentity {
        ClusterIdentity {
            cluster: self.cluster().map(str::to_owned),
            account: self.account().map(str::to_owned),
            region: self.region().map(str::to_owned),
            oidc_issuer: self.oidc_issuer().map(str::to_owned),
        }
    }

    pub fn pattern(&self) -> Pattern<'_> {
        match (&self.config.roles.name_pattern, &self.legacy) {
            (None, Some(legacy)) => Pattern::Legacy(&legacy.name_pattern),
            (text, _) => Pattern::Native {
                text: text.as_deref().unwrap_or(DEFAULT_PATTERN),
                cluster: self.cluster(),
            },
        }
    }

    /// A name or an ARN. An empty one in `AwsConfig` turns the ConfigMap's off.
    pub fn boundary(&self) -> Option<&str> {
        let legacy = || Some(self.legacy.as_ref()?.boundary.as_str());
        self.config
            .roles
            .permissions_boundary
            .as_deref()
            .or_else(legacy)
            .filter(|b| !b.is_empty())
    }

    /// Names or ARNs.
    pub fn managed_policies(&self) -> &[String] {
        let legacy = || Some(&self.legacy.as_ref()?.managed_policies);
        self.config
            .roles
            .managed_policies
            .as_ref()
            .or_else(legacy)
            .map_or(&[], Vec::as_slice)
    }

    /// The same, as ARNs.
    pub fn platforms_policies(&self) -> BTreeSet<String> {
        let listed = self.managed_policies().iter();
        listed.map(|policy| self.policy_arn(policy)).collect()
    }

    pub fn default_trust(&self) -> Option<DefaultTrust<'_>> {
        let legacy = || {
            self.legacy
                .as_ref()?
                .default_trust
                .as_deref()
                .map(DefaultTrust::Legacy)
        };
        self.config
            .roles
            .default_trust_policy
            .as_ref()
            .map(DefaultTrust::Native)
            .or_else(legacy)
    }

    pub fn retains(&self) -> bool {
        self.config.roles.deletion_policy == Some(DeletionPolicy::Retain)
    }

    pub fn prunes(&self) -> bool {
        self.config.roles.prune == Some(true)
    }

    /// Why no role can be synced or deleted under these settings.
    pub fn blocker(&self) -> Option<String> {
        match &self.legacy {
            Some(legacy) => legacy.problem.clone().or_else(|| {
                let (named, actual) = (legacy.account.as_ref()?, self.identity.account.as_ref()?);
                (named != actual).then(|| {
                    format!(
                        "iam-manager's ConfigMap names the AWS account {named}, but Portreeve's \
                     credentials are for {actual}; correct one of them"
                    )
                })
            }),
            None if self.cluster().is_none() => Some(
                "Portreeve has no cluster name to mark its roles with; start it with \
                 --cluster-name, or with --iam-manager-config and iam-manager's ConfigMap"
                    .into(),
            ),
            None => None,
        }
    }

    /// What Portreeve's permissions must cover, but for the guardrails. `names` are those of the roles it is to keep.
    pub fn scope(&self, names: impl IntoIterator<Item = String>) -> Scope {
        let glob = self.pattern().glob().ok();
        let prefix = self.pattern().fixed_start().ok();
        let outside = names
            .into_iter()
            .filter(|name| prefix.as_ref().is_none_or(|p| !name.starts_with(p)));
        let outside: BTreeSet<_> = outside.collect();
        Scope {
            role_name_globs: glob.into_iter().chain(outside).collect(),
            has_inventory: self.config.inventory.interval().is_some(),
            boundary: self.boundary().map(str::to_owned),
            managed_policies: self.managed_policies().to_vec(),
            oidc_provider_host: self.oidc_host_to_register().map(str::to_owned),
            reads_policies: self.prunes(),
            fallback_region: self.legacy.as_ref().map(|legacy| legacy.region.clone()),
            eks_cluster: self.config.eks_cluster.clone(),
            eks_region: (self.identity.region.clone()).or_else(|| self.config.region.clone()),
            ..Scope::default()
        }
    }

    pub fn name_of(&self, role: &ParsedIamrole, privileged: bool) -> Result<String, NameError> {
        self.pattern().name_of(role, privileged)
    }
}

/// What is wrong with the parts of an `AwsConfig` that shape roles.
pub fn judge(object: &Value) -> Vec<Finding> {
    // An AwsConfig that does not parse is refused by `aws::judge_config`.
    let Ok(config) = aws::read_spec(object) else {
        return Vec::new();
    };
    let mut findings = Vec::new();
    let mut refuse =
        |path, why: String| findings.push(Finding::refusal(Rule::AwsConfig, path, why));
    let (roles, at) = (&config.roles, |field| {
        FieldPath::of("spec.roles").key(field)
    });
    if let Some(text) = &roles.name_pattern
        && let Err(why) = (Pattern::Native {
            text,
            cluster: Some("cluster"),
        })
        .glob()
    {
        refuse(at("namePattern"), why.to_string());
    }
    let boundary = roles
        .permissions_boundary
        .iter()
        .filter(|boundary| !boundary.is_empty());
    let managed = roles.managed_policies.iter().flatten().enumerate();
    let managed = managed.map(|(index, policy)| (at("managedPolicies").index(index), policy));
    for (path, policy) in boundary
        .map(|policy| (at("permissionsBoundary"), policy))
        .chain(managed)
    {
        if !is_policy_reference(policy) {
            refuse(
                path,
                format!("{policy:?} is neither the name nor the ARN of a managed policy"),
            );
        }
    }
    if roles
        .oidc_issuer
        .as_ref()
        .is_some_and(|issuer| !is_issuer(issuer))
    {
        refuse(
            at("oidcIssuer"),
            "write the issuer as https://HOST/PATH".into(),
        );
    }
    if (roles.oidc_audience.as_deref()).is_some_and(|audience| !is_audience(audience)) {
        refuse(
            at("oidcAudience"),
            "write one of the provider's client IDs, such as sts.amazonaws.com".into(),
        );
    }
    if let Some(document) = &roles.default_trust_policy {
        findings.extend(judge_default_trust(document, &at("defaultTrustPolicy")));
    }
    findings
}

fn judge_default_trust(template: &Value, at: &FieldPath) -> Vec<Finding> {
    let sample = ClusterIdentity {
        cluster: Some("cluster".into()),
        account: Some("111122223333".into()),
        region: Some("us-east-1".into()),
        oidc_issuer: None,
    };
    match DefaultTrust::Native(template).render("namespace", &sample) {
        Err(why) => vec![Finding::refusal(
            Rule::AwsConfig,
            at.clone(),
            why.to_string(),
        )],
        Ok(None) => Vec::new(),
        Ok(Some(document)) => match Policy::parse(&document, Kind::Trust, at) {
            Ok(parsed) => policy::lint(&document, &parsed, at),
            Err(problems) => problems,
        },
    }
}

fn is_policy_reference(text: &str) -> bool {
    let name = match Arn::parse(text) {
        Some(Arn {
            service: "iam",
            region: "",
            resource,
            ..
        }) => resource.strip_prefix("policy/").unwrap_or_default(),
        _ => text,
    };
    !name.is_empty()
        && name
            .chars()
            .all(|c| naming::is_name_character(c) || c == '/')
}

fn is_issuer(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_graphic() && !"?#*".contains(c);
    text.strip_prefix("https://")
        .is_some_and(|host| !host.is_empty() && host.chars().all(is_plain))
}

/// A `$` could start a policy variable.
fn is_audience(text: &str) -> bool {
    (1..=255).contains(&text.len()) && text.chars().all(|c| c.is_ascii_graphic() && c != '$')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_unusable_role_setting_is_named() {
        let config = json!({"spec": {"roles": {
            "namePattern": "k8s-{{team}}", "permissionsBoundary": "a b", "oidcIssuer": "http://x",
            "oidcAudience": "",
            "managedPolicies": ["path/ok", "arn:aws:iam::aws:policy/Ok", "arn:aws:iam::1:role/no"],
            "defaultTrustPolicy": {"Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole",
                "Principal": {"AWS": "arn:aws:iam::{{acount}}:root"}}]}}}});
        let paths: Vec<_> = judge(&config)
            .iter()
            .map(|finding| finding.path.to_string())
            .collect();
        let roles = [
            "namePattern",
            "permissionsBoundary",
            "managedPolicies[2]",
            "oidcIssuer",
            "oidcAudience",
            "defaultTrustPolicy",
        ];
        assert_eq!(paths, roles.map(|field| format!("spec.roles.{field}")));
    }
}
