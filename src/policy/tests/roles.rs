//! The widest reading of a role, and its grants.

use serde_json::{Value, json};

use super::{allow, deny, document, parsed, when};
use crate::{
    model::Budget,
    policy::{Answer, EffectivePolicy, NothingKnown, Policy, Question, Wanted},
};

fn policy(statements: Value) -> Policy {
    parsed(&document(statements))
}

#[test]
fn what_holds_only_by_an_undocumented_reading_is_a_breach() {
    let get = |condition| when(allow("s3:GetObject", "*"), condition);
    let unless = |condition| json!([allow("s3:GetObject", "*"), when(deny("*", "*"), condition)]);
    let same = |statements: Value| (statements.clone(), statements);
    let home = "arn:aws:s3:::${aws:username}/*";
    let nothing = allow("sqs:*", "*");
    let cases = [
        (
            same(
                json!([allow("s3:*", "*"), {"Effect": "Deny", "Action": "*", "NotResource": home}]),
            ),
            "may void",
        ),
        (
            same(json!([
                allow("s3:*", "*"),
                deny("*", [home, "arn:aws:s3:::b"])
            ])),
            "may void",
        ),
        (
            same(allow("s3:*", "arn:aws:s3:::${aws:username, '*'}/a")),
            "default",
        ),
        (same(get(json!({"Bool": {"k:b": "${k:v}"}}))), "under Bool"),
        (
            same(get(json!({"StringEquals": {"aws:TagKeys": "a"}}))),
            "on a set",
        ),
        (
            same(get(
                json!({"ForAnyValue:StringEqualsIfExists": {"k:s": "a"}}),
            )),
            "IfExists",
        ),
        (
            same(unless(json!({"StringEquals": {"k:s": ""}}))),
            "empty string",
        ),
        (
            same(unless(json!({"ArnLike": {"k:a": "arn:aws:s3"}}))),
            "six fields",
        ),
        // With the set {a, b}, both conditions hold.
        (
            (
                get(json!({"StringEquals": {"k:s": "a"}, "StringLike": {"k:s": "b"}})),
                nothing,
            ),
            "type is not known",
        ),
    ];
    for ((role, ceiling), why) in cases {
        let (role, ceiling) = (policy(role), policy(ceiling));
        assert_eq!(
            Question::Within.ask(&role, &ceiling, &Budget::default()),
            Answer::Holds,
            "{why}"
        );
        let breaches = Question::Within.breaches(&role, &ceiling, 9, &Budget::default());
        assert!(
            breaches[0].doubt.as_ref().unwrap().1.contains(why),
            "{why}: {:?}",
            breaches[0].doubt
        );
    }
}

#[test]
fn ordinary_conditions_and_denies_still_count() {
    let team = "arn:aws:s3:::${aws:PrincipalTag/team}/*";
    let role = policy(json!([
        when(
            allow("s3:GetObject", team),
            json!({"StringEquals": {"aws:PrincipalTag/team": "shop"}})
        ),
        when(
            allow("s3:ListBucket", "*"),
            json!({"StringLike": {"s3:prefix": ["", "a/*"]}, "Bool": {"k:b": true}})
        ),
        allow("sqs:*", "*"),
        when(
            deny("sqs:*", "*"),
            json!({"NotIpAddress": {"aws:SourceIp": "10.0.0.0/16"}})
        ),
    ]));
    let ceiling = policy(json!([
        allow("s3:Get*", "arn:aws:s3:::shop/*"),
        when(
            allow("s3:List*", "*"),
            json!({"StringLike": {"s3:prefix": ["", "a*"]}})
        ),
        when(
            allow("sqs:*", "*"),
            json!({"IpAddress": {"aws:SourceIp": "10.0.0.0/8"}})
        ),
    ]));
    let breaches = Question::Within.breaches(&role, &ceiling, 9, &Budget::default());
    assert!(breaches.is_empty(), "{breaches:#?}");
}

#[test]
fn a_grant_is_found_through_wildcards_and_after_denies() {
    let role = policy(json!([
        allow("sqs:*", "*"),
        allow(["s3:List*", "s3:*Object"], "arn:aws:s3:::pay*"),
        when(
            allow("*", "arn:aws:s3:::payroll/x"),
            json!({"Bool": {"aws:SecureTransport": true}})
        ),
        deny("s3:Delete*", "*"),
    ]));
    let role = EffectivePolicy::new([Some(&role)], []);
    let found = |action, resource: Option<&str>| {
        let wanted = Wanted::new(action, resource.unwrap_or("*"));
        let grants = role.grants(&wanted, &NothingKnown).into_iter();
        grants
            .map(|grant| (grant.path.to_string(), grant.conditional))
            .collect::<Vec<_>>()
    };
    let both = [
        ("Statement[1].Action[1]".into(), false),
        ("Statement[2].Action".into(), true),
    ];
    assert_eq!(found("S3:GetObject", Some("arn:aws:s3:::payroll/*")), both);
    assert_eq!(found("s3:GetObject", Some("arn:aws:s3:::other")), []);
    assert_eq!(found("s3:DeleteObject", None), []);
}
