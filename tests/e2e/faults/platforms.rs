//! Clusters that differ from the usual one.

use serde_json::{Value, json};

use crate::support::{Http, NAMESPACE, Port, Stack, eventually, is_observed, until};

#[tokio::test]
async fn it_serves_over_ipv6_and_its_scan_jobs_suit_restricted_v2() {
    let stack = &Stack::builder().features("audit").start().await;
    let team = &stack.namespace("scans").await;
    assert_eq!(scan_user(stack, team, "usual", json!({})).await, 65532);
    let unset = json!({"runAsUser": null});
    assert_eq!(scan_user(stack, team, "unset", unset).await, Value::Null);
    let range = json!({"openshift.io/sa.scc.uid-range": "1000700000/10000"});
    let range = json!({"metadata": {"annotations": range}});
    stack
        .patch("Namespace", "", NAMESPACE, range)
        .await
        .unwrap();
    assert_eq!(
        scan_user(stack, team, "range", json!({})).await,
        Value::Null
    );
    let chosen = json!({"runAsUser": 1_000_700_001});
    assert_eq!(
        scan_user(stack, team, "chosen", chosen).await,
        1_000_700_001
    );

    let ports = [Port::reserve(), Port::reserve()];
    let [webhook, http] = ports.each_ref().map(|it| format!("[::1]:{}", it.number()));
    stack.server.terminate().await;
    stack.server.args(&[
        format!("--webhook-listen={webhook}"),
        format!("--webhook-url=https://{webhook}"),
        format!("--http-listen={http}"),
    ]);
    stack.server.spawn();
    let client = Http::trusting(&stack.server.bundle().await);
    let [probe, convert] = [
        format!("http://{http}/healthz"),
        format!("https://{webhook}/convert"),
    ];
    assert_eq!(
        eventually("a probe", || client.get(&probe)).await.status,
        200
    );
    assert_eq!(
        eventually("a handshake", || client.get(&convert))
            .await
            .status,
        405
    );
}

/// The user of the Job that scans a new Service, under these settings for Jobs.
async fn scan_user(stack: &Stack, team: &str, name: &str, jobs: Value) -> Value {
    let policy = json!({"name": "acme", "kinds": ["Service"], "rego": "package acme"});
    let config = json!({
        "apiVersion": "portreeve.dev/v1alpha1", "kind": "AuditConfig",
        "metadata": {"name": "default", "namespace": NAMESPACE},
        "spec": {"scanner": "Conftest", "conftest": {"policies": [policy]}, "jobs": jobs},
    });
    stack.apply(config).await.unwrap();
    stack
        .wait_until("AuditConfig", NAMESPACE, "default", is_observed)
        .await;
    let service = json!({
        "apiVersion": "v1", "kind": "Service",
        "metadata": {"name": name}, "spec": {"ports": [{"port": 80}]},
    });
    stack.apply_in(team, service).await.unwrap();
    let job = || async {
        let is_its = |job: &Value| job["metadata"]["labels"].to_string().contains(name);
        stack.list("Job", NAMESPACE).await.into_iter().find(is_its)
    };
    let job = until("a scan Job", job, Option::is_some).await.unwrap();
    let context = &job["spec"]["template"]["spec"]["securityContext"];
    assert_eq!(context["runAsNonRoot"], true);
    assert_eq!(context["runAsGroup"], context["runAsUser"]);
    context["runAsUser"].clone()
}
