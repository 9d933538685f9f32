//! The roles that pods get through EKS Pod Identity. A pod needs both an association and the trust.

use std::{borrow::Cow, collections::BTreeSet};

use super::{
    account::Accounts,
    chain,
    graph::{Cause, Edge, Graph, How, Label},
    role::{Role, RoleId, Roles},
    session::{Session, Start},
};
use crate::{
    model::{self, FieldPath, Key, arn::Arn},
    policy::{
        Call, Context, KeyValue, Kind, POD_IDENTITY_TAGS, Policy, Principal, TAG_SESSION, Truth,
    },
    role::{Part, aws::read_policy, iamrole::parsed::POD_IDENTITY},
};

pub struct Association<'a> {
    pub stored: Cow<'a, model::Association>,
    /// The role that EKS assumes.
    first: RoleId,
    /// The role whose credentials the pod gets: the target, if there is one.
    pub held: RoleId,
    pub policy: Option<Part<Policy>>,
    cluster_arn: Option<String>,
    external_id: Option<String>,
    /// False if it may be another cluster's.
    is_surely_ours: bool,
    /// It was not read. An Iamrole asks for it, and for the trust that it needs.
    is_declared: bool,
}

/// The name that this cluster has in EKS.
pub fn cluster_name<'a>(roles: &'a Roles) -> Option<&'a str> {
    let described = roles.aws.cluster.as_ref().map(|it| it.name.as_str());
    described
        .or(roles.eks_cluster.as_deref())
        .or(roles.identity.cluster.as_deref())
}

/// Clusters in other accounts and regions may have the same name.
pub fn is_of_cluster(stored: &model::Association, roles: &Roles) -> bool {
    let arn = stored.association_arn.as_deref().and_then(Arn::parse);
    let account = roles.identity.account.as_deref();
    let known = [
        (Some(stored.cluster_name.as_str()), cluster_name(roles)),
        (arn.map(|it| it.region), roles.given_region.as_deref()),
        (
            arn.map(|it| it.account),
            account.filter(|_| !roles.is_account_guessed),
        ),
    ];
    let mut pairs = known.into_iter().filter_map(|(its, ours)| its.zip(ours));
    pairs.all(|(its, ours)| its == ours)
}

/// Leaves out those whose role is known not to exist.
pub fn of_cluster<'a>(roles: &mut Roles<'a>) -> Vec<Association<'a>> {
    let all = roles.aws.associations.iter();
    let ours: Vec<_> = all.filter(|it| is_of_cluster(it, roles)).collect();
    let clusters: BTreeSet<_> = ours.iter().map(|it| &it.cluster_name).collect();
    let read = |stored: &&'a model::Association| {
        let first = roles.named_by(&stored.role_arn)?;
        let arn = stored.association_arn.as_deref().and_then(Arn::parse);
        let cluster = &stored.cluster_name;
        let external_id = |arn: Arn| {
            let (namespace, name) = (&stored.namespace, &stored.service_account);
            format!(
                "{}/{}/{cluster}/{namespace}/{name}",
                arn.region, arn.account
            )
        };
        Some(Association {
            stored: Cow::Borrowed(*stored),
            is_declared: false,
            first,
            held: match &stored.target_role_arn {
                Some(target) => roles.named_by(target)?,
                None => first,
            },
            policy: (stored.policy.as_deref())
                .map(|text| read_policy("policy", Some(text), Kind::Identity)),
            cluster_arn: arn.map(|arn| {
                let (partition, region, account) = (arn.partition, arn.region, arn.account);
                format!("arn:{partition}:eks:{region}:{account}:cluster/{cluster}")
            }),
            external_id: stored.external_id.clone().or(arn.map(external_id)),
            is_surely_ours: clusters.len() == 1,
        })
    };
    let mut associations: Vec<_> = ours.iter().filter_map(read).collect();
    add_declared(roles, &mut associations);
    associations
}

/// A ServiceAccount has one association, so one that was read leaves no room for an Iamrole's.
fn add_declared(roles: &Roles, associations: &mut Vec<Association>) {
    let surely_ours = associations.iter().filter(|it| it.is_surely_ours);
    let read: BTreeSet<_> = surely_ours.map(Association::service_account).collect();
    for (id, role) in roles.iter() {
        let Some(iamrole) = &role.iamrole else {
            continue;
        };
        let names = role.pod_identity_accounts.iter();
        for name in names.filter(|name| !read.contains(&Key::new(&iamrole.namespace, *name))) {
            associations.push(Association {
                stored: Cow::Owned(model::Association {
                    cluster_name: cluster_name(roles).unwrap_or_default().to_owned(),
                    namespace: iamrole.namespace.clone(),
                    service_account: name.clone(),
                    role_arn: role.arn.to_string(),
                    ..model::Association::default()
                }),
                first: id,
                held: id,
                policy: None,
                cluster_arn: None,
                external_id: None,
                is_surely_ours: true,
                is_declared: true,
            });
        }
    }
}

