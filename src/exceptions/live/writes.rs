//! The only writes that Portreeve makes to PolicyExceptions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Resource,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
    client::Body,
    core::{ApiResource, Request, Status},
};
use serde_json::json;

use super::{
    Exceptions,
    stored::{KEPT_AT, MANAGED_BY, StoredBypass, StoredException},
};
use crate::{
    cluster::{CacheState, Cluster, NAME},
    exceptions::{
        bypass::{DesiredException, resource::PolicyBypass},
        kyverno::exception::Fingerprint,
    },
    model::{Key, shortened},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Client(#[from] kube::Error),
    #[error("{0}")]
    Refused(String),
    #[error("the API server's answer is not an object: {0}")]
    Json(#[from] serde_json::Error),
    #[error("it was replaced in the meantime")]
    Replaced,
    #[error(
        "the API server stores something else than was sent; Kyverno must be 1.12 or later, and no webhook may change it"
    )]
    Altered,
}

pub struct Write<'a> {
    pub cluster: &'a Cluster,
    pub resource: &'a ApiResource,
    pub bypass: &'a StoredBypass,
    pub target: &'a Key,
    pub desired: &'a DesiredException,
}

pub struct Written {
    pub uid: String,
    pub warnings: Vec<String>,
}

impl Write<'_> {
    pub async fn create(&self) -> Result<Written, Error> {
        let blank =
            DynamicObject::new(&self.target.name, self.resource).within(&self.target.namespace);
        self.send(
            self.requests()
                .create(&PostParams::default(), self.request_body(blank)?),
        )
        .await
    }

    /// Leaves other people's labels and annotations on it.
    pub async fn repair(&self, uid: &str) -> Result<Written, Error> {
        let present = self
            .cluster
            .api(self.resource, &self.target.namespace)
            .get(&self.target.name)
            .await?;
        if present.metadata.uid.as_deref() != Some(uid) {
            return Err(Error::Replaced);
        }
        let blank = DynamicObject::new(&self.target.name, self.resource);
        let body = self.request_body(DynamicObject {
            metadata: present.metadata,
            ..blank
        })?;
        self.send(
            self.requests()
                .replace(&self.target.name, &PostParams::default(), body),
        )
        .await
    }

    fn requests(&self) -> Request {
        Request::new(DynamicObject::url_path(
            self.resource,
            Some(&self.target.namespace),
        ))
    }

    fn request_body(&self, mut exception: DynamicObject) -> serde_json::Result<Vec<u8>> {
        let metadata = &mut exception.metadata;
        metadata
            .labels
            .get_or_insert_default()
            .insert(MANAGED_BY.into(), NAME.into());
        metadata
            .annotations
            .get_or_insert_default()
            .insert(KEPT_AT.into(), self.target.to_string());
        // Lets the garbage collector remove it when no replica is up.
        metadata.owner_references = Some(vec![OwnerReference {
            api_version: PolicyBypass::api_version(&()).into(),
            kind: PolicyBypass::kind(&()).into(),
            name: self.bypass.key.name.clone(),
            uid: self.bypass.uid.clone(),
            controller: Some(true),
            block_owner_deletion: None,
        }]);
        serde_json::to_vec(&exception.data(json!({"spec": self.desired.spec})))
    }

    /// kube's typed calls drop the headers, where Kyverno says that it will ignore an exception.
    async fn send(
        &self,
        request: Result<hyper::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Written, Error> {
        let request = request.map_err(kube::Error::BuildRequest)?;
        let (head, body) = self
            .cluster
            .client
            .send(request.map(Body::from))
            .await?
            .into_parts();
        let body = body.collect_bytes().await?;
        if !head.status.is_success() {
            let status = serde_json::from_slice::<Status>(&body);
            return Err(Error::Refused(
                status.map_or(head.status.to_string(), |status| status.message),
            ));
        }
        let stored: DynamicObject = serde_json::from_slice(&body)?;
        if stored.data.get("spec").cloned().map(Fingerprint::from_spec)
            != self.desired.fingerprint()
        {
            return Err(Error::Altered);
        }
        tracing::info!(bypass = %self.bypass.key, exception = %self.target, group = self.resource.group, "wrote the exception");
        let warnings = head.headers.get_all(hyper::header::WARNING).into_iter();
        Ok(Written {
            uid: stored.metadata.uid.unwrap_or_default(),
            warnings: warnings
                .map(|header| warning_text(&String::from_utf8_lossy(header.as_bytes())))
                .collect(),
        })
    }
}

/// The text of a header such as `299 - "text"`.
fn warning_text(header: &str) -> String {
    let quoted = header.splitn(3, ' ').last().unwrap_or_default();
    shortened(
        &serde_json::from_str(quoted).unwrap_or_else(|_| header.to_owned()),
        512,
    )
    .into_owned()
}

impl Exceptions {
    /// Deletes the exception with this UID. Its finalizers are removed too, because Kyverno honours
    /// an exception until it is gone.
    pub(super) async fn remove(&self, exception: &StoredException) -> kube::Result<()> {
        let CacheState::Ready(resource) =
            self.caches.exceptions_of(exception.summary.group).state()
        else {
            return Ok(());
        };
        let (api, name) = (
            self.cluster.api(&resource, &exception.key.namespace),
            &exception.key.name,
        );
        let preconditions = Preconditions {
            uid: Some(exception.uid.clone()),
            resource_version: None,
        };
        let removal = async {
            let answer = api
                .delete(
                    name,
                    &DeleteParams::background().preconditions(preconditions),
                )
                .await?;
            // No finalizer can be added once the deletion has begun.
            if answer
                .left()
                .is_some_and(|held| held.metadata.finalizers.is_some_and(|all| !all.is_empty()))
            {
                let release = json!({"metadata": {"uid": exception.uid, "finalizers": null}});
                api.patch(name, &PatchParams::default(), &Patch::Merge(release))
                    .await?;
            }
            Ok(())
        };
        match removal.await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            other => other,
        }
    }
}
