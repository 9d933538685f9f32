//! The cluster's ServiceAccounts, with the names that are trusted or bound and do not exist yet.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    graph::{Edge, Graph, Label, Node},
    role::RoleId,
    workload::Workload,
};
use crate::{
    inventory::Inventory,
    model::{GroupKind, Key, annotation, text_at},
    policy::Truth,
};

/// Begins a ServiceAccount's user name, and its tokens' subject.
pub const USER_PREFIX: &str = "system:serviceaccount:";
const ROLE_ARN: &str = "eks.amazonaws.com/role-arn";

/// Each of its nodes leads to the next.
pub struct Account {
    /// Whoever has a pod that runs as it.
    pub pod: Node,
    /// Whoever has a token of it, for any audience.
    pub token: Node,
    /// Whoever has its rights in Kubernetes.
    pub rights: Node,
    pub exists: Truth,
    pub has_workload: bool,
    /// The role that its annotation asks for. That grants nothing.
    pub annotated_arn: Option<String>,
    /// Positions in `Accounts::role_lists`.
    pub role_lists: Vec<usize>,
}

pub struct Accounts {
    by_key: BTreeMap<Key, Account>,
    /// Roles that some ServiceAccounts get in one step, in order.
    pub role_lists: Vec<Vec<RoleId>>,
    /// Those in which any ServiceAccount was seen or is used.
    pub namespaces: BTreeSet<String>,
    /// Those whose `default` was seen. Only a full list of a namespace has it.
    listed: BTreeSet<String>,
    /// The inventory is such a list of the whole cluster, and so has every namespace.
    is_cluster_listed: bool,
}

impl Accounts {
    pub fn new(inventory: &Inventory, workloads: &[Workload], graph: &mut Graph) -> Self {
        let mut accounts = Self {
            by_key: BTreeMap::new(),
            role_lists: Vec::new(),
            namespaces: inventory.namespaces().keys().cloned().collect(),
            listed: BTreeSet::new(),
            is_cluster_listed: false,
        };
        for object in inventory.stored(GroupKind::new("", "ServiceAccount")) {
            let object = &*object.value();
            let [namespace, name] =
                ["metadata.namespace", "metadata.name"].map(|at| text_at(object, at));
            if name == "default" {
                accounts.listed.insert(namespace.to_owned());
            }
            let account = accounts.add_existing(Key::new(namespace, name), graph);
            account.annotated_arn = annotation(object, ROLE_ARN).map(str::to_owned);
        }
        for workload in workloads {
            let key = workload.subject.account();
            accounts.add_existing(key, graph).has_workload = true;
        }
        let mut given = inventory.namespaces().keys();
        accounts.is_cluster_listed =
            given.len() > 1 && given.all(|it| accounts.listed.contains(it));
        for namespace in accounts.namespaces.clone() {
            accounts.add_existing(Key::new(namespace, "default"), graph);
        }
        accounts
    }

    pub fn add_existing(&mut self, key: Key, graph: &mut Graph) -> &mut Account {
        if !self.namespaces.contains(&key.namespace) {
            self.namespaces.insert(key.namespace.clone());
        }
        let account = self.add(key, graph);
        account.exists = Truth::Yes;
        account
    }

    /// The ServiceAccount of that name, whether or not it exists.
    pub fn add(&mut self, key: Key, graph: &mut Graph) -> &mut Account {
        let is_absent = self.listed.contains(&key.namespace)
            || (self.is_cluster_listed && !self.namespaces.contains(&key.namespace));
        self.by_key.entry(key).or_insert_with_key(|key| {
            let label = Label::Name(key.to_string().into());
            let [pod, token, rights] = [(); 3].map(|()| graph.add(label.clone()));
            graph.link(Edge::from(pod), token);
            graph.link(Edge::from(token), rights);
            Account {
                pod,
                token,
                rights,
                exists: Truth::from(!is_absent).min(Truth::Maybe),
                has_workload: false,
                annotated_arn: None,
                role_lists: Vec::new(),
            }
        })
    }

    /// Adds a made-up name that a wildcard admits, unless it is taken.
    pub fn add_example(&mut self, key: Key, graph: &mut Graph) {
        if !self.by_key.contains_key(&key) {
            self.add(key, graph).exists = Truth::No;
        }
    }

    pub fn get(&self, key: &Key) -> Option<&Account> {
        self.by_key.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Account)> {
        self.by_key.iter()
    }

    /// With those that are only named.
    pub fn all_namespaces(&self) -> Vec<&str> {
        let first_after = |namespace: &&str| {
            let mut following = self.by_key.range(Key::new(format!("{namespace}\0"), "")..);
            following.next().map(|(key, _)| key.namespace.as_str())
        };
        let first = self.by_key.keys().next().map(|key| key.namespace.as_str());
        std::iter::successors(first, first_after).collect()
    }

    pub fn in_namespace<'a>(
        &'a self,
        namespace: &str,
    ) -> impl Iterator<Item = (&'a Key, &'a Account)> {
        let following = self.by_key.range(Key::new(namespace, "")..);
        following.take_while(move |(key, _)| key.namespace == namespace)
    }

    /// Notes that each of the ServiceAccounts gets each of the roles in one step.
    pub fn hold<'k>(&mut self, keys: impl IntoIterator<Item = &'k Key>, mut roles: Vec<RoleId>) {
        roles.sort_unstable();
        roles.dedup();
        for key in keys {
            if let Some(account) = self.by_key.get_mut(key) {
                account.role_lists.push(self.role_lists.len());
            }
        }
        self.role_lists.push(roles);
    }
}

/// The ServiceAccount that has this user name.
pub fn of_user(user: &str) -> Option<Key> {
    let (namespace, name) = user.strip_prefix(USER_PREFIX)?.split_once(':')?;
    let is_name = |text: &str| !text.is_empty() && !text.contains(['*', '?', ':', '$']);
    (is_name(namespace) && is_name(name)).then(|| Key::new(namespace, name))
}
