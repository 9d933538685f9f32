//! Validates the values of an AuditConfig that has been parsed.

use std::{collections::BTreeSet, time::Duration};

use super::{
    checks,
    config::{AuditConfigSpec, Conftest, Jobs, Scanner},
    custom::CompiledCheck,
    kinds::{KINDS, Kind},
};
use crate::model::{FieldPath, Finding, Rule, is_label_value, is_qualified_name, nearest};

const MOST_CUSTOM_CHECKS: usize = 100;

/// The custom checks that compile, and every problem.
pub fn spec(spec: &AuditConfigSpec) -> (Vec<CompiledCheck>, Vec<Finding>) {
    let mut problems = Problems::default();
    let at = FieldPath::of("spec");
    problems.check_ids(spec, &spec.disabled_checks, &at.key("disabledChecks"));
    for (index, rule) in spec.accepted.iter().enumerate() {
        let at = at.key("accepted").index(index);
        problems.require(
            !rule.checks.is_empty(),
            at.key("checks"),
            "name the checks to accept",
        );
        problems.require_text(&rule.reason, at.key("reason"), "say why this is acceptable");
        problems.check_ids(spec, &rule.checks, &at.key("checks"));
    }
    for (index, entry) in spec.trusted_registries.iter().enumerate() {
        let is_valid = !entry.is_empty() && !entry.contains(['*', ' ']) && !entry.contains("://");
        let advice = "write a host, which covers its subdomains, or host/folder";
        problems.require(is_valid, at.key("trustedRegistries").index(index), advice);
    }
    let custom = problems.custom_checks(spec, &at.key("customChecks"));
    problems.jobs(&spec.jobs, &at.key("jobs"));
    if let Some(conftest) = &spec.conftest {
        problems.conftest(conftest, &at.key("conftest"));
    }
    if let Some(polaris) = &spec.polaris {
        problems.require_text(
            &polaris.image,
            at.key("polaris").key("image"),
            "name an image",
        );
    }
    let missing = match spec.scanner {
        Scanner::Conftest if spec.conftest.is_none() => Some(("conftest", "policies")),
        Scanner::Polaris if spec.polaris.is_none() => Some(("polaris", "image")),
        _ => None,
    };
    if let Some((section, field)) = missing {
        problems.refuse(
            at.key(section),
            format!("this scanner is chosen, so set its {field}"),
        );
    }
    (custom, problems.0)
}

#[derive(Default)]
struct Problems(Vec<Finding>);

impl Problems {
    fn refuse(&mut self, at: FieldPath, message: impl Into<String>) {
        self.0
            .push(Finding::refusal(Rule::AuditConfig, at, message));
    }

    fn require(&mut self, is_valid: bool, at: FieldPath, message: &str) {
        if !is_valid {
            self.refuse(at, message);
        }
    }

    fn require_text(&mut self, text: &str, at: FieldPath, message: &str) {
        self.require(!text.trim().is_empty(), at, message);
    }

    /// Only warns: an unknown ID hides nothing, and may belong to a check that Trivy has retired.
    fn check_ids(&mut self, spec: &AuditConfigSpec, ids: &[String], at: &FieldPath) {
        let custom = || spec.custom_checks.iter().map(|check| check.id.as_str());
        for (index, id) in ids.iter().enumerate() {
            let known = checks::named(id).is_some() || custom().any(|custom| custom == id);
            if !known && spec.scanner == Scanner::Builtin {
                let hint = suggestion(id, custom());
                let message = format!("no check has the ID {id:?}, so this has no effect{hint}");
                self.0.push(Finding::warning(
                    Rule::AuditConfig,
                    at.index(index),
                    message,
                ));
            }
        }
    }

    fn kinds(&mut self, kinds: &[String], at: &FieldPath) {
        self.require(
            !kinds.is_empty(),
            at.clone(),
            "name some kinds, or Workload, or *",
        );
        for (index, name) in kinds.iter().enumerate() {
            if Kind::named(name).is_none() && name != "Workload" && name != "*" {
                let hint = suggestion(name, KINDS.iter().map(|kind| kind.name).chain(["Workload"]));
                self.refuse(
                    at.index(index),
                    format!("{name:?} is not a kind that is audited{hint}"),
                );
            }
        }
    }

