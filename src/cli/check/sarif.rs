//! `check` as SARIF 2.1.0, which code-scanning tools show beside the lines of a change.

use std::{collections::BTreeMap, path::Path};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{Located, Verdict};
use crate::{
    audit,
    inventory::files,
    model::{Finding, Severity},
};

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
    #[serde(serialize_with = "results")]
    results: &'a [Verdict<'a>],
}

pub fn log<'a>(verdicts: &'a [Verdict], errors: &[files::Error]) -> Log<'a> {
    let findings = verdicts.iter().flat_map(|verdict| &verdict.findings);
    let mut worst = BTreeMap::new();
    for Located { finding, .. } in findings {
        let severity = worst.entry(finding.id()).or_insert(finding.severity);
        *severity = finding.severity.max(*severity);
    }
    let rules: Vec<_> = worst.into_iter().map(rule).collect();
    let notify =
        |error: &files::Error| json!({"level": "error", "message": {"text": error.to_string()}});
    let run = Run {
        tool: json!({"driver": {
            "name": "Portreeve",
            "version": env!("CARGO_PKG_VERSION"),
            "rules": rules,
        }}),
        invocations: [json!({
            "executionSuccessful": errors.is_empty(),
            "toolExecutionNotifications": errors.iter().map(notify).collect::<Vec<_>>(),
        })],
        results: verdicts,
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
fn results<S: Serializer>(verdicts: &&[Verdict], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(verdicts.iter().flat_map(|verdict| {
        verdict.findings.iter().map(|Located { finding, line }| {
            json!({
                "ruleId": finding.id(),
                "level": level(finding),
                "message": {"text": format!("{}: {finding}", verdict.subject())},
                "locations": [{"physicalLocation": {
                    "artifactLocation": {"uri": uri(verdict.file)},
                    "region": {"startLine": line},
                }}],
            })
        })
    }))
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
