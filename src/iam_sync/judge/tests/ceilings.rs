//! What a ceiling sets aside, its templates, and how its refusals read.

use serde_json::{Value, json};

use super::platform::*;
use crate::model::Rule;

const BUCKET: &str = "arn:aws:s3:::acme.shop";
const OBJECTS: &str = "arn:aws:s3:::acme.shop/*";
const TABLE: &str = "arn:aws:dynamodb:eu-west-1:555566667777:table/shop";

fn apart() -> Platform {
    Platform(vec![ceiling(json!([
        allow("s3:ListBucket", BUCKET),
        allow(
            ["s3:GetObject", "s3:PutObject*"],
            [OBJECTS, "arn:aws:s3:::shop-*/*"]
        ),
        allow("sqs:*", "arn:aws:sqs:*:*:{{namespace}}_*"),
        allow("dynamodb:GetItem", TABLE),
        allow(
            "dynamodb:Query",
            [TABLE.to_owned(), format!("{TABLE}/index/*")]
        ),
        allow("logs:PutLogEvents", "arn:aws:logs:*:*:log-group:shop:*"),
    ]))])
}

#[test]
fn a_request_on_another_type_of_resource_is_set_aside() {
    let (platform, queue) = (apart(), format!("{QUEUES}:shop_orders"));
    platform.admits(allow(["s3:ListBucket", "s3:GetObject"], [BUCKET, OBJECTS]));
    platform.admits(allow(
        ["S3:getobject", "sqs:SendMessage"],
        [OBJECTS, &queue],
    ));
    platform.admits(allow(
        ["s3:GetObject", "sqs:SendMessage"],
        [OBJECTS, "arn:aws:sqs:*:*:shop_*"],
    ));
    platform.admits(allow("s3:GetObject", "arn:aws:s3:::shop-*"));
    platform.admits(allow(
        ["dynamodb:GetItem", "dynamodb:Query"],
        [TABLE.to_owned(), format!("{TABLE}/index/*")],
    ));
    platform.admits(allow("sts:GetCallerIdentity", "*"));

    let no_deleting = json!([allow("s3:*", "*"), deny("s3:DeleteBucket", "*")]);
    Platform(vec![ceiling(no_deleting.clone())]).admits(allow("s3:*", OBJECTS));
    Platform(vec![ceiling(no_deleting)])
        .refuses(allow("s3:*", "arn:aws:s3:::acme*"), "s3:DeleteBucket");
}

#[test]
fn nothing_else_is_set_aside() {
    let platform = apart();
    for (action, resource) in [
        // A wildcard in a bucket's name runs on into keys.
        ("s3:GetObject", "arn:aws:s3:::acme.shop*"),
        ("s3:GetObject", "arn:aws:s3:::pay?oll"),
        ("s3:ListBucket", "arn:aws:s3:::payroll"),
        ("s3:GetObject", "*"),
        (
            "s3:GetObject",
            "arn:aws:s3:eu-west-1:555566667777:accesspoint/a/object/*",
        ),
        (
            "s3:GetObject",
            "arn:aws:s3:eu-west-1:555566667777:accesspoint/a*",
        ),
        (
            "s3:GetObject",
            "arn:aws:dynamodb:eu-west-1:555566667777:no-such-type/a",
        ),
        ("s3:GetObject", "arn:aws:no-such-service:::a"),
        // Actions that are yet to come, that are unknown, and that take no resource.
        ("s3:PutObject*", BUCKET),
        ("s3:GetObjectLater", BUCKET),
        ("s3:ListAllMyBuckets", OBJECTS),
        (
            "logs:CreateLogGroup",
            "arn:aws:logs:eu-west-1:555566667777:log-group:a:log-stream:",
        ),
        (
            "logs:PutLogEvents",
            "arn:aws:logs:eu-west-1:555566667777:log-group:a:*",
        ),
    ] {
        platform.refuses(allow(action, resource), "does not allow");
    }
    let rule = json!({"forbidden": [{"actions": ["s3:GetObject"]}], "applyDefaults": false});
    let platform = Platform(vec![
        ceiling(allow("*", "*")),
        own("IamGuardrail", "ban", rule),
    ]);
    platform.refuses(allow("s3:GetObject", BUCKET), "forbids");
    platform.refuses(allow("iam:PutRolePolicy", BUCKET), "write-an-inline-policy");
}

