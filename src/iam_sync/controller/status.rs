//! An Iamrole's status and Events, from how its sync ended.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::{
    intent::{Hold, LONGEST_REASON},
    trust_plan::Withheld,
};
use crate::{
    aws::iam::Role,
    cluster::EventType,
    iam_sync::naming::short_hash,
    model::{ConditionState, set_condition, shortened},
    role::iamrole::{
        parsed::{CREATE_SERVICE_ACCOUNTS, POD_IDENTITY, ParsedIamrole, SERVICE_ACCOUNTS, TAGS},
        resource::{ADDED_GRANTS, IamroleStatus, LIMITED_BY_BOUNDARY, State},
    },
};

const SYNCED: &str = "Synced";

#[derive(Clone, Debug)]
pub enum SyncResult {
    Synced {
        /// What was written, if anything.
        summary: Option<String>,
        /// Why the role is not Ready, though every write that could be made has been.
        not_ready: Option<Withheld>,
    },
    Held(Hold),
    Failed(String),
}

/// Tells one edit of an Iamrole from the next.
#[derive(Clone, Debug)]
pub struct Revision {
    pub generation: Option<i64>,
    /// A hash of the annotations that shape the role.
    pub annotations: String,
}

impl Revision {
    pub fn from_role(role: &ParsedIamrole) -> Self {
        let mut annotations = [SERVICE_ACCOUNTS, TAGS]
            .map(|name| role.annotation(name))
            .to_vec();
        // Without these, the hash is the one that the first release stored.
        let later = [POD_IDENTITY, CREATE_SERVICE_ACCOUNTS].map(|name| role.annotation(name));
        if later.iter().any(Option::is_some) {
            annotations.extend(later);
        }
        Self {
            generation: role.generation,
            annotations: short_hash(&serde_json::json!(annotations).to_string(), 16),
        }
    }

    /// Whether a status that observed these is about this revision. iam-manager records neither,
    /// so its status is taken at its word.
    pub fn is(&self, generation: Option<i64>, annotations: Option<&str>) -> bool {
        generation.is_none_or(|seen| Some(seen) == self.generation)
            && annotations.is_none_or(|seen| seen == self.annotations)
    }
}

/// Remembers the role that was found or made, even if a later step fails.
pub fn record(status: &mut IamroleStatus, role: &Role) {
    status.role_name = Some(role.name.clone());
    status.role_arn = Some(role.arn.clone());
    status.role_id = Some(role.id.clone());
}

/// Equal to `old` when nothing happened, so that a quiet resync writes nothing. `added_grants` is
/// `None` if the role's policies were not read.
pub fn next(
    old: &IamroleStatus,
    outcome: &SyncResult,
    added_grants: Option<&[String]>,
    revision: &Revision,
    now: Timestamp,
) -> IamroleStatus {
    let (mut status, generation) = (old.clone(), revision.generation);
    let was_in_step = old.state.as_deref() == Some(State::Ready.name())
        && revision.is(old.observed_generation, old.observed_annotations.as_deref());
    let (state, reason, why) = match outcome {
        SyncResult::Synced {
            not_ready: None, ..
        } => (Some(State::Ready), "InStep", ""),
        SyncResult::Synced {
            not_ready: Some(Withheld { reason, why }),
            ..
        } => (Some(State::Error), *reason, &**why),
        SyncResult::Failed(why) => (Some(State::Error), State::Error.name(), &**why),
        SyncResult::Held(Hold::Refused(state, why)) => (Some(*state), state.name(), &**why),
        // A role goes on working while Portreeve cannot look at it.
        SyncResult::Held(Hold::Waiting(why)) => {
            ((!was_in_step).then_some(State::Error), "Waiting", &**why)
        }
        SyncResult::Held(Hold::StandingBy(why)) => (None, "StandingBy", &**why),
    };
    if let Some(state) = state {
        status.state = Some(state.name().to_owned());
        status.observed_generation = generation;
        status.observed_annotations = Some(revision.annotations.clone());
    }
    status.error_description = (!why.is_empty()).then(|| shortened(why, LONGEST_REASON).into());
    let mut condition = |kind, holds, reason: &str, message: &str| {
        set_condition(
            &mut status.conditions,
            kind,
            ConditionState {
                holds,
                reason,
                message,
            },
            generation,
            now,
        );
    };
    if state.map_or(was_in_step, |state| state == State::Ready) {
        condition("Ready", true, State::Ready.name(), "")
    } else {
        condition("Ready", false, reason, why)
    }
    condition(SYNCED, state == Some(State::Ready), reason, why);
    match added_grants {
        None => {}
        Some([]) => condition(ADDED_GRANTS, false, "None", ""),
        Some(names) => {
            let names = names.join(", ");
            let kept = format!("policies added outside Portreeve are kept: {names}");
            condition(ADDED_GRANTS, true, ADDED_GRANTS, &kept);
        }
    }
    match outcome {
        SyncResult::Synced { .. } => status.retry_count = 0,
        SyncResult::Failed(_) => status.retry_count = old.retry_count.saturating_add(1),
        SyncResult::Held(_) => {}
    }
    // While Portreeve stands by, someone else is likely to write to the role.
    if let SyncResult::Failed(_) | SyncResult::Held(Hold::StandingBy(_)) = outcome {
        status.synced_hash = None;
    }
    if state == Some(State::RoleNameNotAvailable) {
        (status.role_name, status.role_arn, status.role_id) = (None, None, None);
    }
    let acted = matches!(
        outcome,
        SyncResult::Failed(_)
            | SyncResult::Synced {
                summary: Some(_),
                ..
            }
    );
    if acted || status.state != old.state {
        status.last_updated_timestamp = Some(Time(now));
    }
    status
}

