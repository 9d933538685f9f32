//! The command line: a file for each command.

mod allowed;
mod aws_args;
mod certs;
pub mod check;
mod completions;
mod credentials;
mod explain;
mod manifests;
mod narrow;
mod origin;
mod output;
mod page_source;
mod plan;
mod policy;
mod serve;
mod who_can;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Admits IAM roles and Kyverno exceptions by what they really permit.
#[derive(Parser)]
#[command(name = "portreeve", version)]
#[command(
    after_help = "Exit codes: 0 holds or clean, 1 refused or findings, 2 bad input or usage."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the webhooks and controllers
    Serve(Box<serve::Args>),
    /// Print a whole install, for `kubectl apply --server-side -f -`
    Manifests(manifests::Args),
    /// Judge files as the server would, with no cluster
    Check(check::Args),
    /// Show what the IAM roles of a namespace may do
    Allowed(allowed::Args),
    /// Print each refused Iamrole with its policy cut down to what passes
    Narrow(narrow::Args),
    /// Compare two IAM policies by what they permit
    Policy(policy::Args),
    /// Show what a sync would do to each IAM role, and write nothing
    Plan(plan::Args),
    /// Print the IAM policy, or OpenShift's CredentialsRequest, that Portreeve needs
    Credentials(credentials::Args),
    /// Show each workload with its IAM role, exceptions and findings, worst first
    Explain(explain::Args),
    /// List the roles and workloads that may do something in AWS
    WhoCan(who_can::Args),
    /// Make or renew the webhook certificates, inject the CA bundle, and exit
    Certs(certs::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

/// How a command that could do its work ends. One that could not returns an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Clean,
    Refused,
}

/// Runs the `portreeve` command with this process's arguments.
pub fn run() -> ExitCode {
    // Before anything can start a TLS client. It fails only if a provider is already in place.
    rustls::crypto::aws_lc_rs::default_provider()
        .install_default()
        .ok();
    let outcome = match Cli::parse().command {
        Command::Serve(args) => serve::run(*args),
        Command::Manifests(args) => manifests::run(args),
        Command::Check(args) => check::run(args),
        Command::Allowed(args) => allowed::run(args),
        Command::Narrow(args) => narrow::run(args),
        Command::Policy(args) => policy::run(args),
        Command::Plan(args) => plan::run(args),
        Command::Credentials(args) => credentials::run(args),
        Command::Explain(args) => explain::run(args),
        Command::WhoCan(args) => who_can::run(args),
        Command::Certs(args) => certs::run(args),
        Command::Completions(args) => completions::run(args),
    };
    match outcome {
        Ok(Exit::Clean) => ExitCode::SUCCESS,
        Ok(Exit::Refused) => ExitCode::from(1),
        Err(error) => {
            anstream::eprintln!("portreeve: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Runtime::new()?.block_on(work)
}
