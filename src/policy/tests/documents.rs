//! What the parser and the lint say about documents.

use serde_json::{Value, json};

use super::{allow, deny, document, when};
use crate::{
    model::{FieldPath, Finding},
    policy::{Kind, Policy, catalogue, lint},
};

pub fn findings(document: &Value, kind: Kind) -> Vec<Finding> {
    let at = FieldPath::default();
    Policy::parse(document, kind, &at).map_or_else(|all| all, |policy| lint(document, &policy, &at))
}

/// Asserts that the statement has one finding, and returns whether that refuses.
#[track_caller]
fn finds(statement: Value, kind: Kind, expected: &str) -> bool {
    let findings = findings(&document(json!([statement])), kind);
    let [finding] = findings.as_slice() else {
        panic!("expected only {expected:?}, got {findings:#?}");
    };
    assert!(
        finding
            .to_string()
            .starts_with(&format!("Statement[0]{expected}")),
        "{finding}"
    );
    finding.refuses()
}

fn trusting(principal: Value) -> Value {
    json!({"Effect": "Allow", "Action": "sts:AssumeRole*", "Principal": principal})
}

#[test]
fn every_problem_is_reported_at_once_with_its_path() {
    let statements = json!([
        {"Effect": "allow", "Action": ["s3:*", 7], "Resources": "*"},
        {"Effect": "Deny", "Action": "*", "NotAction": "*", "Resource": []},
    ]);
    let findings = findings(
        &json!({"Version": "2012", "Statement": statements}),
        Kind::Identity,
    );
    let expected = [
        "Version: unknown version; write \"2012-10-17\"",
        "Statement[0].Resources: unknown element; did you mean \"Resource\"?",
        "Statement[0].Effect: must be \"Allow\" or \"Deny\"",
        "Statement[0].Action[1]: must be a string; put it in quotes",
        "Statement[0]: needs Resource or NotResource",
        "Statement[1]: has both Action and NotAction; keep one",
        "Statement[1].Resource: is an empty list; give at least one entry",
    ];
    assert_eq!(
        findings.iter().map(Finding::to_string).collect::<Vec<_>>(),
        expected
    );
}

#[test]
fn a_condition_that_cannot_be_read_is_never_skipped() {
    let cases = [
        (
            "StringEqual",
            json!("a"),
            ".StringEqual: unknown condition operator; did you mean \"StringEquals\"?",
        ),
        (
            "ForAll:StringLike",
            json!("a"),
            "[\"ForAll:StringLike\"]: unknown set operator",
        ),
        (
            "NullIfExists",
            json!(true),
            ".NullIfExists: \"Null\" takes neither",
        ),
        (
            "Bool",
            json!("yes"),
            ".Bool.k: \"yes\" is neither true nor false",
        ),
        (
            "NumericEquals",
            json!([1, "1e3"]),
            ".NumericEquals.k[1]: \"1e3\" is not a number",
        ),
        (
            "DateLessThan",
            json!("2027"),
            ".DateLessThan.k: \"2027\" is not a date",
        ),
        (
            "IpAddress",
            json!("10.0.0.0/33"),
            ".IpAddress.k: \"10.0.0.0/33\" is not an address",
        ),
        (
            "StringLike",
            json!("${a"),
            ".StringLike.k: \"${a\" has a \"${\" that is never closed",
        ),
        (
            "StringLike",
            json!("${a, b}"),
            ".StringLike.k: \"${a, b}\" has a malformed variable",
        ),
        (
            "StringLike",
            json!(null),
            ".StringLike.k: must be a string, a number",
        ),
    ];
    for (operator, value, expected) in cases {
        let statement = when(allow("s3:*", "*"), json!({operator: {"k": value}}));
        assert!(finds(
            statement,
            Kind::Identity,
            &format!(".Condition{expected}")
        ));
    }
}

#[test]
fn what_iam_would_not_store_is_refused() {
    let named = |sid| json!({"Sid": sid, "Effect": "Allow", "Action": "s3:*", "Resource": "*"});
    let twice = json!({"StringEquals": {"aws:userid": "a", "AWS:UserId": "b"}});
    let cases = [
        (
            named("read-only"),
            ".Sid: \"read-only\" may hold only letters and digits",
        ),
        (
            allow("GetObject", "*"),
            ".Action: \"GetObject\" is not an action",
        ),
        (allow("*:Get*", "*"), ".Action: \"*:Get*\" is not an action"),
        (
            allow("s3:*", ["my-bucket"]),
            ".Resource[0]: \"my-bucket\" is not an ARN",
        ),
        (
            allow("s3:*", "arn:aws:*:::a"),
            ".Resource: \"arn:aws:*:::a\" must name its service",
        ),
        (
            allow("s3:*", "arn:amazon:s3:::a"),
            ".Resource: \"arn:amazon:s3:::a\" has an unknown partition",
        ),
        (
            allow("s3:*", "arn:aws:s3:::a/\u{2013}b"),
            ".Resource: has the character U+2013",
        ),
        (
            when(allow("s3:*", "*"), twice),
            ".Condition.StringEquals[\"aws:userid\"]: repeats the key",
        ),
    ];
    for (statement, expected) in cases {
        assert!(finds(statement, Kind::Identity, expected));
    }
    let undefined = when(deny("*", "*"), json!({"Bool": {}}));
    assert!(finds(
        undefined,
        Kind::Identity,
        ".Condition.Bool: lists no keys"
    ));
    let repeated = findings(&document(json!([named("A"), named("A")])), Kind::Identity);
    assert_eq!(repeated[0].path.to_string(), "Statement[1].Sid");
    assert!(
        findings(&document(json!([])), Kind::Identity)[0]
            .message
            .contains("at least one")
    );
}

