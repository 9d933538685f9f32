//! An Iamrole's Pod Identity associations: which to look for, whose they are, and what to write.
//!
//! An association is owned by its tags, which the call that makes it sets. `status.associations`
//! only says where to look. It is written first, so no crash leaves one that is not looked for, and
//! an Iamrole that never had one costs no call to EKS.

use std::collections::{BTreeMap, BTreeSet};

use super::ownership::Owner;
use crate::{
    aws::{
        iam::{Association, AssociationChange, AssociationKey, Client, Error, Role},
        is_eks_cluster_name, redact,
    },
    iam_sync::{
        settings::Settings,
        trust::{MOST_SERVICE_ACCOUNTS, pod_identities},
    },
    model::{is_object_name, shortened},
    role::{document::statements, iamrole::parsed::ParsedIamrole},
};

type Keys = BTreeSet<AssociationKey>;

/// The associations that an Iamrole should have, and those that it may have and should not.
#[derive(Debug, Default, PartialEq)]
pub struct Sought {
    pub wanted: Keys,
    pub unwanted: Keys,
}

/// What EKS holds of them.
#[derive(Debug, Default)]
pub struct ObservedAssociations {
    pub sought: Sought,
    pub found: Vec<Association>,
    /// Why a cluster could not be read, by its name.
    pub unread: BTreeMap<String, String>,
    /// The same for a cluster that is no longer configured and may not be read. It is given up.
    pub out_of_reach: BTreeMap<String, String>,
    /// Where the associations stay, and stay trusted, while the configured cluster cannot be read.
    pub former_cluster: Option<String>,
}

#[derive(Debug, Default, PartialEq)]
pub struct AssociationPlan {
    /// They follow the role and its trust policy.
    pub grants: Vec<AssociationChange>,
    /// Safe whatever else has happened.
    pub removals: Vec<AssociationChange>,
    /// The wanted ones that someone else has, each with the way out.
    pub conflicts: Vec<String>,
    /// The ServiceAccounts whose association is as it should be.
    pub in_place: Vec<String>,
}

impl AssociationPlan {
    pub fn writes(&self) -> impl Iterator<Item = &AssociationChange> {
        self.grants.iter().chain(&self.removals)
    }
}

pub fn recorded(role: &ParsedIamrole) -> impl Iterator<Item = AssociationKey> {
    let entries = role.recorded.associations.iter();
    entries.filter_map(|entry| {
        entry
            .split_once('/')
            .and_then(|(cluster, name)| key(cluster, name))
    })
}

fn key(cluster: &str, service_account: &str) -> Option<AssociationKey> {
    (is_eks_cluster_name(cluster) && is_object_name(service_account)).then(|| AssociationKey {
        cluster: cluster.to_owned(),
        service_account: service_account.to_owned(),
    })
}

impl Sought {
    /// `own_role` is the Iamrole's role in IAM, if it has one.
    pub fn new(role: &ParsedIamrole, own_role: Option<&Role>, settings: &Settings) -> Self {
        let (cluster, names) = (settings.eks_cluster(), role.pod_identity_accounts());
        let listed = names.iter().filter_map(|name| key(cluster?, name));
        let listed: Keys = listed.take(MOST_SERVICE_ACCOUNTS).collect();
        // An Iamrole that is restored without its status has only the trust policy to go by.
        let restored = own_role.filter(|_| role.recorded.id.is_none()).into_iter();
        let trusted = restored
            .flat_map(|it| statements(&it.settings.trust))
            .flat_map(pod_identities);
        let trusted = trusted.filter(|(its, _)| Some(*its) == cluster);
        let trusted = trusted.filter_map(|(cluster, name)| key(cluster, name));
        let mut unwanted: Keys = recorded(role).chain(trusted).collect();
        if role.deleting {
            return Self {
                wanted: Keys::new(),
                unwanted: &unwanted | &listed,
            };
        }
        // A setting that has gone by mistake must not take every pod's role with it.
        unwanted.retain(|it| match cluster {
            Some(_) => !listed.contains(it),
            None => !names.contains(&it.service_account.as_str()),
        });
        Self {
            wanted: listed,
            unwanted,
        }
    }

    fn all(&self) -> impl Iterator<Item = &AssociationKey> {
        self.wanted.iter().chain(&self.unwanted)
    }
}

