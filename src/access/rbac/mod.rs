//! Who can get a ServiceAccount's identity through RBAC.
//!
//! `bindings` says who has which `rights` where, and `targets` and `uses` what those lead to.

mod bindings;
mod rights;
mod targets;
mod uses;

use std::collections::{BTreeMap, BTreeSet};

use kube::core::{ApiResource, GroupVersionKind};

pub use self::{bindings::Bindings, targets::AWS_AUTH};
use self::{
    bindings::{Binding, Subject},
    rights::{CLUSTER_WIDE, COMBINATIONS, Right, Rights},
    targets::Targets,
    uses::Uses,
};
use super::{
    Holder,
    account::Accounts,
    graph::{Cause, Edge, Graph, Label, Node},
};
use crate::inventory::Inventory;

const AUTHENTICATED: &str = "system:authenticated";
const UNAUTHENTICATED: &str = "system:unauthenticated";
const ALL_ACCOUNTS: &str = "system:serviceaccounts";
const ACCOUNTS_OF: &str = "system:serviceaccounts:";

/// Where a binding's rights hold.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scope<'a> {
    Cluster,
    Namespace(&'a str),
}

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
    holders: &[Holder],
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

    let uses = Uses::new(accounts, holders);
    let mut targets = Targets::new(bindings, inventory, uses, &nodes, node_roles, graph);
    for (subject, own) in &bound {
        let Some(&node) = nodes.get(subject) else {
            continue;
        };
        for binding in own {
            let to = targets.node(binding.scope(), &binding.rights, graph);
            graph.link(Edge::from(node).because(binding.cause()), to);
        }
        let groups = groups_of(subject);
        let inherited = groups.iter().filter_map(|group| bound.get(group)).flatten();
        for combination in COMBINATIONS
            .iter()
            .filter(|it| own.iter().any(|own| own.gives_part_of(it)))
        {
            let all = own.iter().chain(inherited.clone()).copied();
            for (scope, givers) in givers(combination, all) {
                // Any one giver of each right will do, so they are edges side by side.
                let (mut from, mut rights) = (node, Rights::default());
                for (right, givers) in combination.iter().zip(givers) {
                    let next = graph.add(Label::None);
                    for binding in givers {
                        graph.link(Edge::from(from).because(binding.cause()), next);
                        rights.add(&binding.rights.only(&[*right]));
                    }
                    from = next;
                }
                let to = targets.node(scope, &rights, graph);
                graph.link(Edge::from(from), to);
            }
        }
    }
    Added {
        principals,
        cluster_admin: targets.finish(graph),
    }
}

impl Scope<'_> {
    fn includes(self, other: Scope) -> bool {
        self == Scope::Cluster || self == other
    }
}

impl Binding {
    fn scope(&self) -> Scope<'_> {
        match self.key.namespace.as_str() {
            "" => Scope::Cluster,
            namespace => Scope::Namespace(namespace),
        }
    }

    /// One that gives the whole needs no other.
    fn gives_part_of(&self, combination: &[Right]) -> bool {
        combination.iter().any(|right| self.rights.has_some(*right))
            && !combination.iter().all(|right| self.rights.has(*right))
    }

    fn cause(&self) -> Cause {
        Cause::Binding(self.kind, self.key.clone())
    }
}

/// The groups of ServiceAccounts are left out, as their workloads are listed.
fn principal((subject, node): (&Subject, &Node)) -> Option<Principal> {
    let (kind, name) = match subject {
        Subject::Group(name) if name != ALL_ACCOUNTS && !name.starts_with(ACCOUNTS_OF) => {
            ("Group", name)
        }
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
            let own = format!("{ACCOUNTS_OF}{}", key.namespace);
            vec![own, ALL_ACCOUNTS.into(), AUTHENTICATED.into()]
        }
        Subject::Group(name) if name == AUTHENTICATED || name == UNAUTHENTICATED => Vec::new(),
        Subject::Group(name) if name.starts_with(ACCOUNTS_OF) => {
            vec![ALL_ACCOUNTS.into(), AUTHENTICATED.into()]
        }
        Subject::User(name) if name == "system:anonymous" => vec![UNAUTHENTICATED.into()],
        Subject::Group(_) | Subject::User(_) => vec![AUTHENTICATED.into()],
    };
    names.into_iter().map(Subject::Group).collect()
}

/// Each scope in which the bindings give all of a combination between them, and those that give
/// each of its rights there.
fn givers<'a>(
    combination: &[Right],
    bindings: impl Iterator<Item = &'a Binding>,
) -> Vec<(Scope<'a>, Vec<Vec<&'a Binding>>)> {
    let mut by_right = BTreeMap::<_, Vec<_>>::new();
    for binding in bindings.filter(|it| it.gives_part_of(combination)) {
        for right in combination
            .iter()
            .filter(|it| binding.rights.has_some(**it))
        {
            // Whom it impersonates does not matter, only the group that goes with it.
            let scope = match right {
                Right::ImpersonateSomeone => Scope::Cluster,
                _ => binding.scope(),
            };
            by_right.entry((scope, *right)).or_default().push(binding);
        }
    }
    let in_scope = |scope| {
        let of_right = |right: &Right| {
            let scopes = BTreeSet::from([scope, Scope::Cluster]).into_iter();
            let givers = scopes
                .filter_map(|it| by_right.get(&(it, *right)))
                .flatten();
            Some(Vec::from_iter(givers.copied())).filter(|it| !it.is_empty())
        };
        Some((
            scope,
            combination.iter().map(of_right).collect::<Option<_>>()?,
        ))
    };
    // A request outside any namespace is allowed by ClusterRoleBindings alone, in all its checks.
    let scopes: BTreeSet<_> = if combination.iter().any(|it| CLUSTER_WIDE.contains(it)) {
        [Scope::Cluster].into()
    } else {
        by_right.keys().map(|(scope, _)| *scope).collect()
    };
    scopes.into_iter().filter_map(in_scope).collect()
}

/// The resource is guessed from the kind, as kubectl does where it cannot ask.
fn plural(kind: &str) -> String {
    ApiResource::from_gvk(&GroupVersionKind::gvk("", "", kind)).plural
}
