//! Turns findings into what the API server shows a user.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;

use crate::model::{Effect, Finding, shortened};

/// The API server cuts warnings at these sizes, without saying so.
const LONGEST_WARNING: usize = 256;
const ALL_WARNINGS: usize = 4096;
const PROBLEMS_SHOWN: usize = 100;
const LONGEST_PROBLEM: usize = 1024;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    uid: String,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Refusal>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
}

#[derive(Serialize)]
struct Refusal {
    code: u16,
    reason: &'static str,
    message: String,
}

impl Answer {
    pub fn new(uid: String, findings: &[Finding]) -> Self {
        let status = message(findings).map(|message| Refusal {
            code: 403,
            reason: "Forbidden",
            message,
        });
        let warnings = warnings(findings);
        Self {
            uid,
            allowed: status.is_none(),
            status,
            warnings,
            patch: None,
            patch_type: None,
        }
    }

    pub fn with_patch(mut self, patch: Option<json_patch::Patch>) -> Self {
        let patch = patch.filter(|_| self.allowed);
        self.patch = patch.map(|patch| BASE64_STANDARD.encode(patch.to_string()));
        self.patch_type = self.patch.as_ref().map(|_| "JSONPatch");
        self
    }

    pub fn allows(&self) -> bool {
        self.allowed
    }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Review {
            api_version: &'static str,
            kind: &'static str,
            response: Answer,
        }
        Json(Review {
            api_version: "admission.k8s.io/v1",
            kind: "AdmissionReview",
            response: self,
        })
        .into_response()
    }
}

/// One problem on the same line; several as a list.
fn message(findings: &[Finding]) -> Option<String> {
    let problems: Vec<_> = findings
        .iter()
        .filter(|finding| finding.refuses())
        .collect();
    let line = |problem: &Finding| shortened(&problem.to_string(), LONGEST_PROBLEM).into_owned();
    if problems.len() < 2 {
        return problems.first().map(|problem| line(problem));
    }
    let mut text = format!("{} problems:", problems.len());
    text.extend(
        problems
            .iter()
            .take(PROBLEMS_SHOWN)
            .map(|problem| format!("\n- {}", line(problem))),
    );
    if problems.len() > PROBLEMS_SHOWN {
        text += "\n- and more; `portreeve check` lists them all";
    }
    Some(text)
}

/// The gravest first, as many as will arrive whole.
fn warnings(findings: &[Finding]) -> Vec<String> {
    let mut warned: Vec<_> = findings
        .iter()
        .filter(|finding| finding.effect == Effect::Warn)
        .collect();
    warned.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    let (mut lines, mut room) = (Vec::new(), ALL_WARNINGS - LONGEST_WARNING);
    for finding in &warned {
        let line = shortened(&finding.to_string(), ALL_WARNINGS / 8).into_owned();
        let Some(left) = room.checked_sub(line.len()) else {
            let more = warned.len() - lines.len();
            lines.push(format!(
                "and {more} more warnings; `portreeve check` lists them all"
            ));
            break;
        };
        room = left;
        lines.push(line);
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{FieldPath, Rule};

    #[test]
    fn a_refusal_lists_every_problem_with_its_path() {
        let findings = [
            Finding::refusal(Rule::Malformed, FieldPath::of("spec.one"), "too wide"),
            Finding::warning(Rule::Malformed, FieldPath::of("spec.two"), "odd"),
            Finding::refusal(Rule::Malformed, FieldPath::of("spec.three"), "too long"),
        ];
        let expected = "2 problems:\n- spec.one: too wide\n- spec.three: too long";
        assert_eq!(message(&findings).as_deref(), Some(expected));
        assert_eq!(warnings(&findings), ["spec.two: odd"]);
    }

    #[test]
    fn warnings_that_would_be_dropped_are_counted() {
        let warning = Finding::warning(
            Rule::Malformed,
            FieldPath::default(),
            format!("line\n{}", "x".repeat(94)),
        );
        let lines = warnings(&vec![warning; 60]);
        assert!(lines.concat().len() <= ALL_WARNINGS && !lines.concat().contains('\n'));
        assert!(
            lines.last().unwrap().starts_with("and 22 more"),
            "{lines:?}"
        );
    }
}
