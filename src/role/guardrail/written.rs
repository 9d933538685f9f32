//! `managedPolicies` and `permissionsBoundary`, on a role that Portreeve writes.
//!
//! Admission reads nothing from IAM, so such a role has a managed policy only if that is vouched
//! for, and its boundary narrows nothing.

use super::{DeclaredContext, Exemption, Guardrail, RoleContext, declared::Vouched, iam_names};
use crate::{
    model::{Budget, FieldPath, Finding, Rule, quoted},
    policy::{Form, Pattern, Policy, Statement, namespace_values},
    role::{ManagedPolicy, declared::is_iam_name, iamrole::spec::is_policy_arn},
};

impl Guardrail {
    /// `denies` are all that the role is sure to have beside these policies.
    pub fn judge_managed(
        &self,
        managed: &[ManagedPolicy],
        denies: &[Statement],
        context: DeclaredContext,
    ) -> Vec<Finding> {
        // An invalid guardrail has refused the role already.
        if !self.is_valid() || !self.limits_grants() {
            return Vec::new();
        }
        let on = self.evaluation(context.role);
        let judge = |policy: &ManagedPolicy| {
            let (arn, at) = (policy.arn.as_ref()?, &policy.text.path);
            match self.vouched(policy, context) {
                Vouched::ByGuardrail => None,
                Vouched::ByExemption => {
                    let statements = policy.text.value.as_ref()?.statements.iter().chain(denies);
                    let text = Policy::new(statements.cloned().collect());
                    let forbidden = self.rules.forbidden.as_ref()?;
                    let first = forbidden.judge(&text, &on).into_iter().next()?;
                    let message = format!("in {}, {}", quoted(arn), first.message);
                    Some(Finding::refusal(first.rule, at.clone(), message))
                }
                Vouched::No => {
                    // While the account is not known, the role is to wait and not to be refused.
                    let listed =
                        iam_names::filled(&self.rules.managed_policies, &on.template_values);
                    let mut templates = listed.iter().flat_map(|it| &it.glob.variables);
                    let teams =
                        (context.is_a_teams)(policy).then_some("write out what the role needs");
                    Some(match templates.next().filter(|_| teams.is_none()) {
                        Some(template) => {
                            on.unknown_template(at.clone(), &quoted(arn), &template.name)
                        }
                        None => on.not_vouched(arn, at, teams),
                    })
                }
            }
        };
        self.findings(|| managed.iter().filter_map(judge).collect())
    }

    /// Whether it is in force, and counts the policy as vouched for.
    pub fn admits_managed(&self, policy: &ManagedPolicy, context: DeclaredContext) -> bool {
        self.is_enforced() && self.vouched(policy, context) != Vouched::No
    }

    /// Whether the policy is no longer vouched for, and this exemption stood in for this guardrail.
    pub fn revokes_managed(
        &self,
        expired: &Exemption,
        policy: &ManagedPolicy,
        context: DeclaredContext,
    ) -> bool {
        let (values, budget) = (context.role.template_values(), Budget::default());
        // IAM lists a policy as it was first spelt, which need not be as the Iamrole spelt it.
        let arn = policy.arn.as_deref().unwrap_or_default().to_lowercase();
        let lists = |listed| {
            let mut texts = iam_names::texts(listed, &values).into_iter();
            texts.any(|it| Pattern::plain(&it.to_lowercase(), Form::Arn).matches(&arn, &budget))
        };
        let mut others = context.role.exemptions.iter();
        self.is_enforced()
            && expired.adds_to(&self.name)
            && lists(&expired.managed_policies)
            && !lists(&self.rules.managed_policies)
            && !others.any(|it| it.adds_to(&self.name) && lists(&it.managed_policies))
            && self.vouched(policy, context) == Vouched::No
    }

    /// The name or ARN of the boundary that it sets on roles here, or why there is not just one.
    pub fn boundary(&self, context: RoleContext) -> Option<Result<String, Finding>> {
        let wanted = self
            .rules
            .boundary
            .as_ref()
            .filter(|_| self.is_enforced())?;
        let (on, at) = (
            self.evaluation(context),
            FieldPath::of("metadata.namespace"),
        );
        let filled = on.template_values.patterns(wanted);
        if let Some(template) = filled.iter().flat_map(|it| &it.glob.variables).next() {
            return Some(Err(on.unknown_template(at, "the boundary", &template.name)));
        }
        let mut templates = self.rules.namespace_templates.iter();
        let missing = templates.find_map(|it| {
            let is_used = wanted.text.contains(it.as_str());
            namespace_values(it, context.namespace)
                .err()
                .filter(|_| is_used)
        });
        Some(match (filled.as_slice(), missing) {
            (_, Some(missing)) => Err(on.no_value(&missing)),
            ([one], _) if is_iam_name(&one.text) || is_policy_arn(&one.text) => {
                Ok(one.text.clone())
            }
            _ => {
                let why = format!(
                    "with this Namespace's labels and annotations, the permissionsBoundary {} of {} \
                     does not name one policy; ask the platform team to correct them",
                    quoted(&wanted.text),
                    on.guardrail
                );
                Err(Finding::refusal(Rule::IamNamespaceValue, at, why))
            }
        })
    }

    /// The boundary that it sets, with its templates.
    pub fn written_boundary(&self) -> Option<&str> {
        let boundary = self.rules.boundary.as_ref().filter(|_| self.is_enforced());
        boundary.map(|it| it.text.as_str())
    }

    /// The ARN patterns that it vouches for, with their templates.
    pub fn written_policies(&self) -> impl Iterator<Item = &str> {
        as_written(&self.rules.managed_policies, self.is_enforced())
    }
}

impl Exemption {
    /// The ARN patterns that it vouches for, with their templates.
    pub fn written_policies(&self) -> impl Iterator<Item = &str> {
        as_written(&self.managed_policies, self.is_valid())
    }
}

fn as_written(listed: &[Pattern], counts: bool) -> impl Iterator<Item = &str> {
    let listed = listed.iter().filter(move |_| counts);
    listed.map(|it| it.text.as_str())
}
