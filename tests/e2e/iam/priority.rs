//! Changes go ahead of routine checks, and what needs no IAM call makes none.

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;
use serde_json::json;

use super::*;
use crate::support::Fault;

const STEADY: usize = 30;

#[tokio::test]
async fn changes_go_first_and_roles_in_step_cost_nothing() {
    let stack = start_native().await;
    let team = stack.namespace("shop").await;
    let steady = (0..STEADY).map(|n| Subject::new(&stack, &team, &format!("steady-{n}")));
    let steady: Vec<_> = steady.collect();
    join_all(steady.iter().map(|it| it.ready(it.with_irsa()))).await;

    what_was_written_with_no_leader_is_synced_before_the_resync(&stack, &team).await;
    an_edit_needs_no_worker_that_the_resync_holds(&stack, &team).await;
    a_guardrail_that_comes_back_costs_no_call(&stack, &steady).await;
}

/// How many of the steady roles have been read to the end.
fn checked(stack: &Stack) -> usize {
    let calls = stack.iam_proxy().calls();
    let last = calls
        .iter()
        .filter(|call| call.action == "ListAttachedRolePolicies");
    let names: BTreeSet<_> = last.map(|call| call.param("RoleName")).collect();
    names.iter().filter(|name| name.contains("steady")).count()
}

async fn what_was_written_with_no_leader_is_synced_before_the_resync(stack: &Stack, team: &str) {
    // By name, they are the last in the queue.
    let [edited, annotated_only, deleted, new] = ["z-edited", "z-annotated", "z-deleted", "z-new"]
        .map(|name| Subject::new(stack, team, name));
    for subject in [&edited, &annotated_only, &deleted] {
        subject.ready(subject.with_irsa()).await;
    }
    stack.server.terminate().await;
    stack.plane.remove_webhooks().await;
    let edits = json!([
        granting(edited.with_irsa(), "s3:PutObject"),
        annotated(annotated_only.with_irsa(), TAGS, "team=shop"),
        new.with_irsa(),
    ]);
    eventually("the webhooks to go", || stack.apply_in(team, &edits)).await;
    deleted.start_deleting().await;

    stack.iam_proxy().forget();
    stack.server.args(&["--iam-rate=3"]).start().await;
    new.state("Ready").await;
    deleted.gone().await;
    edited
        .held_until(|held| held.inline["custom"] == allowing("s3:PutObject"))
        .await;
    annotated_only
        .held_until(|held| held.tags.contains_key("team"))
        .await;
    let calls = stack.iam_proxy().calls();
    let last_write = calls.iter().rposition(Call::is_write).unwrap();
    let (routine, changes): (Vec<_>, Vec<_>) =
        (calls[..last_write].iter()).partition(|call| call.param("RoleName").contains("steady"));
    // With equal shares, the eight routine workers would make twice as many calls as these four.
    assert!(
        routine.len() < changes.len(),
        "{} routine calls",
        routine.len()
    );
}

async fn an_edit_needs_no_worker_that_the_resync_holds(stack: &Stack, team: &str) {
    stack.server.terminate().await;
    let is_routine = |call: &Call| call.param("RoleName").contains("steady");
    let stuck = stack.iam_proxy().on(is_routine).then(Fault::Hold);
    stack.iam_proxy().forget();
    stack.server.args(&["--iam-rate=500"]).start().await;
    stuck.hit_times(8).await;
    let edited = Subject::new(stack, team, "z-edited");
    edited.ready(edited.with_irsa()).await;
    assert!(stuck.hits().len() < STEADY);
    stuck.lift();
}

async fn a_guardrail_that_comes_back_costs_no_call(stack: &Stack, steady: &[Subject<'_>]) {
    join_all(steady.iter().map(|it| it.state("Ready"))).await;
    // A role that is read within ten seconds of a write is soon read again.
    stack.server.terminate().await;
    tokio::time::sleep(Duration::from_secs(10)).await;
    stack.iam_proxy().forget();
    stack.server.start().await;
    until(
        "the resync",
        || async { checked(stack) },
        |all| *all == STEADY,
    )
    .await;

    stack.iam_proxy().forget();
    stack.delete("IamGuardrail", "", "teams").await;
    join_all(steady.iter().map(|it| it.state("PolicyNotAllowed"))).await;
    stack.apply(guardrail()).await.unwrap();
    join_all(steady.iter().map(|it| it.state("Ready"))).await;
    let first = &steady[0];
    stack
        .delete("ServiceAccount", &first.namespace, &first.name)
        .await;
    first
        .service_account_until(&first.name, |held| held[ROLE_ARN].is_string())
        .await;

    let mut calls = stack.iam_proxy().calls();
    calls.retain(|call| call.param("RoleName").contains("steady") || call.action == LISTING);
    assert!(calls.is_empty(), "{calls:#?}");
}
