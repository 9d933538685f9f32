//! An AuditConfig made ready for use, and the scan that it describes.

use serde_json::{Value, json};

use super::{
    accept::{Acceptances, canonical_id, matches_any},
    checks::{self, Check, Object},
    config::{AuditConfigSpec, Scanner},
    custom::CompiledCheck,
    digest::Digest,
    failure::Failure,
    kinds::{Kind, built_in_kind},
    limits::too_large,
    plugins::Plugin,
    validate,
};
use crate::model::{self, FieldPath, Finding, pod_template_path, unparsed::size_of_parsed};

/// Bounds memory, as dozens of checks can fail on each of 10,000 containers. A report has room for
/// fewer than this.
const MOST_FAILURES_OF_A_CHECK: usize = 200;

pub struct Settings {
    /// The IDs of built-in checks in it are canonical.
    pub spec: AuditConfigSpec,
    enabled: Vec<&'static Check>,
    custom: Vec<CompiledCheck>,
}

impl Default for Settings {
    fn default() -> Self {
        Self::new(AuditConfigSpec::default(), Vec::new())
    }
}

impl Settings {
    /// The settings, unless one of the findings about `spec` is a refusal.
    pub fn read(spec: &Value) -> (Option<Self>, Vec<Finding>) {
        let spec = match model::parse::<Option<AuditConfigSpec>>(spec, &FieldPath::of("spec")) {
            Ok(spec) => spec.unwrap_or_default(),
            Err(malformed) => return (None, vec![malformed]),
        };
        let (custom, findings) = validate::spec(&spec);
        let usable = !findings.iter().any(Finding::refuses);
        (usable.then(|| Self::new(spec, custom)), findings)
    }

    fn new(mut spec: AuditConfigSpec, mut custom: Vec<CompiledCheck>) -> Self {
        let accepted = spec.accepted.iter_mut().flat_map(|rule| &mut rule.checks);
        for id in spec.disabled_checks.iter_mut().chain(accepted) {
            *id = canonical_id(id).to_owned();
        }
        let is_on = |id: &str| !spec.disabled_checks.iter().any(|off| off == id);
        let enabled = checks::all().filter(|check| is_on(check.id)).collect();
        custom.retain(|check| is_on(&check.source.id));
        Self {
            spec,
            enabled,
            custom,
        }
    }

    /// The outside scanner, if one is chosen.
    pub fn plugin(&self) -> Option<&dyn Plugin> {
        match self.spec.scanner {
            Scanner::Builtin => None,
            Scanner::Conftest => self.spec.conftest.as_ref().map(|it| it as &dyn Plugin),
            Scanner::Polaris => self.spec.polaris.as_ref().map(|it| it as &dyn Plugin),
        }
    }

    /// A hash of the settings that can change a report's text. Reports store it.
    pub fn digest(&self) -> Digest {
        let spec = &self.spec;
        let rows = self
            .enabled
            .iter()
            .map(|it| json!([it.id, it.severity, it.problem, it.fix]));
        let scanner = match spec.scanner {
            Scanner::Builtin => {
                let rows: Value = rows.collect();
                json!([
                    checks::REVISION,
                    rows,
                    spec.trusted_registries,
                    spec.custom_checks,
                    spec.reports.avd_prefix
                ])
            }
            Scanner::Conftest => json!({"conftest": spec.conftest}),
            Scanner::Polaris => json!({"polaris": spec.polaris}),
        };
        Digest::from_json(&json!([
            scanner,
            spec.disabled_checks,
            spec.accepted,
            spec.allow_accept_annotation
        ]))
    }

    /// Whether an object is audited. One with no namespace is, whatever the lists of namespaces say.
    pub fn selects<'a>(
        &self,
        namespace: &str,
        mut label_keys: impl Iterator<Item = &'a str>,
    ) -> bool {
        let lists = &self.spec.namespaces;
        let included = lists.include.is_empty() || matches_any(&lists.include, namespace);
        let excluded = || matches_any(&lists.exclude, namespace);
        let is_skipped = |key: &str| {
            self.spec
                .skipped_labels
                .iter()
                .any(|skipped| skipped == key)
        };
        (namespace.is_empty() || (included && !excluded())) && !label_keys.any(is_skipped)
    }

    pub fn has_custom_checks(&self, kind: &Kind) -> bool {
        self.custom
            .iter()
            .any(|check| kind.is_among(&check.source.kinds))
    }

    /// Runs the built-in and the custom checks.
    pub fn scan(&self, value: &Value) -> Vec<Failure> {
        let size = size_of_parsed(value, &["apiVersion", "kind", "status"]);
        let kind = built_in_kind(value);
        let is_audited = Kind::named(kind).is_some() || pod_template_path(value).is_some();
        if let Some(failure) = too_large(kind, size).filter(|_| is_audited) {
            return vec![failure];
        }
        let object = Object::new(value, &self.spec.trusted_registries);
        let mut failures = Vec::new();
        for check in &self.enabled {
            let mut violations = check.run(&object).into_iter();
            let listed = violations.by_ref().take(MOST_FAILURES_OF_A_CHECK);
            failures
                .extend(listed.map(|(subject, path)| Failure::from_check(check, subject, path)));
            let unlisted = violations.len();
            if unlisted > 0
                && let Some(last) = failures.last_mut()
            {
                last.add_note(&format!("{unlisted} more like this are not listed"));
            }
        }
        if let Some(kind) = Kind::named(object.kind).filter(|kind| self.has_custom_checks(kind)) {
            let applying = self
                .custom
                .iter()
                .filter(|check| kind.is_among(&check.source.kinds));
            failures.extend(CompiledCheck::run_all(applying, value));
        }
        self.mark_accepted(value, failures)
    }

    /// For an outside scanner's failures: drops those of disabled checks, and marks those that are
    /// accepted. Its policies may spell a built-in check's ID in another way.
    pub fn apply_disabled_and_accepted(
        &self,
        object: &Value,
        mut failures: Vec<Failure>,
    ) -> Vec<Failure> {
        let disabled = &self.spec.disabled_checks;
        failures.retain(|failure| {
            let id = canonical_id(failure.finding.id());
            !disabled.iter().any(|off| off == id)
        });
        self.mark_accepted(object, failures)
    }

    fn mark_accepted(&self, object: &Value, mut failures: Vec<Failure>) -> Vec<Failure> {
        let acceptances = Acceptances::for_object(object, &self.spec);
        for failure in &mut failures {
            acceptances.mark(failure);
        }
        failures
    }
}

#[cfg(test)]
mod tests;
