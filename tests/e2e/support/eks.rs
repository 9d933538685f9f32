//! A stand-in for EKS's Pod Identity associations, which moto lacks. Other calls go on to moto.
//!
//! ```ignore
//! let eks = Eks::start(&moto.url()).await;
//! eks.associate("prod", ACCOUNT, json!({"namespace": "shop", "serviceAccount": "api", "roleArn": arn}));
//! let proxy = Proxy::http(&eks.url()).await;
//! ```
//!
//! To serve another call, add its route in [`Eks::start`] and its name in [`action`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Query, Request, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Json, Response};
use axum::routing::get;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::{ACCOUNT, Call, Http, REGION, background, moto::iam_client};

const ASSOCIATIONS: &str = "/clusters/{cluster}/pod-identity-associations";
/// The fields that a list shows. The role is not among them.
const SUMMARY: [&str; 5] = [
    "clusterName",
    "namespace",
    "serviceAccount",
    "associationArn",
    "associationId",
];

pub struct Eks {
    url: String,
    store: Arc<Store>,
    server: JoinHandle<()>,
}

struct Store {
    upstream: String,
    client: Http,
    /// By ID, as a description shows them.
    associations: Mutex<BTreeMap<String, Value>>,
    /// The namespace of each that there has ever been, by ID.
    namespaces: Mutex<BTreeMap<String, Value>>,
    /// The names of the roles that EKS does not see yet.
    late_roles: Mutex<BTreeSet<String>>,
    iam: aws_sdk_iam::Client,
}

impl Store {
    fn insert(&self, cluster: &str, account: &str, mut fields: Value) -> Option<String> {
        let id = format!("a-{:017x}", rand::random::<u64>());
        fields["clusterName"] = cluster.into();
        fields["associationId"] = id.as_str().into();
        fields["associationArn"] =
            format!("arn:aws:eks:{REGION}:{account}:podidentityassociation/{cluster}/{id}").into();
        let mut all = self.associations.lock();
        let is_same = |it: &Value| SUMMARY[..3].iter().all(|key| it[key] == fields[key]);
        if all.values().any(is_same) {
            return None;
        }
        (self.namespaces.lock()).insert(id.clone(), fields["namespace"].clone());
        all.insert(id.clone(), fields);
        Some(id)
    }

    /// Whether the role is there to be seen, and trusts EKS.
    async fn can_assume(&self, arn: &Value) -> bool {
        let name = arn.as_str().unwrap().rsplit('/').next().unwrap();
        let role = self.iam.get_role().role_name(name).send().await;
        let trust = role
            .ok()
            .and_then(|it| it.role?.assume_role_policy_document);
        trust.is_some_and(|it| it.contains("pods.eks.amazonaws.com"))
            && !self.late_roles.lock().contains(name)
    }
}

impl Eks {
    pub async fn start(upstream: &str) -> Self {
        let store = Arc::new(Store {
            upstream: upstream.to_owned(),
            client: Http::plain(),
            associations: Mutex::default(),
            namespaces: Mutex::default(),
            late_roles: Mutex::default(),
            iam: iam_client(upstream),
        });
        let router = Router::new()
            .route(ASSOCIATIONS, get(list).post(create))
            .route(
                &format!("{ASSOCIATIONS}/{{id}}"),
                get(describe).post(update).delete(delete),
            )
            .fallback(forward)
            .with_state(Arc::clone(&store));
        let listener = background(TcpListener::bind("127.0.0.1:0"));
        let listener = listener.await.unwrap().unwrap();
        Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            store,
            server: background(async { axum::serve(listener, router).await.unwrap() }),
        }
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Takes the fields of `CreatePodIdentityAssociation`, and gives the association's ID.
    pub fn associate(&self, cluster: &str, account: &str, fields: Value) -> String {
        self.store.insert(cluster, account, fields).unwrap()
    }

    /// A namespace's associations in every cluster, by ServiceAccount.
    pub fn associations(&self, namespace: &str) -> Vec<Value> {
        let mut all = Vec::from_iter(self.store.associations.lock().values().cloned());
        all.retain(|it| it["namespace"] == namespace);
        all.sort_by_key(|it| it["serviceAccount"].to_string());
        all
    }

    /// Merges the fields into an association, or with `null` deletes it.
    pub fn edit(&self, id: &Value, fields: &Value) {
        let (mut all, id) = (self.store.associations.lock(), id.as_str().unwrap());
        json_patch::merge(all.get_mut(id).unwrap(), fields);
        all.retain(|_, it| !it.is_null());
    }

    /// While a role is late, no association can be made for it.
    pub fn set_late(&self, role: &str, is_late: bool) {
        let mut late = self.store.late_roles.lock();
        late.remove(role);
        late.extend(is_late.then(|| role.to_owned()));
    }

