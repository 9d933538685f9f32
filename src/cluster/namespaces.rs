//! The cache of namespaces.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Namespace;

use super::{Cluster, Readiness, Source};
use crate::model::{FieldPath, Finding, NamespaceInfo, Rule};

const WAIT_FOR_THE_WATCH: Duration = Duration::from_secs(2);

impl Cluster {
    pub fn watch_namespaces(&self) {
        let namespaces = self.namespaces.clone();
        let fill = namespaces.clone().fill(
            self.watcher.clone(),
            Source::for_kind::<Namespace>(),
            |raw| Some(NamespaceInfo::from_metadata(&raw.metadata)),
        );
        self.health.spawn("watch of Namespace", fill);
        self.health.report("namespaces", move || {
            namespaces
                .loading()
                .map_or(Readiness::Ready, Readiness::NotReady)
        });
    }

    /// For admission: waits briefly for a namespace that is newer than the cache, then refuses.
    pub async fn await_namespace(&self, name: &str) -> Result<Arc<NamespaceInfo>, Finding> {
        let lookup = || self.namespaces.get("", name);
        if let Some(known) = lookup() {
            return Ok(known);
        }
        tokio::time::timeout(WAIT_FOR_THE_WATCH, self.namespaces.until(lookup))
            .await
            .map_err(|_| {
                let why = format!("Portreeve has not seen the namespace {name:?} yet; try again");
                Finding::refusal(
                    Rule::NamespaceUnknown,
                    FieldPath::of("metadata.namespace"),
                    why,
                )
            })
    }
}
