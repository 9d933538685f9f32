//! `check` for a terminal. Each finding starts with `FILE:LINE`, which editors can follow.

use std::io::{self, Write};

use super::{Located, Report, Verdict, not_judged};
use crate::{
    cli::output::{BOLD, DIM, by_severity, colour, counted},
    model::{Effect, printable},
};

pub fn write(out: &mut dyn Write, report: &Report, strict: bool) -> io::Result<()> {
    let verdicts = report.verdicts.iter();
    for verdict in verdicts.filter(|it| it.new_findings().next().is_some()) {
        let outcome = if is_newly_refused(verdict) {
            " is refused"
        } else {
            ""
        };
        let subject = verdict.subject();
        writeln!(out, "{BOLD}{}{outcome}{BOLD:#}", printable(&subject))?;
        let file = printable(verdict.file);
        for Located { finding, line, .. } in verdict.new_findings() {
            let (severity, id) = (finding.severity, printable(finding.id()));
            let colour = colour(severity);
            let note = match finding.effect {
                Effect::Warn => " (warning)",
                Effect::Refuse | Effect::Audit => "",
            };
            writeln!(
                out,
                "  {DIM}{file}:{line}:{DIM:#} {colour}{severity}{colour:#} {id}{note}: {finding}"
            )?;
        }
        writeln!(out)?;
    }
    not_judged::write(out, &report.not_judged)?;
    writeln!(out, "{}", summary(report))?;
    if strict && report.not_judged.iter().any(|it| it.fails_strict) {
        writeln!(out, "With --strict, what was not judged fails the check.")?;
    }
    Ok(())
}

fn is_newly_refused(verdict: &Verdict) -> bool {
    verdict.new_findings().any(|it| it.finding.refuses())
}

fn summary(report: &Report) -> String {
    let verdicts = &report.verdicts;
    let findings = || verdicts.iter().flat_map(Verdict::new_findings);
    let mut summary = format!(
        "Judged {}: {} refused, {}",
        counted(verdicts.len(), "object"),
        verdicts.iter().filter(|it| is_newly_refused(it)).count(),
        counted(findings().count(), "finding"),
    );
    summary += &by_severity(findings().map(|it| it.finding.severity));
    let accepted: usize = verdicts.iter().map(|verdict| verdict.accepted).sum();
    if accepted > 0 {
        summary += &format!(", {accepted} accepted");
    }
    let all: usize = verdicts.iter().map(|verdict| verdict.findings.len()).sum();
    if all > findings().count() {
        summary += &format!(", {} in the baseline", all - findings().count());
    }
    let documents = report.not_judged.iter().map(|it| it.documents).sum();
    let paths = report.not_judged.iter().filter(|it| it.documents == 0);
    let counts = [(documents, "document"), (paths.count(), "path")].into_iter();
    let counts: Vec<_> = counts
        .filter(|(count, _)| *count > 0)
        .map(|(count, noun)| counted(count, noun))
        .collect();
    if !counts.is_empty() {
        summary += &format!(". Not judged: {}", counts.join(" and "));
    }
    if report.unasked > 0 {
        summary += &format!(
            ". Left out by --only: {}",
            counted(report.unasked, "object")
        );
    }
    summary + "."
}
