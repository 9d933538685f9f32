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
mod limits;
mod policy;
mod server;
mod unparsed;
#[doc(hidden)]
pub mod unstable;

pub use cli::run;
