//! A user of the API server, working on JSON values.
//!
//! A `kind` is `"Iamrole"`, for the preferred version, or `"kyverno.io/v2/PolicyException"`.
//! The `namespace` of a cluster-scoped object, or of a list of all namespaces, is `""`.

mod discovery;
mod manifest;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use hyper::Request;
use parking_lot::Mutex;
use serde_json::{Value, json};

pub use self::manifest::{Manifest, Refusal, condition, is_observed, stand_in_crd};
use super::{Http, Reply, eventually, until};

const JSON: &str = "application/json";
const APPLY: &str = "application/apply-patch+yaml";
const MERGE: &str = "application/merge-patch+json";
const JSON_PATCH: &str = "application/json-patch+json";

/// The warnings of a write that was admitted.
pub type Outcome = Result<Vec<String>, Refusal>;

#[derive(Clone)]
pub struct Kube {
    http: Http,
    url: String,
    token: String,
    resources: Arc<Mutex<Vec<discovery::Resource>>>,
}

#[derive(Clone, Copy)]
enum Write {
    Apply,
    DryRun,
    Create,
    Replace,
}

impl Kube {
    pub(super) fn new(url: String, authority: &str, token: String) -> Self {
        Self {
            http: Http::trusting(authority),
            url,
            token,
            resources: Arc::default(),
        }
    }

    /// Creates a namespace with a name that starts with `prefix` and is not used twice.
    pub async fn namespace(&self, prefix: &str) -> String {
        self.labelled_namespace(prefix, json!({})).await
    }

    pub async fn labelled_namespace(&self, prefix: &str, labels: Value) -> String {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        let name = format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let metadata = json!({"name": name, "labels": labels});
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        self.create(namespace).await.unwrap();
        name
    }

    /// Like `kubectl apply --server-side --force-conflicts`. Stops at the first refusal.
    pub async fn apply(&self, manifest: impl Manifest) -> Outcome {
        self.write(Write::Apply, None, manifest.objects()).await
    }

    /// Applies into `namespace`, whatever the objects say.
    pub async fn apply_in(&self, namespace: &str, manifest: impl Manifest) -> Outcome {
        let objects = manifest.objects();
        self.write(Write::Apply, Some(namespace), objects).await
    }

    pub async fn dry_run(&self, manifest: impl Manifest) -> Outcome {
        self.write(Write::DryRun, None, manifest.objects()).await
    }

    pub async fn create(&self, manifest: impl Manifest) -> Outcome {
        self.write(Write::Create, None, manifest.objects()).await
    }

    pub async fn replace(&self, manifest: impl Manifest) -> Outcome {
        self.write(Write::Replace, None, manifest.objects()).await
    }

    /// Asserts that a webhook, and nothing else, refuses the manifest.
    pub async fn refuses(&self, manifest: impl Manifest) -> Refusal {
        denied(self.apply(manifest).await)
    }

    pub async fn refuses_in(&self, namespace: &str, manifest: impl Manifest) -> Refusal {
        denied(self.apply_in(namespace, manifest).await)
    }

    /// A merge patch, or a JSON patch if `patch` is a list. `name` may end in `/status`.
    pub async fn patch(&self, kind: &str, namespace: &str, name: &str, patch: Value) -> Outcome {
        let path = self.resource(kind).await.path(namespace, name);
        let content = (
            "content-type",
            if patch.is_array() { JSON_PATCH } else { MERGE },
        );
        outcome(&self.send("PATCH", &path, content, Some(&patch)).await)
    }

    /// Asks for deletion, without waiting for it: see [`Self::gone`].
    pub async fn delete(&self, kind: &str, namespace: &str, name: &str) {
        let path = self.resource(kind).await.path(namespace, name);
        let options = json!({"propagationPolicy": "Background"});
        outcome(&self.request("DELETE", &path, Some(&options)).await).unwrap();
    }

    pub async fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<Value> {
        self.read(&self.resource(kind).await.path(namespace, name))
            .await
    }

    pub async fn list(&self, kind: &str, namespace: &str) -> Vec<Value> {
        let path = self.resource(kind).await.path(namespace, "");
        let list = self.read(&path).await.unwrap_or_default();
        list["items"].as_array().cloned().unwrap_or_default()
    }

    /// Waits until the object exists and is `good`, and returns it.
    pub async fn wait_until(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
        good: impl Fn(&Value) -> bool,
    ) -> Value {
        let what = format!("{kind} {namespace}/{name}");
        eventually(&what, || async {
            let mut object = self.get(kind, namespace, name).await.ok_or(Absent)?;
            if good(&object) {
                return Ok(object);
            }
            object["metadata"]["managedFields"].take();
            Err(Seen(object))
        })
        .await
    }

    /// Waits until the value at a JSON pointer, such as `/status/state`, is `expected`.
    pub async fn wait_for(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
        pointer: &str,
        expected: impl Into<Value>,
    ) -> Value {
        let expected = expected.into();
        let good = |object: &Value| object.pointer(pointer) == Some(&expected);
        self.wait_until(kind, namespace, name, good).await
    }

