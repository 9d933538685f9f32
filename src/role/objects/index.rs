//! Follows an object's references to the objects that they name.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use super::{ACK_EKS, ACK_IAM, Effect, Located, RoleObject, Spec, Target, is_cluster_scoped};
use crate::{
    model::{AwsInventory, FieldPath, Finding, Rule, arn::Arn, quoted},
    policy::Kind,
    role::{
        DeclaredRole, ManagedPolicy, Part,
        aws::{managed_text, parse_at},
        declared::iam_name,
    },
};

type ByText = HashMap<String, Vec<Arc<RoleObject>>>;

/// A selector that matches more is refused, as IAM would not attach them all.
const MOST_SELECTED: usize = 50;
/// The Policy objects that one object brings in are parsed only up to this much text.
const MOST_REFERRED_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Index {
    all: Vec<Arc<RoleObject>>,
    by_name: ByText,
    /// Roles and policies, by their names in IAM in lower case.
    pub(super) by_iam_name: ByText,
    by_tenant: ByText,
    /// By the same names, the objects that refer to each role or policy.
    referrers: OnceLock<ByText>,
    /// It was not read from files, so the provider's own write of a value will be judged.
    is_live: bool,
}

impl Index {
    pub fn new(objects: impl IntoIterator<Item = Arc<RoleObject>>, is_live: bool) -> Self {
        let mut index = Self {
            all: objects.into_iter().collect(),
            is_live,
            ..Self::default()
        };
        for object in &index.all {
            let add = |map: &mut ByText, key| map.entry(key).or_default().push(object.clone());
            add(&mut index.by_name, object.key.name.clone());
            if let Some(name) = object.iam_name() {
                add(&mut index.by_iam_name, name.to_lowercase());
            }
            if let Some(tenant) = &object.tenant {
                add(&mut index.by_tenant, tenant.clone());
            }
        }
        index
    }

    pub fn all(&self) -> &[Arc<RoleObject>] {
        &self.all
    }

    pub fn of_tenant(&self, namespace: &str) -> &[Arc<RoleObject>] {
        self.by_tenant.get(namespace).map_or(&[], Vec::as_slice)
    }

    /// All that the object declares and brings in. `policy_prefix` is such as
    /// `arn:aws:iam::111122223333:policy`.
    pub fn declared(&self, object: &RoleObject, policy_prefix: &str) -> DeclaredRole {
        let mut role = object.own_parts();
        let Ok(spec) = &object.spec else {
            return role;
        };
        let mut room = MOST_REFERRED_BYTES;
        for target in &spec.managed {
            let policies =
                self.policies(object, target, policy_prefix, &mut room, &mut role.problems);
            role.managed.extend(policies);
        }
        if let Some(target) = &spec.boundary {
            role.boundary = self
                .policies(object, target, policy_prefix, &mut 0, &mut role.problems)
                .pop();
        }
        let mut lacks_a_role = false;
        for target in &spec.roles {
            for name in self.role_names(object, target, &mut role.problems) {
                role.add_name(&target.0, &name);
                lacks_a_role |= self
                    .named(object, &name, Effect::Role)
                    .all(|it| !it.grants());
            }
        }
        // A role's own object answers for its boundary and its Denies, if it has one.
        let demands_at = match object.effect {
            Effect::Role => Some(FieldPath::of("spec")),
            Effect::Attachment if lacks_a_role => spec.roles.first().map(|it| it.0.clone()),
            _ => None,
        };
        (role.needs_boundary, role.needs_denies) = (demands_at.clone(), demands_at);
        role.problems.extend(self.shared_inline_name(object, spec));
        if let Some(tenant) = &object.tenant {
            let others = spec.namespaces.iter().filter(|(_, name)| name != tenant);
            role.problems.extend(others.map(|(at, name)| {
                let why = format!(
                    "is {}, so the association would give a role to another namespace's pods; write {}",
                    quoted(name),
                    quoted(tenant)
                );
                Finding::refusal(Rule::IamTrust, at.clone(), why)
            }));
        } else {
            role.names.clear();
            // The platform may vouch for a Policy of its own.
            if object.effect == Effect::Policy {
                role.managed
                    .extend(role.apart.drain(..).map(|text| ManagedPolicy {
                        arn: Some(spec.policy_arn(policy_prefix)),
                        text,
                        stands_apart: true,
                    }));
            }
        }
        role
    }

