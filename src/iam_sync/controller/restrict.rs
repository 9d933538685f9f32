//! The platform's limits reach a role even while it is not synced: it gets its attached Denies, and
//! loses what only expired exemptions admitted. Nothing else about it changes.

use super::{
    intent::{Hold, Intent, intent},
    observe::is_own_role,
    plan::{INLINE_POLICY, add_denies, has_attached, lacking_from},
    sync::{Error, RoleSync},
    trust_plan::{is_unique_id, policy_of, principals, without},
};
use crate::{
    aws::{
        iam::{Change, Client, Grants, Role},
        redact,
    },
    cluster::EventType,
    iam_sync::{
        cut,
        judge::{AttachedDenies, RoleInNamespace, Rules},
    },
    model::{ConditionState, Finding},
    role::{document::statements, iamrole::resource::RESTRICTED},
};

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Restriction {
    /// The role's name in IAM.
    pub name: String,
    denies: AttachedDenies,
    /// The name and the generation of each expired exemption that covers the role.
    expired: Vec<(String, Option<i64>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Restricted {
    NotTried,
    /// As far as it can be worked out. The status says how far that is.
    Done,
    Failed,
}

#[derive(Debug, Default)]
pub struct RestrictionPlan {
    /// Each is safe without the others.
    pub changes: Vec<Change>,
    /// What cannot be worked out.
    pub problems: Vec<String>,
    /// The unique IDs of deleted principals, which the changes erase.
    deleted_principals: Vec<String>,
}

/// The intent, with the guardrails' boundary and attached Denies added to it. The restriction is
/// written whether or not the intent is carried out.
pub fn intend(
    subject: RoleInNamespace,
    findings: &[Finding],
    rules: &Rules,
) -> (Intent, Option<Restriction>) {
    let (role, settings) = (subject.role, &rules.settings);
    let applying = rules.for_role(role, subject.namespace);
    let denies = AttachedDenies::new(&applying);
    let mut intent = intent(subject, findings, settings);
    if let (Intent::Keep(_), Some(why)) = (&intent, &denies.incomplete) {
        intent = Intent::Hold(Hold::Waiting(why.clone()));
    }
    if let Intent::Keep(desired) | Intent::Narrow { desired, .. } = &mut intent
        && let Some(boundary) = rules.guardrails_boundary(&applying)
    {
        desired.settings.boundary = Some(boundary);
    }
    let has_expired = !applying.expired.is_empty();
    let is_needed = match &mut intent {
        // A sync that fails halfway must not leave an expired grant.
        Intent::Keep(desired) => {
            desired.attached_denies.clone_from(&denies.statements);
            has_expired
        }
        Intent::Narrow { desired, .. } => {
            desired.attached_denies.clone_from(&denies.statements);
            has_expired || denies != AttachedDenies::default()
        }
        Intent::Hold(_) => has_expired || denies != AttachedDenies::default(),
        Intent::Delete { .. } | Intent::Retain => false,
    };
    let name = (is_needed && settings.blocker().is_none())
        .then(|| settings.name_of(role, subject.namespace.privileged));
    let restriction = name.and_then(Result::ok).map(|name| Restriction {
        name,
        denies,
        expired: Vec::from_iter(
            applying
                .expired
                .iter()
                .map(|it| (it.name.clone(), it.generation)),
        ),
    });
    (intent, restriction)
}

impl Restriction {
    pub fn plan(
        &self,
        subject: RoleInNamespace,
        rules: &Rules,
        role: &Role,
        grants: &Grants,
    ) -> RestrictionPlan {
        let mut plan = RestrictionPlan::default();
        if !self.expired.is_empty() {
            self.plan_expiry(subject, rules, role, grants, &mut plan);
        }
        plan.changes
            .extend(add_denies(&self.denies.statements, grants));
        plan.problems.extend(self.denies.incomplete.clone());
        plan
    }

    fn plan_expiry(
        &self,
        subject: RoleInNamespace,
        rules: &Rules,
        role: &Role,
        grants: &Grants,
        plan: &mut RestrictionPlan,
    ) {
        let problem = |policy, why| {
            format!(
                "what the expired {} admitted cannot be taken out of the role's {policy}, because \
                 {why}; make the Iamrole pass, or delete it",
                self.expired_names()
            )
        };
        if let Some(held) = grants.inline.get(INLINE_POLICY) {
            let name = INLINE_POLICY.to_owned();
            let left = cut::revoke_policy(subject, rules, held);
            plan.problems
                .extend(left.iter().filter_map(|it| cut::doubt(subject, rules, it)));
            match left {
                Ok(left) if statements(&left) == statements(held) => {}
                // IAM takes no policy without a statement.
                Ok(left) if statements(&left).is_empty() => {
                    plan.changes.push(Change::DeletePolicy(name))
                }
                Ok(document) => plan.changes.push(Change::PutPolicy { name, document }),
                Err(why) => plan.problems.push(problem("policy", why)),
            }
        }
        let platforms = rules.settings.platforms_policies();
        let asked =
            lacking_from(&platforms, &grants.attached).filter(|arn| has_attached(role, arn));
        for arn in asked {
            match cut::has_policy_expired(subject, rules, arn) {
                Ok(has_expired) => plan
                    .changes
                    .extend(has_expired.then(|| Change::Detach(arn.clone()))),
                Err(doubt) => plan.problems.push(doubt),
            }
        }
        let held = &role.settings.trust;
        match cut::revoke_trust(subject, rules, held) {
            Ok(left) if left == statements(held) => {}
            Ok(left) => {
                // IAM refuses a policy that names a deleted principal.
                let deleted = principals(held).filter(|it| is_unique_id(it));
                plan.deleted_principals = deleted.map(str::to_owned).collect();
                let trust = without(&policy_of(left), &plan.deleted_principals);
                plan.changes.push(Change::SetTrust(trust));
            }
            Err(why) => plan.problems.push(problem("trust policy", why)),
        }
    }

    fn expired_names(&self) -> String {
        let names: Vec<_> = self
            .expired
            .iter()
            .map(|(name, _)| format!("{name:?}"))
            .collect();
        format!("IamExemption {}", names.join(", "))
    }

    fn achieved(&self) -> String {
        let denies =
            (!self.denies.statements.is_empty()).then(|| "has its attached Denies".to_owned());
        let expiry = (!self.expired.is_empty()).then(|| {
            format!(
                "has nothing that only the expired {} admitted",
                self.expired_names()
            )
        });
        format!(
            "the role {}",
            Vec::from_iter(denies.into_iter().chain(expiry)).join(", and ")
        )
    }
}

impl RoleSync<'_> {
    /// Writes the restriction, and puts how that went in the condition `Restricted`.
    pub async fn restrict(&mut self, iam: &Client, restriction: &Restriction) -> Restricted {
        let (outcome, problems) = match self.write_restriction(iam, restriction).await {
            Ok(None) => return Restricted::NotTried,
            Ok(Some(problems)) => (Restricted::Done, problems),
            Err(error) => (Restricted::Failed, vec![redact(&error.to_string())]),
        };
        let holds = problems.is_empty();
        if holds {
            self.settle_exemptions();
        }
        let (reason, message) = if holds {
            ("InPlace", restriction.achieved())
        } else {
            ("NotRestricted", problems.join("; "))
        };
        if !holds && !self.live.status.lacks_restrictions() {
            self.live
                .announce(EventType::Warning, reason, &message)
                .await;
        }
        let state = ConditionState {
            holds,
            reason,
            message: &message,
        };
        self.set_condition(RESTRICTED, state);
        outcome
    }

    /// Records that the role holds nothing of the exemptions that have expired so far.
    pub fn settle_exemptions(&mut self) {
        let applying = self
            .rules
            .for_role(self.subject.role, self.subject.namespace);
        let revisions = applying.expired.iter().filter_map(|it| it.revision());
        self.live.status.settled_exemptions = revisions.collect();
    }

    /// What cannot be worked out, or `None` if the Iamrole has no role.
    async fn write_restriction(
        &mut self,
        iam: &Client,
        restriction: &Restriction,
    ) -> Result<Option<Vec<String>>, Error> {
        let (subject, name) = (self.subject, &restriction.name);
        let role = iam.role(name).await?;
        let Some(role) = role.filter(|it| is_own_role(Some(it), subject, self.settings)) else {
            return Ok(None);
        };
        let grants = iam.grants(name).await?;
        let plan = restriction.plan(subject, self.rules, &role, &grants);
        // A role that passes again has to be written again, even after a crash here.
        if !plan.changes.is_empty() && self.live.status.synced_hash.take().is_some() {
            self.live.write_status().await?;
        }
        let mut failure = None;
        for change in &plan.changes {
            let applied = self
                .apply_restriction(iam, name, change, &plan, &grants)
                .await;
            failure = failure.or(applied.err());
        }
        failure.map_or(Ok(Some(plan.problems)), Err)
    }

    async fn apply_restriction(
        &mut self,
        iam: &Client,
        name: &str,
        change: &Change,
        plan: &RestrictionPlan,
        held: &Grants,
    ) -> Result<(), Error> {
        if matches!(change, Change::SetTrust(_)) && !plan.deleted_principals.is_empty() {
            let mut deleted = [
                &*self.live.status.deleted_principals,
                &plan.deleted_principals,
            ]
            .concat();
            deleted.sort();
            deleted.dedup();
            self.live.record_deleted_principals(&deleted).await?;
        }
        iam.apply(name, change).await?;
        match change {
            Change::PutPolicy { name, document } if name == INLINE_POLICY => {
                self.note_held_policy(document, held)
            }
            Change::DeletePolicy(_) => self.live.status.escalation_actions = Some(Vec::new()),
            _ => {}
        }
        let (reason, what) = match change {
            Change::PutPolicy { name, .. } if name != INLINE_POLICY => {
                ("Written", "wrote the attached Denies to")
            }
            _ => (
                "ExemptionExpired",
                "took what only an expired IamExemption admitted from",
            ),
        };
        let note = format!("{what} the role {name}: {}", change.action());
        self.live.announce(EventType::Normal, reason, &note).await;
        Ok(())
    }
}
