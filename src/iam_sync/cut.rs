//! Cuts an Iamrole's policies down: its spec's to what passes, and IAM's by what expired exemptions
//! admitted.

use serde_json::Value;

use super::{
    judge::{Applying, RoleInNamespace, Rules, refused_paths},
    trust,
};
use crate::{
    model::FieldPath,
    policy::EscalationPath,
    role::{
        ManagedPolicy,
        document::{normal_form, statements},
        guardrail::{CutError, Exemption, OpenPath, close_path},
    },
};

/// A policy that is cut down, and a sentence for each thing that it has lost.
pub struct Cut {
    pub document: Value,
    pub notes: Vec<String>,
    is_exact: bool,
}

/// The widest policy within the document that keeps each `Deny` guardrail's ceiling, forbidden rules
/// and ban on escalation.
pub fn narrow(subject: RoleInNamespace, rules: &Rules, document: Value) -> Result<Cut, CutError> {
    let applying = rules.for_role(subject.role, subject.namespace);
    let (attached, mut cut) = (applying.attached_denies(), Cut::nothing_from(document));
    for guardrail in applying.guardrails.iter().filter(|it| it.denies()) {
        let narrowed = guardrail.narrow(&cut.document, &attached, applying.context())?;
        let notes = narrowed.notes.into_iter();
        cut.notes
            .extend(notes.map(|note| format!("guardrail {:?}: {note}", guardrail.name)));
        cut.document = narrowed.document;
    }
    cut.close_paths(subject, rules, |_| true)
}

/// The policy in IAM without the grants and the paths that only expired exemptions admitted.
pub fn revoke_policy(
    subject: RoleInNamespace,
    rules: &Rules,
    held: &Value,
) -> Result<Value, CutError> {
    let applying = with_unsettled(subject, rules);
    let (attached, mut document) = (applying.attached_denies(), held.clone());
    let enforcing = |exemption: &Exemption| {
        let guardrails = applying.guardrails.iter().copied();
        Vec::from_iter(guardrails.filter(|it| it.denies() && exemption.adds_to(&it.name)))
    };
    for expired in &applying.expired {
        for guardrail in enforcing(expired) {
            document =
                guardrail.revoke_grants(expired, &document, &attached, applying.context())?;
        }
    }
    let was_lifted = |path: &EscalationPath| {
        let mut lifting = applying.expired.iter().filter(|it| it.lifts(path));
        lifting.any(|it| {
            enforcing(it)
                .iter()
                .any(|guardrail| guardrail.bans(path, &applying.exemptions))
        })
    };
    let cut = Cut::nothing_from(document).close_paths(subject, rules, was_lifted)?;
    cut.is_exact
        .then_some(cut.document)
        .ok_or(CutError::TooIntricate)
}

/// The statements of the trust policy in IAM, without whom only expired exemptions admitted.
pub fn revoke_trust(
    subject: RoleInNamespace,
    rules: &Rules,
    held: &Value,
) -> Result<Vec<Value>, CutError> {
    let (applying, mut document) = (with_unsettled(subject, rules), held.clone());
    // The platform's default needs no exemption.
    let default = trust::own_or_default(None, &subject.role.key.namespace, &rules.settings);
    let default = default.ok().flatten().unwrap_or_default();
    let default: Vec<_> = statements(&default).iter().map(normal_form).collect();
    let is_judged = |statement: &Value| !default.contains(&normal_form(statement));
    for guardrail in applying.guardrails.iter().filter(|it| it.denies()) {
        let expired = applying.expired.iter().copied();
        let expired = Vec::from_iter(expired.filter(|it| it.adds_to(&guardrail.name)));
        if let Some(kept) =
            guardrail.revoke_trust(&expired, &document, is_judged, applying.context())?
        {
            document = serde_json::json!({"Statement": kept});
        }
    }
    Ok(statements(&document).to_vec())
}

