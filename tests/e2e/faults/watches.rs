use std::cell::Cell;

use serde_json::json;

use super::{allows, converged, guardrail, open_namespace, role};
use crate::support::{Call, Fault, Http, Proxy, Server, Stack, until};

#[tokio::test]
async fn late_expired_refused_and_silent_watches_and_a_restart_lose_no_change() {
    let stack = Stack::builder()
        .features("iam")
        .moto()
        .api_proxy()
        .start()
        .await;
    let team = open_namespace(&stack, "watch").await;
    stack.apply(role(&team, "kept", "v1")).await.unwrap();
    stack.apply(role(&team, "doomed", "v1")).await.unwrap();
    converged(&stack).await;
    let follower = Server::replica(&stack.plane).await;
    let followers_api = follower.behind_proxy(&stack.plane).await;
    follower
        .env("PORTREEVE_FEATURES", "iam")
        .env("AWS_ENDPOINT_URL", stack.moto().url());
    follower.start().await;

    replicas_never_show_a_gap_between_guardrails(&stack, &follower, &team).await;

    // It takes a watch's whole length to notice this, so the leader's faults run meanwhile.
    assert!(followers_api.abandon_watches() > 0);
    let unseen = role(&stack.namespace("unseen").await, "api", "v1");
    assert!(!allows(&follower, &unseen).await);
    a_namespace_that_the_cache_has_not_seen_is_asked_to_try_again(&stack).await;
    changes_missed_by_an_expired_watch_are_found(&stack, &team).await;
    only_named_secrets_are_read_and_lists_are_paged(stack.api_proxy());
    until(
        "a silent watch to be replaced",
        || allows(&follower, &unseen),
        |yes| *yes,
    )
    .await;

    // Admission needs no API server.
    let client = Http::trusting(&follower.bundle().await);
    stack.plane.stop();
    let url = format!("https://{}/validate/iamrole", follower.webhook_address());
    let reply = client.post(
        &url,
        "application/json",
        Server::review_of(&unseen).to_string(),
    );
    assert_eq!(reply.await.unwrap().json()["response"]["allowed"], true);
    assert_eq!(follower.get("/readyz").await.unwrap().status, 200);
    stack.plane.resume().await;
    stack.plane.webhooks_in_force().await;
    stack
        .apply(role(&team, "kept", "after-restart"))
        .await
        .unwrap();
    converged(&stack).await;
    for server in [&stack.server, &follower] {
        assert_eq!(server.get("/healthz").await.unwrap().body, "ok\n");
    }
}

async fn replicas_never_show_a_gap_between_guardrails(
    stack: &Stack,
    follower: &Server,
    team: &str,
) {
    let doing = |action: &str| {
        let mut role = role(team, "probe", "any");
        role["spec"]["PolicyDocument"]["Statement"][0]["Action"] = json!([action]);
        role
    };
    let (always, never, last) = (
        doing("s3:GetObject"),
        doing("s3:DeleteObject"),
        doing("s3:PutObject"),
    );
    until(
        "the follower to admit",
        || allows(follower, &always),
        |yes| *yes,
    )
    .await;
    let editing = Cell::new(true);
    let edit = async {
        for extra in ["s3:GetObjectTagging", "s3:AbortMultipartUpload"].repeat(20) {
            stack.apply(guardrail(&["s3:Get*", extra])).await.unwrap();
        }
        stack
            .apply(guardrail(&["s3:Get*", "s3:PutObject"]))
            .await
            .unwrap();
        editing.set(false);
    };
    let ask = async |server: &Server| {
        while editing.get() {
            assert!(allows(server, &always).await && !allows(server, &never).await);
        }
        until(
            "the last edit to be in force",
            || allows(server, &last),
            |yes| *yes,
        )
        .await;
    };
    tokio::join!(edit, ask(&stack.server), ask(follower));
}

async fn a_namespace_that_the_cache_has_not_seen_is_asked_to_try_again(stack: &Stack) {
    let late = stack
        .api_proxy()
        .on(|call| call.path == "/api/v1/namespaces")
        .then(Fault::Hold);
    let role = role(&stack.namespace("late").await, "api", "v1");
    stack.refuses(&role).await.mentions("try again");
    // A namespace that arrives during the wait is judged as usual.
    let (admitted, ()) = tokio::join!(stack.apply(&role), async {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        late.lift();
    });
    admitted.unwrap();
}

async fn changes_missed_by_an_expired_watch_are_found(stack: &Stack, team: &str) {
    let api = stack.api_proxy();
    let lists_roles = |call: &Call| call.path.ends_with("/v1alpha1/iamroles");
    let deaf = api
        .on(move |call| call.is_watch() && lists_roles(call))
        .then(Fault::Hold);
    stack.apply(role(team, "kept", "v2")).await.unwrap();
    stack.apply(role(team, "new", "v1")).await.unwrap();
    stack.delete("Iamrole", team, "doomed").await;
    let busy = api
        .on(lists_roles)
        .times(3)
        .then(Fault::kube(429, "TooManyRequests"));
    let broken = api
        .on(lists_roles)
        .times(2)
        .then(Fault::kube(500, "InternalError"));
    assert!(api.expire_watches() > 0);
    busy.hit_times(3).await;
    broken.hit_times(2).await;
    deaf.lift();
    converged(stack).await;

    api.cut();
    stack.apply(role(team, "kept", "v3")).await.unwrap();
    converged(stack).await;
}

fn only_named_secrets_are_read_and_lists_are_paged(api: &Proxy) {
    let mut reads = api.calls();
    reads.retain(|call| !call.is_write());
    let secrets: Vec<_> = reads
        .iter()
        .filter(|call| call.path.ends_with("/secrets"))
        .collect();
    assert!(!secrets.is_empty());
    for call in secrets {
        assert!(
            call.param("fieldSelector").starts_with("metadata.name="),
            "{call:?}"
        );
    }
    for watch in reads.iter().filter(|call| call.is_watch()) {
        let mut lists = reads
            .iter()
            .filter(|call| !call.is_watch() && call.path == watch.path);
        assert!(
            lists.all(|list| !list.param("limit").is_empty()),
            "{}",
            watch.path
        );
    }
}
