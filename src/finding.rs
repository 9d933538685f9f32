//! What every decision returns: problems, each tied to the field that causes it.

use std::{borrow::Cow, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

/// One problem with one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub id: Cow<'static, str>,
    pub severity: Severity,
    pub effect: Effect,
    pub path: FieldPath,
    /// One line, in lower case: the cause, then the way out. It does not repeat the path.
    pub message: String,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "UPPERCASE")]
pub enum Severity {
    Low,
    Medium,
    High,
    Critical,
}

/// What a finding does at admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Refuse,
    Warn,
    /// Shown by `check`, statuses and reports, but not to the person applying.
    Report,
}

/// What happens to an object that breaks the guardrail: `Deny` refuses it, `Warn` admits it with
/// a warning, and `Audit` only names it in the guardrail's status.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Enforcement {
    #[default]
    Deny,
    Warn,
    Audit,
}

impl Enforcement {
    pub fn effect(self) -> Effect {
        match self {
            Self::Deny => Effect::Refuse,
            Self::Warn => Effect::Warn,
            Self::Audit => Effect::Report,
        }
    }
}

impl Finding {
    pub fn refusal(id: &'static str, path: FieldPath, message: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            severity: Severity::High,
            effect: Effect::Refuse,
            path,
            message: message.into(),
        }
    }

    pub fn warning(id: &'static str, path: FieldPath, message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Low,
            effect: Effect::Warn,
            ..Self::refusal(id, path, message)
        }
    }

    /// Softens a refusal to what its guardrail's mode asks for.
    pub fn under(mut self, enforcement: Enforcement) -> Self {
        self.effect = self.effect.max(enforcement.effect());
        self
    }

    pub fn refuses(&self) -> bool {
        self.effect == Effect::Refuse
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.steps().is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&printable(&self.message))
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Low => "LOW",
            Self::Medium => "MEDIUM",
            Self::High => "HIGH",
            Self::Critical => "CRITICAL",
        })
    }
}

/// Where in an object a finding points, such as `spec.PolicyDocument.Statement[0].Action[1]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FieldPath(Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    Key(Cow<'static, str>),
    Index(usize),
}

impl Step {
    /// Every finding below a key holds a copy of it, so one that is longer than any label's is cut.
    fn key(key: Cow<'static, str>) -> Self {
        const LONGEST: usize = 320;
        if key.len() <= LONGEST {
            return Self::Key(key);
        }
        Self::Key(shortened(&key, LONGEST).into_owned().into())
    }
}

impl FieldPath {
    /// A path of fixed keys, written with dots.
    pub fn of(dotted: &'static str) -> Self {
        Self(dotted.split('.').map(|key| Step::Key(key.into())).collect())
    }

    pub fn annotation(name: impl Into<Cow<'static, str>>) -> Self {
        Self::of("metadata.annotations").key(name)
    }

    pub fn key(&self, key: impl Into<Cow<'static, str>>) -> Self {
        self.then(Step::key(key.into()))
    }

    pub fn index(&self, index: usize) -> Self {
        self.then(Step::Index(index))
    }

    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = |key: &str| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric());
        for (position, step) in self.0.iter().enumerate() {
            match step {
                Step::Index(index) => write!(f, "[{index}]")?,
                Step::Key(key) if !plain(key) => write!(f, "[{key:?}]")?,
                Step::Key(key) if position == 0 => f.write_str(key)?,
                Step::Key(key) => write!(f, ".{key}")?,
            }
        }
        Ok(())
    }
}

/// Reads a typed value, or names the field below `at` that has the wrong shape.
pub fn parse<T: DeserializeOwned>(value: &Value, at: &FieldPath) -> Result<T, Finding> {
    serde_path_to_error::deserialize(value).map_err(|error| malformed(&error, at))
}

/// The refusal for a field that serde could not read.
pub fn malformed(error: &serde_path_to_error::Error<serde_json::Error>, at: &FieldPath) -> Finding {
    use serde_path_to_error::Segment;
    let steps = error.path().iter().filter_map(|segment| match segment {
        Segment::Seq { index } => Some(Step::Index(*index)),
        Segment::Map { key } => Some(Step::key(key.clone().into())),
        Segment::Enum { .. } | Segment::Unknown => None,
    });
    let path = FieldPath(at.0.iter().cloned().chain(steps).collect());
    // serde quotes the value whole, and says what it expected last.
    let message = error.inner().to_string();
    let message = match message.rsplit_once(", expected ") {
        Some((found, expected)) => {
            let (found, expected) = (shortened(found, 200), shortened(expected, 1000));
            format!("{found}, expected {expected}")
        }
        None => shortened(&message, 1000).into_owned(),
    };
    Finding::refusal("malformed", path, message)
}

/// The candidate most like a misspelt name, if any is close enough to suggest.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let (name, allowed) = (name.to_lowercase(), (name.len() / 3).clamp(2, 8));
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= allowed)
        .map(|candidate| {
            (
                strsim::osa_distance(&name, &candidate.to_lowercase()),
                candidate,
            )
        })
        .filter(|(distance, _)| *distance <= allowed)
        .min()
        .map(|(_, candidate)| candidate)
}

/// Users' text with control characters escaped, so that it cannot forge a line or drive a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let escape = |c: char| match c.is_control() {
        true => c.escape_default().to_string(),
        false => c.to_string(),
    };
    text.chars().map(escape).collect::<String>().into()
}

/// Users' text, quoted and cut to a length that suits a message.
pub fn quoted(text: &str) -> String {
    format!("{:?}", shortened(text, 160))
}

/// The text cut to at most `bytes`, ending in `...` if anything was lost.
pub fn shortened(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let (kept, _) = text.split_at(text.floor_char_boundary(bytes.saturating_sub(3)));
    format!("{kept}...").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_quotes_keys_that_are_not_plain() {
        let path = FieldPath::of("spec.rules").index(2).key("aws:SourceIp");
        assert_eq!(path.to_string(), r#"spec.rules[2]["aws:SourceIp"]"#);
    }

    #[test]
    fn a_wrong_shape_is_named_by_its_path() {
        let value = serde_json::json!([[1], [2, "three"]]);
        let finding = parse::<Vec<Vec<u8>>>(&value, &FieldPath::of("spec")).unwrap_err();
        assert_eq!(finding.path.to_string(), "spec[1][1]");
    }

    #[test]
    fn a_finding_holds_no_copy_of_a_long_key_or_value() {
        let long = "k".repeat(60_000);
        let value = serde_json::json!({&long: &long});
        type Counts = std::collections::BTreeMap<String, u8>;
        let finding = parse::<Counts>(&value, &FieldPath::of("spec").key(long)).unwrap_err();
        let text = finding.to_string();
        assert!(text.len() < 1000 && text.ends_with("expected u8"), "{text}");
    }

    #[test]
    fn a_mode_softens_a_refusal_and_never_hardens_a_warning() {
        let refusal = Finding::refusal("id", FieldPath::default(), "no");
        let warning = Finding::warning("id", FieldPath::default(), "hm");
        assert_eq!(refusal.under(Enforcement::Audit).effect, Effect::Report);
        assert_eq!(warning.under(Enforcement::Deny).effect, Effect::Warn);
    }

    #[test]
    fn text_stays_on_one_line_and_within_its_size() {
        assert_eq!(printable("a\n\u{1b}[2J"), r"a\n\u{1b}[2J");
        assert_eq!(shortened("ééééé", 8), "éé...");
    }
}
