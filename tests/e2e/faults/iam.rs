use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::{converged, open_namespace, role, role_name};
use crate::support::{Call, Fault, Stack};

#[tokio::test]
async fn iam_that_throttles_fails_and_forgets_loses_and_leaks_no_role() {
    let stack = Stack::builder().features("iam").moto();
    let stack = stack.args(&["--iam-rate=100"]).start().await;
    let team = open_namespace(&stack, "iam").await;

    thirty_roles_at_once_outlast_errors_and_lost_replies(&stack, &team).await;
    a_stale_read_makes_no_second_role(&stack, &team).await;
    a_deletion_follows_short_pages_to_their_end(&stack, &team).await;
    a_flood_of_edits_does_not_starve_another_namespace(&stack, &team).await;
}

fn every(nth: usize) -> impl Fn(&Call) -> bool {
    let calls = AtomicUsize::new(0);
    move |_| calls.fetch_add(1, Ordering::Relaxed).is_multiple_of(nth)
}

/// The first call of each kind of write, for every third role.
fn first_writes() -> impl Fn(&Call) -> bool {
    let seen = Mutex::new(BTreeSet::new());
    move |call| {
        let name = call.param("RoleName");
        call.is_write()
            && name.ends_with(['0', '3', '6'])
            && seen.lock().insert((name.to_owned(), call.action.clone()))
    }
}

async fn thirty_roles_at_once_outlast_errors_and_lost_replies(stack: &Stack, team: &str) {
    let iam = stack.iam_proxy();
    let faults = [
        iam.on(first_writes()).then(Fault::DropReply),
        iam.on(every(9))
            .times(20)
            .then(Fault::aws(400, "Throttling", "Rate exceeded")),
        iam.on(every(13))
            .times(10)
            .then(Fault::aws(500, "ServiceFailure", "Try later")),
        iam.on(every(17))
            .times(5)
            .then(Fault::Answer(503, "<html>gateway</html>".into())),
    ];
    for n in 0..30 {
        stack
            .apply(role(team, &format!("role-{n}"), "v1"))
            .await
            .unwrap();
    }
    converged(stack).await;
    for n in 0..10 {
        stack.delete("Iamrole", team, &format!("role-{n}")).await;
    }
    converged(stack).await;
    assert!(faults.iter().all(|fault| fault.hits().len() >= 5));
    assert!(
        faults[0]
            .hits()
            .iter()
            .any(|call| call.action == "DeleteRole")
    );
    iam.heal();
}

async fn a_stale_read_makes_no_second_role(stack: &Stack, team: &str) {
    let (iam, name) = (stack.iam_proxy(), role_name(team, "role-10"));
    let id = async || {
        stack
            .iam()
            .get_role()
            .role_name(&name)
            .send()
            .await
            .unwrap()
            .role
            .unwrap()
            .role_id
    };
    let stale = || {
        let name = name.clone();
        let reads = iam.on(move |call| call.action == "GetRole" && call.param("RoleName") == name);
        reads
            .times(1)
            .then(Fault::aws(404, "NoSuchEntity", "The role cannot be found."))
    };
    let (before, on_edit) = (id().await, stale());
    stack.apply(role(team, "role-10", "v2")).await.unwrap();
    on_edit.hit().await;
    converged(stack).await;
    assert_eq!(id().await, before);

    // Nor does it pass for proof that the role has gone.
    let on_delete = stale();
    stack.delete("Iamrole", team, "role-10").await;
    on_delete.hit().await;
    converged(stack).await;
}

async fn a_deletion_follows_short_pages_to_their_end(stack: &Stack, team: &str) {
    let name = role_name(team, "role-11");
    let policy = role(team, "any", "extra")["spec"]["PolicyDocument"].to_string();
    for n in 0..3 {
        let created = stack
            .iam()
            .create_policy()
            .policy_name(format!("extra-{n}"));
        let created = created.policy_document(&policy).send().await.unwrap();
        let attach = stack.iam().attach_role_policy().role_name(&name);
        attach
            .set_policy_arn(created.policy.unwrap().arn)
            .send()
            .await
            .unwrap();
    }
    let one_at_a_time = Fault::edit_request(|_, form| format!("MaxItems=1&{form}"));
    let pages = stack
        .iam_proxy()
        .on_action("ListAttachedRolePolicies")
        .then(one_at_a_time);
    stack.delete("Iamrole", team, "role-11").await;
    converged(stack).await;
    let later_pages = pages
        .hits()
        .into_iter()
        .filter(|call| !call.param("Marker").is_empty());
    assert!(later_pages.count() >= 2, "{:?}", pages.hits());
    pages.lift();
}

async fn a_flood_of_edits_does_not_starve_another_namespace(stack: &Stack, busy: &str) {
    let (iam, quiet) = (stack.iam_proxy(), stack.namespace("quiet").await);
    stack.apply(role(&quiet, "api", "v1")).await.unwrap();
    converged(stack).await;

    let backlog = iam.silence();
    for n in 12..40 {
        stack
            .apply(role(busy, &format!("role-{n}"), "flood"))
            .await
            .unwrap();
    }
    stack.apply(role(&quiet, "api", "v2")).await.unwrap();
    iam.forget();
    backlog.lift();
    converged(stack).await;
    let mut served = iam.writes();
    served.retain(|call| call.action == "PutRolePolicy");
    let place = served
        .iter()
        .position(|call| call.param("RoleName") == role_name(&quiet, "api"));
    assert!(
        place.unwrap() < served.len() / 2,
        "served {place:?} of {}",
        served.len()
    );
}
