//! A guardrail's rules, on a role that Portreeve does not write. Nothing is added to such a role,
//! so it must have the boundary and the attached Denies itself.

use super::{Escalations, Evaluation, Guardrail, RoleContext, escalation, iam_names};
use crate::{
    model::{Budget, FieldPath, Finding, Rule, quoted, shortened},
    policy::{Policy, Question, Statement},
    role::{DeclaredRole, ManagedPolicy, Part, Role},
};

/// What decides which of a role's managed policies count.
#[derive(Clone, Copy)]
pub struct DeclaredContext<'a> {
    pub role: RoleContext<'a>,
    /// All that select the namespace.
    pub guardrails: &'a [&'a Guardrail],
    /// Whether `roleNames` lets any team write the policy.
    pub is_a_teams: &'a dyn Fn(&ManagedPolicy) -> bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Vouched {
    No,
    ByExemption,
    ByGuardrail,
}

impl Guardrail {
    pub fn judge_declared(
        &self,
        declared: &DeclaredRole,
        context: DeclaredContext,
        escalations: &Escalations,
    ) -> Vec<Finding> {
        self.findings(|| {
            let on = self.evaluation(context.role);
            let names = self.rules.role_names.iter().flat_map(|listed| {
                let names = declared.names.iter();
                names.filter_map(|name| iam_names::judge_name(name, listed, &on))
            });
            let mut findings: Vec<_> = names.collect();
            findings.extend(self.unknown_parts(declared, context, &on));
            findings.extend(self.judge_grants(declared, context, escalations));
            findings.extend(self.rules.boundary.as_ref().and_then(|wanted| {
                iam_names::judge_boundary(declared, wanted, context.is_a_teams, &on)
            }));
            findings.extend(self.missing_deny(declared, context, &on));
            findings
        })
    }

    /// What the role may do beyond what is vouched for, as roles that are each judged alone.
    pub fn counted_parts(&self, declared: &DeclaredRole, context: DeclaredContext) -> Vec<Role> {
        parts(declared, context, &|it| {
            self.vouched(it, context) == Vouched::No
        })
    }

    /// The rule on escalation alone, for paths that a role opens with those of other sources.
    pub fn judge_escalations(
        &self,
        role: &Role,
        context: RoleContext,
        escalations: &Escalations,
    ) -> Vec<Finding> {
        if !self.bans_escalation() {
            return Vec::new();
        }
        let (effective, on) = (role.effective_policy(), self.evaluation(context));
        self.findings(|| escalation::judge(escalations, role, effective.upper_bound(), &on))
    }

    fn judge_grants(
        &self,
        declared: &DeclaredRole,
        context: DeclaredContext,
        escalations: &Escalations,
    ) -> Vec<Finding> {
        let (counted, none) = (
            self.counted_parts(declared, context),
            Escalations::default(),
        );
        // The parts share one budget, so that splitting a role buys no more work.
        let on = self.evaluation(context.role);
        let mut findings = Vec::new();
        for part in &counted {
            findings.extend(self.rules.judge(part, &none, &on));
        }
        let is_exempt = |it: &ManagedPolicy| self.vouched(it, context) == Vouched::ByExemption;
        if let Some(forbidden) = &self.rules.forbidden
            && declared.managed.iter().any(is_exempt)
        {
            let counts = |it: &ManagedPolicy| self.vouched(it, context) != Vouched::ByGuardrail;
            for part in parts(declared, context, &counts) {
                let effective = part.effective_policy();
                let policy = effective.upper_bound();
                findings.extend(policy.into_iter().flat_map(|it| forbidden.judge(it, &on)));
            }
        }
        let all = Role {
            policies: counted.into_iter().flat_map(|it| it.policies).collect(),
            ..Role::default()
        };
        findings.extend(self.judge_escalations(&all, context.role, escalations));
        let mut distinct = Vec::new();
        for finding in findings {
            let finding = self.unless_widened(finding, declared, &on);
            if !distinct.contains(&finding) {
                distinct.push(finding);
            }
        }
        distinct
    }

