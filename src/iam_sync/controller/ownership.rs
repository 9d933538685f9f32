//! Decides which Iamrole owns an IAM role. The role's tags decide. The status can stand in for a
//! missing tag, but never overrules one.

use crate::{
    aws::iam::{Role, Tags, tag},
    iam_sync::{judge::RoleInNamespace, settings::Settings, tags},
    model::owner_tags::{
        IAM_MANAGER, LEGACY_CLUSTER, LEGACY_NAMESPACE, MANAGED_BY, OWNER_CLUSTER, OWNER_NAME,
        OWNER_NAMESPACE,
    },
    role::iamrole::parsed::ParsedIamrole,
};

/// An Iamrole as tags name it. There is no UID, so that a restored object finds its role.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Owner {
    cluster: Option<String>,
    legacy_cluster: Option<String>,
    pub namespace: String,
    name: String,
}

impl Owner {
    pub fn new(role: &ParsedIamrole, settings: &Settings) -> Self {
        Self {
            cluster: settings.cluster().map(str::to_owned),
            legacy_cluster: settings.legacy_cluster().map(str::to_owned),
            namespace: role.key.namespace.clone(),
            name: role.key.name.clone(),
        }
    }

    pub fn tags(&self) -> Tags {
        [
            (MANAGED_BY, Some(IAM_MANAGER)),
            (LEGACY_NAMESPACE, Some(&*self.namespace)),
            (LEGACY_CLUSTER, self.legacy_cluster.as_deref()),
            (OWNER_CLUSTER, self.cluster.as_deref()),
            (OWNER_NAMESPACE, Some(&*self.namespace)),
            (OWNER_NAME, Some(&*self.name)),
        ]
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned())))
        .collect()
    }

    /// For an association, which is never adopted. EKS minds the case of a tag's key.
    pub fn is_named_by(&self, tags: &Tags) -> bool {
        tags.get(OWNER_CLUSTER) == self.cluster.as_ref()
            && tags.get(OWNER_NAMESPACE) == Some(&self.namespace)
            && tags.get(OWNER_NAME) == Some(&self.name)
    }

    /// The tags with which someone else hands over what is theirs.
    pub fn hand_over(&self) -> String {
        let tags = self.tags().into_iter();
        Vec::from_iter(tags.map(|(key, value)| format!("{key}={value}"))).join(" ")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ownership {
    Own,
    /// iam-manager made it for this Iamrole.
    Adoptable,
    /// With the reason and the way out.
    Foreign(String),
}

/// Why an IAM role is not the Iamrole's. Each message follows the role's name.
#[derive(Debug, thiserror::Error)]
enum NotOwned {
    #[error("belongs to another cluster")]
    OtherCluster,
    #[error("belongs to another Iamrole")]
    OtherIamrole,
    #[error("was made by neither Portreeve nor iam-manager")]
    Unmanaged,
    #[error("belongs to another namespace")]
    OtherNamespace,
    #[error("has no Namespace tag to say whose it is")]
    NoNamespaceTag,
    #[error("differs from this one's name only in case")]
    NameDiffersInCase,
    #[error("belongs to the Iamrole {0:?}")]
    ClaimedBy(String),
}

pub fn ownership(found: &Role, subject: RoleInNamespace, settings: &Settings) -> Ownership {
    let has = |key| tag(&found.settings.tags, key).is_some();
    let verdict = if [OWNER_CLUSTER, OWNER_NAMESPACE, OWNER_NAME]
        .into_iter()
        .any(has)
    {
        by_own_tags(found, subject.role, settings).map(|()| Ownership::Own)
    } else {
        by_legacy_tags(found, subject, settings).map(|()| Ownership::Adoptable)
    };
    verdict.unwrap_or_else(|whose| {
        Ownership::Foreign(format!(
            "the IAM role {} {whose}, so it is left alone; give the Iamrole another name, or have \
             the role's owner hand it over with the tags {}",
            found.name,
            Owner::new(subject.role, settings).hand_over()
        ))
    })
}

pub fn may_delete(found: &Role, subject: RoleInNamespace, settings: &Settings) -> bool {
    match ownership(found, subject, settings) {
        Ownership::Own => true,
        // An object that was never synced may have the role's name by coincidence.
        Ownership::Adoptable => subject.role.recorded.name.is_some(),
        Ownership::Foreign(_) => false,
    }
}

fn by_own_tags(found: &Role, role: &ParsedIamrole, settings: &Settings) -> Result<(), NotOwned> {
    // A missing tag is accepted if the status records this role's unique ID.
    let fits = |key, expected: Option<&str>| match tag(&found.settings.tags, key) {
        None => expected.is_none() || has_recorded(role, found),
        held => held == expected,
    };
    if !fits(OWNER_CLUSTER, settings.cluster()) {
        return Err(NotOwned::OtherCluster);
    }
    if fits(OWNER_NAMESPACE, Some(&role.key.namespace)) && fits(OWNER_NAME, Some(&role.key.name)) {
        Ok(())
    } else {
        Err(NotOwned::OtherIamrole)
    }
}

fn by_legacy_tags(
    found: &Role,
    subject: RoleInNamespace,
    settings: &Settings,
) -> Result<(), NotOwned> {
    let (role, held) = (subject.role, |key| tag(&found.settings.tags, key));
    if held(MANAGED_BY) != Some(IAM_MANAGER) {
        return Err(NotOwned::Unmanaged);
    }
    match held(LEGACY_NAMESPACE) {
        Some(namespace) if namespace != role.key.namespace => {
            return Err(NotOwned::OtherNamespace);
        }
        None if !has_recorded(role, found) => {
            return Err(NotOwned::NoNamespaceTag);
        }
        _ => {}
    }
    if let Some(cluster) = held(LEGACY_CLUSTER)
        && ![settings.cluster(), settings.legacy_cluster()].contains(&Some(cluster))
    {
        // With no name of its own, iam-manager wrote the team's tag. A team may type any
        // cluster's name there, so only the recorded ID makes that believable.
        let is_teams =
            settings.legacy_cluster().is_none() && tags::asks_for(role, LEGACY_CLUSTER, cluster);
        if !(is_teams && has_recorded(role, found)) {
            return Err(NotOwned::OtherCluster);
        }
    }
    // IAM finds a role whatever the case of its name, but iam-manager made it as spelt.
    let claims = |who: &ParsedIamrole| {
        settings
            .name_of(who, subject.namespace.privileged)
            .is_ok_and(|name| name == found.name)
    };
    if !claims(role) {
        return Err(NotOwned::NameDiffersInCase);
    }
    let rank = |who| (!has_recorded(who, found), ParsedIamrole::seniority(who));
    match subject
        .neighbours()
        .find(|other| rank(*other) < rank(role) && claims(other))
    {
        Some(rival) => Err(NotOwned::ClaimedBy(rival.key.name.clone())),
        None => Ok(()),
    }
}

fn has_recorded(role: &ParsedIamrole, found: &Role) -> bool {
    role.recorded.id.as_ref() == Some(&found.id)
}
