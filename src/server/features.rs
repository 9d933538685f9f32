//! The features that `--features` turned on.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{runtime::Handle, task::JoinSet};

use super::Options;
use crate::{
    audit::Audit,
    aws::{self, Aws},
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
        let is_on = |feature| options.features.contains(&feature);
        let aws = (is_on(Feature::Iam) || is_on(Feature::Credentials)).then(|| {
            let manage_credentials = is_on(Feature::Credentials);
            Aws::start(
                cluster,
                aws::Options {
                    iam_rate: options.iam_rate,
                    manage_credentials,
                },
            )
        });
        if let Some(aws) = aws.as_ref().filter(|_| !is_on(Feature::Iam)) {
            aws.require(aws::Scope::default());
        }
        let aws_for_iam = aws.clone().filter(|_| is_on(Feature::Iam));
        Self {
            certificates: Certificates::start(cluster, options.certs),
            iam: aws_for_iam.map(|aws| Iam::start(cluster, aws, options.iam)),
            exceptions: is_on(Feature::Exceptions).then(|| Exceptions::start(cluster)),
            audit: is_on(Feature::Audit).then(|| Audit::start(cluster)),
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
    /// each on `runtime`, where no amount of work delays admission, the Lease or a certificate.
    pub async fn lead(self: Arc<Self>, term: Term, runtime: Handle) {
        let writers = async {
            if tokio::time::timeout(WAIT_FOR_THE_BUNDLE, self.certificates.injected())
                .await
                .is_err()
            {
                tracing::warn!("starting the controllers though the CA bundle is not in place");
            }
            let controllers = [
                // With no feature on, an empty set of tasks would end at once.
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
                tasks.spawn_on(term.while_leader(controller), &runtime);
            }
            tasks.join_next().await;
        };
        tokio::select! {
            () = self.certificates.clone().lead() => {}
            () = writers => {}
        }
    }
}
