//! The writes that take a role from what IAM holds to what is desired.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    intent::{DESCRIPTION, Desired, LEGACY_DESCRIPTION},
    trust_plan::{TrustPlan, Withheld, narrowed_trust, plan_trust},
};
use crate::{
    aws::iam::{Change, Grants, Role, RoleSettings, Tags, tag},
    iam_sync::{judge::denies_document, legacy::rules::reaches_own_dynamodb, naming::short_hash},
    model::{
        FieldPath,
        owner_tags::{self, POLICIES_ATTACHED, TAGS_SET},
    },
    policy::{Kind, Policy},
    role::document,
};

/// The inline policy that holds `spec.PolicyDocument`, named as iam-manager names it.
pub const INLINE_POLICY: &str = "custom";
/// The inline policy that holds the guardrails' `attachedDenies`.
pub const DENIES_POLICY: &str = "portreeve-attached-denies";
/// 42 of these fit in one tag's value.
const MARK_DIGITS: usize = 6;

/// A role that is known to be the Iamrole's own, or adoptable.
#[derive(Clone, Debug, PartialEq)]
pub struct Observed {
    pub role: Role,
    pub grants: Grants,
    /// The documents of attached policies that are not wanted. Only pruning reads them, and a sync
    /// that may have to detach them ahead of the trust policy.
    pub unwanted_policies: BTreeMap<String, Value>,
    /// The roles and users that its trust policy is known to have named.
    pub trusted_principals: Vec<String>,
    /// AWS was written to so lately that this may be out of date.
    pub is_settling: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// In order. Stopping after any of them leaves a role that the next plan completes.
    pub changes: Vec<Change>,
    /// Takes away attached Denies that the old policy may rely on, so it follows only if all of
    /// `changes` worked.
    pub loosening: Option<Change>,
    /// Drops what `changes` removed from the role's ledger, so it follows only if they all worked.
    pub ledger: Option<Change>,
    /// Granting policies that someone else added, and that stay.
    pub added_grants: Vec<String>,
    /// Why the trust policy cannot be as declared. Then `changes` grant nothing new.
    pub withheld: Option<Withheld>,
    /// To be recorded before any write.
    pub deleted_principals: Vec<String>,
}

/// Why nothing may be written.
#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    /// The role does not exist, and cannot be created without its whole trust policy.
    #[error("{0}")]
    TrustWithheld(String),
    #[error(
        "iam.policy.dynamodb.same.account.disallow bars adding access to this account's DynamoDB \
         tables; take it out of spec.PolicyDocument"
    )]
    OwnDynamoDb,
}

impl Plan {
    pub fn writes(&self) -> impl Iterator<Item = &Change> {
        self.changes
            .iter()
            .chain(&self.loosening)
            .chain(&self.ledger)
    }
}

