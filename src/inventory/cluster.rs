//! Fills an inventory from a cluster, with whatever the user is allowed to list.

use std::borrow::Cow;

use kube::{Client, core::ApiResource};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Inventory, Packed, files::Kinds};
use crate::{
    cluster::Source,
    model::{Finding, LAST_APPLIED, Raw},
};

/// Turns a stored object into what is kept of it, if anything, and says why a part is missing.
pub type Keep<'a> = &'a mut dyn FnMut(Raw, &ApiResource) -> (Option<Value>, Option<Finding>);

pub struct Reader<'a> {
    pub client: Client,
    /// The namespace that the user asked about; all, if `None`.
    namespace: Option<String>,
    kinds: &'a dyn Kinds,
    /// Called for each object.
    progress: &'a dyn Fn(),
    pub inventory: Inventory<'static>,
}

impl<'a> Reader<'a> {
    pub fn new(
        client: Client,
        namespace: Option<String>,
        kinds: &'a dyn Kinds,
        progress: &'a dyn Fn(),
    ) -> Self {
        Self {
            client,
            namespace,
            kinds,
            progress,
            inventory: Inventory::default(),
        }
    }

    pub async fn list(&mut self, source: Source, keep: Keep<'_>) -> kube::Result<()> {
        self.try_list(&source, "", keep).await.map(drop)
    }

    /// For what can reach across namespaces. A team that may not list it all still sees its own.
    pub async fn list_widely(&mut self, source: Source, keep: Keep<'_>) -> kube::Result<()> {
        if !self.try_list(&source, " across the cluster", keep).await?
            && let Some(namespace) = self.namespace.clone()
        {
            let own = source.in_namespace(&namespace);
            self.try_list(&own, " in the namespace", keep).await?;
        }
        Ok(())
    }

    /// False if the API server refused, which is then noted in the inventory.
    async fn try_list(
        &mut self,
        source: &Source,
        scope: &str,
        keep: Keep<'_>,
    ) -> kube::Result<bool> {
        let Some(resource) = source.resolve(&self.client).await? else {
            return Ok(true);
        };
        let (kind, inventory) = (&resource.kind, &mut self.inventory);
        let listed = source.list(&self.client, |raw| {
            (self.progress)();
            let key = raw.key();
            let (object, problem) = keep(raw, &resource);
            if let Some(mut object) = object {
                let packed = self
                    .kinds
                    .is_packed(&object)
                    .then(|| Packed::new(&mut object));
                match packed.flatten() {
                    Some(packed) => inventory.add_packed(packed),
                    None => inventory.add(Cow::Owned(object)),
                }
            }
            if let Some(why) = problem {
                inventory
                    .unseen
                    .push(format!("{kind} {key} could not be read: {why}."));
            }
        });
        match listed.await {
            Ok(_) => Ok(true),
            Err(kube::Error::Api(status)) if status.code != 401 => {
                let why = if status.is_forbidden() {
                    "you are not allowed to list them"
                } else {
                    &status.message
                };
                let kinds = format!("{}.{}", resource.plural, resource.group);
                let kinds = kinds.trim_end_matches('.');
                inventory.unseen.push(format!("{kinds}{scope}: {why}."));
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }
}

/// Keeps an object's metadata, spec and status, and what RBAC's kinds have in place of a spec.
pub fn whole(raw: Raw, resource: &ApiResource) -> (Option<Value>, Option<Finding>) {
    match slim(raw, resource) {
        Ok(object) => (Some(object), None),
        Err(problem) => (None, Some(problem)),
    }
}

/// Without the bookkeeping that is most of a stored object.
fn slim(mut raw: Raw, resource: &ApiResource) -> Result<Value, Finding> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Body {
        spec: Value,
        status: Value,
        rules: Value,
        aggregation_rule: Value,
        role_ref: Value,
        subjects: Value,
    }
    let body: Body = raw.parse()?;
    if let Some(annotations) = &mut raw.metadata.annotations {
        annotations.remove(LAST_APPLIED);
    }
    let fields = [
        ("apiVersion", json!(resource.api_version)),
        ("kind", json!(resource.kind)),
        ("metadata", json!(raw.metadata)),
        ("spec", body.spec),
        ("status", body.status),
        ("rules", body.rules),
        ("aggregationRule", body.aggregation_rule),
        ("roleRef", body.role_ref),
        ("subjects", body.subjects),
    ];
    Ok(fields.into_iter().filter(|it| !it.1.is_null()).collect())
}
