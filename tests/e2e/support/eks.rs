//! A stand-in for EKS's Pod Identity associations, which moto lacks. Other calls go on to moto.
//!
//! ```ignore
//! let eks = Eks::start(&moto.url()).await;
//! eks.associate("prod", ACCOUNT, json!({"namespace": "shop", "serviceAccount": "api", "roleArn": arn}));
//! let proxy = Proxy::http(&eks.url()).await;
//! ```
//!
//! To serve another call, add its route in [`Eks::start`] and its name in [`action`].

use std::collections::BTreeMap;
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

use super::{Http, REGION, background};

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
}

impl Eks {
    pub async fn start(upstream: &str) -> Self {
        let store = Arc::new(Store {
            upstream: upstream.to_owned(),
            client: Http::plain(),
            associations: Mutex::default(),
        });
        let router = Router::new()
            .route(ASSOCIATIONS, get(list))
            .route(&format!("{ASSOCIATIONS}/{{id}}"), get(describe))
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
    pub fn associate(&self, cluster: &str, account: &str, mut fields: Value) -> String {
        let id = format!("a-{:017x}", rand::random::<u64>());
        fields["clusterName"] = cluster.into();
        fields["associationId"] = id.as_str().into();
        fields["associationArn"] =
            format!("arn:aws:eks:{REGION}:{account}:podidentityassociation/{cluster}/{id}").into();
        self.store.associations.lock().insert(id.clone(), fields);
        id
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
