//! An Iamrole's status and Events, from how its sync ended.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::intent::Hold;
use crate::{
    aws::iam::Role,
    cluster::{EventType, Verdict, set_condition},
    finding::shortened,
    iam::resource::{IamroleStatus, State},
};

const LONGEST_DESCRIPTION: usize = 4096;
const SYNCED: &str = "Synced";
const ADDED_GRANTS: &str = "AddedGrants";

#[derive(Clone, Debug)]
pub enum Outcome {
    /// `summary` says what was written, if anything.
    Synced {
        summary: Option<String>,
        added_grants: Vec<String>,
    },
    Held(Hold),
    Failed(String),
}

/// Remembers the role that was found or made, even if a later step fails.
pub fn record(status: &mut IamroleStatus, role: &Role) {
    status.role_name = Some(role.name.clone());
    status.role_arn = Some(role.arn.clone());
    status.role_id = Some(role.id.clone());
}

/// Equal to `old` when nothing happened, so that a quiet resync writes nothing.
pub fn next(
    old: &IamroleStatus,
    outcome: &Outcome,
    generation: Option<i64>,
    now: Timestamp,
) -> IamroleStatus {
    let mut status = old.clone();
    // iam-manager records no generation, so its Ready is taken at its word.
    let was_in_step = old.state.as_deref() == Some(State::Ready.name())
        && old
            .observed_generation
            .is_none_or(|seen| Some(seen) == generation);
    let (state, reason, why) = match outcome {
        Outcome::Synced { .. } => (Some(State::Ready), "InStep", ""),
        Outcome::Failed(why) => (Some(State::Error), State::Error.name(), &**why),
        Outcome::Held(Hold::Refused(state, why)) => (Some(*state), state.name(), &**why),
        // A role goes on working while Portreeve cannot look at it.
        Outcome::Held(Hold::Waiting(why)) => {
            ((!was_in_step).then_some(State::Error), "Waiting", &**why)
        }
        Outcome::Held(Hold::StandingBy(why)) => (None, "StandingBy", &**why),
    };
    if let Some(state) = state {
        status.state = Some(state.name().to_owned());
        status.observed_generation = generation;
    }
    status.error_description =
        (!why.is_empty()).then(|| shortened(why, LONGEST_DESCRIPTION).into());
    let mut condition = |kind, holds, reason: &str, message: &str| {
        set_condition(
            &mut status.conditions,
            kind,
            Verdict {
                holds,
                reason,
                message,
            },
            generation,
            now,
        );
    };
    match state.map_or(was_in_step, |state| state == State::Ready) {
        true => condition("Ready", true, State::Ready.name(), ""),
        false => condition("Ready", false, reason, why),
    }
    condition(SYNCED, state == Some(State::Ready), reason, why);
    match outcome {
        Outcome::Synced { added_grants, .. } => {
            let kept = format!(
                "policies added outside Portreeve are kept: {}",
                added_grants.join(", ")
            );
            match added_grants.is_empty() {
                true => condition(ADDED_GRANTS, false, "None", ""),
                false => condition(ADDED_GRANTS, true, ADDED_GRANTS, &kept),
            }
            status.retry_count = 0;
        }
        Outcome::Failed(_) => status.retry_count = old.retry_count.saturating_add(1),
        Outcome::Held(_) => {}
    }
    if state == Some(State::RoleNameNotAvailable) {
        (status.role_name, status.role_arn, status.role_id) = (None, None, None);
    }
    let acted = matches!(
        outcome,
        Outcome::Failed(_)
            | Outcome::Synced {
                summary: Some(_),
                ..
            }
    );
    if acted || status.state != old.state {
        status.last_updated_timestamp = Some(Time(now));
    }
    status
}

/// What is news between two statuses: the type, reason and note of each Event.
pub fn events<'a>(
    old: &IamroleStatus,
    new: &'a IamroleStatus,
    outcome: &'a Outcome,
) -> Vec<(EventType, &'a str, &'a str)> {
    let is_news = |new: &Condition| {
        let says = |old: &Condition| old.reason == new.reason && old.message == new.message;
        !old.conditions
            .iter()
            .any(|old| old.type_ == new.type_ && says(old))
    };
    let changed = |kind| {
        new.conditions
            .iter()
            .find(|new| new.type_ == kind && is_news(new))
    };
    let ready = |note| (EventType::Normal, State::Ready.name(), note);
    let warning =
        |condition: &'a Condition| (EventType::Warning, &*condition.reason, &*condition.message);
    let main = match outcome {
        Outcome::Synced {
            summary: Some(summary),
            ..
        } => Some(ready(summary.as_str())),
        Outcome::Synced { .. } => changed(SYNCED).map(|_| ready("the role is as declared")),
        Outcome::Held(_) | Outcome::Failed(_) => changed(SYNCED).map(warning),
    };
    let added = changed(ADDED_GRANTS).filter(|condition| condition.status == "True");
    main.into_iter().chain(added.map(warning)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUIET: Outcome = Outcome::Synced {
        summary: None,
        added_grants: Vec::new(),
    };

    fn ready() -> IamroleStatus {
        next(
            &IamroleStatus::default(),
            &QUIET,
            Some(1),
            Timestamp::UNIX_EPOCH,
        )
    }

    #[test]
    fn a_quiet_resync_changes_nothing_and_is_no_news() {
        let again = next(&ready(), &QUIET, Some(1), Timestamp::now());
        assert_eq!(again, ready());
        assert!(events(&ready(), &again, &QUIET).is_empty());
    }

    #[test]
    fn a_role_stays_ready_through_a_wait_until_its_spec_changes() {
        let wait = Outcome::Held(Hold::Waiting("no credentials".into()));
        let after = |generation| next(&ready(), &wait, Some(generation), Timestamp::now());
        assert_eq!(after(1).state.as_deref(), Some("Ready"));
        assert_eq!(
            after(1).error_description.as_deref(),
            Some("no credentials")
        );
        assert_eq!(after(2).state.as_deref(), Some("Error"));
    }

    #[test]
    fn an_edit_to_a_paused_role_is_never_reported_as_ready() {
        let paused = Outcome::Held(Hold::StandingBy("paused".into()));
        let once = next(&ready(), &paused, Some(2), Timestamp::now());
        let twice = next(&once, &paused, Some(2), Timestamp::now());
        assert_eq!(
            (&*twice.conditions[0].type_, &*twice.conditions[0].status),
            ("Ready", "False")
        );
    }
}
