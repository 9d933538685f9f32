//! Reads a scene from a cluster, with whatever the user is allowed to list.

use kube::{
    Client,
    core::{ApiResource, GroupVersionKind},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::scene::{Scene, generation};
use crate::{
    audit,
    cluster::Source,
    exceptions, iam_sync,
    model::{Finding, Raw},
};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub struct Reader<'a> {
    pub client: Client,
    /// Whose workloads to read; all, if `None`.
    pub namespace: Option<String>,
    /// Called for each object.
    pub progress: &'a dyn Fn(),
}

fn source(group: &str, version: &str, kind: &str) -> Source {
    Source::new(ApiResource::from_gvk(&GroupVersionKind::gvk(
        group, version, kind,
    )))
}

impl Reader<'_> {
    /// Adds exceptions and the audit's settings to `roles_and_workloads`.
    pub async fn everything(&self, portreeve_namespace: &str) -> kube::Result<Scene> {
        let mut scene = self.roles_and_workloads().await?;
        let config = source("portreeve.dev", "v1alpha1", "AuditConfig");
        let config = config.in_namespace(portreeve_namespace);
        self.list(&config, "", &mut scene).await?;
        self.list(&source("", "v1", "Namespace"), "", &mut scene)
            .await?;
        for source in exceptions::Offline::sources() {
            self.list_widely(source, &mut scene).await?;
        }
        Ok(scene)
    }

    pub async fn roles_and_workloads(&self) -> kube::Result<Scene> {
        let mut scene = Scene::new(self.namespace.clone());
        let workloads = audit::KINDS.iter().filter(|kind| kind.workload);
        let mut sources: Vec<_> = workloads.map(|kind| Source::new(kind.resource())).collect();
        sources.push(source("", "v1", "ServiceAccount"));
        sources.sort_by_key(|source| generation(source.kind()));
        for source in sources {
            self.list(&self.narrowed(source), "", &mut scene).await?;
        }
        self.list_widely(source(iam_sync::GROUP, "v1alpha1", "Iamrole"), &mut scene)
            .await?;
        Ok(scene)
    }

    fn narrowed(&self, source: Source) -> Source {
        match &self.namespace {
            Some(namespace) => source.in_namespace(namespace),
            None => source,
        }
    }

    /// Roles and exceptions can reach across namespaces, but a team may see only its own.
    async fn list_widely(&self, source: Source, scene: &mut Scene) -> kube::Result<()> {
        if !self.list(&source, " across the cluster", scene).await? && self.namespace.is_some() {
            self.list(&self.narrowed(source), " in the namespace", scene)
                .await?;
        }
        Ok(())
    }

    /// False if the API server refused, which is then noted in the scene.
    async fn list(&self, source: &Source, scope: &str, scene: &mut Scene) -> kube::Result<bool> {
        let Some(resource) = source.resolve(&self.client).await? else {
            return Ok(true);
        };
        let kind = &resource.kind;
        let listed = source.list(&self.client, |raw| {
            (self.progress)();
            let key = raw.key();
            let unread = if kind == "PolicyException" {
                // One that cannot be read is taken to apply to every workload.
                let (exception, unread) = exceptions::Offline::trimmed(&raw);
                scene.add(exception);
                unread
            } else {
                slim(raw, &resource).map(|object| scene.add(object)).err()
            };
            let gap = unread.map(|why| format!("{kind} {key} could not be read: {why}."));
            scene.gaps.extend(gap);
        });
        match listed.await {
            Ok(_) => Ok(true),
            Err(kube::Error::Api(status)) if status.code != 401 => {
                let why = match status.is_forbidden() {
                    true => "you are not allowed to list them",
                    false => &status.message,
                };
                let kinds = format!("{}.{}", resource.plural, resource.group);
                scene
                    .gaps
                    .push(format!("{}{scope}: {why}.", kinds.trim_end_matches('.')));
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }
}

/// Without the bookkeeping that is most of a stored object.
fn slim(mut raw: Raw, resource: &ApiResource) -> Result<Value, Finding> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Body {
        spec: Value,
        status: Value,
    }
    let Body { spec, status } = raw.parse()?;
    if let Some(annotations) = &mut raw.metadata.annotations {
        annotations.remove(LAST_APPLIED);
    }
    let fields = [
        ("apiVersion", json!(resource.api_version)),
        ("kind", json!(resource.kind)),
        ("metadata", json!(raw.metadata)),
        ("spec", spec),
        ("status", status),
    ];
    Ok(fields.into_iter().collect())
}
