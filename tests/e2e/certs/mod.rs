//! Certificates, as a real API server sees them.

#![cfg(test)]

mod healing;
mod outside;
mod rotation;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{ControlPlane, NAMESPACE};

const SECRET: &str = "portreeve-certs";
const VALIDATING: &str = "ValidatingWebhookConfiguration";
const EXPIRY: &str = "portreeve_certificate_expiry_timestamp_seconds";

fn decoded(value: &Value) -> String {
    let bytes = BASE64_STANDARD.decode(value.as_str().unwrap_or_default());
    String::from_utf8_lossy(&bytes.unwrap()).into_owned()
}

async fn stored(plane: &ControlPlane, key: &str) -> String {
    let secret = plane.get("Secret", NAMESPACE, SECRET).await;
    decoded(&secret.unwrap_or_default()["data"][key])
}

/// A real write, which the API server refuses unless Portreeve answers over trusted TLS.
async fn write(plane: &ControlPlane, name: &str) {
    let guardrail = json!({
        "apiVersion": "portreeve.dev/v1alpha1", "kind": "ExceptionGuardrail",
        "metadata": {"name": name},
        "spec": {"protectedPolicies": [format!("policy-{}", rand::random::<u64>())]},
    });
    plane.apply(guardrail).await.unwrap();
}
