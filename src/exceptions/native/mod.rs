//! Policies from which Kyverno generates one of the API server's own admission policies.
//!
//! Kyverno copies into it the conditions of every exception that has the policy's name, whatever
//! kind the exception gives. If the API server refuses the result, the last copy stays in force,
//! with the exceptions that have since been deleted or have expired.

pub mod classic;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use super::{
    bypass::CONDITION_SUFFIX,
    judge::{MOST_SHOWN, Rules},
    kyverno::{
        Group,
        policy::{Policy, PolicyKind},
    },
    quoted,
    summary::{CelScope, Scope, Summary, condition_path},
};
use crate::model::{FieldPath, Finding, Key, Rule, is_qualified_name};

/// The API server's limit on the match conditions of one policy.
pub const MOST_CONDITIONS: usize = 64;

fn refusal(path: FieldPath, what: &str, policy: &Policy, advice: &str) -> Finding {
    let why = format!(
        "{what}, so Kyverno could no longer update the native admission policy that {} generates; \
         {advice}",
        quoted(&policy.name)
    );
    Finding::refusal(Rule::ExceptionNative, path, why)
}

/// What would stop a native policy even if this were its only exception.
pub fn faults(exception: &Summary, rules: &Rules) -> Vec<Finding> {
    let policies = rules.native_policies(exception);
    let (Some((_, policy)), Ok(scope)) = (policies.first(), &exception.scope) else {
        return Vec::new();
    };
    match scope {
        Scope::Classic { if_native, .. } => {
            let name = |mut fault: Finding| {
                let policy = quoted(&policy.name);
                fault.message = format!(
                    "{policy} generates a native admission policy, {}",
                    fault.message
                );
                fault
            };
            if_native.iter().cloned().map(name).collect()
        }
        Scope::Cel(scope) => {
            let unquotable = scope.unquotable.clone().map(|path| {
                let what = "holds a quote, a backslash or a line break";
                refusal(path, what, policy, "remove it")
            });
            (repeated_policy(exception, &policies).into_iter())
                .chain(unquotable)
                .chain(bad_names(scope, policy))
                .take(MOST_SHOWN)
                .collect()
        }
    }
}

/// Kyverno copies the conditions once for each time that the name is listed.
fn repeated_policy(exception: &Summary, policies: &[(usize, &Policy)]) -> Option<Finding> {
    let mut seen = HashSet::new();
    let (index, policy) = policies
        .iter()
        .find(|(_, policy)| !seen.insert((policy.kind, &policy.name)))?;
    let what = "repeats a name, which repeats the conditions whatever the kind";
    let path = exception.policy_name_path(*index);
    Some(refusal(path, what, policy, "list it once"))
}

fn bad_names<'a>(scope: &'a CelScope, policy: &'a Policy) -> impl Iterator<Item = Finding> + 'a {
    let mut seen = HashSet::new();
    let names = scope.condition_names.iter().enumerate();
    names.filter_map(move |(index, name)| {
        let (what, advice) = if !is_qualified_name(name) {
            (
                "is not a valid name for a match condition",
                "use up to 63 letters, digits, dots, hyphens and underscores, with a letter or a \
                 digit at each end",
            )
        } else if name.ends_with(CONDITION_SUFFIX) {
            ("may be needed by a PolicyBypass", "choose another name")
        } else if !seen.insert(name) {
            ("is the name of an earlier condition", "give each its own")
        } else {
            return None;
        };
        let what = format!("{} {what}", quoted(name));
        Some(refusal(
            condition_path(index, "name"),
            &what,
            policy,
            advice,
        ))
    })
}

/// The native policies that it names, each once.
pub fn policies_of<'a>(exception: &Summary, rules: &'a Rules) -> Vec<&'a Policy> {
    let mut seen = HashSet::new();
    let policies = rules
        .native_policies(exception)
        .into_iter()
        .map(|(_, policy)| policy);
    policies
        .filter(|policy| seen.insert((policy.kind, &policy.name)))
        .collect()
}

/// The match conditions that each native policy has so far: its own, those of the bypasses, and
/// those of the exceptions added.
pub struct MatchConditions<'a> {
    rules: &'a Rules,
    by_policy: HashMap<(PolicyKind, &'a str), PolicyConditions>,
}

#[derive(Default)]
struct PolicyConditions {
    count: usize,
    /// By name, with the exception that has it; `None` for the policy's own.
    names: HashMap<String, Option<Key>>,
    /// How many of the conditions each exception has.
    count_by_exception: HashMap<Key, usize>,
}

impl<'a> MatchConditions<'a> {
    pub fn new(rules: &'a Rules) -> Self {
        let mut by_policy = HashMap::new();
        let native = rules.policies().iter().filter(|policy| policy.native);
        for policy in native.filter(|policy| policy.kind.group == Group::Cel) {
            let own = policy.condition_names.iter();
            let conditions = PolicyConditions {
                count: own.len(),
                names: own.map(|name| (name.clone(), None)).collect(),
                count_by_exception: HashMap::new(),
            };
            by_policy.insert((policy.kind, &*policy.name), conditions);
        }
        // A bypass counts as one condition, whether or not its exception has been written yet.
        for bypass in &rules.bypasses {
            for name in bypass.desired(Group::Cel, rules).policies {
                for policy in rules.policies_named(&name) {
                    if let Some(conditions) = by_policy.get_mut(&(policy.kind, &*policy.name)) {
                        conditions.count += 1;
                    }
                }
            }
        }
        Self { rules, by_policy }
    }

