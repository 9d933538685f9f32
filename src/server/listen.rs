//! The two listeners.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use axum::{
    Router,
    http::{HeaderValue, header::CONNECTION},
    middleware::map_response,
    response::Response,
};
use axum_server::{
    Handle, Server,
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use hyper_util::rt::TokioTimer;
use rustls::{
    ServerConfig,
    server::{NoServerSessionStorage, ResolvesServerCert},
};
use tokio_util::sync::CancellationToken;
use tower_http::catch_panic::CatchPanicLayer;

/// The API server gives a webhook 10 s, so nothing older is worth waiting for.
pub const DRAIN: Duration = Duration::from_secs(10);
const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// The API server closes a connection after 90 idle seconds, and does not retry a request on one
/// that we close first.
const IDLE: Duration = Duration::from_secs(120);

pub fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let socket = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}; choose another with {flag}"))?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

pub struct Webhooks {
    server: Server<SocketAddr, RustlsAcceptor<NoDelayAcceptor>>,
    handle: Handle<SocketAddr>,
}

impl Webhooks {
    /// Each handshake asks `certificates` afresh, so a renewal needs no restart.
    pub fn new(socket: TcpListener, certificates: Arc<dyn ResolvesServerCert>) -> io::Result<Self> {
        let mut tls = ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_no_client_auth()
        .with_cert_resolver(certificates);
        // As behind a Service. One protocol leaves one way to drain and one set of limits.
        tls.alpn_protocols = vec![b"http/1.1".to_vec()];
        // The API server never resumes a session, and a resumed one would skip the certificate.
        tls.send_tls13_tickets = 0;
        tls.session_storage = Arc::new(NoServerSessionStorage {});
        let acceptor = RustlsAcceptor::new(RustlsConfig::from_config(Arc::new(tls)))
            .acceptor(NoDelayAcceptor::new());
        let handle = Handle::new();
        Ok(Self {
            server: server(socket)?.acceptor(acceptor).handle(handle.clone()),
            handle,
        })
    }

    pub fn handle(&self) -> Handle<SocketAddr> {
        self.handle.clone()
    }

    /// Once `stopping`, answers tell the API server to take its next request elsewhere.
    pub async fn serve(self, routes: Router, stopping: CancellationToken) -> io::Result<()> {
        let close_when_stopping = map_response(move |mut response: Response| {
            if stopping.is_cancelled() {
                response
                    .headers_mut()
                    .insert(CONNECTION, HeaderValue::from_static("close"));
            }
            std::future::ready(response)
        });
        let routes = routes
            .layer(CatchPanicLayer::new())
            .layer(close_when_stopping);
        self.server.serve(routes.into_make_service()).await
    }
}

pub async fn plain(socket: TcpListener, routes: Router) {
    let serve = async { server(socket)?.serve(routes.into_make_service()).await };
    if let Err(error) = serve.await {
        tracing::error!(%error, "the probe listener failed");
    }
}

fn server(socket: TcpListener) -> io::Result<Server<SocketAddr>> {
    let mut server = axum_server::from_tcp(socket)?
        .http1_only()
        .first_request_timeout(FIRST_REQUEST);
    server
        .http_builder()
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE);
    Ok(server)
}
