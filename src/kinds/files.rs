//! What the reader of files needs to know of each kind.

use serde_json::Value;

use super::{Context, Scope, find, misspelt::misspelt, schema};
use crate::{
    inventory::files::{ContextScope, Kinds},
    model::{GroupKind, pod_template_path},
    role::iamrole,
};

/// Cluster-scoped kinds that are only audited, beside those that begin with `Cluster`.
const OTHER_CLUSTER_SCOPED: [&str; 5] = [
    "CustomResourceDefinition",
    "K8sAllowedRepos",
    "MutatingWebhookConfiguration",
    "PersistentVolume",
    "ValidatingWebhookConfiguration",
];

/// What the files are read for, which decides what is context.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Verdicts,
    Access,
}

impl Kinds for Purpose {
    fn is_namespaced(&self, object: &Value) -> bool {
        let name = GroupKind::of(object);
        match find(name) {
            Some(kind) => kind.scope != Scope::Cluster,
            None => !name.kind.starts_with("Cluster") && !OTHER_CLUSTER_SCOPED.contains(&name.kind),
        }
    }

    fn context_scope(&self, object: &Value) -> Option<ContextScope> {
        let kind = find(GroupKind::of(object))?;
        let scope = match kind.scope {
            Scope::Cluster => ContextScope::Cluster,
            Scope::Namespace => ContextScope::Namespace,
            Scope::OwnNamespace => ContextScope::OwnNamespace,
        };
        match kind.context {
            Context::Never => None,
            Context::Always => Some(scope),
            Context::ForAccess => (*self == Self::Access).then_some(scope),
            Context::Singleton(is_it) => is_it(object).then_some(ContextScope::Cluster),
        }
    }

    fn apply_defaults(&self, object: &mut Value) {
        schema::apply_defaults(object);
    }

    fn is_packed(&self, object: &Value) -> bool {
        let numerous = [GroupKind::new("", "ServiceAccount"), iamrole::KIND];
        let is_numerous =
            pod_template_path(object).is_some() || numerous.contains(&GroupKind::of(object));
        // The warning on a misspelt type names its line, and a packed object has none.
        *self == Self::Access && is_numerous && misspelt(object).is_none()
    }

    fn reads_aws_output(&self) -> bool {
        true
    }
}
