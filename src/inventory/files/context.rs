//! The objects that the rest are judged under. Each must be readable, and there is one of each
//! name, so that no file can replace or hide another's.

use std::{borrow::Cow, collections::HashMap, path::PathBuf, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Map, Value};

use super::{
    Error, Reading, memory,
    objects::{default_to, fill_blanks, gather},
    values::MAX_DEPTH,
};
use crate::{
    cluster::DEFAULT_NAMESPACE,
    inventory::{
        Inventory, Packed,
        files::{Document, Inputs, MemoryLimit},
    },
    model::{
        self, FieldPath, Finding, LAST_APPLIED, NAME_LABEL, OWN_GROUP, Rule, at, group_and_kind,
        text_at,
    },
};

/// What must be known of kinds to read files as a cluster would store them.
pub trait Kinds: Sync {
    fn is_namespaced(&self, object: &Value) -> bool;

    /// `None` unless other objects are judged under this one.
    fn context_scope(&self, object: &Value) -> Option<ContextScope>;

    fn apply_defaults(&self, object: &mut Value);

    /// Whether the object is kept as text once it is read.
    fn is_packed(&self, object: &Value) -> bool;

    /// Whether the AWS CLI's saved output is an input too.
    fn reads_aws_output(&self) -> bool;
}

/// Where a context object's name is unique.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ContextScope {
    Cluster,
    Namespace,
    /// The cluster, since it counts only in Portreeve's own namespace.
    OwnNamespace,
}

pub struct Options<'a> {
    /// The namespace of objects that name none.
    pub namespace: Option<&'a str>,
    pub portreeve_namespace: Option<&'a str>,
    pub kinds: &'a dyn Kinds,
    pub limit: &'a MemoryLimit,
}

pub struct Loaded {
    pub inputs: Inputs,
    /// For each object, whether other objects' verdicts must not see it: it repeats an earlier
    /// one, or is among the errors.
    pub left_out: Vec<bool>,
}

/// Reads the objects as the cluster would store them.
pub fn load(paths: &[PathBuf], options: &Options) -> Loaded {
    let kinds = options.kinds;
    let reads_aws = kinds.reads_aws_output();
    let reading = Reading {
        reads_aws,
        packing: reads_aws.then_some(options),
    };
    let inputs = gather(paths, options.limit, reading);
    as_stored(inputs, options)
}

pub(super) fn as_stored(mut inputs: Inputs, options: &Options) -> Loaded {
    let kinds = options.kinds;
    let is_ignored: Vec<_> = (inputs.objects.iter())
        .map(|document| {
            let (is_ignored, warning) = settings_elsewhere(document, options).unzip();
            inputs.warnings.extend(warning);
            is_ignored == Some(true)
        })
        .collect();
    if let Some(namespace) = options.namespace {
        inputs.default_to(namespace, |object| kinds.is_namespaced(object));
    }
    for document in &mut inputs.objects {
        kinds.apply_defaults(&mut document.value);
    }
    let mut errors = blank_labels_that_matter(&inputs.objects);
    let (mut first_of_name, mut left_out) = (HashMap::new(), Vec::new());
    for (document, is_ignored) in inputs.objects.iter().zip(is_ignored) {
        if is_ignored {
            left_out.push(true);
            continue;
        }
        let first =
            key(&document.value, kinds).map(|key| *first_of_name.entry(key).or_insert(document));
        let earlier = first.filter(|first| !std::ptr::eq(*first, document));
        errors.extend(earlier.and_then(|earlier| agree(earlier, document).err()));
        left_out.push(earlier.is_some());
    }
    inputs.fill_blanks();
    for (document, left_out) in inputs.objects.iter().zip(&mut left_out) {
        if key(&document.value, kinds).is_some()
            && let Err(error) = readable(document)
        {
            errors.push(error);
            *left_out = true;
        }
    }
    inputs.errors.extend(errors);
    for document in &mut inputs.objects {
        document.pack(options);
    }
    Loaded { inputs, left_out }
}

