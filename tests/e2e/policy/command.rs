use serde_json::{Value, json};

use super::{allowing, compare};

#[tokio::test]
async fn the_answer_is_the_exit_code_and_a_no_comes_with_a_request() {
    let reference = allowing("s3:Get*", "arn:aws:s3:::data/*");
    let inside = allowing("s3:GetObject", "arn:aws:s3:::data/a").to_string();
    let held = compare(&["within", "--format=json"], &inside, &reference).await;
    assert_eq!(
        held.success().parse::<Value>().unwrap(),
        json!({"holds": true})
    );

    let mut tagged = allowing("s3:GetObject", "arn:aws:s3:::data/a");
    tagged["Statement"][0]["Condition"] = json!({"ForAnyValue:StringEquals": {"aws:TagKeys": "env"}, "Bool": {"aws:SecureTransport": true}});
    let refuted = compare(
        &["disjoint", "--format=json"],
        &tagged.to_string(),
        &reference,
    )
    .await;
    let example = json!({"action": "s3:GetObject", "resource": "arn:aws:s3:::data/a",
        "context": {"aws:SecureTransport": "true", "aws:TagKeys": ["env"]}});
    assert_eq!(
        refuted.stdout.parse::<Value>().unwrap(),
        json!({"holds": false, "example": example})
    );
    assert_eq!(refuted.code, Some(1));

    let text = compare(&["disjoint"], &tagged.to_string(), &reference)
        .await
        .stdout;
    assert!(
        text.starts_with("does not hold") && text.contains("aws:TagKeys = [\"env\"]"),
        "{text}"
    );
}

#[tokio::test]
async fn what_is_undecided_has_a_reason_and_no_example() {
    let late = |letter| allowing("*", format!("*{letter}{}", "?".repeat(30)));
    let ran = compare(
        &["disjoint", "--format=json"],
        &late('a').to_string(),
        &late('b'),
    )
    .await;
    let report: Value = ran.stdout.parse().unwrap();
    assert_eq!(
        (ran.code, &report["holds"], report.get("example")),
        (Some(1), &json!(false), None)
    );
    assert!(report["reason"].as_str().unwrap().contains("budget"));
}

#[tokio::test]
async fn a_policy_is_read_as_people_save_it() {
    let saved = "\u{feff}# ours\r\n---\r\nVersion: 2012-10-17\r\nStatement:\r\n  Effect: Allow\r\n  \
        Action: s3:GetObject\r\n  Resource: '*'\r\n---\r\n";
    compare(&["within"], saved, &allowing("s3:*", "*"))
        .await
        .success();
}

#[tokio::test]
async fn bad_input_is_named_with_its_line() {
    let twice =
        r#"{"Statement": {"Effect": "Deny", "Effect": "Allow", "Action": "*", "Resource": "*"}}"#;
    let cases = [
        (
            "Statement:\n  - Effect: Allow\n    Action: '*'\n    Resorce: '*'\n",
            "-:4: Statement[0].Resorce: unknown element",
        ),
        (twice, "duplicate"),
        ("", "holds 0 documents"),
        (
            "{apiVersion: v1, kind: Pod}",
            "`portreeve check` judges those",
        ),
    ];
    for (candidate, says) in cases {
        let ran = compare(&["within"], candidate, &allowing("*", "*")).await;
        assert!(
            ran.code == Some(2) && ran.stdout.is_empty() && ran.stderr.contains(says),
            "{ran:?}"
        );
    }
}
