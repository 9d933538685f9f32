//! Which files belong to a Helm chart.

use std::{
    collections::HashSet,
    path::{Component, Path},
};

pub const CHART_FILE: &str = "Chart.yaml";
const SETTINGS: [&str; 4] = [
    CHART_FILE,
    "requirements.yaml",
    "values.schema.json",
    "values.yaml",
];

/// The folders that hold a `Chart.yaml`, as the user would write them.
pub struct Charts<'a>(HashSet<&'a Path>);

pub enum Part {
    /// The `Chart.yaml` of a chart that is no subchart.
    Chart,
    Settings,
    Template,
    /// Plain YAML that Helm installs with the templates.
    Crd,
}

impl<'a> Charts<'a> {
    pub fn among(names: impl Iterator<Item = &'a str>) -> Self {
        let charts = names.map(Path::new).filter(|it| it.ends_with(CHART_FILE));
        Self(charts.filter_map(Path::parent).collect())
    }

    /// `None` for any other file in a chart's folder, so that a `Chart.yaml` hides nothing.
    pub fn part(&self, name: &str) -> Option<Part> {
        let name = Path::new(name);
        let is_below = |folder| name.ancestors().any(|it| self.is_in_a_chart(it, folder));
        if is_below("templates") {
            Some(Part::Template)
        } else if is_below("crds") {
            Some(Part::Crd)
        } else if name.ends_with(CHART_FILE) {
            let holder = name.ancestors().nth(2);
            let is_subchart = holder.is_some_and(|it| self.is_in_a_chart(it, "charts"));
            Some(if is_subchart {
                Part::Settings
            } else {
                Part::Chart
            })
        } else {
            let is_settings = SETTINGS.iter().any(|it| self.is_in_a_chart(name, it));
            is_settings.then_some(Part::Settings)
        }
    }

    fn is_in_a_chart(&self, path: &Path, name: &str) -> bool {
        path.ends_with(name) && path.parent().is_some_and(|it| self.0.contains(it))
    }
}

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
