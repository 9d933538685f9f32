use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::select,
    test_runner::RngSeed,
};
use serde_json::json;

use super::*;

const ALPHA: &str = "iammanager.keikoproj.io/v1alpha1";
const BETA: &str = "iammanager.keikoproj.io/v1beta1";

/// Any JSON, with both versions' field names at every depth.
fn anything() -> impl Strategy<Value = Value> {
    let names = SPELLINGS
        .iter()
        .flat_map(|&(old, new)| [old, new])
        .chain(["spec", "Statement"]);
    let key =
        prop_oneof![4 => select(names.collect::<Vec<_>>()).prop_map(String::from), 1 => ".{0,4}"];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        ".{0,8}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 48, 6, move |inner| {
        prop_oneof![
            1 => vec(inner.clone(), 0..4).prop_map(Value::from),
            4 => btree_map(key.clone(), inner, 0..6).prop_map(|fields| json!(fields)),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..ProptestConfig::default() })]

    #[test]
    fn nothing_is_lost_either_way(spec in anything(), metadata in anything(), status in anything()) {
        for (from, to) in [(ALPHA, BETA), (BETA, ALPHA)] {
            let object = json!({
                "apiVersion": from, "kind": "Iamrole",
                "metadata": metadata, "spec": spec, "status": status,
            });
            let converted = convert(object.clone(), to).unwrap();
            prop_assert_eq!(&converted["apiVersion"], to);
            prop_assert_eq!((&converted["metadata"], &converted["status"]), (&metadata, &status));
            for (old, new) in SPELLINGS {
                let (before, after) = if from == ALPHA { (old, new) } else { (new, old) };
                prop_assert_eq!(converted["spec"].get(after), spec.get(before));
            }
            prop_assert_eq!(&convert(converted, from).unwrap(), &object);
            prop_assert_eq!(&convert(object.clone(), from).unwrap(), &object);
        }
    }
}

#[test]
fn an_object_with_no_spec_gains_none() {
    let converted = convert(json!({"apiVersion": ALPHA, "kind": "Iamrole"}), BETA);
    assert_eq!(
        converted,
        Ok(json!({"apiVersion": BETA, "kind": "Iamrole"}))
    );
}

#[test]
fn another_kind_or_version_is_named() {
    let error = |object, to| convert(object, to).unwrap_err().to_string();
    assert!(error(json!({"apiVersion": "v1", "kind": "Pod"}), BETA).contains(r#"kind "Pod""#));
    assert!(error(json!(7), BETA).contains("only Iamrole"));
    let role = json!({"apiVersion": ALPHA, "kind": "Iamrole"});
    assert!(error(role, "iammanager.keikoproj.io/v2").contains(r#"/v2" is not a version"#));
}

#[test]
fn the_new_version_is_served_with_the_same_schema_under_the_new_names() {
    let version = |name, storage, [policy, role]: [&str; 2]| {
        let spec = json!({
            "required": [policy],
            "properties": {policy: {"type": "object"}, role: {"type": "string"}},
        });
        json!({
            "name": name, "served": true, "storage": storage, "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {"properties": {"spec": spec}}},
        })
    };
    let stored = version("v1alpha1", true, ["PolicyDocument", "RoleName"]);
    let mut crd = CustomResourceDefinition::default();
    crd.spec
        .versions
        .push(serde_json::from_value(stored.clone()).unwrap());
    assert_eq!(
        json!(with_v1beta1(crd).spec.versions),
        json!([stored, version("v1beta1", false, ["policy", "roleName"])])
    );
}

#[test]
fn every_field_of_the_spec_has_both_spellings() {
    let crd = json!(crate::role::iamrole::resource::crd());
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let fields = schema["properties"]["spec"]["properties"].as_object();
    let mut respelled = SPELLINGS.map(|(stored, _)| stored);
    respelled.sort_unstable();
    assert_eq!(Vec::from_iter(fields.unwrap().keys()), respelled);
}
