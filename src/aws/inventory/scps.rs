//! The service control policies that bind each account.

use std::collections::BTreeMap;

use aws_sdk_organizations::{
    Client,
    types::{Organization, OrganizationFeatureSet, ParentType, PolicyType},
};
use futures::future::join_all;

use super::{
    Caller, Progress,
    failure::{Failure, failed},
};

const LIST_PARENTS: &str = "organizations:ListParents";
/// The root, five organizational units and the account.
const MOST_LEVELS: usize = 7;

/// One level's policies, by name.
type Level = BTreeMap<String, String>;

/// These are the fields of `AwsAccount`.
pub struct Membership {
    pub organization_id: Option<String>,
    pub scps: Option<Vec<Level>>,
}

struct Reader<'a> {
    account: &'a str,
    client: Client,
    /// `None` outside any organization.
    organization: Result<Option<Organization>, Failure>,
}

/// A membership for each caller in turn, and what could not be read.
pub async fn read(callers: &[Caller], progress: Progress<'_>) -> (Vec<Membership>, Vec<String>) {
    let readers = join_all(callers.iter().map(Reader::new)).await;
    let (mut memberships, mut unseen) = (Vec::new(), Vec::new());
    for member in &readers {
        let membership = membership(member, &readers, progress).await;
        memberships.push(membership.unwrap_or_else(|failure| {
            let (id, organization) = (member.account, member.organization.as_ref().ok());
            let only_there = match organization {
                Some(_) => ", which only the management account or a delegated administrator can read,",
                None => "",
            };
            unseen.push(failure.sentence(&format!(
                "The service control policies of account {id}{only_there} were not read, so its roles may do less than is shown"
            )));
            Membership {
                organization_id: organization.and_then(|it| it.as_ref()?.id.clone()),
                scps: None,
            }
        }));
    }
    (memberships, unseen)
}

/// Asks each reader that may be in the member's organization, its management account first.
async fn membership(
    member: &Reader<'_>,
    readers: &[Reader<'_>],
    progress: Progress<'_>,
) -> Result<Membership, Failure> {
    let (own, mut failure) = match &member.organization {
        Ok(None) => {
            return Ok(Membership {
                organization_id: None,
                scps: Some(Vec::new()),
            });
        }
        Ok(Some(organization)) => (Some(organization), None),
        Err(failure) => (None, Some(failure.clone())),
    };
    let mut candidates: Vec<_> = (readers.iter())
        .filter_map(|reader| Some((reader, reader.organization.as_ref().ok()?.as_ref()?)))
        .filter(|(_, organization)| own.is_none_or(|own| own.id == organization.id))
        .collect();
    candidates.sort_by_key(|(reader, it)| it.master_account_id() != Some(reader.account));
    for (reader, organization) in candidates {
        let is_unbound = organization.master_account_id() == Some(member.account)
            || own.and_then(Organization::feature_set)
                == Some(&OrganizationFeatureSet::ConsolidatedBilling);
        let levels = if is_unbound {
            Ok(Vec::new())
        } else {
            reader.levels(member.account, progress).await
        };
        match levels {
            Ok(levels) => {
                return Ok(Membership {
                    organization_id: organization.id.clone(),
                    scps: Some(levels),
                });
            }
            Err(cause) => drop(failure.get_or_insert(cause)),
        }
    }
    Err(failure.unwrap_or_else(|| Failure::unreadable(LIST_PARENTS, "no credentials could ask")))
}

impl<'a> Reader<'a> {
    async fn new(caller: &'a Caller) -> Self {
        const ACTION: &str = "organizations:DescribeOrganization";
        let client = caller.organizations();
        let answer = client.describe_organization().send().await;
        let organization = match answer.map(|it| it.organization).map_err(failed(ACTION)) {
            Err(failure) if failure.code() == "AWSOrganizationsNotInUseException" => Ok(None),
            Ok(None) => Err(Failure::unreadable(ACTION, "it holds no organization")),
            other => other,
        };
        Self {
            account: &caller.account,
            client,
            organization,
        }
    }

    /// From the root to the account.
    async fn levels(&self, account: &str, progress: Progress<'_>) -> Result<Vec<Level>, Failure> {
        let (mut documents, mut levels) = (BTreeMap::new(), Vec::new());
        for target in self.ancestry(account).await?.into_iter().rev() {
            let list = self.client.list_policies_for_target().target_id(target);
            let pages = list
                .filter(PolicyType::ServiceControlPolicy)
                .into_paginator();
            let pages = pages.send().try_collect().await;
            let pages = pages.map_err(failed("organizations:ListPoliciesForTarget"))?;
            let mut level = Level::new();
            for summary in pages.iter().flat_map(|page| page.policies()) {
                let id = summary.id().unwrap_or_default();
                let document = match documents.get(id) {
                    Some(document) => String::clone(document),
                    None => self.document(id).await?,
                };
                progress(1);
                documents.insert(id.to_owned(), document.clone());
                level.insert(summary.name().unwrap_or(id).to_owned(), document);
            }
            // While the policy type is enabled, AWS keeps at least one at every level.
            if !level.is_empty() {
                levels.push(level);
            }
        }
        Ok(levels)
    }

    /// The IDs from the account to the root.
    async fn ancestry(&self, account: &str) -> Result<Vec<String>, Failure> {
        let mut ids = vec![account.to_owned()];
        while ids.len() < MOST_LEVELS {
            let list = self.client.list_parents().set_child_id(ids.last().cloned());
            let pages = list.into_paginator().send().try_collect().await;
            let pages = pages.map_err(failed(LIST_PARENTS))?;
            let Some(parent) = pages.iter().flat_map(|page| page.parents()).next() else {
                break;
            };
            ids.push(parent.id().unwrap_or_default().to_owned());
            if parent.r#type() == Some(&ParentType::Root) {
                return Ok(ids);
            }
        }
        Err(Failure::unreadable(LIST_PARENTS, "they lead to no root"))
    }

    async fn document(&self, id: &str) -> Result<String, Failure> {
        const ACTION: &str = "organizations:DescribePolicy";
        let answer = self.client.describe_policy().policy_id(id).send().await;
        let content = answer
            .map_err(failed(ACTION))?
            .policy
            .and_then(|it| it.content);
        content.ok_or_else(|| Failure::unreadable(ACTION, "it holds no document"))
    }
}
