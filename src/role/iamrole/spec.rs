//! An Iamrole's spec, read and checked as far as that needs no settings.

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use super::read::{POLICY, TRUST};
use crate::{
    model::{
        self, FieldPath, Finding, Rule,
        arn::{Arn, is_account_id, partitions},
        quoted,
    },
    role::{
        declared::is_iam_name,
        document::{self, Document, VERSION},
        numbers,
    },
};

pub const MANAGED_POLICIES: &str = "spec.ManagedPolicyArns";
/// What IAM lets a role's longest session be.
pub const SESSION_SECONDS: RangeInclusive<i32> = 3_600..=43_200;
/// With the platform's and as many on their way out, their marks still fit in one tag.
const MOST_MANAGED_POLICIES: usize = 20;
/// IAM's longest path and longest name.
const LONGEST_POLICY_NAME: usize = 512 + 128;

/// Both documents are as they will be sent to IAM, so that what is judged is what is granted.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    /// It has no statements unless `has_policy`.
    pub policy: Document,
    /// False for a role that has only managed policies.
    pub has_policy: bool,
    /// `None` when it has no statements.
    pub trust: Option<Document>,
    /// Warnings about the original spelling of the documents, which normalising them has erased.
    pub warnings: Vec<Finding>,
    pub role_name: Option<String>,
    /// ARNs, as they are listed.
    pub managed_policies: Vec<String>,
    pub session_seconds: Option<i32>,
}

impl Spec {
    pub(super) fn read(mut spec: Value) -> Result<Self, Finding> {
        let mut field = |name| {
            spec.get_mut(name)
                .map(Value::take)
                .filter(|value| !value.is_null())
        };
        let managed_policies = field("ManagedPolicyArns").map(|it| managed_policies(&it));
        let managed_policies = managed_policies.transpose()?.unwrap_or_default();
        let session_seconds = field("MaxSessionDuration").map(|it| session_seconds(&it));
        let policy = field("PolicyDocument");
        let has_policy = policy.is_some();
        if !has_policy && managed_policies.is_empty() {
            let why = "is missing; say there what the role may do";
            return Err(Finding::refusal(
                Rule::Malformed,
                FieldPath::of(POLICY),
                why,
            ));
        }
        let policy = policy.unwrap_or_else(|| json!({"Version": VERSION, "Statement": []}));
        let role_name = field("RoleName")
            .map(|name| model::parse::<String>(&name, &FieldPath::of("spec.RoleName")))
            .transpose()?;
        let trust = field("AssumeRolePolicyDocument");
        // Once the documents are as IAM takes them, their numbers have become text.
        let mut warnings = numbers::unquoted(&policy, &FieldPath::of(POLICY));
        if let Some(trust) = &trust {
            let at = FieldPath::of(TRUST);
            warnings.extend(numbers::unquoted(trust, &at));
        }
        if let Some(refusal) = warnings.iter().find(|finding| finding.refuses()) {
            return Err(refusal.clone());
        }
        let trust = trust.and_then(document::trust_for_iam);
        Ok(Self {
            policy: Document::new(&document::policy_for_iam(policy)),
            has_policy,
            trust: trust.as_ref().map(Document::new),
            warnings,
            role_name: role_name.filter(|name| !name.is_empty()),
            managed_policies,
            session_seconds: session_seconds.transpose()?,
        })
    }
}

fn managed_policies(list: &Value) -> Result<Vec<String>, Finding> {
    let at = FieldPath::of(MANAGED_POLICIES);
    let arns: Vec<String> = model::parse(list, &at)?;
    if arns.len() > MOST_MANAGED_POLICIES {
        let why = format!(
            "has {} entries, and at most {MOST_MANAGED_POLICIES} are taken; remove some",
            arns.len()
        );
        return Err(Finding::refusal(Rule::TooLarge, at, why));
    }
    for (index, arn) in arns.iter().enumerate() {
        let mut earlier = arns.iter().take(index);
        let why = if !is_policy_arn(arn) {
            "is not one policy's ARN; write one like arn:aws:iam::aws:policy/NAME"
        } else if earlier.any(|it| it.eq_ignore_ascii_case(arn)) {
            "is already listed; remove one"
        } else {
            continue;
        };
        let why = format!("{} {why}", quoted(arn));
        return Err(Finding::refusal(Rule::Malformed, at.index(index), why));
    }
    Ok(arns)
}

