//! `portreeve check` and `trivy config` on the same files: cost, and whether they agree.

use std::{collections::BTreeSet, fs, process::Command};

use serde_json::{Value, json};

use crate::support::{Scratch, portreeve, program, test_data, tool};

/// GNU time counts hundredths of a second, which is too coarse for one run of `check`.
const RUNS_OF_CHECK: u32 = 100;

struct Cost {
    cpu_seconds: f64,
    peak_mib: f64,
    output: Value,
}

pub fn run() {
    let folder = Scratch::create();
    fs::create_dir(folder.join("files")).unwrap();
    let corpus = fs::read_to_string(test_data("audit/corpus.jsonl")).unwrap();
    for (number, line) in corpus.lines().enumerate() {
        let case: Value = serde_json::from_str(line).unwrap();
        folder.write(
            &format!("files/{number}.yaml"),
            serde_saphyr::to_string(&case["object"]).unwrap(),
        );
    }
    folder.write("custom.json", ten_custom_checks().to_string());
    let ours = measure(
        &folder,
        portreeve().args(["check", "--format", "json", "files"]),
        RUNS_OF_CHECK,
    );
    let customised = measure(
        &folder,
        portreeve().args(["check", "--format", "json", "files", "custom.json"]),
        RUNS_OF_CHECK,
    );
    let offline = [
        "--skip-check-update",
        "--skip-version-check",
        "--disable-telemetry",
    ];
    let arguments = [
        "config",
        "--quiet",
        "--cache-dir",
        "cache",
        "--format",
        "json",
        "files",
    ];
    let theirs = measure(&folder, tool("trivy").args(arguments).args(offline), 1);

    println!("{} YAML files", corpus.lines().count());
    for (name, cost) in [("portreeve check", &ours), ("trivy config", &theirs)] {
        println!(
            "{name:16} {:8.3} s of CPU {:6.1} MiB",
            cost.cpu_seconds, cost.peak_mib
        );
    }
    let (cpu, memory) = (
        theirs.cpu_seconds / ours.cpu_seconds,
        theirs.peak_mib / ours.peak_mib,
    );
    println!("CPU: 1/{cpu:.0} of Trivy's; memory: 1/{memory:.0}");
    let custom = customised.cpu_seconds / ours.cpu_seconds;
    let found = pairs(&customised.output["objects"], ["file", "findings", "id"]);
    let failing = found
        .iter()
        .filter(|(_, id)| id.starts_with("ACME-"))
        .count();
    assert!(failing > 0, "the custom checks did not run");
    println!("with ten custom checks, which fail {failing} times: {custom:.2} times the CPU");

    let ours = pairs(&ours.output["objects"], ["file", "findings", "id"]);
    let theirs = pairs(
        &theirs.output["Results"],
        ["Target", "Misconfigurations", "ID"],
    );
    let differing: Vec<_> = ours.symmetric_difference(&theirs).collect();
    println!(
        "(file, check) pairs: {} from Trivy; differing: {differing:?}",
        theirs.len()
    );
}

/// Each runs on every kind, and only the first fails on anything.
fn ten_custom_checks() -> Value {
    let check = |n| {
        let fails_when = match n {
            0 => "object.kind == 'Service'".to_owned(),
            n => format!("object.metadata.name == 'forbidden-{n}'"),
        };
        let id = format!("ACME-{n}");
        json!({"id": id, "severity": "LOW", "kinds": ["*"], "failsWhen": fails_when, "message": "no"})
    };
    json!({
        "apiVersion": "portreeve.dev/v1alpha1", "kind": "AuditConfig",
        "metadata": {"name": "default", "namespace": "portreeve-system"},
        "spec": {"customChecks": Vec::from_iter((0..10).map(check))},
    })
}

/// The mean CPU time and the highest peak of `runs` runs, start-up included.
fn measure(folder: &Scratch, command: &Command, runs: u32) -> Cost {
    let script = format!("for _ in $(seq {runs}); do \"$@\" > output.json; done; true");
    let mut time = program("time");
    time.args([
        "--format", "%U %S %M", "--output", "cost", "sh", "-c", &script, "sh",
    ]);
    time.arg(command.get_program())
        .args(command.get_args())
        .current_dir(folder.join("."));
    assert!(time.status().unwrap().success());
    let read = |name| fs::read_to_string(folder.join(name)).unwrap();
    let figures: Vec<f64> = read("cost")
        .split_whitespace()
        .map(|it| it.parse().unwrap())
        .collect();
    Cost {
        cpu_seconds: (figures[0] + figures[1]) / f64::from(runs),
        peak_mib: figures[2] / 1024.0,
        output: serde_json::from_str(&read("output.json")).unwrap(),
    }
}

/// Leaves out our own checks, and the two that Trivy, given a mixed folder, fails on other kinds.
fn pairs(objects: &Value, [file, findings, id]: [&str; 3]) -> BTreeSet<(String, String)> {
    let mut pairs = BTreeSet::new();
    for object in objects.as_array().unwrap() {
        let file = object[file].as_str().unwrap().trim_start_matches("files/");
        let ids = object[findings]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| it[id].as_str().unwrap());
        let compared =
            ids.filter(|id| !id.starts_with("PRV-") && !["KSV-0039", "KSV-0040"].contains(id));
        pairs.extend(compared.map(|id| (file.to_owned(), id.to_owned())));
    }
    pairs
}
