//! Whose role it is. Only its tags can say; a status may fill a gap, never overrule them.

use crate::{
    aws::iam::{Role, Tags, tag},
    iam_sync::{
        judge::RoleInNamespace,
        settings::Settings,
        tags::{self},
    },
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
    namespace: String,
    name: String,
}

impl Owner {
    pub fn of(role: &ParsedIamrole, settings: &Settings) -> Self {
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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ownership {
    Own,
    /// iam-manager made it for this Iamrole.
    Adoptable,
    /// With the reason and the way out.
    Foreign(String),
}

pub fn ownership(found: &Role, case: RoleInNamespace, settings: &Settings) -> Ownership {
    let has = |key| tag(&found.settings.tags, key).is_some();
    let verdict = match [OWNER_CLUSTER, OWNER_NAMESPACE, OWNER_NAME]
        .into_iter()
        .any(has)
    {
        true => by_own_tags(found, case.role, settings).map(|()| Ownership::Own),
        false => by_legacy_tags(found, case, settings).map(|()| Ownership::Adoptable),
    };
    verdict.unwrap_or_else(|whose| {
        let hand_over = Owner::of(case.role, settings).tags().into_iter();
        let hand_over: Vec<_> = hand_over
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        Ownership::Foreign(format!(
            "the IAM role {} {whose}, so it is left alone; give the Iamrole another name, or have \
             the role's owner hand it over with the tags {}",
            found.name,
            hand_over.join(" ")
        ))
    })
}

pub fn may_delete(found: &Role, case: RoleInNamespace, settings: &Settings) -> bool {
    match ownership(found, case, settings) {
        Ownership::Own => true,
        // An object that was never synced has only happened on the name.
        Ownership::Adoptable => case.role.recorded.name.is_some(),
        Ownership::Foreign(_) => false,
    }
}

fn by_own_tags(found: &Role, role: &ParsedIamrole, settings: &Settings) -> Result<(), String> {
    // A tag that is missing is made up for by having recorded this very role.
    let fits = |key, expected: Option<&str>| match tag(&found.settings.tags, key) {
        None => expected.is_none() || has_recorded(role, found),
        held => held == expected,
    };
    if !fits(OWNER_CLUSTER, settings.cluster()) {
        return Err("belongs to another cluster".into());
    }
    match fits(OWNER_NAMESPACE, Some(&role.key.namespace)) && fits(OWNER_NAME, Some(&role.key.name))
    {
        true => Ok(()),
        false => Err("belongs to another Iamrole".into()),
    }
}

fn by_legacy_tags(found: &Role, case: RoleInNamespace, settings: &Settings) -> Result<(), String> {
    let (role, held) = (case.role, |key| tag(&found.settings.tags, key));
    if held(MANAGED_BY) != Some(IAM_MANAGER) {
        return Err("was made by neither Portreeve nor iam-manager".into());
    }
    match held(LEGACY_NAMESPACE) {
        Some(namespace) if namespace != role.key.namespace => {
            return Err("belongs to another namespace".into());
        }
        None if !has_recorded(role, found) => {
            return Err("has no Namespace tag to say whose it is".into());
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
            return Err("belongs to another cluster".into());
        }
    }
    // IAM finds a role whatever the case of its name, but iam-manager made it as spelt.
    let claims = |who: &ParsedIamrole| {
        settings
            .name_of(who, case.namespace.privileged)
            .is_ok_and(|name| name == found.name)
    };
    if !claims(role) {
        return Err("differs from this one's name only in case".into());
    }
    let rank = |who| (!has_recorded(who, found), ParsedIamrole::seniority(who));
    match case
        .neighbours()
        .find(|other| rank(*other) < rank(role) && claims(other))
    {
        Some(rival) => Err(format!("belongs to the Iamrole {:?}", rival.key.name)),
        None => Ok(()),
    }
}

fn has_recorded(role: &ParsedIamrole, found: &Role) -> bool {
    role.recorded.id.as_ref() == Some(&found.id)
}
