//! A shell for the manual's commands.

use std::{env, fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use super::{Stack, portreeve, program, tool};

/// The one difference from a real install: Portreeve runs outside the cluster.
const WRAPPER: &str = r#"#!/bin/sh
[ "$1" = manifests ] && set -- "$@" --webhook-url "$WEBHOOK_URL"
exec "$PORTREEVE" "$@"
"#;

impl Stack {
    /// Bash as the cluster's administrator, with moto for AWS. It stops at the first failure.
    pub fn shell(&self, script: &str) -> Command {
        let folder = &self.plane.folder;
        if !folder.join("portreeve").exists() {
            let wrapper = folder.write("portreeve", WRAPPER);
            fs::set_permissions(wrapper, fs::Permissions::from_mode(0o755)).unwrap();
        }
        let (here, kubectl) = (folder.join(""), tool("kubectl"));
        let tools = Path::new(kubectl.get_program()).parent().unwrap();
        let path = format!(
            "{}:{}:{}",
            here.display(),
            tools.display(),
            env::var("PATH").unwrap()
        );

        let mut shell = program("bash");
        shell
            .args(["-euo", "pipefail", "-c", script])
            .current_dir(here)
            .env("PATH", path)
            .env("PORTREEVE", portreeve().get_program())
            .env("WEBHOOK_URL", self.plane.webhook_url())
            .env("IMAGE", "registry.example.com/portreeve")
            .env("KUBECONFIG", self.plane.kubeconfig())
            .env("KUBECACHEDIR", folder.join("kubectl-cache"))
            .env("AWS_ENDPOINT_URL", self.iam_proxy().url())
            .env("AWS_ACCESS_KEY_ID", "admin")
            .env("AWS_SECRET_ACCESS_KEY", "admin");
        shell
    }
}
