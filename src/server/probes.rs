//! `/healthz`, `/readyz` and `/metrics`.

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};

use crate::cluster::Cluster;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn routes(cluster: &Cluster) -> Router {
    Router::new()
        .route(
            "/healthz",
            get(async |cluster: State<Cluster>| probe(cluster.health.liveness())),
        )
        .route(
            "/readyz",
            get(async |cluster: State<Cluster>| probe(cluster.health.readiness())),
        )
        .route("/metrics", get(metrics))
        .with_state(cluster.clone())
}

fn probe((is_healthy, text): (bool, String)) -> (StatusCode, String) {
    let status = if is_healthy {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    (status, text)
}

async fn metrics(State(cluster): State<Cluster>) -> Response {
    match cluster.encode_metrics() {
        Ok(text) => ([(CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
