//! No file can hide, replace or lose the context that the rest are judged under.

use serde_json::{Value, json};

use super::{GUARDRAIL, ROLE, check, parsed};
use crate::support::{ControlPlane, Manifest, Scratch, portreeve, repository, run};

const STRICT: &str = "
apiVersion: portreeve.dev/v1alpha1
kind: IamGuardrail
metadata: {name: strict}
spec:
  namespaceSelector: {matchLabels: {tier: prod}}
  forbidden: [{actions: ['s3:GetObject']}]
";
const NAMESPACE: &str =
    "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: shop\n  labels:\n    tier: prod\n";
const COMMANDS: [&str; 3] = ["check .", "explain -f .", "who-can s3:GetObject -f ."];

async fn on_two_files(command: &str, first: &Value, second: &Value) -> crate::support::Ran {
    let folder = Scratch::create();
    folder.write("a.json", first.to_string());
    folder.write("b.json", second.to_string());
    run(
        portreeve()
            .current_dir(folder.join(""))
            .args(command.split(' ')),
        "",
    )
    .await
}

#[tokio::test]
async fn two_of_one_name_must_agree_in_every_command() {
    for (api_version, kind, name, field) in [
        ("portreeve.dev/v1alpha1", "IamGuardrail", "a", "/spec"),
        ("portreeve.dev/v1alpha1", "ExceptionGuardrail", "a", "/spec"),
        ("portreeve.dev/v1alpha1", "PolicyBypass", "a", "/spec"),
        ("portreeve.dev/v1alpha1", "AwsConfig", "default", "/spec"),
        ("portreeve.dev/v1alpha1", "AuditConfig", "default", "/spec"),
        ("kyverno.io/v1", "ClusterPolicy", "a", "/spec"),
        ("kyverno.io/v1", "Policy", "a", "/metadata/annotations"),
        ("policies.kyverno.io/v1", "ValidatingPolicy", "a", "/spec"),
        ("v1", "Namespace", "a", "/metadata/labels"),
        (
            "v1",
            "ConfigMap",
            "iam-manager-iamroles-v1alpha1-configmap",
            "/data",
        ),
        ("v1", "ServiceAccount", "a", "/metadata/annotations"),
    ] {
        let metadata = json!({"name": name, "namespace": "iam-manager-system", "labels": {}, "annotations": {}});
        let first = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": {}, "data": {}});
        let mut second = first.clone();
        second.pointer_mut(field).unwrap()["added"] = json!("x");
        for command in &COMMANDS[usize::from(kind == "ServiceAccount")..] {
            let same = on_two_files(command, &first, &first).await;
            assert_ne!(same.code, Some(2), "{command}, {kind}: {same:?}");
            let ran = on_two_files(command, &first, &second).await;
            let expected = format!(
                "./b.json:1: {kind} \"{name}\" is also at ./a.json:1, and the two differ at "
            );
            assert!(
                ran.code == Some(2) && ran.stderr.contains(&expected),
                "{command}, {kind}: {ran:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_namespace_keeps_its_guardrails_or_fails_the_run() {
    for (namespace, code, text) in [
        (
            format!("{NAMESPACE}    owner:\n  annotations: {{note: }}\n"),
            1,
            "guardrail \"strict\"",
        ),
        (
            format!("{NAMESPACE}    tier: prod\n"),
            1,
            "guardrail \"strict\"",
        ),
        (
            format!("{NAMESPACE}    audited: yes\n"),
            2,
            "n.yaml:7: Namespace \"shop\" cannot be read: metadata.labels.audited",
        ),
        (
            NAMESPACE.replace("  name: shop\n", ""),
            2,
            "cannot be read: metadata.name",
        ),
        (
            NAMESPACE.replace("labels", "label"),
            1,
            "did you mean labels?",
        ),
        (
            NAMESPACE.replace("  labels", "labels"),
            1,
            "unknown-field: labels",
        ),
        (NAMESPACE.replace("v1", "core/v1"), 1, "Namespace is in v1"),
    ] {
        let ran = check(
            &[("n.yaml", &namespace), ("s.yaml", STRICT), ("r.yaml", ROLE)],
            ". --fail-on CRITICAL",
        )
        .await;
        assert!(
            ran.code == Some(code) && (ran.stdout.contains(text) || ran.stderr.contains(text)),
            "{namespace}{ran:?}"
        );
    }
}

#[tokio::test]
async fn a_blank_label_that_decides_a_guardrail_is_ambiguous() {
    let selector = "matchExpressions: [{key: owner, operator: Exists}]";
    let guardrail = STRICT.replace("matchLabels: {tier: prod}", selector);
    for (value, code) in [("", 2), ("''", 1)] {
        let namespace = format!("{NAMESPACE}    owner: {value}\n");
        let ran = check(
            &[
                ("n.yaml", &namespace),
                ("s.yaml", &guardrail),
                ("r.yaml", ROLE),
            ],
            ".",
        )
        .await;
        assert_eq!(ran.code, Some(code), "{ran:?}");
        assert_eq!(
            ran.stderr.contains("n.yaml:7: the blank label \"owner\""),
            code == 2
        );
    }
}

#[tokio::test]
async fn explain_warns_of_settings_that_it_cannot_use() {
    let config = json!({"apiVersion": "portreeve.dev/v1alpha1", "kind": "AwsConfig", "metadata": {"name": "default"}, "spec": {"region": 7}});
    let ran = on_two_files("explain -f .", &config, &ROLE.objects()[0]).await;
    assert!(
        ran.stderr
            .contains("./a.json:1: the cluster would refuse this object: spec.region"),
        "{ran:?}"
    );
}

#[tokio::test]
async fn a_pipe_that_yields_nothing_fails_beside_good_files() {
    let ran = check(&[("a.yaml", ROLE)], ". -").await;
    assert_eq!(ran.code, Some(2));
    assert!(
        ran.stderr.contains("-: found no Kubernetes object"),
        "{ran:?}"
    );
}

#[tokio::test]
async fn another_products_role_is_not_called_allowed() {
    let role =
        "{apiVersion: iam.services.k8s.aws/v1alpha1, kind: Role, metadata: {name: a}, spec: {}}";
    let report = parsed(&check(&[("a.yaml", role)], "a.yaml --format json").await);
    let reason = "no IamGuardrail selects its namespace";
    let role = json!({"file": "a.yaml", "kind": "Role", "name": "a", "reason": reason});
    assert_eq!(report, json!({"objects": [], "notJudged": [role]}));
}

#[tokio::test]
async fn fields_and_blanks_fare_as_on_a_real_api_server() {
    let plane = ControlPlane::start().await;
    for crd in [
        "iamroles.iammanager.keikoproj.io",
        "iamguardrails.portreeve.dev",
        "exceptionguardrails.portreeve.dev",
    ] {
        plane
            .apply(repository(&format!("crds/{crd}.yaml")))
            .await
            .unwrap();
    }
    let exceptions = "{apiVersion: portreeve.dev/v1alpha1, kind: ExceptionGuardrail, metadata: {name: a}, spec: {}}";

    // What the server stored agrees with the file that it came from.
    let blanks = format!(
        "{NAMESPACE}    owner:\n---{}  enforcement:\n---\n{exceptions}\n",
        STRICT
            .replace("tier: prod", "tier: prod, zone: ")
            .replace("name: strict", "name: strict, labels: {a: }")
    );
    let created = NAMESPACE.replace("shop", "till") + "    owner:\n";
    plane
        .kubectl(&["create", "-f", "-"], &created)
        .await
        .success();
    plane
        .kubectl(&["apply", "-f", "-"], &blanks)
        .await
        .success();
    let blanks = format!("{blanks}---\n{created}");

    let dump = plane
        .kubectl(&["get", "-f", "-", "-o", "yaml"], &blanks)
        .await
        .success();
    check(&[("file.yaml", &blanks), ("dump.yaml", &dump)], ".")
        .await
        .success();

    for (text, unknown) in [
        (ROLE.to_owned(), None),
        (
            ROLE.replace("spec:\n", "spec:\n  AttachPolicyArns: [a]\n"),
            Some("spec.AttachPolicyArns"),
        ),
        (
            ROLE.replace("spec:\n", "spec:\n  roleName: a\n"),
            Some("spec.roleName"),
        ),
        (
            ROLE.replace("metadata:\n", "metadata:\n  lables: {}\n"),
            Some("metadata.lables"),
        ),
        (format!("{ROLE}RoleName: a\n"), Some("RoleName")),
        (
            STRICT.replace("matchLabels", "matchLabel"),
            Some("spec.namespaceSelector.matchLabel"),
        ),
        (
            STRICT.replace("actions:", "why: a, actions:"),
            Some("spec.forbidden[0].why"),
        ),
        (
            format!("{GUARDRAIL}enforcement: Warn\n").replace("teams", "b"),
            Some("enforcement"),
        ),
        (
            exceptions.replace("spec: {}", "spec: {namespaceSelector: {tier: a}}"),
            Some("spec.namespaceSelector.tier"),
        ),
    ] {
        let live = plane
            .kubectl(&["create", "--dry-run=server", "-f", "-"], &text)
            .await;
        let report = parsed(&check(&[("a.yaml", &text)], ". --format json").await);
        let verdict = &report["objects"][0];
        assert_eq!(live.code == Some(0), unknown.is_none(), "{live:?}");
        assert_eq!(verdict["allowed"], unknown.is_none(), "{verdict}");
        if let Some(path) = unknown {
            assert!(
                live.stderr.contains(&format!("unknown field \"{path}\"")),
                "{live:?}"
            );
            let findings = verdict["findings"].as_array().unwrap().iter();
            assert_eq!(
                findings.filter(|it| it["path"] == path).count(),
                1,
                "{verdict}"
            );
        }
    }
}

#[tokio::test]
async fn roles_with_one_generate_name_are_judged_together() {
    let role = |action: &str| {
        let role = ROLE.replace("\n  name: api", "\n  generateName: api-");
        let role = role.replace("[arn:aws:s3:::acme-shop/*]", "['*']");
        let account = format!("account: a{}", action.len());
        role.replace("s3:GetObject", action)
            .replace("account: api", &account)
    };
    let roles = [role("iam:PassRole"), role("ec2:RunInstances")].join("---\n");
    let wide = GUARDRAIL.replace("s3:Get*", "*");
    let wide = wide.replace("arn:aws:s3:::acme-{{namespace}}/*", "*");
    let ran = check(&[("guardrail.yaml", &wide), ("roles.yaml", &roles)], ".").await;
    assert!(ran.stdout.contains("pass-a-role-to-ec2"), "{ran:?}");
}

#[tokio::test]
async fn an_edit_cannot_take_a_later_roles_service_account() {
    let role = |name: &str, account: &str| {
        let role = ROLE.replace("name: api", &format!("name: {name}"));
        role.replace("account: api", &format!("account: {account}"))
    };
    let roles = [role("a", "a"), role("b", "b"), role("a", "b")].join("---\n");
    let ran = check(&[("roles.yaml", &roles)], ".").await;
    assert!(ran.stdout.contains("\"b\" already uses"), "{ran:?}");
    assert!(ran.stdout.contains(" 1 refused"), "{ran:?}");
}

#[tokio::test]
async fn a_name_that_the_api_server_would_refuse_is_refused() {
    for (valid, invalid, field) in [
        ("name: api", "name: My_Role", "metadata.name: is no valid"),
        ("name: api", "labels: {}", "metadata.name: is missing"),
        ("namespace: shop", "namespace: a.b", "metadata.namespace"),
    ] {
        let ran = check(&[("role.yaml", &ROLE.replace(valid, invalid))], ".").await;
        assert!(ran.code == Some(1) && ran.stdout.contains(field), "{ran:?}");
    }
}

#[tokio::test]
async fn settings_in_a_teams_namespace_are_not_the_clusters() {
    let config = "{apiVersion: portreeve.dev/v1alpha1, kind: AuditConfig, \
        metadata: {name: default, namespace: shop}, spec: {namespaces: {exclude: ['*']}}}";
    let files = [("config.yaml", config), ("quota.yaml", super::QUOTA)];
    for (args, code, warning) in [
        (".", 0, "counts only if Portreeve is installed in \"shop\""),
        (". --portreeve-namespace platform", 1, "is ignored"),
        (". --portreeve-namespace shop", 0, ""),
    ] {
        let ran = check(&files, args).await;
        assert_eq!(ran.code, Some(code), "{ran:?}");
        assert!(ran.stderr.contains(warning), "{ran:?}");
        assert_eq!(ran.stderr.is_empty(), warning.is_empty());
    }
}

#[tokio::test]
async fn a_config_map_that_no_cluster_would_store_opens_no_namespace() {
    for (api_version, is_open) in [("v1", true), ("V1", false), ("/v1", false)] {
        let name = "iam-manager-iamroles-v1alpha1-configmap";
        let map =
            json!({"apiVersion": api_version, "kind": "ConfigMap", "metadata": {"name": name}});
        let files = [("map.json", &*map.to_string()), ("role.yaml", ROLE)];
        let ran = check(&files, "map.json role.yaml").await;
        assert_eq!(!ran.stdout.contains("iam-closed"), is_open, "{ran:?}");
    }
}
