//! The AuditConfig, changed while Portreeve runs, and restarts.

use super::*;
use crate::support::{condition, until};

const WEB: &str = "deployment-web";

#[tokio::test]
async fn the_config_acts_live_and_a_restart_writes_nothing() {
    let stack = Stack::builder().features("audit").start().await;
    let (shop, lab) = (stack.namespace("shop").await, stack.namespace("lab").await);
    for team in [&shop, &lab] {
        stack
            .apply_in(team, workload("Deployment", "web"))
            .await
            .unwrap();
        stack
            .apply_in(team, workload("DaemonSet", "agent"))
            .await
            .unwrap();
        stack.report_failing(team, WEB, "KSV-0012").await;
    }
    let custom = |source: &str| json!([{"id": "ACME-1", "severity": "CRITICAL", "kinds": ["Deployment"], "failsWhen": source, "message": "Needs a second replica."}]);
    let broken = audit_config(json!({"customChecks": custom("object.spec.replicas <")}));
    stack
        .refuses(broken)
        .await
        .mentions("spec.customChecks[0].failsWhen: this is not valid CEL");

    let config = audit_config(json!({
        "namespaces": {"exclude": ["lab*"]},
        "disabledChecks": ["KSV012"],
        "accepted": [{"checks": ["KSV-0014"], "names": ["w*"], "reason": "Writes its cache."}],
        "customChecks": custom("object.spec.replicas < 2"),
        "reports": {"perObjectMetrics": 1000},
    }));
    stack.apply(config).await.unwrap();
    let report = stack.report_failing(&shop, WEB, "ACME-1").await;
    assert!(!report.to_string().contains("KSV-0012") && !failed(&report).contains(&"KSV-0014"));
    assert!(report.to_string().contains("accepted: Writes its cache."));
    stack
        .report_where(&shop, "daemonset-agent", |it| {
            !failed(it).contains(&"KSV-0012")
        })
        .await;
    until(
        "no reports out of scope",
        || stack.report_names(&lab),
        Vec::is_empty,
    )
    .await;
    let labels = [
        ("resource_name", "web"),
        ("name", WEB),
        ("severity", "Critical"),
    ];
    let critical = || stack.server.metric("trivy_resource_configaudits", &labels);
    until("a series for the report", critical, |count| {
        *count == Some(1.0)
    })
    .await;

    let scale = async |replicas| {
        let patch = json!({"spec": {"replicas": replicas}});
        stack
            .patch("Deployment", &shop, "web", patch)
            .await
            .unwrap();
    };
    scale(2).await;
    stack
        .report_where(&shop, WEB, |it| !failed(it).contains(&"ACME-1"))
        .await;
    stack.writes_nothing_in(&shop, scale(3)).await;

    let hash = &report["metadata"]["labels"]["plugin-config-hash"];
    let is_current = |it: &Value| it["metadata"]["labels"]["plugin-config-hash"] == *hash;
    until(
        "the rescan",
        || stack.list(CLUSTER_REPORT, ""),
        |all| all.iter().all(is_current),
    )
    .await;
    let restart = async {
        stack.server.restart().await;
        until("the new leader", critical, Option::is_some).await;
    };
    stack
        .writes_nothing_in("", stack.writes_nothing_in(&shop, restart))
        .await;

    a_stored_invalid_config_changes_no_report(&stack, &shop).await;
    deleted_report_crds_come_back(&stack, &shop).await;
}

async fn a_stored_invalid_config_changes_no_report(stack: &Stack, team: &str) {
    stack
        .delete("ValidatingWebhookConfiguration", "", "portreeve")
        .await;
    let spoil = async {
        let invalid = audit_config(json!({"scanner": "Polaris"}));
        until("the webhook to go", || stack.apply(&invalid), Result::is_ok)
            .await
            .unwrap();
        let is_invalid = |it: &Value| condition(it, "Ready")["reason"] == "Invalid";
        let config = stack
            .wait_until("AuditConfig", NAMESPACE, "default", is_invalid)
            .await;
        assert!(
            condition(&config, "Ready")["message"]
                .as_str()
                .unwrap()
                .contains("spec.polaris")
        );
        stack.server.restart().await;
        let says_why = |text: &String| text.contains("audit: waiting: the AuditConfig is invalid");
        until(
            "readiness to say why",
            || stack.server.readiness(),
            says_why,
        )
        .await;
    };
    stack.writes_nothing_in(team, spoil).await;
    stack.delete("AuditConfig", NAMESPACE, "default").await;
    stack.report_failing(team, WEB, "KSV-0012").await;
}

async fn deleted_report_crds_come_back(stack: &Stack, team: &str) {
    let uid = stack.report(team, WEB).await["metadata"]["uid"].take();
    stack
        .delete(
            "CustomResourceDefinition",
            "",
            "configauditreports.aquasecurity.github.io",
        )
        .await;
    stack
        .report_where(team, WEB, |report| report["metadata"]["uid"] != uid)
        .await;
}
