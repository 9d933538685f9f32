//! The objects to explain, from a cluster or from files, and what is missing from them.

use std::{collections::HashMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::host::{
    HostAccess, {self},
};
use crate::{
    audit,
    model::{annotation, at, pod_template, text_at},
};

const NEVER_SEEN: &str = "AWS was not read. Managed policies, permission boundaries, service \
    control policies, resource policies and Pod Identity associations can add to or take from \
    what an Iamrole declares.";

#[derive(Default)]
pub struct Scene {
    /// Workloads elsewhere are left out.
    pub(super) namespace: Option<String>,
    pub(super) workloads: Vec<(Value, Footprint)>,
    context: Vec<Value>,
    /// By kind, namespace and name.
    owners: HashMap<[String; 3], Footprint>,
    pub(super) gaps: Vec<String>,
}

/// The privileges that a pod template asks for.
#[derive(Clone, PartialEq)]
pub struct Footprint {
    pub service_account: String,
    pub host_access: Vec<HostAccess>,
    /// The role that kube2iam or kiam is asked for.
    pub annotated_role: Option<String>,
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

impl Scene {
    pub(super) fn new(namespace: Option<String>) -> Self {
        Self {
            namespace,
            ..Self::default()
        }
    }

    pub fn of_files(mut objects: Vec<Value>, namespace: Option<String>) -> Self {
        let mut scene = Self::new(namespace);
        objects.sort_by_cached_key(|object| generation(text_at(object, "kind")));
        objects.into_iter().for_each(|object| scene.add(object));
        let only_files = "No cluster was read. Roles, ServiceAccounts and exceptions that are not \
            in the files are missing.";
        scene.gaps.push(only_files.into());
        scene
    }

    pub fn workload_count(&self) -> usize {
        self.workloads.len()
    }

    /// Takes objects in the order of `generation`, and leaves out those that their owner stands
    /// for. Anyone can write an owner reference, and a pod can differ from its template, so that
    /// owner must exist and hold the same privileges.
    pub(super) fn add(&mut self, object: Value) {
        let Some(footprint) = Footprint::of(&object) else {
            return self.context.push(object);
        };
        let subject = Subject::of(&object, &footprint);
        let owner = covering_owner(&subject.kind, &object);
        let elsewhere = self.namespace.iter().any(|own| *own != subject.namespace);
        if elsewhere || (owner.is_some() && is_over(&object)) {
            return;
        }
        let key = |kind, name| [kind, subject.namespace.clone(), name];
        let covered = owner
            .is_some_and(|owner| self.owners.get(&key(owner.kind, owner.name)) == Some(&footprint));
        if subject.kind != "Pod" {
            let own = key(subject.kind, subject.name);
            self.owners.insert(own, footprint.clone());
        }
        if !covered {
            self.workloads.push((object, footprint));
        }
    }

    pub(super) fn context(&self) -> Vec<&Value> {
        self.context.iter().collect()
    }

    pub(super) fn unseen(&self, more: impl IntoIterator<Item = String>) -> Vec<String> {
        let gaps = self.gaps.iter().cloned();
        gaps.chain(more).chain([NEVER_SEEN.into()]).collect()
    }
}

/// Owners sort before what they make.
pub(super) fn generation(kind: &str) -> u8 {
    match kind {
        "Pod" => 2,
        "Job" | "ReplicaSet" => 1,
        _ => 0,
    }
}

fn covering_owner(kind: &str, object: &Value) -> Option<OwnerReference> {
    let owners = Vec::deserialize(object.pointer("/metadata/ownerReferences")?).ok()?;
    let metadata = ObjectMeta {
        owner_references: Some(owners),
        ..ObjectMeta::default()
    };
    let covered = audit::is_skipped(kind, &metadata);
    let mut owners = metadata.owner_references?.into_iter();
    owners.find(|owner| covered && owner.controller == Some(true))
}

/// An old revision, or a pod or Job that has finished.
fn is_over(object: &Value) -> bool {
    object.pointer("/spec/replicas") == Some(&0.into())
        || matches!(text_at(object, "status.phase"), "Succeeded" | "Failed")
        || !text_at(object, "status.completionTime").is_empty()
}

impl Footprint {
    /// `None` for what is not a workload.
    fn of(object: &Value) -> Option<Self> {
        let template = pod_template(object)?;
        let pod = at(template, "spec");
        let names = ["serviceAccountName", "serviceAccount"].map(|field| text_at(pod, field));
        let name = names.into_iter().find(|name| !name.is_empty());
        let role = annotation(template, "iam.amazonaws.com/role");
        Some(Self {
            service_account: name.unwrap_or("default").to_owned(),
            host_access: host::access(pod),
            annotated_role: role.map(str::to_owned),
        })
    }
}

impl Subject {
    pub(super) fn of(object: &Value, footprint: &Footprint) -> Self {
        Self {
            namespace: text_at(object, "metadata.namespace").to_owned(),
            name: text_at(object, "metadata.name").to_owned(),
            kind: text_at(object, "kind").to_owned(),
            service_account: footprint.service_account.clone(),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}
