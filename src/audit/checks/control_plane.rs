//! Checks on the command lines of control-plane components that run as pods.

mod flags;

pub use self::flags::{CommandLine, Component, Flags};
use self::flags::{
    Component::{Any, ApiServer, ControllerManager, Etcd, Scheduler},
    Flags::{Custom, Has, Lacks, Lists, Omits},
};
use super::{Check, Predicate};
use crate::model::Severity::{Low, Medium};

const AUTHORIZERS: &str = "--authorization-mode=";
const ENABLED: &str = "--enable-admission-plugins=";
const DISABLED: &str = "--disable-admission-plugins=";

pub const CHECKS: &[Check] = &[
    Check::trivy(
        "KCV-0001",
        Medium,
        "runs an API server that answers anonymous requests",
        "pass --anonymous-auth=false",
        Predicate::Flags(ApiServer, Lacks(&["--anonymous-auth=false"])),
    ),
    Check::trivy(
        "KCV-0002",
        Low,
        "runs an API server that takes static tokens from a file",
        "remove --token-auth-file",
        Predicate::Flags(ApiServer, Has("--token-auth-file")),
    ),
    Check::trivy(
        "KCV-0003",
        Low,
        "enables DenyServiceExternalIPs, which older CIS benchmarks advise against",
        "remove it from --enable-admission-plugins, or accept the finding",
        Predicate::Flags(Any, Lists(ENABLED, "DenyServiceExternalIPs")),
    ),
    Check::trivy(
        "KCV-0004",
        Low,
        "runs an API server that talks to kubelets without TLS",
        "remove --kubelet-https=false",
        Predicate::Flags(
            ApiServer,
            Custom(|line| line.command.mentions("--kubelet-https=false")),
        ),
    ),
    Check::trivy(
        "KCV-0005",
        Low,
        "runs an API server that does not identify itself to kubelets",
        "pass --kubelet-client-certificate and --kubelet-client-key",
        Predicate::Flags(
            ApiServer,
            Lacks(&["--kubelet-client-certificate", "--kubelet-client-key"]),
        ),
    ),
    Check::trivy(
        "KCV-0006",
        Low,
        "runs an API server that does not verify kubelets' certificates",
        "pass --kubelet-certificate-authority",
        Predicate::Flags(ApiServer, Lacks(&["--kubelet-certificate-authority"])),
    ),
    Check::trivy(
        "KCV-0007",
        Low,
        "runs an API server that authorizes every request",
        "remove AlwaysAllow from --authorization-mode",
        Predicate::Flags(
            ApiServer,
            Custom(|line| line.command.lists(AUTHORIZERS, "AlwaysAllow")),
        ),
    ),
    Check::trivy(
        "KCV-0008",
        Low,
        "runs an API server that does not confine kubelets to their own pods' objects",
        "add Node to --authorization-mode",
        Predicate::Flags(ApiServer, Omits(AUTHORIZERS, "Node")),
    ),
    Check::trivy(
        "KCV-0009",
        Low,
        "runs an API server without role-based access control",
        "add RBAC to --authorization-mode",
        Predicate::Flags(ApiServer, Omits(AUTHORIZERS, "RBAC")),
    ),
    Check::trivy(
        "KCV-0010",
        Low,
        "runs an API server that can be flooded with Events",
        "add EventRateLimit to --enable-admission-plugins",
        Predicate::Flags(ApiServer, Omits(ENABLED, "EventRateLimit")),
    ),
    Check::trivy(
        "KCV-0011",
        Low,
        "runs an API server with the plug-in that admits everything",
        "remove AlwaysAdmit from --enable-admission-plugins",
        Predicate::Flags(ApiServer, Lists(ENABLED, "AlwaysAdmit")),
    ),
    Check::trivy(
        "KCV-0012",
        Low,
        "runs an API server that lets pods use images that others have pulled",
        "add AlwaysPullImages to --enable-admission-plugins, in command",
        Predicate::Flags(Any, Custom(reuses_pulled_images)),
    ),
    Check::trivy(
        "KCV-0014",
        Low,
        "runs an API server that does not manage pods' service accounts",
        "remove ServiceAccount from --disable-admission-plugins",
        Predicate::Flags(ApiServer, Lists(DISABLED, "ServiceAccount")),
    ),
    Check::trivy(
        "KCV-0015",
        Low,
        "runs an API server that accepts objects in missing or terminating namespaces",
        "remove NamespaceLifecycle from --disable-admission-plugins",
        Predicate::Flags(ApiServer, Lists(DISABLED, "NamespaceLifecycle")),
    ),
    Check::trivy(
        "KCV-0016",
        Low,
        "runs an API server that lets a kubelet change other nodes and their pods",
        "add NodeRestriction to --enable-admission-plugins",
        Predicate::Flags(ApiServer, Omits(ENABLED, "NodeRestriction")),
    ),
    Check::trivy(
        "KCV-0017",
        Low,
        "runs an API server with its TLS port off",
        "remove --secure-port=0",
        Predicate::Flags(ApiServer, Has("--secure-port=0")),
    ),
    Check::trivy(
        "KCV-0018",
        Low,
        "runs an API server that serves profiling data",
        "pass --profiling=false",
        Predicate::Flags(ApiServer, Lacks(&["--profiling=false"])),
    ),
    Check::trivy(
        "KCV-0019",
        Low,
        "runs an API server that writes no audit log",
        "pass --audit-log-path",
        Predicate::Flags(ApiServer, Lacks(&["--audit-log-path"])),
    ),
    Check::trivy(
        "KCV-0020",
        Low,
        "runs an API server that does not say how long to keep audit logs",
        "pass --audit-log-maxage",
        Predicate::Flags(ApiServer, Lacks(&["--audit-log-maxage"])),
    ),
    Check::trivy(
        "KCV-0021",
        Low,
        "runs an API server that does not say how many audit logs to keep",
        "pass --audit-log-maxbackup",
        Predicate::Flags(ApiServer, Lacks(&["--audit-log-maxbackup"])),
    ),
    Check::trivy(
        "KCV-0022",
        Low,
        "runs an API server that does not say when to rotate its audit log",
        "pass --audit-log-maxsize",
        Predicate::Flags(ApiServer, Lacks(&["--audit-log-maxsize"])),
    ),
    Check::trivy(
        "KCV-0024",
        Low,
        "runs an API server that accepts deleted service-account tokens",
        "remove --service-account-lookup=false",
        Predicate::Flags(ApiServer, Has("--service-account-lookup=false")),
    ),
    Check::trivy(
        "KCV-0025",
        Low,
        "runs an API server with no key of its own for service-account tokens",
        "pass --service-account-key-file",
        Predicate::Flags(ApiServer, Lacks(&["--service-account-key-file"])),
    ),
    Check::trivy(
        "KCV-0026",
        Low,
        "runs an API server that does not identify itself to etcd",
        "pass --etcd-certfile and --etcd-keyfile",
        Predicate::Flags(
            ApiServer,
            Custom(|line| {
                !line
                    .command
                    .mentions_all(&["--etcd-certfile", "--etcd-keyfile"])
                    && !line.args.mentions("--etcd-certfile")
            }),
        ),
    ),
    Check::trivy(
        "KCV-0027",
        Low,
        "runs an API server with a self-signed certificate",
        "pass --tls-cert-file and --tls-private-key-file",
        Predicate::Flags(
            ApiServer,
            Lacks(&["--tls-cert-file", "--tls-private-key-file"]),
        ),
    ),
    Check::trivy(
        "KCV-0028",
        Low,
        "runs an API server that cannot verify clients' certificates",
        "pass --client-ca-file",
        Predicate::Flags(ApiServer, Lacks(&["--client-ca-file"])),
    ),
    Check::trivy(
        "KCV-0029",
        Low,
        "runs an API server that does not verify etcd's certificate",
        "pass --etcd-cafile",
        Predicate::Flags(ApiServer, Lacks(&["--etcd-cafile"])),
    ),
    Check::trivy(
        "KCV-0030",
        Low,
        "runs an API server that stores Secrets unencrypted",
        "pass --encryption-provider-config",
        Predicate::Flags(ApiServer, Lacks(&["--encryption-provider-config"])),
    ),
    Check::trivy(
        "KCV-0033",
        Low,
        "runs a controller manager that lets finished pods pile up",
        "pass --terminated-pod-gc-threshold",
        Predicate::Flags(ControllerManager, Lacks(&["--terminated-pod-gc-threshold"])),
    ),
    Check::trivy(
        "KCV-0034",
        Low,
        "runs a controller manager that serves profiling data",
        "pass --profiling=false",
        Predicate::Flags(ControllerManager, Lacks(&["--profiling=false"])),
    ),
    Check::trivy(
        "KCV-0035",
        Low,
        "runs all controllers under one identity",
        "pass --use-service-account-credentials=true",
        Predicate::Flags(
            ControllerManager,
            Lacks(&["--use-service-account-credentials=true"]),
        ),
    ),
    Check::trivy(
        "KCV-0036",
        Low,
        "runs a controller manager with no key to sign service-account tokens",
        "pass --service-account-private-key-file",
        Predicate::Flags(
            ControllerManager,
            Lacks(&["--service-account-private-key-file"]),
        ),
    ),
    Check::trivy(
        "KCV-0037",
        Low,
        "runs a controller manager that is not told which CA pods should trust",
        "pass --root-ca-file",
        Predicate::Flags(ControllerManager, Lacks(&["--root-ca-file"])),
    ),
    Check::trivy(
        "KCV-0038",
        Low,
        "runs a controller manager that is not told to renew kubelets' serving certificates",
        "add RotateKubeletServerCertificate=true to --feature-gates",
        Predicate::Flags(
            ControllerManager,
            Lacks(&["RotateKubeletServerCertificate=true"]),
        ),
    ),
    Check::trivy(
        "KCV-0039",
        Low,
        "runs a controller manager that listens beyond loopback",
        "pass --bind-address=127.0.0.1",
        Predicate::Flags(ControllerManager, Lacks(&["--bind-address=127.0.0.1"])),
    ),
    Check::trivy(
        "KCV-0040",
        Low,
        "runs a scheduler that serves profiling data",
        "pass --profiling=false",
        Predicate::Flags(Scheduler, Lacks(&["--profiling=false"])),
    ),
    Check::trivy(
        "KCV-0041",
        Low,
        "runs a scheduler that listens beyond loopback",
        "pass --bind-address=127.0.0.1",
        Predicate::Flags(Scheduler, Lacks(&["--bind-address=127.0.0.1"])),
    ),
    Check::trivy(
        "KCV-0042",
        Low,
        "runs etcd with no certificate for its clients to check",
        "pass --cert-file and --key-file",
        Predicate::Flags(Etcd, Lacks(&["--cert-file", "--key-file"])),
    ),
    Check::trivy(
        "KCV-0043",
        Low,
        "runs etcd without authenticating its clients",
        "pass --client-cert-auth=true",
        Predicate::Flags(Etcd, Lacks(&["--client-cert-auth=true"])),
    ),
    Check::trivy(
        "KCV-0044",
        Low,
        "runs etcd with a self-signed certificate for clients",
        "remove --auto-tls=true",
        Predicate::Flags(Etcd, Has("--auto-tls=true")),
    ),
    Check::trivy(
        "KCV-0045",
        Low,
        "runs etcd with no certificate for its peers to check",
        "pass --peer-cert-file and --peer-key-file",
        Predicate::Flags(Etcd, Lacks(&["--peer-cert-file", "--peer-key-file"])),
    ),
    Check::trivy(
        "KCV-0046",
        Low,
        "runs etcd without authenticating its peers",
        "pass --peer-client-cert-auth=true, in command",
        Predicate::Flags(
            Etcd,
            Custom(|line| !line.command.mentions("--peer-client-cert-auth=true")),
        ),
    ),
    Check::trivy(
        "KCV-0047",
        Low,
        "runs etcd with a self-signed certificate for peers",
        "remove --peer-auto-tls=true",
        Predicate::Flags(Etcd, Has("--peer-auto-tls=true")),
    ),
];

fn reuses_pulled_images(line: &CommandLine) -> bool {
    let mut values = line.command.values(ENABLED);
    (line.runs(ApiServer) && !line.command.mentions("--enable-admission-plugins"))
        || values.any(|plugins| !plugins.contains("AlwaysPullImages"))
}
