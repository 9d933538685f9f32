//! Checks on a workload's pod as a whole, and on its volumes.

use serde_json::Value;

use super::{
    Check, Object, Pod,
    Predicate::{self, Volume, Workload},
    Subject, Violations, failing_paths, is_any, is_set, is_true, is_zero,
    view::join_path,
};
use crate::model::{
    FieldPath,
    Severity::{Critical, High, Low, Medium},
    at, text_at,
};

const AUTOMOUNT: &str = "automountServiceAccountToken";
const DOCKER_SOCKET: &str = "/var/run/docker.sock";

pub const CHECKS: &[Check] = &[
    Check::trivy(
        "KSV-0006",
        High,
        "exposes the Docker socket, which controls every container on the node",
        "remove the volume",
        Volume("hostPath.path", |path| path == DOCKER_SOCKET),
    ),
    Check::trivy(
        "KSV-0007",
        Low,
        "overrides name resolution in /etc/hosts",
        "remove hostAliases, and publish the names in DNS",
        Predicate::Pod("hostAliases", is_set),
    ),
    Check::trivy(
        "KSV-0008",
        High,
        "shares the node's IPC namespace",
        "remove hostIPC",
        Predicate::Pod("hostIPC", is_true),
    ),
    Check::trivy(
        "KSV-0009",
        High,
        "shares the node's network",
        "remove hostNetwork",
        Predicate::Pod("hostNetwork", is_true),
    ),
    Check::trivy(
        "KSV-0010",
        High,
        "sees the node's processes",
        "remove hostPID",
        Predicate::Pod("hostPID", is_true),
    ),
    Check::trivy(
        "KSV-0023",
        Medium,
        "exposes files of the node",
        "use a PersistentVolumeClaim or an emptyDir in place of hostPath",
        Volume("hostPath", is_set),
    ),
    Check::trivy(
        "KSV-0026",
        Medium,
        "sets a kernel parameter that can affect other pods",
        "remove it from sysctls",
        Predicate::Pod("securityContext.sysctls.*.name", |name| {
            is_set(name) && !is_any(name, SAFE_SYSCTLS)
        }),
    ),
    Check::trivy(
        "KSV-0028",
        Low,
        "attaches storage directly",
        "use a PersistentVolumeClaim",
        Volume("", |volume| {
            DIRECT_STORAGE.iter().any(|kind| is_set(at(volume, kind)))
        }),
    ),
    Check::trivy(
        "KSV-0036",
        Medium,
        "asks for its service account's token",
        "unless it calls the Kubernetes API, set automountServiceAccountToken to false and remove the mount",
        Workload(mounts_token),
    ),
    Check::trivy(
        "KSV-0102",
        Critical,
        "looks like Tiller, the server of Helm 2, which installs anything for anyone",
        "move to a current Helm and remove Tiller",
        Workload(tiller),
    ),
    Check::trivy(
        "KSV-0110",
        Low,
        "is in the default namespace, or names none",
        "give it a namespace of its own",
        Workload(default_namespace),
    ),
    Check::trivy(
        "KSV-0116",
        Low,
        "runs with group ID 0",
        "use another ID",
        Workload(root_group),
    ),
    Check::trivy(
        "KSV-0118",
        High,
        "has no security context, so the permissive defaults apply",
        "add a securityContext, starting with runAsNonRoot and a seccompProfile",
        Workload(default_context),
    ),
    Check::trivy(
        "KSV-0121",
        High,
        "exposes a system folder of the node",
        "remove the volume",
        Volume("hostPath.path", |path| is_any(path, SYSTEM_FOLDERS)),
    ),
    Check::portreeve(
        "PRV-0001",
        Medium,
        "asks, in its template, for its service account's token",
        "unless it calls the Kubernetes API, set automountServiceAccountToken to false",
        Workload(template_mounts_token),
    ),
    Check::portreeve(
        "PRV-0007",
        High,
        "reaches a system folder, the kubelet's files or a container runtime's socket by a less usual path",
        "remove the volume",
        Volume("hostPath.path", |path| {
            path.as_str().is_some_and(reaches_the_node)
        }),
    ),
    Check::portreeve(
        "PRV-0010",
        Low,
        "attaches CephFS directly",
        "use a PersistentVolumeClaim",
        Volume("cephfs", is_set),
    ),
];

