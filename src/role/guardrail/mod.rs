//! `IamGuardrail`: compiled once, then asked about each `Role`. It has no client, and does not know
//! what kind of object a role came from.

mod allowed;
mod attached;
mod cut;
mod declared;
mod escalation;
mod exemption;
mod iam_names;
mod overlap;
mod permissions;
mod read;
mod resource;
#[cfg(test)]
mod tests;
mod trust;
mod wording;
mod written;

use std::fmt;

use serde_json::Value;

pub use self::{
    allowed::{AllowedByExemption, AllowedByGuardrail, AllowedTrust},
    cut::{CutError, close_path},
    declared::DeclaredContext,
    escalation::{Contribution, Escalations, OpenPath},
    exemption::{EXEMPTION_KIND, Exemption, IamExemption, IamExemptionStatus},
    resource::IamGuardrail,
};
use self::{
    attached::AttachedDenies, overlap::OpenEndedPattern, permissions::Forbidden, trust::TrustRules,
};
use crate::{
    model::{
        Budget, ClusterIdentity, FieldPath, Finding, GroupKind, NamespaceInfo, OWN_GROUP, Rule,
        first_few, quoted,
    },
    policy::{
        EscalationPath, NoValue, Pattern, Place, Policy, Statement, Template, TemplateValues,
    },
    role::{Part, Role},
};

pub const KIND: GroupKind = GroupKind::new(OWN_GROUP, "IamGuardrail");

pub type Guardrail = crate::guardrail::Guardrail<RoleRules>;

#[derive(Debug, Default, PartialEq)]
pub struct RoleRules {
    applies_defaults: bool,
    ceiling: Option<Template>,
    forbidden: Option<Forbidden>,
    attached_denies: AttachedDenies,
    managed_policies: Vec<Pattern>,
    boundary: Option<Pattern>,
    role_names: Option<Vec<Pattern>>,
    allow_escalation: bool,
    /// `None`, like `tag_keys`, if the guardrail has no such rule.
    trust: Option<TrustRules>,
    /// In lower case, as IAM ignores the case of a tag's key.
    tag_keys: Option<Vec<Pattern>>,
    allow_retain_and_pause: bool,
    max_roles: Option<u32>,
    open_ended: Vec<OpenEndedPattern>,
    /// The templates in it for labels and annotations.
    pub namespace_templates: Vec<String>,
}

/// Where a role lives, and what it is exempt from.
#[derive(Clone, Copy)]
pub struct RoleContext<'a> {
    pub namespace: &'a NamespaceInfo,
    pub cluster: &'a ClusterIdentity,
    /// Those that are in force and cover the role, whichever guardrails they add to.
    pub exemptions: &'a [&'a Exemption],
}

/// What the checks of one verdict share.
struct Evaluation<'a> {
    cluster: &'a ClusterIdentity,
    namespace: &'a NamespaceInfo,
    template_values: TemplateValues<'a>,
    guardrail: GuardrailName<'a>,
    budget: Budget,
    /// The keys of the tags that a role may set, in lower case. `None` if it may set any.
    tag_keys: Option<&'a [Pattern]>,
    /// Those that add to this guardrail.
    exemptions: Vec<&'a Exemption>,
}

/// The guardrail that messages name, if there is one.
struct GuardrailName<'a>(Option<&'a str>);

pub fn judge_config(object: &Value) -> Vec<Finding> {
    Guardrail::read(object).problems
}

pub fn judge_exemption(object: &Value) -> Vec<Finding> {
    Exemption::read(object).problems
}

/// What any guardrail would find in the role's trust and escalation, as warnings.
pub fn advise(role: &Role, context: RoleContext, escalations: &Escalations) -> Vec<Finding> {
    let evaluation = Evaluation::new(context, None, Some(&[]));
    let effective = role.effective_policy();
    let mut findings = escalation::judge(escalations, role, effective.upper_bound(), &evaluation);
    findings.extend(trust::judge(
        Some(&TrustRules::default()),
        role.known_trust(),
        &evaluation,
    ));
    let as_warning = |it: Finding| Finding::warning(it.rule, it.path, it.message);
    findings.into_iter().map(as_warning).collect()
}

