//! A role's effective policy, in examples and on random roles against the naive evaluator.

use std::{cell::Cell, collections::BTreeMap};

use proptest::{collection::vec, option, prelude::*};
use serde_json::{Value, json};

use super::{
    allow, deny, document, naive, parsed,
    properties::{EVERY_PART, VARIABLES, World, is_possible, policy, runner, sample_requests},
    when,
};
use crate::{
    model::Budget,
    policy::{
        Answer, EffectivePolicy, Policy, Question, Request, request::ContextValue,
        variables::Reason,
    },
};

/// Policy documents, with `None` for one that is not known.
#[derive(Debug)]
pub struct Role {
    identity: Vec<Option<Value>>,
    limits: Vec<Vec<Option<Value>>>,
}

impl Role {
    pub fn effective(&self) -> EffectivePolicy {
        let parse = |documents: &Vec<Option<Value>>| -> Vec<Option<Policy>> {
            documents.iter().map(|d| d.as_ref().map(parsed)).collect()
        };
        let identity = parse(&self.identity);
        let limits: Vec<_> = self.limits.iter().map(parse).collect();
        EffectivePolicy::new(
            identity.iter().map(Option::as_ref),
            (limits.iter()).map(|limit| limit.iter().map(Option::as_ref).collect()),
        )
    }

    fn documents(&self) -> impl Iterator<Item = &Option<Value>> {
        self.identity.iter().chain(self.limits.iter().flatten())
    }

    /// Each group as one document. An unknown policy allows everything, which is the most it can.
    pub fn groups(&self) -> Vec<Value> {
        let joined = |group: &Vec<Option<Value>>| {
            let statements = group.iter().flat_map(|policy| match policy {
                Some(policy) => policy["Statement"].as_array().unwrap().clone(),
                None => vec![allow("*", "*")],
            });
            document(statements.collect())
        };
        let groups = [&self.identity].into_iter().chain(&self.limits);
        groups.map(joined).collect()
    }
}

pub fn all_allow(groups: &[Value], request: &Value) -> bool {
    groups.iter().all(|group| naive::allows(group, request))
}

/// Evaluates a parsed policy, as an upper bound has no document for the naive evaluator.
fn allows(policy: &Policy, request: &Value) -> bool {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut context = BTreeMap::new();
    for (key, value) in request["context"].as_object().into_iter().flatten() {
        let value = match value.as_array() {
            Some(values) => ContextValue::Set(values.iter().map(text).collect()),
            None => ContextValue::One(text(value)),
        };
        context.insert(key.clone(), value);
    }
    let request = Request {
        action: text(&request["action"]),
        resource: text(&request["resource"]),
        context,
    };
    let budget = Budget::unlimited();
    policy.allows().any(|s| s.applies(&request, &budget))
        && !policy.denies().any(|s| s.applies(&request, &budget))
}

pub fn role(world: World, share_known: f64) -> impl Strategy<Value = Role> {
    let group = move || {
        let part = (prop::bool::weighted(share_known), policy(world));
        vec(
            part.prop_map(|(known, policy)| known.then_some(policy)),
            1..=2,
        )
    };
    (group(), vec(group(), 0..=3)).prop_map(|(identity, limits)| Role { identity, limits })
}

/// Returns the shares of questions that held, were refuted, and were undecided though all is known.
fn check_answers(world: World, share_known: f64) -> [f64; 3] {
    let mut runner = runner(2);
    let requests = sample_requests(world, &mut runner);
    let [held, refuted, undecided] = [0, 0, 0].map(Cell::new);
    let cases = (role(world, share_known), policy(world), any::<bool>());
    let result = runner.run(&cases, |(role, reference, within)| {
        let question = if within {
            Question::Within
        } else {
            Question::Disjoint
        };
        let (effective, groups) = (role.effective(), role.groups());
        let is_known = role.documents().all(Option::is_some);
        let refutes = |request: &Value| {
            all_allow(&groups, request) && naive::allows(&reference, request) != within
        };
        let ask =
            |role: &EffectivePolicy| role.ask(question, &parsed(&reference), &Budget::default());
        match ask(&effective) {
            Answer::Holds => {
                let statements = groups
                    .iter()
                    .flat_map(|g| g["Statement"].as_array().unwrap());
                let all = document(statements.cloned().collect());
                let mut possible = requests
                    .iter()
                    .filter(|r| is_possible(r, [&all, &reference]));
                let shown = possible.find(|request| refutes(request));
                prop_assert!(shown.is_none(), "{question:?} held, but {shown:?}");
                held.update(|count| count + 1);
            }
            Answer::Refuted(example) => {
                prop_assert!(is_known && refutes(&json!(example)), "{example}");
                refuted.update(|count| count + 1);
            }
            Answer::Undecided(Reason::UnknownPolicy) => {
                // The unknown parts matter: if they allow everything, the question fails.
                let mut known = groups.iter().map(|group| vec![Some(group.clone())]);
                let widest = Role {
                    identity: known.next().unwrap(),
                    limits: known.collect(),
                };
                prop_assert!(!is_known && ask(&widest.effective()) != Answer::Holds);
            }
            Answer::Undecided(_) => undecided.update(|count| count + 1),
        }
        let bound = effective.upper_bound();
        prop_assert_eq!(bound.is_some(), role.identity.iter().all(Option::is_some));
        if let Some(bound) = bound {
            let mut allowed = requests.iter().filter(|r| all_allow(&groups, r));
            let missed = allowed.find(|request| !allows(bound, request));
            prop_assert!(missed.is_none(), "the bound leaves out {missed:?}");
        }
        Ok(())
    });
    if let Err(failure) = result {
        panic!("{failure}");
    }
    [held, refuted, undecided].map(|n| f64::from(n.get()) / f64::from(runner.config().cases))
}

