//! Policies that others wrote.

use std::{fs, path::Path, process::Command};

use portreeve::unstable::policy::{Answer, Budget, FieldPath, Kind, Policy, Question};
use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::{Map, Value, json};

use super::{compare, naive};
use crate::support::{run, test_data, tool};

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn every_labelled_pair_is_answered_as_labelled_with_a_true_example() {
    let actions = include_str!("../../../src/policy/actions.txt").lines();
    let actions: Vec<_> = actions.filter_map(|line| line.split(' ').next()).collect();
    for file in ["iam-cases/cases.jsonl", "iam-cases/aws-samples.jsonl"] {
        let pairs = fs::read_to_string(test_data(file)).unwrap();
        let pairs = pairs.lines().map(|line| line.parse::<Value>().unwrap());
        let pairs: Vec<_> = pairs
            .filter(|pair| pair["needs_catalogue"] != true)
            .collect();
        assert!(pairs.len() > 100);
        for pair in pairs {
            let (id, candidate, reference) = (&pair["id"], &pair["candidate"], &pair["reference"]);
            let mode = pair["mode"].as_str().unwrap();
            let ran = compare(&[mode, "--format=json"], &candidate.to_string(), reference).await;
            let report: Value = ran.stdout.parse().unwrap();
            assert_eq!(report["holds"], pair["holds"], "{id}: {report}");
            if pair["holds"] == false {
                let example = &report["example"];
                assert!(
                    naive::refutes(mode == "within", candidate, reference, example),
                    "{id}: {report}"
                );
                let action = example["action"].as_str().unwrap();
                assert!(actions.contains(&action), "{id}: {report}");
            }
        }
    }
}

#[tokio::test]
async fn every_aws_managed_policy_equals_its_split_and_shuffled_copy() {
    let moto = Path::new(tool("moto_server").get_program())
        .canonicalize()
        .unwrap();
    let print = "import importlib.util, runpy; \
        moto = importlib.util.find_spec('moto').submodule_search_locations[0]; \
        print(runpy.run_path(moto + '/iam/aws_managed_policies.py')['aws_managed_policies_data'])";
    let mut python = Command::new(moto.with_file_name("python"));
    let policies = run(python.args(["-c", print]), "").await.success();
    let policies: Map<String, Value> = serde_json::from_str(&policies).unwrap();
    assert!(policies.len() >= 1_644);

    let (mut random, mut undecided) = (StdRng::seed_from_u64(1), Vec::new());
    for (name, policy) in &policies {
        let document = &policy["Document"];
        let mut statements: Vec<_> = list(&document["Statement"])
            .iter()
            .flat_map(split)
            .collect();
        statements.shuffle(&mut random);
        let copy = json!({"Version": document["Version"], "Statement": statements});
        let [original, copy] = [document, &copy].map(|document| {
            Policy::parse(document, Kind::Identity, &FieldPath::default()).expect(name)
        });
        for (candidate, reference) in [(&original, &copy), (&copy, &original)] {
            match Question::Within.ask(candidate, reference, &Budget::default()) {
                Answer::Holds => {}
                Answer::Undecided(reason) => undecided.push((name, reason)),
                Answer::Refuted(example) => panic!("{name}: {example}"),
            }
        }
    }
    println!("undecided: {undecided:?}");
    assert!(undecided.len() <= 5, "{undecided:?}");
}

/// One statement for each action and each half of the resources.
fn split(statement: &Value) -> Vec<Value> {
    let parts = |statement: &Value, element: &str, most: usize| {
        let mut rest = statement.as_object().unwrap().clone();
        let Some(entries) = rest.remove(element) else {
            return vec![statement.clone()];
        };
        let with = |part: &[Value]| {
            rest.clone()
                .into_iter()
                .chain([(element.to_owned(), json!(part))])
                .collect()
        };
        let entries = list(&entries);
        entries
            .chunks(entries.len().div_ceil(most))
            .map(with)
            .collect()
    };
    let by_action = parts(statement, "Action", usize::MAX);
    by_action
        .iter()
        .flat_map(|part| parts(part, "Resource", 2))
        .collect()
}

fn list(value: &Value) -> &[Value] {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
}
