//! Writes an object's status.

use kube::{
    Api,
    api::{Patch, PatchParams},
    core::ApiResource,
};
use serde::Serialize;
use serde_json::json;

use super::Cluster;
use crate::model::{Key, Raw};

impl Cluster {
    /// The objects of one kind in one namespace, or cluster-wide for `""`.
    pub fn api(&self, resource: &ApiResource, namespace: &str) -> Api<Raw> {
        match namespace {
            "" => Api::all_with(self.client.clone(), resource),
            _ => Api::namespaced_with(self.client.clone(), namespace, resource),
        }
    }

    /// Replaces an object's whole status. An object that has gone needs none.
    ///
    /// It is a JSON patch because server-side apply fails while a conversion webhook is down.
    pub async fn write_status(
        &self,
        resource: &ApiResource,
        key: &Key,
        status: &(impl Serialize + Sync),
    ) -> kube::Result<()> {
        let patch = json!([{"op": "add", "path": "/status", "value": status}]);
        let patch =
            Patch::<()>::Json(serde_json::from_value(patch).map_err(kube::Error::SerdeError)?);
        let api = self.api(resource, &key.namespace);
        match api
            .patch_status(&key.name, &PatchParams::default(), &patch)
            .await
        {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            other => other.map(drop),
        }
    }
}
