//! Seeded random platforms and roles, held against the naive evaluator.
//!
//! `PROPTEST_CASES=20000` runs them for longer.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use super::platform::*;
use crate::policy::tests::naive::allows;

#[rustfmt::skip]
const ACTIONS: [&str; 12] = [
    "s3:GetObject", "s3:PutObject", "s3:ListBucket", "s3:DeleteBucket", "sqs:SendMessage", "sqs:GetQueueUrl",
    "s3:*", "s3:Get*", "s3:*Object", "s3:*Bucket*", "sqs:*", "sqs:Get*",
];
#[rustfmt::skip]
const RESOURCES: [&str; 12] = [
    "*", "arn:aws:s3:::*", "arn:aws:s3:::shop", "arn:aws:s3:::shop/*", "arn:aws:s3:::shop*", "arn:aws:s3:::*/logs/*",
    "arn:aws:s3:::lake", "arn:aws:s3:::lake/*", "arn:aws:s3:::shop/logs/*",
    "arn:aws:sqs:*:*:shop_*", "arn:aws:sqs:eu-west-1:555566667777:*", "arn:aws:sqs:eu-west-1:555566667777:shop_a",
];
const REGION: &str = "aws:RequestedRegion";
const TLS: &str = "aws:SecureTransport";

/// Each with the type of resource that AWS lists for it. The last is yet to come.
const ASKED_ACTIONS: [(&str, &str); 8] = [
    ("s3:GetObject", "object"),
    ("s3:PutObject", "object"),
    ("s3:ListBucket", "bucket"),
    ("s3:DeleteBucket", "bucket"),
    ("s3:GetBucketTagging", "bucket"),
    ("sqs:SendMessage", "queue"),
    ("sqs:GetQueueUrl", "queue"),
    ("s3:GetLaterObject", ""),
];
const ASKED_RESOURCES: [(&str, &str); 11] = [
    ("*", ""),
    ("arn:aws:s3:::shop", "bucket"),
    ("arn:aws:s3:::shop2", "bucket"),
    ("arn:aws:s3:::lake", "bucket"),
    ("arn:aws:s3:::shop/a", "object"),
    ("arn:aws:s3:::shop/logs/a", "object"),
    ("arn:aws:s3:::shop2/a", "object"),
    ("arn:aws:s3:::lake/logs/a", "object"),
    ("arn:aws:sqs:eu-west-1:555566667777:shop_a", "queue"),
    ("arn:aws:sqs:us-east-1:555566667777:shop_b", "queue"),
    ("arn:aws:sqs:eu-west-1:555566667777:lake", "queue"),
];

/// Each request, and whether the catalogue sets it aside.
fn requests() -> Vec<(Value, bool)> {
    let contexts = [
        json!({}),
        json!({REGION: "eu-west-1", TLS: "true"}),
        json!({REGION: "us-east-1", TLS: "true"}),
        json!({REGION: "eu-west-1", TLS: "false"}),
    ];
    let mut requests = Vec::new();
    for (action, takes) in ASKED_ACTIONS {
        for (resource, kind) in ASKED_RESOURCES {
            let is_impossible = !takes.is_empty() && !kind.is_empty() && takes != kind;
            let request = |context| {
                (
                    json!({"action": action, "resource": resource, "context": context}),
                    is_impossible,
                )
            };
            requests.extend(contexts.iter().map(request));
        }
    }
    requests
}

fn statement(random: &mut StdRng, denies: f64) -> Value {
    let is_deny = random.random_bool(denies);
    let mut statement = json!({"Effect": if is_deny { "Deny" } else { "Allow" }});
    for (name, entries) in [("Action", ACTIONS), ("Resource", RESOURCES)] {
        let count = random.random_range(1..=3);
        let list: Vec<_> = (0..count)
            .map(|_| *entries.choose(random).unwrap())
            .collect();
        let not = if random.random_bool(0.06) { "Not" } else { "" };
        statement[format!("{not}{name}")] = list.into();
    }
    let conditions = [
        json!({"StringEquals": {REGION: "eu-west-1"}}),
        json!({"StringEquals": {REGION: ["eu-west-1", "us-east-1"]}}),
        json!({"StringNotEquals": {REGION: "eu-west-1"}}),
        json!({"StringLike": {REGION: "eu-*"}}),
        json!({"Bool": {TLS: (!is_deny).to_string()}}),
    ];
    if random.random_bool(0.25) {
        statement["Condition"] = conditions.choose(random).unwrap().clone();
    }
    statement
}

fn policy(random: &mut StdRng, most: usize, denies: f64) -> Value {
    let count = random.random_range(1..=most);
    (0..count)
        .map(|at| statement(random, if at == 0 { 0.0 } else { denies }))
        .collect()
}

/// A ceiling, perhaps a forbidden rule, an exemption's grants and a role's statements.
struct Case {
    ceiling: Value,
    forbidden: Vec<Value>,
    grants: Value,
    role: Value,
}

