//! What decisions need to know about a namespace.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta};

use super::{Cluster, Readiness, Source};
use crate::finding::{FieldPath, Finding};

const PRIVILEGED: &str = "iammanager.keikoproj.io/privileged";
const WAIT_FOR_THE_WATCH: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamespaceInfo {
    pub labels: BTreeMap<String, String>,
    /// Whether its Iamroles may choose their own role names.
    pub privileged: bool,
}

impl NamespaceInfo {
    /// Adds the name label as the API server does, so that a file and a cluster agree.
    pub fn of(metadata: &ObjectMeta) -> Self {
        let mut labels = metadata.labels.clone().unwrap_or_default();
        labels.extend(
            metadata
                .name
                .clone()
                .map(|name| ("kubernetes.io/metadata.name".into(), name)),
        );
        let privileged = metadata
            .annotations
            .as_ref()
            .and_then(|all| all.get(PRIVILEGED));
        Self {
            labels,
            privileged: privileged.is_some_and(|value| value == "true"),
        }
    }

    /// A namespace of which only the name is known.
    pub fn named(name: &str) -> Self {
        Self::of(&ObjectMeta {
            name: Some(name.to_owned()),
            ..Default::default()
        })
    }
}

impl Cluster {
    pub fn watch_namespaces(&self) {
        let namespaces = self.namespaces.clone();
        let fill =
            namespaces
                .clone()
                .fill(self.watcher.clone(), Source::of::<Namespace>(), |raw| {
                    Some(NamespaceInfo::of(&raw.metadata))
                });
        self.health.spawn("watch of Namespace", fill);
        self.health.report("namespaces", move || {
            namespaces
                .loading()
                .map_or(Readiness::Ready, Readiness::NotReady)
        });
    }

    /// For admission: waits briefly for a namespace that is newer than the cache, then refuses.
    pub async fn await_namespace(&self, name: &str) -> Result<Arc<NamespaceInfo>, Finding> {
        let look = || self.namespaces.get("", name);
        if let Some(known) = look() {
            return Ok(known);
        }
        tokio::time::timeout(WAIT_FOR_THE_WATCH, self.namespaces.until(look))
            .await
            .map_err(|_| {
                let why = format!("Portreeve has not seen the namespace {name:?} yet; try again");
                Finding::refusal(
                    "namespace-unknown",
                    FieldPath::of("metadata.namespace"),
                    why,
                )
            })
    }
}
