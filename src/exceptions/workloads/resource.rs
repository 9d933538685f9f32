//! Whether one clause of an exception may match one workload, or its Pods.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::Value;

use crate::{
    exceptions::{
        cel::{Field, Formula},
        kyverno::{
            filter::Filter,
            glob::{overlap, overlaps_any},
            namespace_or_default,
        },
    },
    model::{Budget, NamespaceInfo, at, pod_template, text_at},
};

/// The workload itself, or its Pods.
pub struct Resource<'a> {
    /// The workload's position among those asked about.
    pub workload: usize,
    /// Group, version and kind.
    pub kind: [&'a str; 3],
    pub namespace: &'a str,
    pub namespace_labels: Option<&'a BTreeMap<String, String>>,
    /// A glob, since the names of Pods are generated.
    pub name: String,
    metadata: &'a Value,
}

impl<'a> Resource<'a> {
    /// The workload at that position, and its Pods.
    pub fn with_pods(
        position: usize,
        workload: &'a Value,
        namespaces: &'a BTreeMap<String, NamespaceInfo>,
    ) -> Vec<Self> {
        let namespace = namespace_or_default(workload);
        let resource = |[group, version, kind]: [&'a str; 3], name, object: &'a Value| Self {
            workload: position,
            kind: [group, version, kind],
            namespace,
            namespace_labels: namespaces.get(namespace).map(|known| &known.labels),
            name,
            metadata: at(object, "metadata"),
        };
        let (group, version) = match text_at(workload, "apiVersion") {
            "" => ("*", "*"),
            written => written.split_once('/').unwrap_or(("", written)),
        };
        let (kind, name) = (
            text_at(workload, "kind"),
            text_at(workload, "metadata.name"),
        );
        let mut resources = vec![resource([group, version, kind], name.to_owned(), workload)];
        let template = pod_template(workload).filter(|_| kind != "Pod");
        resources.extend(template.map(|pod| resource(["", "v1", "Pod"], format!("{name}-*"), pod)));
        resources
    }

    /// What the names of generated Pods start with; `None` for a workload itself.
    pub fn name_prefix(&self) -> Option<&str> {
        self.name.strip_suffix('*')
    }

    /// Its `labels` or its `annotations`.
    pub fn map(&self, field: &str) -> impl Iterator<Item = (&'a str, &'a str)> + Clone + use<'a> {
        let entries = at(self.metadata, field).as_object();
        let entries = entries.into_iter().flatten();
        entries.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
    }

    pub fn may_satisfy(&self, formula: &Formula) -> bool {
        let [_, _, kind] = self.kind;
        match formula {
            Formula::All(parts) => parts.iter().all(|part| self.may_satisfy(part)),
            Formula::Any(parts) => parts.iter().any(|part| self.may_satisfy(part)),
            Formula::OneOf(Field::Namespace, names) => names.iter().any(|it| it == self.namespace),
            Formula::OneOf(Field::Kind, kinds) => kinds.iter().any(|it| it == kind),
            Formula::OneOf(Field::Name, names) => match self.name_prefix() {
                Some(prefix) => names.iter().any(|name| name.starts_with(prefix)),
                None => names.contains(&self.name),
            },
            Formula::Unknown => true,
        }
    }

    /// Tests every part of the filter but its kinds. Requesters and conditions are not known before
    /// a request, so they are assumed to match.
    pub fn may_fit(&self, filter: &Filter, budget: &Budget) -> bool {
        let wanted = &filter.resources;
        let in_list =
            |text, globs: &[String]| globs.is_empty() || overlaps_any(text, globs, budget);
        !filter.is_empty()
            && in_list(self.namespace, &wanted.namespaces)
            && in_list(&self.name, &wanted.names)
            && (wanted.name.is_empty() || overlap(&wanted.name, &self.name, budget))
            && has_each(&wanted.annotations, self.map("annotations"), budget)
            && wanted
                .selector
                .as_ref()
                .is_none_or(|selector| selects(selector, self.map("labels"), budget))
            && match (&wanted.namespace_selector, self.namespace_labels) {
                (Some(selector), Some(labels)) => {
                    let labels = labels.iter().map(|(key, value)| (&**key, &**value));
                    selects(selector, labels, budget)
                }
                _ => true,
            }
    }
}

fn has_each<'a>(
    globs: &BTreeMap<String, String>,
    actual: impl Iterator<Item = (&'a str, &'a str)> + Clone,
    budget: &Budget,
) -> bool {
    globs
        .iter()
        .take_while(|_| budget.spend(1))
        .all(|(key, value)| {
            actual
                .clone()
                .any(|(k, v)| overlap(key, k, budget) && overlap(value, v, budget))
        })
}

fn selects<'a>(
    selector: &LabelSelector,
    labels: impl Iterator<Item = (&'a str, &'a str)> + Clone,
    budget: &Budget,
) -> bool {
    selector
        .match_labels
        .as_ref()
        .is_none_or(|globs| has_each(globs, labels.clone(), budget))
        && selector
            .match_expressions
            .iter()
            .flatten()
            .take_while(|requirement| {
                budget.spend(16 + requirement.values.as_ref().map_or(0, Vec::len))
            })
            .all(|requirement| {
                let value = labels
                    .clone()
                    .find(|(key, _)| *key == requirement.key)
                    .map(|(_, value)| value);
                let listed = requirement
                    .values
                    .iter()
                    .flatten()
                    .any(|listed| Some(&**listed) == value);
                match requirement.operator.as_str() {
                    "In" => listed,
                    "NotIn" => !listed,
                    "Exists" => value.is_some(),
                    "DoesNotExist" => value.is_none(),
                    _ => false,
                }
            })
}
