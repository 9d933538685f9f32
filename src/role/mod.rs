//! One model of an IAM role, the guardrails that judge it, and a reader for each source of roles.
//!
//! ```text
//! iamrole, aws ──read──▶ Role ──effective policy, trust, tags──▶ guardrail ──▶ findings
//! ```
//!
//! `Role` and `guardrail` know no source. Each part of a role carries the path at which it was
//! written, and findings point there.

pub mod aws;
pub mod document;
pub mod guardrail;
pub mod iamrole;
mod model;
mod numbers;

pub use self::model::{Part, Role};
