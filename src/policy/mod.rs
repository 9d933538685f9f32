//! What IAM policies permit. Pure: no Kubernetes, no AWS, no clock.
//!
//! `parse` reads a document into statements of tests. `compare` turns a question into searches
//! for one request, and `search` looks for it a part at a time, over `classes` of values that
//! `walk` finds for strings. `variables` confirms what is found, and `example` makes it lifelike.
//! Guardrails come in through `template`, whose ARNs keep to their `fields`, and `breach`, which
//! reads a role `cautious`ly. `lint` finds what IAM would refuse, and `no_effect` what it would
//! store to no purpose.

mod arn_pattern;
mod bits;
mod breach;
mod catalogue;
mod cautious;
mod classes;
mod compare;
mod effective;
mod escalation;
mod example;
mod fields;
mod formats;
mod glob;
mod index;
mod keys;
mod limit;
mod lint;
mod no_effect;
mod operator;
mod parse;
mod pattern;
mod plain;
mod principal;
mod request;
mod sample;
mod scalar;
mod search;
mod segments;
mod size;
mod statement;
mod strings;
mod template;
#[cfg(test)]
mod tests;
mod variables;
mod walk;

pub use breach::{Breach, grants};
pub use compare::{Answer, Question};
pub use effective::EffectivePolicy;
pub use escalation::{AllowedAction, EscalationActions, EscalationPath, Steps, escalations};
pub use lint::lint;
pub use no_effect::principal_pattern_problem;
pub use parse::MOST_PROBLEMS;
pub use pattern::{Dialect, Form, Pattern};
pub use principal::{
    ASSUME, Principal, PrincipalKind, Provider, TAG_SESSION, arn_fields, whole_account,
};
pub use request::Request;
pub use size::{MOST_TRUST_CHARACTERS, USUAL_TRUST_CHARACTERS, size};
pub use statement::{Kind, Policy, Statement, Test};
pub use template::{Template, TemplateValues};
