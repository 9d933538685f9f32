//! What rights in a namespace, or across the cluster, lead to.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    bindings::{Bindings, Subject},
    rights::{Right, Rights},
};
use crate::{
    access::{
        account::{Account, Accounts},
        graph::{Edge, Graph, How, Label, Node},
        workload::Workload,
    },
    inventory::Inventory,
    model::{GroupKind, Key, text_at},
    policy::Truth,
};

/// The namespace and the name of the ConfigMap that gives IAM identities their groups.
pub const AWS_AUTH: [&str; 2] = ["kube-system", "aws-auth"];
const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";

/// What can be done to a ServiceAccount.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    RunPod,
    MintToken,
    EnterPod,
    Impersonate,
    TokenSecret,
    CreateAndRun,
    CreateAndMint,
}

/// In all of these, an empty namespace stands for every one.
pub struct Targets<'a> {
    bindings: &'a Bindings,
    inventory: &'a Inventory<'a>,
    accounts: &'a Accounts,
    workloads: &'a [Workload<'a>],
    subjects: &'a BTreeMap<Subject, Node>,
    node_roles: Node,
    has_aws_auth: bool,
    pub cluster_admin: Node,
    by_rights: BTreeMap<(String, Rights), Node>,
    by_use: BTreeMap<(String, Use), Node>,
}

