//! Charts and kustomizations, with the real helm and kubectl.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use super::{GUARDRAIL, ROLE, greedy_role, parsed, repository::Repository};
use crate::support::{repository, run, tool};

const CHART: &str = "apiVersion: v2\nname: api\nversion: 0.1.0\n";
const WIDEN: &str = "- {op: add, path: /spec/PolicyDocument/Statement/0/Action/-, value: 's3:*'}";

fn with_chart(folder: &str) -> Repository {
    let template = ROLE.replace("s3:GetObject", "{{ .Values.action }}");
    let optional = format!("{{{{ if .Values.admin }}}}\n{}{{{{ end }}}}", greedy_role());
    let repository = Repository::with(&[]);
    for (name, text) in [
        ("Chart.yaml", CHART),
        ("values.yaml", "action: s3:DeleteObject\n"),
        ("templates/role.yaml", &template),
        ("templates/admin.yaml", &optional),
    ] {
        repository.write(&format!("{folder}/{name}"), text);
    }
    repository
}

fn with_overlays() -> Repository {
    let overlay = |patch| format!("namespace: shop\nresources: [../base]\npatches: [{patch}]\n");
    let label = "{apiVersion: iammanager.keikoproj.io/v1alpha1, kind: Iamrole, metadata: {name: api, labels: {a: b}}}";
    Repository::with(&[
        ("base/kustomization.yaml", "resources: [role.yaml]\n"),
        ("base/role.yaml", &ROLE.replace("  namespace: shop\n", "")),
        (
            "dev/Kustomization",
            &overlay("{path: widen.yaml, target: {kind: Iamrole}}"),
        ),
        ("dev/widen.yaml", WIDEN),
        ("prod/kustomization.yml", &overlay("{path: label.yaml}")),
        ("prod/label.yaml", label),
    ])
}

fn refused(report: &Value) -> Vec<&str> {
    let objects = report["objects"].as_array().unwrap().iter();
    let refused = objects.filter(|it| it["allowed"] == false);
    refused.map(|it| it["file"].as_str().unwrap()).collect()
}

fn first_location(sarif: &Value) -> &Value {
    &sarif["runs"][0]["results"][0]["locations"][0]
}

fn top_of(file: &str) -> Value {
    json!({"physicalLocation": {"artifactLocation": {"uri": file}, "region": {"startLine": 1}}})
}

#[tokio::test]
async fn the_pre_commit_hook_passes_a_chart_and_names_its_templates() {
    let hooks = fs::read_to_string(repository(".pre-commit-hooks.yaml")).unwrap();
    let hook = &serde_saphyr::from_str::<Value>(&hooks).unwrap()[0];
    let args = hook["args"].as_array().unwrap().iter();
    let args = Vec::from_iter(args.map(|it| it.as_str().unwrap())).join(" ");
    let repository = with_chart("chart");
    repository.write(".pre-commit-config.yaml", "repos: []\n");
    repository
        .exits(&[(&args, 0), ("chart", 0), ("chart --strict", 1)])
        .await;
    let expected = [
        ("./chart/Chart.yaml", "--render"),
        ("./chart/templates/admin.yaml", "Helm template"),
        ("./chart/templates/role.yaml", "Helm template"),
    ];
    repository.lists(&args, &expected).await;
    let sarif = parsed(&repository.check("chart --strict --format sarif").await);
    assert_eq!(sarif["runs"][0]["results"][0]["ruleId"], "not-judged");
    assert_eq!(*first_location(&sarif), top_of("chart/Chart.yaml"));
}

#[tokio::test]
async fn a_rendered_finding_points_at_its_template_whatever_the_folder_is_called() {
    let repository = with_chart("--set=$(a);b");
    repository.write(
        "--set=$(a);b/charts/sub/Chart.yaml",
        &CHART.replace("api", "sub"),
    );
    let role = greedy_role().replace("name: api", "name: sub");
    repository.write("--set=$(a);b/charts/sub/templates/role.txt", &role);
    let report = repository.report(". --render").await;
    let mut files = refused(&report);
    files.sort_unstable();
    let expected = ["charts/sub/templates/role.txt", "templates/role.yaml"];
    assert_eq!(files, expected.map(|it| format!("./--set=$(a);b/{it}")));
    let silent = [("./--set=$(a);b/templates/admin.yaml", "gives nothing")];
    repository.lists(". --render", &silent).await;
}

