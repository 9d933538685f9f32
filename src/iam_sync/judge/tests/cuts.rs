//! What `narrow` leaves of a policy, and what an expiry does.

use serde_json::{Value, json};

use super::platform::*;
use crate::{
    iam_sync::{cut, inventory_judge::parse_iamrole},
    role::guardrail::CutError,
};

const OWN: &str = "arn:aws:s3:::shop/*";
const LAKE: &str = "arn:aws:s3:::lake/*";

#[test]
fn narrowing_keeps_what_was_fine_and_the_rest_of_what_is_allowed() {
    let via = json!({"StringLike": {"kms:ViaService": "*.amazonaws.com"}});
    let platform = Platform(vec![ceiling(json!([
        allow(["s3:Get*", "s3:List*"], ["arn:aws:s3:::shop", OWN]),
        allow(
            ["sqs:SendMessage", "sqs:Get*"],
            "arn:aws:sqs:{{region}}:{{account}}:{{namespace}}_*"
        ),
        when(allow("kms:Decrypt", "*"), via.clone()),
    ]))]);
    let fine =
        json!({"Sid": "Fine", "Effect": "Allow", "Action": ["s3:getobject"], "Resource": [OWN]});
    let narrowed = platform.narrowed(json!([
        fine,
        allow(["s3:ListBucket", "s3:GetObject"], ["arn:aws:s3:::lake", LAKE]),
        {"Sid": "Queues", "Effect": "Allow", "Action": "sqs:*", "Resource": "arn:aws:sqs:*:*:*_orders"},
        allow("kms:*", "*"),
        allow("s3:*Object", "arn:aws:s3:::*/logs/*"),
    ]));
    let queues = [
        format!("{QUEUES}:shop_orders"),
        format!("{QUEUES}:shop_*_orders"),
    ];
    let expected = json!([
        fine,
        {"Sid": "Queues", "Effect": "Allow", "Action": ["sqs:SendMessage", "sqs:Get*"], "Resource": queues},
        when(allow("kms:Decrypt", "*"), via),
        allow("s3:Get*Object", ["arn:aws:s3:::shop/logs/*", "arn:aws:s3:::shop/*/logs/*"]),
    ]);
    let normal = |list: Value| {
        list.as_array()
            .unwrap()
            .iter()
            .map(crate::role::document::normal_form)
            .collect::<Vec<_>>()
    };
    assert_eq!(normal(narrowed), normal(expected));
}

#[test]
fn narrowing_meets_a_deny_with_a_condition_where_it_can_and_repeats_it_elsewhere() {
    let region = |operator: &str| json!({operator: {"aws:RequestedRegion": "eu-west-1"}});
    let lock = Platform(vec![ceiling(json!([
        allow("*", "*"),
        when(deny("*", "*"), region("StringNotEquals"))
    ]))]);
    assert_eq!(
        lock.narrowed(allow("sqs:*", "*")),
        json!([when(allow("sqs:*", "*"), region("StringEquals"))])
    );

    let mut guardrail = ceiling(allow("*", "*"));
    guardrail["spec"]["forbidden"] = json!([{"actions": ["kms:ScheduleKeyDeletion"]}]);
    let narrowed = Platform(vec![guardrail]).narrowed(allow("kms:*", "*"));
    assert_eq!(
        narrowed,
        json!([allow("kms:*", "*"), deny("kms:ScheduleKeyDeletion", "*")])
    );
}

#[test]
fn narrowing_writes_out_what_a_role_cannot_hold_and_closes_escalation_paths() {
    let platform = Platform(vec![ceiling(json!([
        allow("*:Describe*", "*"),
        allow("s3:PutObject", "arn:*:s3:::shop/*")
    ]))]);
    let narrowed = platform.narrowed(allow(["ec2:*", "s3:Put*"], "*"));
    assert_eq!(
        narrowed,
        json!([allow("ec2:Describe*", "*"), allow("s3:PutObject", OWN)])
    );

    let narrowed = Platform(vec![ceiling(allow("*", "*"))]).narrowed(allow(
        ["iam:PassRole", "ecs:RunTask", "iam:CreateUser"],
        "*",
    ));
    let own = allow("iam:PassRole", format!("{ROLES}/k8s-lab.shop.*"));
    assert_eq!(narrowed, json!([allow("ecs:RunTask", "*"), own]));
}

fn expired(guardrail: Value, mut spec: Value) -> Platform {
    spec["expires"] = "2020-01-01".into();
    Platform(vec![guardrail, exemption("old", spec)])
}

