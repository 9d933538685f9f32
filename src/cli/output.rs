//! What the commands' output has in common.

use std::{
    collections::BTreeMap,
    io::{self, BufWriter, Write},
};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use crate::model::Severity;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn colour(severity: Severity) -> Style {
    match severity {
        Severity::Critical => AnsiColor::Red.on_default().bold(),
        Severity::High => AnsiColor::Red.on_default(),
        Severity::Medium => AnsiColor::Yellow.on_default(),
        Severity::Low => AnsiColor::Blue.on_default(),
    }
}

/// Such as `1 object` or `2 objects`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Such as ` (1 HIGH, 3 LOW)`, or nothing.
pub fn by_severity(severities: impl Iterator<Item = Severity>) -> String {
    let mut counts = BTreeMap::new();
    severities.for_each(|severity| *counts.entry(severity).or_insert(0_usize) += 1);
    let counts = counts.iter().rev();
    let counts: Vec<_> = counts
        .map(|(severity, count)| format!("{count} {severity}"))
        .collect();
    if counts.is_empty() {
        String::new()
    } else {
        format!(" ({})", counts.join(", "))
    }
}

/// Writes to standard output, dropping colours unless that is a terminal.
pub fn print_text(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let colours = anstream::AutoStream::choice(&io::stdout());
    let buffered: Box<dyn Write> = Box::new(BufWriter::new(io::stdout()));
    finish(anstream::AutoStream::new(buffered, colours), |out| {
        write(out)
    })
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    finish(
        BufWriter::with_capacity(64 << 10, io::stdout().lock()),
        |out| {
            serde_json::to_writer_pretty(&mut *out, value)?;
            writeln!(out)
        },
    )
}

/// A reader that has seen enough, such as `head`, changes neither the verdict nor the exit code.
fn finish<W: Write>(mut out: W, write: impl FnOnce(&mut W) -> io::Result<()>) -> io::Result<()> {
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}
