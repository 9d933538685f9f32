//! Stands in for a kubelet: a Node that pods are bound to, and a TLS server for their logs.
//! It starts no container. A test decides when each pod ends, and how.

use std::{collections::HashMap, sync::Arc};

use axum::{Router, extract::Path, routing::get};
use axum_server::tls_rustls::RustlsConfig;
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::object;
use crate::support::{Identity, Kube, NAMESPACE, Scratch, run, tool};

const NODE: &str = "stand-in";

pub struct Kubelet {
    kube: Kube,
    logs: Arc<Mutex<HashMap<String, String>>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Kubelet {
    pub async fn start(kube: &Kube) -> Self {
        let logs = Arc::<Mutex<HashMap<String, String>>>::default();
        let served = logs.clone();
        let log = async move |Path((_, pod, _)): Path<(String, String, String)>| {
            served.lock()[&pod].clone()
        };
        let routes = Router::new().route("/containerLogs/{namespace}/{pod}/{container}", get(log));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let status = json!({"status": {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": listener.local_addr().unwrap().port()}},
        }});
        let tls = RustlsConfig::from_config(Identity::generate().server_tls());
        let server = axum_server::from_tcp_rustls(listener.into_std().unwrap(), tls).unwrap();
        let server = tokio::spawn(server.serve(routes.into_make_service()));
        kube.create(object("v1", "Node", NODE, status))
            .await
            .unwrap();
        Self {
            kube: kube.clone(),
            logs,
            _server: AbortOnDropHandle::new(server),
        }
    }

    /// The files that the pod mounts, by path, once its Secret exists.
    pub async fn files(&self, pod: &Value) -> HashMap<String, Vec<u8>> {
        let name = pod["spec"]["volumes"][0]["secret"]["secretName"]
            .as_str()
            .unwrap();
        let secret = self
            .kube
            .wait_until("Secret", NAMESPACE, name, |_| true)
            .await;
        let file = |mount: &Value| {
            let content = secret["data"][mount["subPath"].as_str().unwrap()]
                .as_str()
                .unwrap();
            (
                mount["mountPath"].as_str().unwrap().to_owned(),
                BASE64_STANDARD.decode(content).unwrap(),
            )
        };
        pod["spec"]["containers"][0]["volumeMounts"]
            .as_array()
            .unwrap()
            .iter()
            .map(file)
            .collect()
    }

    /// Runs the real program that the pod names, with its own arguments and files.
    pub async fn run(&self, pod: &Value) {
        let (root, container) = (Scratch::create(), &pod["spec"]["containers"][0]);
        for (path, content) in self.files(pod).await {
            let path = root.join(path.trim_start_matches('/'));
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        let args = container["args"].as_array().unwrap().iter();
        let mut program = tool(container["command"][0].as_str().unwrap());
        program
            .current_dir(root.join("."))
            .args(args.map(|arg| arg.as_str().unwrap().trim_start_matches('/')));
        let ran = run(&mut program, "").await;
        let phase = if ran.code == Some(0) {
            "Succeeded"
        } else {
            "Failed"
        };
        self.end(pod, phase, &(ran.stderr + &ran.stdout)).await;
    }

    pub async fn end(&self, pod: &Value, phase: &str, log: &str) {
        let name = pod["metadata"]["name"].as_str().unwrap();
        self.logs.lock().insert(name.to_owned(), log.to_owned());
        let binding = object(
            "v1",
            "Binding",
            name,
            json!({"target": {"kind": "Node", "name": NODE}}),
        );
        let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{name}/binding");
        let reply = self.kube.request("POST", &path, Some(&binding)).await;
        assert_eq!(reply.status, 201, "{reply:?}");
        let status = json!({"status": {"phase": phase}});
        self.kube
            .patch("Pod", NAMESPACE, &format!("{name}/status"), status)
            .await
            .unwrap();
    }
}
