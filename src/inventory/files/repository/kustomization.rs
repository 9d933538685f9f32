//! Which files and folders a kustomization uses.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{
    inventory::files::{Document, find::File},
    model::{at, group_and_kind, items_at, text_at},
};

pub const KUSTOMIZATION_NAMES: [&str; 3] =
    ["kustomization.yaml", "kustomization.yml", "Kustomization"];
pub const KUSTOMIZE_GROUP: &str = "kustomize.config.k8s.io";
const RESOURCE_LISTS: [&str; 3] = ["resources", "bases", "components"];
/// Each item is a path, or has one under `path`.
const INPUT_LISTS: [&str; 9] = [
    "configurations",
    "crds",
    "generators",
    "patches",
    "patchesJson6902",
    "patchesStrategicMerge",
    "replacements",
    "transformers",
    "validators",
];

pub struct Kustomization {
    /// Without links, as are the other paths.
    pub folder: PathBuf,
    pub is_component: bool,
    /// The files whose objects it holds.
    pub resources: Vec<PathBuf>,
    /// Its patches, and the other files that only steer the build.
    pub inputs: Vec<PathBuf>,
    bases: Vec<PathBuf>,
}

/// Where a file stands. A link to a file is another file here, as it may be applied by itself.
pub fn location(path: &Path) -> Option<PathBuf> {
    let folder = Path::new(".").join(path.parent()?).canonicalize().ok()?;
    Some(folder.join(path.file_name()?))
}

impl Kustomization {
    /// `None` if the file holds something else, such as Flux's kind of the same name.
    pub fn read(file: &File, documents: &[Document]) -> Option<Self> {
        let [Document { value, .. }] = documents else {
            return None;
        };
        let (group, kind) = group_and_kind(value);
        let is_of_kustomize = group == KUSTOMIZE_GROUP
            || text_at(value, "apiVersion").is_empty()
                && ["", "Kustomization", "Component"].contains(&kind);
        if !is_of_kustomize || !value.is_object() {
            return None;
        }
        let folder = location(&file.path)?.parent()?.to_owned();
        let items = |list| items_at(value, list).iter();
        let resources: Vec<_> = (RESOURCE_LISTS.into_iter().flat_map(items))
            .filter_map(Value::as_str)
            .collect();
        let generated = ["configMapGenerator", "secretGenerator"].into_iter();
        let generated = generated
            .flat_map(items)
            .flat_map(|it| items_at(it, "files"));
        let inputs: Vec<_> = (INPUT_LISTS.into_iter().flat_map(items))
            .chain([at(value, "openapi")])
            .filter_map(|it| it.get("path").unwrap_or(it).as_str())
            .chain(generated.filter_map(|it| it.as_str()?.rsplit('=').next()))
            .collect();

        // kustomize reads no file from outside the folder, so naming one must not hide it.
        let files = |names: &[&str]| {
            let paths = names.iter().filter_map(|it| location(&folder.join(it)));
            paths.filter(|it| it.starts_with(&folder)).collect()
        };
        let bases = resources.iter().chain(&inputs);
        let bases = bases.filter_map(|it| folder.join(it).canonicalize().ok());
        Some(Self {
            is_component: kind == "Component",
            resources: files(&resources),
            inputs: files(&inputs),
            bases: bases.filter(|it| it.is_dir()).collect(),
            folder,
        })
    }
}

/// The folders to build: each that no other uses, and each that those do not lead to.
/// Also gives all the folders that their builds read.
pub fn top_level<'a>(all: &[&'a Kustomization]) -> (HashSet<&'a Path>, HashSet<&'a Path>) {
    let bases: HashMap<_, _> = all.iter().map(|it| (&*it.folder, &it.bases)).collect();
    let used: HashSet<_> = all.iter().flat_map(|it| &it.bases).collect();
    let buildable = all.iter().filter(|it| !it.is_component);
    let (unused, rest): (Vec<&&Kustomization>, Vec<_>) =
        buildable.partition(|it| !used.contains(&it.folder));
    let (mut top, mut reached) = (HashSet::new(), HashSet::new());
    for Kustomization { folder, .. } in unused.into_iter().chain(rest).copied() {
        if !reached.contains(&**folder) {
            top.insert(&**folder);
        }
        let mut waiting = vec![&**folder];
        while let Some(folder) = waiting.pop() {
            if reached.insert(folder) {
                let next = bases.get(folder).copied().into_iter().flatten();
                waiting.extend(next.map(PathBuf::as_path));
            }
        }
    }
    (top, reached)
}