    /// If another version of it has been added, the names of both are taken.
    pub fn add(&mut self, exception: &Summary) {
        let policies = policies_of(exception, self.rules);
        self.update(exception, policies, PolicyConditions::add);
    }

    /// Adds it only to those of `wanted` that it names, at a cost that does not grow with the
    /// other policies that it names.
    pub fn add_to(&mut self, wanted: &[&'a Policy], exception: &Summary) {
        let named = wanted
            .iter()
            .filter(|it| exception.policies.contains(&it.name));
        self.update(exception, named.copied().collect(), PolicyConditions::add);
    }

    /// Adds it in place of an earlier version.
    pub fn replace(&mut self, exception: &Summary) {
        let policies = policies_of(exception, self.rules);
        self.update(exception, policies, |conditions, key, scope| {
            conditions.remove(key);
            conditions.add(key, scope);
        });
    }

    fn update(
        &mut self,
        exception: &Summary,
        policies: Vec<&'a Policy>,
        change: fn(&mut PolicyConditions, &Key, &CelScope),
    ) {
        let Some(scope) = exception.cel() else {
            return;
        };
        if policies.is_empty() || self.rules.is_bypass(exception) {
            return;
        }
        let key = Key::new(&exception.namespace, &exception.name);
        for policy in policies {
            let conditions = self.by_policy.entry((policy.kind, &policy.name));
            change(conditions.or_default(), &key, scope);
        }
    }

    /// Why the exception cannot be added to those before it.
    pub fn conflicts(&self, exception: &Summary) -> Vec<Finding> {
        let Some(scope) = exception.cel().filter(|it| !it.condition_names.is_empty()) else {
            return Vec::new();
        };
        let key = Key::new(&exception.namespace, &exception.name);
        let policies = self.rules.native_policies(exception).into_iter();
        let conflicts = policies.filter_map(|(_, policy)| {
            let conditions = self.by_policy.get(&(policy.kind, &*policy.name))?;
            Some(conditions.conflicts(&key, scope, policy))
        });
        conflicts.flatten().take(MOST_SHOWN).collect()
    }

    /// Whether the API server would refuse a native policy of that name for its many conditions.
    pub fn is_overfull(&self, name: &str) -> bool {
        self.rules.policies_named(name).iter().any(|policy| {
            let conditions = self.by_policy.get(&(policy.kind, &*policy.name));
            conditions.is_some_and(|conditions| conditions.count > MOST_CONDITIONS)
        })
    }
}

impl PolicyConditions {
    fn add(&mut self, key: &Key, scope: &CelScope) {
        let earlier = self.count_of(key).unwrap_or_default();
        let count = scope.condition_names.len().max(earlier);
        let was_overfull = self.count > MOST_CONDITIONS;
        self.count += count - earlier;
        // Once the policy is past its limit, only the count matters.
        if was_overfull || count == 0 {
            return;
        }
        self.count_by_exception.insert(key.clone(), count);
        for name in scope.condition_names.iter() {
            let holder = self.names.entry(name.into());
            holder.or_insert_with(|| Some(key.clone()));
        }
    }

    fn remove(&mut self, key: &Key) {
        if let Some(count) = self.count_of(key) {
            self.count -= count;
            self.count_by_exception.remove(key);
            self.names.retain(|_, holder| holder.as_ref() != Some(key));
        }
    }

    /// An exception with only a `generateName` replaces none.
    fn count_of(&self, key: &Key) -> Option<usize> {
        self.count_by_exception
            .get(key)
            .copied()
            .filter(|_| !key.name.is_empty())
    }

    fn conflicts(&self, key: &Key, scope: &CelScope, policy: &Policy) -> Vec<Finding> {
        let (own, replaced) = (&key.namespace, self.count_of(key));
        let before = self.count - replaced.unwrap_or_default();
        let more = scope.condition_names.len();
        if before + more > MOST_CONDITIONS {
            let what = format!(
                "would add {more} to the {before} conditions of the policy and its other \
                 exceptions, past the API server's limit of {MOST_CONDITIONS}"
            );
            let advice = "join conditions with || into one, or remove an exception";
            let path = FieldPath::of("spec.matchConditions");
            return vec![refusal(path, &what, policy, advice)];
        }
        let names = scope.condition_names.iter().enumerate();
        let conflicts = names.filter_map(|(index, name)| {
            let holder = match self.names.get(name)? {
                None => "the policy itself".to_owned(),
                Some(other) if other == key && replaced.is_some() => return None,
                Some(other) if other.namespace == *own => format!("the exception {other}"),
                // The message must not reveal another team's exceptions to this author.
                Some(_) => "an exception in another namespace".to_owned(),
            };
            let what = format!("{} is already a condition's name in {holder}", quoted(name));
            let advice = format!("choose a name of its own, such as one that starts with {own}/");
            Some(refusal(
                condition_path(index, "name"),
                &what,
                policy,
                &advice,
            ))
        });
        conflicts.collect()
    }
}