/// The server reads its settings only from its own namespace. For settings that name another,
/// gives whether that is certain, so that they are ignored, and a warning.
fn settings_elsewhere(document: &Document, options: &Options) -> Option<(bool, Error)> {
    let (object, own) = (&document.value, options.portreeve_namespace);
    let given = text_at(object, "metadata.namespace");
    let is_settings = options.kinds.context_scope(object) == Some(ContextScope::OwnNamespace);
    if !is_settings || given.is_empty() || given == own.unwrap_or(DEFAULT_NAMESPACE) {
        return None;
    }
    let (subject, given) = (subject(object), model::quoted(given));
    let why = match own {
        Some(own) => {
            format!("{subject} is ignored, as it is in {given} and Portreeve is in {own:?}")
        }
        None => format!(
            "{subject} counts only if Portreeve is installed in {given}; say where it is with \
             --portreeve-namespace"
        ),
    };
    let warning = document.error(&FieldPath::of("metadata.namespace"), why);
    Some((own.is_some(), warning))
}

impl Document {
    /// Packs an object that was just read, unless `load` must still compare it with others.
    pub(super) fn pack_early(&mut self, options: &Options) -> Option<usize> {
        let is_context = options.kinds.context_scope(&self.value).is_some();
        (!is_context).then(|| self.pack(options))?
    }

    /// Packs the object as `load` would leave it, if its kind is packed. Gives the bytes saved.
    fn pack(&mut self, options: &Options) -> Option<usize> {
        let (object, kinds) = (&mut self.value, options.kinds);
        if self.packed.is_some() || !kinds.is_packed(object) {
            return None;
        }
        // Aliases can nest a value too deeply to be parsed again.
        let before = memory::of_value(object, MAX_DEPTH)?;
        if let Some(namespace) = options.namespace {
            default_to(object, namespace, |object| kinds.is_namespaced(object));
        }
        kinds.apply_defaults(object);
        fill_blanks(object);
        let packed = self.packed.insert(Packed::new(object)?);
        let field = |name| object.as_object_mut()?.remove_entry(name);
        let head = Map::from_iter(["apiVersion", "kind"].into_iter().filter_map(field));
        (self.value, self.lines) = (head.into(), Arc::default());
        Some(before.saturating_sub(packed.bytes()))
    }
}

impl Loaded {
    pub fn into_inventory(self) -> Inventory<'static> {
        let mut inventory = Inventory {
            aws: self.inputs.aws_output.into_inventory(),
            ..Inventory::default()
        };
        for (document, left_out) in self.inputs.objects.into_iter().zip(self.left_out) {
            match document.packed {
                _ if left_out => {}
                Some(packed) => inventory.add_packed(packed),
                None => inventory.add(Cow::Owned(document.value)),
            }
        }
        inventory
    }
}

/// `kubectl apply` drops a blank label, and `kubectl create` stores it as empty text. That is
/// ambiguous where a guardrail's selector can tell the two apart.
fn blank_labels_that_matter(documents: &[Document]) -> Vec<Error> {
    let mut selected_by = HashMap::new();
    for Document { value, .. } in documents
        .iter()
        .filter(|it| group_and_kind(&it.value).0 == OWN_GROUP)
    {
        let part = |name| value.get("spec")?.get("namespaceSelector")?.get(name);
        let labels = part("matchLabels")
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        selected_by.extend(
            labels
                .filter(|(_, wanted)| *wanted == "")
                .map(|(key, _)| (key.as_str(), value)),
        );
        for expression in part("matchExpressions")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
        {
            let mut values = expression
                .get("values")
                .and_then(Value::as_array)
                .into_iter()
                .flatten();
            if matches!(text_at(expression, "operator"), "Exists" | "DoesNotExist")
                || values.any(|it| it == "")
            {
                selected_by.insert(text_at(expression, "key"), value);
            }
        }
    }
    let namespaces = documents
        .iter()
        .filter(|it| group_and_kind(&it.value) == ("", "Namespace"));
    let first_that_matters = |namespace: &Document| {
        let labels = at(&namespace.value, "metadata.labels").as_object()?;
        let mut blanks = labels.iter().filter(|(_, value)| value.is_null());
        let (key, guardrail) =
            blanks.find_map(|(key, _)| Some((key, selected_by.get(key.as_str())?)))?;
        let why = format!(
            "the blank label {} is ambiguous: `kubectl apply` drops it and `kubectl create` keeps it, \
             and {} selects by it; write \"\" or remove it",
            model::quoted(key),
            subject(guardrail),
        );
        Some(namespace.error(&FieldPath::of("metadata.labels").key(key.clone()), why))
    };
    namespaces.filter_map(first_that_matters).collect()
}