    /// A breach in a statement that was widened is certain only if no resource would excuse it.
    fn unless_widened(&self, finding: Finding, role: &DeclaredRole, on: &Evaluation) -> Finding {
        let mut widened = role.widened.iter();
        let within = widened.find(|(at, _)| finding.path.steps().starts_with(at.steps()));
        let Some((at, actions)) = within.filter(|_| finding.is_violation) else {
            return finding;
        };
        let grants = on.exemptions.iter().filter_map(|it| it.grants.as_ref());
        let written = self.rules.ceiling.iter().chain(grants);
        let written: Vec<_> = written
            .flat_map(|it| it.fill(&on.template_values))
            .collect();
        let is_granted = |action: &String| {
            let mut allows = written.iter().flat_map(Policy::allows);
            allows.any(|it| it.action.passes(action, &Budget::default()))
        };
        if finding.rule == Rule::IamCeiling && !actions.iter().all(is_granted) {
            return finding;
        }
        on.unknown_value(at)
    }

    fn unknown_parts(
        &self,
        declared: &DeclaredRole,
        context: DeclaredContext,
        on: &Evaluation,
    ) -> Vec<Finding> {
        let paths = declared.role.unknown_parts();
        let mut findings: Vec<_> = paths.map(|at| on.unknown_value(at)).collect();
        if !self.limits_grants() {
            return findings;
        }
        let unread = declared.managed.iter().filter(|it| it.text.value.is_none());
        for policy in unread.filter(|it| self.vouched(it, context) == Vouched::No) {
            let is_pending = declared.not_known_yet.contains(&policy.text.path);
            let Some(arn) = policy.arn.as_ref().filter(|_| !is_pending) else {
                findings.push(on.unknown_value(&policy.text.path));
                continue;
            };
            let teams_way_out =
                (context.is_a_teams)(policy).then_some("declare it as a Policy of this namespace");
            findings.push(on.not_vouched(arn, &policy.text.path, teams_way_out));
        }
        findings
    }

    /// Whether it has a rule that a managed policy could break.
    pub(super) fn limits_grants(&self) -> bool {
        let rules = &self.rules;
        rules.ceiling.is_some() || rules.forbidden.is_some() || !rules.allow_escalation
    }

    /// Every `Deny` guardrail with a ceiling must agree. One in another mode counts itself among
    /// them, and so shows what it would refuse.
    pub(super) fn vouched(&self, policy: &ManagedPolicy, context: DeclaredContext) -> Vouched {
        let Some(arn) = &policy.arn else {
            return Vouched::No;
        };
        let values = context.role.template_values();
        let by = |guardrail: &Guardrail| {
            let exemptions = context.role.exemptions.iter();
            let mut exemptions = exemptions.filter(|it| it.adds_to(&guardrail.name));
            if iam_names::is_listed(&guardrail.rules.managed_policies, arn, &values) {
                Vouched::ByGuardrail
            } else if exemptions.any(|it| iam_names::is_listed(&it.managed_policies, arn, &values))
            {
                Vouched::ByExemption
            } else {
                Vouched::No
            }
        };
        let deciding = context.guardrails.iter().copied().filter(|it| it.denies());
        let deciding = deciding
            .chain([self])
            .filter(|it| it.rules.ceiling.is_some());
        match deciding.map(by).min().unwrap_or_else(|| by(self)) {
            Vouched::No => Vouched::No,
            _ if (context.is_a_teams)(policy) => Vouched::No,
            vouched => vouched,
        }
    }

