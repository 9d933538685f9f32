//! Policies as large as IAM allows, and patterns built to blow up an automaton.

use portreeve::unstable::policy::Question::{self, Disjoint, Within};
use serde_json::{Value, json};

const LARGEST_POLICY: usize = 10_240;
const SERVICES: [&str; 8] = [
    "s3", "sqs", "sns", "ec2", "kms", "logs", "dynamodb", "lambda",
];

pub type Case = (&'static str, Question, Value, Value);

pub fn cases() -> Vec<Case> {
    let mut all = large();
    all.extend(hostile());
    all
}

fn large() -> Vec<Case> {
    let service = |n: usize| {
        SERVICES
            .get(n % SERVICES.len())
            .copied()
            .unwrap_or_default()
    };
    let arn = |n, name: &str| {
        format!(
            "arn:aws:{}:eu-west-1:111122223333:team-{n}{name}",
            service(n)
        )
    };
    let ceiling = policy((0..200).map(|n| {
        let actions =
            ["Get*", "List*", "Describe*", "Put?*", "Tag*"].map(|a| format!("{}:{a}", service(n)));
        match n % 10 {
            9 => statement("Deny", actions, [arn(n - 8, "/audit/*")]),
            4 => when(
                allow(actions, [arn(n, "/*")]),
                "StringLike",
                "aws:RequestedRegion",
                "eu-*",
            ),
            _ => allow(actions, [arn(n, ""), arn(n, "/*")]),
        }
    }));
    let inside = |n: usize| {
        let n = n + usize::from(n % 10 == 9);
        let actions = ["GetThing", "List*", "PutThing"].map(|a| format!("{}:{a}", service(n)));
        let statement = allow(actions, [arn(n, "/data/*")]);
        when(
            statement,
            "StringEquals",
            "aws:RequestedRegion",
            "eu-west-1",
        )
    };
    let fitting = largest(|count| policy((0..count).map(inside)));
    let escaping = largest(|count| policy((0..count).map(inside).chain([allow(["s3:*"], ["*"])])));
    let one_service = policy((0..200).map(|n| {
        allow(
            (0..10).map(|a| format!("ec2:Act{n}x{a}*")),
            [format!("arn:aws:ec2:*:*:{n}/*"), "*".into()],
        )
    }));
    let many_actions = largest(|count| {
        policy([allow(
            (0..count).map(|n| format!("ec2:Act{}x{}", n % 200, n / 200)),
            ["*"],
        )])
    });
    vec![
        (
            "largest policy, 200 statements, within",
            Within,
            fitting,
            ceiling.clone(),
        ),
        (
            "largest policy, 200 statements, last one outside",
            Within,
            escaping,
            ceiling,
        ),
        (
            "largest action list, 200 statements of one service",
            Within,
            many_actions,
            one_service,
        ),
    ]
}

fn hostile() -> Vec<Case> {
    let late = |letter: char, count| format!("*{letter}{}", "?".repeat(count));
    let on = |resources: Vec<String>| policy([allow(["*"], resources)]);
    let outside = |resources: Vec<String>| {
        policy([json!({"Effect": "Allow", "Action": "*", "NotResource": resources})])
    };
    let pairs = || ('a'..='t').map(|letter| format!("*{letter}*z"));
    let each_outside =
        policy(pairs().map(|p| json!({"Effect": "Allow", "Action": "*", "NotResource": p})));
    let stars = |end: &str| vec![format!("{}{end}", "*a".repeat(5_000))];
    let variables = |end| vec![(0..40).map(|n| format!("${{k:{n}}}")).collect::<String>() + end];
    // Eleven keys cannot all differ with ten values, and no short proof of that exists.
    let keys = || (0..11).map(|key| format!("k:{key}"));
    let values: Vec<_> = (0..10).map(|value| value.to_string()).collect();
    let pigeons: Value = keys().map(|key| (key, json!(values))).collect();
    let pigeons = json!({"Effect": "Allow", "Action": "*", "Resource": "*", "Condition": {"StringEquals": pigeons}});
    let clashes = keys()
        .flat_map(|a| keys().map(move |b| (a.clone(), b)))
        .filter(|(a, b)| a < b);
    let clashes = clashes.flat_map(|(a, b)| {
        values.iter().map(move |v| json!({"Effect": "Allow", "Action": "*", "Resource": "*", "Condition": {"StringEquals": {&a: v, &b: v}}}))
    });
    let tags = |n: usize| {
        when(
            allow(["*"], ["*"]),
            "ForAllValues:StringNotEquals",
            "k:set",
            &n.to_string(),
        )
    };
    vec![
        (
            "*a and 30 ?, within *b and 30 ?",
            Within,
            on(vec![late('a', 30)]),
            on(vec![late('b', 30)]),
        ),
        (
            "*a and 30 ?, disjoint from *b and 30 ?",
            Disjoint,
            on(vec![late('a', 30)]),
            on(vec![late('b', 30)]),
        ),
        (
            "*a and 5,000 ?, disjoint from *b and 5,000 ?",
            Disjoint,
            on(vec![late('a', 5_000)]),
            on(vec![late('b', 5_000)]),
        ),
        (
            "* within twenty of *a*z",
            Within,
            on(vec!["*".into()]),
            on(pairs().collect()),
        ),
        (
            "*? within NotResource of twenty of *a*z",
            Within,
            on(vec!["*?".into()]),
            outside(pairs().collect()),
        ),
        (
            "*z within twenty NotResources of *a*z",
            Within,
            on(vec!["*z".into()]),
            each_outside,
        ),
        (
            "5,000 of *a, disjoint from the same and b",
            Disjoint,
            on(stars("*")),
            on(stars("b")),
        ),
        (
            "40 variables in a row",
            Disjoint,
            on(variables("a*")),
            outside(variables("*?")),
        ),
        (
            "11 keys that cannot all differ",
            Within,
            policy([pigeons]),
            policy(clashes),
        ),
        (
            "a set within 200 set conditions",
            Within,
            on(vec!["*".into()]),
            policy((0..200).map(tags)),
        ),
    ]
}

/// The largest of a family of policies that IAM would store.
fn largest(of_count: impl Fn(usize) -> Value) -> Value {
    let fitting = (1..)
        .map(of_count)
        .take_while(|policy| policy.to_string().len() <= LARGEST_POLICY);
    fitting.last().unwrap_or_default()
}

fn policy(statements: impl IntoIterator<Item = Value>) -> Value {
    json!({"Version": "2012-10-17", "Statement": Value::from_iter(statements)})
}

fn allow(
    actions: impl IntoIterator<Item: Into<Value>>,
    resources: impl IntoIterator<Item: Into<Value>>,
) -> Value {
    statement("Allow", actions, resources)
}

fn statement(
    effect: &str,
    actions: impl IntoIterator<Item: Into<Value>>,
    resources: impl IntoIterator<Item: Into<Value>>,
) -> Value {
    json!({"Effect": effect, "Action": Value::from_iter(actions), "Resource": Value::from_iter(resources)})
}

fn when(mut statement: Value, operator: &str, key: &str, value: &str) -> Value {
    if let Some(elements) = statement.as_object_mut() {
        elements.insert("Condition".into(), json!({operator: {key: value}}));
    }
    statement
}
