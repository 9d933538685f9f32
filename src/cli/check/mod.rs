//! `portreeve check`: the server's verdicts, on files.

mod json;
mod sarif;
mod text;

use std::{cmp::Reverse, path::PathBuf, sync::OnceLock};

use anyhow::{anyhow, bail};
use clap::ValueEnum;
use jiff::Timestamp;
use rayon::{iter::Either, prelude::*};
use serde::Serialize;

use self::json::{NotJudged, Report};
use super::{Exit, output};
use crate::{
    iam_sync,
    inventory::{
        Inventory,
        files::{self, Document, Loaded, MemoryLimit},
    },
    kinds,
    kinds::{InventoryJudges, Purpose},
    model::{ClusterIdentity, FieldPath, Finding, Rule, Severity, Step, text_at},
};

const STOPPED: &str = "judging stopped at the limit on memory";
const MOST_ERRORS_SHOWN: usize = 20;
/// A finding's share of its list, and the allocator's headers.
const BYTES_PER_FINDING: usize = 2 * size_of::<Located>() + 64;

#[derive(clap::Args)]
pub struct Args {
    /// Files, folders, or - for standard input. Guardrails, settings, Namespaces and Kyverno
    /// policies among them are the context for the rest
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Exit with 1 on a finding of this severity or worse; a refusal always does
    #[arg(long, value_name = "SEVERITY", default_value = "LOW", value_parser = severity)]
    fail_on: Severity,
    /// The namespace of objects that name none
    #[arg(long, short, value_parser = super::manifests::namespace)]
    namespace: Option<String>,
    /// Where Portreeve is installed; an AuditConfig or AwsConfig elsewhere is ignored
    #[arg(long, value_name = "NAMESPACE", value_parser = super::manifests::namespace)]
    portreeve_namespace: Option<String>,
    #[command(flatten)]
    memory: MemoryArgs,
    #[command(flatten)]
    identity: IdentityArgs,
}

#[derive(clap::Args)]
pub(super) struct MemoryArgs {
    /// The most memory that the files' objects may take, in MiB
    #[arg(long, value_name = "MIB", default_value_t = files::DEFAULT_MEMORY_MIB)]
    input_memory: u32,
}

impl MemoryArgs {
    pub(super) fn limit(&self) -> MemoryLimit {
        MemoryLimit::new(self.input_memory)
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Sarif,
}

fn severity(text: &str) -> anyhow::Result<Severity> {
    serde_json::from_value(text.to_uppercase().into())
        .map_err(|_| anyhow!("a severity is LOW, MEDIUM, HIGH or CRITICAL"))
}

/// What the server learns from its flags, the cluster and AWS.
#[derive(clap::Args)]
#[command(next_help_heading = "Where the roles will live")]
pub(super) struct IdentityArgs {
    /// The cluster's name, for role names and {{cluster}}
    #[arg(long, value_name = "NAME", value_parser = iam_sync::cluster_name)]
    cluster_name: Option<String>,
    /// The AWS account, for {{account}}
    #[arg(long, value_name = "ID")]
    account: Option<String>,
    /// The AWS region, for {{region}}
    #[arg(long)]
    region: Option<String>,
    /// The issuer of the cluster's service account tokens
    #[arg(long, value_name = "URL")]
    oidc_issuer: Option<String>,
}

impl From<IdentityArgs> for ClusterIdentity {
    fn from(args: IdentityArgs) -> Self {
        Self {
            cluster: args.cluster_name,
            account: args.account,
            region: args.region,
            oidc_issuer: args.oidc_issuer,
        }
    }
}

/// One judged object, as `--format json` shows it.
#[derive(Serialize)]
struct Verdict<'a> {
    file: &'a str,
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
    allowed: bool,
    findings: Vec<Located>,
    /// How many audit findings were accepted, and so left out.
    #[serde(skip)]
    accepted: usize,
}

struct Located {
    finding: Finding,
    line: usize,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let limit = args.memory.limit();
    let options = files::Options {
        namespace: args.namespace.as_deref(),
        portreeve_namespace: args.portreeve_namespace.as_deref(),
        kinds: &Purpose::Verdicts,
        limit: &limit,
    };
    let mut loaded = files::load(&args.paths, &options);
    let mut errors = std::mem::take(&mut loaded.inputs.errors);
    let (verdicts, mut not_judged, stopped) =
        judge(&loaded, args.identity.into(), Timestamp::now(), &limit);
    errors.extend(stopped);

    match args.format {
        Format::Text => output::print_text(|out| text::write(out, &verdicts, &loaded.inputs))?,
        Format::Json => {
            let errors = errors.iter().map(ToString::to_string).collect();
            let others = loaded.inputs.other_documents.keys();
            not_judged.extend(others.map(|file| NotJudged::other_documents(file)));
            output::print_json(&Report {
                objects: &verdicts,
                not_judged,
                errors,
            })?;
        }
        Format::Sarif => output::print_json(&sarif::log(&verdicts, &errors))?,
    }
    warn_of(&loaded.inputs.warnings);
    all_were_read(&errors)?;