#[test]
fn a_role_may_copy_conditions_whose_meaning_aws_does_not_document() {
    let tagged = when(
        allow(
            "s3:GetObject",
            "arn:aws:s3:::acme/${aws:PrincipalTag/team}/*",
        ),
        json!({"StringNotEquals": {"aws:PrincipalTag/team": ""}}),
    );
    let platform = Platform(vec![ceiling(tagged.clone())]);
    platform.admits(tagged.clone());
    let bare = allow("s3:GetObject", tagged["Resource"].clone());
    platform.refuses(json!([tagged, bare]), "Statement[1]");
    let denying = json!([tagged, deny("s3:*", "arn:aws:s3:::acme/hr/*")]);
    Platform(vec![ceiling(denying)]).refuses(tagged, "denies that");
}

#[test]
fn one_cause_makes_one_sentence_that_says_what_to_write() {
    let actions = ["sqs:SendMessage", "sqs:ReceiveMessage", "sqs:Get*"];
    let refusals = apart().refuses(allow(actions, format!("{QUEUES}:orders")), "");
    let expected = format!(
        "spec.PolicyDocument.Statement[0].Action[0]: \"sqs:SendMessage\" allows sqs:SendMessage on \
         {QUEUES}:orders, which guardrail \"teams\" does not allow, and the same goes for \
         \"sqs:ReceiveMessage\", \"sqs:Get*\"; it allows sqs:SendMessage on \
         \"arn:aws:sqs:*:*:shop_*\", so write that instead"
    );
    assert_eq!(refusals, [expected]);

    let via = json!({"StringLike": {"kms:ViaService": "*.{{region}}.amazonaws.com"}});
    let platform = Platform(vec![ceiling(when(allow("kms:Decrypt", "*"), via))]);
    let condition =
        r#"with the condition {"StringLike":{"kms:ViaService":"*.eu-west-1.amazonaws.com"}}"#;
    platform.refuses(allow("kms:Decrypt", "*"), condition);

    let elsewhere = json!({"StringNotEquals": {"aws:RequestedRegion": ["eu-west-1"]}});
    let platform = Platform(vec![ceiling(json!([
        allow("*", "*"),
        when(deny("*", "*"), elsewhere)
    ]))]);
    let advice = r#"add the condition {"StringEquals":{"aws:RequestedRegion":"eu-west-1"}}"#;
    assert_eq!(platform.refuses(allow(actions, "*"), advice).len(), 1);
}

#[test]
fn an_example_is_a_real_request_in_this_account_and_region() {
    let platform = apart();
    platform.refuses(
        allow("kms:Decrypt", "*"),
        "on arn:aws:kms:eu-west-1:555566667777:key/example,",
    );
    platform.refuses(
        allow("sqs:*", "*"),
        &format!("sqs:DeleteQueue on {QUEUES}:example,"),
    );
    platform.refuses(
        allow("sns:Publish", "arn:aws:sns:us-*:*:a"),
        "on arn:aws:sns:us-east-1:555566667777:a,",
    );
    let platform = Platform(vec![ceiling(allow("s3:AbortMultipartUpload", "*"))]);
    let future = platform.refuses(
        allow("s3:Abort*", OBJECTS),
        "allows actions that AWS may add",
    );
    assert!(
        future[0].contains("write \"s3:AbortMultipartUpload\" on \"*\""),
        "{future:?}"
    );
}

fn with_values(spec: Value, labels: Value, annotations: Value) -> Platform {
    Platform(vec![
        own("IamGuardrail", "teams", spec),
        shop(labels, annotations),
    ])
}

