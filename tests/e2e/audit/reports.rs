//! Reports under the default configuration.

use super::*;
use crate::support::{InUse, Shared, until};

static STACK: Shared = Shared::new();

async fn stack() -> InUse {
    let controllers = "garbagecollector,deployment,replicaset";
    STACK
        .get(
            Stack::builder()
                .features("audit")
                .controllers(controllers)
                .start(),
        )
        .await
}

const RBAC: &str = "rbac.authorization.k8s.io/v1";

fn owned_by(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!({"metadata": {"ownerReferences": [{
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true,
    }]}})
}

fn with(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

fn job_spec() -> Value {
    json!({"template": with(template("job"), json!({"spec": {"restartPolicy": "Never"}}))})
}

fn replication_controller(name: &str) -> Value {
    let spec = json!({"replicas": 0, "template": template(name)});
    object("v1", "ReplicationController", name, json!({"spec": spec}))
}

#[tokio::test]
async fn every_kind_gets_a_report_that_its_object_owns() {
    let stack = stack().await;
    let team = stack.namespace("kinds").await;
    let spec = |version, kind, spec: Value| object(version, kind, "a", json!({"spec": spec}));
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]});
    let role = json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"}});
    let cron = json!({"schedule": "@daily", "jobTemplate": {"spec": job_spec()}});
    let backend = json!({"defaultBackend": {"service": {"name": "a", "port": {"number": 80}}}});
    let root = Some("KSV-0012");
    let cases = [
        (spec("v1", "Pod", template("pod")["spec"].take()), root),
        (workload("Deployment", "deployed"), root),
        (workload("ReplicaSet", "replicated"), root),
        (workload("StatefulSet", "a"), root),
        (workload("DaemonSet", "a"), root),
        (replication_controller("a"), root),
        (spec("batch/v1", "Job", job_spec()), root),
        (spec("batch/v1", "CronJob", cron), root),
        (
            spec(
                "v1",
                "Service",
                json!({"type": "ExternalName", "externalName": "example.com"}),
            ),
            Some("KSV-0108"),
        ),
        (
            object(
                "v1",
                "ConfigMap",
                "a",
                json!({"data": {"password": "hunter2"}}),
            ),
            Some("KSV-0109"),
        ),
        (object(RBAC, "Role", "a", rules.clone()), Some("KSV-0113")),
        (
            object(RBAC, "RoleBinding", "a", role.clone()),
            Some("KSV-0111"),
        ),
        (
            spec(
                "networking.k8s.io/v1",
                "NetworkPolicy",
                json!({"podSelector": {}}),
            ),
            None,
        ),
        (spec("networking.k8s.io/v1", "Ingress", backend), None),
        (
            spec("v1", "LimitRange", json!({"limits": []})),
            Some("KSV-0039"),
        ),
        (
            spec("v1", "ResourceQuota", json!({"hard": {"secrets": "9"}})),
            Some("KSV-0040"),
        ),
        (object(RBAC, "ClusterRole", "a", rules), Some("KSV-0041")),
        (
            object(RBAC, "ClusterRoleBinding", "a", role),
            Some("KSV-0111"),
        ),
    ];
    for (object, _) in &cases {
        stack.apply_in(&team, object).await.unwrap();
    }
    for (object, expected) in &cases {
        let (kind, name) = (
            object["kind"].as_str().unwrap(),
            object["metadata"]["name"].as_str().unwrap(),
        );
        let namespace = if kind.starts_with("Cluster") {
            ""
        } else {
            &team
        };
        let report = stack
            .report(namespace, &format!("{}-{name}", kind.to_lowercase()))
            .await;
        let stored = stack.get(kind, namespace, name).await.unwrap();
        let mut owners = owned_by(&stored)["metadata"]["ownerReferences"].take();
        owners[0]["blockOwnerDeletion"] = false.into();
        assert_eq!(report["metadata"]["ownerReferences"], owners);
        let labels = &report["metadata"]["labels"];
        for (label, value) in [("kind", kind), ("name", name), ("namespace", namespace)] {
            assert_eq!(labels[format!("trivy-operator.resource.{label}")], value);
        }
        let (ids, summary) = (
            failed(&report),
            report["report"]["summary"].as_object().unwrap(),
        );
        assert!(
            expected.map_or(ids.is_empty(), |id| ids.contains(&id)),
            "{kind}: {ids:?}"
        );
        assert_eq!(
            summary.values().filter_map(Value::as_u64).sum::<u64>(),
            ids.len() as u64
        );
        assert!(!report.to_string().contains("hunter2"));
    }
    let on_our_crd =
        |it: &Value| it["metadata"]["ownerReferences"][0]["name"] == "auditconfigs.portreeve.dev";
    until(
        "a report on a CRD",
        || stack.list(CLUSTER_REPORT, ""),
        |all| all.iter().any(on_our_crd),
    )
    .await;

    let roles = [("namespace", team.as_str()), ("severity", "Medium")];
    until(
        "the metric",
        || stack.server.metric("trivy_role_rbacassessments", &roles),
        |it| *it == Some(1.0),
    )
    .await;
    stack.delete("Role", &team, "a").await;
    stack.gone(REPORT, &team, "role-a").await;
}

