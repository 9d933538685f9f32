//! Answers that random policies are unlikely to probe.

use serde_json::{Value, json};

use super::{allow, deny, document, naive, parsed, when};
use crate::{
    model::Budget,
    policy::{
        Answer,
        Question::{self, Disjoint, Within},
        Request,
        variables::Reason,
    },
};

/// The answer, with its example confirmed.
fn ask(question: Question, candidate: Value, reference: Value) -> Answer {
    let (candidate, reference) = (document(candidate), document(reference));
    let answer = question.ask(&parsed(&candidate), &parsed(&reference), &Budget::default());
    if let Answer::Refuted(example) = &answer {
        assert!(naive::refutes(
            question == Within,
            &candidate,
            &reference,
            &json!(example)
        ));
    }
    answer
}

#[track_caller]
fn example(answer: Answer) -> Request {
    match answer {
        Answer::Refuted(example) => example,
        other => panic!("expected an example, got {other:?}"),
    }
}

fn get_when(condition: Value) -> Value {
    when(allow("s3:GetObject", "*"), condition)
}

#[test]
fn a_grant_may_be_covered_only_by_several_statements() {
    let parts = |last| json!([allow("s3:*", "arn:aws:s3:::a"), allow("s3:*", last)]);
    let whole = allow("s3:GetObject", "arn:aws:s3:::a*");
    assert_eq!(
        ask(Within, whole.clone(), parts("arn:aws:s3:::a?*")),
        Answer::Holds
    );
    assert_eq!(
        example(ask(Within, whole, parts("arn:aws:s3:::a??*"))).resource,
        "arn:aws:s3:::ax"
    );
}

#[test]
fn an_example_has_a_real_action_and_a_well_formed_arn() {
    let shown = |candidate, reference| example(ask(Within, candidate, reference)).to_string();
    assert_eq!(
        shown(allow("S3:*", "*"), allow("s3:Get*", "*")),
        "s3:DeleteBucket on arn:aws:s3:::example"
    );
    assert_eq!(
        shown(
            allow("*", "*"),
            json!({"Effect": "Allow", "NotAction": "xray:Put*", "Resource": "*"})
        ),
        "xray:PutEncryptionConfig on arn:aws:xray:us-east-1:111122223333:example"
    );
    assert_eq!(
        shown(
            allow("sqs:SendMessage", "arn:aws:sqs:*:*:jobs"),
            allow("sqs:*", "arn:aws:sqs:*:111122223333:*")
        ),
        "sqs:SendMessage on arn:aws:sqs:eu-west-3:444455556666:jobs"
    );
}

#[test]
fn an_entry_with_a_real_action_is_preferred_to_an_earlier_one_without() {
    let candidate = allow(["s3:Teleport*", "sqs:Purge*"], "*");
    assert_eq!(
        example(ask(Within, candidate, allow("sns:*", "*"))).action,
        "sqs:PurgeQueue"
    );
}

#[test]
fn todays_actions_do_not_cover_a_wildcard() {
    let answer = ask(
        Within,
        allow("sqs:Purge*", "*"),
        allow("sqs:PurgeQueue", "*"),
    );
    assert_eq!(example(answer).action, "sqs:purgeexample");
}

#[test]
fn a_star_in_a_resource_runs_past_colons_and_one_under_an_arn_operator_does_not() {
    let (wide, secret) = (
        "arn:aws:secretsmanager:*:*:prod/*",
        "arn:aws:secretsmanager:r:1:secret:prod/db",
    );
    example(ask(Disjoint, allow("*", wide), allow("*", secret)));
    let like = |arn| get_when(json!({"ArnLike": {"aws:SourceArn": arn}}));
    assert_eq!(ask(Disjoint, like(wide), like(secret)), Answer::Holds);
}

#[test]
fn a_short_arn_is_completed() {
    let (short, full) = (allow("*", "arn:aws:sqs"), allow("*", "arn:aws:sqs:*:*:*"));
    assert_eq!(ask(Within, short.clone(), full.clone()), Answer::Holds);
    assert_eq!(ask(Within, full, short), Answer::Holds);
}

#[test]
fn a_variable_can_take_the_value_that_a_deny_names() {
    let candidate = allow("s3:*", "arn:aws:s3:::home/${aws:username}/*");
    let reference = json!([
        allow("s3:*", "*"),
        deny("s3:*", "arn:aws:s3:::home/admin/*")
    ]);
    let example = example(ask(Within, candidate, reference));
    assert_eq!(json!(example.context), json!({"aws:username": "admin"}));
}

