//! `portreeve policy`: compares two IAM policies.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::bail;
use clap::Subcommand;
use serde::Serialize;

use super::{
    Exit,
    output::{BOLD, Format, print_json, print_text},
};
use crate::{
    inventory::files,
    model::{Budget, FieldPath, Finding, printable},
    policy::{Answer, Kind, Policy, Question, Request},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    question: Asked,
    #[arg(long, global = true, value_enum, default_value_t = Format::Text)]
    format: Format,
}

#[derive(Subcommand)]
enum Asked {
    /// Does the first IAM policy grant only what the second grants?
    Within(Pair),
    /// Does the first IAM policy grant nothing that the second grants?
    Disjoint(Pair),
}

#[derive(clap::Args)]
struct Pair {
    /// A policy in JSON or YAML, or - for standard input
    candidate: PathBuf,
    /// The policy to compare it with
    reference: PathBuf,
}

#[derive(Serialize)]
struct Report<'a> {
    holds: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    example: Option<&'a Request>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let (question, pair) = match &args.question {
        Asked::Within(pair) => (Question::Within, pair),
        Asked::Disjoint(pair) => (Question::Disjoint, pair),
    };
    if [&pair.candidate, &pair.reference]
        .iter()
        .all(|path| path.as_os_str() == "-")
    {
        bail!("only one of the two policies can come from standard input");
    }
    let (candidate, reference) = (read(&pair.candidate)?, read(&pair.reference)?);
    let answer = question.ask(&candidate, &reference, &Budget::default());
    match args.format {
        Format::Text => print_text(|out| write_text(out, question, &answer))?,
        Format::Json => print_json(&Report::new(&answer))?,
    }
    Ok(if answer == Answer::Holds {
        Exit::Clean
    } else {
        Exit::Refused
    })
}

fn read(path: &Path) -> anyhow::Result<Policy> {
    let (documents, file) = (files::read(path)?, path.to_string_lossy());
    let file = printable(&file);
    let [document] = documents.as_slice() else {
        bail!(
            "{file}: holds {} documents; give one IAM policy",
            documents.len()
        );
    };
    if document.value.get("apiVersion").is_some() {
        bail!("{file}: is a Kubernetes object, not an IAM policy; `portreeve check` judges those");
    }
    Policy::parse(&document.value, Kind::Identity, &FieldPath::default()).or_else(|problems| {
        let line =
            |problem: &Finding| format!("{file}:{}: {problem}", document.line(&problem.path));
        bail!(
            "{}",
            problems.iter().map(line).collect::<Vec<_>>().join("\n")
        )
    })
}

impl<'a> Report<'a> {
    fn new(answer: &'a Answer) -> Self {
        let (example, reason) = match answer {
            Answer::Holds => (None, None),
            Answer::Refuted(example) => (Some(example), None),
            Answer::Undecided(reason) => (None, Some(reason.to_string())),
        };
        Self {
            holds: *answer == Answer::Holds,
            example,
            reason,
        }
    }
}

fn write_text(out: &mut dyn Write, question: Question, answer: &Answer) -> io::Result<()> {
    let (verdict, detail) = match (answer, question) {
        (Answer::Holds, Question::Within) => (
            "holds",
            "the reference allows all that the candidate allows".into(),
        ),
        (Answer::Holds, Question::Disjoint) => ("holds", "no request is allowed by both".into()),
        (Answer::Refuted(_), Question::Within) => (
            "does not hold",
            "only the candidate allows this request".into(),
        ),
        (Answer::Refuted(_), Question::Disjoint) => {
            ("does not hold", "both allow this request".into())
        }
        (Answer::Undecided(reason), _) => ("undecided", reason.to_string()),
    };
    writeln!(out, "{BOLD}{verdict}{BOLD:#}: {}", printable(&detail))?;
    if let Answer::Refuted(example) = answer {
        writeln!(out, "  action    {}", printable(&example.action))?;
        writeln!(out, "  resource  {}", printable(&example.resource))?;
        for (key, given) in &example.context {
            let given = serde_json::to_string(given)?;
            writeln!(
                out,
                "  context   {} = {}",
                printable(key),
                printable(&given)
            )?;
        }
    }
    Ok(())
}
