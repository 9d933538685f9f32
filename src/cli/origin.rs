//! Where `explain` and `who-can` get their inventory: a cluster or files, and AWS.

use std::{path::PathBuf, time::Duration};

use anyhow::anyhow;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{
    aws_args::AwsArgs,
    check::{MemoryArgs, all_were_read, warn_of_unusable},
};
use crate::{
    cluster,
    inventory::{Inventory, cluster::Reader, files},
    kinds::Purpose,
    model::ClusterIdentity,
};

#[derive(clap::Args)]
pub(super) struct Origin {
    /// Read this file or folder, or - for standard input, and no cluster; may be repeated
    #[arg(long = "file", short, value_name = "PATH")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    memory: MemoryArgs,
    #[command(flatten)]
    aws: AwsArgs,
}

/// On standard error, if that is a terminal.
pub(super) fn progress() -> anyhow::Result<ProgressBar> {
    let progress = ProgressBar::new_spinner()
        .with_style(ProgressStyle::with_template("{spinner} {human_pos} {msg}")?)
        .with_finish(ProgressFinish::AndClear)
        .with_message("objects read");
    progress.enable_steady_tick(Duration::from_millis(100));
    Ok(progress)
}

impl Origin {
    pub(super) fn inventory(
        &self,
        namespace: Option<&str>,
        portreeve_namespace: Option<&str>,
        identity: &ClusterIdentity,
        progress: &ProgressBar,
        read_cluster: impl AsyncFnOnce(&mut Reader) -> kube::Result<()>,
    ) -> anyhow::Result<Inventory<'static>> {
        let mut inventory = if self.files.is_empty() {
            super::block_on(async {
                let reading = async {
                    let (client, count) = (cluster::connect().await?, || progress.inc(1));
                    let namespace = namespace.map(str::to_owned);
                    let mut reader = Reader::new(client, namespace, &Purpose::Access, &count);
                    read_cluster(&mut reader).await.map(|()| reader.inventory)
                };
                let advice = "cannot read the cluster; set KUBECONFIG, or give files with --file";
                // kube's errors already spell out their causes.
                reading.await.map_err(|error| anyhow!("{advice}: {error}"))
            })?
        } else {
            self.read_files(namespace, portreeve_namespace, progress)?
        };
        let reads_files = !self.files.is_empty();
        inventory.aws = self
            .aws
            .read(inventory.aws, reads_files, identity, progress)?;
        Ok(inventory)
    }

    fn read_files(
        &self,
        namespace: Option<&str>,
        portreeve_namespace: Option<&str>,
        progress: &ProgressBar,
    ) -> anyhow::Result<Inventory<'static>> {
        let options = files::Options {
            namespace: Some(namespace.unwrap_or("default")),
            portreeve_namespace,
            kinds: &Purpose::Access,
            limit: &self.memory.limit(),
        };
        let loaded = files::load(&self.files, &options);
        all_were_read(&loaded.inputs.errors)?;
        progress.suspend(|| warn_of_unusable(&loaded));
        let mut inventory = loaded.into_inventory();
        let only_files = "No cluster was read. Roles, ServiceAccounts and exceptions that are not \
            in the files are missing.";
        inventory.unseen.push(only_files.into());
        Ok(inventory)
    }
}
