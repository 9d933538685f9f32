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
pub fn legacy(
    subject: RoleInNamespace,
    trigger: Trigger,
    config: &legacy::Config,
) -> Option<Finding> {
    let additional = is_additional(subject.role);
    let (limit, what) = if additional {
        (1, "additional role")
    } else {
        (config.max_roles, "role")
    };
    let trigger = match trigger {
        Trigger::Update { before } if is_additional(before) != additional => Trigger::Create,
        other => other,
    };
    let count_sharing = |(all, additional_ones)| {
        if additional {
            additional_ones
        } else {
            all - additional_ones
        }
    };
    over_limit(
        subject,
        trigger,
        count_sharing,
        limit,
        what,
        "iam-manager's ConfigMap",
    )
}

pub fn judge_max_roles(
    subject: RoleInNamespace,
    trigger: Trigger,
    guardrail: &Guardrail,
) -> Option<Finding> {
    let (limit, source) = (
        guardrail.max_roles()? as usize,
        format_args!("guardrail {:?}", guardrail.name.as_str()),
    );
    let finding = over_limit(subject, trigger, |(all, _)| all, limit, "role", source)?;
    Some(guardrail.enforce(finding))
}

/// How many roles come before this one, and how many of those are additional roles.
fn count_ahead(subject: RoleInNamespace, trigger: Trigger) -> (usize, usize) {
    let is_new = matches!(trigger, Trigger::Create) && !subject.stored.is_from_files();
    let older = (!is_new).then(|| subject.stored.count_older(subject.role));
    older.flatten().unwrap_or_else(|| {
        let additional = subject.neighbours().filter(|other| is_additional(other));
        (subject.neighbours().count(), additional.count())
    })
}

/// `count_sharing` picks from `count_ahead` the number of roles that share the limit.
fn over_limit(
    subject: RoleInNamespace,
    trigger: Trigger,
    count_sharing: impl Fn((usize, usize)) -> usize,
    limit: usize,
    what: &str,
    source: impl std::fmt::Display,
) -> Option<Finding> {
    if subject.stored.len() < limit || count_sharing(count_ahead(subject, trigger)) < limit {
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
