use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::{Escalation, EscalationActions, EscalationPath, EscalationScope};
use crate::{
    model::FieldPath,
    policy::{Kind, Policy, catalogue},
};

const IAM: &str = "arn:aws:iam::111122223333";

fn escalations(policy: &Policy) -> Vec<Escalation> {
    super::escalations(policy, &EscalationScope::default())
}

fn policy(statements: Value) -> Policy {
    let document = json!({"Version": "2012-10-17", "Statement": statements});
    Policy::parse(&document, Kind::Identity, &FieldPath::default()).unwrap()
}

fn allow(action: impl Into<Value>, resource: impl Into<Value>) -> Value {
    json!({"Effect": "Allow", "Action": action.into(), "Resource": resource.into()})
}

fn deny(action: impl Into<Value>, resource: impl Into<Value>) -> Value {
    json!({"Effect": "Deny", "Action": action.into(), "Resource": resource.into()})
}

fn when(mut statement: Value, condition: Value) -> Value {
    statement["Condition"] = condition;
    statement
}

fn open_paths(statements: Value) -> Vec<&'static str> {
    let paths = escalations(&policy(statements));
    paths.iter().map(|path| path.name).collect()
}

#[track_caller]
fn is_confined(statements: Value) -> bool {
    let paths = escalations(&policy(statements.clone()));
    assert_eq!(paths.len(), 1, "{statements}");
    paths[0].confined
}

#[test]
fn a_path_is_open_only_when_every_step_is() {
    let pass = allow("iam:PassRole", format!("{IAM}:role/app"));
    let create = allow("lambda:CreateFunction", "*");
    assert!(open_paths(json!([pass, create])).is_empty());
    let lambda = allow(["lambda:Create?unction", "LAMBDA:Invoke*"], "*");
    assert_eq!(open_paths(json!([pass, lambda])), ["pass a role to Lambda"]);
    assert!(open_paths(json!([pass, lambda, deny("iam:*", "*")])).is_empty());
    let sometimes = when(
        deny("iam:*", "*"),
        json!({"BoolIfExists": {"aws:userid": [true, false]}}),
    );
    assert_eq!(open_paths(json!([pass, lambda, sometimes])).len(), 1);
}

#[test]
fn an_administrator_has_every_path_once() {
    let open = escalations(&policy(
        json!({"Effect": "Allow", "NotAction": "s3:*", "Resource": "*"}),
    ));
    let names: BTreeSet<_> = EscalationPath::all().iter().map(|it| it.name).collect();
    assert_eq!(open.len(), names.len());
    assert!(open.iter().all(|path| path.proven && !path.confined));
}

#[test]
fn eks_tagging_and_the_published_paths_are_known() {
    let cases = [
        (
            "iam:PassRole eks:CreatePodIdentityAssociation",
            "pass a role to Pod Identity",
        ),
        ("iam:PassRole eks:CreateNodegroup", "pass a role to EKS"),
        ("eks:CreateAccessEntry", "grant access to a cluster"),
        ("eks:AssociateAccessPolicy", "grant access to a cluster"),
        ("iam:TagRole", "tag a role"),
        ("iam:UntagRole", "tag a role"),
        ("ecs:ExecuteCommand", "get a shell that has a role"),
        (
            "lambda:UpdateFunctionConfiguration",
            "replace code that has a role",
        ),
        (
            "iam:PassRole autoscaling:CreateAutoScalingGroup autoscaling:CreateLaunchConfiguration",
            "pass a role to Auto Scaling",
        ),
        (
            "iam:PassRole codestar:CreateProject",
            "pass a role to CodeStar",
        ),
    ];
    for (actions, path) in cases {
        let actions: Vec<_> = actions.split(' ').collect();
        assert_eq!(open_paths(allow(actions, "*")), [path]);
    }
    let reading = ["eks:Describe*", "eks:List*", "iam:Get*", "iam:List*"];
    assert!(open_paths(allow(reading, "*")).is_empty());
}