pub fn plan(desired: &Desired, observed: Option<&Observed>) -> Result<Plan, PlanError> {
    let Some(observed) = observed else {
        if let Some(withheld) = plan_trust(desired, &Value::Null, &[]).withheld {
            return Err(PlanError::TrustWithheld(withheld.why));
        }
        let tags = all_tags(desired, &Tags::new(), &[], marks(&desired.managed_policies));
        let mut changes = vec![Change::Create(RoleSettings {
            tags,
            ..desired.settings.clone()
        })];
        changes.extend(add_denies(&desired.attached_denies, &Grants::default()));
        changes.extend(missing_grants(desired, &Grants::default()));
        return Ok(Plan {
            changes,
            ..Plan::default()
        });
    };
    let (held, wanted, grants) = (&observed.role.settings, &desired.settings, &observed.grants);
    guard_dynamodb(desired, grants)?;

    let is_stale_tag = |key: &&String| {
        let is_ours = is_marked(&held.tags, TAGS_SET, key) && !owner_tags::is_reserved(key);
        is_ours && tag(&wanted.tags, key).is_none()
    };
    let stale_tags: Vec<_> = held.tags.keys().filter(is_stale_tag).cloned().collect();
    let unwanted = lacking_from(&desired.managed_policies, &grants.attached).cloned();
    let (stale_policies, mut added_attached): (Vec<_>, Vec<_>) =
        unwanted.partition(|arn| has_attached(&observed.role, arn));
    // Asking for a policy that someone else has attached does not make it Portreeve's to detach.
    let missing: Vec<_> = lacking_from(&grants.attached, &desired.asked_policies).collect();
    let mut own_policies = desired.managed_policies.clone();
    own_policies.retain(|arn| {
        !desired.asked_policies.contains(arn)
            || missing.contains(&arn)
            || has_attached(&observed.role, arn)
    });
    // A policy that lost its mark for a list that was out of date would never be detached.
    let listed = marks(&grants.attached);
    let own = marks(&own_policies);
    let unlisted = held_marks(&held.tags, POLICIES_ATTACHED)
        .filter(|it| observed.is_settling && !listed.contains(it) && !own.contains(it));
    let unlisted: Vec<_> = unlisted.collect();
    let marked = [own.clone(), marks(&stale_policies), unlisted.clone()].concat();
    let kept = [own, unlisted].concat();
    let during = all_tags(desired, &held.tags, &stale_tags, marked);
    let after = all_tags(desired, &during, &[], kept);

    let only_denies = |arn: &String| {
        let read = observed.unwanted_policies.get(arn);
        read.is_some_and(|policy| !document::grants(policy))
    };
    added_attached.retain(|arn| !only_denies(arn));
    let added_inline =
        inline_names(grants, true).filter(|name| name != INLINE_POLICY && name != DENIES_POLICY);
    let (mut policies, mut added_grants) = (missing_grants(desired, grants), Vec::new());
    policies.extend(stale_policies.into_iter().map(Change::Detach));
    if desired.prune {
        policies.extend(added_inline.map(Change::DeletePolicy));
        policies.extend(added_attached.into_iter().map(Change::Detach));
    } else {
        added_grants.extend(added_inline.chain(added_attached));
    }

    let held_boundary = held.boundary.as_deref().unwrap_or_default();
    let boundary = wanted
        .boundary
        .clone()
        .filter(|arn| !arn.eq_ignore_ascii_case(held_boundary));
    let TrustPlan {
        write: trust,
        withheld,
        deleted: deleted_principals,
    } = plan_trust(desired, &held.trust, &observed.trusted_principals);

    let (denies, loosening) = plan_denies(desired, grants);

    // Tags go first: they claim an adopted role, and record what is about to be added.
    let mut changes = Vec::from_iter(retag(&held.tags, &during));
    // What only takes away is safe under any boundary and trust, so it does not wait for them.
    if boundary.is_some() || denies.is_some() || trust.is_some() || withheld.is_some() {
        changes.extend(policies.extract_if(.., |change| only_narrows(change, observed)));
    }
    changes.extend(boundary.map(Change::SetBoundary));
    changes.extend(denies);
    changes.extend(trust.map(Change::SetTrust));
    if withheld.is_some() {
        return Ok(Plan {
            changes,
            loosening: None,
            ledger: None,
            added_grants,
            withheld,
            deleted_principals,
        });
    }
    changes.extend(policies);

    // Either description will do, so that moving from iam-manager rewrites no role.
    let is_described = [DESCRIPTION, LEGACY_DESCRIPTION].contains(&held.description.as_str());
    if !is_described || held.session_seconds != wanted.session_seconds {
        let (description, session_seconds) = (wanted.description.clone(), wanted.session_seconds);
        changes.push(Change::SetDetails {
            description,
            session_seconds,
        });
    }
    changes.extend((!stale_tags.is_empty()).then_some(Change::Untag(stale_tags)));
    Ok(Plan {
        changes,
        loosening,
        ledger: retag(&during, &after),
        added_grants,
        withheld,
        deleted_principals,
    })
}