impl Case {
    fn all(seed: u64, usual: usize) -> impl Iterator<Item = Self> {
        let count = std::env::var("PROPTEST_CASES").map_or(usual, |it| it.parse().unwrap());
        let mut random = StdRng::seed_from_u64(seed);
        (0..count).map(move |_| {
            let rule = json!({"actions": [ACTIONS.choose(&mut random)], "resources": [RESOURCES.choose(&mut random)]});
            Self {
                ceiling: document(policy(&mut random, 4, 0.25)),
                forbidden: Vec::from_iter(random.random_bool(0.2).then_some(rule)),
                grants: document(policy(&mut random, 2, 0.3)),
                role: policy(&mut random, 2, 0.3),
            }
        })
    }

    fn platform(&self, expires: &str) -> Platform {
        let spec =
            json!({"ceiling": self.ceiling, "forbidden": self.forbidden, "allowEscalation": true});
        Platform(vec![
            own("IamGuardrail", "teams", spec),
            exemption("more", json!({"grants": self.grants, "expires": expires})),
        ])
    }

    fn forbids(&self, request: &Value) -> bool {
        let matches = |rule: &Value| {
            allows(
                &document(allow(rule["actions"].clone(), rule["resources"].clone())),
                request,
            )
        };
        self.forbidden.iter().any(matches)
    }

    fn admits(&self, request: &Value) -> bool {
        allows(&self.ceiling, request) || allows(&self.grants, request)
    }

    fn describe(&self) -> Value {
        json!({"ceiling": self.ceiling, "forbidden": self.forbidden, "grants": self.grants, "role": self.role})
    }
}

#[test]
fn a_role_that_passes_allows_nothing_outside_ceiling_and_grants_but_the_impossible() {
    let (requests, mut passed, mut by_grants, mut set_aside) = (requests(), 0, 0, 0);
    for case in Case::all(1, 600) {
        if !(case
            .platform("2999-01-01")
            .refusals_of(&iamrole("api", case.role.clone())))
        .is_empty()
        {
            continue;
        }
        let role = document(case.role.clone());
        let allowed: Vec<_> = requests
            .iter()
            .filter(|(it, _)| allows(&role, it))
            .collect();
        for (request, is_impossible) in &allowed {
            let is_within = (case.admits(request) || *is_impossible) && !case.forbids(request);
            assert!(is_within, "{request} in {}", case.describe());
        }
        passed += usize::from(!allowed.is_empty());
        by_grants += usize::from(
            allowed
                .iter()
                .any(|(it, impossible)| !impossible && !allows(&case.ceiling, it)),
        );
        set_aside += usize::from(allowed.iter().any(|(it, _)| !case.admits(it)));
    }
    assert!(
        passed > 40 && by_grants > 10 && set_aside > 5,
        "{passed} {by_grants} {set_aside}"
    );
}

#[test]
fn narrowing_never_widens_and_keeps_what_both_sides_allow() {
    let (requests, mut wanted, mut kept) = (requests(), 0, 0);
    for case in Case::all(2, 150) {
        let (platform, role) = (
            case.platform("2999-01-01"),
            iamrole("api", case.role.clone()),
        );
        let narrowed = platform.with(&role, |judge| judge.narrow(&role).unwrap().object);
        let [before, after] = [&role, &narrowed].map(|it| &it["spec"]["PolicyDocument"]);
        let refusals = platform.refusals_of(&narrowed);
        assert!(
            refusals.is_empty() || after["Statement"] == json!([]),
            "{refusals:?} {after} from {}",
            case.describe()
        );
        let lost_before = wanted - kept;
        for (request, is_impossible) in requests
            .iter()
            .filter(|(it, _)| allows(before, it) || allows(after, it))
        {
            let is_within = allows(before, request) && !case.forbids(request);
            let is_kept = allows(after, request);
            assert!(
                !is_kept || (is_within && (case.admits(request) || *is_impossible)),
                "{request} in {after} from {}",
                case.describe()
            );
            if is_within && case.admits(request) {
                wanted += 1;
                kept += usize::from(is_kept);
            }
        }
        if wanted - kept > lost_before {
            println!(
                "{} lost in {after} from {}",
                wanted - kept - lost_before,
                case.describe()
            );
        }
    }
    println!("kept {kept} of {wanted}");
    assert!(
        wanted > 2_000 && kept * 100 >= wanted * 99,
        "{kept} of {wanted}"
    );
}

#[test]
fn an_expiry_takes_just_what_only_the_grants_admitted() {
    let (requests, mut changed, mut given_up, mut all) = (requests(), 0, 0, 0);
    for case in Case::all(3, 150) {
        all += 1;
        let Ok(left) = case.platform("2020-01-01").revoked(case.role.clone()) else {
            given_up += 1;
            continue;
        };
        changed += usize::from(left != case.role);
        let (before, after) = (document(case.role.clone()), document(left));
        for (request, is_impossible) in &requests {
            let only_granted = allows(&case.grants, request) && !allows(&case.ceiling, request);
            let (was_allowed, is_allowed) = (allows(&before, request), allows(&after, request));
            let is_right = if *is_impossible {
                was_allowed || !is_allowed
            } else {
                is_allowed == (was_allowed && !only_granted)
            };
            assert!(is_right, "{request} in {after} from {}", case.describe());
        }
    }
    assert!(
        changed * 8 > all && given_up * 5 < all,
        "{changed} changed and {given_up} given up, of {all}"
    );
}
