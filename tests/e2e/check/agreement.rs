//! `check` and the webhook give the same verdict, in the same words.

use std::{collections::BTreeSet, fs, path::PathBuf};

use serde_json::{Value, json};

use super::{GUARDRAIL, ROLE, greedy_role};
use crate::support::{Manifest, Stack, check_as_served, eventually, repository, run, test_data};

const TEAM: &str = "shop";

fn objects_in(folder: PathBuf) -> Vec<Value> {
    let entries = walkdir::WalkDir::new(folder)
        .sort_by_file_name()
        .into_iter();
    let files = entries.map(|entry| entry.unwrap().into_path());
    let files = files.filter(|path| path.extension().is_some_and(|it| it == "yaml"));
    files.flat_map(|file| file.objects()).collect()
}

/// Compares the verdicts on `object`, once the server has caught up with `context`.
async fn agreed_verdict(stack: &Stack, context: &[Value], object: &Value) -> bool {
    let mut object = object.clone();
    if object["metadata"]["namespace"].is_null() {
        object["metadata"]["namespace"] = json!(TEAM);
    }
    let name = &object["metadata"]["namespace"];
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    stack.create(namespace).await.ok();

    let inputs: Value = [&object].into_iter().chain(context).cloned().collect();
    let report = run(&mut check_as_served(), &inputs.to_string())
        .await
        .stdout;
    let offline = &serde_json::from_str::<Value>(&report).unwrap()["objects"][0];
    let allowed = offline["allowed"].as_bool().unwrap();
    let reason = offline["findings"][0]["message"]
        .as_str()
        .unwrap_or_default();

    eventually("the webhook to agree", || async {
        match stack.dry_run(&object).await {
            Ok(_) if allowed => Ok(()),
            Err(refusal)
                if !allowed && refusal.by_webhook() && refusal.message.contains(reason) =>
            {
                Ok(())
            }
            live => Err((live, offline)),
        }
    })
    .await;
    allowed
}

#[tokio::test]
async fn on_the_examples_and_on_roles_that_try_to_get_round_a_guardrail() {
    let kyverno = repository("tests/e2e/explain/exceptions-crd.yaml");
    let stack = Stack::builder()
        .features("iam,exceptions")
        .existing(kyverno);
    let stack = stack.moto().start().await;
    let context = GUARDRAIL.objects();
    stack.apply(json!(context)).await.unwrap();
    let trusting = "spec:\n  AssumeRolePolicyDocument: \
        {Statement: [{Effect: Allow, Action: 'sts:AssumeRole', Principal: {AWS: '*'}}]}\n";
    for (role, allowed) in [
        (ROLE.to_owned(), true),
        (greedy_role(), false),
        (ROLE.replace("acme-shop/*", "acme-sho?/*"), false),
        (ROLE.replace("Action:", "NotAction:"), false),
        (ROLE.replace("Allow", "Perhaps"), false),
        (ROLE.replace("spec:\n", trusting), false),
    ] {
        let verdict = agreed_verdict(&stack, &context, &role.objects()[0]).await;
        assert_eq!(verdict, allowed, "{role}");
    }

    let context = repository("examples/platform.yaml").objects();
    stack.apply(json!(context)).await.unwrap();
    let mut verdicts = BTreeSet::new();
    for example in objects_in(repository("examples")) {
        if example["kind"] == "Iamrole" || example["kind"] == "PolicyException" {
            verdicts.insert(agreed_verdict(&stack, &context, &example).await);
        }
    }
    assert_eq!(verdicts.len(), 2, "some must pass and some fail");
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn on_iam_managers_examples_under_its_config_maps() {
    let flag = ["--iam-manager-config"];
    let stack = Stack::builder()
        .features("iam")
        .args(&flag)
        .moto()
        .start()
        .await;
    let home = "{apiVersion: v1, kind: Namespace, metadata: {name: iam-manager-system}}";
    let (roles, namespaces): (Vec<_>, Vec<_>) = objects_in(test_data("iam-manager/examples"))
        .into_iter()
        .partition(|object| object["kind"] == "Iamrole");

    for name in ["installed", "complete"] {
        let config = test_data(&format!("iam-manager/configmaps/{name}.yaml"));
        let config = fs::read_to_string(config).unwrap();
        let context = [home.objects(), namespaces.clone(), config.objects()].concat();
        stack.apply(json!(context)).await.unwrap();
        let mut verdicts = BTreeSet::new();
        for role in &roles {
            verdicts.insert(agreed_verdict(&stack, &context, role).await);
        }
        assert_eq!(verdicts.len(), 2, "some must pass and some fail");
    }
}
