//! A role is made as declared, and stays so.

use serde_json::json;

use super::*;
use crate::support::{Fault, ISSUER, condition};

#[tokio::test]
async fn a_role_is_made_whole_and_a_resync_writes_nothing() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "whole").await;
    let held = subject
        .ready(annotated(subject.object(), TAGS, "team=shop"))
        .await;
    assert_eq!(
        held.inline,
        [("custom".into(), allowing("s3:GetObject"))].into()
    );
    assert_eq!(held.trust, trusting(json!({"AWS": ACCOUNT})));
    assert_eq!(
        (held.boundary, held.attached),
        (Some(policy_arn("boundary")), vec!["baseline".into()])
    );
    assert_eq!(
        (&*held.description, held.session),
        ("#DO NOT DELETE#. Managed by iam-manager", 43200)
    );
    for (key, value) in [
        ("team", "shop"),
        ("managedBy", "iam-manager"),
        ("Namespace", &subject.namespace),
        ("Cluster", "test"),
    ] {
        assert_eq!(held.tags[key], value);
    }
    let status = subject.state("Ready").await;
    assert_eq!(
        status["roleARN"],
        format!("arn:aws:iam::{ACCOUNT}:role/{}", subject.role)
    );
    assert_eq!(
        (&status["roleID"], &status["retryCount"]),
        (&json!(held.id), &json!(0))
    );
    assert!(subject.event("Ready").await.starts_with("created the role"));

    subject.resynced().await;
    let api_writes = stack.plane.writes_in(&subject.namespace);
    subject.resynced().await;
    assert_eq!(
        subject.writes(),
        ["CreateRole", "AttachRolePolicy", "PutRolePolicy"]
    );
    assert_eq!(stack.plane.writes_in(&subject.namespace), api_writes);
}

#[tokio::test]
async fn each_kind_of_drift_is_repaired_by_the_one_write_that_it_needs() {
    let stack = stack().await;
    let (iam, team) = (stack.iam(), stack.namespace("drift").await);
    let drifts = [
        ("policy", "PutRolePolicy"),
        ("no-policy", "PutRolePolicy"),
        ("trust", "UpdateAssumeRolePolicy"),
        ("boundary", "PutRolePermissionsBoundary"),
        ("no-boundary", "PutRolePermissionsBoundary"),
        ("detached", "AttachRolePolicy"),
        ("tag", "TagRole"),
        ("no-tag", "TagRole"),
        ("no-owner-tag", "TagRole"),
        ("description", "UpdateRole"),
        ("session", "UpdateRole"),
    ];
    let check = async |(drift, repair): (&str, &str)| {
        let subject = Subject::new(&stack, &team, drift);
        let before = subject
            .ready(annotated(subject.object(), TAGS, "team=shop"))
            .await;
        let role = &subject.role;
        let (update, untag) = (
            iam.update_role().role_name(role),
            iam.untag_role().role_name(role),
        );
        match drift {
            "policy" => subject.put_policy("custom", &allowing("s3:*")).await,
            "no-policy" => {
                _ = iam
                    .delete_role_policy()
                    .role_name(role)
                    .policy_name("custom")
                    .send()
                    .await
                    .unwrap()
            }
            "trust" => {
                let open = trusting(json!({"AWS": "*"})).to_string();
                iam.update_assume_role_policy()
                    .role_name(role)
                    .policy_document(open)
                    .send()
                    .await
                    .unwrap();
            }
            "boundary" => {
                let put = iam.put_role_permissions_boundary().role_name(role);
                put.permissions_boundary(policy_arn("extra"))
                    .send()
                    .await
                    .unwrap();
            }
            "no-boundary" => {
                _ = iam
                    .delete_role_permissions_boundary()
                    .role_name(role)
                    .send()
                    .await
                    .unwrap()
            }
            "detached" => {
                _ = iam
                    .detach_role_policy()
                    .role_name(role)
                    .policy_arn(policy_arn("baseline"))
                    .send()
                    .await
                    .unwrap()
            }
            "tag" => subject.tag("team", "other").await,
            "no-tag" => _ = untag.tag_keys("team").send().await.unwrap(),
            "no-owner-tag" => _ = untag.tag_keys("portreeve.dev/name").send().await.unwrap(),
            "description" => {
                _ = update
                    .description("edited")
                    .max_session_duration(43200)
                    .send()
                    .await
                    .unwrap()
            }
            _ => {
                _ = update
                    .description(&before.description)
                    .max_session_duration(3600)
                    .send()
                    .await
                    .unwrap()
            }
        }
        subject.held_until(|now| *now == before).await;
        assert_eq!(subject.writes()[3..], [repair], "{drift}");
        subject.delete().await;
    };
    futures::future::join_all(drifts.map(check)).await;
}

