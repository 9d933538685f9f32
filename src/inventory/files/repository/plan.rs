//! Decides what to do with each file that was found.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use super::{
    Reason,
    chart::{Charts, Part},
    kustomization::{self, KUSTOMIZATION_NAMES, Kustomization, location},
    rendered::Match,
};
use crate::{
    inventory::files::{Contents, MemoryLimit, Reading, find::File},
    model::text_at,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Action {
    Read,
    /// Omitted if it turns out to be a template.
    ReadInChart,
    Omit(Reason),
    /// Only omitted if it may hold objects.
    Inspect(Reason),
    RenderChart,
    RenderKustomization,
    /// Omitted unless its chart's output names it.
    AwaitChart,
    /// Each of its objects is omitted unless it is found among the rendered ones.
    AwaitObjects(Match),
    /// A kustomization that is judged in what another builds.
    LeaveToKustomization,
}

impl Action {
    pub fn renders(self) -> bool {
        matches!(self, Self::RenderChart | Self::RenderKustomization)
    }
}

/// An action for each file. No kustomization can take over what one of `paths` names: such a
/// kustomization is built, and such a file or plain folder is read.
pub fn plan(files: &[File], paths: &[PathBuf], render: bool, limit: &MemoryLimit) -> Vec<Action> {
    let charts = Charts::among(files.iter().map(|it| it.name.as_str()));
    let read = |file: &File| {
        let is_named_so = KUSTOMIZATION_NAMES.iter().any(|it| file.path.ends_with(it));
        if !is_named_so || charts.part(&file.name).is_some() {
            return None;
        }
        let contents = Contents::read(file, limit, Reading::default());
        Kustomization::read(file, &contents.documents).filter(|_| contents.errors.is_empty())
    };
    let kustomizations: Vec<_> = files.iter().map(read).collect();
    let all: Vec<_> = kustomizations.iter().flatten().collect();
    let (top_level, reached) = kustomization::top_level(&all);
    let named: HashSet<_> = paths
        .iter()
        .filter_map(|it| it.canonicalize().ok())
        .collect();
    let (mut resources, mut inputs) = (HashSet::new(), HashSet::new());
    for it in all
        .iter()
        .filter(|it| !render || reached.contains(&*it.folder))
    {
        let is_its_own = |file: &&PathBuf| {
            let mut below = file.ancestors().take_while(|above| *above != it.folder);
            !render || !below.any(|it| named.contains(it))
        };
        resources.extend(it.resources.iter().filter(is_its_own));
        inputs.extend(it.inputs.iter().filter(is_its_own));
    }
    let unused = all.iter().filter(|it| !reached.contains(&*it.folder));
    let unused_inputs: HashSet<_> = unused.flat_map(|it| &it.inputs).collect();

    let of_chart = |file: &File, part| match part {
        Part::Settings => Action::Inspect(Reason::ObjectInSettings),
        Part::Partial if paths.contains(&file.path) => Action::Omit(Reason::Template),
        Part::Partial => Action::AwaitObjects(Match::Name),
        Part::Chart | Part::Archive if !render => Action::Omit(Reason::Chart),
        Part::Template if !render => Action::Omit(Reason::Template),
        Part::Crd if !render => Action::Read,
        Part::Chart => plan_chart(file, limit),
        Part::Template | Part::Crd | Part::Archive => Action::AwaitChart,
    };
    let of_kustomization = |file: &File, it: &Kustomization| {
        let is_named = named.contains(&it.folder) || paths.contains(&file.path);
        if !render {
            Action::Omit(Reason::Kustomization)
        } else if !reached.contains(&*it.folder) {
            Action::Omit(Reason::UnusedComponent)
        } else if top_level.contains(&*it.folder) || is_named && !it.is_component {
            Action::RenderKustomization
        } else {
            Action::LeaveToKustomization
        }
    };
    let of_other = |path: &Path| {
        let Some(path) = (!all.is_empty()).then(|| location(path)).flatten() else {
            return Action::Read;
        };
        match (resources.contains(&path), inputs.contains(&path)) {
            (true, _) if render => Action::AwaitObjects(Match::Name),
            (_, true) if render => Action::AwaitObjects(Match::Kind),
            (false, true) => Action::Omit(Reason::Patch),
            (false, false) if unused_inputs.contains(&path) => {
                Action::Omit(Reason::UnusedComponent)
            }
            _ => Action::Read,
        }
    };
    let action = |(file, kustomization): (&File, &Option<Kustomization>)| match (
        charts.part(&file.name),
        kustomization,
    ) {
        (Some(part), _) => of_chart(file, part),
        (None, Some(it)) => of_kustomization(file, it),
        (None, None) => match of_other(&file.path) {
            Action::Read if charts.holds(&file.name) => Action::ReadInChart,
            action => action,
        },
    };
    files.iter().zip(&kustomizations).map(action).collect()
}

fn plan_chart(file: &File, limit: &MemoryLimit) -> Action {
    let documents = Contents::read(file, limit, Reading::default()).documents;
    if documents
        .iter()
        .any(|it| text_at(&it.value, "type") == "library")
    {
        Action::Omit(Reason::LibraryChart)
    } else {
        Action::RenderChart
    }
}