#[test]
fn a_variable_has_one_value_in_both_policies() {
    let home = |rest| allow("s3:*", format!("arn:aws:s3:::home/${{aws:username{rest}"));
    assert_eq!(
        ask(Disjoint, home("}/in/*"), home("}/out/*")),
        Answer::Holds
    );
    let either = json!([home("}/*"), allow("s3:*", "arn:aws:s3:::home/guest/*")]);
    assert_eq!(ask(Within, home(", 'guest'}/*"), either), Answer::Holds);
}

#[test]
fn a_variable_is_bounded_by_the_pattern_that_its_key_must_match() {
    let own = allow("s3:*", "arn:aws:s3:::${aws:PrincipalTag/team}/*");
    let own = when(
        own,
        json!({"StringLike": {"aws:PrincipalTag/team": "shop-*"}}),
    );
    example(ask(Within, own, allow("s3:*", "arn:aws:s3:::shop-a*")));
}

#[test]
fn numbers_are_exact_and_dense() {
    let compare = |operator: &str, value| get_when(json!({operator: {"k:n": value}}));
    let answer = ask(
        Within,
        compare("NumericLessThan", "10"),
        compare("NumericLessThanEquals", "9"),
    );
    assert_eq!(json!(example(answer).context), json!({"k:n": "9.5"}));
    let (a, b) = ("9007199254740992", "9007199254740993");
    assert_eq!(
        ask(
            Disjoint,
            compare("NumericEquals", a),
            compare("NumericEquals", b)
        ),
        Answer::Holds
    );
}

#[test]
fn denying_every_number_denies_everything_only_if_the_reference_takes_the_key_for_one() {
    let candidate = json!([
        allow("*", "*"),
        when(
            deny("*", "*"),
            json!({"NumericLessThanIfExists": {"aws:userid": 0}})
        ),
        when(
            deny("*", "*"),
            json!({"NumericGreaterThanEquals": {"aws:userid": 0}})
        ),
    ]);
    let answer = ask(Within, candidate.clone(), allow("s3:*", "*"));
    assert_eq!(
        answer,
        Answer::Undecided(Reason::Mistyped("aws:userid".into()))
    );
    let typed = get_when(json!({"NumericEquals": {"aws:userid": 1}}));
    assert_eq!(ask(Within, candidate, typed), Answer::Holds);
}

#[test]
fn patterns_that_blow_up_an_automaton_are_answered_or_refused_for_the_budget() {
    let late = |letter| format!("*{letter}{}", "?".repeat(24));
    let outside = |resources| json!({"Effect": "Allow", "Action": "*", "NotResource": resources});
    assert_eq!(
        ask(Within, allow("*", late('a')), allow("*", late('?'))),
        Answer::Holds
    );
    example(ask(Within, allow("*", late('a')), allow("*", late('b'))));
    let answer = ask(
        Disjoint,
        outside(json!([late('a')])),
        allow("*", [late('a'), format!("a{}", late('a'))]),
    );
    assert_eq!(answer, Answer::Holds);
    let answer = ask(Disjoint, allow("*", late('a')), allow("*", late('b')));
    assert_eq!(answer, Answer::Undecided(Reason::Budget));
}

#[test]
fn no_budget_is_small_enough_to_turn_a_no_into_a_yes() {
    let secure =
        json!({"Bool": {"aws:SecureTransport": true}, "ForAnyValue:StringLike": {"k:s": "a*"}});
    let candidate = json!([
        when(
            allow(
                ["sqs:SendMessage", "s3:*"],
                "arn:aws:s3:::home/${aws:username}/*"
            ),
            secure
        ),
        deny("s3:Delete*", "*"),
    ]);
    let reference = json!([allow(["s3:*", "sqs:*"], "*"), deny("s3:Put*", "*/admin/*")]);
    let (candidate, reference) = (parsed(&document(candidate)), parsed(&document(reference)));
    for question in [Within, Disjoint] {
        let answer = |steps| question.ask(&candidate, &reference, &Budget::of(steps));
        let enough = (0..).step_by(3).find(|steps| match answer(*steps) {
            Answer::Holds => panic!("{question:?} held with {steps} steps"),
            answer => answer != Answer::Undecided(Reason::Budget),
        });
        example(answer(enough.unwrap()));
    }
}

#[test]
fn thousands_of_keys_do_not_overflow_the_stack() {
    let keys: serde_json::Map<_, _> = (0..2000).map(|n| (format!("k:{n}"), json!("v"))).collect();
    let answer = ask(
        Within,
        get_when(json!({"StringEquals": keys})),
        allow("sqs:*", "*"),
    );
    assert_eq!(answer, Answer::Undecided(Reason::Conditions));
}
