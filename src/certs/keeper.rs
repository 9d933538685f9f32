//! Keeps the Secret and the targets in step with the rotation.
//!
//! Each pass reads the targets, then the Secret, afresh, and every write names the version it
//! read. So a leader and a `portreeve certs` Job can run at once, and neither undoes the other.

use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    time::{Duration, SystemTime},
};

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
    rotation::{Policy, Seen, State, Step},
    secret,
    targets::{
        Name, Target, {self},
    },
};
use crate::cluster::{Cluster, Source, Update, follow};

const RETRY: Duration = Duration::from_secs(2);
/// Against another writer of the same field, repairs soon slow to this pace.
const REPAIR_PACE: Quota = Quota::per_minute(NonZeroU32::new(12).unwrap());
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

/// How things stand after a pass.
pub struct Pass {
    state: State,
    seen: Seen,
    /// Whether it put back a bundle that someone else had changed.
    repaired: bool,
    /// A line for each target that is left without the bundle.
    pub failures: Vec<String>,
    /// The targets that hold the bundle.
    pub injected: Vec<String>,
}

impl Pass {
    pub fn expires(&self) -> Option<SystemTime> {
        Some(self.state.leaf.as_ref()?.certificate.expires)
    }
}

pub struct Keeper {
    cluster: Cluster,
    policy: Policy,
    named: Vec<Name>,
    problem: Mutex<Option<String>>,
    failing_targets: Gauge,
    injected: CancellationToken,
}

