//! Admission with the real CRDs. The test makes the writes that the controllers would.

use std::{fs::File, io::Read};

use flate2::read::GzDecoder;

use super::*;
use crate::support::{Manifest, Stack, eventually, test_data};

const ACK_ROLE: &str = "iam.services.k8s.aws/v1alpha1/Role";
const ATTACHMENT: &str = "iam.aws.m.upbound.io/v1beta1/RolePolicyAttachment";

fn crds(product: &str) -> Value {
    let files = std::fs::read_dir(test_data(&format!("crds/{product}"))).unwrap();
    let paths = files.map(|entry| entry.unwrap().path());
    let crds = paths.flat_map(|path| match path.extension().unwrap().to_str() {
        Some("yaml") => path.objects(),
        Some("gz") => {
            let mut text = String::new();
            GzDecoder::new(File::open(path).unwrap())
                .read_to_string(&mut text)
                .unwrap();
            text.objects()
        }
        _ => Vec::new(),
    });
    crds.collect()
}

async fn violators(stack: &Stack, expected: &[&str]) {
    eventually("the guardrail's status", || async {
        let guardrail = stack.get("IamGuardrail", "", "teams").await.unwrap();
        let all = guardrail["status"]["violations"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        let names: Vec<_> = all
            .iter()
            .map(|it| format!("{} {}", it["kind"], it["name"]).replace('"', ""))
            .collect();
        if names == expected {
            Ok(())
        } else {
            Err(names)
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn ack_and_crossplane_are_admitted_judged_again_and_never_trapped() {
    let builder = Stack::builder().features("iam").existing(crds("ack"));
    let admit = ["--admit", "ack,crossplane"];
    let stack = builder.manifests_args(&admit).args(&admit).start().await;
    let shop = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}});
    stack.apply(shop).await.unwrap();

    let user = object(ACK, "User", "ann", json!({"name": "ann"}));
    let warnings = eventually("an answer", || stack.apply(&user)).await;
    assert!(warnings.concat().contains("did not judge"), "{warnings:?}");
    stack.apply(guardrail(json!({}))).await.unwrap();
    violators(&stack, &["User.iam.services.k8s.aws ann"]).await;
    stack
        .refuses(merged(user, &json!({"spec": {"policies": [ADMIN]}})))
        .await
        .mentions("no guardrail can judge");
    stack.delete(&format!("{ACK}/User"), "shop", "ann").await;

    ack(&stack).await;
    // The CRDs come after Portreeve has started.
    stack.apply(crds("crossplane")).await.unwrap();
    crossplane_objects(&stack).await;

    // A tighter guardrail names what is stored, and still lets the controller finish with it.
    stack
        .apply(guardrail(json!({"roleNames": ["{{namespace}}.*"]})))
        .await
        .unwrap();
    violators(
        &stack,
        &[
            "Role.iam.services.k8s.aws api",
            "Policy.iam.services.k8s.aws read",
        ],
    )
    .await;
    stack
        .event(ACK_ROLE, "shop", "api", "GuardrailViolated")
        .await;
    let defaults = json!({"spec": {"path": "/", "maxSessionDuration": 3600}});
    stack
        .patch(ACK_ROLE, "shop", "api", defaults)
        .await
        .unwrap();
    stack
        .delete(
            "CustomResourceDefinition",
            "",
            "policies.iam.services.k8s.aws",
        )
        .await;
    violators(&stack, &["Role.iam.services.k8s.aws api"]).await;
    stack.server.kill();
    stack.delete(ACK_ROLE, "shop", "api").await;
    stack
        .patch(
            ACK_ROLE,
            "shop",
            "api",
            json!({"metadata": {"finalizers": null}}),
        )
        .await
        .unwrap();
    stack.gone(ACK_ROLE, "shop", "api").await;
}

async fn ack(stack: &Stack) {
    let role = ack_role(json!({"policyRefs": [{"from": {"name": "read"}}]}));
    stack.refuses(&role).await.mentions("names no Policy");
    stack.apply(ack_policy(&reading("shop"))).await.unwrap();
    eventually("the Policy to be seen", || stack.apply(&role)).await;
    let finalizer = json!({"metadata": {"finalizers": ["finalizers.iam.services.k8s.aws/Role"]}});
    stack
        .patch(ACK_ROLE, "shop", "api", finalizer)
        .await
        .unwrap();
    stack
        .refuses(ack_policy(&reading("payroll")))
        .await
        .mentions("acme-payroll");
    stack
        .refuses(ack_role(json!({"name": "admin"})))
        .await
        .mentions("roleNames");
    let spec = json!({"clusterName": "test", "namespace": "billing", "serviceAccount": "api", "roleRef": {"from": {"name": "api"}}});
    let association = object(
        "eks.services.k8s.aws/v1alpha1",
        "PodIdentityAssociation",
        "api",
        spec,
    );
    stack
        .refuses(association)
        .await
        .mentions("another namespace's pods");
}

async fn crossplane_objects(stack: &Stack) {
    let passing = document(&[allow("iam:PassRole", "*")]).to_string();
    let role = crossplane_role(json!({"inlinePolicy": [{"name": "own", "policy": passing}]}));
    eventually("the role to be admitted", || stack.apply(&role)).await;
    let providers = json!({
        "metadata": {"annotations": {"crossplane.io/external-name": "shop.api", "crossplane.io/external-create-pending": "2030-01-01T00:00:00Z"}},
        "spec": {"forProvider": {"path": "/", "tags": {"crossplane-kind": "role.iam.aws.m.upbound.io", "crossplane-name": "shop.api"}}},
    });
    stack
        .patch(&format!("{CROSSPLANE}/Role"), "shop", "shop.api", providers)
        .await
        .unwrap();
    let hidden = json!({"spec": {"initProvider": {"managedPolicyArns": [ADMIN]}}});
    stack
        .refuses(merged(role, &hidden))
        .await
        .mentions("initProvider");

    let selectors = json!({"roleSelector": {"matchControllerRef": true}, "policyArnSelector": {"matchLabels": {"a": "b"}}});
    stack
        .apply(crossplane("RolePolicyAttachment", "a", selectors))
        .await
        .unwrap();
    let resolve = |fields: Value| {
        stack.patch(
            ATTACHMENT,
            "shop",
            "a",
            json!({"spec": {"forProvider": fields}}),
        )
    };
    resolve(json!({"role": "shop.api", "policyArn": ADMIN}))
        .await
        .unwrap_err()
        .mentions("policyArn");
    resolve(json!({"role": "admin", "policyArn": VOUCHED}))
        .await
        .unwrap_err()
        .mentions("roleNames");
    resolve(json!({"role": "shop.api", "policyArn": VOUCHED}))
        .await
        .unwrap();
    stack
        .refuses(crossplane("AccessKey", "key", json!({"user": "admin"})))
        .await
        .mentions("AccessKey");

    let claimed = json!({
        "apiVersion": "iam.aws.upbound.io/v1beta1",
        "metadata": {"name": "admin", "namespace": null, "labels": {"crossplane.io/claim-namespace": "shop"}},
    });
    stack
        .refuses(merged(crossplane_role(json!({})), &claimed))
        .await
        .mentions("roleNames");

    let spec = json!({"PolicyDocument": document(&[allow("ec2:RunInstances", "*")]), "AssumeRolePolicyDocument": trusting("shop:api")});
    let other_half = object(
        "iammanager.keikoproj.io/v1alpha1",
        "Iamrole",
        "runner",
        spec,
    );
    eventually("the Iamrole to be refused", || async {
        match stack.dry_run(&other_half).await {
            Err(refusal) if refusal.message.contains(r#"of the Role "shop.api""#) => Ok(()),
            other => Err(other),
        }
    })
    .await;
}
