//! The model-labelled cases of the outside test data, on Kyverno's real CRDs.

use serde_json::{Value, json};

use super::{
    Crds,
    agreement::check,
    objects::{bypass, excepts, in_force},
};
use crate::support::{Stack, eventually, test_data};

fn cases(file: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(test_data(&format!("kyverno/{file}"))).unwrap();
    let cases: Vec<_> = text
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(!cases.is_empty());
    cases
}

async fn delete_all(stack: &Stack, kind: &str) {
    for object in stack.list(kind, "").await {
        stack
            .delete(kind, "", object["metadata"]["name"].as_str().unwrap())
            .await;
    }
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn each_case_gets_its_verdict_or_its_bypass() {
    let stack = Crds::Real.builder().start().await;
    for case in cases("exceptions.jsonl") {
        let objects = case["objects"].as_array().unwrap();
        let (exception, context) = objects.split_last().unwrap();
        let offline = check(objects).await.pop().unwrap();
        assert_eq!(
            offline["allowed"], case["allowed"],
            "{}: {offline:#}",
            case["id"]
        );

        delete_all(&stack, "ExceptionGuardrail").await;
        delete_all(&stack, "ClusterPolicy").await;
        stack.apply(json!(context)).await.unwrap();
        // Admission must also point at the fields that `check` does.
        let findings = offline["findings"].as_array().unwrap().iter();
        let paths: Vec<_> = findings
            .map(|finding| finding["path"].as_str().unwrap())
            .collect();
        eventually(&format!("the verdict of {}", case["id"]), || async {
            let (allowed, said) = match stack.dry_run(exception).await {
                Ok(warnings) => (true, warnings),
                Err(refusal) if refusal.by_webhook() => {
                    (false, [refusal.warnings, vec![refusal.message]].concat())
                }
                Err(other) => return Err(vec![other.message]),
            };
            let agrees =
                allowed == case["allowed"] && paths.iter().all(|path| said.concat().contains(path));
            agrees.then_some(()).ok_or(said)
        })
        .await;
    }
    delete_all(&stack, "ExceptionGuardrail").await;
    for case in cases("bypasses.jsonl") {
        delete_all(&stack, "PolicyBypass").await;
        delete_all(&stack, "ClusterPolicy").await;
        stack.apply(&case["policies"]).await.unwrap();
        let name = case["id"].as_str().unwrap();
        let kinds: Vec<_> = case["kinds"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(Value::as_str)
            .collect();
        in_force(&stack, bypass(name, "default", &kinds)).await;
        excepts(&stack, "default", name, &case["expect"]).await;
    }
}
