//! Scans in Jobs: start one when a slot is free, turn its log into the report, and remove it.
//!
//! A Job is deleted only once its report is in the cache, so a crash at any point loses nothing.

mod job;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use jiff::Timestamp;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Namespace, ObjectReference, Pod, Secret},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams, LogParams, PostParams},
    core::NamespaceResourceScope,
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use self::job::{JobState, ScanInputs};
pub use self::job::{ScanJob, source};
use super::{
    Controller,
    reconcile::{StaleReport, is_a_race},
};
use crate::{
    audit::{
        names::{Fingerprint, Target, map_value},
        plugins::Plugin,
    },
    cluster::{Cache, EventType, Requeue, Source},
    model::{printable, shortened},
};

const LONGEST_LOG: i64 = 2 << 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// How long past a Job's deadline Kubernetes gets to fail it, before we do.
const GRACE_PERIOD: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Scans {
    pub jobs: Cache<ScanJob>,
    /// Held from counting Jobs to creating one.
    starting: tokio::sync::Mutex<()>,
    waiting: Mutex<VecDeque<Target>>,
    attempts: Mutex<HashMap<Target, Attempts>>,
}

/// The attempts at scanning one version of one object.
#[derive(Clone)]
struct Attempts {
    fingerprint: Fingerprint,
    is_waiting: bool,
    /// The Job that is known to have its Secret.
    job_with_secret: Option<String>,
    /// The Job whose failure has been reported.
    failed_job: Option<String>,
    failures: u32,
    not_before: Instant,
}

impl Scans {
    fn attempts<R>(&self, stale: &StaleReport, change: impl FnOnce(&mut Attempts) -> R) -> R {
        let fresh = |is_waiting| Attempts {
            fingerprint: stale.fingerprint.clone(),
            is_waiting,
            job_with_secret: None,
            failed_job: None,
            failures: 0,
            not_before: Instant::now(),
        };
        let mut all = self.attempts.lock();
        let attempts = all
            .entry(stale.target.clone())
            .or_insert_with(|| fresh(false));
        if attempts.fingerprint != stale.fingerprint {
            *attempts = fresh(attempts.is_waiting);
        }
        change(attempts)
    }

    /// Adds the object to the waiting list, unless it is already there.
    fn wait_for_room(&self, stale: &StaleReport) {
        let was_waiting = self.attempts(stale, |attempts| {
            let was_waiting = attempts.is_waiting;
            attempts.is_waiting = true;
            was_waiting
        });
        if !was_waiting {
            self.waiting.lock().push_back(stale.target.clone());
        }
    }

    fn jobs_of(&self, target: &Target) -> Vec<Arc<ScanJob>> {
        self.jobs
            .all()
            .into_iter()
            .filter(|job| job.target == *target)
            .collect()
    }

    fn has_room(&self, limit: usize) -> bool {
        self.jobs.is_loaded() && self.jobs.all().len() < limit
    }
}

impl Controller {
    pub(super) async fn scan_in_a_job(
        &self,
        stale: &StaleReport<'_>,
        plugin: &dyn Plugin,
    ) -> anyhow::Result<Requeue> {
        if !self.scans.jobs.is_loaded() {
            return Ok(Requeue::Retry);
        }
        let attempts = self.scans.attempts(stale, |attempts| attempts.clone());
        let mut current = None;
        for job in self.scans.jobs_of(stale.target) {
            let is_useful = job.fingerprint == stale.fingerprint
                && attempts.failed_job.as_ref() != Some(&job.name);
            if is_useful && current.is_none() {
                current = Some(job);
            } else {
                self.delete_job(&job.name).await?;
            }
        }
        let pause = attempts
            .not_before
            .saturating_duration_since(Instant::now());
        let result = match &current {
            Some(job) => self.follow_job(stale, plugin, job).await,
            None if pause.is_zero() => self.start_job(stale, plugin).await,
            None => Ok(Requeue::After(pause)),
        };
        match result {
            Err(error) if !is_a_race(&error) => {
                self.record_failed_scan(stale, current.as_deref(), &error)
                    .await
            }
            result => result,
        }
    }

    /// Removes what is left of an object's scans.
    pub(super) async fn end_scans(&self, target: &Target) -> anyhow::Result<()> {
        self.scans.attempts.lock().remove(target);
        for job in self.scans.jobs_of(target) {
            self.delete_job(&job.name).await?;
        }
        Ok(())
    }

