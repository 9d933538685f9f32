//! What admission costs, beside a server that only parses and allows (the limit) and beside OPA.
//!
//! ```text
//! scripts/tools core opa
//! cargo bench --bench admission              every figure
//! cargo bench --bench admission -- small     only those of a small cluster
//! ```
//!
//! It needs Linux.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "a panic is how a benchmark fails"
)]

mod load;
mod objects;
mod references;
#[path = "../../tests/e2e/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::time::sleep;

use self::{
    load::{Subject, compare, quantile_ms},
    objects::{deployment, namespace, role, team},
    references::{AS_LIMIT, Reference, for_the_limit},
    support::{NAMESPACE, Stack, eventually},
};

/// The limit's server is this program, and must allocate as Portreeve does.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FEW: usize = 10;
/// The roles in the first namespace, which also has the exemption.
const CROWD: usize = 300;
const MANY: usize = 10_000;

fn main() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    if let [mode, address, certificate, key] = args.as_slice()
        && mode == AS_LIMIT
    {
        return references::serve_limit(address, certificate, key);
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime
        .unwrap()
        .block_on(measure(args.iter().any(|arg| arg == "small")));
}

async fn measure(only_small: bool) {
    let stack = Stack::builder()
        .moto()
        .args(&["--iam-rate=50"])
        .start()
        .await;
    let limit = Reference::limit().await;
    stack.apply(objects::RULES).await.unwrap();
    fill(&stack, (0..FEW).map(namespace)).await;
    limit.take_marked_objects(&stack).await;
    fill(&stack, (0..FEW).map(|n| stored_role(n, n))).await;

    start_and_idle(&stack).await;
    crowd_the_first_namespace(&stack).await;
    let (rate, cost) = beside_both(&stack, &limit.subject).await;
    through_the_api_server(&stack).await;
    if !only_small {
        during_an_audit(&stack, &limit.subject, rate).await;
        in_a_large_cluster(&stack, &limit.subject, cost).await;
    }
}

async fn start_and_idle(stack: &Stack) {
    let mut starts = Vec::new();
    for _ in 0..5 {
        stack.server.terminate().await;
        let started = Instant::now();
        stack.server.start().await;
        starts.push(started.elapsed());
    }
    println!("start to ready: {:.0} ms", quantile_ms(&starts, 0.5));
    sleep(Duration::from_secs(10)).await;
    println!(
        "resident when idle: {:.1} MiB, of which {:.1} MiB are pages of files",
        stack.server.memory("VmRSS"),
        stack.server.memory("RssFile")
    );
}

/// Waits for the roles to be synced, so that the CPU time that follows is admission's alone.
async fn crowd_the_first_namespace(stack: &Stack) {
    let all = FEW + CROWD - 1;
    fill(stack, (FEW..all).map(|n| stored_role(0, n))).await;
    let ready = || {
        stack
            .server
            .metric("portreeve_iam_roles", &[("state", "Ready")])
    };
    while ready().await.unwrap_or(0.0) < all as f64 {
        sleep(Duration::from_secs(1)).await;
    }
    // Each new role is read back half a minute later.
    let calls = || stack.server.metric("portreeve_iam_calls_total", &[]);
    let mut before = None;
    while before != calls().await {
        before = calls().await;
        sleep(Duration::from_secs(31)).await;
    }
}

/// Returns half of Portreeve's highest rate, and its cost as a multiple of the limit's.
async fn beside_both(stack: &Stack, limit: &Subject) -> (f64, f64) {
    let (own, opa) = (portreeve(stack).await, Reference::opa().await);
    let results = compare([&own, limit, &opa.subject], FEW, None).await;
    let [ours, limits, opas] = results.each_ref().map(load::Measured::per_cpu_second);
    println!(
        "admissions per CPU second: {ours:.0}; limit {limits:.0} ({:.2} of it); OPA {opas:.0} ({:.1} times)",
        ours / limits,
        ours / opas
    );
    let [crowded, limits_again] = compare([&own, limit], 1, None)
        .await
        .map(|it| it.per_cpu_second());
    println!(
        "only in the namespace with {CROWD} roles and an exemption: {crowded:.0} ({:.2} of the limit's)",
        crowded / limits_again
    );
    let rate = results[0].per_second() / 2.0;
    p99("at half load", &own, limit, rate).await;
    (rate, limits / ours)
}

