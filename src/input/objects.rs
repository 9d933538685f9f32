//! Gathers the Kubernetes objects from files and folders.

use std::{
    collections::HashSet,
    ffi::OsStr,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use rayon::prelude::*;
use serde_json::Value;
use walkdir::{DirEntry, WalkDir};

use super::{Document, Error, read};

/// Kinds that Portreeve reads and that have no namespace, beside those that begin with `Cluster`.
const CLUSTER_SCOPED: &[&str] = &[
    "CustomResourceDefinition",
    "DeletingPolicy",
    "ExceptionGuardrail",
    "GeneratingPolicy",
    "IamGuardrail",
    "ImageValidatingPolicy",
    "K8sAllowedRepos",
    "MutatingPolicy",
    "MutatingWebhookConfiguration",
    "Namespace",
    "PersistentVolume",
    "PolicyBypass",
    "ValidatingPolicy",
    "ValidatingWebhookConfiguration",
];

#[derive(Default)]
pub struct Inputs {
    /// Each has an `apiVersion` and a `kind`.
    pub objects: Vec<Document>,
    pub errors: Vec<Error>,
    /// Documents that are something else, such as a chart's values.
    pub other_documents: usize,
}

/// The text at a path of keys, such as `/metadata/name`, or an empty one. Unlike
/// `Value::pointer`, it does not allocate.
pub fn text_at<'a>(value: &'a Value, path: &str) -> &'a str {
    let found = path.split('/').skip(1).try_fold(value, Value::get);
    found.and_then(Value::as_str).unwrap_or_default()
}

/// Reads every path on all cores. A file that cannot be read is noted, and stops no other.
pub fn gather(paths: &[PathBuf]) -> Inputs {
    let mut seen = HashSet::new();
    let files = paths.iter().flat_map(|path| files_in(path));
    let files: Vec<_> = files
        .filter(|file| match file {
            Ok(file) if paths.len() > 1 => {
                seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone()))
            }
            _ => true,
        })
        .collect();
    let files: Vec<_> = files.into_par_iter().map(|file| read(&file?)).collect();

    let mut inputs = Inputs::default();
    for file in files {
        match file {
            Ok(documents) => documents.into_iter().for_each(|one| inputs.add(one)),
            Err(error) => inputs.errors.push(error),
        }
    }
    if inputs.objects.is_empty() && inputs.errors.is_empty() {
        let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        let cause = "found no Kubernetes object (a document with apiVersion and kind)";
        inputs.errors.push(Error::new(paths.join(", "), cause));
    }
    inputs
}

/// A path that is not a folder is read whatever it is called.
fn files_in(path: &Path) -> Vec<Result<PathBuf, Error>> {
    if path == Path::new("-") || !path.is_dir() {
        return vec![Ok(path.to_owned())];
    }
    let hidden = |entry: &DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".");
    let manifest = |path: &Path| {
        let extension = path.extension().map(OsStr::to_ascii_lowercase);
        extension.is_some_and(|it| it == "yaml" || it == "yml" || it == "json")
    };
    let walk = WalkDir::new(path).follow_links(true).sort_by_file_name();
    walk.into_iter()
        .filter_entry(|entry| entry.depth() == 0 || !hidden(entry))
        .filter_map(|entry| match entry {
            Ok(entry) => (entry.file_type().is_file() && manifest(entry.path()))
                .then(|| Ok(entry.into_path())),
            Err(error) => {
                let place = error.path().unwrap_or(path).to_owned();
                // Only a link back up the tree has none, and what it leads to is read anyway.
                let cause = error.into_io_error()?;
                let leads_nowhere = cause.kind() == ErrorKind::NotFound && !manifest(&place);
                (!leads_nowhere).then(|| Err(Error::new(place.display(), cause)))
            }
        })
        .collect()
}

impl Inputs {
    fn add(&mut self, mut document: Document) {
        if let Value::Array(items) = &mut document.value {
            for (index, value) in items.drain(..).enumerate() {
                let (source, at) = (document.source.clone(), document.at.index(index));
                self.add(Document { value, source, at });
            }
            return;
        }
        let missing = ["apiVersion", "kind"].into_iter().find(|field| {
            let text = document.value.get(field).and_then(Value::as_str);
            text.is_none_or(str::is_empty)
        });
        match missing {
            None => self.objects.push(document),
            Some(field) if resembles_an_object(&document.value) => {
                self.errors.push(document.error(format!(
                    "this object needs a field {field:?} that holds text"
                )))
            }
            Some(_) => self.other_documents += 1,
        }
    }

    /// Puts the objects that name no namespace into this one, as `kubectl --namespace` does.
    pub fn default_to(&mut self, namespace: &str) {
        for Document { value, .. } in &mut self.objects {
            let kind = text_at(value, "/kind");
            let namespaced = !kind.starts_with("Cluster") && !CLUSTER_SCOPED.contains(&kind);
            if namespaced
                && text_at(value, "/metadata/namespace").is_empty()
                && let Some(Value::Object(metadata)) = value.get_mut("metadata")
            {
                metadata.insert("namespace".into(), namespace.into());
            }
        }
    }
}

/// Skipping a broken object in silence would pass it as clean.
fn resembles_an_object(value: &Value) -> bool {
    let keys = value.as_object().into_iter().flat_map(|map| map.keys());
    let telling = ["apiversion", "kind", "metadata"];
    keys.filter(|key| telling.contains(&key.trim().to_lowercase().as_str()))
        .count()
        >= 2
}
