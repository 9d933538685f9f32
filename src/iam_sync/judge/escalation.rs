//! The escalation paths that an Iamrole opens in its namespace.
//!
//! Whoever can create a pod in a namespace holds all its roles, so their actions count together.
//! Each role is analysed alone, as one role's Deny does not bind another.

use serde_json::Value;

use super::{
    RoleInNamespace, Rules, Trigger,
    holders::{Holders, LAST, is_in_state},
    judge_alone,
};
use crate::{
    model::Finding,
    policy::{EscalationActions, EscalationPath, Policy},
    role::{
        guardrail::{Escalations, OpenPath},
        iamrole::{parsed::ParsedIamrole, resource::State},
    },
};

/// The paths for which the role would be refused if this were its policy.
pub fn refused_paths(subject: RoleInNamespace, rules: &Rules, document: &Value) -> Vec<OpenPath> {
    let role = subject.role.with_policy(document);
    let Some(policy) = role.policy() else {
        return Vec::new();
    };
    let subject = RoleInNamespace {
        role: &role,
        ..subject
    };
    let applying = rules.for_role(&role, subject.namespace);
    let mut open = find(subject, Trigger::Sync, rules, &policy).open;
    open.retain(|it| !it.confined && applying.refuses_path(it.path));
    open
}

pub fn find(
    subject: RoleInNamespace,
    trigger: Trigger,
    rules: &Rules,
    policy: &Policy,
) -> Escalations {
    if (subject.role.spec_actions_from(policy)).is_none_or(EscalationActions::is_empty) {
        return Escalations::default();
    }
    let scope = subject.escalation_scope(rules);
    let own = &subject.role.actions_in(scope).unwrap_or_default();
    let is_admission = !matches!(trigger, Trigger::Sync) && !subject.stored.is_from_files();
    // Admission has no time to judge the other roles, so it reads their statuses.
    let passes_alone = |role: &ParsedIamrole| {
        if is_admission {
            ![State::PolicyNotAllowed, State::RolesMaxLimitReached]
                .iter()
                .any(|state| is_in_state(role, *state))
        } else {
            let findings =
                judge_alone(RoleInNamespace { role, ..subject }, trigger, rules).findings;
            !findings.iter().any(Finding::refuses)
        }
    };
    let is_refused_for = |role: &ParsedIamrole, path: &EscalationPath| {
        rules.for_role(role, subject.namespace).refuses_path(path)
    };
    let gather = || {
        Holders::new(
            subject.stored.oldest_first(),
            scope,
            is_refused_for,
            passes_alone,
        )
    };
    let nobody = Holders::nobody(scope);
    let holders = if own.has_partial() {
        subject.stored.holders.get_or_init(gather)
    } else {
        &nobody
    };
    if !is_admission {
        // Where an exemption named only some roles, those answer for its paths once it has expired.
        let expired = rules.for_role(subject.role, subject.namespace).expired;
        let goes_last = |path: &_| expired.iter().any(|it| it.names_roles() && it.lifts(path));
        return Escalations {
            open: as_stored(subject, subject.role, own, holders, &goes_last),
            were_open: false,
            scope: scope.clone(),
        };
    }
    let open = holders.open_paths(&subject.role.key.name, own, |_| LAST);
    let were_open = match trigger {
        Trigger::Update { before } if open.iter().any(|path| !path.confined) => {
            adds_nothing(subject, before, policy, &open, holders)
        }
        _ => false,
    };
    Escalations {
        open,
        were_open,
        scope: scope.clone(),
    }
}

/// The paths that a stored role is blamed for.
fn as_stored(
    subject: RoleInNamespace,
    role: &ParsedIamrole,
    own: &EscalationActions,
    holders: &Holders,
    goes_last: &dyn Fn(&EscalationPath) -> bool,
) -> Vec<OpenPath> {
    if !own.has_partial() {
        return holders.open_paths(&role.key.name, own, |_| LAST);
    }
    // Among files, a second object of the same name is an edit that comes last.
    let is_edit = |stored: &ParsedIamrole| subject.stored.is_from_files() && stored != role;
    let position = subject.stored.position(role);
    let position = position.filter(|(_, stored)| !is_edit(stored));
    let rank = |path: &_| match position {
        None => LAST,
        Some(_) if goes_last(path) => (holders.presence(role, path), usize::MAX),
        Some((at, _)) => (holders.presence(role, path), at),
    };
    holders.open_paths(&role.key.name, own, rank)
}

/// Refusing a narrowing would stop a repair. A role that is not held back may also change in
/// whatever has no part in the paths.
fn adds_nothing(
    subject: RoleInNamespace,
    before: &ParsedIamrole,
    policy: &Policy,
    open: &[OpenPath],
    holders: &Holders,
) -> bool {
    let Some(old_policy) = before.policy() else {
        return false;
    };
    if policy.narrows(&old_policy) {
        return true;
    }
    let is_held_back = before.actions_in(&holders.scope).is_none_or(|old| {
        let stored = as_stored(subject, before, &old, holders, &|_| false);
        stored.iter().any(|path| !path.confined)
    });
    let paths = open.iter().filter(|it| !it.confined).map(|it| it.path);
    let actions: Vec<_> = paths.flat_map(EscalationPath::actions).collect();
    !is_held_back && policy.limited_to(&actions).narrows(&old_policy)
}
