//! Which calls go wrong, and how.

use std::collections::BTreeMap;
use std::sync::Arc;

use hyper::http::request::Parts;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::super::{eks, until};

/// One request, as it reached the proxy.
#[derive(Debug, Clone)]
pub struct Call {
    /// An AWS action such as `CreateRole`; for Kubernetes, `WATCH` or the HTTP method.
    pub action: String,
    /// Without the query.
    pub path: String,
    /// From the query, and from the body if it is a form.
    pub params: BTreeMap<String, String>,
    pub body: String,
    pub headers: hyper::HeaderMap,
}

impl Call {
    pub(super) fn new(head: &Parts, body: &[u8]) -> Self {
        let body = String::from_utf8_lossy(body).into_owned();
        let content_type = head.headers.get("content-type");
        let is_form = content_type.is_some_and(|t| t.as_bytes().starts_with(b"application/x-www"));
        let form = if is_form { body.as_str() } else { "" };
        let decode = |text: &str| {
            let spaced = text.replace('+', " ");
            percent_decode_str(&spaced).decode_utf8_lossy().into_owned()
        };
        let pairs = head.uri.query().unwrap_or_default().split('&');
        let params: BTreeMap<_, _> = pairs
            .chain(form.split('&'))
            .filter_map(|pair| pair.split_once('='))
            .map(|(key, value)| (decode(key), decode(value)))
            .collect();
        let target = head.headers.get("x-amz-target");
        let target = target.and_then(|target| target.to_str().ok()?.rsplit('.').next());
        let named = (params.get("Action").map(String::as_str).or(target))
            .or_else(|| eks::action(&head.method, head.uri.path()));
        let action = match named {
            Some(action) => action.to_owned(),
            None if params.contains_key("watch") => "WATCH".to_owned(),
            None => head.method.to_string(),
        };
        Self {
            action,
            path: head.uri.path().to_owned(),
            params,
            body,
            headers: head.headers.clone(),
        }
    }

    /// A parameter such as `RoleName`, or `""`.
    pub fn param(&self, name: &str) -> &str {
        self.params.get(name).map_or("", String::as_str)
    }

    /// Such as `iam:CreateRole`, for the service that the call is signed for.
    pub fn permission(&self) -> String {
        let signature = self.headers["authorization"].to_str().unwrap();
        format!("{}:{}", signature.split('/').nth(3).unwrap(), self.action)
    }

    pub fn is_watch(&self) -> bool {
        self.action == "WATCH"
    }

    pub fn is_write(&self) -> bool {
        let reads = ["Get", "List", "Describe", "AssumeRole", "GET", "WATCH"];
        !reads.iter().any(|read| self.action.starts_with(read))
    }
}

type Edit = Arc<dyn Fn(&Call, String) -> String + Send + Sync>;

#[derive(Clone)]
pub enum Fault {
    /// Answers with this status and body, without forwarding.
    Answer(u16, String),
    /// Forwards nothing until the rule is lifted; if the caller has gone by then, never.
    /// Unless the rule is limited with `times` or `after`, open watches go silent too.
    Hold,
    /// Forwards the call, and keeps the reply back until the rule is lifted.
    HoldReply,
    /// Forwards the call, then closes the connection instead of replying.
    DropReply,
    /// Closes the connection without forwarding.
    Cut,
    EditRequest(Edit),
    /// For a watch, edits each piece of the stream.
    EditReply(Edit),
}

impl Fault {
    /// An error as IAM and STS send it, such as `400, "Throttling", "Rate exceeded"`.
    pub fn aws(status: u16, code: &str, message: &str) -> Self {
        let error = format!("<Type>Sender</Type><Code>{code}</Code><Message>{message}</Message>");
        let body = format!("<ErrorResponse><Error>{error}</Error></ErrorResponse>");
        Self::Answer(status, body)
    }

