//! Ceilings, Denies and trust statements that do not mean what they appear to, through `check`.

use serde_json::{Value, json};

use crate::policy::{allowing, compare};
use crate::support::{portreeve, run, test_data};

/// The last Iamrole in the report, and the whole report's findings.
struct Verdict {
    allowed: bool,
    findings: Vec<Value>,
}

async fn check(files: &[&str], account: &str, stdin: &str) -> Verdict {
    let mut command = portreeve();
    command.args(["check", "--format=json", "--cluster-name=lab"]);
    command.args(["--region=eu-west-1", "--account", account]);
    command.arg("--oidc-issuer=https://oidc.example.com/id/1");
    let ran = run(command.args(files), stdin).await;
    let report: Value = ran.stdout.parse().unwrap_or_else(|_| panic!("{ran:?}"));
    let objects = report["objects"].as_array().unwrap();
    let role = objects.iter().rfind(|object| object["kind"] == "Iamrole");
    let findings = objects
        .iter()
        .flat_map(|o| o["findings"].as_array().unwrap());
    Verdict {
        allowed: role.unwrap()["allowed"] == true,
        findings: findings.cloned().collect(),
    }
}

async fn check_data(names: &[&str], account: &str) -> Verdict {
    let path = |name| test_data(&format!("faults/guardrails/{name}.yaml"));
    let paths: Vec<_> = names.iter().map(path).collect();
    let paths: Vec<_> = paths.iter().map(|path| path.to_str().unwrap()).collect();
    check(&paths, account, "").await
}

impl Verdict {
    fn paths_of(&self, id: &str) -> Vec<&str> {
        let found = self.findings.iter().filter(|finding| finding["id"] == id);
        found
            .map(|finding| finding["path"].as_str().unwrap())
            .collect()
    }
}

#[tokio::test]
async fn a_guardrail_keeps_a_star_in_its_field_and_the_policy_command_does_not() {
    let ceiling = allowing(["s3:*", "sqs:*"], "arn:aws:*:*:*:shop_*");
    let guardrail = json!({"apiVersion": "portreeve.dev/v1alpha1", "kind": "IamGuardrail",
        "metadata": {"name": "teams"}, "spec": {"ceiling": ceiling}});
    for (action, resource, allowed) in [
        ("sqs:SendMessage", "arn:aws:sqs:*:*:shop_*", true),
        ("s3:PutObject", "arn:aws:s3:::payroll/*:shop_*", false),
    ] {
        let policy = allowing(action, resource);
        let role = json!({"apiVersion": "iammanager.keikoproj.io/v1alpha1", "kind": "Iamrole",
            "metadata": {"name": "api", "namespace": "shop",
                "annotations": {"iam.amazonaws.com/irsa-service-account": "api"}},
            "spec": {"PolicyDocument": policy}});
        let objects = json!([guardrail, role]).to_string();
        let verdict = check(&["-"], "111122223333", &objects).await;
        assert_eq!(verdict.allowed, allowed, "{:?}", verdict.findings);
        assert_eq!(verdict.paths_of("iam-ceiling").len(), usize::from(!allowed));
        compare(&["within"], &policy.to_string(), &ceiling)
            .await
            .success();
    }
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn each_role_that_only_appears_to_keep_its_guardrail_is_refused() {
    for (file, id) in [
        ("ceiling-star-runs-into-other-buckets", "iam-ceiling"),
        ("deny-relies-on-star-crossing-colons", "iam-forbidden"),
        ("deny-with-empty-operator", "iam-invalid"),
        ("forbidden-rule-short-of-a-field", "iam-forbidden"),
        ("session-tags-skip-tagkeys", "iam-tags"),
        ("trust-saml-provider-named-like-oidc", "iam-trust"),
    ] {
        let verdict = check_data(&[file], "111122223333").await;
        let is_refused = !verdict.allowed && !verdict.paths_of(id).is_empty();
        assert!(is_refused, "{file}: {:#?}", verdict.findings);
    }
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn each_arn_rule_and_trust_statement_that_cannot_work_draws_a_warning() {
    for (files, list, count) in [
        (["platform", "malformed-arns"].as_slice(), "Resource", 6),
        (&["platform", "trust-that-cannot-work"], "Statement", 3),
        (&["forbidden-rule-short-of-a-field"], "resources", 2),
    ] {
        let verdict = check_data(files, "123456789012").await;
        let paths = verdict.paths_of("iam-no-effect");
        assert_eq!(paths.len(), count, "{:#?}", verdict.findings);
        for (index, path) in paths.into_iter().enumerate() {
            assert!(path.contains(&format!("{list}[{index}]")), "{path}");
        }
        assert_eq!(verdict.allowed, files.len() == 2, "{:#?}", verdict.findings);
    }
}
