//! Random policies over tiny alphabets, so that they often overlap. Each "holds" is checked
//! against many requests, and each example is confirmed, by the naive evaluator.
//!
//! `PROPTEST_CASES=100000` runs them for longer.

use std::cell::Cell;

use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    strategy::ValueTree,
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::{Map, Value, json};

use super::{naive, parsed};
use crate::{
    model::Budget,
    policy::{Answer, Form, Pattern, Question, index::Indexed},
};

type Words = &'static [&'static str];

/// A condition key, the operators put on it, and the pieces of their values.
#[derive(Clone, Copy, Debug)]
struct Key {
    name: &'static str,
    operators: Words,
    pieces: Words,
    most_pieces: usize,
    /// What a request may give it.
    values: Words,
}

/// What policies and requests are made of.
#[derive(Clone, Copy)]
pub struct World {
    actions: Words,
    /// The pieces of a resource, and how many it may have.
    resource: (Words, usize),
    /// Requests' resources are all strings of these letters, up to this length.
    letters: (&'static str, usize),
    keys: &'static [Key],
    set_operators: Words,
}

const STRING_OPERATORS: Words = &[
    "StringEquals",
    "StringNotEquals",
    "StringLike",
    "StringNotLike",
    "StringEqualsIgnoreCase",
    "StringNotEqualsIgnoreCase",
    "Null",
];
const TEXT: Key = Key {
    name: "k:text",
    operators: STRING_OPERATORS,
    pieces: &["a", "A", "b", "*", "?"],
    most_pieces: 2,
    values: &[
        "", "a", "A", "b", "c", "*", "aa", "ab", "Ab", "aB", "ba", "ac", "ca", "abc",
    ],
};
const NUMBER: Key = Key {
    name: "k:number",
    operators: &[
        "NumericEquals",
        "NumericNotEquals",
        "NumericLessThan",
        "NumericLessThanEquals",
        "NumericGreaterThan",
        "NumericGreaterThanEquals",
        "Null",
    ],
    pieces: &["-1", "1", "1.0", "1.5", "2"],
    most_pieces: 1,
    values: &["-2", "-1", "0", "1", "1.0", "1.2", "1.5", "1.7", "2", "3"],
};
const DATE: Key = Key {
    name: "k:date",
    operators: &[
        "DateEquals",
        "DateNotEquals",
        "DateLessThan",
        "DateGreaterThanEquals",
    ],
    pieces: &[
        "86400",
        "1970-01-02",
        "1970-01-02T01:00:00+01:00",
        "1970-01-02T00:00:01Z",
    ],
    most_pieces: 1,
    values: &["0", "86400", "1970-01-02T00:00:00.5Z", "86401", "90000"],
};
const ADDRESS: Key = Key {
    name: "k:address",
    operators: &["IpAddress", "NotIpAddress"],
    pieces: &[
        "0.0.0.0/0",
        "10.0.0.0/30",
        "10.0.0.1/31",
        "10.0.0.2",
        "10.0.0.3",
        "::/0",
        "::1",
    ],
    most_pieces: 1,
    values: &[
        "9.0.0.0", "10.0.0.0", "10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4", "::1", "::2",
    ],
};
const BOOL: Key = Key {
    name: "k:bool",
    operators: &["Bool", "Null"],
    pieces: &["true", "false"],
    most_pieces: 1,
    values: &["true", "false"],
};
const MIXED: Key = Key {
    name: "k:mixed",
    operators: &[
        "NumericLessThan",
        "NumericNotEquals",
        "StringLike",
        "StringNotEquals",
    ],
    pieces: &["1", "2"],
    most_pieces: 2,
    values: &[
        "0", "1", "1.0", "01", "2", "11", "12", "15", "21", "22", "30",
    ],
};
const ARN: Key = Key {
    name: "k:arn",
    operators: &["ArnLike", "ArnNotEquals", "StringLike", "StringNotLike"],
    pieces: &["*", "a", "?", ":", "::::", "*:", "${k:text}"],
    most_pieces: 4,
    values: &[
        "a", "::::", ":::::", "a:::::", ":::::a", "::::a:", ":a::::", "::::::", "a::::::a",
        "a:::::a", "b:::::b", "aa:::::", "a:a::::", "::::a:a", ":::::::", ":::::a:",
    ],
};
const VARIED: Key = Key {
    name: "k:other",
    pieces: &["a", "*", "${k:text}", "${K:Text, 'a'}"],
    ..TEXT
};
const VARIABLE: Key = Key {
    values: &["", "a", "A", "b", "*", ":", "aa", "ab", "a:"],
    ..TEXT
};

const PLAIN: World = World {
    actions: &["*"],
    resource: (&["*"], 1),
    letters: ("a", 0),
    keys: &[],
    set_operators: &[""],
};

pub const EVERY_PART: World = World {
    actions: &["*", "s:*", "S:A", "s:a*", "s:?", "*:a", "t:*b"],
    resource: (&["a", "*", "*"], 2),
    letters: ("ab", 2),
    keys: &[TEXT, BOOL],
    set_operators: &["", "", "ForAllValues:", "ForAnyValue:"],
};
pub const VARIABLES: World = World {
    resource: (
        &[
            "a",
            "b",
            "*",
            "${k:text}",
            "${k:text, 'a'}",
            "${k:other}",
            "${*}",
        ],
        2,
    ),
    letters: ("ab*", 3),
    keys: &[VARIABLE, VARIED],
    ..PLAIN
};

fn joined(pieces: Words, most: usize) -> impl Strategy<Value = String> {
    vec(select(pieces), 1..=most).prop_map(|pieces| pieces.concat())
}

fn condition(world: World) -> impl Strategy<Value = (String, &'static str, Vec<String>)> {
    select(world.keys).prop_flat_map(move |key| {
        let name = (
            select(world.set_operators),
            select(key.operators),
            select(&["", "", "IfExists"][..]),
        );
        let values = vec(joined(key.pieces, key.most_pieces), 1..=2);
        (name, values, any::<bool>()).prop_map(move |(name, values, is_null)| match name {
            (_, "Null", _) => ("Null".into(), key.name, vec![is_null.to_string()]),
            (set, operator, suffix) => (format!("{set}{operator}{suffix}"), key.name, values),
        })
    })
}

pub fn policy(world: World) -> impl Strategy<Value = Value> {
    let is_negated =
        |choices: Words| prop::bool::weighted(if choices.len() > 1 { 0.2 } else { 0.0 });
    let conditions = match world.keys {
        [] => Just(Vec::new()).boxed(),
        _ => vec(condition(world), 0..=2).boxed(),
    };
    let statement = (
        prop::bool::weighted(0.7),
        (is_negated(world.actions), vec(select(world.actions), 1..=2)),
        (
            is_negated(world.resource.0),
            vec(joined(world.resource.0, world.resource.1), 1..=2),
        ),
        conditions,
    );
    let statement = statement.prop_map(|(allows, actions, resources, conditions)| {
        let mut statement = json!({"Effect": if allows { "Allow" } else { "Deny" }});
        statement[if actions.0 { "NotAction" } else { "Action" }] = actions.1.into();
        statement[if resources.0 {
            "NotResource"
        } else {
            "Resource"
        }] = resources.1.into();
        for (operator, key, values) in conditions {
            statement["Condition"][operator][key] = values.into();
        }
        statement
    });
    vec(statement, 1..=3).prop_map(|all| json!({"Version": "2012-10-17", "Statement": all}))
}

fn strings(letters: &str, most: usize) -> Vec<String> {
    let mut all = vec![String::new()];
    for length in 0..most {
        let last = all.iter().filter(|text| text.len() == length);
        let longer = last.flat_map(|text| letters.chars().map(move |c| format!("{text}{c}")));
        all.extend(longer.collect::<Vec<_>>());
    }
    all
}

fn request(world: World) -> impl Strategy<Value = Value> {
    let actions: Words = match world.actions {
        [_] => &["s:a"],
        _ => &["s:a", "S:B", "s:ab", "s:c", "s:", "t:a", "t:ab", "u:c"],
    };
    let most = if world.set_operators.len() > 1 { 3 } else { 1 };
    let context: Vec<_> = world
        .keys
        .iter()
        .map(|key| vec(select(key.values), 0..=most))
        .collect();
    let resources = select(strings(world.letters.0, world.letters.1));
    (select(actions), resources, context).prop_map(move |(action, resource, values)| {
        let given = world
            .keys
            .iter()
            .zip(values)
            .filter_map(|(key, values)| match values[..] {
                [] => None,
                [one] => Some((key.name.to_owned(), json!(one))),
                _ => Some((key.name.to_owned(), json!(values))),
            });
        json!({"action": action, "resource": resource, "context": given.collect::<Map<_, _>>()})
    })
}

pub fn sample_requests(world: World, runner: &mut TestRunner) -> Vec<Value> {
    let cases = runner.config().cases;
    let requests = request(world);
    let requests = (0..cases.min(1500) + 100).map(|_| requests.new_tree(runner).unwrap().current());
    let mut requests: Vec<_> = requests.collect();
    requests.sort_by_cached_key(Value::to_string);
    requests.dedup();
    requests
}

/// A key holds a set only if one of the policies puts a set operator on it.
pub fn is_possible(request: &Value, policies: [&Value; 2]) -> bool {
    let statements = policies
        .iter()
        .flat_map(|policy| policy["Statement"].as_array().unwrap());
    let operators = statements
        .filter_map(|s| s["Condition"].as_object())
        .flatten();
    let mut sets = request["context"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, v)| v.is_array());
    sets.all(|(key, _)| {
        operators
            .clone()
            .any(|(name, keys)| name.starts_with("For") && keys.get(key).is_some())
    })
}

