//! Wildcards in an ARN's partition, service, region and account, and Denies that rely on them.

use serde_json::{Value, json};

use super::{SHOP, allow, document, guardrail, judge, only};
use crate::model::Finding;

/// `HERE` stands for a region and an account.
fn arn(text: &str) -> String {
    format!("arn:{}", text.replace("HERE", "eu-west-1:111122223333"))
}

fn deny(action: &str, resource: &str) -> Value {
    json!({"Effect": "Deny", "Action": action, "Resource": resource})
}

fn under(ceiling: Value, role: Value) -> Vec<Finding> {
    let spec = json!({"ceiling": document(ceiling), "allowEscalation": true});
    judge(&guardrail(spec), role, &SHOP)
}

fn forbidding(resource: &str, role: Value) -> Vec<Finding> {
    let rule = json!({"actions": ["*"], "resources": [resource]});
    let spec = json!({"forbidden": [rule], "allowEscalation": true});
    judge(&guardrail(spec), role, &SHOP)
}

#[rustfmt::skip]
const SMUGGLED: [(&str, &str, &str); 13] = [
    ("aws:s3:*:*:{{namespace}}/*", "s3:PutObject", "aws:s3:::${aws:PrincipalTag/a}:shop/*"),
    ("aws:*:*:*:{{namespace}}/*", "s3:PutObject", "aws:s3:::payroll/*:shop/*"),
    ("aws:*:*:*:{{namespace}}/*", "s3:PutObject", "aws:s3:*:*:shop/*"),
    ("aws:*:*:*:{{namespace}}/*", "logs:GetLogEvents", "aws:logs:HERE:log-group:payroll:log-stream:shop/*"),
    ("aws:*:*:*:{{namespace}}/*", "logs:GetLogEvents", "aws:logs:*:*:shop/*"),
    ("aws:*:*:*:{{namespace}}_*", "lambda:InvokeFunction", "aws:lambda:*:payroll:shop_*"),
    ("aws:*:*:*:key/*", "secretsmanager:GetSecretValue", "aws:secretsmanager:HERE:secret:key/a"),
    ("*:s3:::{{namespace}}/*", "s3:GetObject", "aws:s3:::payroll/*:s3:::shop/*"),
    ("*:s3:::{{namespace}}/*", "s3:GetObject", "*:s3:::shop/*"),
    ("aws:s3:*:{{namespace}}/*", "s3:GetObject", "aws:s3:::payroll/*:shop/*"),
    ("aws:s3:*:${aws:PrincipalTag/team}/*", "s3:GetObject", "aws:s3:::payroll/:${aws:PrincipalTag/team}/*"),
    ("aws:logs:*:{{account}}:*", "logs:GetLogEvents", "aws:logs:eu-west-1:444455556666:log-group:111122223333:*"),
    ("aws:execute-api:*:*:abc/*", "execute-api:Invoke", "aws:execute-api:*:*:abc/*"),
];

#[test]
fn no_role_reaches_another_resource_through_a_ceilings_early_star() {
    for (ceiling, action, resource) in SMUGGLED {
        let role = || allow(action, arn(resource));
        let finding = only(under(allow("*", arn(ceiling)), role()), "does not");
        assert_eq!(finding.id(), "iam-ceiling");
        let all_else = json!({"Effect": "Deny", "Action": "*", "NotResource": arn(ceiling)});
        only(
            under(json!([allow("*", "*"), all_else]), role()),
            "denies that",
        );
    }
}

#[test]
fn the_refusal_says_whose_wildcard_is_at_fault() {
    let put = |resource| {
        let ceiling = allow("s3:*", arn("aws:*:*:*:{{namespace}}/*"));
        under(ceiling, allow("s3:PutObject", arn(resource)))
    };
    only(
        put("aws:s3:::payroll/*:shop/*"),
        "on \"arn:aws:*:*:*:shop/*\", where each wildcard keeps to its field",
    );
    only(put("aws:s3:*:*:shop/*"), "write out the ARN's partition");
    assert!(
        !only(put("aws:s3:::payroll/*"), "does not")
            .message
            .contains("wildcard")
    );
}

