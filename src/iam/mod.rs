pub mod conversion;
mod guardrail;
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
    pub fn new(_objects: &[&Value], _now: jiff::Timestamp, _site: Site) -> Self {
        Self
    }
    pub fn judge(&self, _object: &Value) -> Option<Vec<Finding>> {
        None
    }
}
pub const GROUP: &str = "iammanager.keikoproj.io";
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub cluster: Option<String>,
    pub account: Option<String>,
    pub region: Option<String>,
    pub oidc_issuer: Option<String>,
}
pub fn defaults(_object: &Value) -> Option<json_patch::Patch> {
    None
}
#[derive(clap::Args)]
#[group(id = "iam")]
pub struct Options {}
pub struct Iam;
impl Iam {
    pub fn start(_cluster: &Cluster, _aws: Arc<crate::aws::Aws>, _options: Options) -> Arc<Self> {
        Arc::new(Self)
    }
    pub async fn lead(self: Arc<Self>) {
        std::future::pending().await
    }
    pub async fn admit(&self, _review: &Review) -> Vec<Finding> {
        vec![Finding::refusal(
            "unbuilt",
            Default::default(),
            "not built yet",
        )]
    }
}
