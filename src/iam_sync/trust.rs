//! A role's trust policy: the platform's default, then IRSA and Pod Identity, then the Iamrole's own
//! statements.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::{
    settings::Settings,
    template::{TemplateError, render, unsupported},
};
use crate::{
    model::{ClusterIdentity, at},
    policy::{self, POD_IDENTITY_SERVICE, USUAL_TRUST_CHARACTERS},
    role::document::{self, VERSION, normal_form, one_or_many, statements},
};

pub const MOST_SERVICE_ACCOUNTS: usize = 32;
const CLUSTER_TAG: &str = "aws:RequestTag/eks-cluster-arn";
const NAMESPACE_TAG: &str = "aws:RequestTag/kubernetes-namespace";
const ACCOUNT_TAG: &str = "aws:RequestTag/kubernetes-service-account";

/// Why a role has no trust policy to write.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum TrustError {
    #[error(
        "the role has no trust policy, so it cannot be made, and if it exists it loses only its \
         ServiceAccounts' trust; add one, which may be a lone Deny, or name a ServiceAccount in \
         the annotation iam.amazonaws.com/irsa-service-account"
    )]
    Missing,
    #[error(
        "IRSA needs the cluster's OIDC issuer, which the API server did not give; the platform \
         team can set roles.oidcIssuer in AwsConfig"
    )]
    NoIssuer,
    #[error(
        "Pod Identity needs the cluster's name in EKS; the platform team can set eksCluster in \
         AwsConfig"
    )]
    NoEksCluster,
    #[error("the default trust policy cannot be used: {0}")]
    UnusableDefault(String),
}

/// It is serialised as its message, because that text is part of `status.syncedHash`.
impl serde::Serialize for TrustError {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The trust policy of a role whose Iamrole has none, with its variables still in it.
#[derive(Clone, Copy)]
pub enum DefaultTrust<'a> {
    Native(&'a Value),
    Legacy(&'a str),
}

impl DefaultTrust<'_> {
    pub fn render(
        self,
        namespace: &str,
        identity: &ClusterIdentity,
    ) -> Result<Option<Value>, TrustError> {
        let (text, names) = match self {
            Self::Native(document) => (
                document.to_string(),
                ["account", "cluster", "namespace", "region"],
            ),
            Self::Legacy(text) => (
                text.to_owned(),
                [".AccountID", ".ClusterName", ".NamespaceName", ".Region"],
            ),
        };
        // iam-manager renders a cluster with no name as no text.
        let cluster = identity
            .cluster
            .as_deref()
            .or(matches!(self, Self::Legacy(_)).then_some(""));
        let values = [
            identity.account.as_deref(),
            cluster,
            Some(namespace),
            identity.region.as_deref(),
        ];
        let rendered = render(&text, |action| {
            let (_, value) = (names.iter().zip(values).find(|(name, _)| **name == action))
                .ok_or_else(|| unsupported(action, &names.join(", ")))?;
            let value = value.ok_or_else(|| TemplateError::UnknownValue(action.to_owned()))?;
            Ok(value.replace('\\', "\\\\").replace('"', "\\\""))
        });
        let json = rendered.map_err(|error| TrustError::UnusableDefault(error.to_string()))?;
        let mut document: Value = serde_json::from_str(&json)
            .map_err(|error| TrustError::UnusableDefault(error.to_string()))?;
        if let (Self::Legacy(_), Some(Value::Array(statements))) =
            (self, document.get_mut("Statement"))
        {
            statements.iter_mut().for_each(as_iam_manager_reads_it);
        }
        Ok(document::trust_for_iam(document))
    }
}

/// iam-manager drops what its own type has no field for. Keeping that would change who can assume
/// every adopted role.
fn as_iam_manager_reads_it(statement: &mut Value) {
    if let Some(Value::Object(operators)) = statement.get_mut("Condition") {
        operators.retain(|name, _| name == "StringEquals" || name == "StringLike");
    }
    if let Value::Object(fields) = statement {
        fields.remove("Sid");
    }
}

/// The cluster's issuer, as an identity provider in IAM.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub struct OidcProvider {
    pub arn: String,
    /// The issuer without `https://`.
    pub host: String,
    pub audience: Option<String>,
}

