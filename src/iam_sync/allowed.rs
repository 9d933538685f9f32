//! What a developer asks of an inventory: what roles may do, and how to cut one down to that.

use serde::Serialize;
use serde_json::Value;

use super::{
    InventoryJudge, cut,
    inventory_judge::parse_iamrole,
    judge::{Trigger, asked_policies, judge},
};
use crate::{
    model::{Finding, NamespaceInfo, Rule, at_mut, text_at},
    role::{
        document,
        guardrail::{AllowedByExemption, AllowedByGuardrail, CutError},
        iamrole::{conversion, resource::GROUP},
    },
};

/// What the roles of one namespace may do.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Allowed {
    pub namespace: String,
    /// Whether it may have roles at all.
    pub open: bool,
    /// The ARNs of the roles that it may pass and assume without that being an escalation.
    pub own_roles: Option<String>,
    pub guardrails: Vec<AllowedByGuardrail>,
    /// Only those in force.
    pub exemptions: Vec<AllowedByExemption>,
    /// What the answer leaves out.
    pub notes: Vec<String>,
}

/// An Iamrole with its policy cut down.
pub struct NarrowedRole {
    pub has_nothing_left: bool,
    pub object: Value,
    /// A sentence for each thing that it has lost.
    pub notes: Vec<String>,
}

impl InventoryJudge<'_> {
    pub fn allowed(&self, name: &str) -> Allowed {
        let (unlabelled, given) = (NamespaceInfo::named(name), self.namespaces.get(name));
        let (settings, applying) = (
            &self.rules.settings,
            self.rules.in_namespace(given.unwrap_or(&unlabelled)),
        );
        let context = applying.context();
        let mut allowed = Allowed {
            namespace: name.to_owned(),
            open: settings.legacy.is_some()
                || applying.guardrails.iter().any(|it| it.opens_namespace()),
            own_roles: settings.own_roles(name).map(|(own, _)| own),
            guardrails: applying
                .guardrails
                .iter()
                .map(|it| it.allowed(context))
                .collect(),
            exemptions: applying
                .exemptions
                .iter()
                .map(|it| it.allowed(context))
                .collect(),
            notes: Vec::new(),
        };
        for (shown, guardrail) in allowed.guardrails.iter_mut().zip(&applying.guardrails) {
            let problem = self.rules.judge_boundary(guardrail, &applying);
            let problem = problem.filter(|it| it.rule != Rule::IamUnknownIdentity);
            (shown.problems)
                .extend(problem.map(|it| format!("no Iamrole keeps it: {}", it.message)));
        }
        let text = serde_json::json!([allowed.guardrails, allowed.exemptions]).to_string();
        let flags = [
            ("{{cluster}}", "--cluster-name"),
            ("{{account}}", "--account"),
            ("{{region}}", "--region"),
        ];
        let unknown = flags
            .into_iter()
            .filter(|(template, _)| text.contains(template));
        let notes = &mut allowed.notes;
        notes.extend(
            unknown.map(|(template, flag)| {
                format!("the value of {template} is not known; give {flag}")
            }),
        );
        notes.extend(given.is_none().then(|| {
            format!("the Namespace {name:?} was not read, so it is taken to have no labels")
        }));
        notes.extend(
            settings
                .legacy
                .as_ref()
                .map(|_| "iam-manager's ConfigMap applies as well".into()),
        );
        allowed
    }

    /// Why an Iamrole is refused. It is empty for any other kind.
    pub fn refusals(&self, object: &Value) -> Vec<Finding> {
        let Some(role) = parse_iamrole(object) else {
            return Vec::new();
        };
        let mut findings = self.ask(&role, |it| judge(it, Trigger::Create, &self.rules).findings);
        findings.retain(Finding::refuses);
        findings
    }

    /// The Iamrole with the widest policy that passes and without the managed policies that do not,
    /// in the version in which it was written.
    pub fn narrow(&self, object: &Value) -> Result<NarrowedRole, CutError> {
        let role = parse_iamrole(object).ok_or(CutError::Unreadable)?;
        let spec = role.spec.as_ref().map_err(|_| CutError::Unreadable)?;
        let policy = spec.policy.value();
        let mut cut = cut::Cut::nothing_from(policy.clone());
        if spec.has_policy {
            cut = self.ask(&role, |it| cut::narrow(it, &self.rules, policy.clone()))?;
        }
        let mut managed = asked_policies(&role);
        self.ask(&role, |subject| {
            let applying = self.rules.for_role(&role, subject.namespace);
            managed.retain(|policy| {
                // One that waits for a flag such as --account may well pass.
                let refusal = self.rules.policy_refusal(policy, &applying);
                let is_kept = refusal.is_none_or(|it| it.rule == Rule::IamUnknownIdentity);
                let removed = policy.arn.iter().filter(|_| !is_kept);
                cut.notes
                    .extend(removed.map(|arn| format!("removed the managed policy {arn}")));
                is_kept
            });
        });

        let converted = conversion::convert(object.clone(), &format!("{GROUP}/v1alpha1"));
        let mut converted = converted.map_err(|_| CutError::Unreadable)?;
        let fields = at_mut(&mut converted, "spec").and_then(Value::as_object_mut);
        let fields = fields.ok_or(CutError::Unreadable)?;
        if managed.len() < spec.managed_policies.len() {
            let kept: Value = managed.iter().map(|it| it.arn.clone()).collect();
            fields.remove("ManagedPolicyArns");
            fields.extend((!managed.is_empty()).then(|| ("ManagedPolicyArns".to_owned(), kept)));
        }
        if !managed.is_empty() && document::statements(&cut.document).is_empty() {
            fields.remove("PolicyDocument");
        } else if cut.document != policy {
            let written = at_mut(&mut converted, "spec.PolicyDocument.Statement");
            let written = written.ok_or(CutError::Unreadable)?;
            // What is judged has been tidied for IAM, so statements that stay get their spelling back.
            let before = document::one_or_many(written).to_vec();
            let tidied = document::statements(&policy);
            let as_written = |statement: &Value| {
                let position = tidied.iter().position(|it| it == statement);
                position
                    .and_then(|it| before.get(it))
                    .unwrap_or(statement)
                    .clone()
            };
            *written = document::statements(&cut.document)
                .iter()
                .map(as_written)
                .collect();
        }
        let object = conversion::convert(converted, text_at(object, "apiVersion"));
        Ok(NarrowedRole {
            has_nothing_left: managed.is_empty() && !document::grants(&cut.document),
            object: object.map_err(|_| CutError::Unreadable)?,
            notes: cut.notes,
        })
    }
}
