//! Which of a namespace's roles hold which steps of each escalation path.
//!
//! Roles are ranked: what IAM already holds comes before what is only asked for, and then the
//! older role comes first. A role is blamed for a path that it completes with those ranked before it.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    policy::{EscalationActions, EscalationPath, EscalationScope, Steps},
    role::{
        guardrail::{Contribution, OpenPath},
        iamrole::{KIND, parsed::ParsedIamrole, resource::State},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    InIam,
    /// There is an IAM role, but no record of its actions, and it is not in step with its spec.
    PerhapsInIam,
    Requested,
}

/// A presence, and a position by age.
pub type Rank = (Presence, usize);

/// The rank of a write that is being admitted.
pub const LAST: Rank = (Presence::Requested, usize::MAX);

pub struct Holders {
    pub scope: Arc<EscalationScope>,
    /// By a path's index, the first two roles that hold each set of its steps. One of the two may
    /// be the role that is being judged. A path has few such sets, however many roles there are.
    by_path: BTreeMap<usize, BTreeMap<Steps, Vec<Holder>>>,
    /// The first two Iamroles with an IAM role of which nothing is known.
    unreadable: Vec<Arc<ParsedIamrole>>,
}

struct Holder {
    rank: Rank,
    role: Arc<ParsedIamrole>,
    /// The steps are those in its status, and not those in its spec.
    is_recorded: bool,
}

impl Holders {
    pub fn nobody(scope: &Arc<EscalationScope>) -> Self {
        Self {
            scope: scope.clone(),
            by_path: BTreeMap::new(),
            unreadable: Vec::new(),
        }
    }

    /// `roles` come oldest first. A spec's steps count if IAM has them, or if it will be written:
    /// `passes_alone` says so, and it completes no path that it `is_refused_for`.
    pub fn new<'a>(
        roles: impl Iterator<Item = &'a Arc<ParsedIamrole>> + Clone,
        scope: &Arc<EscalationScope>,
        is_refused_for: impl Fn(&ParsedIamrole, &EscalationPath) -> bool,
        passes_alone: impl Fn(&ParsedIamrole) -> bool,
    ) -> Self {
        let unreadable = roles.clone().filter(|role| is_unknown(role));
        let mut holders = Self {
            unreadable: unreadable.take(2).cloned().collect(),
            ..Self::nobody(scope)
        };
        let roles = roles.enumerate();
        for tier in [Presence::InIam, Presence::PerhapsInIam, Presence::Requested] {
            for (position, role) in roles.clone() {
                let rank = (tier, position);
                let paths = holders.paths_to_add(role, tier);
                let is_held_back = || {
                    let mut blamed = holders.blamed_for(role, position).into_iter();
                    blamed.any(|it| !it.confined && is_refused_for(role, it.path))
                };
                let will_be_written = || !role.deleting && !is_held_back() && passes_alone(role);
                if !paths.is_empty() && (tier != Presence::Requested || will_be_written()) {
                    for (path, steps) in paths {
                        holders.add(path, steps, role, rank, false);
                    }
                }
                if let (Presence::InIam, Some(recorded)) = (tier, &role.recorded.escalation) {
                    for (path, steps) in partial_steps(recorded) {
                        holders.add(path, steps, role, rank, true);
                    }
                }
            }
        }
        holders
    }

    /// The paths in which the spec has steps of this presence that are not indexed yet.
    fn paths_to_add(
        &self,
        role: &ParsedIamrole,
        tier: Presence,
    ) -> Vec<(&'static EscalationPath, Steps)> {
        let actions = role.actions_in(&self.scope);
        let held = actions.as_deref().into_iter().flat_map(partial_steps);
        held.filter(|(path, steps)| {
            self.has_room(path, *steps, role) && self.presence(role, path) == tier
        })
        .collect()
    }

    fn has_room(&self, path: &EscalationPath, steps: Steps, role: &ParsedIamrole) -> bool {
        let first = self.by_path.get(&path.index).and_then(|it| it.get(&steps));
        match first.map(Vec::as_slice) {
            None | Some([]) => true,
            Some([only]) => only.role.key.name != role.key.name,
            Some(_) => false,
        }
    }

    fn add(
        &mut self,
        path: &EscalationPath,
        steps: Steps,
        role: &Arc<ParsedIamrole>,
        rank: Rank,
        is_recorded: bool,
    ) {
        if self.has_room(path, steps, role) {
            let sets = self.by_path.entry(path.index).or_default();
            sets.entry(steps).or_default().push(Holder {
                rank,
                role: role.clone(),
                is_recorded,
            });
        }
    }

    fn blamed_for(&self, role: &ParsedIamrole, position: usize) -> Vec<OpenPath> {
        let actions = role.actions_in(&self.scope).unwrap_or_default();
        let rank = |path: &_| (self.presence(role, path), position);
        self.open_paths(&role.key.name, &actions, rank)
    }

    /// Whether IAM has the steps of this path that the role's spec asks for.
    pub fn presence(&self, role: &ParsedIamrole, path: &EscalationPath) -> Presence {
        let wanted = role
            .actions_in(&self.scope)
            .map(|actions| actions.steps(path));
        match &role.recorded.escalation {
            Some(held) if held.steps(path).includes(wanted.unwrap_or_default()) => Presence::InIam,
            Some(_) => Presence::Requested,
            None if !has_iam_role(role) => Presence::Requested,
            None if is_in_state(role, State::Ready) => Presence::InIam,
            None => Presence::PerhapsInIam,
        }
    }

    /// The paths that the role of this name opens, alone or with the roles ranked before it.
    pub fn open_paths(
        &self,
        name: &str,
        own: &EscalationActions,
        rank: impl Fn(&EscalationPath) -> Rank,
    ) -> Vec<OpenPath> {
        let open = |(path, steps): (&'static EscalationPath, Steps)| {
            let rank = rank(path);
            let earlier = self.ranked_before(path, rank, name);
            let escalating =
                contributions(path, steps, path.escalating_steps(), &earlier, &self.scope);
            let escalating = escalating.or_else(|| self.unknown(path, rank, name));
            let (others, confined) = match escalating {
                Some(others) => (others, false),
                None => (
                    contributions(path, steps, path.every_step(), &earlier, &self.scope)?,
                    true,
                ),
            };
            Some(OpenPath {
                path,
                own: own.taking(path, steps),
                others,
                confined,
            })
        };
        own.held_steps().filter_map(open).collect()
    }

    /// For each set of steps, the first other role that holds it and ranks before `rank`.
    fn ranked_before(
        &self,
        path: &EscalationPath,
        rank: Rank,
        name: &str,
    ) -> Vec<(Steps, &Holder)> {
        let sets = self.by_path.get(&path.index).into_iter().flatten();
        let first = sets.filter_map(|(steps, holders)| {
            let holder = holders.iter().find(|it| it.role.key.name != name)?;
            (holder.rank < rank).then_some((*steps, holder))
        });
        let mut first: Vec<_> = first.collect();
        first.sort_by_key(|(_, holder)| holder.rank);
        first
    }

    /// An unreadable role may hold any step, so no step may be added beside it.
    fn unknown(
        &self,
        path: &EscalationPath,
        (presence, _): Rank,
        name: &str,
    ) -> Option<Vec<Contribution>> {
        let role = self.unreadable.iter().find(|role| role.key.name != name)?;
        let contribution = Contribution::Unknown {
            kind: KIND.kind,
            role: role.key.name.clone(),
        };
        (path.can_be_split() && presence == Presence::Requested).then(|| vec![contribution])
    }
}

