//! What a role may do, given its identity policies and the limits set on it.
//!
//! A request is allowed when no policy denies it, an identity policy allows it, and a policy of
//! every limit allows it. Resource policies, which can allow more, are not considered.

use std::sync::OnceLock;

use super::{
    compare::{Answer, Comparison, Question},
    limit::implied_denies,
    statement::{Policy, Statement},
    variables::Reason,
};
use crate::model::Budget;

/// A role's identity policies, narrowed by its boundary, its session policy and SCPs.
#[derive(Clone, Debug)]
pub struct EffectivePolicy {
    /// The identity policies' statements, then the limits' Denies. An unknown identity policy
    /// is here as an Allow of everything.
    pub(super) merged: Policy,
    /// The Allows of each limit. An unknown policy is here too as an Allow of everything.
    pub(super) limits: Vec<Policy>,
    /// `merged` with the Denies that `limits` imply.
    narrowed: OnceLock<Policy>,
    pub(super) is_identity_known: bool,
    pub(super) are_limits_known: bool,
}

impl EffectivePolicy {
    /// `None` stands for a policy that exists and whose text is not known. Each limit is a set of
    /// policies of which one must allow a request: a boundary, a session policy, one level of SCPs.
    /// So an empty limit allows nothing, and a role without a boundary has no limit for it.
    ///
    /// Statements are told apart by their paths, so parse each policy at a path of its own.
    pub fn new<'a>(
        identity: impl IntoIterator<Item = Option<&'a Policy>>,
        limits: impl IntoIterator<Item = Vec<Option<&'a Policy>>>,
    ) -> Self {
        let mut merged = Policy::new(Vec::new());
        let mut is_identity_known = true;
        for policy in identity {
            match policy {
                Some(policy) => merged.statements.extend_from_slice(&policy.statements),
                None => is_identity_known = false,
            }
        }
        if !is_identity_known {
            merged.statements.push(Statement::allow_everything());
        }

        let mut are_limits_known = true;
        let mut limit_allows = Vec::new();
        for limit in limits {
            let known = limit.iter().flatten();
            let denies = known.clone().flat_map(|policy| policy.denies());
            merged.statements.extend(denies.cloned());
            let mut allows: Vec<_> = known.flat_map(|policy| policy.allows()).cloned().collect();
            if limit.iter().any(Option::is_none) {
                are_limits_known = false;
                allows.push(Statement::allow_everything());
            }
            limit_allows.push(Policy::new(allows));
        }

        Self {
            is_identity_known,
            are_limits_known,
            ..Self::of_parts(merged, limit_allows)
        }
    }

    pub(super) fn of_parts(merged: Policy, limits: Vec<Policy>) -> Self {
        Self {
            merged,
            limits,
            narrowed: OnceLock::new(),
            is_identity_known: true,
            are_limits_known: true,
        }
    }

    /// The identity policies' Allows, with every Deny.
    pub fn own_statements(&self) -> &Policy {
        &self.merged
    }

    pub fn are_limits_known(&self) -> bool {
        self.are_limits_known
    }

    /// The Allows of each limit.
    pub fn limits(&self) -> &[Policy] {
        &self.limits
    }

    pub fn statements(&self) -> impl Iterator<Item = &Statement> {
        let policies = [&self.merged].into_iter().chain(&self.limits);
        policies.flat_map(|policy| &policy.statements)
    }

    /// One policy that allows at least all that the role may do; `None` if an identity policy is
    /// unknown. Its Allows are those of the identity policies, with their paths, and the limits
    /// add only Denies. With one identity policy and no limits, it is that policy.
    ///
    /// It is exact if all is known and each limit allows everything, has one Allow, or has Allows
    /// whose `Action` lists plainly do not overlap. Where several Allows of a limit may cover one
    /// action, it keeps all their resources together, and only the conditions that they share. It
    /// is also wider if a limit is too large to rewrite within the step budget.
    pub fn upper_bound(&self) -> Option<&Policy> {
        let narrow = || {
            let binding = self
                .limits
                .iter()
                .filter(|it| !it.has_allow_of_everything());
            let implied = binding.flat_map(|limit| implied_denies(limit, &self.merged));
            Policy::new(
                self.merged
                    .statements
                    .iter()
                    .cloned()
                    .chain(implied)
                    .collect(),
            )
        };
        self.is_identity_known.then(|| match self.limits[..] {
            [] => &self.merged,
            _ => self.narrowed.get_or_init(narrow),
        })
    }

    /// Asks the question with the role as the candidate. It is exact where all is known.
    ///
    /// An unknown policy may allow anything, so `Holds` rests on the known ones alone. It may also
    /// deny anything, so no request is certain to be allowed, and the answer is never `Refuted`.
    pub fn ask(&self, question: Question, reference: &Policy, budget: &Budget) -> Answer {
        let comparison =
            Comparison::new(question, &self.merged, reference, budget).limited_by(&self.limits);
        let is_known = self.is_identity_known && self.are_limits_known;
        match comparison.answer() {
            Answer::Refuted(_) if !is_known => Answer::Undecided(Reason::UnknownPolicy),
            answer => answer,
        }
    }
}
