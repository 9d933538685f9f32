//! `check` for a terminal. Each finding starts with `FILE:LINE`, which editors can follow.

use std::io::{self, Write};

use super::{Located, Verdict};
use crate::{
    cli::output::{BOLD, DIM, by_severity, colour, counted},
    inventory::files::Inputs,
    model::{Effect, printable},
};

pub fn write(out: &mut dyn Write, verdicts: &[Verdict], inputs: &Inputs) -> io::Result<()> {
    for verdict in verdicts.iter().filter(|it| !it.findings.is_empty()) {
        let outcome = if verdict.allowed { "" } else { " is refused" };
        let subject = verdict.subject();
        writeln!(out, "{BOLD}{}{outcome}{BOLD:#}", printable(&subject))?;
        let file = printable(verdict.file);
        for Located { finding, line } in &verdict.findings {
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
    writeln!(out, "{}", summary(verdicts, inputs))
}

fn summary(verdicts: &[Verdict], inputs: &Inputs) -> String {
    let findings = || verdicts.iter().flat_map(|verdict| &verdict.findings);
    let mut summary = format!(
        "Judged {}: {} refused, {}",
        counted(verdicts.len(), "object"),
        verdicts.iter().filter(|verdict| !verdict.allowed).count(),
        counted(findings().count(), "finding"),
    );
    summary += &by_severity(findings().map(|it| it.finding.severity));
    let accepted: usize = verdicts.iter().map(|verdict| verdict.accepted).sum();
    if accepted > 0 {
        summary += &format!(", {accepted} accepted");
    }
    match inputs.objects.len() - verdicts.len() + inputs.other_documents.values().sum::<usize>() {
        0 => summary + ".",
        others => format!("{summary}. Not judged: {}.", counted(others, "document")),
    }
}
