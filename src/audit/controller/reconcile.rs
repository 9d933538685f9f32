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
    Controller,
    config::Rules,
    is_served,
    plan::{Slot, is_audited},
    summary::{
        StoredReport, Summary, {self},
    },
};
use crate::{
    audit::{
        digest::Digest,
        failure::Failure,
        limits::too_large,
        names::{Stamp, Target},
        report::{
            Report, Scanner, {self},
        },
    },
    cluster::Requeue,
};

const WAIT_FOR_A_CACHE: Duration = Duration::from_secs(1);

/// An object whose report is missing or out of date.
pub struct Stale<'a> {
    pub target: &'a Target,
    pub stamp: Stamp,
    pub slot: Slot,
    pub rules: Arc<Rules>,
}

impl Controller {
    pub(super) async fn reconcile(&self, target: Target) -> Requeue {
        let outcome = self.bring_up_to_date(&target).await;
        self.start_a_waiting_scan();
        outcome.unwrap_or_else(|error| {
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
        let (reports, rules) = (self.reports(kind.namespaced), self.rules.lock().clone());
        // Everything is looked at again when the rules or the CRD arrive.
        let (Some(rules), Some(objects), true) =
            (rules, self.objects.get(kind), is_served(reports))
        else {
            return Ok(Requeue::Done);
        };
        let object = objects.get(&key.namespace, &key.name);
        let needs_rollouts = object
            .as_ref()
            .is_some_and(|object| object.rollout.is_some());
        if !objects.is_loaded() || (needs_rollouts && !self.latest_rollouts.is_loaded()) {
            return Ok(Requeue::After(WAIT_FOR_A_CACHE));
        }
        let slot = Slot::find(target, |name| reports.get(&key.namespace, name));
        let latest = |owner: &str| {
            self.latest_rollouts
                .get(&key.namespace, owner)
                .map(|it| *it)
        };
        let Some(object) = object.filter(|it| is_audited(target, it, &rules.settings, latest))
        else {
            self.evaluated.lock().remove(target);
            self.end_scans(target).await?;
            if let Some(report) = slot.report() {
                self.delete_report(target, report, &rules).await?;
            }
            return Ok(Requeue::Done);
        };
        let stamp = rules.stamp(kind, &object);
        let is_stale = match self.evaluated.lock().get(target) {
            Some((input, outcome)) if *input == stamp => slot.needs(outcome),
            _ => slot.needs(&stamp),
        };
        let stale = Stale {
            target,
            stamp,
            slot,
            rules,
        };
        // Each worker could otherwise hold one, parsed.
        let _alone = match object.large {
            Some(_) if is_stale => Some(self.large_object.lock().await),
            _ => None,
        };
        if let Some(failure) = object.large.and_then(|size| too_large(kind.name, size)) {
            self.write_report(&stale, vec![failure]).await?;
            return self.end_scans(target).await.map(|()| Requeue::Done);
        }
        match stale.rules.settings.plugin() {
            Some(plugin) if is_stale => return self.scan_in_a_job(&stale, plugin).await,
            None if is_stale => self.scan_in_process(stale).await?,
            _ => {}
        }
        self.end_scans(target).await.map(|()| Requeue::Done)
    }

    async fn scan_in_process(&self, mut stale: Stale<'_>) -> anyhow::Result<()> {
        let Some((summary, object)) = self.fetch(stale.target).await? else {
            return Ok(());
        };
        let (kind, rules) = (stale.target.0, stale.rules.clone());
        let failures = tokio::task::spawn_blocking(move || rules.settings.scan(&object)).await?;
        stale.stamp = stale.rules.stamp(kind, &summary);
        if stale.rules.settings.has_custom_checks(kind) {
            // A custom check may read anything, so its findings stand in for what it read.
            let findings: Vec<_> = failures
                .iter()
                .map(|it| (it.finding.id(), &it.finding.message))
                .collect();
            let input = stale.stamp.clone();
            stale.stamp.spec = Digest::of(&json!([summary.digests.built_in, findings]));
            self.evaluated
                .lock()
                .insert(stale.target.clone(), (input, stale.stamp.clone()));
        }
        self.write_report(&stale, failures).await
    }

    /// `None` when the object has gone, is now skipped or has grown large, which its watch is about to tell.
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
        stale: &Stale<'_>,
        failures: Vec<Failure>,
    ) -> anyhow::Result<()> {
        let Stale {
            target,
            stamp,
            slot,
            rules,
        } = stale;
        let Some(name) = slot.name().filter(|_| slot.needs(stamp)) else {
            return Ok(());
        };
        let (scanner, options) = (
            Scanner::of(rules.settings.plugin()),
            &rules.settings.spec.reports,
        );
        let report = Report::new(scanner, failures, options.avd_prefix, Timestamp::now());
        let mut report = report.into_object(name, target, stamp)?;
        let (api, params) = (self.report_api(target), PostParams::default());
        rules.pace.until_ready().await;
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
        rules: &Rules,
    ) -> anyhow::Result<()> {
        // Fails if another tool has taken the report over since we saw it.
        let unchanged = Preconditions {
            resource_version: report.resource_version.clone(),
            uid: None,
        };
        let (api, params) = (
            self.report_api(target),
            DeleteParams::default().preconditions(unchanged),
        );
        rules.pace.until_ready().await;
        api.delete_opt(&report.name, &params)
            .await
            .context("cannot delete the report")?;
        self.counters.writes.inc();
        Ok(())
    }

    fn report_api(&self, (kind, key): &Target) -> Api<DynamicObject> {
        let (client, resource) = (
            self.cluster.client.clone(),
            report::resource(kind.namespaced),
        );
        match kind.namespaced {
            true => Api::namespaced_with(client, &key.namespace, &resource),
            false => Api::all_with(client, &resource),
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
