//! What IAM itself would refuse to store, and actions that look misspelt.

use std::{collections::BTreeSet, fmt::Display};

use serde_json::Value;

use super::{
    catalogue,
    glob::{COLON, Token, lowered},
    no_effect,
    parse::MOST_PROBLEMS,
    pattern::{ANNOTATION, ARN_COLONS, Pattern},
    principal::{Principal, PrincipalKind},
    size,
    statement::{Constraint, Kind, Policy, Statement, Subject},
};
use crate::model::{
    self, Budget, FieldPath, Finding, Rule,
    arn::{Arn, is_account_id},
    nearest, quoted, text_at,
};

/// Finding the nearest name is slow beside the rest of admission.
const MOST_MISSPELLINGS: usize = 5;

const NOT_AN_ARN: &str = "is not an ARN; write \"*\" or arn:PARTITION:SERVICE:REGION:ACCOUNT:NAME";

/// Checks the `document` that `policy` was parsed from. Refusals come first, and no more findings
/// are made than are shown.
pub fn lint(document: &Value, policy: &Policy, at: &FieldPath) -> Vec<Finding> {
    let size = size::check(document, policy.kind, at);
    if size.as_ref().is_some_and(Finding::refuses) {
        return Vec::from_iter(size);
    }
    let mut findings = Vec::new();
    characters(document, &|| at.clone(), &mut findings);
    let is_identity = policy.kind == Kind::Identity;
    let id = (is_identity && !model::at(document, "Id").is_null()).then(|| {
        invalid(
            at.key("Id"),
            "IAM allows no Id in a role's policy; remove it",
        )
    });
    let empty = (is_identity && policy.statements.is_empty())
        .then(|| invalid(at.key("Statement"), "IAM needs at least one statement"));
    let statements = policy.statements.iter();
    let refusals = (id.into_iter().chain(empty))
        .chain(sids(document, policy))
        .chain(statements.clone().flat_map(malformed_entries));
    let warnings = (size.into_iter().chain(misspellings(policy)))
        .chain(statements.flat_map(early_variables))
        .chain(no_effect::in_role(policy));
    let room = MOST_PROBLEMS.saturating_sub(findings.len());
    findings.extend(refusals.chain(warnings).take(room));
    findings
}

/// The checks that suit a guardrail's policies. IAM never sees those, so they may have wildcards
/// anywhere, and only an entry that is no action or ARN at all is refused.
pub fn lint_guardrail(policy: &Policy) -> Vec<Finding> {
    let problem =
        |constraint: &Constraint, Pattern { text, glob, .. }: &Pattern| match constraint.subject {
            Subject::Action if text != "*" && !is_action(&text.replace(['*', '?'], "x")) => {
                Some("is not an action; write \"*\" or SERVICE:NAME")
            }
            Subject::Resource
                if !glob.head().starts_with("arn:")
                    && !text.starts_with('*')
                    && !text.starts_with(ANNOTATION) =>
            {
                Some(NOT_AN_ARN)
            }
            _ => None,
        };
    let refusals = policy.statements.iter().flat_map(|statement| {
        [&statement.action, &statement.resource]
            .into_iter()
            .flat_map(move |constraint| {
                statement.problems_in(constraint, move |entry| problem(constraint, entry))
            })
    });
    refusals
        .map(|(path, message)| invalid(path, message))
        .chain(misspellings(policy))
        .chain(no_effect::in_guardrail(policy))
        .take(MOST_PROBLEMS)
        .collect()
}

impl Statement {
    /// The path of each entry that has a problem, and a message that quotes the entry before it.
    pub(super) fn problems_in<'a, P: Display>(
        &'a self,
        constraint: &'a Constraint,
        problem: impl Fn(&Pattern) -> Option<P> + 'a,
    ) -> impl Iterator<Item = (FieldPath, String)> + 'a {
        let entries = constraint.patterns().iter().enumerate();
        entries.filter_map(move |(index, entry)| {
            let problem = problem(entry)?;
            let message = format!("{} {problem}", quoted(&entry.text));
            Some((self.path_of(constraint, Some(index)), message))
        })
    }
}

fn malformed_entries(statement: &Statement) -> impl Iterator<Item = Finding> {
    let actions = statement.problems_in(&statement.action, |action| {
        (!is_action(&action.text)).then_some(
            "is not an action; write \"*\" or SERVICE:NAME, with wildcards only in the name",
        )
    });
    // An Allow is judged as if the operator held, so only a Deny depends on what AWS makes of it.
    let empty = statement
        .path_of_empty_operator()
        .filter(|_| !statement.allows);
    let undefined = "lists no keys, and AWS does not say whether such a Deny applies; add a key, \
        or remove the operator";
    actions
        .chain(statement.problems_in(&statement.resource, resource_problem))
        .map(|(path, message)| invalid(path, message))
        .chain(statement.principals.iter().filter_map(principal_form))
        .chain(repeated_keys(statement))
        .chain(empty.map(|path| invalid(path, undefined)))
}

