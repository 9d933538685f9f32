//! Tells `aws` which roles and policies its permissions must cover, and iam-manager's region.
//! The same pass over the Iamroles finds the foreign roles that they show.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};

use super::{
    Iam, InventoryJudge, judge::Rules, own_roles::ForeignRoles, settings::Settings,
    template::render,
};
use crate::{aws::Scope, role::iamrole::parsed::ParsedIamrole};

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
        let roles = roles.iter().map(|role| (&**role, self.is_privileged(role)));
        settings.foreign_roles(roles).into()
    }

    /// Whether the Iamrole's namespace lets it choose its role's name.
    pub(super) fn is_privileged(&self, role: &ParsedIamrole) -> bool {
        let namespace = self.cluster.namespaces.get("", &role.key.namespace);
        namespace.is_some_and(|it| it.privileged)
    }

    /// `None` while `AwsConfig` is unusable: the defaults would ask for roles with no boundary.
    fn scope(&self) -> Option<Scope> {
        let mut rules = self.rules();
        rules.settings.config = self.aws.config().ok()?;
        // Other names come from the pattern, which the scope covers whole.
        let names = self.inputs.roles.all().into_iter().filter_map(|role| {
            let privileged = self.is_privileged(&role);
            let is_own_choice = privileged || role.recorded.name.is_some();
            if !is_own_choice {
                return None;
            }
            rules.settings.name_of(&role, privileged).ok()
        });
        Some(rules.scope(names))
    }
}

impl InventoryJudge<'_> {
    /// The scope from files alone. It fails if the settings could name no role.
    pub fn scope(&self) -> anyhow::Result<Scope> {
        let settings = &self.rules.settings;
        if let Some(problem) = settings
            .legacy
            .as_ref()
            .and_then(|legacy| legacy.problem.clone())
        {
            anyhow::bail!(problem);
        }
        settings.pattern().glob()?;
        let names = self.roles.values().flatten().filter_map(|role| {
            let privileged = self
                .namespaces
                .get(&role.key.namespace)
                .is_some_and(|n| n.privileged);
            settings.name_of(role, privileged).ok()
        });
        let mut scope = self.rules.scope(names);
        // The server would ask the API server for the issuer.
        if settings
            .legacy
            .as_ref()
            .is_some_and(|legacy| legacy.creates_oidc_provider)
        {
            scope.oidc_provider_host.get_or_insert_with(|| "*".into());
        }
        Ok(scope)
    }
}

impl Rules {
    /// What Portreeve's permissions must cover. `names` are those of the roles it is to keep.
    pub fn scope(&self, names: impl IntoIterator<Item = String>) -> Scope {
        let identity = self.settings.resolved_identity();
        // A template whose value differs from one namespace to the next becomes a wildcard.
        let value_of = |template: &str| {
            let known = match template {
                "cluster" => identity.cluster.as_deref(),
                "account" => identity.account.as_deref(),
                _ => None,
            };
            Ok(known.unwrap_or("*").to_owned())
        };
        let widened =
            |written: &str| render(written, value_of).unwrap_or_else(|_| written.to_owned());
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