#[test]
fn an_expiry_takes_what_the_exemption_alone_admitted_and_nothing_else() {
    let grants = json!({"grants": document(allow(["s3:Get*", "s3:List*"], ["arn:aws:s3:::lake", LAKE, OWN]))});
    let mut platform = expired(ceiling(allow("s3:GetObject", OWN)), grants);
    let (own, tightened) = (allow("s3:GetObject", OWN), allow("sqs:*", "*"));
    for (held, left) in [
        (json!([own, allow("s3:GetObject", LAKE)]), json!([own])),
        (
            json!([allow("s3:GetObject", [OWN, LAKE]), tightened]),
            json!([own, tightened]),
        ),
        (json!([allow("s3:Get*", OWN)]), json!([own])),
        (
            json!([allow(
                ["s3:ListBucket", "s3:GetObject"],
                ["arn:aws:s3:::lake", LAKE]
            )]),
            json!([]),
        ),
        (
            json!([allow(["s3:GetObject", "s3:PutObject"], LAKE)]),
            json!([allow("s3:PutObject", LAKE)]),
        ),
        (json!([tightened]), json!([tightened])),
    ] {
        assert_eq!(platform.revoked(held), Ok(left));
    }
    let open = allow("s3:GetObject", "arn:aws:s3:::lake/open/*");
    platform
        .0
        .push(exemption("new", json!({"grants": document(open.clone())})));
    assert_eq!(
        platform.revoked(allow("s3:GetObject", LAKE)),
        Ok(json!([open]))
    );
}

#[test]
fn an_expiry_that_cannot_be_worked_out_changes_nothing() {
    let grants = json!({"grants": document(allow("s3:*", "*"))});
    let platform = expired(ceiling(allow("s3:*", OWN)), grants.clone());
    let by_variable = allow("s3:GetObject", "arn:aws:s3:::${aws:username}/*");
    assert_eq!(platform.revoked(by_variable), Err(CutError::TooIntricate));
    let invalid = expired(own("IamGuardrail", "teams", json!({"ceiling": {}})), grants);
    assert_eq!(
        invalid.revoked(allow("s3:*", OWN)),
        Err(CutError::InvalidGuardrail("teams".into()))
    );
}

#[test]
fn an_expired_path_loses_one_step() {
    let platform = expired(
        ceiling(allow("*", "*")),
        json!({"escalationPaths": ["pass-a-role-to-ec2"]}),
    );
    let (launch, never_exempt) = (allow("ec2:RunInstances", "*"), allow("iam:CreateUser", "*"));
    let held = json!([
        allow("iam:PassRole", format!("{ROLES}/node")),
        launch,
        never_exempt
    ]);
    assert_eq!(platform.revoked(held), Ok(json!([launch, never_exempt])));
}

