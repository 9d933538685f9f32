//! Scan Jobs, with the real Job controller and garbage collector, and the real Conftest.

use super::{kubelet::Kubelet, *};
use crate::support::{Fault, eventually, is_observed, until};

const POLICY: &str = r#"package acme
import data.lib
deny contains {"msg": sprintf("%s shares the node's processes", [lib.name]), "id": "host-pid"} if {
    input.spec.template.spec.hostPID
}
warn contains "needs an owner" if not input.metadata.labels.owner
"#;

/// A cluster in which only the Deployments of one namespace are scanned.
struct Scanning {
    stack: Stack,
    kubelet: Kubelet,
    team: String,
}

impl Scanning {
    async fn start() -> Self {
        let builder = Stack::builder().features("audit").api_proxy();
        let stack = builder.controllers("garbagecollector,job").start().await;
        let restricted =
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
        stack
            .patch("Namespace", "", NAMESPACE, restricted)
            .await
            .unwrap();
        let (kubelet, team) = (Kubelet::start(&stack).await, stack.namespace("scans").await);
        Self {
            stack,
            kubelet,
            team,
        }
    }

    /// Waits until the configuration is in force.
    async fn configure(&self, spec: Value) {
        self.stack.apply(audit_config(spec)).await.unwrap();
        self.stack
            .wait_until("AuditConfig", NAMESPACE, "default", is_observed)
            .await;
    }

    async fn use_conftest(&self, rego: &str, jobs: Value) {
        let conftest = json!({
            "image": "registry.example.com/conftest:v9",
            "policies": [{"name": "acme", "kinds": ["Deployment"], "rego": rego}],
            "libraries": [{"name": "lib", "rego": "package lib\nname := input.metadata.name"}],
        });
        self.configure(json!({"scanner": "Conftest", "conftest": conftest, "jobs": jobs}))
            .await;
    }

    async fn deploy(&self, name: &str) {
        self.stack
            .apply_in(&self.team, workload("Deployment", name))
            .await
            .unwrap();
    }

    async fn change(&self, name: &str, patch: Value) {
        self.stack
            .patch("Deployment", &self.team, name, patch)
            .await
            .unwrap();
    }

    async fn jobs(&self) -> Vec<Value> {
        self.stack.list("Job", NAMESPACE).await
    }

    /// A waiting pod of a Job that still exists.
    async fn next_pod(&self) -> Value {
        eventually("a scan pod", || async {
            let (pods, jobs) = (self.stack.list("Pod", NAMESPACE).await, self.jobs().await);
            let waits = |pod: &Value| {
                let owner = &pod["metadata"]["ownerReferences"][0]["uid"];
                pod["status"]["phase"] == "Pending"
                    && jobs.iter().any(|job| job["metadata"]["uid"] == *owner)
            };
            pods.into_iter().find(waits).ok_or(jobs.clone())
        })
        .await
    }

    async fn nothing_is_left(&self) {
        until("no Job", || self.jobs(), Vec::is_empty).await;
        until(
            "no pod",
            || self.stack.list("Pod", NAMESPACE),
            Vec::is_empty,
        )
        .await;
        until(
            "only the certificates",
            || self.stack.list("Secret", NAMESPACE),
            |all| all.len() == 1,
        )
        .await;
    }

    async fn fails_saying(&self, name: &str, why: &str) {
        let says = |event: &Value| {
            event["reason"] == "ScanFailed" && event["message"].as_str().unwrap().contains(why)
        };
        until(
            why,
            || self.stack.events("Deployment", &self.team, name),
            |all| all.iter().any(says),
        )
        .await;
        assert_eq!(
            self.stack
                .get(REPORT, &self.team, &format!("deployment-{name}"))
                .await,
            None
        );
    }

    async fn remove(&self, name: &str) {
        self.stack.delete("Deployment", &self.team, name).await;
        self.nothing_is_left().await;
    }
}