#[tokio::test]
async fn a_report_is_rewritten_only_for_what_a_check_reads() {
    let stack = stack().await;
    let team = stack.namespace("churn").await;
    let change =
        async |name, patch| drop(stack.patch("Deployment", &team, name, patch).await.unwrap());
    stack
        .apply_in(&team, workload("Deployment", "web"))
        .await
        .unwrap();
    stack.report(&team, "deployment-web").await;

    let churn = async {
        change("web", json!({"spec": {"replicas": 3}})).await;
        change("web", annotation("example.com/seen", "1")).await;
        change(
            "web",
            json!({"spec": {"template": annotation("example.com/restarted", "1")}}),
        )
        .await;
        change("web/status", json!({"status": {"collisionCount": 2}})).await;
        until(
            "a rollout",
            || stack.list("ReplicaSet", &team),
            |sets| sets.len() >= 2,
        )
        .await;
        until("pods", || stack.list("Pod", &team), |pods| pods.len() >= 3).await;
    };
    stack.writes_nothing_in(&team, churn).await;

    change("web", in_pod_spec(json!({"hostPID": true}))).await;
    stack
        .report_failing(&team, "deployment-web", "KSV-0010")
        .await;
    change(
        "web",
        annotation("portreeve.dev/accept", "KSV-0010: Profiles the node."),
    )
    .await;
    let report = stack
        .report_where(&team, "deployment-web", |it| {
            !failed(it).contains(&"KSV-0010")
        })
        .await;
    assert!(report.to_string().contains("accepted: Profiles the node."));
    assert_eq!(stack.report_names(&team).await, ["deployment-web"]);
}

#[tokio::test]
async fn our_report_is_restored_and_another_tool_s_is_left_alone() {
    let stack = stack().await;
    let team = stack.namespace("owners").await;
    stack
        .apply_in(&team, workload("DaemonSet", "ours"))
        .await
        .unwrap();
    stack.report(&team, "daemonset-ours").await;
    let whitewash = json!({"report": {"checks": []}});
    stack
        .patch(REPORT, &team, "daemonset-ours", whitewash.clone())
        .await
        .unwrap();
    stack
        .report_failing(&team, "daemonset-ours", "KSV-0012")
        .await;
    stack.delete(REPORT, &team, "daemonset-ours").await;
    stack
        .report_failing(&team, "daemonset-ours", "KSV-0012")
        .await;

    let theirs = object(
        "aquasecurity.github.io/v1alpha1",
        REPORT,
        "daemonset-theirs",
        whitewash,
    );
    let label = json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "trivy-operator"}}});
    stack.apply_in(&team, with(theirs, label)).await.unwrap();
    let create = async {
        drop(
            stack
                .apply_in(&team, workload("DaemonSet", "theirs"))
                .await
                .unwrap(),
        )
    };
    stack.writes_nothing_in(&team, create).await;
    stack.delete(REPORT, &team, "daemonset-theirs").await;
    stack
        .report_failing(&team, "daemonset-theirs", "KSV-0012")
        .await;
}

