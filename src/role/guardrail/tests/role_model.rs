//! Roles with several policies, a boundary, or parts that are not known.

use serde_json::{Value, json};

use super::{SHOP, allow, document, guardrail, judge_role, only, policy_at, role_with, unknown};
use crate::{
    model::{Effect, Finding, Rule},
    policy::{Kind, Policy},
    role::{Part, Role},
};

const OWN: &str = "arn:aws:s3:::shop/*";

fn identity(path: &'static str, statements: Value) -> Part<Policy> {
    policy_at(path, statements, Kind::Identity)
}

fn deny(action: &str) -> Value {
    json!({"Effect": "Deny", "Action": action, "Resource": "*"})
}

fn role(policies: Vec<Part<Policy>>, boundary: Option<Part<Policy>>) -> Role {
    Role {
        policies,
        boundary,
        ..role_with(unknown("unused"))
    }
}

/// Under a guardrail that allows S3 in the namespace's own bucket, except for deleting.
fn judge(role: &Role) -> Vec<Finding> {
    let spec = json!({
        "ceiling": document(allow("s3:*", "arn:aws:s3:::{{namespace}}/*")),
        "forbidden": [{"actions": ["s3:DeleteObject"]}],
    });
    judge_role(&guardrail(spec), role, &SHOP)
}

fn rules_and_paths(role: &Role) -> Vec<String> {
    judge(role)
        .iter()
        .map(|it| format!("{} {}", it.id(), it.path))
        .collect()
}

#[test]
fn a_finding_points_into_the_policy_at_fault() {
    let policies = vec![
        identity("read", json!([allow(["s3:GetObject"], OWN)])),
        identity("queue", json!([allow(["sqs:SendMessage"], "*")])),
        identity(
            "write",
            json!([allow(["s3:PutObject", "s3:DeleteObject"], OWN)]),
        ),
    ];
    assert_eq!(
        rules_and_paths(&role(policies, None)),
        [
            "iam-forbidden write.Statement[0].Action[1]",
            "iam-ceiling queue.Statement[0].Action[0]"
        ]
    );
}

#[test]
fn a_deny_in_one_policy_binds_the_others() {
    let wide = identity("wide", allow("s3:*Object", OWN));
    let guard = identity("guard", deny("s3:Delete*"));
    only(judge(&role(vec![wide.clone()], None)), "forbids");
    assert_eq!(judge(&role(vec![wide.clone(), guard.clone()], None)), []);
    assert_eq!(judge(&role(vec![guard, wide], None)), []);
}

#[test]
fn a_boundary_narrows_the_policies() {
    let bounded = |boundary| {
        let admin = identity("admin", json!([allow(["*"], "*")]));
        role(vec![admin], Some(identity("boundary", boundary)))
    };
    assert_eq!(judge(&bounded(allow("s3:GetObject", OWN))), []);
    assert_eq!(
        judge(&bounded(json!([
            allow("s3:*", OWN),
            deny("s3:DeleteObject")
        ]))),
        []
    );
    assert_eq!(
        rules_and_paths(&bounded(allow("s3:GetObject", "*"))),
        ["iam-ceiling admin.Statement[0].Action[0]"]
    );
}

#[test]
fn a_boundary_grants_nothing() {
    let boundary = || Some(identity("boundary", allow("*", "*")));
    let read = identity("read", allow("s3:GetObject", OWN));
    assert_eq!(judge(&role(vec![read], boundary())), []);
    assert_eq!(judge(&role(Vec::new(), boundary())), []);
}

#[test]
fn each_unknown_part_is_refused_at_its_path() {
    let read = identity("read", allow("s3:GetObject", OWN));
    let role = Role {
        trust: Some(unknown("trust")),
        tag_keys: Some(unknown("tags")),
        ..role(vec![read, unknown("managed")], Some(unknown("boundary")))
    };
    assert_eq!(
        rules_and_paths(&role),
        ["managed", "boundary", "trust", "tags"].map(|path| format!("iam-undecided {path}"))
    );
    assert!(judge(&role).iter().all(Finding::refuses));
}

#[test]
fn an_unknown_boundary_excuses_no_breach() {
    let queue = identity("queue", json!([allow(["sqs:SendMessage"], "*")]));
    assert_eq!(
        rules_and_paths(&role(vec![queue], Some(unknown("boundary")))),
        [
            "iam-undecided boundary",
            "iam-ceiling queue.Statement[0].Action[0]"
        ]
    );
}

#[test]
fn an_unknown_part_follows_the_guardrails_mode() {
    let warns = guardrail(json!({"enforcement": "Warn"}));
    let finding = only(
        judge_role(&warns, &role_with(unknown("managed")), &SHOP),
        "managed: is not known",
    );
    assert_eq!(
        (finding.rule, finding.effect),
        (Rule::IamUndecided, Effect::Warn)
    );
}
