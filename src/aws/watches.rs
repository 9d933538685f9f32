//! Watches the objects that decide how Portreeve connects to AWS. Every replica does this.

use std::sync::Arc;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::core::v1::Secret;
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;
use tokio::sync::watch;

use super::{
    config::{AwsConfig, AwsConfigSpec, AwsConfigStatus, ConfigError, read_spec},
    connection::{ConnectionInputs, NotReady},
    environment::Environment,
    openshift::{Mode, Platform, SINGLETON, non_empty},
    permissions::Scope,
    request::{self, StoredRequest},
    requester::HeldBack,
    secret::{SECRET_NAME, SecretCredentials, SecretError},
    ticks,
};
use crate::{
    cluster::{Cache, Cluster, Needs, Source, Watcher, rule_for},
    model::{CONFIG_NAME, Raw, text_at},
};

const CONFIG_GROUP: &str = "config.openshift.io";
const OPERATOR_GROUP: &str = "operator.openshift.io";
const REQUEST_GROUP: &str = "cloudcredential.openshift.io";
const WATCH: &[&str] = &["list", "watch"];

/// What the `iam` and `credentials` features both need.
pub fn needs() -> Needs {
    Needs {
        cluster_rules: vec![rule_for(
            SINGLETON,
            CONFIG_GROUP,
            &["infrastructures"],
            WATCH,
        )],
        own_rules: vec![rule_for(SECRET_NAME, "", &["secrets"], WATCH)],
        ..Needs::default()
    }
}

/// What only the `credentials` feature needs. Whoever writes a request can get any permission that
/// the cluster's root key can give, so no other feature has this.
pub fn request_needs() -> Needs {
    let keep = ["create", "delete", "list", "patch", "watch"];
    let request = rule_for(
        request::NAME,
        REQUEST_GROUP,
        &["credentialsrequests"],
        &keep,
    );
    Needs {
        cluster_rules: vec![
            rule_for(SINGLETON, CONFIG_GROUP, &["authentications"], WATCH),
            rule_for(SINGLETON, OPERATOR_GROUP, &["cloudcredentials"], WATCH),
        ],
        foreign_rules: vec![(request::NAMESPACE, vec![request])],
        ..Needs::default()
    }
}

#[derive(PartialEq)]
pub struct StoredConfig {
    pub spec: Result<Arc<AwsConfigSpec>, ConfigError>,
    pub generation: Option<i64>,
    pub status: AwsConfigStatus,
}

impl StoredConfig {
    pub fn read(raw: &Raw) -> Self {
        let object = raw
            .parse::<Value>()
            .map_err(|error| ConfigError::Unreadable(error.to_string()));
        Self {
            spec: object.and_then(|object| read_spec(&object)).map(Arc::new),
            generation: raw.metadata.generation,
            // A status that does not parse reads as empty, so the controller writes it again.
            status: raw.status(),
        }
    }
}

#[derive(Clone)]
pub struct Watches {
    pub environment: Arc<Environment>,
    pub scope: watch::Sender<Option<Scope>>,
    pub request: Cache<StoredRequest>,
    pub held_back: watch::Sender<Option<HeldBack>>,
    namespace: Arc<str>,
    may_request: bool,
    config: Cache<StoredConfig>,
    secret: Cache<Result<SecretCredentials, SecretError>>,
    platform: Cache<Platform>,
    credentials_mode: Cache<String>,
    issuer: Cache<String>,
}

impl Watches {
    pub fn watch(cluster: &Cluster, may_request: bool) -> Self {
        let secret = Source::for_kind::<Secret>()
            .in_namespace(&cluster.namespace)
            .named(SECRET_NAME);
        let infrastructure = singleton(CONFIG_GROUP, "Infrastructure", "infrastructures");
        let watches = Self {
            environment: Environment::variables().into(),
            scope: watch::Sender::new(None),
            request: Cache::default(),
            held_back: watch::Sender::new(None),
            namespace: cluster.namespace.clone(),
            may_request,
            config: cluster.cache(config_source(&cluster.namespace), |raw| {
                Some(StoredConfig::read(raw))
            }),
            secret: cluster.cache(secret, |raw| Some(read_secret(raw))),
            platform: cluster.cache(infrastructure, |raw| {
                Some(Platform::read(&parse_or_empty(raw)))
            }),
            credentials_mode: Cache::default(),
            issuer: Cache::default(),
        };
        if may_request {
            let watches = watches.clone().watch_operator(cluster.watcher.clone());
            cluster
                .health
                .spawn("watch of the Cloud Credential Operator", watches);
        }
        watches
    }

