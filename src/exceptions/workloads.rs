//! Which exceptions may apply to a workload or to its Pods, for `explain`.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::Value;

use super::{
    cel::{self, Field},
    judge::Rules,
    kyverno::{
        exception::{self, Exception, Spec},
        filter::Filter,
        glob::{Budget, is_glob, overlap, overlaps_any},
        kinds::Kinds,
        text,
    },
    reach::Reach,
};
use crate::cluster::NamespaceInfo;

/// For one exception and one resource. Past it, the exception is taken to apply.
const STEPS_A_MATCH: u64 = 20_000;

/// An exception that may apply to a workload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reaching {
    pub namespace: String,
    pub name: String,
    pub policies: Vec<String>,
    pub expires: Option<Timestamp>,
    /// Whether it is proved to reach only its own namespace.
    pub confined: bool,
}

/// Exceptions by the namespaces they can reach, so that a workload meets few of them.
#[derive(Default)]
pub struct Index {
    entries: Vec<Entry>,
    by_namespace: HashMap<String, Vec<usize>>,
    anywhere: Vec<usize>,
}

struct Entry {
    summary: Reaching,
    exception: Exception,
    /// The kinds of each filter.
    kinds: Vec<Kinds>,
    /// Whether one CEL condition is enough, as it is under a native policy.
    ored: bool,
}

/// The workload itself, or its Pods.
struct Resource<'a> {
    kind: &'a str,
    kinds: Kinds,
    namespace: &'a str,
    namespace_labels: Option<&'a BTreeMap<String, String>>,
    /// A glob, since the names of Pods are generated.
    name: String,
    metadata: &'a Value,
}

impl Index {
    pub fn new(exceptions: impl IntoIterator<Item = Exception>, rules: &Rules) -> Self {
        let mut index = Self::default();
        for exception in exceptions {
            let reach = rules.reach(&exception);
            let confined = reach == Some(Reach::Confined);
            let position = index.entries.len();
            match listed_namespaces(&exception) {
                _ if reach == Some(Reach::Nowhere) => continue,
                _ if confined => index
                    .by_namespace
                    .entry(exception.namespace.clone())
                    .or_default()
                    .push(position),
                Some(names) => names.into_iter().for_each(|name| {
                    index
                        .by_namespace
                        .entry(name.into())
                        .or_default()
                        .push(position)
                }),
                None => index.anywhere.push(position),
            }
            index.entries.push(Entry::new(exception, confined, rules));
        }
        index
    }

    pub fn reaching(
        &self,
        workload: &Value,
        namespaces: &BTreeMap<String, NamespaceInfo>,
    ) -> Vec<&Reaching> {
        let namespace = Some(text(workload, "/metadata/namespace")).filter(|name| !name.is_empty());
        let namespace = namespace.unwrap_or("default");
        let near = self.by_namespace.get(namespace).into_iter().flatten();
        let mut candidates: Vec<_> = near.chain(&self.anywhere).copied().collect();
        if candidates.is_empty() {
            return Vec::new();
        }
        candidates.sort_unstable();
        candidates.dedup();
        let labels = namespaces.get(namespace).map(|known| &known.labels);
        let resources = Resource::of(workload, namespace, labels);
        let entries = candidates
            .into_iter()
            .filter_map(|position| self.entries.get(position));
        let reaching =
            entries.filter(|entry| resources.iter().any(|resource| entry.may_match(resource)));
        reaching.map(|entry| &entry.summary).collect()
    }
}

/// Every namespace it can reach, if it lists them by name.
fn listed_namespaces(exception: &Exception) -> Option<Vec<&str>> {
    let Ok(Spec::Classic(spec)) = &exception.spec else {
        return None;
    };
    let lists = || {
        spec.r#match
            .filters
            .iter()
            .map(|filter| &filter.resources.namespaces)
    };
    let by_name = lists().all(|list| !list.is_empty() && !list.iter().any(|name| is_glob(name)));
    (by_name && lists().next().is_some()).then(|| lists().flatten().map(String::as_str).collect())
}

