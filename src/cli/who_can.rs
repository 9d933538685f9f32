//! `portreeve who-can`.

use std::{
    io::{self, Write},
    mem,
};

use anyhow::ensure;

use super::{
    Exit,
    check::IdentityArgs,
    explain::{write_fact, write_unseen},
    origin::{Origin, progress},
    output::{self, BOLD, Format, counted},
};
use crate::{
    access::{
        Access, live,
        who_can::{self, Answer, Reaching, Role},
    },
    model::printable,
};

/// How many of a role's workloads the text names. Each has its path above.
const MOST_HOLDERS: usize = 5;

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
    /// Where Portreeve is installed; an AwsConfig elsewhere in the files is ignored
    #[arg(long, value_name = "NAMESPACE", value_parser = super::manifests::namespace)]
    portreeve_namespace: Option<String>,
    #[command(flatten)]
    origin: Origin,
    #[command(flatten)]
    identity: IdentityArgs,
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
        args.portreeve_namespace.as_deref(),
        &identity,
        &progress,
        live::read_roles_and_workloads,
    )?;
    let access = Access::new(&inventory, identity);
    let answer = who_can::ask(&access, namespace, action, resource);
    drop(progress);

    match args.format {
        Format::Text => output::print_text(|out| write_text(out, &answer))?,
        Format::Json => output::print_json(&answer)?,
    }
    // The process ends here, and freeing a large graph piece by piece is slow.
    mem::forget(access);
    mem::forget(inventory);
    Ok(Exit::Clean)
}

fn write_text(out: &mut dyn Write, answer: &Answer) -> io::Result<()> {
    for it in &answer.workloads {
        write_path(out, &format!("{}/{}", it.who.namespace, it.who.name), it)?;
    }
    for it in &answer.subjects {
        write_path(
            out,
            &format!("{} {}", it.who.kind.to_lowercase(), it.who.name),
            it,
        )?;
    }
    if answer.workloads.len() + answer.subjects.len() > 0 {
        writeln!(out)?;
    }
    for role in &answer.roles {
        write_role(out, role)?;
    }
    writeln!(out, "{}", headline(answer))?;
    for hint in &answer.hints {
        writeln!(out, "{}", printable(hint))?;
    }
    write_unseen(out, &answer.unseen)
}

fn write_path<T>(out: &mut dyn Write, who: &str, reaching: &Reaching<T>) -> io::Result<()> {
    let (who, path) = (printable(who), reaching.path.to_string());
    let doubt = if reaching.conditional {
        " (conditional)"
    } else {
        ""
    };
    writeln!(out, "{BOLD}{who}{BOLD:#}{}{doubt}", printable(&path))
}

fn write_role(out: &mut dyn Write, role: &Role) -> io::Result<()> {
    let source = match (&role.iamrole, &role.arn) {
        (Some(iamrole), _) => format!("Iamrole {iamrole}"),
        (None, arn) => arn.clone().unwrap_or_default(),
    };
    writeln!(
        out,
        "{BOLD}{}{BOLD:#} ({})",
        printable(&role.name),
        printable(&source)
    )?;
    if let Some(caveat) = &role.caveat {
        write_fact(out, "caveat", caveat)?;
    }
    for statement in &role.statements {
        let allows = match &statement.example {
            Some(request) => format!("allows {request}"),
            None => "could not be ruled out".into(),
        };
        write_fact(out, "through", &format!("{}: {allows}", statement.path))?;
    }
    for workload in role.workloads.iter().take(MOST_HOLDERS) {
        let held = format!("{workload}, as {}", workload.service_account);
        write_fact(out, "held by", &held)?;
    }
    match role.workloads.len() {
        0 => write_fact(out, "held by", "no workload directly")?,
        1..=MOST_HOLDERS => {}
        all => write_fact(out, "", &format!("and {} more", all - MOST_HOLDERS))?,
    }
    writeln!(out)
}

/// It claims no more than was seen.
fn headline(answer: &Answer) -> String {
    let undecided = match answer.undecided {
        0 => String::new(),
        count => {
            let workloads = counted(count, "other workload");
            format!(" {workloads} can get credentials whose policy was not seen.")
        }
    };
    if answer.roles_seen == 0 {
        return format!("No role's policy was seen, so this cannot be answered.{undecided}");
    }
    let subjects = match answer.subjects.len() {
        0 => String::new(),
        1 => ", 1 user or group".into(),
        count => format!(", {count} users or groups"),
    };
    let workloads = counted(answer.workloads.len(), "workload");
    let roles = counted(answer.roles.len(), "role");
    format!("Of what was seen, {workloads}{subjects} and {roles} may.{undecided}")
}
