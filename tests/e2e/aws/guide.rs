//! Runs the commands of docs/migration.md, as they are written there.

use std::fs;

use crate::support::{Ran, Stack, repository, run};

/// Runs a section that must succeed, and returns its output.
pub async fn follow(stack: &Stack, heading: &str) -> String {
    attempt(stack, heading).await.success()
}

/// Runs the `sh` blocks under a heading as the cluster's administrator, with moto for AWS.
pub async fn attempt(stack: &Stack, heading: &str) -> Ran {
    run(&mut stack.shell(&commands(heading)), "").await
}

fn commands(heading: &str) -> String {
    let guide = fs::read_to_string(repository("docs/migration.md")).unwrap();
    let titled = |section: &&str| section.lines().next().unwrap().ends_with(heading);
    let section = guide.split("\n##").find(titled).expect(heading);
    let blocks = section.split("```sh\n").skip(1);
    let commands: String = blocks
        .map(|block| block.split_once("```").unwrap().0)
        .collect();
    assert!(!commands.is_empty(), "no commands under {heading}");
    commands
}
