//! An `aws_iam_policy_document` that is read only during the apply. Its statements are in the plan,
//! with a gap for each value that is not known.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::plan::{Resource, has_mark};
use crate::{
    model::{at, items, items_at, text_at, texts_at},
    role::document::VERSION,
};

const MERGED: [&str; 4] = [
    "source_json",
    "source_policy_documents",
    "override_json",
    "override_policy_documents",
];

/// A policy that allows at least what the document will.
pub struct WidestDocument {
    pub text: String,
    /// The position and the actions of each Allow that was widened.
    pub widened: Vec<(usize, Vec<String>)>,
}

/// `None` if an action, an effect or a part of a Deny is not known, or other documents are merged into it.
pub fn widest(data: Resource) -> Option<WidestDocument> {
    let is_merged = |field: &&str| {
        let value = data.after(field);
        has_mark(data.unknown(field)) || data.text(field).is_some() || !items(value).is_empty()
    };
    if data.kind() != "aws_iam_policy_document"
        || data.is_unknown("statement")
        || data.is_unknown("version")
        || MERGED.iter().any(is_merged)
    {
        return None;
    }
    let (mut statements, mut widened, mut certain) = (Vec::new(), Vec::new(), Vec::new());
    for (index, written) in items(data.after("statement")).iter().enumerate() {
        let gaps = data.unknown("statement").get(index).unwrap_or(&Value::Null);
        let has_gap = |field: &str| gaps == true || has_mark(at(gaps, field));
        if ["effect", "actions", "not_actions"]
            .into_iter()
            .any(has_gap)
        {
            return None;
        }
        let effect = at(written, "effect").as_str().unwrap_or("Allow");
        let is_open = has_gap("resources") || has_gap("not_resources");
        if is_open || has_gap("condition") {
            if effect == "Deny" {
                return None;
            }
            let mut actions: Vec<_> = texts_at(written, "actions").map(str::to_owned).collect();
            if actions.is_empty() {
                actions.push("*".into());
            }
            widened.push((statements.len(), actions));
        }
        let mut statement = Map::from_iter([("Effect".to_owned(), effect.into())]);
        let lists = [
            ("Action", "actions"),
            ("NotAction", "not_actions"),
            ("Resource", "resources"),
            ("NotResource", "not_resources"),
        ];
        for (name, field) in lists.into_iter().take(if is_open { 2 } else { 4 }) {
            if !items_at(written, field).is_empty() {
                statement.insert(name.into(), texts(written, field).into());
            }
        }
        statement.extend(is_open.then(|| ("Resource".into(), "*".into())));
        statement
            .extend((!has_gap("condition")).then(|| ("Condition".into(), conditions(written))));
        let known = texts(written, "resources");
        if is_open && !has_gap("condition") && !known.is_empty() {
            let mut on_known = statement.clone();
            on_known.insert("Resource".into(), known.into());
            certain.push(Value::from(on_known));
        }
        statements.push(Value::from(statement));
    }
    // They come last, so that the others keep their positions.
    statements.append(&mut certain);
    let version = data.text("version").unwrap_or(VERSION);
    (!statements.is_empty()).then(|| WidestDocument {
        text: json!({"Version": version, "Statement": statements}).to_string(),
        widened,
    })
}

/// The provider writes `&{...}` as a policy variable.
fn texts(block: &Value, field: &str) -> Vec<Value> {
    texts_at(block, field)
        .map(|it| it.replace("&{", "${").into())
        .collect()
}

/// Blocks with the same test and variable add up their values.
fn conditions(statement: &Value) -> Value {
    let mut all = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for block in items_at(statement, "condition") {
        let keys = all.entry(text_at(block, "test")).or_default();
        let values = keys.entry(text_at(block, "variable")).or_default();
        values.extend(texts(block, "values"));
    }
    json!(all)
}
