//! How many roles a namespace may have. Past the limit, only the newest are held back.

use super::{RoleInNamespace, Trigger};
use crate::{
    iam_sync::legacy,
    model::{Enforcement, FieldPath, Finding, Rule},
    role::{
        guardrail::Guardrail,
        iamrole::parsed::{ADDITIONAL_ROLE, ParsedIamrole},
    },
};

pub fn is_additional(role: &ParsedIamrole) -> bool {
    role.annotation(ADDITIONAL_ROLE).is_some()
}

/// iam-manager counts additional roles apart, and allows one.
pub fn legacy(case: RoleInNamespace, trigger: Trigger, config: &legacy::Config) -> Option<Finding> {
    let additional = is_additional(case.role);
    let (limit, what) = match additional {
        true => (1, "additional role"),
        false => (config.max_roles, "role"),
    };
    let trigger = match trigger {
        Trigger::Update { before } if is_additional(before) != additional => Trigger::Create,
        other => other,
    };
    let rivals = |(all, additional_ones)| match additional {
        true => additional_ones,
        false => all - additional_ones,
    };
    over(
        case,
        trigger,
        rivals,
        limit,
        what,
        "iam-manager's ConfigMap",
    )
}

pub fn of_guardrail(
    case: RoleInNamespace,
    trigger: Trigger,
    guardrail: &Guardrail,
) -> Option<Finding> {
    let (limit, source) = (
        guardrail.max_roles()? as usize,
        format_args!("guardrail {:?}", guardrail.name.as_str()),
    );
    let finding = over(case, trigger, |(all, _)| all, limit, "role", source)?;
    Some(guardrail.enforce(finding))
}

/// How many roles come before this one, and how many of those are additional roles.
fn count_ahead(case: RoleInNamespace, trigger: Trigger) -> (usize, usize) {
    let is_new = matches!(trigger, Trigger::Create) && !case.stored.is_from_files();
    let older = (!is_new).then(|| case.stored.count_older(case.role));
    older.flatten().unwrap_or_else(|| {
        let additional = case.neighbours().filter(|other| is_additional(other));
        (case.neighbours().count(), additional.count())
    })
}

/// `rivals` picks from `count_ahead` the number of roles that share the limit.
fn over(
    case: RoleInNamespace,
    trigger: Trigger,
    rivals: impl Fn((usize, usize)) -> usize,
    limit: usize,
    what: &str,
    source: impl std::fmt::Display,
) -> Option<Finding> {
    if case.stored.len() < limit || rivals(count_ahead(case, trigger)) < limit {
        return None;
    }
    let verb = if limit == 1 { " is" } else { "s are" };
    let why = format!(
        "only {limit} {what}{verb} allowed per namespace by {source}; delete another Iamrole, or \
         ask the platform team for more"
    );
    let finding = Finding::refusal(Rule::IamQuota, FieldPath::of("metadata.namespace"), why);
    // An edit adds no role, and refusing it would only stop a repair.
    Some(match trigger {
        Trigger::Update { .. } => finding.under(Enforcement::Warn),
        Trigger::Create | Trigger::Sync => finding,
    })
}
