//! Which objects to read, and the requests that read them.

use kube::{
    Client, Resource,
    api::{ListParams, WatchParams},
    core::{ApiResource, GroupVersionKind, Request},
};

use super::response::{Page, WatchStream};
use crate::model::Raw;

/// A watch is renewed this often, which bounds how long a silent connection goes unnoticed.
pub(super) const WATCH_SECONDS: u32 = 50;
const PAGE_SIZE: u32 = 200;

/// Which objects to follow.
#[derive(Clone, Debug)]
pub struct Source {
    /// An empty version is looked up by discovery.
    resource: ApiResource,
    namespace: Option<String>,
    fields: Option<String>,
    labels: Option<String>,
    page_size: u32,
    pub(super) is_empty_if_forbidden: bool,
}

/// Where a list or a watch has got to.
#[derive(Clone, Debug)]
pub(super) struct Position {
    pub resource: ApiResource,
    pub resource_version: String,
}

impl Position {
    pub fn advance(&mut self, to: &Raw) {
        if let Some(version) = &to.metadata.resource_version {
            self.resource_version.clone_from(version);
        }
    }
}

impl Source {
    pub fn for_kind<K: Resource<DynamicType = ()>>() -> Self {
        Self::new(ApiResource::erase::<K>(&()))
    }

    pub fn new(resource: ApiResource) -> Self {
        Self {
            resource,
            namespace: None,
            fields: None,
            labels: None,
            page_size: PAGE_SIZE,
            is_empty_if_forbidden: false,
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
    pub fn named(mut self, name: &str) -> Self {
        self.fields = Some(format!("metadata.name={name}"));
        self
    }

    pub fn with_labels(mut self, selector: &str) -> Self {
        self.labels = Some(selector.to_owned());
        self
    }

    /// Use small pages for large objects: Portreeve streams a page, but the API server holds it.
    pub fn page_size(mut self, objects: u32) -> Self {
        self.page_size = objects;
        self
    }

    /// A watch takes the kind to have no objects until RBAC first lets it list them.
    pub fn empty_if_forbidden(mut self) -> Self {
        self.is_empty_if_forbidden = true;
        self
    }

    pub fn kind(&self) -> &str {
        &self.resource.kind
    }

    /// The resource as kubectl names it in full, which is also the name of its CRD.
    pub(super) fn name(&self) -> String {
        match self.resource.group.as_str() {
            "" => self.resource.plural.clone(),
            group => format!("{}.{group}", self.resource.plural),
        }
    }

    /// Lists once, an object at a time. False when the cluster does not serve the kind.
    pub async fn list(&self, client: &Client, each: impl FnMut(Raw)) -> kube::Result<bool> {
        let listed = self.clone().list_to_end(client, each).await?;
        Ok(listed.is_some())
    }

    /// Lists once, and says where a watch is to go on. `None` when the kind is not served.
    pub(super) async fn list_to_end(
        &mut self,
        client: &Client,
        mut each: impl FnMut(Raw),
    ) -> kube::Result<Option<Position>> {
        let Some(resource) = self.resolve(client).await? else {
            return Ok(None);
        };
        let mut continue_token = None;
        loop {
            let params = ListParams {
                label_selector: self.labels.clone(),
                field_selector: self.fields.clone(),
                limit: Some(self.page_size),
                continue_token,
                ..ListParams::default()
            };
            let request = self.request(&resource).list(&params);
            let request = request.map_err(kube::Error::BuildRequest)?;
            let Some(mut page) = if_found(Page::open(client, request, &resource).await)? else {
                return Ok(None);
            };
            let read = async {
                while let Some(raw) = page.next().await? {
                    each(raw);
                }
                page.metadata()
            };
            // The API server cuts off a page that takes over a minute to read, so the same
            // request might never succeed.
            let metadata = read
                .await
                .inspect_err(|_| self.page_size = self.page_size.div_ceil(2))?;
            continue_token = metadata.continue_.filter(|token| !token.is_empty());
            if continue_token.is_none() {
                return Ok(Some(Position {
                    resource,
                    resource_version: metadata.resource_version.unwrap_or_default(),
                }));
            }
        }
    }

    /// The changes after `position`.
    pub(super) async fn watch(
        &self,
        client: &Client,
        position: &Position,
    ) -> kube::Result<WatchStream> {
        let request = self
            .request(&position.resource)
            .watch(&self.watch_params(), &position.resource_version)
            .map_err(kube::Error::BuildRequest)?;
        WatchStream::open(client, request, &position.resource).await
    }

    fn watch_params(&self) -> WatchParams {
        WatchParams {
            label_selector: self.labels.clone(),
            field_selector: self.fields.clone(),
            timeout: Some(WATCH_SECONDS),
            bookmarks: true,
            send_initial_events: false,
        }
    }

    fn request(&self, resource: &ApiResource) -> Request {
        Request::new(Raw::url_path(resource, self.namespace.as_deref()))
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
            let served = if_found(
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

/// Whether the API group is one of Kubernetes' own, and so has no CRDs.
pub fn is_built_in(group: &str) -> bool {
    !group.contains('.') || group.ends_with(".k8s.io")
}

/// Whether the API server no longer serves the kind in this version, or does not have the changes
/// since the position.
pub(super) fn cannot_resume(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else {
        return false;
    };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    matches!(status.code, 404 | 410) || causes.any(|it| it.reason == "ResourceVersionTooLarge")
}

fn if_found<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        other => other.map(Some),
    }
}
