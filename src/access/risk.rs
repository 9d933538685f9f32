//! Ranks a workload by what it holds in three places: on its node, under Kyverno, and in AWS.

use super::{Workload, capability::Capability};
use crate::model::Severity;

/// The worst that a workload holds in one place.
struct RiskFactor {
    points: u8,
    phrase: String,
}

/// No one place gives enough points to be critical: that takes a combination.
pub fn level(points: u8) -> Severity {
    match points {
        5.. => Severity::Critical,
        3.. => Severity::High,
        2 => Severity::Medium,
        _ => Severity::Low,
    }
}

/// The points, and the sentence that accounts for them.
pub fn assess(workload: &Workload) -> (u8, String) {
    let others = [under_kyverno(workload), in_aws(workload)];
    let on_node = on_node(workload);
    let verb = if on_node.is_some() { "" } else { "runs " };
    let factors: Vec<_> = on_node
        .into_iter()
        .chain(others.into_iter().flatten())
        .collect();
    if factors.is_empty() {
        return (0, "has no role, exception or host access".into());
    }
    let phrases: Vec<_> = factors.iter().map(|it| it.phrase.as_str()).collect();
    let points = factors.iter().map(|it| it.points).sum();
    (points, format!("{verb}{}", phrases.join(", ")))
}

fn on_node(workload: &Workload) -> Option<RiskFactor> {
    let worst = workload.host_access.first()?;
    Some(RiskFactor {
        points: if worst.takes_over_node { 3 } else { 1 },
        phrase: worst.phrase.clone(),
    })
}

fn under_kyverno(workload: &Workload) -> Option<RiskFactor> {
    let exceptions = workload.exceptions.iter();
    let longest = exceptions.max_by_key(|it| (it.expires.is_none(), it.expires))?;
    let (points, lifetime) = match longest.expires {
        None => (2, "that never expires".into()),
        Some(time) => (1, format!("until {}", time.strftime("%F"))),
    };
    let phrase = format!("under an exception {lifetime}");
    Some(RiskFactor { points, phrase })
}

fn in_aws(workload: &Workload) -> Option<RiskFactor> {
    let factors = workload.roles.iter().map(|role| {
        let (points, what) = match role.capabilities.first() {
            Some(capability @ Capability::Escalates(..)) => (4, format!("that can {capability}")),
            Some(capability @ Capability::ReadsAll(_)) => (3, format!("that can {capability}")),
            Some(capability @ Capability::Reads(_)) => (2, format!("that can {capability}")),
            None if role.policy.is_none() => (2, "whose policy was not seen".into()),
            None if role.services.is_empty() => (0, "that allows nothing".into()),
            None => (1, format!("for {}", role.services.join(", "))),
        };
        let phrase = format!("with a role {what}");
        RiskFactor { points, phrase }
    });
    factors.max_by_key(|factor| factor.points)
}