impl<'a> RoleContext<'a> {
    fn template_values(self) -> TemplateValues<'a> {
        let cluster = self.cluster;
        let (account, region) = (cluster.account.as_deref(), cluster.region.as_deref());
        TemplateValues::new(self.namespace, cluster.cluster.as_deref(), account, region)
    }

    /// What an exemption grants here. It grants nothing if it lacks a value that limits it.
    pub fn grants_of(self, exemption: &Exemption) -> Option<Policy> {
        exemption
            .grants
            .as_ref()?
            .fill(&self.template_values())
            .ok()
    }
}

impl Guardrail {
    pub fn opens_namespace(&self) -> bool {
        self.is_enforced() && self.rules.applies_defaults && self.rules.ceiling.is_some()
    }

    /// Whether its rules refuse what breaks them.
    pub fn is_enforced(&self) -> bool {
        self.denies() && self.is_valid()
    }

    /// Whether it leaves trust and escalation to others.
    pub fn only_adds_bans(&self) -> bool {
        self.is_valid() && self.rules.trust.is_none() && self.rules.allow_escalation
    }

    /// Whether it bans the path for a role that these exemptions cover.
    pub fn bans(&self, path: &EscalationPath, exemptions: &[&Exemption]) -> bool {
        let lifts = |it: &&Exemption| it.adds_to(&self.name) && it.lifts(path);
        self.bans_escalation() && !exemptions.iter().any(lifts)
    }

    pub fn ceiling(&self, context: RoleContext) -> Option<Policy> {
        self.rules
            .ceiling
            .as_ref()?
            .fill(&context.template_values())
            .ok()
    }

    /// The Denies that it writes to roles, each unless the Namespace lacks a value for it.
    pub fn attached_denies(&self, context: RoleContext) -> Vec<Result<Statement, NoValue>> {
        if !self.is_enforced() {
            return Vec::new();
        }
        self.rules.attached_denies.fill(&context.template_values())
    }

    pub fn bans_escalation(&self) -> bool {
        self.is_valid() && !self.rules.allow_escalation
    }

    pub fn max_roles(&self) -> Option<u32> {
        self.rules.max_roles.filter(|_| self.is_valid())
    }

    /// Applies every rule but the quota. The quota and `escalations` depend on the namespace's
    /// other roles, so the caller works them out.
    pub fn judge(
        &self,
        role: &Role,
        context: RoleContext,
        escalations: &Escalations,
    ) -> Vec<Finding> {
        self.findings(|| {
            self.rules
                .judge(role, escalations, &self.evaluation(context))
        })
    }

    fn evaluation<'a>(&'a self, context: RoleContext<'a>) -> Evaluation<'a> {
        Evaluation::new(context, Some(&self.name), self.rules.tag_keys.as_deref())
    }
}

impl RoleRules {
    fn judge(
        &self,
        role: &Role,
        escalations: &Escalations,
        evaluation: &Evaluation,
    ) -> Vec<Finding> {
        let mut findings: Vec<_> = role
            .unknown_parts()
            .map(|path| evaluation.unknown_part(path))
            .collect();
        let denies = self.attached_denies.fill(&evaluation.template_values);
        findings.extend(
            denies
                .iter()
                .find_map(|it| Some(evaluation.no_value(it.as_ref().err()?))),
        );
        let effective = role.effective_policy();
        // There is no upper bound only if a policy is unknown, which has just been refused.
        let policy = effective.upper_bound();
        if let Some(policy) = policy {
            if let Some(forbidden) = &self.forbidden {
                findings.extend(forbidden.judge(policy, evaluation));
            }
            if let Some(ceiling) = &self.ceiling {
                findings.extend(permissions::ceiling(
                    policy,
                    ceiling,
                    &self.namespace_templates,
                    evaluation,
                ));
            }
        }
        if !self.allow_escalation {
            findings.extend(escalation::judge(escalations, role, policy, evaluation));
        }
        findings.extend(trust::judge(
            self.trust.as_ref(),
            role.known_trust(),
            evaluation,
        ));
        if let Some(keys) = &role.tag_keys {
            findings.extend(Self::judge_tags(keys, evaluation));
        }
        if !self.allow_retain_and_pause {
            findings.extend(retain_and_pause(role, evaluation));
        }
        findings.dedup();
        findings
    }

