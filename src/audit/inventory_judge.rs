//! The audit of the objects of an inventory.

use serde_json::Value;

use super::{
    accept::Acceptances,
    checks,
    failure::Failure,
    kinds::{Kind, built_in_kind, is_namespaced},
    settings::Settings,
};
use crate::{
    audit::CONFIG_KIND,
    inventory::Inventory,
    model::{CONFIG_NAME, FieldPath, Finding, Rule, at, pod_template_path, text_at},
};

/// Runs the built-in and the custom checks whichever scanner is chosen. The others need a cluster.
pub struct InventoryJudge {
    settings: Settings,
}

impl InventoryJudge {
    /// An AuditConfig that is refused, which `judge_config` reports, leaves the defaults in force.
    pub fn new(inventory: &Inventory) -> Self {
        let config = inventory.named(CONFIG_KIND, CONFIG_NAME);
        let settings = config.and_then(|config| Settings::read(at(config, "spec")).0);
        Self {
            settings: settings.unwrap_or_default(),
        }
    }

    /// The findings that are not accepted. `None` if no check applies to the object, or the
    /// AuditConfig leaves it out.
    pub fn judge(&self, object: &Value) -> Option<Vec<Finding>> {
        let counted = self
            .scan(object)?
            .into_iter()
            .filter(|failure| failure.accepted.is_none());
        Some(counted.map(|failure| failure.finding).collect())
    }

    /// The findings that `judge` leaves out, each with the reason for which it was accepted.
    pub fn accepted(&self, object: &Value) -> Vec<(Finding, String)> {
        if Acceptances::for_object(object, &self.settings.spec).is_empty() {
            return Vec::new();
        }
        let failures = self.scan(object).into_iter().flatten();
        failures
            .filter_map(|failure| Some((failure.finding, failure.accepted?)))
            .collect()
    }

    fn scan(&self, object: &Value) -> Option<Vec<Failure>> {
        let labels = at(object, "metadata.labels")
            .as_object()
            .into_iter()
            .flatten();
        let label_keys = labels.map(|(key, _)| key.as_str());
        let kind = built_in_kind(object);
        // The API server drops the namespace that a file gives to a cluster-scoped object.
        let namespace = if is_namespaced(kind) {
            text_at(object, "metadata.namespace")
        } else {
            ""
        };
        if !self.settings.selects(namespace, label_keys) {
            return None;
        }
        let failures = self.settings.scan(object);
        let judged = !failures.is_empty()
            || Kind::named(kind).is_some()
            || pod_template_path(object).is_some()
            || checks::all().any(|check| check.kinds().is_some_and(|kinds| kinds.contains(&kind)));
        judged.then_some(failures)
    }
}

/// The findings about an AuditConfig itself.
pub fn judge_config(object: &Value) -> Vec<Finding> {
    let (_, mut findings) = Settings::read(at(object, "spec"));
    if text_at(object, "metadata.name") != CONFIG_NAME {
        let message = format!("only the AuditConfig named {CONFIG_NAME:?} is read; use that name");
        findings.push(Finding::refusal(
            Rule::AuditConfig,
            FieldPath::of("metadata.name"),
            message,
        ));
    }
    findings
}
