//! What the controller should do about one Iamrole, decided before IAM is asked anything.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use super::{ownership::Owner, plan::lacking_from};
use crate::{
    aws::iam::{RoleSettings, Tags, tag},
    iam_sync::{
        judge::RoleInNamespace,
        naming::short_hash,
        settings::Settings,
        tags,
        trust::{self, OidcProvider, TrustError},
    },
    model::{Finding, Rule, owner_tags, shortened},
    role::iamrole::{
        parsed::{PAUSED, ParsedIamrole, Spec},
        resource::{State, TRUST_AGAIN},
        spec::SESSION_SECONDS,
    },
};

pub const DESCRIPTION: &str = "Managed by Portreeve. Edit its Iamrole, not this role.";
pub const LEGACY_DESCRIPTION: &str = "#DO NOT DELETE#. Managed by iam-manager";
pub const LONGEST_REASON: usize = 4096;

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Intent {
    /// Make IAM match.
    Keep(Box<Desired>),
    /// The role is held back for an escalation path or the quota. Write only what narrows it.
    Narrow {
        desired: Box<Desired>,
        state: State,
        why: String,
    },
    /// The object is being deleted: delete the role of this name, if it is the object's own.
    Delete { name: String },
    /// The object is being deleted, and its role stays.
    Retain,
    /// Touch nothing in IAM.
    Hold(Hold),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Hold {
    /// Until the Iamrole or the rules change.
    Refused(State, String),
    /// For something that Portreeve needs, such as credentials.
    Waiting(String),
    /// On purpose: the role is paused, or iam-manager is running.
    StandingBy(String),
}

/// A role as it should be. Its JSON is hashed into `status.syncedHash`, so renaming or adding a
/// field makes every role sync again.
#[derive(Clone, Debug, PartialEq, Hash, Serialize)]
pub struct Desired {
    pub account: String,
    pub name: String,
    pub owner: Owner,
    /// Its tags are only the chosen ones: the platform's and the team's.
    pub settings: RoleSettings,
    /// See `TrustPolicy::long_form`.
    pub trust_long_form: Option<Value>,
    /// Why there is no trust policy to write. A role that exists can still be narrowed.
    pub trust_problem: Option<TrustError>,
    /// The unique IDs of trusted principals that are known to have been deleted.
    pub deleted_principals: Vec<String>,
    /// The IDs of deleted principals whose ARNs the Iamrole asks to trust again.
    pub trust_again: Vec<String>,
    pub oidc_provider: Option<OidcProvider>,
    /// Null for a role that has only managed policies.
    pub policy: Value,
    /// Left out when there are none, so that no role that has none is synced again for it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attached_denies: Vec<Value>,
    /// ARNs.
    pub managed_policies: BTreeSet<String>,
    /// Those of them that only the Iamrole asks for.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub asked_policies: BTreeSet<String>,
    pub service_accounts: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pod_identity_accounts: Vec<String>,
    /// Whether missing ServiceAccounts are left for someone else to make.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_service_accounts: bool,
    pub regional_sts: bool,
    pub prune: bool,
    /// The account whose DynamoDB tables an edit may not newly reach.
    pub guarded_dynamodb: Option<String>,
}

impl Desired {
    /// For `status.syncedHash`. Any edit of the spec changes it, even one that is undone.
    pub fn hash_for(&self, role: &ParsedIamrole) -> String {
        short_hash(&json!([role.uid, role.generation, self]).to_string(), 32)
    }
}

/// `findings` are the verdict of `judge` for `Trigger::Sync`.
pub fn intent(subject: RoleInNamespace, findings: &[Finding], settings: &Settings) -> Intent {
    let role = subject.role;
    if role.deleting && (role.retains() || settings.retains()) {
        return Intent::Retain;
    }
    if let Some(why) = settings.blocker() {
        return Intent::Hold(Hold::Waiting(why));
    }
    if let Some(refusal) = refusal(findings).filter(|_| !role.deleting) {
        let mut refusals = findings.iter().filter(|finding| finding.refuses());
        if role.recorded.id.is_some()
            && refusals.all(|finding| {
                finding.rule == Rule::IamEscalation || finding.rule == Rule::IamQuota
            })
            && let Intent::Keep(desired) = intent(subject, &[], settings)
            && let Hold::Refused(state, why) = refusal
        {
            return Intent::Narrow {
                desired,
                state,
                why,
            };
        }
        return Intent::Hold(refusal);
    }
    if role.is_paused() {
        let why = format!("the role is paused; remove the annotation {PAUSED} to go on");
        return Intent::Hold(Hold::StandingBy(why));
    }
    let name = settings.name_of(role, subject.namespace.privileged);
    if role.deleting {
        // A name is recorded before a role is made, so with no name there is no role.
        return name.map_or(Intent::Retain, |name| Intent::Delete { name });
    }
    let error = |why| Intent::Hold(Hold::Refused(State::Error, why));
    let (spec, name) = match (&role.spec, name) {
        (Ok(spec), Ok(name)) => (spec, name),
        (Err(problem), _) => return error(problem.to_string()),
        (_, Err(problem)) => return error(problem.to_string()),
    };
    match desired(role, spec, name, settings) {
        Ok(desired) => Intent::Keep(Box::new(desired)),
        Err(hold) => Intent::Hold(hold),
    }
}

fn refusal(findings: &[Finding]) -> Option<Hold> {
    let refusals = || findings.iter().filter(|finding| finding.refuses());
    let all = |rule: Rule| refusals().all(|finding| finding.rule == rule);
    refusals().next()?;
    let why = refusals()
        .map(Finding::to_string)
        .collect::<Vec<_>>()
        .join("; ");
    let why = shortened(&why, LONGEST_REASON).into_owned();
    Some(if all(Rule::IamUnknownIdentity) {
        Hold::Waiting(why)
    } else if all(Rule::IamQuota) {
        Hold::Refused(State::RolesMaxLimitReached, why)
    } else {
        Hold::Refused(State::PolicyNotAllowed, why)
    })
}

fn desired(
    role: &ParsedIamrole,
    spec: &Spec,
    name: String,
    settings: &Settings,
) -> Result<Desired, Hold> {
    let (Some(account), Some(_)) = (settings.account(), settings.region()) else {
        return Err(Hold::Waiting(
            "the AWS account and region are not known yet".into(),
        ));
    };
    let platforms = settings.platforms_policies();
    let asked = BTreeSet::from_iter(spec.managed_policies.iter().cloned());
    let asked_policies: BTreeSet<_> = lacking_from(&platforms, &asked).cloned().collect();
    let pod_identity = role.pod_identity_accounts();
    let (namespace, service_accounts) = (&role.key.namespace, role.service_accounts());
    let assemble = |pod_identity: &[&str]| {
        trust::assemble(
            role.own_trust(),
            &service_accounts,
            pod_identity,
            namespace,
            settings,
        )
    };
    let (trust, trust_long_form, trust_problem) = match assemble(&pod_identity) {
        Ok(trust) => (trust.document, trust.long_form, None),
        // The rest of it says which grants to take away meanwhile.
        Err(why @ TrustError::NoEksCluster) => {
            let rest = assemble(&[]).map(|it| it.document);
            (rest.unwrap_or_default(), None, Some(why))
        }
        Err(why) => (Value::Null, None, Some(why)),
    };
    let trust_again = role.annotation(TRUST_AGAIN).into_iter();
    let trust_again = trust_again.flat_map(|list| list.split(','));

    let legacy = settings.legacy.as_deref();
    Ok(Desired {
        account: account.to_owned(),
        name,
        owner: Owner::new(role, settings),
        settings: RoleSettings {
            description: legacy
                .map_or(DESCRIPTION, |_| LEGACY_DESCRIPTION)
                .to_owned(),
            session_seconds: spec.session_seconds.unwrap_or(*SESSION_SECONDS.end()),
            trust,
            boundary: settings.boundary().map(|it| settings.policy_arn(it)),
            tags: chosen_tags(role, settings)?,
        },
        trust_long_form,
        trust_problem,
        deleted_principals: role.recorded.deleted_principals.clone(),
        trust_again: trust_again.map(|id| id.trim().to_owned()).collect(),
        oidc_provider: settings.oidc_provider(),
        policy: if spec.has_policy {
            spec.policy.value()
        } else {
            Value::Null
        },
        attached_denies: Vec::new(),
        managed_policies: &platforms | &asked_policies,
        asked_policies,
        awaits_service_accounts: !role.creates_service_accounts(),
        service_accounts: service_accounts.into_iter().map(str::to_owned).collect(),
        pod_identity_accounts: pod_identity.into_iter().map(str::to_owned).collect(),
        regional_sts: legacy.is_none_or(|legacy| legacy.regional_sts),
        prune: settings.prunes(),
        guarded_dynamodb: legacy
            .filter(|legacy| legacy.bars_own_dynamodb)
            .map(|_| account.to_owned()),
    })
}

/// The platform's tags win over the team's.
fn chosen_tags(role: &ParsedIamrole, settings: &Settings) -> Result<Tags, Hold> {
    let (mut chosen, _) = tags::team_tags(role);
    chosen.retain(|key, _| tag(&settings.config.tags, key).is_none());
    chosen.extend(settings.config.tags.clone());
    if chosen.len() <= owner_tags::MOST_CHOSEN {
        Ok(chosen)
    } else {
        let why = "with the platform's, the role would have more than IAM's 50 tags; remove some";
        Err(Hold::Refused(State::Error, why.to_owned()))
    }
}
