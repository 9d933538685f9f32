//! Rules for an Iamrole's names and annotations.

use super::{RoleInNamespace, Trigger};
use crate::{
    iam_sync::{
        naming,
        settings::Settings,
        trust::{self, MOST_SERVICE_ACCOUNTS, TrustError},
    },
    model::{FieldPath, Finding, Rule, is_object_name, quoted},
    policy::{self, MOST_TRUST_CHARACTERS, USUAL_TRUST_CHARACTERS},
    role::{
        document::statements,
        iamrole::parsed::{
            ADDITIONAL_ROLE, CREATE_SERVICE_ACCOUNTS, DELETION_POLICY, PAUSED, POD_IDENTITY,
            ParsedIamrole, SERVICE_ACCOUNTS,
        },
    },
};

const LONGEST_LEGACY_NAME: usize = 52;
const MOST_DROPPED_WARNINGS: usize = 10;
const TRUST: &str = "spec.AssumeRolePolicyDocument";

pub fn judge(subject: RoleInNamespace, trigger: Trigger, settings: &Settings) -> Vec<Finding> {
    let mut findings = service_accounts(subject, trigger, SERVICE_ACCOUNTS);
    findings.extend(service_accounts(subject, trigger, POD_IDENTITY));
    // These rules apply only at admission, so that a stored role keeps working.
    if !matches!(trigger, Trigger::Sync) {
        findings.extend(shared_across_annotations(subject));
        findings.extend(annotation_values(subject, trigger));
        findings.extend(names(subject, trigger, settings));
        findings.extend(missing_trust(subject, settings));
        findings.extend(pod_identity(subject.role, trigger, settings));
        findings.extend(long_trust(subject.role, trigger, settings));
        findings.extend(dropped_trust(subject.role, settings));
    }
    findings
}

fn service_accounts(
    subject: RoleInNamespace,
    trigger: Trigger,
    annotation: &'static str,
) -> Vec<Finding> {
    let refusal = |why| {
        Finding::refusal(
            Rule::IamServiceAccount,
            FieldPath::annotation(annotation),
            why,
        )
    };
    let names = subject.role.accounts_in(annotation);
    if names.len() > MOST_SERVICE_ACCOUNTS {
        return vec![refusal(format!(
            "at most {MOST_SERVICE_ACCOUNTS} service accounts can share a role"
        ))];
    }
    let is_new = |name| match trigger {
        Trigger::Create => true,
        Trigger::Update { before } => !before.lists_account(annotation, name),
        Trigger::Sync => false,
    };
    let problem = |name| {
        if !is_object_name(name) {
            return Some(format!(
                "{} is not a ServiceAccount's name; separate names with commas",
                quoted(name)
            ));
        }
        if !is_new(name) {
            return None;
        }
        let user =
            subject
                .stored
                .user_of_service_account(annotation, name, &subject.role.key.name)?;
        Some(format!(
            "the Iamrole {:?} already uses the ServiceAccount {name:?}, which can have only one \
             role; remove it there first",
            user.key.name
        ))
    };
    names.into_iter().filter_map(problem).map(refusal).collect()
}

/// It is no refusal, as that is how a ServiceAccount moves to another role with no gap.
fn shared_across_annotations(subject: RoleInNamespace) -> Option<Finding> {
    let both = [
        (SERVICE_ACCOUNTS, POD_IDENTITY),
        (POD_IDENTITY, SERVICE_ACCOUNTS),
    ];
    let (role, stored) = (subject.role, subject.stored);
    both.into_iter().find_map(|(own, other)| {
        let mut names = role
            .accounts_in(own)
            .into_iter()
            .take(MOST_SERVICE_ACCOUNTS);
        let (name, user) = names.find_map(|name| {
            let user = stored.user_of_service_account(other, name, &role.key.name)?;
            (user.key.name != role.key.name).then_some((name, user))
        })?;
        let why = format!(
            "the Iamrole {:?} names the ServiceAccount {} too, and its new pods get only the role \
             that comes through Pod Identity; remove it from one",
            user.key.name,
            quoted(name)
        );
        Some(Finding::warning(
            Rule::IamServiceAccount,
            FieldPath::annotation(own),
            why,
        ))
    })
}

/// Why pods would not get the role, or would lose it.
fn pod_identity(role: &ParsedIamrole, trigger: Trigger, settings: &Settings) -> Option<Finding> {
    let names = role.pod_identity_accounts();
    names.first()?;
    let why = if settings.eks_cluster().is_none() {
        TrustError::NoEksCluster.to_string()
    } else {
        let Trigger::Update { before } = trigger else {
            return None;
        };
        let moved = names.into_iter().take(MOST_SERVICE_ACCOUNTS).find(|name| {
            before.uses_service_account(name)
                && !role.uses_service_account(name)
                && !before.lists_account(POD_IDENTITY, name)
        })?;
        format!(
            "the running pods of {} use IRSA until they are replaced, and lose the role when their \
             credentials run out; name it in both annotations until then",
            quoted(moved)
        )
    };
    Some(Finding::warning(
        Rule::IamServiceAccount,
        FieldPath::annotation(POD_IDENTITY),
        why,
    ))
}

