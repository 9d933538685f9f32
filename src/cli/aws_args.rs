//! The flags that tell a command to read AWS.

use anyhow::{Context, ensure};
use clap::builder::NonEmptyStringValueParser;
use indicatif::ProgressBar;
use kube::config::Kubeconfig;

use crate::{
    aws::inventory::{self, WantedCluster},
    model::{AwsInventory, ClusterIdentity, quoted},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Reading AWS")]
pub(super) struct AwsArgs {
    /// Read the account of your own credentials; `portreeve credentials --read-only` prints the policy
    #[arg(long)]
    aws: bool,
    /// Read the account of this profile; may be repeated
    #[arg(long = "aws-profile", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    aws_profiles: Vec<String>,
    /// The cluster's name in EKS [default: the kubeconfig's, then --cluster-name]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    eks_cluster: Option<String>,
}

impl AwsArgs {
    /// Joins what the flags ask for with `saved`, the AWS CLI's output among the files.
    pub(super) fn read(
        &self,
        saved: AwsInventory,
        identity: &ClusterIdentity,
        progress: &ProgressBar,
    ) -> anyhow::Result<AwsInventory> {
        let given = self.eks_cluster.as_deref();
        let described = saved.cluster.as_ref().map(|cluster| cluster.name.as_str());
        if let Some((given, described)) = given.zip(described) {
            ensure!(
                given == described,
                "--eks-cluster is {}, but the files describe the cluster {}; leave one out",
                quoted(given),
                quoted(described)
            );
        }
        let named = self.aws_profiles.iter().map(|name| Some(name.as_str()));
        let profiles: Vec<_> = self.aws.then_some(None).into_iter().chain(named).collect();
        if profiles.is_empty() {
            return Ok(inventory::join(saved, None, given));
        }
        // The kubeconfig only gives defaults, and a command that reads files needs none.
        let kubeconfig = Kubeconfig::read().ok();
        let cluster = WantedCluster::new(given.or(described), kubeconfig.as_ref(), identity);
        let count = |objects| progress.inc(objects as u64);
        let live = super::block_on(inventory::read(&profiles, &cluster, &count));
        let live = live.context("cannot read AWS")?;
        Ok(inventory::join(saved, Some(live), given))
    }
}
