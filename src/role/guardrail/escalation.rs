//! How an open escalation path is worded.

use std::collections::BTreeSet;

use super::{Evaluation, Proposal};
use crate::{
    model::{FieldPath, Finding, Rule, quoted},
    policy::{AllowedAction, EscalationActions, EscalationPath},
};

const MOST_ESCALATIONS: usize = 3;

/// A path that a role opens, alone or with other roles of its namespace.
#[derive(Debug)]
pub struct OpenPath {
    pub path: &'static EscalationPath,
    pub own: Vec<AllowedAction>,
    pub others: Vec<Contribution>,
    /// It is ordinary work, aimed only at resources that the policies name.
    pub confined: bool,
}

/// What another Iamrole brings to a path.
#[derive(Debug)]
pub enum Contribution {
    Actions {
        role: String,
        actions: Vec<AllowedAction>,
        /// Its spec no longer has them.
        only_in_iam: bool,
    },
    /// It has an IAM role, and a policy that cannot be read.
    Unknown { role: String },
}

pub fn judge(proposal: &Proposal, evaluation: &Evaluation) -> Vec<Finding> {
    let mut open: Vec<_> = proposal.open_paths.iter().collect();
    open.sort_by_key(|it| (it.confined, !it.is_proven(), it.others.len()));
    let mut shown = BTreeSet::new();
    open.retain(|it| shown.insert(&it.path.id));
    let worst = open.into_iter().take(MOST_ESCALATIONS);
    worst.map(|it| it.finding(proposal, evaluation)).collect()
}

impl OpenPath {
    fn is_proven(&self) -> bool {
        let proven = |actions: &[AllowedAction]| actions.iter().all(|action| action.proven);
        proven(&self.own)
            && self.others.iter().all(|other| match other {
                Contribution::Actions { actions, .. } => proven(actions),
                Contribution::Unknown { .. } => false,
            })
    }

    fn finding(&self, proposal: &Proposal, evaluation: &Evaluation) -> Finding {
        let unconfined = self.own.iter().find(|action| !action.confined);
        let action = unconfined.or(self.own.first());
        let at = action.and_then(|it| EscalationActions::locate(proposal.policy, it.name));
        let at = at.unwrap_or_else(|| FieldPath::of("spec.PolicyDocument"));
        let ability = self.ability();
        if self.confined {
            let advice = "make sure that what it names has no more privilege than the team";
            return Finding::warning(Rule::IamEscalation, at, format!("{ability}; {advice}"));
        }
        let breach = format!(
            "{ability}, a privilege escalation that {} does not allow (allowEscalation)",
            evaluation.guardrail
        );
        if proposal.paths_were_open {
            let message = format!("{breach}; this edit adds nothing to it, so it is admitted");
            return Finding::warning(Rule::IamEscalation, at, message);
        }
        Finding::refusal(
            Rule::IamEscalation,
            at,
            format!("{breach}{}", self.advice()),
        )
    }

    fn ability(&self) -> String {
        let EscalationPath { name, id, .. } = self.path;
        let others: Vec<_> = self.others.iter().map(Contribution::describe).collect();
        let (with, who) = if others.is_empty() {
            (names(&self.own), "the role")
        } else {
            (
                format!("{}, and {},", names(&self.own), others.join(", and ")),
                "any pod of the namespace",
            )
        };
        let can = match (self.is_proven(), others.is_empty()) {
            (true, _) => "can",
            (false, true) => "is too intricate to show that it cannot",
            (false, false) => "may be able to",
        };
        format!("with {with} {who} {can} {name} ({id})")
    }

    fn advice(&self) -> &'static str {
        let is_stale = |other: &Contribution| {
            matches!(
                other,
                Contribution::Actions {
                    only_in_iam: true,
                    ..
                }
            )
        };
        match self.others.as_slice() {
            [Contribution::Unknown { .. }] => "; repair or delete that Iamrole first",
            others if others.iter().any(is_stale) => "; try again once that Iamrole is Ready",
            _ if self.path.can_be_confined => {
                "; name the resources: write out each ID, or the first three characters of a name"
            }
            [] => "",
            _ => "; remove one of these actions, or move a role to another namespace",
        }
    }
}

impl Contribution {
    fn describe(&self) -> String {
        match self {
            Self::Actions {
                role,
                actions,
                only_in_iam,
            } => {
                let (actions, role) = (names(actions), quoted(role));
                if *only_in_iam {
                    format!("{actions} that the Iamrole {role} still has in IAM")
                } else {
                    format!("{actions} of the Iamrole {role}")
                }
            }
            Self::Unknown { role } => format!(
                "whatever the Iamrole {} has in IAM, as its policy cannot be read",
                quoted(role)
            ),
        }
    }
}

fn names(actions: &[AllowedAction]) -> String {
    let names: Vec<_> = actions.iter().map(|action| action.name).collect();
    names.join(" and ")
}
