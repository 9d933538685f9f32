//! Random ceilings with wildcards in every field, and roles made from their entries. Whatever a
//! role that passes can do to a resource that can exist, the ceiling must appear to allow.

use std::cell::Cell;

use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::{Value, json};

use super::{allow, document, naive, parsed, properties::runner};
use crate::{
    model::{Budget, FieldPath},
    policy::{Answer, Form, Pattern, Question, Template, TemplateValues},
};

/// Each service's action, and names of its resources. Many hide `shop` inside another's name.
#[rustfmt::skip]
const SERVICES: [(&str, &[&str]); 5] = [
    ("s3:PutObject", &["shop/a", "shop/a/audit/b", "shop/a:b/audit/c", "pay/a", "pay/a:shop/b", "pay/a::shop/b",
        "pay/a:s3:::shop/b", "pay/a:111122223333:shop/b", "pay/a:log-group:shop", "shop/a:pay/b"]),
    ("sqs:SendMessage", &["shop_a", "pay_a", "pay_shop"]),
    ("logs:PutLogEvents", &["log-group:shop/a", "log-group:pay", "log-group:pay:log-stream:shop/a",
        "log-group:shop:log-stream:pay", "log-group:pay-1:log-stream:a"]),
    ("lambda:InvokeFunction", &["function:shop_a", "function:pay", "function:pay:shop_a", "function:shop:pay"]),
    ("secretsmanager:GetSecretValue", &["secret:shop/a", "secret:pay/a", "secret:pay/shop/a"]),
];

/// Names in patterns, which a service's resource type may come before.
const NAMES: [&str; 10] = [
    "*",
    "shop*",
    "shop*",
    "shop/*",
    "pay*",
    "pay:*",
    "*shop*",
    "*/audit/*",
    "s*pay/*",
    "p*a",
];

fn service(action: &str) -> &str {
    action.split(':').next().unwrap()
}

fn requests() -> Vec<Value> {
    let places = ["eu-west-1:111122223333", "us-east-2:444455556666"];
    let of_service = |(action, names): (&'static str, &'static [&str])| {
        let places = if service(action) == "s3" {
            vec![":"]
        } else {
            places.to_vec()
        };
        places.into_iter().flat_map(move |place| {
            names.iter().map(move |name| {
                let resource = format!("arn:aws:{}:{place}:{name}", service(action));
                json!({"action": action, "resource": resource, "context": {"k:arn": resource}})
            })
        })
    };
    SERVICES.into_iter().flat_map(of_service).collect()
}

/// A pattern that is likely to match some of the service's resources.
fn entry(action: &'static str, names: &'static [&str]) -> impl Strategy<Value = String> + use<> {
    let mut places = vec!["*:*", "*:*", "*:*", "*", "*:111122223333"];
    match service(action) {
        "s3" => places.extend([":"; 4]),
        _ => places.extend(["eu-*:*", "*-1:*", "eu-west-1:1*", "eu-west-1:111122223333"]),
    }
    let kind = names[0]
        .split_inclusive(':')
        .find(|part| part.ends_with(':'));
    let parts = (
        select(vec!["aws", "aws", "aws", "*"]),
        select(vec!["*", service(action)]),
        select(places),
        select(vec!["", kind.unwrap_or_default()]),
        select(NAMES.to_vec()),
    );
    parts.prop_map(|(partition, service, place, kind, name)| {
        format!("arn:{partition}:{service}:{place}:{kind}{name}")
    })
}

/// The entry in one of the places where a policy can grant or deny by an ARN.
fn statement(place: usize, action: &str, entry: &str) -> Value {
    let mut statement = allow(action, "*");
    match place {
        0 => statement["Resource"] = entry.into(),
        1 => statement["Condition"] = json!({"StringLike": {"k:arn": entry}}),
        2 => statement = json!({"Effect": "Allow", "Action": action, "NotResource": entry}),
        3 => statement = json!({"Effect": "Deny", "Action": action, "NotResource": entry}),
        _ => statement = json!({"Effect": "Deny", "Action": action, "Resource": entry}),
    }
    statement
}

/// A ceiling, and a role for one service that copies some of it and changes the rest.
fn pair() -> impl Strategy<Value = (Value, Value)> {
    let parts = select(SERVICES.to_vec()).prop_flat_map(|(action, names)| {
        let place = if service(action) == "s3" {
            ":"
        } else {
            "eu-west-1:111122223333"
        };
        let literal = select(names).prop_map(move |name| Some(format!("arn:aws:*:{place}:{name}")));
        let own =
            prop_oneof![4 => Just(None), 1 => entry(action, names).prop_map(Some), 2 => literal];
        let line = (
            select(vec![0, 0, 0, 0, 1, 2, 3, 4, 4]),
            entry(action, names),
            own,
        );
        (Just(action), vec(line, 1..=2), any::<bool>())
    });
    parts.prop_map(|(action, lines, is_open)| {
        let (mut ceiling, mut role) = (Vec::new(), Vec::new());
        for (place, entry, own) in lines {
            ceiling.push(statement(place, "*", &entry));
            let own = own.unwrap_or(entry);
            let mut fields: Vec<_> = own.split(':').collect();
            fields[2] = service(action);
            role.push(statement(place, action, &fields.join(":")));
        }
        if is_open && ceiling.iter().any(|line| line["Effect"] == "Deny") {
            ceiling.push(allow("*", "*"));
            role.push(allow(action, "*"));
        }
        (document(ceiling.into()), document(role.into()))
    })
}

