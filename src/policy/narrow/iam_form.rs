//! Rewrites what comes from a guardrail so that a role's policy can hold it, and makes it short.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Work,
    sets::{entries, rebuilt},
};
use crate::policy::{
    arn_pattern::ArnPattern,
    formats,
    pattern::{Form, Pattern},
    place::Place,
    statement::{Constraint, Statement},
};

impl Work {
    /// IAM takes no wildcard in an action's service, so each known service is written out. `None`
    /// if no action is left.
    pub(super) fn with_services(&self, statement: &Statement) -> Option<Statement> {
        let mut actions = Vec::new();
        for action in statement.action.patterns() {
            let service = action.text.split(':').next().unwrap_or_default();
            if action.text == "*" || !service.contains(['*', '?']) {
                actions.push(action.clone());
                continue;
            }
            let names = self
                .known_actions(action)
                .filter_map(|it| it.split_once(':'));
            let services: BTreeSet<_> = names.map(|(service, _)| service).collect();
            let whole = |service| Pattern::plain(&format!("{service}:*"), Form::Action);
            let services: Vec<_> = services.into_iter().map(whole).collect();
            actions.extend(self.common(std::slice::from_ref(action), &services));
        }
        let (action, resource) = (&statement.action, Constraint::clone(&statement.resource));
        (!actions.is_empty()).then(|| rebuilt(statement, action.with_patterns(actions), resource))
    }

    /// The statement with one action, for each known action of its wildcards.
    pub(super) fn with_known_actions(&self, statement: &Statement) -> Vec<Statement> {
        let patterns = statement.action.patterns().iter();
        let wildcards = patterns
            .filter(|it| !statement.action.negated && it.text != "*" && !it.glob.is_literal());
        let one = |name| {
            rebuilt(
                statement,
                Constraint::actions([name]),
                Constraint::clone(&statement.resource),
            )
        };
        wildcards
            .flat_map(|it| self.known_actions(it))
            .map(one)
            .collect()
    }

    /// The statements with those left out that another covers, and the rest joined where they
    /// differ only in their actions, or only in their resources.
    pub(super) fn merged(&self, statements: &[Statement]) -> Vec<Statement> {
        let mut kept = Vec::<Statement>::new();
        let covers = |outer: &Statement, inner: &Statement| {
            let (others, action) = (vec![(0, outer)], inner.entries().next().flatten());
            inner.is_trivially_covered(
                inner.entry(action),
                others,
                &mut BTreeMap::new(),
                &self.budget,
            )
        };
        for cell in statements.iter().flat_map(cells) {
            if !kept.iter().any(|old| covers(old, &cell)) {
                kept.retain(|old| !covers(&cell, old));
                kept.push(cell);
            }
        }
        joined(joined(kept, true), false)
    }
}

/// The statement as one for each pair of an action and a resource.
pub fn cells(statement: &Statement) -> impl Iterator<Item = Statement> {
    entries(&statement.action)
        .into_iter()
        .flat_map(move |action| {
            let resources = entries(&statement.resource).into_iter();
            resources.map(move |resource| rebuilt(statement, action.clone(), resource))
        })
}

/// Joins the lists of actions, or else of resources, of statements that are otherwise the same.
fn joined(statements: Vec<Statement>, by_actions: bool) -> Vec<Statement> {
    let (mut groups, mut positions) = (Vec::<Statement>::new(), BTreeMap::new());
    for statement in statements {
        let (list, name) = if by_actions {
            (&statement.action, "Action")
        } else {
            (&statement.resource, "Resource")
        };
        let mut rest = statement.to_json();
        if let Some(fields) = rest.as_object_mut() {
            fields.remove(name);
        }
        let position = *positions.entry(rest.to_string()).or_insert(groups.len());
        let Some(group) = groups.get_mut(position) else {
            groups.push(statement);
            continue;
        };
        group.services |= statement.services;
        let held = if by_actions {
            &mut group.action
        } else {
            &mut group.resource
        };
        *held = held
            .with_patterns([held.patterns(), list.patterns()].concat())
            .into();
    }
    groups
}

/// In a role a wildcard runs on past its field, and in a ceiling it does not. This writes out the
/// partition and the service, and with `whole` the region and the account too.
pub fn placed(statement: &Statement, place: Place, whole: bool) -> Option<Statement> {
    let action = statement.action.patterns().first()?;
    let (own_service, _) = action.text.split_once(':').unwrap_or(("*", ""));
    let write_out = |resource: &Pattern| {
        let arn = ArnPattern::new(resource);
        if !resource.text.starts_with("arn:") || arn.is_short() {
            return Some(resource.clone());
        }
        let or = |field: &str, value: Option<&str>| match value {
            Some(value) if field.contains(['*', '?']) => value.to_owned(),
            _ => field.to_owned(),
        };
        let service = or(arn.service(), Some(own_service));
        let formats = formats::for_service(&service);
        let typed = formats.iter().find(|it| it.is_type_of(arn.name()));
        let format = typed.or_else(|| formats.iter().find(|it| it.head().is_empty()));
        let value = |has_none: bool, own| has_none.then_some("").or(own).filter(|_| whole);
        let region = value(format.is_some_and(|it| it.region.is_empty()), place.region);
        let account = value(
            format.is_some_and(|it| it.account.is_empty()),
            place.account,
        );
        let partition = or(arn.partition(), Some(place.partition()));
        let (region, account) = (or(arn.region(), region), or(arn.account(), account));
        let text = format!(
            "arn:{partition}:{service}:{region}:{account}:{}",
            arn.name()
        );
        Pattern::new(&text, Form::Resource, resource.dialect).ok()
    };
    let resources: Option<Vec<_>> = statement
        .resource
        .patterns()
        .iter()
        .map(write_out)
        .collect();
    let resource = statement.resource.with_patterns(resources?);
    (!resource.negated).then(|| rebuilt(statement, Constraint::clone(&statement.action), resource))
}
