//! What a pod can do to its node. This is read from the pod itself, not from audit findings: a
//! privilege is still held when its check is disabled or accepted.

use std::{
    collections::HashMap,
    path::{Component, Path},
};

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::model::{at, items_at, text_at};

/// Whoever has one of these, something inside one, or the root, has the node or its pods' secrets.
const NODE_PATHS: &[&str] = &[
    "/dev",
    "/etc/eks",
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
/// The node runs what is in these, so whoever can write to one has the node.
const EXECUTED_PATHS: &[&str] = &[
    "/bin",
    "/boot",
    "/etc/cni",
    "/etc/cron.d",
    "/etc/cron.daily",
    "/etc/cron.hourly",
    "/etc/crontab",
    "/etc/ld.so.preload",
    "/etc/profile.d",
    "/etc/ssh",
    "/etc/sudoers.d",
    "/etc/systemd",
    "/home",
    "/lib",
    "/lib64",
    "/opt/cni",
    "/run/systemd",
    "/sbin",
    "/sys",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/bin",
    "/usr/sbin",
    "/var/spool/cron",
];
/// These hold nothing secret, and are mounted to be read.
const HARMLESS_PATHS: &[&str] = &[
    "/etc/localtime",
    "/etc/machine-id",
    "/etc/os-release",
    "/etc/timezone",
    "/usr/share/zoneinfo",
];
const NODE_CAPABILITIES: &[&str] = &["ALL", "DAC_READ_SEARCH", "SYS_ADMIN", "SYS_MODULE"];

#[derive(Clone, PartialEq)]
pub struct HostAccess {
    pub takes_over_node: bool,
    /// It reaches the instance metadata service as the node does.
    pub gives_node_role: bool,
    pub is_harmless: bool,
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
    let is_set = |value: &Value, path| at(value, path) == true;
    let lists = ["containers", "initContainers", "ephemeralContainers"];
    let containers = || lists.into_iter().flat_map(|list| items_at(pod, list));

    if containers().any(|it| is_set(it, "securityContext.privileged")) {
        found.push(HostAccess::new(true, "runs privileged".into()));
    }
    let mut contexts = containers().chain([pod]);
    if contexts.any(|it| is_set(it, "securityContext.windowsOptions.hostProcess")) {
        found.push(HostAccess::new(
            true,
            "runs as a process of the node".into(),
        ));
    }
    for capability in NODE_CAPABILITIES {
        let added = containers().flat_map(|it| items_at(it, "securityContext.capabilities.add"));
        let mut added = added.filter_map(Value::as_str).map(str::to_uppercase);
        if added.any(|name| name.trim_start_matches("CAP_") == *capability) {
            found.push(HostAccess::new(
                true,
                format!("has the capability {capability}"),
            ));
        }
    }
    for (field, takes_over_node, what) in [
        ("hostPID", true, "processes"),
        ("hostNetwork", false, "network"),
        ("hostIPC", false, "shared memory"),
    ] {
        if is_set(pod, field) {
            let mut access = HostAccess::new(takes_over_node, format!("shares the node's {what}"));
            access.gives_node_role |= field == "hostNetwork";
            found.push(access);
        }
    }
    let mounts = containers().flat_map(|it| items_at(it, "volumeMounts"));
    let mut is_writable = HashMap::new();
    for mount in mounts {
        *is_writable.entry(text_at(mount, "name")).or_default() |= !is_set(mount, "readOnly");
    }
    for volume in items_at(pod, "volumes") {
        let path = text_at(volume, "hostPath.path");
        if !path.is_empty() {
            // A debug container can mount a volume that no other does.
            let is_writable = is_writable
                .get(text_at(volume, "name"))
                .is_none_or(|it| *it);
            let opens = opens_node(path) || (is_writable && is_related(path, EXECUTED_PATHS));
            let mut access = HostAccess::new(opens, format!("mounts the node's {path}"));
            access.is_harmless = !opens
                && HARMLESS_PATHS
                    .iter()
                    .any(|it| Path::new(path).starts_with(it));
            found.push(access);
        }
    }
    found.sort_by_key(|access| (!access.takes_over_node, access.is_harmless));
    found
}

impl HostAccess {
    fn new(takes_over_node: bool, phrase: String) -> Self {
        Self {
            takes_over_node,
            gives_node_role: takes_over_node,
            is_harmless: false,
            phrase,
        }
    }
}

fn opens_node(path: &str) -> bool {
    let mut parts = Path::new(path).components();
    parts.any(|part| part == Component::ParentDir) || is_related(path, NODE_PATHS)
}

/// Whether the path holds one of the others, or lies in one.
fn is_related(path: &str, others: &[&str]) -> bool {
    let path = Path::new(path);
    (others.iter()).any(|other| path.starts_with(other) || Path::new(other).starts_with(path))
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
