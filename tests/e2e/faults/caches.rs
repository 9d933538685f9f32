//! What the caches ask of the API server, and what they say when they fall behind.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::{allows, guardrail, open_namespace, role};
use crate::support::{Call, Fault, NAMESPACE, Server, Stack, stand_in_crd, stays, until};

const CRD: &str = "CustomResourceDefinition";
const NO_KYVERNO: &str = "exceptions: waiting: Kyverno's PolicyException CRDs are not installed";
/// Each watch is renewed once in this time.
const WATCH_LENGTH: Duration = Duration::from_secs(50);

#[tokio::test]
async fn two_idle_replicas_make_under_150_requests_a_minute() {
    // OpenShift and iam-manager's ConfigMap each add watches. An absent kind costs one too.
    let infrastructure = json!({
        "apiVersion": "config.openshift.io/v1", "kind": "Infrastructure",
        "metadata": {"name": "cluster"},
    });
    let crd = stand_in_crd("config.openshift.io", "Infrastructure", "Cluster");
    let builder = Stack::builder().moto().api_proxy();
    let builder = builder.existing(json!([crd, infrastructure]));
    let stack = builder.args(&["--iam-manager-config"]).start().await;
    let follower = Server::replica(&stack.plane).await;
    let followers_api = follower.behind_proxy(&stack.plane).await;
    follower.env("AWS_ENDPOINT_URL", stack.moto().url());
    follower.args(&["--iam-manager-config"]).start().await;
    let calls = || [stack.api_proxy().calls(), followers_api.calls()].concat();
    until(
        "the first audit to end",
        || async {
            stack.api_proxy().forget();
            followers_api.forget();
            sleep(Duration::from_secs(3)).await;
            let is_work = |call: &Call| !call.is_watch() && !is_for_the_lease(call);
            calls().into_iter().find(is_work)
        },
        Option::is_none,
    )
    .await;

    stack.api_proxy().forget();
    followers_api.forget();
    sleep(WATCH_LENGTH).await;
    let calls = calls();
    let watches = calls.iter().filter(|call| call.is_watch()).count();
    let a_minute = calls.len() as f64 * 60.0 / WATCH_LENGTH.as_secs_f64();
    println!("{a_minute} requests a minute, with {watches} watches");
    assert!(a_minute < 150.0, "{a_minute} requests a minute");
    assert!(watches > 40, "only {watches} watches were renewed");
    assert_eq!(reads(&calls), [""; 0]);
}

#[tokio::test]
async fn caches_resume_wait_for_crds_and_say_when_they_are_behind() {
    let builder = Stack::builder().features("iam,exceptions").api_proxy();
    let stack = &builder.start().await;
    let team = &open_namespace(stack, "cache").await;
    a_broken_watch_resumes_with_no_list(stack, team).await;
    a_list_that_is_cut_short_is_not_believed(stack, team).await;
    crds_are_noticed_with_a_watch_of_their_names_or_with_none(stack).await;
    an_outage_is_logged_once_and_a_restored_etcd_is_listed_again(stack, team).await;
}

async fn a_broken_watch_resumes_with_no_list(stack: &Stack, team: &str) {
    let (api, server) = (stack.api_proxy(), &stack.server);
    let refused = api.on(|call| call.is_watch() && is_for_guardrails(call));
    let refused = refused.then(Fault::kube(500, "InternalError"));
    api.forget();
    api.cut();
    readiness_says(server, "cannot watch iamguardrails.portreeve.dev;").await;
    assert_eq!(server.get("/readyz").await.unwrap().status, 200);
    let labels = [("resource", "iamguardrails.portreeve.dev")];
    let age = || server.metric("portreeve_cache_age_seconds", &labels);
    let behind = age().await.unwrap() + 2.0;
    until("the age to grow", age, |age| *age > Some(behind)).await;

    stack.apply(guardrail(&["s3:Put*"])).await.unwrap();
    assert!(allows(server, &role(team, "probe", "any")).await);
    refused.lift();
    admits_readers(false, server, team).await;
    readiness_says(server, "caches: ready").await;
    assert!(age().await < Some(behind));
    let lists = reads(&api.calls());
    assert!(!lists.iter().any(|path| path.ends_with("/iamguardrails")));
    assert!(!lists.iter().any(|path| path.ends_with("/namespaces")));
}

