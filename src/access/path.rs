//! A path as users see it: in words, and as steps in JSON.

use std::{fmt, sync::Arc};

use serde::{Serialize, Serializer};
use serde_json::json;

use super::{
    Access,
    graph::{Found, How, Label, Node},
};

/// A longer path keeps its beginning and its last step.
pub const MOST_STEPS: usize = 100;

#[derive(Clone, Default)]
pub struct Path {
    pub(super) steps: Vec<Step>,
    pub(super) is_shortened: bool,
}

#[derive(Clone)]
pub(super) struct Step {
    how: How,
    /// An ARN where one is known.
    to: Arc<str>,
    pub name: Arc<str>,
}

impl Access<'_> {
    pub(super) fn path(&self, found: &Found) -> Path {
        let is_shortened = found.step_count() > MOST_STEPS;
        let first = found.steps().take(MOST_STEPS - usize::from(is_shortened));
        let steps = first.chain(found.last_step().filter(|_| is_shortened));
        Path {
            steps: steps.map(|(how, node)| self.step(how, node)).collect(),
            is_shortened,
        }
    }

    pub(super) fn step(&self, how: How, node: Node) -> Step {
        let (to, name) = match self.graph.label(node) {
            Label::Role(id) => {
                let role = self.roles.get(*id);
                let names = role.map(|role| (role.reference(), role.short_name.clone()));
                names.unwrap_or_default()
            }
            Label::Name(name) => (name.clone(), name.clone()),
            Label::None => Default::default(),
        };
        Step { how, to, name }
    }
}

impl Path {
    /// Whether it says more than that a workload holds a role of its own.
    pub fn is_indirect(&self) -> bool {
        !self.steps.iter().all(Step::is_own)
    }
}

impl Step {
    pub fn is_own(&self) -> bool {
        matches!(self.how, How::Irsa | How::PodIdentity | How::Kube2iam)
    }
}

impl How {
    /// Its name in JSON, if it has one.
    fn name(self) -> Option<&'static str> {
        Some(match self {
            Self::Irsa => "irsa",
            Self::PodIdentity => "pod-identity",
            Self::Kube2iam => "kube2iam",
            Self::Node => "node",
            Self::AssumeRole => "assume-role",
            Self::Rbac(_) => "rbac",
            Self::Escalation(_) => "escalation",
            Self::Kubernetes(_) => return None,
        })
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        match self.how {
            How::Irsa => write!(f, "role {name}"),
            How::PodIdentity => write!(f, "role {name} by Pod Identity"),
            How::Kube2iam => write!(f, "role {name} by kube2iam"),
            How::Node => write!(f, "the node's role {name}"),
            How::AssumeRole => write!(f, "assumes role {name}"),
            How::Rbac(words) | How::Kubernetes(words) => write!(f, "{words} {name}"),
            How::Escalation(path) => write!(f, "can {path} to control role {name}"),
        }
    }
}

/// It follows the name of whoever takes it, and so begins with an arrow.
impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, step) in self.steps.iter().enumerate() {
            let is_after_gap = self.is_shortened && index + 1 == self.steps.len();
            write!(f, "{} → {step}", if is_after_gap { " → …" } else { "" })?;
        }
        Ok(())
    }
}

impl Serialize for Path {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let public = |step: &Step| Some(json!({"step": step.how.name()?, "to": step.to}));
        serializer.collect_seq(self.steps.iter().filter_map(public))
    }
}
