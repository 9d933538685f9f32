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
//!   fields. `namespace_values` has the templates for labels and annotations.
//! - `breach` asks a guardrail's questions, after `widen` has read the role as widely as AWS might.
//! - `ceiling` adds exemptions' grants to a ceiling, and sets aside what is `impossible`.
//! - `narrow` cuts a policy down to what passes, and `write` gives the result as JSON.
//! - `escalation` finds known ways for a role to gain more permissions.
//! - `lint` finds what IAM would refuse, and `no_effect` what it would accept but never match.

mod ambiguity;
mod arn_pattern;
mod bits;
mod breach;
mod catalogue;
mod ceiling;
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
mod impossible;
mod index;
mod keys;
mod limit;
mod lint;
mod namespace_values;
mod narrow;
mod no_effect;
mod operator;
mod parse;
mod pattern;
mod permissions;
mod place;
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
pub mod tests;
mod variables;
mod walk;
mod widen;
mod write;

pub use breach::Breach;
pub use ceiling::Ceiling;
pub use compare::{Answer, Question};
pub use effective::EffectivePolicy;
pub use escalation::{
    AllowedAction, EscalationActions, EscalationPath, EscalationScope, Steps, escalations,
};
pub use evaluate::{Call, Context, KeyValue, NothingKnown, Truth};
pub use grants::{Grant, Wanted};
pub use lint::lint;
pub use namespace_values::{NoValue, namespace_templates, namespace_values};
pub use narrow::{Bounds, Narrowed};
pub use no_effect::principal_pattern_problem;
pub use parse::MOST_PROBLEMS;
pub use pattern::{Dialect, Form, Pattern};
pub use permissions::Permission;
pub use place::Place;
pub use principal::{
    ASSUME, POD_IDENTITY_SERVICE, POD_IDENTITY_TAGS, Principal, PrincipalKind, Provider,
    TAG_SESSION, whole_account,
};
pub use request::Request;
pub use size::{MOST_INLINE_CHARACTERS, MOST_TRUST_CHARACTERS, USUAL_TRUST_CHARACTERS, size};
pub use statement::{Constraint, Kind, Policy, Statement};
pub use template::{Template, TemplateValues};
pub use write::condition_block;
