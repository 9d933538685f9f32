//! Reads bindings and the roles that they name, aggregated as Kubernetes does.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::rights::{Right, Rights};
use crate::{
    access::{account, unseen::some_of, workload::Workload},
    inventory::Inventory,
    model::{GroupKind, Key, RBAC, at, items_at, text_at},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Account(Key),
    Group(String),
    User(String),
}

pub struct Binding {
    pub kind: &'static str,
    /// Its namespace is empty if it binds across the cluster.
    pub key: Key,
    pub rights: Rights,
    pub subjects: Vec<Subject>,
}

pub struct Bindings {
    /// Those that give any right that matters here.
    pub list: Vec<Binding>,
    /// A ClusterRole's namespace is empty.
    pub roles: HashMap<Key, Rights>,
    missing_roles: BTreeSet<String>,
}

impl Bindings {
    pub fn read(inventory: &Inventory, workloads: &[Workload]) -> Self {
        let roles = read_roles(inventory, &custom_controllers(workloads));
        let (mut list, mut missing_roles) = (Vec::new(), BTreeSet::new());
        for kind in ["ClusterRoleBinding", "RoleBinding"] {
            for object in inventory.of_kind(GroupKind::new(RBAC, kind)) {
                let key = key_of(object);
                let [role_kind, name] =
                    ["roleRef.kind", "roleRef.name"].map(|path| text_at(object, path));
                let role = match role_kind {
                    "ClusterRole" => Key::new("", name),
                    "Role" if !key.namespace.is_empty() => Key::new(&key.namespace, name),
                    _ => continue,
                };
                let Some(rights) = roles.get(&role) else {
                    missing_roles.insert(format!("{role_kind} {role}"));
                    continue;
                };
                let mut rights = rights.clone();
                if !key.namespace.is_empty() {
                    rights.keep_namespaced();
                }
                if !rights.is_empty() {
                    let subjects = items_at(object, "subjects").iter();
                    let subjects = subjects.filter_map(|it| read_subject(it, &key.namespace));
                    list.push(Binding {
                        kind,
                        subjects: subjects.collect(),
                        key,
                        rights,
                    });
                }
            }
        }
        Self {
            list,
            roles,
            missing_roles,
        }
    }

    pub fn service_accounts(&self) -> impl Iterator<Item = Key> {
        let subjects = self.list.iter().flat_map(|binding| &binding.subjects);
        subjects.filter_map(|subject| match subject {
            Subject::Account(key) => Some(key.clone()),
            _ => None,
        })
    }

    /// Whether anyone has the right to create ServiceAccounts, or one that can lead to it.
    pub fn can_create_accounts(&self) -> bool {
        let creating = [
            Right::CreateAccounts,
            Right::BindRoles,
            Right::BindClusterRoles,
            Right::ImpersonateSomeone,
            Right::EscalateClusterRoles,
            Right::EscalateRoles,
            Right::ApproveCertificates,
            Right::WriteConfigMaps,
        ];
        (self.list.iter()).any(|it| creating.iter().any(|right| it.rights.has_some(*right)))
    }

    pub fn unseen(&self) -> Option<String> {
        (!self.missing_roles.is_empty()).then(|| {
            let roles = some_of(&self.missing_roles);
            format!("Some bindings name roles that were not seen: {roles}.")
        })
    }
}

fn key_of(object: &Value) -> Key {
    let is_namespaced = !text_at(object, "kind").starts_with("Cluster");
    let namespace = match text_at(object, "metadata.namespace") {
        _ if !is_namespaced => "",
        "" => "default",
        namespace => namespace,
    };
    Key::new(namespace, text_at(object, "metadata.name"))
}

fn read_subject(subject: &Value, bindings_namespace: &str) -> Option<Subject> {
    let name = text_at(subject, "name");
    match text_at(subject, "kind") {
        "ServiceAccount" => {
            let namespaces = [text_at(subject, "namespace"), bindings_namespace];
            let namespace = namespaces.into_iter().find(|it| !it.is_empty())?;
            Some(Subject::Account(Key::new(namespace, name)))
        }
        "User" => Some(account::of_user(name).map_or(Subject::User(name.into()), Subject::Account)),
        "Group" => Some(Subject::Group(name.into())),
        _ => None,
    }
}

