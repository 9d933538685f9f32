//! Known ways for a role to gain more than its policy names.
//!
//! A policy is reduced once to the paths' actions that it allows. Whether a path is open, to one
//! role or to several together, is then a question about small sets.

mod confined;
mod narrowing;
mod paths;
mod scope;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, ops::ControlFlow, sync::LazyLock};

pub use self::{
    paths::{EscalationPath, Steps},
    scope::EscalationScope,
};
use super::{
    compare::{Comparison, Question},
    pattern::{Form, Pattern},
    statement::{Constraint, Policy, Statement},
    widen::widen,
};
use crate::model::{Budget, FieldPath};

/// Follows an action's name in a status.
const CONFINED: &str = " (confined)";

/// The actions of known paths that a policy allows, on some resource and in some context.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EscalationActions {
    allowed: BTreeMap<&'static str, AllowedAction>,
    /// For each path in turn. Empty if no action is allowed.
    steps: Vec<Steps>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AllowedAction {
    pub name: &'static str,
    /// It can be ordinary work, and is aimed only at resources that the policy names.
    pub confined: bool,
    /// False if it was neither proved nor ruled out.
    pub proven: bool,
}

/// A path that one policy leaves open by itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Escalation {
    /// Completes "the role can ...".
    pub name: &'static str,
    pub confined: bool,
    pub proven: bool,
}

/// What is asked of a policy about one action.
struct Action {
    /// As in `Glob::services`.
    services: u64,
    /// Allows this action alone, wherever it is a step of a path.
    anywhere: Policy,
    /// Allows it on the resources that no confined grant reaches. `None` unless it is in a path
    /// that can be confined.
    unnamed: Option<Policy>,
    /// It is in a path that can be split between roles.
    is_partial: bool,
}

static ACTIONS: LazyLock<BTreeMap<&'static str, Action>> = LazyLock::new(|| {
    let mut actions = BTreeMap::new();
    for path in EscalationPath::all() {
        for name in path.actions() {
            let action = actions.entry(name).or_insert_with(|| Action {
                services: Pattern::plain(name, Form::Action).glob.services,
                anywhere: allowing(name, confined::target_resources(name)),
                unnamed: None,
                is_partial: false,
            });
            action.is_partial |= path.can_be_split();
            if path.can_be_confined {
                action.unnamed = Some(allowing(name, confined::unnamed_resources(name)));
            } else {
                action.anywhere = allowing(name, Constraint::resource("*"));
            }
        }
    }
    actions
});

fn allowing(action: &str, resources: Constraint) -> Policy {
    Policy::new(vec![Statement::allow(
        Constraint::actions([action]),
        resources,
    )])
}

/// The paths whose every step the policy allows.
pub fn escalations(policy: &Policy, scope: &EscalationScope) -> Vec<Escalation> {
    let actions = EscalationActions::in_scope(policy, scope);
    let open = |path: &EscalationPath| {
        let steps = actions.steps(path);
        steps.includes(path.every_step()).then(|| Escalation {
            name: path.name,
            confined: !steps.includes(path.escalating_steps()),
            proven: actions.taking(path, steps).iter().all(|it| it.proven),
        })
    };
    let mut open: Vec<_> = EscalationPath::all().iter().filter_map(open).collect();
    open.dedup_by_key(|path| path.name);
    open
}

impl EscalationActions {
    pub fn from_policy(policy: &Policy) -> Self {
        Self::in_scope(policy, &EscalationScope::default())
    }

    pub fn is_empty(&self) -> bool {
        self.allowed.is_empty()
    }

    /// Whether it has the action, on resources that make a step of an escalation.
    pub fn has_escalating(&self, name: &str, path: &EscalationPath) -> bool {
        let action = self.allowed.get(name);
        action.is_some_and(|action| !(path.can_be_confined && action.confined))
    }

    pub fn has(&self, name: &str) -> bool {
        self.allowed.contains_key(name)
    }

