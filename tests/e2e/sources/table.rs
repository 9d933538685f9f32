//! One table of roles, in the spelling of each source.

use super::*;

const SOURCES: [&str; 5] = ["AWS", "Terraform", "ACK", "Crossplane", "Iamrole"];

#[derive(Clone)]
struct Role {
    trust: Value,
    statements: Vec<Value>,
    managed: Vec<&'static str>,
    boundary: Option<String>,
    tags: Value,
}

fn role(statements: &[Value]) -> Role {
    Role {
        trust: trusting("shop:api"),
        statements: statements.to_vec(),
        managed: Vec::new(),
        boundary: None,
        tags: json!({}),
    }
}

fn harmless() -> Role {
    role(&[allow("s3:GetObject", "arn:aws:s3:::acme-shop/*")])
}

impl Role {
    fn spelt_for(&self, source: &str) -> Value {
        let (policy, trust) = (document(&self.statements), &self.trust);
        let (text, trust_text) = (policy.to_string(), trust.to_string());
        let tags = || self.tags.as_object().unwrap().iter();
        let pairs =
            |key: &str, value: &str| Vec::from_iter(tags().map(|(k, v)| json!({key: k, value: v})));
        match source {
            "AWS" => {
                let attached = self.managed.iter().map(|arn| json!({"PolicyArn": arn}));
                let mut detail = json!({
                    "RoleName": "shop_api", "Arn": format!("arn:aws:iam::{ACCOUNT}:role/shop_api"),
                    "AssumeRolePolicyDocument": trust, "Tags": pairs("Key", "Value"),
                    "RolePolicyList": [{"PolicyName": "own", "PolicyDocument": policy}],
                    "AttachedManagedPolicies": Vec::from_iter(attached),
                });
                if let Some(arn) = &self.boundary {
                    detail["PermissionsBoundary"] = json!({"PermissionsBoundaryArn": arn});
                }
                json!({"RoleDetailList": [detail], "Policies": []})
            }
            "Terraform" => {
                let after = json!({
                    "name": "shop_api", "assume_role_policy": trust_text,
                    "permissions_boundary": self.boundary, "tags_all": self.tags,
                });
                let own = json!({"role": "shop_api", "name": "own", "policy": text});
                let mut changes = vec![
                    created("aws_iam_role.api", after, json!({})),
                    created("aws_iam_role_policy.own", own, json!({})),
                ];
                changes.extend(self.managed.iter().map(|arn| {
                    let after = json!({"role": "shop_api", "policy_arn": arn});
                    created("aws_iam_role_policy_attachment.managed", after, json!({}))
                }));
                plan(&changes)
            }
            "ACK" => ack_role(json!({
                "assumeRolePolicyDocument": trust_text, "inlinePolicies": {"own": text},
                "policies": self.managed, "permissionsBoundary": self.boundary, "tags": pairs("key", "value"),
            })),
            "Crossplane" => crossplane_role(json!({
                "assumeRolePolicy": trust_text, "inlinePolicy": [{"name": "own", "policy": text}],
                "managedPolicyArns": self.managed, "permissionsBoundary": self.boundary, "tags": self.tags,
            })),
            _ => {
                let spec = json!({"PolicyDocument": policy, "AssumeRolePolicyDocument": trust});
                object("iammanager.keikoproj.io/v1alpha1", "Iamrole", "api", spec)
            }
        }
    }
}

