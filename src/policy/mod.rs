//! What IAM policies permit. Nothing here uses Kubernetes, AWS or a clock.
//!
//! - `parse` reads a document into statements, each a list of constraints on a request.
//! - `compare` turns a question into searches for a counterexample. `fast_path` avoids most of
//!   them.
//! - `search` fixes one part of the request at a time, trying one value from each of its `classes`.
//!   `strings` and `walk` find the classes of strings.
//! - `variables` confirms what the search finds, and `example` makes it realistic.
//! - `effective` joins a role's identity policies with its boundary, session policy and SCPs.
//!   `limit` rewrites those as Denies.
//! - `evaluate` decides one call by a known caller. `grants` names the statements that allow it, and
//!   `permissions` lists all that they allow.
//! - `template` fills in a guardrail's policy, and `fields` keeps its ARNs' wildcards in their
//!   fields.
//! - `breach` asks a guardrail's questions, after `widen` has read the role as widely as AWS might.
//! - `escalation` finds known ways for a role to gain more permissions.
//! - `lint` finds what IAM would refuse, and `no_effect` what it would accept but never match.

mod ambiguity;
mod arn_pattern;
mod bits;
mod breach;
mod catalogue;
mod classes;
mod compare;
mod effective;
mod escalation;
mod evaluate;
mod example;
mod fast_path;
mod fields;
mod formats;
pub mod fuzz;
mod glob;
mod grants;
mod index;
mod keys;
mod limit;
mod lint;
mod no_effect;
mod operator;
mod parse;
mod pattern;
mod permissions;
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
mod widen;

pub use breach::Breach;
pub use compare::{Answer, Question};
pub use effective::EffectivePolicy;
pub use escalation::{AllowedAction, EscalationActions, EscalationPath, Steps, escalations};
pub use evaluate::{Call, Context, KeyValue, NothingKnown, Truth};
pub use grants::{Grant, Wanted};
pub use lint::lint;
pub use no_effect::principal_pattern_problem;
pub use parse::MOST_PROBLEMS;
pub use pattern::{Dialect, Form, Pattern};
pub use permissions::Permission;
pub use principal::{ASSUME, Principal, PrincipalKind, Provider, TAG_SESSION, whole_account};
pub use request::Request;
pub use size::{MOST_TRUST_CHARACTERS, USUAL_TRUST_CHARACTERS, size};
pub use statement::{Constraint, Kind, Policy, Statement};
pub use template::{Template, TemplateValues};
