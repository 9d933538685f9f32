//! Terraform's plans.

use super::*;
use crate::support::test_data;

fn role(after: Value, unknown: Value) -> Value {
    let own = json!({"name": "shop_api", "assume_role_policy": trusting("shop:api").to_string()});
    created("aws_iam_role.api", merged(own, &after), unknown)
}

/// With the references of each resource's fields.
fn configured(changes: &[Value], expressions: Value) -> Value {
    let resources = expressions
        .as_object()
        .unwrap()
        .iter()
        .map(|(address, fields)| {
            let fields = fields.as_object().unwrap().iter();
            let fields: Value = fields
                .map(|(name, it)| (name.clone(), json!({"references": it})))
                .collect();
            json!({"address": address, "expressions": fields})
        });
    let configuration = json!({"root_module": {"resources": Vec::from_iter(resources)}});
    merged(plan(changes), &json!({"configuration": configuration}))
}

#[tokio::test]
async fn a_new_policy_is_followed_to_its_role_only_by_a_plain_reference() {
    let attachment = "aws_iam_role_policy_attachment.read";
    let (of_role, of_policy) = (
        json!(["aws_iam_role.api.id", "aws_iam_role.api"]),
        json!(["aws_iam_policy.read.arn", "aws_iam_policy.read"]),
    );
    for (bucket, role_from, policy_from, expected) in [
        ("shop", &of_role, &of_policy, ""),
        ("payroll", &of_role, &of_policy, "iam-ceiling"),
        (
            "shop",
            &of_role,
            &json!(["var.wide", "aws_iam_policy.read.arn"]),
            "iam-unknown-value",
        ),
        (
            "shop",
            &json!(["local.role"]),
            &of_policy,
            "iam-unknown-value",
        ),
    ] {
        let policy = json!({"name": "read", "path": "/", "policy": reading(bucket)});
        let changes = [
            role(
                json!({}),
                json!({"id": true, "inline_policy": true, "managed_policy_arns": true}),
            ),
            created("aws_iam_policy.read", policy, json!({"arn": true})),
            created(
                attachment,
                json!({}),
                json!({"role": true, "policy_arn": true}),
            ),
        ];
        let expressions = json!({"aws_iam_role.api": {}, attachment: {"role": role_from, "policy_arn": policy_from}});
        let checked = check(
            &[guardrail(json!({})), configured(&changes, expressions)],
            &[],
        )
        .await;
        assert_eq!(checked.rules(), expected, "{}", checked.ran.stdout);
    }
}

#[tokio::test]
async fn unknown_warn_waives_only_what_is_unknown() {
    let unknown = created(
        "aws_iam_role_policy.later",
        json!({"role": "shop_api"}),
        json!({"policy": true}),
    );
    let wide = created(
        "aws_iam_role_policy.wide",
        json!({"role": "shop_api", "policy": reading("payroll")}),
        json!({}),
    );
    let files = |changes: &[Value]| [guardrail(json!({})), plan(changes)];
    let mut changes = vec![role(json!({}), json!({})), unknown];
    assert_eq!(
        check(&files(&changes), &[]).await.rules(),
        "iam-unknown-value"
    );
    let warned = check(&files(&changes), &["--unknown", "warn"]).await;
    assert!(warned.ran.code == Some(0) && warned.ran.stdout.contains("aws_iam_role_policy.later"));
    changes.push(wide);
    assert_eq!(
        check(&files(&changes), &["--unknown", "warn"])
            .await
            .rules(),
        "iam-ceiling"
    );
}

#[tokio::test]
async fn what_a_plan_detaches_no_longer_counts_and_what_it_forgets_does() {
    let expressions = json!({"aws_iam_role.api": {}});
    let existing = role(json!({"managed_policy_arns": [ADMIN]}), json!({}));
    for (action, is_refused) in [("delete", false), ("forget", true)] {
        let mut attachment = created(
            "aws_iam_role_policy_attachment.admin",
            json!(null),
            json!({}),
        );
        attachment["change"]["actions"] = json!([action]);
        attachment["change"]["before"] = json!({"role": "shop_api", "policy_arn": ADMIN});
        let plan = configured(&[existing.clone(), attachment], expressions.clone());
        let checked = check(&[guardrail(json!({})), plan], &[]).await;
        assert_eq!(
            checked.rules().contains("iam-ceiling"),
            is_refused,
            "{action}"
        );
    }
}

