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
pub struct Offline;
impl Offline {
    pub fn new(_objects: &[&Value], _now: jiff::Timestamp) -> Self {
        Self
    }
    pub fn judge(&self, _object: &Value) -> Option<Vec<Finding>> {
        None
    }
}
pub struct Audit;
impl Audit {
    pub fn start(_cluster: &Cluster) -> Arc<Self> {
        Arc::new(Self)
    }
    pub async fn lead(self: Arc<Self>) {
        std::future::pending().await
    }
}