/// What other roles bring to make `own` steps into the `needed` ones. Those roles must lack one of
/// the role's steps, or it would be blamed for a path that is open without it.
fn contributions(
    path: &EscalationPath,
    own: Steps,
    needed: Steps,
    earlier: &[(Steps, &Holder)],
    scope: &Arc<EscalationScope>,
) -> Option<Vec<Contribution>> {
    let with_roles_that_lack = |step: Steps| {
        let (mut missing, mut others) = (needed.without(own), Vec::new());
        for (steps, holder) in earlier.iter().filter(|(steps, _)| !steps.includes(step)) {
            let left = missing.without(*steps);
            if left != missing {
                others.push(holder.contribution(path, missing.without(left), scope));
                missing = left;
            }
        }
        (missing == Steps::NONE).then_some(others)
    };
    let steps = own.each().filter(|step| needed.includes(*step));
    steps.filter_map(with_roles_that_lack).min_by_key(Vec::len)
}

impl Holder {
    fn contribution(
        &self,
        path: &EscalationPath,
        steps: Steps,
        scope: &Arc<EscalationScope>,
    ) -> Contribution {
        let in_spec = self.role.actions_in(scope);
        let in_spec = in_spec.as_deref();
        let held = if self.is_recorded {
            self.role.recorded.escalation.as_ref()
        } else {
            in_spec
        };
        Contribution::Actions {
            kind: KIND.kind,
            role: self.role.key.name.clone(),
            actions: held.map(|it| it.taking(path, steps)).unwrap_or_default(),
            only_in_iam: !in_spec.is_some_and(|actions| actions.steps(path).includes(steps)),
        }
    }
}

fn partial_steps(
    actions: &EscalationActions,
) -> impl Iterator<Item = (&'static EscalationPath, Steps)> {
    (actions.held_steps()).filter(|(path, _)| path.can_be_split())
}

fn is_unknown(role: &ParsedIamrole) -> bool {
    has_iam_role(role) && role.recorded.escalation.is_none() && role.spec_actions().is_none()
}

fn has_iam_role(role: &ParsedIamrole) -> bool {
    role.recorded.id.is_some()
}

/// Whether the status gives this state, and is about the present spec.
pub fn is_in_state(role: &ParsedIamrole, state: State) -> bool {
    let generations = role.generation.zip(role.recorded.observed_generation);
    role.recorded.state.as_deref() == Some(state.name())
        && generations.is_none_or(|(present, observed)| present == observed)
}
