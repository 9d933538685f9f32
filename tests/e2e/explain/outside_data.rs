//! `who-can` and `explain` on labelled worlds, and on files that they once got wrong.

use serde_json::Value;

use crate::support::{Scratch, portreeve, run, test_data};

async fn answer(file: &str, question: &str) -> Value {
    let mut command = portreeve();
    command
        .args(question.split(' '))
        .args(["--format=json", "--cluster-name=lab", "-f"]);
    let ran = run(command.arg(test_data(&format!("faults/access/{file}"))), "").await;
    serde_json::from_str(&ran.success()).unwrap()
}

fn names(answer: &Value) -> Vec<&str> {
    let workloads = answer["workloads"].as_array().unwrap().iter();
    workloads.map(|it| it["name"].as_str().unwrap()).collect()
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn every_question_of_the_labelled_worlds_is_answered_exactly() {
    let texts = |list: &Value| -> Vec<String> { serde_json::from_value(list.clone()).unwrap() };
    let worlds = std::fs::read_to_string(test_data("access/worlds.jsonl")).unwrap();
    let (mut asked, mut wrong) = (0, Vec::new());
    for line in worlds.lines() {
        let (world, folder): (Value, _) = (serde_json::from_str(line).unwrap(), Scratch::create());
        let files = world["files"].as_object().unwrap().iter();
        let files: Vec<_> = files
            .map(|(name, it)| folder.write(name, it.to_string()))
            .collect();
        for question in world["questions"].as_array().unwrap() {
            let mut command = portreeve();
            command
                .arg("who-can")
                .args(["action", "resource"].map(|it| question[it].as_str().unwrap()));
            command
                .args(texts(&world["flags"]))
                .args(["--format=json", "-f"]);
            let printed = run(command.arg(files[0].parent().unwrap()), "")
                .await
                .success();
            let answer: Value = serde_json::from_str(&printed).unwrap();
            let key = |it: &Value| {
                format!(
                    "{}/{}",
                    it["namespace"].as_str().unwrap(),
                    it["name"].as_str().unwrap()
                )
            };
            let found = answer["workloads"].as_array().unwrap().iter().map(key);
            let [found, expected] =
                [found.collect(), texts(&question["workloads"])].map(|mut keys: Vec<_>| {
                    keys.retain(|key| !texts(&question["either"]).contains(key));
                    keys.sort();
                    keys
                });
            if found != expected {
                wrong.push(format!("{} {question}: {found:?}", world["id"]));
            }
            asked += 1;
        }
    }
    assert!(
        asked >= 200 && wrong.is_empty(),
        "{asked} asked: {wrong:#?}"
    );
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn chains_wildcards_and_near_misses_are_found() {
    let payslip = "who-can s3:GetObject arn:aws:s3:::payroll/june.csv";
    assert_eq!(
        names(&answer("who-can-misses.yaml", payslip).await),
        ["hop", "self-grant", "web"]
    );
    assert_eq!(
        names(&answer("payroll-roles.json", "who-can s3:* arn:aws:s3:::payroll/*").await).len(),
        6
    );
    for question in [
        "who-can s3:GetObject arn:aws:s3:::payroll",
        "who-can secretsmanager:GetSecretValue arn:aws:secretsmanager:eu-west-1:111122223333:secret:prod/db",
    ] {
        let hints = answer("who-can-secret-by-name.yaml", question).await["hints"].take();
        assert!(hints.to_string().contains("find 1 more role"), "{hints}");
    }
}

#[tokio::test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
async fn workloads_rank_by_what_they_can_really_reach() {
    let ranked = answer("explain-ranking.yaml", "explain").await;
    assert_eq!(
        names(&ranked),
        [
            "aws-admin",
            "cluster-admin",
            "cron-writer",
            "destroyer",
            "harmless"
        ]
    );
    let reason = |explanation: &Value, name| {
        let position = names(explanation)
            .iter()
            .position(|it| *it == name)
            .unwrap();
        explanation["workloads"][position]["reason"].to_string()
    };
    let payroll = answer("payroll-roles.json", "explain").await;
    assert!(!reason(&payroll, "denied2").contains("payroll"));
    let day_one = answer("day1-cluster.yaml", "explain").await;
    assert!(reason(&day_one, "trainer").contains("Pod Identity"));
    assert!(reason(&day_one, "old").contains("static AWS keys"));
}
