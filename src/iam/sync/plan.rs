//! The writes that take a role from what IAM holds to what is desired.

use std::collections::BTreeSet;

use super::intent::{DESCRIPTION, Desired, LEGACY_DESCRIPTION};
use crate::{
    aws::iam::{Change, Grants, Role, RoleSettings, Tags, tag},
    iam::{
        document,
        legacy::rules::reaches_own_dynamodb,
        naming::short_hash,
        tags::{self, POLICIES_ATTACHED, TAGS_SET},
    },
};

/// The inline policy that holds `spec.PolicyDocument`, named as iam-manager names it.
pub const INLINE_POLICY: &str = "custom";
/// 42 of these fit in one tag's value.
const MARK_DIGITS: usize = 6;

/// A role that is known to be the Iamrole's own, or adoptable.
#[derive(Clone, Debug, PartialEq)]
pub struct Observed {
    pub role: Role,
    pub grants: Grants,
    /// Attached policies that were read and found to grant nothing. Only pruning reads them.
    pub only_denying: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// In order. Stopping after any of them leaves a role that the next plan completes.
    pub changes: Vec<Change>,
    /// Drops what `changes` removed from the role's ledger, so it follows only if they all worked.
    pub ledger: Option<Change>,
    /// Granting policies that someone else added, and that stay.
    pub added_grants: Vec<String>,
}

impl Plan {
    pub fn writes(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().chain(&self.ledger)
    }
}

pub fn plan(desired: &Desired, observed: Option<&Observed>) -> Result<Plan, String> {
    let Some(observed) = observed else {
        let tags = all_tags(desired, &Tags::new(), &[], &[]);
        let mut changes = vec![Change::Create(RoleSettings {
            tags,
            ..desired.settings.clone()
        })];
        changes.extend(missing_grants(desired, &Grants::default()));
        return Ok(Plan {
            changes,
            ..Plan::default()
        });
    };
    let (held, wanted, grants) = (&observed.role.settings, &desired.settings, &observed.grants);
    guard_dynamodb(desired, grants)?;

    let is_stale_tag = |key: &&String| {
        let is_ours = is_marked(&held.tags, TAGS_SET, key) && !tags::is_reserved(key);
        is_ours && tag(&wanted.tags, key).is_none()
    };
    let stale_tags: Vec<_> = held.tags.keys().filter(is_stale_tag).cloned().collect();
    let unwanted = lacking_from(&desired.managed_policies, &grants.attached).cloned();
    let (stale_policies, mut added_attached): (Vec<_>, Vec<_>) =
        unwanted.partition(|arn| is_marked(&held.tags, POLICIES_ATTACHED, arn));
    let during = all_tags(desired, &held.tags, &stale_tags, &stale_policies);
    let after = all_tags(desired, &during, &[], &[]);

    // Tags go first: they claim an adopted role, and record what is about to be added.
    let mut changes = Vec::from_iter(retag(&held.tags, &during));
    let held_boundary = held.boundary.as_deref().unwrap_or_default();
    let boundary = wanted
        .boundary
        .clone()
        .filter(|arn| !arn.eq_ignore_ascii_case(held_boundary));
    changes.extend(boundary.map(Change::SetBoundary));
    if !document::same(&held.trust, &wanted.trust) {
        changes.push(Change::SetTrust(wanted.trust.clone()));
    }
    changes.extend(missing_grants(desired, grants));
    changes.extend(stale_policies.into_iter().map(Change::Detach));

    added_attached.retain(|arn| !observed.only_denying.contains(arn));
    let added_inline = inline_names(grants, true).filter(|name| name != INLINE_POLICY);
    let mut added_grants = Vec::new();
    if desired.prune {
        changes.extend(added_inline.map(Change::DeletePolicy));
        changes.extend(added_attached.into_iter().map(Change::Detach));
    } else {
        added_grants.extend(added_inline.chain(added_attached));
    }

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
        ledger: retag(&during, &after),
        added_grants,
    })
}

/// Grants go before denials, so that the role never gains anything on its way out.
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
    let mut changes: Vec<_> = missing.cloned().map(Change::Attach).collect();
    if !held
        .inline
        .get(INLINE_POLICY)
        .is_some_and(|live| document::same(live, &desired.policy))
    {
        changes.push(Change::PutPolicy {
            name: INLINE_POLICY.into(),
            document: desired.policy.clone(),
        });
    }
    changes
}

fn guard_dynamodb(desired: &Desired, held: &Grants) -> Result<(), String> {
    if let (Some(account), Some(live)) = (&desired.guarded_dynamodb, held.inline.get(INLINE_POLICY))
        && reaches_own_dynamodb(&desired.policy, account)
        && !reaches_own_dynamodb(live, account)
    {
        return Err(
            "iam.policy.dynamodb.same.account.disallow bars adding access to this \
            account's DynamoDB tables; take it out of spec.PolicyDocument"
                .into(),
        );
    }
    Ok(())
}

/// The owner's tags, the chosen ones, and the two ledger tags, which mark the tags and managed
/// policies that Portreeve put on the role and so may remove.
fn all_tags(
    desired: &Desired,
    held: &Tags,
    stale_tags: &[String],
    stale_policies: &[String],
) -> Tags {
    let mut tags = desired.settings.tags.clone();
    tags.extend(desired.owner.tags());
    let ledgers: [(_, Vec<_>); 2] = [
        (
            TAGS_SET,
            desired.settings.tags.keys().chain(stale_tags).collect(),
        ),
        (
            POLICIES_ATTACHED,
            desired
                .managed_policies
                .iter()
                .chain(stale_policies)
                .collect(),
        ),
    ];
    for (key, names) in ledgers {
        // An emptied ledger is blanked: removing it would need a permission that is often denied.
        if !names.is_empty() || tag(held, key).is_some() {
            let marks = names
                .into_iter()
                .take(tags::MOST_CHOSEN)
                .map(|name| mark(name));
            tags.insert(
                key.to_owned(),
                BTreeSet::from_iter(marks).into_iter().collect(),
            );
        }
    }
    tags
}

fn mark(name: &str) -> String {
    short_hash(&name.to_lowercase(), MARK_DIGITS)
}

fn is_marked(held: &Tags, ledger: &str, name: &str) -> bool {
    let (marks, wanted) = (tag(held, ledger).unwrap_or_default(), mark(name));
    marks
        .as_bytes()
        .chunks(MARK_DIGITS)
        .any(|mark| mark == wanted.as_bytes())
}

fn retag(held: &Tags, wanted: &Tags) -> Option<Change> {
    let mut missing = wanted.clone();
    missing.retain(|key, value| tag(held, key) != Some(value));
    (!missing.is_empty()).then_some(Change::Tag(missing))
}
