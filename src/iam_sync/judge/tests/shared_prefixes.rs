//! What the names of many teams' roles start with confines no grant.

use serde_json::{Value, json};

use crate::{iam_sync::InventoryJudge, inventory::Inventory, model::ClusterIdentity};

fn guardrail(role_names: &[&str]) -> Value {
    let everything = json!({"Effect": "Allow", "Action": "*", "Resource": "*"});
    json!({
        "apiVersion": "portreeve.dev/v1alpha1", "kind": "IamGuardrail",
        "metadata": {"name": "teams"},
        "spec": {"ceiling": {"Version": "2012-10-17", "Statement": [everything]}, "roleNames": role_names},
    })
}

fn aws_config(pattern: &str) -> Value {
    json!({
        "apiVersion": "portreeve.dev/v1alpha1", "kind": "AwsConfig",
        "metadata": {"name": "default", "namespace": "portreeve-system"},
        "spec": {"roles": {"namePattern": pattern}},
    })
}

fn config_map(pattern: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"name": "iam-manager-iamroles-v1alpha1-configmap", "namespace": "iam-manager-system"},
        "data": {"iam.role.pattern": pattern, "iam.policy.action.prefix.whitelist": "sts:"},
    })
}

/// Those of the names that an Iamrole may not be allowed to assume.
fn refused(objects: &[Value], cluster: Option<&str>, names: &str) -> String {
    let inventory = Inventory::from_iter(objects);
    let identity = ClusterIdentity {
        cluster: cluster.map(str::to_owned),
        account: Some("111122223333".into()),
        ..ClusterIdentity::default()
    };
    let judge = InventoryJudge::new(&inventory, identity);
    let is_refused = |name: &&str| {
        let resource = format!("arn:aws:iam::111122223333:role/{name}");
        let allow = json!({"Effect": "Allow", "Action": "sts:AssumeRole", "Resource": resource});
        let findings = judge.judge(&json!({
            "apiVersion": "iammanager.keikoproj.io/v1alpha1", "kind": "Iamrole",
            "metadata": {"name": "api", "namespace": "shop"},
            "spec": {"PolicyDocument": {"Version": "2012-10-17", "Statement": [allow]}},
        }));
        let mut findings = findings.unwrap().into_iter();
        findings.any(|it| it.refuses() && it.to_string().contains("assume-another-role"))
    };
    Vec::from_iter(names.split(' ').filter(is_refused)).join(" ")
}

#[test]
fn the_start_of_the_name_pattern_is_shared() {
    let objects = [
        guardrail(&[]),
        aws_config("acme-{{cluster}}.{{namespace}}.{{name}}"),
    ];
    let names = "acme-* acme-prod* acme-prod.* acme-prod.pay.* acme-ml-*";
    assert_eq!(
        refused(&objects, Some("prod"), names),
        "acme-* acme-prod* acme-prod.*"
    );
    assert_eq!(refused(&objects, None, names), "acme-*");
}

#[test]
fn the_start_of_iam_managers_pattern_stays_shared_under_a_new_one() {
    for pattern in [
        "eks-prod-{{ .ObjectMeta.Name }}",
        "eks-prod-{{ .ObjectMeta.Name | lower }}",
    ] {
        let mut objects = vec![guardrail(&[]), config_map(pattern)];
        let names = "eks-prod-* eks-prod-pay*";
        assert_eq!(refused(&objects, Some("prod"), names), "eks-prod-*");
        objects.push(aws_config("acme.{{namespace}}.{{name}}"));
        assert_eq!(refused(&objects, Some("prod"), names), "eks-prod-*");
    }
}

#[test]
fn the_start_of_role_names_that_differ_by_namespace_is_shared() {
    let objects = [guardrail(&[
        "Acme-{{namespace}}_*",
        "app-{{cluster}}-{{labels.team}}_*",
        "{{namespace}}_*",
        "billing-*",
    ])];
    let shared = "Acme-* acme-* AC?E-* app-* app-prod-* app-prod-${aws:username}";
    let names = format!("{shared} acme-pay_* app-prod-pay_* pay_* billing-*");
    assert_eq!(refused(&objects, Some("prod"), &names), shared);
}

#[test]
fn hundreds_of_other_starts_do_not_refuse_a_grant() {
    let entries = (0..1000).map(|n| format!("team-{n}-{{{{cluster}}}}-{{{{namespace}}}}_*"));
    let entries: Vec<_> = entries.collect();
    let objects = [guardrail(&Vec::from_iter(
        entries.iter().map(String::as_str),
    ))];
    let names = "pay-* pay-api team-* team-7-prod-* team-7-prod-pay_*";
    assert_eq!(
        refused(&objects, Some("prod"), names),
        "team-* team-7-prod-*"
    );
}
