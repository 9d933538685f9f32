//! Checks on each container of a workload.

use serde_json::Value;

use super::{
    Check, Object, Pod,
    Predicate::{Container, Inherited, PodOrContainer, Workload},
    Subject, Violations, is_any, is_set, is_true, is_zero,
};
use crate::model::{
    Severity::{High, Low, Medium},
    at, items, items_at, text_at,
};

const ADDED: &str = "securityContext.capabilities.add";
const EACH_ADDED: &str = "securityContext.capabilities.add.*";
const DROPPED: &str = "securityContext.capabilities.drop";
const NON_ROOT: &str = "securityContext.runAsNonRoot";
const SECCOMP: &str = "securityContext.seccompProfile.type";

pub const CHECKS: &[Check] = &[
    Check::trivy(
        "KSV-0001",
        Medium,
        "lets a process gain more privileges than its parent",
        "set allowPrivilegeEscalation to false",
        Container("securityContext.allowPrivilegeEscalation", |allowed| {
            *allowed != false
        }),
    ),
    Check::trivy(
        "KSV-0002",
        Low,
        "replaces the default AppArmor profile",
        "remove the annotation or set it to runtime/default",
        Workload(apparmor_annotation),
    ),
    Check::trivy(
        "KSV-0003",
        Low,
        "keeps the runtime's default capabilities",
        "put ALL in capabilities.drop",
        Container(DROPPED, |dropped| !drops_all(dropped)),
    ),
    Check::trivy(
        "KSV-0004",
        Low,
        "drops no capabilities",
        "list those it does not need, or ALL, in capabilities.drop",
        Container(DROPPED, Value::is_null),
    ),
    Check::trivy(
        "KSV-0005",
        High,
        "adds SYS_ADMIN, which is close to root on the node",
        "remove it from capabilities.add",
        Container(EACH_ADDED, |added| added == "SYS_ADMIN"),
    ),
    Check::trivy(
        "KSV-0011",
        Low,
        "has no CPU limit",
        "set resources.limits.cpu",
        Container("resources.limits.cpu", Value::is_null),
    ),
    Check::trivy(
        "KSV-0012",
        Medium,
        "may run as root",
        "set runAsNonRoot to true",
        Workload(may_run_as_root),
    ),
    Check::trivy(
        "KSV-0013",
        Medium,
        "runs whatever image is latest",
        "name a version tag or a digest",
        Container("image", |image| image.as_str().is_some_and(is_unpinned)),
    ),
    Check::trivy(
        "KSV-0014",
        High,
        "can write to its root file system",
        "set readOnlyRootFilesystem to true, and mount an emptyDir where it must write",
        Container("securityContext.readOnlyRootFilesystem", |set| {
            !is_true(set)
        }),
    ),
    Check::trivy(
        "KSV-0015",
        Low,
        "has no CPU request",
        "set resources.requests.cpu",
        Container("resources.requests.cpu", Value::is_null),
    ),
    Check::trivy(
        "KSV-0016",
        Low,
        "has no memory request",
        "set resources.requests.memory",
        Container("resources.requests.memory", Value::is_null),
    ),
    Check::trivy(
        "KSV-0017",
        High,
        "is privileged, so it has the run of the node",
        "remove privileged, and add only the capabilities it needs",
        Container("securityContext.privileged", is_true),
    ),
    Check::trivy(
        "KSV-0018",
        Low,
        "has no memory limit",
        "set resources.limits.memory",
        Container("resources.limits.memory", Value::is_null),
    ),
    Check::trivy(
        "KSV-0020",
        Low,
        "may share its user ID with an account on the node",
        "set runAsUser above 10000",
        Inherited("securityContext.runAsUser", is_low_id),
    ),
    Check::trivy(
        "KSV-0021",
        Low,
        "may share its group ID with a group on the node",
        "set runAsGroup above 10000",
        Inherited("securityContext.runAsGroup", is_low_id),
    ),
    Check::trivy(
        "KSV-0022",
        Medium,
        "adds capabilities",
        "remove capabilities.add",
        Container(ADDED, |added| !items(added).is_empty()),
    ),
    Check::trivy(
        "KSV-0024",
        High,
        "listens on a port of the node",
        "remove hostPort, and expose the port through a Service",
        Container("ports.*.hostPort", is_set),
    ),
    Check::trivy(
        "KSV-0025",
        Medium,
        "chooses its own SELinux user, role or type",
        "keep only level, and a type of container_t, container_init_t or container_kvm_t",
        PodOrContainer("securityContext.seLinuxOptions", is_custom_selinux),
    ),
    Check::trivy(
        "KSV-0027",
        Medium,
        "chooses how /proc is masked",
        "remove procMount",
        Container("securityContext.procMount", is_set),
    ),
    Check::trivy(
        "KSV-0030",
        Low,
        "has neither the runtime's seccomp profile nor one from the node",
        "set seccompProfile.type to RuntimeDefault, and remove any seccomp annotation",
        Workload(no_known_seccomp_profile),
    ),
    Check::trivy(
        "KSV-0103",
        Medium,
        "runs as a process of its Windows node",
        "remove windowsOptions.hostProcess",
        Workload(host_process),
    ),
    Check::trivy(
        "KSV-0104",
        Medium,
        "may make any system call",
        "set seccompProfile.type to RuntimeDefault or Localhost",
        Workload(unconfined_system_calls),
    ),
    Check::trivy(
        "KSV-0105",
        Low,
        "asks for user ID 0",
        "set runAsUser to another ID",
        PodOrContainer("securityContext.runAsUser", is_zero),
    ),
    Check::trivy(
        "KSV-0106",
        Low,
        "holds capabilities beyond NET_BIND_SERVICE",
        "drop ALL, and add nothing but NET_BIND_SERVICE",
        Container("securityContext.capabilities", exceeds_restricted),
    ),
    Check::trivy(
        "KSV-0117",
        Medium,
        "listens on a port below 1024",
        "use a higher port, and map it in the Service",
        Container("ports.*.containerPort", |port| {
            port.as_f64().is_some_and(|port| port < 1024.0)
        }),
    ),
    Check::trivy(
        "KSV-0119",
        High,
        "adds NET_RAW, so it can forge and capture packets",
        "remove it from capabilities.add",
        Container(EACH_ADDED, |added| added == "NET_RAW"),
    ),
    Check::trivy(
        "KSV-0120",
        High,
        "adds SYS_MODULE, so it can load code into the node's kernel",
        "remove it from capabilities.add",
        Container(EACH_ADDED, |added| added == "SYS_MODULE"),
    ),
    Check::portreeve(
        "PRV-0002",
        Medium,
        "opts out of the pod's runAsNonRoot",
        "remove runAsNonRoot from the container",
        Workload(opts_out_of_non_root),
    ),
    Check::portreeve(
        "PRV-0003",
        Low,
        "asks for group ID 0",
        "set runAsGroup to another ID",
        Container("securityContext.runAsGroup", is_zero),
    ),
    Check::portreeve(
        "PRV-0006",
        High,
        "adds ALL, or SYS_ADMIN, SYS_MODULE or NET_RAW in another spelling",
        "remove it from capabilities.add",
        Container(EACH_ADDED, |added| {
            added.as_str().is_some_and(is_disguised_capability)
        }),
    ),
    Check::portreeve(
        "PRV-0008",
        Medium,
        "turns AppArmor off",
        "remove appArmorProfile or set its type to RuntimeDefault",
        PodOrContainer("securityContext.appArmorProfile.type", |profile| {
            profile == "Unconfined"
        }),
    ),
    Check::portreeve(
        "PRV-0009",
        High,
        "is a debugging container that is privileged or adds capabilities",
        "delete the pod when the debugging is done",
        Workload(privileged_debugger),
    ),
];

