//! Templates such as `{{namespace}}-*`, which give `shop` all that is meant for `shop-eu`.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;
use wildmatch::WildMatch;

use super::Guardrail;
use crate::model::{FieldPath, Finding, Rule, quoted};

const NAMESPACE: &str = "{{namespace}}";
const MOST_WARNINGS: usize = 5;

/// A pattern that grants something, in which a wildcard can extend a namespace's name.
#[derive(Debug, PartialEq)]
pub struct OpenEndedPattern {
    path: FieldPath,
    text: String,
}

/// The open-ended patterns of a guardrail's spec, each once.
pub fn open_ended(spec: &Value) -> Vec<OpenEndedPattern> {
    let (mut found, at) = (Vec::new(), FieldPath::of("spec"));
    for field in ["ceiling", "trust"] {
        if let Some(value) = spec.get(field) {
            gather(value, at.key(field), &mut found);
        }
    }
    let mut seen = HashSet::new();
    found.retain(|pattern| seen.insert(pattern.text.clone()));
    found
}

fn gather(value: &Value, path: FieldPath, found: &mut Vec<OpenEndedPattern>) {
    // Under these, a wider pattern grants less, or a wildcard is plain text.
    let grants_by_pattern = |key: &str| {
        let negated = ["NotResource", "StringNot", "ArnNot"];
        !key.contains("StringEquals") && !negated.iter().any(|word| key.contains(word))
    };
    match value {
        Value::String(text) if is_open_ended(text) => found.push(OpenEndedPattern {
            path,
            text: text.clone(),
        }),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                gather(item, path.index(index), found);
            }
        }
        Value::Object(fields) if value.get("Effect").is_none_or(|effect| effect == "Allow") => {
            for (key, field) in fields.iter().filter(|(key, _)| grants_by_pattern(key)) {
                gather(field, path.key(key.clone()), found);
            }
        }
        _ => {}
    }
}

/// Whether the template and a wildcard are separated only by characters that are valid in a
/// namespace's name.
pub fn is_open_ended(text: &str) -> bool {
    let in_name = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let parts: Vec<_> = text.split(NAMESPACE).collect();
    parts
        .iter()
        .zip(parts.iter().skip(1))
        .any(|(before, after)| {
            before.trim_end_matches(in_name).ends_with(['*', '?'])
                || after.trim_start_matches(in_name).starts_with(['*', '?'])
        })
}

impl Guardrail {
    /// A warning for each pattern that gives a selected namespace what it gives another.
    /// `is_selected` says whether the guardrail selects a namespace.
    pub fn overlaps<'a>(
        &self,
        namespaces: impl Iterator<Item = &'a str>,
        is_selected: impl Fn(&str) -> bool,
    ) -> Vec<Finding> {
        if self.rules.open_ended.is_empty() {
            return Vec::new();
        }
        let namespaces: BTreeSet<_> = namespaces.collect();
        let selected = namespaces.iter().copied();
        let selected: HashSet<_> = selected.filter(|name| is_selected(name)).collect();
        // A name has at most 63 characters, so this is linear in the number of namespaces.
        let lengths: BTreeSet<_> = selected.iter().map(|name| name.len()).collect();
        let mut pairs = Vec::new();
        for longer in namespaces {
            for length in lengths.range(..longer.len()) {
                let parts = (0..longer.len()).map(|start| longer.get(start..start + length));
                let shorter = parts.flatten().filter(|part| selected.contains(part));
                pairs.extend(shorter.map(|shorter| (shorter, longer)));
            }
        }
        let warning = |pattern: &OpenEndedPattern| {
            let filled = |name| pattern.text.replace(NAMESPACE, name);
            let (shorter, longer) = pairs.iter().find(|(shorter, longer)| {
                WildMatch::new(&filled(shorter)).matches(&filled(longer))
            })?;
            let message = format!(
                "{} gives the namespace {} what is meant for the namespace {}; put a character \
                 that no namespace can hold, such as \"/\", \"_\" or \".\", between {NAMESPACE} and \
                 the wildcard",
                quoted(&pattern.text),
                quoted(shorter),
                quoted(longer),
            );
            let path = pattern.path.clone();
            Some(Finding::warning(Rule::DoubtfulGuardrail, path, message))
        };
        let warnings = self.rules.open_ended.iter().filter_map(warning);
        warnings.take(MOST_WARNINGS).collect()
    }
}