#[test]
fn a_namespaces_values_are_literal_text_and_an_annotation_is_a_list() {
    let resources = [
        "arn:aws:s3:::{{labels.team}}/*",
        "arn:aws:s3:::{{annotations.a.io/buckets}}/*",
        "{{annotations.arns}}",
    ];
    let spec = json!({"ceiling": document(allow("s3:*", resources))});
    let annotations = json!({"a.io/buckets": "one, two,,p*,${aws:username},{{namespace}}", "arns": "arn:aws:s3:::whole/key,arn:aws:s3"});
    let platform = with_values(spec, json!({"team": "blue"}), annotations);
    for name in ["blue/*", "one/*", "two/a", "p${*}/a", "whole/key"] {
        platform.admits(allow("s3:GetObject", format!("arn:aws:s3:::{name}")));
    }
    for name in [
        "payroll/a",
        "/a",
        "shop/a",
        "${aws:username}/a",
        "one, two/a",
        "whole/*",
    ] {
        platform.refuses(
            allow("s3:GetObject", format!("arn:aws:s3:::{name}")),
            "does not allow",
        );
    }
}

#[test]
fn with_no_value_an_allow_matches_nothing_and_any_other_entry_refuses() {
    let team = "arn:aws:s3:::{{labels.team}}*";
    let tagged = |operator: &str| {
        when(
            allow("s3:*", "*"),
            json!({operator: {"aws:ResourceTag/team": "{{labels.team}}"}}),
        )
    };
    let in_key = when(
        allow("s3:*", "*"),
        json!({"Null": {"aws:ResourceTag/{{labels.team}}": "true"}}),
    );
    let (queue, object) = (
        allow("sqs:SendMessage", "*"),
        allow("s3:GetObject", OBJECTS),
    );
    for labels in [json!({}), json!({"team": ""})] {
        let platform = |statement: &Value| {
            let spec = json!({"ceiling": document(json!([queue, statement]))});
            with_values(spec, labels.clone(), json!({}))
        };
        for allowing in [
            allow("s3:*", team),
            tagged("StringLike"),
            tagged("StringLikeIfExists"),
            in_key.clone(),
        ] {
            platform(&allowing).admits(queue.clone());
            platform(&allowing).refuses(object.clone(), "label \"team\" is missing or empty");
        }
        let all_but = json!({"Effect": "Allow", "Action": "s3:*", "NotResource": team});
        for limiting in [deny("s3:*", team), all_but, tagged("StringNotEquals")] {
            platform(&limiting).refuses(queue.clone(), "needs {{labels.team}}");
        }
        for (field, value) in [
            (
                "forbidden",
                json!([{"actions": ["s3:*"], "resources": [team]}]),
            ),
            ("attachedDenies", json!([deny("s3:*", team)])),
        ] {
            let spec = json!({"ceiling": document(queue.clone()), field: value});
            with_values(spec, labels.clone(), json!({}))
                .refuses(queue.clone(), "needs {{labels.team}}");
        }
    }
}

