//! Ranks a workload by three things: its access to the node, its Kyverno exceptions, and the worst
//! that it can reach in AWS or in the cluster.

use super::{
    capability::{Capabilities, Capability},
    explain::Workload,
    role::Role,
};
use crate::model::Severity;

pub const ADMINISTRATOR: u8 = 8;
/// A path to this many points or more is one that Fix first tries to cut.
pub const DANGEROUS: u8 = 4;
const NODE_TAKEOVER: u8 = 6;
const UNSEEN_CREDENTIALS: u8 = 2;

/// The worst that a workload holds in one place.
#[derive(Clone)]
pub struct RiskFactor {
    pub points: u8,
    pub phrase: String,
}

pub fn level(points: u8) -> Severity {
    match points {
        ADMINISTRATOR.. => Severity::Critical,
        DANGEROUS.. => Severity::High,
        2.. => Severity::Medium,
        _ => Severity::Low,
    }
}

impl Capability {
    pub fn points(&self) -> u8 {
        match self {
            Self::Administrator => ADMINISTRATOR,
            Self::Escalates(_) | Self::ChangesAll(_) => 5,
            Self::ReadsAll(_) => DANGEROUS,
            Self::Changes(_) => 3,
            Self::Reads(_) => 2,
        }
    }
}

/// Its phrase follows "a role".
pub fn of_session(role: &Role, capabilities: &Capabilities, services: &[String]) -> RiskFactor {
    let (points, phrase) = match capabilities.found.keys().next() {
        Some(worst) => (worst.points(), format!("that can {worst}")),
        None if role.is_partly_unseen() => (UNSEEN_CREDENTIALS, "whose policy was not seen".into()),
        None if services.is_empty() || capabilities.is_all_taken_back => {
            (0, "that allows nothing".into())
        }
        None => (1, format!("for {}", services.join(", "))),
    };
    RiskFactor { points, phrase }
}

/// For credentials that a pod is known to have, and that lead to nothing that was read.
pub fn of_unseen_credentials(what: &str) -> RiskFactor {
    RiskFactor {
        points: UNSEEN_CREDENTIALS,
        phrase: format!("with {what} whose policy was not seen"),
    }
}

/// The points, and the sentence that accounts for them.
pub fn assess(workload: &Workload, reach: Option<RiskFactor>, is_aws_read: bool) -> (u8, String) {
    let on_node = on_node(workload);
    let verb = if on_node.is_some() { "" } else { "runs " };
    let factors = [on_node, under_kyverno(workload), reach];
    let factors: Vec<_> = factors.into_iter().flatten().collect();
    if factors.is_empty() {
        let role = if is_aws_read {
            "role"
        } else {
            "role that was seen"
        };
        return (0, format!("has no {role}, exception or host access"));
    }
    let phrases: Vec<_> = factors.iter().map(|it| it.phrase.as_str()).collect();
    let points = factors.iter().map(|it| it.points).sum();
    (points, format!("{verb}{}", phrases.join(", ")))
}

fn on_node(workload: &Workload) -> Option<RiskFactor> {
    let worst = workload.host_access.first()?;
    Some(RiskFactor {
        points: if worst.takes_over_node {
            NODE_TAKEOVER
        } else {
            u8::from(!worst.is_harmless)
        },
        phrase: worst.phrase.clone(),
    })
}

fn under_kyverno(workload: &Workload) -> Option<RiskFactor> {
    let exceptions = workload.exceptions.iter();
    let longest = exceptions.max_by_key(|it| (it.expires.is_none(), it.expires))?;
    let (points, lifetime) = match longest.expires {
        None => (1, "that never expires".into()),
        Some(time) => (0, format!("until {}", time.strftime("%F"))),
    };
    let phrase = format!("under an exception {lifetime}");
    Some(RiskFactor { points, phrase })
}
