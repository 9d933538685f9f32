//! The graph of who gets what.
//!
//! Where many can each reach many, as under a wildcard trust, the edges go through one node in
//! between. So the graph grows with the sum of the two sides, and not with their product.

mod search;

use std::{collections::HashMap, sync::Arc};

pub use self::search::{Found, Goal, Paths};
use super::{role::RoleId, session::Session};
use crate::model::{FieldPath, Key};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node(pub usize);

/// What a step that ends at a node has reached.
#[derive(Clone, Debug)]
pub enum Label {
    None,
    Role(RoleId),
    /// Such as `shop/api`, or `group admins`.
    Name(Arc<str>),
}

/// The kinds of step. The words come before the name of what is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum How {
    Irsa,
    PodIdentity,
    Kube2iam,
    Node,
    AssumeRole,
    /// It ends at a ServiceAccount.
    Rbac(&'static str),
    /// It ends at a user, a group or more rights, so it is shown in words only.
    Kubernetes(&'static str),
    /// With the name of an escalation path.
    Escalation(&'static str),
}

/// Something that an edge rests on and that could be removed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    Binding(&'static str, Key),
    Trust(RoleId, FieldPath),
    /// The position in `Roles::associations`.
    Association(usize),
    Grant(RoleId, FieldPath),
}

#[derive(Clone, Debug)]
pub struct Edge {
    pub from: Node,
    /// `None` if it is no step, such as from a workload to its own ServiceAccount.
    pub how: Option<How>,
    pub cause: Option<Arc<Cause>>,
    pub conditional: bool,
}

#[derive(Default)]
pub struct Graph {
    labels: Vec<Label>,
    /// By the node at which they end.
    edges: Vec<Vec<Edge>>,
    /// In the order in which they were added.
    pub sessions: Vec<(Session, Node)>,
    session_nodes: HashMap<Session, Node>,
}

impl From<Node> for Edge {
    fn from(from: Node) -> Self {
        Self {
            from,
            how: None,
            cause: None,
            conditional: false,
        }
    }
}

impl Edge {
    pub fn by(self, how: How) -> Self {
        let how = Some(how);
        Self { how, ..self }
    }

    pub fn because(self, cause: impl Into<Option<Cause>>) -> Self {
        let cause = cause.into().map(Arc::new);
        Self { cause, ..self }
    }

    pub fn conditional_if(self, conditional: bool) -> Self {
        Self {
            conditional: self.conditional || conditional,
            ..self
        }
    }
}

impl Graph {
    pub fn add(&mut self, label: Label) -> Node {
        self.labels.push(label);
        self.edges.push(Vec::new());
        Node(self.labels.len() - 1)
    }

    pub fn link(&mut self, edge: Edge, to: Node) {
        if let Some(edges) = self.edges.get_mut(to.0) {
            // Most nodes have one edge, and a new vector would make room for four.
            if edges.is_empty() {
                edges.reserve_exact(1);
            }
            edges.push(edge);
        }
    }

    /// The session's node, which is added if it is new.
    pub fn session(&mut self, session: Session) -> Node {
        if let Some(node) = self.session_nodes.get(&session) {
            return *node;
        }
        let node = self.add(Label::Role(session.role));
        self.session_nodes.insert(session, node);
        self.sessions.push((session, node));
        node
    }

    pub fn node_count(&self) -> usize {
        self.labels.len()
    }

    pub fn label(&self, node: Node) -> &Label {
        self.labels.get(node.0).unwrap_or(&Label::None)
    }

    pub fn edges_to(&self, node: Node) -> &[Edge] {
        self.edges.get(node.0).map_or(&[], Vec::as_slice)
    }
}
