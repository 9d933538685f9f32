//! One replica of `portreeve serve`, running as the shipped ServiceAccount.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::process::tail;
use super::{
    CLUSTER, ControlPlane, Http, Kube, NAMESPACE, Port, Process, Proxy, REGION, Reply, client_tls,
    eventually, portreeve, program,
};

pub struct Server {
    /// Its `HOSTNAME`, which starts its name in the Lease.
    pub name: String,
    process: Mutex<Option<Process>>,
    program: Mutex<PathBuf>,
    args: Mutex<Vec<String>>,
    env: Mutex<BTreeMap<String, String>>,
    webhook: SocketAddr,
    http: SocketAddr,
    _ports: Vec<Port>,
    log: PathBuf,
    admin: Kube,
    plain: Http,
}

impl Server {
    /// The replica that the installed webhooks point at. It is not started yet.
    pub async fn new(plane: &ControlPlane) -> Self {
        Self::listening_on(plane, None).await
    }

    /// A replica with a port of its own. It is not started yet.
    pub async fn replica(plane: &ControlPlane) -> Self {
        Self::listening_on(plane, Some(Port::reserve())).await
    }

    async fn listening_on(plane: &ControlPlane, own: Option<Port>) -> Self {
        let webhook = own.as_ref().unwrap_or(&plane.webhook_port).address();
        let http = Port::reserve();
        let name = format!("portreeve-{}", http.number());
        let server = Self {
            log: plane.folder.join(&format!("{name}.log")),
            name,
            process: Mutex::default(),
            program: Mutex::new(portreeve().get_program().into()),
            args: Mutex::default(),
            env: Mutex::default(),
            webhook,
            http: http.address(),
            _ports: own.into_iter().chain([http]).collect(),
            admin: Kube::clone(plane),
            plain: Http::plain(),
        };
        // Variables rather than flags, so that a test's flags win.
        server
            .env("HOSTNAME", &server.name)
            .env("POD_NAMESPACE", NAMESPACE)
            .env("PORTREEVE_WEBHOOK_LISTEN", webhook)
            .env("PORTREEVE_HTTP_LISTEN", server.http)
            .env("PORTREEVE_WEBHOOK_URL", plane.webhook_url())
            .env("PORTREEVE_CLUSTER_NAME", CLUSTER)
            .env("PORTREEVE_SHUTDOWN_DELAY", "0s")
            .env("AWS_REGION", REGION)
            .env("AWS_ACCESS_KEY_ID", "test")
            .env("AWS_SECRET_ACCESS_KEY", "test");
        server.connect(plane, &plane.url()).await;
        server
    }

    /// From the next start, reaches the API server through a new proxy.
    pub async fn behind_proxy(&self, plane: &ControlPlane) -> Proxy {
        let proxy = plane.proxy().await;
        self.connect(plane, &proxy.url()).await;
        proxy
    }

    async fn connect(&self, plane: &ControlPlane, url: &str) {
        let token = plane.token(NAMESPACE, "portreeve").await;
        let kubeconfig = plane.write_kubeconfig(&self.name, url, &token);
        self.env("KUBECONFIG", kubeconfig.display());
    }

    /// Runs another build, from the next start.
    pub fn program(&self, path: impl Into<PathBuf>) -> &Self {
        *self.program.lock() = path.into();
        self
    }

    /// Replaces the flags, from the next start.
    pub fn args(&self, args: &[impl ToString]) -> &Self {
        *self.args.lock() = args.iter().map(ToString::to_string).collect();
        self
    }

    /// Sets a variable, from the next start.
    pub fn env(&self, name: &str, value: impl ToString) -> &Self {
        self.env.lock().insert(name.to_owned(), value.to_string());
        self
    }

    pub fn without_env(&self, name: &str) -> &Self {
        self.env.lock().remove(name);
        self
    }

    /// Another subcommand, with this replica's variables and so its ServiceAccount.
    pub fn command(&self, subcommand: &str) -> std::process::Command {
        let mut command = program(&*self.program.lock());
        command.arg(subcommand).envs(self.env.lock().iter());
        command
    }

    /// Starts the process without waiting for it.
    pub fn spawn(&self) {
        let mut command = self.command("serve");
        command.args(self.args.lock().iter());
        self.kill();
        *self.process.lock() = Some(Process::spawn(&command, self.log.clone()));
    }

    /// Starts the process, killing any that runs, and waits until it is ready.
    pub async fn start(&self) {
        self.spawn();
        self.ready().await;
    }

    /// Stops it with SIGTERM, which frees the Lease, and starts it again.
    pub async fn restart(&self) {
        self.terminate().await;
        self.start().await;
    }

    /// `kill -9`.
    pub fn kill(&self) {
        self.process.lock().take();
    }

