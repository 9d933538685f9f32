//! The roles of an AWS account.

use std::collections::HashMap;

use super::{Candidate, Judge, Neighbours, Outcome};
use crate::{
    model::{
        AwsInventory, AwsRole, FieldPath,
        arn::Arn,
        owner_tags::{self, IAM_MANAGER, LEGACY_NAMESPACE, MANAGED_BY},
    },
    role::{
        DeclaredRole, ManagedPolicy,
        aws::AwsRoleReader,
        declared::{claims_ownership, iam_name},
        pods::PodNamespaces,
    },
};

pub const KIND: &str = "AwsRole";
const UNREAD_TRUST: &str = "its trust policy could not be read";

/// By a role's ARN, the namespaces of the cluster's associations with it.
pub fn associated(aws: &AwsInventory) -> HashMap<&str, Vec<&str>> {
    let mut namespaces = HashMap::<_, Vec<_>>::new();
    for association in &aws.associations {
        if (aws.cluster.as_ref()).is_none_or(|it| it.name == association.cluster_name) {
            for arn in [&association.role_arn]
                .into_iter()
                .chain(&association.target_role_arn)
            {
                namespaces
                    .entry(arn.as_str())
                    .or_default()
                    .push(association.namespace.as_str());
            }
        }
    }
    namespaces
}

impl Judge<'_> {
    /// By ARN. Each role is read twice, so that only one at a time is in memory as policies.
    pub(super) fn judge_account<'a>(
        &self,
        aws: &'a AwsInventory,
        neighbours: &mut Neighbours,
    ) -> Vec<(&'a str, Outcome)> {
        let (reader, associated) = (AwsRoleReader::new(aws), associated(aws));
        let read = |arn: &str, role| {
            let namespaces = associated.get(arn).map_or(&[][..], Vec::as_slice);
            self.aws_candidate(arn, role, &reader, namespaces)
        };
        for (arn, role) in &aws.roles {
            self.note(&read(arn, role), neighbours);
        }
        let judge = |(arn, role): (&'a String, &'a AwsRole)| {
            let candidate = read(arn, role);
            if candidate.role.role.known_trust().is_none() && candidate.namespaces.is_empty() {
                return (arn.as_str(), Err(UNREAD_TRUST));
            }
            (arn.as_str(), self.outcome(&candidate, neighbours))
        };
        aws.roles.iter().map(judge).collect()
    }

    fn aws_candidate(
        &self,
        arn: &str,
        in_aws: &AwsRole,
        reader: &AwsRoleReader,
        associated: &[&str],
    ) -> Candidate {
        let (mut role, tags) = (reader.declared(in_aws), &in_aws.tags);
        let issuer = self.identity.oidc_issuer.as_deref();
        let mut namespaces = match role.role.known_trust() {
            Some(trust) => PodNamespaces::of(trust, issuer),
            None => PodNamespaces::of_text(in_aws.trust.as_deref().unwrap_or_default(), issuer),
        };
        associated.iter().for_each(|it| namespaces.add(it));

        let is_own = tags.get(MANAGED_BY).is_some_and(|it| it == IAM_MANAGER)
            && tags.contains_key(LEGACY_NAMESPACE);
        let platforms = &self.rules.settings.config.tags;
        let chosen = tags.iter().filter(|(key, value)| {
            !(platforms.get(*key) == Some(value) || is_own && owner_tags::is_reserved(key))
        });
        let is_owners = |key: &str| claims_ownership(key, tags.get(key).map(String::as_str));
        role.set_tags(
            FieldPath::of("Tags"),
            chosen.map(|(key, _)| key.as_str()),
            is_owners,
        );
        let mut names = vec![in_aws.name.clone()];
        if is_own {
            self.leave_out_platforms_parts(&mut role);
            names.extend(tags.get(owner_tags::OWNER_NAME).cloned());
        }
        Candidate {
            kind: KIND,
            names,
            role,
            namespaces,
            account: Arn::parse(arn).map(|it| it.account.to_owned()),
            is_sensitive: false,
        }
    }

    /// An Iamrole's role has the managed policies that the platform chose. Anyone can set the tags
    /// that mark one, so they excuse nothing else.
    fn leave_out_platforms_parts(&self, role: &mut DeclaredRole) {
        let listed = self.rules.settings.managed_policies();
        let is_listed = |policy: &ManagedPolicy| {
            let mut listed = listed.iter();
            listed.any(|it| {
                policy.arn.as_ref() == Some(it)
                    || !it.starts_with("arn:") && policy.customers_name() == Some(iam_name(it))
            })
        };
        role.managed.retain(|it| !is_listed(it));
    }
}
