//! What the platform team does to a running install: edit the rules, stop it, remove its CRD.

use serde_json::json;

use super::*;
use crate::support::stays;

async fn set(stack: &Stack, key: &str, value: &str) {
    let edit = json!({"data": {key: value}});
    stack
        .patch("ConfigMap", "iam-manager-system", CONFIG_MAP, edit)
        .await
        .unwrap();
}

#[tokio::test]
async fn the_rules_change_under_stored_roles() {
    let stack = start(Stack::builder(), "1h").await;
    a_lower_quota_holds_back_only_the_newest(&stack).await;
    a_spec_that_becomes_disallowed_keeps_its_last_good_role(&stack).await;
    a_broken_pattern_holds_back_only_new_roles(&stack).await;
    a_name_that_is_freed_is_taken_without_a_resync(&stack).await;
    policies_that_portreeve_attached_are_detached_and_pruning_spares_denials(&stack).await;
    objects_that_do_not_parse_stop_no_other(&stack).await;
    deleting_needs_no_running_replica(&stack).await;
    deleting_the_crd_keeps_every_role(&stack).await;
}

async fn a_lower_quota_holds_back_only_the_newest(stack: &Stack) {
    const QUOTA: &str = "iam.role.max.limit.per.namespace";
    let team = stack.namespace("quota").await;
    let [old, new] = ["z-old", "a-new"].map(|name| Subject::new(stack, &team, name));
    old.ready(old.object()).await;
    // Creation times are whole seconds.
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    let held = new.ready(granting(new.object(), "s3:Get*")).await;

    set(stack, QUOTA, "1").await;
    assert_eq!(
        new.says("only 1 role is allowed per namespace").await["state"],
        "RolesMaxLimitReached"
    );
    new.event("RolesMaxLimitReached").await;
    stack
        .refuses_in(&team, iamrole("third"))
        .await
        .mentions("only 1 role is allowed per namespace");
    assert_eq!(
        old.ready(granting(old.object(), "s3:PutObject"))
            .await
            .inline["custom"],
        allowing("s3:PutObject")
    );
    assert_eq!(new.held().await, Some(held));
    let narrower = granting(new.object(), "s3:GetObject");
    stack.apply_in(&team, narrower).await.unwrap();
    let policy = || async { new.held().await.unwrap().inline["custom"].clone() };
    crate::support::until("a narrowing", policy, |it| *it == allowing("s3:GetObject")).await;
    new.state("RolesMaxLimitReached").await;

    old.delete().await;
    new.state("Ready").await;
    set(stack, QUOTA, "0").await;
    new.state("RolesMaxLimitReached").await;
    new.delete().await;
    assert_eq!((old.held().await, new.held().await), (None, None));
    set(stack, QUOTA, "40").await;
    let probe = || async { stack.apply_in(&team, iamrole("third")).await };
    eventually("the quota to be back", probe).await;
}

async fn a_spec_that_becomes_disallowed_keeps_its_last_good_role(stack: &Stack) {
    const BLACKLIST: &str = "iam.policy.resource.blacklist";
    let team = stack.namespace("tighter").await;
    let [kept, deleted] = ["kept", "deleted"].map(|name| Subject::new(stack, &team, name));
    let before = kept.ready(kept.object()).await;
    deleted.ready(deleted.object()).await;

    set(stack, BLACKLIST, "data").await;
    let status = kept
        .says("spec.PolicyDocument.Statement[0].Resource[0]: restricted resource")
        .await;
    assert_eq!(
        (&status["state"], &status["roleID"]),
        (&json!("PolicyNotAllowed"), &json!(before.id))
    );
    kept.event("PolicyNotAllowed").await;
    kept.patch(json!({"metadata": {"labels": {"not": "judged"}}}))
        .await;
    deleted.state("PolicyNotAllowed").await;
    deleted.delete().await;
    assert_eq!(
        (kept.held().await, deleted.held().await),
        (Some(before), None)
    );

    set(stack, BLACKLIST, "payroll").await;
    kept.state("Ready").await;
    assert_eq!(kept.writes().len(), 3);
}

async fn a_broken_pattern_holds_back_only_new_roles(stack: &Stack) {
    let team = stack.namespace("pattern").await;
    let [old, new] = ["old", "new"].map(|name| Subject::new(stack, &team, name));
    old.ready(old.object()).await;
    set(stack, "iam.role.pattern", "{{ .Name | upper }}").await;
    old.ready(granting(old.object(), "s3:PutObject")).await;
    new.apply(new.object()).await;
    new.says("{{.Name | upper}} is not supported").await;
    set(
        stack,
        "iam.role.pattern",
        "k8s-{{ .Namespace }}-{{ .Name }}",
    )
    .await;
    new.state("Ready").await;
}

