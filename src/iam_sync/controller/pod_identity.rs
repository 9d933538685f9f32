//! The part of a sync that writes associations, and keeps the status's record of them.

use std::collections::BTreeSet;

use super::{
    associations::{AssociationPlan, ObservedAssociations, observe_removals, recorded},
    sync::{Error, RoleSync},
};
use crate::{
    aws::iam::{AssociationChange, AssociationKey, Client, Role},
    cluster::EventType,
};

/// Past this many, names that were never seen in EKS are not waited for.
const MOST_AWAITED: usize = 128;

impl RoleSync<'_> {
    /// Records each association that may exist after this sync, before anything is written.
    pub async fn record_associations(
        &mut self,
        observed: &ObservedAssociations,
        plan: &AssociationPlan,
    ) -> Result<(), Error> {
        let wanted = observed
            .sought
            .wanted
            .iter()
            .filter(|it| observed.was_read(it));
        let unwanted = observed.sought.unwanted.iter();
        let unread = unwanted.filter(|it| observed.unread.contains_key(&it.cluster));
        let known = wanted
            .chain(unread)
            .chain(plan.removals.iter().map(AssociationChange::key));
        let all: BTreeSet<_> = known.cloned().chain(recorded(self.subject.role)).collect();
        let all = all.iter().map(ToString::to_string).collect();
        if self.live.record_associations(all).await? {
            Ok(())
        } else {
            Err(Error::OldCrd)
        }
    }

    /// One failed write holds up no other.
    pub async fn write_associations(
        &mut self,
        iam: &Client,
        changes: &[AssociationChange],
    ) -> Result<(), Error> {
        let (namespace, mut failures) = (&self.subject.role.key.namespace, Vec::new());
        let role_arn = self.live.status.role_arn.clone().unwrap_or_default();
        for change in changes {
            match (
                iam.apply_association(namespace, &role_arn, change).await,
                change,
            ) {
                (Ok(()), AssociationChange::Delete(held)) => self.forget_association(&held.key),
                (Ok(()), _) => {}
                (Err(error), _) => {
                    let hint = match error.code() {
                        "InvalidParameterException" => {
                            " (EKS can take some seconds to see a new role or trust policy)"
                        }
                        _ => "",
                    };
                    let name = &change.key().service_account;
                    failures.push(format!("for the ServiceAccount {name:?}, {error}{hint}"));
                }
            }
        }
        Error::of_all(failures)
    }

    /// Takes out of the record the unwanted ones that are not there, or are someone else's. False
    /// if one may have been made so lately that EKS does not list it yet.
    pub async fn settle_associations(
        &mut self,
        observed: &ObservedAssociations,
        plan: &AssociationPlan,
        is_settling: bool,
    ) -> bool {
        let before: BTreeSet<_> = recorded(self.subject.role).collect();
        let mut is_settled = true;
        for key in observed.sought.unwanted.intersection(&before) {
            let is_unseen = observed.was_read(key) && observed.get(key).is_none();
            if is_unseen && is_settling && before.len() <= MOST_AWAITED {
                is_settled = false;
            } else if !observed.unread.contains_key(&key.cluster)
                && plan.removals.iter().all(|it| it.key() != key)
            {
                self.forget_association(key);
            }
        }
        for (cluster, why) in &observed.out_of_reach {
            let note = format!(
                "the associations in the cluster {cluster}, which AwsConfig no longer names, are left \
                 there; delete them by hand ({why})"
            );
            self.live
                .announce(EventType::Warning, "AssociationsLeft", &note)
                .await;
        }
        is_settled
    }

    /// For a role that is being deleted or narrowed. False if it is too soon to tell that all have gone.
    pub async fn remove_associations(
        &mut self,
        iam: &Client,
        own_role: Option<&Role>,
    ) -> Result<bool, Error> {
        let (role, is_settling) = (self.subject.role, self.live.is_settling());
        let (observed, plan) = observe_removals(iam, role, own_role, self.settings).await;
        self.write_associations(iam, &plan.removals).await?;
        let is_settled = self
            .settle_associations(&observed, &plan, is_settling)
            .await;
        Error::of_all(observed.removal_failures()).map(|()| is_settled)
    }

    fn forget_association(&mut self, key: &AssociationKey) {
        let entry = key.to_string();
        self.live.status.associations.retain(|it| *it != entry);
    }
}
