//! `portreeve serve`, with every feature on, beside 10,000 Deployments and some large ConfigMaps
//! and CRDs.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::{Server, Stack, until};

const NAMESPACES: usize = 100;
const DEPLOYMENTS: usize = 10_000;
const CONFIG_MAPS: usize = 50;
const CRDS: usize = 20;
const CONFIG_MAP_BYTES: usize = 900_000;

pub async fn run() {
    let stack = Stack::builder().api_proxy().install().await;
    let mut namespaces = Vec::new();
    for _ in 0..NAMESPACES {
        namespaces.push(stack.namespace("team").await);
    }
    let place = |number: usize| namespaces[number % NAMESPACES].as_str();
    let objects = (0..DEPLOYMENTS).map(|number| deployment(place(number), number));
    let objects = objects.chain((0..CONFIG_MAPS).map(|number| config_map(place(number), number)));
    let objects = objects.chain((0..CRDS).map(crd));
    let create = async |object| drop(stack.create(object).await.unwrap());
    stream::iter(objects).for_each_concurrent(8, create).await;

    let started = Instant::now();
    stack.server.start().await;
    while writes(&stack.server).await < (DEPLOYMENTS + CONFIG_MAPS) as f64 {
        assert!(
            started.elapsed() < Duration::from_secs(1800),
            "{}",
            stack.server.readiness().await
        );
        sleep(Duration::from_secs(1)).await;
    }
    settle(&stack.server).await;
    let mut reported = 0;
    for namespace in &namespaces {
        let reports = stack.list("ConfigAuditReport", namespace).await;
        reported += reports
            .iter()
            .filter(|it| it["metadata"]["ownerReferences"][0]["kind"] == "Deployment")
            .count();
    }
    println!("{reported} of {DEPLOYMENTS} Deployments have a report");
    show("first audit", &stack.server, started).await;

    let (before, started) = (stack.plane.writes().len(), Instant::now());
    stack.api_proxy().forget();
    let watches = stack.api_proxy().expire_watches();
    let renewed = || async {
        stack
            .api_proxy()
            .calls()
            .iter()
            .filter(|call| call.is_watch())
            .count()
    };
    until("every watch to be renewed", renewed, |count| {
        *count >= watches
    })
    .await;
    settle(&stack.server).await;
    show("and a relist", &stack.server, started).await;

    let started = Instant::now();
    stack.server.restart().await;
    let counted = || stack.server.metric("trivy_resource_configaudits", &[]);
    until("the reports to be counted again", counted, Option::is_some).await;
    settle(&stack.server).await;
    show("restart", &stack.server, started).await;
    println!(
        "API writes, but for the Lease, since the first audit: {:?}",
        stack.plane.writes().split_off(before)
    );
}

async fn writes(server: &Server) -> f64 {
    server
        .metric("portreeve_audit_report_writes_total", &[])
        .await
        .unwrap()
}

/// Waits for full caches, and then for five seconds without a write.
async fn settle(server: &Server) {
    until(
        "full caches",
        || server.readiness(),
        |text| text.contains("audit: ready"),
    )
    .await;
    let mut last = None;
    while last != Some(writes(server).await) {
        last = Some(writes(server).await);
        sleep(Duration::from_secs(5)).await;
    }
}

/// CPU time and the peak are those of the whole process so far.
async fn show(phase: &str, server: &Server, started: Instant) {
    let read = |file| std::fs::read_to_string(format!("/proc/{}/{file}", server.pid())).unwrap();
    let number = |text: &str, nth| {
        text.split_whitespace()
            .nth(nth)
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    let peak = number(read("status").split_once("VmHWM:").unwrap().1, 0) / 1024.0;
    let cpu = (number(&read("stat"), 13) + number(&read("stat"), 14)) / 100.0;
    let (seconds, writes) = (started.elapsed().as_secs(), writes(server).await);
    println!(
        "{phase:12} {seconds:4} s, {cpu:5.1} s of CPU, {writes:5} report writes, peak {peak:.0} MiB"
    );
}

/// An ordinary one, which fails about a dozen checks.
fn deployment(namespace: &str, number: usize) -> Value {
    let name = format!("service-{number}");
    let labels = json!({"app.kubernetes.io/name": name, "team": namespace});
    let setting = |n| json!({"name": format!("SETTING_{n}"), "value": format!("value-{n}")});
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {
            "metadata": {"labels": labels},
            "spec": {"containers": [{
                "name": "main", "image": format!("registry.example.com/{name}:1.0"),
                "env": (0..8).map(setting).collect::<Value>(),
                "ports": [{"containerPort": 8080}],
                "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
                "livenessProbe": probe, "readinessProbe": probe,
            }]},
        }},
    })
}

fn config_map(namespace: &str, number: usize) -> Value {
    let metadata = json!({"name": format!("dashboard-{number}"), "namespace": namespace});
    let data = json!({"dashboard": "a: panel\n".repeat(CONFIG_MAP_BYTES / 9)});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}

/// About 500 KB of schema.
fn crd(number: usize) -> Value {
    let leaf = json!({"type": "string", "description": "Describes the field. ".repeat(8)});
    let branch = |child: &Value| {
        let fields: Value = (0..50)
            .map(|n| (format!("field{n}"), child.clone()))
            .collect();
        json!({"type": "object", "properties": fields})
    };
    let schema = json!({"openAPIV3Schema": branch(&branch(&leaf))});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("things.g{number}.example.com")},
        "spec": {
            "group": format!("g{number}.example.com"), "scope": "Namespaced",
            "names": {"kind": "Thing", "plural": "things"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}
