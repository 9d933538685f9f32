//! The workloads of an inventory, without those that their owner stands for.

use std::{collections::HashMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::host::{self, HostAccess};
use crate::{
    audit,
    inventory::Inventory,
    model::{annotation, at, pod_template, text_at},
};

/// The privileges of the workloads seen so far that can own others, by kind, namespace and name.
#[derive(Default)]
pub struct Owners(HashMap<[String; 3], PodPrivileges>);

/// The privileges that a pod template asks for.
#[derive(Clone, PartialEq)]
pub struct PodPrivileges {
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

/// The workloads of one namespace, or of all.
pub fn find<'a>(
    inventory: &'a Inventory,
    namespace: Option<&str>,
) -> Vec<(&'a Value, PodPrivileges)> {
    let is_wanted =
        |it: &&Value| namespace.is_none_or(|own| own == text_at(it, "metadata.namespace"));
    let mut objects: Vec<_> = inventory.objects().filter(is_wanted).collect();
    objects.sort_by_cached_key(|object| ownership_depth(text_at(object, "kind")));
    let mut owners = Owners::default();
    objects.retain(|object| !owners.covers(object));
    let with_privileges = |object| Some((object, PodPrivileges::read(object)?));
    objects.into_iter().filter_map(with_privileges).collect()
}

impl Owners {
    /// Whether the object is a workload that its owner stands for. Objects must come in the order
    /// of `ownership_depth`. Anyone can write an owner reference, and a pod can differ from its
    /// template, so that owner must exist and hold the same privileges.
    pub fn covers(&mut self, object: &Value) -> bool {
        let Some(privileges) = PodPrivileges::read(object) else {
            return false;
        };
        let subject = Subject::new(object, &privileges);
        let owner = covering_owner(&subject.kind, object);
        if owner.is_some() && is_over(object) {
            return true;
        }
        let key = |kind, name| [kind, subject.namespace.clone(), name];
        let is_covered = owner
            .is_some_and(|owner| self.0.get(&key(owner.kind, owner.name)) == Some(&privileges));
        if subject.kind != "Pod" {
            self.0.insert(key(subject.kind, subject.name), privileges);
        }
        is_covered
    }
}

/// Owners sort before what they make.
pub(super) fn ownership_depth(kind: &str) -> u8 {
    match kind {
        "Pod" => 2,
        "Job" | "ReplicaSet" => 1,
        _ => 0,
    }
}

fn covering_owner(kind: &str, object: &Value) -> Option<OwnerReference> {
    let owners = Vec::deserialize(at(object, "metadata.ownerReferences")).ok()?;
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
    at(object, "spec.replicas") == 0
        || matches!(text_at(object, "status.phase"), "Succeeded" | "Failed")
        || !text_at(object, "status.completionTime").is_empty()
}

impl PodPrivileges {
    /// `None` for what is not a workload.
    fn read(object: &Value) -> Option<Self> {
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
    pub(super) fn new(object: &Value, privileges: &PodPrivileges) -> Self {
        Self {
            namespace: text_at(object, "metadata.namespace").to_owned(),
            name: text_at(object, "metadata.name").to_owned(),
            kind: text_at(object, "kind").to_owned(),
            service_account: privileges.service_account.clone(),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}
