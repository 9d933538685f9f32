//! How many roles a namespace may have. Past the limit, only the newest are held back.

use super::{Case, Occasion};
use crate::{
    finding::{Enforcement, FieldPath, Finding},
    iam::{
        declared::{ADDITIONAL_ROLE, Declared},
        guardrail::Guardrail,
        legacy,
    },
};

pub const OVER_QUOTA: &str = "iam-quota";

/// iam-manager counts additional roles apart, and allows one.
pub fn legacy(case: Case, occasion: Occasion, config: &legacy::Config) -> Option<Finding> {
    let is_additional = |role: &Declared| role.annotation(ADDITIONAL_ROLE).is_some();
    let additional = is_additional(case.role);
    let (limit, what) = match additional {
        true => (1, "additional role"),
        false => (config.max_roles, "role"),
    };
    let occasion = match occasion {
        Occasion::Update { before } if is_additional(before) != additional => Occasion::Create,
        other => other,
    };
    let rivals = case
        .neighbours()
        .filter(|other| is_additional(other) == additional);
    over(
        case,
        occasion,
        rivals,
        limit,
        what,
        "iam-manager's ConfigMap",
    )
}

pub fn of_guardrail(case: Case, occasion: Occasion, guardrail: &Guardrail) -> Option<Finding> {
    let (limit, source) = (
        guardrail.max_roles()? as usize,
        format_args!("guardrail {:?}", guardrail.name()),
    );
    let finding = over(case, occasion, case.neighbours(), limit, "role", source)?;
    Some(finding.under(guardrail.enforcement()))
}

fn over<'a>(
    case: Case,
    occasion: Occasion,
    rivals: impl Iterator<Item = &'a Declared>,
    limit: usize,
    what: &str,
    source: impl std::fmt::Display,
) -> Option<Finding> {
    if case.stored.len() < limit {
        return None;
    }
    let is_ahead = |other: &&Declared| {
        matches!(occasion, Occasion::Create) || other.seniority() < case.role.seniority()
    };
    if rivals.filter(is_ahead).take(limit).count() < limit {
        return None;
    }
    let verb = if limit == 1 { " is" } else { "s are" };
    let why = format!(
        "only {limit} {what}{verb} allowed per namespace by {source}; delete another Iamrole, or \
         ask the platform team for more"
    );
    let finding = Finding::refusal(OVER_QUOTA, FieldPath::of("metadata.namespace"), why);
    // An edit adds no role, and refusing it would only stop a repair.
    Some(match occasion {
        Occasion::Update { .. } => finding.under(Enforcement::Warn),
        Occasion::Create | Occasion::Sync => finding,
    })
}
