//! The IAM role that an Iamrole asks for, as `explain` and `who-can` read it.

use serde_json::Value;

use super::{InventoryJudge, inventory_judge::parse_iamrole, tags, trust};
use crate::{
    model::{ClusterIdentity, FieldPath, Key},
    policy::{Kind, Policy},
    role::{Part, Role},
};

pub struct RoleSummary {
    pub key: Key,
    /// Known once the role has been synced.
    pub arn: Option<String>,
    pub state: Option<String>,
    /// With the platform's default trust policy if it has none of its own.
    pub role: Role,
    /// They are trusted beside the trust policy's statements.
    pub service_accounts: Vec<String>,
}

impl InventoryJudge<'_> {
    /// The identity that was given, with what the settings add to it.
    pub fn identity(&self) -> ClusterIdentity {
        self.rules.settings.resolved_identity()
    }

    /// `None` for anything but an Iamrole.
    pub fn describe(&self, object: &Value) -> Option<RoleSummary> {
        let (iamrole, settings) = (parse_iamrole(object)?, &self.rules.settings);
        let namespace = self.namespaces.get(&iamrole.key.namespace);
        let name = settings.name_of(&iamrole, namespace.is_some_and(|it| it.privileged));
        let tag_keys = tags::team_tags(&iamrole).0.into_keys().collect();
        let parse = |document: &Value, kind, at: &FieldPath| Policy::parse(document, kind, at).ok();
        let mut role = iamrole.to_role(name.ok(), tag_keys, parse);
        if role.trust.is_none() {
            let default = trust::own_or_default(None, &iamrole.key.namespace, settings);
            role.trust = default.transpose().map(|document| {
                let path = FieldPath::of("roles.defaultTrustPolicy");
                let value = document.ok().and_then(|it| parse(&it, Kind::Trust, &path));
                Part { path, value }
            });
        }
        let service_accounts = iamrole.service_accounts().into_iter();
        Some(RoleSummary {
            role,
            service_accounts: service_accounts.map(str::to_owned).collect(),
            arn: iamrole.recorded.arn,
            key: iamrole.key,
            state: iamrole.recorded.state,
        })
    }
}
