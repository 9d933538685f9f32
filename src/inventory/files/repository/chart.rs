//! Which files belong to a Helm chart.

use std::{collections::HashSet, path::Path};

pub const CHART_FILE: &str = "Chart.yaml";
pub const REQUIREMENTS_FILE: &str = "requirements.yaml";
pub const SUBCHARTS: &str = "charts";
const TEMPLATES: &str = "templates";
const SETTINGS: [&str; 4] = [
    CHART_FILE,
    REQUIREMENTS_FILE,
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
    /// A template that only others include.
    Partial,
    /// A packed subchart.
    Archive,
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
        if self.0.is_empty() && !name.ends_with(CHART_FILE) {
            return None;
        }
        let name = Path::new(name);
        let is_below = |folder| name.ancestors().any(|it| self.is_in_a_chart(it, folder));
        if is_below(TEMPLATES) && is_partial(name) {
            Some(Part::Partial)
        } else if is_below(TEMPLATES) {
            Some(Part::Template)
        } else if is_below(SUBCHARTS) && is_archive(name) {
            Some(Part::Archive)
        } else if is_below("crds") {
            Some(Part::Crd)
        } else if name.ends_with(CHART_FILE) {
            let holder = name.ancestors().nth(2);
            let is_subchart = holder.is_some_and(|it| self.is_in_a_chart(it, SUBCHARTS));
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

    pub fn holds(&self, name: &str) -> bool {
        Path::new(name).ancestors().any(|it| self.0.contains(it))
    }

    fn is_in_a_chart(&self, path: &Path, name: &str) -> bool {
        path.ends_with(name) && path.parent().is_some_and(|it| self.0.contains(it))
    }
}

/// Whether Helm makes objects of the file although it is not named like a manifest.
pub fn is_template_or_archive(file: &Path) -> bool {
    let is_of_a_chart =
        |folder: &Path, name| folder.ends_with(name) && folder.with_file_name(CHART_FILE).is_file();
    let mut folders = file.ancestors().skip(1);
    if is_archive(file) {
        folders
            .next()
            .is_some_and(|it| is_of_a_chart(it, SUBCHARTS))
    } else {
        let is_notes = file.ends_with("NOTES.txt");
        !is_notes && !is_partial(file) && folders.any(|it| is_of_a_chart(it, TEMPLATES))
    }
}

fn is_archive(file: &Path) -> bool {
    file.extension().is_some_and(|it| it == "tgz")
}

fn is_partial(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b"_")
}