/// It runs this many times the usual number of cases.
pub fn runner(times: u32) -> TestRunner {
    let cases = std::env::var("PROPTEST_CASES").map_or(150, |cases| cases.parse().unwrap());
    TestRunner::new(Config {
        cases: cases * times,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })
}

/// `most_undecided` is a share of the questions.
fn agrees_with_the_naive_evaluator(world: World, most_undecided: f64) {
    let mut runner = runner(1);
    let cases = runner.config().cases;
    let requests = sample_requests(world, &mut runner);

    let [held, refuted, undecided] = [0, 0, 0].map(Cell::new);
    let result = runner.run(
        &(policy(world), policy(world), any::<bool>()),
        |(a, b, within)| {
            let question = if within {
                Question::Within
            } else {
                Question::Disjoint
            };
            let (candidate, reference) = (parsed(&a), parsed(&b));
            let answer = question.ask(&candidate, &reference, &Budget::default());
            let holds_when_widened = question
                .breaches(&candidate, &reference, 1, &Budget::default())
                .is_empty();
            if answer == Answer::Holds || holds_when_widened {
                let mut possible = requests
                    .iter()
                    .filter(|request| is_possible(request, [&a, &b]));
                let shown = possible.find(|request| naive::refutes(within, &a, &b, request));
                prop_assert!(
                    shown.is_none(),
                    "{question:?} held, but {shown:?}\n{a}\n{b}"
                );
            }
            match answer {
                Answer::Holds => held.update(|count| count + 1),
                Answer::Undecided(_) => undecided.update(|count| count + 1),
                Answer::Refuted(example) => {
                    let example = json!(example);
                    prop_assert!(
                        naive::refutes(within, &a, &b, &example),
                        "{example}\n{a}\n{b}"
                    );
                    prop_assert!(!holds_when_widened, "{example}\n{a}\n{b}");
                    refuted.update(|count| count + 1);
                }
            }
            Ok(())
        },
    );
    if let Err(failure) = result {
        panic!("{failure}");
    }
    let [held, refuted, undecided] =
        [held, refuted, undecided].map(|n| f64::from(n.get()) / f64::from(cases));
    let shares = format!("held {held}, refuted {refuted}, undecided {undecided}");
    println!("{shares}");
    assert!(
        held > 0.15 && refuted > 0.15 && undecided <= most_undecided,
        "{shares}"
    );
}