impl OidcProvider {
    fn statement(&self, subjects: Value) -> Value {
        let mut tests = vec![(format!("{}:sub", self.host), subjects)];
        let audience = self.audience.as_deref();
        tests.extend(audience.map(|audience| (format!("{}:aud", self.host), audience.into())));
        json!({
            "Effect": "Allow",
            "Action": "sts:AssumeRoleWithWebIdentity",
            "Principal": {"Federated": self.arn},
            "Condition": {"StringEquals": Value::from_iter(tests)},
        })
    }

    /// One statement for these ServiceAccounts.
    pub fn trusting(&self, namespace: &str, names: &[&str]) -> Value {
        self.statement(one_or_list(
            names.iter().map(|name| subject(namespace, name)),
        ))
    }

    /// Whether the policy has a statement that names the ServiceAccount.
    pub fn is_trusted(&self, trust: &Value, namespace: &str, name: &str) -> bool {
        let (key, wanted) = (format!("{}:sub", self.host), subject(namespace, name));
        let own = statements(trust)
            .iter()
            .filter(|it| self.is_irsa_statement(it));
        own.filter_map(|it| at(it, "Condition.StringEquals").get(&key))
            .flat_map(one_or_many)
            .any(|it| *it == wanted)
    }

    /// Whether the statement admits named ServiceAccounts of this cluster, and nobody else.
    pub fn is_irsa_statement(&self, statement: &Value) -> bool {
        let subjects = at(statement, "Condition.StringEquals").get(format!("{}:sub", self.host));
        let principal = statement.get("Principal").map(normal_form);
        document::is_grant(statement)
            && subjects.is_some()
            && principal == Some(normal_form(&json!({"Federated": self.arn})))
    }
}

fn subject(namespace: &str, name: &str) -> String {
    format!("system:serviceaccount:{namespace}:{name}")
}

fn one_or_list(texts: impl Iterator<Item = String>) -> Value {
    let texts: Vec<_> = texts.collect();
    match texts.as_slice() {
        [one] => one.as_str().into(),
        _ => texts.into(),
    }
}

/// EKS sets these tags, so an association for any other pod gets no credentials.
fn pod_identity_statement(cluster_arn: &str, namespace: &str, names: &[&str]) -> Value {
    json!({
        "Effect": "Allow",
        "Action": ["sts:AssumeRole", "sts:TagSession"],
        "Principal": {"Service": POD_IDENTITY_SERVICE},
        "Condition": {"StringEquals": {
            CLUSTER_TAG: cluster_arn,
            NAMESPACE_TAG: namespace,
            ACCOUNT_TAG: one_or_list(names.iter().map(ToString::to_string)),
        }},
    })
}

/// For a statement such as Portreeve writes for Pod Identity, the cluster's name in EKS with each
/// ServiceAccount. It is empty for any other.
pub fn pod_identities(statement: &Value) -> Vec<(&str, &str)> {
    let tested = |key: &str| {
        at(statement, "Condition.StringEquals")
            .get(key)
            .map_or(&[][..], one_or_many)
    };
    let is_for_pods = one_or_many(at(statement, "Principal.Service")) == [POD_IDENTITY_SERVICE];
    let cluster = tested(CLUSTER_TAG)
        .first()
        .and_then(|arn| arn.as_str()?.split_once(":cluster/"));
    let Some((_, cluster)) = cluster.filter(|_| is_for_pods && document::is_grant(statement))
    else {
        return Vec::new();
    };
    let names = tested(ACCOUNT_TAG).iter().filter_map(Value::as_str);
    names.map(|name| (cluster, name)).collect()
}