fn early_variables(statement: &Statement) -> impl Iterator<Item = Finding> {
    let problems = statement.problems_in(&statement.resource, |resource| {
        let is_variable = |token: &Token| matches!(token, Token::Hole(_));
        let is_early = resource.glob.has_holes()
            && early_fields(resource)
                .into_iter()
                .flatten()
                .any(is_variable);
        (is_early && resource_problem(resource).is_none())
            .then_some("has a variable before its fifth colon, where IAM may not accept one")
    });
    problems.map(|(path, message)| Finding::warning(Rule::IamInvalid, path, message))
}

fn invalid(path: FieldPath, message: impl Into<String>) -> Finding {
    Finding::refusal(Rule::IamInvalid, path, message)
}

fn characters(value: &Value, at: &dyn Fn() -> FieldPath, findings: &mut Vec<Finding>) {
    let check = |text: &str, at: &dyn Fn() -> FieldPath, made: usize| {
        if made >= MOST_PROBLEMS || text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return None;
        }
        let odd = (text.chars()).find(|c| !matches!(c, '\t' | '\n' | '\r' | ' '..='\u{ff}'))?;
        let (code, allowed) = (u32::from(odd), "IAM allows only U+0020 to U+00FF");
        Some(invalid(
            at(),
            format!("has the character U+{code:04X}, and {allowed}"),
        ))
    };
    match value {
        Value::String(text) => findings.extend(check(text, at, findings.len())),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                characters(item, &|| at().index(index), findings);
            }
        }
        Value::Object(members) => {
            for (name, member) in members {
                let at = || at().key(name.clone());
                findings.extend(check(name, &at, findings.len()));
                characters(member, &at, findings);
            }
        }
        _ => {}
    }
}

fn sids<'a>(document: &'a Value, policy: &'a Policy) -> impl Iterator<Item = Finding> {
    let mut seen = BTreeSet::new();
    policy.statements.iter().filter_map(move |statement| {
        let list = model::at(document, "Statement");
        let written = statement
            .origin
            .index
            .map_or(Some(list), |index| list.get(index))?;
        let sid = text_at(written, "Sid");
        let problem = if sid.is_empty() {
            return None;
        } else if !sid.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            "may hold only letters and digits"
        } else if !seen.insert(sid) {
            "is an earlier statement's Sid too; each must be unique"
        } else {
            return None;
        };
        Some(invalid(
            statement.path().key("Sid"),
            format!("{} {problem}", quoted(sid)),
        ))
    })
}

pub(super) fn is_action(text: &str) -> bool {
    let in_service = |b: u8| b.is_ascii_alphanumeric() || matches!(b, b'-' | b'.');
    let in_name = |b: u8| b.is_ascii_alphanumeric() || matches!(b, b'*' | b'?' | b'-' | b'_');
    let named = |(service, name): (&str, &str)| {
        !service.is_empty()
            && !name.is_empty()
            && service.bytes().all(in_service)
            && name.bytes().all(in_name)
    };
    text == "*" || text.split_once([':']).is_some_and(named)
}

fn early_fields(resource: &Pattern) -> [&[Token]; ARN_COLONS] {
    let mut fields = resource.glob.tokens.split(|token| *token == COLON);
    std::array::from_fn(|_| fields.next().unwrap_or_default())
}

/// Why IAM would refuse this resource in a role's policy.
pub(super) fn resource_problem(resource: &Pattern) -> Option<&'static str> {
    let [_, partition, service, region, _] = early_fields(resource);
    let is_fixed = |field: &[Token]| field.iter().all(|token| token.char().is_some());
    let is = |field: &[Token], text: &str| field.iter().copied().eq(text.chars().map(Token::Char));
    Some(if resource.text == "*" {
        return None;
    } else if !resource.text.starts_with("arn:") {
        NOT_AN_ARN
    } else if is_fixed(partition) && !resource.text.starts_with("arn:aws") {
        "has an unknown partition; most accounts are in \"aws\""
    } else if service.is_empty() || !is_fixed(service) {
        "must name its service, without wildcards or variables"
    } else if is(service, "iam") && !region.is_empty() && is_fixed(region) {
        "has a region, which IAM's own ARNs leave empty"
    } else {
        return None;
    })
}