    pub fn signal(&self, name: &str) {
        self.with_process(|process| process.signal(name));
    }

    /// Sends SIGTERM, and asserts a clean exit.
    pub async fn terminate(&self) {
        self.signal("TERM");
        let status = self.exited().await;
        assert!(status.success(), "portreeve ended with {status}");
    }

    pub async fn exited(&self) -> ExitStatus {
        let status = || async { self.with_process(Process::exit_status).ok_or("running") };
        eventually("portreeve to exit", status).await
    }

    pub fn pid(&self) -> u32 {
        self.with_process(Process::id)
    }

    fn with_process<T>(&self, act: impl FnOnce(&Process) -> T) -> T {
        act(self.process.lock().as_ref().expect("portreeve is stopped"))
    }

    pub async fn ready(&self) {
        eventually("portreeve to be ready", || async {
            self.with_process(Process::assert_running);
            let reply = self.get("/readyz").await?;
            (reply.status == 200).then_some(()).ok_or(reply.body)
        })
        .await;
    }

    /// A route of the plain port.
    pub async fn get(&self, path: &str) -> Result<Reply, String> {
        self.plain.get(&format!("http://{}{path}", self.http)).await
    }

    /// The text of `/readyz`, ready or not.
    pub async fn readiness(&self) -> String {
        self.get("/readyz").await.unwrap().body
    }

    pub async fn metrics(&self) -> String {
        self.get("/metrics").await.unwrap().body
    }

    /// The sum of a metric's series that have all of `labels`, or `None` if there are none.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let metrics = self.metrics().await;
        let samples = metrics.lines().filter_map(|line| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let has = |(key, value): &(_, _)| series.contains(&format!("{key}=\"{value}\""));
            let named = series.is_empty() || series.starts_with('{');
            (named && labels.iter().all(has)).then(|| value.parse::<f64>().unwrap())
        });
        samples.reduce(|a, b| a + b)
    }

    pub async fn leads(&self) -> bool {
        self.metric("portreeve_leader", &[]).await == Some(1.0)
    }

    /// Resident memory in MiB: `VmRSS` for now, or `VmHWM` for its peak.
    pub fn memory(&self, field: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<f64>()
            .unwrap()
            / 1024.0
    }

    /// A TLS connection to the webhook port, on which nothing has been sent.
    pub async fn handshake(&self, bundle: &str) -> std::io::Result<TlsStream<TcpStream>> {
        let tcp = TcpStream::connect(self.webhook).await?;
        let connector = TlsConnector::from(Arc::new(client_tls(bundle)));
        connector.connect(self.webhook.ip().into(), tcp).await
    }

    pub fn webhook_address(&self) -> SocketAddr {
        self.webhook
    }

    /// The authorities in Portreeve's Secret.
    pub async fn bundle(&self) -> String {
        let secret = self.admin.get("Secret", NAMESPACE, "portreeve-certs").await;
        let bundle = secret.expect("no certificate Secret")["data"]["ca.crt"].take();
        String::from_utf8(BASE64_STANDARD.decode(bundle.as_str().unwrap()).unwrap()).unwrap()
    }

    /// Posts JSON straight to the TLS port, on a new connection.
    pub async fn post(&self, path: &str, body: impl Into<Bytes>) -> Result<Reply, String> {
        let url = format!("https://{}{path}", self.webhook);
        let client = Http::trusting(&self.bundle().await);
        client.post(&url, "application/json", body).await
    }

    /// Asks this replica about creating `object`, and returns the review's `response`.
    pub async fn review(&self, path: &str, object: &Value) -> Value {
        let reply = self.post(path, Self::review_of(object).to_string()).await;
        reply.unwrap().json()["response"].take()
    }

    /// The AdmissionReview that the API server would send for creating `object`.
    pub fn review_of(object: &Value) -> Value {
        let api_version = object["apiVersion"].as_str().unwrap();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let plural = format!("{}s", object["kind"].as_str().unwrap().to_lowercase());
        let kind = json!({"group": group, "version": version, "kind": object["kind"]});
        let resource = json!({"group": group, "version": version, "resource": plural});
        json!({
            "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
            "request": {
                "uid": format!("{:032x}", rand::random::<u128>()),
                "kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource,
                "name": object["metadata"]["name"],
                "namespace": object["metadata"]["namespace"].as_str().unwrap_or_default(),
                "operation": "CREATE", "dryRun": false,
                "userInfo": {"username": "developer", "groups": ["system:authenticated"]},
                "object": object, "oldObject": null,
            },
        })
    }

    /// Everything it has logged, across restarts.
    pub fn logs(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub(super) fn show_log_if_failing(&self) {
        if std::thread::panicking() {
            eprintln!("{}", tail(&self.log));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.show_log_if_failing();
    }
}