#[test]
fn expired_trust_leaves_by_principal_and_by_subject() {
    let mut guardrail = ceiling(allow("s3:*", "*"));
    let repositories = |subject| json!([{"provider": "ci.example.com", "subjects": [subject]}]);
    guardrail["spec"]["trust"] =
        json!({"services": ["lambda.amazonaws.com"], "federated": repositories("repo:shop:*")});
    let trust = json!({"services": ["glue.amazonaws.com"], "principals": ["444455556666"], "federated": repositories("repo:*")});
    let platform = expired(guardrail, json!({"trust": trust}));
    let trusting =
        |principal| json!({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": principal});
    let services = |names: &[&str]| {
        trusting(
            json!({"Service": Vec::from_iter(names.iter().map(|it| format!("{it}.amazonaws.com")))}),
        )
    };
    let ci = |operator: &str, subjects: Value| {
        when(
            trusting(json!({"Federated": ["ci.example.com"]})),
            json!({operator: {"ci.example.com:sub": subjects}}),
        )
    };
    for (held, left) in [
        (
            services(&["lambda", "glue", "ec2"]),
            json!([services(&["lambda", "ec2"])]),
        ),
        (trusting(json!({"AWS": "444455556666"})), json!([])),
        (
            ci("StringEquals", json!(["repo:shop:main", "repo:lake:main"])),
            json!([ci("StringEquals", json!("repo:shop:main"))]),
        ),
        (
            ci("StringLike", json!("repo:*")),
            json!([ci("StringLike", json!("repo:shop:*"))]),
        ),
        (ci("StringLike", json!("repo:lake:*")), json!([])),
    ] {
        assert_eq!(platform.revoked_trust(held), Ok(left));
    }
}

#[test]
fn expired_trusts_that_share_a_statement_leave_together() {
    let trust = |subject| json!({"trust": {"federated": [{"provider": "ci.example.com", "subjects": [subject]}]}});
    let mut platform = expired(ceiling(allow("s3:*", "*")), trust("repo:a:*"));
    let mut second = trust("repo:b:*");
    second["expires"] = "2020-01-01".into();
    platform.0.push(exemption("older", second));
    let held = json!({
        "Effect": "Allow", "Action": "sts:AssumeRoleWithWebIdentity", "Principal": {"Federated": "ci.example.com"},
        "Condition": {"StringEquals": {"ci.example.com:sub": ["repo:a:main", "repo:b:main"]}},
    });
    assert_eq!(platform.revoked_trust(held), Ok(json!([])));
}

#[test]
fn the_role_that_an_expired_exemption_names_loses_its_step_though_it_is_the_older() {
    let spec = json!({"roles": ["api"], "escalationPaths": ["pass-a-role-to-ec2"]});
    let mut platform = expired(ceiling(allow("*", "*")), spec);
    let in_iam = |name, statement, created: &str| {
        let mut object = iamrole(name, statement);
        object["metadata"]["creationTimestamp"] = created.into();
        object["status"] = json!({"state": "Ready", "roleID": name});
        object
    };
    let passing = allow("iam:PassRole", format!("{ROLES}/admin"));
    let api = in_iam("api", passing.clone(), "2019-01-01T00:00:00Z");
    let running = allow("ec2:RunInstances", "*");
    (platform.0).push(in_iam("newer", running, "2019-02-01T00:00:00Z"));
    assert_eq!(platform.refusals_of(&api).len(), 1);
    let (role, held) = (parse_iamrole(&api).unwrap(), document(passing));
    let left = platform.with(&api, |judge| {
        judge.ask(&role, |it| cut::revoke_policy(it, &judge.rules, &held))
    });
    assert_eq!(left.unwrap()["Statement"], json!([]));
}

#[test]
fn an_exemption_takes_from_a_role_only_once_and_a_changed_label_leaves_a_doubt() {
    let grants =
        json!({"grants": document(allow("s3:GetObject", "arn:aws:s3:::{{labels.team}}/*"))});
    let mut platform = expired(ceiling(allow("s3:GetObject", OWN)), grants);
    platform.0[1]["metadata"]["uid"] = "u".into();
    platform.0[1]["metadata"]["generation"] = 2.into();
    let held = document(allow("s3:GetObject", LAKE));
    for (team, settled, is_cut, has_doubt) in [
        ("lake", "u/1", true, false),
        ("lake", "u/2", false, false),
        ("pond", "u/1", false, true),
        ("pond", "u/2", false, false),
    ] {
        let mut object = iamrole("api", allow("s3:GetObject", LAKE));
        object["status"] = json!({"settledExemptions": [settled]});
        let role = parse_iamrole(&object).unwrap();
        platform.0.push(shop(json!({"team": team}), json!({})));
        let outcome = platform.with(&object, |judge| {
            judge.ask(&role, |subject| {
                let left = cut::revoke_policy(subject, &judge.rules, &held).unwrap();
                let doubt = cut::doubt(subject, &judge.rules, &left);
                (left["Statement"] == json!([]), doubt.is_some())
            })
        });
        assert_eq!(outcome, (is_cut, has_doubt), "{team} {settled}");
    }
}

#[test]
fn a_pattern_in_a_value_that_forbids_refuses_and_a_deny_among_grants_is_named() {
    let mut guardrail = ceiling(allow("s3:*", "*"));
    guardrail["spec"]["forbidden"] =
        json!([{"actions": ["s3:*"], "resources": ["{{annotations.b}}"]}]);
    let namespace = shop(json!({}), json!({"b": "arn:aws:s3:::lake/*"}));
    Platform(vec![guardrail, namespace]).refuses(
        allow("s3:GetObject", "arn:aws:s3:::lake/a"),
        "holds a wildcard",
    );

    let grants = json!({"grants": document(json!([allow("s3:*", "*"), deny("s3:*", LAKE)]))});
    let platform = Platform(vec![
        ceiling(allow("sqs:*", "*")),
        exemption("wide", grants),
    ]);
    platform.refuses(
        allow("s3:GetObject", "arn:aws:s3:::la*"),
        "its exemption's spec.grants.Statement[1] denies",
    );
}
