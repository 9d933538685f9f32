//! The conditions of a status.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::shortened;

const LONGEST_MESSAGE: usize = 4096;

/// What a condition says.
pub struct ConditionState<'a> {
    pub holds: bool,
    pub reason: &'a str,
    pub message: &'a str,
}

/// Sets one condition. Its time moves only when its status does, so equal states compare equal.
pub fn set_condition(
    conditions: &mut Vec<Condition>,
    kind: &str,
    state: ConditionState,
    generation: Option<i64>,
    now: Timestamp,
) {
    let status = if state.holds { "True" } else { "False" };
    let unchanged = conditions
        .iter()
        .find(|old| old.type_ == kind && old.status == status);
    // The API server keeps whole seconds.
    let now = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
    let condition = Condition {
        type_: kind.to_owned(),
        status: status.to_owned(),
        reason: state.reason.to_owned(),
        message: shortened(state.message, LONGEST_MESSAGE).into_owned(),
        observed_generation: generation,
        last_transition_time: unchanged.map_or(now, |old| old.last_transition_time.clone()),
    };
    match conditions.iter_mut().find(|old| old.type_ == kind) {
        Some(old) => *old = condition,
        None => conditions.push(condition),
    }
}
