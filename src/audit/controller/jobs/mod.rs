//! Scans in Jobs: start one when a slot is free, turn its log into the report, and remove it.
//!
//! A Job is deleted only once its report is in the cache, so a crash at any point loses nothing.

mod job;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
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

use self::job::{Inputs, State};
pub use self::job::{ScanJob, source};
use super::{
    Controller,
    reconcile::{Stale, is_a_race},
};
use crate::{
    audit::{
        names::{Stamp, Target, entry},
        plugins::Plugin,
    },
    cluster::{Cache, EventType, Requeue, Source},
    model::{printable, shortened},
};

const LONGEST_LOG: i64 = 2 << 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// How long past a Job's deadline Kubernetes gets to fail it, before we do.
const GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Scans {
    pub jobs: Cache<ScanJob>,
    /// Held from counting Jobs to creating one.
    starting: tokio::sync::Mutex<()>,
    waiting: Mutex<VecDeque<Target>>,
    attempts: Mutex<HashMap<Target, Attempts>>,
}

/// The tries at scanning one version of one object.
#[derive(Clone)]
struct Attempts {
    stamp: Stamp,
    is_waiting: bool,
    /// The Job that is known to have its Secret.
    supplied: Option<String>,
    /// The Job whose failure has been reported.
    failed: Option<String>,
    failures: u32,
    not_before: Instant,
}