/// A role's whole trust policy.
#[derive(Clone, Debug, PartialEq)]
pub struct TrustPolicy {
    pub document: Value,
    /// The same policy with a statement for each ServiceAccount, where that is too long to be
    /// `document`. An account with a raised quota may hold it already.
    pub long_form: Option<Value>,
}

/// The statements that come beside the ServiceAccounts': the Iamrole's own, or else the default.
pub fn own_or_default(
    own: Option<Value>,
    namespace: &str,
    settings: &Settings,
) -> Result<Option<Value>, TrustError> {
    match (own, settings.default_trust()) {
        (None, Some(default)) => default.render(namespace, &settings.resolved_identity()),
        (own, _) => Ok(own),
    }
}

/// The trust policy of a role with these statements of its own and these ServiceAccounts.
pub fn assemble(
    own: Option<Value>,
    irsa: &[&str],
    pod_identity: &[&str],
    namespace: &str,
    settings: &Settings,
) -> Result<TrustPolicy, TrustError> {
    let is_own = own.is_some();
    let written = own_or_default(own, namespace, settings)?.unwrap_or_default();
    let dropped: HashSet<_> = dropped(&written, settings).into_iter().collect();
    let kept = statements(&written).iter().enumerate();
    let kept = kept.filter(|(index, _)| !dropped.contains(index));
    let kept: Vec<_> = kept.map(|(_, statement)| statement.clone()).collect();
    let with = |added: &[Value]| {
        if is_own {
            join(added.iter().chain(&kept))
        } else {
            join(kept.iter().chain(added))
        }
    };
    let plain = |document| TrustPolicy {
        document,
        long_form: None,
    };
    if irsa.is_empty() && pod_identity.is_empty() {
        if kept.is_empty() {
            return Err(TrustError::Missing);
        }
        return Ok(plain(with(&[])));
    }

    let (provider, cluster) = (settings.oidc_provider(), settings.eks_cluster_arn());
    let in_groups_of = |size: usize| -> Result<Value, TrustError> {
        let mut added = Vec::new();
        for names in irsa.chunks(size) {
            let provider = provider.as_ref().ok_or(TrustError::NoIssuer)?;
            added.push(provider.trusting(namespace, names));
        }
        for names in pod_identity.chunks(size) {
            let cluster = cluster.as_ref().ok_or(TrustError::NoEksCluster)?;
            added.push(pod_identity_statement(cluster, namespace, names));
        }
        Ok(with(&added))
    };
    let (separate, most) = (in_groups_of(1)?, irsa.len().max(pod_identity.len()));
    if most == 1 || policy::size(&separate) <= USUAL_TRUST_CHARACTERS {
        return Ok(plain(separate));
    }
    Ok(TrustPolicy {
        document: in_groups_of(most)?,
        long_form: Some(separate),
    })
}

/// One document, in which each statement appears once.
fn join<'a>(statements: impl Iterator<Item = &'a Value>) -> Value {
    let mut statements: Vec<_> = statements.collect();
    if statements.len() > 1 {
        let mut seen = HashSet::new();
        statements.retain(|statement| seen.insert(normal_form(statement)));
    }
    json!({"Version": VERSION, "Statement": statements})
}

/// The positions of the statements that iam-manager leaves out, where its ConfigMap is obeyed.
///
/// It keeps only the last grant to one principal with a `:sub` that ends in `:*`, so keeping the
/// others would widen a live role. A Deny is never dropped.
pub fn dropped(document: &Value, settings: &Settings) -> Vec<usize> {
    if settings.legacy.is_none() {
        return Vec::new();
    }
    let (mut last_of_kind, mut dropped) = (HashMap::new(), Vec::new());
    for (index, statement) in statements(document).iter().enumerate() {
        if document::is_grant(statement)
            && has_open_subject(statement)
            && let Value::Object(mut fields) = normal_form(statement)
        {
            fields.remove("Condition");
            dropped.extend(last_of_kind.insert(Value::Object(fields), index));
        }
    }
    dropped
}

