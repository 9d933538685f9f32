//! What is in a repository and was not read, and why.

use crate::{inventory::files::Document, model::text_at};

#[derive(Debug)]
pub struct Omission {
    /// A file or a folder.
    pub file: String,
    pub reason: Reason,
    /// Both are empty unless one object is meant.
    pub kind: String,
    pub name: String,
    pub line: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    Excluded,
    Ignored,
    Hidden,
    Chart,
    LibraryChart,
    Template,
    SilentTemplate,
    TemplatedFile,
    NotInOutput,
    DanglingLink,
    ObjectInSettings,
    Kustomization,
    Patch,
    UnusedComponent,
    RenderedNothing,
    NotRendered,
    OutsideContext,
}

impl Reason {
    pub fn text(self) -> &'static str {
        match self {
            Self::Excluded => "--exclude leaves it out",
            Self::Ignored => "a .portreeveignore leaves it out",
            Self::Hidden => {
                "a dot in its path hides it, and it may hold objects; name it as a path"
            }
            Self::Chart => "it is a Helm chart; judge it with --render",
            Self::LibraryChart => "it is a Helm library chart, which cannot be rendered alone",
            Self::Template => "it is a Helm template; judge it with --render",
            Self::SilentTemplate => {
                "this Helm template or subchart gives nothing with the chart's own values"
            }
            Self::TemplatedFile => "it is in a Helm chart, holds {{ and cannot be read as it is",
            Self::NotInOutput => "nothing that was rendered holds it; name its file as a path",
            Self::DanglingLink => "it is a link that leads nowhere",
            Self::ObjectInSettings => "Helm takes it for settings, but it may hold objects",
            Self::Kustomization => "it is a kustomization; judge what it builds with --render",
            Self::Patch => "it is a kustomize patch or input; judge the result with --render",
            Self::UnusedComponent => "it is a kustomize component that no kustomization uses",
            Self::RenderedNothing => "rendering it gave no object",
            Self::NotRendered => "rendering it failed",
            Self::OutsideContext => {
                "it counts only from --context, which does not hold it like this"
            }
        }
    }

    /// Whether whoever wrote the command asked for it, and not whoever wrote the files.
    pub fn is_asked_for(self) -> bool {
        self == Self::Excluded
    }
}

impl Omission {
    pub(in crate::inventory::files) fn of_path(file: impl ToString, reason: Reason) -> Self {
        Self {
            file: file.to_string(),
            reason,
            kind: String::new(),
            name: String::new(),
            line: None,
        }
    }

    pub(super) fn of_object(document: &Document, reason: Reason) -> Self {
        Self {
            kind: text_at(&document.value, "kind").to_owned(),
            name: text_at(&document.value, "metadata.name").to_owned(),
            line: Some(document.position.line),
            ..Self::of_path(document.file(), reason)
        }
    }
}
