//! The rights in a Role or ClusterRole that lead to another identity, matched as the API server does.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::model::{RBAC, texts_at};

const WRITE: &str = "create update patch";
const CHANGE: &str = "update patch";

/// The group and the resource of the built-in kinds that make pods.
const CONTROLLERS: [(&str, &str); 3] = [
    ("", "replicationcontrollers"),
    ("apps", "deployments statefulsets daemonsets replicasets"),
    ("batch", "jobs cronjobs"),
];

/// Well-known custom kinds that make pods. They count where a rule names their group.
const CUSTOM_CONTROLLERS: [(&str, &str); 3] = [
    ("apps.openshift.io", "deploymentconfigs"),
    ("argoproj.io", "rollouts"),
    ("serving.knative.dev", "services configurations"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    Everything,
    /// Its names, such as `deployments/api`, are those of controllers that may be changed.
    RunPods,
    /// Server-side apply makes a pod or a controller for whoever may create and patch its name.
    /// The names of these two are as those of `RunPods`.
    CreateByApply,
    Patch,
    MintTokens,
    EnterPods,
    CreateAccounts,
    ImpersonateAccounts,
    ImpersonateUsers,
    ImpersonateGroups,
    /// A group can be impersonated only together with some user or ServiceAccount.
    ImpersonateSomeone,
    CreateSecrets,
    ReadSecrets,
    WriteBindings,
    WriteClusterBindings,
    BindRoles,
    BindClusterRoles,
    CreateRoles,
    ChangeRoles,
    EscalateRoles,
    CreateClusterRoles,
    ChangeClusterRoles,
    EscalateClusterRoles,
    ProxyNodes,
    WriteWebhooks,
    ApproveCertificates,
    ApproveForSigners,
    WriteConfigMaps,
}

/// Each right with verbs, a group and resources. Any one verb on any one resource gives it.
#[rustfmt::skip]
const RIGHTS: &[(Right, &str, &str, &str)] = &[
    (Right::Everything, "*", "*", "*"),
    (Right::RunPods, "create", "", "pods"),
    (Right::CreateByApply, "create", "", "pods"),
    (Right::Patch, "patch", "", "pods"),
    (Right::MintTokens, "create", "", "serviceaccounts/token"),
    // A WebSocket is opened with `get`.
    (Right::EnterPods, "create get", "", "pods/exec pods/attach"),
    (Right::EnterPods, CHANGE, "", "pods pods/ephemeralcontainers"),
    (Right::CreateAccounts, "create", "", "serviceaccounts"),
    (Right::ImpersonateAccounts, "impersonate", "", "serviceaccounts"),
    (Right::ImpersonateUsers, "impersonate", "", "users"),
    (Right::ImpersonateGroups, "impersonate", "", "groups"),
    (Right::ImpersonateSomeone, "impersonate", "", "serviceaccounts users"),
    (Right::CreateSecrets, "create", "", "secrets"),
    (Right::ReadSecrets, "get list watch", "", "secrets"),
    (Right::WriteBindings, WRITE, RBAC, "rolebindings"),
    (Right::WriteClusterBindings, WRITE, RBAC, "clusterrolebindings"),
    (Right::BindRoles, "bind", RBAC, "roles"),
    (Right::BindClusterRoles, "bind", RBAC, "clusterroles"),
    (Right::CreateRoles, "create", RBAC, "roles"),
    (Right::ChangeRoles, CHANGE, RBAC, "roles"),
    (Right::EscalateRoles, "escalate", RBAC, "roles"),
    (Right::CreateClusterRoles, "create", RBAC, "clusterroles"),
    (Right::ChangeClusterRoles, CHANGE, RBAC, "clusterroles"),
    (Right::EscalateClusterRoles, "escalate", RBAC, "clusterroles"),
    (Right::ProxyNodes, "create get", "", "nodes/proxy"),
    (Right::WriteWebhooks, WRITE, "admissionregistration.k8s.io", "mutatingwebhookconfigurations"),
    (Right::ApproveCertificates, CHANGE, "certificates.k8s.io", "certificatesigningrequests/approval"),
    (Right::ApproveForSigners, "approve", "certificates.k8s.io", "signers"),
    (Right::WriteConfigMaps, CHANGE, "", "configmaps"),
];

/// Rights that give something together, though they may come from several bindings.
#[rustfmt::skip]
pub const COMBINATIONS: &[&[Right]] = &[
    &[Right::CreateAccounts, Right::RunPods],
    &[Right::CreateAccounts, Right::MintTokens],
    &[Right::CreateByApply, Right::Patch],
    &[Right::CreateSecrets, Right::ReadSecrets],
    &[Right::WriteBindings, Right::BindRoles],
    &[Right::WriteBindings, Right::BindClusterRoles],
    &[Right::WriteClusterBindings, Right::BindClusterRoles],
    &[Right::EscalateRoles, Right::ChangeRoles],
    &[Right::EscalateRoles, Right::CreateRoles, Right::WriteBindings, Right::BindRoles],
    &[Right::EscalateClusterRoles, Right::ChangeClusterRoles],
    &[Right::EscalateClusterRoles, Right::CreateClusterRoles, Right::WriteClusterBindings, Right::BindClusterRoles],
    &[Right::ApproveCertificates, Right::ApproveForSigners],
    &[Right::ImpersonateGroups, Right::ImpersonateSomeone],
];

/// Rights on objects outside any namespace, which a RoleBinding cannot give.
pub const CLUSTER_WIDE: &[Right] = &[
    Right::Everything,
    Right::ImpersonateUsers,
    Right::ImpersonateGroups,
    Right::WriteClusterBindings,
    Right::CreateClusterRoles,
    Right::ChangeClusterRoles,
    Right::ProxyNodes,
    Right::WriteWebhooks,
    Right::ApproveCertificates,
];

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rights {
    /// A bit for each right that holds on objects of any name.
    unnamed: u32,
    named: BTreeMap<Right, BTreeSet<String>>,
}

impl Rights {
    /// `custom` has the group and the resource of each other kind that is known to make pods.
    pub fn of_rule(rule: &Value, custom: &[(String, String)]) -> Self {
        let [verbs, groups, resources, names] =
            ["verbs", "apiGroups", "resources", "resourceNames"]
                .map(|field| texts_at(rule, field).collect::<Vec<_>>());
        let lists = |list: &[&str], wanted: &str| list.iter().any(|it| *it == "*" || *it == wanted);
        let lists_resource = |wanted: &str| {
            let subresource = wanted.split_once('/').map(|(_, it)| it);
            lists(&resources, wanted)
                || subresource.is_some_and(|wanted| {
                    (resources.iter()).any(|it| it.strip_prefix("*/") == Some(wanted))
                })
        };
        let custom = custom.iter().map(|(group, plural)| (&**group, &**plural));
        let named_groups = CUSTOM_CONTROLLERS
            .into_iter()
            .filter(|it| groups.contains(&it.0));
        let controllers = CONTROLLERS.into_iter().chain(named_groups).chain(custom);
        let controllers = controllers.flat_map(|(group, resources)| {
            let rights = [
                (Right::RunPods, WRITE),
                (Right::CreateByApply, "create"),
                (Right::Patch, "patch"),
            ];
            rights.map(|(right, verbs)| (right, verbs, group, resources))
        });

        let mut rights = Self::default();
        for (right, its_verbs, group, its_resources) in RIGHTS.iter().copied().chain(controllers) {
            // A request to create an object has no name, unless it is for a subresource.
            let has_name = right == Right::CreateByApply || its_resources.contains('/');
            let is_usable = |verb: &&str| names.is_empty() || *verb != "create" || has_name;
            let mut usable = its_verbs.split(' ').filter(is_usable);
            if !lists(&groups, group) || !usable.any(|verb| lists(&verbs, verb)) {
                continue;
            }
            for resource in its_resources.split(' ').filter(|it| lists_resource(it)) {
                if names.is_empty() {
                    rights.unnamed |= bit(right);
                    continue;
                }
                let name = |name: &&str| match right {
                    Right::RunPods | Right::CreateByApply | Right::Patch => {
                        format!("{resource}/{name}")
                    }
                    _ => name.to_string(),
                };
                rights
                    .named
                    .entry(right)
                    .or_default()
                    .extend(names.iter().map(name));
            }
        }
        rights
    }

    pub fn only(&self, rights: &[Right]) -> Self {
        let named = self
            .named
            .iter()
            .filter(|(right, _)| rights.contains(right));
        Self {
            unnamed: self.unnamed & Self::of(rights).unnamed,
            named: named
                .map(|(right, names)| (*right, names.clone()))
                .collect(),
        }
    }

    pub fn of(rights: &[Right]) -> Self {
        Self {
            unnamed: rights.iter().fold(0, |all, right| all | bit(*right)),
            named: BTreeMap::new(),
        }
    }

    /// Returns whether anything was new.
    pub fn add(&mut self, other: &Self) -> bool {
        let mut is_new = other.unnamed & !self.unnamed != 0;
        self.unnamed |= other.unnamed;
        for (right, names) in &other.named {
            let known = self.named.entry(*right).or_default();
            for name in names {
                is_new |= known.insert(name.clone());
            }
        }
        is_new
    }

    /// Keeps what a RoleBinding can give.
    pub fn keep_namespaced(&mut self) {
        let mut cluster_wide = Self::of(CLUSTER_WIDE);
        if !self.has_some(Right::ImpersonateAccounts) {
            cluster_wide.unnamed |= bit(Right::ImpersonateSomeone);
        }
        self.unnamed &= !cluster_wide.unnamed;
        self.named.retain(|right, _| !cluster_wide.has(*right));
    }

    pub fn is_empty(&self) -> bool {
        self.unnamed == 0 && self.named.is_empty()
    }

    /// On objects of any name.
    pub fn has(&self, right: Right) -> bool {
        self.unnamed & bit(right) != 0
    }

    /// On any object at all.
    pub fn has_some(&self, right: Right) -> bool {
        self.has(right) || self.named.contains_key(&right)
    }

    pub fn has_on(&self, right: Right, name: &str) -> bool {
        self.has(right) || self.named.get(&right).is_some_and(|it| it.contains(name))
    }

    /// Whether `resourceNames` limits one of the two to an object on which the other holds too.
    pub fn meet_on_a_name(&self, first: Right, second: Right) -> bool {
        self.names(first).any(|name| self.has_on(second, name))
            || self.names(second).any(|name| self.has_on(first, name))
    }

    /// The names to which it is limited. There are none if it is not limited.
    pub fn names(&self, right: Right) -> impl Iterator<Item = &str> {
        let names = self.named.get(&right).filter(|_| !self.has(right));
        names.into_iter().flatten().map(String::as_str)
    }
}

fn bit(right: Right) -> u32 {
    1 << right as u32
}