    /// Queues the first waiting object if a Job can start. It runs after every reconcile, so if that
    /// object no longer needs a scan, the next one is queued.
    pub(super) fn start_a_waiting_scan(&self) {
        let limit = self
            .active_config
            .lock()
            .as_ref()
            .map_or(0, |active_config| active_config.job_limit());
        let next = self
            .scans
            .waiting
            .lock()
            .pop_front_if(|_| self.scans.has_room(limit));
        if let Some(target) = next {
            if let Some(attempts) = self.scans.attempts.lock().get_mut(&target) {
                attempts.is_waiting = false;
            }
            self.enqueue([target]);
        }
    }

    async fn start_job(
        &self,
        stale: &StaleReport<'_>,
        plugin: &dyn Plugin,
    ) -> anyhow::Result<Requeue> {
        let limit = stale.active_config.job_limit();
        let starting = self.scans.starting.lock().await;
        if !self.scans.has_room(limit) {
            self.scans.wait_for_room(stale);
            return Ok(Requeue::Done);
        }
        // The cache may not yet show Jobs just created, here or by the last leader.
        let mut live = Vec::new();
        let jobs = source(&self.cluster.namespace);
        let listed = jobs.list(&self.cluster.client, |raw| {
            live.extend(ScanJob::from_raw(&raw))
        });
        listed.await.context("cannot count scan Jobs")?;
        if live.len() >= limit || live.iter().any(|job| job.target == *stale.target) {
            return Ok(Requeue::Retry);
        }
        let Some(object) = self.fetch_if_unchanged(stale).await? else {
            return Ok(Requeue::Retry);
        };
        let inputs = ScanInputs::new(stale, plugin, &object)?;
        let job = inputs.job(
            &stale.active_config.settings.spec.jobs,
            self.has_uid_range().await?,
        )?;
        stale.active_config.rate_limiter.until_ready().await;
        let created = self
            .own_namespace_api::<Job>()
            .create(&PostParams::default(), &job)
            .await;
        let job = created.context("cannot create the Job")?;
        drop(starting);
        // If this fails, `follow_job` tries again and reports it.
        let (name, uid) = (job.name_any(), job.uid().unwrap_or_default());
        match self.create_secret(stale, &inputs, &name, &uid).await {
            Ok(()) => Ok(Requeue::Done),
            Err(_) => Ok(Requeue::Retry),
        }
    }

    /// Whether OpenShift has given Portreeve's namespace a range of users. Its `restricted-v2`
    /// refuses a pod that names any other.
    async fn has_uid_range(&self) -> anyhow::Result<bool> {
        let mut has_range = false;
        let own = Source::for_kind::<Namespace>().named(&self.cluster.namespace);
        let listed = own.list(&self.cluster.client, |raw| {
            has_range =
                map_value(&raw.metadata.annotations, "openshift.io/sa.scc.uid-range").is_some();
        });
        listed.await.context("cannot read Portreeve's namespace")?;
        Ok(has_range)
    }

    async fn follow_job(
        &self,
        stale: &StaleReport<'_>,
        plugin: &dyn Plugin,
        job: &ScanJob,
    ) -> anyhow::Result<Requeue> {
        let left = Duration::try_from(job.deadline.duration_since(Timestamp::now() - GRACE_PERIOD));
        let has_secret = self
            .scans
            .attempts(stale, |it| it.job_with_secret.as_ref() == Some(&job.name));
        let left = match (&job.state, left) {
            (JobState::Failed(why), _) => {
                bail!("the Job failed: {why}{}", self.log_tail(job).await)
            }
            (JobState::Running, Err(_)) => bail!("the Job has passed its deadline without ending"),
            (JobState::Running, Ok(left)) if has_secret => return Ok(Requeue::After(left)),
            (_, left) => left.unwrap_or_default(),
        };
        let Some(object) = self.fetch_if_unchanged(stale).await? else {
            return Ok(Requeue::Retry);
        };
        if job.state == JobState::Running {
            self.create_secret(
                stale,
                &ScanInputs::new(stale, plugin, &object)?,
                &job.name,
                &job.uid,
            )
            .await?;
            return Ok(Requeue::After(left));
        }
        let log = self
            .log(job, None)
            .await?
            .context("the Job's pod has gone")?;
        if i64::try_from(log.len())? >= LONGEST_LOG {
            bail!("the log is over the limit of {LONGEST_LOG} bytes");
        }
        let failures = plugin.parse_log(&log)?;
        self.write_report(
            stale,
            stale
                .active_config
                .settings
                .apply_disabled_and_accepted(&object, failures),
        )
        .await?;
        Ok(Requeue::Done)
    }

