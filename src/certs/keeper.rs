//! Reconciles the Secret and the CA bundle of each target with the rotation's next step.
//!
//! Each reconcile reads the targets and then the Secret from the API server, and every write names
//! the version that it read. So a leader and a `portreeve certs` Job can run at once, and neither
//! undoes the other's work.

use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    time::{Duration, SystemTime},
};

use backon::{ConstantBuilder, Retryable};
use futures::future::join_all;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, api::PostParams};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Options, material,
    rotation::{Observed, RotationConfig, State, Step},
    secret,
    targets::{self, Target, TargetName},
};
use crate::cluster::{Cluster, Source, Update, follow};

const RETRY_AFTER: Duration = Duration::from_secs(2);
/// Limits the writes when another controller keeps overwriting the bundle.
const REPAIR_RATE: Quota = Quota::per_minute(NonZeroU32::new(12).unwrap());
const CONFLICT_RETRIES: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot list the webhook configurations and CRDs: {0}")]
    Targets(kube::Error),
    #[error("cannot keep the Secret {name}: {0}", name = secret::NAME)]
    Secret(kube::Error),
    #[error("another writer keeps changing the Secret {name} or a target", name = secret::NAME)]
    Conflict,
    #[error(transparent)]
    Material(#[from] material::Error),
}

/// The state of the certificates and the targets after a reconcile.
pub struct ReconcileResult {
    state: State,
    observed: Observed,
    /// Whether it put back a bundle that someone else had changed.
    repaired: bool,
    /// A line for each target that is left without the bundle.
    pub failures: Vec<String>,
    /// The targets that hold the bundle.
    pub injected: Vec<String>,
}

impl ReconcileResult {
    pub fn expires(&self) -> Option<SystemTime> {
        Some(self.state.leaf.as_ref()?.certificate.expires)
    }
}

pub struct CertReconciler {
    cluster: Cluster,
    config: RotationConfig,
    named: Vec<TargetName>,
    problem: Mutex<Option<String>>,
    failing_targets: Gauge,
    injected: CancellationToken,
}

impl CertReconciler {
    pub fn new(cluster: &Cluster, options: &Options) -> Self {
        Self {
            cluster: cluster.clone(),
            config: RotationConfig {
                ca_lifetime: options.ca_lifetime,
                cert_lifetime: options.cert_lifetime,
                names: options.names(&cluster.namespace),
            },
            named: options.inject.clone(),
            problem: Mutex::default(),
            failing_targets: cluster.metric(
                "portreeve_ca_bundle_failing_targets",
                "Webhook configurations and CRDs that the leader could not give the CA bundle",
                Gauge::default(),
            ),
            injected: CancellationToken::new(),
        }
    }

    /// Reconciles once. If the Secret was lost, it goes on until there is a certificate again.
    pub async fn reconcile_once(&self) -> Result<ReconcileResult, Error> {
        loop {
            let result = self.reconcile(None).await?;
            if result.expires().is_some() {
                return Ok(result);
            }
            self.until_due(&result).await;
        }
    }

    pub(super) async fn injected(&self) {
        self.injected.cancelled().await;
    }

    pub(super) fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    /// Reconciles whenever the Secret or a target changes, or a step falls due.
    pub(super) async fn run(&self, serving_until: impl Fn() -> Option<SystemTime>) {
        let _clear_problems = ClearOnDrop(self);
        let changed = Notify::new();
        let secret = Source::for_kind::<Secret>().in_namespace(&self.cluster.namespace);
        let sources = targets::sources(&self.named)
            .into_iter()
            .map(|(_, source)| source);
        let watches = sources
            .chain([secret.named(secret::NAME)])
            .map(|source| async {
                let mut notify = |update| {
                    if !matches!(update, Update::Listing | Update::Failed(_)) {
                        changed.notify_one();
                    }
                };
                follow(self.cluster.watcher.clone(), source, &mut notify).await;
            });
        let reconciles = async {
            let repairs: DefaultDirectRateLimiter = RateLimiter::direct(REPAIR_RATE);
            let until_success = ConstantBuilder::new()
                .with_delay(RETRY_AFTER.min(self.poll_interval() * 4))
                .without_max_times();
            let reconcile = || self.reconcile(serving_until());
            // The retries have no limit, so this never ends.
            while let Ok(result) = reconcile
                .retry(until_success)
                .notify(|error, _| self.set_problem(Some(error.to_string())))
                .await
            {
                self.record(&result);
                let next_change = async {
                    if result.repaired {
                        repairs.until_ready().await;
                    }
                    if result.failures.is_empty() {
                        changed.notified().await;
                    } else {
                        // A target that failed is tried again even if nothing changes.
                        timeout(RETRY_AFTER, changed.notified()).await.ok();
                    }
                };
                tokio::select! {
                    () = next_change => {}
                    () = self.until_due(&result) => {}
                }
            }
        };
        tokio::join!(join_all(watches), reconciles);
    }

    /// Shows the result in the metrics and the readiness probe.
    fn record(&self, result: &ReconcileResult) {
        self.failing_targets
            .set(result.failures.len().try_into().unwrap_or(i64::MAX));
        if result.failures.is_empty() {
            self.set_problem(None);
            self.injected.cancel();
        } else {
            self.set_problem(Some(result.failures.join("; ")));
        }
    }

    /// A problem is logged when it first appears, not on every retry.
    fn set_problem(&self, problem: Option<String>) {
        let mut current = self.problem.lock();
        if *current == problem {
            return;
        }
        current.clone_from(&problem);
        drop(current);
        if let Some(problem) = problem {
            tracing::warn!(problem, "the certificates need attention");
        }
    }

