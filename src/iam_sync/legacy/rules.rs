//! iam-manager's rules for a policy. They compare text; guardrails judge what a policy permits.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use wildmatch::WildMatch;

use super::Config;
use crate::{
    model::{FieldPath, Finding, Rule, RuleSource, arn::Arn},
    role::document::{is_grant, one_or_many, statements},
};

/// Breaches of the action and resource lists. Deny statements grant nothing, so they are skipped.
pub fn judge(policy: &Value, config: &Config) -> Vec<Finding> {
    let mut findings = Vec::new();
    if config.action_prefixes.is_empty() {
        let why = "iam-manager's ConfigMap has no iam.policy.action.prefix.whitelist, so it \
            allows every action; the platform team should add one, or an IamGuardrail";
        findings.push(Finding::warning(
            Rule::IamManagerAction,
            FieldPath::default(),
            why,
        ));
    }
    for (index, statement) in statements(policy)
        .iter()
        .enumerate()
        .filter(|(_, s)| is_grant(s))
    {
        let at = |field: &'static str, entry| {
            let list = FieldPath::of("spec.PolicyDocument.Statement");
            let path = indexed(list, policy.get("Statement"), Some(index)).key(field);
            indexed(path, statement.get(field), entry)
        };
        for (field, entry, why) in actions(statement, config) {
            findings.push(Finding::refusal(
                Rule::IamManagerAction,
                at(field, entry),
                why,
            ));
        }
        for (field, entry, why) in resources(statement, config) {
            findings.push(Finding::refusal(
                Rule::IamManagerResource,
                at(field, entry),
                why,
            ));
        }
    }
    for finding in &mut findings {
        finding.source = RuleSource::IamManagerConfigMap;
    }
    findings
}

/// A field of a statement, the entry in it, and what is wrong.
type Breach = (&'static str, Option<usize>, String);

fn actions(statement: &Value, config: &Config) -> Vec<Breach> {
    if config.action_prefixes.is_empty() {
        return Vec::new();
    }
    let listed = |action: &str| {
        config
            .action_prefixes
            .iter()
            .any(|p| starts_with(action, p))
    };
    let unlisted = texts(statement, "Action").filter(|(_, action)| !listed(action));
    let breaches = unlisted.map(|(entry, action)| {
        let why = format!(
            "restricted action {action} included in the request: it starts with no entry of \
             iam.policy.action.prefix.whitelist; remove it, or ask the platform team"
        );
        ("Action", Some(entry), why)
    });
    breaches
        .chain(open_ended(statement, "NotAction", "Action"))
        .collect()
}

fn resources(statement: &Value, config: &Config) -> Vec<Breach> {
    let may_be_s3 =
        |action: &str| WildMatch::new_case_insensitive(service_of(action)).matches("s3");
    let reaches_s3 = statement.get("NotAction").is_some()
        || texts(statement, "Action").any(|(_, action)| may_be_s3(action));
    let restricted = if reaches_s3 {
        &config.restricted_s3_resources[..]
    } else {
        &[]
    };
    if restricted.is_empty() && config.banned_in_resources.is_empty() {
        return Vec::new();
    }
    let breaches = texts(statement, "Resource").filter_map(|(entry, resource)| {
        let banned = config
            .banned_in_resources
            .iter()
            .find(|text| resource.contains(*text));
        let cause = if let Some(text) = banned {
            format!("iam.policy.resource.blacklist bars {text:?}; name another resource")
        } else if restricted.iter().any(|entry| entry == "*") && covers_all_buckets(resource) {
            "S3 actions may not be granted on all buckets; name the buckets".to_owned()
        } else if restricted.iter().any(|entry| entry == resource) {
            "iam.policy.s3.restricted.resource bars it; name another resource".to_owned()
        } else {
            return None;
        };
        let why = format!("restricted resource {resource} included in the request: {cause}");
        Some(("Resource", Some(entry), why))
    });
    breaches
        .chain(open_ended(statement, "NotResource", "Resource"))
        .collect()
}

fn open_ended(statement: &Value, field: &'static str, instead: &str) -> Option<Breach> {
    let why = || {
        format!(
            "grants whatever it does not name, which iam-manager's lists cannot allow; use {instead}"
        )
    };
    statement.get(field).map(|_| (field, None, why()))
}

/// Whether the bucket's part of the pattern fits two names that have nothing in common.
fn covers_all_buckets(resource: &str) -> bool {
    static VARIABLE: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new(r"\$\{[^}]*\}"));
    // A variable may stand for no text at all.
    let resource = match VARIABLE.as_ref() {
        Ok(variable) => variable.replace_all(resource, ""),
        Err(_) => return true,
    };
    let bucket = resource.split('/').next().unwrap_or_default();
    let is_short = bucket.matches(':').count() < 5;
    if !is_short && !bucket.contains('*') {
        return false;
    }
    let pattern = WildMatch::new(&format!("{bucket}{}", if is_short { "*" } else { "" }));
    let partition = Arn::parse_pattern(bucket).partition;
    let fits =
        |letter: &str| pattern.matches(&format!("arn:{partition}:s3:::{}", letter.repeat(63)));
    fits("q") && fits("7")
}