/// The type, reason and note of an Event for each change between two statuses.
pub fn events<'a>(
    old: &IamroleStatus,
    new: &'a IamroleStatus,
    outcome: &'a SyncResult,
) -> Vec<(EventType, &'a str, &'a str)> {
    let has_changed = |new: &Condition| {
        let says = |old: &Condition| old.reason == new.reason && old.message == new.message;
        !old.conditions
            .iter()
            .any(|old| old.type_ == new.type_ && says(old))
    };
    let changed = |kind| {
        new.conditions
            .iter()
            .find(|new| new.type_ == kind && has_changed(new))
    };
    let ready = |note| (EventType::Normal, State::Ready.name(), note);
    let warning =
        |condition: &'a Condition| (EventType::Warning, &*condition.reason, &*condition.message);
    let (written, main) = match outcome {
        SyncResult::Synced {
            summary: Some(summary),
            not_ready: None,
        } => (Some(ready(summary.as_str())), None),
        SyncResult::Synced {
            not_ready: None, ..
        } => (
            None,
            changed(SYNCED).map(|_| ready("the role is as declared")),
        ),
        SyncResult::Synced { summary, .. } => {
            let written = summary
                .as_deref()
                .map(|note| (EventType::Normal, "Written", note));
            (written, changed(SYNCED).map(warning))
        }
        SyncResult::Held(_) | SyncResult::Failed(_) => (None, changed(SYNCED).map(warning)),
    };
    let now_true = |kind| changed(kind).filter(|it| it.status == "True").map(warning);
    [
        written,
        main,
        now_true(ADDED_GRANTS),
        now_true(LIMITED_BY_BOUNDARY),
    ]
    .into_iter()
    .flatten()
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUIET: SyncResult = SyncResult::Synced {
        summary: None,
        not_ready: None,
    };

    fn after(
        old: &IamroleStatus,
        outcome: &SyncResult,
        generation: i64,
        annotations: &str,
    ) -> IamroleStatus {
        let revision = Revision {
            generation: Some(generation),
            annotations: annotations.into(),
        };
        next(old, outcome, Some(&[]), &revision, Timestamp::now())
    }

    fn ready() -> IamroleStatus {
        after(&IamroleStatus::default(), &QUIET, 1, "a")
    }

    #[test]
    fn a_quiet_resync_changes_nothing_and_is_no_news() {
        let mut ready = ready();
        ready.last_updated_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
        for condition in &mut ready.conditions {
            condition.last_transition_time = Time(Timestamp::UNIX_EPOCH);
        }
        let again = after(&ready, &QUIET, 1, "a");
        assert_eq!(again, ready);
        assert!(events(&ready, &again, &QUIET).is_empty());
    }

    #[test]
    fn a_role_stays_ready_through_a_wait_until_it_is_edited() {
        let wait = SyncResult::Held(Hold::Waiting("no credentials".into()));
        let state = |generation, annotations| after(&ready(), &wait, generation, annotations).state;
        assert_eq!(state(1, "a").as_deref(), Some("Ready"));
        assert_eq!(state(2, "a").as_deref(), Some("Error"));
        assert_eq!(state(1, "b").as_deref(), Some("Error"));
        assert_eq!(
            after(&ready(), &wait, 1, "a").error_description.as_deref(),
            Some("no credentials")
        );
    }

    #[test]
    fn an_edit_to_a_paused_role_is_never_reported_as_ready() {
        let paused = SyncResult::Held(Hold::StandingBy("paused".into()));
        let twice = after(&after(&ready(), &paused, 2, "a"), &paused, 2, "a");
        assert_eq!(
            (&*twice.conditions[0].type_, &*twice.conditions[0].status),
            ("Ready", "False")
        );
    }

    #[test]
    fn a_role_counts_as_in_step_through_a_refusal_but_not_through_a_pause_or_a_failure() {
        let synced = IamroleStatus {
            synced_hash: Some("hash".into()),
            ..ready()
        };
        let keeps_hash = |outcome| after(&synced, &outcome, 1, "a").synced_hash.is_some();
        let refused = Hold::Refused(State::PolicyNotAllowed, "no".into());
        assert!(keeps_hash(SyncResult::Held(refused)));
        assert!(!keeps_hash(SyncResult::Held(Hold::StandingBy(
            "paused".into()
        ))));
        assert!(!keeps_hash(SyncResult::Failed("throttled".into())));
    }
}
