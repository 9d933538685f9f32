//! etcd and kube-apiserver, with no nodes.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    ISSUER, Identity, Kube, NAMESPACE, Port, Process, Proxy, Ran, Scratch, eventually, portreeve,
    run, tool,
};

/// Records what Portreeve's ServiceAccount does, and nothing else.
const AUDIT_POLICY: &str = r#"
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
rules: [{level: Metadata, userGroups: ["system:serviceaccounts:portreeve-system"]}]
"#;

/// One call that Portreeve made, from the API server's audit log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ApiCall {
    pub verb: String,
    /// Such as `iamroles` or `iamroles/status`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub code: u64,
}

/// Derefs to an administrator's [`Kube`].
pub struct ControlPlane {
    admin: Kube,
    apiserver: Mutex<Option<Process>>,
    apiserver_command: Command,
    etcd: Mutex<Option<Process>>,
    etcd_command: Command,
    others: Vec<Process>,
    identity: Identity,
    port: Port,
    _etcd_ports: [Port; 2],
    /// Where the installed webhook configurations point.
    pub webhook_port: Port,
    pub folder: Scratch,
}

impl std::ops::Deref for ControlPlane {
    type Target = Kube;

    fn deref(&self) -> &Kube {
        &self.admin
    }
}

impl ControlPlane {
    pub async fn start() -> Self {
        Self::start_with(None).await
    }

    /// Takes kube-controller-manager's `--controllers`. With none, it does not run.
    pub async fn start_with(controllers: Option<&str>) -> Self {
        let (folder, identity, port) = (Scratch::create(), Identity::generate(), Port::reserve());
        let [client, peer] = [Port::reserve(), Port::reserve()];
        let token = format!("{:032x}", rand::random::<u128>());

        let mut etcd = tool("etcd");
        etcd.args(["--unsafe-no-fsync", "--heartbeat-interval=20"])
            .arg("--election-timeout=100")
            .arg(format!("--listen-client-urls=http://{client}"))
            .arg(format!("--advertise-client-urls=http://{client}"))
            .arg(format!("--listen-peer-urls=http://{peer}"))
            .arg("--data-dir")
            .arg(folder.join("etcd"));

        let mut apiserver = apiserver(&folder, &identity, &token);
        apiserver
            .arg(format!("--etcd-servers=http://{client}"))
            .arg(format!("--secure-port={}", port.number()));

        let mut plane = Self {
            admin: Kube::new(
                format!("https://{port}"),
                &identity.authority,
                token.clone(),
            ),
            apiserver: Mutex::default(),
            apiserver_command: apiserver,
            etcd: Mutex::new(Some(Process::spawn(&etcd, folder.join("etcd.log")))),
            etcd_command: etcd,
            others: Vec::new(),
            identity,
            port,
            _etcd_ports: [client, peer],
            webhook_port: Port::reserve(),
            folder,
        };
        plane.write_kubeconfig("admin", &plane.url(), &token);
        plane.resume().await;
        if let Some(controllers) = controllers {
            plane.run_controllers(controllers);
        }
        plane
    }

    fn run_controllers(&mut self, controllers: &str) {
        let mut manager = tool("kube-controller-manager");
        manager
            .args(["--leader-elect=false", "--secure-port=0"])
            .args(["--kube-api-qps=500", "--kube-api-burst=1000"])
            .arg(format!("--controllers={controllers}"))
            .arg("--kubeconfig")
            .arg(self.kubeconfig());
        let log = self.folder.join("kube-controller-manager.log");
        self.others.push(Process::spawn(&manager, log));
    }

    /// Kills the API server. etcd keeps its data.
    pub fn stop(&self) {
        self.apiserver.lock().take();
    }

    /// Starts the API server, and waits until it is ready.
    pub async fn resume(&self) {
        let log = self.folder.join("kube-apiserver.log");
        *self.apiserver.lock() = Some(Process::spawn(&self.apiserver_command, log));
        eventually("the API server to be ready", || async {
            self.others.iter().for_each(Process::assert_running);
            for process in [&self.etcd, &self.apiserver] {
                process.lock().as_ref().unwrap().assert_running();
            }
            for path in ["/readyz", "/api/v1/namespaces/default"] {
                let reply = self.try_get(path).await?;
                if reply.status != 200 {
                    return Err(reply.body);
                }
            }
            Ok(())
        })
        .await;
    }

