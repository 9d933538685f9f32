//! The baseline for the admission benchmark: the real listener and parser, with nothing judged.

use std::{net::SocketAddr, sync::Arc};

use axum::{Router, body::Body, http::StatusCode, routing::post};
use rustls::server::ResolvesServerCert;
use tokio_util::sync::CancellationToken;

use super::{
    admission::{Answer, request},
    body, listen,
};

/// Allows every review, on every path, for ever.
pub fn allow_everything(
    address: SocketAddr,
    certificate: Arc<dyn ResolvesServerCert>,
) -> anyhow::Result<()> {
    let allow = async |body: Body| {
        let body = body::read(body)
            .await
            .map_err(|failure| failure.error.status())?;
        let request = request::read(&body.bytes).map_err(|_| StatusCode::BAD_REQUEST)?;
        Ok::<_, StatusCode>(Answer::new(request.review.uid, &[]))
    };
    super::request_runtime()?.block_on(async {
        let webhooks = listen::Webhooks::new(listen::bind(address, "an argument")?, certificate)?;
        let routes = Router::new().fallback(post(allow));
        Ok(webhooks.serve(routes, CancellationToken::new()).await?)
    })
}
