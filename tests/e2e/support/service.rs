//! Stands in for a Service and kube-proxy, which need nodes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, copy, copy_bidirectional, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{ControlPlane, NAMESPACE, Server, background};

/// Listens on the plane's webhook port, and gives each connection to the next replica.
pub struct Service {
    state: Arc<State>,
    listener: JoinHandle<()>,
}

#[derive(Default)]
struct State {
    endpoints: Mutex<Vec<SocketAddr>>,
    accepted: AtomicUsize,
    open: Mutex<(CancellationToken, TaskTracker)>,
}

impl Service {
    /// Also points the installed webhooks at the Service's name, as in production.
    pub async fn start(plane: &ControlPlane) -> Self {
        let listener = background(TcpListener::bind(plane.webhook_port.address()));
        let listener = listener.await.unwrap().unwrap();
        let state = Arc::new(State::default());
        call_by_name(plane).await;
        Self {
            listener: background(Arc::clone(&state).accept(listener)),
            state,
        }
    }

    pub fn add(&self, replica: &Server) {
        self.state.endpoints.lock().push(replica.webhook_address());
    }

    /// Open connections stay, as they do when an endpoint goes.
    pub fn remove(&self, replica: &Server) {
        let mut endpoints = self.state.endpoints.lock();
        endpoints.retain(|address| *address != replica.webhook_address());
    }

    pub fn connections_accepted(&self) -> usize {
        self.state.accepted.load(Ordering::Relaxed)
    }

    /// Makes the API server's next call shake hands afresh. No call may be in flight.
    pub async fn hang_up(&self) {
        let (hang_up, connections) = std::mem::take(&mut *self.state.open.lock());
        hang_up.cancel();
        connections.close();
        connections.wait().await;
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

impl State {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        loop {
            let (client, _) = listener.accept().await.unwrap();
            let count = self.accepted.fetch_add(1, Ordering::Relaxed);
            let endpoints = self.endpoints.lock().clone();
            if let Some(endpoint) = endpoints.get(count % endpoints.len().max(1)) {
                let (hang_up, connections) = &*self.open.lock();
                connections.spawn(relay(client, *endpoint, hang_up.clone()));
            }
        }
    }
}

async fn relay(
    mut client: TcpStream,
    endpoint: SocketAddr,
    hang_up: CancellationToken,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(endpoint).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let relayed = hang_up.run_until_cancelled(copy_bidirectional(&mut client, &mut server));
    if relayed.await.is_none() {
        // Once the API server has closed its side too, it will not try to use the connection.
        client.shutdown().await?;
        copy(&mut client, &mut sink()).await?;
    }
    Ok(())
}

async fn call_by_name(plane: &ControlPlane) {
    if plane.get("Service", NAMESPACE, "portreeve").await.is_some() {
        plane.delete("Service", NAMESPACE, "portreeve").await;
    }
    let service = json!({
        "apiVersion": "v1", "kind": "Service",
        "metadata": {"name": "portreeve", "namespace": NAMESPACE},
        "spec": {"type": "ExternalName", "externalName": "localhost"},
    });
    plane.create(service).await.unwrap();
    let by_name = |client: &mut Value| {
        let url = client.as_object_mut().unwrap().remove("url").unwrap();
        let path = url.as_str().unwrap().replace(&plane.webhook_url(), "");
        let port = plane.webhook_port.number();
        client["service"] =
            json!({"name": "portreeve", "namespace": NAMESPACE, "port": port, "path": path});
    };
    for kind in [
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
    ] {
        if let Some(mut configuration) = plane.get(kind, "", "portreeve").await {
            for webhook in configuration["webhooks"]
                .as_array_mut()
                .into_iter()
                .flatten()
            {
                by_name(&mut webhook["clientConfig"]);
            }
            plane.replace(configuration).await.unwrap();
        }
    }
}
