//! Files that `check` once read otherwise than the cluster.

use serde_json::json;

use super::repository::Repository;
use crate::support::{Ran, portreeve, run, test_data};

async fn check(args: &str) -> Ran {
    let site = "--cluster-name lab --account 111122223333 --region eu-west-1 --oidc-issuer https://oidc.example.com/id/1";
    let mut command = portreeve();
    command.current_dir(test_data("faults")).arg("check");
    run(command.args(args.split(' ')).args(site.split(' ')), "").await
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn each_file_gets_its_verdict() {
    for (args, code, expected) in [
        (
            "sources/guardrail.yaml -",
            2,
            &["-: found no Kubernetes object"][..],
        ),
        (
            "check/same-name-iam.yaml",
            2,
            &[
                "same-name-iam.yaml:11: ",
                "same-name-iam.yaml:2,",
                "spec.forbidden",
            ],
        ),
        (
            "check/check-merge-key-differs-from-kubectl.yaml",
            2,
            &[".yaml:16: this << is ambiguous"],
        ),
        (
            "check/merge-key-order.yaml",
            2,
            &[".yaml:17: this << is ambiguous"],
        ),
        (
            "check/empty-namespace-label.yaml",
            1,
            &["till/api is refused", "Not in production"],
        ),
        (
            "check/role-unknown-fields.yaml",
            1,
            &["unknown-field: spec.AttachPolicyArns"],
        ),
        (
            "check/repeated-label.yaml",
            1,
            &[
                "warning: check/repeated-label.yaml:10: ",
                "KSV-0017",
                "Judged 2",
            ],
        ),
        (
            "check/argo-rollout.yaml",
            1,
            &["Rollout payments/checkout", "KSV-0017"],
        ),
        ("check/commit-like-tag.yaml", 0, &["Judged 1 object"]),
        ("check/name-selector-iam.yaml", 0, &["Judged 3 objects"]),
        (
            "load/aliases-one-document.yaml",
            2,
            &[
                "aliases-one-document.yaml:",
                "aliases expand past the limit",
            ],
        ),
    ] {
        let ran = check(args).await;
        let said = |text: &&str| ran.stdout.contains(text) || ran.stderr.contains(text);
        assert!(
            ran.code == Some(code) && expected.iter().all(said),
            "{args}: {ran:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn roles_of_ack_and_crossplane_are_not_taken_for_rbac() {
    let ran = check("sources").await;
    assert!(
        ran.stdout.contains("Judged 4 objects: 3 refused"),
        "{ran:?}"
    );
    assert!(!ran.stdout.contains("KSV"), "{ran:?}");
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn in_a_gitops_repository_only_the_widening_patch_is_refused() {
    let guardrail = super::GUARDRAIL.replace("}}/*", "}}-assets/*");
    let repository = Repository::with(&[("platform/guardrail.yaml", &guardrail)]);
    std::os::unix::fs::symlink(test_data("faults/check/gitops"), repository.0.join("g")).unwrap();
    let args = "g --context platform -n shop-prod";
    let expected = [
        ("g/base/kustomization.yaml", "kustomization"),
        ("g/chart/Chart.yaml", "chart"),
        ("g/chart/templates/sa.yaml", "template"),
        ("g/overlays/dev/kustomization.yaml", "kustomization"),
        ("g/overlays/dev/widen.yaml", "patch"),
        ("g/overlays/prod/env.yaml", "patch"),
        ("g/overlays/prod/kustomization.yaml", "kustomization"),
    ];
    repository.lists(args, &expected).await;
    repository
        .exits(&[(args, 0), (&format!("{args} --strict"), 1)])
        .await;

    let report = repository.report("g --context platform --render").await;
    let objects = report["objects"].as_array().unwrap().iter();
    let with_findings = objects.filter(|it| it["findings"] != json!([]));
    assert_eq!(
        Vec::from_iter(with_findings.map(|it| json!([it["file"], it["kind"], it["allowed"]]))),
        [json!([
            "g/overlays/dev/kustomization.yaml",
            "Iamrole",
            false
        ])]
    );
}
