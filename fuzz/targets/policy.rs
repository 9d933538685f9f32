//! Any JSON is parsed as a policy or refused with a reason, and answers never contradict each other.

#![no_main]

use portreeve::unstable::policy::{
    Answer, Budget, FieldPath, Kind, Policy, Question, Template, TemplateValues,
};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok([first, second]) = serde_json::from_slice::<[Value; 2]>(bytes) else {
        return;
    };
    read(&second, Kind::Trust);
    let Some(candidate) = read(&first, Kind::Identity) else {
        return;
    };
    let itself = ask(Question::Within, &candidate, &candidate);
    assert!(!matches!(itself, Answer::Refuted(_)), "{itself:?}");

    if let Some(reference) = read(&second, Kind::Identity) {
        let one_way = ask(Question::Disjoint, &candidate, &reference);
        let other_way = ask(Question::Disjoint, &reference, &candidate);
        if let (Answer::Holds, Answer::Refuted(example)) | (Answer::Refuted(example), Answer::Holds) = (one_way, other_way) {
            panic!("disjoint one way, but both allow {example}");
        }
        if let Answer::Refuted(example) = ask(Question::Within, &candidate, &reference) {
            let breaches = Question::Within.breaches(&candidate, &reference, 1, &budget());
            assert!(!breaches.is_empty(), "a guardrail would miss {example}");
        }
    }
    if let (Some(ceiling), _) = Template::parse(&second, &FieldPath::default()) {
        let filling = TemplateValues::new("shop", None, None, None);
        let rules = ceiling.fill_forbidden(&filling, &candidate);
        Question::Disjoint.breaches(&candidate, &rules, 2, &budget());
        let ceiling = ceiling.fill_ceiling(&filling, &candidate);
        Question::Within.breaches(&candidate.on_real_resources(), &ceiling, 2, &budget());
    }
});

fn read(document: &Value, kind: Kind) -> Option<Policy> {
    let at = FieldPath::default();
    let policy = Policy::parse(document, kind, &at);
    let policy = policy.inspect_err(|problems| assert!(!problems.is_empty())).ok()?;
    portreeve::unstable::policy::lint(document, &policy, &at);
    Some(policy)
}

fn ask(question: Question, candidate: &Policy, reference: &Policy) -> Answer {
    question.ask(candidate, reference, &budget())
}

fn budget() -> Budget {
    Budget::of(50_000)
}
