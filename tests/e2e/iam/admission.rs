//! What the webhooks admit, refuse and default.

use serde_json::json;

use super::*;
use crate::support::Server;

#[tokio::test]
async fn a_refusal_lists_every_problem_with_its_path() {
    let stack = stack().await;
    let team = stack.namespace("greedy").await;
    let mut greedy = annotated(iamrole(&"n".repeat(53)), TAGS, "team=*");
    greedy["spec"]["PolicyDocument"]["Statement"] = json!([
        {"Effect": "Deny", "Action": "iam:*", "Resource": "*"},
        {"Effect": "Allow", "Action": ["s3:GetObject", "ec2:DescribeVpcs"],
         "Resource": ["arn:aws:s3:::*", "arn:aws:s3:::payroll/*"]}]);
    (stack.refuses_in(&team, greedy).await)
        .mentions("6 problems")
        .mentions("metadata.name: IAM does not allow the role name")
        .mentions("spec.PolicyDocument.Statement[1].Action[1]: restricted action ec2:DescribeVpcs")
        .mentions(
            "spec.PolicyDocument.Statement[1].Resource[0]: restricted resource arn:aws:s3:::*",
        )
        .mentions("spec.PolicyDocument.Statement[1].Resource[1]: restricted resource")
        .mentions(r#"metadata.annotations["iammanager.keikoproj.io/tags"]"#)
        .mentions("metadata.name: must be no more than 52 characters");
}

#[tokio::test]
async fn a_misspelt_condition_is_refused_and_not_dropped() {
    let stack = stack().await;
    let mut role = iamrole("api");
    role["spec"]["PolicyDocument"]["Statement"][0]["Conditon"] =
        json!({"Bool": {"aws:SecureTransport": true}});
    stack
        .refuses_in(&stack.namespace("typo").await, role)
        .await
        .mentions("Statement[0].Conditon");
}

#[tokio::test]
async fn the_version_is_defaulted_and_only_a_privileged_namespace_names_its_roles() {
    let stack = stack().await;
    let plain = Subject::fresh(&stack, "naming").await;
    let mut role = plain.object();
    role["spec"]["PolicyDocument"]
        .as_object_mut()
        .unwrap()
        .remove("Version");
    role["spec"]["RoleName"] = "k8s-chosen".into();
    let warnings = plain.apply(role.clone()).await;
    assert!(
        warnings
            .iter()
            .any(|warning| warning.contains("spec.RoleName: is ignored")),
        "{warnings:?}"
    );
    assert_eq!(plain.state("Ready").await["roleName"], plain.role);
    plain
        .until(|object| object["spec"]["PolicyDocument"]["Version"] == "2012-10-17")
        .await;

    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "trusted"}});
    stack
        .apply(annotated(
            namespace,
            "iammanager.keikoproj.io/privileged",
            "true",
        ))
        .await
        .unwrap();
    let privileged = Subject::new(&stack, "trusted", "api");
    assert_eq!(privileged.apply(role).await, [""; 0]);
    assert_eq!(privileged.state("Ready").await["roleName"], "k8s-chosen");
}

#[tokio::test]
async fn under_the_config_map_alone_open_trust_is_a_warning() {
    let stack = stack().await;
    let subject = Subject::fresh(&stack, "open").await;
    let mut role = subject.object();
    role["spec"]["AssumeRolePolicyDocument"] = trusting(json!("*"));
    let warnings = subject.apply(role).await;
    assert!(
        warnings.concat().contains("anyone, in any AWS account"),
        "{warnings:?}"
    );
    subject
        .held_until(|held| held.trust == trusting(json!({"AWS": "*"})))
        .await;
}

