//! Which exceptions may apply to a workload or to its Pods, for `explain`.

mod index;
mod resource;
#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use self::{
    index::{Candidates, Table},
    resource::Resource,
};
use super::{
    cel::Formula,
    judge::Rules,
    kyverno::{
        exception::{Exception, Spec},
        filter::Filter,
        kinds::Kinds,
    },
    reach::Reach,
};
use crate::{
    exceptions::kyverno::glob::GLOB_STEPS,
    model::{Budget, NamespaceInfo},
};

/// What each resource adds to an exception's budget. Past it, the exception is taken to apply.
const STEPS_PER_RESOURCE: usize = 2_000;

/// An exception that may apply to a workload.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct MatchingException {
    pub namespace: String,
    pub name: String,
    pub policies: Vec<String>,
    pub expires: Option<Timestamp>,
    /// Whether it is proved to reach only its own namespace.
    #[serde(skip)]
    pub confined: bool,
}

/// The exceptions that may apply to one workload.
pub struct WorkloadExceptions {
    /// In the order of the inputs.
    pub exceptions: Vec<Arc<MatchingException>>,
    /// Whether some were left out. None of those lasts longer than the ones that are kept.
    pub more: bool,
}

/// An exception, prepared for matching against workloads.
struct Matcher {
    summary: Arc<MatchingException>,
    /// The only namespaces that it can reach, if that is known from outside its clauses.
    namespaces: Option<BTreeSet<String>>,
    /// It applies if any one of these holds.
    clauses: Vec<Clause>,
}

enum Clause {
    /// All of these hold. Each filter has its kinds beside it.
    Filters(Vec<(Kinds, Filter)>),
    Formula(Formula),
}

/// The positions of the exceptions found for a workload so far.
#[derive(Clone, Default)]
struct Matches {
    positions: Vec<usize>,
    more: bool,
}

/// Every exception that can match anything.
pub struct Matchers<'a> {
    matchers: Vec<Matcher>,
    namespaces: &'a BTreeMap<String, NamespaceInfo>,
}

impl<'a> Matchers<'a> {
    pub(super) fn new(
        exceptions: Vec<Exception>,
        namespaces: &'a BTreeMap<String, NamespaceInfo>,
        rules: &Rules,
    ) -> Self {
        let matchers = exceptions
            .into_iter()
            .filter_map(|it| Matcher::new(it, rules));
        Self {
            matchers: matchers.collect(),
            namespaces,
        }
    }

    /// For each workload, the exceptions that may apply to it or its Pods, but no more than `most`.
    pub fn reached(&self, workloads: &[&Value], most: usize) -> Vec<WorkloadExceptions> {
        let Self {
            matchers,
            namespaces,
        } = self;
        let resources: Vec<_> = (workloads.iter().enumerate())
            .filter(|_| !matchers.is_empty())
            .flat_map(|(position, workload)| Resource::with_pods(position, workload, namespaces))
            .collect();
        let tables = Table::all(&resources);

        let mut longest_first: Vec<_> = matchers.iter().enumerate().collect();
        longest_first
            .sort_by_key(|(_, matcher)| Reverse(matcher.summary.expires.unwrap_or(Timestamp::MAX)));
        let (mut matches, mut full) = (vec![Matches::default(); workloads.len()], 0);
        for (position, matcher) in longest_first {
            if full == workloads.len() {
                break;
            }
            let budget = Budget::of(GLOB_STEPS + STEPS_PER_RESOURCE * resources.len());
            for (clause, resource) in matcher.candidates(&tables, &budget) {
                let Some(matches) = matches.get_mut(resource.workload) else {
                    continue;
                };
                let is_settled = matches.more || matches.positions.last() == Some(&position);
                if is_settled || !matcher.may_match(clause, resource, &budget) {
                    continue;
                }
                if matches.positions.len() < most {
                    matches.positions.push(position);
                } else {
                    matches.more = true;
                    full += 1;
                }
            }
        }
        let reached = |mut matches: Matches| {
            matches.positions.sort_unstable();
            let kept = matches.positions.iter().filter_map(|at| matchers.get(*at));
            WorkloadExceptions {
                exceptions: kept.map(|matcher| matcher.summary.clone()).collect(),
                more: matches.more,
            }
        };
        matches.into_iter().map(reached).collect()
    }
}

