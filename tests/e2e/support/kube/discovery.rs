//! From a kind to its path.

use serde_json::Value;

use super::super::eventually;
use super::Kube;

#[derive(Clone)]
pub(super) struct Resource {
    api_version: String,
    kind: String,
    plural: String,
    pub namespaced: bool,
}

impl Resource {
    fn is(&self, kind: &str) -> bool {
        match kind.rsplit_once('/') {
            Some((api_version, kind)) => self.api_version == api_version && self.kind == kind,
            None => self.kind == kind,
        }
    }

    pub fn path(&self, namespace: &str, name: &str) -> String {
        let core = self.api_version == "v1";
        let mut path = format!(
            "/{}/{}",
            if core { "api" } else { "apis" },
            self.api_version
        );
        if self.namespaced && !namespace.is_empty() {
            path += &format!("/namespaces/{namespace}");
        }
        path += &format!("/{}", self.plural);
        if !name.is_empty() {
            path += &format!("/{name}");
        }
        path
    }
}

impl Kube {
    /// Waits for the kind to be served, so a CRD can be used right after it is applied.
    pub(super) async fn resource(&self, kind: &str) -> Resource {
        let known = || self.resources.lock().iter().find(|r| r.is(kind)).cloned();
        eventually(&format!("the API server to serve {kind}"), || async {
            if known().is_none() {
                let mut found = self.discover("/api").await;
                found.extend(self.discover("/apis").await);
                *self.resources.lock() = found;
            }
            known().ok_or("no such kind")
        })
        .await
    }

    async fn discover(&self, root: &str) -> Vec<Resource> {
        let aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
        let reply = self.send("GET", root, ("accept", aggregated), None).await;
        let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut found = Vec::new();
        for group in items(&reply.json()["items"]) {
            for version in items(&group["versions"]) {
                let name = text(&group["metadata"]["name"]);
                let api_version = format!("{name}/{}", text(&version["version"]));
                found.extend(items(&version["resources"]).iter().map(|r| Resource {
                    api_version: api_version.trim_start_matches('/').to_owned(),
                    kind: text(&r["responseKind"]["kind"]),
                    plural: text(&r["resource"]),
                    namespaced: r["scope"] == "Namespaced",
                }));
            }
        }
        found
    }
}
