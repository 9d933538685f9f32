//! The kinds that get a report, and the objects of those kinds that need none.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;

use crate::model::{RBAC, group_and_kind};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub name: &'static str,
    pub group: &'static str,
    pub plural: &'static str,
    pub workload: bool,
    pub namespaced: bool,
}

const NETWORKING: &str = "networking.k8s.io";

pub static KINDS: [Kind; 19] = [
    Kind::workload("Pod", "", "pods"),
    Kind::workload("ReplicaSet", "apps", "replicasets"),
    Kind::workload("ReplicationController", "", "replicationcontrollers"),
    Kind::workload("Deployment", "apps", "deployments"),
    Kind::workload("StatefulSet", "apps", "statefulsets"),
    Kind::workload("DaemonSet", "apps", "daemonsets"),
    Kind::workload("CronJob", "batch", "cronjobs"),
    Kind::workload("Job", "batch", "jobs"),
    Kind::namespaced("Service", "", "services"),
    Kind::namespaced("ConfigMap", "", "configmaps"),
    Kind::namespaced("Role", RBAC, "roles"),
    Kind::namespaced("RoleBinding", RBAC, "rolebindings"),
    Kind::namespaced("NetworkPolicy", NETWORKING, "networkpolicies"),
    Kind::namespaced("Ingress", NETWORKING, "ingresses"),
    Kind::namespaced("LimitRange", "", "limitranges"),
    Kind::namespaced("ResourceQuota", "", "resourcequotas"),
    Kind::cluster_scoped("ClusterRole", RBAC, "clusterroles"),
    Kind::cluster_scoped("ClusterRoleBinding", RBAC, "clusterrolebindings"),
    Kind::cluster_scoped(
        "CustomResourceDefinition",
        "apiextensions.k8s.io",
        "customresourcedefinitions",
    ),
];

impl Kind {
    const fn namespaced(name: &'static str, group: &'static str, plural: &'static str) -> Self {
        Self {
            name,
            group,
            plural,
            workload: false,
            namespaced: true,
        }
    }

    const fn workload(name: &'static str, group: &'static str, plural: &'static str) -> Self {
        Self {
            workload: true,
            ..Self::namespaced(name, group, plural)
        }
    }

    const fn cluster_scoped(name: &'static str, group: &'static str, plural: &'static str) -> Self {
        Self {
            namespaced: false,
            ..Self::namespaced(name, group, plural)
        }
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.name == name)
    }

    pub fn resource(&self) -> ApiResource {
        let kind = GroupVersionKind::gvk(self.group, "v1", self.name);
        ApiResource::from_gvk_with_plural(&kind, self.plural)
    }

    /// Whether a user's list of kinds, which may hold `Workload` and `*`, includes this one.
    pub fn is_among(&self, kinds: &[String]) -> bool {
        let means = |name: &str| name == "*" || (name == "Workload" && self.workload);
        kinds.iter().any(|name| name == self.name || means(name))
    }
}

/// The object's kind as the checks know it. It is empty for a custom resource, which may borrow
/// any name: ACK and Crossplane each have a `Role`.
pub fn built_in_kind(object: &Value) -> &str {
    let (group, kind) = group_and_kind(object);
    let is_built_in = match (group, kind) {
        ("apps.openshift.io", "DeploymentConfig")
        | ("constraints.gatekeeper.sh", "K8sAllowedRepos") => true,
        (_, "DeploymentConfig" | "K8sAllowedRepos") => false,
        // OpenShift stores these as Kubernetes' own.
        ("authorization.openshift.io", _) => is_rbac(kind),
        // A custom resource's group always has a dot. Older manifests use `extensions`.
        _ => !group.contains('.') || Kind::named(kind).is_some_and(|it| it.group == group),
    };
    if is_built_in { kind } else { "" }
}

/// Whether the kind is a role or a binding.
pub fn is_rbac(kind: &str) -> bool {
    Kind::named(kind).is_some_and(|it| it.group == RBAC)
}

/// True of any kind but the audit's cluster-scoped ones.
pub fn is_namespaced(kind: &str) -> bool {
    Kind::named(kind).is_none_or(|it| it.namespaced)
}