/// The write of the attached Denies that comes before any grant, and the one that comes after all.
fn plan_denies(desired: &Desired, held: &Grants) -> (Option<Change>, Option<Change>) {
    let wanted = denies_document(&desired.attached_denies);
    let exact = if desired.attached_denies.is_empty() {
        Change::DeletePolicy(DENIES_POLICY.into())
    } else {
        Change::PutPolicy {
            name: DENIES_POLICY.into(),
            document: wanted.clone(),
        }
    };
    let first = add_denies(&desired.attached_denies, held);
    let after_first = match &first {
        Some(Change::PutPolicy { document, .. }) => Some(document),
        _ => held.inline.get(DENIES_POLICY),
    };
    if after_first.is_none_or(|it| document::same(it, &wanted)) {
        (first, None)
    } else if first.is_some() && put_policy(desired, held).is_none() {
        // IAM has the policy that passes with just the wanted Denies, and both sets might not fit.
        (Some(exact), None)
    } else {
        (first, Some(exact))
    }
}

/// The write that gives the role these Denies, and keeps those that it has. `None` if it has them.
pub fn add_denies(wanted: &[Value], held: &Grants) -> Option<Change> {
    let live = held.inline.get(DENIES_POLICY).unwrap_or(&Value::Null);
    let kept = document::statements(live)
        .iter()
        .filter(|it| !document::is_grant(it));
    let document = denies_document(kept.chain(wanted));
    (!wanted.is_empty() && !document::same(live, &document)).then(|| Change::PutPolicy {
        name: DENIES_POLICY.into(),
        document,
    })
}

/// The name of the inline policy that the change writes or deletes.
pub fn inline_policy(change: &Change) -> Option<&str> {
    match change {
        Change::PutPolicy { name, .. } | Change::DeletePolicy(name) => Some(name),
        _ => None,
    }
}

/// The writes of the desired policy and trust policy, each if it only takes something away.
pub fn narrowing(desired: &Desired, observed: &Observed) -> Vec<Change> {
    let policy = put_policy(desired, &observed.grants).filter(|it| only_narrows(it, observed));
    let trust = narrowed_trust(desired, &observed.role.settings.trust).map(Change::SetTrust);
    policy.into_iter().chain(trust).collect()
}

/// `None` if the role has the desired policy.
pub fn put_policy(desired: &Desired, held: &Grants) -> Option<Change> {
    let live = held.inline.get(INLINE_POLICY);
    if desired.policy.is_null() {
        return live.map(|_| Change::DeletePolicy(INLINE_POLICY.into()));
    }
    let is_same = live.is_some_and(|live| document::same(live, &desired.policy));
    (!is_same).then(|| Change::PutPolicy {
        name: INLINE_POLICY.into(),
        document: desired.policy.clone(),
    })
}

/// Whether the change is proved to allow nothing new. Removing a Deny would.
fn only_narrows(change: &Change, observed: &Observed) -> bool {
    let inline = &observed.grants.inline;
    let has_no_deny = |policy: &Value| document::statements(policy).iter().all(document::is_grant);
    match change {
        Change::PutPolicy { name, document } => {
            inline.get(name).is_some_and(|live| narrows(document, live))
        }
        Change::DeletePolicy(name) => inline.get(name).is_some_and(has_no_deny),
        Change::Detach(arn) => observed.unwanted_policies.get(arn).is_some_and(has_no_deny),
        _ => false,
    }
}

/// A Deny also holds back what the role's other policies allow, so none may be loosened.
fn narrows(new: &Value, live: &Value) -> bool {
    let denied = |policy: &Value| {
        let mut denies = document::statements(policy).to_vec();
        denies.retain(|statement| !document::is_grant(statement));
        for fields in denies.iter_mut().filter_map(Value::as_object_mut) {
            fields.insert("Effect".into(), "Allow".into());
        }
        json!({"Version": policy.get("Version"), "Statement": denies})
    };
    let was_denied = denied(live);
    is_within(new, live) && (!document::grants(&was_denied) || is_within(&was_denied, &denied(new)))
}

fn is_within(inner: &Value, outer: &Value) -> bool {
    let parse = |document| Policy::parse(document, Kind::Identity, &FieldPath::default());
    let (Ok(inner), Ok(outer)) = (parse(inner), parse(outer)) else {
        return false;
    };
    inner.narrows(&outer)
}