    /// Whether it names an object that admission should wait for.
    pub fn lacks_what_is_named_by(
        &self,
        object: &RoleObject,
        is_a_teams: impl Fn(&str) -> bool,
    ) -> bool {
        let Ok(spec) = &object.spec else {
            return false;
        };
        let policies = spec.managed.iter().map(|it| (it, Effect::Policy));
        let mut all = policies.chain(spec.roles.iter().map(|it| (it, Effect::Role)));
        all.any(|((_, target), effect)| match target {
            Target::Named(arn) => {
                let name = iam_name(arn);
                effect == Effect::Policy
                    && is_a_teams(arn)
                    && self.named(object, name, effect).next().is_none()
            }
            _ => self.referred(object, target, effect) == Err(Unresolved::Missing),
        })
    }

    pub(super) fn referrers(&self) -> &ByText {
        self.referrers.get_or_init(|| {
            let mut referrers = ByText::new();
            for (object, spec) in self
                .all
                .iter()
                .filter_map(|it| Some((it, it.spec.as_ref().ok()?)))
            {
                let policies = spec.managed.iter().map(|it| (it, Effect::Policy));
                for ((_, target), effect) in
                    policies.chain(spec.roles.iter().map(|it| (it, Effect::Role)))
                {
                    for name in self.names(object, target, effect).unwrap_or_default() {
                        referrers
                            .entry(name.to_lowercase())
                            .or_default()
                            .push(object.clone());
                    }
                }
            }
            referrers
        })
    }

    fn names(
        &self,
        from: &RoleObject,
        target: &Target,
        effect: Effect,
    ) -> Result<Vec<String>, Unresolved> {
        if let Target::Named(name) = target {
            return Ok(vec![iam_name(name).to_owned()]);
        }
        let specs = self
            .referred(from, target, effect)?
            .into_iter()
            .flat_map(|it| &it.spec);
        Ok(specs
            .flat_map(|it| &it.names)
            .map(|(_, name)| name.clone())
            .collect())
    }

    pub(super) fn role_names(
        &self,
        from: &RoleObject,
        (at, target): &Located<Target>,
        problems: &mut Vec<Finding>,
    ) -> Vec<String> {
        let names = self.names(from, target, Effect::Role);
        names
            .inspect_err(|why| problems.push(why.finding(at, "Role")))
            .unwrap_or_default()
    }