async fn a_list_that_is_cut_short_is_not_believed(stack: &Stack, team: &str) {
    let api = stack.api_proxy();
    stack.apply(guardrail(&["s3:Get*"])).await.unwrap();
    admits_readers(true, &stack.server, team).await;
    let without_items = |_: &Call, page: String| page.split_inclusive('[').take(1).collect();
    let short = api.on(|call| !call.is_watch() && is_for_guardrails(call));
    let short = short.then(Fault::edit_reply(without_items));
    assert!(api.expire_watches() > 0);
    let lists = short.hit_times(2).await;
    assert!(allows(&stack.server, &role(team, "probe", "any")).await);
    assert_eq!([0, 1].map(|n| lists[n].param("limit")), ["200", "100"]);
    short.lift();
    readiness_says(&stack.server, "caches: ready").await;
}

async fn crds_are_noticed_with_a_watch_of_their_names_or_with_none(stack: &Stack) {
    let (api, server) = (stack.api_proxy(), &stack.server);
    let come_and_go = async || {
        readiness_says(server, NO_KYVERNO).await;
        let crd = stand_in_crd("kyverno.io", "PolicyException", "Namespaced");
        stack.apply(crd).await.unwrap();
        readiness_says(server, "exceptions: ready").await;
        stack.delete(CRD, "", "policyexceptions.kyverno.io").await;
        readiness_says(server, NO_KYVERNO).await;
    };
    let rules = stack.get("ClusterRole", "", "portreeve").await.unwrap()["rules"].take();
    let keep_crd_rules = async |keep: fn(&Value) -> bool| {
        let rules = rules.as_array().unwrap().iter();
        let rules = rules.filter(|it| it["apiGroups"][0] != "apiextensions.k8s.io" || keep(it));
        let patch = json!({"rules": rules.collect::<Vec<_>>()});
        let patched = stack.patch("ClusterRole", "", "portreeve", patch).await;
        patched.unwrap();
        api.end_watches();
    };

    keep_crd_rules(|rule| rule["resourceNames"].is_array()).await;
    api.forget();
    let looks = || async { reads(&api.calls()).contains(&"/apis".to_owned()) };
    stays("no polling", Duration::from_secs(4), looks, |it| !it).await;
    come_and_go().await;
    assert!(!server.logs().contains("polling"));

    keep_crd_rules(|_| false).await;
    let logs = || async { server.logs() };
    until("polling", logs, |log| log.contains("polling")).await;
    come_and_go().await;
    keep_crd_rules(|_| true).await;
    readiness_says(server, "caches: ready").await;
}

async fn an_outage_is_logged_once_and_a_restored_etcd_is_listed_again(stack: &Stack, team: &str) {
    let server = &stack.server;
    stack.plane.back_up();
    // The API server's own writes as it starts must not bring the version level again.
    for _ in 0..30 {
        stack.namespace("lost").await;
    }
    stack.apply(guardrail(&["s3:Put*"])).await.unwrap();
    admits_readers(false, server, team).await;
    let renewed = || async { stack.get("Lease", NAMESPACE, "portreeve").await };
    let before = renewed().await;
    until("a renewal", renewed, |lease| *lease != before).await;

    let lines = || server.logs().lines().count();
    let before = lines();
    stack.plane.stop();
    readiness_says(server, "no usable answer from the API server").await;
    until("the Lease to run out", || server.leads(), |leads| !leads).await;
    let said = lines();
    assert!((1..=6).contains(&(said - before)), "{}", server.logs());
    let quiet = Duration::from_secs(6);
    stays(
        "a quiet log",
        quiet,
        || async { lines() },
        |n| *n <= said + 1,
    )
    .await;
    assert_eq!(server.get("/readyz").await.unwrap().status, 200);

    stack.plane.restore().await;
    let logs = || async { server.logs() };
    until("the restore to be seen", logs, |log| {
        log.contains("earlier state")
    })
    .await;
    admits_readers(true, server, team).await;
    readiness_says(server, "caches: ready").await;
}

/// Waits until a role that reads is `admitted`, or is not.
async fn admits_readers(admitted: bool, server: &Server, team: &str) {
    let probe = role(team, "probe", "any");
    let what = format!("a reading role's admission to be {admitted}");
    until(&what, || allows(server, &probe), |it| *it == admitted).await;
}

async fn readiness_says(server: &Server, text: &str) {
    until(text, || server.readiness(), |all| all.contains(text)).await;
}

/// The paths of the lists and other reads, but for the Lease's.
fn reads(calls: &[Call]) -> Vec<String> {
    let reads = calls.iter().filter(|call| call.action == "GET");
    let reads = reads.filter(|call| !is_for_the_lease(call));
    reads.map(|call| call.path.clone()).collect()
}

fn is_for_the_lease(call: &Call) -> bool {
    call.path.ends_with("/leases/portreeve")
}

fn is_for_guardrails(call: &Call) -> bool {
    call.path.ends_with("/iamguardrails")
}