#[tokio::test]
async fn a_sensitive_policy_is_judged_and_not_shown() {
    let after = json!({"role": "shop_api", "policy": reading("hush-hush")});
    let mut policy = created("aws_iam_role_policy.own", after, json!({}));
    policy["change"]["after_sensitive"] = json!({"policy": true});
    let checked = check(
        &[
            guardrail(json!({})),
            plan(&[role(json!({}), json!({})), policy]),
        ],
        &[],
    )
    .await;
    assert_eq!(checked.rules(), "iam-ceiling");
    assert!(
        !format!("{:?}", checked.ran).contains("hush"),
        "{:?}",
        checked.ran
    );
}

#[tokio::test]
async fn what_a_plan_does_not_show_is_listed() {
    let after = json!({"role": "elsewhere", "policy_arn": ADMIN});
    let plan = plan(&[created(
        "aws_iam_role_policy_attachment.admin",
        after,
        json!({}),
    )]);
    let files = [
        guardrail(json!({})),
        merged(plan, &json!({"errored": true})),
    ];
    let checked = check(&files, &["--strict"]).await;
    let listed = checked.not_judged().join("\n");
    assert!(
        listed.contains("admin: its role is not in the plan") && listed.contains("not complete")
    );
    assert_eq!(checked.ran.code, Some(1));
}

