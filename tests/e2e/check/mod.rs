//! `portreeve check`.

#![cfg(test)]

mod agreement;
mod context;
mod faults;
mod kubectl;
mod limits;
mod render;
mod repository;

use serde_json::{Value, json};

use crate::support::{Ran, Scratch, portreeve, run};

const GUARDRAIL: &str = r#"
apiVersion: portreeve.dev/v1alpha1
kind: IamGuardrail
metadata: {name: teams}
spec:
  ceiling:
    Version: "2012-10-17"
    Statement:
      - {Effect: Allow, Action: "s3:Get*", Resource: "arn:aws:s3:::acme-{{namespace}}/*"}
      - {Effect: Allow, Action: "sqs:*", Resource: "arn:aws:sqs:{{region}}:{{account}}:{{cluster}}-*"}
"#;
const ROLE: &str = "\
apiVersion: iammanager.keikoproj.io/v1alpha1
kind: Iamrole
metadata:
  name: api
  namespace: shop
  annotations: {iam.amazonaws.com/irsa-service-account: api}
spec:
  PolicyDocument:
    Statement:
      - Effect: Allow
        Action:
          - s3:GetObject
        Resource: [arn:aws:s3:::acme-shop/*]
";
/// Its one finding is LOW.
const QUOTA: &str = "
apiVersion: v1
kind: ResourceQuota
metadata: {name: pods, namespace: shop}
spec: {hard: {pods: 10}}
";

fn greedy_role() -> String {
    ROLE.replace("GetObject\n", "GetObject\n          - s3:DeleteObject\n")
}

/// Runs `check ARGS` in a folder that holds the guardrail and these files.
async fn check(files: &[(&str, &str)], args: &str) -> Ran {
    let folder = Scratch::create();
    folder.write("guardrail.yaml", GUARDRAIL);
    for (name, text) in files {
        folder.write(name, text);
    }
    let mut command = portreeve();
    command.current_dir(folder.join("")).arg("check");
    run(command.args(args.split(' ')), "").await
}

fn parsed(ran: &Ran) -> Value {
    serde_json::from_str(&ran.stdout).unwrap_or_else(|error| panic!("{error}: {ran:?}"))
}

#[tokio::test]
async fn a_refusal_names_its_file_line_and_field_in_every_format() {
    let role = greedy_role();
    let files = [("my role.yaml", role.as_str())];
    let path = "spec.PolicyDocument.Statement[0].Action[1]";

    let text = check(&files, ".").await;
    assert_eq!(text.code, Some(1));
    let expected =
        format!("Iamrole shop/api is refused\n  ./my role.yaml:13: HIGH iam-ceiling: {path}: ");
    assert!(text.stdout.starts_with(&expected), "{}", text.stdout);

    let mut report = parsed(&check(&files, ". --format json").await);
    let message = report["objects"][1]["findings"][0]["message"].take();
    assert!(report["objects"][1]["digest"].take().is_string());
    assert!(message.as_str().unwrap().contains("s3:DeleteObject"));
    assert_eq!(
        report,
        json!({"objects": [
            {"file": "./guardrail.yaml", "kind": "IamGuardrail", "namespace": "", "name": "teams",
             "allowed": true, "findings": []},
            {"file": "./my role.yaml", "kind": "Iamrole", "namespace": "shop", "name": "api",
             "allowed": false, "digest": null, "findings": [
                {"id": "iam-ceiling", "severity": "HIGH", "effect": "refuse", "guardrail": "teams",
                 "line": 13, "path": path, "message": null}]},
        ], "notJudged": []})
    );

    let sarif = &parsed(&check(&files, ". --format sarif").await)["runs"][0];
    assert_eq!(sarif["tool"]["driver"]["rules"][0]["id"], "iam-ceiling");
    assert_eq!(sarif["results"][0]["level"], "error");
    assert_eq!(
        sarif["results"][0]["locations"][0]["physicalLocation"],
        json!({"artifactLocation": {"uri": "my%20role.yaml"}, "region": {"startLine": 13}})
    );
}

#[tokio::test]
async fn the_threshold_applies_to_findings_and_never_excuses_a_refusal() {
    let greedy = greedy_role();
    for (text, args, code) in [
        (ROLE, ".", 0),
        (QUOTA, ".", 1),
        (QUOTA, ". --fail-on low", 1),
        (QUOTA, ". --fail-on MEDIUM", 0),
        (&greedy, ". --fail-on CRITICAL", 1),
        (ROLE, ". --fail-on severe", 2),
    ] {
        let ran = check(&[("a.yaml", text)], args).await;
        assert_eq!(ran.code, Some(code), "{args}: {ran:?}");
    }
}

#[tokio::test]
async fn flags_supply_the_namespace_and_the_site() {
    let homeless = ROLE.replace("  namespace: shop\n", "");
    let files = [("a.yaml", homeless.as_str())];
    check(&files, ". -n shop").await.success();
    assert!(check(&files, ".").await.stdout.contains("is refused"));

    let queue = "arn:aws:sqs:eu-west-1:111122223333:prod-orders";
    let role = ROLE.replace("s3:GetObject", "sqs:SendMessage");
    let role = role.replace("arn:aws:s3:::acme-shop/*", queue);
    let files = [("a.yaml", role.as_str())];
    let site = ". --account 111122223333 --region eu-west-1 --cluster-name";
    check(&files, &format!("{site} prod")).await.success();
    let elsewhere = check(&files, &format!("{site} test")).await;
    assert!(elsewhere.stdout.contains("iam-ceiling"), "{elsewhere:?}");
}

#[tokio::test]
async fn bad_input_is_named_and_fails_the_run_while_the_rest_is_judged() {
    let files = [("a.yaml", ROLE), ("b.json", "{\"a\": 1,\n\"a\": 2}")];
    let ran = check(&files, ". missing.yaml --format json").await;
    assert_eq!(ran.code, Some(2));
    for cause in ["./b.json:2: duplicate", "missing.yaml: No such file"] {
        assert!(ran.stderr.contains(cause), "{}", ran.stderr);
    }
    assert_eq!(parsed(&ran)["objects"][0]["name"], "api");
    assert_eq!(parsed(&ran)["errors"].as_array().unwrap().len(), 2);

    // What a failed `helm template |` leaves.
    let empty = check(&[], "-").await;
    assert_eq!(empty.code, Some(2));
    assert!(empty.stderr.contains("no Kubernetes object"), "{empty:?}");
}

#[tokio::test]
async fn a_name_cannot_forge_a_line_or_drive_the_terminal() {
    let quota = QUOTA.replace("name: pods", r#"name: "x\nJudged 0\e[2J""#);
    let ran = check(&[("a.yaml", &quota)], ".").await;
    let first = ran.stdout.lines().next().unwrap();
    assert_eq!(first, r"ResourceQuota shop/x\nJudged 0\u{1b}[2J");
}

#[tokio::test]
async fn json_gives_each_findings_effect_and_guardrail_and_what_was_not_judged() {
    let others = "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}\n---\n\
        {apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}\n---\nreplicas: 1\n";
    let role = greedy_role();
    let files = [
        ("others.yaml", others),
        ("quota.yaml", QUOTA),
        ("role.yaml", &role),
    ];
    let report = parsed(&check(&files, ". --format json").await);
    let first_finding = |kind: &str| {
        let mut objects = report["objects"].as_array().unwrap().iter();
        let finding = &objects.find(|it| it["kind"] == kind).unwrap()["findings"][0];
        json!([finding["effect"], finding.get("guardrail")])
    };
    assert_eq!(first_finding("Iamrole"), json!(["refuse", "teams"]));
    assert_eq!(first_finding("ResourceQuota"), json!(["audit", null]));
    let file = "./others.yaml";
    assert_eq!(
        report["notJudged"],
        json!([
            {"file": file, "reason": "Portreeve has no rules for this kind", "kind": "Widget", "name": "w"},
            {"file": file, "reason": "it has a document that is no Kubernetes object"},
        ])
    );
}