    /// Starts only on OpenShift, so that other clusters are not asked for these kinds for ever.
    async fn watch_operator(self, watcher: Watcher) {
        self.platform
            .until(|| self.platform.get("", SINGLETON))
            .await;
        let field = |path| move |raw: &Raw| non_empty(text_at(&parse_or_empty(raw), path));
        let modes = singleton(OPERATOR_GROUP, "CloudCredential", "cloudcredentials");
        let issuers = singleton(CONFIG_GROUP, "Authentication", "authentications");
        let requests = Source::new(request_resource()).in_namespace(request::NAMESPACE);
        let stored = |raw: &Raw| Some(StoredRequest::read(&parse_or_empty(raw)));
        tokio::join!(
            self.credentials_mode
                .fill(watcher.clone(), modes, field("spec.credentialsMode")),
            self.issuer
                .fill(watcher.clone(), issuers, field("spec.serviceAccountIssuer")),
            self.request
                .fill(watcher, requests.named(request::NAME), stored),
        );
    }

    pub fn config(&self) -> Option<Arc<StoredConfig>> {
        self.config.get(&self.namespace, CONFIG_NAME)
    }

    pub fn spec(&self) -> Result<Arc<AwsConfigSpec>, ConfigError> {
        match self.config.loading() {
            Some(why) => Err(ConfigError::Loading(why)),
            None => self
                .config()
                .map_or_else(|| Ok(Arc::default()), |config| config.spec.clone()),
        }
    }

    pub fn stored_request(&self) -> Option<Arc<StoredRequest>> {
        self.request.get(request::NAMESPACE, request::NAME)
    }

    /// Why the operator does not serve the request that is wanted.
    pub fn request_failure(&self) -> Option<String> {
        let held_back = self
            .held_back
            .borrow()
            .as_ref()
            .and_then(HeldBack::explanation);
        held_back.or_else(|| self.stored_request()?.failure.clone())
    }

    /// Why the operator's objects have not all been read yet, or `None` once they have.
    pub fn operator_loading(&self) -> Option<String> {
        let mode = || {
            self.credentials_mode
                .loading()
                .or_else(|| self.issuer.loading())
        };
        self.request.loading().or_else(mode)
    }

    /// Fails until every list has arrived, because an `Infrastructure` that has not been read
    /// must not be taken to mean that the cluster is not OpenShift.
    pub fn connection_inputs(&self) -> Result<ConnectionInputs, NotReady> {
        let loading = [
            self.config.loading(),
            self.platform.loading(),
            self.secret.loading(),
        ];
        if let Some(why) = loading.into_iter().flatten().next() {
            return Err(NotReady::starting(format!(
                "looking for AWS settings in the cluster: {why}"
            )));
        }
        let mode = self.credentials_mode.get("", SINGLETON);
        let has_issuer = self.issuer.get("", SINGLETON).is_some();
        Ok(ConnectionInputs {
            environment: Environment::clone(&self.environment),
            config: self.spec(),
            fallback_region: self
                .scope
                .borrow()
                .as_ref()
                .and_then(|it| it.fallback_region.clone()),
            platform: self.platform.get("", SINGLETON).as_deref().cloned(),
            mode: Mode::new(mode.as_deref().map(String::as_str), has_issuer),
            secret: self
                .secret
                .get(&self.namespace, SECRET_NAME)
                .as_deref()
                .cloned(),
            may_request: self.may_request,
            request_failure: self.request_failure(),
        })
    }

    /// Ticks at once, then after each change.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        stream::select_all([
            self.config.changes(),
            self.secret.changes(),
            self.platform.changes(),
            self.credentials_mode.changes(),
            self.issuer.changes(),
            self.request.changes(),
            ticks(self.scope.subscribe()),
            ticks(self.held_back.subscribe()),
        ])
        .boxed()
    }
}

pub fn config_source(namespace: &str) -> Source {
    Source::for_kind::<AwsConfig>()
        .in_namespace(namespace)
        .named(CONFIG_NAME)
}

/// Uses discovery, so that on other clusters a user needs no permission to read this kind.
pub fn discovered_infrastructure() -> Source {
    Source::discovered(CONFIG_GROUP, "Infrastructure", "infrastructures").named(SINGLETON)
}

pub fn request_resource() -> ApiResource {
    v1(REQUEST_GROUP, "CredentialsRequest", "credentialsrequests")
}

fn singleton(group: &str, kind: &str, plural: &str) -> Source {
    Source::new(v1(group, kind, plural)).named(SINGLETON)
}

fn v1(group: &str, kind: &str, plural: &str) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, "v1", kind), plural)
}

/// Reads one of OpenShift's objects. One that does not parse counts as present but empty.
pub fn parse_or_empty(raw: &Raw) -> Value {
    let report = |error: &_| tracing::warn!(object = %raw.key(), %error, "unreadable object");
    raw.parse().inspect_err(report).unwrap_or_default()
}

fn read_secret(raw: &Raw) -> Result<SecretCredentials, SecretError> {
    // The parser's message is dropped because it could quote a secret key.
    let secret: Secret = raw.parse().map_err(|_| SecretError::Unreadable)?;
    SecretCredentials::read(&secret.data.unwrap_or_default())
}
