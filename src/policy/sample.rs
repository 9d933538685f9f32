//! Realistic values for examples. Each is only a suggestion, which the search then checks.

use super::{
    arn_pattern::ArnPattern,
    catalogue,
    glob::{COLON, Glob, Token},
    pattern::{ARN_COLONS, Dialect, Pattern},
    statement::Statement,
};

pub const REGION: &str = "us-east-1";
pub const ACCOUNT: &str = "111122223333";
pub const NAME: &str = "example";

/// Actions whose danger needs no explaining, tried before the rest of the catalogue.
const WELL_KNOWN: [&str; 18] = [
    "s3:DeleteBucket",
    "s3:DeleteObject",
    "s3:PutObject",
    "s3:GetObject",
    "s3:ListBucket",
    "iam:CreateUser",
    "ec2:TerminateInstances",
    "kms:ScheduleKeyDeletion",
    "dynamodb:DeleteTable",
    "sqs:DeleteQueue",
    "sns:DeleteTopic",
    "secretsmanager:GetSecretValue",
    "secretsmanager:DeleteSecret",
    "lambda:DeleteFunction",
    "logs:DeleteLogGroup",
    "rds:DeleteDBInstance",
    "route53:DeleteHostedZone",
    "sts:AssumeRole",
];

/// Real actions that may match the entries, the best known first, then those near the action
/// that the search found. No entries means any.
pub fn actions(
    entries: &[Pattern],
    goal: &Statement,
    found: &str,
) -> impl Iterator<Item = &'static str> + use<> {
    let mut heads: Vec<_> = entries.iter().map(|entry| entry.glob.head()).collect();
    if heads.is_empty() {
        heads.push(String::new());
    }
    let names_object = |resource: &Pattern| resource.text.contains('/');
    let only_objects = !goal.resource.negated && goal.resource.patterns().iter().all(names_object);
    let starts = |name: &str, head: &str| {
        name.get(..head.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(head))
    };
    let well_known: Vec<_> = (WELL_KNOWN.into_iter())
        .filter(|name| heads.iter().any(|head| starts(name, head)))
        .filter(|name| !(only_objects && name.ends_with("Bucket")))
        .collect();
    if heads.iter().any(|head| !head.contains(':')) {
        heads.splice(
            ..0,
            found
                .split_once(':')
                .map(|(service, _)| format!("{service}:")),
        );
    }
    let rest = heads
        .into_iter()
        .flat_map(|head| catalogue::starting_with(&head));
    well_known.into_iter().chain(rest.copied())
}

/// A string for the glob, in a request for this action.
pub fn value(glob: &Glob, is_arn: bool, action: &str) -> String {
    let fields: Vec<_> = glob
        .tokens
        .splitn(ARN_COLONS + 1, |token| *token == COLON)
        .collect();
    let is_arn = is_arn || glob.head().starts_with("arn:");
    if !is_arn || (fields.len() == 1 && glob.specificity() > 0) {
        return filled(&glob.tokens, NAME);
    }
    let named = fields.get(2).map(|service| filled(service, ""));
    let service = match named.as_deref() {
        None | Some("") => action.split(':').next().unwrap_or(NAME),
        Some(service) => service,
    };
    let (service, region, account, name) = match service {
        "s3" if action.contains("object") && fields.len() <= ARN_COLONS => {
            (service, "", "", "example/file")
        }
        "s3" | "route53" => (service, "", "", NAME),
        "iam" | "sts" if fields.len() > ARN_COLONS => (service, "", ACCOUNT, NAME),
        "iam" if action.contains("user") => (service, "", ACCOUNT, "user/example"),
        "iam" | "sts" => ("iam", "", ACCOUNT, "role/example"),
        _ => (service, REGION, ACCOUNT, NAME),
    };
    let usual = ["arn", "aws", service, region, account, name]
        .into_iter()
        .enumerate();
    let field = |(index, usual): (usize, &str)| match fields.get(index) {
        None | Some([Token::Many | Token::ManyInField]) => usual.to_owned(),
        Some(tokens) if index < ARN_COLONS => {
            let start = filled(tokens, "");
            if usual.starts_with(&start) && tokens.last().is_some_and(|t| t.is_star()) {
                return usual.to_owned();
            }
            start
        }
        Some(tokens) => filled(tokens, NAME),
    };
    usual.map(field).collect::<Vec<_>>().join(":")
}

/// Better-formed variants of an ARN in which the search left wildcards empty.
pub fn repairs(arn: &str) -> Vec<String> {
    let fields = ArnPattern::split(arn, Dialect::default());
    if !arn.starts_with("arn:") || fields.is_short() {
        return Vec::new();
    }
    let (partition, service, name) = (fields.partition(), fields.service(), fields.name());
    let (region, account) = (fields.region(), fields.account());
    let or = |field, usual| if str::is_empty(field) { usual } else { field };
    let (partition, is_open) = (
        or(partition, "aws"),
        name.is_empty() || name.ends_with(['/', ':']),
    );
    let name = format!("{name}{}", if is_open { NAME } else { "" });
    let variant = |(other_region, other_account)| {
        let (region, account) = match service {
            "s3" | "route53" => (region, account),
            "iam" | "sts" => (region, or(account, other_account)),
            _ => (or(region, other_region), or(account, other_account)),
        };
        format!("arn:{partition}:{service}:{region}:{account}:{name}")
    };
    let variants = [(REGION, ACCOUNT), ("eu-west-3", "444455556666")].map(variant);
    variants
        .into_iter()
        .filter(|variant| variant != arn)
        .collect()
}

pub fn filled(tokens: &[Token], word: &str) -> String {
    let mut text = String::with_capacity(tokens.len() + word.len());
    for token in tokens {
        match token {
            Token::Char(c) | Token::AnyCase(c) => text.push(*c),
            Token::One | Token::OneInField => text.push('x'),
            Token::Many | Token::ManyInField | Token::Hole(_) => text.push_str(word),
        }
    }
    text
}
