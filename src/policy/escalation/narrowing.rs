//! Whether an edit to a policy only takes permissions away.

use std::collections::BTreeMap;

use crate::{
    model::Budget,
    policy::{
        Question,
        statement::{Constraint, Policy, Statement},
    },
};

impl Policy {
    /// True only if it allows nothing that `before` does not, however AWS reads it.
    pub fn narrows(&self, before: &Self) -> bool {
        let budget = Budget::of(Budget::STEPS / 2);
        // An unchanged statement keeps its meaning, even where AWS does not document that meaning.
        let is_kept = |deny: &Statement| {
            self.denies()
                .any(|kept| kept.constraints().eq(deny.constraints()))
        };
        let keeps_denies = before.denies().all(is_kept);
        let was_allowed = |allow: &Statement| {
            let mut covers_rest = BTreeMap::new();
            allow.entries().all(|entry| {
                let earlier = before.allows().enumerate().collect();
                allow.is_trivially_covered(allow.entry(entry), earlier, &mut covers_rest, &budget)
            })
        };
        let is_old = |s: &Statement| s.allows && keeps_denies && was_allowed(s);
        let changed = self.statements.iter().filter(|s| !is_old(s));
        let changed = Self::new(changed.cloned().collect());
        (Question::Within.breaches(&changed, before, 1, &budget)).is_empty()
    }

    /// The policy with its Allows cut down to these actions.
    pub fn limited_to(&self, actions: &[&str]) -> Self {
        let limited = |allow: &Statement| {
            let budget = Budget::default();
            let mut kept = actions.to_vec();
            kept.retain(|action| allow.action.passes(action, &budget) || budget.is_spent());
            (!kept.is_empty()).then(|| Statement {
                resource: allow.resource.clone(),
                conditions: allow.conditions.clone(),
                ..Statement::allow(Constraint::actions(kept), Constraint::resource("*"))
            })
        };
        let allows = self.allows().filter_map(limited);
        Self::new(allows.chain(self.denies().cloned()).collect())
    }
}