pub fn add(roles: &Roles, accounts: &mut Accounts, graph: &mut Graph) {
    for (index, association) in roles.associations.iter().enumerate() {
        let session = |role| Session {
            start: if association.has_tags() || association.policy.is_some() {
                Start::Association(index)
            } else {
                Start::Plain
            },
            ..Session::of(role)
        };
        let truth = association.is_usable(session(association.first), roles);
        if truth == Truth::No {
            continue;
        }
        let key = association.service_account();
        let (account, user) = (accounts.add(key.clone(), graph), graph.add(Label::None));
        graph.link(Edge::from(account.pod), user);
        // AWS does not say whether its agent takes a token that was minted for no running pod.
        graph.link(Edge::from(account.token).conditional_if(true), user);
        let cause = if association.is_declared {
            Cause::Trust(association.held, FieldPath::annotation(POD_IDENTITY))
        } else {
            Cause::Association(index)
        };
        let edge = Edge::from(user)
            .by(How::PodIdentity)
            .because(cause)
            .conditional_if(truth != Truth::Yes);
        let held = graph.session(session(association.held));
        graph.link(edge, held);
        accounts.hold([&key], vec![association.held]);
    }
}

impl Association<'_> {
    pub fn service_account(&self) -> Key {
        Key::new(&self.stored.namespace, &self.stored.service_account)
    }

    pub fn has_tags(&self) -> bool {
        !self.stored.disable_session_tags
    }

    pub fn is_tag(key: &str) -> bool {
        POD_IDENTITY_TAGS.contains(&key)
    }

    pub fn tag(&self, key: &str) -> KeyValue<'_> {
        match key {
            _ if !self.has_tags() || !Self::is_tag(key) => KeyValue::Absent,
            "eks-cluster-arn" => known(&self.cluster_arn),
            "eks-cluster-name" if self.stored.cluster_name.is_empty() => KeyValue::Unknown,
            "eks-cluster-name" => KeyValue::Is(&self.stored.cluster_name),
            "kubernetes-namespace" => KeyValue::Is(&self.stored.namespace),
            "kubernetes-service-account" => KeyValue::Is(&self.stored.service_account),
            _ => KeyValue::Unknown,
        }
    }

    /// Whether EKS can get the credentials that the pod is to have.
    fn is_usable(&self, first: Session, roles: &Roles) -> Truth {
        if self.is_declared {
            return Truth::Yes;
        }
        let (Some(caller), Some(held)) = (roles.caller(first), roles.get(self.held)) else {
            return Truth::No;
        };
        let truth = (self.is_trusted_by(caller.role)).min(Truth::certain_if(self.is_surely_ours));
        if self.stored.target_role_arn.is_none() {
            return truth;
        }
        if caller.role.is_partly_unseen() || held.is_trust_unknown() {
            return truth.min(Truth::Maybe);
        }
        // EKS makes this call, so nothing in it is the pod's to choose.
        let keys = |key: &str| match key {
            "sts:externalid" => Some(known(&self.external_id)),
            "sts:rolesessionname" | "aws:tagkeys" => Some(KeyValue::Unknown),
            _ => Some(self.tag(key.strip_prefix("aws:requesttag/")?)),
        };
        let policy = caller.policy();
        let admissions = chain::admissions(caller, &policy, held, true, &keys);
        truth.min(Truth::any(admissions.iter().map(|it| it.truth)))
    }

    fn is_trusted_by(&self, role: &Role) -> Truth {
        let Some(trust) = role.trust() else {
            return Truth::from(role.is_trust_unknown()).min(Truth::Maybe);
        };
        let admits = |action| {
            let call = Call::new(action, &role.arn);
            let is_eks = |it: &Principal| it.is_pod_identity() || it.is_anyone();
            Truth::any(trust.admitting(is_eks, &call, self).iter().map(|it| it.1))
        };
        let tagging = self.has_tags().then_some(TAG_SESSION);
        Truth::all(["sts:AssumeRole"].into_iter().chain(tagging).map(admits))
    }
}

/// The call by which EKS assumes the first role.
impl Context for Association<'_> {
    fn value(&self, key: &str) -> KeyValue<'_> {
        if let Some(tag) = key.strip_prefix("aws:requesttag/") {
            return self.tag(tag);
        }
        match key {
            "aws:sourcearn" => known(&self.cluster_arn),
            "aws:sourceaccount" => Arn::parse(&self.stored.role_arn)
                .map_or(KeyValue::Unknown, |arn| KeyValue::Is(arn.account)),
            "aws:principalisawsservice" => KeyValue::Is("true"),
            "aws:principalarn" | "sts:externalid" => KeyValue::Absent,
            _ => KeyValue::Unknown,
        }
    }
}

fn known(value: &Option<String>) -> KeyValue<'_> {
    value.as_deref().map_or(KeyValue::Unknown, KeyValue::Is)
}
