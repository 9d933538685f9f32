//! Tells `aws` which roles and policies its permissions must cover, and iam-manager's region.
//! The same pass over the Iamroles finds the foreign roles that they show.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};

use super::{Iam, own_roles::ForeignRoles, settings::Settings};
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
        let settings = Settings {
            config: self.aws.config().ok()?,
            ..self.rules().settings
        };
        // Other names come from the pattern, which the scope covers whole.
        let names = self.inputs.roles.all().into_iter().filter_map(|role| {
            let namespace = self.cluster.namespaces.get("", &role.key.namespace);
            let privileged = namespace.is_some_and(|namespace| namespace.privileged);
            let is_own_choice = privileged || role.recorded.name.is_some();
            if !is_own_choice {
                return None;
            }
            settings.name_of(&role, privileged).ok()
        });
        Some(settings.scope(names))
    }
}