/// The group and the resource of each custom kind that a workload has.
fn custom_controllers(workloads: &[Workload]) -> Vec<(String, String)> {
    let kinds = workloads.iter().map(|it| it.object.kind());
    let custom = kinds.filter(|it| it.group.contains('.'));
    let custom: BTreeSet<_> = custom.map(|it| (it.group, it.kind)).collect();
    let resource = |(group, kind): (&str, &str)| (group.to_owned(), super::plural(kind));
    custom.into_iter().map(resource).collect()
}

fn read_roles(inventory: &Inventory, custom: &[(String, String)]) -> HashMap<Key, Rights> {
    let of_kind = |kind| inventory.of_kind(GroupKind::new(RBAC, kind));
    let built_in = built_in_roles();
    // Files seldom hold the built-in roles. One that they do hold comes later, and so is taken.
    let objects = (built_in.iter().chain(of_kind("ClusterRole"))).chain(of_kind("Role"));
    let objects: BTreeMap<_, _> = objects.map(|object| (key_of(object), object)).collect();
    let read = |(key, object): (&Key, &&Value)| {
        let mut rights = Rights::default();
        for rule in items_at(object, "rules") {
            rights.add(&Rights::of_rule(rule, custom));
        }
        (key.clone(), rights)
    };
    let mut roles: HashMap<_, _> = objects.iter().map(read).collect();

    let cluster_roles = objects.iter().filter(|(key, _)| key.namespace.is_empty());
    let aggregated = aggregated_into(cluster_roles.map(|(key, object)| (key, *object)).collect());
    let mut changed: Vec<_> = aggregated.keys().copied().collect();
    while let Some(part) = changed.pop() {
        let rights = roles.get(part).cloned().unwrap_or_default();
        for whole in aggregated.get(part).into_iter().flatten() {
            if roles.get_mut(*whole).is_some_and(|it| it.add(&rights)) {
                changed.push(whole);
            }
        }
    }
    roles
}

/// For each ClusterRole, those that take in its rules.
fn aggregated_into<'a>(roles: Vec<(&'a Key, &Value)>) -> BTreeMap<&'a Key, Vec<&'a Key>> {
    let labels_of = |role| BTreeMap::deserialize(at(role, "metadata.labels")).unwrap_or_default();
    let labelled: Vec<_> = roles
        .iter()
        .map(|(key, it)| (*key, labels_of(it)))
        .collect();
    let mut wholes = BTreeMap::<_, Vec<_>>::new();
    for (whole, role) in &roles {
        for written in items_at(role, "aggregationRule.clusterRoleSelectors") {
            // The API server refuses a selector that is not valid.
            let selector = LabelSelector::deserialize(written).ok();
            let Some(selector) = selector.and_then(|it| Selector::try_from(it).ok()) else {
                continue;
            };
            for (part, _) in labelled.iter().filter(|it| selector.matches(&it.1)) {
                wholes.entry(*part).or_default().push(*whole);
            }
        }
    }
    wholes
}

/// What matters here of the roles that every cluster has.
fn built_in_roles() -> Vec<Value> {
    let rule = |groups: &[&str], resources: &[&str], verbs: &[&str]| json!({"apiGroups": groups, "resources": resources, "verbs": verbs});
    let label = |into: &str| json!({format!("{RBAC}/aggregate-to-{into}"): "true"});
    let role = |name: &str, part_of: Option<&str>, rules: Vec<Value>| {
        json!({
            "kind": "ClusterRole",
            "metadata": {"name": name, "labels": part_of.map(label)},
            "aggregationRule": {"clusterRoleSelectors": [{"matchLabels": label(name)}]},
            "rules": rules,
        })
    };
    let core = [
        "configmaps",
        "pods",
        "pods/exec",
        "secrets",
        "serviceaccounts",
        "serviceaccounts/token",
    ];
    let edit = vec![
        rule(&[""], &core, &["create", "get", "patch"]),
        rule(&[""], &["serviceaccounts"], &["impersonate"]),
    ];
    let admin = rule(&[RBAC], &["roles", "rolebindings"], &["create", "patch"]);
    vec![
        role("cluster-admin", None, vec![rule(&["*"], &["*"], &["*"])]),
        role("admin", None, vec![admin]),
        role("edit", Some("admin"), edit),
        role("view", Some("edit"), Vec::new()),
    ]
}
