//! Which ServiceAccounts to annotate for IRSA, and which to release.

use std::sync::Arc;

use super::service_accounts::{Binding, WantedBindings};
use crate::{
    iam_sync::{judge::RoleInNamespace, trust::MOST_SERVICE_ACCOUNTS},
    model::is_object_name,
};

#[derive(Debug, Default)]
pub struct BindingPlan<'a> {
    /// Those that this Iamrole may have annotated, and no longer names.
    pub release: Vec<&'a str>,
    pub annotate: Vec<&'a str>,
    /// Those that another Iamrole has, each with that Iamrole's name.
    pub taken: Vec<(&'a str, &'a str)>,
}

/// `held` are the namespace's ServiceAccounts.
pub fn plan_bindings<'a>(
    subject: RoleInNamespace<'a>,
    wanted: WantedBindings<'a>,
    held: &'a [Arc<Binding>],
) -> BindingPlan<'a> {
    let iamrole = &subject.role.key.name;
    let marked = held
        .iter()
        .filter(|it| it.bound_by.as_ref() == Some(iamrole));
    // The cache may not show yet one that was annotated a moment ago.
    let mut release = subject.role.service_accounts();
    release.truncate(MOST_SERVICE_ACCOUNTS);
    release.retain(|name| is_object_name(name));
    release.extend(marked.map(|binding| binding.name.as_str()));
    release.retain(|name| !wanted.names.iter().chain(wanted.kept).any(|it| it == name));
    release.sort_unstable();
    release.dedup();
    let mut plan = BindingPlan {
        release,
        ..BindingPlan::default()
    };
    for name in wanted.names {
        let held = held.iter().find(|it| it.name == *name);
        let held_arn = held.and_then(|held| held.role_arn.as_deref());
        let is_done = held.map_or(wanted.awaits_accounts, |it| {
            it.bound_by.is_some() && it.works_for(wanted.role_arn, wanted.regional_sts)
        });
        if held_arn != Some(wanted.role_arn)
            && let Some(rival) = rival(subject, name, held_arn)
        {
            plan.taken.push((name, rival));
        } else if !is_done {
            plan.annotate.push(name);
        }
    }
    plan
}

/// Another Iamrole with a better claim to the ServiceAccount: the one whose role it already
/// points at, or else an older one.
fn rival<'a>(subject: RoleInNamespace<'a>, name: &str, held_arn: Option<&str>) -> Option<&'a str> {
    let mut claimants = subject
        .neighbours()
        .filter(|other| other.uses_service_account(name));
    let winner = claimants.find(|other| {
        let holds_it = held_arn.is_some() && other.recorded.arn.as_deref() == held_arn;
        holds_it || other.seniority() < subject.role.seniority()
    });
    winner.map(|winner| winner.key.name.as_str())
}
