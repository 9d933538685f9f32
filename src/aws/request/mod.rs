//! The CredentialsRequest through which OpenShift's Cloud Credential Operator gives access to AWS.

mod stored;
#[cfg(test)]
mod tests;

use serde_json::{Value, json};

pub use self::stored::{GRACE, SERVED_SPEC, Step, Stored};
use super::{
    config::judge_permissions,
    openshift::Mode,
    permissions::{
        Account, Permission, ROLE_POLICY_ROOM, Scope, USER_POLICY_ROOM, {self},
    },
    secret::SECRET_NAME,
};
use crate::model::arn::Arn;

pub const NAMESPACE: &str = "openshift-cloud-credential-operator";
pub const NAME: &str = "portreeve";
pub const API_VERSION: &str = "cloudcredential.openshift.io/v1";
const SERVICE_ACCOUNT: &str = "portreeve";
/// Where the Deployment projects its token. Left unset, the operator would assume another path.
const TOKEN_PATH: &str = "/var/run/secrets/openshift/serviceaccount/token";

/// What a request is made from.
pub struct Order<'a> {
    /// Portreeve's own namespace, where the Secret goes.
    pub namespace: &'a str,
    pub scope: &'a Scope,
    pub additional: &'a [Permission],
    pub account: Account<'a>,
    pub mode: Mode,
    pub sts_role: Option<&'a str>,
}

#[derive(Debug)]
pub struct Request {
    pub entries: Vec<Permission>,
    pub spec: Value,
    /// What was given up to make the statements fit.
    pub compromise: Option<String>,
    /// How far the statements hold in this mode.
    pub caveat: Option<&'static str>,
}

impl Request {
    /// Fails rather than ask for what the operator could not give, which degrades the cluster.
    pub fn new(order: &Order) -> Result<Self, String> {
        if let Some(finding) = judge_permissions(order.additional)
            .iter()
            .find(|f| f.refuses())
        {
            return Err(finding.to_string());
        }
        if order
            .sts_role
            .is_some_and(|role| !Arn::parse(role).is_some_and(|arn| arn.is_role()))
        {
            return Err("ROLEARN is not a role's ARN; write arn:aws:iam::ACCOUNT:role/NAME".into());
        }
        let (room, caveat) = match order.mode {
            Mode::Automatic | Mode::Mint => (USER_POLICY_ROOM, None),
            Mode::Passthrough => (ROLE_POLICY_ROOM, Some(PASSTHROUGH)),
            Mode::Manual | Mode::Sts => (ROLE_POLICY_ROOM, Some(BY_HAND)),
        };
        let fitted = permissions::fit(order.scope, order.additional, order.account, room)?;
        Ok(Self {
            spec: spec(order, &fitted.entries),
            entries: fitted.entries,
            compromise: fitted.compromise,
            caveat,
        })
    }

    pub fn object(&self) -> Value {
        json!({
            "apiVersion": API_VERSION,
            "kind": "CredentialsRequest",
            "metadata": {
                "name": NAME,
                "namespace": NAMESPACE,
                "labels": {"app.kubernetes.io/managed-by": "portreeve"},
            },
            "spec": self.spec,
        })
    }

    pub fn policy(&self) -> Value {
        permissions::document(&self.entries)
    }
}

const PASSTHROUGH: &str =
    "in Passthrough mode Portreeve gets the cluster's root key, so the statements limit nothing";
const BY_HAND: &str = "in this mode the statements, additionalPermissions included, change nothing \
                       until an administrator puts them on Portreeve's own role or user";

fn spec(order: &Order, entries: &[Permission]) -> Value {
    let mut provider = vec![
        ("apiVersion", json!(API_VERSION)),
        ("kind", json!("AWSProviderSpec")),
        ("statementEntries", json!(entries)),
    ];
    provider.extend(order.sts_role.map(|role| ("stsIAMRoleARN", json!(role))));
    let mut spec = vec![
        (
            "secretRef",
            json!({"name": SECRET_NAME, "namespace": order.namespace}),
        ),
        ("serviceAccountNames", json!([SERVICE_ACCOUNT])),
        ("providerSpec", provider.into_iter().collect()),
    ];
    if order.sts_role.is_some() || order.mode == Mode::Sts {
        spec.push(("cloudTokenPath", json!(TOKEN_PATH)));
    }
    spec.into_iter().collect()
}
