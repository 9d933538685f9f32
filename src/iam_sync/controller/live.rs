//! An Iamrole as the API server has it now, and the writes that a sync makes to it.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Api, CustomResourceExt, Resource,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::status::{self, Revision, SyncResult};
use crate::{
    cluster::{Cluster, EventType, Requeue},
    model::{Key, Raw},
    role::iamrole::{
        parsed::ParsedIamrole,
        resource::{FINALIZER, Iamrole, IamroleStatus},
    },
};

/// How long after a write IAM may still answer reads with what it held before.
pub const SETTLING: Duration = Duration::from_secs(10);

pub struct LiveIamrole<'a> {
    cluster: &'a Cluster,
    api: Api<Raw>,
    key: &'a Key,
    object: Raw,
    /// What has been learnt so far. `report` stores it.
    pub status: IamroleStatus,
    /// `None` until the role's policies have been read.
    pub added_grants: Option<Vec<String>>,
}

impl<'a> LiveIamrole<'a> {
    /// Not from the cache, which could miss a name recorded or a `Retain` added a moment ago.
    /// `None` if there is nothing left to do.
    pub async fn read(
        cluster: &'a Cluster,
        key: &'a Key,
    ) -> kube::Result<Option<(Self, ParsedIamrole)>> {
        let api = cluster.api(&Iamrole::api_resource(), &key.namespace);
        let Some(object) = api.get_opt(&key.name).await? else {
            return Ok(None);
        };
        let role = ParsedIamrole::from_raw(&object);
        let status: IamroleStatus = object.status();
        Ok(role.may_hold_a_role().then_some((
            Self {
                cluster,
                api,
                key,
                object,
                status,
                added_grants: None,
            },
            role,
        )))
    }

    pub fn is_settling(&self) -> bool {
        let since = |time: &Time| Timestamp::now().duration_since(time.0).unsigned_abs();
        self.status
            .last_updated_timestamp
            .as_ref()
            .is_some_and(|time| since(time) < SETTLING)
    }

    /// Called before the role is made, so that no crash or change of pattern can lose track of it.
    pub async fn record_name(&mut self, name: &str) -> kube::Result<()> {
        self.status.role_name = Some(name.to_owned());
        self.status.last_updated_timestamp = Some(Time(Timestamp::now()));
        self.write_status().await
    }

    /// Called before a write erases them from the trust policy. False if the CRD has no such field.
    pub async fn record_deleted_principals(&mut self, ids: &[String]) -> kube::Result<bool> {
        if self.status.deleted_principals == ids {
            return Ok(true);
        }
        self.status.deleted_principals = ids.to_vec();
        self.write_status().await?;
        Ok(self.object.status::<IamroleStatus>().deleted_principals == ids)
    }

    /// Called before an association is made. False if the CRD has no such field.
    pub async fn record_associations(&mut self, all: Vec<String>) -> kube::Result<bool> {
        if self.status.associations == all {
            return Ok(true);
        }
        self.status.associations = all;
        self.status.last_updated_timestamp = Some(Time(Timestamp::now()));
        self.write_status().await?;
        Ok(self.object.status::<IamroleStatus>().associations == self.status.associations)
    }

    pub async fn report(&mut self, outcome: &SyncResult, revision: &Revision) -> kube::Result<()> {
        let (old, added) = (
            self.object.status::<IamroleStatus>(),
            self.added_grants.as_deref(),
        );
        self.status = status::next(&self.status, outcome, added, revision, Timestamp::now());
        if self.status != old {
            self.write_status().await?;
        }
        for (kind, reason, note) in status::events(&old, &self.status, outcome) {
            self.announce(kind, reason, note).await;
        }
        Ok(())
    }

    /// Removes the finalizer, so that the deletion can finish.
    pub async fn release(mut self, note: &str) -> kube::Result<Requeue> {
        self.set_finalizer(false).await?;
        self.announce(EventType::Normal, "Deleted", note).await;
        Ok(Requeue::Done)
    }

    /// Conflicts if the object has changed, so that nobody else's finalizer is lost.
    pub async fn set_finalizer(&mut self, wanted: bool) -> kube::Result<()> {
        let metadata = &self.object.metadata;
        let mut finalizers = metadata.finalizers.clone().unwrap_or_default();
        if finalizers.iter().any(|name| name == FINALIZER) == wanted {
            return Ok(());
        }
        finalizers.retain(|name| name != FINALIZER);
        finalizers.extend(wanted.then(|| FINALIZER.to_owned()));
        let metadata =
            json!({"resourceVersion": metadata.resource_version, "finalizers": finalizers});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        self.object = self
            .api
            .patch(&self.key.name, &PatchParams::default(), &patch)
            .await?;
        Ok(())
    }

    /// Fails if the object has been replaced by another of its name.
    pub async fn write_status(&mut self) -> kube::Result<()> {
        let (resource, uid) = (Iamrole::api_resource(), self.object.metadata.uid.as_deref());
        let written = self
            .cluster
            .write_status_of(&resource, self.key, uid, &self.status);
        self.object = written.await?;
        Ok(())
    }

    pub async fn announce(&self, kind: EventType, reason: &str, note: &str) {
        match kind {
            EventType::Normal => tracing::info!(reason, note),
            EventType::Warning => tracing::warn!(reason, note),
        }
        let about = self.object.object_ref(&Iamrole::api_resource());
        self.cluster.event(about, kind, reason, note).await;
    }
}
