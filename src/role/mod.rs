//! One model of an IAM role, the guardrails that judge it, and a reader for each source of roles.
//!
//! ```text
//! iamrole ──────────────────────────────────▶ Role ──▶ guardrail ──▶ findings
//! aws, terraform, objects ──▶ DeclaredRole ────┘
//! ```
//!
//! `Role` and `guardrail` know no source. Each part of a role carries the path at which it was
//! written, and findings point there.

pub mod aws;
pub mod declared;
pub mod document;
pub mod guardrail;
pub mod iamrole;
mod model;
mod numbers;
pub mod objects;
pub mod pods;
pub mod terraform;

pub use self::{
    declared::{DeclaredRole, ManagedPolicy},
    model::{Part, Role},
};
