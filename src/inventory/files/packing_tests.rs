//! Packing, and reading a list item by item, must change nothing but the cost.

use serde_json::json;

use super::*;
use crate::inventory::Stored;

/// Packs Deployments.
struct Deployments;

impl Kinds for Deployments {
    fn is_namespaced(&self, _: &Value) -> bool {
        true
    }

    fn context_scope(&self, _: &Value) -> Option<ContextScope> {
        None
    }

    fn apply_defaults(&self, _: &mut Value) {}

    fn is_packed(&self, object: &Value) -> bool {
        text_at(object, "kind") == "Deployment"
    }

    fn reads_aws_output(&self) -> bool {
        true
    }
}

fn parse(text: &str, mib: u32, packs: bool) -> Contents {
    let limit = &MemoryLimit::new(mib);
    let options = Options {
        namespace: Some("shop"),
        portreeve_namespace: None,
        kinds: &Deployments,
        limit,
    };
    let reading = Reading {
        reads_aws: true,
        packing: packs.then_some(&options),
    };
    Contents::parse("a", text, limit, reading)
}

fn list(items: &[&str]) -> String {
    let items = items.join(",\n");
    format!("\n{{\"apiVersion\": \"v1\", \"items\": [\n{items}], \"kind\": \"List\"}}\n")
}

#[test]
fn a_list_gives_the_same_values_lines_errors_and_warnings() {
    let role = |rest: &str| format!("{{\"apiVersion\": \"v1\",\n\"kind\": \"Role\",\n{rest}}}");
    let nested = |levels| {
        role(&format!(
            "\"a\": {}{}",
            "[".repeat(levels),
            "]".repeat(levels)
        ))
    };
    for second in [
        role(r#""a": [1.0, 1e3, 18446744073709551615, null, "on", "\u00e9"], "<<": {}"#),
        role(r#""a": 1, "a": 1"#),
        role(r#""a": 1, "a": 2"#),
        role(r#""a": 1e999"#),
        role(r#""items": []"#),
        nested(values::MAX_DEPTH - 3),
        nested(values::MAX_DEPTH - 2),
        list(&[&role(r#""a": 2"#)]),
        r#"{"kind": "Role", "metadata": {"name": "untyped"}}"#.into(),
        "7".into(),
    ] {
        let text = list(&[&role("\n\"a\": 1"), &second]);
        let [by_item, whole] = [true, false].map(|packs| {
            let contents = parse(&text, 64, packs);
            let paths = [FieldPath::default(), FieldPath::of("a")];
            let show = |it: &Document| (it.value.clone(), paths.each_ref().map(|at| it.line(at)));
            let problems = contents.errors.iter().chain(&contents.warnings);
            let problems: Vec<_> = problems.map(Error::to_string).collect();
            (
                Vec::from_iter(contents.documents.iter().map(show)),
                problems,
            )
        });
        assert_eq!(by_item, whole, "{second}");
    }
}

fn unpacked(text: &str) -> Vec<Value> {
    let documents = parse(text, 1, true).documents.into_iter();
    let stored = documents.map(|it| Stored::Packed(it.packed.unwrap()));
    stored.map(|it| it.value().into_owned()).collect()
}

#[test]
fn packed_objects_fit_where_their_values_would_not_and_are_read_as_stored() {
    let object = |metadata| {
        let spec = vec![json!({"a": 1}); 20];
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
    };
    let written = object(json!({"labels": {"a": null}, "managedFields": []})).to_string();
    let stored = object(json!({"labels": {"a": ""}, "namespace": "shop"}));
    for text in [
        list(&[written.as_str(); 100]),
        format!("---\n{written}\n").repeat(100),
    ] {
        assert_eq!(parse(&text, 1, false).errors.len(), 1);
        assert_eq!(
            unpacked(&text).iter().filter(|it| **it == stored).count(),
            100
        );
    }
    let too_many = list(&[written.as_str(); 1000]);
    assert_eq!(parse(&too_many, 1, true).errors.len(), 1);
}

#[test]
fn a_key_that_the_json_library_reserves_is_packed_like_any_other() {
    let spec = json!({"$serde_json::private::RawValue": "{"});
    let object = json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec});
    assert_eq!(unpacked(&list(&[&object.to_string()])), [object]);
}
