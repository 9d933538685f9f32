//! What follows from the other objects that bear on the same role.

use std::{collections::HashSet, sync::Arc};

use super::{Effect, Index, RoleObject, Spec};
use crate::{
    model::{FieldPath, Finding, Rule, quoted},
    role::pods::PodNamespaces,
};

impl Index {
    /// The namespaces that the object is judged in. The platform's objects have those of the pods
    /// that get what they grant.
    pub fn namespaces(&self, object: &RoleObject, issuer: Option<&str>) -> PodNamespaces {
        let (mut found, mut waiting) = (PodNamespaces::default(), vec![object]);
        // Many objects may share a name, so each is followed only once for each effect.
        let mut followed = HashSet::new();
        while let Some(object) = waiting.pop() {
            let spec = match (&object.tenant, &object.spec) {
                (None, Ok(spec)) => spec,
                (Some(tenant), _) => {
                    found.named.insert(tenant.clone());
                    continue;
                }
                (None, Err(_)) => {
                    found.add("*");
                    continue;
                }
            };
            let (names, effects): (_, &[_]) = match object.effect {
                Effect::Role => (own_name(object), &[Effect::Association]),
                Effect::Policy => (own_name(object), &[Effect::Role, Effect::Attachment]),
                Effect::Attachment => (self.roles_of(object, spec), &[Effect::Role]),
                _ => (Vec::new(), &[]),
            };
            for name in names {
                if followed.insert((object.effect, name.clone())) {
                    let related = self.related(object, &name);
                    waiting.extend(related.filter(|it| effects.contains(&it.effect)));
                }
            }
            spec.namespaces.iter().for_each(|(_, name)| found.add(name));
            let own = object.own_parts();
            let trusts = own.role.trust.iter().chain(&own.other_trust);
            for trust in trusts.flat_map(|it| &it.value) {
                found.extend(PodNamespaces::of(trust, issuer));
            }
        }
        found
    }

    /// Whether it is the platform's association with a role that no object declares. A team's is
    /// bound by `roleNames` instead.
    pub fn gives_unknown_role(&self, object: &RoleObject) -> bool {
        let is_the_platforms = object.effect == Effect::Association && object.tenant.is_none();
        let specs = object.spec.iter().filter(|_| is_the_platforms);
        let mut names = specs.flat_map(|spec| self.roles_of(object, spec));
        names.any(|name| {
            let mut related = self.related(object, &name);
            !related.any(|it| it.effect == Effect::Role && it.grants())
        })
    }

    /// A RolePolicy overwrites the Role's inline policy of its name, on whose Deny the Role may rely.
    pub(super) fn shared_inline_name(&self, object: &RoleObject, spec: &Spec) -> Option<Finding> {
        let (roles, effect) = match object.effect {
            _ if spec.inline_names.is_empty() => return None,
            Effect::Role => (own_name(object), Effect::Attachment),
            _ => (self.roles_of(object, spec), Effect::Role),
        };
        let related = roles.iter().flat_map(|name| self.related(object, name));
        let mut others = related.filter(|it| it.effect == effect && it.grants());
        others.find_map(|other| {
            let mut names = other.spec.iter().flat_map(|it| &it.inline_names);
            let shared = names.find(|it| spec.inline_names.contains(it))?;
            let why = format!(
                "writes the inline policy {} of the same role as the {} {} does, so one would \
                 overwrite the other; rename one",
                quoted(shared),
                other.kind,
                quoted(&other.key.name)
            );
            Some(Finding::refusal(Rule::IamName, FieldPath::of("spec"), why))
        })
    }

    /// Those that refer to a role or a policy of this name; for any other object, those that have the name.
    fn related(
        &self,
        from: &RoleObject,
        name: &str,
    ) -> impl Iterator<Item = &RoleObject> + use<'_> {
        let by_name = match from.effect {
            Effect::Role | Effect::Policy => self.referrers(),
            _ => &self.by_iam_name,
        };
        by_name.get(name).into_iter().flatten().map(Arc::as_ref)
    }

    /// In lower case, the names of the roles that it attaches to or gives to pods.
    fn roles_of(&self, object: &RoleObject, spec: &Spec) -> Vec<String> {
        let targets = spec.roles.iter();
        let names = targets.flat_map(|it| self.role_names(object, it, &mut Vec::new()));
        names.map(|it| it.to_lowercase()).collect()
    }
}

fn own_name(object: &RoleObject) -> Vec<String> {
    Vec::from_iter(object.iam_name().map(str::to_lowercase))
}