#[test]
fn size_counts_spaces_inside_strings_and_only_a_fixed_limit_refuses() {
    let of_size = |size: usize| {
        let around = document(allow("s3:*", "arn:aws:s3:::a/")).to_string().len();
        document(allow(
            "s3:*",
            format!("arn:aws:s3:::a/ {}", "é".repeat(size - around - 1)),
        ))
    };
    assert_eq!(findings(&of_size(10_240), Kind::Identity), []);
    let over = &findings(&of_size(10_241), Kind::Identity)[0];
    assert!(
        over.refuses() && over.message.starts_with("has 10241 characters"),
        "{over}"
    );

    let many = trusting(json!({"AWS": vec!["arn:aws:iam::111122223333:role/ci"; 70]}));
    let over = &findings(&document(many), Kind::Trust)[0];
    assert!(!over.refuses() && over.message.contains("quota"), "{over}");

    let trust_of_size = |size: usize| {
        let padded = |spaces| {
            let condition = json!({"StringEquals": {"sts:ExternalId": " ".repeat(spaces)}});
            document(when(trusting(json!({"AWS": "111122223333"})), condition))
        };
        let findings = findings(&padded(size - padded(0).to_string().len()), Kind::Trust);
        findings.iter().map(Finding::refuses).collect::<Vec<_>>()
    };
    assert!(trust_of_size(2_048).is_empty());
    assert_eq!(trust_of_size(2_049), [false]);
    assert_eq!(trust_of_size(8_192), [false]);
    assert_eq!(trust_of_size(8_193), [true]);
}

#[test]
fn findings_are_few_and_short_however_many_values_are_wrong() {
    let long = "k".repeat(3_000);
    let keyed = |operator: &str, value: Value| {
        when(
            allow("s3:*", "*"),
            json!({operator: {&long: vec![value; 1_000]}}),
        )
    };
    let unknown = (0..1_000).map(|n| (format!("x{n}"), json!(0)));
    for statement in [
        keyed("StringEquals", json!("\u{100}")),
        keyed("StringEquals", json!("*")),
        keyed("Bool", json!(7)),
        allow(vec!["a"; 1_000], vec!["a"; 1_000]),
        json!(vec![unknown.collect::<Value>(); 3]),
    ] {
        let findings = findings(&document(statement), Kind::Identity);
        assert_eq!(findings.len(), 50);
        assert!(findings.iter().all(|found| found.to_string().len() < 600));
    }
}

#[test]
fn a_refusal_is_never_crowded_out_by_warnings() {
    let mut resources = vec!["arn:aws:s3::a"; 100];
    resources.push("bucket");
    let findings = findings(&document(allow("s3:*", resources)), Kind::Identity);
    assert!(findings.len() == 50 && findings[0].refuses());
}

#[test]
fn principals_have_the_forms_that_iam_takes() {
    let fine = json!({
        "AWS": ["*", "111122223333", "arn:aws-cn:iam::111122223333:root", "arn:aws:iam::111122223333:role/a/b",
            "arn:aws:sts::111122223333:assumed-role/a/b"],
        "Federated": ["arn:aws:iam::111122223333:oidc-provider/a.example/id/1", "accounts.google.com"],
        "Service": "lambda.amazonaws.com",
    });
    assert_eq!(findings(&document(trusting(fine)), Kind::Trust), []);
    let cases = [
        (json!("*"), ": \"*\" means anyone"),
        (json!({}), ": must hold AWS, Federated or Service"),
        (
            json!({"AWS": 111122223333_u64}),
            ".AWS: must be a string; put it in quotes",
        ),
        (
            json!({"AWS": ["arn:aws:iam::XXXX:role/a"]}),
            ".AWS[0]: \"arn:aws:iam::XXXX:role/a\" is not a principal",
        ),
        (
            json!({"AWS": "arn:aws:iam::*:root"}),
            ".AWS: \"arn:aws:iam::*:root\" has a wildcard",
        ),
        (
            json!({"Service": "lambda"}),
            ".Service: \"lambda\" is not a service",
        ),
        (
            json!({"Federated": "https://a.example"}),
            ".Federated: \"https://a.example\" is not a provider",
        ),
    ];
    for (principal, expected) in cases {
        assert!(finds(
            trusting(principal),
            Kind::Trust,
            &format!(".Principal{expected}")
        ));
    }
}

#[test]
fn a_misspelt_action_is_a_warning_with_the_nearest_name() {
    let cases = [
        ("s3:GetObjcet", "did you mean \"s3:GetObject\"?"),
        ("dynamdb:Query", "did you mean \"dynamodb:Query\"?"),
        ("ec2:Descibe*", "did you mean \"ec2:Describe*\"?"),
        ("sqs:FoldTheLaundry", "check its spelling"),
    ];
    for (action, advice) in cases {
        let expected = format!(".Action: {action:?} matches no known action; {advice}");
        assert!(!finds(allow(action, "*"), Kind::Identity, &expected));
    }
    let known = allow(["S3:getobject", "s3:*Object", "*"], "*");
    assert_eq!(findings(&document(known), Kind::Identity), []);
}

#[test]
fn the_catalogue_is_in_the_order_that_its_search_needs() {
    let names = catalogue::starting_with("");
    assert!(names.len() > 15_000);
    assert!(
        names
            .iter()
            .map(|name| name.to_ascii_lowercase())
            .is_sorted()
    );
}