impl<'a> Targets<'a> {
    pub fn new(
        bindings: &'a Bindings,
        inventory: &'a Inventory<'a>,
        accounts: &'a Accounts,
        workloads: &'a [Workload<'a>],
        subjects: &'a BTreeMap<Subject, Node>,
        node_roles: Node,
        graph: &mut Graph,
    ) -> Self {
        Self {
            bindings,
            inventory,
            accounts,
            workloads,
            subjects,
            node_roles,
            has_aws_auth: (inventory.of_kind(GroupKind::new("", "ConfigMap"))).any(|it| {
                ["metadata.namespace", "metadata.name"].map(|at| text_at(it, at)) == AWS_AUTH
            }),
            cluster_admin: graph.add(Label::Name("cluster administrator".into())),
            by_rights: BTreeMap::new(),
            by_use: BTreeMap::new(),
        }
    }

    /// The node that leads to all that these rights give there.
    pub fn of(&mut self, namespace: &str, rights: &Rights, graph: &mut Graph) -> Node {
        let key = (namespace.to_owned(), rights.clone());
        if let Some(node) = self.by_rights.get(&key) {
            return *node;
        }
        let node = graph.add(Label::None);
        self.by_rights.insert(key, node);
        let edge = Edge::from(node);
        let admin = becomes_cluster_admin(namespace, rights, self.has_aws_auth);
        if let Some((words, truth)) = admin {
            let step = edge.clone().by(How::Kubernetes(words));
            self.link_cluster_admin(step.conditional_if(truth != Truth::Yes), graph);
        }
        if admin.is_none_or(|(_, truth)| truth != Truth::Yes) {
            self.link_accounts(&edge, namespace, rights, graph);
            self.link_named(&edge, namespace, rights, graph);
            self.link_more_rights(&edge, namespace, rights, graph);
        }
        node
    }

    fn link_cluster_admin(&mut self, edge: Edge, graph: &mut Graph) {
        let is_first = graph.edges_to(self.cluster_admin).is_empty();
        graph.link(edge, self.cluster_admin);
        if is_first {
            let edge = Edge::from(self.cluster_admin);
            self.link_accounts(&edge, "", &all_in_namespace(), graph);
            graph.link(edge, self.node_roles);
        }
    }

    /// By the rights that hold on objects of any name.
    fn link_accounts(&mut self, edge: &Edge, namespace: &str, rights: &Rights, graph: &mut Graph) {
        let has = |right| rights.has(right);
        let is_everywhere = namespace.is_empty();
        let enters = has(Right::EnterPods)
            || (is_everywhere && (has(Right::ProxyNodes) || rights.has_some(Right::WriteWebhooks)));
        for (use_, is_given) in [
            (Use::RunPod, has(Right::RunPods)),
            (Use::MintToken, has(Right::MintTokens)),
            (Use::EnterPod, enters),
            (Use::Impersonate, has(Right::ImpersonateAccounts)),
            (
                Use::TokenSecret,
                has(Right::CreateSecrets) && has(Right::ReadSecrets),
            ),
            (
                Use::CreateAndRun,
                has(Right::CreateAccounts) && has(Right::RunPods),
            ),
            (
                Use::CreateAndMint,
                has(Right::CreateAccounts) && has(Right::MintTokens),
            ),
        ] {
            if is_given {
                let to = self.of_use(namespace, use_, graph);
                graph.link(edge.clone(), to);
            }
        }
        if is_everywhere && rights.has_some(Right::ProxyNodes) {
            // Which pods run on a named node is not read.
            let edge = edge.clone().conditional_if(!has(Right::ProxyNodes));
            let pods = self.of_use("", Use::EnterPod, graph);
            graph.link(edge.clone(), pods);
            graph.link(edge, self.node_roles);
        }
        if has(Right::RunPods) && self.may_admit_host_access(namespace) {
            // Other admission controllers may refuse such a pod.
            let step = edge.clone().by(How::Kubernetes("runs a pod with"));
            let host = graph.add(Label::Name("host access".into()));
            graph.link(step.conditional_if(true), host);
            graph.link(Edge::from(host), self.node_roles);
        }
    }

    /// By the rights that `resourceNames` limits.
    fn link_named(&mut self, edge: &Edge, namespace: &str, rights: &Rights, graph: &mut Graph) {
        let creates = rights.has(Right::CreateAccounts);
        for (right, use_, is_given) in [
            (Right::MintTokens, Use::MintToken, true),
            (Right::MintTokens, Use::CreateAndMint, creates),
            (Right::ImpersonateAccounts, Use::Impersonate, true),
        ] {
            let names: BTreeSet<_> = rights.names(right).filter(|_| is_given).collect();
            if !names.is_empty() {
                let accounts = self.accounts_in(namespace);
                for (key, account) in accounts.filter(|it| names.contains(&*it.0.name)) {
                    self.link_account(edge, use_, key, account, graph);
                }
            }
        }
        for name in rights.names(Right::RunPods) {
            // Whoever may change one controller may set any ServiceAccount in it.
            for workload in self
                .workloads_in(namespace)
                .filter(|it| it.subject.name == name)
            {
                let unnamed = [Right::RunPods].into_iter();
                let unnamed: Vec<_> = unnamed
                    .chain(creates.then_some(Right::CreateAccounts))
                    .collect();
                let to = self.of(&workload.subject.namespace, &Rights::of(&unnamed), graph);
                graph.link(edge.clone(), to);
            }
        }
        for name in rights.names(Right::EnterPods) {
            for workload in self.workloads_in(namespace) {
                let (truth, key) = (workload.has_pod(name), workload.subject.account());
                if let Some(account) = self.accounts.get(&key).filter(|_| truth != Truth::No) {
                    let edge = edge.clone().conditional_if(truth != Truth::Yes);
                    self.link_account(&edge, Use::EnterPod, &key, account, graph);
                }
            }
        }
    }

    /// By binding or rewriting a role, or by impersonating a user or a group.
    fn link_more_rights(
        &mut self,
        edge: &Edge,
        namespace: &str,
        rights: &Rights,
        graph: &mut Graph,
    ) {
        let (has, is_everywhere) = (|right| rights.has(right), namespace.is_empty());
        let binds =
            has(Right::WriteBindings) || (is_everywhere && has(Right::WriteClusterBindings));
        let mut gained = Rights::default();
        if (binds && has(Right::BindClusterRoles))
            || (has(Right::EscalateRoles) && has(Right::WriteRoles))
        {
            gained = all_in_namespace();
        }
        if binds && (rights.has_some(Right::BindRoles) || rights.has_some(Right::BindClusterRoles))
        {
            for (role, its_rights) in &self.bindings.roles {
                let is_bindable = match role.namespace.as_str() {
                    "" => rights.has_on(Right::BindClusterRoles, &role.name),
                    own => own == namespace && rights.has_on(Right::BindRoles, &role.name),
                };
                if is_bindable {
                    gained.add(its_rights);
                }
            }
        }
        if is_everywhere && !has(Right::WriteClusterBindings) {
            gained.keep_namespaced();
        }
        if rights.clone().add(&gained) {
            let more = graph.add(Label::Name("more rights".into()));
            graph.link(edge.clone().by(How::Kubernetes("gives itself")), more);
            let to = self.of(namespace, &gained, graph);
            graph.link(Edge::from(more), to);
        }

        if is_everywhere {
            let users = rights.names(Right::ImpersonateUsers);
            let groups = rights.names(Right::ImpersonateGroups);
            let groups = groups.filter(|_| can_name_a_user(rights));
            let subjects = (users.map(|it| Subject::User(it.into())))
                .chain(groups.map(|it| Subject::Group(it.into())));
            for node in subjects.filter_map(|it| self.subjects.get(&it)) {
                graph.link(edge.clone().by(How::Kubernetes("acts as")), *node);
            }
        }
    }

    /// The node that leads to each ServiceAccount that can be used so.
    fn of_use(&mut self, namespace: &str, use_: Use, graph: &mut Graph) -> Node {
        let key = (namespace.to_owned(), use_);
        if let Some(node) = self.by_use.get(&key) {
            return *node;
        }
        let node = graph.add(Label::None);
        self.by_use.insert(key, node);
        for (key, account) in self.accounts_in(namespace) {
            self.link_account(&Edge::from(node), use_, key, account, graph);
        }
        node
    }

    fn link_account(
        &self,
        edge: &Edge,
        use_: Use,
        key: &Key,
        account: &Account,
        graph: &mut Graph,
    ) {
        let is_new = Truth::from(account.exists != Truth::Yes).min(Truth::certain_if(
            self.accounts.namespaces.contains(&key.namespace),
        ));
        let (words, to, truth) = match use_ {
            Use::RunPod => ("runs a pod as", account.pod, account.exists),
            Use::MintToken => ("mints a token for", account.token, account.exists),
            Use::EnterPod => ("enters a pod of", account.pod, account.has_workload.into()),
            Use::Impersonate => ("impersonates", account.rights, Truth::Yes),
            // STS takes no such token, so it gives only the rights in Kubernetes.
            Use::TokenSecret => ("makes a token Secret for", account.rights, account.exists),
            Use::CreateAndRun => ("creates and runs a pod as", account.pod, is_new),
            Use::CreateAndMint => ("creates and mints a token for", account.token, is_new),
        };
        if truth != Truth::No {
            let edge = edge.clone().by(How::Rbac(words));
            graph.link(edge.conditional_if(truth != Truth::Yes), to);
        }
    }

    fn accounts_in<'n>(
        &self,
        namespace: &'n str,
    ) -> Box<dyn Iterator<Item = (&'a Key, &'a Account)> + 'n>
    where
        'a: 'n,
    {
        match namespace {
            "" => Box::new(self.accounts.iter()),
            _ => Box::new(self.accounts.in_namespace(namespace)),
        }
    }

    fn workloads_in(&self, namespace: &str) -> std::slice::Iter<'a, Workload<'a>> {
        let all = self.workloads;
        let start = all.partition_point(|it| it.subject.namespace.as_str() < namespace);
        let end = all.partition_point(|it| {
            namespace.is_empty() || it.subject.namespace.as_str() <= namespace
        });
        all.get(start..end).unwrap_or_default().iter()
    }

    /// False only where Pod Security refuses host access.
    fn may_admit_host_access(&self, namespace: &str) -> bool {
        let known = self.inventory.namespaces().get(namespace);
        let level = known.and_then(|it| it.labels.get(POD_SECURITY));
        !self.inventory.aws.node_roles.is_empty() && level.is_none_or(|it| it == "privileged")
    }
}

