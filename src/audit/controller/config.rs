//! Follows the AuditConfig, and says in its status whether it is in force.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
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
        names::Stamp,
        settings::Settings,
    },
    model::{
        CONFIG_NAME, ConditionState, FieldPath, Finding, Key, Raw, at, set_condition, {self},
    },
};

const RETRY_STATUS_AFTER: Duration = Duration::from_secs(2);

#[derive(PartialEq)]
pub struct StoredConfig {
    generation: Option<i64>,
    spec: Result<Value, Finding>,
    status: AuditConfigStatus,
}

impl StoredConfig {
    pub fn of(raw: &Raw) -> Self {
        let object = raw.parse::<Value>();
        let status = |object| model::parse(at(object, "status"), &FieldPath::default()).ok();
        Self {
            generation: raw.metadata.generation,
            status: object.as_ref().ok().and_then(status).unwrap_or_default(),
            spec: object.map(|object| at(&object, "spec").clone()),
        }
    }
}

/// Settings in force.
pub struct Rules {
    pub settings: Settings,
    digest: Digest,
    pub pace: DefaultDirectRateLimiter,
}

impl Rules {
    pub fn new(settings: Settings) -> Self {
        let pace = Quota::per_second(settings.spec.reports.writes_per_second);
        Self {
            digest: settings.digest(),
            pace: DefaultDirectRateLimiter::direct(pace),
            settings,
        }
    }

    pub fn job_limit(&self) -> usize {
        usize::try_from(self.settings.spec.jobs.limit.get()).unwrap_or(usize::MAX)
    }

    /// Changes whenever the chosen scanner might say something else about the object.
    pub fn stamp(&self, kind: &Kind, object: &Summary) -> Stamp {
        let spec = match self.settings.plugin() {
            Some(plugin) if plugin.run(kind).may_read_annotations() => object.digests.whole,
            Some(_) => object.digests.unannotated,
            None if self.settings.has_custom_checks(kind) => object.digests.whole,
            None => object.digests.built_in,
        };
        Stamp {
            uid: object.uid.clone(),
            spec,
            config: self.digest,
        }
    }
}

impl Controller {
    pub(super) async fn follow_config(&self) {
        self.config.loaded().await;
        let mut changes = self.config.changes();
        while changes.next().await.is_some() {
            while let Err(error) = self.apply_config().await {
                tracing::warn!(%error, "cannot write the AuditConfig's status; trying again");
                tokio::time::sleep(RETRY_STATUS_AFTER).await;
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
        let in_force = self.rules.lock().clone();
        if let Some(settings) = settings
            && in_force.is_none_or(|old| old.settings.spec != settings.spec)
        {
            *self.rules.lock() = Some(Arc::new(Rules::new(settings)));
            self.look_at_everything();
        }
        let Some(stored) = stored else {
            return Ok(());
        };
        let message = &findings
            .iter()
            .map(Finding::to_string)
            .collect::<Vec<_>>()
            .join("; ");
        let verdict = ConditionState {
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
            verdict,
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
