//! Tells `aws` which roles and policies its permissions must cover, and iam-manager's region.
//! The same pass over the Iamroles finds the foreign roles that they show.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};

use super::{Iam, judge::Rules, own_roles::ForeignRoles, settings::Settings};
use crate::aws::Scope;

/// Folds a burst of changes into one pass over the roles.
const PAUSE: Duration = Duration::from_millis(250);

impl Iam {
    pub(super) async fn keep_scope(self: Arc<Self>) {
        let (inputs, namespaces) = (&self.inputs, &self.cluster.namespaces);
        tokio::join!(inputs.loaded(), namespaces.loaded());
        let sources = [
            inputs.changes(),
            inputs.roles.changes(),
            namespaces.changes(),
            self.aws.changes(),
        ];
        let mut changes = stream::select_all(sources).ready_chunks(8);
        while changes.next().await.is_some() {
            let foreign = self.find_foreign_roles(&self.rules().settings);
            *self.foreign_roles.write() = Some(foreign);
            if let Some(scope) = self.scope() {
                self.aws.require(scope);
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    pub(super) fn find_foreign_roles(&self, settings: &Settings) -> Arc<ForeignRoles> {
        let roles = self.inputs.roles.all();
        let roles = roles.iter().map(|role| {
            let namespace = self.cluster.namespaces.get("", &role.key.namespace);
            (&**role, namespace.is_some_and(|it| it.privileged))
        });
        settings.foreign_roles(roles).into()
    }

    /// `None` while `AwsConfig` is unusable: the defaults would ask for roles with no boundary.
    fn scope(&self) -> Option<Scope> {
        let mut rules = self.rules();
        rules.settings.config = self.aws.config().ok()?;
        // Other names come from the pattern, which the scope covers whole.
        let names = self.inputs.roles.all().into_iter().filter_map(|role| {
            let namespace = self.cluster.namespaces.get("", &role.key.namespace);
            let privileged = namespace.is_some_and(|namespace| namespace.privileged);
            let is_own_choice = privileged || role.recorded.name.is_some();
            if !is_own_choice {
                return None;
            }
            rules.settings.name_of(&role, privileged).ok()
        });
        Some(rules.scope(names))
    }
}

impl Rules {
    /// What Portreeve's permissions must cover. `names` are those of the roles it is to keep.
    pub fn scope(&self, names: impl IntoIterator<Item = String>) -> Scope {
        let identity = self.settings.resolved_identity();
        let known = [
            ("cluster", &identity.cluster),
            ("account", &identity.account),
        ];
        // A template whose value differs from one namespace to the next becomes a wildcard.
        let widened = |written: &str| {
            let fill = |(position, piece): (usize, &str)| match piece.split_once("}}") {
                Some((template, rest)) if position > 0 => {
                    let value = known.iter().find(|(name, _)| *name == template);
                    let value = value.and_then(|(_, value)| value.as_deref());
                    format!("{}{rest}", value.unwrap_or("*"))
                }
                _ => piece.to_owned(),
            };
            written
                .split("{{")
                .enumerate()
                .map(fill)
                .collect::<String>()
        };
        let boundaries = self
            .guardrails
            .iter()
            .filter_map(|it| it.written_boundary());
        let mut opening = self.guardrails.iter().filter(|it| it.opens_namespace());
        Scope {
            guardrail_boundaries: boundaries.map(widened).collect(),
            has_unbounded_roles: self.settings.boundary().is_none()
                && (self.settings.legacy.is_some()
                    || opening.any(|it| it.written_boundary().is_none())),
            vouched_policies: self.vouched_patterns().map(widened).collect(),
            ..self.settings.scope(names)
        }
    }
}
