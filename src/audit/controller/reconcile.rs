//! Brings one object's report up to date.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use jiff::Timestamp;
use kube::{
    Api,
    api::{DeleteParams, DynamicObject, PostParams, Preconditions},
};
use serde_json::{Value, json};

use super::{
    Controller, Evaluation,
    config::ActiveConfig,
    is_served,
    plan::{ReportSlot, is_audited},
    summary::{self, StoredReport, Summary},
};
use crate::{
    audit::{
        digest::Digest,
        failure::Failure,
        limits::too_large,
        names::{Fingerprint, Target},
        report::{self, Report, ScannerInfo},
    },
    cluster::Requeue,
};

const WAIT_FOR_A_CACHE: Duration = Duration::from_secs(1);

/// An object whose report is missing or out of date.
pub struct StaleReport<'a> {
    pub target: &'a Target,
    pub fingerprint: Fingerprint,
    pub slot: ReportSlot,
    pub active_config: Arc<ActiveConfig>,
}

impl Controller {
    pub(super) async fn reconcile(&self, target: Target) -> Requeue {
        let result = self.bring_up_to_date(&target).await;
        self.start_a_waiting_scan();
        result.unwrap_or_else(|error| {
            if !is_a_race(&error) {
                self.counters.errors.inc();
                let (kind, error) = (target.0.name, format!("{error:#}"));
                tracing::warn!(kind, object = %target.1, error, "cannot keep an audit report; trying again");
            }
            Requeue::Retry
        })
    }

    async fn bring_up_to_date(&self, target: &Target) -> anyhow::Result<Requeue> {
        let (kind, key) = target;
        let reports = self.reports(kind.namespaced);
        let active_config = self.active_config.lock().clone();
        // Every object is queued again when a valid AuditConfig or the CRD arrives.
        let (Some(active_config), Some(objects)) = (active_config, self.objects.get(kind)) else {
            return Ok(Requeue::Done);
        };
        if !is_served(reports) {
            return Ok(Requeue::Done);
        }
        let object = objects.get(&key.namespace, &key.name);
        let needs_rollouts = object
            .as_ref()
            .is_some_and(|object| object.rollout.is_some());
        if !objects.is_loaded() || (needs_rollouts && !self.latest_rollouts.is_loaded()) {
            return Ok(Requeue::After(WAIT_FOR_A_CACHE));
        }
        let slot = ReportSlot::find(target, |name| reports.get(&key.namespace, name));
        let latest = |owner: &str| {
            self.latest_rollouts
                .get(&key.namespace, owner)
                .map(|it| *it)
        };
        let Some(object) =
            object.filter(|it| is_audited(target, it, &active_config.settings, latest))
        else {
            self.evaluated.lock().remove(target);
            self.end_scans(target).await?;
            if let Some(report) = slot.report() {
                self.delete_report(target, report, &active_config).await?;
            }
            return Ok(Requeue::Done);
        };
        let fingerprint = active_config.fingerprint(kind, &object);
        let is_stale = match self.evaluated.lock().get(target) {
            Some(last) if last.input == fingerprint => slot.needs_write(&last.report),
            _ => slot.needs_write(&fingerprint),
        };
        let stale = StaleReport {
            target,
            fingerprint,
            slot,
            active_config,
        };
        // Large objects are scanned one at a time, or each worker could hold one in memory.
        let _large_object_guard = if is_stale && object.large.is_some() {
            Some(self.large_object.lock().await)
        } else {
            None
        };
        if let Some(failure) = object.large.and_then(|size| too_large(kind.name, size)) {
            self.write_report(&stale, vec![failure]).await?;
            return self.end_scans(target).await.map(|()| Requeue::Done);
        }
        if is_stale {
            match stale.active_config.settings.plugin() {
                Some(plugin) => return self.scan_in_a_job(&stale, plugin).await,
                None => self.scan_in_process(stale).await?,
            }
        }
        self.end_scans(target).await.map(|()| Requeue::Done)
    }

