//! Which role each policy, attachment and association of a plan belongs to.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use super::plan::{Plan, Resource, has_mark, listed};
use crate::{
    model::{AwsInventory, AwsRole, arn::Arn, items, text_at},
    role::declared::iam_name,
};

/// The field that lists all the managed policies that a role may have.
pub const EXCLUSIVE_LIST: &str = "policy_arns";

#[derive(Clone, Copy)]
pub enum Owner<'a> {
    Role(Resource<'a>),
    /// A role that is not in the plan: the first resource that bears on it, its name, and what AWS has.
    Elsewhere(Resource<'a>, &'a str, Option<&'a AwsRole>),
    /// The role in this field is not known.
    Unknown(Resource<'a>, &'static str),
}

/// What names a role, before or after the plan.
#[derive(Default)]
pub struct Links<'a> {
    pub inline: Vec<Resource<'a>>,
    /// Each with the field that holds its policies.
    pub attached: Vec<(Resource<'a>, &'static str)>,
    /// Each with the field that holds its namespace, and that if it is known.
    pub associations: Vec<(Resource<'a>, &'static str, Option<&'a str>)>,
    /// The names and ARNs of the policies that a resource put on the role before the plan.
    replaced: Vec<&'a str>,
    only_inline: Option<Vec<&'a str>>,
    pub has_unknown_inline_list: bool,
    pub exclusive_lists: usize,
}

impl Links<'_> {
    /// Whether an inline policy that the role has now stays as it is, with no resource for it.
    pub fn keeps_inline(&self, name: &str) -> bool {
        !self.replaced.contains(&name)
            && self.writers_of(name) == 0
            && self.only_inline.iter().all(|it| it.contains(&name))
    }

    /// Whether nothing removes or overwrites the inline policy that a resource writes.
    pub fn is_sure_to_stay(&self, name: Option<&str>) -> bool {
        let is_listed = |list: &Vec<&str>| name.is_some_and(|it| list.contains(&it));
        !self.has_unknown_inline_list
            && self.only_inline.iter().all(is_listed)
            && name.is_none_or(|it| self.writers_of(it) == 1)
    }

    fn writers_of(&self, name: &str) -> usize {
        let names = self.inline.iter().filter_map(|it| it.text("name"));
        names.filter(|it| it.eq_ignore_ascii_case(name)).count()
    }

    pub fn count_policies(&self, owner: Owner) -> usize {
        let length = |resource: Resource, field| items(resource.after(field)).len();
        let own = match owner {
            Owner::Role(role) => {
                length(role, "inline_policy") + length(role, "managed_policy_arns")
            }
            _ => 0,
        };
        let attached = self
            .attached
            .iter()
            .map(|(it, field)| length(*it, field).max(1));
        own + self.inline.len() + attached.sum::<usize>()
    }

    pub fn keeps_attached(&self, arn: &str) -> bool {
        !self.replaced.contains(&arn) && self.exclusive_lists == 0
    }
}

struct Roles<'a, 'p> {
    plan: &'p Plan<'a>,
    /// In lower case, the position of the owners of each name. Several accounts may have one.
    by_name: HashMap<String, Vec<(usize, usize)>>,
    all: BTreeMap<(usize, usize), (Owner<'a>, Links<'a>)>,
    /// By name in lower case, the roles in AWS that belong to another state.
    in_aws: HashMap<String, &'a AwsRole>,
    /// By a policy's ARN, the names of those that have it, also as their boundary.
    users: HashMap<&'a str, Vec<&'a str>>,
}

/// In the order of the plan.
pub fn by_role<'a>(
    plan: &Plan<'a>,
    aws: &'a AwsInventory,
    account: Option<&str>,
) -> Vec<(Owner<'a>, Links<'a>)> {
    let own = plan.of_kind("aws_iam_role").filter(|it| !it.is_forgotten());
    let own: HashSet<_> = own.map(|it| it.before("name")).collect();
    let (mut in_aws, mut users) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    for (arn, role) in &aws.roles {
        let is_of_the_account = account.is_none_or(|it| Arn::parse_pattern(arn).account == it);
        if is_of_the_account && !own.contains(role.name.as_str()) {
            in_aws.insert(role.name.to_lowercase(), role);
            for policy in role.attached_policies.iter().chain(&role.boundary) {
                users
                    .entry(policy.as_str())
                    .or_default()
                    .push(role.name.as_str());
            }
        }
    }
    let mut roles = Roles {
        in_aws,
        users,
        plan,
        by_name: HashMap::new(),
        all: BTreeMap::new(),
    };
    for role in plan.of_kind("aws_iam_role").filter(|it| it.remains()) {
        let key = (role.position, 0);
        roles.all.insert(key, (Owner::Role(role), Links::default()));
        if let Some(name) = role.text("name") {
            roles
                .by_name
                .entry(name.to_lowercase())
                .or_default()
                .push(key);
        }
    }
    for resource in plan.resources.iter().copied().filter(|it| it.is_managed()) {
        roles.add(resource);
    }
    roles.all.into_values().collect()
}

