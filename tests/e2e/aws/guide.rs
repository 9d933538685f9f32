//! Runs the commands of docs/migration.md, as they are written there.

use std::{env, fs, os::unix::fs::PermissionsExt, process::Command};

use crate::support::{Ran, Stack, portreeve, repository, run, tool};

/// Runs a section that must succeed, and returns its output.
pub async fn follow(stack: &Stack, heading: &str) -> String {
    attempt(stack, heading).await.success()
}

/// Runs the `sh` blocks under a heading as the cluster's administrator, with moto for AWS.
pub async fn attempt(stack: &Stack, heading: &str) -> Ran {
    let folder = &stack.plane.folder;
    // The one difference from a real install: Portreeve runs outside the cluster.
    let wrapper = folder.write(
        "portreeve",
        r#"#!/bin/sh
[ "$1" = manifests ] && set -- "$@" --webhook-url "$WEBHOOK_URL"
exec "$PORTREEVE" "$@"
"#,
    );
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
    let (binary, kubectl) = (portreeve(), tool("kubectl"));
    let tools = std::path::Path::new(kubectl.get_program())
        .parent()
        .unwrap();
    let here = wrapper.parent().unwrap();
    let path = format!(
        "{}:{}:{}",
        here.display(),
        tools.display(),
        env::var("PATH").unwrap()
    );

    let mut shell = Command::new("bash");
    shell
        .args(["-euo", "pipefail", "-c", &commands(heading)])
        .current_dir(here)
        .env_clear()
        .envs(
            binary
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        )
        .env("PATH", path)
        .env("PORTREEVE", binary.get_program())
        .env("WEBHOOK_URL", stack.plane.webhook_url())
        .env("IMAGE", "registry.example.com/portreeve")
        .env("KUBECONFIG", stack.plane.kubeconfig())
        .env("KUBECACHEDIR", folder.join("kubectl-cache"))
        .env("AWS_ENDPOINT_URL", stack.iam_proxy().url())
        .envs([
            ("AWS_ACCESS_KEY_ID", "admin"),
            ("AWS_SECRET_ACCESS_KEY", "admin"),
        ]);
    run(&mut shell, "").await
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
