//! The body of the fuzz target.

use serde_json::Value;

use super::{
    Answer, Ceiling, EffectivePolicy, Kind, Place, Policy, Question, Template, TemplateValues, lint,
};
use crate::model::{Budget, FieldPath, NamespaceInfo};

/// Reads the input as a JSON list of two documents. Each is parsed as a policy or refused with a
/// reason, and no two answers about them contradict each other.
pub fn exercise(input: &[u8]) {
    let Ok([first, second]) = serde_json::from_slice::<[Value; 2]>(input) else {
        return;
    };
    read(&second, Kind::Trust);
    let Some(candidate) = read(&first, Kind::Identity) else {
        return;
    };
    let itself = Question::Within.ask(&candidate, &candidate, &budget());
    assert!(!matches!(itself, Answer::Refuted(_)), "{itself:?}");

    if let Some(reference) = read(&second, Kind::Identity) {
        compare(&candidate, &reference);
    }
    if let (Some(template), _) = Template::parse(&second, &FieldPath::default()) {
        let namespace = NamespaceInfo::named("shop");
        let values = TemplateValues::new(&namespace, None, None, None);
        if let Ok(rules) = template.fill_forbidden(&values, &candidate) {
            Question::Disjoint.breaches(&candidate, &rules, 2, &budget());
        }
        if let Ok(policy) = template.fill_ceiling(&values, &candidate) {
            Ceiling::new(policy, Place::default()).breaches(&candidate, 2, &budget());
        }
    }
}

fn compare(candidate: &Policy, reference: &Policy) {
    let answers = [
        Question::Disjoint.ask(candidate, reference, &budget()),
        Question::Disjoint.ask(reference, candidate, &budget()),
    ];
    let is_refuted = answers.iter().any(|it| matches!(it, Answer::Refuted(_)));
    assert!(
        !(is_refuted && answers.contains(&Answer::Holds)),
        "disjoint only one way: {answers:?}"
    );

    if let Answer::Refuted(example) = Question::Within.ask(candidate, reference, &budget()) {
        let breaches = Question::Within.breaches(candidate, reference, 1, &budget());
        assert!(!breaches.is_empty(), "a guardrail would miss {example}");
    }

    let bounded = EffectivePolicy::new([Some(candidate)], [vec![Some(reference)]]);
    let answer = bounded.ask(Question::Within, reference, &budget());
    assert!(
        !matches!(answer, Answer::Refuted(_)),
        "a role exceeds its boundary: {answer:?}"
    );
}

fn read(document: &Value, kind: Kind) -> Option<Policy> {
    let at = FieldPath::default();
    match Policy::parse(document, kind, &at) {
        Ok(policy) => {
            lint(document, &policy, &at);
            Some(policy)
        }
        Err(problems) => {
            assert!(!problems.is_empty(), "refused without a reason: {document}");
            None
        }
    }
}

fn budget() -> Budget {
    Budget::of(50_000)
}

#[cfg(test)]
mod tests {
    use rand::{SeedableRng, rngs::StdRng};
    use serde_json::{Value, json};

    use crate::model::testing::damage;

    const SEEDS: [&str; 2] = [
        include_str!("../../fuzz/seeds/policy/conditions.json"),
        include_str!("../../fuzz/seeds/policy/trust.json"),
    ];

    #[test]
    fn damaged_policies_cause_no_panic_and_no_contradiction() {
        let junk = json!([
            null,
            1,
            true,
            "",
            "*",
            "Deny",
            "s3:?*",
            "arn:",
            "arn:*:*",
            "${",
            "${k:v}",
            "{{",
            "é",
            [],
            ["*"],
            {}
        ]);
        let mut random = StdRng::seed_from_u64(1);
        for seed in SEEDS {
            super::exercise(seed.as_bytes());
            for _ in 0..200 {
                let mut pair: Value = serde_json::from_str(seed).unwrap();
                damage(&mut pair, junk.as_array().unwrap(), &mut random);
                super::exercise(pair.to_string().as_bytes());
            }
        }
    }
}
