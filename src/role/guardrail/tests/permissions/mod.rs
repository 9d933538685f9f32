mod fields;

use serde_json::{Value, json};

use super::{
    SHOP, UNKNOWN, allow, document, guardrail, judge, judge_role, only, policy, role_with,
};
use crate::{
    model::{Effect, FieldPath, Rule, Severity},
    policy::Kind,
    role::{Part, Role, guardrail::Guardrail},
};

fn with_ceiling(statements: Value) -> Guardrail {
    guardrail(json!({"ceiling": document(statements)}))
}

fn teams() -> Guardrail {
    with_ceiling(json!([
        allow(["s3:Get*", "s3:PutObject"], "arn:aws:s3:::acme-{{namespace}}/*"),
        allow("sqs:*", "arn:aws:sqs:{{region}}:{{account}}:{{cluster}}.{{namespace}}.*"),
        {"Effect": "Deny", "Action": "s3:Put*", "Resource": "arn:aws:s3:::*/audit/*"},
    ]))
}

#[test]
fn a_refusal_names_the_entry_and_shows_a_request() {
    let queue = "arn:aws:sqs:eu-west-1:111122223333:orders";
    let role = json!([allow(
        ["sqs:SendMessage", "s3:*"],
        ["arn:aws:s3:::payroll", queue]
    )]);
    let findings = judge(&teams(), role, &SHOP);
    assert_eq!(
        findings[1].to_string(),
        "spec.Statement[0].Action[1]: \"s3:*\" allows s3:DeleteBucket on arn:aws:s3:::payroll, \
         which guardrail \"teams\" does not allow; write \"s3:Get*\", \"s3:PutObject\" on \
         \"arn:aws:s3:::acme-shop/*\" instead, as `portreeve narrow` does"
    );
    let advice = "it allows sqs:SendMessage on \"arn:aws:sqs:eu-west-1:111122223333:prod.shop.*\"";
    assert!(findings[0].message.contains(advice), "{}", findings[0]);
    assert!(findings.len() == 2 && findings.iter().all(|finding| finding.refuses()));
}

#[test]
fn templates_stand_for_the_roles_own_place() {
    let role = json!([
        allow("s3:GetObject", "arn:aws:s3:::acme-shop/*"),
        allow(
            "sqs:SendMessage",
            "arn:aws:sqs:eu-west-1:111122223333:prod.shop.orders"
        ),
    ]);
    assert_eq!(judge(&teams(), role.clone(), &SHOP), []);
    for namespace in ["cart", "sho", "*", "${k:v}"] {
        let findings = judge(&teams(), role.clone(), &(namespace, SHOP.1));
        assert_eq!(findings.len(), 2, "{namespace}");
    }
    let literal = allow("s3:GetObject", "arn:aws:s3:::acme-{{namespace}}/*");
    only(judge(&teams(), literal, &SHOP), "does not");
}

#[test]
fn a_template_may_stand_in_a_conditions_key_and_value() {
    let tagged = |key: &str, value| {
        let mut statement = allow("ec2:CreateSnapshot", "*");
        statement["Condition"] = json!({"StringEquals": {format!("aws:ResourceTag/{key}"): value}});
        statement
    };
    let guardrail = with_ceiling(tagged("{{cluster}}", "{{namespace}}"));
    assert_eq!(judge(&guardrail, tagged("Prod", "shop"), &SHOP), []);
    only(
        judge(&guardrail, tagged("prod", "cart"), &SHOP),
        "when aws:ResourceTag/prod is \"cart\"",
    );
    for forged in ["{{cluster}}", "{{CLUSTER}}"] {
        only(
            judge(&guardrail, tagged(forged, "shop"), &UNKNOWN),
            "uses {{cluster}}",
        );
    }
}

#[test]
fn a_ceilings_deny_is_met_by_narrowing_or_by_repeating_it() {
    let put = allow("s3:PutObject", "arn:aws:s3:::acme-shop/*");
    only(
        judge(&teams(), put.clone(), &SHOP),
        "spec.ceiling.Statement[2] denies that",
    );
    let deny = json!({"Effect": "Deny", "Action": "s3:*", "Resource": "arn:aws:s3:::*/audit/*"});
    assert_eq!(judge(&teams(), json!([put, deny]), &SHOP), []);
}

#[test]
fn an_unknown_template_holds_back_only_what_depends_on_it() {
    assert_eq!(
        judge(
            &teams(),
            allow("s3:GetObject", "arn:aws:s3:::acme-shop/a"),
            &UNKNOWN
        ),
        []
    );
    assert_eq!(
        only(
            judge(&teams(), allow("s3:GetObject", "*"), &UNKNOWN),
            "does not"
        )
        .id(),
        "iam-ceiling"
    );
    for queue in [
        "arn:aws:sqs:*:*:*.shop.a",
        "arn:aws:sqs:${region}:${account}:${cluster}.shop.a",
    ] {
        let finding = only(
            judge(&teams(), allow("sqs:SendMessage", queue), &UNKNOWN),
            "uses {{region}}",
        );
        assert!(finding.refuses() && finding.rule == Rule::IamUnknownIdentity);
    }
    let rule = json!({"actions": ["sqs:*"], "resources": ["arn:aws:sqs:*:{{account}}:payroll"]});
    let guardrail = guardrail(json!({"forbidden": [rule]}));
    let send = |queue| {
        judge(
            &guardrail,
            allow("sqs:SendMessage", format!("arn:aws:sqs:r:1:{queue}")),
            &UNKNOWN,
        )
    };
    assert_eq!(
        only(send("pay*"), "uses {{account}}").rule,
        Rule::IamUnknownIdentity
    );
    assert_eq!(send("orders"), []);
}

