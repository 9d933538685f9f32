//! Where a workload keeps its pod template.

use serde_json::Value;

use super::{at, group_and_kind};

/// The path of the pod template, which is empty for a Pod. `None` for what is no workload.
pub fn pod_template_path(object: &Value) -> Option<&'static str> {
    let (group, kind) = group_and_kind(object);
    // A custom resource's group always has a dot. Older manifests use `extensions`.
    let is_built_in = match kind {
        "DeploymentConfig" => group == "apps.openshift.io",
        _ => !group.contains('.'),
    };
    match kind {
        // One with a `workloadRef` has no template of its own.
        "Rollout" if group == "argoproj.io" && at(object, "spec.template").is_object() => {
            Some("spec.template")
        }
        _ if !is_built_in => None,
        "Pod" => Some(""),
        "CronJob" => Some("spec.jobTemplate.spec.template"),
        "DaemonSet"
        | "Deployment"
        | "DeploymentConfig"
        | "Job"
        | "ReplicaSet"
        | "ReplicationController"
        | "StatefulSet" => Some("spec.template"),
        _ => None,
    }
}

/// The part of a workload that holds its pods' `metadata` and `spec`.
pub fn pod_template(object: &Value) -> Option<&Value> {
    pod_template_path(object).map(|path| at(object, path))
}