async fn p99(when: &str, own: &Subject, limit: &Subject, rate: f64) {
    let [ours, limits] = compare([own, limit], FEW, Some(rate))
        .await
        .map(|m| m.p99());
    println!(
        "p99 {when} ({rate:.0}/s): {ours:.2} ms; limit {limits:.2} ms ({:.2} times)",
        ours / limits
    );
}

async fn through_the_api_server(stack: &Stack) {
    let calls = || {
        stack
            .server
            .metric("portreeve_admission_requests_total", &[])
    };
    let (calls_before, mut times) = (calls().await.unwrap(), [Vec::new(), Vec::new()]);
    for n in 0..2000 {
        let role = role(&team(n / 2 % FEW), &format!("app-{n}"), false);
        let role = if n % 2 == 0 {
            role
        } else {
            for_the_limit(role)
        };
        let sent = Instant::now();
        stack.dry_run(role).await.unwrap();
        times[n % 2].push(sent.elapsed());
    }
    let calls_each = (calls().await.unwrap() - calls_before) / times[0].len() as f64;
    println!("webhook calls for each Iamrole: {calls_each:.2}");
    let [ours, limits] = times.map(|times| quantile_ms(&times, 0.5));
    let more = (ours / limits - 1.0) * 100.0;
    println!("median through the API server: {ours:.2} ms; limit {limits:.2} ms ({more:+.1}%)");
}

async fn during_an_audit(stack: &Stack, limit: &Subject, rate: f64) {
    let server = &stack.server;
    server.terminate().await;
    fill(stack, (FEW..200).map(namespace)).await;
    fill(
        stack,
        (FEW + CROWD - 1..2000).map(|n| stored_role(1 + n % 199, n)),
    )
    .await;
    fill(
        stack,
        (0..MANY).map(|n| deployment(&team(n % 200), &format!("app-{n}"))),
    )
    .await;
    stack.serve().await;
    let reports = async || {
        server
            .metric("portreeve_audit_report_writes_total", &[])
            .await
            .unwrap_or(0.0)
    };
    p99("during an audit", &portreeve(stack).await, limit, rate).await;
    assert!(
        reports().await < MANY as f64,
        "the audit ended before the measurement"
    );
    while reports().await < MANY as f64 {
        sleep(Duration::from_secs(1)).await;
    }
    // Every watch has to list again.
    stack.plane.restart().await;
    sleep(Duration::from_secs(20)).await;
    let synced = server
        .metric("portreeve_iam_roles", &[("state", "Ready")])
        .await;
    println!(
        "resident with 10,000 workloads and 2,000 roles ({} synced), after a relist: {:.1} MiB; peak {:.1} MiB",
        synced.unwrap_or(0.0),
        server.memory("VmRSS"),
        server.memory("VmHWM")
    );
}

async fn in_a_large_cluster(stack: &Stack, limit: &Subject, small_cost: f64) {
    stack.server.terminate().await;
    // As a follower, so that the CPU time is admission's alone.
    let held = json!({"spec": {"holderIdentity": "benchmark", "leaseDurationSeconds": 86_400}});
    stack
        .patch("Lease", NAMESPACE, "portreeve", held)
        .await
        .unwrap();
    fill(stack, (200..MANY).map(namespace)).await;
    fill(stack, (2000..MANY).map(|n| stored_role(n, n))).await;
    stack.serve().await;
    let results = compare([&portreeve(stack).await, limit], MANY, None).await;
    let [ours, limits] = results.map(|measured| measured.per_cpu_second());
    println!(
        "cost of a verdict, in limits: {small_cost:.2} with 10 namespaces; {:.2} with 10,000 roles and namespaces ({ours:.0} per CPU second)",
        limits / ours
    );
}

/// Once it knows the AWS account, which the guardrail names.
async fn portreeve(stack: &Stack) -> Subject {
    let good = role(&team(0), "probe", false);
    eventually("Portreeve to admit a role", || stack.dry_run(&good)).await;
    Subject {
        address: stack.server.webhook_address(),
        path: "/validate/iamrole",
        authority: stack.server.bundle().await,
        pid: stack.server.pid(),
        judges: true,
    }
}

/// The limit admits these, so that they can be stored while Portreeve is stopped.
fn stored_role(in_team: usize, n: usize) -> Value {
    for_the_limit(role(&team(in_team), &format!("stored-{n}"), false))
}

async fn fill(stack: &Stack, objects: impl Iterator<Item = Value>) {
    let create = async |object| drop(stack.create(object).await.unwrap());
    futures::stream::iter(objects)
        .for_each_concurrent(8, create)
        .await;
}