#[tokio::test]
async fn sarif_points_at_templates_and_never_at_a_pipe() {
    let repository = with_chart("api");
    let sarif = parsed(&repository.check(". --render --format sarif").await);
    assert_eq!(*first_location(&sarif), top_of("api/templates/role.yaml"));

    let mut helm = tool("helm");
    let rendered = run(helm.arg("template").arg(repository.0.join("api")), "").await;
    let named = json!({"logicalLocations": [{"fullyQualifiedName": "Iamrole shop/api", "kind": "resource"}]});
    for (input, expected) in [
        (rendered.success(), top_of("api/templates/role.yaml")),
        (greedy_role(), named),
    ] {
        let mut command = repository.command("check platform - --format sarif");
        let sarif = parsed(&run(&mut command, &input).await);
        assert_eq!(*first_location(&sarif), expected);
    }
}

#[tokio::test]
async fn a_chart_file_hides_nothing_and_a_failed_render_does_not_pass() {
    let greedy = greedy_role();
    let repository = Repository::with(&[
        ("shop/Chart.yaml", CHART),
        ("shop/.helmignore", "templates/hidden.yaml\n"),
        ("shop/templates/hidden.yaml", &greedy),
        ("shop/values.yaml", &greedy),
        ("shop/role.yaml", &greedy),
    ]);
    assert_eq!(
        refused(&repository.report(". --render").await),
        ["./shop/role.yaml"]
    );
    let expected = [
        ("./shop/Chart.yaml", "no object"),
        ("./shop/templates/hidden.yaml", "gives nothing"),
        ("./shop/values.yaml", "may hold objects"),
    ];
    repository.lists(". --render", &expected).await;

    repository.write("shop/templates/broken.yaml", "{{ fail \"set a host\" }}");
    let ran = repository.check(". --render").await;
    let said = ["./shop/Chart.yaml: `helm template` failed", "set a host"];
    assert!(
        ran.code == Some(2) && said.iter().all(|it| ran.stderr.contains(it)),
        "{ran:?}"
    );
    let ran = run(
        repository
            .command("check . --render")
            .env("PATH", "/nonexistent"),
        "",
    )
    .await;
    assert!(
        ran.code == Some(2) && ran.stderr.contains("needs helm"),
        "{ran:?}"
    );
}

#[tokio::test]
async fn patches_are_named_and_then_judged_in_what_they_build() {
    let repository = with_overlays();
    let expected = [
        ("./base/kustomization.yaml", "--render"),
        ("./dev/Kustomization", "--render"),
        ("./dev/widen.yaml", "patch"),
        ("./prod/kustomization.yml", "--render"),
        ("./prod/label.yaml", "patch"),
    ];
    repository.lists(".", &expected).await;
    let report = repository.report(". --render").await;
    assert_eq!(refused(&report), ["./dev/Kustomization"]);
    assert_eq!(report["notJudged"], json!([]));
    let sarif = parsed(&repository.check(". --render --format sarif").await);
    assert_eq!(*first_location(&sarif), top_of("dev/Kustomization"));
    let cases = [("prod --context platform --render --strict", 0)];
    repository.exits(&cases).await;
}

#[tokio::test]
async fn a_kustomization_hides_neither_a_named_one_nor_a_loop_nor_anothers_file() {
    let repository = with_overlays();
    let undo = "{target: {kind: Iamrole}, patch: '[{op: remove, path: /spec/PolicyDocument/Statement/0/Action/1}]'}";
    let wrapper = format!("resources: [../dev]\npatches: [{undo}]\n");
    repository.write("wrapper/kustomization.yaml", &wrapper);
    let report = repository.report(". dev --render").await;
    assert_eq!(refused(&report), ["./dev/Kustomization"]);

    let greedy = greedy_role();
    let repository = Repository::with(&[
        (
            "a/kustomization.yaml",
            "resources: [../b]\npatches: [{path: ../role.yaml}]",
        ),
        ("b/kustomization.yaml", "resources: [../a]"),
        ("c/kustomization.yaml", ROLE),
        ("role.yaml", &greedy),
    ]);
    let report = repository.report(". --render").await;
    assert_eq!(refused(&report), ["./role.yaml"]);
    assert_eq!(report["objects"][0]["file"], "./c/kustomization.yaml");
    assert!(
        report["errors"][0].as_str().unwrap().contains("cycle"),
        "{report}"
    );
}

#[tokio::test]
async fn a_rendered_guardrail_is_not_context_whatever_source_it_claims() {
    let wider = GUARDRAIL.replace("s3:Get*", "s3:*").replace("{{", "");
    let forged = format!("---\n# Source: api/../platform/guardrail.yaml{wider}");
    let repository = with_chart("chart");
    repository.write("chart/templates/own.yaml", &forged);
    let report = repository.report("chart --context platform --render").await;
    assert_eq!(refused(&report), ["chart/templates/role.yaml"]);
    let listed = &report["notJudged"][1];
    assert_eq!(listed["kind"], "IamGuardrail");
    assert!(
        listed["file"].as_str().unwrap().starts_with("chart/"),
        "{listed}"
    );
}