impl Entry {
    fn new(exception: Exception, confined: bool, rules: &Rules) -> Self {
        let mut policies: Vec<_> = exception
            .policy_names()
            .into_iter()
            .map(str::to_owned)
            .collect();
        policies.sort();
        policies.dedup();
        let (namespace, name) = (exception.namespace.clone(), exception.name.clone());
        let filters = match &exception.spec {
            Ok(Spec::Classic(spec)) => spec.r#match.filters.as_slice(),
            _ => &[],
        };
        Self {
            summary: Reaching {
                namespace,
                name,
                policies,
                expires: exception.lifetime.end(),
                confined,
            },
            kinds: filters
                .iter()
                .map(|filter| Kinds::parse(&filter.resources.kinds))
                .collect(),
            ored: matches!(&exception.spec, Ok(Spec::Cel(spec)) if rules.native_policy(spec).is_some()),
            exception,
        }
    }

    fn may_match(&self, resource: &Resource) -> bool {
        match &self.exception.spec {
            Err(_) => true,
            Ok(Spec::Cel(spec)) => {
                let may_hold = |condition: &cel::Condition| {
                    condition.formula.may_hold(&|field| resource.get(field))
                };
                spec.conditions.iter().all(may_hold)
                    || (self.ored && spec.conditions.iter().any(may_hold))
            }
            Ok(Spec::Classic(spec)) => {
                let budget = Budget::of(STEPS_A_MATCH);
                let in_scope = |entry: &exception::Entry| {
                    !budget.take(1)
                        || entry
                            .namespaced()
                            .is_none_or(|(namespace, _)| namespace == resource.namespace)
                };
                let fits = |(filter, kinds): (&Filter, &Kinds)| {
                    kinds.overlap(&resource.kinds, &budget) && resource.may_fit(filter, &budget)
                };
                let mut filters = spec.r#match.filters.iter().zip(&self.kinds);
                let needs_all = spec.r#match.all || self.kinds.is_empty();
                spec.exceptions.iter().any(in_scope)
                    && if needs_all {
                        filters.all(fits)
                    } else {
                        filters.any(fits)
                    }
            }
        }
    }
}