const SAFE_SYSCTLS: &[&str] = &[
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

const DIRECT_STORAGE: &[&str] = &[
    "awsElasticBlockStore",
    "azureDisk",
    "azureFile",
    "cinder",
    "fc",
    "flexVolume",
    "flocker",
    "gcePersistentDisk",
    "gitRepo",
    "glusterfs",
    "iscsi",
    "nfs",
    "portworxVolume",
    "quobyte",
    "rbd",
    "scaleIO",
    "storageos",
    "vsphereVolume",
];

const SYSTEM_FOLDERS: &[&str] = &[
    "/",
    "/boot",
    "/dev",
    "/etc",
    "/lib",
    "/proc",
    "/sys",
    "/usr",
    "/var/lib/docker",
];

/// Whoever can use one of these controls the node. `/var/run` is a link to `/run`.
const SENSITIVE_HOST_PATHS: &[&str] = &[
    "/etc/kubernetes/pki",
    "/root/.ssh",
    "/run/containerd/containerd.sock",
    "/run/cri-dockerd.sock",
    "/run/crio/crio.sock",
    "/run/docker.sock",
    "/var/lib/containerd",
    "/var/lib/kubelet/pki",
    "/var/lib/kubelet/pods",
];

fn reaches_the_node(path: &str) -> bool {
    fn folders(path: &str) -> Vec<&str> {
        let mut folders = Vec::new();
        for name in path.split('/') {
            match name {
                "" | "." => {}
                ".." => drop(folders.pop()),
                "run" if folders == ["var"] => folders = vec!["run"],
                name => folders.push(name),
            }
        }
        folders
    }
    if path == DOCKER_SOCKET || SYSTEM_FOLDERS.contains(&path) {
        return false;
    }
    let exposed = folders(path);
    SYSTEM_FOLDERS.iter().any(|it| folders(it) == exposed)
        || (SENSITIVE_HOST_PATHS.iter()).any(|it| folders(it).starts_with(&exposed))
}

fn mounts_token<'a>(object: &Object<'a>, pod: &Pod<'a>, violations: &mut Violations<'a>) {
    match at(at(object.value, "spec"), AUTOMOUNT) {
        Value::Bool(true) => violations.push((Subject::Pod, FieldPath::of("spec").key(AUTOMOUNT))),
        Value::Bool(false) => {}
        _ => {
            let is_token = |path: &Value| path == "/var/run/secrets/kubernetes.io/serviceaccount";
            for it in &pod.containers {
                let mounts =
                    failing_paths(it.value, &it.path, "volumeMounts.*.mountPath", is_token);
                violations.extend(mounts.into_iter().map(|path| (it.subject, path)));
            }
        }
    }
}

fn template_mounts_token<'a>(object: &Object<'a>, pod: &Pod<'a>, violations: &mut Violations<'a>) {
    if object.kind != "Pod" && is_true(at(pod.spec, AUTOMOUNT)) {
        violations.push((Subject::Pod, pod.path.key(AUTOMOUNT)));
    }
}

fn tiller<'a>(object: &Object<'a>, pod: &Pod<'a>, violations: &mut Violations<'a>) {
    let sign = |metadata: &Value| {
        let signs = [
            ("name", text_at(metadata, "name").contains("tiller")),
            ("labels.app", text_at(metadata, "labels.app") == "helm"),
            ("labels.name", text_at(metadata, "labels.name") == "tiller"),
        ];
        signs
            .into_iter()
            .find_map(|(field, seen)| seen.then_some(field))
    };
    if let Some(field) = sign(at(object.value, "metadata")) {
        violations.push((
            Subject::Object,
            join_path(&FieldPath::of("metadata"), field),
        ));
    } else if let Some(field) = sign(pod.metadata).filter(|_| is_set(at(pod.metadata, "name"))) {
        violations.push((Subject::Pod, join_path(&pod.metadata_path, field)));
    }
    let failing =
        (pod.containers.iter()).filter(|it| text_at(it.value, "image").contains("tiller"));
    violations.extend(failing.map(|container| container.violation("image")));
}

fn default_namespace<'a>(object: &Object<'a>, _: &Pod<'a>, violations: &mut Violations<'a>) {
    let namespace = text_at(object.value, "metadata.namespace");
    if matches!(namespace, "" | "default") && object.kind != "DeploymentConfig" {
        violations.push((Subject::Object, FieldPath::of("metadata.namespace")));
    }
}

fn root_group<'a>(_: &Object<'a>, pod: &Pod<'a>, violations: &mut Violations<'a>) {
    let fields = [
        "securityContext.runAsGroup",
        "securityContext.fsGroup",
        "securityContext.supplementalGroups.*",
    ];
    let paths =
        (fields.into_iter()).flat_map(|field| failing_paths(pod.spec, &pod.path, field, is_zero));
    violations.extend(paths.map(|path| (Subject::Pod, path)));
}

fn default_context<'a>(_: &Object<'a>, pod: &Pod<'a>, violations: &mut Violations<'a>) {
    let is_empty = |context: &Value| context.as_object().is_none_or(|keys| keys.is_empty());
    let inherited = [
        "runAsGroup",
        "runAsNonRoot",
        "runAsUser",
        "seLinuxOptions",
        "seccompProfile",
        "windowsOptions",
    ];
    let shared = at(pod.spec, "securityContext");
    if is_empty(shared) {
        violations.push((Subject::Pod, pod.path.key("securityContext")));
    }
    if !inherited.iter().any(|field| is_set(at(shared, field))) {
        let failing =
            (pod.containers.iter()).filter(|it| is_empty(at(it.value, "securityContext")));
        violations.extend(failing.map(|container| container.violation("securityContext")));
    }
}
