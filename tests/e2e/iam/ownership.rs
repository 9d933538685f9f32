//! Only a role's tags make it Portreeve's to change.

use serde_json::json;

use super::*;
use crate::support::Fault;

#[tokio::test]
async fn someone_elses_role_is_never_changed_or_deleted() {
    let stack = stack().await;
    let team = stack.namespace("foreign").await;
    let legacy = ("managedBy", "iam-manager");
    let elsewhere = [
        ("portreeve.dev/cluster", "other"),
        ("portreeve.dev/namespace", &*team),
        ("portreeve.dev/name", "twin"),
    ];
    for (name, tags, whose) in [
        ("untagged", &[][..], "neither Portreeve nor iam-manager"),
        (
            "next-door",
            &[legacy, ("Namespace", "other")],
            "another namespace",
        ),
        (
            "far-away",
            &[legacy, ("Namespace", &team), ("Cluster", "other")],
            "another cluster",
        ),
        ("twin", &elsewhere, "another cluster"),
    ] {
        let subject = Subject::new(&stack, &team, name);
        let before = subject.made_elsewhere(tags).await;
        subject
            .apply(granting(subject.object(), "s3:PutObject"))
            .await;
        let status = subject.says(whose).await;
        assert_eq!(
            (&status["state"], &status["roleName"]),
            (&json!("RoleNameNotAvailable"), &Value::Null)
        );
        subject.event("RoleNameNotAvailable").await;

        // Not even a status that names the very role outweighs its tags.
        let forged =
            json!({"status": {"state": "Ready", "roleName": subject.role, "roleID": before.id}});
        stack
            .patch("Iamrole", &team, &format!("{name}/status"), forged)
            .await
            .unwrap();
        subject.delete().await;
        assert_eq!(
            (subject.held().await, subject.writes()),
            (Some(before), vec![]),
            "{name}"
        );
    }
}

#[tokio::test]
async fn when_two_objects_give_one_name_the_loser_leaves_the_winners_role_alone() {
    let stack = stack().await;
    let [winner, loser] = Subject::namesakes(&stack).await;
    let before = winner.ready(winner.object()).await;
    loser.apply(granting(loser.object(), "s3:PutObject")).await;
    assert_eq!(
        loser.says("belongs to another Iamrole").await["state"],
        "RoleNameNotAvailable"
    );
    loser.delete().await;
    assert_eq!(winner.held().await, Some(before));
    winner.state("Ready").await;
}

#[tokio::test]
async fn a_name_that_differs_only_in_case_is_the_same_name() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "case").await;
    let upper = Subject {
        role: subject.role.to_uppercase(),
        ..subject.clone()
    };
    let before = upper.made_by_iam_manager().await;
    // IAM ignores the case of a name, and moto does not.
    let (from, to) = (subject.role.clone(), upper.role.clone());
    stack
        .iam_proxy()
        .on(subject.is_call(""))
        .then(Fault::edit_request(move |_, body| body.replace(&from, &to)));
    subject
        .apply(granting(subject.object(), "s3:PutObject"))
        .await;
    subject.says("only in case").await;
    subject.delete().await;
    assert_eq!(upper.held().await, Some(before));
}

#[tokio::test]
async fn iam_managers_role_is_adopted_by_one_write_of_tags() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "adopt").await;
    subject.made_by_iam_manager().await;
    subject.put_policy("by-hand", &allowing("s3:*")).await;
    let before = subject.held().await.unwrap();
    let after = subject.ready(subject.object()).await;
    assert_eq!(subject.writes(), ["TagRole"]);
    assert_eq!(after.tags["portreeve.dev/name"], "api");
    assert!(
        before
            .tags
            .iter()
            .all(|(key, value)| after.tags[key] == *value)
    );
    assert_eq!(
        Held {
            tags: before.tags.clone(),
            ..after
        },
        before
    );
    assert!(subject.event("Ready").await.starts_with("adopted the role"));
    assert!(subject.event("AddedGrants").await.contains("by-hand"));
}

#[tokio::test]
async fn a_retained_role_is_taken_back_by_an_object_with_a_new_uid() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "restore").await;
    let before = subject
        .ready(annotated(
            subject.object(),
            "portreeve.dev/deletion-policy",
            "Retain",
        ))
        .await;
    subject.delete().await;
    assert!(subject.event("Deleted").await.contains("is kept"));
    assert_eq!(subject.ready(subject.object()).await, before);
    assert_eq!(subject.writes().len(), 3);
}
