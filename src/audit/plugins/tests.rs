use serde_json::json;

use super::*;
use crate::audit::{
    checks::tests::test_data,
    config::{Conftest, Polaris},
};

fn conftest() -> Conftest {
    let policies = json!([
        {"name": "pods", "kinds": ["Workload"], "rego": "package pods"},
        {"name": "roles", "kinds": ["Role"], "rego": "package roles # annotations"},
    ]);
    let libraries = json!([{"name": "lib", "rego": "package lib"}]);
    serde_json::from_value(json!({"policies": policies, "libraries": libraries})).unwrap()
}

fn polaris() -> Polaris {
    Polaris {
        image: "registry.example.com/polaris:9".into(),
        config: None,
    }
}

fn read(plugin: &dyn Plugin, log: &str) -> Vec<String> {
    let line = |it: Failure| format!("{} {} {:?}", it.finding.id(), it.finding.severity, it.scope);
    plugin
        .parse_log(log)
        .unwrap()
        .into_iter()
        .map(line)
        .collect()
}

#[test]
fn conftest_gets_the_policies_for_the_kind_and_every_library() {
    let (conftest, kind) = (conftest(), |name| Kind::named(name).unwrap());
    let invocation = conftest.invocation(kind("CronJob"));
    let paths: Vec<_> = invocation
        .files
        .iter()
        .map(|(path, _)| path.as_str())
        .collect();
    assert_eq!(
        paths,
        ["/project/policy/pods.rego", "/project/policy/lib.rego"]
    );
    assert!(
        !invocation.may_read_annotations()
            && conftest.invocation(kind("Role")).may_read_annotations()
    );
    assert!(!conftest.supports(kind("Service")));
}

#[test]
fn a_result_is_found_among_other_output_and_always_gets_an_id() {
    let log = r#"[warn] something is deprecated
[{"namespace": "acme", "warnings": [{"msg": "a", "metadata": {"id": 7}}],
  "failures": [{"msg": "b", "metadata": {"id": [], "title": "Titled"}}, {"msg": "c"}]}]
done"#;
    assert_eq!(
        read(&conftest(), log),
        [
            "Titled CRITICAL Field",
            "acme CRITICAL Field",
            "7 LOW Field"
        ]
    );
}

#[test]
fn polaris_failures_come_from_the_object_the_pod_and_the_containers() {
    let result =
        |success, severity| json!({"Message": "m", "Success": success, "Severity": severity});
    let log = json!({"Results": [{
        "Results": {"replicas": result(false, "warning")},
        "PodResult": {
            "Results": {"hostPID": result(false, "danger"), "hostIPC": result(true, "danger")},
            "ContainerResults": [{"Name": "web", "Results": {"tag": result(false, "warning")}}],
        },
    }]});
    let expected = [
        "replicas LOW Field",
        "hostPID CRITICAL Field",
        "tag LOW Container(\"web\")",
    ];
    assert_eq!(read(&polaris(), &log.to_string()), expected);
}

#[test]
fn a_log_without_a_verdict_is_never_a_clean_result() {
    for (plugin, log, expected) in [
        (&conftest() as &dyn Plugin, " \n", "the log is empty"),
        (&conftest(), "Error: running test: load", "it holds no JSON"),
        (&conftest(), "[]", "ran no policy"),
        (&conftest(), "[{}]", "missing field `namespace`"),
        (&conftest(), r#"[{"namespace": "a", "failures": [{"#, "EOF"),
        (&polaris(), "{}", "missing field `Results`"),
        (&polaris(), r#"{"Results": []}"#, "0 objects"),
        (&polaris(), r#"{"Results": [{}]}"#, "no pod"),
    ] {
        let error = plugin.parse_log(log).unwrap_err().to_string();
        assert!(error.contains(expected), "{log}: {error}");
    }
}

#[test]
#[ignore = "needs PORTREEVE_TEST_DATA"]
fn recorded_output_of_both_scanners_is_read() {
    let expected = [
        "run-as-non-root CRITICAL Field",
        "run-as-non-root CRITICAL Field",
        "Unpinned image LOW Field",
        "example.labels CRITICAL Field",
        "42 LOW Field",
    ];
    assert_eq!(
        read(&conftest(), &test_data("formats/conftest-report.json")),
        expected
    );
    let expected = [
        "hostIPCSet CRITICAL Field",
        "cpuLimitsMissing LOW Container(\"db\")",
    ];
    assert_eq!(
        read(&polaris(), &test_data("formats/polaris-report.json")),
        expected
    );
}
