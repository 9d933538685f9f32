//! What OpenShift's own objects say about the cluster.

use serde_json::Value;

use crate::model::{at, items_at, text_at};

/// The name of OpenShift's `Infrastructure`, `CloudCredential` and `Authentication`.
pub const SINGLETON: &str = "cluster";

/// What `Infrastructure` says. Only an OpenShift cluster has that object.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Platform {
    pub on_aws: bool,
    pub region: Option<String>,
    pub endpoints: Endpoints,
}

/// Where a private cluster reaches AWS.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Endpoints {
    pub iam: Option<String>,
    pub sts: Option<String>,
}

impl Platform {
    pub fn read(infrastructure: &Value) -> Self {
        let status = at(infrastructure, "status.platformStatus");
        if text_at(status, "type") != "AWS" {
            return Self::default();
        }
        let endpoint = |service: &str| {
            let mut endpoints = items_at(status, "aws.serviceEndpoints").iter();
            let endpoint = endpoints.find(|endpoint| text_at(endpoint, "name") == service)?;
            non_empty(text_at(endpoint, "url"))
        };
        Self {
            on_aws: true,
            region: non_empty(text_at(status, "aws.region")),
            endpoints: Endpoints {
                iam: endpoint("iam"),
                sts: endpoint("sts"),
            },
        }
    }
}

/// How the Cloud Credential Operator provides credentials.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// The operator picks Mint or Passthrough, and records its choice where Portreeve cannot read it.
    #[default]
    Automatic,
    Mint,
    Passthrough,
    Manual,
    Sts,
}

impl Mode {
    pub fn new(credentials_mode: Option<&str>, has_issuer: bool) -> Self {
        match credentials_mode {
            Some("Mint") => Self::Mint,
            Some("Passthrough") => Self::Passthrough,
            Some("Manual") if has_issuer => Self::Sts,
            Some("Manual") => Self::Manual,
            _ => Self::Automatic,
        }
    }
}

/// OpenShift writes an empty string for "not set".
pub fn non_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}
