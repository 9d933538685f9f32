//! The account's roles that are tagged as this cluster's. Only names and owners are kept, and
//! the names of the rest.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Serialize;

use crate::{
    aws::iam::{Client, Error, Tags, tag},
    iam_sync::judge::Rules,
    model::{
        Key,
        owner_tags::{
            IAM_MANAGER, LEGACY_CLUSTER, LEGACY_NAMESPACE, MANAGED_BY, OWNER_CLUSTER, OWNER_NAME,
            OWNER_NAMESPACE,
        },
    },
    role::iamrole::parsed::ParsedIamrole,
};

pub const LISTING: &str = "GetAccountAuthorizationDetails";
pub const WITHOUT_LISTING: &str = "a restored Iamrole finds its role only by its status or the \
    present name pattern, and roles that have no Iamrole go unreported";

/// Each role's owner, by the role's name. iam-manager's tags name only a namespace, so the owner
/// of a role that is not adopted yet has an empty name.
#[derive(Debug, Default)]
pub struct OwnedRoles {
    owners: BTreeMap<String, Key>,
    others: BTreeSet<String>,
}

/// A role of this cluster that no Iamrole keeps.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Orphan {
    pub role_name: String,
    pub namespace: String,
    /// The Iamrole that its tags name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub reason: String,
}

impl OwnedRoles {
    pub async fn read(iam: &Client, cluster: &str) -> Result<Self, Error> {
        let mut roles = Self::default();
        let note = |name: String, tags: &Tags| match owner(tags, cluster) {
            Some(owner) => roles.set(&name, Some(owner)),
            None => _ = roles.add_other(&name),
        };
        iam.each_role(note).await?;
        Ok(roles)
    }

    /// False if the role was known already.
    pub fn add_other(&mut self, role: &str) -> bool {
        !self.owners.contains_key(role) && self.others.insert(role.to_owned())
    }

    /// Tells the rules of the roles that have a namespace's own names and are not its own.
    pub fn add_foreign(&self, rules: &mut Rules) {
        let Some(own) = rules.settings.pattern().own_names() else {
            return;
        };
        let owned = self
            .owners
            .iter()
            .map(|(name, it)| (name, Some(&*it.namespace)));
        for (name, owner) in owned.chain(self.others.iter().map(|name| (name, None))) {
            own.note(name, owner, Arc::make_mut(&mut rules.foreign_roles));
        }
    }

    /// `None` for a role that has gone.
    pub fn set(&mut self, role: &str, owner: Option<Key>) {
        self.others.remove(role);
        match owner {
            Some(owner) => self.owners.insert(role.to_owned(), owner),
            None => self.owners.remove(role),
        };
    }

    /// The names of the roles whose tags name this Iamrole.
    pub fn tagged_for(&self, iamrole: &Key) -> Vec<String> {
        let owned = self.owners.iter().filter(|(_, owner)| *owner == iamrole);
        owned.map(|(name, _)| name.clone()).collect()
    }

    /// `iamroles` are all that may hold a role, each with the name that it has or would get.
    pub fn orphans<'a>(
        &self,
        iamroles: impl Iterator<Item = (&'a ParsedIamrole, Option<String>)>,
    ) -> Vec<Orphan> {
        let (mut recorded, mut claimed) = (BTreeMap::new(), BTreeSet::new());
        for (iamrole, name) in iamroles {
            recorded.insert(&iamrole.key, iamrole.recorded.name.as_ref());
            claimed.extend(name.map(|name| Key::new(&iamrole.key.namespace, name)));
        }
        let orphan = |(role, owner): (&String, &Key)| {
            let reason = match recorded.get(owner) {
                Some(Some(kept)) if !kept.eq_ignore_ascii_case(role) => {
                    format!("the Iamrole {owner} keeps the role {kept} instead")
                }
                Some(_) => return None,
                None if !owner.name.is_empty() => format!("there is no Iamrole {owner}"),
                None if claimed.contains(&Key::new(&owner.namespace, role)) => return None,
                None => format!(
                    "iam-manager made it, and no Iamrole in the namespace {} has its name",
                    owner.namespace
                ),
            };
            Some(Orphan {
                role_name: role.clone(),
                namespace: owner.namespace.clone(),
                name: Some(owner.name.clone()).filter(|name| !name.is_empty()),
                reason,
            })
        };
        self.owners.iter().filter_map(orphan).collect()
    }
}

fn owner(tags: &Tags, cluster: &str) -> Option<Key> {
    let held = |key| tag(tags, key);
    if let Some(tagged) = held(OWNER_CLUSTER) {
        let owner = Key::new(held(OWNER_NAMESPACE)?, held(OWNER_NAME)?);
        return (tagged == cluster).then_some(owner);
    }
    let is_iam_managers = held(MANAGED_BY)? == IAM_MANAGER && held(LEGACY_CLUSTER)? == cluster;
    is_iam_managers.then_some(Key::new(held(LEGACY_NAMESPACE)?, ""))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::iam_sync::fixtures::role;

    #[test]
    fn a_role_is_an_orphan_unless_an_iamrole_keeps_it_or_is_about_to() {
        let own = |name| format!("p/cluster=demo p/namespace=shop p/name={name}");
        let legacy = |cluster| format!("managedBy=iam-manager Namespace=shop Cluster={cluster}");
        let mut owned = OwnedRoles::default();
        for (name, tags) in [
            ("kept", own("api")),
            ("second", own("api")),
            ("left", own("gone")),
            ("restored", own("web")),
            ("adoptable", legacy("demo")),
            ("leaked", legacy("demo")),
            ("far", legacy("other")),
            ("further", own("gone").replace("demo", "other")),
            ("terraform", "team=shop".into()),
        ] {
            let tags = tags.split(' ').filter_map(|tag| tag.split_once('='));
            let tags = tags.map(|(key, value)| (key.replace("p/", "portreeve.dev/"), value.into()));
            owned.set(name, owner(&tags.collect(), "demo"));
        }
        let (mut api, web, old) = (
            role("shop", "api"),
            role("shop", "web"),
            role("shop", "old"),
        );
        api.recorded.name = Some("kept".into());
        let iamroles = [(&api, "kept"), (&web, "new"), (&old, "adoptable")];
        let orphans = owned.orphans(
            iamroles
                .into_iter()
                .map(|(it, name)| (it, Some(name.into()))),
        );
        let names: Vec<_> = orphans.iter().map(|it| &*it.role_name).collect();
        assert_eq!(names, ["leaked", "left", "second"]);
        assert_eq!(owned.tagged_for(&api.key), ["kept", "second"]);
    }
}
