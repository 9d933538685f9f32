use std::time::Duration;

use super::{allows, converged, open_namespace, role, role_name};
use crate::support::{Fault, NAMESPACE, Proxy, Server, Stack, stays, until};

const LEASE: &str = "6s";

async fn leading(server: &Server, expected: bool) {
    let what = format!("{} to have leadership {expected}", server.name);
    until(&what, || server.leads(), |leads| *leads == expected).await;
}

#[tokio::test]
async fn one_replica_at_a_time_writes_to_iam_through_a_kill_a_silence_and_a_freeze() {
    let stack = Stack::builder().features("iam").moto().api_proxy();
    let stack = stack.env("PORTREEVE_LEASE_DURATION", LEASE).start().await;
    let team = open_namespace(&stack, "lead").await;
    // The API server calls `first`, which therefore stays up whenever the test writes.
    let (first, second) = (&stack.server, Server::replica(&stack.plane).await);
    let seconds_iam = Proxy::http(&stack.moto().url()).await;
    second
        .env("PORTREEVE_FEATURES", "iam")
        .env("PORTREEVE_LEASE_DURATION", LEASE)
        .env("AWS_ENDPOINT_URL", seconds_iam.url());
    second.start().await;
    let probe = role(&team, "probe", "any");
    until(
        "the follower to admit",
        || allows(&second, &probe),
        |yes| *yes,
    )
    .await;

    // kill -9, with a role created and its creator not yet told.
    let created = stack
        .iam_proxy()
        .on_action("CreateRole")
        .then(Fault::HoldReply);
    stack.apply(role(&team, "killed", "v1")).await.unwrap();
    created.hit().await;
    assert!(!second.leads().await && seconds_iam.writes().is_empty());
    let made = stack.iam().get_role().role_name(role_name(&team, "killed"));
    let id = made.send().await.unwrap().role.unwrap().role_id;
    first.kill();
    created.lift();
    stack
        .wait_for("Iamrole", &team, "killed", "/status/roleID", id)
        .await;
    converged(&stack).await;

    // A frozen leader wakes to find work half done and another in its place.
    stack.serve().await;
    let read = seconds_iam.on_action("GetRole").then(Fault::HoldReply);
    stack.apply(role(&team, "frozen", "stale")).await.unwrap();
    read.hit().await;
    second.signal("STOP");
    read.lift();
    stack.apply(role(&team, "frozen", "fresh")).await.unwrap();
    converged(&stack).await;
    seconds_iam.forget();
    second.signal("CONT");
    leading(&second, false).await;
    let writes = || async { seconds_iam.writes() };
    stays(
        "no write by the old leader",
        Duration::from_secs(1),
        writes,
        Vec::is_empty,
    )
    .await;

    // A leader that hears nothing steps down before its rival steps up, and goes on admitting.
    assert!(first.leads().await);
    let silence = stack.api_proxy().silence();
    leading(&second, true).await;
    assert!(!first.leads().await);
    stack.iam_proxy().forget();
    stack.apply(role(&team, "silent", "v1")).await.unwrap();
    converged(&stack).await;
    assert_eq!(first.get("/healthz").await.unwrap().status, 200);
    silence.lift();
    let both = || async { (first.leads().await, stack.iam_proxy().writes().len()) };
    stays("one leader", Duration::from_secs(1), both, |seen| {
        *seen == (false, 0)
    })
    .await;

    // SIGTERM hands the Lease on rather than letting it run out.
    first.kill();
    second.terminate().await;
    let lease = stack.get("Lease", NAMESPACE, "portreeve").await.unwrap();
    assert!(lease["spec"]["holderIdentity"].is_null(), "{lease}");
}
