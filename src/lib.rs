//! Portreeve is a program: see the README. `docs/architecture.md` maps these modules.

mod audit;
mod aws;
mod certs;
mod cli;
mod cluster;
mod exceptions;
mod explain;
mod finding;
mod iam;
mod input;
mod install;
mod policy;
mod server;
#[doc(hidden)]
pub mod unstable;

pub use cli::run;