impl<'a> Resource<'a> {
    fn of(
        workload: &'a Value,
        namespace: &'a str,
        namespace_labels: Option<&'a BTreeMap<String, String>>,
    ) -> Vec<Self> {
        let resource =
            |[group, version, kind]: [&'a str; 3], name, metadata: Option<&'a Value>| Self {
                kind,
                kinds: Kinds::exactly([group, version, kind, ""]),
                namespace,
                namespace_labels,
                name,
                metadata: metadata.unwrap_or(&Value::Null),
            };
        let (group, version) = match text(workload, "/apiVersion") {
            "" => ("*", "*"),
            written => written.split_once('/').unwrap_or(("", written)),
        };
        let (kind, name) = (text(workload, "/kind"), text(workload, "/metadata/name"));
        let mut resources = vec![resource(
            [group, version, kind],
            name.to_owned(),
            workload.get("metadata"),
        )];
        let template = ["/spec/template", "/spec/jobTemplate/spec/template"]
            .into_iter()
            .find_map(|at| workload.pointer(at));
        resources.extend(
            template
                .map(|pod| resource(["", "v1", "Pod"], format!("{name}-*"), pod.get("metadata"))),
        );
        resources
    }

    fn get(&self, field: Field) -> Option<&str> {
        match field {
            Field::Namespace => Some(self.namespace),
            Field::Kind => Some(self.kind),
            Field::Name => Some(&*self.name).filter(|name| !is_glob(name)),
        }
    }

    /// Requesters and conditions are not known ahead of a request, so they are taken to hold.
    fn may_fit(&self, filter: &Filter, budget: &Budget) -> bool {
        let wanted = &filter.resources;
        let in_list =
            |text, globs: &[String]| globs.is_empty() || overlaps_any(text, globs, budget);
        let map = |field| {
            let entries = self
                .metadata
                .get(field)
                .and_then(Value::as_object)
                .into_iter()
                .flatten();
            entries.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
        };
        !filter.is_empty()
            && in_list(self.namespace, &wanted.namespaces)
            && in_list(&self.name, &wanted.names)
            && (wanted.name.is_empty() || overlap(&wanted.name, &self.name, budget))
            && has_each(&wanted.annotations, map("annotations"), budget)
            && wanted
                .selector
                .as_ref()
                .is_none_or(|selector| selects(selector, map("labels"), budget))
            && wanted
                .namespace_selector
                .as_ref()
                .zip(self.namespace_labels)
                .is_none_or(|(selector, labels)| {
                    selects(
                        selector,
                        labels.iter().map(|(key, value)| (&**key, &**value)),
                        budget,
                    )
                })
    }
}

fn has_each<'a>(
    globs: &BTreeMap<String, String>,
    actual: impl Iterator<Item = (&'a str, &'a str)> + Clone,
    budget: &Budget,
) -> bool {
    globs
        .iter()
        .take_while(|_| budget.take(1))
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
                budget.take(16 + requirement.values.as_ref().map_or(0, Vec::len))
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

#[cfg(test)]
mod tests {
    use crate::exceptions::testing::{cel, classic, matching, offline, yaml};

    /// Whether the exception reaches the Deployment `web` in that namespace, and is confined.
    fn reaches(exception: serde_json::Value, namespace: &str) -> Option<bool> {
        let workload = yaml(&format!(
            "{{apiVersion: apps/v1, kind: Deployment, metadata: {{namespace: {namespace}, name: web}},
              spec: {{template: {{metadata: {{labels: {{app: web}}}}}}}}}}"
        ));
        offline(&[exception])
            .reaching(&workload)
            .first()
            .map(|reaching| reaching.confined)
    }

    #[test]
    fn an_exception_reaches_a_workload_through_itself_or_its_pods() {
        for (resources, namespace, expected) in [
            (
                "kinds: [Deployment], namespaces: [shop]",
                "shop",
                Some(true),
            ),
            ("kinds: [Deployment], namespaces: [shop]", "bank", None),
            (
                "kinds: [Pod], namespaces: [shop, bank], names: ['web*']",
                "bank",
                Some(false),
            ),
            ("kinds: [Pod], names: ['db*']", "shop", None),
            ("kinds: [Service]", "shop", None),
            ("selector: {matchLabels: {app: 'w*'}}", "bank", Some(false)),
            ("selector: {matchLabels: {app: db}}", "bank", None),
        ] {
            let exception = matching(&format!("{{any: [{{resources: {{{resources}}}}}]}}"));
            assert_eq!(reaches(exception, namespace), expected, "{resources}");
        }
        let local = "{exceptions: [{policyName: bank/p, ruleNames: [r]}], match: {any: [{resources: {kinds: [Pod]}}]}}";
        assert_eq!(
            (
                reaches(classic(local), "bank"),
                reaches(classic(local), "shop")
            ),
            (Some(false), None)
        );
    }

    #[test]
    fn a_cel_exception_reaches_whatever_it_does_not_rule_out() {
        for (expression, expected) in [
            (
                "request.namespace == 'shop' && size(object.metadata.labels) > 0",
                Some(true),
            ),
            ("request.namespace == 'shop' && object.kind == 'Job'", None),
            ("request.namespace == 'bank'", None),
            ("object.metadata.name.startsWith('w')", Some(false)),
        ] {
            assert_eq!(
                reaches(cel(&[expression]), "shop"),
                expected,
                "{expression}"
            );
        }
    }
}