pub(super) fn principal_form(principal: &Principal) -> Option<Finding> {
    let name = principal.name.as_str();
    let arn = Arn::parse(name).filter(|arn| {
        arn.partition.starts_with("aws") && arn.region.is_empty() && is_account_id(arn.account)
    });
    // The service, the type of identity, and whether a name follows the type.
    let identity = arn.map(|arn| match arn.resource.split_once('/') {
        Some((kind, name)) if !name.is_empty() => (arn.service, kind, true),
        _ => (arn.service, arn.resource, false),
    });
    let is_host = |name: &str| {
        name.contains('.')
            && name
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b".-".contains(&b))
    };
    let problem = match (principal.kind, identity) {
        (PrincipalKind::Bare, _) => {
            "means anyone, and IAM refuses it in a trust policy; name who may assume the role"
        }
        _ if principal.is_anyone() => return None,
        _ if name.contains(['*', '?']) => {
            "has a wildcard, which no principal may; name the account and add an ArnLike \
             condition on aws:PrincipalArn"
        }
        (PrincipalKind::Aws, Some(("iam", "root", false) | ("iam", "role" | "user", true)))
        | (PrincipalKind::Aws, Some(("sts", "assumed-role" | "federated-user", true)))
        | (PrincipalKind::Federated, Some(("iam", "oidc-provider" | "saml-provider", true))) => {
            return None;
        }
        (PrincipalKind::Aws, _) if is_account_id(name) => return None,
        (PrincipalKind::Aws, _) => {
            "is not a principal; give a 12-digit account, or the ARN of a role or user in one"
        }
        _ if is_host(name) => return None,
        (PrincipalKind::Federated, _) => {
            "is not a provider; write arn:aws:iam::ACCOUNT:oidc-provider/HOST or saml-provider/NAME"
        }
        (PrincipalKind::Service, _) => "is not a service; write one like lambda.amazonaws.com",
    };
    Some(invalid(
        principal.path.clone(),
        format!("{} {problem}", quoted(name)),
    ))
}

/// IAM keeps only one of two keys that differ in case, and does not say which.
fn repeated_keys(statement: &Statement) -> impl Iterator<Item = Finding> {
    let pairs = statement
        .conditions
        .iter()
        .zip(statement.conditions.iter().skip(1));
    pairs
        .filter(|(a, b)| a.subject == b.subject && a.spelling.operator == b.spelling.operator)
        .map(|(first, second)| {
            let first = quoted(&first.spelling.key);
            let message = format!("repeats the key {first}, as case is ignored; keep one");
            invalid(statement.path_of(second, None), message)
        })
}

fn misspellings(policy: &Policy) -> impl Iterator<Item = Finding> {
    let budget = Budget::of(Budget::STEPS / 20);
    let actions = policy.statements.iter().flat_map(|statement| {
        let entries = statement.action.patterns().iter().enumerate();
        entries.map(move |(index, action)| (statement, index, action))
    });
    actions
        .filter(move |(_, _, action)| is_action(&action.text) && !may_exist(action, &budget))
        .take(MOST_MISSPELLINGS)
        .map(|(statement, index, action)| {
            let advice = match suggestion(&action.text) {
                Some(name) => format!("did you mean {name:?}?"),
                None => "check its spelling, unless it is new".into(),
            };
            let message = format!("{} matches no known action; {advice}", quoted(&action.text));
            let path = statement.path_of(&statement.action, Some(index));
            Finding::warning(Rule::IamUnknownAction, path, message)
        })
}

pub(super) fn may_exist(action: &Pattern, budget: &Budget) -> bool {
    if action.glob.is_literal() {
        return catalogue::spelling(&action.text).is_some();
    }
    let mut names = catalogue::starting_with(&action.glob.head()).iter();
    names.any(|name| action.matches(name, budget) || !budget.spend(name.len()))
}

fn suggestion(action: &str) -> Option<String> {
    let (service, name) = action.split_once(':')?;
    let known = |service: &str| catalogue::starting_with(&format!("{}:", lowered(service)));
    let names = match known(service) {
        [] => known(nearest(service, catalogue::services())?),
        names => names,
    };
    let (service, _) = names.first()?.split_once(':')?;
    let names = names
        .iter()
        .filter_map(|name| Some(name.split_once(':')?.1));
    match name.strip_suffix('*') {
        None => Some(format!("{service}:{}", nearest(name, names)?)),
        Some("") => Some(format!("{service}:*")),
        Some(start) => {
            let starts = names.flat_map(|name| {
                let words = name.match_indices(char::is_uppercase).skip(1);
                words.filter_map(|(end, _)| name.get(..end)).chain([name])
            });
            Some(format!("{service}:{}*", nearest(start, starts)?))
        }
    }
}
