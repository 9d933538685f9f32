//! Whether STS would take a pod's token. Without an IAM provider for the cluster's issuer, no
//! ServiceAccount can assume its role, however right the role is.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Controller;
use crate::{
    aws::{
        iam::{Client, Error},
        redact,
    },
    cluster::Priority,
    iam_sync::{settings::Settings, trust::OidcProvider},
};

const AUDIENCE: &str = "sts.amazonaws.com";
const LOOK_FOR_PROVIDER_EVERY: Duration = Duration::from_secs(10);
const WITHOUT_CHECK: &str = "a role is Ready whether or not the account has an OIDC provider";

/// IAM's last answer, which serves every role.
pub struct ProviderCheck {
    provider: OidcProvider,
    creating: bool,
    problem: Option<String>,
    until: Instant,
}

impl Controller<'_> {
    /// Why pods cannot assume roles, if they cannot.
    pub(super) async fn oidc_problem(
        &self,
        iam: &Client,
        settings: &Settings,
    ) -> Result<Option<String>, Error> {
        self.check_provider(iam, settings, |_| true).await
    }

    /// Creates the provider where that is asked for, and syncs IRSA roles when it comes or goes.
    pub(super) async fn watch_oidc_provider(&self) {
        let mut last = None;
        loop {
            sleep(Duration::from_secs(1)).await;
            let sync_inputs = self.sync_inputs();
            let (settings, Ok(aws)) = (&sync_inputs.rules.settings, self.iam.aws.session()) else {
                continue;
            };
            let is_in_use = self.provider.lock().await.is_some();
            let is_wanted = is_in_use || settings.oidc_host_to_register().is_some();
            if !is_wanted || sync_inputs.halt.is_some() || settings.blocker().is_some() {
                continue;
            }
            let is_fresh = |checked: &ProviderCheck| checked.until > Instant::now();
            match self.check_provider(&aws.iam, settings, is_fresh).await {
                Ok(problem) if problem == last => {}
                Ok(problem) => {
                    last = problem;
                    let mut roles = self.iam.inputs.roles.all();
                    roles.retain(|role| !role.service_accounts().is_empty());
                    for role in roles {
                        self.sync(role.key.clone(), Priority::FollowUp);
                    }
                }
                Err(error) => {
                    let error = redact(&error.to_string());
                    tracing::warn!(error, "could not read the IAM OIDC provider");
                    sleep(LOOK_FOR_PROVIDER_EVERY).await;
                }
            }
        }
    }

    /// Syncs of edited roles wait for this lock, so `iam` must not have a lower priority than they do.
    async fn check_provider(
        &self,
        iam: &Client,
        settings: &Settings,
        is_usable: impl Fn(&ProviderCheck) -> bool,
    ) -> Result<Option<String>, Error> {
        let Some(provider) = settings.oidc_provider() else {
            return Ok(None);
        };
        let creating = settings.oidc_host_to_register().is_some();
        let mut last = self.provider.lock().await;
        if let Some(checked) = last.as_ref().filter(|checked| is_usable(checked))
            && (&checked.provider, checked.creating) == (&provider, creating)
        {
            return Ok(checked.problem.clone());
        }
        let problem = self.ask_iam(iam, &provider, creating).await?;
        let mut pause = self.resync(settings);
        if problem.is_some() {
            pause = pause.min(LOOK_FOR_PROVIDER_EVERY);
        }
        *last = Some(ProviderCheck {
            provider,
            creating,
            problem: problem.clone(),
            until: Instant::now() + pause,
        });
        Ok(problem)
    }

    async fn ask_iam(
        &self,
        iam: &Client,
        provider: &OidcProvider,
        creating: bool,
    ) -> Result<Option<String>, Error> {
        if let Some(why) = private_issuer(provider) {
            return Ok(Some(why));
        }
        let answer = iam.oidc_audiences(&provider.arn).await;
        let metrics = &self.iam.metrics;
        match metrics.unless_denied("GetOpenIDConnectProvider", WITHOUT_CHECK, answer)? {
            None => Ok(None),
            Some(None) if creating => Ok(create(iam, provider).await),
            Some(audiences) => Ok(problem(provider, audiences.as_deref())),
        }
    }
}

/// Why the provider could not be made.
async fn create(iam: &Client, provider: &OidcProvider) -> Option<String> {
    let audience = provider.audience.as_deref().unwrap_or(AUDIENCE);
    let Err(error) = iam.create_oidc_provider(&provider.host, audience).await else {
        tracing::info!(arn = provider.arn, "created the IAM OIDC provider");
        return None;
    };
    let error = redact(&error.to_string());
    tracing::warn!(
        arn = provider.arn,
        error,
        "could not create the IAM OIDC provider"
    );
    problem(provider, None).map(|why| format!("{why} ({error})"))
}

/// STS fetches the issuer's keys, so a name that only the cluster can resolve never works.
pub fn private_issuer(provider: &OidcProvider) -> Option<String> {
    let name = provider.host.split(['/', ':']).next().unwrap_or_default();
    let is_private = name == "kubernetes" || name == "kubernetes.default";
    (is_private || name.starts_with("kubernetes.default.svc")).then(|| {
        format!(
            "no pod can assume the role, because AWS cannot reach the cluster's issuer {}; the \
             platform team must give the cluster a public issuer, or set roles.oidcIssuer in \
             AwsConfig",
            provider.host
        )
    })
}

/// `audiences` are those that the provider accepts, or `None` if IAM has no such provider.
pub fn problem(provider: &OidcProvider, audiences: Option<&[String]>) -> Option<String> {
    let arn = &provider.arn;
    let Some(audiences) = audiences else {
        return Some(format!(
            "no pod can assume the role, because there is no OIDC provider {arn}; the platform \
             team must create it in IAM"
        ));
    };
    let audience = (provider.audience.as_ref()).filter(|wanted| !audiences.contains(wanted))?;
    Some(format!(
        "no pod can assume the role, because the OIDC provider {arn} does not accept the audience \
         {audience}; the platform team must add it there, or correct roles.oidcAudience in AwsConfig"
    ))
}
