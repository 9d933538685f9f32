//! Keeps a session open with the current settings. Every replica does this.

use std::{sync::Arc, time::Duration};

use backon::{ExponentialBuilder, RetryableWithContext};
use futures::StreamExt;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{sync::watch, time::sleep};

use super::{
    config::Identity,
    connection::{ConnectionConfig, CredentialSource, NotReady},
    iam::RateLimit,
    session::Session,
    watches::Watches,
};
use crate::model::{ClusterIdentity, arn::Arn};

const CONNECTING: &str = "connecting to AWS";
const CHECK_EVERY: Duration = Duration::from_secs(60);
/// Starts short, because AWS refuses a new key for its first few seconds.
const RETRY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(5))
    .with_jitter()
    .without_max_times();

#[derive(Clone, PartialEq)]
pub struct ConnectionState {
    /// It is kept after a failed check, because STS can be down while IAM is not.
    pub session: Option<Arc<Session>>,
    /// Always set when there is no session.
    pub problem: Option<NotReady>,
    /// The caller that STS last reported.
    identity: Option<Identity>,
    /// The last valid region that the settings named.
    region: Option<String>,
}

impl Default for ConnectionState {
    fn default() -> Self {
        Self {
            session: None,
            problem: Some(NotReady::starting(CONNECTING)),
            identity: None,
            region: None,
        }
    }
}

impl ConnectionState {
    pub fn session(&self) -> Result<Arc<Session>, NotReady> {
        match (&self.session, &self.problem) {
            (Some(session), _) => Ok(session.clone()),
            (None, Some(problem)) => Err(problem.clone()),
            (None, None) => Err(NotReady::starting(CONNECTING)),
        }
    }

    /// The last identity that any replica saw, so that a restart while AWS is down forgets nothing.
    pub fn identity(&self, watches: &Watches) -> Option<Identity> {
        self.identity
            .clone()
            .or_else(|| watches.config()?.status.identity.clone())
    }

    /// Without an answer from STS, the account comes from a role's ARN or the CredentialsRequest.
    pub fn cluster_identity(&self, watches: &Watches) -> ClusterIdentity {
        let from_role_arn = || {
            let role = match watches.environment.credentials {
                Some(CredentialSource::WebIdentity) => {
                    watches.environment.web_identity_role.as_ref()
                }
                Some(_) => None,
                None => watches.environment.sts_role.as_ref(),
            };
            Some(Arn::parse(role?).filter(Arn::is_role)?.account.to_owned())
        };
        let account = self
            .identity(watches)
            .map(|identity| identity.account)
            .or_else(from_role_arn);
        let requested = || Some(watches.stored_request()?.account()?.to_owned());
        ClusterIdentity {
            account: account.or_else(requested),
            region: self.region.clone(),
            ..ClusterIdentity::default()
        }
    }
}

/// Opens sessions, checks them, and publishes the `ConnectionState`.
pub struct Connector {
    pub watches: Watches,
    pub connection: watch::Sender<ConnectionState>,
    pub rate: RateLimit,
    pub connected: Gauge,
}

impl Connector {
    pub async fn run(self) {
        let mut changes = self.watches.changes();
        loop {
            let config = self.current_config();
            let changed = async {
                while changes.next().await.is_some() && self.current_config() == config {}
            };
            match &config {
                Ok(config) => tokio::select! {
                    () = self.stay_connected(config) => {}
                    () = changed => {}
                },
                Err(problem) => {
                    self.publish(None, Some(problem.clone()));
                    changed.await;
                }
            }
        }
    }

    /// Also records the region, which templates need even when credentials are missing.
    fn current_config(&self) -> Result<ConnectionConfig, NotReady> {
        let inputs = self.watches.connection_inputs()?;
        let region = Some(inputs.region()?.name);
        self.connection.send_if_modified(|connection| {
            let changed = connection.region != region;
            connection.region = region;
            changed
        });
        inputs.resolve()
    }

    /// Never returns. The previous session stays in use until STS first answers with these
    /// settings, so rotating the credentials interrupts nothing.
    async fn stay_connected(&self, config: &ConnectionConfig) {
        let check = |mut session: Option<Arc<Session>>| async move {
            let result = self.refresh(&mut session, config).await;
            self.publish(session.clone(), result.clone().err());
            (session, result)
        };
        let mut session = None;
        loop {
            // `RETRY` never gives up, so this ends only with a check that succeeds.
            (session, _) = check.retry(RETRY).context(session).await;
            sleep(CHECK_EVERY).await;
        }
    }

    /// Keeps the session if STS still reports the same caller, and otherwise opens a new one.
    async fn refresh(
        &self,
        session: &mut Option<Arc<Session>>,
        config: &ConnectionConfig,
    ) -> Result<(), NotReady> {
        if let Some(open) = session
            && open.is_current().await?
        {
            return Ok(());
        }
        *session = None;
        *session = Some(
            Session::open(config.clone(), self.rate.clone())
                .await?
                .into(),
        );
        Ok(())
    }

    fn publish(&self, session: Option<Arc<Session>>, problem: Option<NotReady>) {
        self.connected.set(problem.is_none().into());
        self.connection.send_if_modified(|connection| {
            if (&connection.session, &connection.problem) == (&session, &problem) {
                return false;
            }
            match (&session, &problem) {
                (_, Some(problem)) if problem.is_starting() => tracing::debug!("{problem}"),
                (_, Some(problem)) => tracing::warn!(reason = problem.reason.as_str(), "{problem}"),
                (Some(session), None) => tracing::info!(
                    identity = session.caller,
                    region = session.region,
                    credentials = session.settings.credentials.name(),
                    "connected to AWS"
                ),
                (None, None) => {}
            }
            if let Some(session) = &session {
                let (account, arn) = (session.account.clone(), session.caller.clone());
                connection.identity = Some(Identity { account, arn });
            }
            connection.session = session;
            connection.problem = problem;
            true
        });
    }
}
