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
    /// `reads_files` says that the Kubernetes objects are not from the kubeconfig's cluster.
    pub(super) fn read(
        &self,
        saved: AwsInventory,
        reads_files: bool,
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
        if reads_files
            && let Some(name) = only_in_kubeconfig(&cluster, given.or(described), identity)
        {
            progress.suspend(|| anstream::eprintln!(
                "portreeve: warning: the files are taken to be for {}, the kubeconfig's current \
                 cluster; name theirs with --eks-cluster",
                quoted(name)
            ));
        }
        let count = |objects| progress.inc(objects as u64);
        let live = super::block_on(inventory::read(&profiles, &cluster, &count));
        let live = live.context("cannot read AWS")?;
        Ok(inventory::join(saved, Some(live), given))
    }
}

/// The cluster's name, if no flag or file gave it.
fn only_in_kubeconfig<'a>(
    cluster: &'a WantedCluster,
    named: Option<&str>,
    identity: &ClusterIdentity,
) -> Option<&'a str> {
    let is_given = named.is_some() || cluster.name == identity.cluster;
    cluster.name.as_deref().filter(|_| !is_given)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_cluster_that_the_user_did_not_name_is_warned_of() {
        let context = json!({"name": "now", "context": {"cluster": "prod.eu-west-1.eksctl.io"}});
        let kubeconfig = json!({"current-context": "now", "contexts": [context]});
        let kubeconfig: Kubeconfig = serde_json::from_value(kubeconfig).unwrap();
        for (kubeconfig, eks_cluster, cluster_name, expected) in [
            (Some(&kubeconfig), None, None, Some("prod")),
            (Some(&kubeconfig), None, Some("test"), Some("prod")),
            (Some(&kubeconfig), None, Some("prod"), None),
            (Some(&kubeconfig), Some("prod"), None, None),
            (None, None, Some("test"), None),
        ] {
            let identity = ClusterIdentity {
                cluster: cluster_name.map(str::to_owned),
                ..ClusterIdentity::default()
            };
            let cluster = WantedCluster::new(eks_cluster, kubeconfig, &identity);
            assert_eq!(
                only_in_kubeconfig(&cluster, eks_cluster, &identity),
                expected
            );
        }
    }
}
