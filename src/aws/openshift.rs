//! What OpenShift's own objects say about the cluster.

use serde_json::Value;

/// The name of OpenShift's `Infrastructure`, `CloudCredential` and `Authentication`.
pub const SINGLETON: &str = "cluster";

/// `Infrastructure`. That it exists means that this is OpenShift.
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
        if text(infrastructure, "/status/platformStatus/type").as_deref() != Some("AWS") {
            return Self::default();
        }
        let endpoints = infrastructure.pointer("/status/platformStatus/aws/serviceEndpoints");
        let endpoint = |service: &str| {
            let named = |endpoint: &&Value| text(endpoint, "/name").as_deref() == Some(service);
            text(endpoints?.as_array()?.iter().find(named)?, "/url")
        };
        Self {
            on_aws: true,
            region: text(infrastructure, "/status/platformStatus/aws/region"),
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
    /// The operator picks Mint or Passthrough, and records which where Portreeve may not look.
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

/// The text at a JSON pointer. OpenShift writes an empty string for "not set".
pub fn text(object: &Value, pointer: &str) -> Option<String> {
    object
        .pointer(pointer)?
        .as_str()
        .filter(|text| !text.is_empty())
        .map(str::to_owned)
}