    fn custom_checks(&mut self, spec: &AuditConfigSpec, at: &FieldPath) -> Vec<CompiledCheck> {
        if spec.custom_checks.len() > MOST_CUSTOM_CHECKS {
            self.refuse(
                at.clone(),
                format!("the limit is {MOST_CUSTOM_CHECKS} custom checks"),
            );
            return Vec::new();
        }
        if spec.scanner != Scanner::Builtin && !spec.custom_checks.is_empty() {
            let message = "reports show custom checks only with the Builtin scanner";
            self.0
                .push(Finding::warning(Rule::AuditConfig, at.clone(), message));
        }
        let (mut compiled, mut ids) = (Vec::new(), BTreeSet::new());
        for (index, check) in spec.custom_checks.iter().enumerate() {
            let at = at.index(index);
            self.name(&check.id, at.key("id"));
            let unused = checks::named(&check.id).is_none() && ids.insert(&check.id);
            self.require(
                unused,
                at.key("id"),
                "another check has this ID; choose a new one",
            );
            self.require_text(&check.message, at.key("message"), "say what is wrong");
            self.kinds(&check.kinds, &at.key("kinds"));
            match CompiledCheck::compile(check) {
                Ok(check) => compiled.push(check),
                Err(error) => self.refuse(at.key("failsWhen"), error.to_string()),
            }
        }
        compiled
    }

    fn name(&mut self, name: &str, at: FieldPath) {
        let advice = "use 1 to 63 letters and digits, with '-', '_' or '.' between them";
        self.require(!name.is_empty() && is_label_value(name), at, advice);
    }

    fn jobs(&mut self, jobs: &Jobs, at: &FieldPath) {
        let allowed = Duration::from_secs(1)..=Duration::from_secs(3600);
        for (field, duration) in [("timeout", jobs.timeout), ("retryAfter", jobs.retry_after)] {
            let in_range = !duration.is_negative() && allowed.contains(&Duration::from(duration));
            self.require(in_range, at.key(field), "use a duration from 1s to 1h");
        }
        for (key, value) in &jobs.labels {
            let valid = is_qualified_name(key) && is_label_value(value);
            self.require(
                valid,
                at.key("labels").key(key.clone()),
                "this is not a valid label",
            );
        }
        for key in jobs.annotations.keys() {
            let at = at.key("annotations").key(key.clone());
            self.require(
                is_qualified_name(key),
                at,
                "this is not a valid annotation name",
            );
        }
    }

    fn conftest(&mut self, conftest: &Conftest, at: &FieldPath) {
        self.require_text(&conftest.image, at.key("image"), "name an image");
        self.require(
            !conftest.policies.is_empty(),
            at.key("policies"),
            "add a policy",
        );
        let version = conftest.rego_version.as_deref();
        self.require(
            matches!(version, None | Some("v0" | "v1")),
            at.key("regoVersion"),
            "use v0 or v1",
        );
        let mut modules = Vec::new();
        for (index, policy) in conftest.policies.iter().enumerate() {
            self.kinds(&policy.kinds, &at.key("policies").index(index).key("kinds"));
            modules.push((at.key("policies").index(index), &policy.name, &policy.rego));
        }
        for (index, library) in conftest.libraries.iter().enumerate() {
            modules.push((
                at.key("libraries").index(index),
                &library.name,
                &library.rego,
            ));
        }
        let mut names = BTreeSet::new();
        for (at, name, rego) in modules {
            self.name(name, at.key("name"));
            let taken = "another policy or library has this name; choose a new one";
            self.require(names.insert(name), at.key("name"), taken);
            self.require_text(rego, at.key("rego"), "give the module's text");
        }
    }
}

fn suggestion<'a>(name: &str, candidates: impl Iterator<Item = &'a str>) -> String {
    nearest(name, candidates)
        .map(|it| format!("; did you mean {it}?"))
        .unwrap_or_default()
}
