//! Follows the AuditConfig, and says in its status whether it is in force.

use std::sync::Arc;

use futures::FutureExt;
use governor::{DefaultDirectRateLimiter, Quota};
use jiff::Timestamp;
use kube::core::ApiResource;
use serde_json::Value;

use super::{Controller, summary::Summary};
use crate::{
    audit::{
        config::{AuditConfig, AuditConfigStatus},
        digest::Digest,
        kinds::Kind,
        names::Fingerprint,
        settings::Settings,
    },
    cluster::{Requeue, run_controller},
    model::{self, CONFIG_NAME, ConditionState, FieldPath, Finding, Key, Raw, at, set_condition},
};

#[derive(PartialEq)]
pub struct StoredConfig {
    generation: Option<i64>,
    spec: Result<Value, Finding>,
    status: AuditConfigStatus,
}

impl StoredConfig {
    pub fn from_raw(raw: &Raw) -> Self {
        let object = raw.parse::<Value>();
        let status = |object| model::parse(at(object, "status"), &FieldPath::default()).ok();
        Self {
            generation: raw.metadata.generation,
            status: object.as_ref().ok().and_then(status).unwrap_or_default(),
            spec: object.map(|object| at(&object, "spec").clone()),
        }
    }
}

/// The settings in force, with their hash and the rate limiter for writes.
pub struct ActiveConfig {
    pub settings: Settings,
    digest: Digest,
    pub rate_limiter: DefaultDirectRateLimiter,
}

impl ActiveConfig {
    pub fn new(settings: Settings) -> Self {
        let quota = Quota::per_second(settings.spec.reports.writes_per_second);
        Self {
            digest: settings.digest(),
            rate_limiter: DefaultDirectRateLimiter::direct(quota),
            settings,
        }
    }

    pub fn job_limit(&self) -> usize {
        usize::try_from(self.settings.spec.jobs.limit.get()).unwrap_or(usize::MAX)
    }

    /// Changes whenever the chosen scanner might say something else about the object.
    pub fn fingerprint(&self, kind: &Kind, object: &Summary) -> Fingerprint {
        let spec = match self.settings.plugin() {
            Some(plugin) if plugin.invocation(kind).may_read_annotations() => object.digests.whole,
            Some(_) => object.digests.unannotated,
            None if self.settings.has_custom_checks(kind) => object.digests.whole,
            None => object.digests.built_in,
        };
        Fingerprint {
            uid: object.uid.clone(),
            spec,
            config: self.digest,
        }
    }
}

impl Controller {
    pub(super) async fn run_config_controller(&self) {
        self.config.loaded().await;
        let reconcile = |()| self.reconcile_config();
        run_controller(self.config.changes(), 1, reconcile)
            .boxed()
            .await;
    }

    async fn reconcile_config(&self) -> Requeue {
        match self.apply_config().await {
            Ok(()) => Requeue::Done,
            Err(error) => {
                tracing::warn!(%error, "cannot write the AuditConfig's status; trying again");
                Requeue::Retry
            }
        }
    }

    async fn apply_config(&self) -> kube::Result<()> {
        let stored = self.config.get(&self.cluster.namespace, CONFIG_NAME);
        let (settings, findings) = match stored.as_ref().map(|stored| &stored.spec) {
            None => (Some(Settings::default()), Vec::new()),
            Some(Ok(spec)) => Settings::read(spec),
            Some(Err(unreadable)) => (None, vec![unreadable.clone()]),
        };
        let holds = settings.is_some();
        let in_force = self.active_config.lock().clone();
        if let Some(settings) = settings
            && in_force.is_none_or(|old| old.settings.spec != settings.spec)
        {
            *self.active_config.lock() = Some(Arc::new(ActiveConfig::new(settings)));
            self.enqueue_all();
        }
        let Some(stored) = stored else {
            return Ok(());
        };
        let message = &findings
            .iter()
            .map(Finding::to_string)
            .collect::<Vec<_>>()
            .join("; ");
        let ready = ConditionState {
            holds,
            reason: if holds { "InForce" } else { "Invalid" },
            message,
        };
        let mut status = AuditConfigStatus {
            observed_generation: stored.generation,
            ..stored.status.clone()
        };
        set_condition(
            &mut status.conditions,
            "Ready",
            ready,
            stored.generation,
            Timestamp::now(),
        );
        if status == stored.status {
            return Ok(());
        }
        let key = Key::new(&*self.cluster.namespace, CONFIG_NAME);
        self.cluster
            .write_status(&ApiResource::erase::<AuditConfig>(&()), &key, &status)
            .await
    }
}
