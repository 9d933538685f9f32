//! Which role each policy, attachment and association of a plan belongs to.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::plan::{Plan, Resource, has_mark, listed};
use crate::{
    model::{items, text_at},
    role::declared::iam_name,
};

#[derive(Clone, Copy)]
pub enum Owner<'a> {
    Role(Resource<'a>),
    /// A role that is not in the plan: the first resource that names it, and its name.
    Elsewhere(Resource<'a>, &'a str),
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
    has_only_attached: bool,
}

impl Links<'_> {
    /// Whether an inline policy that the role has now stays as it is, with no resource for it.
    pub fn keeps_inline(&self, name: &str) -> bool {
        !self.replaced.contains(&name) && self.only_inline.iter().all(|it| it.contains(&name))
    }

    pub fn keeps_attached(&self, arn: &str) -> bool {
        !self.replaced.contains(&arn) && !self.has_only_attached
    }
}

struct Roles<'a, 'p> {
    plan: &'p Plan<'a>,
    /// In lower case, the position of the owners of each name. Several accounts may have one.
    by_name: HashMap<String, Vec<(usize, usize)>>,
    all: BTreeMap<(usize, usize), (Owner<'a>, Links<'a>)>,
}

/// In the order of the plan.
pub fn by_role<'a>(plan: &Plan<'a>) -> Vec<(Owner<'a>, Links<'a>)> {
    let mut roles = Roles {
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
                links.has_only_attached = true;
                attach("policy_arns")(links);
            }),
            "aws_iam_role_policies_exclusive" if it.text("role_name").is_some() => {
                let names = listed(it, "policy_names").filter(|(_, unknown)| *unknown == 0);
                let names = names.map(|(known, _)| known);
                self.link(it, "role_name", &|links| {
                    links.only_inline.clone_from(&names)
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
        let association = (addon, field, Some(chosen.unwrap_or("kube-system")));
        self.update(keys, &|links| links.associations.push(association));
    }

    /// Notes that the resource answers for this policy of these roles.
    fn replace(&mut self, it: Resource, roles: impl IntoIterator<Item = &'a str>, policy: &'a str) {
        let roles = roles
            .into_iter()
            .filter(|_| !it.is_forgotten() && !policy.is_empty());
        let keys = roles.flat_map(|name| self.by_name.get(&name.to_lowercase()));
        let keys = keys.flatten().copied().collect();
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
        let keys = self.by_name.entry(name.to_lowercase()).or_insert_with(|| {
            self.all
                .insert(key, (Owner::Elsewhere(it, name), Links::default()));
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