fn annotation_values(subject: RoleInNamespace, trigger: Trigger) -> impl Iterator<Item = Finding> {
    type IsValid = fn(&str) -> bool;
    let rules: [(_, IsValid, _); 4] = [
        (
            CREATE_SERVICE_ACCOUNTS,
            |value| ["true", "false"].contains(&value),
            "write \"true\" or \"false\"",
        ),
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
        let value = subject.role.annotation(name).filter(|value| !is_valid(value))?;
        let was_there = matches!(trigger, Trigger::Update { before } if before.annotation(name) == Some(value));
        let why = format!("{} is not allowed; {advice}", quoted(value));
        (!was_there).then(|| Finding::refusal(Rule::IamAnnotation, FieldPath::annotation(name), why))
    })
}

fn names(subject: RoleInNamespace, trigger: Trigger, settings: &Settings) -> Vec<Finding> {
    let (role, privileged) = (subject.role, subject.namespace.privileged);
    let (mut findings, is_new) = (Vec::new(), matches!(trigger, Trigger::Create));
    if is_new && settings.legacy.is_some() && role.key.name.len() > LONGEST_LEGACY_NAME {
        let why = format!("must be no more than {LONGEST_LEGACY_NAME} characters");
        findings.push(Finding::refusal(
            Rule::IamName,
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
            Rule::IamName,
            FieldPath::of("spec.RoleName"),
            why,
        ));
    }
    // A pattern that works for no role is the platform's fault, so only the status reports it.
    let names_itself = asked.is_some() && privileged;
    if let Err(why) = settings.name_of(role, privileged)
        && (names_itself || settings.pattern().glob().is_ok())
    {
        let path = FieldPath::of(if names_itself {
            "spec.RoleName"
        } else {
            "metadata.name"
        });
        findings.push(Finding::refusal(Rule::IamName, path, why.to_string()));
    }
    findings
}

fn missing_trust(subject: RoleInNamespace, settings: &Settings) -> Option<Finding> {
    let trusts_nobody = subject
        .role
        .spec
        .as_ref()
        .is_ok_and(|spec| spec.trust.is_none())
        && subject.role.service_accounts().is_empty()
        && subject.role.pod_identity_accounts().is_empty()
        && settings.default_trust().is_none();
    trusts_nobody.then(|| {
        Finding::warning(
            Rule::IamNoTrust,
            FieldPath::of(TRUST),
            TrustError::Missing.to_string(),
        )
    })
}

/// The size of the whole trust policy of a role with ServiceAccounts.
fn trust_size(role: &ParsedIamrole, settings: &Settings) -> Option<usize> {
    let (irsa, pods) = (role.service_accounts(), role.pod_identity_accounts());
    if !(1..=MOST_SERVICE_ACCOUNTS).contains(&irsa.len().max(pods.len())) {
        return None;
    }
    let trust = trust::assemble(
        role.own_trust(),
        &irsa,
        &pods,
        &role.key.namespace,
        settings,
    );
    Some(policy::size(&trust.ok()?.document))
}

fn long_trust(role: &ParsedIamrole, trigger: Trigger, settings: &Settings) -> Option<Finding> {
    let size = trust_size(role, settings).filter(|size| *size > USUAL_TRUST_CHARACTERS)?;
    let annotation = role
        .annotation(SERVICE_ACCOUNTS)
        .map_or(POD_IDENTITY, |_| SERVICE_ACCOUNTS);
    let (path, advice) = (
        FieldPath::annotation(annotation),
        "name fewer, or split the role",
    );
    let has = format!("with these ServiceAccounts the trust policy has {size} characters");
    // Refusing an edit that adds nothing to it would only stop a narrowing.
    let has_grown = match trigger {
        Trigger::Update { before } => trust_size(before, settings).is_none_or(|old| size > old),
        Trigger::Create | Trigger::Sync => true,
    };
    Some(if size > MOST_TRUST_CHARACTERS && has_grown {
        let why = format!("{has}, and IAM allows at most {MOST_TRUST_CHARACTERS}; {advice}");
        Finding::refusal(Rule::IamSize, path, why)
    } else {
        let why = format!(
            "{has}, and IAM allows {USUAL_TRUST_CHARACTERS} unless the account's quota was \
             raised; {advice}"
        );
        Finding::warning(Rule::IamSize, path, why)
    })
}

fn dropped_trust(role: &ParsedIamrole, settings: &Settings) -> Vec<Finding> {
    if settings.legacy.is_none() {
        return Vec::new();
    }
    let own = role.own_trust();
    let is_own = own.is_some();
    // A default that cannot be used is the platform's fault, so only the status reports it.
    let Ok(Some(document)) = trust::own_or_default(own, &role.key.namespace, settings) else {
        return Vec::new();
    };
    let why = "is left out of the role: of grants to one principal whose :sub ends in :*, \
               iam-manager keeps only the last; list the subjects in one statement";
    let warning = |index| {
        let (path, what) = if is_own {
            (
                FieldPath::of(TRUST).key("Statement").index(index),
                String::new(),
            )
        } else {
            let all = statements(&document).len();
            let what = format!(
                "statement {} of {all} in the default trust policy ",
                index + 1
            );
            (FieldPath::of(TRUST), what)
        };
        Finding::warning(Rule::IamTrustDropped, path, format!("{what}{why}"))
    };
    let dropped = trust::dropped(&document, settings).into_iter();
    dropped.take(MOST_DROPPED_WARNINGS).map(warning).collect()
}
