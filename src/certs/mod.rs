use crate::{
    cluster::{Cluster, Needs, Review},
    finding::Finding,
};
use serde_json::Value;
use std::sync::Arc;
pub fn judge_config(_object: &Value) -> Option<Vec<Finding>> {
    None
}
pub fn needs() -> Needs {
    Needs::default()
}
#[derive(clap::Args)]
#[group(id = "certs")]
pub struct Options {}
pub struct Certificates;
impl Certificates {
    pub fn start(_cluster: &Cluster, _options: Options) -> Arc<Self> {
        Arc::new(Self)
    }
    pub async fn lead(self: Arc<Self>) {
        std::future::pending().await
    }
    pub async fn injected(&self) {}
    pub fn resolver(&self) -> Arc<dyn rustls::server::ResolvesServerCert> {
        Arc::new(rustls::server::ResolvesServerCertUsingSni::new())
    }
}
