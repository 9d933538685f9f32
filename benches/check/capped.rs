//! `check` at its default limits, on large inputs, within 1 GiB of address space.

use std::fs;

use crate::support::{Scratch, portreeve, program};

const DEPLOYMENT: &str = include_str!("../../tests/e2e/check/dumped-deployment.yaml");
const PAST_MEMORY: &str = "MiB of memory";

/// A name, the file, and what `check` must say of it.
type Input = (&'static str, fn() -> String, &'static str);

const INPUTS: [Input; 7] = [
    ("a dump of 10,000 Deployments", dump, "Judged 10000 objects"),
    (
        "7 MB of small mappings",
        || "- a: 1\n".repeat(1_000_000),
        PAST_MEMORY,
    ),
    (
        "200 MB of scalars on one line",
        || format!("[{}]", "a,".repeat(100_000_000)),
        PAST_MEMORY,
    ),
    (
        "one scalar of 200 MB",
        || format!("a: |\n{}", " text\n".repeat(33_000_000)),
        "longer than the limit",
    ),
    (
        "10 million documents",
        || "a: 1\n---\n".repeat(10_000_000),
        PAST_MEMORY,
    ),
    ("aliases in 100 documents", aliases, PAST_MEMORY),
    ("a million empty containers", pods, "judging stopped"),
];

fn dump() -> String {
    let item = DEPLOYMENT.replace("APPLIED", &"x".repeat(1000));
    let items = (0..10_000).map(|index| item.replace("NAME", &format!("app-{index}")));
    format!(
        "apiVersion: v1\nkind: List\nitems:\n{}",
        items.collect::<String>()
    )
}

fn aliases() -> String {
    let (mappings, aliases) = ("{a: 1},".repeat(140), "*a,".repeat(140));
    format!("---\napiVersion: v1\nkind: Secret\na: &a [{mappings}]\nb: [{aliases}]\n").repeat(100)
}

fn pods() -> String {
    let containers = "{},".repeat(1000);
    format!("---\n{{apiVersion: v1, kind: Pod, spec: {{containers: [{containers}]}}}}\n")
        .repeat(1000)
}

pub fn run() {
    println!(
        "\n{:<52} {:>9} {:>9}",
        "Under a cap of 1 GiB", "seconds", "peak MiB"
    );
    for (name, text, expected) in INPUTS {
        let folder = Scratch::create();
        folder.write("input.yaml", text());
        let script = "ulimit -v 1048576 && \"$0\" check input.yaml 2>&1 | tail -n 3";
        let mut time = program("time");
        time.args(["--format", "%e %M", "--output", "cost", "sh", "-c", script]);
        time.arg(portreeve().get_program())
            .env("RAYON_NUM_THREADS", "2");
        let said =
            String::from_utf8(time.current_dir(folder.join(".")).output().unwrap().stdout).unwrap();
        assert!(said.contains(expected), "{name}: {said}");
        let cost = fs::read_to_string(folder.join("cost")).unwrap();
        let cost: Vec<f64> = cost
            .split_whitespace()
            .map(|it| it.parse().unwrap())
            .collect();
        println!("{name:<52} {:>9.1} {:>9.0}", cost[0], cost[1] / 1024.0);
    }
}
