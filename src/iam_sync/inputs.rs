//! What every replica watches in order to judge Iamroles.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use serde::Deserialize;
use tokio::sync::watch;

use super::legacy;
use crate::{
    cluster::{Cache, Cluster, Source, ticks},
    role::{
        guardrail::{Exemption, Guardrail, IamExemption, IamGuardrail},
        iamrole::{parsed::ParsedIamrole, resource::Iamrole},
    },
};

pub const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";
const ASK_FOR_ISSUER_EVERY: Duration = Duration::from_secs(30);

pub struct Inputs {
    pub roles: Cache<ParsedIamrole>,
    pub guardrails: Cache<Guardrail>,
    pub exemptions: Cache<Exemption>,
    config_map: Option<Cache<legacy::Config>>,
    lease: Cache<Timestamp>,
    issuer: watch::Receiver<Issuer>,
}

#[derive(Clone, PartialEq)]
enum Issuer {
    NotAsked,
    Unknown,
    Known(String),
}

/// Whether iam-manager is running, going by its Lease.
pub enum IamManager {
    Running,
    Stopped,
    /// The Lease has not been read yet, for this reason.
    Unknown(String),
}

impl Inputs {
    pub fn watch(cluster: &Cluster, obey_config_map: bool) -> Self {
        let (found, issuer) = watch::channel(Issuer::NotAsked);
        cluster.health.spawn(
            "issuer discovery",
            keep_issuer(cluster.client.clone(), found),
        );
        let config_map = || {
            cluster.cache(legacy::Config::source(), |raw| {
                Some(legacy::Config::from_raw(raw))
            })
        };
        Self {
            roles: cluster.cache(Source::for_kind::<Iamrole>(), |raw| {
                Some(ParsedIamrole::from_raw(raw))
            }),
            guardrails: cluster.cache(Source::for_kind::<IamGuardrail>(), |raw| {
                Some(Guardrail::from_raw(raw))
            }),
            // An upgrade may start before its RBAC is applied, and no exemption only refuses more.
            exemptions: cluster.cache(
                Source::for_kind::<IamExemption>().empty_if_forbidden(),
                |raw| Some(Exemption::from_raw(raw)),
            ),
            config_map: obey_config_map.then(config_map),
            lease: cluster.cache(legacy::lease::source(), legacy::lease::expiry()),
            issuer,
        }
    }

    /// Why no verdict can be given yet.
    pub fn loading(&self) -> Option<String> {
        let issuer = || {
            (*self.issuer.borrow() == Issuer::NotAsked).then(|| "asking for the OIDC issuer".into())
        };
        let config_map = || self.config_map.as_ref()?.loading();
        self.roles
            .loading()
            .or_else(|| self.guardrails.loading())
            .or_else(|| self.exemptions.loading())
            .or_else(config_map)
            .or_else(issuer)
    }

    pub async fn loaded(&self) {
        let mut changes = stream::select(self.changes(), self.roles.changes());
        while changes.next().await.is_some() && self.loading().is_some() {}
    }

    /// Ticks at once, then when a guardrail, an exemption, the ConfigMap or the issuer changes.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        let always = [
            self.guardrails.changes(),
            self.exemptions.changes(),
            ticks(self.issuer.clone()),
        ];
        stream::select_all(
            always
                .into_iter()
                .chain(self.config_map.as_ref().map(Cache::changes)),
        )
        .boxed()
    }

    pub fn config_map(&self) -> Option<std::sync::Arc<legacy::Config>> {
        self.config_map
            .as_ref()?
            .get(legacy::NAMESPACE, legacy::CONFIG_MAP)
    }

    pub fn issuer(&self) -> Option<String> {
        match &*self.issuer.borrow() {
            Issuer::Known(issuer) => Some(issuer.clone()),
            Issuer::NotAsked | Issuer::Unknown => None,
        }
    }

    pub fn iam_manager(&self) -> IamManager {
        if let Some(why) = self.lease.loading() {
            return IamManager::Unknown(format!(
                "cannot tell whether iam-manager is running: {why}"
            ));
        }
        let until = self.lease.get(legacy::NAMESPACE, legacy::lease::NAME);
        if until.is_some_and(|until| *until > Timestamp::now()) {
            IamManager::Running
        } else {
            IamManager::Stopped
        }
    }
}

/// The issuer of the cluster's service account tokens, as the API server states it.
pub async fn discover_issuer(client: &kube::Client) -> kube::Result<String> {
    #[derive(Deserialize)]
    struct Discovery {
        issuer: String,
    }
    let request = hyper::Request::get(DISCOVERY_PATH)
        .body(Vec::new())
        .map_err(kube::Error::HttpError)?;
    Ok(client.request::<Discovery>(request).await?.issuer)
}

/// Asks for the issuer until the API server gives it, and then never returns.
async fn keep_issuer(client: kube::Client, found: watch::Sender<Issuer>) {
    let mut has_logged_failure = false;
    let on_error = |error: &kube::Error, _| {
        if let Some(status) = refusal(error) {
            if *found.borrow() == Issuer::NotAsked {
                tracing::warn!(%status, "the API server does not give its OIDC issuer");
                found.send_replace(Issuer::Unknown);
            }
        } else if !has_logged_failure {
            has_logged_failure = true;
            tracing::warn!(%error, "could not ask for the OIDC issuer; will keep trying");
        }
    };
    let every_second = ConstantBuilder::new()
        .with_delay(Duration::from_secs(1))
        .without_max_times();
    let discovery = (|| discover_issuer(&client))
        .retry(every_second)
        .adjust(|error, delay| refusal(error).map_or(delay, |_| Some(ASK_FOR_ISSUER_EVERY)))
        .notify(on_error);
    if let Ok(issuer) = discovery.await {
        found.send_replace(Issuer::Known(issuer));
    }
    std::future::pending().await
}

/// A 4xx means that the API server will not give the issuer, so verdicts go on without it. After
/// any other error the issuer may yet be given, so verdicts wait.
fn refusal(error: &kube::Error) -> Option<&kube::core::Status> {
    match error {
        kube::Error::Api(status) if (400..500).contains(&status.code) => Some(status),
        _ => None,
    }
}
