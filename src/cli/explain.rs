//! `portreeve explain`.

use std::{
    io::{self, Write},
    mem,
};

use super::{
    Exit,
    check::IdentityArgs,
    origin::{Origin, progress},
    output::{self, BOLD, DIM, colour, counted},
};
use crate::{
    access::{
        self, Access,
        explain::{AuditFinding, Explanation, Role, Workload, explain},
        live,
    },
    cluster::DEFAULT_NAMESPACE,
    inventory::cluster::Reader,
    model::{Severity, printable},
};

#[derive(clap::Args)]
pub struct Args {
    /// Only this namespace's workloads
    #[arg(value_parser = super::manifests::namespace)]
    namespace: Option<String>,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Where Portreeve is installed, to find its AuditConfig [default: portreeve-system]
    #[arg(long, value_name = "NAMESPACE", value_parser = super::manifests::namespace)]
    portreeve_namespace: Option<String>,
    #[command(flatten)]
    origin: Origin,
    #[command(flatten)]
    identity: IdentityArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Html,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let progress = progress()?;
    let own = args.portreeve_namespace.as_deref();
    let namespace = args.namespace.as_deref();
    let read = async |reader: &mut Reader<'_>| {
        live::read_roles_and_workloads(reader).await?;
        live::read_exceptions_and_settings(reader, own.unwrap_or(DEFAULT_NAMESPACE)).await
    };
    let identity = args.identity.into();
    let inventory = args
        .origin
        .inventory(namespace, own, &identity, &progress, read)?;

    progress.set_position(0);
    progress.set_message("workloads explained");
    let access = Access::new(&inventory, identity);
    let explanation = explain(&access, namespace, || progress.inc(1));
    drop(progress);

    match args.format {
        Format::Text => output::print_text(|out| write_text(out, &explanation))?,
        Format::Json => output::print_json(&explanation)?,
        Format::Html => {
            let source = super::page_source::of_this_run(namespace);
            output::print_text(|out| access::page::write(out, &access, &explanation, &source))?;
        }
    }
    // The process ends here, and freeing a large graph piece by piece is slow.
    mem::forget((explanation, access));
    mem::forget(inventory);
    Ok(Exit::Clean)
}

fn write_text(out: &mut dyn Write, explanation: &Explanation) -> io::Result<()> {
    write_fixes(out, explanation)?;
    for workload in &explanation.workloads {
        let (risk, colour) = (workload.risk, colour(workload.risk));
        let subject = workload.subject.to_string();
        writeln!(
            out,
            "{colour}{risk}{colour:#} {BOLD}{}{BOLD:#}",
            printable(&subject)
        )?;
        writeln!(out, "  {}", printable(&workload.reason))?;
        for (label, fact) in facts(workload) {
            write_fact(out, label, &fact)?;
        }
        writeln!(out)?;
    }
    let risks = explanation.workloads.iter().map(|workload| workload.risk);
    let total = counted(explanation.workloads.len(), "workload");
    writeln!(out, "{total}{}.", output::by_severity(risks))?;
    write_unseen(out, &explanation.unseen)
}

fn write_fixes(out: &mut dyn Write, explanation: &Explanation) -> io::Result<()> {
    if explanation.dangerous_paths == 0 {
        return Ok(());
    }
    writeln!(out, "{BOLD}Fix first{BOLD:#}")?;
    let all = counted(explanation.dangerous_paths, "dangerous path");
    if explanation.fix_first.is_empty() {
        writeln!(out, "No single change was found that cuts any of {all}.")?;
    }
    for (fix, number) in explanation.fix_first.iter().zip(1..) {
        writeln!(out, "{number}. {}", printable(&fix.advice))?;
        write_fact(out, "cuts", &format!("{} of {all}", fix.cuts))?;
        write_fact(out, "to", &fix.reaching)?;
        write_fact(out, "such as", &fix.example)?;
    }
    writeln!(out)
}

fn facts(workload: &Workload) -> Vec<(&'static str, String)> {
    let mut facts = vec![("account", workload.subject.service_account.clone())];
    if workload.path.is_indirect() {
        let subject = &workload.subject;
        facts.push((
            "path",
            format!("{}/{}{}", subject.namespace, subject.name, workload.path),
        ));
    }
    facts.extend(
        workload
            .host_access
            .iter()
            .map(|it| ("host", it.phrase.clone())),
    );
    for role in &workload.roles {
        facts.push(("role", describe(role)));
        facts.extend(role.capabilities.iter().map(|it| ("", format!("can {it}"))));
    }
    facts.extend(workload.notes.iter().map(|note| ("note", note.clone())));
    facts.extend(workload.exceptions.iter().map(|it| {
        let expiry = it
            .expires
            .map_or("never expires".into(), |time| format!("expires {time}"));
        let policies = it.policies.join(", ");
        (
            "exception",
            format!("{}/{} from {policies}; {expiry}", it.namespace, it.name),
        )
    }));
    // In this order, the findings of one line are neighbours.
    let line_of = |it: &AuditFinding| it.accepted.is_none().then_some(it.severity);
    for findings in workload.findings.chunk_by(|a, b| line_of(a) == line_of(b)) {
        let mut ids: Vec<_> = findings.iter().map(|finding| &*finding.id).collect();
        ids.sort_unstable();
        ids.dedup();
        let severity: Option<Severity> = findings.first().and_then(line_of);
        let grade = severity.map_or("accepted".into(), |severity| severity.to_string());
        facts.push(("audit", format!("{grade}: {}", ids.join(" "))));
    }
    facts
}

fn describe(role: &Role) -> String {
    let iamrole = role.iamrole.iter().map(|key| format!("Iamrole {key}"));
    let remarks: Vec<_> = iamrole.chain(role.caveat.clone()).collect();
    let mut text = role.name.clone();
    if !remarks.is_empty() {
        text += &format!(" ({})", remarks.join("; "));
    }
    if !role.services.is_empty() {
        text += &format!(": {}", role.services.join(", "));
    }
    text
}

pub(super) fn write_fact(out: &mut dyn Write, label: &str, fact: &str) -> io::Result<()> {
    writeln!(out, "  {DIM}{label:<10}{DIM:#} {}", printable(fact))
}

pub(super) fn write_unseen(out: &mut dyn Write, unseen: &[String]) -> io::Result<()> {
    writeln!(out, "\n{BOLD}Not seen{BOLD:#}")?;
    unseen
        .iter()
        .try_for_each(|line| writeln!(out, "  {}", printable(line)))
}
