//! Which region and which credentials to use, or what is still missing.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use super::{
    config::AwsConfigSpec,
    environment::Environment,
    openshift::{Endpoints, Mode, Platform},
    request,
    secret::{Provided, SECRET_NAME},
};
use crate::model::arn::is_region;

const STARTING: &str = "Starting";

/// Everything that the choice depends on.
#[derive(Clone, Debug)]
pub struct Facts {
    pub environment: Environment,
    pub config: Result<Arc<AwsConfigSpec>, String>,
    pub fallback_region: Option<String>,
    /// Absent off OpenShift.
    pub platform: Option<Platform>,
    pub mode: Mode,
    pub secret: Option<Result<Provided, String>>,
    /// Whether the `credentials` feature is on.
    pub may_request: bool,
    /// Why the Cloud Credential Operator says it cannot serve the request.
    pub request_failure: Option<String>,
}

/// The way to AWS. When it changes, the session is made again.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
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
    /// IRSA.
    WebIdentity,
    /// EKS Pod Identity.
    Container,
    Secret(Provided),
    /// The shared files, then the node's own role.
    DefaultChain,
}

impl CredentialSource {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Environment => "Environment",
            Self::Profile => "Profile",
            Self::WebIdentity => "WebIdentity",
            Self::Container => "Container",
            Self::Secret(Provided::Keys(_)) => "Secret",
            Self::Secret(Provided::WebIdentity { .. }) => "SecretWebIdentity",
            Self::DefaultChain => "DefaultChain",
        }
    }
}

/// What Portreeve waits for before it can call AWS.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Wait {
    /// The reason of the `Ready` condition.
    pub reason: &'static str,
    /// The cause, then the way out.
    pub message: String,
}

impl Wait {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }

    /// A wait that normally ends in a moment.
    pub fn starting(message: impl Into<String>) -> Self {
        Self::new(STARTING, message)
    }

    pub fn is_starting(&self) -> bool {
        self.reason == STARTING
    }
}

impl Facts {
    /// The facts for a command, which uses its caller's credentials and never the cluster's.
    pub fn of_command(environment: Environment, config: Arc<AwsConfigSpec>) -> Self {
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

    pub fn route(&self) -> Result<Route, Wait> {
        Ok(Route {
            region: self.region()?.name,
            credentials: self.credentials()?,
            endpoints: self.platform.clone().unwrap_or_default().endpoints,
        })
    }

    pub fn region(&self) -> Result<Region, Wait> {
        let configured = match (&self.environment.region, &self.config) {
            (None, Err(error)) => return Err(Wait::new("InvalidConfig", error)),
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
        let way_out = "set spec.region in the AwsConfig named default, or the AWS_REGION variable";
        let message = match candidates
            .into_iter()
            .find_map(|(source, name)| Some((source, name?)))
        {
            Some((source, name)) if is_region(name) => {
                return Ok(Region {
                    name: name.clone(),
                    source,
                });
            }
            Some((source, name)) => format!("{name:?}, from {source}, is not a region; {way_out}"),
            None => format!("no AWS region is known; {way_out}"),
        };
        Err(Wait::new("NoRegion", message))
    }

    pub fn credentials(&self) -> Result<CredentialSource, Wait> {
        if let Some(explicit) = &self.environment.credentials {
            return Ok(explicit.clone());
        }
        match (&self.secret, &self.platform) {
            (Some(Ok(provided)), _) => Ok(CredentialSource::Secret(provided.clone())),
            (Some(Err(error)), _) => Err(Wait::new("InvalidSecret", error)),
            (None, None) => Ok(CredentialSource::DefaultChain),
            // On OpenShift the node's role is the cluster's own, and not Portreeve's to borrow.
            (None, Some(_)) => Err(Wait::new(
                "NoCredentials",
                format!(
                    "waiting for AWS credentials in the Secret {SECRET_NAME}: {}",
                    self.way_in()
                ),
            )),
        }
    }

    /// Whether Portreeve keeps a CredentialsRequest here.
    pub fn requests(&self) -> bool {
        let on_aws = self
            .platform
            .as_ref()
            .is_some_and(|platform| platform.on_aws);
        self.may_request && on_aws && self.environment.credentials.is_none()
    }

    fn way_in(&self) -> String {
        let by_hand = "create it with the keys of a user that has the policy which `portreeve \
                       credentials` prints";
        if !self.may_request {
            return format!("the credentials feature is off; turn it on, or {by_hand}");
        }
        if !self.requests() {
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