fn trusting(principal: Value) -> Value {
    let mut role = iamrole("api", allow("s3:GetObject", OBJECTS));
    role["spec"]["AssumeRolePolicyDocument"] =
        document(json!({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": principal}));
    role
}

#[test]
fn trust_takes_a_namespaces_values_and_a_session_of_a_listed_role() {
    let principals = [
        format!("{ROLES}/ci-*"),
        format!("{ROLES}/{{{{labels.none}}}}*"),
        "{{annotations.ci}}".into(),
    ];
    let spec =
        json!({"ceiling": document(allow("s3:*", "*")), "trust": {"principals": principals}});
    let platform = with_values(
        spec,
        json!({}),
        json!({"ci": format!("{ROLES}/a,{ROLES}/b")}),
    );
    let passes = |arn: String| {
        platform
            .refusals_of(&trusting(json!({"AWS": arn})))
            .is_empty()
    };
    let session = |account, role| format!("arn:aws:sts::{account}:assumed-role/{role}/ci-x");
    assert!(passes(format!("{ROLES}/b")) && passes(session("555566667777", "ci-deploy")));
    assert!(!passes(format!("{ROLES}/c")) && !passes(session("555566667777", "admin")));
    assert!(!passes(session("111122223333", "ci-deploy")));
}

#[test]
fn without_defaults_a_guardrail_has_only_the_rules_that_it_writes() {
    let lenient = json!({"ceiling": document(allow("*", "*")), "allowEscalation": true, "tagKeys": ["team"],
        "allowRetainAndPause": true, "trust": {"services": ["lambda.amazonaws.com"]}});
    let mut role = trusting(json!({"Service": "lambda.amazonaws.com"}));
    role["spec"]["PolicyDocument"] = document(allow("iam:CreateUser", "*"));
    role["metadata"]["annotations"] =
        json!({"iammanager.keikoproj.io/tags": "team=a", "portreeve.dev/paused": "true"});
    let broken = |second: Value| {
        let platform = Platform(vec![
            own("IamGuardrail", "teams", lenient.clone()),
            own("IamGuardrail", "second", second),
        ]);
        let findings = platform
            .findings(&role)
            .into_iter()
            .filter(|it| it.refuses());
        findings.map(|it| it.rule).collect::<Vec<_>>()
    };
    assert_eq!(broken(json!({})).len(), 4);
    assert_eq!(broken(json!({"applyDefaults": false})), []);
    for (field, value, rule) in [
        ("allowEscalation", json!(false), Rule::IamEscalation),
        ("trust", json!({}), Rule::IamTrust),
        ("tagKeys", json!([]), Rule::IamTags),
        ("allowRetainAndPause", json!(false), Rule::IamRetainOrPause),
    ] {
        assert_eq!(
            broken(json!({"applyDefaults": false, field: value})),
            [rule]
        );
    }
    let alone = json!({"applyDefaults": false, "ceiling": document(allow("*", "*"))});
    Platform(vec![own("IamGuardrail", "teams", alone)]).refuses(allow("s3:*", "*"), "is not open");
}

#[test]
fn attached_denies_count_as_part_of_the_role_if_they_are_written() {
    let lock = when(
        deny("*", "*"),
        json!({"StringNotEquals": {"aws:RequestedRegion": "{{region}}"}}),
    );
    let platform = |enforcement| {
        let spec = json!({"applyDefaults": false, "enforcement": enforcement, "attachedDenies": [lock, deny("iam:*", "*")]});
        Platform(vec![
            ceiling(json!([allow("*", "*"), lock])),
            own("IamGuardrail", "lock", spec),
        ])
    };
    platform("Deny").admits(allow(["sqs:*", "iam:*"], "*"));
    platform("Warn").refuses(allow("sqs:*", "*"), "denies that");
    let buckets: Vec<_> = (0..400)
        .map(|n| format!("arn:aws:s3:::bucket{n:03}"))
        .collect();
    platform("Deny").refuses(allow("s3:ListBucket", buckets), "attachedDenies have");

    for (statement, problem) in [
        (
            allow("s3:*", "*"),
            "spec.attachedDenies[0]: must be a statement whose Effect",
        ),
        (
            deny("*:Delete*", "*"),
            "spec.attachedDenies[0].Action: \"*:Delete*\" is not an action",
        ),
        (
            when(deny("s3:*", "*"), json!({"StringEquals": {}})),
            "lists no keys",
        ),
    ] {
        let spec = json!({"ceiling": document(allow("*", "*")), "attachedDenies": [statement]});
        Platform(vec![own("IamGuardrail", "teams", spec)]).refuses(allow("s3:*", "*"), problem);
    }
}

#[test]
fn a_large_role_of_mixed_statements_stays_within_the_budget() {
    let arn =
        |service: &str, name: &str| format!("arn:aws:{service}:eu-west-1:555566667777:{name}");
    let kinds = |n: usize| {
        [
            ("ec2:StartInstances", arn("ec2", &format!("instance/i-{n}"))),
            ("ec2:DeleteVolume", arn("ec2", &format!("volume/vol-{n}*"))),
            (
                "dynamodb:GetItem",
                arn("dynamodb", &format!("table/shop{n}")),
            ),
            (
                "kinesis:PutRecord",
                arn("kinesis", &format!("stream/shop{n}*")),
            ),
            ("sns:Publish", arn("sns", &format!("shop{n}_*"))),
        ]
    };
    let apart = (0..20)
        .flat_map(kinds)
        .map(|(action, resource)| allow(action, resource));
    let mixed = (0..20).map(|n| {
        let (actions, resources): (Vec<_>, Vec<_>) = kinds(n).into_iter().unzip();
        allow(actions, resources)
    });
    Platform(vec![ceiling(apart.collect())]).admits(mixed.collect());
}