/// Whether the text names one managed policy, with nothing in it that could be read as a pattern.
pub fn is_policy_arn(text: &str) -> bool {
    let Some(arn) = Arn::parse(text) else {
        return false;
    };
    let name = arn.resource.strip_prefix("policy/").unwrap_or_default();
    partitions().any(|it| it == arn.partition)
        && (arn.service, arn.region) == ("iam", "")
        && (arn.account == "aws" || is_account_id(arn.account))
        && name.len() <= LONGEST_POLICY_NAME
        && name.split('/').all(is_iam_name)
}

fn session_seconds(value: &Value) -> Result<i32, Finding> {
    let seconds = value.as_i64().and_then(|it| i32::try_from(it).ok());
    seconds
        .filter(|it| SESSION_SECONDS.contains(it))
        .ok_or_else(|| {
            let (least, most) = SESSION_SECONDS.into_inner();
            let why = format!("must be a whole number of seconds from {least} to {most}");
            Finding::refusal(
                Rule::Malformed,
                FieldPath::of("spec.MaxSessionDuration"),
                why,
            )
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    const XRAY: &str = "arn:aws:iam::aws:policy/service-role/XRay";

    fn problem(spec: Value) -> String {
        Spec::read(spec).unwrap_err().to_string()
    }

    #[test]
    fn only_a_role_with_managed_policies_can_do_without_its_own() {
        let spec = Spec::read(json!({"ManagedPolicyArns": [XRAY]})).unwrap();
        assert!(!spec.has_policy && spec.managed_policies == [XRAY]);
        assert!(problem(json!({"ManagedPolicyArns": []})).contains("PolicyDocument: is missing"));
    }

    #[test]
    fn each_managed_policy_is_one_arn_listed_once() {
        let long = format!("{XRAY}{}", "/a".repeat(320));
        for wrong in [
            "XRay",
            "arn:aws:iam::aws:policy/",
            "arn:aws:iam::aws:policy/X*",
            "arn:aws:iam::aws:policy/a//b",
            "arn:aws:iam::aws:policy/${x}",
            "arn:aws:iam::aws:role/XRay",
            "arn:aws:iam::*:policy/XRay",
            "arn:*:iam::aws:policy/XRay",
            "arn:aws:iam::aws:policy/service-role/xray",
            &long,
        ] {
            let problem = problem(json!({"ManagedPolicyArns": [XRAY, wrong]}));
            assert!(
                problem.starts_with("spec.ManagedPolicyArns[1]"),
                "{problem}"
            );
        }
        assert!(problem(json!({"ManagedPolicyArns": XRAY})).contains("invalid type"));
        let many = Vec::from_iter((0..21).map(|n| format!("{XRAY}{n}")));
        assert!(problem(json!({"ManagedPolicyArns": many})).contains("at most 20"));
    }

    #[test]
    fn a_session_lasts_from_one_to_twelve_hours() {
        let with = |seconds| json!({"ManagedPolicyArns": [XRAY], "MaxSessionDuration": seconds});
        for seconds in [3_600, 43_200] {
            let spec = Spec::read(with(json!(seconds))).unwrap();
            assert_eq!(spec.session_seconds, Some(seconds));
        }
        for wrong in [json!(3_599), json!(43_201), json!("1h"), json!(1_u64 << 40)] {
            assert!(problem(with(wrong)).contains("from 3600 to 43200"));
        }
    }
}
