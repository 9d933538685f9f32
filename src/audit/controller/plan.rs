//! Decides what one object's report needs.

use std::sync::Arc;

use super::summary::{StoredReport, Summary};
use crate::audit::{
    names::{Fingerprint, Target, report_names},
    settings::Settings,
};

/// Where an object's report goes.
#[derive(Debug, PartialEq)]
pub enum ReportSlot {
    Free(String),
    Ours(Arc<StoredReport>),
    /// Another tool reports on this object.
    Foreign,
}

impl ReportSlot {
    pub fn find(target: &Target, report_named: impl Fn(&str) -> Option<Arc<StoredReport>>) -> Self {
        let [usual, fallback] = report_names(target);
        let is_about_another =
            |it: &StoredReport| it.target.as_ref().is_some_and(|it| it != target);
        match (report_named(&usual), report_named(&fallback)) {
            (_, Some(report)) if report.is_ours => Self::Ours(report),
            (None, _) => Self::Free(usual),
            (Some(report), None) if is_about_another(&report) => Self::Free(fallback),
            (Some(report), _) if report.is_ours && !is_about_another(&report) => Self::Ours(report),
            (Some(_), _) => Self::Foreign,
        }
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Free(name) => Some(name),
            Self::Ours(report) => Some(&report.name),
            Self::Foreign => None,
        }
    }

    pub fn report(&self) -> Option<&StoredReport> {
        match self {
            Self::Ours(report) => Some(report),
            Self::Free(_) | Self::Foreign => None,
        }
    }

    pub fn needs_write(&self, fingerprint: &Fingerprint) -> bool {
        match self {
            Self::Free(_) => true,
            Self::Ours(report) => report.fingerprint.as_ref() != Some(fingerprint),
            Self::Foreign => false,
        }
    }
}

/// Whether the object should have a report. `latest_rollout` looks up a DeploymentConfig by name.
pub fn is_audited(
    (kind, key): &Target,
    object: &Summary,
    settings: &Settings,
    latest_rollout: impl Fn(&str) -> Option<i64>,
) -> bool {
    let superseded = object.rollout.as_deref().is_some_and(|(owner, version)| {
        latest_rollout(owner).is_some_and(|latest| *version < latest)
    });
    !superseded
        && settings.selects(&key.namespace, object.label_keys.split_whitespace())
        && settings.plugin().is_none_or(|plugin| plugin.supports(kind))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::{
        names::tests::{fingerprint, target},
        report::Counts,
    };

    fn stored(name: &str, about: &Target, is_ours: bool) -> Arc<StoredReport> {
        Arc::new(StoredReport {
            name: name.into(),
            resource_version: None,
            target: Some(about.clone()),
            is_ours,
            fingerprint: Some(fingerprint()),
            counts: Counts::default(),
        })
    }

    fn find(target: &Target, reports: &[&Arc<StoredReport>]) -> ReportSlot {
        ReportSlot::find(target, |name| {
            reports.iter().find(|it| it.name == name).copied().cloned()
        })
    }

    #[test]
    fn objects_whose_names_collide_each_keep_a_report_of_their_own() {
        let (hashed, plain) = (
            target("Role", "a", "pod-Reader"),
            target("Role", "a", "65c67c5c64"),
        );
        let first = stored("role-65c67c5c64", &plain, true);
        let ReportSlot::Free(fallback) = find(&hashed, &[&first]) else {
            panic!("took over another object's report");
        };
        let second = stored(&fallback, &hashed, true);
        assert_eq!(
            find(&plain, &[&first, &second]),
            ReportSlot::Ours(first.clone())
        );
        assert_eq!(
            find(&hashed, &[&first, &second]),
            ReportSlot::Ours(second.clone())
        );
        assert_eq!(find(&hashed, &[&second]), ReportSlot::Ours(second.clone()));
    }

    #[test]
    fn only_our_own_outdated_report_needs_writing() {
        let (web, recreated) = (
            target("Pod", "a", "web"),
            Fingerprint {
                uid: "new".into(),
                ..fingerprint()
            },
        );
        let ours = find(&web, &[&stored("pod-web", &web, true)]);
        assert!(!ours.needs_write(&fingerprint()) && ours.needs_write(&recreated));
        assert!(!find(&web, &[&stored("pod-web", &web, false)]).needs_write(&recreated));
    }
}