    /// Polls the wall clock, because timers stand still while a machine sleeps.
    async fn until_due(&self, result: &ReconcileResult) {
        loop {
            sleep(self.poll_interval()).await;
            let step = result
                .state
                .due_step(&result.observed, &self.config, SystemTime::now());
            if step.is_some() {
                return;
            }
        }
    }

    fn poll_interval(&self) -> Duration {
        let shortest = self.config.ca_lifetime.min(self.config.cert_lifetime);
        (shortest / 50).min(Duration::from_secs(1))
    }

    async fn reconcile(&self, serving_until: Option<SystemTime>) -> Result<ReconcileResult, Error> {
        let at_once = ConstantBuilder::new()
            .with_delay(Duration::ZERO)
            .with_max_times(CONFLICT_RETRIES);
        let mut attempts = 0;
        let attempt = || {
            attempts += 1;
            self.attempt(serving_until, attempts > CONFLICT_RETRIES)
        };
        attempt
            .retry(at_once)
            .when(|error| matches!(error, Error::Conflict))
            .await
    }

    /// On the last attempt, a conflict on a target counts as a failure of that target alone.
    async fn attempt(
        &self,
        serving_until: Option<SystemTime>,
        is_last_attempt: bool,
    ) -> Result<ReconcileResult, Error> {
        let api = Api::<Secret>::namespaced(self.cluster.client.clone(), &self.cluster.namespace);
        let targets = targets::list(&self.cluster, &self.named).await;
        let mut targets = targets.map_err(Error::Targets)?;
        let stored = api.get_opt(secret::NAME).await.map_err(Error::Secret)?;
        let mut stored = stored.unwrap_or_default();
        let observe = |targets: &BTreeMap<TargetName, Target>| Observed {
            bundles: targets.values().flat_map(Target::bundles).collect(),
            serving_until,
        };

        let mut observed = observe(&targets);
        let data = stored.data.get_or_insert_default();
        let mut state = secret::read(data, &observed.bundles.concat(), &self.config.names);
        let stored_bundle = state.bundle();
        let repaired = targets.values().any(|target| !target.has(&stored_bundle));
        let (mut injected_bundle, mut failures) = (None, Vec::new());
        loop {
            let steps = self.apply_due_steps(&mut state, &observed)?;
            store(&api, &mut stored, secret::write(&state)).await?;
            if !steps.is_empty() {
                tracing::info!(?steps, cas = state.trusted.len(), "stored the certificates");
            }
            let bundle = state.bundle();
            if injected_bundle.as_ref() == Some(&bundle) {
                break;
            }
            failures = self.inject(&mut targets, &bundle, is_last_attempt).await?;
            observed = observe(&targets);
            injected_bundle = Some(bundle);
        }

        let missing = self.named.iter().filter(|name| !targets.contains_key(name));
        failures.extend(missing.map(|name| format!("{name}, named by --inject, does not exist")));
        let bundle = state.bundle();
        targets.retain(|_, target| target.has(&bundle) && target.bundles().next().is_some());
        Ok(ReconcileResult {
            injected: targets.keys().map(ToString::to_string).collect(),
            repaired: repaired && stored_bundle == bundle,
            state,
            observed,
            failures,
        })
    }

    /// Takes the steps that are due, up to one that must reach the targets before the next.
    fn apply_due_steps(&self, state: &mut State, observed: &Observed) -> Result<Vec<Step>, Error> {
        let (mut steps, now) = (Vec::new(), SystemTime::now());
        while steps.last() != Some(&Step::Add)
            && let Some(step) = state.due_step(observed, &self.config, now)
        {
            state.apply(step, &self.config, now)?;
            steps.push(step);
        }
        Ok(steps)
    }

    /// A target that fails does not stop the others from getting the bundle.
    async fn inject(
        &self,
        targets: &mut BTreeMap<TargetName, Target>,
        bundle: &str,
        is_last_attempt: bool,
    ) -> Result<Vec<String>, Error> {
        let mut failures = Vec::new();
        for (name, target) in targets.iter_mut().filter(|(_, target)| !target.has(bundle)) {
            match target.inject(&self.cluster, name, bundle).await {
                Ok(()) if target.has(bundle) => tracing::info!(%name, "injected the CA bundle"),
                Ok(()) => failures.push(format!("{name} did not keep the CA bundle")),
                Err(kube::Error::Api(status)) if status.code == 409 && !is_last_attempt => {
                    return Err(Error::Conflict);
                }
                Err(error) => failures.push(format!("cannot give {name} the CA bundle: {error}")),
            }
        }
        Ok(failures)
    }
}

async fn store(api: &Api<Secret>, stored: &mut Secret, data: secret::Data) -> Result<(), Error> {
    if stored.data.as_ref() == Some(&data) {
        return Ok(());
    }
    stored.data = Some(data);
    stored.metadata.name = Some(secret::NAME.to_owned());
    let written = match stored.metadata.resource_version {
        Some(_) => {
            api.replace(secret::NAME, &PostParams::default(), stored)
                .await
        }
        None => api.create(&PostParams::default(), stored).await,
    };
    *stored = written.map_err(|error| match error {
        kube::Error::Api(status) if status.code == 409 => Error::Conflict,
        other => Error::Secret(other),
    })?;
    Ok(())
}

/// Clears the problem and the metric when this replica stops leading, as they would go stale.
struct ClearOnDrop<'a>(&'a CertReconciler);

impl Drop for ClearOnDrop<'_> {
    fn drop(&mut self) {
        self.0.set_problem(None);
        self.0.failing_targets.set(0);
    }
}
