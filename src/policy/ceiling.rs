//! Whether a role keeps to a ceiling, which is more than the plain question `within`: exemptions
//! add to the ceiling, and requests that cannot happen do not count.

use std::collections::BTreeMap;

use super::{
    breach::Breach,
    compare::{Question, Scope},
    impossible,
    place::Place,
    statement::{Constraint, Policy, Statement},
};
use crate::model::Budget;

/// AWS answers it whatever a policy says.
const NEEDS_NO_PERMISSION: &str = "sts:GetCallerIdentity";

/// Each grant that has Denies doubles the work. Any more are left out.
const MOST_GRANTS_WITH_DENIES: usize = 6;

/// All of its policies have been filled in, and read as ceilings.
pub struct Ceiling<'a> {
    pub policy: Policy,
    /// What one of these allows passes, whatever `policy` says.
    pub grants: Vec<Policy>,
    /// If set, only the requests that this allows are judged.
    pub only: Option<Policy>,
    pub place: Place<'a>,
}

impl<'a> Ceiling<'a> {
    pub fn new(policy: Policy, place: Place<'a>) -> Self {
        Self {
            policy,
            grants: Vec::new(),
            only: None,
            place,
        }
    }

    /// The first `most` breaches. There are none if each request that the role allows is allowed by
    /// the ceiling or by a grant, or cannot happen.
    pub fn breaches(&self, role: &Policy, most: usize, budget: &Budget) -> Vec<Breach> {
        let role = role.on_real_resources();
        // Most roles pass without anything being set aside, which is quicker to show.
        let is_plain = self.grants.is_empty() && self.only.is_none();
        let scope = Scope {
            needs_no_example: true,
            ..Scope::default()
        };
        let first = if is_plain {
            Question::Within.breaches_in(scope, &role, &self.policy, 1, budget)
        } else {
            self.breaches_but(Vec::new(), scope, &role, 1, budget)
        };
        if first.is_empty() {
            return first;
        }
        let impossible = impossible::requests(&role, &self.policy, budget);
        let scope = Scope {
            place: Some(self.place),
            ..Scope::default()
        };
        self.breaches_but(impossible, scope, &role, most, budget)
    }

    /// The breaches among the requests that none of `never_counted` applies to.
    fn breaches_but(
        &self,
        mut never_counted: Vec<Statement>,
        examples: Scope,
        role: &Policy,
        most: usize,
        budget: &Budget,
    ) -> Vec<Breach> {
        never_counted.push(Statement::allow(
            Constraint::actions([NEEDS_NO_PERMISSION]),
            Constraint::resource("*"),
        ));
        never_counted.extend(self.only.iter().flat_map(Policy::denies).cloned());
        let (with_denies, plain): (Vec<_>, Vec<_>) =
            (self.grants.iter()).partition(|grant| grant.denies().next().is_some());
        never_counted.extend(plain.iter().flat_map(|grant| grant.allows()).cloned());
        let with_denies = Vec::from_iter(with_denies.into_iter().take(MOST_GRANTS_WITH_DENIES));

        let parts = self.parts(role, &plain, budget);
        let mut breaches = Vec::<Breach>::new();
        // A request is outside a grant if it escapes all its Allows, or meets one of its Denies.
        for meets_a_deny in 0..1_usize << with_denies.len() {
            let mut excused = never_counted.clone();
            let mut limits = Vec::from_iter(self.only.iter().map(|it| as_allows(it.allows())));
            for (position, grant) in with_denies.iter().enumerate() {
                if meets_a_deny >> position & 1 == 1 {
                    limits.push(as_allows(grant.denies()));
                } else {
                    excused.extend(grant.allows().cloned());
                }
            }
            let scope = Scope {
                excused: &excused,
                limits: &limits,
                ..examples
            };
            for (part, reference) in &parts {
                let mut found = Question::Within.breaches_in(scope, part, reference, most, budget);
                found.retain(|new| breaches.iter().all(|old| old.path != new.path));
                breaches.extend(found);
                if budget.is_spent() && !breaches.is_empty() {
                    return breaches;
                }
            }
        }
        breaches.sort_by_key(|breach| breach.grant.origin.index);
        breaches.truncate(most);
        breaches
    }

    /// The role in parts, each with what it has to stay within. An Allow whose conditions are copied
    /// from the ceiling means the same in both, even where AWS does not document that meaning, so
    /// it only has to avoid the Denies.
    fn parts(&self, role: &Policy, plain: &[&Policy], budget: &Budget) -> Vec<(Policy, Policy)> {
        let originals = plain.iter().copied().chain([&self.policy]);
        let originals: Vec<_> = originals.flat_map(Policy::allows).enumerate().collect();
        let is_copy = |allow: &&Statement| {
            let mut covers_rest = BTreeMap::new();
            let is_covered = |entry| {
                let action = allow.entry(entry);
                allow.is_trivially_covered(action, originals.clone(), &mut covers_rest, budget)
            };
            !allow.conditions.is_empty() && allow.entries().all(is_covered)
        };
        let (copies, others): (Vec<_>, Vec<_>) = role.allows().partition(is_copy);
        let with_denies = |allows: Vec<&Statement>| {
            Policy::new(allows.into_iter().chain(role.denies()).cloned().collect())
        };

        // The grants' conditions say what type each key has, just as the ceiling's do.
        let mut reference = self.policy.clone();
        let granted = self.grants.iter().chain(&self.only);
        let granted = granted.flat_map(|grant| &grant.statements);
        reference.statements.extend(granted.map(never_applying));
        let mut parts = vec![(with_denies(others), reference.clone())];
        if !copies.is_empty() {
            reference.statements.push(Statement::allow_everything());
            parts.push((with_denies(copies), reference));
        }
        parts
    }
}

impl Policy {
    /// Whether all that it allows are requests that cannot happen.
    pub(super) fn allows_only_the_impossible(&self, budget: &Budget) -> bool {
        let (role, nothing) = (self.on_real_resources(), Self::new(Vec::new()));
        let excused = impossible::requests(&role, &nothing, budget);
        let scope = Scope {
            excused: &excused,
            ..Scope::default()
        };
        !excused.is_empty()
            && (Question::Within.breaches_in(scope, &role, &nothing, 1, budget)).is_empty()
    }
}

fn as_allows<'a>(statements: impl Iterator<Item = &'a Statement>) -> Policy {
    Policy::new(statements.map(|it| it.with_effect(true)).collect())
}

fn never_applying(statement: &Statement) -> Statement {
    Statement {
        conditions: statement.conditions.clone(),
        ..Statement::allow(Constraint::actions([]), Constraint::resource("*"))
    }
}