#[tokio::test]
async fn awkward_and_colliding_names_each_get_a_report() {
    let stack = stack().await;
    let team = stack.namespace("names").await;
    let long = "x".repeat(200);
    let mut names = [
        "65c67c5c64",
        "pod-Reader",
        "system:controller:node-controller",
        &long,
    ];
    for name in names {
        stack
            .apply_in(&team, object(RBAC, "Role", name, json!({})))
            .await
            .unwrap();
    }
    let reports = until(
        "four reports",
        || stack.list(REPORT, &team),
        |all| all.len() == 4,
    )
    .await;
    let owner = |report: &Value| report["metadata"]["ownerReferences"][0]["name"].clone();
    let mut owners: Vec<_> = reports.iter().map(owner).collect();
    owners.sort_by_key(Value::to_string);
    names.sort_unstable();
    assert_eq!(owners, names);
    let metadata = &stack.report(&team, "role-6f69bb5b79").await["metadata"];
    assert_eq!(
        metadata["labels"]["trivy-operator.resource.name-hash"],
        "6f69bb5b79"
    );
    assert_eq!(
        metadata["annotations"]["trivy-operator.resource.name"],
        names[2]
    );
}

#[tokio::test]
async fn an_object_loses_its_report_when_it_becomes_skipped() {
    let stack = stack().await;
    let team = stack.namespace("skips").await;
    // Our label means nothing outside our namespace.
    let label = json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "portreeve"}}});
    let job = with(
        object("batch/v1", "Job", "a", json!({"spec": job_spec()})),
        label,
    );
    let held = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    let objects = json!([
        job,
        object("v1", "ConfigMap", "held", held),
        object("v1", "ConfigMap", "lock", json!({}))
    ]);
    stack.apply_in(&team, objects).await.unwrap();
    until(
        "three reports",
        || stack.report_names(&team),
        |all| all.len() == 3,
    )
    .await;

    stack.delete("ConfigMap", &team, "held").await;
    let leader = annotation("control-plane.alpha.kubernetes.io/leader", "{}");
    stack
        .patch("ConfigMap", &team, "lock", leader)
        .await
        .unwrap();
    until(
        "one report",
        || stack.report_names(&team),
        |all| all == &["job-a"],
    )
    .await;
}

/// Stands in for OpenShift's built-in API.
const DEPLOYMENT_CONFIGS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: deploymentconfigs.apps.openshift.io}
spec:
  group: apps.openshift.io
  scope: Namespaced
  names: {kind: DeploymentConfig, plural: deploymentconfigs}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
";

#[tokio::test]
async fn only_the_latest_rollout_of_a_deployment_config_keeps_a_report() {
    let stack = stack().await;
    let team = stack.namespace("rollouts").await;
    stack.apply(DEPLOYMENT_CONFIGS).await.unwrap();
    for version in [1, 2] {
        let status = json!({"status": {"latestVersion": version}});
        stack
            .apply_in(
                &team,
                object("apps.openshift.io/v1", "DeploymentConfig", "web", status),
            )
            .await
            .unwrap();
        let owner = owned_by(&stack.get("DeploymentConfig", &team, "web").await.unwrap());
        let mark = annotation(
            "openshift.io/deployment-config.latest-version",
            &version.to_string(),
        );
        let rollout = with(
            replication_controller(&format!("web-{version}")),
            with(owner, mark),
        );
        stack.apply_in(&team, rollout).await.unwrap();
        let expected = [format!("replicationcontroller-web-{version}")];
        until(
            "the latest alone",
            || stack.report_names(&team),
            |all| all == &expected,
        )
        .await;
    }
}