/// For `iam.policy.dynamodb.same.account.disallow`: a grant that can reach the account's tables.
pub fn reaches_own_dynamodb(policy: &Value, account: &str) -> bool {
    let own = |resource: &str| {
        resource == "*"
            || resource.contains("*:table/")
            || resource.contains(&format!(":{account}:table/"))
    };
    statements(policy)
        .iter()
        .filter(|statement| is_grant(statement))
        .any(|statement| {
            let dynamodb = |action: &str| action == "*" || starts_with(action, "dynamodb:");
            (statement.get("NotAction").is_some()
                || texts(statement, "Action").any(|(_, a)| dynamodb(a)))
                && (statement.get("NotResource").is_some()
                    || texts(statement, "Resource").any(|(_, r)| own(r)))
        })
}

fn texts<'a>(statement: &'a Value, field: &str) -> impl Iterator<Item = (usize, &'a str)> {
    let entries = statement
        .get(field)
        .map_or(&[][..], one_or_many)
        .iter()
        .enumerate();
    entries.filter_map(|(index, entry)| Some((index, entry.as_str()?)))
}

fn indexed(path: FieldPath, value: Option<&Value>, index: Option<usize>) -> FieldPath {
    match (value, index) {
        (Some(Value::Array(_)), Some(index)) => path.index(index),
        _ => path,
    }
}

fn service_of(action: &str) -> &str {
    action.split(':').next().unwrap_or(action)
}

fn starts_with(action: &str, prefix: &str) -> bool {
    action
        .get(..prefix.len())
        .is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::iam_sync::fixtures::legacy;

    fn refused_paths(statement: Value) -> Vec<String> {
        let config = legacy(&[
            ("iam.policy.action.prefix.whitelist", "s3:,SNS:Publish,"),
            ("iam.policy.resource.blacklist", "kops,"),
            ("iam.policy.s3.restricted.resource", "*,arn:aws:s3:::vault"),
        ]);
        let findings = judge(&json!({"Statement": [statement]}), &config);
        let path = |f: &Finding| {
            f.path
                .to_string()
                .replace("spec.PolicyDocument.Statement[0].", "")
        };
        findings.iter().map(path).collect()
    }

    #[test]
    fn every_breach_is_listed_and_empty_entries_mean_nothing() {
        let statement = json!({"Effect": "Allow", "Action": ["S3:Get*", "iam:*", "sns:publish", "s*"],
            "Resource": ["arn:aws:s3:::ok/*", "arn:aws:s3:::kops-state", "arn:aws:s3:::vault"]});
        assert_eq!(
            refused_paths(statement),
            ["Action[1]", "Action[3]", "Resource[1]", "Resource[2]"]
        );
    }

    #[test]
    fn a_deny_is_free_but_an_open_ended_grant_is_not() {
        let statement =
            |effect| json!({"Effect": effect, "NotAction": "iam:*", "NotResource": "x"});
        assert_eq!(refused_paths(statement("Deny")), [""; 0]);
        assert_eq!(
            refused_paths(statement("Allow")),
            ["NotAction", "NotResource"]
        );
    }

    #[test]
    fn all_buckets_are_recognised_however_they_are_spelt() {
        for all in [
            "*",
            "arn:*",
            "arn:aws:s3",
            "arn:aws:s3:::*",
            "arn:aws-cn:s3:::*/logs/*",
            "arn:*:s3:*:*:???*",
            "arn:aws:s3:::*${aws:PrincipalTag/x, ''}",
        ] {
            assert!(covers_all_buckets(all), "{all}");
        }
        for some in [
            "arn:aws:s3:::a*",
            "arn:aws:s3:::*-logs/*",
            "arn:aws:s3:::${aws:username}/*",
            "arn:aws:sqs:*:*:*",
        ] {
            assert!(!covers_all_buckets(some), "{some}");
        }
    }
}
