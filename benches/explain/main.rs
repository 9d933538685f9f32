//! `portreeve explain` on 10,000 workloads, from files and from a real API server, beside the
//! time that kubectl takes only to fetch the same objects. Needs GNU time.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "a panic is how a benchmark fails"
)]

#[path = "../../tests/e2e/support/mod.rs"]
mod support;

use std::{fs::File, process::Command};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use support::{ControlPlane, Manifest, Scratch, portreeve, repository, tool};

const NAMESPACES: usize = 200;
const WORKLOADS: usize = 10_000;
const RUNS: usize = 3;

/// Every second workload has a role of its own, and every twentieth an exception.
fn objects_of(index: usize) -> Vec<Value> {
    let (name, namespace) = (
        format!("app-{index}"),
        format!("team-{}", index % NAMESPACES),
    );
    let metadata = json!({"name": name, "namespace": namespace});
    let labels = json!({"app": name});
    let container = json!({
        "name": "app",
        "image": format!("{name}:1.4.2"),
        "ports": [{"containerPort": 8080}],
        "env": [{"name": "LOG_LEVEL", "value": "info"}, {"name": "QUEUE", "value": name}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        "securityContext": {"privileged": index.is_multiple_of(100)},
    });
    let pod = json!({"serviceAccountName": name, "containers": [container]});
    let mut objects = vec![json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })];
    if index.is_multiple_of(2) {
        let allow = |actions: &[&str], resource: String| json!({"Effect": "Allow", "Action": actions, "Resource": [resource]});
        let statements = [
            allow(
                &["s3:Get*", "s3:PutObject"],
                format!("arn:aws:s3:::{name}/*"),
            ),
            allow(&["sqs:*"], format!("arn:aws:sqs:*:*:{name}-*")),
            allow(
                &["dynamodb:Query"],
                format!("arn:aws:dynamodb:*:*:table/{name}"),
            ),
        ];
        let mut role = json!({
            "apiVersion": "iammanager.keikoproj.io/v1alpha1", "kind": "Iamrole", "metadata": metadata,
            "spec": {"PolicyDocument": {"Statement": statements}},
        });
        role["metadata"]["annotations"] = json!({"iam.amazonaws.com/irsa-service-account": name});
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
        objects.extend([role, account]);
    }
    if index.is_multiple_of(20) {
        let resources =
            json!({"kinds": ["Deployment"], "namespaces": [namespace], "names": [name]});
        objects.push(json!({
            "apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": metadata,
            "spec": {
                "exceptions": [{"policyName": "disallow-privileged", "ruleNames": ["*"]}],
                "match": {"any": [{"resources": resources}]},
            },
        }));
    }
    objects
}

/// Prints the run with the median wall time, and returns the last output.
fn measure(label: &str, command: &Command, folder: &Scratch) -> String {
    let (output, cost) = (folder.join("output"), folder.join("cost"));
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        let mut timed = Command::new("time");
        timed
            .args(["--format", "%e %U %S %M", "--output"])
            .arg(&cost);
        timed
            .arg(command.get_program())
            .args(command.get_args())
            .env_clear();
        timed.envs(
            command
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        assert!(
            timed
                .stdout(File::create(&output).unwrap())
                .status()
                .unwrap()
                .success()
        );
        let figures = std::fs::read_to_string(&cost).unwrap();
        let figures = figures.split_whitespace().map(|it| it.parse().unwrap());
        runs.push(figures.collect::<Vec<f64>>());
    }
    runs.sort_by(|a, b| a[0].total_cmp(&b[0]));
    let median = &runs[RUNS / 2];
    let (wall, cpu, memory) = (median[0], median[1] + median[2], median[3] / 1024.0);
    println!("{label:<32} {wall:>6.2} s wall {cpu:>6.2} s CPU {memory:>6.0} MiB");
    std::fs::read_to_string(output).unwrap()
}

fn assert_complete(explanation: &str) {
    let explanation: Value = serde_json::from_str(explanation).unwrap();
    let workloads = explanation["workloads"].as_array().unwrap();
    let having = |field: &str| workloads.iter().filter(|it| it[field] != json!([])).count();
    assert_eq!(having("findings"), WORKLOADS);
    assert_eq!(having("roles"), WORKLOADS / 2);
    assert_eq!(having("exceptions"), WORKLOADS / 20);
}

#[tokio::main]
async fn main() {
    let folder = Scratch::create();
    let objects: Vec<_> = (0..WORKLOADS).flat_map(objects_of).collect();
    let file = folder.write(
        "all.yaml",
        serde_saphyr::to_string_multiple(&objects).unwrap(),
    );
    for format in ["text", "html", "json"] {
        let mut explain = portreeve();
        explain
            .args(["explain", "--format", format, "--file"])
            .arg(&file);
        let output = measure(&format!("explain, one file, {format}"), &explain, &folder);
        if format == "json" {
            assert_complete(&output);
        }
    }

    eprintln!("loading {} objects into an API server", objects.len());
    let plane = ControlPlane::start().await;
    let mut first = repository("crds/iamroles.iammanager.keikoproj.io.yaml").objects();
    first.extend(repository("tests/e2e/explain/exceptions-crd.yaml").objects());
    first.extend((0..NAMESPACES).map(|index| {
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": format!("team-{index}")}})
    }));
    plane.apply(json!(first)).await.unwrap();
    let create = async |object| drop(plane.create(object).await.unwrap());
    stream::iter(objects).for_each_concurrent(16, create).await;

    let mut explain = portreeve();
    explain
        .env("KUBECONFIG", plane.kubeconfig())
        .args(["explain", "--format=json"]);
    assert_complete(&measure("explain, cluster, json", &explain, &folder));
    let mut kubectl = tool("kubectl");
    kubectl.env("KUBECONFIG", plane.kubeconfig()).args([
        "get",
        "--all-namespaces",
        "--output=json",
    ]);
    kubectl.arg("deployments,serviceaccounts,iamroles,policyexceptions");
    measure("kubectl get, the same objects", &kubectl, &folder);
}
