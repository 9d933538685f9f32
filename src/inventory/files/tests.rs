use std::fs;

use serde_json::json;

use super::{find::MAX_FILE_BYTES, objects::gather, values::MAX_DEPTH, *};

const POD: &str = "\
apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  containers:
    - name: app
      args:
        - one
        - two
";

fn roomy() -> MemoryLimit {
    MemoryLimit::new(DEFAULT_MEMORY_MIB)
}

fn from_bytes(bytes: impl AsRef<[u8]>) -> Result<Vec<Document>, Error> {
    let text = find::decode(bytes.as_ref(), 0, &roomy());
    let text = text.map_err(|cause| Error::new("a.yaml", cause))?;
    let contents = Contents::parse("a.yaml", &text, &roomy(), Reading::default());
    contents
        .errors
        .into_iter()
        .next()
        .map_or(Ok(contents.documents), Err)
}

fn messages(errors: &[Error]) -> Vec<String> {
    errors.iter().map(Error::to_string).collect()
}

fn values(bytes: impl AsRef<[u8]>) -> Vec<Value> {
    let documents = from_bytes(bytes).unwrap();
    documents.into_iter().map(|one| one.value).collect()
}

fn refusal(bytes: impl AsRef<[u8]>) -> String {
    from_bytes(bytes).unwrap_err().to_string()
}

#[test]
fn every_way_of_saving_a_file_gives_the_same_value() {
    let clean = values(POD);
    let utf16 = format!("\u{feff}{POD}");
    let utf16: Vec<u8> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let pretty = serde_json::to_string_pretty(&clean[0]).unwrap();
    let saved = [
        POD.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{POD}").into_bytes(),
        format!("---\n# nothing\n---\n{POD}---\n\n---\nnull\n").into_bytes(),
        utf16,
        pretty.replace("  ", "\t").into_bytes(),
        POD.replace('\n', "\r\r\n").into_bytes(),
        format!("# a\n---\n\u{feff}{POD}...\n--- # b\n").into_bytes(),
        json!({"kind": "List", "items": clean}).to_string().into(),
    ];
    for bytes in saved {
        assert_eq!(values(&bytes), clean, "{}", bytes.escape_ascii());
    }
}

