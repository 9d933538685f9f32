//! ACK's and Crossplane's objects, in files.

use super::*;
use crate::support::test_data;

const ACK_EKS: &str = "eks.services.k8s.aws/v1alpha1";

async fn expect(cases: Vec<(Vec<Value>, &str)>) {
    for (objects, expected) in cases {
        let checked = check(&[&[guardrail(json!({}))], &objects[..]].concat(), &[]).await;
        assert_eq!(
            checked.rules(),
            expected,
            "{objects:#?}\n{}",
            checked.ran.stdout
        );
    }
}

#[tokio::test]
async fn acks_traps_are_closed() {
    let inline = |text: String| vec![ack_role(json!({"inlinePolicies": {"own": text}}))];
    let referring = |from| ack_role(json!({"policyRefs": [{"from": from}]}));
    let adopting = |object, fields: Value| {
        let fields = json!({"services.k8s.aws/adoption-policy": "adopt", "services.k8s.aws/adoption-fields": fields.to_string()});
        annotated(object, fields)
    };
    let association = |fields| {
        let spec = json!({"namespace": "shop", "serviceAccount": "api", "roleRef": {"from": {"name": "api"}}});
        vec![
            ack_role(json!({})),
            object(
                ACK_EKS,
                "PodIdentityAssociation",
                "api",
                merged(spec, &fields),
            ),
        ]
    };
    let others_role = format!("arn:aws:iam::{ACCOUNT}:role/shop_/billing_api");
    let shielded = json!({"inlinePolicies": {"own": reading("payroll")}, "policyRefs": [{"from": {"name": "read"}}]});
    expect(vec![
        (
            inline(reading("shop").replace("/*", "/a%22,%22Sid%22:%22a")),
            "",
        ),
        (
            inline(reading("shop").replace("s3:GetObject", "%2A")),
            "iam-ceiling iam-escalation iam-forbidden",
        ),
        (inline(reading("shop").replace("/*", "/100%")), "malformed"),
        (
            inline(reading("shop").replace(r#""Effect""#, r#""Effect":"Deny","Effect""#)),
            "malformed",
        ),
        (inline(" ".repeat(70_000)), "too-large"),
        (vec![ack_role(json!({"name": "billing_api"}))], "iam-name"),
        (
            vec![adopting(ack_role(json!({})), json!({"name": "admin"}))],
            "iam-name",
        ),
        (
            vec![adopting(
                object(ACK, "Role", "api", json!(null)),
                json!({"name": "shop_old"}),
            )],
            "",
        ),
        (
            vec![adopting(
                ack_policy(&reading("shop")),
                json!({"arn": ADMIN}),
            )],
            "iam-name",
        ),
        (
            vec![
                ack_policy(&reading("shop")),
                referring(json!({"name": "read"})),
            ],
            "",
        ),
        (vec![ack_policy(&reading("payroll"))], "iam-ceiling"),
        (vec![referring(json!({"name": "later"}))], "iam-reference"),
        (
            vec![referring(json!({"name": "read", "namespace": "billing"}))],
            "iam-reference",
        ),
        (
            vec![ack_policy(&denying_all()), ack_role(shielded)],
            "iam-ceiling",
        ),
        (association(json!({})), ""),
        (association(json!({"namespace": "billing"})), "iam-trust"),
        (
            association(json!({"targetRoleARN": others_role})),
            "iam-name",
        ),
        (
            vec![object(ACK, "User", "ann", json!({"name": "shop_ann"}))],
            "iam-kind",
        ),
        (
            vec![object(ACK_EKS, "Addon", "cni", json!({"name": "vpc-cni"}))],
            "",
        ),
        (
            vec![object(
                ACK_EKS,
                "Addon",
                "cni",
                json!({"serviceAccountRoleARN": others_role}),
            )],
            "iam-kind",
        ),
    ])
    .await;
}

#[tokio::test]
async fn crossplanes_traps_are_closed() {
    let initially = |fields: Value| {
        vec![merged(
            crossplane_role(json!({})),
            &json!({"spec": {"initProvider": fields}}),
        )]
    };
    let attachment = |fields| {
        crossplane(
            "RolePolicyAttachment",
            "a",
            merged(json!({"role": "shop.api"}), &fields),
        )
    };
    let policy = |bucket| {
        let labels = json!({"metadata": {"labels": {"use": "read"}}});
        merged(
            crossplane("Policy", "shop.read", json!({"policy": reading(bucket)})),
            &labels,
        )
    };
    let selecting = attachment(json!({"policyArnSelector": {"matchLabels": {"use": "read"}}}));
    let observing = |object| {
        merged(
            object,
            &json!({"spec": {"managementPolicies": ["Observe"]}}),
        )
    };
    let external = |object, name| annotated(object, json!({"crossplane.io/external-name": name}));
    let cluster_scoped = |object, claim: Value| {
        let metadata =
            json!({"namespace": null, "labels": {"crossplane.io/claim-namespace": claim}});
        merged(
            object,
            &json!({"apiVersion": "iam.aws.upbound.io/v1beta1", "metadata": metadata}),
        )
    };
    let wide = || {
        crossplane_role(json!({"inlinePolicy": [{"name": "own", "policy": reading("payroll")}]}))
    };
    let own_policy = crossplane(
        "RolePolicy",
        "own",
        json!({"role": "shop.api", "policy": reading("shop")}),
    );
    let shielded = crossplane_role(json!({"inlinePolicy": [
        {"name": "wide", "policy": reading("payroll")}, {"name": "deny", "policy": denying_all()},
    ]}));
    let again = json!({"inlinePolicy": [{}, {}, {"name": "deny", "policy": reading("shop")}]});
    let association = |fields| {
        let spec = json!({"forProvider": merged(json!({"roleArn": "shop.api"}), &fields)});
        object(
            "eks.aws.m.upbound.io/v1beta1",
            "PodIdentityAssociation",
            "a",
            spec,
        )
    };
    let on_path = |path| {
        merged(
            policy("shop"),
            &json!({"spec": {"forProvider": {"path": path}}}),
        )
    };
    expect(vec![
        (vec![shielded.clone(), own_policy.clone()], ""),
        (
            vec![
                shielded.clone(),
                external(own_policy.clone(), "shop.api:deny"),
            ],
            "iam-name",
        ),
        (
            vec![merged(shielded, &json!({"spec": {"initProvider": again}}))],
            "iam-ceiling",
        ),
        (vec![association(json!({"namespace": "shop"}))], ""),
        (vec![association(json!({}))], "iam-trust"),
        (vec![on_path("/photo/")], ""),
        (vec![on_path("/photo")], "iam-name"),
        (
            initially(json!({"inlinePolicy": [{"policy": reading("payroll")}]})),
            "iam-ceiling",
        ),
        (
            initially(json!({"assumeRolePolicy": trusting("billing:api").to_string()})),
            "iam-trust",
        ),
        (
            vec![external(crossplane_role(json!({})), "admin")],
            "iam-name",
        ),
        (vec![observing(external(wide(), "admin"))], ""),
        (vec![attachment(json!({"policyArn": VOUCHED}))], ""),
        (
            vec![attachment(
                json!({"policyArn": VOUCHED, "role": "billing.api"}),
            )],
            "iam-name",
        ),
        (vec![own_policy.clone()], ""),
        (vec![external(own_policy, "admin:guard")], "iam-name"),
        (vec![policy("shop"), selecting.clone()], ""),
        (
            vec![observing(policy("shop")), selecting.clone()],
            "iam-managed-policy",
        ),
        (vec![selecting], "iam-reference"),
        (
            vec![crossplane("AccessKey", "key", json!({"user": "admin"}))],
            "iam-kind",
        ),
        (
            vec![cluster_scoped(crossplane_role(json!({})), json!("billing"))],
            "iam-name iam-trust",
        ),
        (
            vec![cluster_scoped(
                external(crossplane_role(json!({})), "any"),
                json!(null),
            )],
            "",
        ),
        (vec![cluster_scoped(wide(), json!(null))], "iam-ceiling"),
    ])
    .await;
}

#[tokio::test]
async fn an_object_that_no_guardrail_selects_is_listed() {
    let checked = check(&[ack_role(json!({"policies": [ADMIN]}))], &[]).await;
    assert_eq!(
        checked.not_judged(),
        ["api: no IamGuardrail selects its namespace"]
    );
    assert_eq!(checked.ran.code, Some(0));
}

#[tokio::test]
async fn the_platforms_association_with_a_role_from_elsewhere_is_listed() {
    let spec = json!({"forProvider": {"namespace": "shop", "roleArn": "admin"}});
    let association = object(
        "eks.aws.upbound.io/v1beta1",
        "PodIdentityAssociation",
        "a",
        spec,
    );
    let listed = check(&[guardrail(json!({})), association], &[])
        .await
        .not_judged();
    assert!(
        listed[0].contains("no object declares the role"),
        "{listed:?}"
    );
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn the_known_ways_round_a_guardrail_break_its_ceiling() {
    let read =
        |name: &str| std::fs::read(test_data(&format!("faults/sources/{name}.yaml"))).unwrap();
    for name in [
        "ack-admin",
        "ack-percent-encoded",
        "crossplane-init-provider",
    ] {
        let checked = check_files(&[read("guardrail"), read(name)], &[]).await;
        assert!(
            checked.rules().contains("iam-ceiling"),
            "{name}: {}",
            checked.ran.stdout
        );
    }
}