    fn judge_tags(keys: &Part<Vec<String>>, evaluation: &Evaluation) -> Option<Finding> {
        let listed = evaluation.tag_keys?;
        let is_listed = |key: &str| {
            let (key, budget) = (key.to_lowercase(), Budget::default());
            listed.iter().any(|listed| listed.matches(&key, &budget))
        };
        let given = keys.value.as_ref()?.iter().map(String::as_str);
        let unlisted: Vec<_> = given.filter(|key| !is_listed(key)).collect();
        if unlisted.is_empty() {
            return None;
        }
        let listed = match listed {
            [] => "no tags".to_owned(),
            listed => format!(
                "only {}",
                quote_first_few(listed.iter().map(|key| key.text.as_str()))
            ),
        };
        let (unlisted, guardrail) = (quote_first_few(unlisted), &evaluation.guardrail);
        let message = format!(
            "sets the tag {unlisted}, but tags can grant access and {guardrail} allows {listed} (tagKeys); remove it"
        );
        Some(Finding::refusal(Rule::IamTags, keys.path.clone(), message))
    }
}

fn retain_and_pause(role: &Role, evaluation: &Evaluation) -> impl Iterator<Item = Finding> {
    let uses = [
        (&role.retained_by, "a retained role outlives its object"),
        (&role.paused_by, "a paused role keeps what it was granted"),
    ];
    uses.into_iter().filter_map(|(path, risk)| {
        let (path, guardrail) = (path.clone()?, &evaluation.guardrail);
        let message =
            format!("{risk}, which {guardrail} does not allow (allowRetainAndPause); remove it");
        Some(Finding::refusal(Rule::IamRetainOrPause, path, message))
    })
}

impl<'a> Evaluation<'a> {
    fn new(
        context: RoleContext<'a>,
        guardrail: Option<&'a str>,
        tag_keys: Option<&'a [Pattern]>,
    ) -> Self {
        let adds = |it: &&Exemption| guardrail.is_some_and(|name| it.adds_to(name));
        Self {
            cluster: context.cluster,
            namespace: context.namespace,
            template_values: context.template_values(),
            guardrail: GuardrailName(guardrail),
            budget: Budget::default(),
            tag_keys,
            exemptions: context.exemptions.iter().copied().filter(adds).collect(),
        }
    }

    fn place(&self) -> Place<'a> {
        Place {
            account: self.cluster.account.as_deref(),
            region: self.cluster.region.as_deref(),
        }
    }

    /// The refusal of every role in a namespace that lacks a value which limits what roles may do.
    fn no_value(&self, missing: &NoValue) -> Finding {
        let message = format!(
            "{} needs {} to say what roles here may not do, but {missing}; ask the platform team \
             to set it",
            self.guardrail, missing.template
        );
        Finding::refusal(
            Rule::IamNamespaceValue,
            FieldPath::of("metadata.namespace"),
            message,
        )
    }

    /// The refusal of a part of the role whose value is not known.
    fn unknown_part(&self, path: &FieldPath) -> Finding {
        let message = format!(
            "is not known, so the role cannot be shown to keep {}",
            self.guardrail
        );
        Finding::refusal(Rule::IamUndecided, path.clone(), message)
    }

    /// The refusal of something that depends on a template with no value.
    fn unknown_template(&self, path: FieldPath, what: &str, template: &str) -> Finding {
        let advice = match template {
            "{{cluster}}" => "give Portreeve --cluster-name",
            "{{account}}" => {
                "give --account on the command line, or try again once the server has reached AWS"
            }
            _ => "give --region on the command line, or try again once the server has reached AWS",
        };
        let message = format!(
            "{what} cannot be judged, as {} uses {template} and its value is not known; {advice}",
            self.guardrail
        );
        Finding::refusal(Rule::IamUnknownIdentity, path, message)
    }
}

impl fmt::Display for GuardrailName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(name) => write!(f, "guardrail {}", quoted(name)),
            None => f.write_str("a guardrail by default"),
        }
    }
}

/// The first few texts, quoted.
fn quote_first_few<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    first_few(texts.into_iter().map(quoted), 3)
}
