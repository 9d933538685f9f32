//! An Iamrole's actions of escalation paths: those that its spec asks for, and those in IAM.
//!
//! The two differ while a role is held back, paused or failing. So the controller records in the
//! status what it is about to write, and takes it out again only once IAM no longer has it.

use std::sync::OnceLock;

use crate::{
    model::FieldPath,
    policy::{EscalationActions, Kind, Policy},
    role::iamrole::{parsed::ParsedIamrole, read::POLICY},
};

/// The spec's actions, analysed when they are first needed and then kept with the cached object.
/// It adds nothing to the spec, so a comparison ignores it and a copy starts without it.
#[derive(Debug, Default)]
pub struct SpecActions(OnceLock<Option<Box<EscalationActions>>>);

impl Clone for SpecActions {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for SpecActions {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl ParsedIamrole {
    /// `None` if the policy cannot be read.
    pub fn policy(&self) -> Option<Policy> {
        let document = self.spec.as_ref().ok()?.policy.value();
        let at = FieldPath::of(POLICY);
        Policy::parse(&document, Kind::Identity, &at).ok()
    }

    /// `None` if the policy cannot be read.
    pub fn spec_actions(&self) -> Option<&EscalationActions> {
        let analyse = || Some(EscalationActions::from_policy(&self.policy()?).into());
        self.escalation.0.get_or_init(analyse).as_deref()
    }

    /// The same, for a caller that has parsed the policy already.
    pub fn spec_actions_from(&self, policy: &Policy) -> Option<&EscalationActions> {
        let analyse = || Some(EscalationActions::from_policy(policy).into());
        self.escalation.0.get_or_init(analyse).as_deref()
    }

    /// Whether its verdict can depend on what the namespace's other roles hold.
    pub fn has_escalation_actions(&self) -> bool {
        self.spec_actions()
            .is_some_and(EscalationActions::has_partial)
    }

    /// Whether the spec asks for an action that the status does not record yet.
    pub fn adds_escalation_actions(&self) -> bool {
        let recorded = self.recorded.escalation.as_ref();
        self.actions_while_writing() != recorded.map(|it| it.to_record()).unwrap_or_default()
    }

    /// What the status must record before the spec's policy is written to IAM.
    pub fn actions_while_writing(&self) -> Vec<String> {
        let known = self.recorded.escalation.iter().chain(self.spec_actions());
        let both = known.fold(EscalationActions::default(), |all, more| all.with(more));
        both.to_record()
    }

    /// What the status records once IAM holds the spec's policy.
    pub fn actions_once_written(&self) -> Option<Vec<String>> {
        self.spec_actions().map(EscalationActions::to_record)
    }
}

#[cfg(test)]
impl SpecActions {
    pub fn is_analysed(&self) -> bool {
        self.0.get().is_some()
    }
}
