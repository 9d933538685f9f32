//! Roles are found by their owner tags, and those that no Iamrole keeps are reported.

use serde_json::json;

use super::*;
use crate::support::{Fault, run};

const ORPHANS: &str = "portreeve_iam_orphaned_roles";

#[tokio::test]
async fn no_role_is_lost_leaked_or_made_twice() {
    let stack = start_native().await;
    let team = stack.namespace("shop").await;
    a_restored_object_finds_its_role_under_another_pattern(&stack, &team).await;
    several_roles_with_one_owner_are_told_apart_or_left_alone(&stack, &team).await;
    a_role_is_not_made_while_the_list_cannot_be_read(&stack, &team).await;
    without_the_optional_calls_every_role_is_ready_and_none_is_written(&stack, &team).await;
}

/// Takes the object away as a rollback of etcd would, leaving its role.
async fn lose(subject: &Subject<'_>) {
    subject
        .patch(json!({"metadata": {"finalizers": null}}))
        .await;
    subject.delete().await;
}

async fn plan(stack: &Stack) -> Value {
    let mut command = stack.server.command("plan");
    run(command.args(["--format", "json"]), "")
        .await
        .stdout
        .parse()
        .unwrap()
}

async fn tagged_as<'a>(owner: &Subject<'a>, role: &str) -> Subject<'a> {
    let other = Subject {
        role: role.into(),
        ..owner.clone()
    };
    let tags = [
        ("portreeve.dev/cluster", "test"),
        ("portreeve.dev/namespace", &owner.namespace),
        ("portreeve.dev/name", &owner.name),
    ];
    let trust = trusting(json!({"AWS": ACCOUNT})).to_string();
    let create = owner.stack.iam().create_role().role_name(role);
    let create = create
        .set_tags(sdk_tags(&tags))
        .assume_role_policy_document(trust);
    create.send().await.unwrap();
    other
}

async fn a_restored_object_finds_its_role_under_another_pattern(stack: &Stack, team: &str) {
    let [restored, lost] = ["restored", "lost"].map(|name| Subject::new(stack, team, name));
    let before = restored.ready(restored.with_irsa()).await;
    let left = lost.ready(lost.with_irsa()).await;
    configure(stack, json!({"namePattern": "new-{{name}}"})).await;
    stack.server.terminate().await;
    lose(&restored).await;
    lose(&lost).await;

    // moto never pages, so the first page is made to look short.
    let short = "<GetAccountAuthorizationDetailsResponse><GetAccountAuthorizationDetailsResult>\
        <IsTruncated>true</IsTruncated><Marker>next</Marker>\
        </GetAccountAuthorizationDetailsResult></GetAccountAuthorizationDetailsResponse>";
    let is_first = |call: &Call| call.action == LISTING && call.param("Marker").is_empty();
    let paged = stack
        .iam_proxy()
        .on(is_first)
        .then(Fault::Answer(200, short.into()));
    stack.serve().await;
    metric_until(stack, ORPHANS, 2.0).await;
    assert_eq!(paged.hits()[0].param("Filter.member.1"), "Role");

    assert_eq!(restored.ready(restored.with_irsa()).await, before);
    assert_eq!(restored.state("Ready").await["roleName"], restored.role);
    assert_eq!(
        stack.moto().role_names().await,
        [&*lost.role, &*restored.role]
    );
    metric_until(stack, ORPHANS, 1.0).await;
    let logs = stack.server.logs();
    let said = |line: &&str| line.contains("no Iamrole keeps") && line.contains(&lost.role);
    assert_eq!(logs.lines().filter(said).count(), 1);
    assert_eq!(
        plan(stack).await["orphans"],
        json!([{"roleName": lost.role, "namespace": team, "name": "lost",
            "reason": format!("there is no Iamrole {team}/lost")}])
    );
    let text = run(&mut stack.server.command("plan"), "").await.success();
    assert!(text.contains(&format!("orphan  {}\n", lost.role)), "{text}");
    assert_eq!(lost.held().await, Some(left));
    paged.lift();

    // The leader also knows of a role that it made after reading the account.
    let late = Subject {
        role: "new-late".into(),
        ..Subject::new(stack, team, "late")
    };
    let retained = annotated(late.with_irsa(), "portreeve.dev/deletion-policy", "Retain");
    let before = late.ready(retained).await;
    configure(stack, json!({"namePattern": PATTERN})).await;
    late.delete().await;
    metric_until(stack, ORPHANS, 2.0).await;
    assert_eq!(late.ready(late.with_irsa()).await, before);
    late.delete().await;
    assert_eq!(late.held().await, None);
    metric_until(stack, ORPHANS, 1.0).await;
}

