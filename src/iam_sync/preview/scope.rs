//! What Portreeve's own permissions would have to cover, from files alone.

use crate::{aws::Scope, iam_sync::InventoryJudge};

impl InventoryJudge<'_> {
    /// Fails if the settings could name no role.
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
