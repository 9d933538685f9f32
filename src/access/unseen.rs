//! All that an answer could not take into account, with what matters most first.

use std::{collections::BTreeSet, fmt::Display};

use super::{
    Access, Holder,
    graph::{Goal, Node},
    pod_identity,
    role::Role,
};
use crate::model::first_few;

const NAMED_IN_A_SENTENCE: usize = 5;

const NO_AWS: &str = "AWS was not read, so only what Iamroles declare is known: no other role, \
    managed policy, boundary or Pod Identity association. Add --aws.";
const NEVER_SEEN: [&str; 3] = [
    "Resource policies, such as a bucket's, can allow more or less than a role's own.",
    "EC2 is not read, so whether pods without host access reach their node's role is not known.",
    "Escalation is followed to roles only, not to IAM users or to code that has a role. EKS access \
     entries can give people more than RBAC shows.",
];

impl Access<'_> {
    pub(super) fn unseen(&self, holders: &[&Holder], more: Vec<String>) -> Vec<String> {
        let (aws, roles) = (self.roles.aws, &self.roles);
        let mut sentences = Vec::new();
        if aws.accounts.is_empty() && aws.unseen.is_empty() {
            sentences.push(NO_AWS.to_owned());
        }
        sentences.extend(aws.unseen.iter().chain(&self.inventory.unseen).cloned());
        sentences.extend(self.unseen.iter().cloned());

        let mut add = |sentence: &str, names: BTreeSet<String>| {
            sentences
                .extend((!names.is_empty()).then(|| format!("{sentence}: {}.", some_of(names))));
        };
        let roles_where = |describe: &dyn Fn(&Role) -> Option<String>| {
            roles
                .iter()
                .filter_map(|(_, role)| describe(role))
                .collect()
        };
        add(
            "These roles are named and were not read, so their policies are unknown",
            roles_where(&|it| it.model.is_none().then(|| it.reference().to_string())),
        );
        add(
            "These policies were not read or do not parse",
            roles_where(&|it| {
                let path = it.model.as_ref()?.unknown_parts().next()?;
                Some(format!("{path} of role {}", it.short_name))
            }),
        );
        add(
            "These Iamroles may differ from their roles in AWS",
            roles_where(&|it| {
                Some(format!(
                    "{} ({})",
                    it.iamrole.as_ref()?,
                    it.caveat.as_ref()?
                ))
            }),
        );
        let workloads_where = |is_one: &dyn Fn(&Holder) -> bool| {
            let found = holders
                .iter()
                .filter(|it| is_one(it))
                .map(|it| it.subject());
            found
                .map(|it| format!("{}/{}", it.namespace, it.name))
                .collect()
        };
        add(
            "These workloads have static AWS keys, whose permissions are unknown",
            workloads_where(&|it| it.workload.privileges.has_static_keys),
        );
        add(
            "These workloads use a Pod Identity association that was not read",
            workloads_where(&|it| self.lacks_association(it)),
        );
        add(
            "These workloads can take over their node, and so use the roles of every pod that shares it",
            workloads_where(&|it| {
                it.workload
                    .privileges
                    .host_access
                    .iter()
                    .any(|it| it.takes_over_node)
            }),
        );
        let others = aws
            .associations
            .iter()
            .filter(|it| !pod_identity::is_of_cluster(it, roles));
        add(
            "The Pod Identity associations of other clusters were left out",
            others.map(|it| it.cluster_name.clone()).collect(),
        );
        sentences.extend(self.guessed_account());
        sentences.extend(more);
        sentences.extend(NEVER_SEEN.map(str::to_owned));
        sentences
    }

    /// What a workload is known to have that leads to no role that was read.
    pub(super) fn unseen_credentials(&self, holder: &Holder) -> Vec<&'static str> {
        let kinds = [
            (
                holder.workload.privileges.has_static_keys,
                "static AWS keys",
            ),
            (self.lacks_association(holder), "a Pod Identity role"),
        ];
        kinds.iter().filter(|it| it.0).map(|it| it.1).collect()
    }

    /// The annotation says what a ServiceAccount is meant to get, and only trust decides.
    pub(super) fn unheeded_annotation(&self, holder: &Holder) -> Option<String> {
        let arn = self
            .accounts
            .get(&holder.account())?
            .annotated_arn
            .as_ref()?;
        let Some(role) = self.roles.find(arn) else {
            return Some(format!("asks for {arn}, which does not exist"));
        };
        let mut lists = self.role_lists_of(holder).iter();
        let is_held = lists.any(|it| {
            self.accounts
                .role_lists
                .get(*it)
                .is_some_and(|it| it.binary_search(&role).is_ok())
        });
        (!is_held).then(|| format!("asks for {arn}, which does not trust it"))
    }

    fn lacks_association(&self, holder: &Holder) -> bool {
        holder.workload.uses_pod_identity && !self.roles.associated.contains(&holder.account())
    }

    /// The nodes of the workloads that have or can get credentials whose policy was not wholly seen.
    pub(super) fn with_unseen_credentials(&self, holders: &[&Holder]) -> BTreeSet<Node> {
        let sessions = self.graph.sessions.iter();
        let unseen =
            sessions.filter(|(it, _)| self.roles.get(it.role).is_some_and(Role::is_partly_unseen));
        let goals = unseen.map(|(_, node)| Goal {
            node: *node,
            conditional: false,
        });
        let paths = self.graph.paths_to(&goals.collect::<Vec<_>>());
        let has_some = |holder: &Holder| {
            paths.from(holder.node).is_some() || !self.unseen_credentials(holder).is_empty()
        };
        let having = holders.iter().filter(|holder| has_some(holder));
        having.map(|holder| holder.node).collect()
    }

    /// It matters only to Iamroles that have not been synced.
    fn guessed_account(&self) -> Option<String> {
        let account = self.roles.identity.account.as_ref()?;
        let mut roles = self.roles.iter();
        (self.roles.is_account_guessed && roles.any(|(_, role)| !role.is_arn_recorded)).then(|| {
            format!("The cluster's account was taken to be {account}. Give --account if it is not.")
        })
    }
}

/// Such as `a, b and 7 more`.
pub fn some_of(names: impl IntoIterator<Item = impl Display>) -> String {
    first_few(names, NAMED_IN_A_SENTENCE)
}
