//! Portreeve's own access to AWS: its settings, its region, its credentials and its clients.
//!
//! ```text
//! variables, AwsConfig, OpenShift, Secret ──▶ ConnectionInputs ──▶ ConnectionConfig ──▶ Session
//!                  the IAM feature's Scope ──▶ CredentialsRequest ──OpenShift──▶ Secret
//! ```

mod command;
mod config;
mod connection;
mod connector;
mod controller;
mod environment;
pub mod iam;
pub mod inventory;
mod openshift;
mod permissions;
mod request;
mod requester;
mod secret;
mod session;
mod watches;

use std::{future::ready, num::NonZeroU32, sync::Arc};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;

pub use self::{
    command::read_config,
    config::{
        AwsConfig, AwsConfigSpec, ConfigError, DeletionPolicy, is_eks_cluster_name, judge_config,
        read_spec, tag_problem,
    },
    connection::NotReady,
    openshift::Mode,
    permissions::{Account, Scope},
    request::{Request, RequestParams},
    session::{Session, redact},
    watches::{needs, request_needs},
};
use self::{connector::ConnectionState, watches::Watches};
use crate::{
    cluster::{Cluster, Readiness, ticks},
    model::{ClusterIdentity, GroupKind, OWN_GROUP},
};

pub const CONFIG_KIND: GroupKind = GroupKind::new(OWN_GROUP, "AwsConfig");

pub struct Options {
    /// IAM calls a second.
    pub iam_rate: NonZeroU32,
    /// Whether to keep a CredentialsRequest on OpenShift.
    pub manage_credentials: bool,
}

pub struct Aws {
    cluster: Cluster,
    watches: Watches,
    connection: watch::Sender<ConnectionState>,
    /// The earliest that the last write of the CredentialsRequest may be rolled back.
    rollback_not_before: Mutex<Timestamp>,
}

impl Aws {
    pub fn start(cluster: &Cluster, options: Options) -> Arc<Self> {
        let watches = Watches::watch(cluster, options.manage_credentials);
        let connection = watch::Sender::new(ConnectionState::default());
        let help = "Whether STS accepted Portreeve's credentials when last asked";
        let connector = connector::Connector {
            watches: watches.clone(),
            connection: connection.clone(),
            rate: iam::RateLimit::per_second(options.iam_rate),
            connected: cluster.metric("portreeve_aws_connected", help, Gauge::default()),
        };
        cluster.health.spawn("link to AWS", connector.run());
        let state = connection.subscribe();
        cluster
            .health
            .report("aws", move || match &state.borrow().problem {
                None => Readiness::Ready,
                Some(problem) => Readiness::Waiting(problem.message.clone()),
            });
        Arc::new(Self {
            cluster: cluster.clone(),
            watches,
            connection,
            rollback_not_before: Mutex::new(Timestamp::MIN),
        })
    }

    /// The default when there is no `AwsConfig`; an error while it is unusable or not yet read.
    pub fn config(&self) -> Result<Arc<AwsConfigSpec>, ConfigError> {
        self.watches.spec()
    }

    /// The clients, or why there are none and what to do about it.
    pub fn session(&self) -> Result<Arc<Session>, NotReady> {
        self.connection.borrow().session()
    }

    /// The account and the region, which stay known while AWS is down. The rest is left unset.
    pub fn cluster_identity(&self) -> ClusterIdentity {
        self.connection.borrow().cluster_identity(&self.watches)
    }

    /// Ticks at once, then when `config`, `session` or `cluster_identity` changes, or AWS is back.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        let (watches, connection, mut last) =
            (self.watches.clone(), self.connection.subscribe(), None);
        let differs = move |_: &()| {
            let connection = connection.borrow().clone();
            let current = Some((
                watches.spec(),
                connection.cluster_identity(&watches),
                connection,
            ));
            let changed = current != last;
            last = current;
            ready(changed)
        };
        self.any_change().filter(differs).boxed()
    }

    /// Says what the permissions must cover. No CredentialsRequest is written before the first call.
    pub fn require(&self, scope: Scope) {
        let scope = Some(scope);
        self.watches.scope.send_if_modified(|current| {
            let changed = *current != scope;
            *current = scope;
            changed
        });
    }

    fn any_change(&self) -> BoxStream<'static, ()> {
        stream::select(self.watches.changes(), ticks(self.connection.subscribe())).boxed()
    }
}
