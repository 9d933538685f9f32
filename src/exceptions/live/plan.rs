//! What to do about one bypass in one of Kyverno's API groups, and what to say afterwards.

use jiff::Timestamp;

use super::stored::{StoredBypass, StoredException};
use crate::{
    exceptions::{
        bypass::{
            Wanted,
            resource::{Kept, PolicyBypassStatus},
        },
        kyverno::Group,
        native::MOST_CONDITIONS,
    },
    model::{ConditionState, Finding, Key, set_condition},
};

pub enum Step<'a> {
    /// There should be no exception.
    Nothing,
    Create,
    Repair(&'a StoredException),
    Leave(&'a StoredException),
    /// Someone else's exception has the name.
    Yield,
}

/// How it went, worst first.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    WriteFailed(String),
    NameTaken(String),
    /// The exception is kept, but this policy has too many conditions for Kyverno to apply it.
    PolicyFull(String),
    /// There are policies to except, but no CRD for the exception.
    Waiting,
    Kept,
    NothingMatches,
    NotInstalled,
}

pub struct Report {
    pub group: Group,
    pub outcome: Outcome,
    pub kept: Option<Kept>,
    pub protected: Vec<String>,
}

impl StoredBypass {
    pub fn target(&self) -> Option<Key> {
        self.read
            .target()
            .map(|target| Key::new(&target.namespace, &target.name))
    }

    pub fn recorded(&self, group: Group) -> Option<&Kept> {
        self.state
            .exceptions
            .iter()
            .find(|kept| kept.api_group == group.name())
    }

    /// A claim goes by name, so that a bypass restored from a backup takes its exceptions back.
    pub fn owns(&self, exception: &StoredException) -> bool {
        exception
            .state
            .as_ref()
            .is_some_and(|claim| claim.bypass == self.key.name)
            || self
                .recorded(exception.read.group)
                .is_some_and(|kept| kept.uid == exception.uid)
    }
}

/// `present` is the exception that now has the bypass's target name.
pub fn step<'a>(
    bypass: &StoredBypass,
    wanted: &Wanted,
    present: Option<&'a StoredException>,
) -> Step<'a> {
    let is_marked = |present: &StoredException| {
        present
            .state
            .as_ref()
            .is_some_and(|claim| claim.bypass_uid == bypass.uid && claim.labelled)
    };
    match (wanted.fingerprint(), present) {
        (None, _) => Step::Nothing,
        (Some(_), None) => Step::Create,
        (Some(_), Some(present)) if !bypass.owns(present) => Step::Yield,
        (Some(wanted), Some(present))
            if present.read.fingerprint == Some(wanted) && is_marked(present) =>
        {
            Step::Leave(present)
        }
        (Some(_), Some(present)) => Step::Repair(present),
    }
}

pub fn status(bypass: &StoredBypass, reports: Vec<Report>, now: Timestamp) -> PolicyBypassStatus {
    let faults: Vec<_> = bypass
        .read
        .problems
        .iter()
        .filter(|p| p.refuses())
        .map(Finding::to_string)
        .collect();
    let (holds, reason) = match reports.iter().map(|report| &report.outcome).min() {
        _ if !faults.is_empty() => (false, "Invalid"),
        Some(Outcome::WriteFailed(_)) => (false, "WriteFailed"),
        Some(Outcome::NameTaken(_)) => (false, "NameTaken"),
        Some(Outcome::PolicyFull(_)) => (false, "NativePolicyFull"),
        Some(Outcome::Waiting | Outcome::NotInstalled) | None => (false, "WaitingForKyverno"),
        Some(Outcome::Kept) => (true, "UpToDate"),
        Some(Outcome::NothingMatches) => (true, "NothingMatches"),
    };
    let mut protected: Vec<_> = reports
        .iter()
        .flat_map(|report| report.protected.clone())
        .collect();
    protected.sort();
    protected.dedup();
    let mut sentences = if faults.is_empty() {
        reports.iter().map(Report::sentence).collect()
    } else {
        faults
    };
    if !protected.is_empty() {
        sentences.push(format!("left out as protected: {}", protected.join(", ")));
    }
    let mut conditions = bypass.state.conditions.clone();
    let verdict = ConditionState {
        holds,
        reason,
        message: &sentences.join("; "),
    };
    set_condition(&mut conditions, "Ready", verdict, bypass.generation, now);
    PolicyBypassStatus {
        observed_generation: bypass.generation,
        conditions,
        exceptions: reports
            .into_iter()
            .filter_map(|report| report.kept)
            .collect(),
        protected_policies: protected,
    }
}

impl Report {
    fn sentence(&self) -> String {
        let what = match (&self.outcome, &self.kept) {
            (Outcome::WriteFailed(why), _) => format!("cannot write the exception: {why}"),
            (Outcome::NameTaken(key), _) => {
                format!("{key} is someone else's exception; delete it, or change spec.exception")
            }
            (Outcome::PolicyFull(policy), _) => format!(
                "{policy} and its exceptions have more than {MOST_CONDITIONS} conditions, so Kyverno \
                 cannot update its native admission policy; remove some of its exceptions"
            ),
            (Outcome::Waiting | Outcome::NotInstalled, _) => {
                "waiting for its PolicyException CRD, which is not installed".into()
            }
            (Outcome::Kept, Some(kept)) if !kept.warnings.is_empty() => {
                format!(
                    "written, but admission warned: {}",
                    kept.warnings.join("; ")
                )
            }
            (Outcome::Kept, _) => "up to date".into(),
            (Outcome::NothingMatches, _) => "no policy to except".into(),
        };
        format!("{}: {what}", self.group.name())
    }
}
