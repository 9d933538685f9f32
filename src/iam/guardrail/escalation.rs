//! Whether a role could gain more than it was granted, and how that is worded.

use super::Hearing;
use crate::{
    finding::Finding,
    policy::{Escalation, Policy, escalations},
};

const MOST_ESCALATIONS: usize = 3;

pub fn judge(role: &Policy, hearing: &Hearing) -> Vec<Finding> {
    let mut open = escalations(role);
    open.sort_by_key(|path| !path.proven);
    let finding = |open: Escalation| {
        let Escalation {
            name,
            path,
            confined,
            proven,
            ..
        } = open;
        let (actions, judge) = (open.actions.join(" and "), &hearing.judge);
        let can = if proven {
            "can"
        } else {
            "is too intricate to show that it cannot"
        };
        let ability = format!("with {actions} the role {can} {name}");
        if confined && proven {
            let advice = "make sure that what it names has no more privilege than the team";
            return Finding::warning("iam-escalation", path, format!("{ability}; {advice}"));
        }
        let message = format!(
            "{ability}, a privilege escalation that {judge} does not allow (allowEscalation)"
        );
        Finding::refusal("iam-escalation", path, message)
    };
    let mut findings: Vec<_> = open.into_iter().map(finding).collect();
    findings.sort_by_key(|finding| finding.effect);
    findings.truncate(MOST_ESCALATIONS);
    findings
}