impl Scans {
    fn attempts<R>(&self, stale: &Stale, change: impl FnOnce(&mut Attempts) -> R) -> R {
        let fresh = |is_waiting| Attempts {
            stamp: stale.stamp.clone(),
            is_waiting,
            supplied: None,
            failed: None,
            failures: 0,
            not_before: Instant::now(),
        };
        let mut all = self.attempts.lock();
        let attempts = all
            .entry(stale.target.clone())
            .or_insert_with(|| fresh(false));
        if attempts.stamp != stale.stamp {
            *attempts = fresh(attempts.is_waiting);
        }
        change(attempts)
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
        stale: &Stale<'_>,
        plugin: &dyn Plugin,
    ) -> anyhow::Result<Requeue> {
        if !self.scans.jobs.is_loaded() {
            return Ok(Requeue::Retry);
        }
        let attempts = self.scans.attempts(stale, |attempts| attempts.clone());
        let mut current = None;
        for job in self.scans.jobs_of(stale.target) {
            let is_useful = job.stamp == stale.stamp && attempts.failed.as_ref() != Some(&job.name);
            match is_useful && current.is_none() {
                true => current = Some(job),
                false => self.delete_job(&job.name).await?,
            }
        }
        let pause = attempts
            .not_before
            .saturating_duration_since(Instant::now());
        let outcome = match &current {
            Some(job) => self.follow_job(stale, plugin, job).await,
            None if pause.is_zero() => self.start_job(stale, plugin).await,
            None => Ok(Requeue::After(pause)),
        };
        match outcome {
            Err(error) if !is_a_race(&error) => {
                self.give_up(stale, current.as_deref(), &error).await
            }
            outcome => outcome,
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

    /// Called after every reconcile, so a turn that its object no longer needs passes to the next.
    pub(super) fn start_a_waiting_scan(&self) {
        let limit = self
            .rules
            .lock()
            .as_ref()
            .map_or(0, |rules| rules.job_limit());
        let next = self
            .scans
            .waiting
            .lock()
            .pop_front_if(|_| self.scans.has_room(limit));
        if let Some(target) = next {
            if let Some(attempts) = self.scans.attempts.lock().get_mut(&target) {
                attempts.is_waiting = false;
            }
            self.look_at([target]);
        }
    }

    async fn start_job(&self, stale: &Stale<'_>, plugin: &dyn Plugin) -> anyhow::Result<Requeue> {
        let (limit, turn) = (stale.rules.job_limit(), self.scans.starting.lock().await);
        if !self.scans.has_room(limit) {
            if !self
                .scans
                .attempts(stale, |it| std::mem::replace(&mut it.is_waiting, true))
            {
                self.scans.waiting.lock().push_back(stale.target.clone());
            }
            return Ok(Requeue::Done);
        }
        // The cache may not yet show Jobs just created, here or by the last leader.
        let mut live = Vec::new();
        let jobs = source(&self.cluster.namespace);
        let listed = jobs.list(&self.cluster.client, |raw| live.extend(ScanJob::of(&raw)));
        listed.await.context("cannot count scan Jobs")?;
        if live.len() >= limit || live.iter().any(|job| job.target == *stale.target) {
            return Ok(Requeue::Retry);
        }
        let Some(object) = self.fetch_as_stamped(stale).await? else {
            return Ok(Requeue::Retry);
        };
        let inputs = Inputs::new(stale, plugin, &object)?;
        let job = inputs.job(&stale.rules.settings.spec.jobs, self.has_uid_range().await?)?;
        stale.rules.pace.until_ready().await;
        let created = self.own::<Job>().create(&PostParams::default(), &job).await;
        let job = created.context("cannot create the Job")?;
        drop(turn);
        // If this fails, `follow_job` tries again and reports it.
        let (name, uid) = (job.name_any(), job.uid().unwrap_or_default());
        let supplied = self.supply(stale, &inputs, &name, &uid);
        Ok(supplied.await.map_or(Requeue::Retry, |()| Requeue::Done))
    }

    /// Whether OpenShift has given Portreeve's namespace a range of users. Its `restricted-v2`
    /// refuses a pod that names any other.
    async fn has_uid_range(&self) -> anyhow::Result<bool> {
        let mut has_range = false;
        let own = Source::of::<Namespace>().named(&self.cluster.namespace);
        let listed = own.list(&self.cluster.client, |raw| {
            has_range = entry(&raw.metadata.annotations, "openshift.io/sa.scc.uid-range").is_some();
        });
        listed.await.context("cannot read Portreeve's namespace")?;
        Ok(has_range)
    }

    async fn follow_job(
        &self,
        stale: &Stale<'_>,
        plugin: &dyn Plugin,
        job: &ScanJob,
    ) -> anyhow::Result<Requeue> {
        let left = Duration::try_from(job.deadline.duration_since(Timestamp::now() - GRACE));
        let is_supplied = self
            .scans
            .attempts(stale, |it| it.supplied.as_ref() == Some(&job.name));
        let left = match (&job.state, left) {
            (State::Failed(why), _) => bail!("the Job failed: {why}{}", self.last_words(job).await),
            (State::Running, Err(_)) => bail!("the Job has passed its deadline without ending"),
            (State::Running, Ok(left)) if is_supplied => return Ok(Requeue::After(left)),
            (_, left) => left.unwrap_or_default(),
        };
        let Some(object) = self.fetch_as_stamped(stale).await? else {
            return Ok(Requeue::Retry);
        };
        if job.state == State::Running {
            self.supply(
                stale,
                &Inputs::new(stale, plugin, &object)?,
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
        let failures = plugin.read(&log).map_err(|why| anyhow!(why))?;
        self.write_report(stale, stale.rules.settings.sift(&object, failures))
            .await?;
        Ok(Requeue::Done)
    }

    /// Says why, frees the slot, and sets the time of the next try.
    async fn give_up(
        &self,
        stale: &Stale<'_>,
        job: Option<&ScanJob>,
        error: &anyhow::Error,
    ) -> anyhow::Result<Requeue> {
        let ((kind, key), first_pause) = (stale.target, stale.rules.settings.spec.jobs.retry_after);
        let pause = self.scans.attempts(stale, |attempts| {
            let doubled =
                Duration::from(first_pause).saturating_mul(2_u32.saturating_pow(attempts.failures));
            attempts.failures += 1;
            attempts.failed = job.map(|job| job.name.clone());
            attempts.not_before = Instant::now() + doubled.min(LONGEST_PAUSE);
            doubled.min(LONGEST_PAUSE)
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
            uid: Some(stale.stamp.uid.clone()),
            ..ObjectReference::default()
        };
        stale.rules.pace.until_ready().await;
        self.cluster
            .event(about, EventType::Warning, "ScanFailed", &note)
            .await;
        if let Some(job) = job {
            self.delete_job(&job.name).await?;
        }
        // A report on what the object used to be would pass for a verdict on what it is now.
        let is_on_an_old_version = |old: &Stamp| old.config == stale.stamp.config;
        let report = stale
            .slot
            .report()
            .filter(|it| it.stamp.as_ref().is_none_or(is_on_an_old_version));
        if let Some(report) = report {
            self.delete_report(stale.target, report, &stale.rules)
                .await?;
        }
        Ok(Requeue::After(pause))
    }

    /// The object, unless it has changed since it was stamped.
    async fn fetch_as_stamped(&self, stale: &Stale<'_>) -> anyhow::Result<Option<Value>> {
        let fetched = self.fetch(stale.target).await?;
        let same = fetched
            .filter(|(summary, _)| stale.rules.stamp(stale.target.0, summary) == stale.stamp);
        Ok(same.map(|(_, object)| object))
    }

    async fn supply(
        &self,
        stale: &Stale<'_>,
        inputs: &Inputs<'_>,
        job: &str,
        job_uid: &str,
    ) -> anyhow::Result<()> {
        let secret = inputs.secret(job, job_uid);
        match self
            .own::<Secret>()
            .create(&PostParams::default(), &secret)
            .await
        {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            created => drop(created.context("cannot create the Job's Secret")?),
        }
        self.scans
            .attempts(stale, |attempts| attempts.supplied = Some(job.to_owned()));
        Ok(())
    }

    async fn last_words(&self, job: &ScanJob) -> String {
        match self.log(job, Some(5)).await {
            Ok(Some(log)) if log.trim().is_empty() => String::new(),
            Ok(Some(log)) => format!("; its log ends {:?}", shortened(log.trim(), 600)),
            Ok(None) => "; it has no pod".to_owned(),
            Err(error) => format!("; {error:#}"),
        }
    }

    /// `None` when the Job has no pod.
    async fn log(&self, job: &ScanJob, tail_lines: Option<i64>) -> anyhow::Result<Option<String>> {
        let (pods, selector) = (
            self.own::<Pod>(),
            format!("batch.kubernetes.io/controller-uid={}", job.uid),
        );
        let found = pods
            .list_metadata(&ListParams::default().labels(&selector))
            .await;
        let Some(pod) = found.context("cannot find the Job's pod")?.items.pop() else {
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

    /// Takes the pod and the Secret with it.
    async fn delete_job(&self, name: &str) -> anyhow::Result<()> {
        let deleted = self
            .own::<Job>()
            .delete_opt(name, &DeleteParams::background())
            .await;
        deleted.map(drop).context("cannot delete a scan Job")
    }

    fn own<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.cluster.client.clone(), &self.cluster.namespace)
    }
}
