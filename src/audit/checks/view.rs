//! An object as the checks see it. Null and wrongly typed values read as absent, never as errors.

use std::fmt;

use serde_json::Value;

use super::{Fails, Field, control_plane::CommandLine};
use crate::{
    audit::kinds::built_in_kind,
    model::{FieldPath, at, items_at, keys, pod_template_path, shortened, text_at},
};

pub struct Object<'a> {
    pub value: &'a Value,
    /// Empty for a custom resource.
    pub kind: &'a str,
    pub(super) pod: Option<Pod<'a>>,
    pub(super) trusted_registries: &'a [String],
}

/// A Pod, or the pod template of a controller.
pub(super) struct Pod<'a> {
    pub metadata: &'a Value,
    pub metadata_path: FieldPath,
    pub spec: &'a Value,
    pub path: FieldPath,
    /// Containers and init containers.
    pub containers: Vec<PodItem<'a>>,
    /// The command line of each of `containers`, in the same order.
    pub command_lines: Vec<CommandLine<'a>>,
    pub volumes: Vec<PodItem<'a>>,
}

/// A container or a volume.
pub(super) struct PodItem<'a> {
    pub subject: Subject<'a>,
    pub value: &'a Value,
    pub path: FieldPath,
}

/// What a finding is about.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Object,
    Pod,
    Container(&'a str),
    Volume(&'a str),
    Rule,
    Key(&'a str),
    /// A line, counted from 1, of the value under a ConfigMap's key.
    Line(usize, &'a str),
}

impl<'a> Object<'a> {
    pub fn new(value: &'a Value, trusted_registries: &'a [String]) -> Self {
        Self {
            value,
            kind: built_in_kind(value),
            pod: pod_template_path(value).map(|field| Pod::new(value, field)),
            trusted_registries,
        }
    }
}

impl<'a> Pod<'a> {
    fn new(object: &'a Value, template_field: Field) -> Self {
        let template = at(object, template_field);
        let template_path = join_path(&FieldPath::default(), template_field);
        let mut pod = Self {
            metadata: at(template, "metadata"),
            metadata_path: template_path.key("metadata"),
            spec: at(template, "spec"),
            path: template_path.key("spec"),
            containers: Vec::new(),
            command_lines: Vec::new(),
            volumes: Vec::new(),
        };
        pod.containers = pod.items("containers", Subject::Container);
        pod.containers
            .extend(pod.items("initContainers", Subject::Container));
        pod.command_lines = pod
            .containers
            .iter()
            .map(|it| CommandLine::from_container(it.value))
            .collect();
        pod.volumes = pod.items("volumes", Subject::Volume);
        pod
    }

    pub fn items(&self, list: Field, subject: fn(&'a str) -> Subject<'a>) -> Vec<PodItem<'a>> {
        let item = |(index, value)| PodItem {
            subject: subject(text_at(value, "name")),
            value,
            path: self.path.key(list).index(index),
        };
        let parts = items_at(self.spec, list).iter().enumerate();
        parts.map(item).collect()
    }

    /// Unlike `model::annotation`, this gives an empty or wrongly typed value too, which Trivy fails.
    pub fn annotation(&self, name: &str) -> Option<&'a Value> {
        at(self.metadata, "annotations").get(name)
    }

    pub fn annotation_path(&self, name: String) -> FieldPath {
        self.metadata_path.key("annotations").key(name)
    }

    /// The container's value of the field, or the pod's if the container sets none.
    pub fn inherited(&self, container: &PodItem<'a>, field: Field) -> &'a Value {
        match at(container.value, field) {
            Value::Null => at(self.spec, field),
            own => own,
        }
    }

    /// Points at whichever of the container and the pod supplied an inherited value.
    pub fn inherited_violation(
        &self,
        container: &PodItem<'a>,
        field: Field,
    ) -> (Subject<'a>, FieldPath) {
        if at(container.value, field).is_null() && !at(self.spec, field).is_null() {
            (container.subject, join_path(&self.path, field))
        } else {
            container.violation(field)
        }
    }
}

impl<'a> PodItem<'a> {
    pub fn violation(&self, field: Field) -> (Subject<'a>, FieldPath) {
        (self.subject, join_path(&self.path, field))
    }
}

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = |name| shortened(name, 253);
        match *self {
            Self::Object => f.write_str("the object"),
            Self::Pod => f.write_str("the pod"),
            Self::Rule => f.write_str("the rule"),
            Self::Container(name) => write!(f, "container {:?}", short(name)),
            Self::Volume(name) => write!(f, "volume {:?}", short(name)),
            Self::Key(key) => write!(f, "key {:?}", short(key)),
            Self::Line(line, key) => write!(f, "line {line} of key {:?}", short(key)),
        }
    }
}

pub(super) fn join_path(base: &FieldPath, field: Field) -> FieldPath {
    keys(field).fold(base.clone(), |path, key| path.key(key))
}

/// The paths of the failing values that `field` names below `value`; an empty field is the value
/// itself. A path is built only for a failure.
pub(super) fn failing_paths(
    value: &Value,
    base: &FieldPath,
    field: Field,
    fails: Fails,
) -> Vec<FieldPath> {
    let Some((list, rest)) = field.split_once(['*']) else {
        return Vec::from_iter(fails(at(value, field)).then(|| join_path(base, field)));
    };
    let entries = items_at(value, list).iter().enumerate();
    entries
        .filter(|(_, entry)| fails(at(entry, rest)))
        .map(|(index, _)| join_path(&join_path(base, list).index(index), rest))
        .collect()
}
