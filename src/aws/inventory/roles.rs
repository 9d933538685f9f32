//! An account's roles, and the managed policies that they refer to.

use std::collections::BTreeSet;

use aws_sdk_iam::{
    Client,
    types::{EntityType, ManagedPolicyDetail, RoleDetail},
};

use super::{
    Caller, Progress,
    failure::{Failure, failed, fetch_each},
};
use crate::model::{AwsAccount, AwsInventory, AwsRole, arn::Arn, policy_text};

const DETAILS: &str = "iam:GetAccountAuthorizationDetails";
/// A page holds every version of its policies, and is in memory whole.
const ITEMS_PER_PAGE: i32 = 200;

pub async fn read(caller: &Caller, progress: Progress<'_>) -> AwsInventory {
    let (iam, id) = (caller.iam(), &caller.account);
    let mut inventory = AwsInventory::default();
    let outcome = read_pages(&iam, &mut inventory, progress).await;
    let account = AwsAccount {
        has_every_role: outcome.is_ok(),
        ..AwsAccount::default()
    };
    inventory.accounts.insert(id.clone(), account);
    if let Err(failure) = outcome {
        let loss = match inventory.roles.len() {
            0 => format!("No role of account {id} was read, so paths through them are missing"),
            read => format!(
                "Reading the roles of account {id} stopped after {read}, so paths through any others are missing"
            ),
        };
        inventory.unseen.push(failure.sentence(&loss));
    }

    let roles = inventory.roles.values();
    let used = roles.flat_map(|role| role.attached_policies.iter().chain(&role.boundary));
    let used: BTreeSet<_> = used.collect();
    inventory.policies.retain(|arn, _| used.contains(arn));
    let missing = used
        .iter()
        .filter(|it| !inventory.policies.contains_key(**it));
    let missing: Vec<_> = missing.map(|arn| (*arn).clone()).collect();
    let fetch = async |arn| read_policy(&iam, arn).await;
    let (policies, failures) = fetch_each(missing, fetch, progress).await;
    inventory.policies.extend(policies);
    let loss = format!(
        "Some managed policies of the roles in account {id} were not read, so those roles may do more than is shown"
    );
    let sentences = failures.iter().map(|failure| failure.sentence(&loss));
    inventory.unseen.extend(sentences);
    inventory
}

/// What came before a failure stays in the inventory.
async fn read_pages(
    iam: &Client,
    inventory: &mut AwsInventory,
    progress: Progress<'_>,
) -> Result<(), Failure> {
    let mut pages = iam
        .get_account_authorization_details()
        .filter(EntityType::Role)
        .filter(EntityType::LocalManagedPolicy)
        .filter(EntityType::AwsManagedPolicy)
        .into_paginator()
        .page_size(ITEMS_PER_PAGE)
        .send();
    let (mut is_truncated, mut flaw) = (false, None);
    while let Some(page) = pages.try_next().await.map_err(failed(DETAILS))? {
        progress(page.role_detail_list().len() + page.policies().len());
        is_truncated = page.is_truncated;
        for detail in page.role_detail_list.into_iter().flatten() {
            match role(detail) {
                Some((arn, role)) => drop(inventory.roles.insert(arn, role)),
                None => flaw = Some("a role has no ARN yet"),
            }
        }
        let policies = page.policies.into_iter().flatten();
        inventory
            .policies
            .extend(policies.filter_map(default_version));
    }
    // The paginator ends without an error at a marker that is missing or repeated.
    let flaw = flaw.or(is_truncated.then_some("a truncated page led to no other"));
    flaw.map_or(Ok(()), |flaw| Err(Failure::unreadable(DETAILS, flaw)))
}

fn role(detail: RoleDetail) -> Option<(String, AwsRole)> {
    let arn = (detail.arn).filter(|arn| Arn::parse(arn).is_some_and(|arn| arn.is_role()))?;
    let inline = detail.role_policy_list.into_iter().flatten().map(|policy| {
        let name = policy.policy_name.unwrap_or_default();
        (name, document(policy.policy_document))
    });
    let attached = detail.attached_managed_policies.into_iter().flatten();
    let attached: BTreeSet<_> = attached.filter_map(|policy| policy.policy_arn).collect();
    let tags = detail.tags.into_iter().flatten();
    let role = AwsRole {
        name: detail.role_name.unwrap_or_default(),
        trust: (detail.assume_role_policy_document).map(|text| document(Some(text))),
        inline_policies: inline.collect(),
        attached_policies: attached.into_iter().collect(),
        boundary: (detail.permissions_boundary).and_then(|it| it.permissions_boundary_arn),
        tags: tags.map(|tag| (tag.key, tag.value)).collect(),
    };
    Some((arn, role))
}

fn default_version(policy: ManagedPolicyDetail) -> Option<(String, String)> {
    let mut versions = policy.policy_version_list?.into_iter();
    let version = versions.find(|version| version.is_default_version)?;
    Some((policy.arn?, document(version.document)))
}

async fn read_policy(iam: &Client, arn: String) -> Result<(String, String), Failure> {
    let answer = iam.get_policy().policy_arn(&arn).send().await;
    let policy = answer.map_err(failed("iam:GetPolicy"))?.policy;
    let call = iam.get_policy_version().policy_arn(&arn);
    let call = call.set_version_id(policy.and_then(|policy| policy.default_version_id));
    let answer = call.send().await.map_err(failed("iam:GetPolicyVersion"))?;
    Ok((
        arn,
        document(answer.policy_version.and_then(|it| it.document)),
    ))
}

/// One that cannot be decoded is kept as it came, to be reported where policies are parsed.
fn document(sent: Option<String>) -> String {
    let sent = sent.unwrap_or_default();
    policy_text(&sent).unwrap_or(sent)
}
