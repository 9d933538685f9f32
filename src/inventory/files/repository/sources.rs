//! Which file of a chart each rendered document came from.

use std::{
    collections::HashMap,
    fs,
    path::{Component, Path, PathBuf},
};

use serde_json::Value;

use super::chart::{CHART_FILE, REQUIREMENTS_FILE, SUBCHARTS};
use crate::{
    inventory::files,
    model::{items_at, text_at},
};

/// The comments by which `helm template` says where each document came from.
#[derive(Default)]
pub struct Sources(Vec<(usize, String)>);

impl Sources {
    pub fn read(text: &str) -> Self {
        let (mut sources, mut previous) = (Vec::new(), "---");
        for (number, line) in (1..).zip(text.lines()) {
            if let Some(source) = line.strip_prefix("# Source: ")
                && previous == "---"
            {
                sources.push((number, source.to_owned()));
            }
            previous = line;
        }
        Self(sources)
    }

    /// Such as `api/templates/role.yaml`, where `api` is the chart's name and not its folder's.
    /// A template can write such a comment itself, so one that leads elsewhere is not believed.
    pub fn of_line(&self, line: usize) -> Option<&Path> {
        let before = self.0.partition_point(|(start, _)| *start <= line);
        let source = Path::new(&self.0.get(before.checked_sub(1)?)?.1);
        let mut parts = source.components();
        parts
            .all(|it| matches!(it, Component::Normal(_)))
            .then_some(source)
    }
}

/// Finds the files that a chart's sources name. Helm calls a subchart by its alias or its name.
pub struct ChartFiles<'a> {
    folder: &'a Path,
    /// By a chart's folder, and then by what Helm calls each subchart: its folder or its archive.
    subcharts: HashMap<PathBuf, HashMap<PathBuf, PathBuf>>,
}

impl<'a> ChartFiles<'a> {
    pub fn of(folder: &'a Path) -> Self {
        let subcharts = HashMap::new();
        Self { folder, subcharts }
    }

    /// The template, or the archive that holds it, from the chart's folder.
    pub fn find(&mut self, source: &Path) -> Option<PathBuf> {
        let (mut found, mut rest) = (self.folder.to_owned(), source.iter());
        rest.next();
        while found.is_dir() && rest.as_path().starts_with(SUBCHARTS) {
            let name = rest.nth(1)?;
            let known = self.subcharts.entry(found);
            let known = known.or_insert_with_key(|chart| subcharts_of(chart));
            found = known.get(Path::new(name))?.clone();
        }
        if found.is_dir() {
            found.push(rest.as_path());
        }
        let in_chart = found.strip_prefix(self.folder).ok()?;
        found.is_file().then(|| in_chart.to_owned())
    }
}

/// Helm has just read all this. What cannot be read now only leaves its files listed as not judged.
fn subcharts_of(chart: &Path) -> HashMap<PathBuf, PathBuf> {
    let entries = fs::read_dir(chart.join(SUBCHARTS)).into_iter().flatten();
    let named = |path: PathBuf| Some((name_of(&path)?.into(), path));
    let entries = entries.flatten().filter_map(|it| named(it.path()));
    let mut subcharts: HashMap<PathBuf, PathBuf> = entries.collect();
    let lists = [CHART_FILE, REQUIREMENTS_FILE].map(|it| settings(&chart.join(it)));
    let dependencies = lists.iter().flat_map(|it| items_at(it, "dependencies"));
    let aliased = dependencies.filter_map(|it| {
        let path = subcharts.get(Path::new(text_at(it, "name")))?;
        Some((it.get("alias")?.as_str()?.into(), path.clone()))
    });
    let aliased: Vec<_> = aliased.collect();
    subcharts.extend(aliased);
    subcharts
}

/// `helm package` calls an archive `NAME-VERSION.tgz`.
fn name_of(subchart: &Path) -> Option<String> {
    if subchart.is_dir() {
        return Some(text_at(&settings(&subchart.join(CHART_FILE)), "name").to_owned());
    }
    let stem = subchart.file_name()?.to_str()?.strip_suffix(".tgz")?;
    let (name, _major_version) = stem.split('.').next()?.rsplit_once('-')?;
    Some(name.to_owned())
}

fn settings(file: &Path) -> Value {
    let documents = file.is_file().then(|| files::read(file).ok()).flatten();
    let first = documents.and_then(|it| it.into_iter().next());
    first.map(|it| it.value).unwrap_or_default()
}