fn has_open_subject(statement: &Value) -> bool {
    let patterns = at(statement, "Condition.StringLike").as_object();
    patterns.into_iter().flatten().any(|(key, pattern)| {
        key.ends_with(":sub") && pattern.as_str().is_some_and(|text| text.ends_with(":*"))
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::iam_sync::fixtures;

    const HOST: &str = "oidc.eks.eu-central-1.amazonaws.com/id/0123456789ABCDEF0123456789ABCDEF";

    fn native() -> Settings {
        let mut settings = Settings::default();
        settings.identity.oidc_issuer = Some(format!("https://{HOST}"));
        settings
    }

    fn for_repository(effect: &str, name: &str) -> Value {
        json!({"Effect": effect, "Action": "sts:AssumeRoleWithWebIdentity", "Principal": {"Federated": "p"},
            "Condition": {"StringLike": {"h:sub": format!("repo:acme/{name}:*")}}})
    }

    #[test]
    fn only_under_iam_managers_config_map_does_a_later_grant_replace_an_earlier_one() {
        let all = [("Allow", "a"), ("Allow", "b"), ("Deny", "c"), ("Deny", "d")]
            .map(|(effect, name)| for_repository(effect, name));
        let written = |settings| {
            let own = json!({"Statement": [all[0], all[1], all[2], all[3], all[3]]});
            assemble(Some(own), &[], &[], "shop", &settings)
                .unwrap()
                .document
        };
        assert_eq!(statements(&written(native())), all);
        assert_eq!(statements(&written(fixtures::settings(&[]))), &all[1..]);
    }

    #[test]
    fn service_accounts_share_a_statement_only_where_separate_ones_do_not_fit() {
        let names = ["a", "b", "c", "d", "e", "f", "g"];
        let trust = |count| assemble(None, &names[..count], &[], "shop", &native()).unwrap();
        let (five, seven) = (trust(5), trust(7));
        assert_eq!(
            (statements(&five.document).len(), five.long_form),
            (5, None)
        );
        let [shared] = statements(&seven.document) else {
            panic!("{seven:?}")
        };
        assert_eq!(
            shared["Condition"]["StringEquals"],
            json!({format!("{HOST}:sub"): names.map(|it| format!("system:serviceaccount:shop:{it}"))})
        );
        assert_eq!(statements(&seven.long_form.unwrap()).len(), 7);
    }

    #[test]
    fn an_audience_is_demanded_only_where_the_platform_asks_for_it() {
        let audience = |settings: &Settings| {
            let trust = assemble(None, &["api"], &[], "shop", settings)
                .unwrap()
                .document;
            trust["Statement"][0]["Condition"]["StringEquals"][format!("{HOST}:aud")].clone()
        };
        let mut settings = native();
        assert_eq!(audience(&settings), Value::Null);
        Arc::make_mut(&mut settings.config).roles.oidc_audience = Some("openshift".into());
        assert_eq!(audience(&settings), "openshift");
    }

    #[test]
    fn iam_managers_default_is_rendered_as_it_would_render_it() {
        let identity = ClusterIdentity {
            cluster: Some("demo".into()),
            account: Some("1".into()),
            ..ClusterIdentity::default()
        };
        let text = r#"{"Statement": [{"Sid": "x", "Principal": {"AWS": "{{.AccountID}}/{{ .ClusterName }}"},
            "Condition": {"Bool": {"k": "true"}}}]}"#;
        let rendered = DefaultTrust::Legacy(text)
            .render("shop", &identity)
            .unwrap()
            .unwrap();
        assert_eq!(
            statements(&rendered),
            [json!({"Principal": {"AWS": "1/demo"}})]
        );
    }
}
