//! What to do about one bypass in one of Kyverno's API groups, and the status that results.

use jiff::Timestamp;

use super::stored::{StoredBypass, StoredException};
use crate::{
    exceptions::{
        bypass::{
            DesiredException,
            resource::{ManagedException, PolicyBypassStatus},
        },
        kyverno::Group,
        native::MOST_CONDITIONS,
    },
    model::{ConditionState, Finding, Key, set_condition},
};

pub enum Action<'a> {
    /// There should be no exception.
    Nothing,
    Create,
    Repair(&'a StoredException),
    Keep(&'a StoredException),
    /// Someone else's exception has the name.
    NameTaken,
}

/// The state of a bypass's exception in one API group. The worst state sorts first.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SyncState {
    WriteFailed(String),
    NameTaken(String),
    /// The exception is kept, but this policy has too many conditions for Kyverno to apply it.
    PolicyFull(String),
    /// There are policies to except, but no CRD for the exception.
    Waiting,
    UpToDate,
    NothingMatches,
    NotInstalled,
}

pub struct GroupResult {
    pub group: Group,
    pub state: SyncState,
    pub managed: Option<ManagedException>,
    pub protected: Vec<String>,
}

impl StoredBypass {
    pub fn target(&self) -> Option<Key> {
        self.parsed
            .target()
            .map(|target| Key::new(&target.namespace, &target.name))
    }

    pub fn recorded(&self, group: Group) -> Option<&ManagedException> {
        self.status
            .exceptions
            .iter()
            .find(|managed| managed.api_group == group.name())
    }

    /// A claim is matched by the bypass's name, so that a bypass restored from a backup
    /// takes its exceptions back.
    pub fn owns(&self, exception: &StoredException) -> bool {
        exception
            .claim
            .as_ref()
            .is_some_and(|claim| claim.bypass == self.key.name)
            || self
                .recorded(exception.summary.group)
                .is_some_and(|managed| managed.uid == exception.uid)
    }
}

/// `present` is the exception that now has the bypass's target name.
pub fn action<'a>(
    bypass: &StoredBypass,
    desired: &DesiredException,
    present: Option<&'a StoredException>,
) -> Action<'a> {
    let is_marked = |present: &StoredException| {
        present
            .claim
            .as_ref()
            .is_some_and(|claim| claim.bypass_uid == bypass.uid && claim.labelled)
    };
    match (desired.fingerprint(), present) {
        (None, _) => Action::Nothing,
        (Some(_), None) => Action::Create,
        (Some(_), Some(present)) if !bypass.owns(present) => Action::NameTaken,
        (Some(desired), Some(present))
            if present.summary.fingerprint == Some(desired) && is_marked(present) =>
        {
            Action::Keep(present)
        }
        (Some(_), Some(present)) => Action::Repair(present),
    }
}

pub fn status(
    bypass: &StoredBypass,
    results: Vec<GroupResult>,
    now: Timestamp,
) -> PolicyBypassStatus {
    let faults: Vec<_> = bypass
        .parsed
        .problems
        .iter()
        .filter(|p| p.refuses())
        .map(Finding::to_string)
        .collect();
    let (holds, reason) = match results.iter().map(|result| &result.state).min() {
        _ if !faults.is_empty() => (false, "Invalid"),
        Some(SyncState::WriteFailed(_)) => (false, "WriteFailed"),
        Some(SyncState::NameTaken(_)) => (false, "NameTaken"),
        Some(SyncState::PolicyFull(_)) => (false, "NativePolicyFull"),
        Some(SyncState::Waiting | SyncState::NotInstalled) | None => (false, "WaitingForKyverno"),
        Some(SyncState::UpToDate) => (true, "UpToDate"),
        Some(SyncState::NothingMatches) => (true, "NothingMatches"),
    };
    let mut protected: Vec<_> = results
        .iter()
        .flat_map(|result| result.protected.clone())
        .collect();
    protected.sort();
    protected.dedup();
    let mut messages = if faults.is_empty() {
        results.iter().map(GroupResult::message).collect()
    } else {
        faults
    };
    if !protected.is_empty() {
        messages.push(format!("left out as protected: {}", protected.join(", ")));
    }
    let mut conditions = bypass.status.conditions.clone();
    let ready = ConditionState {
        holds,
        reason,
        message: &messages.join("; "),
    };
    set_condition(&mut conditions, "Ready", ready, bypass.generation, now);
    PolicyBypassStatus {
        observed_generation: bypass.generation,
        conditions,
        exceptions: results
            .into_iter()
            .filter_map(|result| result.managed)
            .collect(),
        protected_policies: protected,
    }
}

impl GroupResult {
    fn message(&self) -> String {
        let what = match (&self.state, &self.managed) {
            (SyncState::WriteFailed(why), _) => format!("cannot write the exception: {why}"),
            (SyncState::NameTaken(key), _) => {
                format!("{key} is someone else's exception; delete it, or change spec.exception")
            }
            (SyncState::PolicyFull(policy), _) => format!(
                "{policy} and its exceptions have more than {MOST_CONDITIONS} conditions, so Kyverno \
                 cannot update its native admission policy; remove some of its exceptions"
            ),
            (SyncState::Waiting | SyncState::NotInstalled, _) => {
                "waiting for its PolicyException CRD, which is not installed".into()
            }
            (SyncState::UpToDate, Some(managed)) if !managed.warnings.is_empty() => {
                format!(
                    "written, but admission warned: {}",
                    managed.warnings.join("; ")
                )
            }
            (SyncState::UpToDate, _) => "up to date".into(),
            (SyncState::NothingMatches, _) => "no policy to except".into(),
        };
        format!("{}: {what}", self.group.name())
    }
}
