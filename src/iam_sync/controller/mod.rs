//! Keeps IAM in step with the Iamroles.
//!
//! ```text
//! caches ──▶ triggers ──edits────────────▶ reconcile: intent ▶ observe ▶ plan ▶ apply ▶ status
//!       └──▶ reevaluate ─changed intents─▶     ▲
//!              └──▶ compliance, exemptions     └── account (roles by their tags), oidc
//! ```
//!
//! `restrict` writes the platform's limits to a role that is not synced.
//! `steps` puts the writes to the role, its associations and its ServiceAccounts in order.
//! `intent`, `ownership`, `plan`, `trust_plan`, `binding_plan` and `status` are pure.

mod account;
pub mod associations;
pub mod binding_plan;
mod boundary;
mod escalation;
mod exemptions;
pub mod intent;
mod live;
pub mod observe;
pub mod oidc;
pub mod owned;
pub mod ownership;
pub mod plan;
mod pod_identity;
mod reconcile;
mod reevaluate;
pub mod restrict;
mod service_accounts;
mod status;
pub mod steps;
mod sync;
#[cfg(test)]
mod tests;
mod triggers;
mod trust_plan;

use std::{collections::HashMap, hash::RandomState, sync::Arc, time::Duration};

use futures::{StreamExt, channel::mpsc, stream};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

pub use self::service_accounts::Binding;
use self::{
    account::AccountRoles,
    exemptions::ExemptionReports,
    intent::{Hold, Intent},
    restrict::Restriction,
    triggers::Tracked,
};
use super::{
    Iam,
    inputs::IamManager,
    judge::{RoleInNamespace, Rules, Trigger, Verdict, judge},
    legacy,
    settings::Settings,
    sources::stored::Others,
};
use crate::{
    cluster::{Cache, Priority, run_controller, run_controller_by_priority},
    guardrail::Compliance,
    model::Key,
    role::{guardrail::IamGuardrail, iamrole::resource::State},
};

/// For each priority.
const WORKERS: usize = 8;
const DEFAULT_RESYNC: Duration = Duration::from_secs(1800);
/// How long to wait for AWS at the start, so that statuses do not briefly report missing credentials.
const WAIT_FOR_AWS: Duration = Duration::from_secs(3);

/// The leader's state. None of it outlives the Lease.
struct Controller<'a> {
    iam: &'a Iam,
    started: Instant,
    bindings: Cache<Binding>,
    compliance: Compliance,
    others: Others,
    exemptions: ExemptionReports,
    account: watch::Sender<AccountRoles>,
    provider: tokio::sync::Mutex<Option<oidc::ProviderCheck>>,
    policy_texts: boundary::PolicyTexts,
    /// Held from the verdict on new escalation actions until the cache shows their record.
    escalating: tokio::sync::Mutex<()>,
    tracked: Mutex<HashMap<Key, Tracked>>,
    hasher: RandomState,
    to_sync: mpsc::UnboundedSender<(Key, Priority)>,
}

/// Everything outside a namespace that decides what happens to its roles.
#[derive(PartialEq)]
struct SyncInputs {
    rules: Rules,
    /// Why nothing may be decided at all.
    halt: Option<Hold>,
    /// Why AWS cannot be asked.
    outage: Option<String>,
}

/// What is to be done about one Iamrole, and why.
struct Decision {
    intent: Intent,
    restriction: Option<Restriction>,
    verdict: Verdict,
}

impl SyncInputs {
    fn is_running(&self) -> bool {
        self.halt.is_none() && self.outage.is_none()
    }

    fn decide(&self, subject: RoleInNamespace) -> Decision {
        let verdict = judge(subject, Trigger::Sync, &self.rules);
        let (intent, restriction) = restrict::intend(subject, &verdict.findings, &self.rules);
        let needs_aws = matches!(
            intent,
            Intent::Keep(_) | Intent::Delete { .. } | Intent::Hold(Hold::Waiting(_))
        );
        // Holding the role during an outage makes its intent change when AWS is back. That triggers
        // the narrowing at once, and not at the next resync.
        let intent = match intent {
            Intent::Narrow { state, why, .. } if self.outage.is_some() => {
                Intent::Hold(Hold::Refused(state, why))
            }
            other => other,
        };
        let outage = self.outage.clone().filter(|_| needs_aws).map(Hold::Waiting);
        Decision {
            intent: self.halt.clone().or(outage).map_or(intent, Intent::Hold),
            restriction: restriction.filter(|_| self.is_running()),
            verdict,
        }
    }
}

