//! Roles in a saved account, and plans that change them from another state.

use super::*;

fn policy_arn() -> String {
    format!("arn:aws:iam::{ACCOUNT}:policy/shared")
}

/// With the one role `shop_api`, and a policy that it has.
fn account(fields: Value) -> Value {
    let role = json!({
        "RoleName": "shop_api", "Arn": format!("arn:aws:iam::{ACCOUNT}:role/shop_api"),
        "AssumeRolePolicyDocument": trusting("shop:api"),
        "RolePolicyList": [], "AttachedManagedPolicies": [{"PolicyArn": policy_arn()}],
    });
    let version = json!({"IsDefaultVersion": true, "Document": reading("shop")});
    let policy = json!({"Arn": policy_arn(), "PolicyVersionList": [version]});
    json!({"RoleDetailList": [merged(role, &fields)], "Policies": [policy]})
}

fn changed(address: &str, action: &str, before: Value, after: Value) -> Value {
    let change = json!({"change": {"actions": [action], "before": before}});
    merged(created(address, after, json!({})), &change)
}

#[tokio::test]
async fn a_role_of_another_state_is_judged_as_the_plan_leaves_it() {
    let edit = |bucket| {
        let text = |bucket| json!({"arn": policy_arn(), "policy": reading(bucket)});
        changed("aws_iam_policy.shared", "update", text("old"), text(bucket))
    };
    let shielded = json!({"RolePolicyList": [
        {"PolicyName": "own", "PolicyDocument": reading("payroll")},
        {"PolicyName": "deny", "PolicyDocument": denying_all()},
    ]});
    let removal = |name| {
        let before = json!({"role": "shop_api", "name": name});
        changed("aws_iam_role_policy.old", "delete", before, Value::Null)
    };
    let after = json!({"namespace": "billing", "role_arn": "shop_api"});
    let association = created("aws_eks_pod_identity_association.a", after, json!({}));
    for (role, change, expected) in [
        (json!({}), edit("shop"), ""),
        (json!({}), edit("payroll"), "iam-ceiling"),
        (shielded.clone(), removal("own"), ""),
        (shielded, removal("deny"), "iam-ceiling"),
        (json!({}), association.clone(), "iam-ceiling"),
        (
            json!({"RoleName": "other", "Arn": format!("arn:aws:iam::{ACCOUNT}:role/other")}),
            association,
            "iam-unknown-value",
        ),
    ] {
        let files = [guardrail(json!({})), account(role), plan(&[change])];
        assert_eq!(check(&files, &[]).await.rules(), expected, "{files:#?}");
    }
    let alone = check(&[guardrail(json!({})), plan(&[edit("payroll")])], &[]).await;
    assert!(alone.not_judged()[0].contains("does not show which roles have it"));
}

#[tokio::test]
async fn neither_tags_nor_an_unreadable_statement_excuse_a_role() {
    let tags = json!([{"Key": "managedBy", "Value": "iam-manager"}, {"Key": "Namespace", "Value": "shop"}]);
    let demanding = guardrail(json!({"permissionsBoundary": "k8s"}));
    let checked = check(&[demanding, account(json!({"Tags": tags}))], &[]).await;
    assert_eq!(checked.rules(), "iam-boundary");

    let trust = document(&[
        trusting("shop:api")["Statement"][0].clone(),
        json!({"Effect": "Maybe"}),
    ]);
    let role = json!({"AssumeRolePolicyDocument": trust, "AttachedManagedPolicies": [{"PolicyArn": ADMIN}]});
    let checked = check(&[guardrail(json!({})), account(role)], &[]).await;
    assert!(checked.rules().contains("iam-ceiling"), "{:?}", checked.ran);
}

#[tokio::test]
async fn a_role_of_too_many_namespaces_is_refused_unread() {
    let statement = |n| trusting(&format!("team{n}:api"))["Statement"][0].clone();
    let trust = document(&Vec::from_iter((0..=1000).map(statement)));
    let account = account(json!({"AssumeRolePolicyDocument": trust}));
    let checked = check(&[guardrail(json!({})), account], &[]).await;
    assert_eq!(checked.rules(), "too-large");
}
