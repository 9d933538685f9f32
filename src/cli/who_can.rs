//! `portreeve who-can`.

use std::io::{self, Write};

use anyhow::ensure;

use super::{
    Exit,
    check::IdentityArgs,
    explain::{write_fact, write_unseen},
    origin::{Origin, progress},
    output::{self, BOLD, counted},
};
use crate::{
    access::{
        live,
        who_can::{self, Holders},
    },
    model::printable,
};

#[derive(clap::Args)]
pub struct Args {
    /// An AWS action, such as s3:GetObject; * and ? are wildcards
    action: String,
    /// An ARN, which may have wildcards [default: any resource]
    resource: Option<String>,
    /// Only this namespace's roles and workloads
    #[arg(long, short, value_parser = super::manifests::namespace)]
    namespace: Option<String>,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    #[command(flatten)]
    origin: Origin,
    #[command(flatten)]
    identity: IdentityArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let (action, resource) = (&args.action, args.resource.as_deref());
    // A misspelt question would be answered with a reassuring "nobody".
    for problem in who_can::problems(action, resource) {
        ensure!(!problem.refuses(), "{}", printable(&problem.message));
        anstream::eprintln!("portreeve: warning: {}", printable(&problem.message));
    }

    let progress = progress()?;
    let namespace = args.namespace.as_deref();
    let identity = args.identity.into();
    let inventory = args.origin.inventory(
        namespace,
        None,
        &identity,
        &progress,
        live::read_roles_and_workloads,
    )?;
    let holders = who_can::ask(&inventory, namespace, identity, action, resource);
    drop(progress);

    match args.format {
        Format::Text => output::print_text(|out| write_text(out, &holders))?,
        Format::Json => output::print_json(&holders)?,
    }
    Ok(Exit::Clean)
}

fn write_text(out: &mut dyn Write, holders: &Holders) -> io::Result<()> {
    for role in &holders.roles {
        let (name, iamrole) = (printable(&role.name), printable(&role.iamrole));
        writeln!(out, "{BOLD}{name}{BOLD:#} (Iamrole {iamrole})")?;
        for statement in &role.statements {
            let allows = match &statement.example {
                Some(request) => format!("allows {request}"),
                None => "could not be ruled out".into(),
            };
            write_fact(out, "through", &format!("{}: {allows}", statement.path))?;
        }
        for workload in &role.workloads {
            let held = format!("{workload}, as {}", workload.service_account);
            write_fact(out, "held by", &held)?;
        }
        if role.workloads.is_empty() {
            write_fact(out, "held by", "no workload that was seen")?;
        }
        writeln!(out)?;
    }
    writeln!(out, "{} may.", counted(holders.roles.len(), "role"))?;
    write_unseen(out, &holders.unseen)
}
