//! The escalation paths that a role opens, alone or with the other roles of its namespace.

use std::{collections::HashMap, sync::Arc};

use super::{Candidate, Judge};
use crate::{
    iam_sync::judge::Applying,
    model::NamespaceInfo,
    policy::{EffectivePolicy, EscalationActions, EscalationPath, EscalationScope, Steps},
    role::{
        Role,
        guardrail::{Contribution, Escalations, Guardrail, OpenPath},
        iamrole::{self, parsed::ParsedIamrole},
    },
};

/// By namespace, the roles that hold some steps of a path that can be split.
#[derive(Default)]
pub struct Neighbours(HashMap<String, Vec<Neighbour>>);

pub struct Neighbour {
    pub kind: &'static str,
    pub name: String,
    pub actions: EscalationActions,
    /// A plan marks one of its values as sensitive.
    pub is_sensitive: bool,
}

impl Neighbours {
    pub fn add(&mut self, namespace: &str, role: Neighbour) {
        if role.actions.has_partial() {
            self.0.entry(namespace.to_owned()).or_default().push(role);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The paths that these actions open. Each role that brings a step is blamed.
    pub fn open_paths(&self, namespace: &str, own: &EscalationActions) -> Vec<OpenPath> {
        let all = self.0.get(namespace).map_or(&[][..], Vec::as_slice);
        let open = |(path, steps): (&'static EscalationPath, Steps)| {
            let escalating = contributions(path, steps, path.escalating_steps(), all);
            let confined = escalating.is_none();
            Some(OpenPath {
                others: escalating
                    .or_else(|| contributions(path, steps, path.every_step(), all))?,
                own: own.taking(path, steps),
                path,
                confined,
            })
        };
        own.held_steps().filter_map(open).collect()
    }
}

/// What others bring to make the `own` steps into the `needed` ones. A role that has them all
/// answers for the path by itself.
fn contributions(
    path: &EscalationPath,
    own: Steps,
    needed: Steps,
    neighbours: &[Neighbour],
) -> Option<Vec<Contribution>> {
    let (mut missing, mut others) = (needed.without(own), Vec::new());
    if missing == needed {
        return None;
    }
    for other in neighbours.iter().filter(|_| path.can_be_split()) {
        let held = other.actions.steps(path);
        let left = missing.without(held);
        if left != missing && !held.includes(needed) {
            others.push(if other.is_sensitive {
                Contribution::Withheld { kind: other.kind }
            } else {
                Contribution::Actions {
                    kind: other.kind,
                    role: other.name.clone(),
                    actions: other.actions.taking(path, missing.without(left)),
                    only_in_iam: false,
                }
            });
            missing = left;
        }
    }
    (missing == Steps::NONE).then_some(others)
}

/// Whether another role could complete a path with it. IAM may still hold steps that the spec has
/// given up, while the role is paused, refused or failing.
pub fn holds_steps(role: &ParsedIamrole) -> bool {
    let in_iam = role.recorded.escalation.as_ref();
    role.has_escalation_actions() || in_iam.is_some_and(EscalationActions::has_partial)
}

impl Judge<'_> {
    /// Nothing writes the attached Denies to these roles.
    pub(super) fn scope(&self, namespace: &NamespaceInfo) -> EscalationScope {
        let mut scope = self.rules.escalation_scope(namespace);
        scope.attached_denies.clear();
        scope
    }

    pub(super) fn escalations(
        &self,
        candidate: &Candidate,
        guardrail: &Guardrail,
        applying: &Applying,
        neighbours: &Neighbours,
    ) -> Escalations {
        if !guardrail.bans_escalation() {
            return Escalations::default();
        }
        let scope = Arc::new(self.scope(applying.namespace));
        let own = self.actions(candidate, guardrail, applying, &scope);
        Escalations {
            open: neighbours.open_paths(applying.namespace.name(), &own),
            were_open: false,
            scope,
        }
    }

    /// Those of the policies that the guardrail counts.
    fn actions(
        &self,
        candidate: &Candidate,
        guardrail: &Guardrail,
        applying: &Applying,
        scope: &EscalationScope,
    ) -> EscalationActions {
        let parts = self.with_context(applying, |it| guardrail.counted_parts(&candidate.role, it));
        let effective: Vec<_> = parts.iter().map(Role::effective_policy).collect();
        let policies = effective.iter().filter_map(EffectivePolicy::upper_bound);
        EscalationActions::of_each(policies, scope)
    }

    pub(super) fn note(&self, candidate: &Candidate, neighbours: &mut Neighbours) {
        if candidate.has_too_many_namespaces() {
            return;
        }
        for name in &candidate.namespaces.named {
            let unlabelled = NamespaceInfo::named(name);
            let namespace = self.namespace(name).unwrap_or(&unlabelled);
            let applying = self.applying(candidate, namespace);
            let banning = applying.guardrails.iter().filter(|it| it.bans_escalation());
            if let Some(strictest) = banning.min_by_key(|it| it.enforcement.effect()) {
                let actions = self.actions(candidate, strictest, &applying, &self.scope(namespace));
                let role = Neighbour {
                    kind: candidate.kind,
                    name: candidate.names.first().cloned().unwrap_or_default(),
                    actions,
                    is_sensitive: candidate.is_sensitive,
                };
                neighbours.add(name, role);
            }
        }
    }

    /// Takes Iamroles that are in the order of their namespaces.
    pub(super) fn note_iamroles(&self, roles: &[Arc<ParsedIamrole>], neighbours: &mut Neighbours) {
        for roles in roles.chunk_by(|a, b| a.key.namespace == b.key.namespace) {
            let name = roles.first().map_or("", |it| &it.key.namespace);
            let unlabelled = NamespaceInfo::named(name);
            let namespace = self.namespace(name).unwrap_or(&unlabelled);
            let scope = Arc::new(self.rules.escalation_scope(namespace));
            for role in roles.iter().filter(|it| holds_steps(it)) {
                let in_spec = role.actions_in(&scope).unwrap_or_default();
                let in_iam = role.recorded.escalation.clone().unwrap_or_default();
                let role = Neighbour {
                    kind: iamrole::KIND.kind,
                    name: role.key.name.clone(),
                    actions: in_spec.with(&in_iam),
                    is_sensitive: false,
                };
                neighbours.add(name, role);
            }
        }
    }
}
