//! Who holds which privilege.
//!
//! ```text
//! workload ─▶ ServiceAccount ─▶ IAM role ─▶ other roles ─▶ what they permit
//!    │              ▲  └──RBAC──┐
//!    │  user, group ┴───────────┘
//!    └─▶ its access to the node, its Kyverno exceptions and its audit findings
//! ```
//!
//! `role` and `workload` read the inventory. `irsa`, `pod_identity`, `rbac` and `chain` each add
//! their steps to one `graph`. `who_can`, `explain` and `page` search it.

mod account;
mod capability;
mod chain;
mod escalation;
pub mod explain;
mod findings;
mod fix;
mod graph;
mod hint;
mod host;
mod irsa;
pub mod live;
mod name_index;
pub mod page;
mod path;
mod pod_identity;
mod rbac;
mod reach;
mod risk;
mod role;
mod session;
#[cfg(test)]
mod tests;
mod unseen;
pub mod who_can;
mod workload;

use self::{
    account::Accounts,
    graph::{Edge, Graph, How, Label, Node},
    role::{RoleId, Roles},
    session::Session,
    workload::Workload,
};
pub use self::{path::Path, workload::Subject};
use crate::{
    inventory::Inventory,
    model::{ClusterIdentity, Key},
};

/// Every way in which the workloads, users and groups of a cluster get a role.
pub struct Access<'a> {
    inventory: &'a Inventory<'a>,
    roles: Roles<'a>,
    accounts: Accounts,
    graph: Graph,
    /// In the order of their names.
    workloads: Vec<Holder<'a>>,
    /// The users and groups that bindings name.
    subjects: Vec<rbac::Principal>,
    cluster_admin: Node,
    /// What was met on the way and could not be followed.
    unseen: Vec<String>,
}

/// A workload in the graph.
struct Holder<'a> {
    workload: Workload<'a>,
    node: Node,
    /// The role that its pods ask kube2iam for.
    asked_role: Option<RoleId>,
    /// Whoever has a pod that asks for that role.
    asking: Option<Node>,
}

impl<'a> Access<'a> {
    pub fn new(inventory: &'a Inventory<'a>, identity: ClusterIdentity) -> Self {
        let (mut roles, workloads) = rayon::join(
            || Roles::new(inventory, identity),
            || workload::find(inventory),
        );
        let mut graph = Graph::default();
        let mut accounts = Accounts::new(inventory, &workloads, &mut graph);
        let node_roles = add_node_roles(inventory, &mut roles, &mut graph);
        let bindings = rbac::Bindings::read(inventory, &workloads);
        for key in bindings.service_accounts() {
            accounts.add(key, &mut graph);
        }

        pod_identity::add(&roles, &mut accounts, &mut graph);
        let mut unseen = irsa::add(&mut roles, &mut accounts, &bindings, &mut graph);
        let hold = |workload| Holder::add(workload, &accounts, node_roles, &mut roles, &mut graph);
        let workloads: Vec<_> = workloads.into_iter().map(hold).collect();
        let added = rbac::add(
            &bindings, inventory, &accounts, &workloads, node_roles, &mut graph,
        );
        unseen.extend(bindings.unseen());
        unseen.extend(chain::add(&roles, &mut graph));
        Self {
            inventory,
            roles,
            accounts,
            graph,
            workloads,
            subjects: added.principals,
            cluster_admin: added.cluster_admin,
            unseen,
        }
    }

    /// The workloads of one namespace, or of all.
    fn workloads_in(&self, namespace: Option<&str>) -> Vec<&Holder<'a>> {
        let is_wanted = |it: &&Holder| namespace.is_none_or(|own| own == it.subject().namespace);
        self.workloads.iter().filter(is_wanted).collect()
    }

    /// The lists of roles that a workload gets in one step, as positions in `Accounts::role_lists`.
    fn role_lists_of(&self, holder: &Holder) -> &[usize] {
        let account = self.accounts.get(&holder.account());
        account.map_or(&[], |account| &account.role_lists)
    }
}

impl<'a> Holder<'a> {
    fn add(
        workload: Workload<'a>,
        accounts: &Accounts,
        node_roles: Node,
        roles: &mut Roles,
        graph: &mut Graph,
    ) -> Self {
        let reference = workload.privileges.annotated_role.as_ref();
        let asked_role = reference.and_then(|it| roles.named_by(it));
        let label = Label::Name(workload.subject.account().to_string().into());
        let holder = Self {
            node: graph.add(label.clone()),
            asked_role,
            asking: asked_role.map(|_| graph.add(label)),
            workload,
        };
        if let Some(account) = accounts.get(&holder.account()) {
            graph.link(Edge::from(holder.node), account.pod);
        }
        if let Some((role, asking)) = holder.asked_role.zip(holder.asking) {
            let session = graph.session(Session::of(role));
            graph.link(Edge::from(holder.node), asking);
            graph.link(Edge::from(asking).by(How::Kube2iam), session);
        }
        let host_access = &holder.workload.privileges.host_access;
        if host_access.iter().any(|it| it.gives_node_role) {
            graph.link(Edge::from(holder.node), node_roles);
        }
        holder
    }

    fn subject(&self) -> &Subject {
        &self.workload.subject
    }

    fn account(&self) -> Key {
        self.subject().account()
    }
}

/// Returns the node that leads to each of them.
fn add_node_roles(inventory: &Inventory, roles: &mut Roles, graph: &mut Graph) -> Node {
    let all = graph.add(Label::None);
    for arn in &inventory.aws.node_roles {
        if let Some(role) = roles.named_by(arn) {
            let session = graph.session(Session::of(role));
            graph.link(Edge::from(all).by(How::Node), session);
        }
    }
    all
}
