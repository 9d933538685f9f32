//! Worst-case objects of every kind cost no more memory than docs/operations.md states.
//!
//! This is a binary of its own, with one test, as it counts every allocation of the process.

#![allow(
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic is how a test fails"
)]

mod inflate;
mod objects;

use peak_alloc::PeakAlloc;
use portreeve::unstable::objects::{admit, audited_kinds, convert, read_rules, watch};
use rand::{SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use self::{
    inflate::{LARGEST, ROOMS, inflate},
    objects::{is_a_teams, kind},
};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// While an object is worked on: this many times its size, and `FIXED` for what is within limits.
const TEAMS_MULTIPLE: usize = 20;
const PLATFORMS_MULTIPLE: usize = 200;
const FIXED: usize = 16 << 20;
/// What a cache keeps of a team's object.
const MOST_KEPT: usize = 160 << 10;

const ADMITTED: [&str; 8] = [
    "AuditConfig",
    "AwsConfig",
    "ExceptionGuardrail",
    "IamExemption",
    "IamGuardrail",
    "Iamrole",
    "PolicyBypass",
    "PolicyException",
];
const RULES: [&str; 9] = [
    "AuditConfig",
    "AwsConfig",
    "ClusterPolicy",
    "ExceptionGuardrail",
    "IamExemption",
    "IamGuardrail",
    "Namespace",
    "PolicyBypass",
    "ValidatingPolicy",
];

#[test]
fn memory_stays_within_a_multiple_of_the_object() {
    let objects = objects::all();
    for audited in audited_kinds() {
        assert!(
            objects.iter().any(|object| kind(object) == audited),
            "{audited}"
        );
    }
    let context: Vec<_> = objects
        .iter()
        .filter(|object| !is_a_teams(object))
        .collect();
    let rounds = std::env::var("PORTREEVE_MEMORY_ROUNDS").map_or(1, |n| n.parse().unwrap());
    let mut faults = Vec::new();
    for (seed, ordinary) in (0..).zip(&objects) {
        // An object that is refused as it stands would show nothing of the deeper work.
        if is_admitted(ordinary) {
            let admitted = admit(review(ordinary).as_bytes(), &context);
            assert!(admitted.unwrap(), "{ordinary}");
        }
        // What is built once, on first use, is not the cost of an object.
        measure(ordinary, &context);
        let is_judged = ["Iamrole", "PolicyException", "Pod"].contains(&kind(ordinary))
            || kind(ordinary) == "Role" && is_admitted(ordinary);
        let cases = ROOMS.len() * rounds * if is_judged { 6 } else { 1 };
        let mut random = StdRng::seed_from_u64(seed);
        for room in ROOMS.into_iter().cycle().take(cases) {
            let (object, how) = inflate(ordinary, room, &mut random);
            let found = measure(&object, &context).into_iter();
            faults.extend(found.map(|fault| format!("{} with {how}: {fault}", kind(ordinary))));
        }
    }
    faults.extend(measure(&fullest_exception(), &context));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// A CEL exception that is at every limit at once, with a long fault in each condition.
fn fullest_exception() -> Value {
    let reference = |n| json!({"kind": "ValidatingPolicy", "name": format!("{n:032}")});
    let condition = |n| {
        let expression = format!("duration('{n}{}') == null", "\u{1}".repeat(150));
        json!({"name": format!("{n:0400}"), "expression": expression})
    };
    let annotations: Value = (0..500).map(|n| (format!("{n:032}"), "x")).collect();
    json!({
        "apiVersion": "policies.kyverno.io/v1", "kind": "PolicyException",
        "metadata": {"namespace": "shop", "name": "full", "annotations": annotations},
        "spec": {
            "policyRefs": Vec::from_iter((0..2000).map(reference)),
            "matchConditions": Vec::from_iter((0..64).map(condition)),
        },
    })
}

/// ACK's and Crossplane's kinds have the names of others.
fn is_admitted(object: &Value) -> bool {
    ADMITTED.contains(&kind(object)) || object["apiVersion"].as_str().unwrap().starts_with("iam.")
}

/// Each way in which the object costs too much.
fn measure(object: &Value, context: &[&Value]) -> Vec<String> {
    let (kind, mut object) = (kind(object), object.clone());
    object["metadata"]["uid"] = "0b6e5c1e".into();
    let json = object.to_string();
    assert!(json.len() <= LARGEST + 100_000, "{kind}: {}", json.len());
    let mut faults = Vec::new();
    let mut within = |what: &str, multiple: usize, work: &mut dyn FnMut()| {
        let before = HEAP.current_usage();
        HEAP.reset_peak_usage();
        work();
        let peak = HEAP.peak_usage().saturating_sub(before);
        if peak > multiple * json.len() + FIXED {
            faults.push(format!("{what} of {} bytes took {peak}", json.len()));
        }
    };
    let multiple = if is_a_teams(&object) {
        TEAMS_MULTIPLE
    } else {
        PLATFORMS_MULTIPLE
    };

    if is_admitted(&object) {
        let review = review(&object);
        within("admission", multiple, &mut || {
            admit(review.as_bytes(), context).unwrap();
        });
    }
    if kind == "Iamrole" {
        let version = "iammanager.keikoproj.io/v1beta1";
        let request = json!({"uid": "1", "desiredAPIVersion": version, "objects": [object]});
        let review = json!({"request": request}).to_string();
        // The API server drops a spec's unknown fields before it asks for a conversion.
        let is_pruned = object["spec"].as_object().is_some_and(|it| it.len() > 1000);
        within("conversion", multiple, &mut || {
            let answer = convert(review.as_bytes()).unwrap();
            assert!(is_pruned || answer.len() > json.len() - 100);
        });
    }
    let mut kept = 0;
    if RULES.contains(&kind) {
        // Only the platform's are watched, wherever else one is written.
        within("reading", PLATFORMS_MULTIPLE, &mut || {
            read_rules(&json).unwrap()
        });
    } else {
        within("the watch", multiple, &mut || {
            let summary = watch(kind, &json).unwrap();
            let with_it = HEAP.current_usage();
            drop(summary);
            kept = with_it - HEAP.current_usage();
        });
    }
    faults.extend((kept > MOST_KEPT).then(|| format!("the cache kept {kept} bytes")));
    faults
}

fn review(object: &Value) -> String {
    let kind = json!({"group": "", "version": "v1", "kind": object["kind"]});
    let request = json!({"uid": "1", "operation": "CREATE", "kind": kind, "object": object});
    json!({"request": request}).to_string()
}
