//! The webhooks' certificate, and the CA bundle that makes the API server trust it.
//!
//! ```text
//! leader ──rotation──▶ Secret ──watch──▶ every replica's TLS listener
//!    └─────inject────▶ webhook configurations and CRDs
//! ```

mod keeper;
mod material;
mod options;
mod rotation;
mod secret;
mod serving;
mod targets;

use std::sync::Arc;

use rustls::server::ResolvesServerCert;

use self::serving::Serving;
pub use self::{keeper::CertReconciler, options::Options};
use crate::cluster::{Cluster, Needs, Readiness, rule, rule_for};

pub struct Certificates {
    serving: Arc<Serving>,
    /// `None` with `--cert-dir`, where another tool manages the certificate.
    keeper: Option<CertReconciler>,
}

impl Certificates {
    pub fn start(cluster: &Cluster, options: Options) -> Arc<Self> {
        let serving = Arc::new(Serving::new(cluster));
        let keeper = match options.cert_dir.clone() {
            Some(folder) => {
                let follow = serving.clone().follow_folder(folder);
                cluster.health.spawn("watch of --cert-dir", follow);
                None
            }
            None => {
                let names = options.names(&cluster.namespace);
                let follow = serving.clone().follow_secret(cluster.clone(), names);
                cluster.health.spawn("watch of the certificate", follow);
                Some(CertReconciler::new(cluster, &options))
            }
        };
        let this = Arc::new(Self { serving, keeper });
        let probe = this.clone();
        cluster
            .health
            .report("certificates", move || probe.readiness());
        this
    }

    pub fn resolver(&self) -> Arc<dyn ResolvesServerCert> {
        self.serving.clone()
    }

    /// Renews, rotates and injects until dropped.
    pub async fn lead(self: Arc<Self>) {
        match &self.keeper {
            Some(keeper) => keeper.run(|| self.serving.expires()).await,
            None => std::future::pending().await,
        }
    }

    /// Resolves once the API server can call this replica's webhooks, as far as we can tell.
    pub async fn injected(&self) {
        if let Some(keeper) = &self.keeper {
            keeper.injected().await;
            self.serving.loaded().await;
        }
    }

    fn readiness(&self) -> Readiness {
        let problem = self.keeper.as_ref().and_then(CertReconciler::problem);
        match (self.serving.readiness(), problem) {
            (Readiness::NotReady(why), Some(cause)) => {
                Readiness::NotReady(format!("{why}: {cause}"))
            }
            (_, Some(problem)) => Readiness::Waiting(problem),
            (own, None) => own,
        }
    }
}

pub fn needs() -> Needs {
    // Objects ask for the bundle by a label, which RBAC cannot select by.
    let inject = ["list", "watch", "patch"];
    let webhooks = [
        "mutatingwebhookconfigurations",
        "validatingwebhookconfigurations",
    ];
    Needs {
        cluster_rules: vec![
            rule("admissionregistration.k8s.io", &webhooks, &inject),
            rule(
                "apiextensions.k8s.io",
                &["customresourcedefinitions"],
                &inject,
            ),
        ],
        own_rules: vec![
            rule("", &["secrets"], &["create"]),
            rule_for(
                secret::NAME,
                "",
                &["secrets"],
                &["get", "list", "watch", "update"],
            ),
        ],
        ..Needs::default()
    }
}
