//! The certificate that this replica presents. A bad replacement never displaces a good one.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use prometheus_client::metrics::{family::Family, gauge::Gauge};
use rustls::{
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio::sync::watch;

use super::{
    material::{Certificate, Leaf, unix_seconds},
    secret,
};
use crate::{
    cluster::{Cluster, Readiness, Source, Update, follow},
    model::Raw,
};

/// A mounted Secret changes by a swap of links, which file watches miss.
const READ_FOLDER_EVERY: Duration = Duration::from_secs(1);

pub struct Serving {
    leaf: watch::Sender<Option<Leaf>>,
    /// Why what is stored now is not what is presented.
    problem: Mutex<Option<String>>,
    expiry: Family<[(&'static str, &'static str); 1], Gauge>,
}

/// A certificate, and its CA where that is known.
type Found = Result<(Leaf, Option<Certificate>), String>;

impl Serving {
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            leaf: watch::Sender::default(),
            problem: Mutex::default(),
            expiry: cluster.metric(
                "portreeve_certificate_expiry_timestamp_seconds",
                "When the certificate being served, and its CA, expire",
                Family::default(),
            ),
        }
    }

    pub async fn follow_secret(self: Arc<Self>, cluster: Cluster, names: Vec<String>) {
        let source = Source::of::<Secret>().in_namespace(&cluster.namespace);
        let mut update = |update| match update {
            Update::Object(raw) => self.offer(from_secret(&raw, &names)),
            Update::Deleted(_) => {
                self.offer(Err(format!("the Secret {} was deleted", secret::NAME)))
            }
            Update::Failed(why) if self.expires().is_none() => self.offer(Err(why)),
            _ => {}
        };
        follow(cluster.watcher, source.named(secret::NAME), &mut update).await;
    }

    pub async fn follow_folder(self: Arc<Self>, folder: PathBuf) {
        loop {
            self.offer(from_folder(&folder).await);
            tokio::time::sleep(READ_FOLDER_EVERY).await;
        }
    }

    fn offer(&self, found: Found) {
        let found = found.and_then(
            |found| match found.0.certificate.expires > SystemTime::now() {
                true => Ok(found),
                false => Err("the stored certificate has expired".to_owned()),
            },
        );
        let before = std::mem::replace(&mut *self.problem.lock(), found.as_ref().err().cloned());
        let (leaf, ca) = match found {
            Ok(found) => found,
            Err(why) if before.as_ref() == Some(&why) => return,
            Err(why) => return tracing::warn!(why, "no new certificate to serve"),
        };
        for (label, certificate) in [("serving", Some(&leaf.certificate)), ("ca", ca.as_ref())] {
            let labels = [("certificate", label)];
            match certificate.and_then(|known| unix_seconds(known.expires).try_into().ok()) {
                Some(expires) => drop(self.expiry.get_or_create(&labels).set(expires)),
                None => drop(self.expiry.remove(&labels)),
            }
        }
        let chain = leaf.tls.clone();
        if self
            .leaf
            .send_replace(Some(leaf))
            .is_none_or(|old| old.tls.cert != chain.cert)
        {
            tracing::info!("serving a new certificate");
        }
    }

    pub fn expires(&self) -> Option<SystemTime> {
        Some(self.leaf.borrow().as_ref()?.certificate.expires)
    }

    pub async fn loaded(&self) {
        // It fails only once `self` has been dropped.
        self.leaf.subscribe().wait_for(Option::is_some).await.ok();
    }

    pub fn readiness(&self) -> Readiness {
        match (self.expires(), self.problem.lock().clone()) {
            (None, why) => {
                Readiness::NotReady(why.unwrap_or_else(|| "there is no certificate yet".into()))
            }
            (Some(expires), _) if expires <= SystemTime::now() => {
                Readiness::NotReady("the certificate has expired".into())
            }
            (Some(_), Some(why)) => Readiness::Waiting(format!("serving the last good one: {why}")),
            (Some(_), None) => Readiness::Ready,
        }
    }
}

fn from_secret(raw: &Raw, names: &[String]) -> Found {
    let unusable = || {
        format!(
            "the Secret {} holds no sound certificate for {}",
            secret::NAME,
            names.join(", ")
        )
    };
    let data = raw.parse::<Secret>().map_err(|_| unusable())?.data;
    let state = secret::read(&data.unwrap_or_default(), &[], names);
    let leaf = state.leaf.ok_or_else(unusable)?;
    let ca = issuer(&leaf, state.trusted);
    Ok((leaf, ca))
}

async fn from_folder(folder: &Path) -> Found {
    let read = async |name| {
        let path = folder.join(name);
        let content = tokio::fs::read(&path).await;
        content.map_err(|error| format!("cannot read {}: {error}", path.display()))
    };
    let (chain, key) = (read(secret::CERTIFICATE).await?, read(secret::KEY).await?);
    let leaf =
        Leaf::read(&chain, &key).map_err(|error| format!("in {}, {error}", folder.display()))?;
    // cert-manager writes the CA beside the certificate, and OpenShift after it.
    let cas = [read("ca.crt").await.unwrap_or_default(), chain];
    let ca = issuer(&leaf, cas.iter().flat_map(|pem| Certificate::all_in(pem)));
    Ok((leaf, ca))
}

fn issuer(leaf: &Leaf, cas: impl IntoIterator<Item = Certificate>) -> Option<Certificate> {
    cas.into_iter().find(|ca| leaf.certificate.is_signed_by(ca))
}

impl ResolvesServerCert for Serving {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.leaf.borrow().as_ref()?.tls.clone())
    }
}

impl fmt::Debug for Serving {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serving").finish_non_exhaustive()
    }
}
