//! A namespace's stored Iamroles, indexed once for all the verdicts in it.

use std::{
    collections::{HashMap, HashSet},
    ops::Deref,
    sync::{Arc, OnceLock},
};

use jiff::Timestamp;

use super::holders::Holders;
use crate::{
    policy::EscalationScope,
    role::iamrole::parsed::{POD_IDENTITY, ParsedIamrole, SERVICE_ACCOUNTS, account_bit},
};

/// Cheap to make, as each index is built when it is first needed. It remembers which roles are
/// held back, so it must not outlive the rules and labels that it was first judged under.
#[derive(Default)]
pub struct NamespaceRoles {
    roles: Vec<Arc<ParsedIamrole>>,
    /// Set when the roles come from files.
    files: Option<Files>,
    by_age: OnceLock<ByAge>,
    pub(super) holders: OnceLock<Holders>,
    pub(super) escalation_scope: OnceLock<Arc<EscalationScope>>,
}

#[derive(Default)]
struct Files {
    /// Later objects with the name of one in `roles`, which count as edits made last.
    edits: Vec<Arc<ParsedIamrole>>,
    /// The position of the first role that lists each ServiceAccount in each annotation.
    first_users: HashMap<(&'static str, String), usize>,
}

/// The roles that may hold an IAM role, oldest first.
struct ByAge {
    roles: Vec<Arc<ParsedIamrole>>,
    positions: HashMap<String, usize>,
    /// The positions of iam-manager's additional roles.
    additional: Vec<usize>,
}

impl NamespaceRoles {
    pub fn new(roles: Vec<Arc<ParsedIamrole>>) -> Self {
        Self {
            roles,
            ..Self::default()
        }
    }

    /// Roles that are applied one by one, so that each meets only those before it. Any that were
    /// exported from a cluster come first, by their age.
    pub fn applied_in_order(mut given: Vec<Arc<ParsedIamrole>>) -> Self {
        given.sort_by_key(|role| role.created.unwrap_or(Timestamp::MAX));
        let mut names = HashSet::new();
        let (roles, edits): (Vec<_>, _) =
            (given.into_iter()).partition(|role| names.insert(role.key.name.clone()));
        let mut first_users = HashMap::new();
        for (position, role) in roles.iter().enumerate() {
            for annotation in [SERVICE_ACCOUNTS, POD_IDENTITY] {
                for account in role.accounts_in(annotation) {
                    first_users
                        .entry((annotation, account.to_owned()))
                        .or_insert(position);
                }
            }
        }
        Self {
            by_age: ByAge::new(roles.clone()).into(),
            files: Some(Files { edits, first_users }),
            ..Self::new(roles)
        }
    }

    pub(super) fn is_from_files(&self) -> bool {
        self.files.is_some()
    }

    /// An Iamrole, other than the one named `except`, that lists the ServiceAccount in the annotation.
    pub fn user_of_service_account(
        &self,
        annotation: &'static str,
        name: &str,
        except: &str,
    ) -> Option<&ParsedIamrole> {
        let Some(files) = &self.files else {
            // In a cluster only admission asks, and one scan costs less than an index.
            let bit = account_bit(name);
            return self.roles.iter().map(Arc::as_ref).find(|role| {
                role.account_bits & bit != 0
                    && role.key.name != except
                    && role.may_hold_a_role()
                    && role.lists_account(annotation, name)
            });
        };
        let first = *files.first_users.get(&(annotation, name.to_owned()))?;
        // An edit that takes the ServiceAccount comes after every first version.
        let used_it = |own: &&usize| {
            let original = self.roles.get(**own);
            original.is_some_and(|role| role.lists_account(annotation, name))
        };
        let own = self.by_age().positions.get(except).filter(used_it);
        let is_earlier = own.is_none_or(|own| first < *own);
        self.roles
            .get(first)
            .filter(|_| is_earlier)
            .map(Arc::as_ref)
    }

    /// Where the role stands by age, unless it is not stored.
    pub(super) fn position(&self, role: &ParsedIamrole) -> Option<(usize, &ParsedIamrole)> {
        let by_age = self.by_age();
        let position = *by_age.positions.get(&role.key.name)?;
        let stored = by_age.roles.get(position)?;
        // The cache may still hold a deleted object of the same name.
        (self.is_from_files() || stored.created == role.created).then_some((position, stored))
    }

    /// How many roles are older than this one, and how many of those are additional roles. `None`
    /// if it is not stored.
    pub(super) fn count_older(&self, role: &ParsedIamrole) -> Option<(usize, usize)> {
        let (position, _) = self.position(role)?;
        let additional = &self.by_age().additional;
        Some((position, additional.partition_point(|at| *at < position)))
    }

    /// Every version of every role that may hold an IAM role, oldest first.
    pub(super) fn oldest_first(&self) -> impl Iterator<Item = &Arc<ParsedIamrole>> + Clone {
        let edits = self.files.iter().flat_map(|files| &files.edits);
        self.by_age().roles.iter().chain(edits)
    }

    fn by_age(&self) -> &ByAge {
        self.by_age.get_or_init(|| {
            let mut roles = self.roles.clone();
            roles.retain(|role| role.may_hold_a_role());
            roles.sort_by(|a, b| a.seniority().cmp(&b.seniority()));
            ByAge::new(roles)
        })
    }
}

impl ByAge {
    fn new(roles: Vec<Arc<ParsedIamrole>>) -> Self {
        let placed = || roles.iter().zip(0..);
        let additional = placed().filter(|(role, _)| super::quota::is_additional(role));
        Self {
            positions: (placed().map(|(role, at)| (role.key.name.clone(), at))).collect(),
            additional: additional.map(|(_, at)| at).collect(),
            roles,
        }
    }
}

impl Deref for NamespaceRoles {
    type Target = [Arc<ParsedIamrole>];

    fn deref(&self) -> &Self::Target {
        &self.roles
    }
}

impl<'a> IntoIterator for &'a NamespaceRoles {
    type Item = &'a Arc<ParsedIamrole>;
    type IntoIter = std::slice::Iter<'a, Arc<ParsedIamrole>>;

    fn into_iter(self) -> Self::IntoIter {
        self.roles.iter()
    }
}
