//! The certificate that this replica presents. If a new one is unusable, the old one stays.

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
    /// Why the stored certificate is not the one being served.
    problem: Mutex<Option<LoadError>>,
    expiry: Family<[(&'static str, &'static str); 1], Gauge>,
}

struct LoadedCertificate {
    leaf: Leaf,
    /// Its issuer, if that was stored with it.
    ca: Option<Certificate>,
}

/// Causes are kept as text, so that an error can be compared with the last and logged only once.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
enum LoadError {
    #[error("{0}")]
    Watch(String),
    #[error("the Secret {name} was deleted", name = secret::NAME)]
    SecretDeleted,
    #[error("the Secret {name} holds no sound certificate for {hosts}", name = secret::NAME)]
    InvalidSecret { hosts: String },
    #[error("cannot read {path}: {cause}")]
    UnreadableFile { path: PathBuf, cause: String },
    #[error("in {folder}, {cause}")]
    InvalidFiles { folder: PathBuf, cause: String },
    #[error("the stored certificate has expired")]
    Expired,
}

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
        let source = Source::for_kind::<Secret>().in_namespace(&cluster.namespace);
        let mut update = |update| match update {
            Update::Object(raw) => self.update(from_secret(&raw, &names)),
            Update::Deleted(_) => self.update(Err(LoadError::SecretDeleted)),
            Update::Failed(why) if self.expires().is_none() => {
                self.update(Err(LoadError::Watch(why)))
            }
            _ => {}
        };
        follow(cluster.watcher, source.named(secret::NAME), &mut update).await;
    }

    pub async fn follow_folder(self: Arc<Self>, folder: PathBuf) {
        loop {
            self.update(from_folder(&folder).await);
            tokio::time::sleep(READ_FOLDER_EVERY).await;
        }
    }

    /// Serves the certificate if it is usable, and otherwise records why it is not.
    fn update(&self, loaded: Result<LoadedCertificate, LoadError>) {
        match loaded {
            Ok(loaded) if loaded.leaf.certificate.expires > SystemTime::now() => self.serve(loaded),
            Ok(_) => self.set_problem(LoadError::Expired),
            Err(error) => self.set_problem(error),
        }
    }

    fn set_problem(&self, error: LoadError) {
        let previous = self.problem.lock().replace(error.clone());
        if previous.as_ref() != Some(&error) {
            tracing::warn!(why = error.to_string(), "no new certificate to serve");
        }
    }

    fn serve(&self, LoadedCertificate { leaf, ca }: LoadedCertificate) {
        *self.problem.lock() = None;
        for (label, certificate) in [("serving", Some(&leaf.certificate)), ("ca", ca.as_ref())] {
            let labels = [("certificate", label)];
            if let Some(certificate) = certificate
                && let Ok(expires) = unix_seconds(certificate.expires).try_into()
            {
                self.expiry.get_or_create(&labels).set(expires);
            } else {
                self.expiry.remove(&labels);
            }
        }
        let chain = leaf.tls.clone();
        let previous = self.leaf.send_replace(Some(leaf));
        if previous.is_none_or(|previous| previous.tls.cert != chain.cert) {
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
            (None, Some(why)) => Readiness::NotReady(why.to_string()),
            (None, None) => Readiness::NotReady("there is no certificate yet".into()),
            (Some(expires), _) if expires <= SystemTime::now() => {
                Readiness::NotReady("the certificate has expired".into())
            }
            (Some(_), Some(why)) => Readiness::Waiting(format!("serving the last good one: {why}")),
            (Some(_), None) => Readiness::Ready,
        }
    }
}

fn from_secret(raw: &Raw, names: &[String]) -> Result<LoadedCertificate, LoadError> {
    let unusable = || LoadError::InvalidSecret {
        hosts: names.join(", "),
    };
    let data = raw.parse::<Secret>().map_err(|_| unusable())?.data;
    let state = secret::read(&data.unwrap_or_default(), &[], names);
    let leaf = state.leaf.ok_or_else(unusable)?;
    let ca = issuer(&leaf, state.trusted);
    Ok(LoadedCertificate { leaf, ca })
}

async fn from_folder(folder: &Path) -> Result<LoadedCertificate, LoadError> {
    let read = async |name| {
        let path = folder.join(name);
        let content = tokio::fs::read(&path).await;
        content.map_err(|error| LoadError::UnreadableFile {
            path,
            cause: error.to_string(),
        })
    };
    let (chain, key) = (read(secret::CERTIFICATE).await?, read(secret::KEY).await?);
    let leaf = Leaf::read(&chain, &key).map_err(|error| LoadError::InvalidFiles {
        folder: folder.to_owned(),
        cause: error.to_string(),
    })?;
    // cert-manager writes the CA beside the certificate, and OpenShift after it.
    let cas = [read("ca.crt").await.unwrap_or_default(), chain];
    let ca = issuer(
        &leaf,
        cas.iter().flat_map(|pem| Certificate::parse_bundle(pem)),
    );
    Ok(LoadedCertificate { leaf, ca })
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
