//! How an open escalation path is worded.

use std::{collections::BTreeSet, sync::Arc};

use super::Evaluation;
use crate::{
    model::{FieldPath, Finding, Rule, quoted},
    policy::{AllowedAction, EscalationActions, EscalationPath, EscalationScope, Policy},
    role::Role,
};

const MOST_ESCALATIONS: usize = 3;

/// The escalation paths that a role opens in its namespace.
#[derive(Debug, Default)]
pub struct Escalations {
    pub open: Vec<OpenPath>,
    /// The write is an edit that adds nothing to these paths, and so is admitted.
    pub were_open: bool,
    /// What they were found under.
    pub scope: Arc<EscalationScope>,
}

/// A path that a role opens, alone or with other roles of its namespace.
#[derive(Debug)]
pub struct OpenPath {
    pub path: &'static EscalationPath,
    pub own: Vec<AllowedAction>,
    pub others: Vec<Contribution>,
    /// It is ordinary work, aimed only at resources that the policies name.
    pub confined: bool,
}

/// What another role brings to a path. `kind` and `role` are the kind and name of its object.
#[derive(Debug)]
pub enum Contribution {
    Actions {
        kind: &'static str,
        role: String,
        actions: Vec<AllowedAction>,
        /// Its spec no longer has them.
        only_in_iam: bool,
    },
    /// It has an IAM role, and a policy that cannot be read.
    Unknown { kind: &'static str, role: String },
    /// A plan marks one of its values as sensitive, so neither its name nor its actions are shown.
    Withheld { kind: &'static str },
}

/// `policy` is the upper bound of the role's effective policy, if it has one.
pub fn judge(
    escalations: &Escalations,
    role: &Role,
    policy: Option<&Policy>,
    evaluation: &Evaluation,
) -> Vec<Finding> {
    let mut open: Vec<_> = escalations.open.iter().collect();
    open.retain(|it| {
        !evaluation
            .exemptions
            .iter()
            .any(|exemption| exemption.lifts(it.path))
    });
    open.sort_by_key(|it| (it.confined, !it.is_proven(), it.others.len()));
    let mut shown = BTreeSet::new();
    open.retain(|it| shown.insert(&it.path.id));
    let worst = open.into_iter().take(MOST_ESCALATIONS);
    worst
        .map(|it| {
            it.finding(
                it.locate(role, policy, &escalations.scope),
                escalations.were_open,
                evaluation,
            )
        })
        .collect()
}

impl OpenPath {
    /// Whether a role of another kind than this brings a step.
    pub fn involves_other_than(&self, own: &str) -> bool {
        self.others.iter().any(|it| match it {
            Contribution::Actions { kind, .. }
            | Contribution::Unknown { kind, .. }
            | Contribution::Withheld { kind } => *kind != own,
        })
    }

    fn is_proven(&self) -> bool {
        let proven = |actions: &[AllowedAction]| actions.iter().all(|action| action.proven);
        proven(&self.own)
            && self.others.iter().all(|other| match other {
                Contribution::Actions { actions, .. } => proven(actions),
                Contribution::Unknown { .. } | Contribution::Withheld { .. } => false,
            })
    }

    /// The entry that grants one of the path's actions, or else the role's first policy.
    fn locate(&self, role: &Role, policy: Option<&Policy>, scope: &EscalationScope) -> FieldPath {
        let unconfined = self.own.iter().find(|action| !action.confined);
        let action = unconfined.or(self.own.first());
        let entry = action.and_then(|it| EscalationActions::locate(policy?, it.name, scope));
        let first_policy = || Some(role.policies.first()?.path.clone());
        entry.or_else(first_policy).unwrap_or_default()
    }

    fn finding(&self, at: FieldPath, was_open: bool, evaluation: &Evaluation) -> Finding {
        let ability = self.ability();
        if self.confined {
            let advice = "make sure that what it names has no more privilege than the team";
            return Finding::warning(Rule::IamEscalation, at, format!("{ability}; {advice}"));
        }
        let breach = format!(
            "{ability}, a privilege escalation that {} does not allow (allowEscalation)",
            evaluation.guardrail
        );
        if was_open {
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

    fn advice(&self) -> String {
        if let [Contribution::Unknown { kind, .. }] = self.others.as_slice() {
            return format!("; repair or delete that {kind} first");
        }
        for other in &self.others {
            if let Contribution::Actions {
                kind,
                only_in_iam: true,
                ..
            } = other
            {
                return format!("; try again once that {kind} is Ready");
            }
        }
        let advice = if self.path.can_be_confined {
            "; name the resources: write out each ID, or the first three characters of a name \
             after any start that teams share"
        } else if self.own.iter().any(|action| action.name == "iam:PassRole") {
            "; pass only the namespace's own roles, remove one of these actions, or ask the \
             platform team for an IamExemption"
        } else if self.others.is_empty() {
            "; remove it, or ask the platform team for an IamExemption"
        } else {
            "; remove one of these actions, or move a role to another namespace"
        };
        advice.to_owned()
    }
}

impl Contribution {
    fn describe(&self) -> String {
        match self {
            Self::Actions {
                kind,
                role,
                actions,
                only_in_iam,
            } => {
                let (actions, role) = (names(actions), quoted(role));
                if *only_in_iam {
                    format!("{actions} that the {kind} {role} still has in IAM")
                } else {
                    format!("{actions} of the {kind} {role}")
                }
            }
            Self::Unknown { kind, role } => format!(
                "whatever the {kind} {} has in IAM, as its policy cannot be read",
                quoted(role)
            ),
            Self::Withheld { kind } => {
                format!("what another {kind} has, which the plan marks as sensitive")
            }
        }
    }
}

fn names(actions: &[AllowedAction]) -> String {
    let names: Vec<_> = actions.iter().map(|action| action.name).collect();
    names.join(" and ")
}