pub fn controller(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    let mut owners = metadata.owner_references.iter().flatten();
    owners.find(|owner| owner.controller == Some(true))
}

/// Whether another object's report covers this one, or nobody needs a report on it.
pub fn is_skipped(kind: &str, metadata: &ObjectMeta) -> bool {
    // A custom resource may have a built-in kind's name. It gets no report, so it covers nothing.
    let controller = controller(metadata).and_then(|owner| {
        Kind::named(&owner.kind).filter(|kind| kind.resource().api_version == owner.api_version)
    });
    let controller = controller.map(|kind| kind.name);
    let annotated = |name| {
        metadata
            .annotations
            .iter()
            .any(|all| all.contains_key(name))
    };
    let labelled = |name| metadata.labels.iter().any(|all| all.contains_key(name));
    let covered = match kind {
        "Pod" => {
            let makes_pods = [
                "ReplicaSet",
                "ReplicationController",
                "StatefulSet",
                "DaemonSet",
                "Job",
            ];
            controller.is_some_and(|kind| makes_pods.contains(&kind))
                || labelled("openshift.io/deployer-pod-for.name")
                || annotated("openshift.io/deployment-config.name")
        }
        "ReplicaSet" => controller == Some("Deployment"),
        "Job" => controller == Some("CronJob"),
        "ConfigMap" => annotated("control-plane.alpha.kubernetes.io/leader"),
        _ => false,
    };
    covered || metadata.deletion_timestamp.is_some()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn skipped(kind: &str, metadata: Value) -> bool {
        is_skipped(kind, &serde_json::from_value(metadata).unwrap())
    }

    #[test]
    fn a_kind_is_matched_with_its_group() {
        for (api_version, kind, expected) in [
            ("rbac.authorization.k8s.io/v1", "Role", true),
            ("authorization.openshift.io/v1", "Role", true),
            ("extensions/v1beta1", "Ingress", true),
            ("apps.openshift.io/v1", "DeploymentConfig", true),
            ("iam.services.k8s.aws/v1alpha1", "Role", false),
            ("serving.knative.dev/v1", "Service", false),
            ("crd.projectcalico.org/v1", "NetworkPolicy", false),
            ("batch.volcano.sh/v1alpha1", "Job", false),
            ("example.com/v1", "DeploymentConfig", false),
        ] {
            let object = json!({"apiVersion": api_version, "kind": kind});
            assert_eq!(built_in_kind(&object) == kind, expected, "{object}");
        }
    }

    #[test]
    fn only_an_audited_controller_covers_what_it_makes() {
        for (kind, version, owner, controller, expected) in [
            ("Pod", "apps/v1", "ReplicaSet", true, true),
            ("Pod", "v1", "ReplicationController", true, true),
            ("Pod", "batch/v1", "Job", true, true),
            ("Pod", "batch/v1", "Job", false, false),
            ("Pod", "v1", "Node", true, false),
            ("Pod", "apps.example.com/v1", "StatefulSet", true, false),
            ("Pod", "apps/v1", "Deployment", true, false),
            ("ReplicaSet", "apps/v1", "Deployment", true, true),
            ("ReplicaSet", "example.com/v1", "Rollout", true, false),
            ("Job", "batch/v1", "CronJob", true, true),
        ] {
            let metadata = json!({"ownerReferences": [
                {"apiVersion": version, "kind": owner, "name": "x", "uid": "1", "controller": controller}
            ]});
            assert_eq!(
                skipped(kind, metadata),
                expected,
                "{kind} of {version} {owner}"
            );
        }
    }

    #[test]
    fn a_label_or_annotation_skips_only_the_kind_it_belongs_on() {
        let leader = json!({"annotations": {"control-plane.alpha.kubernetes.io/leader": "{}"}});
        let deployer = json!({"labels": {"openshift.io/deployer-pod-for.name": "web-1"}});
        assert!(skipped("ConfigMap", leader.clone()) && !skipped("Pod", leader));
        assert!(skipped("Pod", deployer.clone()) && !skipped("Deployment", deployer));
        assert!(skipped(
            "Role",
            json!({"deletionTimestamp": "2026-01-01T00:00:00Z"})
        ));
    }
}
