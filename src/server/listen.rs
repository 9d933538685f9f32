//! The two listeners.

use std::{
    io::{self, ErrorKind::AddrInUse},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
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
use socket2::{Domain, Socket, Type};
use tokio_util::sync::CancellationToken;
use tower_http::catch_panic::CatchPanicLayer;

/// The API server gives a webhook 10 s, so nothing older is worth waiting for.
pub const DRAIN: Duration = Duration::from_secs(10);
const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// The API server closes a connection after 90 idle seconds, and does not retry a request on one
/// that we close first.
const IDLE: Duration = Duration::from_secs(120);
/// Each connection whose request waits its turn holds one, full. The default is 400 KiB.
const CONNECTION_BUFFER: usize = 64 << 10;
const BACKLOG: i32 = 1024;

pub fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    with_ipv4_fallback(address, listen)
        .with_context(|| format!("cannot listen on {address}; choose another with {flag}"))
}

/// `[::]` means every address, also on a node whose kernel has IPv6 turned off.
fn with_ipv4_fallback<T>(
    address: SocketAddr,
    listen: impl Fn(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    match listen(address) {
        Err(error) if address.ip() == Ipv6Addr::UNSPECIFIED && error.kind() != AddrInUse => {
            tracing::info!(%address, %error, "cannot listen on IPv6; trying IPv4 alone");
            listen((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        result => result,
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        // Left alone, this would follow a setting of the node.
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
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
        // The API server uses HTTP/1.1 for a webhook behind a Service. Offering nothing else leaves
        // one way to drain and one set of limits.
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

pub async fn serve_http(socket: TcpListener, routes: Router) {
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
        .max_buf_size(CONNECTION_BUFFER)
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE);
    Ok(server)
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use super::*;

    #[test]
    fn an_ipv6_socket_takes_ipv4_clients_too() {
        // IPv4's loopback as an IPv6 socket sees it, which only a dual-stack socket can bind.
        let socket = bind("[::ffff:127.0.0.1]:0".parse().unwrap(), "--flag").unwrap();
        let address = socket.local_addr().unwrap();
        assert!(address.is_ipv6());
        TcpStream::connect((Ipv4Addr::LOCALHOST, address.port())).unwrap();
        let taken = format!("{:#}", bind(address, "--flag").unwrap_err());
        assert!(taken.contains("choose another with --flag"), "{taken}");
    }

    #[test]
    fn without_ipv6_only_every_address_becomes_every_ipv4_address() {
        let chosen = |address: &str, error: io::ErrorKind| {
            let ipv4_only = |at: SocketAddr| at.is_ipv4().then_some(at).ok_or(error.into());
            let chosen = with_ipv4_fallback(address.parse().unwrap(), ipv4_only);
            chosen.ok().map(|address| address.to_string())
        };
        let off = io::ErrorKind::Unsupported;
        assert_eq!(chosen("[::]:9443", off).unwrap(), "0.0.0.0:9443");
        assert_eq!(chosen("[::1]:9443", off), None);
        assert_eq!(chosen("[::]:9443", AddrInUse), None);
    }
}