    /// The first attached Deny that the role's own Denies do not cover.
    fn missing_deny(
        &self,
        declared: &DeclaredRole,
        context: DeclaredContext,
        on: &Evaluation,
    ) -> Option<Finding> {
        let at = declared.needs_denies.as_ref()?;
        let wanted = self.rules.attached_denies.fill(&on.template_values);
        if wanted.is_empty() {
            return None;
        }
        let whole = parts(declared, context, &|_| true).into_iter().next()?;
        let policies = whole.policies.iter().chain(&whole.boundary);
        let denies = policies.flat_map(|it| &it.value).flat_map(Policy::denies);
        let rest = [Statement::allow_everything()]
            .into_iter()
            .chain(denies.cloned());
        let rest = Policy::new(rest.collect());
        let missing = wanted.into_iter().flatten().find(|deny| {
            let (denied, written) = (Policy::new(vec![deny.with_effect(true)]), deny.to_json());
            let breaches =
                || Question::Disjoint.breaches_at(on.place(), &rest, &denied, 1, &on.budget);
            rest.denies().all(|it| it.to_json() != written) && !breaches().is_empty()
        })?;
        if let Some(template) = missing.unfilled() {
            return Some(on.unknown_template(at.clone(), "an attached Deny", template));
        }
        if let Some(unknown) = declared.role.policies.iter().find(|it| it.value.is_none()) {
            return Some(on.unknown_value(&unknown.path));
        }
        let message = format!(
            "the role is not shown to hold a Deny that {} demands (attachedDenies), and Portreeve \
             writes those only to Iamroles; add {} to an inline policy",
            on.guardrail,
            shortened(&missing.to_json().to_string(), 600)
        );
        Some(Finding::refusal(Rule::IamAttachedDeny, at.clone(), message))
    }
}

/// The known parts. The first is the role itself. Of a managed policy that does not count, only the
/// Denies are kept. A boundary can only narrow, so one that cannot be relied on is left out.
fn parts(
    declared: &DeclaredRole,
    context: DeclaredContext,
    counts: &dyn Fn(&ManagedPolicy) -> bool,
) -> Vec<Role> {
    let (mut whole, mut apart) = (declared.role.clone(), declared.apart.clone());
    whole.policies.retain(|it| it.value.is_some());
    whole.trust.take_if(|it| it.value.is_none());
    whole.tag_keys.take_if(|it| it.value.is_none());
    for managed in &declared.managed {
        let Some(policy) = &managed.text.value else {
            continue;
        };
        match (counts(managed), managed.stands_apart) {
            (true, true) => apart.push(managed.text.clone()),
            (true, false) => whole.policies.push(managed.text.clone()),
            (false, true) => {}
            (false, false) => {
                let denies = Policy::new(policy.denies().cloned().collect());
                whole
                    .policies
                    .push(Part::known(managed.text.path.clone(), denies));
            }
        }
    }
    let is_reliable = |it: &&ManagedPolicy| {
        it.text.value.is_some() && !it.stands_apart && !(context.is_a_teams)(it)
    };
    let boundary = declared.boundary.as_ref().filter(is_reliable);
    whole.boundary = boundary.map(|it| it.text.clone());
    let alone = apart.into_iter().map(|policy| Role {
        policies: vec![policy],
        ..Role::default()
    });
    let other_trust = declared.other_trust.clone().map(|trust| Role {
        trust: Some(trust),
        ..Role::default()
    });
    [whole]
        .into_iter()
        .chain(alone)
        .chain(other_trust)
        .collect()
}

impl Evaluation<'_> {
    /// `teams_way_out` is given for a policy that a team may write.
    pub(super) fn not_vouched(
        &self,
        arn: &str,
        at: &FieldPath,
        teams_way_out: Option<&str>,
    ) -> Finding {
        let way_out = match teams_way_out {
            Some(way_out) => format!("roleNames lets a team write it, so {way_out}"),
            None => {
                "write out what the role needs, or ask the platform team to vouch for it".into()
            }
        };
        let message = format!(
            "the text of {} is not known, and not every guardrail with a ceiling vouches for it \
             (managedPolicies), so the role cannot be shown to keep {}; {way_out}",
            quoted(arn),
            self.guardrail
        );
        Finding::refusal(Rule::IamManagedPolicy, at.clone(), message)
    }

    pub(super) fn unknown_value(&self, path: &FieldPath) -> Finding {
        Finding {
            rule: Rule::IamUnknownValue,
            ..self.unknown_part(path)
        }
    }
}
