//! Gathers the Kubernetes objects from files and folders.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    iter,
    path::{Path, PathBuf},
    sync::Arc,
};

use rayon::prelude::*;
use serde_json::Value;

use super::{
    BYTES_PER_DOCUMENT, Contents, Document, Error, MemoryLimit, Reading,
    aws_output::{Command, SavedOutput},
    find,
};
use crate::model::{
    AwsInventory, FieldPath, Step, at_mut, group_and_kind, pod_template_path, text_at,
};

#[derive(Default)]
pub struct Inputs {
    /// Each has an `apiVersion` and a `kind`.
    pub objects: Vec<Document>,
    pub errors: Vec<Error>,
    /// Flaws that change nothing in what was read.
    pub warnings: Vec<Error>,
    /// The files with documents that are something else, such as a chart's values, and how many.
    pub other_documents: BTreeMap<Arc<str>, usize>,
    /// Terraform's and OpenTofu's, in JSON.
    pub plans: Vec<Document>,
    /// The files that hold a Terraform state, which is easily given in place of a plan.
    pub(super) states: Vec<Arc<str>>,
    pub(super) aws_output: SavedOutput,
    /// Whether the AWS CLI's output is read, or counted among the other documents.
    pub(super) reads_aws: bool,
    pub(super) aws_documents: usize,
}

/// Reads every path on all cores. What cannot be read is noted, and stops nothing else.
pub fn gather(paths: &[PathBuf], limit: &MemoryLimit, reading: Reading) -> Inputs {
    let mut inputs = Inputs::new(reading.reads_aws);
    // A file is read once, however many paths and links lead to it, but counts for each path.
    let (mut files, mut known, mut files_of_paths) = (Vec::new(), HashMap::new(), Vec::new());
    let mut given = HashSet::new();
    for path in paths.iter().filter(|path| given.insert(*path)) {
        let indexes = find::find(path, limit).into_iter().map(|file| {
            let index = match file.as_ref().ok().and_then(|file| file.identity) {
                Some(identity) => *known.entry(identity).or_insert(files.len()),
                None => files.len(),
            };
            if index == files.len() {
                files.push(file);
            }
            index
        });
        files_of_paths.push((path, indexes.collect::<Vec<_>>()));
    }
    let files = files.into_par_iter();
    let files: Vec<_> = files
        .map(|file| Ok(Contents::read(&file?, limit, reading)))
        .collect();

    let mut yielded = Vec::new();
    for contents in files {
        let before = inputs.found();
        match contents {
            Ok(contents) => inputs.add_file(contents, limit),
            Err(error) => inputs.errors.push(error),
        }
        yielded.push(inputs.found() > before);
    }
    // A command that failed before a pipe, or a folder that was never filled, must not pass.
    for (path, indexes) in files_of_paths {
        if !indexes
            .iter()
            .any(|index| yielded.get(*index) == Some(&true))
        {
            inputs.found_nothing_in(path);
        }
    }
    inputs.errors.extend(inputs.aws_output.undescribed());
    inputs
}

impl Inputs {
    pub(super) fn new(reads_aws: bool) -> Self {
        Self {
            reads_aws,
            ..Self::default()
        }
    }

    pub(super) fn found_nothing_in(&mut self, path: &Path) {
        let mut cause =
            "found no Kubernetes object (a document with apiVersion and kind)".to_owned();
        if self
            .states
            .iter()
            .any(|it| Path::new(&**it).starts_with(path))
        {
            cause += "; a Terraform state is not read, so give `check` the output of \
                `terraform show -json PLAN`";
        } else if self.reads_aws {
            cause += ", and no output of `aws iam get-account-authorization-details` or \
                `aws eks describe-pod-identity-association`";
        }
        self.errors.push(Error::new(path.display(), cause));
    }

    pub(super) fn found(&self) -> usize {
        self.objects.len() + self.plans.len() + self.errors.len() + self.aws_documents
    }

    pub(super) fn add_file(&mut self, contents: Contents, limit: &MemoryLimit) {
        limit.give_back(contents.text_bytes);
        self.errors.extend(contents.errors);
        self.warnings.extend(contents.warnings);
        for (details, place) in contents.details {
            self.aws_documents += 1;
            let added = self.aws_output.add_details(details, place);
            self.errors.extend(added.err());
        }
        for document in contents.documents {
            self.add(document, limit);
        }
    }