    /// An error as EKS sends it, such as `429, "TooManyRequestsException"`.
    pub fn eks(status: u16, code: &str) -> Self {
        Self::Answer(
            status,
            json!({"__type": code, "message": "injected"}).to_string(),
        )
    }

    /// An error as the API server sends it, such as `410, "Expired"`.
    pub fn kube(status: u16, reason: &str) -> Self {
        Self::Answer(status, failure(status, reason).to_string())
    }

    pub fn edit_request(edit: impl Fn(&Call, String) -> String + Send + Sync + 'static) -> Self {
        Self::EditRequest(Arc::new(edit))
    }

    pub fn edit_reply(edit: impl Fn(&Call, String) -> String + Send + Sync + 'static) -> Self {
        Self::EditReply(Arc::new(edit))
    }
}

pub(super) fn failure(code: u16, reason: &str) -> serde_json::Value {
    json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": code, "reason": reason, "message": format!("injected: {reason}"),
    })
}

type Matcher = Box<dyn Fn(&Call) -> bool + Send + Sync>;

/// A rule in the making: finish it with [`Self::then`].
#[must_use]
pub struct When<'a> {
    pub(super) rules: &'a Mutex<Vec<Rule>>,
    pub(super) matches: Matcher,
    pub(super) after: usize,
    pub(super) times: Option<usize>,
}

impl When<'_> {
    /// Lets this many matching calls through first.
    pub fn after(self, after: usize) -> Self {
        Self { after, ..self }
    }

    /// Strikes only this many calls.
    pub fn times(self, times: usize) -> Self {
        let times = Some(times);
        Self { times, ..self }
    }

    pub fn then(self, fault: Fault) -> Rule {
        let rule = Rule(Arc::new(State {
            matches: self.matches,
            after: self.after,
            times: self.times,
            fault,
            matched: Mutex::default(),
            struck: Mutex::default(),
            lifted: CancellationToken::new(),
        }));
        self.rules.lock().push(rule.clone());
        rule
    }
}

/// In force until lifted, even if this handle is dropped.
#[derive(Clone)]
pub struct Rule(Arc<State>);

struct State {
    matches: Matcher,
    after: usize,
    times: Option<usize>,
    fault: Fault,
    matched: Mutex<usize>,
    struck: Mutex<Vec<Call>>,
    lifted: CancellationToken,
}

impl Rule {
    /// Ends the rule, and releases whatever it holds.
    pub fn lift(&self) {
        self.0.lifted.cancel();
    }

    /// The calls it has struck. One that is forwarded counts once it has been answered.
    pub fn hits(&self) -> Vec<Call> {
        self.0.struck.lock().clone()
    }

    /// Waits until it has struck, and returns the first such call.
    pub async fn hit(&self) -> Call {
        self.hit_times(1).await.remove(0)
    }

    pub async fn hit_times(&self, count: usize) -> Vec<Call> {
        let what = format!("{count} calls to meet a fault");
        until(&what, || async { self.hits() }, |hits| hits.len() >= count).await
    }

    fn applies_to(&self, call: &Call) -> bool {
        !self.0.lifted.is_cancelled() && (self.0.matches)(call)
    }

    /// Counts the call, and says whether it is one of those to strike.
    pub(super) fn claims(&self, call: &Call) -> bool {
        if !self.applies_to(call) {
            return false;
        }
        let mut matched = self.0.matched.lock();
        *matched += 1;
        let State { after, times, .. } = *self.0;
        *matched > after && times.is_none_or(|times| *matched - after <= times)
    }

    pub(super) fn silences(&self, watch: &Call) -> bool {
        let unlimited = self.0.after == 0 && self.0.times.is_none();
        unlimited && matches!(self.0.fault, Fault::Hold) && self.applies_to(watch)
    }

    pub(super) fn fault(&self) -> &Fault {
        &self.0.fault
    }

    pub(super) fn record(&self, call: &Call) {
        self.0.struck.lock().push(call.clone());
    }

    pub(super) async fn lifted(&self) {
        self.0.lifted.cancelled().await;
    }
}