fn drops_all(dropped: &Value) -> bool {
    let mut names = items(dropped).iter().filter_map(Value::as_str);
    names.any(|name| name.eq_ignore_ascii_case("ALL"))
}

fn exceeds_restricted(capabilities: &Value) -> bool {
    let mut added = items_at(capabilities, "add").iter();
    !drops_all(at(capabilities, "drop")) || added.any(|name| name != "NET_BIND_SERVICE")
}

fn is_disguised_capability(name: &str) -> bool {
    let upper = name.to_ascii_uppercase();
    let plain = upper.trim_start_matches("CAP_");
    plain == "ALL" || (plain != name && ["SYS_ADMIN", "SYS_MODULE", "NET_RAW"].contains(&plain))
}

fn is_unpinned(image: &str) -> bool {
    let name = image.rsplit('/').next().unwrap_or(image);
    !image.contains('@') && name.rsplit_once(':').is_none_or(|(_, tag)| tag == "latest")
}

fn is_low_id(id: &Value) -> bool {
    id.as_f64().is_none_or(|id| id <= 10_000.0)
}

fn is_custom_selinux(options: &Value) -> bool {
    let usual = ["container_t", "container_init_t", "container_kvm_t"];
    let label = at(options, "type");
    is_set(at(options, "user"))
        || is_set(at(options, "role"))
        || (is_set(label) && !is_any(label, &usual))
}