#[tokio::test]
async fn a_role_deleted_in_aws_is_made_again() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "lost").await;
    let before = subject.ready(subject.object()).await;
    let (iam, role) = (stack.iam(), &subject.role);
    let unseen = stack
        .iam_proxy()
        .on(subject.is_call(""))
        .times(1)
        .then(Fault::Hold);
    unseen.hit().await;
    iam.delete_role_policy()
        .role_name(role)
        .policy_name("custom")
        .send()
        .await
        .unwrap();
    iam.detach_role_policy()
        .role_name(role)
        .policy_arn(policy_arn("baseline"))
        .send()
        .await
        .unwrap();
    iam.delete_role().role_name(role).send().await.unwrap();
    unseen.lift();
    let after = subject.held_until(|now| now.inline == before.inline).await;
    assert_ne!(after.id, before.id);
    subject
        .until(|object| object["status"]["roleID"] == after.id)
        .await;
}

#[tokio::test]
async fn iams_own_respelling_of_a_policy_is_not_drift() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "respelt").await;
    let respell = |_: &Call, reply: String| {
        let text = percent_encoding::percent_decode_str(&reply).decode_utf8_lossy();
        (text.replace(r#"["s3:GetObject"]"#, r#""s3:GetObject""#))
            .replace(
                &format!(r#""AWS":"{ACCOUNT}""#),
                &format!(r#""AWS":["arn:aws:iam::{ACCOUNT}:root"]"#),
            )
            .replace(r#"{"Statement""#, r#"{"Version":"2012-10-17","Statement""#)
            .replace(r#"],"Version":"2012-10-17"}"#, "]}")
    };
    let respelt = std::sync::Arc::new(std::sync::Mutex::new(String::new()));
    let seen = respelt.clone();
    stack
        .iam_proxy()
        .on(subject.is_call("GetRole"))
        .then(Fault::edit_reply(move |call, reply| {
            let reply = respell(call, reply);
            seen.lock().unwrap().push_str(&reply);
            reply
        }));
    subject.ready(subject.object()).await;
    subject.resynced().await;
    let respelt = respelt.lock().unwrap().clone();
    assert!(
        respelt.contains(":root") && respelt.contains(r#""Action":"s3:GetObject""#),
        "{respelt}"
    );
    assert_eq!(subject.writes().len(), 3);
    subject.state("Ready").await;
}

#[tokio::test]
async fn others_additions_are_kept_and_grants_among_them_reported() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "added").await;
    subject
        .ready(annotated(subject.object(), TAGS, "old=1"))
        .await;
    subject.tag("cost-center", "7").await;
    subject.attach("extra").await;
    subject.put_policy("by-hand", &allowing("s3:*")).await;
    let mut revoke = allowing("*");
    revoke["Statement"][0]["Effect"] = "Deny".into();
    subject.put_policy("AWSRevokeOlderSessions", &revoke).await;
    let expected = format!(
        "policies added outside Portreeve are kept: by-hand, {}",
        policy_arn("extra")
    );
    subject
        .until(|object| condition(object, "AddedGrants")["message"] == expected)
        .await;
    subject.event("AddedGrants").await;

    let denied = Fault::aws(403, "AccessDenied", "an organisation policy denies this");
    let no_untagging = stack
        .iam_proxy()
        .on(subject.is_call("UntagRole"))
        .then(denied);
    subject
        .apply(granting(
            annotated(subject.object(), TAGS, "new=1"),
            "s3:PutObject",
        ))
        .await;
    subject.says("iam:UntagRole failed: AccessDenied").await;
    assert_eq!(
        subject.held().await.unwrap().inline["custom"],
        allowing("s3:PutObject")
    );

    no_untagging.lift();
    subject.state("Ready").await;
    let held = subject.held().await.unwrap();
    assert_eq!(
        ["old", "new", "cost-center"].map(|key| held.tags.contains_key(key)),
        [false, true, true]
    );
    assert_eq!(
        Vec::from_iter(held.inline.keys()),
        ["AWSRevokeOlderSessions", "by-hand", "custom"]
    );
    assert_eq!(held.attached, ["baseline", "extra"]);
}

#[tokio::test]
async fn a_paused_role_is_not_written_to_until_it_is_resumed() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "paused").await;
    let before = subject.ready(subject.object()).await;
    let edited = granting(subject.object(), "s3:PutObject");
    subject
        .apply(annotated(edited.clone(), "portreeve.dev/paused", "true"))
        .await;
    subject.says("paused").await;
    subject
        .until(|object| condition(object, "Ready")["status"] == "False")
        .await;
    assert_eq!(subject.held().await, Some(before));
    assert_eq!(
        subject.ready(edited).await.inline["custom"],
        allowing("s3:PutObject")
    );
}

#[tokio::test]
async fn irsa_annotates_service_accounts_before_ready_and_follows_them() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "irsa").await;
    let team = &subject.namespace;
    let account =
        |name| json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}});
    stack
        .apply_in(team, annotated(account("web"), "kept", "yes"))
        .await
        .unwrap();
    let held = subject
        .ready(annotated(subject.object(), IRSA, "web, worker"))
        .await;

    let host = ISSUER.trim_start_matches("https://");
    assert_eq!(held.trust["Statement"].as_array().unwrap().len(), 3);
    assert_eq!(
        held.trust["Statement"][2],
        json!({
            "Effect": "Allow", "Action": "sts:AssumeRoleWithWebIdentity",
            "Principal": {"Federated": format!("arn:aws:iam::{ACCOUNT}:oidc-provider/{host}")},
            "Condition": {"StringEquals": {format!("{host}:sub"): format!("system:serviceaccount:{team}:worker")}},
        })
    );
    let arn = format!("arn:aws:iam::{ACCOUNT}:role/{}", subject.role);
    let is_bound = |account: &Value| {
        let annotations = &account["metadata"]["annotations"];
        annotations["eks.amazonaws.com/role-arn"] == arn
            && annotations["eks.amazonaws.com/sts-regional-endpoints"] == "true"
    };
    for name in ["web", "worker"] {
        assert!(is_bound(
            &stack.get("ServiceAccount", team, name).await.unwrap()
        ));
    }
    stack
        .refuses_in(team, annotated(iamrole("thief"), IRSA, "web"))
        .await
        .mentions("already uses");

    stack
        .apply_in(
            team,
            annotated(account("worker"), "eks.amazonaws.com/role-arn", "other"),
        )
        .await
        .unwrap();
    stack
        .wait_until("ServiceAccount", team, "worker", is_bound)
        .await;
    subject
        .apply(annotated(subject.object(), IRSA, "worker"))
        .await;
    let is_cleared = |account: &Value| account["metadata"]["annotations"] == json!({"kept": "yes"});
    stack
        .wait_until("ServiceAccount", team, "web", is_cleared)
        .await;
    subject.delete().await;
    let theirs = json!({ROLE_ARN: "other"});
    subject
        .service_account_until("worker", |held| *held == theirs)
        .await;
}
