//! Which changes to Iamroles and ServiceAccounts call for a sync, and how soon. Nothing is judged
//! here, so an edit never waits for `reevaluate`.

use std::{
    future::ready,
    hash::{BuildHasher, Hash},
};

use futures::{Stream, StreamExt, stream};
use tokio::time::Instant;

use super::{Controller, status::Revision};
use crate::{
    cluster::Priority,
    model::Key,
    role::iamrole::{
        parsed::{
            CREATE_SERVICE_ACCOUNTS, DELETION_POLICY, PAUSED, POD_IDENTITY, ParsedIamrole,
            SERVICE_ACCOUNTS, TAGS,
        },
        resource::{State, TRUST_AGAIN},
    },
};

/// All that the leader keeps for one Iamrole.
#[derive(Default)]
pub struct Tracked {
    /// A hash of `user_written_fields`.
    written: Option<u64>,
    /// A hash of the intent that was last acted on. `None` while a sync is on its way anyway.
    pub intent: Option<u64>,
    /// When the role is next to be checked for drift. `None` if that is overdue.
    pub next_check: Option<Instant>,
}

/// Nothing that a sync writes is in here, so a failing role keeps to its backoff.
pub fn user_written_fields(role: &ParsedIamrole) -> impl Hash {
    let annotations = [
        SERVICE_ACCOUNTS,
        POD_IDENTITY,
        CREATE_SERVICE_ACCOUNTS,
        TAGS,
        PAUSED,
        DELETION_POLICY,
        TRUST_AGAIN,
    ];
    let annotations = annotations.map(|name| role.annotation(name));
    (&role.uid, role.generation, role.deleting, annotations)
}

/// How urgent an Iamrole is that this leader has not seen before, going by its status.
fn priority_at_first_sight(role: &ParsedIamrole) -> Priority {
    let recorded = &role.recorded;
    let is_observed = Revision::from_role(role).is(
        recorded.observed_generation,
        recorded.observed_annotations.as_deref(),
    );
    match recorded.state.as_deref() {
        None => Priority::Change,
        Some(_) if role.deleting || !is_observed => Priority::Change,
        Some(state) if state == State::Ready.name() => Priority::Routine,
        Some(_) => Priority::FollowUp,
    }
}

impl Controller<'_> {
    /// Every Iamrole once, then each that is made, edited or deleted.
    pub(super) fn iamrole_changes(&self) -> impl Stream<Item = (Key, Priority)> {
        let trigger = |key: Key| ready(self.priority_of_change(&key).map(|it| (key, it)));
        self.iam.inputs.roles.changed_keys().filter_map(trigger)
    }

    fn priority_of_change(&self, key: &Key) -> Option<Priority> {
        let mut tracked = self.tracked.lock();
        let Some(role) = self.iam.inputs.roles.get(&key.namespace, &key.name) else {
            tracked.remove(key);
            return None;
        };
        let tracked = tracked.entry(key.clone()).or_default();
        let written = self.hasher.hash_one(user_written_fields(&role));
        match tracked.written.replace(written) {
            Some(before) if before == written => None,
            Some(_) => {
                tracked.intent = None;
                Some(Priority::Change)
            }
            None if self.has_unbound_service_account(&role) => Some(Priority::Change),
            None => Some(priority_at_first_sight(&role)),
        }
    }

    /// Updates what is kept for an Iamrole, unless it has gone.
    pub(super) fn track<T>(&self, key: &Key, update: impl FnOnce(&mut Tracked) -> T) -> Option<T> {
        let mut tracked = self.tracked.lock();
        self.iam.inputs.roles.get(&key.namespace, &key.name)?;
        Some(update(tracked.entry(key.clone()).or_default()))
    }

    /// The Iamroles with a ServiceAccount that is no longer annotated as it should be.
    pub(super) fn service_account_changes(&self) -> impl Stream<Item = (Key, Priority)> {
        let roles = &self.iam.inputs.roles;
        let affected = move |account: Key| {
            let binding = self.bindings.get(&account.namespace, &account.name);
            let holder = binding.as_ref().and_then(|it| it.bound_by.as_deref());
            let holder = holder.and_then(|name| roles.get(&account.namespace, name));
            let uses = |role: &ParsedIamrole| role.uses_service_account(&account.name);
            let mut affected = Vec::new();
            match holder {
                Some(role) if uses(&role) && self.is_bound(&role, &account.name) => {}
                holder => {
                    affected = roles.in_namespace(&account.namespace);
                    affected.retain(|role| uses(role) && !self.is_bound(role, &account.name));
                    affected.extend(holder);
                }
            }
            let keys = affected.into_iter().map(|role| role.key.clone());
            stream::iter(keys.map(|key| (key, Priority::Change)))
        };
        self.bindings.changed_keys().flat_map(affected)
    }

    fn has_unbound_service_account(&self, role: &ParsedIamrole) -> bool {
        let is_ready = role.recorded.state.as_deref() == Some(State::Ready.name());
        is_ready && (role.service_accounts().iter()).any(|name| !self.is_bound(role, name))
    }

    /// A ServiceAccount that iam-manager annotated lacks only Portreeve's mark, which can wait.
    fn is_bound(&self, role: &ParsedIamrole, account: &str) -> bool {
        let binding = self.bindings.get(&role.key.namespace, account);
        let regional_sts = self
            .iam
            .inputs
            .config_map()
            .is_none_or(|it| it.regional_sts);
        let arn = role.recorded.arn.as_deref();
        binding.map_or(!role.creates_service_accounts(), |it| {
            arn.is_some_and(|arn| it.works_for(arn, regional_sts))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::iam_sync::fixtures::{annotated, role};

    #[test]
    fn what_was_written_while_no_leader_ran_goes_first() {
        let mut synced = role("shop", "api");
        synced.generation = Some(1);
        assert_eq!(priority_at_first_sight(&synced), Priority::Change);
        synced.recorded.state = Some("Ready".into());
        assert_eq!(priority_at_first_sight(&synced), Priority::Routine);
        synced.recorded.observed_generation = Some(1);
        synced.recorded.observed_annotations = Some(Revision::from_role(&synced).annotations);

        let after = |edit: fn(&mut ParsedIamrole)| {
            let mut role = synced.clone();
            edit(&mut role);
            priority_at_first_sight(&role)
        };
        assert_eq!(after(|_| ()), Priority::Routine);
        assert_eq!(after(|it| it.generation = Some(2)), Priority::Change);
        assert_eq!(after(|it| it.deleting = true), Priority::Change);
        let failed = |it: &mut ParsedIamrole| it.recorded.state = Some("Error".into());
        assert_eq!(after(failed), Priority::FollowUp);
        for name in [
            SERVICE_ACCOUNTS,
            POD_IDENTITY,
            CREATE_SERVICE_ACCOUNTS,
            TAGS,
        ] {
            let edited = annotated(synced.clone(), name, "new");
            assert_eq!(priority_at_first_sight(&edited), Priority::Change);
        }
    }
}
