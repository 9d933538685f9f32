//! `portreeve check`: the server's verdicts, on files.

mod kinds;
mod sarif;
mod text;

use std::{cmp::Reverse, path::PathBuf};

use anyhow::bail;
use clap::ValueEnum;
use jiff::Timestamp;
use rayon::prelude::*;
use serde::{Serialize, Serializer, ser::SerializeStruct};
use serde_json::Value;

use super::{Exit, output};
use crate::{
    audit, exceptions,
    finding::{Finding, Severity},
    iam,
    input::{self, Document, text_at},
    server,
};

const MOST_ERRORS_SHOWN: usize = 20;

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
    #[command(flatten)]
    site: SiteArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Sarif,
}

fn severity(text: &str) -> Result<Severity, &'static str> {
    serde_json::from_value(text.to_uppercase().into())
        .map_err(|_| "a severity is LOW, MEDIUM, HIGH or CRITICAL")
}

/// What the server learns from its flags, the cluster and AWS.
#[derive(clap::Args)]
#[command(next_help_heading = "Where the roles will live")]
pub(super) struct SiteArgs {
    /// The cluster's name, for role names and {{cluster}}
    #[arg(long, value_name = "NAME", value_parser = iam::cluster_name)]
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

impl From<SiteArgs> for iam::Site {
    fn from(args: SiteArgs) -> Self {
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
    let mut inputs = input::gather(&args.paths);
    if let Some(namespace) = &args.namespace {
        inputs.default_to(namespace);
    }
    let verdicts = judge(&inputs.objects, args.site.into(), Timestamp::now());

    match args.format {
        Format::Text => output::print_text(|out| text::write(out, &verdicts, &inputs))?,
        Format::Json => {
            let errors = inputs.errors.iter().map(ToString::to_string).collect();
            let objects = &verdicts;
            output::print_json(&Report { objects, errors })?;
        }
        Format::Sarif => output::print_json(&sarif::log(&verdicts, &inputs.errors))?,
    }
    all_were_read(&inputs.errors)?;

    let fails =
        |Located { finding, .. }: &Located| finding.refuses() || finding.severity >= args.fail_on;
    let mut findings = verdicts.iter().flat_map(|verdict| &verdict.findings);
    Ok(match findings.any(fails) {
        true => Exit::Refused,
        false => Exit::Clean,
    })
}

/// An unread file may hold a guardrail, so what was said of the others cannot be relied on.
pub(super) fn all_were_read(errors: &[input::Error]) -> anyhow::Result<()> {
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

fn judge(documents: &[Document], site: iam::Site, now: Timestamp) -> Vec<Verdict<'_>> {
    let objects: Vec<&Value> = documents.iter().map(|document| &document.value).collect();
    let iam = iam::Offline::new(&objects, now, site);
    let exceptions = exceptions::Offline::new(&objects, now);
    let audit = audit::Offline::new(&objects, now);
    let verdicts = documents.par_iter().filter_map(|document| {
        let object = &document.value;
        let opinions = [
            kinds::misspelt(object).map(|finding| vec![finding]),
            server::judge_config(object),
            iam.judge(object),
            exceptions.judge(object),
            audit.judge(object),
        ];
        let findings = opinions.into_iter().flatten().reduce(|mut all, more| {
            all.extend(more);
            all
        })?;
        Some(Verdict::new(
            document,
            findings,
            audit.accepted(object).len(),
        ))
    });
    verdicts.collect()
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
            kind: text_at(&document.value, "/kind"),
            namespace: text_at(&document.value, "/metadata/namespace"),
            name: text_at(&document.value, "/metadata/name"),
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

#[derive(Serialize)]
struct Report<'a> {
    objects: &'a [Verdict<'a>],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    errors: Vec<String>,
}

impl Serialize for Located {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Finding", 5)?;
        fields.serialize_field("id", &self.finding.id)?;
        fields.serialize_field("severity", &self.finding.severity)?;
        fields.serialize_field("line", &self.line)?;
        fields.serialize_field("path", &self.finding.path.to_string())?;
        fields.serialize_field("message", &self.finding.message)?;
        fields.end()
    }
}