#[test]
fn known_roles_agree_with_the_naive_evaluator() {
    for (world, most_undecided) in [(EVERY_PART, 0.02), (VARIABLES, 0.1)] {
        let shares @ [held, refuted, undecided] = check_answers(world, 1.0);
        let is_varied = held > 0.1 && refuted > 0.1;
        assert!(is_varied && undecided <= most_undecided, "{shares:?}");
    }
}

#[test]
fn roles_with_unknown_parts_get_no_false_proof() {
    let shares @ [held, _, undecided] = check_answers(EVERY_PART, 0.7);
    assert!(held > 0.1 && undecided <= 0.02, "{shares:?}");
}

#[test]
fn the_bound_is_exact_when_each_limit_has_at_most_one_allow() {
    for world in [EVERY_PART, VARIABLES] {
        let mut runner = runner(1);
        let requests = sample_requests(world, &mut runner);
        let limit = policy(world).prop_map(|mut policy| {
            let mut allows = 0;
            policy["Statement"].as_array_mut().unwrap().retain(|s| {
                allows += usize::from(s["Effect"] == "Allow");
                s["Effect"] == "Deny" || allows == 1
            });
            vec![Some(policy)]
        });
        let cases = (policy(world), option::of(policy(world)), vec(limit, 0..=2));
        let result = runner.run(&cases, |(first, second, limits)| {
            let identity = [first].into_iter().chain(second).map(Some).collect();
            let role = Role { identity, limits };
            let (effective, groups) = (role.effective(), role.groups());
            let bound = effective.upper_bound().unwrap();
            for request in &requests {
                let expected = all_allow(&groups, request);
                prop_assert_eq!(allows(bound, request), expected, "{}", request);
            }
            Ok(())
        });
        result.unwrap();
    }
}

fn known(statements: Value) -> Option<Value> {
    Some(document(statements))
}

fn within(role: &Role, reference: Value, budget: &Budget) -> Answer {
    let reference = parsed(&document(reference));
    role.effective().ask(Question::Within, &reference, budget)
}

#[test]
fn one_policy_without_limits_is_its_own_bound() {
    let policy = parsed(&document(json!([deny("s3:Put*", "*"), allow("s3:*", "*")])));
    let effective = EffectivePolicy::new([Some(&policy)], []);
    assert_eq!(effective.upper_bound(), Some(&policy));
}

#[test]
fn a_boundary_narrows_an_administrator_in_the_answer_and_in_the_bound() {
    let in_vpc = json!({"StringEquals": {"aws:SourceVpc": "vpc-1"}});
    let boundary = json!([
        allow("s3:*", "arn:aws:s3:::shop/*"),
        when(allow("sqs:*", "*"), in_vpc),
    ]);
    let role = Role {
        identity: vec![known(json!([allow("*", "*")]))],
        limits: vec![vec![known(boundary.clone())]],
    };
    let budget = Budget::default();
    assert_eq!(within(&role, boundary.clone(), &budget), Answer::Holds);
    let (effective, boundary) = (role.effective(), parsed(&document(boundary)));
    let bound = effective.upper_bound().unwrap();
    let breaches = Question::Within.breaches(bound, &boundary, 1, &budget);
    assert!(breaches.is_empty(), "{breaches:?}");

    let Answer::Refuted(example) = within(&role, json!([allow("s3:*", "*")]), &budget) else {
        panic!("the boundary allows SQS");
    };
    let example = example.to_string();
    assert!(example.starts_with("sqs:"), "{example}");
    assert!(example.ends_with("aws:SourceVpc is \"vpc-1\""), "{example}");
}

#[test]
fn an_unknown_policy_is_neither_empty_nor_certain_to_allow() {
    let s3 = || json!([allow("s3:*", "*")]);
    let undecided = Answer::Undecided(Reason::UnknownPolicy);
    let answer = |identity, limits| within(&Role { identity, limits }, s3(), &Budget::default());
    let everything = || known(json!([allow("*", "*")]));
    assert_eq!(answer(vec![known(s3()), None], vec![]), undecided);
    assert_eq!(answer(vec![everything(), None], vec![]), undecided);
    assert_eq!(answer(vec![everything()], vec![vec![None]]), undecided);
    assert_eq!(answer(vec![None], vec![vec![known(s3()), None]]), undecided);
    assert_eq!(answer(vec![None], vec![vec![known(s3())]]), Answer::Holds);
    assert_eq!(answer(vec![known(s3())], vec![vec![None]]), Answer::Holds);
    assert_eq!(answer(vec![everything()], vec![vec![]]), Answer::Holds);
}

#[test]
fn a_spent_budget_proves_nothing() {
    let role = Role {
        identity: vec![known(json!([allow("*", "*")]))],
        limits: vec![vec![known(json!([allow("s3:*", "*"), allow("sqs:*", "*")]))]; 2],
    };
    for steps in (0..6000).step_by(25) {
        let answer = within(&role, json!([allow("s3:*", "*")]), &Budget::of(steps));
        assert_ne!(answer, Answer::Holds, "{steps} steps");
    }
}