    pub fn in_scope(policy: &Policy, scope: &EscalationScope) -> Self {
        Self::within(policy, scope, &Budget::of(Budget::STEPS / 2))
    }

    /// What any of the policies allows. They share one budget.
    pub fn of_each<'a>(
        policies: impl Iterator<Item = &'a Policy>,
        scope: &EscalationScope,
    ) -> Self {
        let budget = Budget::of(Budget::STEPS / 2);
        let each = policies.map(|policy| Self::within(policy, scope, &budget));
        each.fold(Self::default(), |all, more| all.with(&more))
    }

    fn within(policy: &Policy, scope: &EscalationScope, budget: &Budget) -> Self {
        let services = policy.services();
        let touched = ACTIONS.iter().filter(|(_, action)| {
            action.services & services != 0
                && policy.allows().any(|s| action.is_named_by(s, budget))
        });
        let touched: Vec<_> = touched.collect();
        if touched.is_empty() {
            return Self::default();
        }
        let policy = widest_reading(policy, scope);
        let allowed = touched.into_iter().filter_map(|(name, action)| {
            let (allowed, _) = action.find(name, &policy, scope, budget)?;
            Some(allowed)
        });
        allowed.collect()
    }

    /// The entry of the policy that allows one of the paths' actions, where it is least confined.
    pub fn locate(
        policy: &Policy,
        name: &'static str,
        scope: &EscalationScope,
    ) -> Option<FieldPath> {
        let (policy, budget) = (widest_reading(policy, scope), Budget::of(Budget::STEPS / 8));
        let (_, entry) = ACTIONS.get(name)?.find(name, &policy, scope, &budget)?;
        Some(entry)
    }

    /// Reads what `to_record` wrote. An action that is in no path of this release is left out.
    pub fn from_record(record: &[String]) -> Self {
        let read = |text: &String| {
            let confined = text.strip_suffix(CONFINED);
            let (name, _) = ACTIONS.get_key_value(confined.unwrap_or(text))?;
            Some(AllowedAction {
                name,
                confined: confined.is_some(),
                proven: true,
            })
        };
        record.iter().filter_map(read).collect()
    }

    /// The actions that another role could complete a path with, as a status lists them.
    pub fn to_record(&self) -> Vec<String> {
        let write = |action: &AllowedAction| {
            let mark = if action.confined { CONFINED } else { "" };
            format!("{}{mark}", action.name)
        };
        self.partial().map(write).collect()
    }

    /// Whether another role could complete a path with these.
    pub fn has_partial(&self) -> bool {
        self.partial().next().is_some()
    }

    fn partial(&self) -> impl Iterator<Item = &AllowedAction> {
        let is_partial = |name| ACTIONS.get(name).is_some_and(|action| action.is_partial);
        self.allowed.values().filter(move |it| is_partial(it.name))
    }

    pub fn with(&self, other: &Self) -> Self {
        let both = self.allowed.values().chain(other.allowed.values());
        both.copied().collect()
    }

    pub fn steps(&self, path: &EscalationPath) -> Steps {
        self.steps.get(path.index).copied().unwrap_or_default()
    }

    /// Each path with at least one allowed step, and those steps.
    pub fn held_steps(&self) -> impl Iterator<Item = (&'static EscalationPath, Steps)> {
        let paths = EscalationPath::all().iter().zip(self.steps.iter().copied());
        paths.filter(|(_, steps)| *steps != Steps::NONE)
    }

    /// One allowed action for each wanted step of the path that has any.
    pub fn taking(&self, path: &EscalationPath, wanted: Steps) -> Vec<AllowedAction> {
        let best = |(index, step): (usize, &Vec<&str>)| {
            let allowed = step.iter().filter_map(|name| self.allowed.get(name));
            let best =
                allowed.min_by_key(|it| (path.can_be_confined && it.confined, !it.proven))?;
            let is_wanted = wanted.includes(Steps::only(index))
                || (wanted.includes(Steps::UNCONFINED) && !best.confined);
            is_wanted.then_some(*best)
        };
        path.steps.iter().enumerate().filter_map(best).collect()
    }
}

