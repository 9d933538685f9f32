//! `IamGuardrail`: compiled once, then asked about each `Role`. It has no client, and does not know
//! what kind of object a role came from.

mod escalation;
mod overlap;
mod permissions;
mod read;
mod resource;
#[cfg(test)]
mod tests;
mod trust;

use std::fmt;

use serde_json::Value;

pub use self::{
    escalation::{Contribution, Escalations, OpenPath},
    resource::IamGuardrail,
};
use self::{overlap::OpenEndedPattern, permissions::Forbidden, trust::TrustRules};
use crate::{
    model::{Budget, ClusterIdentity, FieldPath, Finding, GroupKind, OWN_GROUP, Rule, quoted},
    policy::{Pattern, Template, TemplateValues},
    role::{Part, Role},
};

pub const KIND: GroupKind = GroupKind::new(OWN_GROUP, "IamGuardrail");

pub type Guardrail = crate::guardrail::Guardrail<RoleRules>;

#[derive(Debug, Default, PartialEq)]
pub struct RoleRules {
    ceiling: Option<Template>,
    forbidden: Option<Forbidden>,
    allow_escalation: bool,
    trust: TrustRules,
    /// In lower case, as IAM ignores the case of a tag's key.
    tag_keys: Vec<Pattern>,
    allow_retain_and_pause: bool,
    max_roles: Option<u32>,
    open_ended: Vec<OpenEndedPattern>,
}

/// What the checks of one verdict share.
struct Evaluation<'a> {
    cluster: &'a ClusterIdentity,
    template_values: TemplateValues<'a>,
    guardrail: GuardrailName<'a>,
    budget: Budget,
    /// The keys of the tags that a role may set, in lower case.
    tag_keys: &'a [Pattern],
}

/// The guardrail that messages name, if there is one.
struct GuardrailName<'a>(Option<&'a str>);

pub fn judge_config(object: &Value) -> Vec<Finding> {
    Guardrail::read(object).problems
}

/// What any guardrail would find in the role's trust and escalation, as warnings.
pub fn advise(
    role: &Role,
    namespace: &str,
    cluster: &ClusterIdentity,
    escalations: &Escalations,
) -> Vec<Finding> {
    let evaluation = Evaluation::new(namespace, cluster, None, &[]);
    let effective = role.effective_policy();
    let mut findings = escalation::judge(escalations, role, effective.upper_bound(), &evaluation);
    findings.extend(TrustRules::default().judge(role.known_trust(), &evaluation));
    let as_warning = |it: Finding| Finding::warning(it.rule, it.path, it.message);
    findings.into_iter().map(as_warning).collect()
}

impl Guardrail {
    pub fn opens_namespace(&self) -> bool {
        self.denies() && self.is_valid() && self.rules.ceiling.is_some()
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
        namespace: &str,
        cluster: &ClusterIdentity,
        escalations: &Escalations,
    ) -> Vec<Finding> {
        let evaluation =
            Evaluation::new(namespace, cluster, Some(&self.name), &self.rules.tag_keys);
        self.findings(|| self.rules.judge(role, escalations, &evaluation))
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
        let effective = role.effective_policy();
        // There is no upper bound only if a policy is unknown, which has just been refused.
        let policy = effective.upper_bound();
        if let Some(policy) = policy {
            if let Some(forbidden) = &self.forbidden {
                findings.extend(forbidden.judge(policy, evaluation));
            }
            if let Some(ceiling) = &self.ceiling {
                findings.extend(permissions::ceiling(policy, ceiling, evaluation));
            }
        }
        if !self.allow_escalation {
            findings.extend(escalation::judge(escalations, role, policy, evaluation));
        }
        findings.extend(self.trust.judge(role.known_trust(), evaluation));
        if let Some(keys) = &role.tag_keys {
            findings.extend(self.judge_tags(keys, evaluation));
        }
        if !self.allow_retain_and_pause {
            findings.extend(retain_and_pause(role, evaluation));
        }
        findings
    }

    fn judge_tags(&self, keys: &Part<Vec<String>>, evaluation: &Evaluation) -> Option<Finding> {
        let is_listed = |key: &str| {
            let (key, budget) = (key.to_lowercase(), Budget::default());
            evaluation
                .tag_keys
                .iter()
                .any(|listed| listed.matches(&key, &budget))
        };
        let given = keys.value.as_ref()?.iter().map(String::as_str);
        let unlisted: Vec<_> = given.filter(|key| !is_listed(key)).collect();
        if unlisted.is_empty() {
            return None;
        }
        let listed = match self.tag_keys.as_slice() {
            [] => "no tags".to_owned(),
            listed => format!(
                "only {}",
                quote_first_few(listed.iter().map(|key| key.text.as_str()))
            ),
        };
        let (unlisted, guardrail) = (quote_first_few(unlisted), &evaluation.guardrail);
        let message = format!(
            "sets the tag {unlisted}, but tags can grant access and {guardrail} allows {listed} (tagKeys)"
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
        let message = format!(
            "{risk}, which {guardrail} does not allow (allowRetainAndPause); remove the annotation"
        );
        Some(Finding::refusal(Rule::IamRetainOrPause, path, message))
    })
}

impl<'a> Evaluation<'a> {
    fn new(
        namespace: &'a str,
        cluster: &'a ClusterIdentity,
        guardrail: Option<&'a str>,
        tag_keys: &'a [Pattern],
    ) -> Self {
        Self {
            cluster,
            template_values: TemplateValues::new(
                namespace,
                cluster.cluster.as_deref(),
                cluster.account.as_deref(),
                cluster.region.as_deref(),
            ),
            guardrail: GuardrailName(guardrail),
            budget: Budget::default(),
            tag_keys,
        }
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
        let message = format!(
            "{what} cannot be judged, as {} uses {template} and its value is not known; try again \
             once it is",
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
    let mut texts = texts.into_iter();
    let shown = texts
        .by_ref()
        .take(3)
        .map(quoted)
        .collect::<Vec<_>>()
        .join(", ");
    match texts.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
