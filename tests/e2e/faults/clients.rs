use std::cell::Cell;

use bytes::Bytes;
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{allows, open_namespace, role};
use crate::support::{Http, InUse, PATIENCE, Reply, Server, Shared, Stack, until};

const ROUTE: &str = "/validate/iamrole";

async fn stack() -> InUse {
    static STACK: Shared = Shared::new();
    STACK
        .get(Stack::builder().features("iam").moto().start())
        .await
}

#[track_caller]
fn assert_refused(reply: &Reply, reason: &str) {
    let response = &reply.json()["response"];
    assert_eq!(
        (reply.status, &response["allowed"]),
        (200, &json!(false)),
        "{reply:?}"
    );
    assert!(
        response["status"]["message"]
            .as_str()
            .unwrap()
            .contains(reason),
        "{reply:?}"
    );
}

/// In the API server's order of fields, with `object` as given.
fn review(namespace: &str, object: &str) -> Bytes {
    let kind = r#"{"group":"iammanager.keikoproj.io","version":"v1alpha1","kind":"Iamrole"}"#;
    let head =
        format!(r#""uid":"u-1","kind":{kind},"namespace":"{namespace}","operation":"CREATE""#);
    format!(r#"{{"request":{{{head},"object":{object}}}}}"#).into()
}

async fn until_closed(mut connection: impl AsyncRead + Unpin) -> String {
    let mut received = Vec::new();
    // A reset closes it as well as an orderly end does.
    let closed = tokio::time::timeout(PATIENCE, connection.read_to_end(&mut received));
    closed.await.expect("the connection was left open").ok();
    String::from_utf8_lossy(&received).into_owned()
}

#[tokio::test]
async fn malformed_oversized_and_wrong_kind_requests_get_a_clear_error() {
    let stack = stack().await;
    let (server, team) = (&stack.server, open_namespace(&stack, "bad").await);
    for route in [
        ROUTE,
        "/mutate/iamrole",
        "/validate/policyexception",
        "/validate/config",
        "/convert",
    ] {
        for body in [
            &b""[..],
            b"{",
            b"[]",
            b"{}",
            b"\xff\xfe",
            br#"{"request":null}"#,
        ] {
            let reply = server.post(route, body).await.unwrap();
            assert!(
                reply.status == 400 && reply.body.contains("Review"),
                "{route}: {reply:?}"
            );
        }
        let reply = server.post(route, vec![b' '; 8 << 20]).await.unwrap();
        assert!(
            reply.status == 413 && reply.body.contains("7 MiB"),
            "{route}: {reply:?}"
        );
    }
    let nested = |levels| format!("{}{}", "[".repeat(levels), "]".repeat(levels));
    let spec = |json: String| format!(r#"{{"spec":{json}}}"#);
    for (object, reason) in [
        (format!("\"{}\"", "x".repeat(8 << 20)), "7 MiB"),
        (
            spec(format!("[{}0]", r#"{"a":0},"#.repeat(200_000))),
            "400002 values",
        ),
        (spec(nested(70)), "64 levels"),
        (spec(nested(5_000)), "64 levels"),
        (spec(nested(50_000)), "50000 values"),
        (nested(50_000), "expected an object"),
    ] {
        assert_refused(
            &server.post(ROUTE, review(&team, &object)).await.unwrap(),
            reason,
        );
    }
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}});
    let reply = server
        .post(ROUTE, Server::review_of(&pod).to_string())
        .await;
    assert_refused(&reply.unwrap(), "does not judge \"Pod\"");
    assert!(allows(server, &role(&team, "api", "v1")).await);
}

#[tokio::test]
async fn slow_and_idle_clients_hold_up_nobody_and_are_dropped() {
    let stack = stack().await;
    let (server, team) = (&stack.server, open_namespace(&stack, "slow").await);
    let (bundle, good) = (server.bundle().await, role(&team, "api", "v1"));
    let sending = async |bytes: &[u8]| {
        let mut connection = server.handshake(&bundle).await.unwrap();
        connection.write_all(bytes).await.unwrap();
        connection
    };
    let head =
        |length| format!("POST {ROUTE} HTTP/1.1\r\nhost: a\r\ncontent-length: {length}\r\n\r\n");
    let whole = review(&team, &good.to_string());
    let whole = [head(whole.len()).as_bytes(), &whole].concat();
    let mut kept = sending(&whole).await;

    let (mut mute, mut idle, mut stalled) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..20 {
        mute.push(TcpStream::connect(server.webhook_address()).await.unwrap());
        idle.push(sending(b"").await);
        idle.push(sending(b"POST /vali").await);
        stalled.push(sending((head(1 << 20) + &" ".repeat(140_000)).as_bytes()).await);
    }
    let large = good.to_string() + &" ".repeat(500_000);
    let reply = server.post(ROUTE, review(&team, &large)).await.unwrap();
    assert_eq!(reply.json()["response"]["allowed"], true, "{reply:?}");

    join_all(mute.into_iter().map(until_closed)).await;
    join_all(idle.into_iter().map(until_closed)).await;
    for answer in join_all(stalled.into_iter().map(until_closed)).await {
        assert!(
            answer.is_empty() || answer.starts_with("HTTP/1.1 408"),
            "{answer}"
        );
    }
    // The API server would not retry on a connection that had been dropped under it.
    kept.write_all(b"GET /none HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n")
        .await
        .unwrap();
    let answers = until_closed(kept).await;
    assert!(
        answers.contains(r#""allowed":true"#) && answers.contains("404"),
        "{answers}"
    );
}

/// Sends `count` copies at once. Returns their replies, and how many of them were answered
/// before another namespace had been served five times.
async fn flood(stack: &Stack, body: Bytes, count: usize) -> (Vec<Reply>, usize) {
    let server = &stack.server;
    let quiet = role(&open_namespace(stack, "quiet").await, "api", "v1");
    let client = Http::trusting(&server.bundle().await);
    let url = format!("https://{}{ROUTE}", server.webhook_address());
    let answered = Cell::new(0);
    let send = async || {
        let reply = client.post(&url, "application/json", body.clone()).await;
        answered.set(answered.get() + 1);
        reply.unwrap()
    };
    let meanwhile = async {
        let under_way = || async { answered.get() };
        until("the flood to be under way", under_way, |count| *count > 0).await;
        for _ in 0..5 {
            assert!(allows(server, &quiet).await);
        }
        answered.get()
    };
    tokio::join!(join_all((0..count).map(|_| send())), meanwhile)
}

#[tokio::test]
async fn a_flood_of_large_bodies_is_not_held_in_memory_at_once() {
    let stack = stack().await;
    let team = open_namespace(&stack, "large").await;
    let before = stack.server.memory("VmHWM");
    let padded = role(&team, "api", "v1").to_string() + &" ".repeat(6 << 20);
    let (replies, _) = flood(&stack, review(&team, &padded), 40).await;
    for reply in &replies {
        if reply.json()["response"]["allowed"] != true {
            assert_refused(reply, "try again");
        }
    }
    let growth = stack.server.memory("VmHWM") - before;
    assert!(growth < 120.0, "240 MiB of requests took {growth} MiB");
}

#[tokio::test]
async fn a_flood_of_costly_policies_does_not_starve_another_namespace() {
    let stack = stack().await;
    let team = open_namespace(&stack, "costly").await;
    let body = review(&team, &costly(&team).to_string());
    let (replies, ahead) = flood(&stack, body, 40).await;
    assert!(
        ahead < 30,
        "the quiet namespace waited behind {ahead} of 40"
    );
    assert!(
        replies
            .iter()
            .all(|reply| reply.json()["response"]["allowed"] == false)
    );
    assert!(
        stack
            .server
            .metric("portreeve_admission_queued_requests_total", &[])
            .await
            > Some(0.0)
    );
}

/// Grants only on names that hold each of twenty letters, which makes a million states to explore.
fn costly(namespace: &str) -> Value {
    let mut role = role(namespace, "costly", "any");
    let allow = json!({"Effect": "Allow", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::*z"});
    let deny = |letter| json!({"Effect": "Deny", "Action": "*", "NotResource": format!("arn:aws:s3:::*{letter}*z")});
    let statements = ('a'..='t').map(deny).chain([allow]);
    role["spec"]["PolicyDocument"]["Statement"] = statements.collect();
    role
}