/// An action that is given twice is confined only if both are.
impl FromIterator<AllowedAction> for EscalationActions {
    fn from_iter<I: IntoIterator<Item = AllowedAction>>(actions: I) -> Self {
        let mut allowed = BTreeMap::new();
        for action in actions {
            allowed.entry(action.name).or_insert(action).confined &= action.confined;
        }
        let steps_of = |path: &EscalationPath| {
            let mut steps = Steps::NONE;
            for (index, step) in path.steps.iter().enumerate() {
                for action in step.iter().filter_map(|name| allowed.get(name)) {
                    steps = steps.with(Steps::only(index));
                    if path.can_be_confined && !action.confined {
                        steps = steps.with(Steps::UNCONFINED);
                    }
                }
            }
            steps
        };
        let steps = if allowed.is_empty() {
            Vec::new()
        } else {
            EscalationPath::all().iter().map(steps_of).collect()
        };
        Self { allowed, steps }
    }
}

fn widest_reading(policy: &Policy, scope: &EscalationScope) -> Policy {
    let statements = policy.statements.iter().chain(&scope.attached_denies);
    let policy = Policy::new(statements.cloned().collect());
    let widened = widen(&policy, &Policy::new(scope.tagged.clone()));
    widened.map(|(widened, _)| widened).unwrap_or(policy)
}

impl Action {
    /// Whether the statement's actions include this one. It is true once the budget is spent.
    fn is_named_by(&self, statement: &Statement, budget: &Budget) -> bool {
        if statement.services & self.services == 0 {
            return false;
        }
        let ours = self.anywhere.allows().flat_map(|s| s.action.patterns());
        let is_listed = ours.map(|ours| &ours.glob).any(|ours| {
            let mut entries = statement.action.patterns().iter();
            entries.any(|entry| entry.glob.covers(ours, budget))
        });
        is_listed != statement.action.negated || budget.is_spent()
    }

    /// How the policy allows it, and by which entry.
    fn find(
        &self,
        name: &'static str,
        policy: &Policy,
        scope: &EscalationScope,
        budget: &Budget,
    ) -> Option<(AllowedAction, FieldPath)> {
        let is_relevant = |statement: &&Statement| self.is_named_by(statement, budget);
        let policy = Policy::new(
            policy
                .statements
                .iter()
                .filter(is_relevant)
                .cloned()
                .collect(),
        );
        let reaches = |policy: &Policy, asked: &Policy, confined| {
            let mut found = None;
            let comparison = Comparison::new(Question::Disjoint, policy, asked, budget);
            comparison.without_examples().each_failure(|failure| {
                let proven = failure.example.is_ok();
                let action = AllowedAction {
                    name,
                    confined,
                    proven,
                };
                let entry = failure.grant.path_of(&failure.grant.action, failure.entry);
                found = Some((action, entry));
                ControlFlow::Break(())
            });
            found
        };
        let of_clusters = (name == "sts:AssumeRole")
            .then(|| confined::unnamed_roles_of_clusters(&policy, &scope.shared_prefixes))
            .flatten()
            .map(|roles| allowing(name, roles));
        let unconfined = self.unnamed.iter().chain(&of_clusters).find_map(|unnamed| {
            let rest = confined::without_named_resources(&policy, unnamed, budget);
            let mut untagged = scope.on_others(unnamed);
            untagged.statements.extend_from_slice(&scope.tagged);
            reaches(&rest, &untagged, false)
        });
        let anywhere = || scope.on_others(&self.anywhere);
        unconfined.or_else(|| reaches(&policy, &anywhere(), self.unnamed.is_some()))
    }
}
