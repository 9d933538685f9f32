//! A relay that works round a fault in moto's enforcement.
//!
//! moto checks a signature against the form as it would itself encode it, with `+` for a space. The
//! SDK writes `%20`, so any call with a space in it is refused. The relay respells such a call, and
//! signs it again with the same key.

use axum::{Router, http::HeaderMap, http::StatusCode, routing::post};
use bytes::Bytes;
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

use crate::support::Http;

/// Returns its URL. It lives as long as the test's runtime.
pub async fn relay(upstream: String, secret: String) -> String {
    let forward = move |mut headers: HeaderMap, body: String| async move {
        let respelt = body.replace("%20", "+");
        if respelt != body {
            headers.remove("content-length");
            headers.insert(
                "authorization",
                sign(&headers, &respelt, &secret).parse().unwrap(),
            );
        }
        let mut request = hyper::Request::post(upstream)
            .body(Bytes::from(respelt))
            .unwrap();
        *request.headers_mut() = headers;
        let reply = Http::plain().send(request).await.unwrap();
        (StatusCode::from_u16(reply.status).unwrap(), reply.body)
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(forward))).into_future());
    url
}

fn sign(headers: &HeaderMap, body: &str, secret: &str) -> String {
    let [host, date, old] =
        ["host", "x-amz-date", "authorization"].map(|name| headers[name].to_str().unwrap());
    let (credential, _) = old.split_once(',').unwrap();
    let (_, scope) = credential.split_once('/').unwrap();
    let hash = |text: &str| hex(&Sha256::digest(text));
    let request = format!(
        "POST\n/\n\nhost:{host}\nx-amz-date:{date}\n\nhost;x-amz-date\n{}",
        hash(body)
    );
    let signed = format!("AWS4-HMAC-SHA256\n{date}\n{scope}\n{}", hash(&request));
    let signature = scope
        .split('/')
        .chain([&*signed])
        .fold(format!("AWS4{secret}").into_bytes(), hmac);
    format!(
        "{credential}, SignedHeaders=host;x-amz-date, Signature={}",
        hex(&signature)
    )
}

fn hmac(mut key: Vec<u8>, message: &str) -> Vec<u8> {
    key.resize(64, 0);
    let keyed =
        |pad: u8| Sha256::new_with_prefix(Vec::from_iter(key.iter().map(|byte| byte ^ pad)));
    let inner = keyed(0x36).chain_update(message).finalize();
    keyed(0x5c).chain_update(inner).finalize().to_vec()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
