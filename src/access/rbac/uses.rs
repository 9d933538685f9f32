//! The ways to use a ServiceAccount or a workload's pods, and the nodes that lead to all of a scope.

use std::collections::BTreeMap;

use super::Scope;
use crate::{
    access::{
        Holder,
        account::{Account, Accounts},
        graph::{Edge, Graph, How, Label, Node},
    },
    model::Key,
    policy::Truth,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    RunPod,
    MintToken,
    EnterPod,
    Impersonate,
    TokenSecret,
    CreateAndRun,
    CreateAndMint,
}

pub struct Uses<'a> {
    accounts: &'a Accounts,
    /// In the order of their namespaces.
    holders: &'a [Holder<'a>],
    nodes: BTreeMap<(Scope<'a>, Use), Node>,
}

impl Use {
    fn step(self) -> How {
        How::Rbac(match self {
            Self::RunPod => "runs a pod as",
            Self::MintToken => "mints a token for",
            Self::EnterPod => "enters a pod of",
            Self::Impersonate => "impersonates",
            Self::TokenSecret => "makes a token Secret for",
            Self::CreateAndRun => "creates and runs a pod as",
            Self::CreateAndMint => "creates and mints a token for",
        })
    }
}

impl<'a> Uses<'a> {
    pub fn new(accounts: &'a Accounts, holders: &'a [Holder<'a>]) -> Self {
        Self {
            accounts,
            holders,
            nodes: BTreeMap::new(),
        }
    }

    /// The node that leads to everything in the scope that can be used so.
    pub fn node(&mut self, scope: Scope<'a>, use_: Use, graph: &mut Graph) -> Node {
        if let Some(node) = self.nodes.get(&(scope, use_)) {
            return *node;
        }
        let node = graph.add(Label::None);
        self.nodes.insert((scope, use_), node);
        let edge = Edge::from(node);
        for (key, account) in self.accounts_in(scope) {
            self.link_account(&edge, use_, key, account, graph);
        }
        for holder in self.holders_in(scope) {
            match (use_, holder.asking) {
                (Use::EnterPod, _) => link_pods(&edge, holder, graph),
                // kube2iam gives a new pod what it gives the namespace's others.
                (Use::RunPod, Some(asking)) => graph.link(edge.clone().by(use_.step()), asking),
                _ => {}
            }
        }
        node
    }

    /// To the ServiceAccounts of this name.
    pub fn link_named(
        &self,
        edge: &Edge,
        scope: Scope<'a>,
        use_: Use,
        name: &str,
        graph: &mut Graph,
    ) {
        let namespaces = match scope {
            Scope::Cluster => self.accounts.all_namespaces(),
            Scope::Namespace(namespace) => vec![namespace],
        };
        for key in namespaces.into_iter().map(|it| Key::new(it, name)) {
            if let Some(account) = self.accounts.get(&key) {
                self.link_account(edge, use_, &key, account, graph);
            }
        }
    }

    fn link_account(
        &self,
        edge: &Edge,
        use_: Use,
        key: &Key,
        account: &Account,
        graph: &mut Graph,
    ) {
        let has_namespace = self.accounts.namespaces.contains(&key.namespace);
        let is_new =
            Truth::from(account.exists != Truth::Yes).min(Truth::certain_if(has_namespace));
        let (to, truth) = match use_ {
            Use::RunPod => (account.pod, account.exists),
            Use::MintToken => (account.token, account.exists),
            Use::EnterPod => return,
            Use::Impersonate => (account.rights, Truth::Yes),
            // STS takes no such token, so it gives only the rights in Kubernetes.
            Use::TokenSecret => (account.rights, account.exists),
            Use::CreateAndRun => (account.pod, is_new),
            Use::CreateAndMint => (account.token, is_new),
        };
        if truth != Truth::No {
            let edge = edge.clone().by(use_.step());
            graph.link(edge.conditional_if(truth != Truth::Yes), to);
        }
    }

    fn accounts_in(&self, scope: Scope<'a>) -> Vec<(&'a Key, &'a Account)> {
        match scope {
            Scope::Cluster => self.accounts.iter().collect(),
            Scope::Namespace(namespace) => self.accounts.in_namespace(namespace).collect(),
        }
    }

    pub fn holders_in(&self, scope: Scope) -> &'a [Holder<'a>] {
        let Scope::Namespace(namespace) = scope else {
            return self.holders;
        };
        let start = (self.holders).partition_point(|it| *it.subject().namespace < *namespace);
        let end = (self.holders).partition_point(|it| *it.subject().namespace <= *namespace);
        self.holders.get(start..end).unwrap_or_default()
    }
}

/// Whoever is in a pod has all that its workload has: its token, its node and its kube2iam role.
pub fn link_pods(edge: &Edge, holder: &Holder, graph: &mut Graph) {
    graph.link(edge.clone().by(Use::EnterPod.step()), holder.node);
}
