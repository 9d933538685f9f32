//! Whatever the input, `check` judges it or refuses it by name, within 1 GiB of address space.

use std::{fs, os::unix::fs::symlink};

use super::QUOTA;
use crate::support::{Ran, Scratch, portreeve, program, run};

const PAST_MEMORY: &str = "past the limit of 640 MiB of memory";

/// Runs a shell line in which `$0` is Portreeve. Each thread reserves address space, so their
/// number is fixed.
async fn capped(folder: &Scratch, line: &str) -> Ran {
    let mut shell = program("/bin/sh");
    shell
        .args(["-c", &format!("ulimit -v 1048576 && {line}")])
        .arg(portreeve().get_program());
    run(
        shell
            .env("RAYON_NUM_THREADS", "2")
            .current_dir(folder.join("")),
        "",
    )
    .await
}

#[track_caller]
fn assert_refused(ran: &Ran, name: &str, cause: &str) {
    let names_it = ran
        .stderr
        .lines()
        .any(|line| line.contains(name) && line.contains(cause));
    assert!(
        ran.code == Some(2) && names_it,
        "{:?}: {}",
        ran.code,
        ran.stderr
    );
}

#[tokio::test]
async fn files_that_cost_far_more_than_their_size_are_refused_and_the_rest_judged() {
    let repeated = |item: &str, times| vec![item; times].join(",");
    let aliases = format!(
        "---\na: &a [{}]\nb: [{}]\n",
        repeated("{a: 1}", 300),
        repeated("*a", 300)
    );
    for (text, cause) in [
        (aliases.repeat(20), "aliases expand past the limit"),
        ("- a: 1\n".repeat(1_000_000), "limit of 64 MiB of memory"),
        (
            format!("a: {}", "x".repeat(17 << 20)),
            "longer than the limit",
        ),
        ("[".repeat(1 << 20), "limit"),
    ] {
        let folder = Scratch::create();
        folder.write("big.yaml", text);
        folder.write("quota.yaml", QUOTA);
        let ran = capped(&folder, "\"$0\" check . --input-memory 64").await;
        assert_refused(&ran, "./big.yaml:", cause);
        assert!(ran.stdout.contains("Judged 1 object"), "{}", ran.stdout);
    }
}

/// The limit is counted before the values are built, and they do fit.
#[tokio::test]
async fn aliases_are_counted_across_documents_and_files() {
    let folder = Scratch::create();
    let text = format!(
        "{QUOTA}a: &a {}\nb: [{}]\n---",
        "x".repeat(10_000),
        vec!["*a"; 1000].join(",")
    );
    for file in 0..20 {
        folder.write(&format!("{file}.yaml"), text.repeat(10));
    }
    assert_refused(
        &capped(&folder, "\"$0\" check .").await,
        ".yaml:",
        PAST_MEMORY,
    );
}

#[tokio::test]
async fn what_never_ends_is_refused() {
    let folder = Scratch::create();
    folder.write("quota.yaml", QUOTA);
    assert_refused(
        &capped(&folder, "yes | \"$0\" check -").await,
        "-: ",
        "limit of 256 MiB",
    );
    let ran = capped(
        &folder,
        "mkfifo pipe.yaml && ln -s /dev/zero zero.json && \"$0\" check .",
    )
    .await;
    assert_refused(&ran, "./pipe.yaml: ", "might never end");
    assert_refused(&ran, "./zero.json: ", "might never end");

    let named = capped(
        &folder,
        "{ cat quota.yaml > pipe.yaml & } && \"$0\" check pipe.yaml",
    )
    .await;
    assert!(named.stdout.contains("Judged 1 object"), "{named:?}");
}

#[tokio::test]
async fn folders_that_each_link_twice_to_the_next_are_searched_once() {
    let folder = Scratch::create();
    for level in 0..=60 {
        fs::create_dir(folder.join(&level.to_string())).unwrap();
        for link in ["a", "b"] {
            let next = (level + 1) % 61;
            symlink(
                format!("../{next}"),
                folder.join(&format!("{level}/{link}")),
            )
            .unwrap();
        }
    }
    folder.write("60/quota.yaml", QUOTA);
    for path in ["0", "."] {
        let ran = capped(&folder, &format!("\"$0\" check {path}")).await;
        assert!(
            ran.code == Some(1) && ran.stdout.contains("Judged 1 object"),
            "{ran:?}"
        );
    }
}

#[tokio::test]
async fn many_files_and_many_findings_count_towards_the_limit() {
    let folder = Scratch::create();
    fs::create_dir(folder.join("many")).unwrap();
    for file in 0..2000 {
        folder.write(&format!("many/{file}.yaml"), QUOTA);
    }
    let ran = capped(&folder, "\"$0\" check many --input-memory 2").await;
    assert_refused(&ran, "many/", "limit of 2 MiB");

    let pod = |containers| {
        format!(
            "---\n{{apiVersion: v1, kind: Pod, spec: {{containers: [{}]}}}}\n",
            vec!["{}"; containers].join(",")
        )
    };
    folder.write("pods.yaml", pod(100).repeat(100));
    let ran = capped(&folder, "\"$0\" check pods.yaml --input-memory 4").await;
    assert_refused(&ran, "pods.yaml:", "judging stopped");

    folder.write("pod.yaml", pod(30_000));
    let ran = capped(&folder, "\"$0\" check pod.yaml").await;
    assert!(
        ran.code == Some(1) && ran.stdout.contains("too-large"),
        "{:?}",
        ran.code
    );
}

/// A fortieth of 10,000 workloads, in a fortieth of the default limit. The benchmark reads all.
#[tokio::test]
async fn a_dump_of_many_workloads_is_judged() {
    let item = include_str!("dumped-deployment.yaml").replace("APPLIED", &"x".repeat(1000));
    let items: String = (0..250)
        .map(|index| item.replace("NAME", &format!("app-{index}")))
        .collect();
    let folder = Scratch::create();
    folder.write(
        "dump.yaml",
        format!("apiVersion: v1\nitems:\n{items}kind: List\n"),
    );
    let ran = capped(&folder, "\"$0\" check dump.yaml --input-memory 16").await;
    assert!(
        ran.stdout.contains("Judged 250 objects: 0 refused"),
        "{}",
        ran.stderr
    );
    assert_eq!((ran.code, ran.stderr.as_str()), (Some(1), ""));
}