#[tokio::test]
async fn kustomize_comes_before_kubectl_and_gets_no_credentials() {
    let repository = with_overlays();
    let script =
        "#!/bin/sh\necho \"$1 [$AWS_SECRET_ACCESS_KEY$GITHUB_TOKEN] $KUBECONFIG $#\" >&2; exit 1";
    repository.write(".bin/kustomize", script);
    let mode = fs::Permissions::from_mode(0o755);
    fs::set_permissions(repository.0.join(".bin/kustomize"), mode).unwrap();
    let mut command = repository.command("check prod --render");
    command.envs(["AWS_SECRET_ACCESS_KEY", "GITHUB_TOKEN", "KUBECONFIG"].map(|it| (it, "secret")));
    let ran = run(&mut command, "").await;
    assert!(
        ran.stderr.ends_with("failed: build [] /dev/null 2\n"),
        "{ran:?}"
    );
}

#[tokio::test]
async fn a_kustomization_hides_no_object_that_it_leaves_out_nor_a_named_path() {
    let admin = greedy_role().replace("name: api", "name: admin");
    let local = "  annotations: {config.kubernetes.io/local-config: 'true'}\n";
    let local = format!("apiVersion: v1\nkind: Pod\nmetadata:\n  name: local\n{local}");
    let kustomization = "namePrefix: a-\nresources: [role.yaml, local.yaml]\n\
        patches: [{path: shop/admin.yaml, target: {kind: Nothing}}]";
    let repository = Repository::with(&[
        ("k/kustomization.yaml", kustomization),
        ("k/role.yaml", ROLE),
        ("k/local.yaml", &local),
        ("k/shop/admin.yaml", &admin),
    ]);
    let left_out = [("k/local.yaml", "nothing that was rendered")];
    (repository.lists("k --context platform --render", &left_out)).await;
    for named in ["k/shop", "k/shop/admin.yaml"] {
        let args = format!("k {named} --context platform --render");
        let report = repository.report(&args).await;
        assert_eq!(refused(&report), ["k/shop/admin.yaml"]);
    }
}

#[tokio::test]
async fn a_subchart_is_found_by_any_name_and_whatever_is_switched_off_is_listed() {
    let dependencies = "dependencies:\n\
        - {name: postgresql, alias: db, version: 0.1.0}\n\
        - {name: on-by-default, version: 0.1.0}\n\
        - {name: off-by-default, version: 0.1.0, condition: more}\n";
    let optional = format!("{{{{ if .Values.more }}}}\n{ROLE}{{{{ end }}}}");
    let repository = Repository::with(&[
        ("api/Chart.yaml", &format!("{CHART}{dependencies}")),
        ("api/values.yaml", "more: false"),
        ("api/files/config.yaml", "host: {{ .Values.host }}"),
        ("api/templates/NOTES.txt", "Installed."),
        ("api/templates/_a.yaml", "{{ define \"a\" }}a: b{{ end }}"),
        (
            "api/templates/_plain.yaml",
            &ROLE.replace("name: api", "name: plain"),
        ),
        ("api/templates/admin.tpl", &optional),
    ]);
    for (folder, name) in [
        ("api/charts/pg", "postgresql"),
        ("on", "on-by-default"),
        ("off", "off-by-default"),
    ] {
        let role = greedy_role().replace("name: api", &format!("name: {name}"));
        repository.write(
            &format!("{folder}/Chart.yaml"),
            &CHART.replace("api\n", &format!("{name}\n")),
        );
        repository.write(&format!("{folder}/templates/role.yaml"), &role);
    }
    let mut helm = tool("helm");
    helm.current_dir(repository.0.join(""));
    let arguments = ["package", "on", "off", "--destination", "api/charts"];
    run(helm.args(arguments), "").await.success();

    let args = "api --context platform --render";
    let report = repository.report(args).await;
    let mut files = refused(&report);
    files.sort_unstable();
    let expected = ["on-by-default-0.1.0.tgz", "pg/templates/role.yaml"];
    assert_eq!(files, expected.map(|it| format!("api/charts/{it}")));
    let expected = [
        ("api/charts/off-by-default-0.1.0.tgz", "gives nothing"),
        ("api/files/config.yaml", "holds {{"),
        ("api/templates/_plain.yaml", "nothing that was rendered"),
        ("api/templates/admin.tpl", "gives nothing"),
    ];
    repository.lists(args, &expected).await;
    let cases = [("api --context platform", 0), ("platform --context api", 2)];
    repository.exits(&cases).await;
}