#[tokio::test]
async fn jobs_keep_to_their_limit_across_restarts_and_leave_only_reports() {
    let it = Scanning::start().await;
    let (stack, team) = (&it.stack, &it.team);
    let toleration = json!({"key": "scans", "operator": "Exists"});
    let jobs = json!({"limit": 2, "tolerations": [toleration], "labels": {"cost": "audit"}, "annotations": {"a": "b"}});
    it.use_conftest(POLICY, jobs).await;

    // The first process never gets to make a Secret, nor sees its own Jobs.
    let no_secret = stack
        .api_proxy()
        .on(|call| call.is_write() && call.path.ends_with("/secrets"))
        .then(Fault::Hold);
    let blind = stack
        .api_proxy()
        .on(|call| call.is_watch() && call.path.ends_with("/jobs"))
        .then(Fault::Hold);
    for name in ["a", "b", "c", "d", "e"] {
        it.deploy(name).await;
    }
    no_secret.hit_times(2).await;
    stays("two Jobs", QUIET, || it.jobs(), |jobs| jobs.len() == 2).await;
    stack.server.terminate().await;
    no_secret.lift();
    blind.lift();
    stack.server.start().await;

    let pod = it.next_pod().await;
    assert_eq!(
        (
            &pod["metadata"]["labels"]["cost"],
            &pod["metadata"]["annotations"]["a"]
        ),
        (&json!("audit"), &json!("b"))
    );
    assert_eq!(
        (
            &pod["spec"]["tolerations"][0],
            &pod["spec"]["automountServiceAccountToken"]
        ),
        (&toleration, &json!(false))
    );
    for _ in 0..5 {
        let pod = it.next_pod().await;
        it.kubelet.files(&pod).await;
        assert!(it.jobs().await.len() <= 2);
        it.kubelet.run(&pod).await;
    }
    until(
        "five reports",
        || stack.report_names(team),
        |all| all.len() == 5,
    )
    .await;
    it.nothing_is_left().await;
    let created = stack
        .plane
        .writes()
        .into_iter()
        .filter(|call| call.resource == "jobs" && call.verb == "create");
    assert_eq!(created.count(), 5);
    let report = stack.report(team, "deployment-a").await;
    assert_eq!(
        report["report"]["scanner"],
        json!({"name": "Conftest", "vendor": "Open Policy Agent", "version": "v9"})
    );
    assert_eq!(failed(&report), ["acme"]);
    stack
        .writes_nothing_in(
            NAMESPACE,
            it.change("a", annotation("example.com/seen", "\u{7f}")),
        )
        .await;

    // A change during a scan replaces the Job, so the old object's result is never written.
    it.change("a", json!({"spec": {"replicas": 2}})).await;
    let outdated = it.next_pod().await["metadata"]["ownerReferences"][0]["name"].take();
    it.change("a", in_pod_spec(json!({"hostPID": true}))).await;
    stack
        .gone("Job", NAMESPACE, outdated.as_str().unwrap())
        .await;
    it.kubelet.run(&it.next_pod().await).await;
    let entry =
        &stack.report_failing(team, "deployment-a", "host-pid").await["report"]["checks"][0];
    assert_eq!(
        (&entry["severity"], &entry["messages"][0]),
        (&json!("CRITICAL"), &json!("a shares the node's processes"))
    );

    it.configure(json!({})).await;
    stack.report_failing(team, "deployment-a", "KSV-0010").await;
    it.nothing_is_left().await;
}

#[tokio::test]
async fn a_scan_without_a_result_says_why_frees_its_slot_and_backs_off() {
    let it = Scanning::start().await;
    let patient = json!({"limit": 1, "retryAfter": "1h"});

    it.use_conftest("package acme\ndeny[", patient.clone())
        .await;
    it.deploy("unparsed").await;
    it.kubelet.run(&it.next_pod().await).await;
    it.fails_saying("unparsed", "rego_parse_error").await;
    it.nothing_is_left().await;
    stays("no retry yet", QUIET, || it.jobs(), Vec::is_empty).await;

    it.use_conftest(POLICY, patient).await;
    it.kubelet.run(&it.next_pod().await).await;
    it.stack.report(&it.team, "deployment-unparsed").await;
    it.change("unparsed", in_pod_spec(json!({"hostPID": true})))
        .await;
    it.kubelet
        .end(&it.next_pod().await, "Succeeded", "[{\"cut off")
        .await;
    it.stack.gone(REPORT, &it.team, "deployment-unparsed").await;
    it.fails_saying("unparsed", "the log cannot be read").await;
    it.remove("unparsed").await;

    let mut huge = workload("Deployment", "huge");
    huge["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["x".repeat(1 << 20)]);
    it.stack.apply_in(&it.team, huge).await.unwrap();
    it.fails_saying("huge", "a Secret holds").await;
    it.remove("huge").await;

    it.use_conftest(POLICY, json!({"timeout": "1s", "retryAfter": "1s"}))
        .await;
    it.deploy("stuck").await;
    it.fails_saying("stuck", "again in 1s: the Job failed: DeadlineExceeded")
        .await;
    it.fails_saying("stuck", "again in 2s").await;
    it.remove("stuck").await;

    polaris_is_given_the_object_and_its_log_is_read(&it).await;
}

/// No Polaris runs here: the log is written by the test, in Polaris's format.
async fn polaris_is_given_the_object_and_its_log_is_read(it: &Scanning) {
    let polaris = json!({"image": "registry.example.com/polaris:9", "config": "checks: {tagNotSpecified: danger}"});
    it.configure(json!({"scanner": "Polaris", "polaris": polaris}))
        .await;
    it.deploy("web").await;
    let pod = it.next_pod().await;
    let (files, args) = (
        it.kubelet.files(&pod).await,
        pod["spec"]["containers"][0]["args"].as_array().unwrap(),
    );
    let file = |flag: &str| {
        &files[args
            .iter()
            .skip_while(|arg| *arg != flag)
            .nth(1)
            .unwrap()
            .as_str()
            .unwrap()]
    };
    assert_eq!(file("--config"), b"checks: {tagNotSpecified: danger}");
    assert_eq!(
        serde_json::from_slice::<Value>(file("--audit-path")).unwrap()["kind"],
        "Deployment"
    );

    let outcome =
        json!({"tagNotSpecified": {"Message": "No tag", "Success": false, "Severity": "danger"}});
    let log = json!({"Results": [{"PodResult": {"ContainerResults": [{"Name": "main", "Results": outcome}]}}]});
    it.kubelet
        .end(&pod, "Succeeded", &format!("level=warning\n{log:#}"))
        .await;
    let report = it
        .stack
        .report_failing(&it.team, "deployment-web", "tagNotSpecified")
        .await;
    assert_eq!(
        report["report"]["checks"][0]["scope"],
        json!({"type": "Container", "value": "main"})
    );
    it.nothing_is_left().await;
}
