//! The permissions with which Pod Identity associations are kept.
//!
//! No condition key names an association's namespace. What confines one is its role's trust policy.

use super::{Account, Permission, Scope};
use crate::{
    model::owner_tags::{IAM_MANAGER, MANAGED_BY},
    policy::POD_IDENTITY_SERVICE,
};

pub fn permissions(role_globs: &[&str], scope: &Scope, account: Account) -> Vec<Permission> {
    let Some(name) = scope
        .eks_cluster
        .as_ref()
        .filter(|_| !role_globs.is_empty())
    else {
        return Vec::new();
    };
    let (region, id) = (
        scope.eks_region.as_deref().unwrap_or("*"),
        account.id.unwrap_or("*"),
    );
    let arn = |resource| format!("arn:{}:eks:{region}:{id}:{resource}", account.partition);
    let cluster = arn(format!("cluster/{name}"));
    let associations = arn(format!("podidentityassociation/{name}/*"));
    let eks = |actions: &[&str], resource: &str| Permission::allow_in("eks", actions, resource);
    let tagged = |kind: &str, entry: Permission| {
        entry.when(
            "StringEquals",
            &format!("aws:{kind}/{MANAGED_BY}"),
            IAM_MANAGER,
        )
    };
    let changing = [
        "DeletePodIdentityAssociation",
        "UpdatePodIdentityAssociation",
    ];
    let passing = role_globs.iter().map(|glob| {
        let entry = Permission::allow(&["PassRole"], &account.arn("role", glob));
        entry.when("StringEquals", "iam:PassedToService", POD_IDENTITY_SERVICE)
    });
    [
        eks(&["ListPodIdentityAssociations"], &cluster),
        // Only its tags say whose an association is, so others' are read too.
        eks(&["DescribePodIdentityAssociation"], &associations),
        tagged(
            "RequestTag",
            eks(&["CreatePodIdentityAssociation"], &cluster),
        ),
        // Creating one with tags needs this too.
        tagged("RequestTag", eks(&["TagResource"], &associations)),
        tagged("ResourceTag", eks(&changing, &associations)),
    ]
    .into_iter()
    .chain(passing)
    .collect()
}
