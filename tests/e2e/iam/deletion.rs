//! Deleting an object removes its own role, whatever is in the way.

use serde_json::json;

use super::*;
use crate::support::Fault;

#[tokio::test]
async fn a_blocker_is_named_and_the_deletion_finishes_once_it_clears() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "blocked").await;
    subject.ready(subject.object()).await;
    subject.attach("extra").await;
    subject.put_policy("by-hand", &allowing("s3:*")).await;
    let (iam, role) = (stack.iam(), &subject.role);
    iam.create_instance_profile()
        .instance_profile_name("nodes")
        .send()
        .await
        .unwrap();
    iam.add_role_to_instance_profile()
        .instance_profile_name("nodes")
        .role_name(role)
        .send()
        .await
        .unwrap();
    let one_at_a_time = Fault::edit_request(|_, body| body + "&MaxItems=1");
    let short_pages = stack
        .iam_proxy()
        .on(subject.is_call("List"))
        .then(one_at_a_time);

    subject.start_deleting().await;
    subject.says("is in the instance profile nodes").await;
    assert!(
        short_pages
            .hits()
            .iter()
            .any(|call| !call.param("Marker").is_empty())
    );
    iam.remove_role_from_instance_profile()
        .instance_profile_name("nodes")
        .role_name(role)
        .send()
        .await
        .unwrap();
    subject.gone().await;
    assert_eq!(subject.held().await, None);
    assert!(
        subject
            .event("Deleted")
            .await
            .starts_with("deleted the role")
    );
}

#[tokio::test]
async fn a_denied_read_is_not_taken_for_a_role_that_has_gone() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "denied").await;
    subject.ready(subject.object()).await;
    let denied = stack
        .iam_proxy()
        .on(subject.is_call("GetRole"))
        .then(Fault::aws(403, "AccessDenied", "no"));
    subject.says("iam:GetRole failed: AccessDenied").await;
    subject.start_deleting().await;
    denied.hit_times(denied.hits().len() + 2).await;
    subject
        .until(|object| object["metadata"]["finalizers"] == json!([FINALIZER]))
        .await;
    denied.lift();
    subject.gone().await;
    assert_eq!(subject.held().await, None);
}

#[tokio::test]
async fn a_new_role_that_iam_does_not_show_yet_is_not_leaked() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "stale").await;
    let unseen = stack.iam_proxy().on(subject.is_call("GetRole")).times(2);
    let unseen = unseen.then(Fault::aws(404, "NoSuchEntity", "not yet"));
    subject.ready(subject.object()).await;
    subject.delete().await;
    assert_eq!((unseen.hits().len(), subject.held().await), (2, None));
}

#[tokio::test]
async fn a_half_made_role_goes_with_its_object_and_other_finalizers_stay() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "half").await;
    let broken = Fault::aws(400, "MalformedPolicyDocument", "no");
    stack
        .iam_proxy()
        .on(subject.is_call("PutRolePolicy"))
        .then(broken);
    let mut object = subject.object();
    object["metadata"]["finalizers"] = json!(["example.com/hold"]);
    subject.apply(object).await;
    assert_eq!(
        subject.says("MalformedPolicyDocument").await["state"],
        "Error"
    );
    assert!(subject.held().await.is_some());

    subject.start_deleting().await;
    subject
        .until(|object| object["metadata"]["finalizers"] == json!(["example.com/hold"]))
        .await;
    assert_eq!(subject.held().await, None);
    let edit = stack
        .refuses_in(
            &subject.namespace,
            granting(subject.object(), "ec2:DescribeVpcs"),
        )
        .await;
    edit.mentions("restricted action");
}
