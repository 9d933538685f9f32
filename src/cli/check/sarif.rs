//! `check` as SARIF 2.1.0, which code-scanning tools show beside the lines of a change.

use std::{collections::BTreeMap, path::Path};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{Located, NotJudged, Report};
use crate::{
    audit,
    inventory::files::{self, Repository},
    model::{Finding, Severity},
};

const NOT_JUDGED: &str = "not-judged";
const ESCAPED_IN_URI: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

#[derive(Serialize)]
pub struct Log<'a> {
    version: &'static str,
    runs: [Run<'a>; 1],
}

#[derive(Serialize)]
struct Run<'a> {
    tool: Value,
    invocations: [Value; 1],
    results: Results<'a>,
}

struct Results<'a> {
    report: &'a Report<'a>,
    repository: &'a Repository,
    /// What was not judged, where that fails the check.
    failures: Vec<&'a NotJudged<'a>>,
    has_baseline: bool,
}

pub fn log<'a>(
    report: &'a Report,
    repository: &'a Repository,
    strict: bool,
    has_baseline: bool,
) -> Log<'a> {
    let findings = report.verdicts.iter().flat_map(|verdict| &verdict.findings);
    let (failures, others): (Vec<_>, Vec<_>) =
        (report.not_judged.iter()).partition(|it| strict && it.fails_strict);
    let mut worst = BTreeMap::new();
    for Located { finding, .. } in findings {
        let severity = worst.entry(finding.id()).or_insert(finding.severity);
        *severity = finding.severity.max(*severity);
    }
    worst.extend(failures.first().map(|_| (NOT_JUDGED, Severity::High)));
    let rules: Vec<_> = worst.into_iter().map(rule).collect();
    let notify =
        |error: &files::Error| json!({"level": "error", "message": {"text": error.to_string()}});
    let warnings = others
        .iter()
        .map(|it| not_judged(it, "warning", repository));
    let notifications: Vec<_> = report.errors.iter().map(notify).chain(warnings).collect();
    let run = Run {
        tool: json!({"driver": {
            "name": "Portreeve",
            "version": env!("CARGO_PKG_VERSION"),
            "rules": rules,
        }}),
        invocations: [json!({
            "executionSuccessful": report.errors.is_empty(),
            "toolExecutionNotifications": notifications,
        })],
        results: Results {
            report,
            repository,
            failures,
            has_baseline,
        },
    };
    Log {
        version: "2.1.0",
        runs: [run],
    }
}

fn rule((id, severity): (&str, Severity)) -> Value {
    // The middle of each of the bands into which GitHub sorts this score.
    let score = match severity {
        Severity::Critical => "9.5",
        Severity::High => "8.0",
        Severity::Medium => "5.5",
        Severity::Low => "2.0",
    };
    let (title, fix) = audit::describe(id).unwrap_or((id.into(), "The message gives the way out."));
    json!({
        "id": id,
        "shortDescription": {"text": title},
        "help": {"text": fix},
        "properties": {"tags": ["security"], "security-severity": score},
    })
}

/// Written one at a time: thousands of these held at once would outweigh the inputs.
impl Serialize for Results<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let findings = self.report.verdicts.iter().flat_map(|verdict| {
            verdict.findings.iter().map(|located| {
                let (Located { finding, line, .. }, subject) = (located, verdict.subject());
                let result = json!({
                    "ruleId": finding.id(),
                    "level": level(finding),
                    "message": {"text": format!("{subject}: {finding}")},
                    "locations": [location(verdict.file, *line, &subject, self.repository)],
                });
                let state = if located.in_baseline {
                    "unchanged"
                } else {
                    "new"
                };
                if self.has_baseline {
                    with(result, "baselineState", state)
                } else {
                    result
                }
            })
        });
        let failures = self.failures.iter();
        let failures = failures.map(|it| not_judged(it, "error", self.repository));
        serializer.collect_seq(findings.chain(failures.map(|it| with(it, "ruleId", NOT_JUDGED))))
    }
}

fn with(mut result: Value, field: &str, text: &str) -> Value {
    if let Some(fields) = result.as_object_mut() {
        fields.insert(field.into(), text.into());
    }
    result
}

/// A result and a notification have these fields in common.
fn not_judged(entry: &NotJudged, level: &str, repository: &Repository) -> Value {
    let subject = entry.subject().unwrap_or_else(|| entry.file.into());
    json!({
        "level": level,
        "message": {"text": format!("{subject} was not judged: {}", entry.reason)},
        "locations": [location(entry.file, entry.line.unwrap_or(1), &subject, repository)],
    })
}

/// A pipe is no file that a viewer could open, so its objects point at the templates that Helm's
/// comments name, or else only have their names.
fn location(file: &str, line: usize, subject: &str, repository: &Repository) -> Value {
    let (file, line) = match repository.piped_template(file, line) {
        Some(template) => (template, 1),
        None if repository.is_pipe(file) => {
            return json!({"logicalLocations": [{"fullyQualifiedName": subject, "kind": "resource"}]});
        }
        None => (file, line),
    };
    json!({"physicalLocation": {
        "artifactLocation": {"uri": uri(file)},
        "region": {"startLine": line},
    }})
}

fn level(finding: &Finding) -> &'static str {
    match finding.severity {
        _ if finding.refuses() => "error",
        Severity::Critical | Severity::High => "error",
        Severity::Medium => "warning",
        Severity::Low => "note",
    }
}

fn uri(file: &str) -> String {
    let scheme = if Path::new(file).is_absolute() {
        "file://"
    } else {
        ""
    };
    let path = utf8_percent_encode(file.trim_start_matches("./"), ESCAPED_IN_URI);
    format!("{scheme}{path}")
}