#[tokio::test]
async fn a_plan_reads_the_same_however_it_was_saved() {
    let inline = json!({"inline_policy": [{"name": "own", "policy": reading("payroll")}]});
    let plan = plan(&[role(inline, json!({}))]);
    let windows = format!("\u{feff}{plan:#}\n").replace('\n', "\r\n");
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in [plan.to_string().into_bytes(), windows.into_bytes(), utf16] {
        let checked =
            check_files(&[guardrail(json!({})).to_string().into_bytes(), text], &[]).await;
        assert_eq!(checked.rules(), "iam-ceiling");
    }
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn opentofus_own_plans_give_their_findings() {
    let refusals = async |name: &str, fields| {
        let plan = std::fs::read(test_data(&format!("terraform/plan-{name}.json"))).unwrap();
        let fields = merged(json!({"tagKeys": ["owner"]}), &fields);
        let checked = check_files(&[guardrail(fields).to_string().into_bytes(), plan], &[]).await;
        assert!(!checked.ran.stdout.contains("ReceiveMessage"));
        let line = |(role, it): (&Value, &Value)| {
            let path = it["path"].as_str().unwrap().replace(r#"\""#, "");
            let resource = path.split('"').nth(1).unwrap();
            format!("{} {} {resource}", role["namespace"], it["id"]).replace('"', "")
        };
        let lines = std::collections::BTreeSet::from_iter(checked.refusals().map(line));
        (Vec::from_iter(lines), checked.not_judged())
    };
    let (found, listed) = refusals("create", json!({})).await;
    let expected = [
        " iam-unknown-value aws_iam_role.api",
        "billing iam-trust module.team[billing].aws_iam_role.this[0]",
        "billing iam-unknown-value module.team[billing].aws_iam_role_policy.this",
    ];
    assert_eq!(
        (found, listed.len()),
        (expected.map(String::from).to_vec(), 2),
        "{listed:?}"
    );

    let (found, _) = refusals("update", json!({"permissionsBoundary": "k8s-boundary"})).await;
    for expected in [
        "shop iam-boundary aws_iam_role.api",
        "shop iam-ceiling aws_iam_policy.read",
        "shop iam-ceiling aws_iam_role_policy_attachment.managed",
        "billing iam-ceiling module.team[billing].aws_iam_role_policy.this",
    ] {
        assert!(
            found.iter().any(|it| it == expected),
            "{expected}: {found:#?}"
        );
    }
    let is_stale = |it: &String| it.contains("iam-managed-policy") || it.contains("search");
    assert!(!found.iter().any(is_stale), "{found:#?}");
}

#[tokio::test]
async fn a_deferred_document_is_judged_as_far_as_it_is_known() {
    let sending = |queue: &str| json!({"actions": ["sqs:SendMessage"], "resources": [null, format!("arn:aws:sqs:eu-west-1:{ACCOUNT}:{queue}")]});
    for (fields, expected) in [
        (json!({"actions": ["iam:PassRole"]}), ""),
        (json!({"actions": ["sqs:SendMessage"]}), "iam-unknown-value"),
        (json!({"actions": ["sqs:PurgeQueue"]}), "iam-ceiling"),
        (sending("orders"), "iam-unknown-value"),
        (sending("payroll"), "iam-ceiling iam-unknown-value"),
        (
            json!({"not_actions": ["iam:*"]}),
            "iam-ceiling iam-unknown-value",
        ),
    ] {
        let statement = merged(json!({"effect": null, "resources": [null]}), &fields);
        let unknown = json!({"json": true, "statement": [{"resources": [true]}]});
        let data = created(
            "aws_iam_policy_document.queue",
            json!({"statement": [statement]}),
            unknown,
        );
        let data = merged(
            data,
            &json!({"mode": "data", "address": "data.aws_iam_policy_document.queue"}),
        );
        let policy = created(
            "aws_iam_role_policy.queue",
            json!({"role": "shop_api"}),
            json!({"policy": true}),
        );
        let expressions = json!({"aws_iam_role_policy.queue": {"policy": ["data.aws_iam_policy_document.queue.json"]}});
        let plan = configured(&[role(json!({}), json!({})), data, policy], expressions);
        assert_eq!(
            check(&[guardrail(json!({})), plan], &[]).await.rules(),
            expected,
            "{fields}"
        );
    }
}

#[tokio::test]
async fn a_deny_that_the_plan_may_remove_does_not_count() {
    let inline = |address: &str, name, text: String| {
        let after = json!({"role": "shop_api", "name": name, "policy": text});
        created(&format!("aws_iam_role_policy.{address}"), after, json!({}))
    };
    let arn = format!("arn:aws:iam::{ACCOUNT}:policy/deny");
    let managed = created(
        "aws_iam_policy.deny",
        json!({"arn": arn, "policy": denying_all()}),
        json!({}),
    );
    let attached = created(
        "aws_iam_role_policy_attachment.deny",
        json!({"role": "shop_api", "policy_arn": arn}),
        json!({}),
    );
    let only = |kind: &str, field: &str, list: Value| {
        let after = json!({"role_name": "shop_api", field: list});
        created(
            &format!("aws_iam_role_{kind}_exclusive.all"),
            after,
            json!({}),
        )
    };
    let deny = inline("deny", "deny", denying_all());
    for (others, expected) in [
        (vec![deny.clone()], ""),
        (
            vec![
                deny.clone(),
                only("policies", "policy_names", json!(["own", "deny"])),
            ],
            "",
        ),
        (
            vec![
                deny.clone(),
                only("policies", "policy_names", json!(["own"])),
            ],
            "iam-ceiling",
        ),
        (
            vec![deny, inline("again", "deny", reading("shop"))],
            "iam-ceiling",
        ),
        (vec![attached.clone()], ""),
        (
            vec![
                attached.clone(),
                only("policy_attachments", "policy_arns", json!([arn])),
            ],
            "",
        ),
        (
            vec![
                attached,
                only("policy_attachments", "policy_arns", json!([])),
            ],
            "iam-ceiling",
        ),
        (
            Vec::from_iter((0..100).map(|n| inline(&format!("p{n}"), "p", reading("shop")))),
            "too-large",
        ),
    ] {
        let own = [
            role(json!({}), json!({})),
            inline("own", "own", reading("payroll")),
            managed.clone(),
        ];
        let checked = check(
            &[guardrail(json!({})), plan(&[&own, &others[..]].concat())],
            &[],
        )
        .await;
        assert_eq!(checked.rules(), expected, "{others:#?}");
    }
}

#[tokio::test]
async fn a_sensitive_name_or_namespace_is_not_shown() {
    let sensitive = |change, field: &str| {
        merged(
            change,
            &json!({"change": {"after_sensitive": {field: true}}}),
        )
    };
    let arn = format!("arn:aws:iam::{ACCOUNT}:policy/hush");
    let bounded = role(json!({"permissions_boundary": arn}), json!({}));
    let policy = created(
        "aws_iam_policy.b",
        json!({"arn": arn, "policy": reading("shop")}),
        json!({}),
    );
    let after = json!({"namespace": "hush", "role_arn": "shop_api"});
    let association = created("aws_eks_pod_identity_association.a", after, json!({}));
    for changes in [
        [
            sensitive(bounded.clone(), "permissions_boundary"),
            policy.clone(),
        ],
        [bounded, sensitive(policy, "name")],
        [
            role(json!({}), json!({})),
            sensitive(association, "namespace"),
        ],
    ] {
        let guardrail = guardrail(json!({"permissionsBoundary": "k8s"}));
        let checked = check(&[guardrail, plan(&changes)], &[]).await;
        let (rules, shown) = (checked.rules(), format!("{:?}", checked.ran));
        assert!(
            rules.contains("iam-boundary") && !shown.contains("hush"),
            "{shown}"
        );
    }
}
