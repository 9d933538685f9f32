//! Keeps IAM in step with the Iamroles.
//!
//! ```text
//! caches ──▶ survey ──changed intents──▶ reconcile: intent ▶ observe ▶ plan ▶ apply ▶ status
//!              └─────breaches──────────▶ compliance
//! ```
//!
//! `intent`, `ownership`, `plan` and `status` are pure.

mod compliance;
pub mod intent;
mod live;
pub mod observe;
pub mod ownership;
pub mod plan;
mod reconcile;
mod service_accounts;
mod status;
mod survey;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, channel::mpsc, stream};

pub use self::service_accounts::ROLE_ARN;
use self::{
    compliance::Compliance,
    intent::{Hold, Intent},
    service_accounts::Binding,
};
use super::{
    Iam,
    judge::{Case, Judgement, Occasion, Rules, judge},
    legacy,
    settings::Settings,
};
use crate::cluster::{Cache, Next, control};

const WORKERS: usize = 8;
const DEFAULT_RESYNC: Duration = Duration::from_secs(1800);
/// Without this, every start would briefly tell each role that it waits for credentials.
const WAIT_FOR_AWS: Duration = Duration::from_secs(3);

/// The leader's state. None of it outlives the Lease.
struct Controller<'a> {
    iam: &'a Iam,
    bindings: Cache<Binding>,
    compliance: Compliance,
}

/// Everything outside a namespace that decides what happens to its roles.
#[derive(PartialEq)]
struct Surroundings {
    rules: Rules,
    /// Why nothing may be decided at all.
    halt: Option<Hold>,
    /// Why AWS cannot be asked.
    outage: Option<String>,
    /// Tells one set of credentials from the next, so that new ones are tried at once.
    session: usize,
}

impl Surroundings {
    fn decide(&self, case: Case) -> (Intent, Judgement) {
        let judgement = judge(case, Occasion::Sync, &self.rules);
        let intent = intent::intent(case, &judgement.findings, &self.rules.settings);
        let needs_aws = matches!(
            intent,
            Intent::Keep(_) | Intent::Delete { .. } | Intent::Hold(Hold::Waiting(_))
        );
        let outage = self.outage.clone().filter(|_| needs_aws).map(Hold::Waiting);
        (
            self.halt.clone().or(outage).map_or(intent, Intent::Hold),
            judgement,
        )
    }
}

/// Runs the controllers until dropped.
pub async fn run(iam: &Iam) {
    let (compliance, compliance_changes) = Compliance::new();
    let controller = Controller {
        iam,
        bindings: Cache::default(),
        compliance,
    };
    let _blank_when_stopped = iam.metrics.while_leading();
    let controllers = async {
        tokio::join!(
            iam.inputs.loaded(),
            iam.cluster.namespaces.loaded(),
            controller.bindings.loaded()
        );
        controller.await_aws().await;
        let (to_sync, changed) = mpsc::unbounded();
        let triggers = stream::select(changed, controller.service_account_changes());
        let settings_changes = stream::select(iam.inputs.changes(), iam.aws.changes());
        tokio::join!(
            controller.survey(to_sync),
            control(triggers, WORKERS, |key| controller.reconcile(key)),
            control(compliance_changes, 1, |key| controller
                .report_compliance(key)),
            control(settings_changes, 1, |()| controller
                .register_oidc_provider()),
        );
    };
    let bindings = controller.bindings.clone();
    tokio::join!(
        bindings.fill(
            iam.cluster.client.clone(),
            Binding::source(),
            Binding::from_raw
        ),
        controllers
    );
}

impl Controller<'_> {
    fn surroundings(&self) -> Surroundings {
        let (iam, session) = (self.iam, self.iam.aws.session());
        let halt = match iam.inputs.iam_manager_is_running() {
            Ok(true) => Some(Hold::StandingBy(legacy::lease::WHY_STANDING_BY.into())),
            Ok(false) => iam.aws.config().err().map(Hold::Waiting),
            Err(why) => Some(Hold::Waiting(why)),
        };
        Surroundings {
            rules: iam.rules(),
            halt,
            session: session
                .as_ref()
                .map_or(0, |session| Arc::as_ptr(session).addr()),
            outage: session.err(),
        }
    }

    async fn await_aws(&self) {
        let mut changes = self.iam.aws.changes();
        let connected =
            async { while changes.next().await.is_some() && self.iam.aws.session().is_err() {} };
        if tokio::time::timeout(WAIT_FOR_AWS, connected).await.is_err() {
            tracing::info!("starting the IAM controller without AWS");
        }
    }

    /// Spread by a fifth either way, so that roles made together are not checked together.
    fn resync(&self, settings: &Settings) -> Duration {
        let legacy = settings.legacy.as_ref().map(|legacy| legacy.resync);
        self.iam
            .resync
            .or(legacy)
            .unwrap_or(DEFAULT_RESYNC)
            .mul_f64(rand::random_range(0.8..1.2))
    }

    async fn register_oidc_provider(&self) -> Next {
        let Surroundings { rules, halt, .. } = self.surroundings();
        let (Some(host), Ok(aws)) = (
            rules.settings.oidc_host_to_register(),
            self.iam.aws.session(),
        ) else {
            return Next::Done;
        };
        if halt.is_some() || rules.settings.blocker().is_some() {
            return Next::After(Duration::from_secs(1));
        }
        let arn = format!(
            "arn:{}:iam::{}:oidc-provider/{host}",
            aws.partition, aws.account
        );
        match aws.iam.ensure_oidc_provider(&arn, host).await {
            Ok(created) => {
                tracing::info!(arn, created, "the IAM OIDC provider is in place");
                Next::After(self.resync(&rules.settings))
            }
            Err(error) => {
                let error = crate::aws::redact(&error.to_string());
                tracing::warn!(arn, error, "could not create the IAM OIDC provider");
                Next::Retry
            }
        }
    }
}
