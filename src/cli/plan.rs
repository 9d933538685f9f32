//! `portreeve plan`.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    num::NonZeroU32,
};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, bail};
use indicatif::ProgressBar;

use super::{
    Exit,
    output::{self, BOLD, DIM, Format, counted},
};
use crate::{
    cluster,
    iam_sync::{
        self,
        preview::{Action, Forecast, Harm, Hazard, Orphan, Preview, Snapshot, Target},
    },
    model::printable,
};

const RED: Style = AnsiColor::Red.on_default();
const GREEN: Style = AnsiColor::Green.on_default();

#[derive(clap::Args)]
pub struct Args {
    /// Portreeve's namespace, which holds AwsConfig [default: portreeve-system]
    #[arg(long, env = "PORTREEVE_NAMESPACE")]
    namespace: Option<String>,
    /// This cluster's name, as the server has it or will have it
    #[arg(long, env = "PORTREEVE_CLUSTER_NAME", value_parser = iam_sync::cluster_name)]
    cluster_name: Option<String>,
    /// Obey iam-manager's ConfigMap
    #[arg(long, env = "PORTREEVE_IAM_MANAGER_CONFIG")]
    iam_manager_config: bool,
    /// The most IAM calls to make in a second
    #[arg(long, env = "PORTREEVE_IAM_RATE", default_value = "10")]
    iam_rate: NonZeroU32,
    #[arg(long, default_value = "text")]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let target = Target {
        namespace: cluster::own_namespace(args.namespace.as_deref()),
        cluster_name: args.cluster_name,
        iam_manager_config: args.iam_manager_config,
        iam_rate: args.iam_rate,
    };
    let preview = super::block_on(async {
        let client = cluster::connect()
            .await
            .context("cannot find the cluster")?;
        let snapshot = Snapshot::take(&client, target).await?;
        let bar = ProgressBar::new(snapshot.iamroles().count() as u64);
        let preview = snapshot.preview(|| bar.inc(1)).await;
        bar.finish_and_clear();
        Ok(preview)
    })?;
    match args.format {
        Format::Text => {
            output::print_text(|out| write_text(out, &preview, args.iam_manager_config))?
        }
        Format::Json => output::print_json(&preview)?,
    }
    let count = |action| {
        preview
            .roles
            .iter()
            .filter(|role| role.action == action)
            .count()
    };
    match (
        count(Action::Unknown),
        count(Action::Refuse) + count(Action::Foreign),
    ) {
        (0, _) if preview.orphans.is_none() => {
            bail!("the plan is incomplete: the account's roles could not be listed")
        }
        (0, 0) => Ok(Exit::Clean),
        (0, _) => Ok(Exit::Refused),
        (unread, _) => bail!(
            "the plan is incomplete: IAM could not be read for {}",
            counted(unread, "role")
        ),
    }
}

fn write_text(out: &mut dyn Write, preview: &Preview, has_iam_manager: bool) -> io::Result<()> {
    let mut counts = BTreeMap::<_, usize>::new();
    for role in &preview.roles {
        *counts.entry(role.action).or_default() += 1;
        write_role(out, role)?;
    }
    for Orphan {
        role_name, reason, ..
    } in preview.orphans.iter().flatten()
    {
        let (name, reason) = (printable(role_name), printable(reason));
        writeln!(
            out,
            "{BOLD}orphan {BOLD:#} {name}\n  {reason}; the role is left as it is"
        )?;
    }
    let rollback = if has_iam_manager {
        preview.rollback.as_slice()
    } else {
        &[]
    };
    if !rollback.is_empty() {
        writeln!(out, "\n{BOLD}If you went back to iam-manager:{BOLD:#}")?;
    }
    for Hazard {
        effect,
        object,
        path,
        message,
    } in rollback
    {
        let style = if *effect == Harm::Changes { DIM } else { RED };
        let problem = format!("{object}: {path}: {message}");
        writeln!(
            out,
            "{style}{:<10}{style:#} {}",
            effect.name(),
            printable(&problem)
        )?;
    }
    writeln!(out)?;
    for note in &preview.notes {
        writeln!(out, "Note: {}.", printable(note))?;
    }
    let (
        all,
        Preview {
            account, region, ..
        },
    ) = (counted(preview.roles.len(), "Iamrole"), preview);
    write!(out, "{all} in account {account} ({region})")?;
    for (position, (action, count)) in counts.into_iter().enumerate() {
        write!(
            out,
            "{} {count} {}",
            if position == 0 { ":" } else { "," },
            action.name()
        )?;
    }
    writeln!(out, ". Nothing was written.")
}

fn write_role(out: &mut dyn Write, role: &Forecast) -> io::Result<()> {
    let style = match role.action {
        Action::Nothing => DIM,
        Action::Create | Action::Adopt | Action::Change => BOLD,
        Action::Delete | Action::Refuse | Action::Foreign | Action::Unknown => RED.bold(),
    };
    write!(
        out,
        "{style}{:<7}{style:#} {}/{}",
        role.action.name(),
        role.namespace,
        role.name
    )?;
    match &role.role_name {
        Some(name) => writeln!(out, " {DIM}(role {}){DIM:#}", printable(name))?,
        None => writeln!(out)?,
    }
    if let Some(reason) = &role.reason {
        writeln!(out, "  {}", printable(reason))?;
    }
    for change in &role.changes {
        writeln!(out, "  {}", change.call)?;
        for (style, sign, lines) in [(RED, '-', &change.removed), (GREEN, '+', &change.added)] {
            for line in lines {
                writeln!(out, "    {style}{sign} {}{style:#}", printable(line))?;
            }
        }
    }
    for name in &role.service_accounts {
        writeln!(
            out,
            "  points the ServiceAccount {} at the role",
            printable(name)
        )?;
    }
    for name in &role.released_service_accounts {
        writeln!(out, "  releases the ServiceAccount {}", printable(name))?;
    }
    for policy in &role.added_grants {
        writeln!(
            out,
            "  keeps {}, which was added outside Portreeve",
            printable(policy)
        )?;
    }
    Ok(())
}
