//! The audit of objects that come from files.

use jiff::Timestamp;
use serde_json::Value;

use super::{
    accept::Acceptances,
    checks::{self},
    config::CONFIG_NAME,
    failure::Failure,
    kinds::{Kind, built_in_kind},
    settings::Settings,
};
use crate::model::{FieldPath, Finding, Rule, at, pod_template_path, text_at};

/// Always runs the built-in and the custom checks: outside scanners need a cluster.
pub struct Offline {
    settings: Settings,
}

impl Offline {
    /// An AuditConfig that is refused, which `judge_config` reports, leaves the defaults in force.
    pub fn new(objects: &[&Value], _now: Timestamp) -> Self {
        let config = objects.iter().find(|object| is_default_config(object));
        let settings = config.and_then(|config| Settings::read(at(config, "spec")).0);
        Self {
            settings: settings.unwrap_or_default(),
        }
    }

    /// The findings that count. `None` for what no check reads, and what the AuditConfig leaves out.
    pub fn judge(&self, object: &Value) -> Option<Vec<Finding>> {
        let counted = self
            .scan(object)?
            .into_iter()
            .filter(|failure| failure.accepted.is_none());
        Some(counted.map(|failure| failure.finding).collect())
    }

    /// The findings that `judge` leaves out, each with the reason for which it was accepted.
    pub fn accepted(&self, object: &Value) -> Vec<(Finding, String)> {
        if Acceptances::of(object, &self.settings.spec).is_empty() {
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
        if !self
            .settings
            .selects(text_at(object, "metadata.namespace"), label_keys)
        {
            return None;
        }
        let (kind, failures) = (built_in_kind(object), self.settings.scan(object));
        let judged = !failures.is_empty()
            || Kind::named(kind).is_some()
            || pod_template_path(object).is_some()
            || checks::all().any(|check| check.kinds().is_some_and(|kinds| kinds.contains(&kind)));
        judged.then_some(failures)
    }
}

fn is_config(object: &Value) -> bool {
    text_at(object, "kind") == "AuditConfig"
        && text_at(object, "apiVersion").starts_with("portreeve.dev/")
}

fn is_default_config(object: &Value) -> bool {
    is_config(object) && text_at(object, "metadata.name") == CONFIG_NAME
}

/// The verdict on an AuditConfig; `None` for any other kind.
pub fn judge_config(object: &Value) -> Option<Vec<Finding>> {
    let (_, mut findings) = is_config(object).then(|| Settings::read(at(object, "spec")))?;
    if !is_default_config(object) {
        let message = format!("only the AuditConfig named {CONFIG_NAME:?} is read; use that name");
        findings.push(Finding::refusal(
            Rule::AuditConfig,
            FieldPath::of("metadata.name"),
            message,
        ));
    }
    Some(findings)
}
