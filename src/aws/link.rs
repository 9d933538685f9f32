//! Keeps a session open along the current route, on every replica.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{sync::watch, time::sleep};

use super::{
    Known,
    config::Identity,
    iam::RateLimit,
    inputs::Inputs,
    route::{CredentialSource, Route, Wait},
    session::Session,
};
use crate::model::arn::Arn;

const CHECK_EVERY: Duration = Duration::from_secs(60);
/// Starts short, because AWS refuses a new key for its first few seconds.
const RETRY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(5))
    .with_jitter()
    .without_max_times();

#[derive(Clone, PartialEq)]
pub struct Link {
    /// Kept through a failed check: STS can be down while IAM is not.
    pub session: Option<Arc<Session>>,
    /// Always set when there is no session.
    pub problem: Option<Wait>,
    /// The last that STS gave.
    identity: Option<Identity>,
    /// The last that was found.
    region: Option<String>,
}

impl Default for Link {
    fn default() -> Self {
        let problem = Some(Wait::starting("connecting to AWS"));
        Self {
            session: None,
            problem,
            identity: None,
            region: None,
        }
    }
}

impl Link {
    /// The last identity that any replica saw, so that a restart while AWS is down forgets nothing.
    pub fn identity(&self, inputs: &Inputs) -> Option<Identity> {
        self.identity
            .clone()
            .or_else(|| inputs.config()?.status.identity.clone())
    }

    pub fn known(&self, inputs: &Inputs) -> Known {
        let of_own_role = || {
            let role = match inputs.environment.credentials {
                Some(CredentialSource::WebIdentity) => {
                    inputs.environment.web_identity_role.as_ref()
                }
                Some(_) => None,
                None => inputs.environment.sts_role.as_ref(),
            };
            Some(Arn::parse(role?).filter(Arn::is_role)?.account.to_owned())
        };
        let account = self
            .identity(inputs)
            .map(|identity| identity.account)
            .or_else(of_own_role);
        let requested = || Some(inputs.stored_request()?.account()?.to_owned());
        Known {
            account: account.or_else(requested),
            region: self.region.clone(),
        }
    }
}

pub struct Keeper {
    pub inputs: Inputs,
    pub link: watch::Sender<Link>,
    pub rate: RateLimit,
    pub connected: Gauge,
}

impl Keeper {
    pub async fn run(self) {
        let mut changes = self.inputs.changes();
        loop {
            let route = self.look();
            let rerouted =
                async { while changes.next().await.is_some() && self.look() == route {} };
            match &route {
                Ok(route) => tokio::select! {
                    () = self.follow(route) => {}
                    () = rerouted => {}
                },
                Err(wait) => {
                    self.publish(None, Some(wait.clone()));
                    rerouted.await;
                }
            }
        }
    }

    /// The route as things stand. The region is noted even when credentials are missing.
    fn look(&self) -> Result<Route, Wait> {
        let facts = self.inputs.facts()?;
        let region = facts.region()?.name;
        self.link
            .send_if_modified(|link| link.region.replace(region) != link.region);
        facts.route()
    }

    /// Never returns. The previous route's session serves until the first answer on this one, so
    /// a rotation interrupts nothing.
    async fn follow(&self, route: &Route) {
        let (mut session, mut delays) = (None, RETRY.build());
        loop {
            let problem = self.refresh(&mut session, route).await.err();
            let pause = match problem {
                Some(_) => delays.next().unwrap_or(CHECK_EVERY),
                None => {
                    delays = RETRY.build();
                    CHECK_EVERY
                }
            };
            self.publish(session.clone(), problem);
            sleep(pause).await;
        }
    }

    async fn refresh(&self, session: &mut Option<Arc<Session>>, route: &Route) -> Result<(), Wait> {
        if let Some(open) = session
            && open.is_current().await?
        {
            return Ok(());
        }
        *session = None;
        *session = Some(
            Session::open(route.clone(), self.rate.clone())
                .await?
                .into(),
        );
        Ok(())
    }

    fn publish(&self, session: Option<Arc<Session>>, problem: Option<Wait>) {
        self.connected.set(problem.is_none().into());
        self.link.send_if_modified(|link| {
            if (&link.session, &link.problem) == (&session, &problem) {
                return false;
            }
            match (&session, &problem) {
                (_, Some(wait)) if wait.is_starting() => tracing::debug!("{wait}"),
                (_, Some(wait)) => tracing::warn!(reason = wait.reason, "{wait}"),
                (Some(session), None) => tracing::info!(
                    identity = session.caller,
                    region = session.region,
                    credentials = session.route.credentials.name(),
                    "connected to AWS"
                ),
                (None, None) => {}
            }
            if let Some(session) = &session {
                let (account, arn) = (session.account.clone(), session.caller.clone());
                link.identity = Some(Identity { account, arn });
            }
            (link.session, link.problem) = (session, problem);
            true
        });
    }
}
