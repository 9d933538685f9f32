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
        scope.shared_prefixes = self.pattern().shared_prefixes();
        if let Some((own, ambiguous)) = self.own_roles(namespace) {
            let foreign = foreign.get(namespace).into_iter().flatten();
            let foreign = foreign.map(|name| self.arn(&format!("role/{name}")));
            scope.set_own_roles(&own, &Vec::from_iter(foreign.chain(ambiguous)));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::{
        iam_sync::naming::Pattern,
        model::FieldPath,
        policy::{EscalationActions, EscalationPath, Kind, Policy},
    };

    #[test]
    fn a_pattern_that_cannot_be_rendered_still_has_its_start() {
        let native = Pattern::Native {
            text: "acme-{{cluster}}.{{name}}",
            cluster: None,
        };
        assert_eq!(native.shared_prefixes(), ["acme-"]);
        let legacy = Pattern::Legacy("eks-{{ .ObjectMeta.Name | lower }}");
        assert_eq!(legacy.shared_prefixes(), ["eks-"]);
        assert_eq!(Pattern::Legacy("{{ .Name }}").shared_prefixes(), [""; 0]);
    }

    #[test]
    fn what_every_teams_roles_start_with_confines_no_grant() {
        let mut settings = Settings::default();
        settings.identity.cluster = Some("prod".into());
        let pattern = "acme-{{cluster}}.{{namespace}}.{{name}}";
        Arc::make_mut(&mut settings.config).roles.name_pattern = Some(pattern.into());
        let mut scope = EscalationScope::default();
        settings.add_own_roles("shop", &ForeignRoles::new(), &mut scope);
        let mut paths = EscalationPath::all().iter();
        let path = paths.find(|it| it.id == "assume-another-role").unwrap();
        for (name, escalates) in [
            ("acme-*", true),
            ("acme-prod*", true),
            ("acme-prod.*", true),
            ("acme-prod.pay.*", false),
            ("acme-ml-*", false),
        ] {
            let resource = format!("arn:aws:iam::111122223333:role/{name}");
            let allow =
                json!({"Effect": "Allow", "Action": "sts:AssumeRole", "Resource": resource});
            let document = json!({"Statement": allow});
            let policy = Policy::parse(&document, Kind::Identity, &FieldPath::default()).unwrap();
            let actions = EscalationActions::in_scope(&policy, &scope);
            assert_eq!(
                actions.has_escalating("sts:AssumeRole", path),
                escalates,
                "{name}"
            );
        }
    }
}
