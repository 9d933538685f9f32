//! The status that both kinds of guardrail share.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{ConditionState, Finding, Key, set_condition, shortened};

const VIOLATIONS_NAMED: usize = 50;

/// Whether the guardrail is in force (`Ready`), and whether stored objects keep it (`Compliant`).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct GuardrailStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    pub conditions: Vec<Condition>,
    /// How many stored objects break this guardrail.
    pub violation_count: u32,
    /// The first 50 of them.
    pub violations: Vec<Violation>,
    /// Only a kind that has templates has this in its schema.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(skip)]
    pub template_values: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Violation {
    pub namespace: String,
    pub name: String,
    /// The object's first problem.
    pub message: String,
    /// Only for a role that is no Iamrole, such as AwsRole or Role.iam.services.k8s.aws.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
}

impl Violation {
    pub fn new(key: &Key, problem: &Finding) -> Self {
        let message = shortened(&problem.to_string(), 512).into_owned();
        Self {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            message,
            kind: None,
        }
    }
}

impl GuardrailStatus {
    /// The status that follows this one. `problems` are what is wrong with the guardrail itself.
    pub fn next(
        &self,
        generation: Option<i64>,
        problems: &[Finding],
        mut violations: Vec<Violation>,
        now: Timestamp,
    ) -> Self {
        let mut conditions = self.conditions.clone();
        let faults: Vec<_> = problems
            .iter()
            .filter(|p| p.refuses())
            .map(Finding::to_string)
            .collect();
        let (holds, message) = (faults.is_empty(), &faults.join("; "));
        let reason = if holds { "InForce" } else { "Invalid" };
        set_condition(
            &mut conditions,
            "Ready",
            ConditionState {
                holds,
                reason,
                message,
            },
            generation,
            now,
        );

        let violation_count = u32::try_from(violations.len()).unwrap_or(u32::MAX);
        let holds = violations.is_empty();
        let reason = if holds { "NoViolations" } else { "Violations" };
        let message = &format!("stored objects that break this guardrail: {violation_count}");
        let compliant = ConditionState {
            holds,
            reason,
            message,
        };
        set_condition(&mut conditions, "Compliant", compliant, generation, now);

        violations.sort();
        violations.truncate(VIOLATIONS_NAMED);
        Self {
            observed_generation: generation,
            conditions,
            violation_count,
            violations,
            template_values: self.template_values.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{FieldPath, Rule};

    #[test]
    fn an_unchanged_state_gives_an_equal_status_later() {
        let problem = Finding::refusal(Rule::Malformed, FieldPath::of("spec"), "too wide");
        let many = || {
            (0..60)
                .map(|n| Violation::new(&Key::new("a", n.to_string()), &problem))
                .collect()
        };
        let first = GuardrailStatus::default().next(Some(1), &[], many(), Timestamp::UNIX_EPOCH);
        assert_eq!((first.violation_count, first.violations.len()), (60, 50));
        assert_eq!(first.next(Some(1), &[], many(), Timestamp::now()), first);
    }
}
