//! What IAM itself would refuse to store, and actions that look misspelt.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    Budget, catalogue,
    glob::{COLON, Token, lowered},
    parse::MOST_PROBLEMS,
    pattern::{ARN_COLONS, Pattern},
    principal::{Principal, PrincipalKind, arn_fields, is_account_id},
    size,
    statement::{Kind, Policy, Statement, Subject},
};
use crate::finding::{FieldPath, Finding, nearest, quoted};

/// Finding the nearest name is slow beside the rest of admission.
const MOST_MISSPELLINGS: usize = 5;

const NOT_AN_ARN: &str = "is not an ARN; write \"*\" or arn:PARTITION:SERVICE:REGION:ACCOUNT:NAME";

/// Checks the `document` that `policy` was parsed from.
pub fn lint(document: &Value, policy: &Policy, at: &FieldPath) -> Vec<Finding> {
    let mut findings = Vec::from_iter(size::check(document, policy.kind, at));
    if findings.iter().any(Finding::refuses) {
        return findings;
    }
    characters(document, &|| at.clone(), &mut findings);
    if policy.kind == Kind::Identity && document.get("Id").is_some_and(|id| !id.is_null()) {
        findings.push(invalid(
            at.key("Id"),
            "IAM allows no Id in a role's policy; remove it",
        ));
    }
    if policy.kind == Kind::Identity && policy.statements.is_empty() {
        findings.push(invalid(
            at.key("Statement"),
            "IAM needs at least one statement",
        ));
    }
    findings.extend(sids(document, policy));
    findings.extend(entries(policy));
    findings.truncate(MOST_PROBLEMS);
    findings
}

/// The checks that suit a guardrail's policies. IAM never sees those, so they may have wildcards
/// anywhere, and only an entry that can match no request is refused.
pub fn lint_guardrail(policy: &Policy) -> Vec<Finding> {
    let mut findings = Vec::new();
    for statement in &policy.statements {
        for test in [&statement.action, &statement.resource] {
            for (index, Pattern { text, glob, .. }) in test.patterns().iter().enumerate() {
                let head = glob.head();
                let problem = match test.subject {
                    Subject::Action
                        if text != "*" && !is_action(&text.replace(['*', '?'], "x")) =>
                    {
                        "is not an action; write \"*\" or SERVICE:NAME"
                    }
                    Subject::Resource if !head.starts_with("arn:") && !text.starts_with('*') => {
                        NOT_AN_ARN
                    }
                    _ => continue,
                };
                let path = statement.path_of(test, Some(index));
                findings.push(invalid(path, format!("{} {problem}", quoted(text))));
            }
        }
    }
    findings.truncate(MOST_PROBLEMS);
    findings.extend(misspellings(policy));
    findings
}

/// Refusals come first.
fn entries(policy: &Policy) -> Vec<Finding> {
    let mut findings = Vec::new();
    for statement in &policy.statements {
        for (index, action) in statement.action.patterns().iter().enumerate() {
            if !is_action(&action.text) {
                let path = statement.path_of(&statement.action, Some(index));
                let advice = "write \"*\" or SERVICE:NAME, with wildcards only in the name";
                let message = format!("{} is not an action; {advice}", quoted(&action.text));
                findings.push(invalid(path, message));
            }
        }
        for (index, resource) in statement.resource.patterns().iter().enumerate() {
            let path = || statement.path_of(&statement.resource, Some(index));
            findings.extend(resource_form(resource, path));
        }
        findings.extend(statement.principals.iter().filter_map(principal_form));
        findings.extend(repeated_keys(statement));
    }
    findings.extend(misspellings(policy));
    findings.sort_by_key(|finding| finding.effect);
    findings
}

fn invalid(path: FieldPath, message: impl Into<String>) -> Finding {
    Finding::refusal("iam-invalid", path, message)
}