#[test]
fn a_role_may_copy_an_ordinary_ceiling() {
    #[rustfmt::skip]
    let cases = [
        ("sqs:*", "aws:sqs:*:*:shop_*"),
        ("sqs:*", "*:sqs:*:*:shop_*"),
        ("sqs:*", "*:sqs:*"),
        ("sqs:*", "aws:sqs:*:shop_*"),
        ("sqs:*", "aws:sqs:*:111122223333"),
        ("sqs:*", "aws:sqs:eu-*:${aws:PrincipalAccount}:shop_*"),
        ("sqs:*", "aws:sqs:*:*:${aws:PrincipalTag/team}_*"),
        ("*", "aws:sns:*:*:shop_*"),
        ("s3:ListBucket", "*:s3:::shop"),
        ("s3:*", "aws:s3:*:*:*"),
        ("dynamodb:*", "aws:dynamodb:*:*:table/shop_*/index/*"),
        ("secretsmanager:*", "aws:secretsmanager:*:*:secret:shop/*"),
        ("logs:*", "aws:logs:*:*:log-group:/shop/*:log-stream:*"),
        ("logs:*", "aws:logs:*:log-group:/shop/*"),
        ("logs:*", "aws:logs:*:111122223333:*"),
        ("logs:*", "*:logs:*:*:*shop*"),
        ("lambda:*", "aws:lambda:*:*:function:shop_*"),
        ("states:*", "aws:states:*:*:execution:shop_*:*"),
        ("iam:GetRole", "aws:iam::*:role/shop/*"),
        ("bedrock:Invoke*", "aws:bedrock:*::foundation-model/anthropic.*"),
        ("es:DescribeDomain", "aws:es:*:*:domain/shop"),
        ("codepipeline:Get*", "aws:codepipeline:*:*:shop*"),
        ("secretsmanager:*", "aws:secretsmanager:*:*:shop/*"),
        ("s3express:*", "aws:s3express:*:*:bucket/shop--*"),
    ];
    for (action, resource) in cases {
        let resource = arn(resource);
        let allowed = allow(action, resource.as_str());
        let all_else = json!({"Effect": "Deny", "Action": action, "NotResource": resource});
        // A Deny whose variable may have no value never counts.
        let by_deny = (!resource.contains("${")).then(|| json!([allow(action, "*"), all_else]));
        for policy in [allowed].into_iter().chain(by_deny) {
            assert_eq!(under(policy.clone(), policy), [], "{resource}");
        }
    }
}

#[test]
fn a_star_still_stands_for_a_missing_field_or_resource_type() {
    #[rustfmt::skip]
    let cases = [
        ("aws:*:*:*:{{namespace}}/*", "aws:s3:::shop/*"),
        ("aws:*:*:*:{{namespace}}/*", "aws:secretsmanager:HERE:secret:shop/db-*"),
        ("aws:*:*:*:{{namespace}}/*", "aws:secretsmanager:*:*:secret:shop/*"),
        ("aws:secretsmanager:*:secret:{{namespace}}/*", "aws:secretsmanager:HERE:secret:shop/*"),
        ("aws:dynamodb:*:table/{{namespace}}_*", "aws:dynamodb:*:*:table/shop_a"),
        ("aws:sqs:*:*:{{namespace}}_*", "aws:sqs:${aws:RequestedRegion}:${aws:PrincipalAccount}:shop_a"),
        ("aws:lambda:*:*:function:a*", "aws:lambda:*:${aws:PrincipalAccount}:function:ab"),
        ("aws:sqs:*:{{namespace}}*", "aws:sqs:HERE:shop_a"),
        ("aws:*:{{account}}:*", "aws:sqs:HERE:a"),
        ("aws:s3:*/{{namespace}}/*", "aws:s3:::lake/shop/*"),
        ("aws:sqs:*:${aws:PrincipalAccount}:a*", "aws:sqs:eu-west-1:${aws:PrincipalAccount}:ab"),
    ];
    for (ceiling, resource) in cases {
        let findings = under(allow("*", arn(ceiling)), allow("*", arn(resource)));
        assert_eq!(findings, [], "{ceiling}");
    }
}

#[test]
fn an_arn_in_a_condition_keeps_to_its_fields_under_any_operator() {
    let with = |operator: &str, value| {
        let mut statement = allow("kms:Decrypt", "*");
        statement["Condition"] = json!({operator: {"aws:SourceArn": arn(value)}});
        statement
    };
    for operator in ["StringLike", "ArnLike"] {
        let smuggled = with("StringEquals", "aws:s3:::payroll/:shop/");
        only(
            under(with(operator, "aws:*:*:*:shop/*"), smuggled),
            "payroll",
        );
        let ordinary = || with(operator, "aws:sqs:*:*:shop_*");
        assert_eq!(under(ordinary(), ordinary()), []);
    }
}

#[test]
fn a_ceilings_deny_stops_all_that_iam_would() {
    let with_deny = |resource: &str| json!([allow("*", "*"), deny("*", &arn(resource))]);
    let read = |resource| allow("secretsmanager:GetSecretValue", arn(resource));
    for denied in ["*:*:secret:prod/*", "*:*:prod/*", "*:secret:prod/*"] {
        let ceiling = with_deny(&format!("aws:secretsmanager:{denied}"));
        only(
            under(ceiling, read("aws:secretsmanager:HERE:secret:prod/a")),
            "denies that",
        );
    }
    let ceiling = json!([
        allow("*", "*"),
        deny("*", "arn:aws:secretsmanager:*:*:secret:prod/*")
    ]);
    assert_eq!(
        under(ceiling, read("aws:secretsmanager:*:*:secret:dev/*")),
        []
    );
}