    pub async fn gone(&self, kind: &str, namespace: &str, name: &str) {
        let what = format!("{kind} {namespace}/{name} to go");
        until(&what, || self.get(kind, namespace, name), Option::is_none).await;
    }

    /// The Events about an object, each with `type`, `reason` and `message`.
    pub async fn events(&self, kind: &str, namespace: &str, name: &str) -> Vec<Value> {
        let kind = kind.rsplit('/').next().unwrap();
        let mut events = self.list("v1/Event", namespace).await;
        events.retain(|event| {
            event["involvedObject"]["kind"] == kind && event["involvedObject"]["name"] == name
        });
        events
    }

    /// Waits for an Event with this reason, and returns its message.
    pub async fn event(&self, kind: &str, namespace: &str, name: &str, reason: &str) -> String {
        eventually(&format!("a {reason} Event on {kind} {name}"), || async {
            let events = self.events(kind, namespace, name).await;
            let found = events.iter().find(|event| event["reason"] == reason);
            let message = found.map(|event| event["message"].as_str().unwrap().to_owned());
            message.ok_or(events)
        })
        .await
    }

    /// Any other call. Panics only if the API server cannot be reached.
    pub async fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Reply {
        self.send(method, path, ("content-type", JSON), body).await
    }

    pub(super) async fn try_get(&self, path: &str) -> Result<Reply, String> {
        let request = self.build("GET", path, ("accept", "*/*"), None);
        self.http.send(request).await
    }

    async fn read(&self, path: &str) -> Option<Value> {
        // 429 is how the API server says that a new CRD's storage is still starting.
        let get = || self.request("GET", path, None);
        let reply = until(path, get, |reply| reply.status != 429).await;
        assert!(matches!(reply.status, 200 | 404), "GET {path}: {reply:?}");
        (reply.status == 200).then(|| reply.json())
    }

    async fn write(&self, how: Write, namespace: Option<&str>, objects: Vec<Value>) -> Outcome {
        let mut warnings = Vec::new();
        for mut object in objects {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let kind = format!("{}/{}", text(&object["apiVersion"]), text(&object["kind"]));
            let resource = self.resource(&kind).await;
            if let Some(namespace) = namespace.filter(|_| resource.namespaced) {
                object["metadata"]["namespace"] = namespace.into();
            }
            let name = text(&object["metadata"]["name"]);
            let (method, content, name, query) = match how {
                Write::Apply => ("PATCH", APPLY, name.as_str(), "&force=true"),
                Write::DryRun => ("PATCH", APPLY, name.as_str(), "&force=true&dryRun=All"),
                Write::Create => ("POST", JSON, "", ""),
                Write::Replace => ("PUT", JSON, name.as_str(), ""),
            };
            let namespace = object["metadata"]["namespace"].as_str();
            let path = resource.path(namespace.unwrap_or("default"), name);
            let path = format!("{path}?fieldManager=tests&fieldValidation=Strict{query}");
            let reply = self.send(method, &path, ("content-type", content), Some(&object));
            warnings.extend(outcome(&reply.await)?);
        }
        Ok(warnings)
    }

    async fn send(&self, method: &str, path: &str, header: Header, body: Option<&Value>) -> Reply {
        let reply = self.http.send(self.build(method, path, header, body)).await;
        reply.unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    fn build(
        &self,
        method: &str,
        path: &str,
        (header, value): Header,
        body: Option<&Value>,
    ) -> Request<Bytes> {
        Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("authorization", format!("Bearer {}", self.token))
            .header(header, value)
            .body(body.map(Value::to_string).unwrap_or_default().into())
            .unwrap()
    }
}

type Header = (&'static str, &'static str);

use Last::{Absent, Seen};

/// What a wait last saw, printed as JSON.
enum Last {
    Absent,
    Seen(Value),
}

impl std::fmt::Debug for Last {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Absent => write!(f, "no such object"),
            Seen(object) => write!(f, "{object:#}"),
        }
    }
}

fn outcome(reply: &Reply) -> Outcome {
    let headers = reply.headers.get_all("warning").iter();
    let warnings = headers
        .map(|header| {
            let text = String::from_utf8_lossy(header.as_bytes());
            serde_json::from_str(text.trim_start_matches("299 - ")).unwrap()
        })
        .collect();
    if reply.status < 300 {
        return Ok(warnings);
    }
    let status: Value = serde_json::from_str(&reply.body).unwrap_or_default();
    Err(Refusal {
        code: reply.status,
        message: status["message"].as_str().unwrap_or(&reply.body).to_owned(),
        warnings,
    })
}

fn denied(outcome: Outcome) -> Refusal {
    match outcome {
        Ok(warnings) => panic!("expected a refusal, but it was admitted with {warnings:?}"),
        Err(refusal) if refusal.by_webhook() => refusal,
        Err(other) => panic!("expected a webhook's refusal, but got {other:#?}"),
    }
}