impl<'a> Roles<'a, '_> {
    fn add(&mut self, it: Resource<'a>) {
        let attach = |field| move |links: &mut Links<'a>| links.attached.push((it, field));
        match it.kind() {
            "aws_iam_role_policy" => {
                self.replace(it, [it.before("role")], it.before("name"));
                self.link(it, "role", &|links| links.inline.push(it));
            }
            "aws_iam_role_policy_attachment" => {
                self.replace(it, [it.before("role")], it.before("policy_arn"));
                self.link(it, "role", &attach("policy_arn"));
            }
            "aws_iam_policy_attachment" => {
                self.replace(it, it.all_before("roles"), it.before("policy_arn"));
                self.link(it, "roles", &attach("policy_arn"));
            }
            "aws_iam_role_policy_attachments_exclusive" => self.link(it, "role_name", &|links| {
                links.exclusive_lists += 1;
                attach(EXCLUSIVE_LIST)(links);
            }),
            "aws_iam_role_policies_exclusive" => {
                let names = listed(it, "policy_names").filter(|(_, unknown)| *unknown == 0);
                let names = names.map(|(known, _)| known);
                self.link(it, "role_name", &|links| {
                    links.has_unknown_inline_list |= names.is_none() || links.only_inline.is_some();
                    links.only_inline.clone_from(&names);
                });
            }
            "aws_eks_pod_identity_association" => {
                let associate = |links: &mut Links<'a>| {
                    links
                        .associations
                        .push((it, "namespace", it.text("namespace")));
                };
                self.link(it, "role_arn", &associate);
                self.link(it, "target_role_arn", &associate);
            }
            "aws_eks_addon" if it.remains() => self.add_addon(it),
            _ if it.is_edited_policy() => {
                for name in self.users.remove(it.before("arn")).unwrap_or_default() {
                    self.named(it, name);
                }
            }
            _ => {}
        }
    }

    /// The plan does not say where an add-on runs, unless its namespace is chosen.
    fn add_addon(&mut self, addon: Resource<'a>) {
        let chosen = items(addon.after("namespace_config")).first();
        let chosen = chosen
            .map(|it| text_at(it, "namespace"))
            .filter(|it| !it.is_empty());
        let field = "pod_identity_association";
        let blocks = items(addon.after(field)).iter();
        let known = blocks
            .map(|it| text_at(it, "role_arn"))
            .filter(|it| !it.is_empty());
        let mut keys: Vec<_> = known.flat_map(|arn| self.named(addon, arn)).collect();
        if has_mark(addon.unknown(field)) {
            keys.extend(self.new_roles(
                addon,
                field,
                self.plan.sources_in_blocks(addon, field, "role_arn"),
            ));
        }
        // The provider leaves the whole block unknown when it is not configured.
        let block = "namespace_config";
        let is_pending = items(addon.unknown(block)).iter().any(has_mark)
            || addon.is_unknown(block) && self.plan.is_configured(addon, block) == Some(true);
        let association = if is_pending {
            (addon, block, None)
        } else {
            (addon, field, Some(chosen.unwrap_or("kube-system")))
        };
        self.update(keys, &|links| links.associations.push(association));
    }

    /// Notes that the resource answers for this policy of these roles.
    fn replace(
        &mut self,
        it: Resource<'a>,
        roles: impl IntoIterator<Item = &'a str>,
        policy: &'a str,
    ) {
        let roles = roles
            .into_iter()
            .filter(|_| !it.is_forgotten() && !policy.is_empty());
        let mut keys = Vec::new();
        for name in roles {
            let lower = name.to_lowercase();
            if self.by_name.contains_key(&lower) || self.in_aws.contains_key(&lower) {
                keys.extend(self.named(it, name));
            }
        }
        self.update(keys, &|links| links.replaced.push(policy));
    }

    /// The field holds a role's name or ARN, or a list of them.
    fn link(&mut self, it: Resource<'a>, field: &'static str, add: &dyn Fn(&mut Links<'a>)) {
        let listed = items(it.after(field)).iter().filter_map(Value::as_str);
        let known = listed.chain(it.text(field));
        let mut keys: Vec<_> = known.flat_map(|name| self.named(it, name)).collect();
        if it.remains() && has_mark(it.unknown(field)) {
            keys.extend(self.new_roles(it, field, self.plan.sources(it, field)));
        }
        keys.sort_unstable();
        keys.dedup();
        self.update(keys, add);
    }

    fn named(&mut self, it: Resource<'a>, name: &'a str) -> Vec<(usize, usize)> {
        let (name, key) = (iam_name(name), (it.position, 1 + self.all.len()));
        let keys = self
            .by_name
            .entry(name.to_lowercase())
            .or_insert_with_key(|lower| {
                let owner = Owner::Elsewhere(it, name, self.in_aws.get(lower).copied());
                self.all.insert(key, (owner, Links::default()));
                vec![key]
            });
        keys.clone()
    }

    fn new_roles(
        &mut self,
        it: Resource<'a>,
        field: &'static str,
        sources: Option<Vec<Resource<'a>>>,
    ) -> Vec<(usize, usize)> {
        let is_role = |source: &Resource| source.kind() == "aws_iam_role" && source.is_managed();
        if let Some(roles) = sources.filter(|all| all.iter().all(is_role)) {
            return roles.iter().map(|role| (role.position, 0)).collect();
        }
        let key = (it.position, 1 + self.all.len());
        self.all
            .insert(key, (Owner::Unknown(it, field), Links::default()));
        vec![key]
    }

    fn update(&mut self, keys: Vec<(usize, usize)>, change: &dyn Fn(&mut Links<'a>)) {
        for key in keys {
            if let Some((_, links)) = self.all.get_mut(&key) {
                change(links);
            }
        }
    }
}
