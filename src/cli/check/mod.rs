//! `portreeve check`: the server's verdicts, on files.

pub mod baseline;
mod json;
pub(super) mod not_judged;
mod only;
mod roles;
mod sarif;
mod text;

use std::{
    cmp::Reverse,
    collections::HashSet,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{anyhow, bail};
use clap::ValueEnum;
use jiff::Timestamp;
use rayon::prelude::*;
use serde::Serialize;

use self::{
    baseline::Baseline,
    not_judged::NotJudged,
    only::Only,
    roles::{RoleArgs, Roles},
};
use super::{Exit, output};
use crate::{
    audit, iam_sync,
    inventory::{
        Inventory,
        files::{self, Document, MemoryLimit, Repository},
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
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Exit with 1 on a finding of this severity or worse; a refusal always does
    #[arg(long, value_name = "SEVERITY", default_value = "LOW", value_parser = severity)]
    fail_on: Severity,
    #[command(flatten)]
    only: Only,
    /// An earlier output of --format json, whose findings do not fail
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    roles: RoleArgs,
}

/// The files to judge, and what they are judged under.
#[derive(clap::Args)]
pub(super) struct InputArgs {
    /// Files, folders, or - for standard input. Without --context, the guardrails, settings,
    /// Namespaces and Kyverno policies among them are the context for the rest
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Take guardrails, exemptions, settings and Namespaces only from here; may be repeated
    #[arg(long, value_name = "PATH")]
    context: Vec<PathBuf>,
    /// Leave out the paths that match, in the syntax of .gitignore; may be repeated
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Run helm on each chart, and kustomize or kubectl on each top-level kustomization
    #[arg(long)]
    render: bool,
    /// Exit with 1 if anything was ignored or not judged, other than by --exclude or --only
    #[arg(long)]
    pub(super) strict: bool,
    /// The namespace of objects that name none
    #[arg(long, short, value_parser = super::manifests::namespace)]
    namespace: Option<String>,
    /// Where Portreeve is installed; an AuditConfig or AwsConfig elsewhere is ignored
    #[arg(long, value_name = "NAMESPACE", value_parser = super::manifests::namespace)]
    portreeve_namespace: Option<String>,
    #[command(flatten)]
    memory: MemoryArgs,
    #[command(flatten)]
    pub(super) identity: IdentityArgs,
}

impl InputArgs {
    /// The files, and what is left of the limit on memory.
    pub(super) fn load(&self) -> Result<(Repository, MemoryLimit), files::Error> {
        let limit = self.memory.limit();
        let options = files::Options {
            namespace: self.namespace.as_deref(),
            portreeve_namespace: self.portreeve_namespace.as_deref(),
            kinds: &Purpose::Verdicts,
            limit: &limit,
        };
        let selection = files::Selection {
            paths: &self.paths,
            context: &self.context,
            exclude: &self.exclude,
            render: self.render,
        };
        Ok((Repository::load(&selection, &options)?, limit))
    }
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
    /// Of the object's policy, if a finding counts as old only while that is unchanged.
    #[serde(skip_serializing_if = "Option::is_none")]
    digest: Option<String>,
    findings: Vec<Located>,
    /// How many audit findings were accepted, and so left out.
    #[serde(skip)]
    accepted: usize,
}

struct Located {
    finding: Finding,
    line: usize,
    in_baseline: bool,
}

/// What one run found.
#[derive(Default)]
struct Report<'a> {
    verdicts: Vec<Verdict<'a>>,
    not_judged: Vec<NotJudged<'a>>,
    /// How many objects `--only` left out.
    unasked: usize,
    errors: Vec<files::Error>,
}

enum Outcome<'a> {
    Judged(Verdict<'a>),
    NotJudged(NotJudged<'a>),
    Unasked,
    Context,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let baseline = args.baseline.as_deref().map(Baseline::read).transpose()?;
    let (mut repository, limit) = args.input.load()?;
    let errors = std::mem::take(&mut repository.loaded.inputs.errors);
    let (identity, strict) = (args.input.identity.into(), args.input.strict);
    let roles = args.roles.read(&mut repository.loaded.inputs, &identity)?;
    let mut report = judge(&repository, &roles, identity, &args.only, &limit);
    report.errors.splice(..0, errors);
    let real = |path: &Path| path.canonicalize().ok();
    let baseline_file = args.baseline.as_deref().and_then(real);
    let others = repository.loaded.inputs.other_documents.iter();
    let others = others
        .filter(|(file, _)| baseline_file.is_none() || real(Path::new(&***file)) != baseline_file)
        .map(|(file, count)| NotJudged::other_documents(file, *count));
    report.not_judged.extend(others);
    let omitted = repository.omissions.iter().map(NotJudged::omitted);
    report.not_judged.extend(omitted);
    if let Some(baseline) = baseline {
        baseline.mark(&mut report.verdicts);
    }

    match args.format {
        Format::Text => output::print_text(|out| text::write(out, &report, strict))?,
        Format::Json => output::print_json(&report)?,
        Format::Sarif => {
            let has_baseline = args.baseline.is_some();
            output::print_json(&sarif::log(&report, &repository, strict, has_baseline))?;
        }
    }
    warn_of(&repository.loaded.inputs.warnings);
    all_were_read(&report.errors)?;

    let findings = report.verdicts.iter().flat_map(Verdict::new_findings);
    let mut findings = findings.filter(|it| !roles.is_waived(&it.finding));
    let fails = findings.any(|it| it.finding.refuses() || it.finding.severity >= args.fail_on)
        || strict && report.not_judged.iter().any(|it| it.fails_strict);
    Ok(if fails { Exit::Refused } else { Exit::Clean })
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

/// For a command that gives no verdict on them: the loader's warnings, after one for each object that
/// is misspelt, or is context that the cluster would refuse.
pub(super) fn warn_of_unusable(loaded: &files::Loaded) {
    let refused = loaded.inputs.objects.iter().filter_map(|document| {
        let refusal = kinds::refusal_of_context(&document.value)?;
        let why = format!("the cluster would refuse this object: {refusal}");
        Some(document.error(&refusal.path, why))
    });
    warn_of(&Vec::from_iter(refused));
    warn_of(&loaded.inputs.warnings);
}

fn warn_of(warnings: &[files::Error]) {
    for warning in warnings.iter().take(MOST_ERRORS_SHOWN) {
        anstream::eprintln!("portreeve: warning: {warning}");
    }
    if warnings.len() > MOST_ERRORS_SHOWN {
        let more = warnings.len() - MOST_ERRORS_SHOWN;
        anstream::eprintln!("portreeve: warning: {more} more are not shown");
    }
}

/// The report's error says where judging stopped, if the findings outgrew the limit.
fn judge<'a>(
    repository: &'a Repository,
    roles: &'a Roles,
    identity: ClusterIdentity,
    only: &Only,
    limit: &MemoryLimit,
) -> Report<'a> {
    let loaded = &repository.loaded;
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
    let judges = InventoryJudges::new(&inventory, identity, Timestamp::now());
    let identify = |it: &'a Document| ["kind", "metadata.name"].map(|at| text_at(&it.value, at));
    let among_paths = documents.iter().skip(repository.context_objects);
    let among_paths: HashSet<_> = among_paths.map(identify).collect();

    let stopped = OnceLock::new();
    let judge = |(position, (document, alone)): (usize, (&'a Document, _))| {
        let object = &document.value;
        if stopped.get().is_some() {
            return Outcome::NotJudged(NotJudged::object(document, STOPPED));
        }
        let findings = if position < repository.context_objects {
            // A verdict under context that the cluster would refuse cannot be relied on.
            match kinds::refusal_of_context(object) {
                Some(refusal)
                    if !(only.covers(object) && among_paths.contains(&identify(document))) =>
                {
                    Some(vec![refusal])
                }
                _ => return Outcome::Context,
            }
        } else if !only.covers(object) {
            return Outcome::Unasked;
        } else if is_too_large(&alone) {
            alone
        } else {
            judges.judge(object, alone)
        };
        let Some(mut findings) = findings else {
            return NotJudged::without_rules(document).map_or(Outcome::Context, Outcome::NotJudged);
        };
        if findings.iter().all(|it| it.rule == Rule::IamNotJudged)
            && !findings.is_empty()
            && let Some(why) = judges.iam.why_not_judged(object)
        {
            return Outcome::NotJudged(NotJudged::object(document, why));
        }
        findings.retain(|finding| only.keeps(finding));
        if let Err(cause) = limit.take(findings.iter().map(memory_of).sum()) {
            let why = format!("judging stopped at this object's findings: {cause}");
            stopped.get_or_init(|| document.error(&FieldPath::default(), why));
            return Outcome::NotJudged(NotJudged::object(document, STOPPED));
        }
        let accepted = judges.audit.accepted(object).len();
        Outcome::Judged(Verdict::new(document, findings, accepted))
    };
    let outcomes = documents.par_iter().zip(alone).enumerate().map(judge);
    let mut report = Report::default();
    for outcome in outcomes.collect::<Vec<_>>() {
        match outcome {
            Outcome::Judged(verdict) => report.verdicts.push(verdict),
            Outcome::NotJudged(entry) => report.not_judged.push(entry),
            Outcome::Unasked => report.unasked += 1,
            Outcome::Context => {}
        }
    }
    if only.has_iam() {
        roles.add_to(&mut report, &judges.iam);
    }
    report.errors.extend(stopped.into_inner());
    report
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
        let kind = text_at(&document.value, "kind");
        let needs_digest =
            (findings.iter()).any(|it| baseline::depends_on_policy(it) || audit::is_rbac(kind));
        let locate = |finding: Finding| Located {
            line: document.line(&finding.path),
            finding,
            in_baseline: false,
        };
        let mut findings: Vec<_> = findings.into_iter().map(locate).collect();
        // Not by line, so that the order does not depend on how the file is laid out.
        findings.sort_by_key(|it| (it.finding.effect, Reverse(it.finding.severity)));
        Self {
            file: document.file(),
            kind,
            namespace: text_at(&document.value, "metadata.namespace"),
            name: text_at(&document.value, "metadata.name"),
            allowed,
            digest: needs_digest.then(|| baseline::digest(&document.value)),
            accepted,
            findings,
        }
    }

    fn new_findings(&self) -> impl Iterator<Item = &Located> {
        self.findings.iter().filter(|it| !it.in_baseline)
    }

    /// Such as `Iamrole shop/api`.
    fn subject(&self) -> String {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        format!("{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}
