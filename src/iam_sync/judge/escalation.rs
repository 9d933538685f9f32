//! The escalation paths that an Iamrole opens in its namespace.
//!
//! Whoever can create a pod in a namespace holds all its roles, so their actions count together.
//! Each role is analysed alone, as one role's Deny does not bind another.

use super::{
    RoleInNamespace, Rules, Trigger,
    holders::{Holders, LAST, is_in_state, presence},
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

/// `is_enforced` says that a role which opens a path is held back, and not only warned of.
pub fn find(
    subject: RoleInNamespace,
    trigger: Trigger,
    rules: &Rules,
    policy: &Policy,
    is_enforced: bool,
) -> Escalations {
    let Some(own) = subject.role.spec_actions_from(policy) else {
        return Escalations::default();
    };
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
    let gather = || Holders::new(subject.stored.oldest_first(), is_enforced, passes_alone);
    let nobody = Holders::default();
    let holders = if own.has_partial() {
        subject.stored.holders.get_or_init(gather)
    } else {
        &nobody
    };
    if !is_admission {
        return Escalations {
            open: as_stored(subject, subject.role, own, holders),
            were_open: false,
        };
    }
    let open = holders.open_paths(&subject.role.key.name, own, |_| LAST);
    let were_open = match trigger {
        Trigger::Update { before } if open.iter().any(|path| !path.confined) => {
            adds_nothing(subject, before, policy, &open, holders)
        }
        _ => false,
    };
    Escalations { open, were_open }
}

/// The paths that a stored role is blamed for.
fn as_stored(
    subject: RoleInNamespace,
    role: &ParsedIamrole,
    own: &EscalationActions,
    holders: &Holders,
) -> Vec<OpenPath> {
    if !own.has_partial() {
        return holders.open_paths(&role.key.name, own, |_| LAST);
    }
    // Among files, a second object of the same name is an edit that comes last.
    let is_edit = |stored: &ParsedIamrole| subject.stored.is_from_files() && stored != role;
    let position = subject.stored.position(role);
    let position = position.filter(|(_, stored)| !is_edit(stored));
    let rank = |path: &_| position.map_or(LAST, |(at, _)| (presence(role, path), at));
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
    let is_held_back = before.spec_actions_from(&old_policy).is_none_or(|old| {
        let stored = as_stored(subject, before, old, holders);
        stored.iter().any(|path| !path.confined)
    });
    let paths = open.iter().filter(|it| !it.confined).map(|it| it.path);
    let actions: Vec<_> = paths.flat_map(EscalationPath::actions).collect();
    !is_held_back && policy.limited_to(&actions).narrows(&old_policy)
}
