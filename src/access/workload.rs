//! The workloads of an inventory, without those that their owner stands for.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    sync::Arc,
};

use serde::Serialize;
use serde_json::Value;

use super::host::{self, HostAccess};
use crate::{
    inventory::{Inventory, Stored},
    model::{GroupKind, Key, annotation, at, items_at, pod_template, text_at},
    policy::Truth,
    role::iamrole,
};

/// How far below a custom resource's `spec` a pod template is looked for.
const DEEPEST_TEMPLATE: usize = 8;
const POD_IDENTITY_AUDIENCE: &str = "pods.eks.amazonaws.com";

pub struct Workload<'a> {
    pub object: &'a Stored<'a>,
    pub subject: Arc<Subject>,
    pub privileges: PodPrivileges,
    /// A pod of its ServiceAccount was given a token for Pod Identity, so there is an association.
    pub uses_pod_identity: bool,
}

/// The privileges of the workloads seen so far that can own others, by group, kind, namespace and
/// name.
#[derive(Default)]
pub struct Owners(HashMap<[String; 4], Vec<PodPrivileges>>);

/// The privileges that a pod template asks for.
#[derive(Clone, PartialEq)]
pub struct PodPrivileges {
    pub service_account: String,
    pub host_access: Vec<HostAccess>,
    /// The role that kube2iam or kiam is asked for.
    pub annotated_role: Option<String>,
    /// A container sets `AWS_ACCESS_KEY_ID` or the like.
    pub has_static_keys: bool,
}

/// Names a workload.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    pub namespace: String,
    pub name: String,
    pub kind: String,
    pub service_account: String,
}

/// In the order of their names. An object with templates that differ is there once for each.
pub fn find<'a>(inventory: &'a Inventory) -> Vec<Workload<'a>> {
    // These are many, and would be unpacked for nothing.
    let others = [GroupKind::new("", "ServiceAccount"), iamrole::KIND];
    let objects = inventory.objects().iter();
    let mut objects: Vec<_> = objects.filter(|it| !others.contains(&it.kind())).collect();
    objects.sort_by_cached_key(|object| ownership_depth(object.kind().kind));
    let mut using: HashSet<_> = inventory.pod_identity_accounts.iter().cloned().collect();

    let (mut owners, mut workloads) = (Owners::default(), Vec::new());
    for stored in objects {
        let object = &*stored.value();
        let templates = PodPrivileges::read(object);
        using.extend(pod_identity_account(object).filter(|_| !templates.is_empty()));
        if owners.cover(object, &templates) {
            continue;
        }
        for privileges in templates {
            let subject = Subject {
                namespace: text_at(object, "metadata.namespace").to_owned(),
                name: text_at(object, "metadata.name").to_owned(),
                kind: text_at(object, "kind").to_owned(),
                service_account: privileges.service_account.clone(),
            };
            workloads.push(Workload {
                object: stored,
                uses_pod_identity: false,
                subject: subject.into(),
                privileges,
            });
        }
    }
    for workload in workloads.iter_mut().filter(|_| !using.is_empty()) {
        workload.uses_pod_identity = using.contains(&workload.subject.account());
    }
    workloads.sort_by(|a, b| a.subject.cmp(&b.subject));
    // The same file may have been given twice.
    workloads.dedup_by(|a, b| {
        a.subject == b.subject && a.object == b.object && a.privileges == b.privileges
    });
    workloads
}

impl Workload<'_> {
    /// Whether a pod of this name is one of its own.
    pub fn has_pod(&self, name: &str) -> Truth {
        let Subject {
            kind, name: own, ..
        } = &*self.subject;
        let suffix = name.strip_prefix(own.as_str());
        match (kind.as_str(), suffix.and_then(|it| it.strip_prefix('-'))) {
            ("Pod", _) => Truth::from(name == own),
            ("StatefulSet", Some(ordinal)) => ordinal.parse::<u32>().is_ok().into(),
            (_, Some(_)) => Truth::Maybe,
            (_, None) => Truth::No,
        }
    }
}

