//! Rules for an Iamrole's names and annotations.

use super::{Case, Occasion};
use crate::{
    finding::{FieldPath, Finding},
    iam::{
        declared::{ADDITIONAL_ROLE, DELETION_POLICY, PAUSED, SERVICE_ACCOUNTS},
        naming,
        settings::Settings,
    },
};

const LONGEST_LEGACY_NAME: usize = 52;
/// More would not fit in the largest trust policy that AWS grants.
const MOST_SERVICE_ACCOUNTS: usize = 32;

pub fn judge(case: Case, occasion: Occasion, settings: &Settings) -> Vec<Finding> {
    let mut findings = service_accounts(case, occasion);
    // These guard what is being written. What is already stored has to keep working.
    if !matches!(occasion, Occasion::Sync) {
        findings.extend(switches(case, occasion));
        findings.extend(names(case, occasion, settings));
        findings.extend(missing_trust(case, settings));
    }
    findings
}

fn service_accounts(case: Case, occasion: Occasion) -> Vec<Finding> {
    let refusal = |why| {
        Finding::refusal(
            "iam-service-account",
            FieldPath::annotation(SERVICE_ACCOUNTS),
            why,
        )
    };
    let names = case.role.service_accounts();
    if names.len() > MOST_SERVICE_ACCOUNTS {
        return vec![refusal(format!(
            "at most {MOST_SERVICE_ACCOUNTS} service accounts can share a role"
        ))];
    }
    let is_new = |name| match occasion {
        Occasion::Create => true,
        Occasion::Update { before } => !before.service_accounts().contains(&name),
        Occasion::Sync => false,
    };
    let problem = |name| {
        if !is_object_name(name) {
            return Some(format!(
                "{name:?} is not a ServiceAccount's name; separate names with commas"
            ));
        }
        if !is_new(name) {
            return None;
        }
        let user = case
            .stored
            .user_of_service_account(name, &case.role.key.name)?;
        Some(format!(
            "the Iamrole {:?} already uses the ServiceAccount {name:?}, which can have only one \
             role; remove it there first",
            user.key.name
        ))
    };
    names.into_iter().filter_map(problem).map(refusal).collect()
}

fn is_object_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label = |label: &str| {
        label.starts_with(is_plain)
            && label.ends_with(is_plain)
            && label.chars().all(|c| is_plain(c) || c == '-')
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

fn switches(case: Case, occasion: Occasion) -> impl Iterator<Item = Finding> {
    type Test = fn(&str) -> bool;
    let rules: [(_, Test, _); 3] = [
        (
            DELETION_POLICY,
            |value| ["Retain", "Delete"].contains(&value),
            "write Retain or Delete",
        ),
        (
            PAUSED,
            |value| ["true", "false"].contains(&value),
            "write \"true\" or \"false\"",
        ),
        (
            ADDITIONAL_ROLE,
            |value| value.len() <= 3 && value.chars().all(naming::is_name_character),
            "use 1 to 3 letters, digits and _+=,.@-",
        ),
    ];
    rules.into_iter().filter_map(move |(name, is_valid, advice)| {
        let value = case.role.annotation(name).filter(|value| !is_valid(value))?;
        let was_there = matches!(occasion, Occasion::Update { before } if before.annotation(name) == Some(value));
        let why = format!("{value:?} is not allowed; {advice}");
        (!was_there).then(|| Finding::refusal("iam-annotation", FieldPath::annotation(name), why))
    })
}

fn names(case: Case, occasion: Occasion, settings: &Settings) -> Vec<Finding> {
    let (role, privileged) = (case.role, case.namespace.privileged);
    let (mut findings, is_new) = (Vec::new(), matches!(occasion, Occasion::Create));
    if is_new && settings.legacy.is_some() && role.key.name.len() > LONGEST_LEGACY_NAME {
        let why = format!("must be no more than {LONGEST_LEGACY_NAME} characters");
        findings.push(Finding::refusal(
            "iam-name",
            FieldPath::of("metadata.name"),
            why,
        ));
    }
    let asked = role
        .spec
        .as_ref()
        .ok()
        .and_then(|spec| spec.role_name.as_deref());
    let ignored = match (asked, role.recorded.name.as_deref()) {
        (Some(asked), Some(name)) if asked != name => {
            Some(format!("the role is already named {name}"))
        }
        (Some(_), None) if !privileged => {
            Some("only a privileged namespace names its roles".into())
        }
        _ => None,
    };
    if let Some(why) = ignored {
        let why = format!("is ignored: {why}");
        findings.push(Finding::warning(
            "iam-name",
            FieldPath::of("spec.RoleName"),
            why,
        ));
    }
    // A pattern that works for no role is the platform's to mend, and shows in the status.
    let names_itself = asked.is_some() && privileged;
    if let Err(why) = settings.name_of(role, privileged)
        && (names_itself || settings.pattern().glob().is_ok())
    {
        let path = FieldPath::of(if names_itself {
            "spec.RoleName"
        } else {
            "metadata.name"
        });
        findings.push(Finding::refusal("iam-name", path, why));
    }
    findings
}

fn missing_trust(case: Case, settings: &Settings) -> Option<Finding> {
    let trusts_nobody = case
        .role
        .spec
        .as_ref()
        .is_ok_and(|spec| spec.trust.is_none())
        && case.role.service_accounts().is_empty()
        && settings.default_trust().is_none();
    let path = || FieldPath::of("spec.AssumeRolePolicyDocument");
    trusts_nobody.then(|| Finding::warning("iam-no-trust", path(), crate::iam::trust::MISSING))
}
