//! Checks on the command lines of control-plane components that run as pods.

mod flags;

pub use self::flags::{CommandLine, Component, Flags};
use self::flags::{
    Component::{Any, ApiServer, ControllerManager, Etcd, Scheduler},
    Flags::{Custom, Has, Lacks, Lists, Omits},
};
use super::{Check, Test};
use crate::model::Severity::{Low, Medium};

const AUTHORIZERS: &str = "--authorization-mode=";
const ENABLED: &str = "--enable-admission-plugins=";
const DISABLED: &str = "--disable-admission-plugins=";

pub const CHECKS: &[Check] = &[
    Check::new(
        "KCV-0001",
        Medium,
        "runs an API server that answers anonymous requests",
        "pass --anonymous-auth=false",
        Test::Flags(ApiServer, Lacks(&["--anonymous-auth=false"])),
    ),
    Check::new(
        "KCV-0002",
        Low,
        "runs an API server that takes static tokens from a file",
        "remove --token-auth-file",
        Test::Flags(ApiServer, Has("--token-auth-file")),
    ),
    Check::new(
        "KCV-0003",
        Low,
        "enables DenyServiceExternalIPs, which older CIS benchmarks advise against",
        "remove it from --enable-admission-plugins, or accept the finding",
        Test::Flags(Any, Lists(ENABLED, "DenyServiceExternalIPs")),
    ),
    Check::new(
        "KCV-0004",
        Low,
        "runs an API server that talks to kubelets without TLS",
        "remove --kubelet-https=false",
        Test::Flags(
            ApiServer,
            Custom(|line| line.command.mentions("--kubelet-https=false")),
        ),
    ),
    Check::new(
        "KCV-0005",
        Low,
        "runs an API server that does not identify itself to kubelets",
        "pass --kubelet-client-certificate and --kubelet-client-key",
        Test::Flags(
            ApiServer,
            Lacks(&["--kubelet-client-certificate", "--kubelet-client-key"]),
        ),
    ),
    Check::new(
        "KCV-0006",
        Low,
        "runs an API server that does not verify kubelets' certificates",
        "pass --kubelet-certificate-authority",
        Test::Flags(ApiServer, Lacks(&["--kubelet-certificate-authority"])),
    ),
    Check::new(
        "KCV-0007",
        Low,
        "runs an API server that authorizes every request",
        "remove AlwaysAllow from --authorization-mode",
        Test::Flags(
            ApiServer,
            Custom(|line| line.command.lists(AUTHORIZERS, "AlwaysAllow")),
        ),
    ),
    Check::new(
        "KCV-0008",
        Low,
        "runs an API server that does not confine kubelets to their own pods' objects",
        "add Node to --authorization-mode",
        Test::Flags(ApiServer, Omits(AUTHORIZERS, "Node")),
    ),
    Check::new(
        "KCV-0009",
        Low,
        "runs an API server without role-based access control",
        "add RBAC to --authorization-mode",
        Test::Flags(ApiServer, Omits(AUTHORIZERS, "RBAC")),
    ),
    Check::new(
        "KCV-0010",
        Low,
        "runs an API server that can be flooded with Events",
        "add EventRateLimit to --enable-admission-plugins",
        Test::Flags(ApiServer, Omits(ENABLED, "EventRateLimit")),
    ),
    Check::new(
        "KCV-0011",
        Low,
        "runs an API server with the plug-in that admits everything",
        "remove AlwaysAdmit from --enable-admission-plugins",
        Test::Flags(ApiServer, Lists(ENABLED, "AlwaysAdmit")),
    ),
    Check::new(
        "KCV-0012",
        Low,
        "runs an API server that lets pods use images that others have pulled",
        "add AlwaysPullImages to --enable-admission-plugins, in command",
        Test::Flags(Any, Custom(reuses_pulled_images)),
    ),
    Check::new(
        "KCV-0014",
        Low,
        "runs an API server that does not manage pods' service accounts",
        "remove ServiceAccount from --disable-admission-plugins",
        Test::Flags(ApiServer, Lists(DISABLED, "ServiceAccount")),
    ),
    Check::new(
        "KCV-0015",
        Low,
        "runs an API server that accepts objects in missing or terminating namespaces",
        "remove NamespaceLifecycle from --disable-admission-plugins",
        Test::Flags(ApiServer, Lists(DISABLED, "NamespaceLifecycle")),
    ),
    Check::new(
        "KCV-0016",
        Low,
        "runs an API server that lets a kubelet change other nodes and their pods",
        "add NodeRestriction to --enable-admission-plugins",
        Test::Flags(ApiServer, Omits(ENABLED, "NodeRestriction")),
    ),
    Check::new(
        "KCV-0017",
        Low,
        "runs an API server with its TLS port off",
        "remove --secure-port=0",
        Test::Flags(ApiServer, Has("--secure-port=0")),
    ),
    Check::new(
        "KCV-0018",
        Low,
        "runs an API server that serves profiling data",
        "pass --profiling=false",
        Test::Flags(ApiServer, Lacks(&["--profiling=false"])),
    ),
    Check::new(
        "KCV-0019",
        Low,
        "runs an API server that writes no audit log",
        "pass --audit-log-path",
        Test::Flags(ApiServer, Lacks(&["--audit-log-path"])),
    ),
    Check::new(
        "KCV-0020",
        Low,
        "runs an API server that does not say how long to keep audit logs",
        "pass --audit-log-maxage",
        Test::Flags(ApiServer, Lacks(&["--audit-log-maxage"])),
    ),
    Check::new(
        "KCV-0021",
        Low,
        "runs an API server that does not say how many audit logs to keep",
        "pass --audit-log-maxbackup",
        Test::Flags(ApiServer, Lacks(&["--audit-log-maxbackup"])),
    ),
    Check::new(
        "KCV-0022",
        Low,
        "runs an API server that does not say when to rotate its audit log",
        "pass --audit-log-maxsize",
        Test::Flags(ApiServer, Lacks(&["--audit-log-maxsize"])),
    ),
    Check::new(
        "KCV-0024",
        Low,
        "runs an API server that accepts deleted service-account tokens",
        "remove --service-account-lookup=false",
        Test::Flags(ApiServer, Has("--service-account-lookup=false")),
    ),
    Check::new(
        "KCV-0025",
        Low,
        "runs an API server with no key of its own for service-account tokens",
        "pass --service-account-key-file",
        Test::Flags(ApiServer, Lacks(&["--service-account-key-file"])),
    ),
    Check::new(
        "KCV-0026",
        Low,
        "runs an API server that does not identify itself to etcd",
        "pass --etcd-certfile and --etcd-keyfile",
        Test::Flags(
            ApiServer,
            Custom(|line| {
                !line
                    .command
                    .mentions_all(&["--etcd-certfile", "--etcd-keyfile"])
                    && !line.args.mentions("--etcd-certfile")
            }),
        ),
    ),
    Check::new(
        "KCV-0027",
        Low,
        "runs an API server with a self-signed certificate",
        "pass --tls-cert-file and --tls-private-key-file",
        Test::Flags(
            ApiServer,
            Lacks(&["--tls-cert-file", "--tls-private-key-file"]),
        ),
    ),
    Check::new(
        "KCV-0028",
        Low,
        "runs an API server that cannot verify clients' certificates",
        "pass --client-ca-file",
        Test::Flags(ApiServer, Lacks(&["--client-ca-file"])),
    ),
    Check::new(
        "KCV-0029",
        Low,
        "runs an API server that does not verify etcd's certificate",
        "pass --etcd-cafile",
        Test::Flags(ApiServer, Lacks(&["--etcd-cafile"])),
    ),
    Check::new(
        "KCV-0030",
        Low,
        "runs an API server that stores Secrets unencrypted",
        "pass --encryption-provider-config",
        Test::Flags(ApiServer, Lacks(&["--encryption-provider-config"])),
    ),
    Check::new(
        "KCV-0033",
        Low,
        "runs a controller manager that lets finished pods pile up",
        "pass --terminated-pod-gc-threshold",
        Test::Flags(ControllerManager, Lacks(&["--terminated-pod-gc-threshold"])),
    ),
    Check::new(
        "KCV-0034",
        Low,
        "runs a controller manager that serves profiling data",
        "pass --profiling=false",
        Test::Flags(ControllerManager, Lacks(&["--profiling=false"])),
    ),
    Check::new(
        "KCV-0035",
        Low,
        "runs all controllers under one identity",
        "pass --use-service-account-credentials=true",
        Test::Flags(
            ControllerManager,
            Lacks(&["--use-service-account-credentials=true"]),
        ),
    ),
    Check::new(
        "KCV-0036",
        Low,
        "runs a controller manager with no key to sign service-account tokens",
        "pass --service-account-private-key-file",
        Test::Flags(
            ControllerManager,
            Lacks(&["--service-account-private-key-file"]),
        ),
    ),
    Check::new(
        "KCV-0037",
        Low,
        "runs a controller manager that is not told which CA pods should trust",
        "pass --root-ca-file",
        Test::Flags(ControllerManager, Lacks(&["--root-ca-file"])),
    ),
    Check::new(
        "KCV-0038",
        Low,
        "runs a controller manager that is not told to renew kubelets' serving certificates",
        "add RotateKubeletServerCertificate=true to --feature-gates",
        Test::Flags(
            ControllerManager,
            Lacks(&["RotateKubeletServerCertificate=true"]),
        ),
    ),
    Check::new(
        "KCV-0039",
        Low,
        "runs a controller manager that listens beyond loopback",
        "pass --bind-address=127.0.0.1",
        Test::Flags(ControllerManager, Lacks(&["--bind-address=127.0.0.1"])),
    ),
    Check::new(
        "KCV-0040",
        Low,
        "runs a scheduler that serves profiling data",
        "pass --profiling=false",
        Test::Flags(Scheduler, Lacks(&["--profiling=false"])),
    ),
    Check::new(
        "KCV-0041",
        Low,
        "runs a scheduler that listens beyond loopback",
        "pass --bind-address=127.0.0.1",
        Test::Flags(Scheduler, Lacks(&["--bind-address=127.0.0.1"])),
    ),
    Check::new(
        "KCV-0042",
        Low,
        "runs etcd with no certificate for its clients to check",
        "pass --cert-file and --key-file",
        Test::Flags(Etcd, Lacks(&["--cert-file", "--key-file"])),
    ),
    Check::new(
        "KCV-0043",
        Low,
        "runs etcd without authenticating its clients",
        "pass --client-cert-auth=true",
        Test::Flags(Etcd, Lacks(&["--client-cert-auth=true"])),
    ),
    Check::new(
        "KCV-0044",
        Low,
        "runs etcd with a self-signed certificate for clients",
        "remove --auto-tls=true",
        Test::Flags(Etcd, Has("--auto-tls=true")),
    ),
    Check::new(
        "KCV-0045",
        Low,
        "runs etcd with no certificate for its peers to check",
        "pass --peer-cert-file and --peer-key-file",
        Test::Flags(Etcd, Lacks(&["--peer-cert-file", "--peer-key-file"])),
    ),
    Check::new(
        "KCV-0046",
        Low,
        "runs etcd without authenticating its peers",
        "pass --peer-client-cert-auth=true, in command",
        Test::Flags(
            Etcd,
            Custom(|line| !line.command.mentions("--peer-client-cert-auth=true")),
        ),
    ),
    Check::new(
        "KCV-0047",
        Low,
        "runs etcd with a self-signed certificate for peers",
        "remove --peer-auto-tls=true",
        Test::Flags(Etcd, Has("--peer-auto-tls=true")),
    ),
];

fn reuses_pulled_images(line: &CommandLine) -> bool {
    let mut values = line.command.values(ENABLED);
    (line.runs(ApiServer) && !line.command.mentions("--enable-admission-plugins"))
        || values.any(|plugins| !plugins.contains("AlwaysPullImages"))
}