impl Keeper {
    pub fn new(cluster: &Cluster, options: &Options) -> Self {
        Self {
            cluster: cluster.clone(),
            policy: Policy {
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

    /// One pass; or, after a lost Secret, as many as it takes to have a certificate again.
    pub async fn once(&self) -> Result<Pass, Error> {
        loop {
            let pass = self.pass(None).await?;
            if pass.expires().is_some() {
                return Ok(pass);
            }
            self.until_due(&pass).await;
        }
    }

    pub(super) async fn injected(&self) {
        self.injected.cancelled().await;
    }

    pub(super) fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    /// Makes a pass whenever the Secret or a target changes, or a step falls due.
    pub(super) async fn keep(&self, serving_until: impl Fn() -> Option<SystemTime>) {
        let _forget_problems = Resigned(self);
        let changed = Notify::new();
        let secret = Source::of::<Secret>().in_namespace(&self.cluster.namespace);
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
        let passes = async {
            let repairs: DefaultDirectRateLimiter = RateLimiter::direct(REPAIR_PACE);
            loop {
                let pass = match self.pass(serving_until()).await {
                    Ok(pass) => pass,
                    Err(error) => {
                        self.report(Some(error.to_string()));
                        sleep(RETRY.min(self.tick() * 4)).await;
                        continue;
                    }
                };
                self.conclude(&pass);
                let something_new = async {
                    if pass.repaired {
                        repairs.until_ready().await;
                    }
                    match pass.failures.is_empty() {
                        true => changed.notified().await,
                        false => drop(timeout(RETRY, changed.notified()).await),
                    }
                };
                tokio::select! {
                    () = something_new => {}
                    () = self.until_due(&pass) => {}
                }
            }
        };
        tokio::join!(join_all(watches), passes);
    }

    fn conclude(&self, pass: &Pass) {
        self.failing_targets
            .set(pass.failures.len().try_into().unwrap_or(i64::MAX));
        self.report(Some(pass.failures.join("; ")).filter(|text| !text.is_empty()));
        if pass.failures.is_empty() {
            self.injected.cancel();
        }
    }

    fn report(&self, problem: Option<String>) {
        let before = std::mem::replace(&mut *self.problem.lock(), problem.clone());
        if let Some(problem) = problem.filter(|problem| Some(problem) != before.as_ref()) {
            tracing::warn!(problem, "the certificates need attention");
        }
    }

    /// Polls the wall clock, because timers stand still while a machine sleeps.
    async fn until_due(&self, pass: &Pass) {
        loop {
            sleep(self.tick()).await;
            if pass
                .state
                .due(&pass.seen, &self.policy, SystemTime::now())
                .is_some()
            {
                return;
            }
        }
    }

    fn tick(&self) -> Duration {
        let shortest = self.policy.ca_lifetime.min(self.policy.cert_lifetime);
        (shortest / 50).min(Duration::from_secs(1))
    }

    async fn pass(&self, serving_until: Option<SystemTime>) -> Result<Pass, Error> {
        for _ in 0..CONFLICT_RETRIES {
            match self.attempt(serving_until, false).await {
                Err(Error::Conflict) => {}
                outcome => return outcome,
            }
        }
        self.attempt(serving_until, true).await
    }

    /// On the `last` attempt, a target that keeps changing is a failure like any other.
    async fn attempt(&self, serving_until: Option<SystemTime>, last: bool) -> Result<Pass, Error> {
        let api = Api::<Secret>::namespaced(self.cluster.client.clone(), &self.cluster.namespace);
        let targets = targets::list(&self.cluster, &self.named).await;
        let mut targets = targets.map_err(Error::Targets)?;
        let stored = api.get_opt(secret::NAME).await.map_err(Error::Secret)?;
        let mut stored = stored.unwrap_or_default();
        let look = |targets: &BTreeMap<Name, Target>| Seen {
            bundles: targets.values().flat_map(Target::bundles).collect(),
            serving_until,
        };

        let mut seen = look(&targets);
        let data = stored.data.get_or_insert_default();
        let mut state = secret::read(data, &seen.bundles.concat(), &self.policy.names);
        let found = state.bundle();
        let repaired = targets.values().any(|target| !target.has(&found));
        let (mut sent, mut failures) = (None, Vec::new());
        loop {
            let steps = self.advance(&mut state, &seen)?;
            store(&api, &mut stored, secret::write(&state)).await?;
            if !steps.is_empty() {
                tracing::info!(?steps, cas = state.trusted.len(), "stored the certificates");
            }
            let bundle = state.bundle();
            if sent.as_ref() == Some(&bundle) {
                break;
            }
            failures = self.inject(&mut targets, &bundle, last).await?;
            (seen, sent) = (look(&targets), Some(bundle));
        }

        let missing = self.named.iter().filter(|name| !targets.contains_key(name));
        failures.extend(missing.map(|name| format!("{name}, named by --inject, does not exist")));
        let bundle = state.bundle();
        targets.retain(|_, target| target.has(&bundle) && target.bundles().next().is_some());
        Ok(Pass {
            injected: targets.keys().map(ToString::to_string).collect(),
            repaired: repaired && found == bundle,
            state,
            seen,
            failures,
        })
    }

    /// Takes the steps that are due, up to one that must reach the targets before the next.
    fn advance(&self, state: &mut State, seen: &Seen) -> Result<Vec<Step>, Error> {
        let (mut steps, now) = (Vec::new(), SystemTime::now());
        while steps.last() != Some(&Step::Add)
            && let Some(step) = state.due(seen, &self.policy, now)
        {
            state.take(step, &self.policy, now)?;
            steps.push(step);
        }
        Ok(steps)
    }

    /// One target's failure keeps the bundle from no other.
    async fn inject(
        &self,
        targets: &mut BTreeMap<Name, Target>,
        bundle: &str,
        last: bool,
    ) -> Result<Vec<String>, Error> {
        let mut failures = Vec::new();
        for (name, target) in targets.iter_mut().filter(|(_, target)| !target.has(bundle)) {
            match target.inject(&self.cluster, name, bundle).await {
                Ok(()) if target.has(bundle) => tracing::info!(%name, "injected the CA bundle"),
                Ok(()) => failures.push(format!("{name} did not keep the CA bundle")),
                Err(kube::Error::Api(status)) if status.code == 409 && !last => {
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

/// A replica that no longer leads has no targets to report on.
struct Resigned<'a>(&'a Keeper);

impl Drop for Resigned<'_> {
    fn drop(&mut self) {
        self.0.report(None);
        self.0.failing_targets.set(0);
    }
}
