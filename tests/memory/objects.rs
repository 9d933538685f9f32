//! One ordinary object of each kind that Portreeve admits, caches or audits.

use serde_json::{Value, json};

pub fn all() -> Vec<Value> {
    let mut objects: Vec<Value> = serde_saphyr::from_str(include_str!("objects.yaml")).unwrap();
    let pod = objects.iter().find(|object| object["kind"] == "Pod");
    let Value::Object(pod) = pod.unwrap().clone() else {
        panic!("the Pod is no object");
    };
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": pod["spec"]});
    let selecting = json!({"selector": {"matchLabels": labels}, "template": template});
    let mut job = json!({"template": template});
    job["template"]["spec"]["restartPolicy"] = "Never".into();
    let cron_job = json!({"schedule": "0 0 * * *", "jobTemplate": {"spec": job}});
    let controller = json!({"selector": labels, "template": template});
    for (api_version, kind, spec) in [
        ("apps/v1", "Deployment", &selecting),
        ("apps/v1", "ReplicaSet", &selecting),
        ("apps/v1", "StatefulSet", &selecting),
        ("apps/v1", "DaemonSet", &selecting),
        ("batch/v1", "Job", &job),
        ("batch/v1", "CronJob", &cron_job),
        ("v1", "ReplicationController", &controller),
        ("apps.openshift.io/v1", "DeploymentConfig", &controller),
    ] {
        let metadata = &pod["metadata"];
        objects.push(
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}),
        );
    }
    objects
}

pub fn kind(object: &Value) -> &str {
    object["kind"].as_str().unwrap()
}

/// Cluster-scoped objects are the platform's.
pub fn is_a_teams(object: &Value) -> bool {
    object["metadata"]["namespace"].is_string()
}
