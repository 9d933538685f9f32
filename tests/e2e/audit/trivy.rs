//! Against Trivy's recorded findings, and trivy-operator's own CRDs.

use std::collections::BTreeSet;

use super::*;
use crate::support::{Scratch, portreeve, run, test_data};

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn check_lists_every_object_of_the_corpus_with_trivy_s_findings() {
    let corpus = std::fs::read_to_string(test_data("audit/corpus.jsonl")).unwrap();
    let cases: Vec<Value> = corpus
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let stream: String = cases
        .iter()
        .map(|case| format!("---\n{}\n", case["object"]))
        .collect();
    let folder = Scratch::create();
    let file = folder.write("corpus.yaml", stream);
    let ran = run(
        portreeve().args(["check", "--format", "json"]).arg(file),
        "",
    )
    .await;
    let output: Value = serde_json::from_str(&ran.stdout).expect(&ran.stderr);
    let objects = output["objects"].as_array().unwrap();
    assert_eq!(objects.len(), cases.len());
    for (case, judged) in cases.iter().zip(objects) {
        let ids = judged["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["id"].as_str().unwrap());
        let ours: BTreeSet<_> = ids.filter(|id| !id.starts_with("PRV-")).collect();
        let mut theirs = case["trivy"].as_array().unwrap().clone();
        // Trivy's list of regions lacks this one. One object has an untrusted image beside it.
        let text = case["object"].to_string();
        if text.contains(".ecr.eu-central-2.") && !text.contains("registry.example.com") {
            theirs.retain(|id| id != "KSV-0125");
        }
        assert_eq!(
            (json!(ours), &judged["allowed"]),
            (json!(theirs), &json!(true)),
            "{judged}"
        );
    }
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn trivy_operator_s_crds_are_kept_and_take_our_reports_whole() {
    let crd = |plural| {
        test_data(&format!(
            "crds/aquasecurity/aquasecurity.github.io_{plural}.yaml"
        ))
    };
    let builder = Stack::builder()
        .features("audit")
        .existing(crd("configauditreports"));
    let stack = builder
        .existing(crd("clusterconfigauditreports"))
        .start()
        .await;
    let team = stack.namespace("shop").await;
    stack
        .apply_in(&team, workload("Deployment", "web"))
        .await
        .unwrap();
    let report = stack
        .report_failing(&team, "deployment-web", "KSV-0012")
        .await;
    let fields = report["report"]["checks"][0]
        .as_object()
        .unwrap()
        .keys()
        .cloned();
    let expected = "category checkID description messages remediation scope severity success title";
    assert_eq!(fields.collect::<Vec<_>>().join(" "), expected);
    stack
        .report_failing("", "clusterrole-cluster-admin", "KSV-0044")
        .await;
    stack.writes_nothing_in(&team, async {}).await;
    assert!(
        stack
            .plane
            .writes()
            .iter()
            .all(|call| call.resource != "customresourcedefinitions")
    );
}
