//! A namespace's own roles: the names that the pattern gives it and no other namespace, and that no
//! foreign role is known to hold. Passing or assuming one gains nothing, as they are judged together.

use std::collections::{BTreeMap, BTreeSet};

use super::{naming::KEPT, settings::Settings};
use crate::{
    policy::EscalationScope,
    role::iamrole::{parsed::ParsedIamrole, resource::State},
};

/// The names of roles that are not a namespace's though they look it, by that namespace.
pub type ForeignRoles = BTreeMap<String, BTreeSet<String>>;

/// A name pattern from which the namespace can be told.
pub struct OwnNames {
    /// The fixed text before the namespace.
    before: String,
    /// What follows it, with `*` for each part that a team chooses.
    after: String,
}

impl OwnNames {
    /// `None` if namespaces can take each other's names.
    pub fn new(before: &str, after: &str) -> Option<Self> {
        let is_separated = after.starts_with(['_', '+', '=', ',', '.', '@']) || after == "-*";
        (is_separated && !before.contains('*')).then(|| Self {
            before: before.to_owned(),
            after: after.to_owned(),
        })
    }

    /// A hyphen can also be part of a namespace's name, so only a name with one is unambiguous.
    fn needs_one_hyphen(&self) -> bool {
        self.after.starts_with('-')
    }

    /// The only namespace that could be given this name. IAM ignores a name's case.
    fn namespace_of(&self, name: &str) -> Option<String> {
        let (before, rest) = name.split_at_checked(self.before.len())?;
        if !before.eq_ignore_ascii_case(&self.before) {
            return None;
        }
        let (namespace, rest) = rest.split_once(self.after.chars().next()?)?;
        (!self.needs_one_hyphen() || !rest.contains('-')).then(|| namespace.to_ascii_lowercase())
    }

    /// Notes a role, unless its name is not an own name or it belongs to that name's namespace.
    pub fn note(&self, name: &str, owner: Option<&str>, foreign: &mut ForeignRoles) {
        if let Some(namespace) = self.namespace_of(name).filter(|it| Some(&**it) != owner) {
            foreign
                .entry(namespace)
                .or_default()
                .insert(name.to_owned());
        }
    }
}

impl Settings {
    /// The foreign roles that Iamroles show, each given with whether its namespace is privileged.
    pub fn foreign_roles<'a>(
        &self,
        roles: impl Iterator<Item = (&'a ParsedIamrole, bool)>,
    ) -> ForeignRoles {
        let mut foreign = ForeignRoles::new();
        let Some(own) = self.pattern().own_names() else {
            return foreign;
        };
        for (role, privileged) in roles {
            let is_taken =
                role.recorded.state.as_deref() == Some(State::RoleNameNotAvailable.name());
            if let Ok(name) = self.name_of(role, privileged) {
                own.note(
                    &name,
                    (!is_taken).then_some(&role.key.namespace),
                    &mut foreign,
                );
            }
        }
        foreign
    }

    /// A pattern for the ARNs of the namespace's own roles, and one for those among them that another
    /// namespace could have.
    pub fn own_roles(&self, namespace: &str) -> Option<(String, Option<String>)> {
        let own = self
            .pattern()
            .own_names()
            .filter(|_| self.account().is_some())?;
        let start = format!("{}{namespace}", own.before);
        // A shortened name keeps only so much of the start.
        if start.len() >= KEPT || (own.needs_one_hyphen() && namespace.contains('-')) {
            return None;
        }
        let arn = |rest: &str| self.arn(&format!("role/{start}{rest}"));
        Some((arn(&own.after), own.needs_one_hyphen().then(|| arn("-*-*"))))
    }

    pub fn add_own_roles(
        &self,
        namespace: &str,
        foreign: &ForeignRoles,
        scope: &mut EscalationScope,
    ) {
        if let Some((own, ambiguous)) = self.own_roles(namespace) {
            let foreign = foreign.get(namespace).into_iter().flatten();
            let foreign = foreign.map(|name| self.arn(&format!("role/{name}")));
            scope.set_own_roles(&own, &Vec::from_iter(foreign.chain(ambiguous)));
        }
    }
}