    /// Reports the error, deletes the Job, and requeues the object for its next attempt.
    ///
    /// The queue's own backoff does not fit: users set this pause, and it must hold even when the
    /// deleted Job triggers a reconcile.
    async fn record_failed_scan(
        &self,
        stale: &StaleReport<'_>,
        job: Option<&ScanJob>,
        error: &anyhow::Error,
    ) -> anyhow::Result<Requeue> {
        let (kind, key) = stale.target;
        let first_pause = Duration::from(stale.active_config.settings.spec.jobs.retry_after);
        let pause = self.scans.attempts(stale, |attempts| {
            let factor = 2_u32.saturating_pow(attempts.failures);
            let pause = first_pause.saturating_mul(factor).min(LONGEST_PAUSE);
            attempts.failures += 1;
            attempts.failed_job = job.map(|job| job.name.clone());
            attempts.not_before = Instant::now() + pause;
            pause
        });
        let note = format!("the scan gave no result, and is tried again in {pause:?}: {error:#}");
        let note = printable(&note);
        tracing::warn!(kind = kind.name, object = %key, "{note}");
        self.counters.failed_scans.inc();
        let about = ObjectReference {
            api_version: Some(kind.resource().api_version),
            kind: Some(kind.name.to_owned()),
            namespace: kind.namespaced.then(|| key.namespace.clone()),
            name: Some(key.name.clone()),
            uid: Some(stale.fingerprint.uid.clone()),
            ..ObjectReference::default()
        };
        stale.active_config.rate_limiter.until_ready().await;
        self.cluster
            .event(about, EventType::Warning, "ScanFailed", &note)
            .await;
        if let Some(job) = job {
            self.delete_job(&job.name).await?;
        }
        // A report on an earlier version of the object would be mistaken for a current one.
        let is_on_an_old_version = |old: &Fingerprint| old.config == stale.fingerprint.config;
        let report = stale
            .slot
            .report()
            .filter(|it| it.fingerprint.as_ref().is_none_or(is_on_an_old_version));
        if let Some(report) = report {
            self.delete_report(stale.target, report, &stale.active_config)
                .await?;
        }
        Ok(Requeue::After(pause))
    }

    /// The object, unless it has changed since its fingerprint was taken.
    async fn fetch_if_unchanged(&self, stale: &StaleReport<'_>) -> anyhow::Result<Option<Value>> {
        let fetched = self.fetch(stale.target).await?;
        let same = fetched.filter(|(summary, _)| {
            stale.active_config.fingerprint(stale.target.0, summary) == stale.fingerprint
        });
        Ok(same.map(|(_, object)| object))
    }

    async fn create_secret(
        &self,
        stale: &StaleReport<'_>,
        inputs: &ScanInputs<'_>,
        job: &str,
        job_uid: &str,
    ) -> anyhow::Result<()> {
        let secret = inputs.secret(job, job_uid);
        match self
            .own_namespace_api::<Secret>()
            .create(&PostParams::default(), &secret)
            .await
        {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            created => drop(created.context("cannot create the Job's Secret")?),
        }
        self.scans.attempts(stale, |attempts| {
            attempts.job_with_secret = Some(job.to_owned())
        });
        Ok(())
    }

    /// The end of a failed Job's log, worded to follow the error message.
    async fn log_tail(&self, job: &ScanJob) -> String {
        match self.log(job, Some(5)).await {
            Ok(Some(log)) if log.trim().is_empty() => String::new(),
            Ok(Some(log)) => format!("; its log ends {:?}", shortened(log.trim(), 600)),
            Ok(None) => "; it has no pod".to_owned(),
            Err(error) => format!("; {error:#}"),
        }
    }

    /// `None` when the Job has no pod.
    async fn log(&self, job: &ScanJob, tail_lines: Option<i64>) -> anyhow::Result<Option<String>> {
        let pods = self.own_namespace_api::<Pod>();
        let selector = format!("batch.kubernetes.io/controller-uid={}", job.uid);
        let listed = pods
            .list_metadata(&ListParams::default().labels(&selector))
            .await;
        let Some(pod) = listed.context("cannot find the Job's pod")?.items.pop() else {
            return Ok(None);
        };
        let container = Some(job.container.clone());
        let params = LogParams {
            container,
            tail_lines,
            limit_bytes: Some(LONGEST_LOG),
            ..LogParams::default()
        };
        pods.logs(&pod.name_any(), &params)
            .await
            .map(Some)
            .context("cannot read the pod's log")
    }

    /// Kubernetes then deletes the pod and the Secret, which the Job owns.
    async fn delete_job(&self, name: &str) -> anyhow::Result<()> {
        let deleted = self
            .own_namespace_api::<Job>()
            .delete_opt(name, &DeleteParams::background())
            .await;
        deleted.map(drop).context("cannot delete a scan Job")
    }

    fn own_namespace_api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.cluster.client.clone(), &self.cluster.namespace)
    }
}
