//! What every decision returns: problems, each tied to the field that causes it.

use std::{fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FieldPath, Rule, printable};

/// One problem with one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub rule: Rule,
    pub source: RuleSource,
    /// Whether the object breaks the rule, whatever is done about that. Advice breaks none.
    pub is_violation: bool,
    pub severity: Severity,
    pub effect: Effect,
    pub path: FieldPath,
    /// One line, in lower case: the cause, then the way out. It does not repeat the path.
    pub message: String,
}

/// Who set the rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RuleSource {
    /// It holds on every cluster, or is part of the audit.
    Portreeve,
    Guardrail(Arc<str>),
    IamManagerConfigMap,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "UPPERCASE")]
pub enum Severity {
    Low,
    Medium,
    High,
    Critical,
}

/// What a finding does at admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Refuse,
    Warn,
    /// Shown by `check`, statuses and reports, but not to the person applying.
    Audit,
}

/// What happens to an object that breaks the guardrail: `Deny` refuses it, `Warn` admits it with
/// a warning, and `Audit` only names it in the guardrail's status.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Enforcement {
    #[default]
    Deny,
    Warn,
    Audit,
}

impl Enforcement {
    pub fn effect(self) -> Effect {
        match self {
            Self::Deny => Effect::Refuse,
            Self::Warn => Effect::Warn,
            Self::Audit => Effect::Audit,
        }
    }
}

impl Finding {
    pub fn refusal(rule: Rule, path: FieldPath, message: impl Into<String>) -> Self {
        Self {
            rule,
            source: RuleSource::Portreeve,
            is_violation: true,
            severity: Severity::High,
            effect: Effect::Refuse,
            path,
            message: message.into(),
        }
    }

    pub fn warning(rule: Rule, path: FieldPath, message: impl Into<String>) -> Self {
        Self {
            is_violation: false,
            severity: Severity::Low,
            effect: Effect::Warn,
            ..Self::refusal(rule, path, message)
        }
    }

    /// Softens a refusal to what its guardrail's mode asks for.
    pub fn under(mut self, enforcement: Enforcement) -> Self {
        self.effect = self.effect.max(enforcement.effect());
        self
    }

    pub fn id(&self) -> &str {
        self.rule.id()
    }

    /// The name of the guardrail that is its cause.
    pub fn guardrail(&self) -> Option<&str> {
        match &self.source {
            RuleSource::Guardrail(name) => Some(name),
            RuleSource::Portreeve | RuleSource::IamManagerConfigMap => None,
        }
    }

    pub fn refuses(&self) -> bool {
        self.effect == Effect::Refuse
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.steps().is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&printable(&self.message))
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Low => "LOW",
            Self::Medium => "MEDIUM",
            Self::High => "HIGH",
            Self::Critical => "CRITICAL",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mode_softens_a_refusal_and_never_hardens_a_warning() {
        let refusal = Finding::refusal(Rule::Malformed, FieldPath::default(), "no");
        let warning = Finding::warning(Rule::Malformed, FieldPath::default(), "hm");
        assert_eq!(refusal.under(Enforcement::Audit).effect, Effect::Audit);
        assert_eq!(warning.under(Enforcement::Deny).effect, Effect::Warn);
    }
}