#[test]
fn scalars_are_read_as_kubectl_reads_them() {
    assert_eq!(
        values("{mode: 0644, flag: yes, version: 2012-10-17}"),
        [json!({"mode": 420, "flag": true, "version": "2012-10-17"})]
    );
    assert_eq!(
        values(r#"{"a":"\ud83d\ude00\/","b":1e3,"<<":{}}"#),
        [json!({"a": "😀/", "b": 1000, "<<": {}})]
    );
}

#[test]
fn a_long_decimal_has_one_value_in_json_and_in_yaml() {
    for text in [
        "0.9999999999999999",
        "985.6906946328695",
        "0.21291890726713458",
    ] {
        let expected = [json!({"a": text.parse::<f64>().unwrap()})];
        assert_eq!(values(format!(r#"{{"a": {text}}}"#)), expected);
        assert_eq!(values(format!("a: {text}")), expected);
    }
}

#[test]
fn what_only_looks_like_a_number_or_a_keyword_stays_text() {
    for text in [
        "5e73012",
        "-1e999",
        "yEs",
        "nULL",
        "0x1FFFFFFFFFFFFFFFFF",
        "1.2.3",
        "100m",
        "1:30",
        "inf",
        "NaN",
    ] {
        assert_eq!(
            values(format!("kind: A\né: [&a {text}, *a]"))[0]["é"],
            json!([text, text])
        );
    }
}

#[test]
fn keys_are_spelt_as_kubectl_sends_them() {
    assert_eq!(
        values("{kind: A, on: a, 0x10: b, 010: c, 'no': d, 1e999: e}"),
        [json!({"kind": "A", "true": "a", "16": "b", "8": "c", "no": "d", "1e999": "e"})]
    );
}

#[test]
fn what_kubectl_would_read_otherwise_is_refused_in_an_object_and_harmless_elsewhere() {
    for (field, cause) in [
        ("account: 012345678901", "reads 012345678901 as a number"),
        ("account: 012345670123", "reads 012345670123 as a number"),
        ("1.10: a", "reads 1.10 as a number"),
        ("a: 1_000.5", "as a number"),
        ("a: [b:]", "quote the value"),
        ("a: [b?c]", "quote the value"),
        ("a: &b:c d", "anchor's name"),
        ("a: !Ref 12", "the tag !Ref"),
    ] {
        let message = refusal(format!("kind: A\n{field}"));
        assert!(
            message.starts_with("a.yaml:2: ") && message.contains(cause),
            "{message}"
        );
        assert_eq!(values(field).len(), 1);
    }
    assert_eq!(
        values("account: 012345670123"),
        [json!({"account": "012345670123"})]
    );
}

#[test]
fn an_object_that_only_kubectl_would_see_is_refused() {
    for (text, cause) in [
        ("# note\u{2028}kind: Pod", "U+2028"),
        ("# note\u{85}kind: Pod", "U+0085"),
        ("{?kind: Pod}", "quote the value"),
        ("! <<: {kind: Pod}", "remove its tag"),
        ("!<!> '<<': {kind: Pod}", "remove its tag"),
        ("{a: !b[ c, kind: Pod, d: !e] f}", "while scanning a tag"),
        ("{a: !!str, kind: Pod}", "put a space after the tag"),
        (
            "{apiVersion: v1, kind: Secret, items: [{kind: Pod}]}",
            "in place of the object",
        ),
    ] {
        assert!(refusal(text).contains(cause), "{}", refusal(text));
    }
    assert_eq!(
        values("{kind: A, items: [{kind: Pod}]}"),
        [json!({"kind": "Pod"})]
    );
    assert_eq!(values("{\"a\": \"\u{2028}\"}"), [json!({"a": "\u{2028}"})]);
}

#[test]
fn a_document_that_kubectl_would_not_see_is_refused() {
    for text in ["kind: A\n...\nkind: B\n", "kind: A\r---\rkind: B\r"] {
        assert!(
            refusal(text).contains("would not read"),
            "{}",
            refusal(text)
        );
    }
    assert!(refusal("kind: A\n--- {kind: B}\n").starts_with("a.yaml:2: kubectl takes only"));
}

#[test]
fn a_merge_is_read_unless_it_would_overwrite_an_earlier_key() {
    let merged =
        |mapping: &str| format!("a: &a {{p: 1, q: 1}}\nb: &b {{q: 2, r: 2}}\nc: {mapping}");
    for (mapping, expected) in [
        (
            "{<<: *a, on: 0x10, 0x10: on}",
            json!({"p": 1, "q": 1, "true": 16, "16": true}),
        ),
        ("{<<: *a, p: 3}", json!({"p": 3, "q": 1})),
        ("{z: 3, p: 1, <<: *a}", json!({"p": 1, "q": 1, "z": 3})),
        ("{<<: [*a, *b]}", json!({"p": 1, "q": 1, "r": 2})),
        ("{!!merge <<: *a}", json!({"p": 1, "q": 1})),
        ("{'<<': *b}", json!({"<<": {"q": 2, "r": 2}})),
    ] {
        assert_eq!(values(merged(mapping))[0]["c"], expected, "{mapping}");
    }
    for (mapping, cause) in [
        ("{p: 3, <<: *a}", "overwrite the earlier key \"p\""),
        ("{<<: *a, <<: *b}", "overwrite the earlier key \"q\""),
        ("{<<: *a, p: 3, p: 4}", "duplicate key \"p\""),
        ("{<<: *a, '<<': *b}", "both a merge key"),
        ("{<<: [{1: a}, {'1': b}]}", "duplicate key \"1\""),
        ("{<<: text}", "takes a mapping"),
    ] {
        let message = refusal(merged(mapping));
        assert!(
            message.starts_with("a.yaml:3: ") && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn a_key_repeated_with_its_value_is_only_warned_of() {
    let contents = Contents::parse(
        "a.yaml",
        "kind: A\nb: [1]\nb: [1.0]\n",
        &roomy(),
        Reading::default(),
    );
    assert_eq!(contents.documents[0].value, json!({"kind": "A", "b": [1]}));
    assert_eq!(
        messages(&contents.warnings),
        ["a.yaml:3: a key is repeated with the same value; remove one"]
    );
}

#[test]
fn a_bad_document_costs_only_itself() {
    let text = format!("a: [\n---\n{POD}---\na: 1\na: 2\n---\na: \"b\n---\n{POD}");
    let contents = Contents::parse("a.yaml", &text, &roomy(), Reading::default());
    let root = FieldPath::default();
    let lines: Vec<_> = contents.documents.iter().map(|it| it.line(&root)).collect();
    assert_eq!((lines, contents.errors.len()), (vec![3, 19], 3));
    assert!(messages(&contents.errors)[1].starts_with("a.yaml:15: duplicate"));

    let contents = Contents::parse(
        "a.yaml",
        &"[\n---\n".repeat(1000),
        &roomy(),
        Reading::default(),
    );
    assert_eq!(contents.errors.len(), MAX_ERRORS_IN_A_FILE + 1);
}

#[test]
fn json_objects_may_follow_one_another() {
    let documents = from_bytes("{\"a\": 1}\n\n{\"b\":\n2}{\"c\": 3}\n").unwrap();
    let root = FieldPath::default();
    let read: Vec<_> = documents
        .iter()
        .map(|it| (it.line(&root), it.value.clone()))
        .collect();
    assert_eq!(
        read,
        [
            (1, json!({"a": 1})),
            (3, json!({"b": 2})),
            (4, json!({"c": 3}))
        ]
    );
}

#[test]
fn memory_is_counted_across_documents_with_aliases_expanded() {
    let aliases = vec!["*a"; 100].join(", ");
    let document = format!("a: &a [{{b: 1}}, {{b: 2}}]\nc: [{aliases}]\n---\n");
    let contents = Contents::parse(
        "a.yaml",
        &document.repeat(100),
        &MemoryLimit::new(1),
        Reading::default(),
    );
    assert!((3..8).contains(&contents.documents.len()));
    let [message] = messages(&contents.errors).try_into().unwrap();
    assert!(message.contains("limit of 1 MiB"), "{message}");

    let endless = find::decode(std::io::repeat(b'#'), 0, &MemoryLimit::new(1));
    assert!(endless.unwrap_err().to_string().contains("limit of 1 MiB"));
}

#[test]
fn a_typed_list_gives_its_kind_to_its_items() {
    assert_eq!(
        values("{apiVersion: v1, kind: PodList, items: [{}]}"),
        [json!({"apiVersion": "v1", "kind": "Pod"})]
    );
}

#[test]
fn a_key_repeated_with_another_value_is_an_error_in_yaml_and_in_json() {
    for text in [
        "Effect: Deny\nEffect: Allow\n",
        "{\"Effect\": \"Deny\",\n\"Effect\": \"Allow\"}",
    ] {
        let message = refusal(text);
        assert!(message.starts_with("a.yaml:2: duplicate"), "{message}");
        assert!(message.contains("Effect"), "{message}");
    }
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert_eq!(values(nested(MAX_DEPTH)).len(), 1);
    assert!(refusal(nested(MAX_DEPTH + 1)).contains("limit of 64 levels"));
    assert!(refusal(nested(100_000)).contains("limit"));
    assert!(refusal(b"a: 1\nb: caf\xe9\n").contains("line 2 is not UTF-8"));
    assert!(refusal("a: 1\n{{- if .Values.b }}\nb: 2\n").contains("render it first"));
    assert!(refusal("a:\u{a0}1\nb: 2\n").contains("non-breaking space"));
    assert!(refusal("{a: 1}\n{b: 2}\n").contains("---"));
    assert!(refusal("ratio: .inf").contains("quote it"));
    assert!(refusal("%YAML 1.1\n---\na: 1\n").contains("no directives"));
    let long = format!("a: {}", "x".repeat(scan::MAX_SCALAR_BYTES + 1));
    assert!(refusal(long).contains("longer than the limit"));

    let mut bomb = String::from("a0: &a0 [x, x, x, x, x, x, x, x]\n");
    for level in 1..12 {
        let aliases = vec![format!("*a{}", level - 1); 8].join(", ");
        bomb += &format!("a{level}: &a{level} [{aliases}]\n");
    }
    let message = refusal(bomb);
    assert!(message.contains("alias"), "{message}");
}

#[test]
fn an_oversized_file_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(MAX_FILE_BYTES as u64 + 1).unwrap();
    let message = read(file.path()).unwrap_err().to_string();
    assert!(message.contains("limit of 256 MiB"), "{message}");
}

#[test]
fn a_path_leads_to_its_line_or_to_the_nearest_field_that_exists() {
    let documents = from_bytes(format!("# first\n---\n---\n{POD}---\n{POD}")).unwrap();
    let container = FieldPath::of("spec.containers").index(0);
    assert_eq!(documents[0].line(&FieldPath::default()), 4);
    assert_eq!(documents[0].line(&FieldPath::of("spec.containers")), 9);
    assert_eq!(documents[0].line(&container.key("args").index(1)), 13);
    assert_eq!(documents[1].line(&container.key("resources")), 21);
}

#[test]
fn lines_are_found_in_lists_and_behind_aliases() {
    let text = "kind: List\nitems:\n- a: &x\n    b: 1\n- z: 0\n  a: *x\n";
    let documents = from_bytes(text).unwrap();
    assert_eq!(documents[0].line(&FieldPath::of("a.b")), 4);
    assert_eq!(documents[1].line(&FieldPath::of("a.b")), 6);
}

#[test]
fn a_folder_gives_each_manifest_once_and_names_the_broken_ones() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    };
    let pod = write("deep/pod.YML", POD);
    write("array.json", &json!(values(POD)).to_string());
    write("values.yaml", "replicas: 2");
    write("notes.txt", "{");
    write(".git/pod.yaml", POD);
    std::os::unix::fs::symlink("gone", folder.path().join("build")).unwrap();
    write("typo.yaml", &POD.replace("kind", "Kind"));

    let inputs = gather(
        &[folder.path().to_owned(), pod],
        &roomy(),
        Reading::default(),
    );
    assert_eq!((inputs.objects.len(), inputs.other_documents.len()), (2, 1));
    let [error] = inputs.errors.as_slice() else {
        panic!("{:?}", inputs.errors);
    };
    let message = error.to_string();
    assert!(message.contains("typo.yaml:1: this object needs a field \"kind\""));
}

#[test]
fn each_path_must_yield_an_object() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("unfilled")).unwrap();
    let mut paths = vec![folder.path().to_owned(), folder.path().join("unfilled")];
    for (name, text) in [
        ("pod.yaml", POD),
        ("blank.yaml", "# nothing\n"),
        ("failed.yaml", "Error: no such chart"),
        ("list.yaml", "{apiVersion: v1, kind: List, items: []}"),
    ] {
        paths.push(folder.path().join(name));
        fs::write(folder.path().join(name), text).unwrap();
    }
    let inputs = gather(&paths, &roomy(), Reading::default());
    let named = inputs
        .errors
        .iter()
        .map(|it| it.place.rsplit('/').next().unwrap());
    assert_eq!(
        Vec::from_iter(named),
        ["unfilled", "blank.yaml", "failed.yaml", "list.yaml"]
    );
    assert_eq!(inputs.objects.len(), 1);
}

#[test]
fn blank_labels_annotations_and_settings_are_empty_text() {
    let folder = tempfile::tempdir().unwrap();
    let text = "\
{apiVersion: v1, kind: ConfigMap, metadata: {labels: {a: }, annotations: {b: ~}}, data: {c: }}
---
{apiVersion: apps/v1, kind: Deployment, spec: {template: {metadata: {labels: {a: }}}}}";
    fs::write(folder.path().join("a.yaml"), text).unwrap();
    let mut inputs = gather(&[folder.path().to_owned()], &roomy(), Reading::default());
    inputs.fill_blanks();
    let objects = inputs.objects;
    assert_eq!(
        objects[0].value["metadata"],
        json!({"labels": {"a": ""}, "annotations": {"b": ""}})
    );
    assert_eq!(objects[0].value["data"]["c"], "");
    assert_eq!(
        objects[1].value["spec"]["template"]["metadata"]["labels"]["a"],
        ""
    );
}

#[test]
fn only_namespaced_objects_that_name_none_get_the_default_namespace() {
    let text = "\
{kind: Pod, metadata: {}}
---
{kind: Pod, metadata: {namespace: own}}
---
{kind: IamGuardrail, metadata: {}}";
    let mut inputs = Inputs {
        objects: from_bytes(text).unwrap(),
        ..Inputs::default()
    };
    inputs.default_to("shop", |object| object["kind"] == "Pod");
    let objects = inputs.objects.iter();
    let namespaces: Vec<_> = objects
        .map(|one| text_at(&one.value, "metadata.namespace"))
        .collect();
    assert_eq!(namespaces, ["shop", "own", ""]);
}
