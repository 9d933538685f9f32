//! Portreeve's own access to AWS: its settings, its region, its credentials and its clients.
//!
//! ```text
//! variables, AwsConfig, OpenShift, Secret ──▶ Facts ──▶ Route ──STS──▶ Session
//!                       the IAM feature's Scope ──▶ CredentialsRequest ──OpenShift──▶ Secret
//! ```

mod command;
mod config;
mod controller;
mod environment;
pub mod iam;
mod inputs;
mod link;
mod openshift;
mod permissions;
mod request;
mod requester;
mod route;
mod secret;
mod session;

use std::{future::ready, num::NonZeroU32, sync::Arc};

use futures::{
    StreamExt,
    stream::{
        BoxStream, {self},
    },
};
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;

pub use self::{
    command::read_config,
    config::{AwsConfig, AwsConfigSpec, DeletionPolicy, judge_config, read_spec, tag_problem},
    inputs::{needs, request_needs},
    openshift::Mode,
    permissions::{Account, Scope},
    request::{Order, Request},
    session::{Session, redact},
};
use self::{inputs::Inputs, link::Link};
use crate::{
    cluster::{Cluster, Readiness, ticks},
    model::{GroupKind, OWN_GROUP},
};

pub const CONFIG_KIND: GroupKind = GroupKind::new(OWN_GROUP, "AwsConfig");

pub struct Options {
    /// IAM calls a second.
    pub iam_rate: NonZeroU32,
    /// Whether to keep a CredentialsRequest on OpenShift.
    pub manage_credentials: bool,
}

/// What guardrails' templates need. It outlives an outage of AWS.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Known {
    pub account: Option<String>,
    pub region: Option<String>,
}

pub struct Aws {
    cluster: Cluster,
    inputs: Inputs,
    link: watch::Sender<Link>,
    /// The earliest that the last write of the CredentialsRequest may be taken back.
    undo_from: Mutex<Timestamp>,
}

impl Aws {
    pub fn start(cluster: &Cluster, options: Options) -> Arc<Self> {
        let inputs = Inputs::watch(cluster, options.manage_credentials);
        let link = watch::Sender::new(Link::default());
        let help = "Whether STS accepted Portreeve's credentials when last asked";
        let keeper = link::Keeper {
            inputs: inputs.clone(),
            link: link.clone(),
            rate: iam::RateLimit::per_second(options.iam_rate),
            connected: cluster.metric("portreeve_aws_connected", help, Gauge::default()),
        };
        cluster.health.spawn("link to AWS", keeper.run());
        let shown = link.subscribe();
        cluster
            .health
            .report("aws", move || match &shown.borrow().problem {
                None => Readiness::Ready,
                Some(wait) => Readiness::Waiting(wait.message.clone()),
            });
        Arc::new(Self {
            cluster: cluster.clone(),
            inputs,
            link,
            undo_from: Mutex::new(Timestamp::MIN),
        })
    }

    /// The default when there is no `AwsConfig`; an error while it is unusable or not yet read.
    pub fn config(&self) -> Result<Arc<AwsConfigSpec>, String> {
        self.inputs.spec()
    }

    /// The clients, or what Portreeve waits for and the way out.
    pub fn session(&self) -> Result<Arc<Session>, String> {
        let link = self.link.borrow();
        let problem = || {
            link.problem
                .as_ref()
                .map(ToString::to_string)
                .unwrap_or_default()
        };
        link.session.clone().ok_or_else(problem)
    }

    pub fn known(&self) -> Known {
        self.link.borrow().known(&self.inputs)
    }

    /// Ticks at once, then when `config`, `session` or `known` changes, or AWS is back.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        let (inputs, link, mut last) = (self.inputs.clone(), self.link.subscribe(), None);
        let differs = move |_: &()| {
            let link = link.borrow().clone();
            let now = (inputs.spec(), link.known(&inputs), link);
            ready(last.replace(now) != last)
        };
        self.any_change().filter(differs).boxed()
    }

    /// Says what the permissions must cover. No CredentialsRequest is written before the first call.
    pub fn require(&self, scope: Scope) {
        self.inputs
            .scope
            .send_if_modified(|current| current.replace(scope) != *current);
    }

    fn any_change(&self) -> BoxStream<'static, ()> {
        stream::select(self.inputs.changes(), ticks(self.link.subscribe())).boxed()
    }
}
