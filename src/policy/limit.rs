//! Rewrites a limit's Allows as Denies, so that one policy can stand for a role and its limits.
//!
//! Each Deny applies only to requests that the limit does not allow. Together they may miss some
//! of those, because a statement cannot say "neither this Allow nor that one".

use std::{collections::BTreeMap, sync::Arc};

use super::{
    glob::Token,
    pattern::{Form, Pattern},
    statement::{Constraint, Policy, SetOperator, Statement, Subject},
};
use crate::model::Budget;

/// The Denies that follow from `limit`, a policy of Allows, for the services that `identity`
/// allows. If the budget runs out there are fewer, which leaves the bound wider but still true.
pub fn implied_denies(limit: &Policy, identity: &Policy) -> Vec<Statement> {
    let budget = Budget::default();
    let mut denies = Vec::new();
    if !limit.statements.is_empty() && limit.allows().all(|allow| !allow.action.negated) {
        let listed = limit.allows().flat_map(|allow| allow.action.patterns());
        let listed = Constraint::any_of(Subject::Action, listed.cloned().collect());
        denies.push(deny(listed.negation(), Constraint::resource("*")));
    }
    for (positions, actions) in actions_by_allows(limit, identity, &budget) {
        let allows = positions.iter().filter_map(|at| limit.statements.get(*at));
        let allows: Vec<_> = allows.collect();
        let actions = Constraint::any_of(Subject::Action, actions);
        denies.extend(denies_outside(&allows, actions, &budget));
    }
    denies
}

/// Entries of `Action`, grouped by the positions of the limit's Allows that may overlap them.
fn actions_by_allows(
    limit: &Policy,
    identity: &Policy,
    budget: &Budget,
) -> BTreeMap<Vec<usize>, Vec<Pattern>> {
    let any_action = Pattern::plain("*", Form::Action);
    let services = identity.services();
    let written = limit.allows().chain(identity.allows());
    let written = written.flat_map(|allow| allow.action.patterns());
    let actions: BTreeMap<_, _> = written
        .chain([&any_action])
        .filter(|action| action.glob.services & services != 0)
        .map(|action| (&action.text, action))
        .collect();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for action in actions.into_values() {
        let positions: Vec<_> = (limit.statements.iter().enumerate())
            .filter(|(_, allow)| may_overlap(&allow.action, action, budget))
            .map(|(position, _)| position)
            .collect();
        if !budget.spend(8 * positions.len()) {
            break;
        }
        groups.entry(positions).or_default().push(action.clone());
    }
    groups
}

fn may_overlap(actions: &Constraint, action: &Pattern, budget: &Budget) -> bool {
    budget.spend(1 + actions.patterns().len() / 4);
    let mut listed = actions.patterns().iter().map(|pattern| &pattern.glob);
    if actions.negated {
        !listed.any(|glob| glob.covers(&action.glob, budget))
    } else {
        listed.any(|glob| glob.may_overlap(&action.glob, budget))
    }
}

/// Denies the actions where none of `allows` applies. No other Allow may overlap the actions.
fn denies_outside(allows: &[&Statement], actions: Constraint, budget: &Budget) -> Vec<Statement> {
    let everywhere = deny(actions, Constraint::resource("*"));
    let Some((first, others)) = allows.split_first() else {
        return vec![everywhere];
    };
    let mut denies = Vec::new();
    let base = Statement {
        origin: first.origin.clone(),
        ..everywhere
    };
    if let Some(allowed) = allowed_resources(allows, budget) {
        denies.push(Statement {
            resource: allowed.negation().into(),
            ..base.clone()
        });
    }
    for condition in &first.conditions {
        let has_it = |other: &&Statement| {
            let mut theirs = other.conditions.iter();
            theirs.any(|theirs| theirs.equals(condition, budget))
        };
        if others.iter().all(has_it) && budget.spend(copy_cost(condition)) {
            denies.push(base.clone().when([condition.negation()]));
        }
    }
    denies
}

/// The resources of all the Allows together, unless that is every resource or cannot be one list.
fn allowed_resources(allows: &[&Statement], budget: &Budget) -> Option<Arc<Constraint>> {
    let resources = allows.iter().map(|allow| &allow.resource);
    if resources.clone().any(|list| list.is_wildcard())
        || !budget.spend(resources.clone().map(|list| copy_cost(list)).sum())
    {
        return None;
    }
    if let [only] = allows {
        return Some(only.resource.clone());
    }
    if resources.clone().any(|list| list.negated) {
        return None;
    }
    let patterns = resources.flat_map(|list| list.patterns()).cloned();
    Some(Constraint::any_of(Subject::Resource, patterns.collect()).into())
}

/// The steps charged for a copy, so that the budget bounds memory too.
fn copy_cost(list: &Constraint) -> usize {
    let entries = list.patterns().iter();
    100 + entries.map(|entry| 8 * entry.text.len()).sum::<usize>()
}

fn deny(actions: Constraint, resources: Constraint) -> Statement {
    Statement {
        allows: false,
        ..Statement::allow(actions, resources)
    }
}

impl Policy {
    /// Whether an Allow is written as every action on every resource, with no condition.
    pub(super) fn has_allow_of_everything(&self) -> bool {
        self.allows().any(|allow| {
            allow.action.is_wildcard()
                && allow.resource.is_wildcard()
                && allow.conditions.is_empty()
        })
    }
}

impl Constraint {
    /// Whether it is an `Action` or a `Resource` that lists `*`.
    fn is_wildcard(&self) -> bool {
        let mut entries = self.patterns().iter();
        !self.negated && entries.any(|entry| entry.glob.tokens == [Token::Many])
    }

    /// The constraint that holds exactly when this one does not.
    fn negation(&self) -> Self {
        Self {
            negated: !self.negated,
            if_absent: self.key().is_some() && !self.if_absent,
            set_operator: self.set_operator.map(|operator| match operator {
                SetOperator::ForAllValues => SetOperator::ForAnyValue,
                SetOperator::ForAnyValue => SetOperator::ForAllValues,
            }),
            ..self.clone()
        }
    }
}
