//! A proxy before moto or the API server, which records calls and makes them go wrong.
//!
//! ```ignore
//! let rule = proxy.on_action("CreateRole").times(1).then(Fault::HoldReply);
//! rule.hit().await;           // the role exists, and Portreeve does not know
//! stack.server.kill();
//! rule.lift();
//! ```

mod rules;

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::broadcast;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

pub use self::rules::{Call, Fault, Rule, When};
use super::{Http, Identity, background};

type Error = Box<dyn std::error::Error + Send + Sync>;
type Body = UnsyncBoxBody<Bytes, Error>;

pub struct Proxy {
    url: String,
    state: Arc<State>,
    listener: JoinHandle<()>,
}

struct State {
    upstream: String,
    client: Http,
    calls: Mutex<Vec<Call>>,
    rules: Mutex<Vec<Rule>>,
    connections: Mutex<CancellationToken>,
    /// Ends every open watch after these last bytes, or with `None` leaves it hanging.
    endings: broadcast::Sender<Option<Bytes>>,
}

impl Proxy {
    pub async fn http(upstream: &str) -> Self {
        Self::start(upstream, None).await
    }

    /// Serves `identity`'s certificate, and trusts its authority if `upstream` is HTTPS too.
    pub async fn https(upstream: &str, identity: &Identity) -> Self {
        Self::start(upstream, Some(identity)).await
    }

    async fn start(upstream: &str, identity: Option<&Identity>) -> Self {
        let state = Arc::new(State {
            upstream: upstream.to_owned(),
            client: Http::trusting(identity.map_or("", |identity| &identity.authority)),
            calls: Mutex::default(),
            rules: Mutex::default(),
            connections: Mutex::default(),
            endings: broadcast::Sender::new(1),
        });
        let listener = background(TcpListener::bind("127.0.0.1:0"));
        let listener = listener.await.unwrap().unwrap();
        let scheme = if identity.is_some() { "https" } else { "http" };
        let tls = identity.map(|identity| identity.server_tls().into());
        Self {
            url: format!("{scheme}://{}", listener.local_addr().unwrap()),
            listener: background(Arc::clone(&state).accept(listener, tls)),
            state,
        }
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Every call since the start or [`Self::forget`], struck or not, oldest first.
    pub fn calls(&self) -> Vec<Call> {
        self.state.calls.lock().clone()
    }

    pub fn writes(&self) -> Vec<Call> {
        self.calls().into_iter().filter(Call::is_write).collect()
    }

    pub fn forget(&self) {
        self.state.calls.lock().clear();
    }

    /// Begins a rule. A call meets the oldest rule that wants it, and no other.
    pub fn on(&self, matches: impl Fn(&Call) -> bool + Send + Sync + 'static) -> When<'_> {
        When {
            rules: &self.state.rules,
            matches: Box::new(matches),
            after: 0,
            times: None,
        }
    }

    pub fn on_action(&self, action: &str) -> When<'_> {
        let action = action.to_owned();
        self.on(move |call| call.action == action)
    }

    /// Swallows all traffic, closing nothing, until the rule is lifted.
    pub fn silence(&self) -> Rule {
        self.on(|_| true).then(Fault::Hold)
    }

    /// Lifts every rule.
    pub fn heal(&self) {
        let rules = std::mem::take(&mut *self.state.rules.lock());
        rules.iter().for_each(Rule::lift);
    }

    /// Closes every open connection.
    pub fn cut(&self) {
        std::mem::take(&mut *self.state.connections.lock()).cancel();
    }

    /// Ends every open watch cleanly, as a timeout does. Returns how many there were.
    pub fn end_watches(&self) -> usize {
        self.state.endings.send(Some(Bytes::new())).unwrap_or(0)
    }

    /// Leaves every open watch open and silent for good. New ones work.
    pub fn abandon_watches(&self) -> usize {
        self.state.endings.send(None).unwrap_or(0)
    }

    /// Ends every open watch with 410 Gone, which forces a new list. What a rule was holding
    /// back is lost. Returns how many there were.
    pub fn expire_watches(&self) -> usize {
        let event = json!({"type": "ERROR", "object": rules::failure(410, "Expired")});
        let line = Bytes::from(format!("{event}\n"));
        self.state.endings.send(Some(line)).unwrap_or(0)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.listener.abort();
        self.cut();
    }
}

impl State {
    async fn accept(self: Arc<Self>, listener: TcpListener, tls: Option<TlsAcceptor>) {
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            stream.set_nodelay(true).unwrap();
            let (state, tls) = (Arc::clone(&self), tls.clone());
            let cut = self.connections.lock().clone();
            // A connection's error is the caller going away, or a fault doing its work.
            tokio::spawn(cut.run_until_cancelled_owned(async move {
                match tls {
                    Some(tls) => state.serve(tls.accept(stream).await?).await,
                    None => state.serve(stream).await,
                }
            }));
        }
    }