#[test]
fn a_forbidden_rule_that_is_a_field_short_still_forbids_and_draws_a_warning() {
    let read = |name| {
        let secret = arn(&format!("aws:secretsmanager:HERE:secret:{name}/db-*"));
        allow("secretsmanager:GetSecretValue", secret)
    };
    for rule in [
        "aws:secretsmanager:*:secret:prod/*",
        "aws:secretsmanager:*:*:prod/*",
    ] {
        only(forbidding(&arn(rule), read("prod")), "forbids");
        assert_eq!(forbidding(&arn(rule), read("dev")), []);
        let spec = json!({"forbidden": [{"actions": ["*"], "resources": [arn(rule)]}]});
        let problems = guardrail(spec).problems.to_vec();
        assert!(!only(problems, "spec.forbidden[0].resources[0]: ").refuses());
    }
}

#[test]
fn a_forbidden_name_is_forbidden_under_any_resource_type() {
    #[rustfmt::skip]
    let cases = [
        ("*:*:*:backup/*", "secretsmanager:HERE:secret:backup/*"),
        ("*:*:*:key/*", "logs:HERE:log-group:key/a"),
        ("*:*:111122223333:prod/*", "secretsmanager:HERE:secret:prod/*"),
    ];
    for (rule, resource) in cases {
        let role = allow("*", arn(&format!("aws:{resource}")));
        only(forbidding(&arn(&format!("aws:{rule}")), role), "forbids");
    }
}

#[test]
fn a_deny_counts_only_as_far_as_aws_documents_it() {
    #[rustfmt::skip]
    let cases = [
        ("secretsmanager:HERE:secret:prod/*", "secretsmanager:HERE:s*prod/*", "ends a field"),
        ("secretsmanager:HERE:secret:prod/*", "secretsmanager:HERE:secret?prod/*", "ends a field"),
        ("secretsmanager:HERE:*prod/*", "secretsmanager:HERE:*prod/*", "ends a field"),
        ("lambda:HERE:function:pay:live", "lambda:HERE:function:p*live", "ends a field"),
        ("sqs:HERE:payroll", "sqs:*:pay*", "fewer than six"),
        ("s3:::a/b:c", "s3:::a/*c", "ends a field"),
    ];
    for (protected, denied, why) in cases {
        let [protected, denied] = [protected, denied].map(|rest| arn(&format!("aws:{rest}")));
        let grant = allow("*", protected.as_str());
        let all_but = json!({"Effect": "Allow", "Action": "*", "NotResource": denied});
        for role in [json!([grant, deny("*", &denied)]), all_but] {
            only(forbidding(&protected, role.clone()), why);
            let ceiling = json!([allow("*", "*"), deny("*", &protected)]);
            only(under(ceiling, role), "denies that");
        }
    }
}

#[test]
fn a_deny_with_an_inner_wildcard_counts_where_no_colon_is_in_question() {
    #[rustfmt::skip]
    let cases = [
        ("arn:aws:s3:::*/audit/*", "arn:aws:s3:::*/audit/*"),
        ("*/audit/*", "arn:aws:s3:::*/audit/*"),
        ("arn:aws:s3:::shop/keys/*.pem", "arn:aws:s3:::shop/*.pem"),
        ("arn:aws:s3:::shop/a/audit/*", "arn:aws:s3:::*/audit/*"),
    ];
    for (protected, denied) in cases {
        let role = json!([allow("s3:*", "arn:aws:s3:::shop/*"), deny("s3:*", denied)]);
        assert_eq!(forbidding(protected, role.clone()), []);
        let ceiling = json!([allow("*", "*"), deny("*", protected)]);
        assert_eq!(under(ceiling, role), []);
    }
}

#[test]
fn a_deny_with_an_empty_operator_does_not_count() {
    let mut never = deny("*", "*");
    never["Condition"] = json!({"StringEquals": {}});
    only(
        under(allow("s3:*", "*"), json!([allow("sqs:*", "*"), never])),
        "Statement[1].Condition.StringEquals does not count",
    );
}

#[test]
fn a_template_in_a_field_that_the_service_lacks_draws_a_warning() {
    let payroll = "arn:aws:s3:{{region}}:{{account}}:payroll/*";
    let spec = json!({"forbidden": [{"actions": ["s3:*"], "resources": [payroll]}]});
    let problems = guardrail(spec).problems.to_vec();
    assert!(!only(problems, "matches nothing").refuses());
}
