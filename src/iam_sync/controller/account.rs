//! The leader's list of the cluster's roles: read at the start and at each resync, and kept up
//! with its own writes in between.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::{sync::watch, time::Instant};

use super::{
    Controller,
    owned::{LISTING, OwnedRoles, WITHOUT_LISTING},
};
use crate::{
    aws::redact,
    cluster::{Priority, Requeue, ticks},
    iam_sync::settings::Settings,
    model::Key,
};

/// Folds a burst of changes into one search for orphans.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct AccountRoles {
    /// The account's ID and the cluster's name that the rest is about.
    about: Option<(String, String)>,
    pub(super) roles: OwnedRoles,
    /// `None` until the first read has ended.
    next_read: Option<Instant>,
    failure: Option<String>,
    /// What has changed since the present read began, and so may be missing from it.
    during_read: Option<Vec<(String, Option<Key>)>>,
    /// The Iamroles that wait for the first read.
    waiting: HashSet<Key>,
}

/// Why it is not known yet which roles are an Iamrole's.
#[derive(Debug, thiserror::Error)]
pub enum ListingError {
    #[error("the account's roles are still being read")]
    Pending,
    #[error("cannot tell yet whether the account has a role for this Iamrole: {0}")]
    Failed(String),
}

/// Without a cluster's name, tags cannot tell its roles from another cluster's.
fn account_and_cluster(settings: &Settings) -> Option<(String, String)> {
    Some((settings.account()?.into(), settings.cluster()?.into()))
}

impl Controller<'_> {
    /// The roles whose tags name the Iamrole. If that is not known, it is synced once it is.
    pub(super) fn roles_tagged_for(
        &self,
        key: &Key,
        settings: &Settings,
    ) -> Result<Vec<String>, ListingError> {
        let (about, mut answer) = (account_and_cluster(settings), Ok(Vec::new()));
        self.account.send_if_modified(|account| {
            let is_current = account.about == about;
            if is_current && account.next_read.is_some() {
                answer = Ok(account.roles.tagged_for(key));
            } else if about.is_some() {
                account.waiting.insert(key.clone());
                let failure = account.failure.clone().filter(|_| is_current);
                answer = Err(failure.map_or(ListingError::Pending, ListingError::Failed));
            }
            false
        });
        answer
    }

    /// Notes a role that has been made, adopted or, with no owner, deleted.
    pub(super) fn note_role(&self, name: &str, owner: Option<&Key>) {
        self.account.send_modify(|account| {
            account.roles.set(name, owner.cloned());
            if let Some(changes) = &mut account.during_read {
                changes.push((name.to_owned(), owner.cloned()));
            }
        });
    }

    /// Notes a role that an Iamrole asked for and may not have. The list may be old, or denied.
    pub(super) fn note_foreign_role(&self, name: &str) {
        self.account
            .send_if_modified(|account| account.roles.add_other(name));
    }

    pub(super) async fn read_account(&self) -> Requeue {
        let settings = self.iam.rules().settings;
        let (Some(about), Ok(aws)) = (account_and_cluster(&settings), self.iam.aws.session())
        else {
            return Requeue::Done;
        };
        self.account.send_modify(|account| {
            if account.about.as_ref() != Some(&about) {
                *account = AccountRoles {
                    about: Some(about.clone()),
                    waiting: std::mem::take(&mut account.waiting),
                    ..AccountRoles::default()
                };
            }
        });
        let next_read = self.account.borrow().next_read;
        let priority = match next_read {
            Some(due) if due > Instant::now() => return Requeue::After(due - Instant::now()),
            Some(_) => Priority::Routine,
            None => Priority::Change,
        };

        self.account
            .send_modify(|account| account.during_read = Some(Vec::new()));
        let iam = aws.iam.with_priority(watch::channel(priority).1);
        let read = OwnedRoles::read(&iam, &about.1).await;
        let read = self
            .iam
            .metrics
            .unless_denied(LISTING, WITHOUT_LISTING, read);
        let (resync, mut next) = (self.resync(&settings), Requeue::Retry);
        self.account.send_modify(|account| {
            let changes = account.during_read.take().unwrap_or_default();
            match read {
                Ok(roles) => {
                    if let Some(mut roles) = roles {
                        for (name, owner) in changes {
                            roles.set(&name, owner);
                        }
                        account.roles = roles;
                    }
                    account.next_read = Some(Instant::now() + resync);
                    next = Requeue::After(resync);
                }
                Err(error) => {
                    let error = redact(&error.to_string());
                    tracing::warn!(error, "could not list the account's roles; will try again");
                    account.failure = Some(error);
                }
            }
            for key in account.waiting.drain() {
                self.sync(key, Priority::Change);
            }
        });
        next
    }

    /// Logs each orphan once, and counts them. None is ever deleted.
    pub(super) async fn report_orphans(&self) {
        let iam = self.iam;
        let changes = stream::select(ticks(self.account.subscribe()), iam.inputs.roles.changes());
        let (mut changes, mut reported) = (changes.ready_chunks(8), BTreeSet::new());
        while changes.next().await.is_some() {
            let (settings, stored) = (iam.rules().settings, iam.inputs.roles.all());
            let named = stored.iter().filter(|it| it.may_hold_a_role()).map(|role| {
                (
                    &**role,
                    settings.name_of(role, iam.is_privileged(role)).ok(),
                )
            });
            let orphans = BTreeSet::from_iter(self.account.borrow().roles.orphans(named));
            for orphan in orphans.difference(&reported) {
                tracing::warn!(
                    role = orphan.role_name,
                    reason = orphan.reason,
                    "no Iamrole keeps this role, so it is left as it is; restore its Iamrole, or \
                     delete it in IAM"
                );
            }
            iam.metrics.orphans.set(orphans.len() as i64);
            reported = orphans;
            tokio::time::sleep(PAUSE).await;
        }
    }
}
