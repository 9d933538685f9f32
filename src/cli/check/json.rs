//! `check` as JSON.

use serde::{Serialize, Serializer};

use super::{Located, NotJudged, Report, Verdict};
use crate::model::{Effect, Severity};

impl Serialize for Report<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Shown<'a> {
            objects: &'a [Verdict<'a>],
            not_judged: &'a [NotJudged<'a>],
            #[serde(skip_serializing_if = "Vec::is_empty")]
            errors: Vec<String>,
        }
        let shown = Shown {
            objects: &self.verdicts,
            not_judged: &self.not_judged,
            errors: self.errors.iter().map(ToString::to_string).collect(),
        };
        shown.serialize(serializer)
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
            #[serde(skip_serializing_if = "std::ops::Not::not")]
            baseline: bool,
        }
        let Self { finding, line, .. } = self;
        let shown = Shown {
            id: finding.id(),
            severity: finding.severity,
            effect: finding.effect,
            guardrail: finding.guardrail(),
            line: *line,
            path: finding.path.to_string(),
            message: &finding.message,
            baseline: self.in_baseline,
        };
        shown.serialize(serializer)
    }
}