#[test]
fn every_action_of_a_path_exists() {
    for path in EscalationPath::all() {
        assert!(path.steps.len() < 8, "Steps holds seven");
        // AWS has retired CodeStar and lists it no more, but policies still name it.
        for action in path.actions().filter(|it| !it.starts_with("codestar:")) {
            assert_eq!(catalogue::spelling(action), Some(action));
        }
    }
}

#[test]
fn the_manual_lists_every_path_by_its_id_with_its_actions() {
    let manual = include_str!("../../../docs/escalation.md");
    for path in EscalationPath::all() {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        assert!(path.id.chars().all(is_plain), "{}", path.id);
        let steps = path.steps.iter().map(|step| step.join("`, `"));
        let steps = steps.collect::<Vec<_>>().join("` **and** `");
        let row = format!("| `{}` | `{steps}` |", path.id);
        assert!(manual.contains(&row), "{row}");
    }
    let rows = manual.lines().filter(|line| line.starts_with("| `"));
    let rows = rows.filter(|row| row.ends_with("` |") && !row.contains('/'));
    assert_eq!(rows.count(), EscalationPath::all().len());
}

#[test]
fn a_name_is_confined_by_a_fixed_beginning() {
    let verdict =
        |resource: &str| is_confined(allow("sts:AssumeRole", resource.replace("IAM", IAM)));
    for named in [
        "IAM:role/app",
        "IAM:role/a",
        "IAM:role/shop-*",
        "IAM:role/ml-*",
        "IAM:role/shop-${k:v}",
        "IAM:role/k8s-lab.shop.*",
        "arn:aws:iam::*:role/shop/*",
    ] {
        assert!(verdict(named), "{named}");
    }
    for broad in [
        "*",
        "arn:aws:iam",
        "arn:aws:iam::*shop*",
        "IAM:*",
        "IAM:*/*",
        "IAM:*/shop-*",
        "IAM:role*",
        "IAM:r?le/*",
        "IAM:role/*",
        "IAM:role/?*",
        "IAM:role/*a*",
        "IAM:role/*-*",
        "IAM:role/*Admin",
        "IAM:role/a*",
        "IAM:role/?hop-*",
        "IAM:role/k8s-*",
        "IAM:role/k8s-lab.*",
        "IAM:role/k8s-l?b.*.admin",
        "IAM:role/aws-reserved/sso.amazonaws.com/*",
        "IAM:role/service-role/*",
        "IAM:role/${k:v}",
    ] {
        assert!(!verdict(broad), "{broad}");
    }
    let alphabet: Vec<_> = ('a'..='z').map(|c| format!("{IAM}:role/{c}*")).collect();
    assert!(!is_confined(allow("sts:AssumeRole", alphabet)));
}

#[test]
fn a_grant_on_all_of_the_clusters_roles_is_not_confined_however_it_is_spelt() {
    let mut scope = EscalationScope {
        shared_prefixes: ["k8s-prod.".into()].into(),
        ..EscalationScope::default()
    };
    scope.set_own_roles(&format!("{IAM}:role/k8s-prod.shop.*"), &[]);
    let mut paths = EscalationPath::all().iter();
    let path = paths.find(|it| it.id == "assume-another-role").unwrap();
    for (name, escalates) in [
        ("k8s-prod.*", true),
        ("k8s-prod*", true),
        ("k8s-pro*", true),
        ("k8s-prod?*", true),
        ("k8s?prod.*", true),
        ("k8s-prod.pay.*", false),
        ("k8s-prod.shop.*", false),
        ("k8s-shop*", false),
    ] {
        let policy = policy(allow("sts:AssumeRole", format!("{IAM}:role/{name}")));
        let actions = EscalationActions::in_scope(&policy, &scope);
        let verdict = actions.has_escalating("sts:AssumeRole", path);
        assert_eq!(verdict, escalates, "{name}");
    }
}

