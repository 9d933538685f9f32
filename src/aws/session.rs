//! Clients for one region and one source of credentials, which STS has accepted.

use std::{error::Error, iter, path::Path, time::Duration};

use aws_config::{
    BehaviorVersion, ConfigLoader, Region, SdkConfig, ecs::EcsCredentialsProvider,
    environment::EnvironmentVariableCredentialsProvider, profile::ProfileFileCredentialsProvider,
    provider_config::ProviderConfig, timeout::TimeoutConfig,
    web_identity_token::WebIdentityTokenCredentialsProvider,
};
use aws_credential_types::{
    Credentials,
    credential_fn::provide_credentials_fn,
    provider::{self, error::CredentialsError},
};
use aws_sdk_sts::error::{ErrorMetadata, ProvideErrorMetadata, SdkError};

use super::{
    config::Identity,
    connection::{ConnectionConfig, CredentialSource, NotReady, Reason},
    iam,
    secret::SecretCredentials,
};
use crate::model::{
    arn::{Arn, iam_region_of, without_session},
    printable, shortened,
};

const CALL_DEADLINE: Duration = Duration::from_secs(10);

pub struct Session {
    pub account: String,
    pub partition: String,
    pub region: String,
    pub iam: iam::Client,
    pub(super) caller: String,
    pub(super) settings: ConnectionConfig,
    pub(super) config: SdkConfig,
    sts: aws_sdk_sts::Client,
}

/// A session equals only itself.
impl PartialEq for Session {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Session {
    /// Builds new clients, so that nothing the SDK cached outlives a change of credentials.
    pub(super) async fn open(
        settings: ConnectionConfig,
        rate: iam::RateLimit,
    ) -> Result<Self, NotReady> {
        let config = with_credentials(&settings).await.load().await;
        let sts = sts_client(&config, &settings);
        let (Identity { account, arn }, partition) = caller_identity(&sts, &settings).await?;
        Ok(Self {
            account,
            partition,
            region: settings.region.clone(),
            iam: iam::Client::new(&iam_config(&config, &settings), &config, rate),
            caller: arn,
            settings,
            config,
            sts,
        })
    }

    /// Asks STS whether the credentials still work, and for the same caller.
    pub(super) async fn is_current(&self) -> Result<bool, NotReady> {
        let (identity, _) = caller_identity(&self.sts, &self.settings).await?;
        Ok(without_session(&identity.arn) == without_session(&self.caller))
    }
}

fn loader(settings: &ConnectionConfig) -> ConfigLoader {
    aws_config::defaults(BehaviorVersion::latest()).region(Region::new(settings.region.clone()))
}

/// Each source has its own provider, so that one that fails is reported, not passed over.
pub(super) async fn with_credentials(settings: &ConnectionConfig) -> ConfigLoader {
    let anonymous = loader(settings).no_credentials().load().await;
    let providers = ProviderConfig::without_region()
        .with_region(anonymous.region().cloned())
        .with_use_fips(anonymous.use_fips())
        .with_use_dual_stack(anonymous.use_dual_stack());
    let loader = loader(settings);
    match settings.credentials.clone() {
        CredentialSource::DefaultChain => loader,
        CredentialSource::Environment => {
            loader.credentials_provider(EnvironmentVariableCredentialsProvider::new())
        }
        CredentialSource::Profile => loader.credentials_provider(
            ProfileFileCredentialsProvider::builder()
                .configure(&providers)
                .build(),
        ),
        CredentialSource::NamedProfile(name) => loader.profile_name(&name).credentials_provider(
            ProfileFileCredentialsProvider::builder()
                .configure(&providers)
                .profile_name(name)
                .build(),
        ),
        CredentialSource::WebIdentity => loader.credentials_provider(
            WebIdentityTokenCredentialsProvider::builder()
                .configure(&providers)
                .build(),
        ),
        CredentialSource::Container => loader.credentials_provider(
            EcsCredentialsProvider::builder()
                .configure(&providers)
                .build(),
        ),
        CredentialSource::Secret(SecretCredentials::Keys(keys)) => loader.credentials_provider(
            Credentials::new(keys.id, keys.secret, keys.session_token, None, "Secret"),
        ),
        CredentialSource::Secret(SecretCredentials::WebIdentity {
            role_arn,
            token_file,
        }) => {
            let sts = sts_client(&anonymous, settings);
            loader.credentials_provider(provide_credentials_fn(move || {
                let (sts, role_arn, file) = (sts.clone(), role_arn.clone(), token_file.clone());
                async move { assume_role(&sts, &role_arn, &file).await }
            }))
        }
    }
}

/// The SDK's own provider cannot be pointed at a private cluster's STS endpoint.
async fn assume_role(
    sts: &aws_sdk_sts::Client,
    role_arn: &str,
    token_file: &Path,
) -> provider::Result {
    let failed = |cause: String| CredentialsError::provider_error(cause);
    let token = tokio::fs::read_to_string(token_file)
        .await
        .map_err(|error| {
            let file = token_file.display();
            failed(format!(
                "cannot read {file}: {error}; project a service account token there"
            ))
        })?;
    let call = sts
        .assume_role_with_web_identity()
        .role_arn(role_arn)
        .role_session_name("portreeve");
    let answer = call.web_identity_token(token.trim()).send().await;
    let answer = answer.map_err(|e| failed(format!("cannot assume {role_arn}: {}", causes(&e))))?;
    let keys = answer
        .credentials
        .ok_or_else(|| failed("STS returned no credentials".into()))?;
    let expiry = keys
        .expiration
        .try_into()
        .map_err(CredentialsError::provider_error)?;
    let token = Some(keys.session_token);
    Ok(Credentials::new(
        keys.access_key_id,
        keys.secret_access_key,
        token,
        Some(expiry),
        "Secret",
    ))
}

pub(super) fn sts_client(config: &SdkConfig, settings: &ConnectionConfig) -> aws_sdk_sts::Client {
    let timeouts = config
        .timeout_config()
        .map_or_else(TimeoutConfig::builder, |t| t.to_builder());
    let config = at_endpoint(config, settings.endpoints.sts.as_deref()).into_builder();
    let config = config.timeout_config(timeouts.operation_timeout(CALL_DEADLINE).build());
    aws_sdk_sts::Client::new(&config.build())
}

/// The SDK knows where IAM is only at its default endpoint. At any other it signs for the region
/// that it is given.
pub(super) fn iam_config(config: &SdkConfig, settings: &ConnectionConfig) -> SdkConfig {
    let config = at_endpoint(config, settings.endpoints.iam.as_deref()).into_builder();
    let region = Region::new(iam_region_of(&settings.region));
    config.region(region).build()
}

/// An endpoint in the environment wins over OpenShift's.
fn at_endpoint(config: &SdkConfig, endpoint: Option<&str>) -> SdkConfig {
    match endpoint.filter(|_| config.endpoint_url().is_none()) {
        Some(url) => config.to_builder().endpoint_url(url).build(),
        None => config.clone(),
    }
}

/// The caller, and its partition.
pub(super) async fn caller_identity(
    sts: &aws_sdk_sts::Client,
    settings: &ConnectionConfig,
) -> Result<(Identity, String), NotReady> {
    let answer = sts
        .get_caller_identity()
        .send()
        .await
        .map_err(|error| classify(&error, settings))?;
    let caller = answer.arn().unwrap_or_default();
    let arn = Arn::parse(caller).ok_or_else(|| {
        NotReady::new(Reason::AwsUnreachable, "STS did not say who the caller is")
    })?;
    Ok((
        Identity {
            account: arn.account.into(),
            arn: caller.into(),
        },
        arn.partition.into(),
    ))
}

fn classify<E: Error + ProvideErrorMetadata + 'static>(
    error: &SdkError<E>,
    settings: &ConnectionConfig,
) -> NotReady {
    let source = settings.credentials.name();
    let status = error
        .raw_response()
        .map(|response| response.status().as_u16());
    if chain(error).any(|cause| cause.is::<CredentialsError>()) {
        let message = match settings.credentials {
            CredentialSource::DefaultChain => "no AWS credentials were found; use IRSA or EKS Pod \
                Identity, set AWS_ACCESS_KEY_ID, or create the Secret portreeve-aws"
                .to_owned(),
            _ => format!(
                "cannot get AWS credentials from {source}: {}",
                causes(error)
            ),
        };
        NotReady::new(Reason::NoCredentials, message)
    } else if matches!(status, Some(401 | 403)) {
        let code = printable(error.code().unwrap_or("no code"));
        let message = format!("AWS refuses the credentials from {source} ({code}); replace them");
        NotReady::new(Reason::CredentialsRefused, message)
    } else {
        let message = format!(
            "cannot reach AWS STS in {}: {}",
            settings.region,
            causes(error)
        );
        NotReady::new(Reason::AwsUnreachable, message)
    }
}

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

