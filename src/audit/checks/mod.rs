//! The built-in checks. Each is one table row: what is wrong, how to fix it, and a [`Predicate`].
//!
//! `KSV-` and `KCV-` checks fail on exactly the objects that Trivy's do, oddities included, so
//! that results can be compared. What those oddities let through is caught by `PRV-` checks.
//! Two of Trivy's false alarms are left out: on custom resources, and on ECR in newer regions.

mod config_maps;
mod containers;
mod control_plane;
mod objects;
mod pods;
mod rbac;
mod rbac_gaps;
mod registries;
#[cfg(test)]
pub mod tests;
mod view;

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;

use self::view::{Pod, failing_paths};
pub use self::{
    objects::NGINX_ANNOTATIONS,
    view::{Object, Subject},
};
use crate::model::{FieldPath, Severity};

/// Part of every report's configuration hash. Raise it when a check's logic changes; changes to
/// the tables' text are noticed without it.
pub const REVISION: u32 = 2;

pub struct Check {
    pub id: &'static str,
    pub origin: Origin,
    pub severity: Severity,
    /// Completes a sentence that starts with the [`Subject`].
    pub problem: &'static str,
    pub fix: &'static str,
    predicate: Predicate,
}

/// Who defined a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Trivy,
    Portreeve,
}

type Kinds = &'static [&'static str];
/// Keys joined by dots; `*` stands for each item of a list.
type Field = &'static str;
/// Judges a field's value, which is null when the field is absent.
type Fails = fn(&Value) -> bool;

/// What a check reads, and when it fails.
enum Predicate {
    /// A field of each container and init container.
    Container(Field, Fails),
    /// A field of each container, or of the pod where the container does not set it.
    Inherited(Field, Fails),
    /// A field of the pod's spec.
    Pod(Field, Fails),
    /// A field of the pod's spec, and the same field of each container.
    PodOrContainer(Field, Fails),
    /// A field of each volume.
    Volume(Field, Fails),
    /// The command line of a control-plane component.
    Flags(control_plane::Component, control_plane::Flags),
    /// Anything else about a workload.
    Workload(for<'a> fn(&Object<'a>, &Pod<'a>, &mut Violations<'a>)),
    /// Each rule of a role.
    Rule(Kinds, fn(rbac::Rule) -> bool),
    /// A field of an object.
    Field(Kinds, Field, Fails),
    /// Anything else about an object. No kinds means every built-in kind.
    Object(Kinds, for<'a> fn(&Object<'a>, &mut Violations<'a>)),
}

/// The places at which one check fails.
pub type Violations<'a> = Vec<(Subject<'a>, FieldPath)>;

pub fn all() -> impl Iterator<Item = &'static Check> {
    let tables = [
        containers::CHECKS,
        pods::CHECKS,
        registries::CHECKS,
        rbac::CHECKS,
        rbac_gaps::CHECKS,
        objects::CHECKS,
        config_maps::CHECKS,
        control_plane::CHECKS,
    ];
    tables.into_iter().flatten()
}

/// The check that a user means by `KSV-0012`, `AVD-KSV-0012` or `KSV012`.
pub fn named(name: &str) -> Option<&'static Check> {
    fn parts(id: &str) -> Option<(&str, u32)> {
        let (family, number) = id.strip_prefix("AVD-").unwrap_or(id).split_at_checked(3)?;
        Some((family, number.trim_start_matches('-').parse().ok()?))
    }
    let name = name.to_ascii_uppercase();
    let wanted = parts(&name)?;
    all().find(|check| parts(check.id) == Some(wanted))
}

impl Check {
    const fn trivy(
        id: &'static str,
        severity: Severity,
        problem: &'static str,
        fix: &'static str,
        predicate: Predicate,
    ) -> Self {
        Self {
            id,
            origin: Origin::Trivy,
            severity,
            problem,
            fix,
            predicate,
        }
    }

    const fn portreeve(
        id: &'static str,
        severity: Severity,
        problem: &'static str,
        fix: &'static str,
        predicate: Predicate,
    ) -> Self {
        Self {
            origin: Origin::Portreeve,
            ..Self::trivy(id, severity, problem, fix, predicate)
        }
    }

    /// The kinds that the check is about. `None` means workloads, and an empty list means every kind.
    pub fn kinds(&self) -> Option<Kinds> {
        match self.predicate {
            Predicate::Rule(kinds, _)
            | Predicate::Field(kinds, ..)
            | Predicate::Object(kinds, _) => Some(kinds),
            _ => None,
        }
    }

    pub fn run<'a>(&self, object: &Object<'a>) -> Violations<'a> {
        let mut violations = Violations::new();
        let other_kind = |kinds: Kinds| !kinds.is_empty() && !kinds.contains(&object.kind);
        if self.kinds().is_some_and(other_kind) {
            return violations;
        }
        let mut check_field = |subject, value: &Value, base: &FieldPath, field, fails| {
            let paths = failing_paths(value, base, field, fails);
            violations.extend(paths.into_iter().map(|path| (subject, path)));
        };
        match (&self.predicate, &object.pod) {
            (&Predicate::Field(_, field, fails), _) => {
                let root = FieldPath::default();
                check_field(Subject::Object, object.value, &root, field, fails);
            }
            (Predicate::Object(_, predicate), _) => predicate(object, &mut violations),
            (Predicate::Rule(_, fails), _) => rbac::each_rule(object, *fails, &mut violations),
            (_, None) => {}
            (&Predicate::Pod(field, fails), Some(pod)) => {
                check_field(Subject::Pod, pod.spec, &pod.path, field, fails);
            }
            (&Predicate::Container(field, fails), Some(pod)) => {
                for item in &pod.containers {
                    check_field(item.subject, item.value, &item.path, field, fails);
                }
            }
            (&Predicate::PodOrContainer(field, fails), Some(pod)) => {
                check_field(Subject::Pod, pod.spec, &pod.path, field, fails);
                for item in &pod.containers {
                    check_field(item.subject, item.value, &item.path, field, fails);
                }
            }
            (&Predicate::Volume(field, fails), Some(pod)) => {
                for item in &pod.volumes {
                    check_field(item.subject, item.value, &item.path, field, fails);
                }
            }
            (&Predicate::Inherited(field, fails), Some(pod)) => {
                let failing = (pod.containers.iter()).filter(|it| fails(pod.inherited(it, field)));
                violations
                    .extend(failing.map(|container| pod.inherited_violation(container, field)));
            }
            (Predicate::Flags(component, flags), Some(pod)) => {
                flags.run(*component, pod, &mut violations)
            }
            (Predicate::Workload(predicate), Some(pod)) => predicate(object, pod, &mut violations),
        }
        violations
    }
}

fn is_set(value: &Value) -> bool {
    !value.is_null()
}

fn is_true(value: &Value) -> bool {
    *value == true
}

fn is_zero(value: &Value) -> bool {
    value.as_f64() == Some(0.0)
}

fn is_any(value: &Value, texts: &[&str]) -> bool {
    value.as_str().is_some_and(|text| texts.contains(&text))
}

/// Compiled on first use, as most runs meet no ConfigMap or Ingress.
type Pattern = LazyLock<Regex>;

#[expect(
    clippy::expect_used,
    reason = "the patterns are constants, and tests use each"
)]
fn ascii_pattern(pattern: &'static str) -> Regex {
    let pattern = RegexBuilder::new(pattern).unicode(false).build();
    pattern.expect("a valid pattern")
}
