//! Fixtures, and what holds for the tables as a whole.

mod examples;
mod manual;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::audit::{checks, fuzz::exercise, settings::Settings};

/// A Deployment that passes every check.
pub fn hardened() -> Value {
    let resources = json!({"cpu": "1", "memory": "1Gi"});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web", "namespace": "shop"},
        "spec": {"replicas": 2, "template": {"spec": {
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": 10001,
                "runAsGroup": 10001,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [{
                "name": "main",
                "image": "web:1.2",
                "resources": {"requests": resources, "limits": resources},
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
        }}},
    })
}

pub fn patched(mut object: Value, patch: &Value) -> Value {
    json_patch::merge(&mut object, patch);
    object
}

pub fn test_data(file: &str) -> String {
    let folder = std::env::var("PORTREEVE_TEST_DATA").expect("PORTREEVE_TEST_DATA is not set");
    std::fs::read_to_string(format!("{folder}/audit/{file}")).unwrap()
}

/// The failed checks. Also holds the object to all that fuzzing would.
fn failed(object: &Value) -> BTreeSet<String> {
    exercise(&object.to_string());
    let failures = Settings::default().scan(object);
    failures
        .into_iter()
        .map(|failure| failure.finding.id().to_owned())
        .collect()
}

#[test]
fn each_id_names_its_own_check() {
    for check in checks::all() {
        assert_eq!(
            checks::named(check.id).unwrap().problem,
            check.problem,
            "{}",
            check.id
        );
    }
    assert_eq!(
        checks::all()
            .filter(|check| !check.id.starts_with("PRV-"))
            .count(),
        117
    );
}

#[test]
fn a_check_s_origin_agrees_with_its_id() {
    for check in checks::all() {
        let is_ours = check.origin == checks::Origin::Portreeve;
        assert_eq!(is_ours, check.id.starts_with("PRV-"), "{}", check.id);
    }
}

#[test]
fn a_finding_names_the_field_the_container_and_the_fix() {
    let mut object = hardened();
    let pod = &mut object["spec"]["template"]["spec"];
    let patch = json!({"name": "setup", "ports": [{"containerPort": 8080}, {"containerPort": 80}]});
    pod["initContainers"] = json!([patched(pod["containers"][0].clone(), &patch)]);
    let [failure] = Settings::default().scan(&object).try_into().unwrap();
    assert_eq!(
        failure.finding.to_string(),
        "spec.template.spec.initContainers[0].ports[1].containerPort: container \"setup\" listens \
         on a port below 1024; use a higher port, and map it in the Service"
    );
}

#[test]
fn a_null_security_context_hides_nothing() {
    let pod = |container| json!({"kind": "Pod", "spec": {"containers": [container]}});
    assert_eq!(
        failed(&pod(json!({"securityContext": null}))),
        failed(&pod(json!({})))
    );
}

#[test]
fn a_custom_resource_fails_no_check_of_a_built_in_kind() {
    let foreign = |api_version: &str, kind: &str| {
        let spec = json!({"externalName": "a", "template": {"spec": {"hostPID": true}}});
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "kube-system"}, "spec": spec})
    };
    assert_eq!(
        Vec::from_iter(failed(&foreign("v1", "Service"))),
        ["KSV-0037", "KSV-0108"]
    );
    for (api_version, kind) in [
        ("serving.knative.dev/v1", "Service"),
        ("batch.volcano.sh/v1alpha1", "Job"),
        ("iammanager.keikoproj.io/v1alpha1", "Iamrole"),
    ] {
        assert_eq!(
            failed(&foreign(api_version, kind)),
            BTreeSet::new(),
            "{kind}"
        );
    }
}

#[test]
fn ecr_is_trusted_in_every_region_and_nothing_else_in_its_domain_is() {
    let (service, domain) = checks::registries::hosts::REGIONAL;
    for (region, expected) in [
        ("eu-west-1", None),
        ("us-gov-west-1", None),
        ("il-central-1", None),
        ("ap-southeast-7", None),
        ("s3", Some("KSV-0125")),
        ("s3-us-west-2", Some("KSV-0125")),
        ("s3-external-1", Some("KSV-0125")),
    ] {
        let mut object = hardened();
        object["spec"]["template"]["spec"]["containers"][0]["image"] =
            json!(format!("111122223333.dkr.{service}.{region}{domain}/web:1"));
        assert_eq!(
            failed(&object).first().map(String::as_str),
            expected,
            "{region}"
        );
    }
}

#[test]
fn a_secret_is_located_but_never_quoted() {
    let map = json!({"kind": "ConfigMap", "data": {"app": "# settings\npassword=hunter2:more"}});
    let [failure] = Settings::default().scan(&map).try_into().unwrap();
    let expected =
        "data.app: line 2 of key \"app\" seems to hold a password or a token; move it to a Secret";
    assert_eq!(failure.finding.to_string(), expected);
}

#[test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
fn severities_equal_trivy_s() {
    let table = test_data("checks.tsv");
    let rows = table
        .lines()
        .skip(1)
        .map(|row| row.split('\t').collect::<Vec<_>>());
    let theirs: BTreeMap<_, _> = rows.map(|row| (row[0], row[1].to_owned())).collect();
    let ours = checks::all().filter(|check| !check.id.starts_with("PRV-"));
    assert_eq!(
        ours.map(|check| (check.id, check.severity.to_string()))
            .collect::<BTreeMap<_, _>>(),
        theirs
    );
}

#[test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
fn findings_equal_trivy_s_on_the_whole_corpus() {
    let (corpus, mut differences) = (test_data("corpus.jsonl"), Vec::new());
    for (line, number) in corpus.lines().zip(1..) {
        let case: Value = serde_json::from_str(line).unwrap();
        let mut theirs: BTreeSet<String> = serde_json::from_value(case["trivy"].clone()).unwrap();
        // Trivy's list of regions lacks this one. One object has an untrusted image beside it.
        if line.contains(".ecr.eu-central-2.") && !line.contains("registry.example.com") {
            assert!(theirs.remove("KSV-0125"));
        }
        let mut ours = failed(&case["object"]);
        ours.retain(|id| !id.starts_with("PRV-"));
        differences.extend(
            ours.symmetric_difference(&theirs)
                .map(|id| format!("line {number}: {id}")),
        );
    }
    assert_eq!((corpus.lines().count(), differences), (861, Vec::new()));
}