    async fn scan_in_process(&self, mut stale: StaleReport<'_>) -> anyhow::Result<()> {
        let Some((summary, object)) = self.fetch(stale.target).await? else {
            return Ok(());
        };
        let (kind, active_config) = (stale.target.0, stale.active_config.clone());
        let failures =
            tokio::task::spawn_blocking(move || active_config.settings.scan(&object)).await?;
        stale.fingerprint = stale.active_config.fingerprint(kind, &summary);
        if stale.active_config.settings.has_custom_checks(kind) {
            // A custom check may read anything, so the findings are hashed in place of the fields.
            let findings: Vec<_> = failures
                .iter()
                .map(|it| (it.finding.id(), &it.finding.message))
                .collect();
            let input = stale.fingerprint.clone();
            stale.fingerprint.spec =
                Digest::from_json(&json!([summary.digests.built_in, findings]));
            let report = stale.fingerprint.clone();
            self.evaluated
                .lock()
                .insert(stale.target.clone(), Evaluation { input, report });
        }
        self.write_report(&stale, failures).await
    }

    /// `None` when the object has gone, is now skipped or has grown large. Its watch then queues it
    /// again.
    pub(super) async fn fetch(
        &self,
        (kind, key): &Target,
    ) -> anyhow::Result<Option<(Summary, Value)>> {
        let api = self.cluster.api(&kind.resource(), &key.namespace);
        let raw = api
            .get_opt(&key.name)
            .await
            .context("cannot read the object")?;
        let fetched = raw.and_then(|raw| summary::read(kind, &raw, &self.cluster.namespace));
        let objects = self.objects.get(kind);
        let cached = objects.and_then(|objects| objects.get(&key.namespace, &key.name));
        let was_large = cached.is_some_and(|cached| cached.large.is_some());
        Ok(fetched.filter(|(summary, object)| {
            !object.is_null() && (was_large || summary.large.is_none())
        }))
    }

    pub(super) async fn write_report(
        &self,
        stale: &StaleReport<'_>,
        failures: Vec<Failure>,
    ) -> anyhow::Result<()> {
        let StaleReport {
            target,
            fingerprint,
            slot,
            active_config,
        } = stale;
        let Some(name) = slot.name().filter(|_| slot.needs_write(fingerprint)) else {
            return Ok(());
        };
        let scanner = ScannerInfo::new(active_config.settings.plugin());
        let options = &active_config.settings.spec.reports;
        let report = Report::new(scanner, failures, options.avd_prefix, Timestamp::now());
        let mut report = report.into_object(name, target, fingerprint)?;
        let (api, params) = (self.report_api(target), PostParams::default());
        active_config.rate_limiter.until_ready().await;
        let written = match slot.report() {
            None => api.create(&params, &report).await,
            Some(old) => {
                report.metadata.resource_version = old.resource_version.clone();
                api.replace(name, &params, &report).await
            }
        };
        written.context("cannot write the report")?;
        self.counters.writes.inc();
        Ok(())
    }

    pub(super) async fn delete_report(
        &self,
        target: &Target,
        report: &StoredReport,
        active_config: &ActiveConfig,
    ) -> anyhow::Result<()> {
        // Fails if another tool has taken the report over since we saw it.
        let unchanged = Preconditions {
            resource_version: report.resource_version.clone(),
            uid: None,
        };
        let api = self.report_api(target);
        let params = DeleteParams::default().preconditions(unchanged);
        active_config.rate_limiter.until_ready().await;
        api.delete_opt(&report.name, &params)
            .await
            .context("cannot delete the report")?;
        self.counters.writes.inc();
        Ok(())
    }

    fn report_api(&self, (kind, key): &Target) -> Api<DynamicObject> {
        let client = self.cluster.client.clone();
        let resource = report::resource(kind.namespaced);
        if kind.namespaced {
            Api::namespaced_with(client, &key.namespace, &resource)
        } else {
            Api::all_with(client, &resource)
        }
    }
}

/// Whether the error only means that a cache is behind, or that the namespace is being emptied.
pub fn is_a_race(error: &anyhow::Error) -> bool {
    let Some(kube::Error::Api(status)) = error.downcast_ref() else {
        return false;
    };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    status.code == 409 || causes.any(|cause| cause.reason == "NamespaceTerminating")
}
