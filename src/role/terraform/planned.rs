//! A role as it will be after a plan, and what of it must not be shown.

use super::plan::Resource;
use crate::{
    model::{FieldPath, Finding, Rule, Step},
    policy::Policy,
    role::{DeclaredRole, Part, declared::iam_name},
};

/// A role of the plan, or what the plan attaches to one that is elsewhere.
#[derive(Default)]
pub struct PlannedRole {
    pub address: String,
    pub role: DeclaredRole,
    /// Those of its Pod Identity associations.
    pub associated: Vec<String>,
    /// The fields that keep its namespaces from being known.
    pub unplaced: Vec<FieldPath>,
    pub is_in_plan: bool,
    /// The parts that must not be shown.
    pub(super) sensitive: Vec<FieldPath>,
    pub(super) has_sensitive_association: bool,
}

impl PlannedRole {
    pub(super) fn note_sensitive(&mut self, resource: Resource, fields: &[&'static str]) {
        let sensitive = fields.iter().filter(|it| resource.is_sensitive(it));
        self.sensitive.extend(sensitive.map(|it| resource.path(it)));
    }

    /// Its name in IAM, for a role that is elsewhere too.
    pub fn name(&self) -> Option<&str> {
        self.role.role.name.value.as_deref().map(iam_name)
    }

    pub fn has_sensitive_parts(&self) -> bool {
        !self.sensitive.is_empty() || self.has_sensitive_association
    }

    /// Messages name the namespace, which then comes from a sensitive value.
    pub fn has_sensitive_namespace(&self) -> bool {
        let trust = self.role.role.trust.as_ref();
        self.has_sensitive_association || trust.is_some_and(|it| self.sensitive.contains(&it.path))
    }

    /// Takes out of a finding whatever it could show of a sensitive value. Any example of a request
    /// is shaped by every Deny, and a path of escalation by every Allow.
    pub fn withhold(&self, finding: &mut Finding) {
        let within = |path: &FieldPath| {
            let mut parts = self.sensitive.iter();
            parts.find(|it| path.steps().starts_with(it.steps()))
        };
        let part = within(&finding.path);
        let managed = self.role.managed.iter().chain(&self.role.boundary);
        let mut policies = self
            .role
            .role
            .policies
            .iter()
            .chain(managed.map(|it| &it.text));
        let boundary = self.role.boundary.as_ref().map(|it| &it.text.path);
        let limits = |it: &Part<Policy>| {
            Some(&it.path) == boundary || it.value.iter().any(|it| it.denies().next().is_some())
        };
        let shows = match finding.rule {
            Rule::IamUnknownValue => false,
            _ if part.is_some() || self.has_sensitive_namespace() => true,
            Rule::IamEscalation => policies.any(|it| within(&it.path).is_some()),
            Rule::IamCeiling | Rule::IamForbidden | Rule::IamUndecided => {
                policies.any(|it| within(&it.path).is_some() && limits(it))
            }
            _ => false,
        };
        if shows {
            finding.path = part.cloned().unwrap_or_else(|| finding.path.clone());
            let by = finding
                .guardrail()
                .map(|it| format!(" of guardrail {it:?}"));
            finding.message = format!(
                "has a finding by this rule{}; the details are left out, as the plan marks a \
                 value of the role as sensitive",
                by.unwrap_or_default()
            );
        }
    }
}

/// The address of the resource that a finding is about.
pub fn address_of(finding: &Finding) -> Option<&str> {
    match finding.path.steps().first()? {
        Step::Key(address) => Some(address),
        Step::Index(_) => None,
    }
}
