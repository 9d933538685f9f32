//! Which IAM roles there are, and which pods get them.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use rayon::prelude::*;
use serde::Serialize;
use serde_json::Value;

use super::{
    capability::{self, Capability},
    workload::PodPrivileges,
};
use crate::{
    iam_sync,
    inventory::Inventory,
    model::{ClusterIdentity, GroupKind, Key, annotation, arn::Arn, text_at},
    policy::Policy,
    role::{iamrole, iamrole::conversion},
};

const ROLE_ARN: &str = "eks.amazonaws.com/role-arn";

#[derive(Default, Serialize)]
pub struct Role {
    /// In IAM, or the Iamrole's own where that is not known.
    pub name: String,
    pub arn: Option<String>,
    /// `NAMESPACE/NAME`. Without one, nothing is known of the policy.
    pub iamrole: Option<String>,
    /// Why AWS may hold something other than what is shown.
    pub caveat: Option<String>,
    pub services: Vec<String>,
    /// The worst first.
    #[serde(rename = "powers")]
    pub capabilities: Vec<Capability>,
    #[serde(skip)]
    pub(super) policy: Option<Policy>,
}

#[derive(Default)]
pub(super) struct Roles {
    pub declared: Vec<Arc<Role>>,
    /// In lower case, since IAM ignores it.
    by_name: HashMap<String, Vec<Arc<Role>>>,
    /// The roles that trust each ServiceAccount by name.
    trusting: HashMap<Key, Vec<Arc<Role>>>,
    /// The ARN in each ServiceAccount's annotation.
    annotated: HashMap<Key, String>,
}

impl Roles {
    pub fn new(inventory: &Inventory, identity: ClusterIdentity) -> Self {
        let iam = iam_sync::InventoryJudge::new(inventory, identity);
        let iamroles: Vec<_> = inventory.of_kind(iamrole::KIND).collect();
        let described = iamroles.par_iter().filter_map(|object| {
            let described = iam.describe(object)?;
            let namespace = &described.key.namespace;
            let accounts = described.service_accounts.iter();
            let accounts: Vec<_> = accounts.map(|name| Key::new(namespace, name)).collect();
            Some((Arc::new(Role::declared(described, object)), accounts))
        });

        let mut roles = Self::default();
        for (role, accounts) in described.collect::<Vec<_>>() {
            for account in accounts {
                roles
                    .trusting
                    .entry(account)
                    .or_default()
                    .push(role.clone());
            }
            let namesakes = roles.by_name.entry(role.name.to_lowercase());
            namesakes.or_default().push(role.clone());
            roles.declared.push(role);
        }
        for object in inventory.of_kind(GroupKind::new("", "ServiceAccount")) {
            if let Some(arn) = annotation(object, ROLE_ARN) {
                let [namespace, name] =
                    ["metadata.namespace", "metadata.name"].map(|at| text_at(object, at));
                roles
                    .annotated
                    .insert(Key::new(namespace, name), arn.into());
            }
        }
        roles
    }

    /// A pod can assume any role that trusts its ServiceAccount, whichever the annotation names.
    pub fn held_by(&self, namespace: &str, pod: &PodPrivileges) -> Vec<Arc<Role>> {
        let account = Key::new(namespace, &pod.service_account);
        let mut held = self.trusting.get(&account).cloned().unwrap_or_default();
        let references = self.annotated.get(&account).into_iter();
        for role in references
            .chain(&pod.annotated_role)
            .flat_map(|it| self.named_by(it))
        {
            if !held.iter().any(|other| Arc::ptr_eq(other, &role)) {
                held.push(role);
            }
        }
        held
    }

    /// The reference is an ARN or, for kube2iam, a bare name.
    fn named_by(&self, reference: &str) -> Vec<Arc<Role>> {
        let name = reference.rsplit('/').next().unwrap_or(reference);
        let arn = reference.starts_with("arn:").then_some(reference);
        let same_account = |role: &&Arc<Role>| match (&role.arn, arn) {
            (Some(own), Some(arn)) => account_of(own) == account_of(arn),
            _ => true,
        };
        let namesakes = self.by_name.get(&name.to_lowercase()).into_iter().flatten();
        let found: Vec<_> = namesakes.filter(same_account).cloned().collect();
        if !found.is_empty() {
            return found;
        }
        vec![Arc::new(Role {
            name: name.to_owned(),
            arn: arn.map(str::to_owned),
            ..Role::default()
        })]
    }
}

impl Role {
    fn declared(described: iam_sync::RoleSummary, object: &Value) -> Self {
        let policy = described.policy;
        let caveat = match (&policy, described.state.as_deref()) {
            (None, _) => Some("its policy does not parse".into()),
            (_, None | Some("Ready")) => None,
            (_, Some(state)) => Some(format!(
                "{state}, so AWS may hold an older policy or no role"
            )),
        };
        let stored = conversion::convert(object.clone(), &format!("{}/v1alpha1", iam_sync::GROUP));
        let capabilities = (policy.iter().zip(&stored))
            .flat_map(|(policy, stored)| capability::find(policy, stored));
        Self {
            name: (described.role_name).unwrap_or_else(|| described.key.to_string()),
            arn: described.arn,
            iamrole: Some(described.key.to_string()),
            caveat,
            services: policy.iter().flat_map(Policy::service_names).collect(),
            capabilities: capabilities.collect(),
            policy,
        }
    }
}

/// A line for each of these roles that nothing can be said of.
pub(super) fn unseen<'a>(roles: impl Iterator<Item = &'a Arc<Role>>) -> BTreeSet<String> {
    let unread = roles.filter(|role| role.policy.is_none());
    let lines = unread.map(|role| match &role.iamrole {
        Some(iamrole) => format!("The policy of Iamrole {iamrole} does not parse."),
        None => format!(
            "No Iamrole was seen for the role {}, so its policy is unknown.",
            role.arn.as_ref().unwrap_or(&role.name)
        ),
    });
    lines.collect()
}

fn account_of(arn: &str) -> Option<&str> {
    Arn::parse(arn).map(|arn| arn.account)
}
