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

    /// Replaces an object's whole status. It is not an error if the object has been deleted.
    pub async fn write_status(
        &self,
        resource: &ApiResource,
        key: &Key,
        status: &(impl Serialize + Sync),
    ) -> kube::Result<()> {
        match self.write_status_of(resource, key, None, status).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            other => other.map(drop),
        }
    }

    /// Replaces an object's whole status, and returns the object, or any error.
    /// With a `uid`, it fails if the object has been replaced by another of the same name.
    ///
    /// It sends a JSON patch because server-side apply fails while a conversion webhook is down.
    pub async fn write_status_of(
        &self,
        resource: &ApiResource,
        key: &Key,
        uid: Option<&str>,
        status: &(impl Serialize + Sync),
    ) -> kube::Result<Raw> {
        let test = uid.map(|uid| json!({"op": "test", "path": "/metadata/uid", "value": uid}));
        let add = json!({"op": "add", "path": "/status", "value": status});
        let operations = test.into_iter().chain([add]).collect();
        let patch = serde_json::from_value(operations).map_err(kube::Error::SerdeError)?;
        let patch = Patch::<()>::Json(patch);
        self.api(resource, &key.namespace)
            .patch_status(&key.name, &PatchParams::default(), &patch)
            .await
    }
}