fn causes(error: &(dyn Error + 'static)) -> String {
    // The request ID is left out, because it would make each attempt look like a new problem.
    let words = |cause: &(dyn Error + 'static)| match cause.downcast_ref::<ErrorMetadata>() {
        Some(answer) => answer
            .message()
            .or(answer.code())
            .unwrap_or("no reason given")
            .to_owned(),
        None => cause.to_string(),
    };
    let mut causes: Vec<_> = chain(error).map(|cause| redact(&words(cause))).collect();
    causes.dedup();
    shortened(&causes.join(": "), 600).into_owned()
}

/// AWS's text without what it may quote of a request: the key's ID, and after a signature error's
/// first line, the signed headers with the session token.
pub fn redact(message: &str) -> String {
    let words = message
        .lines()
        .next()
        .unwrap_or_default()
        .split_inclusive(is_separator);
    let words = words.map(|word| {
        let bare = word.trim_end_matches(is_separator);
        let is_key_id = bare.len() >= 16 && (bare.starts_with("AKIA") || bare.starts_with("ASIA"));
        if is_key_id {
            word.replace(bare, "[key]")
        } else {
            word.to_owned()
        }
    });
    printable(&words.collect::<String>()).into_owned()
}

fn is_separator(c: char) -> bool {
    !c.is_ascii_alphanumeric()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn openshifts_endpoint_is_used_unless_the_environment_names_one() {
        let endpoint = |config: SdkConfig| {
            let config = at_endpoint(&config, Some("https://private.example.com"));
            config.endpoint_url().unwrap().to_owned()
        };
        assert_eq!(
            endpoint(SdkConfig::builder().build()),
            "https://private.example.com"
        );
        let named = SdkConfig::builder()
            .endpoint_url("http://127.0.0.1:1")
            .build();
        assert_eq!(endpoint(named), "http://127.0.0.1:1");
    }

    #[test]
    fn what_aws_quotes_of_a_request_is_left_out() {
        let message = "'Credential=ASIA0123456789ABCDEF/20261225' is wrong in ASIA.\n\n\
                       The Canonical String should have been x-amz-security-token:TOKEN";
        assert_eq!(
            redact(message),
            "'Credential=[key]/20261225' is wrong in ASIA."
        );
    }
}
