//! Who can get a ServiceAccount's identity through RBAC.
//!
//! `bindings` says who has which `rights` where, and `targets` what those lead to.

mod bindings;
mod rights;
mod targets;

use std::collections::{BTreeMap, BTreeSet};

pub use self::{bindings::Bindings, targets::AWS_AUTH};
use self::{
    bindings::{Binding, Subject},
    rights::PAIRS,
    targets::Targets,
};
use super::{
    account::Accounts,
    graph::{Cause, Edge, Graph, Label, Node},
    workload::Workload,
};
use crate::inventory::Inventory;

const AUTHENTICATED: &str = "system:authenticated";
const UNAUTHENTICATED: &str = "system:unauthenticated";
const ALL_ACCOUNTS: &str = "system:serviceaccounts";

/// A user or a group.
pub struct Principal {
    pub kind: &'static str,
    pub name: String,
    pub node: Node,
}

pub struct Added {
    pub principals: Vec<Principal>,
    pub cluster_admin: Node,
}

pub fn add(
    bindings: &Bindings,
    inventory: &Inventory,
    accounts: &Accounts,
    workloads: &[Workload],
    node_roles: Node,
    graph: &mut Graph,
) -> Added {
    let mut bound = BTreeMap::<_, Vec<_>>::new();
    for binding in &bindings.list {
        for subject in &binding.subjects {
            bound.entry(subject.clone()).or_default().push(binding);
        }
    }
    let mut nodes = BTreeMap::new();
    for subject in bound.keys() {
        let name = match subject {
            Subject::Account(_) => continue,
            Subject::Group(name) => format!("group {name}"),
            Subject::User(name) => format!("user {name}"),
        };
        nodes.insert(subject.clone(), graph.add(Label::Name(name.into())));
    }
    let principals = nodes.iter().filter_map(principal).collect();
    let service_accounts = accounts.iter();
    nodes.extend(service_accounts.map(|(key, it)| (Subject::Account(key.clone()), it.rights)));
    for (subject, node) in &nodes {
        for group in groups_of(subject).iter().filter_map(|it| nodes.get(it)) {
            graph.link(Edge::from(*node), *group);
        }
    }

    let mut targets = Targets::new(
        bindings, inventory, accounts, workloads, &nodes, node_roles, graph,
    );
    for (subject, own) in &bound {
        let Some(&node) = nodes.get(subject) else {
            continue;
        };
        for binding in own {
            let to = targets.of(&binding.key.namespace, &binding.rights, graph);
            graph.link(Edge::from(node).because(binding.cause()), to);
        }
        let groups = groups_of(subject);
        let inherited = groups.iter().filter_map(|group| bound.get(group));
        let inherited: Vec<_> = inherited.flatten().copied().collect();
        for (first, second) in pairs(own, &inherited) {
            let mut rights = first.rights.clone();
            rights.add(&second.rights);
            let namespace = first.key.namespace.as_str().max(&second.key.namespace);
            let (between, to) = (
                graph.add(Label::None),
                targets.of(namespace, &rights, graph),
            );
            graph.link(Edge::from(node).because(first.cause()), between);
            graph.link(Edge::from(between).because(second.cause()), to);
        }
    }
    Added {
        principals,
        cluster_admin: targets.cluster_admin,
    }
}

impl Binding {
    fn cause(&self) -> Cause {
        Cause::Binding(self.kind, self.key.clone())
    }
}

/// The groups of ServiceAccounts are left out, as their workloads are listed.
fn principal((subject, node): (&Subject, &Node)) -> Option<Principal> {
    let (kind, name) = match subject {
        Subject::Group(name) if !name.starts_with(ALL_ACCOUNTS) => ("Group", name),
        Subject::User(name) => ("User", name),
        _ => return None,
    };
    Some(Principal {
        kind,
        name: name.clone(),
        node: *node,
    })
}

/// The groups that it, or each of its members, is surely in.
fn groups_of(subject: &Subject) -> Vec<Subject> {
    let names = match subject {
        Subject::Account(key) => {
            let own = format!("{ALL_ACCOUNTS}:{}", key.namespace);
            vec![own, ALL_ACCOUNTS.into(), AUTHENTICATED.into()]
        }
        Subject::Group(name) if name == AUTHENTICATED || name == UNAUTHENTICATED => Vec::new(),
        Subject::Group(name) if name.starts_with("system:serviceaccounts:") => {
            vec![ALL_ACCOUNTS.into(), AUTHENTICATED.into()]
        }
        Subject::User(name) if name == "system:anonymous" => vec![UNAUTHENTICATED.into()],
        Subject::Group(_) | Subject::User(_) => vec![AUTHENTICATED.into()],
    };
    names.into_iter().map(Subject::Group).collect()
}

/// Two bindings, of which at least one is the subject's own, that each give half of a pair of
/// rights in one namespace.
fn pairs<'a>(own: &[&'a Binding], inherited: &[&'a Binding]) -> Vec<(&'a Binding, &'a Binding)> {
    let mut pairs = Vec::new();
    let mut seen = BTreeSet::new();
    for (one, other) in PAIRS.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]) {
        let only =
            |has, lacks| move |it: &&&Binding| it.rights.has_some(has) && !it.rights.has(lacks);
        for first in own.iter().filter(only(one, other)) {
            let namespace = &first.key.namespace;
            for second in own.iter().chain(inherited).filter(only(other, one)) {
                let its = &second.key.namespace;
                // One partner is enough for each set of rights in a namespace.
                let is_shared = namespace.is_empty() || its.is_empty() || namespace == its;
                if is_shared && seen.insert((namespace.max(its), &first.rights, &second.rights)) {
                    pairs.push((*first, *second));
                }
            }
        }
    }
    pairs
}
