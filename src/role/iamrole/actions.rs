//! An Iamrole's actions of escalation paths: those that its spec asks for, and those in IAM.
//!
//! The two differ while a role is held back, paused or failing. So the controller records in the
//! status what it is about to write, and takes it out again only once IAM no longer has it.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::{
    model::FieldPath,
    policy::{EscalationActions, EscalationScope, Kind, Policy},
    role::{
        document::Document,
        iamrole::{
            parsed::{ParsedIamrole, Spec},
            read::POLICY,
        },
    },
};

/// The spec's actions, analysed when they are first needed and then kept with the cached object.
/// It adds nothing to the spec, so a comparison ignores it and a copy starts without it.
#[derive(Debug, Default)]
pub struct SpecActions {
    plain: OnceLock<Option<Arc<EscalationActions>>>,
    /// Under the scope that was last asked about.
    scoped: Mutex<Option<(Arc<EscalationScope>, Arc<EscalationActions>)>>,
}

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
        let spec = self.spec.as_ref().ok()?;
        if !spec.has_policy {
            return Some(Policy::new(Vec::new()));
        }
        let (document, at) = (spec.policy.value(), FieldPath::of(POLICY));
        Policy::parse(&document, Kind::Identity, &at).ok()
    }

    /// The same Iamrole, had it this policy.
    pub fn with_policy(&self, document: &serde_json::Value) -> Self {
        let mut changed = self.clone();
        let policy = Document::new(document);
        changed.spec = Ok(match changed.spec {
            Ok(spec) => Spec {
                policy,
                has_policy: true,
                ..spec
            },
            Err(_) => Spec {
                policy,
                trust: None,
                warnings: Vec::new(),
                role_name: None,
                has_policy: true,
                managed_policies: Vec::new(),
                session_seconds: None,
            },
        });
        changed
    }

    /// Whatever the platform has arranged. `None` if the policy cannot be read.
    pub fn spec_actions(&self) -> Option<&EscalationActions> {
        let analyse = || Some(EscalationActions::from_policy(&self.policy()?).into());
        self.escalation.plain.get_or_init(analyse).as_deref()
    }

    /// The same, for a caller that has parsed the policy already.
    pub fn spec_actions_from(&self, policy: &Policy) -> Option<&EscalationActions> {
        let analyse = || Some(EscalationActions::from_policy(policy).into());
        self.escalation.plain.get_or_init(analyse).as_deref()
    }

    /// Those of `spec_actions` that still are steps within the scope.
    pub fn actions_in(&self, scope: &Arc<EscalationScope>) -> Option<Arc<EscalationActions>> {
        if self.spec_actions()?.is_empty() || scope.is_empty() {
            return self.escalation.plain.get()?.clone();
        }
        let known = self.escalation.scoped.lock().clone();
        if let Some((_, actions)) = known.filter(|(known, _)| known == scope) {
            return Some(actions);
        }
        let actions = Arc::new(EscalationActions::in_scope(&self.policy()?, scope));
        *self.escalation.scoped.lock() = Some((scope.clone(), actions.clone()));
        Some(actions)
    }

    /// Whether its verdict can depend on what the namespace's other roles hold.
    pub fn has_escalation_actions(&self) -> bool {
        self.spec_actions()
            .is_some_and(EscalationActions::has_partial)
    }

    /// Whether the spec asks for an action that the status does not record yet.
    pub fn adds_escalation_actions(&self, scope: &Arc<EscalationScope>) -> bool {
        let recorded = self.recorded.escalation.as_ref();
        self.actions_while_writing(scope) != recorded.map(|it| it.to_record()).unwrap_or_default()
    }

    /// What the status must record before the spec's policy is written to IAM.
    pub fn actions_while_writing(&self, scope: &Arc<EscalationScope>) -> Vec<String> {
        let asked = self.actions_in(scope);
        let known = self.recorded.escalation.iter().chain(asked.as_deref());
        let both = known.fold(EscalationActions::default(), |all, more| all.with(more));
        both.to_record()
    }

    /// What the status records once IAM holds the spec's policy.
    pub fn actions_once_written(&self, scope: &Arc<EscalationScope>) -> Option<Vec<String>> {
        self.actions_in(scope).map(|it| it.to_record())
    }
}

#[cfg(test)]
impl SpecActions {
    pub fn is_analysed(&self) -> bool {
        self.plain.get().is_some()
    }
}
