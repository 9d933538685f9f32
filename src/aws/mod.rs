pub mod iam;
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
pub struct Options {
    pub iam_rate: std::num::NonZeroU32,
    pub manage_credentials: bool,
}
pub struct Aws;
impl Aws {
    pub fn start(_cluster: &Cluster, _options: Options) -> Arc<Self> {
        Arc::new(Self)
    }
    pub async fn lead(self: Arc<Self>) {
        std::future::pending().await
    }
}
#[derive(Default)]
pub struct Scope {}
impl Aws {
    pub fn require(&self, _scope: Scope) {}
}