/// Matches field by field, where a star may also stand for a missing field or a resource type.
fn appears_to_match(entry: &str, resource: &str) -> bool {
    let fields: Vec<_> = entry.splitn(5, ':').collect();
    let widened = format!("{}:*:{}", fields[..4].join(":"), fields[4]);
    let is_short = fields[3] == "*" && !fields[4].starts_with("*:") && !fields[4].starts_with('1');
    let untyped = ["log-group:", "function:", "secret:"].map(|kind| {
        let fields: Vec<_> = resource.splitn(6, ':').collect();
        let name = fields[5].strip_prefix(kind).unwrap_or(fields[5]);
        format!("{}:{name}", fields[..5].join(":"))
    });
    let mut statement = allow("*", "*");
    let entry = if is_short { &widened } else { entry };
    statement["Condition"] = json!({"ArnLike": {"k:arn": entry}});
    let policy = document(statement);
    let mut readings = untyped.iter().map(String::as_str).chain([resource]);
    readings.any(|arn| naive::allows(&policy, &json!({"context": {"k:arn": arn}})))
}

/// Matches as AWS documents: only a star that ends a segment takes a colon.
fn matches_as_documented(entry: &[u8], resource: &[u8]) -> bool {
    match (entry, resource) {
        ([], _) => resource.is_empty(),
        ([b'*', rest @ ..], [first, others @ ..])
            if (*first != b':' || matches!(rest, [] | [b':', ..]))
                && matches_as_documented(entry, others) =>
        {
            true
        }
        ([b'*', rest @ ..], _) => matches_as_documented(rest, resource),
        ([wanted, rest @ ..], [first, others @ ..]) => {
            (wanted == first || (*wanted == b'?' && *first != b':'))
                && matches_as_documented(rest, others)
        }
        _ => false,
    }
}

/// The policy with each entry that grants, or each that denies, settled for one request.
fn settled(policy: &Value, granting: bool, matches: impl Fn(&str) -> bool) -> Value {
    let mut policy = policy.clone();
    for statement in policy["Statement"].as_array_mut().unwrap() {
        let allows = statement["Effect"] == "Allow";
        for (pointer, grants) in [
            ("/Resource", allows),
            ("/NotResource", !allows),
            ("/Condition/StringLike/k:arn", allows),
        ] {
            if let Some(entry) = statement.pointer_mut(pointer)
                && grants == granting
                && *entry != "*"
            {
                *entry = json!(if matches(entry.as_str().unwrap()) {
                    "*"
                } else {
                    "none"
                });
            }
        }
    }
    policy
}

#[test]
fn a_role_that_passes_reaches_only_what_the_ceiling_appears_to_allow() {
    let mut runner = runner(4);
    let namespace = crate::model::NamespaceInfo::named("shop");
    let (requests, filling) = (
        requests(),
        TemplateValues::new(&namespace, None, None, None),
    );
    let [useful, caught] = [0, 0].map(Cell::new);
    let outcome = runner.run(&pair(), |(ceiling, role)| {
        let template = Template::parse(&ceiling, &FieldPath::default()).0.unwrap();
        let (candidate, budget) = (parsed(&role), Budget::default());
        let reference = template.fill_ceiling(&filling, &candidate).unwrap();
        let real = candidate.on_real_resources();
        if !(Question::Within.breaches(&real, &reference, 1, &budget)).is_empty() {
            let plainly = Question::Within.ask(&candidate, &parsed(&ceiling), &budget);
            caught.update(|n| n + u32::from(plainly == Answer::Holds));
            return Ok(());
        }
        let mut grants_something = false;
        let action = &role["Statement"][0]["Action"];
        for request in requests
            .iter()
            .filter(|request| request["action"] == *action)
        {
            let resource = request["resource"].as_str().unwrap();
            let apparent = settled(&ceiling, true, |entry| appears_to_match(entry, resource));
            if naive::allows(&role, request) {
                grants_something = true;
                let is_meant = naive::allows(&apparent, request);
                prop_assert!(is_meant, "{request}\n{ceiling}\n{role}");
            }
            // If AWS reads Denies narrowly, the role gets no more than the ceiling's own would
            // give.
            let narrowly =
                |entry: &str| matches_as_documented(entry.as_bytes(), resource.as_bytes());
            if naive::allows(&settled(&role, false, narrowly), request) {
                let in_both = |entry: &str| narrowly(entry) && appears_to_match(entry, resource);
                let is_meant = naive::allows(&settled(&apparent, false, in_both), request);
                prop_assert!(is_meant, "as documented: {request}\n{ceiling}\n{role}");
            }
        }
        useful.update(|n| n + u32::from(grants_something));
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
    let cases = runner.config().cases;
    let (useful, caught) = (useful.get(), caught.get());
    let counts =
        format!("of {cases}, {useful} pass and grant; {caught} pass only the plain reading");
    println!("{counts}");
    assert!(useful > cases / 10 && caught > cases / 50, "{counts}");
}

#[test]
fn a_star_that_stops_at_a_colon_leaves_it_to_an_earlier_one() {
    let text = |pieces: &[&'static str], most| {
        vec(select(pieces.to_vec()), 0..=most).prop_map(|pieces| pieces.concat())
    };
    let pair = (
        text(&["a", "b", "*", "?", ":", "*:"], 5),
        vec(text(&["a", "b", ":"], 7), 30),
    );
    let outcome = runner(2).run(&pair, |(entry, values)| {
        let pattern = Pattern::plain(&entry, Form::Segments);
        for value in values {
            let expected = matches_as_documented(entry.as_bytes(), value.as_bytes());
            let found = pattern.matches(&value, &Budget::default());
            prop_assert_eq!(found, expected, "{} on {}", entry, value);
        }
        Ok(())
    });
    outcome.unwrap();
}