/// Never fails, as trouble with EKS must not hold up a write to IAM.
pub async fn observe_associations(
    iam: &Client,
    role: &ParsedIamrole,
    own_role: Option<&Role>,
    settings: &Settings,
) -> ObservedAssociations {
    let (sought, mut observed) = (
        Sought::new(role, own_role, settings),
        ObservedAssociations::default(),
    );
    let clusters: BTreeSet<_> = sought.all().map(|it| it.cluster.clone()).collect();
    for cluster in clusters {
        let is_sought = |name: &str| {
            sought
                .all()
                .any(|it| it.cluster == cluster && it.service_account == name)
        };
        let why = |error: &Error| redact(&error.to_string());
        match iam
            .associations(&cluster, &role.key.namespace, is_sought)
            .await
        {
            Ok(None) if sought.wanted.iter().any(|it| it.cluster == cluster) => {
                let why = format!(
                    "EKS has no cluster {cluster:?}; the platform team can correct eksCluster in AwsConfig"
                );
                observed.unread.insert(cluster, why);
            }
            Ok(found) => observed.found.extend(found.into_iter().flatten()),
            Err(error) if error.is_denied() && settings.eks_cluster() != Some(&cluster) => {
                observed.out_of_reach.insert(cluster, why(&error));
            }
            Err(error) => _ = observed.unread.insert(cluster, why(&error)),
        }
    }
    observed.sought = sought;
    // A misspelt cluster must not take every pod's role with it.
    if settings
        .eks_cluster()
        .is_some_and(|it| observed.unread.contains_key(it))
    {
        observed.former_cluster = observed.keep_still_named();
    }
    observed
}

/// For a role that is being deleted or narrowed, of whose plan only the removals are made.
pub async fn observe_removals(
    iam: &Client,
    role: &ParsedIamrole,
    own_role: Option<&Role>,
    settings: &Settings,
) -> (ObservedAssociations, AssociationPlan) {
    let mut observed = observe_associations(iam, role, own_role, settings).await;
    // Nothing here makes the associations that would take their place.
    observed.keep_still_named();
    let plan = observed.plan(&Owner::new(role, settings), "");
    (observed, plan)
}

impl ObservedAssociations {
    /// Leaves alone the associations in another cluster whose ServiceAccounts are still named, and
    /// gives that cluster.
    fn keep_still_named(&mut self) -> Option<String> {
        let Sought { wanted, unwanted } = &mut self.sought;
        let is_named = |key: &AssociationKey| {
            wanted
                .iter()
                .any(|it| it.service_account == key.service_account)
        };
        let kept: Vec<_> = unwanted.extract_if(.., is_named).collect();
        let mut clusters = kept.into_iter().map(|it| it.cluster);
        let cluster = clusters.next()?;
        self.out_of_reach.remove(&cluster);
        Some(cluster)
    }

    pub fn plan(&self, owner: &Owner, role_arn: &str) -> AssociationPlan {
        let is_own = |it: &Association| it.add_on.is_none() && owner.is_named_by(&it.tags);
        let mut plan = AssociationPlan::default();
        for key in self.sought.wanted.iter().filter(|it| self.was_read(it)) {
            match self.get(key) {
                None => plan
                    .grants
                    .push(AssociationChange::Create(key.clone(), owner.tags())),
                Some(held) if !is_own(held) => plan.conflicts.push(conflict(held, owner)),
                Some(held) if gives_only(held, role_arn) => {
                    plan.in_place.push(key.service_account.clone())
                }
                Some(held) => plan.grants.push(AssociationChange::Repair(held.clone())),
            }
        }
        let unwanted = self.sought.unwanted.iter().filter_map(|key| self.get(key));
        let own = unwanted.filter(|it| is_own(it)).cloned();
        plan.removals.extend(own.map(AssociationChange::Delete));
        plan
    }

    /// Why each cluster that may hold an unwanted association could not be read.
    pub fn removal_failures(&self) -> Vec<String> {
        let unwanted = &self.sought.unwanted;
        self.unread
            .iter()
            .filter(|(cluster, _)| unwanted.iter().any(|it| it.cluster == **cluster))
            .map(|(_, why)| why.clone())
            .collect()
    }

    pub fn get(&self, key: &AssociationKey) -> Option<&Association> {
        self.found.iter().find(|it| it.key == *key)
    }

    pub fn was_read(&self, key: &AssociationKey) -> bool {
        !self.unread.contains_key(&key.cluster) && !self.out_of_reach.contains_key(&key.cluster)
    }
}

fn gives_only(held: &Association, role_arn: &str) -> bool {
    held.role_arn == role_arn
        && held.has_session_tags
        && held.target_role_arn.is_none()
        && !held.has_policy
}

fn conflict(held: &Association, owner: &Owner) -> String {
    let way_out = match &held.add_on {
        Some(add_on) => format!("take it out of the add-on {add_on}"),
        None => format!(
            "have its owner delete it, or hand it over with the tags {}",
            owner.hand_over()
        ),
    };
    format!(
        "the ServiceAccount {:?} has the Pod Identity association {} with the role {}, which is not \
         this Iamrole's, so it is left alone; {way_out}",
        held.key.service_account,
        held.id,
        shortened(&held.role_arn, 640)
    )
}