#[tokio::test]
async fn every_source_gets_the_same_refusals_in_the_same_words() {
    let own = "arn:aws:s3:::acme-shop/*";
    let deny = json!({"Effect": "Deny", "Action": "s3:DeleteObject", "Resource": "*"});
    let with_trust = |trust| Role {
        trust,
        ..harmless()
    };
    let mut and_a_stranger = trusting("shop:api");
    let stranger = json!({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": "999988887777"}});
    and_a_stranger["Statement"]
        .as_array_mut()
        .unwrap()
        .push(stranger);
    for (role, expected) in [
        (harmless(), ""),
        (
            role(&[allow("s3:GetObject", "arn:aws:s3:::payroll/*")]),
            "iam-ceiling",
        ),
        (role(&[allow("s3:*Object", own)]), "iam-forbidden"),
        (role(&[allow("s3:*Object", own), deny]), ""),
        (
            role(&[allow("iam:PassRole", "*"), allow("ec2:RunInstances", "*")]),
            "iam-escalation",
        ),
        (with_trust(and_a_stranger), "iam-trust"),
    ] {
        let mut messages = Vec::new();
        for source in SOURCES {
            let checked = check(&[guardrail(json!({})), role.spelt_for(source)], &[]).await;
            assert_eq!(
                checked.rules(),
                expected,
                "{source}: {}",
                checked.ran.stdout
            );
            assert_eq!(checked.not_judged(), [""; 0], "{source}");
            messages.push(Vec::from_iter(
                checked.refusals().map(|(_, it)| it["message"].clone()),
            ));
        }
        assert!(
            messages.iter().all(|it| *it == messages[0]),
            "{messages:#?}"
        );
    }
}

#[tokio::test]
async fn managed_policies_boundaries_denies_and_tags_are_judged_alike() {
    let managed = |arn| Role {
        managed: vec![arn],
        ..harmless()
    };
    let bounded = |name: &str| Role {
        boundary: Some(format!("arn:aws:iam::{ACCOUNT}:policy/{name}")),
        ..harmless()
    };
    let tagged = |key: &str| Role {
        tags: json!({key: "a"}),
        ..harmless()
    };
    let deny = json!({"Effect": "Deny", "Action": "sqs:*", "Resource": "*"});
    let wider_deny = json!({"Effect": "Deny", "Action": ["sqs:*", "sns:*"], "Resource": "*"});
    let unread = "arn:aws:iam::aws:policy/ReadOnlyAccess";
    let teams = "arn:aws:iam::123456789012:policy/shop_own";
    let boundary = json!({"permissionsBoundary": "tenant"});
    for (fields, role, expected) in [
        (json!({}), managed(VOUCHED), ""),
        (json!({}), managed(unread), "iam-managed-policy"),
        (
            json!({}),
            managed(ADMIN),
            "iam-ceiling iam-escalation iam-forbidden",
        ),
        (
            json!({"managedPolicies": [teams]}),
            managed(teams),
            "iam-managed-policy",
        ),
        (boundary.clone(), harmless(), "iam-boundary"),
        (boundary.clone(), bounded("other"), "iam-boundary"),
        (boundary, bounded("tenant"), ""),
        (
            json!({"permissionsBoundary": "shop_own"}),
            bounded("shop_own"),
            "iam-boundary",
        ),
        (
            json!({"attachedDenies": [deny]}),
            harmless(),
            "iam-attached-deny",
        ),
        (
            json!({"attachedDenies": [deny]}),
            role(&[harmless().statements.remove(0), wider_deny]),
            "",
        ),
        (json!({}), tagged("team"), "iam-tags"),
        (json!({"tagKeys": ["*"]}), tagged("team"), ""),
        (
            json!({"tagKeys": ["*"]}),
            tagged("portreeve.dev/namespace"),
            "iam-tag",
        ),
    ] {
        for source in &SOURCES[..4] {
            let checked = check(&[guardrail(fields.clone()), role.spelt_for(source)], &[]).await;
            assert_eq!(
                checked.rules(),
                expected,
                "{source}, {fields}: {}",
                checked.ran.stdout
            );
        }
    }
}

#[tokio::test]
async fn a_policy_passes_only_if_every_ceiling_or_its_exemption_vouches() {
    let role = Role {
        managed: vec![VOUCHED],
        ..harmless()
    }
    .spelt_for("AWS");
    let second = merged(
        guardrail(json!({"managedPolicies": null})),
        &json!({"metadata": {"name": "second"}}),
    );
    let spec = json!({"guardrails": ["second"], "namespaces": ["shop"], "managedPolicies": [VOUCHED], "reason": "Traces."});
    let exemption = json!({
        "apiVersion": "portreeve.dev/v1alpha1", "kind": "IamExemption", "metadata": {"name": "x"}, "spec": spec,
    });
    let mut files = vec![guardrail(json!({})), second, role];
    assert_eq!(check(&files, &[]).await.rules(), "iam-managed-policy");
    files.push(exemption);
    assert_eq!(check(&files, &[]).await.rules(), "");
    files[3]["spec"]["expires"] = "2020-01-01".into();
    assert_eq!(check(&files, &[]).await.rules(), "iam-managed-policy");
}

#[tokio::test]
async fn a_trust_policy_decides_which_guardrails_apply() {
    let named =
        |name| json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}});
    let labelled = json!({"namespaceSelector": {"matchLabels": {"tier": "gold"}}});
    let lambda = json!({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": "lambda.amazonaws.com"}});
    for (fields, trust, rules, reason) in [
        (labelled, trusting("*"), "iam-ceiling iam-trust", ""),
        (named("shop"), trusting("sh*:api"), "iam-trust", ""),
        (
            named("shop"),
            trusting("team-*:api"),
            "",
            "no IamGuardrail selects",
        ),
        (
            named("shop"),
            trusting("billing:api"),
            "",
            "no IamGuardrail selects",
        ),
        (json!({}), document(&[lambda]), "", "no pod of this cluster"),
    ] {
        let role = Role {
            trust,
            ..harmless()
        };
        for source in &SOURCES[..2] {
            let checked = check(&[guardrail(fields.clone()), role.spelt_for(source)], &[]).await;
            assert_eq!(checked.rules(), rules, "{source}: {}", checked.ran.stdout);
            let listed = checked.not_judged().concat();
            assert!(
                listed.contains(reason) && listed.is_empty() == reason.is_empty(),
                "{listed}"
            );
        }
    }
}

#[tokio::test]
async fn roles_of_different_sources_open_a_path_together() {
    let [passes, runs] = ["iam:PassRole", "ec2:RunInstances"].map(|it| role(&[allow(it, "*")]));
    for source in &SOURCES[..4] {
        let mut files = vec![guardrail(json!({})), passes.spelt_for(source)];
        assert_eq!(check(&files, &[]).await.rules(), "", "{source}");
        files.push(runs.spelt_for("Iamrole"));
        let checked = check(&files, &[]).await;
        assert!(
            checked.ran.stdout.contains("of the Iamrole"),
            "{source}: {}",
            checked.ran.stdout
        );
        assert_eq!(checked.rules(), "iam-escalation");
    }
}
