//! Requests that AWS never makes, such as `s3:GetObject` on a bucket or on a queue.
//!
//! A request is impossible only if the catalogue lists resource types for its exact action, and its
//! resource is an ARN of another catalogued type and of none of those.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    arn_pattern::ArnPattern,
    catalogue,
    formats::{self, Format},
    pattern::{Form, Pattern},
    statement::{Constraint, Policy, Statement, Subject},
};
use crate::model::Budget;

/// The formats whose last part holds no `/`, so that a longer name is of another type. Any other
/// format is taken to match as much as it can.
const WITHOUT_SLASH: [(&str, &str); 2] = [("s3", "*"), ("dynamodb", "table/*")];

/// An action's service, and its types as the catalogue lists them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ResourceTypes(&'static str, &'static str);

impl ResourceTypes {
    pub fn of(action: &str) -> Option<Self> {
        catalogue::resource_types(action).map(|(service, types)| Self(service, types))
    }

    fn lists(self, format: &Format) -> bool {
        let is_listed = |name| self.1.split([',']).any(|listed| listed == name);
        format.types_in(self.0).any(is_listed)
    }

    /// The listed formats that belong to the action's own service, or to IAM.
    pub fn formats(self) -> impl Iterator<Item = &'static Format> {
        let near = formats::for_service(self.0).iter();
        near.chain(formats::for_service("iam"))
            .filter(move |format| self.lists(format))
    }

    /// The catalogue is least complete where a service takes another's resources, so each of its
    /// actions may take all of those.
    fn may_take(self, format: &Format) -> bool {
        let is_unsure = |name| name == "*" || self.0 != format.service;
        self.lists(format) || format.types_in(self.0).any(is_unsure)
    }

    /// The resources, of these formats, that the action cannot be used on. Each is a list to match
    /// and a list not to match.
    fn impossible(self, named: &[&'static Format]) -> Vec<[Vec<Pattern>; 2]> {
        if formats::of_any_service().any(|format| self.may_take(format)) {
            return Vec::new();
        }
        let others = named.iter().copied().filter(|it| !self.may_take(it));
        let services: BTreeSet<_> = others.clone().map(|format| format.service).collect();
        let own = services.into_iter().flat_map(formats::for_service);
        let own: Vec<_> = own.filter(|format| self.may_take(format)).collect();
        let (children, rest): (Vec<_>, Vec<_>) =
            others.partition(|other| own.iter().any(|own| is_child(other, own)));
        let own_but_parents = own
            .iter()
            .filter(|own| !children.iter().any(|it| is_child(it, own)));
        let lists = [
            (&rest, own.iter().map(|it| in_any_place(it)).collect()),
            (
                &children,
                own_but_parents.map(|it| in_any_place(it)).collect(),
            ),
        ];
        let lists = lists.into_iter().filter(|(others, _)| !others.is_empty());
        lists
            .map(|(others, own)| [others.iter().map(|it| it.pattern().clone()).collect(), own])
            .collect()
    }
}

fn is_child(format: &Format, parent: &Format) -> bool {
    let rest = format.name.strip_prefix(parent.name);
    WITHOUT_SLASH.contains(&(parent.service, parent.name))
        && (format.service, format.region) == (parent.service, parent.region)
        && rest.is_some_and(|rest| rest.starts_with('/'))
}

/// A name that starts with its type is of that type whatever the region and the account.
fn in_any_place(format: &Format) -> Pattern {
    if format.head().is_empty() && format.service == "s3" {
        return format.pattern().clone();
    }
    let text = format!("arn:*:{}:*:*:{}", format.service, format.name);
    Pattern::plain(&text, Form::Fields)
}

/// Statements that apply only to impossible requests. They cover the actions that the role names,
/// and those that the reference rules out by name.
pub(super) fn requests(role: &Policy, reference: &Policy, budget: &Budget) -> Vec<Statement> {
    let granted = role.allows().filter(|allow| !allow.action.negated);
    let ruled_out = reference.statements.iter();
    let ruled_out = ruled_out.filter(|statement| !statement.grants_by(&statement.action));
    let actions = granted.chain(ruled_out).flat_map(|it| it.action.patterns());
    let actions: BTreeMap<_, _> = actions
        .filter_map(|it| Some((&*it.text, (it, ResourceTypes::of(&it.text)?))))
        .collect();
    let mut by_types = BTreeMap::<_, (BTreeSet<_>, BTreeMap<_, _>)>::new();
    for allow in role.allows() {
        let (named, mut seen) = (named_formats(allow), BTreeSet::new());
        for (action, types) in actions.values().filter(|_| !named.is_empty()) {
            let is_granted = action.glob.services & allow.services != 0
                && budget.spend(allow.action.patterns().len())
                && allow
                    .action
                    .patterns()
                    .iter()
                    .any(|it| it.glob.covers(&action.glob, budget))
                    != allow.action.negated;
            if is_granted {
                let (actions, formats) = by_types.entry(*types).or_default();
                actions.insert(&*action.text);
                if seen.insert(*types) && budget.spend(20 * named.len()) {
                    formats.extend(named.clone());
                }
            }
        }
    }
    let mut statements = Vec::new();
    for (types, (actions, named)) in by_types {
        for [others, own] in types.impossible(&Vec::from_iter(named.into_values())) {
            if !budget.spend(200 * (others.len() + own.len())) {
                return statements;
            }
            let actions = Constraint::actions(actions.iter().copied());
            let others = Constraint::any_of(Subject::Resource, others);
            statements.push(Statement::allow(actions, others).except_on(own));
        }
    }
    statements
}

/// The formats that the statement's resources may have, by their patterns.
fn named_formats(allow: &Statement) -> BTreeMap<&'static str, &'static Format> {
    let mut named = BTreeMap::new();
    for resource in allow.resource.patterns() {
        let arn = ArnPattern::new(resource);
        let name = arn.outline(arn.name());
        let start = name.split('*').next().unwrap_or_default();
        for format in formats::for_service(arn.service()) {
            if start.starts_with(format.head()) || format.head().starts_with(start) {
                named.insert(format.pattern().text.as_str(), format);
            }
        }
    }
    named
}

impl Statement {
    /// The statement, for the resources that match none of these as well. No document can say that.
    pub fn except_on(self, resources: Vec<Pattern>) -> Self {
        let except = (!resources.is_empty()).then(|| Constraint {
            negated: true,
            ..Constraint::any_of(Subject::Resource, resources)
        });
        self.when(except)
    }
}

#[cfg(test)]
#[test]
fn every_listed_type_has_a_format() {
    let known: BTreeSet<_> = formats::all().iter().flat_map(Format::types).collect();
    let listed = catalogue::starting_with("").iter();
    let listed: Vec<_> = listed.filter_map(|it| ResourceTypes::of(it)).collect();
    assert!(listed.len() > 10_000);
    for ResourceTypes(service, types) in listed {
        for name in types.split(',') {
            assert!(known.contains(&(service, name)), "{service}/{name}");
        }
    }
}
