//! The configuration audit, on a real API server and controller manager.

// Lets clippy treat the helpers as tests.
#![cfg(test)]

mod config;
mod jobs;
mod kubelet;
mod reports;
mod trivy;

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{ApiCall, NAMESPACE, Stack, stays};

const REPORT: &str = "ConfigAuditReport";
const CLUSTER_REPORT: &str = "ClusterConfigAuditReport";
/// Long enough for a change that was going to cause a write to have caused it.
const QUIET: Duration = Duration::from_millis(1500);

fn object(api_version: &str, kind: &str, name: &str, body: Value) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    json_patch::merge(&mut object, &body);
    object
}

fn template(name: &str) -> Value {
    json!({
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [{"name": "main", "image": "web:1"}]},
    })
}

/// A Deployment, ReplicaSet, StatefulSet or DaemonSet.
fn workload(kind: &str, name: &str) -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template(name)});
    object("apps/v1", kind, name, json!({"spec": spec}))
}

fn in_pod_spec(fields: Value) -> Value {
    json!({"spec": {"template": {"spec": fields}}})
}

fn annotation(name: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {name: value}}})
}

/// The IDs of a report's findings that count.
fn failed(report: &Value) -> Vec<&str> {
    let entries = report["report"]["checks"].as_array().unwrap().iter();
    let failing = entries.filter(|entry| entry["success"] == false);
    failing
        .map(|entry| entry["checkID"].as_str().unwrap())
        .collect()
}

fn audit_config(spec: Value) -> Value {
    let body = json!({"metadata": {"namespace": NAMESPACE}, "spec": spec});
    object("portreeve.dev/v1alpha1", "AuditConfig", "default", body)
}

impl Stack {
    async fn report_where(
        &self,
        namespace: &str,
        name: &str,
        good: impl Fn(&Value) -> bool,
    ) -> Value {
        let kind = if namespace.is_empty() {
            CLUSTER_REPORT
        } else {
            REPORT
        };
        self.wait_until(kind, namespace, name, good).await
    }

    async fn report(&self, namespace: &str, name: &str) -> Value {
        self.report_where(namespace, name, |_| true).await
    }

    async fn report_failing(&self, namespace: &str, name: &str, id: &str) -> Value {
        self.report_where(namespace, name, |report| failed(report).contains(&id))
            .await
    }

    async fn report_names(&self, namespace: &str) -> Vec<String> {
        let name = |report: &Value| report["metadata"]["name"].as_str().unwrap().to_owned();
        self.list(REPORT, namespace)
            .await
            .iter()
            .map(name)
            .collect()
    }

    /// Asserts that Portreeve tries no write in the namespace during `act`, nor soon after.
    async fn writes_nothing_in(&self, namespace: &str, act: impl Future<Output = ()>) {
        // The audit log's last line may trail the write that it records.
        tokio::time::sleep(Duration::from_millis(300)).await;
        let before = self.plane.writes_in(namespace).len();
        act.await;
        let since = || async {
            let mut writes = self.plane.writes_in(namespace).split_off(before);
            // Until a new report reaches the cache, its creation may be tried again and refused.
            writes.retain(|call| !(call.verb == "create" && call.code == 409));
            writes
        };
        stays("no write", QUIET, since, Vec::<ApiCall>::is_empty).await;
    }
}