fn characters(value: &Value, at: &dyn Fn() -> FieldPath, findings: &mut Vec<Finding>) {
    let check = |text: &str, at: &dyn Fn() -> FieldPath| {
        let odd = (text.chars()).find(|c| !matches!(c, '\t' | '\n' | '\r' | ' '..='\u{ff}'))?;
        let (code, allowed) = (u32::from(odd), "IAM allows only U+0020 to U+00FF");
        Some(invalid(
            at(),
            format!("has the character U+{code:04X}, and {allowed}"),
        ))
    };
    match value {
        Value::String(text) => findings.extend(check(text, at)),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                characters(item, &|| at().index(index), findings);
            }
        }
        Value::Object(members) => {
            for (name, member) in members {
                let at = || at().key(name.clone());
                findings.extend(check(name, &at));
                characters(member, &at, findings);
            }
        }
        _ => {}
    }
}

fn sids<'a>(document: &'a Value, policy: &'a Policy) -> impl Iterator<Item = Finding> {
    let mut seen = BTreeSet::new();
    policy.statements.iter().filter_map(move |statement| {
        let list = document.get("Statement")?;
        let written = statement
            .origin
            .index
            .map_or(Some(list), |index| list.get(index))?;
        let sid = written.get("Sid")?.as_str().filter(|sid| !sid.is_empty())?;
        let problem = if !sid.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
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

fn is_action(text: &str) -> bool {
    let made_of = |part: &str, marks: &[u8]| {
        !part.is_empty()
            && part
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || marks.contains(&b))
    };
    let named = |(service, name)| made_of(service, b"-.") && made_of(name, b"*?-_");
    text == "*" || text.split_once(':').is_some_and(named)
}

fn resource_form(resource: &Pattern, path: impl Fn() -> FieldPath) -> Option<Finding> {
    if resource.text == "*" {
        return None;
    }
    let mut fields = resource
        .glob
        .tokens
        .splitn(ARN_COLONS + 1, |token| *token == COLON);
    let [_, partition, service, region, account] =
        std::array::from_fn(|_| fields.next().unwrap_or_default());
    let is_fixed = |field: &[Token]| field.iter().all(|token| token.char().is_some());
    let is = |field: &[Token], text: &str| field.iter().copied().eq(text.chars().map(Token::Char));
    let is_variable = |token: &Token| match token {
        Token::Hole(index) => resource
            .glob
            .variable(*index)
            .is_some_and(|v| !v.is_template),
        _ => false,
    };
    let about = |problem| format!("{} {problem}", quoted(&resource.text));
    let problem = if !resource.text.starts_with("arn:") {
        NOT_AN_ARN
    } else if is_fixed(partition) && !resource.text.starts_with("arn:aws") {
        "has an unknown partition; most accounts are in \"aws\""
    } else if service.is_empty() || !is_fixed(service) {
        "must name its service, without wildcards or variables"
    } else if is(service, "iam") && !region.is_empty() && is_fixed(region) {
        "has a region, which IAM's own ARNs leave empty"
    } else if [partition, region, account]
        .into_iter()
        .flatten()
        .any(is_variable)
    {
        let problem = "has a variable before its fifth colon, where IAM may not accept one";
        return Some(Finding::warning("iam-invalid", path(), about(problem)));
    } else {
        return None;
    };
    Some(invalid(path(), about(problem)))
}

fn principal_form(principal: &Principal) -> Option<Finding> {
    let name = principal.name.as_str();
    let arn = arn_fields(name).filter(|[partition, _, region, account, _]| {
        partition.starts_with("aws") && region.is_empty() && is_account_id(account)
    });
    let identity = arn.map(|[_, service, .., rest]| match rest.split_once('/') {
        Some((kind, name)) if !name.is_empty() => (service, kind, true),
        _ => (service, rest, false),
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
            Finding::warning("iam-unknown-action", path, message)
        })
}

fn may_exist(action: &Pattern, budget: &Budget) -> bool {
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
