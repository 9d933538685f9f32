//! What rights in a namespace, or across the cluster, lead to.

use std::collections::BTreeMap;

use super::{
    Scope,
    bindings::{Bindings, Subject},
    rights::{Right, Rights},
    uses::{Use, Uses, link_pods},
};
use crate::{
    access::graph::{Edge, Graph, How, Label, Node},
    inventory::Inventory,
    model::{GroupKind, Key, text_at},
    policy::Truth,
};

/// The namespace and the name of the ConfigMap that gives IAM identities their groups.
pub const AWS_AUTH: [&str; 2] = ["kube-system", "aws-auth"];
const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";

pub struct Targets<'a> {
    bindings: &'a Bindings,
    inventory: &'a Inventory<'a>,
    uses: Uses<'a>,
    subjects: &'a BTreeMap<Subject, Node>,
    node_roles: Node,
    has_aws_auth: bool,
    cluster_admin: Node,
    nodes: BTreeMap<(Scope<'a>, Rights), Node>,
    /// The nodes whose edges are still to be added. Rights can lead to more rights without end.
    pending: Vec<(Scope<'a>, Rights, Node)>,
}

impl<'a> Targets<'a> {
    pub fn new(
        bindings: &'a Bindings,
        inventory: &'a Inventory<'a>,
        uses: Uses<'a>,
        subjects: &'a BTreeMap<Subject, Node>,
        node_roles: Node,
        graph: &mut Graph,
    ) -> Self {
        let mut config_maps = inventory.of_kind(GroupKind::new("", "ConfigMap"));
        let key = |it| ["metadata.namespace", "metadata.name"].map(|at| text_at(it, at));
        Self {
            bindings,
            inventory,
            uses,
            subjects,
            node_roles,
            has_aws_auth: config_maps.any(|it| key(it) == AWS_AUTH),
            cluster_admin: graph.add(Label::Name("cluster administrator".into())),
            nodes: BTreeMap::new(),
            pending: Vec::new(),
        }
    }

    /// The node that will lead to all that these rights give there.
    pub fn node(&mut self, scope: Scope<'a>, rights: &Rights, graph: &mut Graph) -> Node {
        *self
            .nodes
            .entry((scope, rights.clone()))
            .or_insert_with(|| {
                let node = graph.add(Label::None);
                self.pending.push((scope, rights.clone(), node));
                node
            })
    }

    /// Adds the edges from every such node, and returns the node of a cluster administrator.
    pub fn finish(mut self, graph: &mut Graph) -> Node {
        while let Some((scope, rights, node)) = self.pending.pop() {
            let edge = Edge::from(node);
            if let Some((words, truth)) = self.way_to_cluster_admin(scope, &rights) {
                let step = edge.clone().by(How::Kubernetes(words));
                graph.link(step.conditional_if(truth != Truth::Yes), self.cluster_admin);
                if truth == Truth::Yes {
                    continue;
                }
            }
            self.link_unnamed(&edge, scope, &rights, graph);
            self.link_named(&edge, scope, &rights, graph);
            self.link_more_rights(&edge, scope, &rights, graph);
            self.link_impersonated(&edge, &rights, graph);
        }
        if !graph.edges_to(self.cluster_admin).is_empty() {
            let edge = Edge::from(self.cluster_admin);
            self.link_unnamed(&edge, Scope::Cluster, &all_in_namespace(), graph);
            graph.link(edge, self.node_roles);
        }
        self.cluster_admin
    }

    /// By the rights that hold on objects of any name.
    fn link_unnamed(&mut self, edge: &Edge, scope: Scope<'a>, rights: &Rights, graph: &mut Graph) {
        let has = |right| rights.has(right);
        let creates = has(Right::CreateAccounts);
        for (use_, is_given) in [
            (Use::RunPod, has(Right::RunPods)),
            (Use::MintToken, has(Right::MintTokens)),
            (
                Use::EnterPod,
                has(Right::EnterPods) || rights.has_some(Right::WriteWebhooks),
            ),
            (Use::Impersonate, has(Right::ImpersonateAccounts)),
            (
                Use::TokenSecret,
                has(Right::CreateSecrets) && has(Right::ReadSecrets),
            ),
            (Use::CreateAndRun, creates && has(Right::RunPods)),
            (Use::CreateAndMint, creates && has(Right::MintTokens)),
        ] {
            if is_given {
                let to = self.uses.node(scope, use_, graph);
                graph.link(edge.clone(), to);
            }
        }
        if rights.has_some(Right::ProxyNodes) {
            // Which pods run on a named node is not read.
            let edge = edge.clone().conditional_if(!has(Right::ProxyNodes));
            let pods = self.uses.node(Scope::Cluster, Use::EnterPod, graph);
            graph.link(edge.clone(), pods);
            graph.link(edge, self.node_roles);
        }
        if has(Right::RunPods) && self.may_admit_host_access(scope) {
            // Other admission controllers may refuse such a pod.
            let step = edge.clone().by(How::Kubernetes("runs a pod with"));
            let host = graph.add(Label::Name("host access".into()));
            graph.link(step.conditional_if(true), host);
            graph.link(Edge::from(host), self.node_roles);
        }
    }

    /// By the rights that `resourceNames` limits.
    fn link_named(&mut self, edge: &Edge, scope: Scope<'a>, rights: &Rights, graph: &mut Graph) {
        let creates = rights.has(Right::CreateAccounts);
        for (right, use_, is_given) in [
            (Right::MintTokens, Use::MintToken, true),
            (Right::MintTokens, Use::CreateAndMint, creates),
            (Right::ImpersonateAccounts, Use::Impersonate, true),
        ] {
            for name in rights.names(right).filter(|_| is_given) {
                self.uses.link_named(edge, scope, use_, name, graph);
            }
        }

        // Whoever may write one controller may set any ServiceAccount in it.
        let mut running = rights.only(&[Right::CreateAccounts]);
        running.add(&Rights::of(&[Right::RunPods]));
        let mut creatable = rights.names(Right::CreateByApply);
        if creatable.any(|it| rights.has_on(Right::Patch, it)) {
            let to = self.node(scope, &running, graph);
            graph.link(edge.clone(), to);
        }
        if rights
            .names(Right::RunPods)
            .chain(rights.names(Right::EnterPods))
            .next()
            .is_none()
        {
            return;
        }
        for holder in self.uses.holders_in(scope) {
            let subject = holder.subject();
            if !rights.has(Right::RunPods)
                && rights.has_on(
                    Right::RunPods,
                    &format!("{}/{}", super::plural(&subject.kind), subject.name),
                )
            {
                let to = self.node(Scope::Namespace(&subject.namespace), &running, graph);
                graph.link(edge.clone(), to);
            }
            let pods = rights.names(Right::EnterPods);
            let truth = Truth::any(pods.map(|name| holder.workload.has_pod(name)));
            if truth != Truth::No {
                link_pods(
                    &edge.clone().conditional_if(truth != Truth::Yes),
                    holder,
                    graph,
                );
            }
        }
    }

    /// By binding or rewriting a role.
    fn link_more_rights(
        &mut self,
        edge: &Edge,
        scope: Scope<'a>,
        rights: &Rights,
        graph: &mut Graph,
    ) {
        let has = |right| rights.has(right);
        let binding = rights.only(&[Right::WriteBindings, Right::WriteClusterBindings]);
        let binds = !binding.is_empty();
        let binds_own_role = binds && rights.has_some(Right::BindRoles) && has(Right::CreateRoles);
        let mut gained = BTreeMap::<_, Rights>::new();
        if (binds && has(Right::BindClusterRoles))
            || (has(Right::EscalateRoles) && (has(Right::ChangeRoles) || binds_own_role))
        {
            gained.insert(scope, all_in_namespace());
        }
        let roles = &self.bindings.roles;
        for name in rights.names(Right::BindClusterRoles).filter(|_| binds) {
            let mut bound = roles.get(&Key::new("", name)).cloned().unwrap_or_default();
            if !rights.has_some(Right::WriteClusterBindings) {
                bound.keep_namespaced();
            }
            gained.entry(scope).or_default().add(&bound);
        }
        if rights.has_some(Right::WriteBindings) && rights.has_some(Right::BindRoles) {
            for (role, bound) in roles.iter().filter(|it| !it.0.namespace.is_empty()) {
                let its = Scope::Namespace(&role.namespace);
                if scope.includes(its) && rights.has_on(Right::BindRoles, &role.name) {
                    gained.entry(its).or_default().add(bound);
                }
            }
        }
        for (its, mut more) in gained {
            if rights.clone().add(&more) {
                // A role that was bound may allow binding the next.
                more.add(&binding);
                if its != Scope::Cluster {
                    more.keep_namespaced();
                }
                self.link_gained(edge.clone(), its, &more, graph);
            }
        }
        if rights.meet_on_a_name(Right::EscalateRoles, Right::ChangeRoles) {
            // The Role that it may rewrite may be bound only to others.
            let edge = edge.clone().conditional_if(true);
            self.link_gained(edge, scope, &all_in_namespace(), graph);
        }
    }

    fn link_gained(&mut self, edge: Edge, scope: Scope<'a>, rights: &Rights, graph: &mut Graph) {
        let node = graph.add(Label::Name("more rights".into()));
        let to = self.node(scope, rights, graph);
        graph.link(edge.by(How::Kubernetes("gives itself")), node);
        graph.link(Edge::from(node), to);
    }

    fn link_impersonated(&self, edge: &Edge, rights: &Rights, graph: &mut Graph) {
        let users = rights.names(Right::ImpersonateUsers);
        let groups = rights.names(Right::ImpersonateGroups);
        let groups = groups.filter(|_| rights.has_some(Right::ImpersonateSomeone));
        let subjects = (users.map(|it| Subject::User(it.into())))
            .chain(groups.map(|it| Subject::Group(it.into())));
        for node in subjects.filter_map(|it| self.subjects.get(&it)) {
            graph.link(edge.clone().by(How::Kubernetes("acts as")), *node);
        }
    }

    /// False only where Pod Security refuses host access.
    fn may_admit_host_access(&self, scope: Scope) -> bool {
        let known = match scope {
            Scope::Cluster => None,
            Scope::Namespace(name) => self.inventory.namespaces().get(name),
        };
        let level = known.and_then(|it| it.labels.get(POD_SECURITY));
        !self.inventory.aws.node_roles.is_empty() && level.is_none_or(|it| it == "privileged")
    }

    /// With the words that come before "cluster administrator".
    fn way_to_cluster_admin(&self, scope: Scope, rights: &Rights) -> Option<(&'static str, Truth)> {
        let (has, has_some) = (|it| rights.has(it), |it| rights.has_some(it));
        let binds = |role| {
            has_some(Right::WriteClusterBindings) && rights.has_on(Right::BindClusterRoles, role)
        };
        let binds_own_role = has(Right::CreateClusterRoles)
            && has_some(Right::WriteClusterBindings)
            && has_some(Right::BindClusterRoles);
        let escalates =
            has(Right::EscalateClusterRoles) && (has(Right::ChangeClusterRoles) || binds_own_role);
        let escalates_one =
            rights.meet_on_a_name(Right::EscalateClusterRoles, Right::ChangeClusterRoles);
        let impersonates = has(Right::ImpersonateUsers)
            || (has_some(Right::ImpersonateSomeone)
                && rights.has_on(Right::ImpersonateGroups, "system:masters"));
        let signers = ["kubernetes.io/kube-apiserver-client", "kubernetes.io/*"];
        let approves = has(Right::ApproveCertificates)
            && (signers.iter()).any(|it| rights.has_on(Right::ApproveForSigners, it));
        let [namespace, name] = AWS_AUTH;
        let maps = self.has_aws_auth
            && scope.includes(Scope::Namespace(namespace))
            && rights.has_on(Right::WriteConfigMaps, name);
        let ways = [
            (has(Right::Everything), "is", Truth::Yes),
            (
                binds("cluster-admin") || escalates,
                "makes itself",
                Truth::Yes,
            ),
            (impersonates, "impersonates a", Truth::Yes),
            // The ClusterRole that it may rewrite may be bound only to others.
            (escalates_one, "makes itself", Truth::Maybe),
            // EKS signs no client certificates, and may be set to ignore `aws-auth`.
            (approves, "approves a certificate for a", Truth::Maybe),
            (maps, "edits aws-auth to become", Truth::Maybe),
        ];
        let (_, words, truth) = ways.into_iter().find(|(is_open, ..)| *is_open)?;
        Some((words, truth))
    }
}

fn all_in_namespace() -> Rights {
    Rights::of(&[
        Right::RunPods,
        Right::MintTokens,
        Right::EnterPods,
        Right::CreateAccounts,
        Right::WriteConfigMaps,
    ])
}
