//! The CredentialsRequest through which OpenShift's Cloud Credential Operator gives access to AWS.

mod stored;
#[cfg(test)]
mod tests;

use serde_json::{Value, json};

pub use self::stored::{Action, GRACE_PERIOD, SERVED_SPEC_ANNOTATION, StoredRequest};
use super::{
    config::judge_permissions,
    openshift::Mode,
    permissions::{
        self, Account, Permission, PolicyTooLarge, ROLE_POLICY_LIMIT, Scope, USER_POLICY_LIMIT,
    },
    secret::SECRET_NAME,
};
use crate::model::{Finding, arn::Arn};

pub const NAMESPACE: &str = "openshift-cloud-credential-operator";
pub const NAME: &str = "portreeve";
pub const API_VERSION: &str = "cloudcredential.openshift.io/v1";
const SERVICE_ACCOUNT: &str = "portreeve";
/// Where the Deployment projects its token. Left unset, the operator would assume another path.
const TOKEN_PATH: &str = "/var/run/secrets/openshift/serviceaccount/token";

/// What a request is made from.
pub struct RequestParams<'a> {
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
    /// Why the statements do not take effect by themselves in this credentials mode.
    pub caveat: Option<&'static str>,
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{0}")]
    InvalidPermission(Box<Finding>),
    #[error("ROLEARN is not a role's ARN; write arn:aws:iam::ACCOUNT:role/NAME")]
    InvalidRoleArn,
    #[error(transparent)]
    TooLarge(#[from] PolicyTooLarge),
}

impl Request {
    /// Fails rather than ask for what the operator could not give, which degrades the cluster.
    pub fn new(params: &RequestParams) -> Result<Self, RequestError> {
        let findings = judge_permissions(params.additional);
        if let Some(refusal) = findings.into_iter().find(Finding::refuses) {
            return Err(RequestError::InvalidPermission(Box::new(refusal)));
        }
        if let Some(role) = params.sts_role
            && !Arn::parse(role).is_some_and(|arn| arn.is_role())
        {
            return Err(RequestError::InvalidRoleArn);
        }
        let (room, caveat) = match params.mode {
            Mode::Automatic | Mode::Mint => (USER_POLICY_LIMIT, None),
            Mode::Passthrough => (ROLE_POLICY_LIMIT, Some(PASSTHROUGH)),
            Mode::Manual | Mode::Sts => (ROLE_POLICY_LIMIT, Some(BY_HAND)),
        };
        let fitted = permissions::fit(params.scope, params.additional, params.account, room)?;
        Ok(Self {
            spec: spec(params, &fitted.entries),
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

fn spec(params: &RequestParams, entries: &[Permission]) -> Value {
    let mut provider = vec![
        ("apiVersion", json!(API_VERSION)),
        ("kind", json!("AWSProviderSpec")),
        ("statementEntries", json!(entries)),
    ];
    provider.extend(params.sts_role.map(|role| ("stsIAMRoleARN", json!(role))));
    let mut spec = vec![
        (
            "secretRef",
            json!({"name": SECRET_NAME, "namespace": params.namespace}),
        ),
        ("serviceAccountNames", json!([SERVICE_ACCOUNT])),
        ("providerSpec", provider.into_iter().collect()),
    ];
    if params.sts_role.is_some() || params.mode == Mode::Sts {
        spec.push(("cloudTokenPath", json!(TOKEN_PATH)));
    }
    spec.into_iter().collect()
}