    /// Picks out the calls about a namespace's associations.
    pub fn is_about(&self, namespace: &str) -> impl Fn(&Call) -> bool + Send + Sync + use<> {
        let (store, namespace) = (Arc::clone(&self.store), namespace.to_owned());
        move |call| {
            let body: Value = serde_json::from_str(&call.body).unwrap_or_default();
            let id = call.path.rsplit('/').next().unwrap_or_default();
            call.param("namespace") == namespace
                || body["namespace"] == namespace
                || store
                    .namespaces
                    .lock()
                    .get(id)
                    .is_some_and(|it| *it == namespace)
        }
    }
}

impl Drop for Eks {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// EKS names a call by its method and path alone.
pub(super) fn action(method: &Method, path: &str) -> Option<&'static str> {
    let below: Vec<_> = path.strip_prefix("/clusters/")?.split('/').collect();
    Some(match (method.as_str(), &below[1..]) {
        ("GET", []) => "DescribeCluster",
        ("GET", ["node-groups"]) => "ListNodegroups",
        ("GET", ["node-groups", _]) => "DescribeNodegroup",
        ("GET", ["pod-identity-associations"]) => "ListPodIdentityAssociations",
        ("GET", ["pod-identity-associations", _]) => "DescribePodIdentityAssociation",
        ("POST", ["pod-identity-associations"]) => "CreatePodIdentityAssociation",
        ("POST", ["pod-identity-associations", _]) => "UpdatePodIdentityAssociation",
        ("DELETE", ["pod-identity-associations", _]) => "DeletePodIdentityAssociation",
        _ => return None,
    })
}

/// Pages are as short as EKS may make them: the first is empty, and the others hold one each.
async fn list(
    State(store): State<Arc<Store>>,
    Path(cluster): Path<String>,
    Query(query): Query<BTreeMap<String, String>>,
) -> Json<Value> {
    let all = store.associations.lock();
    let own: Vec<_> = (all.values())
        .filter(|it| it["clusterName"] == cluster)
        .filter(|it| {
            SUMMARY[1..3]
                .iter()
                .all(|key| query.get(*key).is_none_or(|wanted| it[key] == *wanted))
        })
        .collect();
    let page: usize = query.get("nextToken").map_or(0, |it| it.parse().unwrap());
    let shown = page.checked_sub(1).and_then(|index| own.get(index));
    let summary = shown.map(|it| Value::from_iter(SUMMARY.map(|key| (key, it[key].clone()))));
    let next = (page < own.len()).then(|| (page + 1).to_string());
    Json(json!({"associations": summary.as_slice(), "nextToken": next}))
}

async fn describe(
    State(store): State<Arc<Store>>,
    Path((cluster, id)): Path<(String, String)>,
) -> Response {
    let all = store.associations.lock();
    match all.get(&id).filter(|it| it["clusterName"] == cluster) {
        Some(association) => Json(json!({"association": association})).into_response(),
        None => error(StatusCode::NOT_FOUND, "ResourceNotFoundException"),
    }
}

async fn create(
    State(store): State<Arc<Store>>,
    Path(cluster): Path<String>,
    Json(mut fields): Json<Value>,
) -> Response {
    if !store.can_assume(&fields["roleArn"]).await {
        return error(StatusCode::BAD_REQUEST, "InvalidParameterException");
    }
    fields.as_object_mut().unwrap().remove("clientRequestToken");
    match store.insert(&cluster, ACCOUNT, fields) {
        Some(id) => describe(State(store), Path((cluster, id))).await,
        None => error(StatusCode::CONFLICT, "ResourceInUseException"),
    }
}

/// A field that is left out stays as it is.
async fn update(
    State(store): State<Arc<Store>>,
    Path((cluster, id)): Path<(String, String)>,
    Json(fields): Json<Value>,
) -> Response {
    if !store.can_assume(&fields["roleArn"]).await {
        return error(StatusCode::BAD_REQUEST, "InvalidParameterException");
    }
    if let Some(held) = store.associations.lock().get_mut(&id) {
        for key in ["roleArn", "targetRoleArn", "disableSessionTags", "policy"] {
            if let Some(value) = fields.get(key) {
                held[key] = value.clone();
            }
        }
    }
    describe(State(store), Path((cluster, id))).await
}

async fn delete(
    State(store): State<Arc<Store>>,
    Path((cluster, id)): Path<(String, String)>,
) -> Response {
    let answer = describe(State(Arc::clone(&store)), Path((cluster, id.clone()))).await;
    if answer.status().is_success() {
        store.associations.lock().remove(&id);
    }
    answer
}

fn error(status: StatusCode, code: &'static str) -> Response {
    let body = Json(json!({"message": code}));
    (status, [("x-amzn-errortype", code)], body).into_response()
}

async fn forward(State(store): State<Arc<Store>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    head.uri = format!("{}{}", store.upstream, head.uri).parse().unwrap();
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    let reply = store.client.open(Request::from_parts(head, body)).await;
    reply.unwrap().into_response()
}