impl Owners {
    /// Whether the object is a workload that its owner stands for. Objects must come in the order
    /// of `ownership_depth`. Anyone can write an owner reference, and a pod can differ from its
    /// template, so that owner must exist and hold the same privileges.
    pub fn cover(&mut self, object: &Value, templates: &[PodPrivileges]) -> bool {
        let mut owners = items_at(object, "metadata.ownerReferences").iter();
        let owner = owners.find(|owner| at(owner, "controller") == true);
        if templates.is_empty() || (owner.is_some() && is_over(object)) {
            return !templates.is_empty();
        }
        let namespace = text_at(object, "metadata.namespace");
        let key = |of: GroupKind, name| [of.group, of.kind, namespace, name].map(str::to_owned);
        let owners = owner.and_then(|it| self.0.get(&key(GroupKind::of(it), text_at(it, "name"))));
        let is_covered = owners.is_some_and(|its| templates.iter().all(|it| its.contains(it)));
        let kind = GroupKind::of(object);
        if kind.kind != "Pod" {
            let key = key(kind, text_at(object, "metadata.name"));
            self.0.insert(key, templates.to_vec());
        }
        is_covered
    }
}

/// Owners sort before what they make.
pub fn ownership_depth(kind: &str) -> u8 {
    match kind {
        "Configuration" => 1,
        "Revision" => 2,
        "CronJob" | "DaemonSet" | "Deployment" | "DeploymentConfig" | "StatefulSet" => 3,
        "Job" | "ReplicaSet" | "ReplicationController" => 4,
        "Pod" => 5,
        _ => 0,
    }
}

/// An old revision, or a pod or Job that has finished. A Deployment at no replicas may be waiting
/// to be scaled.
fn is_over(object: &Value) -> bool {
    match text_at(object, "kind") {
        "Pod" => matches!(text_at(object, "status.phase"), "Succeeded" | "Failed"),
        "Job" => !text_at(object, "status.completionTime").is_empty(),
        "ReplicaSet" | "ReplicationController" => at(object, "spec.replicas") == 0,
        _ => false,
    }
}

/// The ServiceAccount of a pod that the webhook has given a token for Pod Identity.
pub fn pod_identity_account(object: &Value) -> Option<Key> {
    let volumes = items_at(object, "spec.volumes").iter();
    let mut sources = volumes.flat_map(|it| items_at(it, "projected.sources"));
    let is_for_eks = |it| text_at(it, "serviceAccountToken.audience") == POD_IDENTITY_AUDIENCE;
    let namespace = text_at(object, "metadata.namespace");
    (sources.any(is_for_eks)).then(|| Key::new(namespace, service_account(at(object, "spec"))))
}

impl PodPrivileges {
    /// For each different pod template. There are none in what is not a workload.
    pub fn read(object: &Value) -> Vec<Self> {
        let mut templates = Vec::new();
        let group = GroupKind::of(object).group;
        match pod_template(object) {
            Some(template) => templates.push(template),
            // Kyverno's patterns look like pod templates.
            None if group.contains('.') && !group.ends_with("kyverno.io") => {
                find_templates(object, DEEPEST_TEMPLATE, &mut templates);
            }
            None => {}
        }
        let mut all = Vec::new();
        for privileges in templates.into_iter().map(Self::of_template) {
            if !all.contains(&privileges) {
                all.push(privileges);
            }
        }
        all
    }

    fn of_template(template: &Value) -> Self {
        let pod = at(template, "spec");
        let lists = ["containers", "initContainers"].into_iter();
        let containers = lists.flat_map(|list| items_at(pod, list));
        let mut variables = containers.flat_map(|container| items_at(container, "env"));
        Self {
            service_account: service_account(pod).to_owned(),
            host_access: host::access(pod),
            annotated_role: annotation(template, "iam.amazonaws.com/role").map(str::to_owned),
            has_static_keys: variables.any(|it| {
                matches!(
                    text_at(it, "name"),
                    "AWS_ACCESS_KEY_ID" | "AWS_SECRET_ACCESS_KEY"
                )
            }),
        }
    }
}

/// Whatever has `spec.containers` is taken for a pod template.
fn find_templates<'a>(value: &'a Value, depth: usize, found: &mut Vec<&'a Value>) {
    if items_at(value, "spec.containers")
        .iter()
        .any(Value::is_object)
    {
        return found.push(value);
    }
    let below: Vec<_> = match value {
        _ if depth == 0 => return,
        Value::Object(_) if depth == DEEPEST_TEMPLATE => vec![at(value, "spec")],
        Value::Object(fields) => fields.values().collect(),
        Value::Array(items) => items.iter().collect(),
        _ => return,
    };
    for value in below {
        find_templates(value, depth - 1, found);
    }
}

fn service_account(pod: &Value) -> &str {
    let names = ["serviceAccountName", "serviceAccount"].map(|field| text_at(pod, field));
    let name = names.into_iter().find(|name| !name.is_empty());
    name.unwrap_or("default")
}

impl Subject {
    pub(super) fn account(&self) -> Key {
        Key::new(&self.namespace, &self.service_account)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}