    let fails =
        |Located { finding, .. }: &Located| finding.refuses() || finding.severity >= args.fail_on;
    let mut findings = verdicts.iter().flat_map(|verdict| &verdict.findings);
    Ok(if findings.any(fails) {
        Exit::Refused
    } else {
        Exit::Clean
    })
}

/// An unread file may hold a guardrail, so what was said of the others cannot be relied on.
pub(super) fn all_were_read(errors: &[files::Error]) -> anyhow::Result<()> {
    match errors {
        [] => Ok(()),
        [error] => bail!("{error}"),
        _ => {
            let shown = errors.iter().take(MOST_ERRORS_SHOWN);
            let lines: String = shown.map(|error| format!("\n  {error}")).collect();
            let more = if errors.len() > MOST_ERRORS_SHOWN {
                "\n  ..."
            } else {
                ""
            };
            bail!("{} inputs could not be read:{lines}{more}", errors.len())
        }
    }
}

pub(super) fn warn_of(warnings: &[files::Error]) {
    for warning in warnings.iter().take(MOST_ERRORS_SHOWN) {
        anstream::eprintln!("portreeve: warning: {warning}");
    }
    if warnings.len() > MOST_ERRORS_SHOWN {
        let more = warnings.len() - MOST_ERRORS_SHOWN;
        anstream::eprintln!("portreeve: warning: {more} more are not shown");
    }
}

/// The error says where judging stopped, if the findings outgrew the limit.
fn judge<'a>(
    loaded: &'a Loaded,
    identity: ClusterIdentity,
    now: Timestamp,
    limit: &MemoryLimit,
) -> (Vec<Verdict<'a>>, Vec<NotJudged<'a>>, Option<files::Error>) {
    let documents = &loaded.inputs.objects;
    let alone: Vec<_> = documents
        .par_iter()
        .map(|it| kinds::judge_alone(&it.value))
        .collect();
    // As at admission, nothing more is done with an object that is past the limit.
    let is_too_large =
        |alone: &Option<Vec<Finding>>| alone.iter().flatten().any(|it| it.rule == Rule::TooLarge);
    let inventory: Inventory = (documents.iter().zip(&alone).zip(&loaded.left_out))
        .filter(|((_, alone), left_out)| !**left_out && !is_too_large(alone))
        .map(|((document, _), _)| &document.value)
        .collect();
    let judges = InventoryJudges::new(&inventory, identity, now);

    let stopped = OnceLock::new();
    let judge = |(document, alone): (&'a Document, _)| {
        let object = &document.value;
        if stopped.get().is_some() {
            return Either::Right(Some(NotJudged::object(document, STOPPED)));
        }
        let findings = if is_too_large(&alone) {
            alone
        } else {
            judges.judge(object, alone)
        };
        let Some(findings) = findings else {
            return Either::Right(NotJudged::without_rules(document));
        };
        if let Err(cause) = limit.take(findings.iter().map(memory_of).sum()) {
            let why = format!("judging stopped at this object's findings: {cause}");
            stopped.get_or_init(|| document.error(&FieldPath::default(), why));
            return Either::Right(Some(NotJudged::object(document, STOPPED)));
        }
        let accepted = judges.audit.accepted(object).len();
        Either::Left(Verdict::new(document, findings, accepted))
    };
    let (verdicts, not_judged): (_, Vec<_>) = documents.par_iter().zip(alone).partition_map(judge);
    (
        verdicts,
        not_judged.into_iter().flatten().collect(),
        stopped.into_inner(),
    )
}

fn memory_of(finding: &Finding) -> usize {
    let step = |step: &Step| match step {
        Step::Key(key) => size_of::<Step>() + key.len(),
        Step::Index(_) => size_of::<Step>(),
    };
    BYTES_PER_FINDING
        + finding.message.capacity()
        + finding.path.steps().iter().map(step).sum::<usize>()
}

impl<'a> Verdict<'a> {
    fn new(document: &'a Document, findings: Vec<Finding>, accepted: usize) -> Self {
        let allowed = !findings.iter().any(Finding::refuses);
        let locate = |finding: Finding| Located {
            line: document.line(&finding.path),
            finding,
        };
        let mut findings: Vec<_> = findings.into_iter().map(locate).collect();
        // Not by line, so that the order does not depend on how the file is laid out.
        findings.sort_by_key(|it| (it.finding.effect, Reverse(it.finding.severity)));
        Self {
            file: document.file(),
            kind: text_at(&document.value, "kind"),
            namespace: text_at(&document.value, "metadata.namespace"),
            name: text_at(&document.value, "metadata.name"),
            allowed,
            accepted,
            findings,
        }
    }

    /// Such as `Iamrole shop/api`.
    fn subject(&self) -> String {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        format!("{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}