async fn a_name_that_is_freed_is_taken_without_a_resync(stack: &Stack) {
    let [winner, loser] = Subject::namesakes(stack).await;
    let first = winner.ready(winner.object()).await;
    loser.apply(loser.object()).await;
    loser.state("RoleNameNotAvailable").await;
    winner.delete().await;
    assert_ne!(loser.state("Ready").await["roleID"], first.id);
}

async fn policies_that_portreeve_attached_are_detached_and_pruning_spares_denials(stack: &Stack) {
    let subject = Subject::fresh(stack, "prune").await;
    subject.ready(subject.object()).await;
    let mut quarantine = allowing("*");
    quarantine["Statement"][0]["Effect"] = "Deny".into();
    create_policy(stack, "quarantine", &quarantine).await;
    subject.attach("quarantine").await;
    subject.attach("extra").await;
    subject.put_policy("by-hand", &allowing("s3:*")).await;
    let configure = |roles| {
        stack.apply(json!({"apiVersion": "portreeve.dev/v1alpha1", "kind": "AwsConfig",
            "metadata": {"name": "default", "namespace": "portreeve-system"}, "spec": {"roles": roles}}))
    };
    configure(json!({"managedPolicies": []})).await.unwrap();
    subject
        .held_until(|held| held.attached == ["extra", "quarantine"])
        .await;
    configure(json!({"prune": true})).await.unwrap();
    subject
        .held_until(|held| held.attached == ["baseline", "quarantine"] && held.inline.len() == 1)
        .await;
}

async fn objects_that_do_not_parse_stop_no_other(stack: &Stack) {
    let team = stack.namespace("broken").await;
    let deep = format!("{}1{}", r#"{"a":"#.repeat(200), "}".repeat(200));
    let broken = [
        ("no-spec", String::new(), "spec.PolicyDocument: is missing"),
        (
            "number",
            r#","spec":{"PolicyDocument":{"Statement":7}}"#.into(),
            "spec.PolicyDocument.Statement",
        ),
        (
            "deep",
            format!(r#","spec":{{"PolicyDocument":{deep}}}"#),
            "recursion limit",
        ),
    ];
    stack.plane.remove_webhooks().await;
    for (name, spec, _) in &broken {
        let head = r#""apiVersion":"iammanager.keikoproj.io/v1alpha1","kind":"Iamrole""#;
        let object =
            format!(r#"{{{head},"metadata":{{"name":"{name}","namespace":"{team}"}}{spec}}}"#);
        let create = || stack.plane.kubectl(&["create", "-f", "-"], &object);
        until("the webhooks to be off", create, |ran| ran.code == Some(0)).await;
    }
    stack.plane.install(&["--features", "iam"]).await;
    // A restart makes them part of a list as well as of a watch.
    stack.server.terminate().await;
    stack.serve().await;

    let good = Subject::new(stack, &team, "good");
    good.ready(good.object()).await;
    for (name, _, why) in broken {
        let get = [
            "get",
            "iam",
            name,
            "-n",
            &team,
            "-o",
            "jsonpath={.status.state} {.status.errorDescription}",
        ];
        let is_refused = |ran: &crate::support::Ran| {
            ran.stdout.starts_with("PolicyNotAllowed") && ran.stdout.contains(why)
        };
        until(name, || stack.plane.kubectl(&get, ""), is_refused).await;
        stack
            .plane
            .kubectl(&["delete", "iam", name, "-n", &team, "--timeout=60s"], "")
            .await
            .success();
    }
}

async fn deleting_needs_no_running_replica(stack: &Stack) {
    let subject = Subject::fresh(stack, "down").await;
    subject.ready(subject.object()).await;
    stack.server.terminate().await;
    let edit = stack
        .apply_in(
            &subject.namespace,
            granting(subject.object(), "s3:PutObject"),
        )
        .await;
    assert!(edit.unwrap_err().message.contains("failed calling webhook"));
    subject.start_deleting().await;
    subject
        .patch(json!({"metadata": {"finalizers": null}}))
        .await;
    subject.gone().await;
    stack.serve().await;
}

async fn deleting_the_crd_keeps_every_role(stack: &Stack) {
    const CRD: &str = "iamroles.iammanager.keikoproj.io";
    let roles = stack.moto().role_names().await;
    assert!(roles.len() >= 5, "{roles:?}");
    stack.delete("CustomResourceDefinition", "", CRD).await;
    stack.gone("CustomResourceDefinition", "", CRD).await;
    let moment = std::time::Duration::from_secs(1);
    stays(
        "the roles",
        moment,
        || stack.moto().role_names(),
        |now| *now == roles,
    )
    .await;
    assert_eq!(stack.server.get("/healthz").await.unwrap().status, 200);
}