#[test]
fn wildcards() {
    let resource = (&["a", "b", "*", "*", "?"][..], 4);
    agrees_with_the_naive_evaluator(
        World {
            resource,
            letters: ("abc", 5),
            ..PLAIN
        },
        0.0,
    );
}

#[test]
fn strings_in_either_case() {
    agrees_with_the_naive_evaluator(
        World {
            keys: &[TEXT],
            ..PLAIN
        },
        0.0,
    );
}

#[test]
fn sets() {
    let set_operators = &["", "ForAllValues:", "ForAnyValue:"];
    agrees_with_the_naive_evaluator(
        World {
            keys: &[TEXT],
            set_operators,
            ..PLAIN
        },
        0.0,
    );
    agrees_with_the_naive_evaluator(
        World {
            keys: &[NUMBER],
            set_operators,
            ..PLAIN
        },
        0.02,
    );
}

#[test]
fn numbers_dates_addresses_and_truth() {
    for keys in [&[NUMBER, BOOL], &[DATE, ADDRESS]] {
        agrees_with_the_naive_evaluator(World { keys, ..PLAIN }, 0.02);
    }
}

#[test]
fn one_key_compared_as_several_types() {
    agrees_with_the_naive_evaluator(
        World {
            keys: &[MIXED],
            ..PLAIN
        },
        0.1,
    );
}

#[test]
fn arns() {
    agrees_with_the_naive_evaluator(
        World {
            keys: &[ARN, ARN, VARIABLE],
            ..PLAIN
        },
        0.1,
    );
}

#[test]
fn variables() {
    agrees_with_the_naive_evaluator(VARIABLES, 0.1);
}

#[test]
fn every_part_together() {
    agrees_with_the_naive_evaluator(EVERY_PART, 0.02);
}

#[test]
fn the_index_of_a_long_policy_misses_no_statement() {
    let action = || joined(&["a", "b", ":", "*", "?"], 4);
    let statement = (action(), action(), prop::bool::weighted(0.05)).prop_map(|(a, b, negated)| {
        json!({"Effect": "Allow", "Resource": "*", (if negated { "NotAction" } else { "Action" }): [a, b]})
    });
    let (names, budget) = (strings("ab:", 4), Budget::unlimited());
    let result = runner(1).run(&(vec(statement, 30), action()), |(statements, asked)| {
        let (policy, asked) = (
            parsed(&json!({"Statement": statements})),
            Pattern::plain(&asked, Form::Action),
        );
        let found = Indexed::new(&policy.statements).touching(Some(&asked), &budget);
        let names: Vec<_> = names
            .iter()
            .filter(|name| asked.matches(name, &budget))
            .collect();
        for (index, statement) in policy.statements.iter().enumerate() {
            let is_found = found.iter().any(|(at, _)| *at == index);
            prop_assert!(
                is_found
                    || !names
                        .iter()
                        .any(|name| statement.action.passes(name, &budget))
            );
        }
        Ok(())
    });
    result.unwrap();
}