/// The group, kind, namespace and name of a context object; `None` for any other.
pub(super) fn key<'a>(object: &'a Value, kinds: &dyn Kinds) -> Option<[&'a str; 4]> {
    let namespace = match (
        kinds.context_scope(object)?,
        text_at(object, "metadata.namespace"),
    ) {
        (ContextScope::Cluster | ContextScope::OwnNamespace, _) => "",
        (ContextScope::Namespace, "") => "default",
        (ContextScope::Namespace, given) => given,
    };
    let (group, kind) = group_and_kind(object);
    Some([group, kind, namespace, text_at(object, "metadata.name")])
}

fn subject(object: &Value) -> String {
    let name = model::quoted(text_at(object, "metadata.name"));
    format!("{} {name}", text_at(object, "kind"))
}

/// A Namespace that was passed over would lose its labels, and with them its guardrails.
fn readable(document: &Document) -> Result<(), Error> {
    let object = &document.value;
    let unreadable = |problem: Finding| {
        let why = format!("{} cannot be read: {problem}", subject(object));
        document.error(&problem.path, why)
    };
    let missing = |field| {
        unreadable(Finding::refusal(
            Rule::Malformed,
            FieldPath::of(field),
            "is missing or of the wrong type",
        ))
    };
    if let Some(metadata) = object.get("metadata") {
        model::parse::<ObjectMeta>(metadata, &FieldPath::of("metadata")).map_err(unreadable)?;
    }
    let names = ["metadata.name", "metadata.generateName"];
    if names.iter().all(|name| text_at(object, name).is_empty()) {
        return Err(missing("metadata.name"));
    }
    let is_kyverno_policy = group_and_kind(object).0.ends_with("kyverno.io");
    if is_kyverno_policy && !object.get("spec").is_some_and(Value::is_object) {
        return Err(missing("spec"));
    }
    Ok(())
}

fn agree(first: &Document, second: &Document) -> Result<(), Error> {
    let Some(path) = difference(&first.value, &second.value) else {
        return Ok(());
    };
    let why = format!(
        "{} is also at {}, and the two differ at {path}; give only the one that the cluster will have",
        subject(&second.value),
        first.place(&FieldPath::default()),
    );
    Err(second.error(&FieldPath::default(), why))
}

/// Leaves out what the API server and kubectl add, so that a file agrees with its own dump.
pub(super) fn difference(a: &Value, b: &Value) -> Option<FieldPath> {
    let texts = |path: &'static str, ignored: &str| {
        let [a, b] = [a, b].map(|object| path.split('.').try_fold(object, Value::get));
        // A blank may have been dropped, or stored as empty text.
        let is_blank = |a: Option<&Value>, b: Option<&Value>| {
            a == Some(&Value::Null) && b.is_none_or(|b| b == "")
        };
        let mut differing = differing_fields(a, b);
        let (key, ..) =
            differing.find(|&(key, a, b)| key != ignored && !is_blank(a, b) && !is_blank(b, a))?;
        Some(FieldPath::of(path).key(key.to_owned()))
    };
    let annotations = || texts("metadata.annotations", LAST_APPLIED);
    let labels = || texts("metadata.labels", NAME_LABEL);
    let body = || {
        let mut differing = differing_fields(Some(a), Some(b));
        let first =
            differing.find(|(key, ..)| !["apiVersion", "metadata", "status"].contains(key))?;
        Some(innermost(&FieldPath::default(), first))
    };
    match group_and_kind(a) {
        ("", "ServiceAccount") => annotations(),
        ("", "Namespace") => labels().or_else(annotations),
        ("", "ConfigMap") => texts("data", ""),
        _ => body().or_else(labels).or_else(annotations),
    }
}

/// A key, and what each of two mappings holds under it.
type FieldPair<'a> = (&'a str, Option<&'a Value>, Option<&'a Value>);

/// An absent mapping is empty.
fn differing_fields<'a>(
    a: Option<&'a Value>,
    b: Option<&'a Value>,
) -> impl Iterator<Item = FieldPair<'a>> {
    let mappings = a.into_iter().chain(b).filter_map(Value::as_object);
    let field = |mapping: Option<&'a Value>, key: &str| mapping?.get(key);
    let pairs = mappings
        .flat_map(|fields| fields.keys())
        .map(move |key| (key.as_str(), field(a, key), field(b, key)));
    pairs.filter(|(_, a, b)| a != b)
}

fn innermost(parent: &FieldPath, (key, a, b): FieldPair) -> FieldPath {
    let path = parent.key(key.to_owned());
    match differing_fields(a, b)
        .next()
        .filter(|_| a.is_some() && b.is_some())
    {
        Some(inner) => innermost(&path, inner),
        None => path,
    }
}
