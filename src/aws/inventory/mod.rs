//! Reads accounts into an `AwsInventory`, with the user's own credentials. Nothing here writes.
//!
//! A call that fails costs only its part, which is then named among what was not seen.

mod caller;
mod eks;
mod failure;
mod kubeconfig;
mod own;
mod roles;
mod saved;
mod scps;

use anyhow::bail;
use futures::future::join_all;
use serde_json::{Value, json};

use self::caller::Caller;
pub use self::{kubeconfig::WantedCluster, own::read_own_account, saved::join};
use crate::model::AwsInventory;

/// Every call that is made here, but for `sts:GetCallerIdentity`, which needs no permission.
const ACTIONS: [&str; 12] = [
    "eks:DescribeCluster",
    "eks:DescribeNodegroup",
    "eks:DescribePodIdentityAssociation",
    "eks:ListNodegroups",
    "eks:ListPodIdentityAssociations",
    "iam:GetAccountAuthorizationDetails",
    "iam:GetPolicy",
    "iam:GetPolicyVersion",
    "organizations:DescribeOrganization",
    "organizations:DescribePolicy",
    "organizations:ListParents",
    "organizations:ListPoliciesForTarget",
];

/// Called with the number of objects that an answer brought.
type Progress<'a> = &'a dyn Fn(usize);

/// The IAM policy that `read` needs, in any account and partition.
pub fn read_only_policy() -> Value {
    let statement = json!({"Effect": "Allow", "Action": ACTIONS, "Resource": "*"});
    json!({"Version": "2012-10-17", "Statement": [statement]})
}

/// Reads the account of each profile. `None` stands for the user's own credentials.
pub async fn read(
    profiles: &[Option<&str>],
    cluster: &WantedCluster,
    progress: Progress<'_>,
) -> anyhow::Result<AwsInventory> {
    let (mut callers, mut problems) = (Vec::<Caller>::new(), Vec::new());
    for profile in profiles {
        match Caller::connect(*profile, cluster.region.as_deref()).await {
            Ok(caller) if callers.iter().any(|it| it.account == caller.account) => {}
            Ok(caller) => callers.push(caller),
            Err(problem) => problems.push(problem),
        }
    }
    if callers.is_empty() {
        bail!("{}", problems.join("; "));
    }
    let (accounts, eks, (organizations, unseen_scps)) = futures::join!(
        join_all(callers.iter().map(|caller| roles::read(caller, progress))),
        eks::read(&callers, cluster, progress),
        scps::read(&callers, progress),
    );

    let mut inventory = AwsInventory::default();
    inventory.unseen.extend(problems.iter().map(|problem| {
        format!("An account was not read, so paths through its roles are missing: {problem}.")
    }));
    for part in accounts.into_iter().chain([eks]) {
        inventory.extend(part);
    }
    for (caller, membership) in callers.iter().zip(organizations) {
        let account = inventory
            .accounts
            .entry(caller.account.clone())
            .or_default();
        account.organization_id = membership.organization_id;
        account.scps = membership.scps;
    }
    inventory.unseen.extend(unseen_scps);
    Ok(inventory)
}
