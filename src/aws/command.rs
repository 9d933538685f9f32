//! Settings and a session for a command, which reads the cluster once instead of watching it.

use std::{num::NonZeroU32, sync::Arc};

use anyhow::anyhow;
use kube::Client;

use super::{
    config::AwsConfigSpec,
    connection::ConnectionInputs,
    environment::Environment,
    iam::RateLimit,
    openshift::Platform,
    session::Session,
    watches::{StoredConfig, config_source, discovered_infrastructure, parse_or_empty},
};

/// The `AwsConfig` in Portreeve's namespace, or the default if it or its CRD is absent.
pub async fn read_config(client: &Client, namespace: &str) -> anyhow::Result<Arc<AwsConfigSpec>> {
    let mut spec = Ok(Arc::default());
    let source = config_source(namespace);
    let listed = source
        .list(client, |raw| spec = StoredConfig::read(&raw).spec)
        .await;
    listed.map_err(|error| anyhow!("cannot read AwsConfig in {namespace}: {error}"))?;
    Ok(spec?)
}

impl Session {
    /// A session with the caller's own credentials, in the region that the server would choose.
    pub async fn for_command(
        client: &Client,
        config: Arc<AwsConfigSpec>,
        fallback_region: Option<String>,
        iam_rate: NonZeroU32,
    ) -> anyhow::Result<Self> {
        let mut platform = None;
        let source = discovered_infrastructure();
        let listed = source
            .list(client, |raw| {
                platform = Some(Platform::read(&parse_or_empty(&raw)))
            })
            .await;
        listed.map_err(|error| anyhow!("cannot read OpenShift's Infrastructure: {error}"))?;
        let inputs = ConnectionInputs {
            platform,
            fallback_region,
            ..ConnectionInputs::for_command(Environment::load().await, config)
        };
        Ok(Self::open(inputs.resolve()?, RateLimit::per_second(iam_rate)).await?)
    }
}