    pub async fn restart(&self) {
        self.stop();
        self.resume().await;
    }

    /// Copies etcd's files, for [`Self::restore`].
    pub fn back_up(&self) {
        let etcd = self.etcd.lock();
        etcd.as_ref().unwrap().signal("STOP");
        let folders = ["etcd", "etcd-backup"].map(|name| self.folder.join(name));
        let copied = Command::new("cp").arg("-a").args(folders).status();
        assert!(copied.unwrap().success());
        etcd.as_ref().unwrap().signal("CONT");
    }

    /// Takes the cluster back to the backup, so that resource versions go down.
    pub async fn restore(&self) {
        self.stop();
        self.etcd.lock().take();
        fs::remove_dir_all(self.folder.join("etcd")).unwrap();
        fs::rename(self.folder.join("etcd-backup"), self.folder.join("etcd")).unwrap();
        let log = self.folder.join("etcd.log");
        *self.etcd.lock() = Some(Process::spawn(&self.etcd_command, log));
        self.resume().await;
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.port)
    }

    pub fn webhook_url(&self) -> String {
        format!("https://{}", self.webhook_port)
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.join("admin.kubeconfig")
    }

    /// Writes a kubeconfig for this API server, or for a proxy before it.
    pub fn write_kubeconfig(&self, name: &str, url: &str, token: &str) -> PathBuf {
        let authority = BASE64_STANDARD.encode(&self.identity.authority);
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority-data": authority}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        let file = format!("{name}.kubeconfig");
        self.folder.write(&file, config.to_string())
    }

    pub async fn kubectl(&self, args: &[&str], stdin: &str) -> Ran {
        let mut kubectl = tool("kubectl");
        kubectl
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", self.folder.join("kubectl-cache"));
        run(kubectl.args(args), stdin).await
    }

    /// Applies `portreeve manifests --webhook-url URL ARGS` with kubectl.
    pub async fn install(&self, args: &[impl AsRef<std::ffi::OsStr>]) {
        self.install_with(portreeve(), args).await;
    }

    /// The same, from another build.
    pub async fn install_with(&self, mut print: Command, args: &[impl AsRef<std::ffi::OsStr>]) {
        print.args(["manifests", "--webhook-url", &self.webhook_url()]);
        let manifests = run(print.args(args), "").await.success();
        // The API server validates either way; kubectl would first fetch its whole schema.
        let apply = ["apply", "--server-side", "--validate=false", "-f", "-"];
        self.kubectl(&apply, &manifests).await.success();
    }

    /// Deletes Portreeve's webhook configurations. The API server takes a moment to notice.
    pub async fn remove_webhooks(&self) {
        for kind in [
            "MutatingWebhookConfiguration",
            "ValidatingWebhookConfiguration",
        ] {
            self.delete(kind, "", "portreeve").await;
        }
    }

    /// A token of an existing ServiceAccount.
    pub async fn token(&self, namespace: &str, account: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let request = json!({"spec": {"expirationSeconds": 86_400}});
        let reply = self.request("POST", &path, Some(&request)).await;
        let token = reply.json()["status"]["token"].as_str().map(str::to_owned);
        token.unwrap_or_else(|| panic!("no token for {namespace}/{account}: {reply:?}"))
    }

    /// A fault proxy before this API server, with a certificate of the same authority.
    pub async fn proxy(&self) -> Proxy {
        Proxy::https(&self.url(), &self.identity).await
    }

    /// Every finished call by Portreeve so far, oldest first.
    pub fn calls(&self) -> Vec<ApiCall> {
        let log = fs::read_to_string(self.folder.join("audit.log")).unwrap_or_default();
        let whole_lines = log.split_inclusive('\n').filter(|l| l.ends_with('\n'));
        let parse = |line| {
            let entry: Value = serde_json::from_str(line).unwrap();
            let part = |key: &str| entry["objectRef"][key].as_str().unwrap_or_default();
            let resource = format!("{}/{}", part("resource"), part("subresource"));
            ApiCall {
                verb: entry["verb"].as_str().unwrap().to_owned(),
                resource: resource.trim_end_matches('/').to_owned(),
                namespace: part("namespace").to_owned(),
                name: part("name").to_owned(),
                code: entry["responseStatus"]["code"].as_u64().unwrap_or(0),
            }
        };
        whole_lines.map(parse).collect()
    }

    /// Portreeve's writes so far, even those that failed or changed nothing, but for its Lease.
    pub fn writes(&self) -> Vec<ApiCall> {
        let mut calls = self.calls();
        calls.retain(|call| {
            !matches!(call.verb.as_str(), "get" | "list" | "watch") && call.resource != "leases"
        });
        calls
    }

    pub fn writes_in(&self, namespace: &str) -> Vec<ApiCall> {
        let mut writes = self.writes();
        writes.retain(|call| call.namespace == namespace);
        writes
    }

    /// Waits until the API server calls the installed webhooks, and they answer.
    pub async fn webhooks_in_force(&self) {
        let crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        let mut probes = Vec::new();
        // The Iamrole has no `Version`, so that the mutating webhook is called too.
        for (plural, group, kind, spec) in [
            (
                "iamroles",
                "iammanager.keikoproj.io",
                "Iamrole",
                json!({"PolicyDocument": {"Statement": []}}),
            ),
            ("iamguardrails", "portreeve.dev", "IamGuardrail", json!({})),
            (
                "exceptionguardrails",
                "portreeve.dev",
                "ExceptionGuardrail",
                json!({}),
            ),
            ("auditconfigs", "portreeve.dev", "AuditConfig", json!({})),
            ("awsconfigs", "portreeve.dev", "AwsConfig", json!({})),
        ] {
            let path = format!("{crds}/{plural}.{group}");
            if self.request("GET", &path, None).await.status == 200 {
                probes.push(json!({
                    "apiVersion": format!("{group}/v1alpha1"), "kind": kind, "spec": spec,
                    "metadata": {"name": "probe", "namespace": NAMESPACE},
                }));
            }
        }
        // One probe for each of the two webhook configurations is enough.
        probes.truncate(2);
        eventually("the webhooks to be in force", || async {
            for probe in &probes {
                match self.dry_run(probe).await {
                    Err(refusal) if refusal.code >= 500 => return Err(refusal.message),
                    _ => {}
                }
            }
            let metrics = self.try_get("/metrics").await?.body;
            let called = metrics.lines().any(|line| {
                line.starts_with("apiserver_admission_webhook_request_total")
                    && line.contains(r#"type="validating""#)
            });
            called.then_some(()).ok_or("no webhook was called".into())
        })
        .await;
    }
}

fn apiserver(folder: &Scratch, identity: &Identity, token: &str) -> Command {
    let signing = rcgen::KeyPair::generate().unwrap();
    let tokens = format!("{token},admin,admin,system:masters");
    let mut command = tool("kube-apiserver");
    for (flag, content) in [
        ("tls-cert-file", identity.certificate.as_str()),
        ("tls-private-key-file", &identity.key),
        ("service-account-key-file", &signing.public_key_pem()),
        ("service-account-signing-key-file", &signing.serialize_pem()),
        ("token-auth-file", &tokens),
        ("audit-policy-file", AUDIT_POLICY),
    ] {
        command.arg(format!("--{flag}"));
        command.arg(folder.write(flag, content));
    }
    command
        // Collecting garbage less often makes the start much cheaper.
        .env("GOGC", "600")
        // With so few collections, hundreds of large objects would take all the machine has.
        .env("GOMEMLIMIT", "14GiB")
        .args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--enable-priority-and-fairness=false",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--disable-admission-plugins=ServiceAccount",
        ])
        .arg(format!("--service-account-issuer={ISSUER}"))
        .arg("--audit-log-path")
        .arg(folder.join("audit.log"));
    command
}