    fn add(&mut self, mut document: Document, limit: &MemoryLimit) {
        let root = FieldPath::default();
        if let Value::Array(items) = &mut document.value {
            let items = std::mem::take(items);
            let objects = items.iter().filter(|item| resembles_an_object(item));
            if let Err(cause) = limit.take(objects.count() * BYTES_PER_DOCUMENT) {
                return self.errors.push(document.error(&root, cause));
            }
            for (index, value) in items.into_iter().enumerate() {
                let (item, mut opened) = (
                    document.part(&Step::Index(index), value),
                    Contents::default(),
                );
                if let Err(problem) = opened.open_lists(item, limit) {
                    opened.fail(&document.file, problem);
                }
                self.add_file(opened, limit);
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
                self.errors.push(document.error(
                    &root,
                    format!("this object needs a field {field:?} that holds text"),
                ))
            }
            Some(_)
                if self.reads_aws
                    && let Some(command) = Command::of(&document.value) =>
            {
                self.aws_documents += 1;
                self.errors
                    .extend(self.aws_output.add(command, &document).err());
            }
            Some(_) if is_a_plan(&document.value) => self.plans.push(document),
            Some(_) => {
                if is_a_state(&document.value) {
                    self.states.push(document.file.clone());
                }
                *self.other_documents.entry(document.file).or_default() += 1;
            }
        }
    }

    /// The AWS CLI's saved output, and by each role's ARN the file and the line where its page starts.
    pub fn take_aws(&mut self) -> (AwsInventory, BTreeMap<String, (String, usize)>) {
        let saved = std::mem::take(&mut self.aws_output);
        let places = saved.places_of_roles().collect();
        (saved.into_inventory(), places)
    }

    /// The API server stores a blank label, annotation or ConfigMap value as empty text.
    pub fn fill_blanks(&mut self) {
        for document in &mut self.objects {
            fill_blanks(&mut document.value);
        }
    }

    /// Puts the objects that name no namespace into this one, as `kubectl --namespace` does.
    pub fn default_to(&mut self, namespace: &str, is_namespaced: impl Fn(&Value) -> bool) {
        for Document { value, .. } in &mut self.objects {
            default_to(value, namespace, &is_namespaced);
        }
    }
}

pub fn default_to(object: &mut Value, namespace: &str, is_namespaced: impl Fn(&Value) -> bool) {
    if text_at(object, "metadata.namespace").is_empty()
        && is_namespaced(object)
        && let Some(Value::Object(metadata)) = object.get_mut("metadata")
    {
        metadata.insert("namespace".into(), namespace.into());
    }
}

pub fn fill_blanks(object: &mut Value) {
    fn fill(object: &mut Value, path: &str) {
        if let Some(Value::Object(map)) = at_mut(object, path) {
            let blanks = map.values_mut().filter(|value| value.is_null());
            blanks.for_each(|value| *value = "".into());
        }
    }
    if group_and_kind(object) == ("", "ConfigMap") {
        fill(object, "data");
    }
    for path in iter::once("").chain(pod_template_path(object)) {
        if let Some(part) = at_mut(object, path) {
            fill(part, "metadata.labels");
            fill(part, "metadata.annotations");
        }
    }
}

/// A state has `format_version` too, and is no plan.
fn is_a_plan(value: &Value) -> bool {
    let has = |field| value.get(field).is_some();
    let changes = value.get("resource_changes");
    has("format_version")
        && changes.map_or(
            has("planned_values") && !has_planned_resources(value),
            Value::is_array,
        )
}

/// The file itself has a `lineage`, and what `terraform show -json` makes of it has `values`.
fn is_a_state(value: &Value) -> bool {
    let has = |field| value.get(field).is_some();
    has("terraform_version") && (has("lineage") || has("values"))
}

/// Only a plan of nothing has no `resource_changes`.
fn has_planned_resources(plan: &Value) -> bool {
    let root = plan.pointer("/planned_values/root_module");
    root.and_then(Value::as_object)
        .is_some_and(|it| !it.is_empty())
}

/// Skipping a broken object in silence would pass it as clean.
fn resembles_an_object(value: &Value) -> bool {
    let keys = value.as_object().into_iter().flat_map(|map| map.keys());
    let telling = ["apiversion", "kind", "metadata"];
    keys.filter(|key| telling.contains(&key.trim().to_lowercase().as_str()))
        .count()
        >= 2
}
