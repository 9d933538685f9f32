//! What one hostile team can cost a replica, beside the same replica with no such team.
//!
//! ```text
//! PORTREEVE_TEST_DATA=... cargo bench --bench load
//! ```
//!
//! It needs Linux, and Kyverno's PolicyException CRDs from the outside test data.

#![allow(
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic is how a benchmark fails"
)]

#[path = "../../tests/memory/inflate.rs"]
mod inflate;
#[path = "../../tests/memory/objects.rs"]
mod objects;
mod shapes;
#[path = "../../tests/e2e/support/mod.rs"]
mod support;

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use rand::{SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use tokio::time::sleep;

use self::{
    inflate::{ROOMS, inflate},
    objects::{is_a_teams, kind},
    support::{Http, Manifest, Server, Stack, eventually, test_data},
};

const MOST_MIB: f64 = 192.0;
const QUIET: &str = "quiet";

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let crds = ["kyverno.io", "policies.kyverno.io"]
        .map(|group| test_data(&format!("crds/kyverno/{group}_policyexceptions.yaml")).objects());
    let builder = Stack::builder().moto().existing(json!(crds.concat()));
    let stack = builder.start().await;
    let ordinary = objects::all();
    let platforms = ["Namespace", "IamGuardrail", "ExceptionGuardrail"];
    for object in ordinary.iter().filter(|it| platforms.contains(&kind(it))) {
        stack.apply(object).await.unwrap();
    }
    // The guardrail reads the ordinary Namespace's labels.
    let namespace = ordinary.iter().find(|it| kind(it) == "Namespace");
    let mut namespace = namespace.unwrap().clone();
    namespace["metadata"]["name"] = QUIET.into();
    stack.apply(namespace).await.unwrap();
    // Pods are admitted only where their ServiceAccount exists.
    let account =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}});
    stack.apply_in("shop", account).await.unwrap();
    let quiet = shapes::quiet_role(&ordinary, QUIET);
    eventually("the quiet team's role to be admitted", || {
        stack.dry_run(&quiet)
    })
    .await;

    let mut peaks = Vec::new();
    let idle = async {
        sleep(Duration::from_secs(5)).await;
        "no hostile team".to_owned()
    };
    peaks.push(phase(&stack, &quiet, idle).await);
    peaks.push(phase(&stack, &quiet, review(&stack, &ordinary)).await);
    peaks.push(phase(&stack, &quiet, store(&stack, &ordinary)).await);
    stack.server.terminate().await;
    let started = Instant::now();
    stack.serve().await;
    println!("ready {:.1?} after a restart", started.elapsed());
    let audited = async {
        settle(&stack).await;
        "the restart".to_owned()
    };
    peaks.push(phase(&stack, &quiet, audited).await);
    let peak = peaks.into_iter().fold(0.0, f64::max);
    assert!(peak < MOST_MIB, "the replica took {peak:.0} MiB");
}

/// Runs `work` while the quiet team asks for verdicts, and gives the replica's peak memory so far.
async fn phase(stack: &Stack, quiet: &Value, work: impl Future<Output = String>) -> f64 {
    let (done, mut waits) = (Cell::new(false), Vec::new());
    let ask = async {
        while !done.get() {
            let sent = Instant::now();
            let response = stack.server.review("/validate/iamrole", quiet).await;
            assert_eq!(response["allowed"], true, "{response}");
            waits.push(sent.elapsed());
            sleep(Duration::from_millis(100)).await;
        }
    };
    let work = async {
        let what = work.await;
        done.set(true);
        what
    };
    let (what, ()) = tokio::join!(work, ask);
    waits.sort();
    let (median, longest) = (waits[waits.len() / 2], waits[waits.len() - 1]);
    let peak = stack.server.memory("VmHWM");
    println!(
        "{what}: peak {peak:.0} MiB; the other team got all {} answers, median {median:.0?}, longest {longest:.1?}",
        waits.len()
    );
    peak
}

/// Straight to the replica, 40 at a time, so that the API server's own slowness spares it nothing.
async fn review(stack: &Stack, ordinary: &[Value]) -> String {
    let mut random = StdRng::seed_from_u64(1);
    let mut reviews = Vec::new();
    let mut add = |object: &Value| {
        let route = match kind(object) {
            "Iamrole" => "/validate/iamrole",
            "PolicyException" => "/validate/policyexception",
            "AuditConfig" | "AwsConfig" => "/validate/config",
            _ => return,
        };
        reviews.push((route, shapes::update_review(object)));
    };
    for _ in 0..5 {
        shapes::all(ordinary).iter().for_each(&mut add);
        for object in ordinary.iter().filter(|it| is_judged(it)) {
            for room in ROOMS {
                add(&inflate(object, room, &mut random).0);
            }
        }
    }
    let (count, server) = (reviews.len(), &stack.server);
    let client = Http::trusting(&server.bundle().await);
    let send = async |(route, review): (&str, String)| {
        let url = format!("https://{}{route}", server.webhook_address());
        let reply = client.post(&url, "application/json", review).await.unwrap();
        assert_eq!(reply.status, 200, "{reply:?}");
    };
    stream::iter(reviews).for_each_concurrent(40, send).await;
    format!("{count} hostile reviews")
}

fn is_judged(object: &Value) -> bool {
    is_a_teams(object)
        && ["Iamrole", "PolicyException", "AuditConfig", "AwsConfig"].contains(&kind(object))
}

/// With no webhook in the way, as objects that were stored before a limit existed.
async fn store(stack: &Stack, ordinary: &[Value]) -> String {
    stack.plane.remove_webhooks().await;
    let mut random = StdRng::seed_from_u64(2);
    let shapes = shapes::all(ordinary);
    let worst = shapes.iter().cycle().take(shapes.len() * 20).cloned();
    let unserved = ["Policy", "DeploymentConfig"];
    // ACK's and Crossplane's CRDs are not installed here.
    let is_served = |it: &Value| {
        !unserved.contains(&kind(it)) && !it["apiVersion"].as_str().unwrap().starts_with("iam.")
    };
    let kinds = ordinary.iter().filter(|it| is_a_teams(it) && is_served(it));
    let cases = kinds.flat_map(|object| ROOMS.map(|room| (object, room)));
    let inflated = cases.map(|(object, room)| inflate(object, room, &mut random).0);
    let (mut stored, mut bytes) = (0, 0);
    for (number, mut object) in worst.chain(inflated).enumerate() {
        object["metadata"]["name"] = format!("large-{number}").into();
        let size = object.to_string().len();
        // The API server refuses what does not fit a kind's schema.
        if stack.create(object).await.is_ok() {
            (stored, bytes) = (stored + 1, bytes + size);
        }
    }
    assert!(stored >= 200, "only {stored} were stored");
    settle(stack).await;
    stack.plane.install(&[""; 0]).await;
    format!(
        "{stored} hostile objects stored, {} MiB in all",
        bytes >> 20
    )
}

/// Waits until the replica leads and has written no report for ten seconds.
async fn settle(stack: &Stack) {
    let server: &Server = &stack.server;
    let writes = || server.metric("portreeve_audit_report_writes_total", &[]);
    loop {
        let before = writes().await;
        sleep(Duration::from_secs(10)).await;
        let is_auditing = server.leads().await && server.readiness().await.contains("audit: ready");
        if is_auditing && writes().await == before {
            return;
        }
    }
}
