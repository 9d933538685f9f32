//! What admission checks in an `AwsConfig`, apart from `spec.roles`, which is the IAM feature's.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::AwsConfigSpec;
use crate::{
    aws::permissions::{self, Permission},
    model::{
        CONFIG_NAME, FieldPath, Finding, Rule, Step,
        arn::is_region,
        at,
        owner_tags::{self, MOST_CHOSEN},
        parse, quoted, text_at,
    },
    policy::{Kind, Policy, lint},
};

/// Why there are no usable settings.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ConfigError {
    #[error("AwsConfig has not been read yet: {0}")]
    Loading(String),
    #[error("AwsConfig is unreadable: {0}")]
    Unreadable(String),
    #[error("AwsConfig {CONFIG_NAME} must be corrected: {0}")]
    Invalid(Box<Finding>),
}

/// The problems of an `AwsConfig`.
pub fn judge_config(object: &Value) -> Vec<Finding> {
    let mut findings = Vec::new();
    if text_at(object, "metadata.name") != CONFIG_NAME {
        let message = format!("only the AwsConfig named {CONFIG_NAME:?} is read; use that name");
        findings.push(Finding::refusal(
            Rule::AwsConfig,
            FieldPath::of("metadata.name"),
            message,
        ));
    }
    match parse_optional_spec(object) {
        Ok(spec) => {
            findings.extend(judge_names_and_tags(&spec));
            findings.extend(judge_permissions(&spec.additional_permissions));
            findings.extend(spec.inventory.read_interval().err().map(|why| {
                let at = FieldPath::of("spec.inventory.interval");
                Finding::refusal(Rule::AwsConfig, at, why.to_string())
            }));
        }
        Err(malformed) => findings.push(malformed),
    }
    findings
}

/// The spec of a stored `AwsConfig`, unless roles cannot be made from it. Faulty
/// `additionalPermissions` hold back only the CredentialsRequest.
pub fn read_spec(object: &Value) -> Result<AwsConfigSpec, ConfigError> {
    let unusable = |finding| ConfigError::Invalid(Box::new(finding));
    let spec = parse_optional_spec(object).map_err(unusable)?;
    match judge_names_and_tags(&spec).into_iter().next() {
        Some(finding) => Err(unusable(finding)),
        None => Ok(spec),
    }
}

/// An `AwsConfig` with no spec has the default settings.
fn parse_optional_spec(object: &Value) -> Result<AwsConfigSpec, Finding> {
    let spec = at(object, "spec");
    parse::<Option<_>>(spec, &FieldPath::of("spec")).map(Option::unwrap_or_default)
}

fn judge_names_and_tags(spec: &AwsConfigSpec) -> Vec<Finding> {
    let region = spec
        .region
        .iter()
        .filter(|region| !is_region(region))
        .map(|region| {
            let message = format!("{region:?} is not a region; write one such as eu-west-1");
            Finding::refusal(Rule::AwsConfig, FieldPath::of("spec.region"), message)
        });
    let clusters = spec.eks_cluster.iter();
    let cluster = clusters
        .filter(|name| !is_eks_cluster_name(name))
        .map(|name| {
            let message = format!(
                "{} is not a cluster's name in EKS; use 1 to 100 letters, digits, - and _",
                quoted(name)
            );
            Finding::refusal(Rule::AwsConfig, FieldPath::of("spec.eksCluster"), message)
        });
    region
        .chain(cluster)
        .chain(judge_tags(&spec.tags))
        .collect()
}

pub fn is_eks_cluster_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    name.len() <= 100
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(is_allowed)
}

fn judge_tags(tags: &BTreeMap<String, String>) -> Vec<Finding> {
    let path = FieldPath::of("spec.tags");
    let mut findings = Vec::new();
    if tags.len() > MOST_CHOSEN {
        let message = format!(
            "a role has room for {MOST_CHOSEN} of these tags, not {}",
            tags.len()
        );
        findings.push(Finding::refusal(Rule::AwsConfig, path.clone(), message));
    }
    let mut seen = HashSet::new();
    for (key, value) in tags {
        let problem = if owner_tags::is_reserved(key) {
            Some("Portreeve proves that it owns a role with this tag; choose another key".into())
        } else if !seen.insert(key.to_lowercase()) {
            Some("IAM ignores case in keys, so this repeats another tag; keep one".into())
        } else {
            tag_problem(key, value)
        };
        findings.extend(
            problem.map(|why| Finding::refusal(Rule::AwsConfig, path.key(key.clone()), why)),
        );
    }
    findings
}

/// Why IAM would refuse this tag, and with it the whole call.
pub fn tag_problem(key: &str, value: &str) -> Option<String> {
    // This is IAM's own pattern. Rust's `is_alphanumeric` also accepts many marks and symbols.
    static ALLOWED: std::sync::LazyLock<Result<regex::Regex, regex::Error>> =
        std::sync::LazyLock::new(|| regex::Regex::new(r"^[\p{L}\p{Z}\p{N}_.:/=+\-@]*$"));
    let allowed = |text| ALLOWED.as_ref().is_ok_and(|allowed| allowed.is_match(text));
    let problem = if !(1..=128).contains(&key.chars().count()) || value.chars().count() > 256 {
        "IAM takes a key of 1 to 128 characters and a value of at most 256"
    } else if !allowed(key) || !allowed(value) {
        "IAM takes only letters, digits, spaces and _.:/=+-@ in a tag, and no combining marks"
    } else if key.to_lowercase().starts_with("aws:") {
        "AWS reserves keys that start with aws:; choose another"
    } else {
        return None;
    };
    Some(problem.into())
}

