//! A namespace's stored Iamroles, indexed once for all the verdicts in it.

use std::{ops::Deref, sync::Arc};

use crate::iam::declared::Declared;

#[derive(Default)]
pub struct NamespaceRoles {
    roles: Vec<Arc<Declared>>,
}

impl NamespaceRoles {
    pub fn new(roles: Vec<Arc<Declared>>) -> Self {
        Self { roles }
    }

    /// An Iamrole, other than the one named `except`, that uses the ServiceAccount.
    pub fn user_of_service_account(&self, name: &str, except: &str) -> Option<&Declared> {
        let mut roles = self.roles.iter().map(Arc::as_ref);
        roles.find(|role| {
            role.key.name != except && role.may_hold_a_role() && role.uses_service_account(name)
        })
    }
}

impl Deref for NamespaceRoles {
    type Target = [Arc<Declared>];

    fn deref(&self) -> &Self::Target {
        &self.roles
    }
}
