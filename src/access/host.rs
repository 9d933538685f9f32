//! What a pod can do to its node. This is read from the pod itself, not from audit findings: a
//! privilege is still held when its check is disabled or accepted.

use std::path::{Component, Path};

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::model::{at, items_at, text_at};

/// Whoever has one of these, something inside one, or the root, has the node or its pods' secrets.
const NODE_PATHS: &[&str] = &[
    "/dev",
    "/etc/kubernetes",
    "/proc",
    "/root",
    "/run/containerd",
    "/run/crio",
    "/run/docker.sock",
    "/var/lib/containerd",
    "/var/lib/docker",
    "/var/lib/kubelet",
    "/var/run/containerd",
    "/var/run/crio",
    "/var/run/docker.sock",
];
const NODE_CAPABILITIES: &[&str] = &["ALL", "DAC_READ_SEARCH", "SYS_ADMIN", "SYS_MODULE"];

#[derive(Clone, PartialEq)]
pub struct HostAccess {
    pub takes_over_node: bool,
    /// Such as "runs privileged".
    pub phrase: String,
}

impl Serialize for HostAccess {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.phrase.serialize(serializer)
    }
}

/// The worst first.
pub fn access(pod: &Value) -> Vec<HostAccess> {
    let mut found = Vec::new();
    let mut note = |takes_over_node, phrase: String| {
        found.push(HostAccess {
            takes_over_node,
            phrase,
        });
    };
    let is_set = |value: &Value, path| at(value, path) == true;
    let lists = ["containers", "initContainers", "ephemeralContainers"];
    let containers = || lists.into_iter().flat_map(|list| items_at(pod, list));

    if containers().any(|it| is_set(it, "securityContext.privileged")) {
        note(true, "runs privileged".into());
    }
    let mut contexts = containers().chain([pod]);
    if contexts.any(|it| is_set(it, "securityContext.windowsOptions.hostProcess")) {
        note(true, "runs as a process of the node".into());
    }
    for capability in NODE_CAPABILITIES {
        let added = containers().flat_map(|it| items_at(it, "securityContext.capabilities.add"));
        let mut added = added.filter_map(Value::as_str).map(str::to_uppercase);
        if added.any(|name| name.trim_start_matches("CAP_") == *capability) {
            note(true, format!("has the capability {capability}"));
        }
    }
    for (field, takes_over_node, what) in [
        ("hostPID", true, "processes"),
        ("hostNetwork", false, "network"),
        ("hostIPC", false, "shared memory"),
    ] {
        if is_set(pod, field) {
            note(takes_over_node, format!("shares the node's {what}"));
        }
    }
    for volume in items_at(pod, "volumes") {
        match text_at(volume, "hostPath.path") {
            "" => {}
            path => note(opens_node(path), format!("mounts the node's {path}")),
        }
    }
    found.sort_by_key(|access| !access.takes_over_node);
    found
}

fn opens_node(path: &str) -> bool {
    let path = Path::new(path);
    let related = |other: &&str| path.starts_with(other) || Path::new(other).starts_with(path);
    path.components().any(|part| part == Component::ParentDir) || NODE_PATHS.iter().any(related)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mount_opens_the_node_if_it_holds_or_lies_in_a_sensitive_path() {
        for path in ["/", "/var//run/", "/var/lib/kubelet/pods", "/tmp/../root"] {
            assert!(opens_node(path), "{path}");
        }
        for path in ["/var/log", "/etc/localtime", "/developer"] {
            assert!(!opens_node(path), "{path}");
        }
    }

    #[test]
    fn every_kind_of_container_counts_and_the_worst_comes_first() {
        let capable = json!({"securityContext": {"capabilities": {"add": ["cap_sys_admin"]}}});
        let pod = json!({
            "hostNetwork": true,
            "initContainers": [capable],
            "volumes": [{"emptyDir": {}}, {"hostPath": {"path": "/"}}],
        });
        assert_eq!(
            json!(access(&pod)),
            json!([
                "has the capability SYS_ADMIN",
                "mounts the node's /",
                "shares the node's network"
            ])
        );
    }
}
