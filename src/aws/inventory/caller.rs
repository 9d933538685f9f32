//! One set of credentials, and the account that STS says they belong to.

use std::time::Duration;

use aws_config::{
    Region, SdkConfig, meta::region::ProvideRegion, profile::ProfileFileRegionProvider,
    retry::RetryConfig, timeout::TimeoutConfig,
};

use crate::{
    aws::{
        connection::{ConnectionConfig, CredentialSource, Reason},
        environment::Environment,
        openshift::Endpoints,
        session::{Session, caller_identity, iam_config, sts_client, with_credentials},
    },
    model::{
        arn::{iam_region_of, is_region},
        quoted,
    },
};

/// The SDK's three attempts do not outlast throttling. `AWS_MAX_ATTEMPTS` replaces this.
const ATTEMPTS: u32 = 10;
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// A page of authorization details can take many seconds.
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(60);
const CALL_DEADLINE: Duration = Duration::from_secs(150);
const CONNECT_DEADLINE: Duration = Duration::from_secs(3);

pub struct Caller {
    pub account: String,
    pub partition: String,
    /// Only EKS needs one.
    pub region: Option<String>,
    config: SdkConfig,
    settings: ConnectionConfig,
}

impl Caller {
    /// The error names the credentials, the cause and the way out.
    pub async fn connect(profile: Option<&str>, region: Option<&str>) -> Result<Self, String> {
        let environment = Environment::load().await;
        let (credentials, own_region) = match profile {
            Some(name) => {
                let provider = ProfileFileRegionProvider::builder().profile_name(name);
                let region = provider.build().region().await.map(|it| it.to_string());
                let source = CredentialSource::NamedProfile(name.to_owned());
                (source, region.or(environment.region))
            }
            None => (
                (environment.credentials).unwrap_or(CredentialSource::DefaultChain),
                environment.region.or(environment.profile_region),
            ),
        };
        let region = region.map(str::to_owned).or(own_region);
        if let Some(region) = region.as_deref().filter(|it| !is_region(it)) {
            let region = quoted(region);
            return Err(format!(
                "{region} is not a region; give one such as --region eu-west-1"
            ));
        }
        let settings = ConnectionConfig {
            region: region.clone().unwrap_or(iam_region_of("").into()),
            credentials,
            endpoints: Endpoints::default(),
        };
        let loader = with_credentials(&settings).await.retry_config(retries());
        let config = loader.timeout_config(timeouts()).load().await;
        let answer = caller_identity(&sts_client(&config, &settings), &settings).await;
        let (identity, partition) = answer.map_err(|problem| match profile {
            Some(name) => format!("--aws-profile {}: {problem}", quoted(name)),
            None if problem.reason == Reason::NoCredentials
                && settings.credentials == CredentialSource::DefaultChain =>
            {
                "no AWS credentials were found; set AWS_PROFILE or AWS_ACCESS_KEY_ID, run `aws sso \
                 login`, or give the AWS CLI's saved output with --file"
                    .into()
            }
            None => problem.message,
        })?;
        Ok(Self {
            account: identity.account,
            partition,
            region,
            config,
            settings,
        })
    }

    /// Portreeve's own credentials.
    pub fn of(session: &Session) -> Self {
        let config = session.config.to_builder().retry_config(retries());
        Self {
            account: session.account.clone(),
            partition: session.partition.clone(),
            region: Some(session.region.clone()),
            config: config.timeout_config(timeouts()).build(),
            settings: session.settings.clone(),
        }
    }

    pub fn iam(&self) -> aws_sdk_iam::Client {
        aws_sdk_iam::Client::new(&iam_config(&self.config, &self.settings))
    }

    pub fn eks(&self) -> aws_sdk_eks::Client {
        aws_sdk_eks::Client::new(&self.config)
    }

    /// Like IAM, it has one region in a partition, which the SDK knows only at its own endpoint.
    pub fn organizations(&self) -> aws_sdk_organizations::Client {
        let region = match iam_region_of(&self.settings.region) {
            "cn-north-1" => "cn-northwest-1",
            region => region,
        };
        let config = self.config.to_builder().region(Region::new(region));
        aws_sdk_organizations::Client::new(&config.build())
    }
}

fn retries() -> RetryConfig {
    let attempts = std::env::var("AWS_MAX_ATTEMPTS").ok();
    let attempts = attempts.and_then(|it| it.parse().ok()).filter(|it| *it > 0);
    RetryConfig::standard()
        .with_max_attempts(attempts.unwrap_or(ATTEMPTS))
        .with_initial_backoff(FIRST_BACKOFF)
        .with_max_backoff(LONGEST_BACKOFF)
}

fn timeouts() -> TimeoutConfig {
    TimeoutConfig::builder()
        .connect_timeout(CONNECT_DEADLINE)
        .operation_attempt_timeout(ATTEMPT_DEADLINE)
        .operation_timeout(CALL_DEADLINE)
        .build()
}