/// Removes granting policies before denying ones, so that the role gains nothing meanwhile.
pub fn deletion(grants: &Grants) -> Vec<Change> {
    let inline = |granting| inline_names(grants, granting).map(Change::DeletePolicy);
    let attached = grants.attached.iter().cloned().map(Change::Detach);
    inline(true)
        .chain(attached)
        .chain(inline(false))
        .chain([Change::Delete])
        .collect()
}

fn inline_names(grants: &Grants, granting: bool) -> impl Iterator<Item = String> {
    let policies = grants
        .inline
        .iter()
        .filter(move |(_, policy)| document::grants(policy) == granting);
    policies.map(|(name, _)| name.clone())
}

/// IAM ignores the case of a policy's name, and lists it as it was first spelt.
pub fn lacking_from<'a>(
    known: &BTreeSet<String>,
    arns: &'a BTreeSet<String>,
) -> impl Iterator<Item = &'a String> {
    arns.iter()
        .filter(|arn| !known.iter().any(|known| known.eq_ignore_ascii_case(arn)))
}

fn missing_grants(desired: &Desired, held: &Grants) -> Vec<Change> {
    let missing = lacking_from(&held.attached, &desired.managed_policies);
    let attachments = missing.cloned().map(Change::Attach);
    attachments.chain(put_policy(desired, held)).collect()
}

fn guard_dynamodb(desired: &Desired, held: &Grants) -> Result<(), PlanError> {
    if let (Some(account), Some(live)) = (&desired.guarded_dynamodb, held.inline.get(INLINE_POLICY))
        && reaches_own_dynamodb(&desired.policy, account)
        && !reaches_own_dynamodb(live, account)
    {
        return Err(PlanError::OwnDynamoDb);
    }
    Ok(())
}

/// The owner's tags, the chosen ones, and the two ledger tags, which mark the tags and managed
/// policies that Portreeve put on the role and so may remove.
fn all_tags(
    desired: &Desired,
    held: &Tags,
    stale_tags: &[String],
    policy_marks: Vec<String>,
) -> Tags {
    let mut tags = desired.settings.tags.clone();
    tags.extend(desired.owner.tags());
    let tag_marks = marks(desired.settings.tags.keys().chain(stale_tags));
    for (key, marks) in [(TAGS_SET, tag_marks), (POLICIES_ATTACHED, policy_marks)] {
        // An emptied ledger is blanked: removing it would need a permission that is often denied.
        if !marks.is_empty() || tag(held, key).is_some() {
            let marks = marks.into_iter().take(owner_tags::MOST_CHOSEN);
            tags.insert(
                key.to_owned(),
                BTreeSet::from_iter(marks).into_iter().collect(),
            );
        }
    }
    tags
}

fn marks<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    names.into_iter().map(|name| mark(name)).collect()
}

fn held_marks(held: &Tags, ledger: &str) -> impl Iterator<Item = String> {
    let marks = tag(held, ledger).unwrap_or_default().as_bytes();
    let marks = marks.chunks_exact(MARK_DIGITS);
    marks.filter_map(|it| String::from_utf8(it.to_vec()).ok())
}

fn mark(name: &str) -> String {
    short_hash(&name.to_lowercase(), MARK_DIGITS)
}

/// Whether the role's tags say that Portreeve attached the policy.
pub fn has_attached(role: &Role, arn: &str) -> bool {
    is_marked(&role.settings.tags, POLICIES_ATTACHED, arn)
}

fn is_marked(held: &Tags, ledger: &str, name: &str) -> bool {
    let wanted = mark(name);
    held_marks(held, ledger).any(|it| it == wanted)
}

fn retag(held: &Tags, wanted: &Tags) -> Option<Change> {
    let mut missing = wanted.clone();
    missing.retain(|key, value| tag(held, key) != Some(value));
    (!missing.is_empty()).then_some(Change::Tag(missing))
}