#[tokio::test]
async fn only_a_policy_without_its_version_costs_a_second_call() {
    let stack = Stack::builder().start().await;
    let calls = async |route| {
        let labels = [("route", route)];
        let count = stack
            .server
            .metric("portreeve_admission_requests_total", &labels);
        count.await.unwrap_or(0.0)
    };
    let with = |spec| {
        let mut role = iamrole("api");
        (role["metadata"]["namespace"], role["spec"]) = (json!("default"), spec);
        role
    };
    let policy = |version| json!({"PolicyDocument": {"Version": version}});
    for (spec, mutating, refusal) in [
        (policy(json!("2012-10-17")), 0.0, "is not open to IAM roles"),
        (policy(json!(7)), 0.0, "unknown version"),
        (json!({"RoleName": "a"}), 0.0, "PolicyDocument: is missing"),
        (json!({"PolicyDocument": {}}), 1.0, "has no Statement"),
        (policy(json!("")), 1.0, "has no Statement"),
        (policy(json!(null)), 1.0, "has no Statement"),
    ] {
        let before = (
            calls("/mutate/iamrole").await,
            calls("/validate/iamrole").await,
        );
        stack
            .dry_run(with(spec.clone()))
            .await
            .unwrap_err()
            .mentions(refusal);
        let after = (
            calls("/mutate/iamrole").await,
            calls("/validate/iamrole").await,
        );
        assert_eq!(after, (before.0 + mutating, before.1 + 1.0), "{spec}");
    }
    // The schema names these faults, and the match condition must not fail before it can.
    for spec in [
        json!({"PolicyDocument": "text"}),
        json!({"PolicyDocument": []}),
    ] {
        let refused = stack.create(with(spec)).await.unwrap_err();
        refused.mentions("must be of type object");
    }
}

#[tokio::test]
async fn bad_requests_get_a_clear_answer_and_the_server_goes_on() {
    let stack = stack().await;
    let mut role = iamrole("api");
    role["metadata"]["namespace"] = stack.namespace("bad").await.into();
    let post = async |body: String| stack.server.post("/validate/iamrole", body).await.unwrap();
    let refusal = async |body: String| {
        let response = post(body).await.json()["response"].clone();
        assert_eq!(response["allowed"], false);
        assert!(response["uid"].as_str().is_some_and(|uid| !uid.is_empty()));
        response["status"]["message"].as_str().unwrap().to_owned()
    };
    // As the API server writes it, with the uid first.
    let holding = |spec: &str| {
        let kind = r#"{"group":"iammanager.keikoproj.io","version":"v1alpha1","kind":"Iamrole"}"#;
        format!(
            r#"{{"request":{{"uid":"1","operation":"CREATE","kind":{kind},"namespace":"default","object":{{"metadata":{{}},"spec":{spec}}}}}}}"#
        )
    };
    let nested = |levels| holding(&format!("{}{}", "[".repeat(levels), "]".repeat(levels)));

    for junk in ["", "{", "[]", "{}", r#"{"request": 7}"#] {
        let reply = post(junk.into()).await;
        assert!(
            reply.status == 400 && reply.body.contains("not an AdmissionReview"),
            "{reply:?}"
        );
    }
    assert_eq!(post("x".repeat(8 << 20)).await.status, 413);
    assert!(
        refusal(holding(&format!("\"{}\"", "x".repeat(8 << 20))))
            .await
            .contains("limit of 7 MiB")
    );
    assert!(refusal(nested(70)).await.contains("64 levels"));
    assert!(refusal(nested(5_000)).await.contains("64 levels"));
    assert!(refusal(nested(100_000)).await.contains("Portreeve's limit"));
    assert!(
        refusal(holding("7"))
            .await
            .contains("spec.PolicyDocument: is missing")
    );
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "namespace": "default"}});
    assert!(
        refusal(Server::review_of(&pod).to_string())
            .await
            .contains("does not judge \"Pod\"")
    );

    assert_eq!(
        stack.server.review("/validate/iamrole", &role).await["allowed"],
        true
    );
    assert_eq!(stack.server.get("/healthz").await.unwrap().status, 200);
    let unreadable = stack.server.metric(
        "portreeve_admission_requests_total",
        &[("outcome", "unreadable")],
    );
    assert_eq!(unreadable.await, Some(6.0));
}

#[tokio::test]
async fn a_namespace_that_the_cache_has_not_seen_is_awaited_and_never_assumed() {
    let stack = stack().await;
    let within = |namespace: &str| {
        let mut role = iamrole("api");
        role["metadata"]["namespace"] = namespace.into();
        role
    };
    let unknown = stack
        .server
        .review("/validate/iamrole", &within("never-made"))
        .await;
    assert_eq!(unknown["allowed"], false);
    assert!(
        unknown["status"]["message"]
            .as_str()
            .unwrap()
            .contains("try again"),
        "{unknown}"
    );

    let (early, namespace) = (
        within("late"),
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "late"}}),
    );
    let (answer, made) = tokio::join!(
        stack.server.review("/validate/iamrole", &early),
        stack.apply(namespace)
    );
    made.unwrap();
    assert_eq!(answer["allowed"], true, "{answer}");
}
