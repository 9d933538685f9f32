//! The Kubernetes objects of the benchmark.

use serde_json::{Value, json};

use crate::{Shape, World, account};

const RBAC: &str = "rbac.authorization.k8s.io";

pub fn objects(world: World) -> Vec<Value> {
    let mut objects: Vec<_> = (0..world.namespaces())
        .flat_map(|index| of_namespace(world, index))
        .collect();
    objects.extend((0..world.workloads).flat_map(|index| of_workload(world, index)));
    let operators = (1..4).map(|index| service_account(world, index));
    objects.extend([
        binding("", "admins", "cluster-admin", [group("admins")]),
        binding("", "operators", "edit", operators),
        binding("", "everyone", "view", [group("system:authenticated")]),
    ]);
    objects
}

fn of_namespace(world: World, index: usize) -> Vec<Value> {
    let name = world.namespace(index);
    let labels = json!({"kubernetes.io/metadata.name": name, "team": name});
    let rules = json!([
        {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["create", "get", "list"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "watch"]},
    ]);
    let mut builds = binding(
        &name,
        "builds",
        "start-jobs",
        [service_account(world, index + 11)],
    );
    builds["roleRef"]["kind"] = "Role".into();
    let editors = [group(&name), service_account(world, index)];
    vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}}),
        json!({
            "apiVersion": format!("{RBAC}/v1"), "kind": "Role",
            "metadata": {"name": "start-jobs", "namespace": name}, "rules": rules,
        }),
        builds,
        binding(&name, "editors", "edit", editors),
    ]
}

/// Every second workload has a role of its own, and every twentieth an exception.
fn of_workload(world: World, index: usize) -> Vec<Value> {
    let (name, namespace) = (format!("app-{index}"), world.namespace(index));
    let labels = json!({"app.kubernetes.io/name": name, "team": namespace});
    let metadata = json!({"name": name, "namespace": namespace, "labels": labels});
    let mut account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
    let mut objects = vec![json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
        "spec": {
            "replicas": 2,
            "selector": {"matchLabels": {"app.kubernetes.io/name": name}},
            "template": {"metadata": {"labels": labels}, "spec": pod(&name, index)},
        },
    })];
    if index.is_multiple_of(2) {
        account["metadata"]["annotations"] =
            json!({"eks.amazonaws.com/role-arn": account::arn(index / 2)});
        if world.shape == Shape::Iamroles {
            objects.push(account::iamrole(world, index / 2));
        }
        if world.shape == Shape::OneGroup {
            let role = ["edit", "start-jobs"][index % 4 / 2];
            let mut one = binding(&namespace, &name, role, [group("system:serviceaccounts")]);
            one["roleRef"]["kind"] = ["ClusterRole", "Role"][index % 4 / 2].into();
            objects.push(one);
        }
    }
    objects.push(account);
    if index.is_multiple_of(20) {
        let resources =
            json!({"kinds": ["Deployment"], "namespaces": [namespace], "names": [name]});
        objects.push(json!({
            "apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": metadata,
            "spec": {
                "exceptions": [{"policyName": "disallow-privileged", "ruleNames": ["*"]}],
                "match": {"any": [{"resources": resources}]},
            },
        }));
    }
    objects
}

fn pod(name: &str, index: usize) -> Value {
    let probe = |path| json!({"httpGet": {"path": path, "port": "http"}, "periodSeconds": 10});
    let secret = json!({"secretKeyRef": {"name": name, "key": "password"}});
    let container = json!({
        "name": name,
        "image": format!("registry.example.com/{name}:1.4.2"),
        "ports": [{"name": "http", "containerPort": 8080}],
        "env": [
            {"name": "LOG_LEVEL", "value": "info"},
            {"name": "QUEUE", "value": name},
            {"name": "DB_PASSWORD", "valueFrom": secret},
        ],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
        "livenessProbe": probe("/healthz"),
        "readinessProbe": probe("/ready"),
        "securityContext": {"privileged": index.is_multiple_of(100), "runAsNonRoot": true},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/app", "readOnly": true}],
    });
    json!({
        "serviceAccountName": name,
        "containers": [container],
        "volumes": [{"name": "config", "configMap": {"name": name}}],
    })
}

fn group(name: &str) -> Value {
    json!({"apiGroup": RBAC, "kind": "Group", "name": name})
}

fn service_account(world: World, index: usize) -> Value {
    json!({"kind": "ServiceAccount", "name": format!("app-{index}"), "namespace": world.namespace(index)})
}

/// To a ClusterRole, and across the cluster if the namespace is empty.
fn binding(
    namespace: &str,
    name: &str,
    role: &str,
    subjects: impl IntoIterator<Item = Value>,
) -> Value {
    let (kind, metadata) = match namespace {
        "" => ("ClusterRoleBinding", json!({"name": name})),
        _ => ("RoleBinding", json!({"name": name, "namespace": namespace})),
    };
    json!({
        "apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": metadata,
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        "subjects": Vec::from_iter(subjects),
    })
}
