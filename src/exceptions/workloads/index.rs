//! Finds the few resources that a clause could match, so that not all have to be tested.
//!
//! A look-up may give too many resources and never too few. What it gives is then matched exactly.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, HashMap},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::resource::Resource;
use crate::exceptions::{
    cel::{Field, Formula},
    kyverno::{
        filter::Filter,
        glob::{is_glob, literal_prefix},
        kinds::Kinds,
    },
};

/// Only an annotation can be longer, and its suffixes are not worth their memory.
const LONGEST_NAME: usize = 253;
/// With this few candidates, a better look-up would cost more than matching them.
const FEW: usize = 4;

/// A resource under one of its values.
type Row<'a> = (&'a str, &'a Resource<'a>);

/// Runs of rows. A resource may be in more than one.
#[derive(Clone, Default)]
pub struct Candidates<'t, 'a>(Vec<&'t [Row<'a>]>);

impl<'t, 'a> Candidates<'t, 'a> {
    pub fn len(&self) -> usize {
        self.0.iter().map(|rows| rows.len()).sum()
    }

    pub fn resources(self) -> impl Iterator<Item = &'a Resource<'a>> + use<'t, 'a> {
        self.0.into_iter().flatten().map(|(_, resource)| *resource)
    }

    /// The resources that are in any of the sets.
    pub fn union(sets: impl IntoIterator<Item = Self>) -> Self {
        let runs = sets.into_iter().flat_map(|set| set.0);
        Self(runs.filter(|rows| !rows.is_empty()).collect())
    }
}

/// The resources of one kind.
pub struct Table<'a> {
    pub kinds: Kinds,
    kind: &'a str,
    /// Whether they are a workload's Pods, of whose names only the start is known.
    generated: bool,
    names: Column<'a>,
    namespaces: Column<'a>,
    labels: Columns<'a>,
    annotations: Columns<'a>,
    namespace_labels: Columns<'a>,
    /// Those whose Namespace is not known, so that any selector may select it.
    in_unknown_namespaces: Vec<Row<'a>>,
}

impl<'a> Table<'a> {
    pub fn all(resources: &'a [Resource<'a>]) -> Vec<Self> {
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        for resource in resources {
            let generated = resource.name_prefix().is_some();
            let table = by_kind.entry((resource.kind, generated));
            table.or_default().push(resource);
        }
        let table =
            |((kind, generated), resources): (_, Vec<_>)| Self::new(kind, generated, &resources);
        by_kind.into_iter().map(table).collect()
    }

    fn new(
        [group, version, kind]: [&'a str; 3],
        generated: bool,
        resources: &[&'a Resource<'a>],
    ) -> Self {
        let all = || resources.iter().copied();
        let unknown = all().filter(|it| it.namespace_labels.is_none());
        Self {
            kinds: Kinds::exactly([group, version, kind, ""]),
            kind,
            generated,
            names: Column::new(all().map(|it| (it.name_prefix().unwrap_or(&it.name), it))),
            namespaces: Column::new(all().map(|it| (it.namespace, it))),
            labels: Columns::new(resources, |it| it.map("labels")),
            annotations: Columns::new(resources, |it| it.map("annotations")),
            namespace_labels: Columns::new(resources, |it| {
                let labels = it.namespace_labels.into_iter().flatten();
                labels.map(|(key, value)| (&**key, &**value))
            }),
            in_unknown_namespaces: unknown.map(|it| (it.namespace, it)).collect(),
        }
    }

    pub fn everything(&self) -> Candidates<'_, 'a> {
        Candidates(vec![&self.names.rows])
    }

    /// The smallest of the sets, which is a cheap superset of their intersection.
    pub fn fewest<'t>(
        &'t self,
        sets: impl IntoIterator<Item = Candidates<'t, 'a>>,
    ) -> Candidates<'t, 'a> {
        let fewer = |best: Candidates<'t, 'a>, set: Candidates<'t, 'a>| {
            if set.len() < best.len() { set } else { best }
        };
        sets.into_iter().fold(self.everything(), fewer)
    }

    pub fn in_namespaces(
        &self,
        globs: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Candidates<'_, 'a> {
        let each = globs.into_iter();
        Candidates::union(each.map(|glob| self.namespaces.matching(glob.as_ref())))
    }

    fn named(&self, glob: &str) -> Candidates<'_, 'a> {
        if !self.generated {
            return self.names.matching(glob);
        }
        // Only a prefix of the Pods' names is known. A glob can match if its literal prefix starts
        // with that prefix, or the other way round.
        let start = literal_prefix(glob);
        let hyphens = start.match_indices('-').map(|(at, _)| at);
        let shorter = hyphens.filter_map(|at| start.get(..=at));
        let mut runs: Vec<_> = shorter.map(|prefix| self.names.equal(prefix)).collect();
        runs.extend(is_glob(glob).then(|| starting_with(&self.names.rows, start)));
        Candidates::union([Candidates(runs)])
    }

    pub fn for_filter(&self, filter: &Filter) -> Candidates<'_, 'a> {
        let wanted = &filter.resources;
        let mut sets = self.annotations.having(&wanted.annotations);
        if !wanted.namespaces.is_empty() {
            sets.push(self.in_namespaces(&wanted.namespaces));
        }
        if !wanted.names.is_empty() {
            let each = wanted.names.iter().map(|glob| self.named(glob));
            sets.push(Candidates::union(each));
        }
        if !wanted.name.is_empty() {
            sets.push(self.named(&wanted.name));
        }
        if let Some(selector) = &wanted.selector {
            sets.extend(self.labels.selected(selector));
        }
        if let Some(selector) = &wanted.namespace_selector {
            for mut set in self.namespace_labels.selected(selector) {
                set.0.push(&self.in_unknown_namespaces);
                sets.push(set);
            }
        }
        self.fewest(sets)
    }

    pub fn for_formula(&self, formula: &Formula) -> Candidates<'_, 'a> {
        match formula {
            Formula::All(parts) => self.fewest(parts.iter().map(|part| self.for_formula(part))),
            Formula::Any(parts) => {
                Candidates::union(parts.iter().map(|part| self.for_formula(part)))
            }
            Formula::OneOf(Field::Namespace, names) => self.in_namespaces(names),
            Formula::OneOf(Field::Name, names) => {
                Candidates::union(names.iter().map(|name| self.named(name)))
            }
            Formula::OneOf(Field::Kind, kinds) if !kinds.iter().any(|kind| kind == self.kind) => {
                Candidates::default()
            }
            _ => self.everything(),
        }
    }
}