async fn several_roles_with_one_owner_are_told_apart_or_left_alone(stack: &Stack, team: &str) {
    let [by_pattern, unclear] = ["pattern", "unclear"].map(|name| Subject::new(stack, team, name));
    tagged_as(&by_pattern, &by_pattern.role).await;
    let spare = tagged_as(&by_pattern, "a-spare").await;
    let (one, other) = (
        tagged_as(&unclear, "one").await,
        tagged_as(&unclear, "other").await,
    );
    stack.server.terminate().await;
    stack.serve().await;

    by_pattern.ready(by_pattern.with_irsa()).await;
    unclear.apply(unclear.with_irsa()).await;
    unclear
        .says("several roles are tagged as this Iamrole's (one, other)")
        .await;
    assert_eq!(unclear.held().await, None);
    assert!(one.writes().is_empty() && other.writes().is_empty() && spare.writes().is_empty());
    let forecasts = plan(stack).await["roles"].take();
    let is_unclear = |role: &&Value| role["name"] == "unclear";
    assert_eq!(
        forecasts
            .as_array()
            .unwrap()
            .iter()
            .find(is_unclear)
            .unwrap()["action"],
        "refuse"
    );

    stack
        .iam()
        .delete_role()
        .role_name("one")
        .send()
        .await
        .unwrap();
    assert_eq!(unclear.state("Ready").await["roleName"], "other");

    // The status outranks the pattern.
    let newcomer = tagged_as(&unclear, &unclear.role).await;
    stack.server.terminate().await;
    stack.serve().await;
    unclear
        .apply(granting(unclear.with_irsa(), "s3:PutObject"))
        .await;
    other
        .held_until(|held| held.inline["custom"] == allowing("s3:PutObject"))
        .await;
    assert_eq!(newcomer.writes(), [""; 0]);
    metric_until(stack, ORPHANS, 3.0).await;
}

async fn a_role_is_not_made_while_the_list_cannot_be_read(stack: &Stack, team: &str) {
    stack.server.terminate().await;
    let down = Fault::aws(503, "ServiceUnavailable", "later");
    let down = stack.iam_proxy().on_action(LISTING).then(down);
    stack.serve().await;
    let [new, old] = ["new", "restored"].map(|name| Subject::new(stack, team, name));
    new.apply(new.with_irsa()).await;
    new.says("cannot tell yet whether the account has a role")
        .await;
    old.ready(granting(old.with_irsa(), "s3:PutObject")).await;
    assert_eq!(new.held().await, None);
    down.lift();
    new.state("Ready").await;
}

async fn without_the_optional_calls_every_role_is_ready_and_none_is_written(
    stack: &Stack,
    team: &str,
) {
    stack.server.terminate().await;
    let optional = [LISTING, "GetOpenIDConnectProvider"];
    let is_optional = move |call: &Call| optional.contains(&&*call.action);
    let denied = Fault::aws(403, "AccessDenied", "not in the policy");
    let denied = stack.iam_proxy().on(is_optional).then(denied);
    stack.iam_proxy().forget();
    let logged = stack
        .server
        .logs()
        .matches("IAM policy lacks a call")
        .count();
    stack.server.args(&["--iam-rate=500", "--resync=1s"]);
    stack.serve().await;
    denied.hit_times(6).await;
    metric_until(stack, "portreeve_iam_missing_permissions", 2.0).await;
    Subject::new(stack, team, "restored").resynced().await;
    for object in stack.list("Iamrole", team).await {
        assert_eq!(object["status"]["state"], "Ready", "{object}");
    }
    assert_eq!(stack.iam_proxy().writes().len(), 0);
    assert_eq!(
        stack
            .server
            .logs()
            .matches("IAM policy lacks a call")
            .count(),
        logged + 2
    );

    let another = Subject::new(stack, team, "another");
    another.ready(another.with_irsa()).await;
    let notes = plan(stack).await["notes"].to_string();
    assert!(
        notes.contains("iam:GetAccountAuthorizationDetails is denied"),
        "{notes}"
    );
    denied.lift();
    metric_until(stack, "portreeve_iam_missing_permissions", 0.0).await;
}