/// Runs the controllers until dropped.
pub async fn run(iam: &Iam) {
    let (compliance, compliance_changes) =
        Compliance::new::<IamGuardrail>(&iam.cluster, &iam.metrics.violations);
    let (exemptions, exemption_changes) = ExemptionReports::new();
    let (to_sync, requests) = mpsc::unbounded();
    let controller = Controller {
        iam,
        started: Instant::now(),
        bindings: Cache::default(),
        compliance,
        others: Others::default(),
        exemptions,
        account: watch::Sender::default(),
        provider: tokio::sync::Mutex::default(),
        policy_texts: boundary::PolicyTexts::default(),
        escalating: tokio::sync::Mutex::default(),
        tracked: Mutex::default(),
        hasher: RandomState::new(),
        to_sync,
    };
    let _clear_when_stopped = iam.metrics.while_leading();
    let controllers = async {
        tokio::join!(
            iam.inputs.loaded(),
            iam.cluster.namespaces.loaded(),
            controller.bindings.loaded()
        );
        controller.await_aws().await;
        let edits = stream::select(
            controller.iamrole_changes(),
            controller.service_account_changes(),
        );
        let triggers = stream::select(edits, requests);
        let reconcile = |key, priority| controller.reconcile(key, priority);
        let settings_changes = stream::select(iam.inputs.changes(), iam.aws.changes());
        tokio::join!(
            run_controller(settings_changes, 1, |()| controller.read_account()),
            run_controller_by_priority(triggers, WORKERS, reconcile),
            controller.reevaluate(),
            iam.judge_other_sources(&controller.others),
            controller.compliance.run(compliance_changes),
            controller.report_exemptions(exemption_changes),
            controller.retry_with_new_credentials(),
            controller.watch_oidc_provider(),
            controller.report_orphans(),
        );
    };
    let bindings = controller.bindings.clone();
    tokio::join!(
        bindings.fill(iam.cluster.watcher.clone(), Binding::source(), |raw| Some(
            Binding::from_raw(raw)
        )),
        controllers
    );
}

impl Controller<'_> {
    fn sync(&self, key: Key, priority: Priority) {
        // It fails only while the controllers are being stopped.
        self.to_sync.unbounded_send((key, priority)).ok();
    }

    fn sync_inputs(&self) -> SyncInputs {
        let iam = self.iam;
        let halt = match iam.inputs.iam_manager() {
            IamManager::Running => Some(Hold::StandingBy(legacy::lease::WHY_STANDING_BY.into())),
            IamManager::Stopped => iam
                .aws
                .config()
                .err()
                .map(|why| Hold::Waiting(why.to_string())),
            IamManager::Unknown(why) => Some(Hold::Waiting(why)),
        };
        let mut rules = iam.rules();
        self.account.borrow().roles.add_foreign(&mut rules);
        SyncInputs {
            rules,
            halt,
            outage: iam.aws.session().err().map(|why| why.to_string()),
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

    /// New credentials may allow what failed, so that is tried again at once.
    async fn retry_with_new_credentials(&self) {
        let (mut changes, mut last) = (self.iam.aws.changes(), self.iam.aws.session().ok());
        while changes.next().await.is_some() {
            let Ok(session) = self.iam.aws.session() else {
                continue;
            };
            let is_new = last.as_ref().is_some_and(|old| !Arc::ptr_eq(old, &session));
            last = Some(session);
            if is_new {
                self.sync_all_in(State::Error);
            }
        }
    }

    fn sync_all_in(&self, state: State) {
        for role in self.iam.inputs.roles.all() {
            if role.recorded.state.as_deref() == Some(state.name()) {
                self.sync(role.key.clone(), Priority::FollowUp);
            }
        }
    }
}
