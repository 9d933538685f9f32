//! `IamGuardrail`: read once, then asked about each role. Pure.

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
    escalation::{Contribution, OpenPath},
    resource::IamGuardrail,
};
use self::{overlap::OpenEndedPattern, permissions::Forbidden, trust::TrustRules};
use crate::{
    model::{Budget, ClusterIdentity, FieldPath, Finding, GroupKind, OWN_GROUP, Rule, quoted},
    policy::{Pattern, Policy, Template, TemplateValues},
};

pub const KIND: GroupKind = GroupKind::new(OWN_GROUP, "IamGuardrail");

/// What a team asks for.
#[derive(Clone, Copy)]
pub struct Proposal<'a> {
    pub policy: &'a Policy,
    /// The spec's own statements, without the platform's.
    pub trust: Option<&'a Policy>,
    pub tag_keys: &'a [&'a str],
    pub retains: bool,
    pub pauses: bool,
    /// The escalation paths that the role opens in its namespace.
    pub open_paths: &'a [OpenPath],
    /// The write is an edit that adds nothing to those paths.
    pub paths_were_open: bool,
}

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
pub fn advise(proposal: &Proposal, namespace: &str, cluster: &ClusterIdentity) -> Vec<Finding> {
    let evaluation = Evaluation::new(namespace, cluster, None, &[]);
    let mut findings = escalation::judge(proposal, &evaluation);
    findings.extend(TrustRules::default().judge(proposal.trust, &evaluation));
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

    /// Everything but the quota, which needs the namespace's other roles.
    pub fn judge(
        &self,
        proposal: &Proposal,
        namespace: &str,
        cluster: &ClusterIdentity,
    ) -> Vec<Finding> {
        let evaluation =
            Evaluation::new(namespace, cluster, Some(&self.name), &self.rules.tag_keys);
        self.findings(|| self.rules.judge(proposal, &evaluation))
    }
}

impl RoleRules {
    fn judge(&self, proposal: &Proposal, evaluation: &Evaluation) -> Vec<Finding> {
        let role = proposal.policy;
        let mut findings = Vec::new();
        findings.extend(
            self.forbidden
                .iter()
                .flat_map(|rules| rules.judge(role, evaluation)),
        );
        findings.extend(
            self.ceiling
                .iter()
                .flat_map(|c| permissions::ceiling(role, c, evaluation)),
        );
        if !self.allow_escalation {
            findings.extend(escalation::judge(proposal, evaluation));
        }
        findings.extend(self.trust.judge(proposal.trust, evaluation));
        findings.extend(self.tags(proposal.tag_keys, evaluation));
        findings.extend(self.annotations(proposal, evaluation));
        findings
    }

    fn tags(&self, keys: &[&str], evaluation: &Evaluation) -> Option<Finding> {
        let is_listed = |key: &str| {
            let (key, budget) = (key.to_lowercase(), Budget::default());
            evaluation
                .tag_keys
                .iter()
                .any(|listed| listed.matches(&key, &budget))
        };
        let unlisted: Vec<_> = keys.iter().copied().filter(|key| !is_listed(key)).collect();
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
        let path = FieldPath::annotation("iammanager.keikoproj.io/tags");
        Some(Finding::refusal(Rule::IamTags, path, message))
    }

    fn annotations(
        &self,
        proposal: &Proposal,
        evaluation: &Evaluation,
    ) -> impl Iterator<Item = Finding> {
        let uses = [
            (
                proposal.retains,
                "portreeve.dev/deletion-policy",
                "a retained role outlives its object",
            ),
            (
                proposal.pauses,
                "portreeve.dev/paused",
                "a paused role keeps what it was granted",
            ),
        ];
        let refused = uses
            .into_iter()
            .filter(|(used, ..)| *used && !self.allow_retain_and_pause);
        refused.map(|(_, name, risk)| {
            let guardrail = &evaluation.guardrail;
            let message = format!(
                "{risk}, which {guardrail} does not allow (allowRetainAndPause); remove the annotation"
            );
            Finding::refusal(Rule::IamRetainOrPause, FieldPath::annotation(name), message)
        })
    }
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

    /// The refusal of something that depends on a template with no value.
    fn unknown_template(&self, path: FieldPath, what: &str, template: &str) -> Finding {
        let message = format!(
            "{what} cannot be judged, as {} uses {template} and its value is not known; try again \
             once it is",
            self.guardrail
        );
        Finding::refusal(Rule::IamUnknownPlace, path, message)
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
