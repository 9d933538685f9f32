//! Reads a role from IAM, and no more of it than its tags allow.

use std::collections::BTreeMap;

use super::{
    intent::Desired,
    ownership::{Ownership, may_delete, ownership},
    plan::{Observed, has_attached, lacking_from},
};
use crate::{
    aws::iam::{Client, Error, Role},
    iam_sync::{judge::RoleInNamespace, settings::Settings},
    model::shortened,
    role::iamrole::resource::State,
};

pub enum RoleLookup {
    Missing,
    Foreign(String),
    Own {
        observed: Box<Observed>,
        adopting: bool,
    },
}

/// Which role an Iamrole's owner tags lead to.
pub enum TaggedRoles {
    None,
    One(String),
    /// With the reason and the way out.
    Several(String),
}

/// Whether the role that goes by the Iamrole's name is its own, so that no other need be sought.
pub fn is_own_role(role: Option<&Role>, subject: RoleInNamespace, settings: &Settings) -> bool {
    role.is_some_and(|role| may_delete(role, subject, settings))
}

/// Picks among the roles that were listed with the Iamrole's tags, other than the one `tried`.
pub async fn find_by_tags(
    iam: &Client,
    listed: Vec<String>,
    tried: &str,
    subject: RoleInNamespace<'_>,
    settings: &Settings,
) -> Result<TaggedRoles, Error> {
    let mut names = Vec::new();
    for name in listed {
        if name.eq_ignore_ascii_case(tried) {
            continue;
        }
        // The list may be half an hour old. A role that cannot be read is as it was listed.
        let is_own = match iam.role(&name).await {
            Err(error) if error.is_denied() => true,
            role => role?.is_some_and(|role| ownership(&role, subject, settings) == Ownership::Own),
        };
        names.extend(is_own.then_some(name));
    }
    let by_pattern =
        (settings.pattern()).unrecorded_name(subject.role, subject.namespace.privileged);
    if let Some(name) = by_pattern.ok().filter(|name| names.contains(name)) {
        return Ok(TaggedRoles::One(name));
    }
    if names.len() > 1 {
        return Ok(TaggedRoles::Several(format!(
            "several roles are tagged as this Iamrole's ({}), so none is written to; have the \
             others deleted or retagged in IAM, or one named in status.roleName",
            shortened(&names.join(", "), 600)
        )));
    }
    Ok(names.pop().map_or(TaggedRoles::None, TaggedRoles::One))
}

/// `role` is the one of the desired name.
pub async fn observe(
    iam: &Client,
    role: Option<Role>,
    desired: &Desired,
    subject: RoleInNamespace<'_>,
    settings: &Settings,
) -> Result<RoleLookup, Error> {
    let Some(role) = role else {
        return Ok(RoleLookup::Missing);
    };
    let adopting = match ownership(&role, subject, settings) {
        Ownership::Foreign(why) => return Ok(RoleLookup::Foreign(why)),
        verdict => verdict == Ownership::Adoptable,
    };
    let grants = iam.grants(&role.name).await?;
    let mut unwanted_policies = BTreeMap::new();
    let is_stuck = desired.trust_problem.is_some()
        || subject.role.recorded.state.as_deref() == Some(State::Error.name());
    for arn in lacking_from(&desired.managed_policies, &grants.attached) {
        // Detaching a quarantine policy would widen the role.
        if desired.prune || is_stuck && has_attached(&role, arn) {
            match iam.managed_policy(arn).await {
                Ok(text) => _ = unwanted_policies.insert(arn.clone(), text),
                // It is then detached in its turn, after the trust policy is written.
                Err(error) if error.is_denied() && !desired.prune => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(RoleLookup::Own {
        observed: Box::new(Observed {
            role,
            grants,
            unwanted_policies,
            trusted_principals: subject.role.recorded.trusted_principals.clone(),
            is_settling: false,
        }),
        adopting,
    })
}
