use std::fs;

use serde_json::json;

use super::*;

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

fn from_bytes(bytes: impl AsRef<[u8]>) -> Result<Vec<Document>, Error> {
    let text = decode(bytes.as_ref()).map_err(|cause| Error::new("a.yaml", cause))?;
    parse("a.yaml".into(), text)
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
        [json!({"a": "😀/", "b": 1000.0, "<<": {}})]
    );
}

#[test]
fn a_typed_list_gives_its_kind_to_its_items() {
    assert_eq!(
        values("{apiVersion: v1, kind: PodList, items: [{}]}"),
        [json!({"apiVersion": "v1", "kind": "Pod"})]
    );
}

#[test]
fn a_repeated_key_is_an_error_in_yaml_and_in_json() {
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
    assert!(refusal("{}\n{}\n").contains("in one array"));
    assert!(refusal("commit: 1234e567").contains("quote it"));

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
    file.as_file().set_len(MAX_BYTES as u64 + 1).unwrap();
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

    let inputs = gather(&[folder.path().to_owned(), pod]);
    assert_eq!((inputs.objects.len(), inputs.other_documents), (2, 1));
    let [error] = inputs.errors.as_slice() else {
        panic!("{:?}", inputs.errors);
    };
    let message = error.to_string();
    assert!(message.contains("typo.yaml:1: this object needs a field \"kind\""));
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
    inputs.default_to("shop");
    let objects = inputs.objects.iter();
    let namespaces: Vec<_> = objects
        .map(|one| text_at(&one.value, "/metadata/namespace"))
        .collect();
    assert_eq!(namespaces, ["shop", "own", ""]);
}
