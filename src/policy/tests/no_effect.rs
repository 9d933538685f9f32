//! Warnings about what can match nothing, and silence about what can.

use serde_json::{Value, json};

use super::{allow, deny, document, documents::findings, when};
use crate::policy::Kind;

const OIDC: &str = "arn:aws:iam::111122223333:oidc-provider/oidc.example.com/id/1";
const SUBJECT: &str = "oidc.example.com/id/1:sub";

#[track_caller]
fn warns(statements: Value, kind: Kind, text: &str) {
    let findings = findings(&document(statements), kind);
    let [finding] = findings.as_slice() else {
        panic!("expected only {text:?}, got {findings:#?}");
    };
    assert!(finding.to_string().contains(text), "{text}: {finding}");
    assert!(!finding.refuses() && finding.id() == "iam-no-effect");
}

fn trusting(action: impl Into<Value>, principal: Value) -> Value {
    json!({"Effect": "Allow", "Action": action.into(), "Principal": principal})
}

#[test]
fn an_arn_that_matches_nothing_draws_a_warning() {
    #[rustfmt::skip]
    let cases = [
        ("s3:*", "s3::acme/*", "\"acme/*\" where the account belongs"),
        ("s3:*", "s3:acme-shop", "where the region belongs"),
        ("s3:*", "s3:us-east-1:111122223333:acme/*", "written arn:PARTITION:s3:::*"),
        ("s3:*", "s3:::acme:*", "no bucket's name has ':'"),
        ("s3:*", "s3:::<bucket>/*", "no bucket's name has '<'"),
        ("s3:*", "s3:::/*", "names no bucket"),
        ("s3:*", "s3:::${BUCKET}/*", "no request has the key ${BUCKET}"),
        ("s3:*", "s3:::${AWS::AccountId}/*", "placeholder"),
        ("s3:*", "s3:::acme-{{namespace}}/*", "nothing has filled in"),
        ("s3:GetObject", "s3:::acme", "is a bucket"),
        ("s3:ListBucket", "s3:::acme/*", "names objects"),
        ("iam:GetRole", "iam::111122223333:*/*", "no resource type"),
        ("iam:GetRole", "iam::111122223333:roles/a", "like \"role/*\""),
        ("sqs:*", "sqs:::orders", "arn:PARTITION:sqs:REGION:ACCOUNT:*"),
        ("sqs:*", "sqs:eu-west-1:11112222333:orders", "this has 11"),
        ("sqs:*", "sqs:111122223333:eu-west-1:orders", "where the region belongs"),
        ("sqs:*", "sqs:*:*:shop/*", "no queue's name has '/'"),
        ("sqs:*", "sns:*:*:orders", "none of the statement's actions takes"),
        ("dynamodb:*", "dynamodb:*:*:orders", "no known resource type of dynamodb"),
        ("dynamodb:*", "dynamdb:*:*:table/orders", "did you mean \"dynamodb\"?"),
        ("lambda:*", "lambda:*:*:function/a", "like \"function:*\""),
        ("logs:*", "logs:*:log-group:a", "\"log-group\" where the account belongs"),
        ("secretsmanager:*", "secretsmanager:*:*:secret:shop/db", "-??????"),
        ("iam:GetRole", "iam:::role/admin", "arn:PARTITION:iam::ACCOUNT:role/*"),
        ("kms:Decrypt", "kms:eu-west-1::key/a", "arn:PARTITION:kms:REGION:ACCOUNT:key/*"),
        ("sqs:*", "sqs::111122223333:orders", "arn:PARTITION:sqs:REGION:ACCOUNT:*"),
        ("s3:*", "s3:*-prod", "\"*-prod\" where a region"),
        ("sqs:*", "sqs:eu-west1:*:orders", "\"eu-west1\" where a region"),
        ("kms:Decrypt", "kms:*:*:alias/shop", "is an alias"),
        ("S3:getobject", "s3:::acme", "is a bucket"),
        ("s3:PutLifecycleConfiguration", "s3:::acme/*", "names objects"),
        ("iam:PassRole", "iam::*:instance-profile/a", "is no role"),
    ];
    for (action, rest, says) in cases {
        let resource = format!("arn:aws:{rest}");
        warns(allow(action, resource.as_str()), Kind::Identity, says);
        warns(deny(action, resource), Kind::Identity, says);
    }
    let misspelt = allow("sqs:*", "arn:aws-gov:sqs:*:*:a");
    warns(misspelt, Kind::Identity, "no known partition");
}

