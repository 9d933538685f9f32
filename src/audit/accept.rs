//! Findings that someone has accepted, in the AuditConfig or on the object itself.

use serde_json::Value;
use wildmatch::WildMatch;

use super::{
    checks,
    config::AuditConfigSpec,
    failure::Failure,
    kinds::{built_in_kind, is_namespaced},
};
use crate::model::{annotation, at, shortened, text_at};

/// Holds one `IDS: REASON` a line.
pub const ACCEPT: &str = "portreeve.dev/accept";
/// Only this much of the annotation is read.
const MOST_CHECKS: usize = 256;
const LONGEST_REASON: usize = 512;

/// What is accepted for one object, by check.
pub struct Acceptances<'a>(Vec<(&'a str, Acceptance<'a>)>);

#[derive(Clone, Copy)]
enum Acceptance<'a> {
    /// Holds the reason that was given.
    Accepted(&'a str),
    /// The annotation names the check, but has no effect. Holds why.
    Ignored(&'static str),
}

impl<'a> Acceptances<'a> {
    pub fn for_object(object: &'a Value, spec: &'a AuditConfigSpec) -> Self {
        let is_namespaced = is_namespaced(built_in_kind(object));
        let namespace = at(object, "metadata.namespace")
            .as_str()
            .unwrap_or("default");
        let name = text_at(object, "metadata.name");
        let mut entries = Vec::new();
        for rule in &spec.accepted {
            let in_namespace = is_namespaced && matches_any(&rule.namespaces, namespace);
            if (rule.namespaces.is_empty() || in_namespace)
                && (rule.names.is_empty() || matches_any(&rule.names, name))
            {
                let acceptance = Acceptance::Accepted(&rule.reason);
                entries.extend(rule.checks.iter().map(|id| (id.as_str(), acceptance)));
            }
        }
        let lines = annotation(object, ACCEPT).unwrap_or_default().lines();
        let annotated = lines.flat_map(|line| {
            let (ids, reason) = line.split_once(':').unwrap_or((line, ""));
            let reason = reason.trim();
            let acceptance = if !spec.allow_accept_annotation {
                Acceptance::Ignored("the AuditConfig forbids it")
            } else if reason.is_empty() {
                Acceptance::Ignored("it gives no reason after a colon")
            } else {
                Acceptance::Accepted(reason)
            };
            ids.split(',')
                .map(move |id| (canonical_id(id.trim()), acceptance))
        });
        entries.extend(annotated.take(MOST_CHECKS));
        Self(entries)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn mark(&self, failure: &mut Failure) {
        if self.is_empty() {
            return;
        }
        let failed = canonical_id(failure.finding.id());
        match self.0.iter().find(|(id, _)| *id == failed) {
            Some((_, Acceptance::Accepted(reason))) => {
                failure.accepted = Some(shortened(reason, LONGEST_REASON).into_owned());
            }
            Some((_, Acceptance::Ignored(why))) => {
                failure.add_note(&format!("{ACCEPT} is ignored: {why}"));
            }
            None => {}
        }
    }
}

/// Spells a built-in check's ID as its table does. Any other ID is returned unchanged.
pub fn canonical_id(id: &str) -> &str {
    checks::named(id).map_or(id, |check| check.id)
}

pub fn matches_any(patterns: &[String], name: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| WildMatch::new(pattern).matches(name))
}