/// Labels or annotations, by key.
struct Columns<'a>(HashMap<&'a str, Column<'a>>);

impl<'a> Columns<'a> {
    fn new<Entries: Iterator<Item = (&'a str, &'a str)>>(
        resources: &[&'a Resource<'a>],
        entries: impl Fn(&'a Resource<'a>) -> Entries,
    ) -> Self {
        let mut by_key = HashMap::<_, Vec<_>>::new();
        for &resource in resources {
            for (key, value) in entries(resource) {
                by_key.entry(key).or_default().push((value, resource));
            }
        }
        let columns = by_key.into_iter();
        Self(
            columns
                .map(|(key, rows)| (key, Column::new(rows)))
                .collect(),
        )
    }

    fn matching(&self, key: &str, glob: &str) -> Candidates<'_, 'a> {
        let column = self.0.get(key);
        column.map(|it| it.matching(glob)).unwrap_or_default()
    }

    /// A set for each entry whose key is written out.
    fn having(&self, globs: &BTreeMap<String, String>) -> Vec<Candidates<'_, 'a>> {
        let entries = globs.iter().filter(|(key, _)| !is_glob(key));
        entries
            .map(|(key, glob)| self.matching(key, glob))
            .collect()
    }

    /// A set for each part of the selector that needs a label to be there.
    fn selected(&self, selector: &LabelSelector) -> Vec<Candidates<'_, 'a>> {
        let labels = selector.match_labels.iter();
        let mut sets: Vec<_> = labels.flat_map(|globs| self.having(globs)).collect();
        for requirement in selector.match_expressions.iter().flatten() {
            let (key, values) = (&requirement.key, requirement.values.iter().flatten());
            match requirement.operator.as_str() {
                "In" => sets.push(Candidates::union(values.map(|it| self.matching(key, it)))),
                "Exists" => sets.push(self.matching(key, "*")),
                _ => {}
            }
        }
        sets
    }
}

/// The values of one field.
struct Column<'a> {
    /// In the order of the values.
    rows: Vec<Row<'a>>,
    /// Every suffix of every value, in order, so that a glob can be found by a piece in its middle.
    suffixes: OnceCell<Option<Vec<Row<'a>>>>,
}

impl<'a> Column<'a> {
    fn new(rows: impl IntoIterator<Item = Row<'a>>) -> Self {
        Self {
            rows: sorted(rows),
            suffixes: OnceCell::new(),
        }
    }

    fn equal(&self, value: &str) -> &[Row<'a>] {
        let rows = starting_with(&self.rows, value);
        let (equal, _) = rows.split_at(rows.partition_point(|(found, _)| *found == value));
        equal
    }

    fn matching(&self, glob: &str) -> Candidates<'_, 'a> {
        if !is_glob(glob) {
            return Candidates(vec![self.equal(glob)]);
        }
        let mut best = starting_with(&self.rows, literal_prefix(glob));
        for piece in glob.split(['*', '?']).skip(1).filter(|it| !it.is_empty()) {
            if best.len() > FEW
                && let Some(suffixes) = self.suffixes()
            {
                let holding = starting_with(suffixes, piece);
                best = std::cmp::min_by_key(best, holding, |rows| rows.len());
            }
        }
        Candidates(vec![best])
    }

    fn suffixes(&self) -> Option<&[Row<'a>]> {
        let row_suffixes = |&(value, resource): &Row<'a>| {
            let starts = value.char_indices().map(|(at, _)| at);
            starts.filter_map(move |at| Some((value.get(at..)?, resource)))
        };
        let build = || {
            let are_short = self.rows.iter().all(|(it, _)| it.len() <= LONGEST_NAME);
            are_short.then(|| sorted(self.rows.iter().flat_map(row_suffixes)))
        };
        self.suffixes.get_or_init(build).as_deref()
    }
}

fn sorted<'a>(rows: impl IntoIterator<Item = Row<'a>>) -> Vec<Row<'a>> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_unstable_by_key(|(value, _)| *value);
    rows
}

fn starting_with<'t, 'a>(sorted: &'t [Row<'a>], prefix: &str) -> &'t [Row<'a>] {
    let (_, rest) = sorted.split_at(sorted.partition_point(|(value, _)| *value < prefix));
    let (run, _) = rest.split_at(rest.partition_point(|(value, _)| value.starts_with(prefix)));
    run
}
