use serde_json::json;

use super::*;
use crate::{audit::checks::tests::hardened, model::Severity};

fn compile(source: &str) -> anyhow::Result<CompiledCheck> {
    CompiledCheck::compile(&CustomCheck {
        id: "ACME-1".into(),
        severity: Severity::Low,
        kinds: vec!["*".into()],
        fails_when: source.into(),
        message: "fails".into(),
    })
}

fn message(source: &str, object: &Value) -> Option<String> {
    let failures = CompiledCheck::run_all([compile(source).unwrap()].iter(), object);
    failures
        .into_iter()
        .next()
        .map(|failure| failure.finding.message)
}

#[test]
fn metering_changes_no_answer() {
    for source in [
        "!has(object.metadata.labels)",
        "object.spec.replicas + 1 == 3",
        "object.metadata.?labels.team.orValue('none') == 'none'",
        "object.metadata[?'name'] == optional.of('web')",
        "object.spec.template.spec.containers.all(c, c.image.matches(':[0-9.]+$'))",
        "object.spec.template.spec.containers.exists_one(c, 'resources' in c)",
        "[1, 2, 3].filter(n, n > 1).map(n, string(n * 2)).join('-') == '4-6'",
        "object.kind.lowerAscii().replace('ment', object.metadata.name.replace('w', '')) == 'deployeb'",
        "size({'a': object.kind}) == 1 ? type(object.kind) == string : false",
        "object.missing || true",
    ] {
        assert_eq!(
            message(source, &hardened()).as_deref(),
            Some("fails"),
            "{source}"
        );
        assert_eq!(
            message(&format!("!({source})"), &hardened()),
            None,
            "{source}"
        );
    }
}

#[test]
fn costly_checks_run_out_of_steps_whatever_absorbs_the_error() {
    let object = json!({"list": vec![1; 2000], "text": "a".repeat(200_000)});
    let doubling = format!("[object.text]{}.size() == 0", ".map(x, x + x)".repeat(12));
    for source in [
        "object.list.exists(a, object.list.exists(b, object.list.exists(c, false)))",
        "object.list.all(a, object.list.all(b, true)) && false",
        "object.list.map(a, object).size() == 0",
        "object.list.map(a, object.?text).size() == 0",
        "object.list.exists(a, 2 in object.list)",
        "object.text.replace('a', object.text) == ''",
        "object.list.map(a, '').join(object.text) == ''",
        &doubling,
    ] {
        let message = message(source, &object).unwrap();
        assert!(
            message.contains("limit of 1000000 steps"),
            "{source}: {message}"
        );
    }
}

#[test]
fn a_check_that_runs_out_of_steps_leaves_the_next_its_own() {
    let costly = "object.list.exists(a, object.list.exists(b, false))";
    let checks = [costly, "object.list.exists(a, a == 2)"].map(|it| compile(it).unwrap());
    let failures = CompiledCheck::run_all(checks.iter(), &json!({"list": vec![1; 2000]}));
    assert_eq!(failures.len(), 1);
    assert!(
        failures[0]
            .finding
            .message
            .contains("limit of 1000000 steps")
    );
}

#[test]
fn a_check_sees_nothing_that_the_server_changes_by_itself() {
    let object = json!({"metadata": {"name": "a", "generation": 2, "labels": null}, "status": {}});
    let source = "object == {'metadata': {'name': 'a'}}";
    assert_eq!(message(source, &object).as_deref(), Some("fails"));
}

#[test]
fn a_large_config_map_fits_the_budget() {
    let data: Value = (0..2000)
        .map(|n| (format!("key{n}"), json!("v".repeat(400))))
        .collect();
    let source = "object.data.exists(k, k in object.data && object.data[k].contains('BEGIN'))";
    assert_eq!(message(source, &json!({"data": data})), None);
}

#[test]
fn a_check_without_a_verdict_fails_and_quotes_no_value() {
    let object = json!({"data": {"a": "hunter2", "b": "ject"}, "status": {"ready": true}});
    for (source, expected) in [
        ("object.status.ready", "there is no field \"status\""),
        ("object.data[object.data.a] == ''", "a map lacks a key"),
        ("object.data[object.data.b] == ''", "a map lacks a key"),
        ("object.data['x.y/z'] == ''", "no field \"x.y/z\""),
        ("object.data.a", "it gives a string"),
        ("int(object.data.a) > 1", "could not be evaluated"),
        ("object.data.a + 1 > 1", "could not be evaluated"),
    ] {
        let message = message(source, &object).unwrap();
        assert!(
            message.contains(expected) && !message.contains("hunter2"),
            "{source}: {message}"
        );
    }
}

#[test]
fn mistakes_are_refused_when_compiled() {
    for (source, expected) in [
        ("object.", "not valid CEL at 1:"),
        ("", "not valid CEL"),
        ("obj.kind == 'Pod'", "no variable \"obj\""),
        ("[1].all(x, true) && x", "no variable \"x\""),
        ("object.kind.startswith('P')", "did you mean startsWith?"),
        (
            &format!("{}true{}", "(".repeat(500), ")".repeat(500)),
            "not valid CEL",
        ),
        (&"true || ".repeat(600), "the limit is 4096 bytes"),
    ] {
        let error = compile(source).err().unwrap().to_string();
        assert!(error.contains(expected), "{source}: {error}");
    }
}

#[test]
fn the_deepest_expressions_allowed_fit_a_thread_s_stack() {
    for (open, close) in [
        ("(", ")"),
        ("string(", ")"),
        ("", ".replace('a', 'b')"),
        ("[", "][0]"),
    ] {
        let nested = |n: usize| format!("{}object.kind{} != ''", open.repeat(n), close.repeat(n));
        let deepest = (1..40)
            .rev()
            .map(nested)
            .find(|source| compile(source).is_ok())
            .unwrap();
        assert_eq!(
            message(&deepest, &hardened()).as_deref(),
            Some("fails"),
            "{deepest}"
        );
    }
}