/// Checks `additionalPermissions`.
///
/// A request that the Cloud Credential Operator cannot serve marks the whole cluster Degraded,
/// and its schema checks none of this.
pub fn judge_permissions(entries: &[Permission]) -> Vec<Finding> {
    if entries.is_empty() {
        return Vec::new();
    }
    let path = FieldPath::of("spec.additionalPermissions");
    let (document, root) = (permissions::document(entries), FieldPath::default());
    let mut findings = match Policy::parse(&document, Kind::Identity, &root) {
        Ok(policy) => lint(&document, &policy, &root),
        Err(findings) => findings,
    };
    for finding in &mut findings {
        finding.path = path_in_spec(&finding.path, &path);
    }
    let size = permissions::size(entries);
    if size > permissions::USER_POLICY_LIMIT {
        let message = format!(
            "these take {size} characters, and a minted user's whole policy has room for {}; \
             in Mint mode the CredentialsRequest will not be updated",
            permissions::USER_POLICY_LIMIT
        );
        findings.push(Finding::warning(Rule::AwsConfig, path, message));
    }
    findings
}

/// Turns a path in the generated policy document into the path of the entry in `list`.
fn path_in_spec(path: &FieldPath, list: &FieldPath) -> FieldPath {
    let below_statement = path.steps().iter().skip(1).enumerate();
    below_statement.fold(list.clone(), |path, (depth, step)| match step {
        Step::Index(index) => path.index(*index),
        Step::Key(key) if depth == 1 && key == "Condition" => path.key("policyCondition"),
        Step::Key(key) if depth == 1 => path.key(key.to_lowercase()),
        Step::Key(key) => path.key(key.clone()),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn config(spec: Value) -> Value {
        json!({
            "apiVersion": "portreeve.dev/v1alpha1", "kind": "AwsConfig",
            "metadata": {"name": "default"}, "spec": spec,
        })
    }

    fn problems(spec: Value) -> Vec<String> {
        judge_config(&config(spec))
            .iter()
            .map(Finding::to_string)
            .collect()
    }

    #[test]
    fn a_config_with_every_field_is_admitted() {
        let spec = json!({
            "region": "us-gov-west-1",
            "tags": {"cost-center": "platform", "équipe": "a b"},
            "additionalPermissions": [{
                "effect": "Allow", "action": ["kms:Decrypt", "s3:Get*"], "resource": "*",
                "policyCondition": {"Bool": {"aws:SecureTransport": true}},
            }],
            "roles": {
                "namePattern": "k8s-{{name}}", "permissionsBoundary": "b", "managedPolicies": [],
                "defaultTrustPolicy": {}, "oidcIssuer": "https://oidc.example.com",
                "deletionPolicy": "Retain", "prune": true,
            },
        });
        assert_eq!(problems(spec), [""; 0]);
        assert_eq!(problems(Value::Null), [""; 0]);
    }

    #[test]
    fn every_problem_is_named_by_its_field() {
        let found = problems(json!({
            "region": "eu-west-1.example.com/",
            "eksCluster": "prod/*",
            "tags": {"NAMESPACE": "x", "Team": "a", "aws:x": "", "team": "b", "v": "a,b"},
            "additionalPermissions": [
                {"effect": "Allow", "action": ["s3:GetObject"], "resource": "bucket"},
                {"effect": "Deny", "action": ["kms:Decrypt", "Decrypt"], "resource": "*"},
            ],
        }));
        let expected = [
            "spec.region: \"eu-west-1.example.com/\" is not a region",
            "spec.eksCluster: \"prod/*\" is not a cluster's name",
            "spec.tags.NAMESPACE: Portreeve proves",
            "spec.tags[\"aws:x\"]: AWS reserves",
            "spec.tags.team: IAM ignores case",
            "spec.tags.v: IAM takes only",
            "spec.additionalPermissions[0].resource: \"bucket\"",
            "spec.additionalPermissions[1].action[1]: \"Decrypt\" is not an action",
        ];
        assert_eq!(found.len(), expected.len(), "{found:#?}");
        for (found, expected) in found.iter().zip(expected) {
            assert!(found.starts_with(expected), "{found}");
        }
    }

    #[test]
    fn a_condition_that_iam_would_refuse_is_named_in_the_requests_spelling() {
        let entry = json!({
            "effect": "Allow", "action": ["kms:Decrypt"], "resource": "*",
            "policyCondition": {"StringEqual": {"aws:username": "a"}},
        });
        let found = problems(json!({"additionalPermissions": [entry]}));
        let path = "spec.additionalPermissions[0].policyCondition.StringEqual: ";
        assert!(found[0].starts_with(path), "{found:?}");
    }

    #[test]
    fn a_list_of_resources_and_a_misspelt_field_are_malformed() {
        let entry = json!({"effect": "Allow", "action": ["s3:*"], "resource": ["*"]});
        let found = problems(json!({"additionalPermissions": [entry]}));
        assert!(found[0].starts_with("spec.additionalPermissions[0].resource: invalid type"));
        assert!(problems(json!({"regoin": "eu-west-1"}))[0].contains("unknown field `regoin`"));
    }

    #[test]
    fn another_name_is_refused() {
        let mut object = config(json!({}));
        object["metadata"]["name"] = "prod".into();
        assert_eq!(judge_config(&object)[0].path.to_string(), "metadata.name");
    }

    #[test]
    fn faulty_additional_permissions_do_not_stop_roles_but_faulty_tags_do() {
        let entry = json!({"effect": "Allow", "action": [], "resource": "*"});
        assert!(read_spec(&config(json!({"additionalPermissions": [entry]}))).is_ok());
        let error = read_spec(&config(json!({"tags": {"Cluster": "other"}}))).unwrap_err();
        assert!(error.to_string().contains("spec.tags.Cluster"), "{error}");
    }
}
