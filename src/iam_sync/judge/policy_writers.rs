//! Whether a team can write a managed policy, through the names that `roleNames` gives it.

use std::{collections::HashMap, iter, sync::Arc};

use parking_lot::Mutex;

use super::Rules;
use crate::{
    model::{ClusterIdentity, NamespaceInfo},
    role::ManagedPolicy,
};

const MOST_ANSWERS: usize = 10_000;

/// By a policy's name, whether any of one set of namespaces may write it. Each guardrail asks about
/// each policy, and an answer takes a pass over all guardrails and namespaces.
#[derive(Clone, Default)]
pub struct KnownWriters(Arc<Mutex<HashMap<String, bool>>>);

/// The answers follow from the rules that hold them.
impl PartialEq for KnownWriters {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Rules {
    /// `others` must be the same each time that `known` is.
    pub fn is_a_teams<'a>(
        &self,
        policy: &ManagedPolicy,
        cluster: &ClusterIdentity,
        own: &NamespaceInfo,
        (others, known): (
            impl Iterator<Item = &'a NamespaceInfo> + Clone,
            &KnownWriters,
        ),
    ) -> bool {
        let Some(name) = policy.customers_name() else {
            return false;
        };
        let listing = || self.guardrails.iter().filter(|it| it.lists_role_names());
        if listing().any(|it| it.hands_over(name, cluster, iter::once(own))) {
            return true;
        }
        if let Some(answer) = known.0.lock().get(name) {
            return *answer;
        }
        let answer = listing().any(|it| it.hands_over(name, cluster, others.clone()));
        let mut answers = known.0.lock();
        if answers.len() >= MOST_ANSWERS {
            answers.clear();
        }
        answers.insert(name.to_owned(), answer);
        answer
    }
}
