//! Which objects of a file are in nothing that was rendered.

use std::collections::{HashMap, HashSet};

use super::{Omission, Reason, kustomization::KUSTOMIZE_GROUP};
use crate::{
    inventory::files::Document,
    model::{GroupKind, text_at},
};

/// Objects of this version only steer a build, as do those of kustomize's group.
const BUILTIN_VERSION: &str = "builtin";

/// How much of an object must be found.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Match {
    Name,
    /// A patch with a `target` may have any name.
    Kind,
}

/// The names of the rendered objects.
pub struct Rendered<'a>(HashMap<GroupKind<'a>, HashSet<&'a str>>);

/// What is kept of an object until everything is rendered.
pub struct Awaited {
    group: String,
    needs: Match,
    omission: Omission,
}

impl Awaited {
    pub fn of(document: &Document, needs: Match) -> Option<Self> {
        let (GroupKind { group, kind }, version) = (
            GroupKind::of(&document.value),
            text_at(&document.value, "apiVersion"),
        );
        let steers = group == KUSTOMIZE_GROUP || version == BUILTIN_VERSION;
        (!kind.is_empty() && !version.is_empty() && !steers).then(|| Self {
            group: group.to_owned(),
            needs,
            omission: Omission::of_object(document, Reason::NotInOutput),
        })
    }
}

impl<'a> Rendered<'a> {
    pub fn new(documents: impl Iterator<Item = &'a Document>) -> Self {
        let mut names = HashMap::<_, HashSet<_>>::new();
        for Document { value, .. } in documents {
            let of_kind = names.entry(GroupKind::of(value)).or_default();
            of_kind.insert(text_at(value, "metadata.name"));
        }
        Self(names)
    }

    pub fn omission(&self, awaited: Awaited) -> Option<Omission> {
        let Omission { kind, name, .. } = &awaited.omission;
        let names = self.0.get(&GroupKind::new(&awaited.group, kind));
        // A kustomization may give each name a prefix and a suffix.
        let is_found = names.is_some_and(|names| {
            awaited.needs == Match::Kind
                || names.contains(name.as_str())
                || names.iter().any(|it| it.contains(name))
        });
        (!is_found).then_some(awaited.omission)
    }
}