#[test]
fn an_ordinary_arn_draws_none() {
    #[rustfmt::skip]
    let cases = [
        ("s3:Get*", "s3:::acme"),
        ("s3:GetObject", "s3:::acme*"),
        ("s3:GetObject", "s3:::acme/2027-01-01T10:00:00/${aws:username}/*"),
        ("s3:GetObject", "s3:eu-west-1:111122223333:accesspoint/a/object/*"),
        ("s3:GetBucketObjectLockConfiguration", "s3:::acme"),
        ("S3:GetObject", "s3:*"),
        ("sqs:*", "sqs"),
        ("sqs:*", "sqs:eu-*:*:orders.fifo"),
        ("sts:AssumeRole", "iam::*:role/a"),
        ("iam:GetPolicy", "iam::aws:policy/*"),
        ("iam:List*", "iam::111122223333:*"),
        ("ssm:StartSession", "ec2:*:*:instance/i-*"),
        ("ssm:SendCommand", "ssm:eu-west-1::document/AWS-RunShellScript"),
        ("lambda:InvokeFunction", "lambda:eusc-de-east-1:111122223333:function:a:live"),
        ("secretsmanager:*", "secretsmanager:*:*:secret:shop/db-AbC123"),
        ("secretsmanager:*", "secretsmanager:*:*:secret:shop/db-??????"),
        ("*", "dynamodb:*:*:*/shop*"),
        ("kms:*", "kms:*-1:*:alias/shop"),
        ("cloudformation:CreateChangeSet", "cloudformation:*:aws:transform/Serverless-2016-10-31"),
        ("backup:*", "backup:*:*:recovery-point:*"),
        ("codestar-connections:UseConnection", "codeconnections:*:*:connection/a"),
    ];
    for (action, rest) in cases {
        let policy = document(allow(action, format!("arn:aws:{rest}")));
        assert_eq!(findings(&policy, Kind::Identity), []);
    }
}

#[test]
fn a_condition_that_cannot_do_its_job_draws_a_warning() {
    for (condition, says) in [
        (json!({"StringEquals": {"s3:prefix": "a/*"}}), "plain text"),
        (
            json!({"StringLike": {"s3:prefix": "${team}"}}),
            "placeholder",
        ),
        (
            json!({"ArnLike": {"aws:SourceArn": "arn:aws:sns:*:alerts"}}),
            "where the account belongs",
        ),
        (json!({"StringEquals": {}}), "StringEquals: lists no keys"),
    ] {
        warns(when(allow("s3:*", "*"), condition), Kind::Identity, says);
    }
    let escaped = json!({"StringEquals": {"s3:prefix": "a/${*}"}});
    let policy = document(when(allow("s3:*", "*"), escaped));
    assert_eq!(findings(&policy, Kind::Identity), []);
}

#[test]
fn a_trust_statement_that_lets_nobody_in_draws_a_warning() {
    let pods = || json!({"Service": "pods.eks.amazonaws.com"});
    let web = "sts:AssumeRoleWithWebIdentity";
    let irsa = |condition| when(trusting(web, json!({"Federated": OIDC})), condition);
    let saml = json!({"Federated": "arn:aws:iam::111122223333:saml-provider/Okta"});
    let lambda = || json!({"Service": "lambda.amazonaws.com"});
    for (statement, says) in [
        (
            trusting(["sts:AssumeRole", "eks:TagResource"], lambda()),
            "Action[1]: \"eks:TagResource\" is not an action that a trust policy governs",
        ),
        (trusting("sts:GetCallerIdentity", lambda()), "governs"),
        (
            trusting("sts:AssumeRole", pods()),
            "also needs sts:TagSession",
        ),
        (
            trusting("sts:TagSession", pods()),
            "also needs sts:AssumeRole",
        ),
        (
            trusting(web, json!({"Federated": "oidc.example.com"})),
            "names no provider",
        ),
        (
            irsa(json!({"StringEquals": {SUBJECT: "system:serviceaccount:shop:My_SA"}})),
            "is no service account",
        ),
        (trusting(web, lambda()), "with sts:AssumeRole, which"),
        (trusting(web, saml), "with sts:AssumeRoleWithSAML"),
        (
            trusting("sts:AssumeRole", json!({"Federated": OIDC})),
            "with sts:AssumeRoleWithWebIdentity",
        ),
        (
            irsa(json!({"StringEquals": {SUBJECT: "system:serviceaccount:shop:*"}})),
            "plain text",
        ),
        (
            irsa(json!({"StringEquals": {SUBJECT: "system:serviceaccount:shop"}})),
            "is no service account",
        ),
        (
            irsa(json!({"StringEquals": {"https://oidc.example.com/id/1:aud": "a"}})),
            "did you mean \"oidc.example.com/id/1:aud\"?",
        ),
    ] {
        warns(statement, Kind::Trust, says);
    }
    let fine = json!([
        trusting("sts:AssumeRole", pods()),
        trusting("sts:TagSession", pods()),
        trusting("sts:*", lambda()),
        irsa(json!({"StringLike": {SUBJECT: "system:serviceaccount:shop:*"}})),
    ]);
    assert_eq!(findings(&document(fine), Kind::Trust), []);
}
