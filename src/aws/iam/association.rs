//! Pod Identity associations as EKS holds them, and the changes that can be made to one.

use std::fmt;

use futures::{FutureExt, TryFutureExt};

use super::{Client, Error, Tags, if_found, send};

const LIST: &str = "ListPodIdentityAssociations";
const DESCRIBE: &str = "DescribePodIdentityAssociation";
const LONGEST_PAGE: i32 = 100;

/// In one namespace, EKS holds at most one association for each of these.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AssociationKey {
    pub cluster: String,
    pub service_account: String,
}

impl fmt::Display for AssociationKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.cluster, self.service_account)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Association {
    pub key: AssociationKey,
    pub id: String,
    pub role_arn: String,
    pub target_role_arn: Option<String>,
    pub has_policy: bool,
    pub has_session_tags: bool,
    /// The ARN of the add-on that it belongs to.
    pub add_on: Option<String>,
    pub tags: Tags,
}

/// One write to one association, which is one call.
#[derive(Clone, Debug, PartialEq)]
pub enum AssociationChange {
    Create(AssociationKey, Tags),
    /// Points it at the role, with session tags and with no target or policy.
    Repair(Association),
    Delete(Association),
}

impl AssociationChange {
    /// The action, without its `eks:` prefix.
    pub fn action(&self) -> &'static str {
        match self {
            Self::Create(..) => "CreatePodIdentityAssociation",
            Self::Repair(_) => "UpdatePodIdentityAssociation",
            Self::Delete(_) => "DeletePodIdentityAssociation",
        }
    }

    pub fn key(&self) -> &AssociationKey {
        match self {
            Self::Create(key, _) => key,
            Self::Repair(held) | Self::Delete(held) => &held.key,
        }
    }
}

impl Client {
    /// The associations of those ServiceAccounts of a namespace that `is_wanted` picks. `None`
    /// if the cluster does not exist.
    pub async fn associations(
        &self,
        cluster: &str,
        namespace: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Option<Vec<Association>>, Error> {
        let (mut listed, mut token) = (Vec::new(), None);
        loop {
            let request = self.eks.list_pod_identity_associations();
            let request = request.cluster_name(cluster).namespace(namespace);
            let request = request.max_results(LONGEST_PAGE).set_next_token(token);
            let Some(page) = if_found(send!(self, LIST, request))? else {
                return Ok(None);
            };
            let summaries = page.associations.into_iter().flatten();
            let own = summaries.filter(|it| it.namespace() == Some(namespace));
            let named = own.filter_map(|it| it.service_account.zip(it.association_id));
            listed.extend(named.filter(|(name, _)| is_wanted(name)));
            token = page.next_token.filter(|it| !it.is_empty());
            if token.is_none() {
                break;
            }
        }
        let mut found = Vec::new();
        for (service_account, id) in listed {
            let request = self.eks.describe_pod_identity_association();
            let request = request.cluster_name(cluster).association_id(&id);
            let Some(answer) = if_found(send!(self, DESCRIBE, request))? else {
                continue;
            };
            let flaw = || Error::unreadable(DESCRIBE, "it holds no association");
            let held = answer.association.ok_or_else(flaw)?;
            // EKS may give empty text for a field that was cleared.
            let given = |field: Option<String>| field.filter(|text| !text.is_empty());
            found.push(Association {
                key: AssociationKey {
                    cluster: cluster.to_owned(),
                    service_account,
                },
                id,
                role_arn: held.role_arn.unwrap_or_default(),
                target_role_arn: given(held.target_role_arn),
                has_policy: given(held.policy).is_some(),
                has_session_tags: held.disable_session_tags != Some(true),
                add_on: given(held.owner_arn),
                tags: held.tags.into_iter().flatten().collect(),
            });
        }
        Ok(Some(found))
    }

    /// Deleting what has already gone succeeds.
    pub async fn apply_association(
        &self,
        namespace: &str,
        role_arn: &str,
        change: &AssociationChange,
    ) -> Result<(), Error> {
        let (eks, action, cluster) = (&self.eks, change.action(), &change.key().cluster);
        match change {
            AssociationChange::Create(key, tags) => {
                let request = eks
                    .create_pod_identity_association()
                    .cluster_name(cluster)
                    .namespace(namespace)
                    .service_account(&key.service_account)
                    .role_arn(role_arn)
                    .set_tags(Some(tags.clone().into_iter().collect()));
                send!(self, action, request).map(drop)
            }
            AssociationChange::Repair(held) => {
                // A field that is left out stays as it is, and empty text clears it.
                let request = eks
                    .update_pod_identity_association()
                    .cluster_name(cluster)
                    .association_id(&held.id)
                    .role_arn(role_arn)
                    .disable_session_tags(false)
                    .set_target_role_arn(held.target_role_arn.as_ref().map(|_| String::new()))
                    .set_policy(held.has_policy.then(String::new));
                send!(self, action, request).map(drop)
            }
            AssociationChange::Delete(held) => {
                let request = eks.delete_pod_identity_association();
                let request = request.cluster_name(cluster).association_id(&held.id);
                if_found(send!(self, action, request)).map(drop)
            }
        }
    }
}
