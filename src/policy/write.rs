//! Writes statements back as IAM's JSON. `Sid` and `Principal` are not kept.

use serde_json::{Map, Value};

use super::{
    pattern::{ESCAPED_BRACE, Pattern},
    statement::{Constraint, Entries, Statement},
};

impl Statement {
    pub fn to_json(&self) -> Value {
        let name = |constraint: &Constraint, name: &str| {
            format!("{}{name}", if constraint.negated { "Not" } else { "" })
        };
        let effect = if self.allows { "Allow" } else { "Deny" };
        let mut fields = Map::from_iter([
            ("Effect".into(), effect.into()),
            (name(&self.action, "Action"), self.action.to_json()),
            (name(&self.resource, "Resource"), self.resource.to_json()),
        ]);
        if !self.conditions.is_empty() {
            let conditions = self.conditions.iter().map(AsRef::as_ref);
            fields.insert("Condition".into(), condition_block(conditions));
        }
        fields.into()
    }
}

/// The value of a `Condition`. No two may have the same operator and key.
pub fn condition_block<'a>(conditions: impl IntoIterator<Item = &'a Constraint>) -> Value {
    let mut block = Map::new();
    for condition in conditions {
        let keys = block.entry(&condition.spelling.operator);
        if let Value::Object(keys) = keys.or_insert_with(|| Map::new().into()) {
            keys.insert(condition.spelling.key.clone(), condition.to_json());
        }
    }
    block.into()
}

impl Constraint {
    /// Its entries as IAM would be given them, each once.
    pub fn texts(&self) -> Vec<String> {
        let Entries::Patterns(patterns) = &self.entries else {
            return self.spelling.values.clone();
        };
        let mut seen = std::collections::HashSet::new();
        let texts = patterns.iter().map(Pattern::for_iam);
        texts.filter(|text| seen.insert(text.clone())).collect()
    }

    fn to_json(&self) -> Value {
        match self.texts().as_slice() {
            [only] => only.as_str().into(),
            several => several.into(),
        }
    }
}

impl Pattern {
    fn for_iam(&self) -> String {
        if self.dialect.templates && self.dialect.variables {
            self.text.replace(ESCAPED_BRACE, "{")
        } else {
            self.text.clone()
        }
    }
}
