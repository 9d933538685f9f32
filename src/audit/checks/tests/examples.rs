//! For every check, a small object that fails it.

use std::collections::BTreeSet;

use rand::{
    RngExt, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, IteratorRandom},
};
use serde_json::{Value, json};

use super::{failed, hardened, patched};
use crate::audit::{
    checks::{self, registries::hosts},
    fuzz::exercise,
    kinds::Kind,
};

/// A line holds the checks that fail (`-` for none), how the object is built, and a piece of YAML.
const EXAMPLES: &str = include_str!("examples.txt");

fn build(how: &str, piece: &Value) -> Value {
    let pod = |patch: Value| patched(hardened(), &json!({"spec": {"template": {"spec": patch}}}));
    let container = |patch: &Value| {
        let usual = hardened()["spec"]["template"]["spec"]["containers"][0].clone();
        pod(json!({"containers": [patched(usual, patch)]}))
    };
    match how {
        "deployment" => patched(hardened(), piece),
        "pod" => pod(piece.clone()),
        "volume" => pod(json!({"volumes": [piece]})),
        "container" => container(piece),
        "context" => container(&json!({"securityContext": piece})),
        "Role" | "ClusterRole" => {
            let rule = |it: &Value| json!({"apiGroups": [it[0]], "resources": [it[1]], "verbs": it[2], "resourceNames": it[3]});
            json!({"kind": how, "rules": piece.as_array().unwrap().iter().map(rule).collect::<Value>()})
        }
        kind => patched(json!({"kind": kind}), piece),
    }
}

fn examples() -> impl Iterator<Item = (BTreeSet<String>, Value)> {
    EXAMPLES
        .lines()
        .filter(|line| !line.is_empty())
        .map(|line| {
            let [ids, how, yaml] = line
                .splitn(3, " | ")
                .collect::<Vec<_>>()
                .try_into()
                .unwrap();
            let yaml = yaml
                .replace("TRUSTED", hosts::TRUSTED[0])
                .replace("OPEN", hosts::OPEN_TO_ALL);
            let ids = ids
                .split(' ')
                .filter(|id| *id != "-")
                .map(|id| checks::named(id).unwrap().id.to_owned());
            (
                ids.collect(),
                build(how, &serde_saphyr::from_str(&yaml).unwrap()),
            )
        })
}

#[test]
fn each_example_fails_exactly_its_checks() {
    let wrong =
        examples().map(|(expected, object)| (failed(&object), expected, object.to_string()));
    assert_eq!(
        wrong
            .filter(|(found, expected, _)| found != expected)
            .collect::<Vec<_>>(),
        []
    );
}

#[test]
fn every_check_has_an_example() {
    let shown: BTreeSet<_> = examples().flat_map(|(ids, _)| ids).collect();
    let missing = checks::all()
        .map(|check| check.id)
        .filter(|id| !shown.contains(*id));
    assert_eq!(missing.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_template_is_judged_alike_in_every_kind_of_workload() {
    let template = build("pod", &json!({"hostPID": true}))["spec"]["template"].clone();
    let controller = json!({"template": template});
    let mut specs = vec![
        ("Pod", template["spec"].clone()),
        ("CronJob", json!({"jobTemplate": {"spec": controller}})),
    ];
    let kinds = "DaemonSet DeploymentConfig Job ReplicaSet ReplicationController StatefulSet";
    specs.extend(kinds.split(' ').map(|kind| (kind, controller.clone())));
    for (kind, spec) in specs {
        let api_version = match Kind::named(kind) {
            Some(kind) => kind.resource().api_version,
            None => "apps.openshift.io/v1".into(),
        };
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "a"}, "spec": spec});
        assert_eq!(Vec::from_iter(failed(&object)), ["KSV-0010"], "{kind}");
    }
}

/// Puts `value` in place of a random part of `object`.
fn graft(object: &mut Value, value: Value, random: &mut StdRng) {
    let child = match object {
        Value::Object(fields) => fields.values_mut().choose(random),
        Value::Array(items) => items.iter_mut().choose(random),
        _ => None,
    };
    match child {
        Some(child) if random.random_bool(0.75) => graft(child, value, random),
        Some(child) => *child = value,
        None => *object = value,
    }
}

#[test]
fn misshapen_objects_are_judged_without_panic_and_by_what_is_hashed() {
    let objects: Vec<_> = examples().map(|(_, object)| object).collect();
    let junk = json!([
        null,
        true,
        -1.5,
        "",
        "é/:@",
        "kube-system",
        "Pod",
        "CronJob",
        [],
        [null],
        {}
    ]);
    let (junk, mut random) = (junk.as_array().unwrap(), StdRng::seed_from_u64(1));
    for _ in 0..1000 {
        let mut pick = || objects.choose(&mut random).unwrap();
        let mut object = patched(pick().clone(), pick());
        for _ in 0..2 {
            graft(
                &mut object,
                junk.choose(&mut random).unwrap().clone(),
                &mut random,
            );
        }
        exercise(&object.to_string());
    }
}
