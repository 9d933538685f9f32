//! Joins the AWS CLI's saved output with what was read of AWS, and names what it cannot hold.

use std::collections::BTreeSet;

use crate::model::{AwsInventory, EksCluster, arn::Arn, quoted};

/// `live` is newer than `saved`. `cluster` is the value of `--eks-cluster`.
pub fn join(
    mut saved: AwsInventory,
    live: Option<AwsInventory>,
    cluster: Option<&str>,
) -> AwsInventory {
    if live.is_none() && saved.associations.is_empty() && !saved.accounts.is_empty() {
        let none = "The files hold no Pod Identity association, so any paths through them are \
            missing. Save `aws eks describe-pod-identity-association` for each, or use --aws.";
        saved.unseen.push(none.into());
    }
    saved.extend(live.unwrap_or_default());
    if saved.cluster.is_none() {
        saved.cluster = cluster.map(|name| named_cluster(&saved, name));
    }
    if let Some(name) = cluster
        && !saved.associations.is_empty()
        && saved.associations.iter().all(|it| it.cluster_name != name)
    {
        saved.unseen.push(format!(
            "No Pod Identity association that was read belongs to cluster {}; check --eks-cluster.",
            quoted(name)
        ));
    }
    saved
}

/// Its associations give its account and region, unless they disagree.
fn named_cluster(saved: &AwsInventory, name: &str) -> EksCluster {
    let own = saved.associations.iter();
    let arns: BTreeSet<_> = (own.filter(|it| it.cluster_name == name))
        .filter_map(|it| Arn::parse(it.association_arn.as_ref()?))
        .map(|it| {
            let (partition, region, account) = (it.partition, it.region, it.account);
            format!("arn:{partition}:eks:{region}:{account}:cluster/{name}")
        })
        .collect();
    let only = arns.first().filter(|_| arns.len() == 1);
    EksCluster {
        name: name.to_owned(),
        arn: only.cloned().unwrap_or_default(),
        oidc_issuer: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Association, AwsAccount, AwsRole};

    fn account(id: &str, role: &str, has_every_role: bool) -> AwsInventory {
        let account = AwsAccount {
            has_every_role,
            ..AwsAccount::default()
        };
        AwsInventory {
            accounts: [(id.into(), account)].into(),
            roles: [(format!("arn:aws:iam::{id}:role/{role}"), AwsRole::default())].into(),
            ..AwsInventory::default()
        }
    }

    #[test]
    fn a_saved_role_is_dropped_only_if_its_whole_account_was_read_without_it() {
        for (live, roles) in [
            (account("1", "new", true), 1),
            (account("1", "new", false), 2),
            (account("2", "new", true), 2),
        ] {
            let joined = join(account("1", "old", true), Some(live), None);
            assert_eq!(joined.roles.len(), roles);
        }
    }

    #[test]
    fn saved_roles_alone_lack_associations() {
        let unseen = join(account("1", "old", true), None, None).unseen;
        assert!(unseen[0].contains("no Pod Identity association"));
        assert_eq!(join(AwsInventory::default(), None, None).unseen, [""; 0]);
    }

    #[test]
    fn the_flag_picks_one_of_the_saved_associations_clusters() {
        let association = |cluster: &str, region| Association {
            cluster_name: cluster.into(),
            association_arn: Some(format!(
                "arn:aws:eks:{region}:1:podidentityassociation/{cluster}/a-1"
            )),
            ..Association::default()
        };
        let saved = AwsInventory {
            associations: vec![association("test", "far"), association("prod", "near")],
            ..AwsInventory::default()
        };
        let joined = join(saved.clone(), None, Some("prod"));
        let cluster = joined.cluster.unwrap();
        assert_eq!(cluster.arn, "arn:aws:eks:near:1:cluster/prod");
        assert_eq!(joined.unseen, [""; 0]);
        assert!(join(saved, None, Some("prdo")).unseen[0].contains("check --eks-cluster"));
    }
}
