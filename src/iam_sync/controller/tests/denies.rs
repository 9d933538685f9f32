//! The order in which attached Denies are written and taken away.

use serde_json::Value;

use super::*;
use crate::iam_sync::controller::plan::{DENIES_POLICY, inline_policy};

fn deny(action: &str) -> Value {
    json!({"Effect": "Deny", "Action": action, "Resource": "*"})
}

/// Syncs the role, and gives for each write of an inline policy the actions that it then has.
fn sync(held: &mut Option<Observed>, granted: &str, denied: &[&str]) -> Vec<String> {
    let mut wanted = desired(&role("shop", "api"), &settings(&[]));
    wanted.policy["Statement"][0]["Action"] = granted.into();
    wanted.attached_denies = denied.iter().map(|action| deny(action)).collect();
    let mut writes = Vec::new();
    for change in plan(&wanted, held.as_ref()).unwrap().writes() {
        apply(held, change);
        if let Some(name) = inline_policy(change) {
            let document = held.as_ref().unwrap().grants.inline.get(name);
            let statements = document
                .into_iter()
                .flat_map(crate::role::document::statements);
            let actions: Vec<_> = statements
                .map(|it| it["Action"].as_str().unwrap())
                .collect();
            let effect = if name == DENIES_POLICY {
                "deny"
            } else {
                "allow"
            };
            writes.push(format!("{effect} {}", actions.join(" ")));
        }
    }
    writes
}

#[test]
fn a_deny_is_there_before_a_grant_that_needs_it_and_until_that_has_gone() {
    let mut held = None;
    assert_eq!(
        sync(&mut held, "s3:*", &["a:A"]),
        ["deny a:A", "allow s3:*"]
    );
    assert_eq!(sync(&mut held, "s3:*", &["a:A"]), [""; 0]);
    assert_eq!(
        sync(&mut held, "sqs:*", &["b:B"]),
        ["deny a:A b:B", "allow sqs:*", "deny b:B"]
    );
    assert_eq!(sync(&mut held, "sqs:*", &["c:C"]), ["deny c:C"]);
    // A narrower policy may be what makes room for the Deny.
    assert_eq!(
        sync(&mut held, "sqs:Get*", &["c:C", "d:D"]),
        ["allow sqs:Get*", "deny c:C d:D"]
    );
    assert_eq!(sync(&mut held, "s3:*", &[]), ["allow s3:*", "deny "]);
    assert!(!held.unwrap().grants.inline.contains_key(DENIES_POLICY));
}

#[test]
fn a_role_without_denies_is_hashed_as_if_they_did_not_exist() {
    let wanted = desired(&role("shop", "api"), &settings(&[]));
    assert!(!json!(wanted).to_string().contains("denies"));
}

#[test]
fn a_role_that_is_held_back_is_recorded_with_the_denies_that_it_still_has() {
    let passing =
        json!({"Statement": {"Effect": "Allow", "Action": "iam:PassRole", "Resource": "*"}});
    let (mut held, no_denies_wanted) = (Grants::default(), Default::default());
    let record =
        |held: &Grants| escalation::held_actions(&passing, held, &no_denies_wanted).unwrap();
    assert_eq!(record(&held), ["iam:PassRole"]);
    held.inline
        .insert(DENIES_POLICY.into(), json!({"Statement": deny("iam:*")}));
    assert_eq!(record(&held), [""; 0]);
}
