//! Follows one kind for ever, through errors and through its CRD coming and going.

use std::{pin::pin, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::TryStreamExt;
use kube::{
    Api, Client, Resource,
    api::ListParams,
    core::{ApiResource, GroupVersionKind},
    runtime::watcher::{self, Event, watcher},
};

use super::{Key, Raw};

/// A watch is renewed this often, which bounds how long a silent connection goes unnoticed.
pub(super) const WATCH_SECONDS: u32 = 45;
const LOOK_FOR_CRD_EVERY: Duration = Duration::from_secs(3);

/// Which objects to follow.
#[derive(Clone, Debug)]
pub struct Source {
    /// An empty version is looked up by discovery.
    resource: ApiResource,
    namespace: Option<String>,
    config: watcher::Config,
}

impl Source {
    pub fn of<K: Resource<DynamicType = ()>>() -> Self {
        Self::new(ApiResource::erase::<K>(&()))
    }

    pub fn new(resource: ApiResource) -> Self {
        let config = watcher::Config::default()
            .timeout(WATCH_SECONDS)
            .page_size(200);
        Self {
            resource,
            namespace: None,
            config,
        }
    }

    /// A kind in whichever version the cluster serves.
    pub fn discovered(group: &str, kind: &str, plural: &str) -> Self {
        Self::new(ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(group, "", kind),
            plural,
        ))
    }

    pub fn in_namespace(mut self, namespace: &str) -> Self {
        self.namespace = Some(namespace.to_owned());
        self
    }

    /// One object. RBAC can then be limited to that name.
    pub fn named(self, name: &str) -> Self {
        self.with_fields(&format!("metadata.name={name}"))
    }

    pub fn with_fields(mut self, selector: &str) -> Self {
        self.config = self.config.fields(selector);
        self
    }

    pub fn with_labels(mut self, selector: &str) -> Self {
        self.config = self.config.labels(selector);
        self
    }

    /// A page is held whole, so kinds with large objects want small ones.
    pub fn page_size(mut self, objects: u32) -> Self {
        self.config = self.config.page_size(objects);
        self
    }

    pub fn kind(&self) -> &str {
        &self.resource.kind
    }

    /// Lists once, a page at a time. False when the cluster does not serve the kind.
    pub async fn list(&self, client: &Client, mut each: impl FnMut(Raw)) -> kube::Result<bool> {
        let Some(resource) = self.resolve(client).await? else {
            return Ok(false);
        };
        let api = self.api(client, &resource);
        let mut params = ListParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: self.config.field_selector.clone(),
            limit: self.config.page_size,
            ..ListParams::default()
        };
        loop {
            let Some(page) = found(api.list(&params).await)? else {
                return Ok(false);
            };
            page.items.into_iter().for_each(&mut each);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(true);
            }
        }
    }

    fn api(&self, client: &Client, resource: &ApiResource) -> Api<Raw> {
        match &self.namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, resource),
            None => Api::all_with(client.clone(), resource),
        }
    }

    /// The kind with its version, or `None` if discovery does not list it.
    pub async fn resolve(&self, client: &Client) -> kube::Result<Option<ApiResource>> {
        if !self.resource.version.is_empty() {
            return Ok(Some(self.resource.clone()));
        }
        let groups = client.list_api_groups().await?.groups;
        let group = groups
            .into_iter()
            .filter(|group| group.name == self.resource.group);
        // The API server lists a group's versions best first.
        for version in group.flat_map(|group| group.versions) {
            let served = found(
                client
                    .list_api_group_resources(&version.group_version)
                    .await,
            )?;
            if served
                .iter()
                .flat_map(|list| &list.resources)
                .any(|r| r.name == self.resource.plural)
            {
                return Ok(Some(ApiResource {
                    version: version.version,
                    api_version: version.group_version,
                    ..self.resource.clone()
                }));
            }
        }
        Ok(None)
    }
}

fn found<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        other => other.map(Some),
    }
}

/// What `follow` reports. Every list is `Listing`, its objects, then `Listed`; whatever a list
/// did not mention is gone.
#[expect(
    clippy::large_enum_variant,
    reason = "passed to a callback, never stored"
)]
pub enum Update {
    Listing,
    Object(Raw),
    Listed(ApiResource),
    Deleted(Key),
    /// The cluster does not serve this kind.
    Absent,
    /// What is known may be stale until the next `Listed`.
    Failed(String),
}

/// Never returns.
pub async fn follow(client: Client, source: Source, report: &mut (dyn FnMut(Update) + Send)) {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(200))
        .with_max_delay(Duration::from_secs(3))
        .with_jitter()
        .without_max_times();
    let mut delays = backoff.build();
    loop {
        let started = tokio::time::Instant::now();
        let outcome = list_and_watch(&client, &source, report).await;
        if started.elapsed() > Duration::from_secs(WATCH_SECONDS.into()) {
            delays = backoff.build();
        }
        let pause = match outcome {
            Ok(()) => {
                report(Update::Absent);
                LOOK_FOR_CRD_EVERY
            }
            Err(error) => {
                tracing::warn!(kind = source.kind(), %error, "watch interrupted; listing again");
                report(Update::Failed(format!(
                    "cannot watch {}: {error}",
                    source.resource.plural
                )));
                delays.next().unwrap_or(LOOK_FOR_CRD_EVERY)
            }
        };
        tokio::time::sleep(pause).await;
    }
}

/// Ends with `Ok` only when the kind is not served.
async fn list_and_watch(
    client: &Client,
    source: &Source,
    report: &mut (dyn FnMut(Update) + Send),
) -> Result<(), watcher::Error> {
    use watcher::Error::{InitialListFailed, WatchStartFailed};
    loop {
        let Some(resource) = source.resolve(client).await.map_err(InitialListFailed)? else {
            return Ok(());
        };
        let mut events = pin!(watcher(
            source.api(client, &resource),
            source.config.clone()
        ));
        loop {
            report(match events.try_next().await {
                Ok(Some(Event::Init)) => Update::Listing,
                Ok(Some(Event::InitApply(raw) | Event::Apply(raw))) => Update::Object(raw),
                Ok(Some(Event::InitDone)) => Update::Listed(resource.clone()),
                Ok(Some(Event::Delete(raw))) => Update::Deleted(raw.key()),
                Err(InitialListFailed(kube::Error::Api(status))) if status.code == 404 => {
                    return Ok(());
                }
                // This version has gone, but another may have taken its place.
                Err(WatchStartFailed(kube::Error::Api(status))) if status.code == 404 => break,
                Ok(None) => break,
                Err(error) => return Err(error),
            });
        }
    }
}