    /// The objects of this name in IAM whose content `from` may rely on.
    fn named<'a>(
        &'a self,
        from: &RoleObject,
        name: &str,
        effect: Effect,
    ) -> impl Iterator<Item = &'a RoleObject> {
        let all = self
            .by_iam_name
            .get(&name.to_lowercase())
            .into_iter()
            .flatten();
        let tenant = from.tenant.clone();
        let all = all
            .filter(move |it| it.effect == effect && (it.tenant == tenant || it.tenant.is_none()));
        all.map(Arc::as_ref)
    }

    fn referred(
        &self,
        from: &RoleObject,
        target: &Target,
        effect: Effect,
    ) -> Result<Vec<&RoleObject>, Unresolved> {
        let is_ack = [ACK_IAM, ACK_EKS].contains(&from.group);
        let (namespace, near) = match target {
            Target::Named(_) => return Ok(Vec::new()),
            Target::Object(namespace, name) => {
                (namespace, self.by_name.get(name).map(Vec::as_slice))
            }
            Target::Selector(namespace, _) => (namespace, (!self.is_live).then_some(&self.all[..])),
        };
        if !is_cluster_scoped(from.group)
            && namespace
                .as_ref()
                .is_some_and(|it| *it != from.key.namespace)
        {
            return Err(Unresolved::Elsewhere);
        }
        let is_it = |it: &&RoleObject| {
            let is_selected = match target {
                Target::Selector(_, labels) => {
                    labels
                        .iter()
                        .all(|(key, value)| it.labels.get(key) == Some(value))
                        && (it.tenant == from.tenant || it.tenant.is_none())
                }
                _ => true,
            };
            it.effect == effect
                && it.key.namespace == from.key.namespace
                && it.group.split_once('.').map(|it| it.1)
                    == from.group.split_once('.').map(|it| it.1)
                && is_selected
        };
        let found = near.into_iter().flatten().map(Arc::as_ref).filter(is_it);
        let found: Vec<_> = found.take(MOST_SELECTED + 1).collect();
        if found
            .iter()
            .any(|it| it.tenant.is_some() && it.tenant != from.tenant && from.tenant.is_some())
        {
            Err(Unresolved::Elsewhere)
        } else if found.len() > MOST_SELECTED || found.iter().any(|it| it.spec.is_err()) {
            Err(Unresolved::Unreadable)
        } else if found.is_empty() && (is_ack || !self.is_live) {
            Err(Unresolved::Missing)
        } else {
            Ok(found)
        }
    }

    fn policies(
        &self,
        from: &RoleObject,
        (at, target): &Located<Target>,
        policy_prefix: &str,
        room: &mut usize,
        problems: &mut Vec<Finding>,
    ) -> Vec<ManagedPolicy> {
        let (given, objects) = match target {
            Target::Named(arn) => {
                let is_customers = Arn::parse(arn).is_some_and(|it| it.account != "aws");
                let named = self.named(from, iam_name(arn), Effect::Policy);
                (
                    Some(arn),
                    named.filter(|_| is_customers).take(MOST_SELECTED).collect(),
                )
            }
            _ => {
                let referred = self.referred(from, target, Effect::Policy);
                let referred = referred.inspect_err(|why| problems.push(why.finding(at, "Policy")));
                (None, referred.unwrap_or_default())
            }
        };
        let policy = |arn: String, text| ManagedPolicy {
            arn: Some(arn),
            text,
            stands_apart: true,
        };
        let mut policies = Vec::new();
        for spec in objects.iter().flat_map(|it| &it.spec) {
            let arn = given
                .cloned()
                .unwrap_or_else(|| spec.policy_arn(policy_prefix));
            let is_awss = Arn::parse(&arn).is_none_or(|it| it.account == "aws");
            if spec.text_is_elsewhere || is_awss {
                policies.push(policy(
                    arn.clone(),
                    managed_text(&AwsInventory::default(), &arn, at.clone()),
                ));
                continue;
            }
            for (_, text) in &spec.apart {
                *room = room.saturating_sub(text.len());
                let part = match room {
                    0 => Part::unknown(at.clone()),
                    _ => parse_at(at.clone(), Some(text), Kind::Identity),
                };
                policies.push(policy(arn.clone(), part));
            }
        }
        if let Some(arn) = given.filter(|_| policies.is_empty()) {
            policies.push(policy(
                arn.clone(),
                managed_text(&AwsInventory::default(), arn, at.clone()),
            ));
        }
        policies
    }
}

impl RoleObject {
    /// A role's or a policy's.
    pub fn iam_name(&self) -> Option<&str> {
        let (_, name) = self.spec.as_ref().ok()?.names.first()?;
        matches!(self.effect, Effect::Role | Effect::Policy).then_some(name)
    }
}

impl Spec {
    fn policy_arn(&self, prefix: &str) -> String {
        let name = self.names.first().map_or("", |(_, name)| name);
        let path = self.path.as_deref().unwrap_or("/");
        (self.arn.clone()).unwrap_or_else(|| format!("{prefix}{path}{name}"))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Unresolved {
    Missing,
    Elsewhere,
    Unreadable,
}

impl Unresolved {
    fn finding(self, at: &FieldPath, kind: &str) -> Finding {
        let why = match self {
            Self::Missing => format!(
                "names no {kind} that Portreeve knows of; create that first, or give it to check too"
            ),
            Self::Elsewhere => format!(
                "names a {kind} of another namespace, which could change it at any time; declare it in this one"
            ),
            Self::Unreadable => {
                format!("names a {kind} that cannot be read, or too many; repair that first")
            }
        };
        Finding::refusal(Rule::IamReference, at.clone(), why)
    }
}