#[test]
fn each_type_of_resource_is_confined_in_its_own_way() {
    let cases = [
        ("ssm:StartSession", "ec2:*:*:instance/i-0123abcd", true),
        ("ssm:StartSession", "ec2:*:*:instance/i-*", false),
        ("ssm:StartSession", "ec2:*:*:instance/i-0123*", false),
        ("ssm:StartSession", "ec2:*:*:instance/i-????????", false),
        ("ssm:StartSession", "ecs:*:*:task/*", false),
        ("ssm:SendCommand", "ssm:*:*:managed-instance/mi-*", false),
        ("ecs:ExecuteCommand", "ecs:*:*:task/shop/*", true),
        ("ecs:ExecuteCommand", "ecs:*:*:task/*/0*", false),
        (
            "lambda:UpdateFunctionCode",
            "lambda:*:*:function:shop-*",
            true,
        ),
        (
            "lambda:UpdateFunctionCode",
            "lambda:*:*:function:api:*",
            true,
        ),
        (
            "lambda:UpdateFunctionCode",
            "lambda:*:*:function:*:live",
            false,
        ),
        ("lambda:UpdateFunctionCode", "lambda:*:*:*:shop", false),
        (
            "cloudformation:UpdateStack",
            "cloudformation:*:*:stack/shop/*",
            true,
        ),
        (
            "cloudformation:UpdateStack",
            "cloudformation:*:*:stack/*/*-*",
            false,
        ),
    ];
    for (action, arn, confined) in cases {
        let statement = allow(action, format!("arn:aws:{arn}"));
        assert_eq!(is_confined(statement), confined, "{action} on {arn}");
    }
    for (action, other_type) in [
        ("ssm:StartSession", "ssm:eu-west-1:111122223333:document/*"),
        ("ssm:*", "ssm:*:*:parameter/shop/*"),
        ("lambda:UpdateFunctionCode", "s3:::*"),
    ] {
        let statement = allow(action, format!("arn:aws:{other_type}"));
        assert!(open_paths(statement).is_empty(), "{other_type}");
    }
    for path in EscalationPath::all().iter().filter(|it| it.can_be_confined) {
        for action in path.actions() {
            let resources = super::confined::unnamed_resources(action);
            assert!(resources.patterns()[0].glob.head() == "arn:", "{action}");
        }
    }
}

#[test]
fn a_deny_confines_only_if_it_always_takes_the_rest_away() {
    let any = allow("sts:AssumeRole", "*");
    let own = format!("{IAM}:role/shop-*");
    let but_own = json!({"Effect": "Deny", "Action": "sts:*", "NotResource": own});
    assert!(is_confined(json!([any, but_own])));
    let sometimes = when(but_own, json!({"StringEquals": {"aws:userid": "a"}}));
    assert!(!is_confined(json!([any, sometimes])));
    assert!(!is_confined(json!([any, deny("sts:*", "*admin*")])));
    let others = json!({"Effect": "Allow", "Action": "sts:AssumeRole", "NotResource": own});
    assert!(!is_confined(others));
}

#[test]
fn a_full_policy_of_named_resources_is_decided() {
    let instances = (0..200).map(|n| format!("arn:aws:ec2:*:*:instance/i-{:017x}", n * 7919));
    let actions = ["ssm:*", "ec2:*", "ec2-instance-connect:*"];
    let open = escalations(&policy(allow(actions, Vec::from_iter(instances))));
    assert!(open.len() > 1 && open.iter().all(|path| path.confined && path.proven));
    let functions = (0..200).map(|n| format!("arn:aws:lambda:*:*:function:shop-{n}-*"));
    assert!(is_confined(allow("lambda:*", Vec::from_iter(functions))));
}

