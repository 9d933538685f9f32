//! Chooses the region and the credentials to connect with, or says what is still missing.

mod not_ready;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::not_ready::{NotReady, Reason};
use super::{
    config::{AwsConfigSpec, ConfigError},
    environment::Environment,
    openshift::{Endpoints, Mode, Platform},
    request,
    secret::{SECRET_NAME, SecretCredentials, SecretError},
};
use crate::model::arn::is_region;

/// Everything that the choice of region and credentials depends on.
#[derive(Clone, Debug)]
pub struct ConnectionInputs {
    pub environment: Environment,
    pub config: Result<Arc<AwsConfigSpec>, ConfigError>,
    pub fallback_region: Option<String>,
    /// `None` if the cluster is not OpenShift.
    pub platform: Option<Platform>,
    pub mode: Mode,
    pub secret: Option<Result<SecretCredentials, SecretError>>,
    /// Whether the `credentials` feature is on.
    pub may_request: bool,
    /// Why the Cloud Credential Operator says it cannot serve the request.
    pub request_failure: Option<String>,
}

/// How to connect to AWS. When it changes, a new session is opened.
#[derive(Clone, Debug, PartialEq)]
pub struct ConnectionConfig {
    pub region: String,
    pub credentials: CredentialSource,
    pub endpoints: Endpoints,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    pub name: String,
    pub source: &'static str,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CredentialSource {
    Environment,
    Profile,
    /// One that a command was given.
    NamedProfile(String),
    /// IRSA.
    WebIdentity,
    /// EKS Pod Identity.
    Container,
    Secret(SecretCredentials),
    /// The shared files, then the node's own role.
    DefaultChain,
}

impl CredentialSource {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Environment => "Environment",
            Self::Profile | Self::NamedProfile(_) => "Profile",
            Self::WebIdentity => "WebIdentity",
            Self::Container => "Container",
            Self::Secret(SecretCredentials::Keys(_)) => "Secret",
            Self::Secret(SecretCredentials::WebIdentity { .. }) => "SecretWebIdentity",
            Self::DefaultChain => "DefaultChain",
        }
    }
}

impl ConnectionInputs {
    /// The inputs for a command, which uses its caller's credentials and never the cluster's.
    pub fn for_command(environment: Environment, config: Arc<AwsConfigSpec>) -> Self {
        let credentials = environment
            .credentials
            .clone()
            .or(Some(CredentialSource::DefaultChain));
        Self {
            environment: Environment {
                credentials,
                ..environment
            },
            config: Ok(config),
            fallback_region: None,
            platform: None,
            mode: Mode::default(),
            secret: None,
            may_request: false,
            request_failure: None,
        }
    }

    pub fn resolve(&self) -> Result<ConnectionConfig, NotReady> {
        Ok(ConnectionConfig {
            region: self.region()?.name,
            credentials: self.credentials()?,
            endpoints: self.platform.clone().unwrap_or_default().endpoints,
        })
    }

    pub fn region(&self) -> Result<Region, NotReady> {
        let configured = match (&self.environment.region, &self.config) {
            (None, Err(error)) => return Err(NotReady::new(Reason::InvalidConfig, error)),
            (_, config) => config
                .as_ref()
                .ok()
                .and_then(|config| config.region.as_ref()),
        };
        let candidates = [
            ("Environment", self.environment.region.as_ref()),
            ("AwsConfig", configured),
            (
                "Infrastructure",
                self.platform
                    .as_ref()
                    .and_then(|found| found.region.as_ref()),
            ),
            ("IamManager", self.fallback_region.as_ref()),
            ("Profile", self.environment.profile_region.as_ref()),
        ];
        let advice = "set spec.region in the AwsConfig named default, or the AWS_REGION variable";
        let first = candidates
            .into_iter()
            .find_map(|(source, name)| Some((source, name?)));
        let Some((source, name)) = first else {
            let message = format!("no AWS region is known; {advice}");
            return Err(NotReady::new(Reason::NoRegion, message));
        };
        if !is_region(name) {
            let message = format!("{name:?}, from {source}, is not a region; {advice}");
            return Err(NotReady::new(Reason::NoRegion, message));
        }
        Ok(Region {
            name: name.clone(),
            source,
        })
    }

    pub fn credentials(&self) -> Result<CredentialSource, NotReady> {
        if let Some(explicit) = &self.environment.credentials {
            return Ok(explicit.clone());
        }
        match (&self.secret, &self.platform) {
            (Some(Ok(from_secret)), _) => Ok(CredentialSource::Secret(from_secret.clone())),
            (Some(Err(error)), _) => Err(NotReady::new(Reason::InvalidSecret, error)),
            (None, None) => Ok(CredentialSource::DefaultChain),
            // On OpenShift the node's role belongs to the cluster, so Portreeve must not use it.
            (None, Some(_)) => Err(NotReady::new(
                Reason::NoCredentials,
                format!(
                    "waiting for AWS credentials in the Secret {SECRET_NAME}: {}",
                    self.why_secret_is_missing()
                ),
            )),
        }
    }

    /// Whether Portreeve keeps a CredentialsRequest here.
    pub fn manages_request(&self) -> bool {
        let on_aws = self
            .platform
            .as_ref()
            .is_some_and(|platform| platform.on_aws);
        self.may_request && on_aws && self.environment.credentials.is_none()
    }

    fn why_secret_is_missing(&self) -> String {
        let by_hand = "create it with the keys of a user that has the policy which `portreeve \
                       credentials` prints";
        if !self.may_request {
            return format!("the credentials feature is off; turn it on, or {by_hand}");
        }
        if !self.manages_request() {
            return format!("OpenShift's Infrastructure does not say AWS; {by_hand}");
        }
        match (self.mode, &self.request_failure) {
            (Mode::Manual, _) => format!("the cluster's credentials mode is Manual; {by_hand}"),
            (Mode::Sts, _) if self.environment.sts_role.is_none() => {
                "the cluster uses STS; make a role from `portreeve credentials --format request` \
                 and put its ARN in the ROLEARN variable"
                    .into()
            }
            (_, Some(failure)) => format!("the Cloud Credential Operator reports {failure}"),
            (_, None) => format!(
                "the Cloud Credential Operator has yet to serve the CredentialsRequest {}/{}",
                request::NAMESPACE,
                request::NAME
            ),
        }
    }
}
