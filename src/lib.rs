//! Portreeve is a program: see the README. `docs/architecture.md` maps these modules.

mod access;
mod audit;
mod aws;
mod certs;
mod cli;
mod cluster;
mod exceptions;
mod guardrail;
mod iam_sync;
mod install;
mod inventory;
mod kinds;
mod model;
mod policy;
mod role;
mod server;
#[doc(hidden)]
pub mod unstable;

pub use cli::run;