/// Whether only expired exemptions admitted a managed policy, or a sentence if that is not known.
pub fn has_policy_expired(
    subject: RoleInNamespace,
    rules: &Rules,
    arn: &str,
) -> Result<bool, String> {
    let applying = with_unsettled(subject, rules);
    if rules.has_policy_expired(arn, &applying) {
        return Ok(true);
    }
    let templated = applying.expired.iter().find(|expired| {
        let uses = |entry: &str| {
            expired
                .namespace_templates
                .iter()
                .any(|it| entry.contains(it.as_str()))
        };
        expired.written_policies().any(uses)
    });
    let policy = ManagedPolicy::unread(arn, FieldPath::default());
    match templated.filter(|_| rules.policy_refusal(&policy, &applying).is_some()) {
        None => Ok(false),
        Some(expired) => Err(format!(
            "the role still has {arn}, and the expired IamExemption {:?} may have admitted that when \
             the Namespace had other labels or annotations; make the Iamrole pass, or delete it",
            expired.name
        )),
    }
}

/// A sentence if the policy may still hold what an expired exemption admitted under other values of
/// the Namespace's labels and annotations.
pub fn doubt(subject: RoleInNamespace, rules: &Rules, left: &Value) -> Option<String> {
    let applying = with_unsettled(subject, rules);
    let templated = applying.expired.iter();
    let mut templated = templated.filter(|it| !it.namespace_templates.is_empty());
    let expired = templated.find(|expired| {
        let mut guardrails = applying
            .guardrails
            .iter()
            .filter(|it| it.denies() && expired.adds_to(&it.name));
        guardrails
            .any(|it| !it.is_within_ceiling(left, &applying.attached_denies(), applying.context()))
    })?;
    Some(format!(
        "the role is still outside the ceiling, and the expired IamExemption {:?} may have admitted \
         that when the Namespace had other labels or annotations; make the Iamrole pass, or delete it",
        expired.name
    ))
}

/// An exemption takes from a role only once. What is refused later, it did not admit.
fn with_unsettled<'a>(subject: RoleInNamespace<'a>, rules: &'a Rules) -> Applying<'a> {
    let mut applying = rules.for_role(subject.role, subject.namespace);
    let settled = &subject.role.recorded.settled_exemptions;
    (applying.expired).retain(|it| it.revision().is_none_or(|it| !settled.contains(&it)));
    applying
}

impl Cut {
    pub fn nothing_from(document: Value) -> Self {
        Self {
            document,
            notes: Vec::new(),
            is_exact: true,
        }
    }

    /// Takes one step out of each path that the role is refused for and `is_wanted` picks.
    fn close_paths(
        mut self,
        subject: RoleInNamespace,
        rules: &Rules,
        is_wanted: impl Fn(&EscalationPath) -> bool,
    ) -> Result<Self, CutError> {
        let applying = rules.for_role(subject.role, subject.namespace);
        // A path that is still exempt must not lose `iam:PassRole` along with this one.
        let is_exempt = |path: &EscalationPath| applying.exemptions.iter().any(|it| it.lifts(path));
        let mut passing = EscalationPath::all()
            .iter()
            .filter(|it| it.actions().any(|name| name == "iam:PassRole"));
        let spares_pass_role = passing.any(is_exempt);
        for _ in 0..=EscalationPath::all().len() {
            let open = refused_paths(subject, rules, &self.document);
            let Some(open): Option<&OpenPath> = open.iter().find(|it| is_wanted(it.path)) else {
                return Ok(self);
            };
            let scope = subject.escalation_scope(rules);
            let narrowed = close_path(&self.document, open, spares_pass_role, scope)?;
            if narrowed.document == self.document {
                break;
            }
            let notes = narrowed.notes.into_iter();
            self.notes
                .extend(notes.map(|note| format!("escalation path {}: {note}", open.path.id)));
            self.document = narrowed.document;
            self.is_exact &= narrowed.is_exact;
        }
        Err(CutError::TooIntricate)
    }
}