    async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    ) -> Result<(), Error> {
        let service = service_fn(move |request| Arc::clone(&self).answer(request));
        let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
        Ok(connection.await?)
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Error> {
        let (mut head, body) = request.into_parts();
        let mut body = body.collect().await?.to_bytes();
        let call = Call::new(&head, &body);
        self.calls.lock().push(call.clone());
        let rule = self.rules.lock().iter().find(|r| r.claims(&call)).cloned();

        if let Some(rule) = &rule {
            if !matches!(rule.fault(), Fault::HoldReply | Fault::DropReply) {
                rule.record(&call);
            }
            match rule.fault() {
                Fault::Answer(status, body) => {
                    return Ok(Response::builder()
                        .status(*status)
                        .body(whole(body.clone()))?);
                }
                Fault::Cut => return Err("cut".into()),
                Fault::Hold => rule.lifted().await,
                Fault::EditRequest(edit) => {
                    body = edit(&call, call.body.clone()).into();
                    head.headers.remove("content-length");
                }
                Fault::HoldReply | Fault::DropReply | Fault::EditReply(_) => {}
            }
        }

        head.uri = format!("{}{}", self.upstream, head.uri).parse()?;
        let response = self.client.open(Request::from_parts(head, body)).await?;
        let (mut head, body) = response.into_parts();
        for framing in ["connection", "content-length", "transfer-encoding"] {
            head.headers.remove(framing);
        }
        if let Some(rule) = &rule
            && matches!(rule.fault(), Fault::HoldReply | Fault::DropReply)
        {
            rule.record(&call);
            match rule.fault() {
                Fault::HoldReply => rule.lifted().await,
                _ => return Err("reply dropped".into()),
            }
        }
        let body = if call.is_watch() {
            self.relay(call, rule, body)
        } else {
            let reply = body.collect().await?.to_bytes();
            whole(edited(rule.as_ref(), &call, reply))
        };
        Ok(Response::from_parts(head, body))
    }

    /// Passes a watch on, piece by piece, until either side or a test ends it.
    fn relay(self: Arc<Self>, call: Call, rule: Option<Rule>, mut upstream: Incoming) -> Body {
        let (pieces, stream) = futures::channel::mpsc::unbounded();
        let mut endings = self.endings.subscribe();
        tokio::spawn(async move {
            loop {
                let next = async {
                    let frame = upstream.frame().await;
                    while let Some(rule) = self.silencer(&call) {
                        rule.lifted().await;
                    }
                    frame?.ok()?.into_data().ok()
                };
                let (piece, last) = tokio::select! {
                    Ok(ending) = endings.recv() => match ending {
                        Some(last_bytes) => (last_bytes, true),
                        None => return std::future::pending().await,
                    },
                    piece = next => match piece {
                        Some(piece) => (edited(rule.as_ref(), &call, piece), false),
                        None => return,
                    },
                };
                if pieces.unbounded_send(Ok(Frame::data(piece))).is_err() || last {
                    return;
                }
            }
        });
        StreamBody::new(stream).boxed_unsync()
    }

    fn silencer(&self, watch: &Call) -> Option<Rule> {
        let rules = self.rules.lock();
        rules.iter().find(|rule| rule.silences(watch)).cloned()
    }
}

fn edited(rule: Option<&Rule>, call: &Call, reply: Bytes) -> Bytes {
    match rule.map(Rule::fault) {
        Some(Fault::EditReply(edit)) => edit(call, String::from_utf8_lossy(&reply).into()).into(),
        _ => reply,
    }
}

fn whole(body: impl Into<Bytes>) -> Body {
    Full::new(body.into()).map_err(Error::from).boxed_unsync()
}
