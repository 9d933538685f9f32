//! What every kind of guardrail has: a selector, an enforcement mode, a rule for when it is
//! invalid, and a status that names the stored objects that break it.

mod compliance;
mod selector;
mod status;

use std::collections::BTreeMap;

use kube::core::{Expression, Selector, SelectorExt};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use self::selector::{impossible_label, key_of, namespace_selector};
pub use self::{
    compliance::{Compliance, ViolationGauges, Violator},
    status::{GuardrailStatus, Violation},
};
use crate::model::{
    Enforcement, FieldPath, Finding, NAME_LABEL, NamespaceInfo, Raw, Rule, RuleSource, at,
    parse_spec, quoted, text_at,
};

/// The part of a guardrail that differs from one kind to another.
pub trait GuardrailRules {
    type Spec: DeserializeOwned;
    /// What it judges, as messages name it, such as "role".
    const JUDGES: &str;

    /// Adds to `problems` whatever is wrong with the spec.
    fn compile(spec: Self::Spec, problems: &mut Vec<Finding>) -> Self;

    /// The rules of a guardrail whose spec cannot be read.
    fn unreadable() -> Self;
}

#[derive(Debug, PartialEq)]
pub struct Guardrail<R> {
    pub name: String,
    /// `None`, like `generation`, for a guardrail from a file.
    pub uid: Option<String>,
    pub generation: Option<i64>,
    selector: Selector,
    pub enforcement: Enforcement,
    /// What is wrong with the guardrail itself. It is invalid if any of these refuses.
    pub problems: Vec<Finding>,
    pub rules: R,
}

impl<R: GuardrailRules> Guardrail<R> {
    /// Never fails. An invalid guardrail keeps its selector and its mode as far as they can be
    /// read. Otherwise it selects every namespace, and refuses.
    pub fn read(object: &Value) -> Self {
        let mut problems = Vec::new();
        let selector = namespace_selector(object).unwrap_or_else(|problem| {
            problems.push(problem);
            Selector::default()
        });
        problems.extend(impossible_label(&selector));
        let rules = match parse_spec(object) {
            Ok(spec) => R::compile(spec, &mut problems),
            Err(problem) => {
                problems = vec![problem];
                R::unreadable()
            }
        };
        Self {
            name: text_at(object, "metadata.name").to_owned(),
            uid: None,
            generation: None,
            selector,
            enforcement: Enforcement::deserialize(at(object, "spec.enforcement"))
                .unwrap_or_default(),
            problems,
            rules,
        }
    }

    pub fn from_raw(raw: &Raw) -> Self {
        let read = match raw.parse() {
            Ok(object) => Self::read(&object),
            Err(problem) => Self {
                problems: vec![problem],
                ..Self::read(&Value::Null)
            },
        };
        Self {
            name: raw.key().name,
            uid: raw.metadata.uid.clone(),
            generation: raw.metadata.generation,
            ..read
        }
    }

    /// What the guardrail says of one object. `by_rules` is asked only if the guardrail is valid,
    /// since nothing can be shown to keep one that is not.
    pub fn findings(&self, by_rules: impl FnOnce() -> Vec<Finding>) -> Vec<Finding> {
        let findings = match self.fault() {
            Some(fault) => vec![self.is_invalid(fault)],
            None => by_rules(),
        };
        findings.into_iter().map(|it| self.enforce(it)).collect()
    }

    fn is_invalid(&self, fault: &Finding) -> Finding {
        let outcome = match self.enforcement {
            Enforcement::Deny => "refuses every",
            Enforcement::Warn | Enforcement::Audit => "can clear no",
        };
        let why = format!(
            "guardrail {} is invalid, and {outcome} {} until the platform team repairs it: {fault}",
            quoted(&self.name),
            R::JUDGES
        );
        Finding::refusal(Rule::InvalidGuardrail, FieldPath::of("spec"), why)
    }
}

impl<R> Guardrail<R> {
    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        self.selector.matches(labels)
    }

    /// The name of a namespace that it would select, given the right labels: one that its selector
    /// names and `is_wanted`, or else `example`.
    pub fn could_select(&self, example: &str, is_wanted: impl Fn(&str) -> bool) -> Option<String> {
        let expressions = self.selector.clone().into_iter();
        let by_name: Vec<_> = expressions.filter(|it| key_of(it) == NAME_LABEL).collect();
        let listed = by_name.iter().flat_map(|expression| match expression {
            Expression::In(_, names) => names.iter().cloned().collect(),
            Expression::Equal(_, name) => vec![name.clone()],
            _ => Vec::new(),
        });
        let mut names = listed
            .filter(|it| is_wanted(it))
            .chain([example.to_owned()]);
        names.find(|name| {
            let labels = NamespaceInfo::named(name).labels;
            by_name.iter().all(|it| it.matches(&labels))
        })
    }

    pub fn denies(&self) -> bool {
        self.enforcement == Enforcement::Deny
    }

    pub fn is_valid(&self) -> bool {
        self.fault().is_none()
    }

    /// Makes the finding this guardrail's, with the effect that its mode asks for.
    pub fn enforce(&self, finding: Finding) -> Finding {
        Finding {
            source: self.source(),
            ..finding.under(self.enforcement)
        }
    }

    /// A warning for an object whose Namespace is not among the files, if its labels could decide
    /// whether this guardrail selects it.
    pub fn unknown_namespace(&self, name: &str) -> Option<Finding> {
        let assumed = NamespaceInfo::named(name).labels;
        let expressions = self.selector.clone().into_iter();
        let (by_name, by_others): (Vec<_>, _) =
            expressions.partition(|it| key_of(it) == NAME_LABEL);
        if by_others.is_empty() || !by_name.iter().all(|it| it.matches(&assumed)) {
            return None;
        }
        let applied = if self.selects(&assumed) {
            "applied"
        } else {
            "not applied"
        };
        let why = format!(
            "the Namespace {name:?} is not among the inputs, so it is taken to have no labels and \
             guardrail {:?} is {applied}; add the Namespace to be sure",
            self.name
        );
        let path = FieldPath::of("metadata.namespace");
        Some(Finding {
            source: self.source(),
            ..Finding::warning(Rule::NamespaceUnknown, path, why)
        })
    }

    fn source(&self) -> RuleSource {
        RuleSource::Guardrail(self.name.as_str().into())
    }

    /// The first thing that makes the guardrail invalid.
    fn fault(&self) -> Option<&Finding> {
        self.problems.iter().find(|problem| problem.refuses())
    }
}
