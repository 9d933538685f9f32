//! `check` as JSON.

use serde::{Serialize, Serializer};

use super::{Located, Verdict};
use crate::{
    audit,
    inventory::files::{Document, Kinds},
    kinds::Purpose,
    model::{Effect, GroupKind, Severity, text_at},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report<'a> {
    pub objects: &'a [Verdict<'a>],
    pub not_judged: Vec<NotJudged<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct NotJudged<'a> {
    file: &'a str,
    reason: &'static str,
    #[serde(skip_serializing_if = "str::is_empty")]
    kind: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    name: &'a str,
}

impl<'a> NotJudged<'a> {
    pub fn object(document: &'a Document, reason: &'static str) -> Self {
        Self {
            file: document.file(),
            reason,
            kind: text_at(&document.value, "kind"),
            name: text_at(&document.value, "metadata.name"),
        }
    }

    /// `None` for context, which was used even if nothing is said of it.
    pub fn without_rules(document: &'a Document) -> Option<Self> {
        let object = &document.value;
        let mut audited = audit::KINDS
            .iter()
            .map(|it| GroupKind::new(it.group, it.name));
        let reason = if audited.any(|kind| kind == GroupKind::of(object)) {
            "the AuditConfig leaves it out"
        } else {
            "Portreeve has no rules for this kind"
        };
        let is_context = Purpose::Verdicts.context_scope(object).is_some();
        (!is_context).then(|| Self::object(document, reason))
    }

    pub fn other_documents(file: &'a str) -> Self {
        Self {
            file,
            reason: "it has a document that is no Kubernetes object",
            kind: "",
            name: "",
        }
    }
}

impl Serialize for Located {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Shown<'a> {
            id: &'a str,
            severity: Severity,
            effect: Effect,
            #[serde(skip_serializing_if = "Option::is_none")]
            guardrail: Option<&'a str>,
            line: usize,
            path: String,
            message: &'a str,
        }
        let Self { finding, line } = self;
        let shown = Shown {
            id: finding.id(),
            severity: finding.severity,
            effect: finding.effect,
            guardrail: finding.guardrail(),
            line: *line,
            path: finding.path.to_string(),
            message: &finding.message,
        };
        shown.serialize(serializer)
    }
}
