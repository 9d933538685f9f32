//! Which EKS cluster is meant, from the flags and the kubeconfig's current context.

use kube::config::Kubeconfig;

use crate::model::{ClusterIdentity, arn::Arn};

/// Each part may be unknown.
#[derive(Debug, Default, PartialEq)]
pub struct WantedCluster {
    pub name: Option<String>,
    pub(super) region: Option<String>,
    pub(super) account: Option<String>,
    /// The API server's URL, if it is one of EKS's own.
    endpoint: Option<String>,
}

impl WantedCluster {
    /// `name` is the value of `--eks-cluster`.
    pub fn new(
        name: Option<&str>,
        kubeconfig: Option<&Kubeconfig>,
        identity: &ClusterIdentity,
    ) -> Self {
        let current = kubeconfig.and_then(Self::current).filter(|current| {
            let names = name.zip(current.name.as_deref());
            names.is_none_or(|(given, current)| given == current)
        });
        let current = current.unwrap_or_default();
        Self {
            name: (name.map(str::to_owned).or(current.name)).or(identity.cluster.clone()),
            region: identity.region.clone().or(current.region),
            account: identity.account.clone().or(current.account),
            endpoint: current.endpoint,
        }
    }

    /// Other accounts and regions may have a cluster of the same name.
    pub(super) fn may_be_served_at(&self, endpoint: Option<&str>) -> bool {
        let both = self.endpoint.as_deref().zip(endpoint);
        both.is_none_or(|(own, other)| own.eq_ignore_ascii_case(other.trim_end_matches('/')))
    }

    fn current(kubeconfig: &Kubeconfig) -> Option<Self> {
        let name = kubeconfig.current_context.as_ref()?;
        let context = kubeconfig.contexts.iter().find(|it| it.name == *name)?;
        let context = context.context.as_ref()?;
        let mut users = kubeconfig.auth_infos.iter();
        let user = users.find(|user| Some(&user.name) == context.user.as_ref());
        let arguments = user.and_then(|it| it.auth_info.as_ref()?.exec.as_ref()?.args.as_deref());
        let flag = |name| flag_value(arguments.unwrap_or_default(), name);

        let eksctl = context.cluster.strip_suffix(".eksctl.io");
        let (name, region, account) = if let Some(arn) = Arn::parse(&context.cluster)
            && let Some(name) = arn.resource.strip_prefix("cluster/")
        {
            (Some(name), Some(arn.region), Some(arn.account))
        } else if let Some((name, region)) = eksctl.and_then(|it| it.rsplit_once('.')) {
            (Some(name), Some(region), None)
        } else {
            let name = flag("--cluster-name");
            (name, name.and(flag("--region")), None)
        };
        let mut clusters = kubeconfig.clusters.iter();
        let cluster = clusters.find(|cluster| cluster.name == context.cluster);
        let server = cluster.and_then(|it| it.cluster.as_ref()?.server.as_deref());
        let server = server.map(|url| url.trim_end_matches('/'));
        Some(Self {
            name: name.map(str::to_owned),
            region: region.map(str::to_owned),
            account: account.map(str::to_owned),
            endpoint: (server.filter(|url| url.ends_with(".eks.amazonaws.com"))).map(str::to_owned),
        })
    }
}

fn flag_value<'a>(arguments: &'a [String], flag: &str) -> Option<&'a str> {
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        match argument.split_once('=') {
            Some((name, value)) if name == flag => return Some(value),
            None if argument == flag => return arguments.next().map(String::as_str),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ARN: &str = "arn:aws:eks:eu-west-1:111122223333:cluster/prod";

    fn wanted(name: Option<&str>, cluster: &str, arguments: &str) -> WantedCluster {
        let arguments: Vec<_> = arguments.split(' ').collect();
        let kubeconfig = json!({
            "current-context": "now",
            "contexts": [
                {"name": "other", "context": {"cluster": "other.us-east-2.eksctl.io"}},
                {"name": "now", "context": {"cluster": cluster, "user": "me"}},
            ],
            "clusters": [{"name": cluster, "cluster": {"server": "https://AB.gr7.eks.amazonaws.com"}}],
            "users": [{"name": "me", "user": {"exec": {"command": "aws", "args": arguments}}}],
        });
        let identity = ClusterIdentity {
            cluster: Some("fallback".into()),
            ..ClusterIdentity::default()
        };
        let kubeconfig = serde_json::from_value(kubeconfig).unwrap();
        WantedCluster::new(name, Some(&kubeconfig), &identity)
    }

    #[test]
    fn the_current_context_names_the_cluster_in_any_of_its_ways() {
        for (cluster, arguments) in [
            (ARN, ""),
            ("prod.eu-west-1.eksctl.io", ""),
            ("a", "--region eu-west-1 eks get-token --cluster-name prod"),
            ("a", "eks get-token --cluster-name=prod --region=eu-west-1"),
        ] {
            let wanted = wanted(None, cluster, arguments);
            assert_eq!(wanted.name.as_deref(), Some("prod"));
            assert_eq!(wanted.region.as_deref(), Some("eu-west-1"));
            assert_eq!(wanted.account.is_some(), cluster == ARN);
        }
        assert_eq!(wanted(None, "kind", "").name.as_deref(), Some("fallback"));
    }

    #[test]
    fn the_context_says_nothing_of_another_cluster() {
        assert_eq!(wanted(Some("prod"), ARN, ""), wanted(None, ARN, ""));
        let only_a_name = WantedCluster {
            name: Some("test".into()),
            ..WantedCluster::default()
        };
        assert_eq!(wanted(Some("test"), ARN, ""), only_a_name);
    }

    #[test]
    fn a_cluster_of_the_same_name_at_another_endpoint_is_not_the_one() {
        let wanted = wanted(None, "prod.eu-west-1.eksctl.io", "");
        assert!(wanted.may_be_served_at(Some("https://ab.gr7.eks.amazonaws.com/")));
        assert!(!wanted.may_be_served_at(Some("https://CD.gr7.eks.amazonaws.com")));
    }
}
