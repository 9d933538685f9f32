//! The cluster as EKS holds it: its issuer, its Pod Identity associations and its nodes' roles.

use std::collections::BTreeSet;

use aws_sdk_eks::{
    Client,
    types::{Cluster, PodIdentityAssociation},
};

use super::{
    Caller, Progress, WantedCluster,
    failure::{Failure, failed, fetch_each},
};
use crate::model::{Association, AwsInventory, EksCluster, quoted};

const NOT_READ: &str =
    "EKS was not read, so paths through Pod Identity and the nodes' roles are missing";
const DESCRIBE_ASSOCIATION: &str = "eks:DescribePodIdentityAssociation";

pub async fn read(
    callers: &[Caller],
    wanted: &WantedCluster,
    progress: Progress<'_>,
) -> AwsInventory {
    let mut inventory = AwsInventory::default();
    let (caller, mut cluster, described) = match find(callers, wanted).await {
        Ok(found) => found,
        Err(sentence) => {
            inventory.unseen.push(sentence);
            return inventory;
        }
    };
    let (eks, name) = (caller.eks(), cluster.name.as_str());
    let ((associations, association_failures), (mut node_roles, node_failures)) = futures::join!(
        read_associations(&eks, name, progress),
        read_node_roles(&eks, name, progress),
    );
    let shown = quoted(name);
    match described {
        Ok(described) => {
            let oidc = described.identity.and_then(|identity| identity.oidc);
            cluster.oidc_issuer = oidc.and_then(|oidc| oidc.issuer);
            node_roles.extend(described.compute_config.and_then(|it| it.node_role_arn));
        }
        Err(failure) => inventory.unseen.push(failure.sentence(&format!(
            "The OIDC issuer and Auto Mode's node role of cluster {shown} were not read from EKS, so paths through IRSA and the nodes may be wrong"
        ))),
    }
    for (failures, parts) in [
        (association_failures, "Pod Identity associations"),
        (node_failures, "node groups"),
    ] {
        let loss = format!(
            "The {parts} of cluster {shown} were not all read, so paths to their roles are missing"
        );
        let sentences = failures.iter().map(|failure| failure.sentence(&loss));
        inventory.unseen.extend(sentences);
    }
    AwsInventory {
        cluster: Some(cluster),
        associations,
        node_roles: node_roles.into_iter().collect(),
        ..inventory
    }
}

/// The credentials whose account has the cluster, or is the only one that may. The error is a
/// sentence for what was not seen.
async fn find<'a>(
    callers: &'a [Caller],
    wanted: &WantedCluster,
) -> Result<(&'a Caller, EksCluster, Result<Cluster, Failure>), String> {
    let name = wanted.name.as_ref();
    let name = name.ok_or_else(|| {
        format!("{NOT_READ}: the cluster's name is not known; give it with --eks-cluster.")
    })?;
    let (mut refused, mut searched) = (Vec::new(), Vec::new());
    let mut why = "the cluster's region is not known; give it with --region".to_owned();
    if let Some(account) = &wanted.account
        && callers.iter().all(|caller| caller.account != *account)
    {
        let account = quoted(account);
        why = format!("the cluster is in account {account}; add that with --aws-profile");
    }
    for caller in callers {
        let (partition, account) = (&caller.partition, &caller.account);
        let may_have_it = wanted.account.as_ref().is_none_or(|it| it == account);
        let Some(region) = caller.region.as_ref().filter(|_| may_have_it) else {
            continue;
        };
        let cluster = EksCluster {
            name: name.clone(),
            arn: format!("arn:{partition}:eks:{region}:{account}:cluster/{name}"),
            oidc_issuer: None,
        };
        let answer = caller.eks().describe_cluster().name(name).send().await;
        let answer = answer.map(|answer| answer.cluster);
        match answer.map_err(failed("eks:DescribeCluster")) {
            Ok(Some(described)) if wanted.may_be_served_at(described.endpoint()) => {
                return Ok((caller, cluster, Ok(described)));
            }
            Err(failure) if !failure.is_not_found() => {
                refused.push((caller, cluster, failure));
            }
            _ => searched.push(format!("account {account} in {region}")),
        }
    }
    if !searched.is_empty() {
        why = format!(
            "this cluster, {}, is not in {}; check --eks-cluster, --region and the credentials",
            quoted(name),
            searched.join(" or ")
        );
    }
    match refused.pop() {
        None => Err(format!("{NOT_READ}: {why}.")),
        Some((caller, cluster, failure)) if refused.is_empty() => Ok((caller, cluster, Err(failure))),
        Some((_, _, failure)) => Err(failure.sentence(&format!(
            "{NOT_READ}: the cluster's account is not known. Give it with --account, or let it be found"
        ))),
    }
}

pub async fn read_associations(
    eks: &Client,
    cluster: &str,
    progress: Progress<'_>,
) -> (Vec<Association>, Vec<Failure>) {
    let list = eks.list_pod_identity_associations().cluster_name(cluster);
    let (mut summaries, mut ids) = (list.into_paginator().items().send(), Vec::new());
    let mut unlisted = None;
    while let Some(summary) = summaries.next().await {
        match summary {
            Ok(summary) => ids.push(summary.association_id),
            Err(error) => unlisted = Some(failed("eks:ListPodIdentityAssociations")(error)),
        }
    }
    let describe = async |id| {
        let call = eks
            .describe_pod_identity_association()
            .cluster_name(cluster);
        let answer = call.set_association_id(id).send().await;
        let described = answer.map_err(failed(DESCRIBE_ASSOCIATION))?.association;
        let flaw = || Failure::unreadable(DESCRIBE_ASSOCIATION, "an association lacks a field");
        described.and_then(association).ok_or_else(flaw)
    };
    let (associations, mut failures) = fetch_each(ids, describe, progress).await;
    failures.extend(unlisted);
    (associations, failures)
}

fn association(described: PodIdentityAssociation) -> Option<Association> {
    let association = Association {
        cluster_name: described.cluster_name?,
        namespace: described.namespace?,
        service_account: described.service_account?,
        role_arn: described.role_arn?,
        association_arn: described.association_arn,
        target_role_arn: described.target_role_arn,
        external_id: described.external_id,
        disable_session_tags: described.disable_session_tags.unwrap_or_default(),
        policy: described.policy,
    };
    Some(association.without_blanks())
}

async fn read_node_roles(
    eks: &Client,
    cluster: &str,
    progress: Progress<'_>,
) -> (BTreeSet<String>, Vec<Failure>) {
    let list = eks.list_nodegroups().cluster_name(cluster);
    let (mut listed, mut names) = (list.into_paginator().items().send(), Vec::new());
    let mut unlisted = None;
    while let Some(name) = listed.next().await {
        match name {
            Ok(name) => names.push(name),
            Err(error) => unlisted = Some(failed("eks:ListNodegroups")(error)),
        }
    }
    let describe = async |name: String| {
        let call = eks.describe_nodegroup().cluster_name(cluster);
        let answer = call.nodegroup_name(name).send().await;
        let described = answer.map_err(failed("eks:DescribeNodegroup"))?.nodegroup;
        Ok(described.and_then(|nodegroup| nodegroup.node_role))
    };
    let (roles, mut failures) = fetch_each(names, describe, progress).await;
    failures.extend(unlisted);
    (roles.into_iter().flatten().collect(), failures)
}