fn all_in_namespace() -> Rights {
    Rights::of(&[
        Right::RunPods,
        Right::MintTokens,
        Right::CreateAccounts,
        Right::WriteConfigMaps,
    ])
}

/// A group can be impersonated only together with a user.
fn can_name_a_user(rights: &Rights) -> bool {
    rights.has_some(Right::ImpersonateUsers) || rights.has_some(Right::ImpersonateAccounts)
}

/// With the words that come before "cluster administrator".
fn becomes_cluster_admin(
    namespace: &str,
    rights: &Rights,
    has_aws_auth: bool,
) -> Option<(&'static str, Truth)> {
    let has = |right| rights.has(right);
    let is_everywhere = namespace.is_empty();
    let binds =
        has(Right::WriteClusterBindings) && rights.has_on(Right::BindClusterRoles, "cluster-admin");
    let escalates = has(Right::EscalateClusterRoles) && has(Right::WriteClusterRoles);
    let impersonates = has(Right::ImpersonateUsers)
        || (can_name_a_user(rights) && rights.has_on(Right::ImpersonateGroups, "system:masters"));
    let signers = ["kubernetes.io/kube-apiserver-client", "kubernetes.io/*"];
    let approves = has(Right::ApproveCertificates)
        && signers
            .iter()
            .any(|it| rights.has_on(Right::ApproveForSigners, it));
    let maps = has_aws_auth
        && (is_everywhere || namespace == AWS_AUTH[0])
        && rights.has_on(Right::WriteConfigMaps, AWS_AUTH[1]);
    let ways = [
        (is_everywhere && has(Right::Everything), "is", Truth::Yes),
        (
            is_everywhere && (binds || escalates),
            "makes itself",
            Truth::Yes,
        ),
        (is_everywhere && impersonates, "impersonates a", Truth::Yes),
        // EKS signs no client certificates, and a cluster that has access entries may ignore `aws-auth`.
        (
            is_everywhere && approves,
            "approves a certificate for a",
            Truth::Maybe,
        ),
        (maps, "edits aws-auth to become", Truth::Maybe),
    ];
    let (_, words, truth) = ways.into_iter().find(|(is_open, ..)| *is_open)?;
    Some((words, truth))
}