fn apparmor_annotation<'a>(_: &Object<'a>, pod: &Pod<'a>, violations: &mut Violations<'a>) {
    for container in &pod.containers {
        let name = text_at(container.value, "name");
        let name = format!("container.apparmor.security.beta.kubernetes.io/{name}");
        if pod
            .annotation(&name)
            .is_some_and(|it| it != "runtime/default")
        {
            violations.push((container.subject, pod.annotation_path(name)));
        }
    }
}

fn may_run_as_root<'a>(_: &Object<'a>, pod: &Pod<'a>, violations: &mut Violations<'a>) {
    if !is_true(at(pod.spec, NON_ROOT)) {
        let failing = (pod.containers.iter()).filter(|it| !is_true(at(it.value, NON_ROOT)));
        violations.extend(failing.map(|container| pod.inherited_violation(container, NON_ROOT)));
    }
}

fn opts_out_of_non_root<'a>(_: &Object<'a>, pod: &Pod<'a>, violations: &mut Violations<'a>) {
    if is_true(at(pod.spec, NON_ROOT)) {
        let failing = (pod.containers.iter()).filter(|it| *at(it.value, NON_ROOT) == false);
        violations.extend(failing.map(|container| container.violation(NON_ROOT)));
    }
}

fn no_known_seccomp_profile<'a>(_: &Object<'a>, pod: &Pod<'a>, violations: &mut Violations<'a>) {
    let name = "seccomp.security.alpha.kubernetes.io/pod";
    match pod.annotation(name) {
        Some(profile) if profile == "runtime/default" => {}
        Some(_) => violations.push((Subject::Pod, pod.annotation_path(name.into()))),
        None => {
            let known = ["RuntimeDefault", "Localhost"];
            let failing =
                (pod.containers.iter()).filter(|it| !is_any(pod.inherited(it, SECCOMP), &known));
            violations.extend(failing.map(|container| pod.inherited_violation(container, SECCOMP)));
        }
    }
}

fn unconfined_system_calls<'a>(_: &Object<'a>, pod: &Pod<'a>, violations: &mut Violations<'a>) {
    for container in &pod.containers {
        let annotated = || {
            let name = text_at(container.value, "name");
            let name = format!("container.seccomp.security.alpha.kubernetes.io/{name}");
            pod.annotation(&name)?.as_str()
        };
        let profile = pod
            .inherited(container, SECCOMP)
            .as_str()
            .or_else(annotated);
        if profile.is_none_or(|name| name.is_empty() || name.eq_ignore_ascii_case("unconfined")) {
            violations.push(pod.inherited_violation(container, SECCOMP));
        }
    }
}

fn host_process<'a>(object: &Object<'a>, pod: &Pod<'a>, violations: &mut Violations<'a>) {
    let field = "securityContext.windowsOptions.hostProcess";
    let failing = (pod.containers.iter()).filter(|it| is_true(pod.inherited(it, field)));
    violations.extend(failing.map(|container| pod.inherited_violation(container, field)));
    if violations.is_empty() && object.kind == "Pod" && is_true(at(pod.spec, field)) {
        violations.push((Subject::Pod, super::view::join_path(&pod.path, field)));
    }
}

fn privileged_debugger<'a>(_: &Object<'a>, pod: &Pod<'a>, violations: &mut Violations<'a>) {
    for container in pod.items("ephemeralContainers", Subject::Container) {
        let privileged = is_true(at(container.value, "securityContext.privileged"));
        if privileged || !items_at(container.value, ADDED).is_empty() {
            violations.push(container.violation("securityContext"));
        }
    }
}
