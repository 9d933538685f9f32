//! The features that `--features` turned on.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{runtime::Handle, task::JoinSet};

use super::Options;
use crate::{
    audit::Audit,
    aws::{
        Aws, {self},
    },
    certs::Certificates,
    cluster::{Cluster, Feature, lease::Term},
    exceptions::Exceptions,
    iam_sync::Iam,
    kinds::LiveJudges,
};

/// Writes go through the webhooks, so controllers let the CA bundle land first. A target that
/// cannot be injected must not stop them for good.
const WAIT_FOR_THE_BUNDLE: Duration = Duration::from_secs(10);

pub struct Features {
    pub certificates: Arc<Certificates>,
    iam: Option<Arc<Iam>>,
    exceptions: Option<Arc<Exceptions>>,
    audit: Option<Arc<Audit>>,
    aws: Option<Arc<Aws>>,
}

impl Features {
    pub fn start(cluster: &Cluster, options: Options) -> Self {
        let on = |feature| options.features.contains(&feature);
        let aws = (on(Feature::Iam) || on(Feature::Credentials)).then(|| {
            let manage_credentials = on(Feature::Credentials);
            Aws::start(
                cluster,
                aws::Options {
                    iam_rate: options.iam_rate,
                    manage_credentials,
                },
            )
        });
        if let Some(aws) = aws.as_ref().filter(|_| !on(Feature::Iam)) {
            aws.require(aws::Scope::default());
        }
        let aws_for_iam = aws.clone().filter(|_| on(Feature::Iam));
        Self {
            certificates: Certificates::start(cluster, options.certs),
            iam: aws_for_iam.map(|aws| Iam::start(cluster, aws, options.iam)),
            exceptions: on(Feature::Exceptions).then(|| Exceptions::start(cluster)),
            audit: on(Feature::Audit).then(|| Audit::start(cluster)),
            aws,
        }
    }

    pub fn judges(&self) -> LiveJudges {
        LiveJudges {
            iam: self.iam.clone(),
            exceptions: self.exceptions.clone(),
        }
    }

    /// Runs every controller, and returns only if one of them does. The features' own get a task
    /// each on `threads`, where no amount of work delays admission, the Lease or a certificate.
    pub async fn lead(self: Arc<Self>, term: Term, threads: Handle) {
        let writers = async {
            if tokio::time::timeout(WAIT_FOR_THE_BUNDLE, self.certificates.injected())
                .await
                .is_err()
            {
                tracing::warn!("starting the controllers though the CA bundle is not in place");
            }
            let controllers = [
                Some(std::future::pending().boxed()),
                self.aws.clone().map(|aws| aws.lead().boxed()),
                self.iam.clone().map(|iam| iam.lead().boxed()),
                self.exceptions
                    .clone()
                    .map(|exceptions| exceptions.lead().boxed()),
                self.audit.clone().map(|audit| audit.lead().boxed()),
            ];
            let mut tasks = JoinSet::new();
            for controller in controllers.into_iter().flatten() {
                tasks.spawn_on(term.confine(controller), &threads);
            }
            tasks.join_next().await;
        };
        tokio::select! {
            () = self.certificates.clone().lead() => {}
            () = writers => {}
        }
    }
}