/// Damages a real ARN at random, and asks another matcher which of a sample of names it reaches.
#[test]
fn confined_follows_from_what_a_pattern_matches() {
    // The action, what precedes a name, a name, and how much of a name must be fixed.
    let kinds = [
        ("sts:AssumeRole", "iam::1:role/", "shop-a", 3),
        (
            "codebuild:StartBuild",
            "codebuild:r:1:project/",
            "shop-a",
            3,
        ),
        ("ssm:SendCommand", "ec2:r:1:instance/i-", "0a1b2c", 6),
    ];
    let (mut random, mut seen) = (StdRng::seed_from_u64(1), [0, 0]);
    for _ in 0..300 {
        let (action, prefix, name, fixed) = *kinds.choose(&mut random).unwrap();
        let mut tail: Vec<_> = name.chars().map(String::from).collect();
        for _ in 0..random.random_range(0..3) {
            let at = random.random_range(0..tail.len());
            let kept = tail[at].clone();
            let edits = ["*", "?", "", &format!("*{kept}"), &format!("{kept}*")];
            tail[at] = edits.choose(&mut random).unwrap().to_string();
        }
        let written = format!("arn:aws:{prefix}{}", tail.concat());
        let confined = is_confined(allow(action, written.as_str()));
        seen[usize::from(confined)] += 1;

        // A stranger's name: each wildcard filled with letters that the pattern does not have.
        let stranger = tail.concat().replace(['*', '?'], "Z");
        assert!(WildMatch::new(&written).matches(&format!("arn:aws:{prefix}{stranger}")));
        let is_open = match action {
            "ssm:SendCommand" => stranger.contains('Z'),
            _ => stranger.chars().take(fixed).any(|c| c == 'Z'),
        };
        assert_eq!(confined, !is_open, "{written}");

        // Spellings that match the same resources get the same verdict.
        let respelt = [
            json!(written.replace('*', "**").replace("*?", "?*")),
            json!(written.replace("arn:aws:", "arn:a?s:")),
            json!([written.replacen('*', "", 1), written.replacen('*', "?*", 1)]),
        ];
        for resource in respelt {
            assert_eq!(
                is_confined(allow(action, resource.clone())),
                confined,
                "{resource}"
            );
        }
        let by_deny = json!({"Effect": "Deny", "Action": "*", "NotResource": written});
        assert_eq!(
            is_confined(json!([allow(action, "*"), by_deny])),
            confined,
            "{written}"
        );
    }
    assert!(seen.iter().all(|count| *count > 50), "{seen:?}");
}

#[test]
fn a_record_keeps_what_another_role_could_build_on() {
    let actions = EscalationActions::from_policy(&policy(json!([
        allow(["iam:PassRole", "iam:TagRole", "ec2:StartInstances"], "*"),
        allow("ec2:StopInstances", "arn:aws:ec2:*:*:instance/i-0123abcd"),
    ])));
    let record = actions.to_record();
    assert_eq!(
        record,
        [
            "ec2:StartInstances",
            "ec2:StopInstances (confined)",
            "iam:PassRole"
        ]
    );
    let read = EscalationActions::from_record(&[&record[..], &["new:Action".into()]].concat());
    for path in EscalationPath::all().iter().filter(|it| it.can_be_split()) {
        assert_eq!(read.steps(path), actions.steps(path));
    }
}

#[test]
fn a_narrowing_allows_nothing_new_however_aws_reads_it() {
    let doubtful = json!({"StringEquals": {"aws:TagKeys": "a"}});
    let tagged = |actions: &[&str]| when(allow(actions, "*"), doubtful.clone());
    let guard = deny("s3:*", "arn:aws:s3:::payroll/*");
    let before = json!([allow("s3:Get*", "*"), tagged(&["sqs:*", "sns:*"]), guard]);
    let contradictory = json!({"StringEquals": {"k:s": "a"}, "StringLike": {"k:s": "b"}});
    let cases = [
        (before.clone(), true),
        (json!([allow("s3:GetObject", "*"), guard]), true),
        (json!([tagged(&["sqs:SendMessage"]), guard]), true),
        (json!([allow("s3:Get*", "arn:aws:s3:::shop/*")]), true),
        (json!([allow("s3:Get*", "*")]), false),
        (json!([allow("s3:*", "*"), guard]), false),
        (json!([allow("sqs:*", "*"), guard]), false),
        (json!([when(allow("*", "*"), contradictory), guard]), false),
    ];
    for (after, narrows) in cases {
        let verdict = policy(after.clone()).narrows(&policy(before.clone()));
        assert_eq!(verdict, narrows, "{after}");
    }
}
