//! The part of a sync that keeps a namespace's roles from completing an escalation path together.

use std::time::Duration;

use serde_json::Value;

use super::{
    intent::{Desired, Hold, Intent},
    observe::{RoleLookup, observe},
    plan,
    sync::{Error, RoleSync},
};
use crate::{
    aws::iam::{Client, Grants},
    cluster::EventType,
    iam_sync::judge::{NamespaceRoles, RoleInNamespace},
    model::FieldPath,
    policy::{EscalationActions, EscalationScope, Kind, Policy},
};

const WAIT_FOR_THE_WATCH: Duration = Duration::from_secs(10);

impl RoleSync<'_> {
    /// Records new escalation actions before IAM gets them, or says why it must not. One role does
    /// so at a time, or two that raced past admission would each be judged without the other.
    pub async fn reserve_escalation_actions(&mut self) -> Result<Option<Hold>, Error> {
        let (role, roles) = (self.subject.role, &self.controller.iam.inputs.roles);
        let scope = self.subject.escalation_scope(self.rules);
        if !role.adds_escalation_actions(scope) {
            return Ok(None);
        }
        let _alone = self.controller.escalating.lock().await;
        let stored = NamespaceRoles::new(roles.in_namespace(&role.key.namespace));
        let subject = RoleInNamespace {
            stored: &stored,
            ..self.subject
        };
        let decision = self.controller.sync_inputs().decide(subject);
        self.controller.note_decision(&role.key, &decision);
        match decision.intent {
            Intent::Hold(hold) => return Ok(Some(hold)),
            Intent::Narrow { state, why, .. } => return Ok(Some(Hold::Refused(state, why))),
            Intent::Keep(_) | Intent::Delete { .. } | Intent::Retain => {}
        }

        let actions = role.actions_while_writing(scope);
        let expected = EscalationActions::from_record(&actions);
        let before = self.live.status.escalation_actions.replace(actions);
        let is_shown = || {
            let cached = roles.get(&role.key.namespace, &role.key.name)?;
            (cached.recorded.escalation.as_ref() == Some(&expected)).then_some(())
        };
        let recorded = match self.live.write_status().await {
            Ok(()) => tokio::time::timeout(WAIT_FOR_THE_WATCH, roles.until(is_shown))
                .await
                .map_err(|_| Error::Other(NOT_SHOWN.into())),
            Err(error) => Err(error.into()),
        };
        // The next attempt must take the lock and be judged again.
        if recorded.is_err() {
            self.live.status.escalation_actions = before;
        }
        recorded.map(|()| None)
    }

    /// For a role that is held back: takes away what its spec no longer allows, and no more.
    pub async fn narrow(&mut self, iam: &Client, desired: &Desired) -> Result<(), Error> {
        let role = iam.role(&desired.name).await?;
        let found = observe(iam, role, desired, self.subject, self.settings).await?;
        let RoleLookup::Own { observed, .. } = found else {
            return Ok(());
        };
        if plan::put_policy(desired, &observed.grants).is_none() {
            self.note_held_policy(&desired.policy, &observed.grants);
        }
        for change in plan::narrowing(desired, &observed) {
            self.live.status.synced_hash = None;
            iam.apply(&desired.name, &change).await?;
            if plan::inline_policy(&change).is_some() {
                self.note_held_policy(&desired.policy, &observed.grants);
            }
            let note = format!("narrowed the role {}: {}", desired.name, change.action());
            self.live
                .announce(EventType::Normal, "Written", &note)
                .await;
        }
        self.remove_associations(iam, Some(&observed.role))
            .await
            .map(drop)
    }

    /// For a role that is not synced, and now has this policy beside the Denies among `held`.
    pub fn note_held_policy(&mut self, document: &Value, held: &Grants) {
        let scope = self.subject.escalation_scope(self.rules);
        self.live.status.escalation_actions = held_actions(document, held, scope);
    }

    /// IAM holds the spec's policy, and so no other escalation actions.
    pub fn note_policy_in_iam(&mut self) {
        let scope = self.subject.escalation_scope(self.rules);
        self.live.status.escalation_actions = self.subject.role.actions_once_written(scope);
    }
}

/// The record of a policy in IAM. It counts the attached Denies that IAM holds, and not those that
/// are wanted: a role that is held back keeps old ones, and must not be ranked as if it had the steps
/// that they deny.
pub fn held_actions(
    document: &Value,
    held: &Grants,
    scope: &EscalationScope,
) -> Option<Vec<String>> {
    if document.is_null() {
        return Some(Vec::new());
    }
    let parse = |document| Policy::parse(document, Kind::Identity, &FieldPath::default()).ok();
    let attached = held.inline.get(plan::DENIES_POLICY).and_then(parse);
    let mut scope = scope.clone();
    scope.attached_denies = attached.iter().flat_map(Policy::denies).cloned().collect();
    Some(EscalationActions::in_scope(&parse(document)?, &scope).to_record())
}

const NOT_SHOWN: &str = "the watch of Iamroles does not show status.escalationActions, so the \
    policy is not written yet; if this lasts, apply this release's CRDs";
