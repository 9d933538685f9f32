//! What `check` saw and gave no verdict on.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use serde::Serialize;

use crate::{
    audit,
    cli::output::BOLD,
    inventory::files::{Document, Kinds, Omission},
    kinds::Purpose,
    model::{FieldPath, GroupKind, pod_template_path, printable, text_at},
};

#[derive(Serialize)]
pub struct NotJudged<'a> {
    pub(super) file: &'a str,
    pub(super) reason: &'static str,
    #[serde(skip_serializing_if = "str::is_empty")]
    kind: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    name: &'a str,
    #[serde(skip)]
    pub(super) line: Option<usize>,
    /// None, where it is a whole file or folder that was not read.
    #[serde(skip)]
    pub(super) documents: usize,
    #[serde(skip)]
    pub fails_strict: bool,
}

impl<'a> NotJudged<'a> {
    pub(super) fn object(document: &'a Document, reason: &'static str) -> Self {
        Self {
            file: document.file(),
            reason,
            kind: text_at(&document.value, "kind"),
            name: text_at(&document.value, "metadata.name"),
            line: Some(document.line(&FieldPath::default())),
            documents: 1,
            fails_strict: true,
        }
    }

    /// One that is no Kubernetes object.
    pub(super) fn role(
        file: &'a str,
        line: usize,
        kind: &'a str,
        name: &'a str,
        reason: &'static str,
    ) -> Self {
        Self {
            kind,
            name,
            line: Some(line),
            reason,
            ..Self::other_documents(file, 1)
        }
    }

    /// `None` for context, which was used even if nothing is said of it.
    pub(super) fn without_rules(document: &'a Document) -> Option<Self> {
        let object = &document.value;
        let mut audited = audit::KINDS
            .iter()
            .map(|it| GroupKind::new(it.group, it.name));
        let is_audited = audited.any(|kind| kind == GroupKind::of(object));
        let reason = if is_audited || pod_template_path(object).is_some() {
            "the AuditConfig leaves it out"
        } else {
            "Portreeve has no rules for this kind"
        };
        let is_context = Purpose::Verdicts.context_scope(object).is_some();
        (!is_context).then(|| Self::object(document, reason))
    }

    pub(super) fn other_documents(file: &'a str, documents: usize) -> Self {
        Self {
            file,
            reason: "it has a document that is no Kubernetes object",
            kind: "",
            name: "",
            line: None,
            documents,
            fails_strict: true,
        }
    }

    pub fn omitted(omission: &'a Omission) -> Self {
        Self {
            file: &omission.file,
            reason: omission.reason.text(),
            kind: &omission.kind,
            name: &omission.name,
            line: omission.line,
            documents: usize::from(!omission.kind.is_empty()),
            fails_strict: !omission.reason.is_asked_for(),
        }
    }

    /// Such as `Widget api`.
    pub(super) fn subject(&self) -> Option<String> {
        (!self.kind.is_empty()).then(|| format!("{} {}", self.kind, self.name))
    }
}

pub fn write(out: &mut dyn Write, entries: &[NotJudged]) -> io::Result<()> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for entry in entries {
        by_reason.entry(entry.reason).or_default().push(entry);
    }
    for (reason, entries) in by_reason {
        writeln!(out, "{BOLD}Not judged{BOLD:#}, as {reason}")?;
        for entry in entries {
            write!(out, "  {}", printable(entry.file))?;
            if let Some((line, subject)) = entry.line.zip(entry.subject()) {
                write!(out, ":{line}: {}", printable(&subject))?;
            }
            writeln!(out)?;
        }
        writeln!(out)?;
    }
    Ok(())
}