impl Matcher {
    /// `None` for an exception that matches nothing.
    fn new(Exception { summary, spec, .. }: Exception, rules: &Rules) -> Option<Self> {
        let reach = rules.reach(&summary);
        if reach == Some(Reach::Nowhere) {
            return None;
        }
        let confined = reach == Some(Reach::Confined);
        let namespaces = match &spec {
            _ if confined => Some([summary.namespace.clone()].into()),
            // A Policy applies only in its own namespace.
            Some(Spec::Classic(spec)) => (spec.exceptions.iter())
                .map(|entry| Some(entry.namespaced()?.0.to_owned()))
                .collect(),
            _ => None,
        };
        let clauses = match spec {
            None => vec![Clause::Filters(Vec::new())],
            Some(Spec::Cel(spec)) => {
                let parts: Vec<_> = spec.conditions.into_iter().map(|it| it.formula).collect();
                let ored = !parts.is_empty() && !rules.native_policies(&summary).is_empty();
                let join = if ored { Formula::Any } else { Formula::All };
                vec![Clause::Formula(join(parts))]
            }
            Some(Spec::Classic(spec)) if spec.exceptions.is_empty() => return None,
            Some(Spec::Classic(spec)) => {
                let needs_all = spec.r#match.all || spec.r#match.filters.is_empty();
                let filters = spec.r#match.filters.into_iter();
                let filters = filters.map(|it| (Kinds::parse(&it.resources.kinds), it));
                if needs_all {
                    vec![Clause::Filters(filters.collect())]
                } else {
                    filters.map(|one| Clause::Filters(vec![one])).collect()
                }
            }
        };
        let policies = BTreeSet::from_iter(summary.policies.iter());
        let summary = Arc::new(MatchingException {
            namespace: summary.namespace.clone(),
            name: summary.name.clone(),
            policies: policies.into_iter().map(str::to_owned).collect(),
            expires: summary.lifetime.end(),
            confined,
        });
        Some(Self {
            summary,
            namespaces,
            clauses,
        })
    }

    /// Each clause, with each resource of a fitting kind that the index does not rule out.
    fn candidates<'t, 'a>(
        &'t self,
        tables: &'t [Table<'a>],
        budget: &'t Budget,
    ) -> impl Iterator<Item = (&'t Clause, &'a Resource<'a>)> {
        tables.iter().flat_map(move |table| {
            let in_scope = self.namespaces.as_ref().map(|it| table.in_namespaces(it));
            self.clauses.iter().flat_map(move |clause| {
                let sets = [clause.candidates(table, budget)].into_iter();
                let resources = table.fewest(sets.chain(in_scope.clone())).resources();
                resources.map(move |resource| (clause, resource))
            })
        })
    }

    fn may_match(&self, clause: &Clause, resource: &Resource, budget: &Budget) -> bool {
        let in_scope = |names: &BTreeSet<String>| names.contains(resource.namespace);
        self.namespaces.as_ref().is_none_or(in_scope)
            && match clause {
                Clause::Formula(formula) => resource.may_satisfy(formula),
                Clause::Filters(_) if budget.is_spent() => true,
                Clause::Filters(all) => all.iter().all(|(_, it)| resource.may_fit(it, budget)),
            }
    }
}

impl Clause {
    fn candidates<'t, 'a>(&self, table: &'t Table<'a>, budget: &Budget) -> Candidates<'t, 'a> {
        match self {
            Self::Formula(formula) => table.for_formula(formula),
            Self::Filters(all) if all.iter().all(|(it, _)| it.overlap(&table.kinds, budget)) => {
                table.fewest(all.iter().map(|(_, filter)| table.for_filter(filter)))
            }
            Self::Filters(_) => Candidates::default(),
        }
    }
}