#[test]
fn a_forbidden_rule_is_reached_through_any_spelling() {
    let guardrail = guardrail(json!({"allowEscalation": true, "forbidden": [
        {"actions": ["kms:ScheduleKeyDeletion"], "reason": "Security retires keys."},
        {"actions": ["s3:*"], "resources": ["arn:aws:s3:::kops-state/*"]},
    ]}));
    let says = "allows kms:ScheduleKeyDeletion on arn:aws:kms:eu-west-1:111122223333:key/example, \
                which guardrail \"teams\" forbids: Security retires keys.";
    only(judge(&guardrail, allow("KMS:Sch?dule*", "*"), &SHOP), says);
    let all_but = json!({"Effect": "Allow", "NotAction": "s3:*", "Resource": "*"});
    only(
        judge(&guardrail, all_but, &SHOP),
        "spec.Statement.NotAction: NotAction allows kms:Schedule",
    );
    only(
        judge(
            &guardrail,
            allow("s3:GetObject", "arn:aws:s3:::kop?-state/*"),
            &SHOP,
        ),
        "kops-state/",
    );
    assert_eq!(
        judge(
            &guardrail,
            allow(["kms:Decrypt", "s3:*"], "arn:aws:s3:::a/*"),
            &SHOP
        ),
        []
    );
    assert!(!guardrail.opens_namespace());
}

#[test]
fn forbidden_resources_are_matched_field_by_field() {
    let secret = |place, name| format!("arn:aws:secretsmanager:{place}:secret:{name}/*");
    let rule = json!({"actions": ["secretsmanager:*"], "resources": [secret("*:*", "prod")]});
    let guardrail = guardrail(json!({"forbidden": [rule]}));
    let read = |resource| {
        judge(
            &guardrail,
            allow("secretsmanager:GetSecretValue", resource),
            &SHOP,
        )
    };
    assert_eq!(read(secret("eu-west-1:111122223333", "dev")), []);
    only(
        read(secret("*:*", "dev")),
        "write out the ARN's partition, region and account",
    );
    only(read("arn:aws:secretsmanager:*:*:prod/*".into()), "forbids");
}

#[test]
fn what_cannot_be_decided_is_refused() {
    let late = |letter| format!("arn:aws:s3:::*{letter}{}", "?".repeat(30));
    let guardrail =
        guardrail(json!({"forbidden": [{"actions": ["s3:*"], "resources": [late('a')]}]}));
    let finding = only(
        judge(&guardrail, allow("s3:*", late('b')), &SHOP),
        "ran past its budget",
    );
    assert!(finding.refuses() && finding.id() == "iam-undecided");
}

#[test]
fn tags_and_annotations_need_leave() {
    let role = policy(allow("s3:GetObject", "*"), Kind::Identity);
    let role = Role {
        tag_keys: Some(Part {
            path: FieldPath::of("tags"),
            value: Some(vec!["Team".into(), "admin".into()]),
        }),
        retained_by: Some(FieldPath::of("retain")),
        paused_by: Some(FieldPath::of("pause")),
        ..role_with(role)
    };
    let strict = judge_role(&guardrail(json!({})), &role, &SHOP);
    let ids: Vec<_> = strict.iter().map(|finding| finding.id()).collect();
    assert_eq!(
        ids,
        ["iam-tags", "iam-retain-or-pause", "iam-retain-or-pause"]
    );
    let paths: Vec<_> = strict.iter().map(|it| it.path.to_string()).collect();
    assert_eq!(paths, ["tags", "retain", "pause"]);
    let lenient = guardrail(json!({"tagKeys": ["team"], "allowRetainAndPause": true}));
    only(
        judge_role(&lenient, &role, &SHOP),
        "sets the tag \"admin\", but",
    );
}

#[test]
fn a_mode_changes_the_effect_and_not_the_severity() {
    for (mode, effect) in [
        ("Deny", Effect::Refuse),
        ("Warn", Effect::Warn),
        ("Audit", Effect::Audit),
    ] {
        let guardrail =
            guardrail(json!({"enforcement": mode, "ceiling": document(allow("s3:*", "*"))}));
        let finding = only(judge(&guardrail, allow("sqs:*", "*"), &SHOP), "does not");
        assert_eq!((finding.effect, finding.severity), (effect, Severity::High));
        assert_eq!(guardrail.opens_namespace(), mode == "Deny");
    }
}
