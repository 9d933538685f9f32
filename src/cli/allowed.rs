//! `portreeve allowed`.

use std::{
    borrow::Cow,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, anyhow, bail};
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use serde_json::Value;

use super::{
    Exit,
    check::{IdentityArgs, MemoryArgs, all_were_read, warn_of_unusable},
    output::{self, BOLD, DIM, Format},
};
use crate::{
    aws::AwsConfig,
    cluster::{self, DEFAULT_NAMESPACE, Source},
    iam_sync::{Allowed, InventoryJudge},
    inventory::{
        Inventory,
        cluster::{Reader, whole},
        files,
    },
    kinds::Purpose,
    model::{CONFIG_NAME, ClusterIdentity, at, printable, text_at},
    role::{
        document::{one_or_many, statements},
        guardrail::{
            self, AllowedByExemption, AllowedByGuardrail, AllowedTrust, IamExemption, IamGuardrail,
        },
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// By default the kubeconfig's, or the one Namespace among the files
    #[arg(value_parser = super::manifests::namespace)]
    namespace: Option<String>,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Read this file or folder, or - for standard input, and no cluster; may be repeated
    #[arg(long = "file", short, value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Where Portreeve is installed, to find its AwsConfig [default: portreeve-system]
    #[arg(long, value_name = "NAMESPACE", value_parser = super::manifests::namespace)]
    portreeve_namespace: Option<String>,
    #[command(flatten)]
    memory: MemoryArgs,
    #[command(flatten)]
    identity: IdentityArgs,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let (inventory, namespace) = if args.files.is_empty() {
        super::block_on(read_cluster(&args))?
    } else {
        read_files(&args)?
    };
    // The server publishes what it knows, as a team cannot read its settings.
    let published = |name: &str| {
        let mut guardrails = inventory.of_kind(guardrail::KIND);
        guardrails.find_map(|it| {
            Some(
                at(it, "status.templateValues")
                    .get(name)?
                    .as_str()?
                    .to_owned(),
            )
        })
    };
    let given = ClusterIdentity::from(args.identity);
    let identity = ClusterIdentity {
        cluster: given.cluster.or_else(|| published("cluster")),
        account: given.account.or_else(|| published("account")),
        region: given.region.or_else(|| published("region")),
        ..given
    };
    let mut allowed = InventoryJudge::new(&inventory, identity).allowed(&namespace);
    if !inventory.unseen.is_empty() {
        allowed.own_roles = None;
        let note = "AwsConfig could not be read, so the names of the own roles are not known";
        allowed.notes.push(note.into());
    }
    match args.format {
        Format::Text => output::print_text(|out| write_text(out, &allowed))?,
        Format::Json => output::print_json(&allowed)?,
    }
    Ok(Exit::Clean)
}

/// Only `AwsConfig` may be left unseen.
async fn read_cluster(args: &Args) -> anyhow::Result<(Inventory<'static>, String)> {
    let advice = "cannot read the cluster; set KUBECONFIG, or give files with --file";
    // kube's errors already spell out their causes.
    let unreachable = |error: kube::Error| anyhow!("{advice}: {error}");
    let client = cluster::connect().await.map_err(unreachable)?;
    let name = args
        .namespace
        .as_deref()
        .unwrap_or(client.default_namespace())
        .to_owned();
    let mut reader = Reader::new(client.clone(), None, &Purpose::Verdicts, &|| ());
    for source in [
        Source::for_kind::<IamGuardrail>(),
        Source::for_kind::<IamExemption>(),
    ] {
        reader.list(source, &mut whole).await.map_err(unreachable)?;
    }
    if let Some(unseen) = reader.inventory.unseen.first() {
        bail!(
            "cannot read {unseen} The chart's value teamAccess lets teams read guardrails and exemptions."
        );
    }
    // A team may get its own Namespace, and not list them.
    let namespace = Api::<Namespace>::all(client)
        .get_opt(&name)
        .await
        .map_err(unreachable)?;
    let namespace = namespace.with_context(|| format!("there is no namespace {name:?}"))?;
    reader
        .inventory
        .add(Cow::Owned(serde_json::to_value(namespace)?));
    let own = args
        .portreeve_namespace
        .as_deref()
        .unwrap_or(DEFAULT_NAMESPACE);
    let config = Source::for_kind::<AwsConfig>()
        .in_namespace(own)
        .named(CONFIG_NAME);
    reader.list(config, &mut whole).await.map_err(unreachable)?;
    Ok((reader.inventory, name))
}

fn read_files(args: &Args) -> anyhow::Result<(Inventory<'static>, String)> {
    let options = files::Options {
        namespace: args.namespace.as_deref(),
        portreeve_namespace: args.portreeve_namespace.as_deref(),
        kinds: &Purpose::Verdicts,
        limit: &args.memory.limit(),
    };
    let loaded = files::load(&args.files, &options);
    warn_of_unusable(&loaded);
    all_were_read(&loaded.inputs.errors)?;
    let inventory = loaded.into_inventory();
    let given: Vec<_> = inventory.namespaces().keys().cloned().collect();
    let name = match (&args.namespace, given.as_slice()) {
        (Some(name), _) | (None, [name]) => name.clone(),
        (None, []) => "default".into(),
        (None, _) => {
            bail!("the files have several Namespaces; name one, as in `portreeve allowed shop`")
        }
    };
    Ok((inventory, name))
}

fn write_text(out: &mut dyn Write, allowed: &Allowed) -> io::Result<()> {
    let namespace = &allowed.namespace;
    if allowed.open {
        writeln!(
            out,
            "A role in the namespace {namespace} must keep every guardrail below."
        )?;
    } else {
        writeln!(
            out,
            "No guardrail opens the namespace {namespace} to IAM roles."
        )?;
    }
    for guardrail in &allowed.guardrails {
        write_guardrail(out, guardrail)?;
    }
    for exemption in &allowed.exemptions {
        write_exemption(out, exemption)?;
    }
    if allowed.own_roles.is_some() || !allowed.notes.is_empty() {
        writeln!(out)?;
    }
    if let Some(own) = allowed.own_roles.as_ref().filter(|_| allowed.open) {
        writeln!(
            out,
            "Passing or assuming {} is no escalation.",
            printable(own)
        )?;
    }
    for note in &allowed.notes {
        writeln!(out, "Note: {}.", printable(note))?;
    }
    Ok(())
}

fn write_guardrail(out: &mut dyn Write, guardrail: &AllowedByGuardrail) -> io::Result<()> {
    let (name, enforcement) = (printable(&guardrail.name), guardrail.enforcement);
    writeln!(
        out,
        "\n{BOLD}Guardrail {name}{BOLD:#} {DIM}({enforcement:?}){DIM:#}"
    )?;
    for problem in &guardrail.problems {
        line(out, "problem", problem)?;
    }
    for statement in guardrail.ceiling.iter().flat_map(statements) {
        write_statement(out, statement, "may not")?;
    }
    for rule in &guardrail.forbidden {
        line(out, "forbidden", &rule.actions.join(", "))?;
        line(
            out,
            "  on",
            &rule.resources.as_deref().unwrap_or_default().join(", "),
        )?;
        line(out, "  as", rule.reason.as_deref().unwrap_or_default())?;
    }
    for statement in &guardrail.attached_denies {
        write_statement(out, statement, "is denied")?;
    }
    if let Some(trust) = &guardrail.trust {
        line(out, "trust", "the namespace's ServiceAccounts")?;
        write_trust(out, trust)?;
    }
    if let Some(keys) = &guardrail.tag_keys {
        line(
            out,
            "tags",
            &if keys.is_empty() {
                "none".into()
            } else {
                keys.join(", ")
            },
        )?;
    }
    line(out, "vouches", &guardrail.managed_policies.join(", "))?;
    line(
        out,
        "boundary",
        guardrail
            .permissions_boundary
            .as_deref()
            .unwrap_or_default(),
    )?;
    line(
        out,
        "names",
        &guardrail
            .role_names
            .as_deref()
            .unwrap_or_default()
            .join(", "),
    )?;
    if !guardrail.allow_escalation {
        line(out, "escalation", "no known path")?;
    }
    if !guardrail.allow_retain_and_pause {
        line(out, "lifecycle", "no role may be retained or paused")?;
    }
    line(
        out,
        "roles",
        &guardrail
            .max_roles
            .map(|most| format!("at most {most}"))
            .unwrap_or_default(),
    )
}

fn write_exemption(out: &mut dyn Write, exemption: &AllowedByExemption) -> io::Result<()> {
    let (name, guardrails) = (printable(&exemption.name), exemption.guardrails.join(", "));
    let guardrails = printable(&guardrails);
    writeln!(
        out,
        "\n{BOLD}Exemption {name}{BOLD:#} {DIM}(adds to {guardrails}){DIM:#}"
    )?;
    line(out, "roles", &exemption.roles.join(", "))?;
    line(out, "reason", &exemption.reason)?;
    line(
        out,
        "expires",
        &exemption
            .expires
            .map(|at| at.to_string())
            .unwrap_or_default(),
    )?;
    for statement in exemption.grants.iter().flat_map(statements) {
        write_statement(out, statement, "but not")?;
    }
    line(out, "escalation", &exemption.escalation_paths.join(", "))?;
    line(out, "vouches", &exemption.managed_policies.join(", "))?;
    write_trust(out, &exemption.trust)
}

fn write_statement(out: &mut dyn Write, statement: &Value, denied: &str) -> io::Result<()> {
    let list = |name: &str| {
        let (but, entries) = match statement.get(name) {
            Some(entries) => ("", entries),
            None => ("anything but ", at(statement, &format!("Not{name}"))),
        };
        let entries: Vec<_> = one_or_many(entries)
            .iter()
            .filter_map(Value::as_str)
            .collect();
        format!("{but}{}", entries.join(", "))
    };
    let label = if text_at(statement, "Effect") == "Allow" {
        "may"
    } else {
        denied
    };
    line(out, label, &list("Action"))?;
    line(out, "  on", &list("Resource"))?;
    line(
        out,
        "  when",
        &statement
            .get("Condition")
            .map(Value::to_string)
            .unwrap_or_default(),
    )
}

fn write_trust(out: &mut dyn Write, trust: &AllowedTrust) -> io::Result<()> {
    line(out, "trust", &trust.principals.join(", "))?;
    line(out, "trust", &trust.services.join(", "))?;
    for entry in &trust.federated {
        line(
            out,
            "trust",
            &format!("{} of {}", entry.subjects.join(", "), entry.provider),
        )?;
    }
    Ok(())
}

/// Writes nothing for an empty text.
fn line(out: &mut dyn Write, label: &str, text: &str) -> io::Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    writeln!(out, "  {DIM}{label:<11}{DIM:#}{}", printable(text))
}
