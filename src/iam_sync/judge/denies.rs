//! The inline policy that holds a role's attached Denies.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::Applying;
use crate::{
    model::{FieldPath, Finding, Rule},
    policy::{self, Kind, MOST_INLINE_CHARACTERS, Policy, Statement},
    role::{
        document::{VERSION, normal_form},
        iamrole::parsed::ParsedIamrole,
    },
};

/// The attached Denies as IAM is to hold them.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct AttachedDenies {
    pub statements: Vec<Value>,
    /// Why some are left out. Nothing more may be granted then.
    pub incomplete: Option<String>,
}

/// One document, in which each statement appears once.
pub fn denies_document<'a>(statements: impl IntoIterator<Item = &'a Value>) -> Value {
    let mut seen = HashSet::new();
    let statements = statements
        .into_iter()
        .filter(|it| seen.insert(normal_form(it)));
    json!({"Version": VERSION, "Statement": Vec::from_iter(statements)})
}

impl AttachedDenies {
    pub fn new(applying: &Applying) -> Self {
        let mut denies = Self::default();
        for wanted in applying.wanted_denies() {
            let why = match wanted.as_ref().map(|it| (it, it.unfilled())) {
                Ok((statement, None)) => {
                    denies.statements.push(statement.to_json());
                    continue;
                }
                Ok((_, Some(template))) => format!("the value of {template} is not known"),
                Err(missing) => missing.to_string(),
            };
            denies.incomplete = Some(format!("an attached Deny cannot be written, as {why}"));
        }
        denies
    }
}

/// Why IAM would not store the Denies beside the role's own policy.
pub fn judge(role: &ParsedIamrole, applying: &Applying) -> Option<Finding> {
    let wanted: Vec<_> = applying.wanted_denies().flatten().collect();
    let spec = role.spec.as_ref().ok().filter(|_| !wanted.is_empty())?;
    let written: Vec<_> = wanted.iter().map(Statement::to_json).collect();
    let (document, at) = (denies_document(&written), FieldPath::default());
    let (own, attached) = (policy::size(&spec.policy.value()), policy::size(&document));
    if own <= MOST_INLINE_CHARACTERS && own + attached > MOST_INLINE_CHARACTERS {
        let message = format!(
            "has {own} characters without white space and the guardrails' attachedDenies have \
             {attached}, and IAM allows {MOST_INLINE_CHARACTERS} for both; merge statements, use \
             wildcards or split the role"
        );
        return Some(Finding::refusal(
            Rule::IamSize,
            FieldPath::of("spec.PolicyDocument"),
            message,
        ));
    }
    // A guardrail's own text was checked when it was read, but not with this Namespace's values.
    if applying
        .guardrails
        .iter()
        .all(|it| it.rules.namespace_templates.is_empty())
    {
        return None;
    }
    let problems = match Policy::parse(&document, Kind::Identity, &at) {
        Ok(parsed) => policy::lint(&document, &parsed, &at),
        Err(problems) => problems,
    };
    let problem = problems.into_iter().find(Finding::refuses)?;
    let message = format!(
        "with this Namespace's labels and annotations, IAM would refuse the guardrails' \
         attachedDenies ({problem}); ask the platform team to correct them"
    );
    Some(Finding::refusal(
        Rule::IamNamespaceValue,
        FieldPath::of("metadata.namespace"),
        message,
    ))
}
