//! What every replica watches in order to judge Iamroles.

use std::time::Duration;

use futures::{
    StreamExt,
    stream::{
        BoxStream, {self},
    },
};
use jiff::Timestamp;
use serde::Deserialize;
use tokio::sync::watch;

use super::legacy;
use crate::{
    cluster::{Cache, Cluster, Source, ticks},
    role::{
        guardrail::{Guardrail, IamGuardrail},
        iamrole::{parsed::ParsedIamrole, resource::Iamrole},
    },
};

pub const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";
const ASK_FOR_ISSUER_EVERY: Duration = Duration::from_secs(30);

pub struct Inputs {
    pub roles: Cache<ParsedIamrole>,
    pub guardrails: Cache<Guardrail>,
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
            roles: cluster.cache(Source::of::<Iamrole>(), |raw| {
                Some(ParsedIamrole::from_raw(raw))
            }),
            guardrails: cluster.cache(Source::of::<IamGuardrail>(), |raw| {
                Some(Guardrail::from_raw(raw))
            }),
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
            .or_else(config_map)
            .or_else(issuer)
    }

    pub async fn loaded(&self) {
        let mut changes = stream::select(self.changes(), self.roles.changes());
        while changes.next().await.is_some() && self.loading().is_some() {}
    }

    /// Ticks at once, then when a guardrail, the ConfigMap or the issuer changes.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        let always = [self.guardrails.changes(), ticks(self.issuer.clone())];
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

    pub fn iam_manager_is_running(&self) -> Result<bool, String> {
        if let Some(why) = self.lease.loading() {
            return Err(format!("cannot tell whether iam-manager is running: {why}"));
        }
        let until = self.lease.get(legacy::NAMESPACE, legacy::lease::NAME);
        Ok(until.is_some_and(|until| *until > Timestamp::now()))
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

async fn keep_issuer(client: kube::Client, found: watch::Sender<Issuer>) {
    let (mut said_refused, mut said_failed) = (false, false);
    loop {
        match discover_issuer(&client).await {
            Ok(issuer) => break drop(found.send_replace(Issuer::Known(issuer))),
            // An answer, if not a useful one. Silence must not be mistaken for it.
            Err(kube::Error::Api(status)) if (400..500).contains(&status.code) => {
                if !std::mem::replace(&mut said_refused, true) {
                    tracing::warn!(%status, "the API server does not give its OIDC issuer");
                }
                found.send_if_modified(|issuer| {
                    std::mem::replace(issuer, Issuer::Unknown) != *issuer
                });
                tokio::time::sleep(ASK_FOR_ISSUER_EVERY).await;
            }
            Err(error) => {
                if !std::mem::replace(&mut said_failed, true) {
                    tracing::warn!(%error, "could not ask for the OIDC issuer; will keep trying");
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
    std::future::pending().await
}
