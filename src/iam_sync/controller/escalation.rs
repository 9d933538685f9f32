//! The part of a sync that keeps a namespace's roles from completing an escalation path together.

use std::time::Duration;

use super::{
    intent::{Desired, Hold, Intent},
    observe::{RoleLookup, observe},
    plan,
    sync::{Error, RoleSync},
};
use crate::{
    aws::iam::{Change, Client},
    cluster::EventType,
    iam_sync::judge::{NamespaceRoles, RoleInNamespace},
    policy::EscalationActions,
};

const WAIT_FOR_THE_WATCH: Duration = Duration::from_secs(10);

impl RoleSync<'_> {
    /// Records new escalation actions before IAM gets them, or says why it must not. One role does
    /// so at a time, or two that raced past admission would each be judged without the other.
    pub async fn reserve_escalation_actions(&mut self) -> Result<Option<Hold>, Error> {
        let (role, roles) = (self.subject.role, &self.controller.iam.inputs.roles);
        if !role.adds_escalation_actions() {
            return Ok(None);
        }
        let _alone = self.controller.escalating.lock().await;
        let stored = NamespaceRoles::new(roles.in_namespace(&role.key.namespace));
        let subject = RoleInNamespace {
            stored: &stored,
            ..self.subject
        };
        let intent = self.controller.sync_inputs().decide(subject).0;
        self.controller.note_intent(&role.key, &intent);
        match intent {
            Intent::Hold(hold) => return Ok(Some(hold)),
            Intent::Narrow { state, why, .. } => return Ok(Some(Hold::Refused(state, why))),
            Intent::Keep(_) | Intent::Delete { .. } | Intent::Retain => {}
        }

        let actions = role.actions_while_writing();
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
            self.note_policy_in_iam();
        }
        for change in plan::narrowing(desired, &observed) {
            self.live.status.synced_hash = None;
            iam.apply(&desired.name, &change).await?;
            if let Change::PutPolicy { .. } = change {
                self.note_policy_in_iam();
            }
            let note = format!("narrowed the role {}: {}", desired.name, change.action());
            self.live
                .announce(EventType::Normal, "Written", &note)
                .await;
        }
        Ok(())
    }

    /// IAM holds the spec's policy, and so no other escalation actions.
    pub fn note_policy_in_iam(&mut self) {
        self.live.status.escalation_actions = self.subject.role.actions_once_written();
    }
}

const NOT_SHOWN: &str = "the watch of Iamroles does not show status.escalationActions, so the \
    policy is not written yet; if this lasts, apply this release's CRDs";
