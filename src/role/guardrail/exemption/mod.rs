//! `IamExemption`: what some roles may have beyond their guardrails.

mod resource;

use jiff::Timestamp;
use serde_json::Value;
use wildmatch::WildMatch;

use self::resource::IamExemptionSpec;
pub use self::resource::{IamExemption, IamExemptionStatus};
use super::{
    iam_names,
    read::{add_problem, ceiling, templates_in},
    trust::TrustRules,
};
use crate::{
    model::{
        EXPIRY_FORMS, FieldPath, Finding, GroupKind, OWN_GROUP, Raw, Rule, at, is_object_name,
        nearest, parse_expiry, parse_spec, quoted, text_at,
    },
    policy::{EscalationPath, Pattern, Template},
};

pub const EXEMPTION_KIND: GroupKind = GroupKind::new(OWN_GROUP, "IamExemption");

/// One that is invalid covers no role.
#[derive(Debug, Default, PartialEq)]
pub struct Exemption {
    pub name: String,
    /// `None`, like `generation`, for one that was never stored.
    pub uid: Option<String>,
    pub generation: Option<i64>,
    /// What is wrong with the exemption itself. It is invalid if any of these refuses.
    pub problems: Vec<Finding>,
    pub guardrails: Vec<String>,
    namespaces: Vec<WildMatch>,
    /// `None` covers every role.
    pub(super) roles: Option<Vec<WildMatch>>,
    pub(super) grants: Option<Template>,
    pub(super) escalation_paths: Vec<String>,
    pub(super) trust: TrustRules,
    pub(super) managed_policies: Vec<Pattern>,
    pub reason: String,
    pub expires: Option<Timestamp>,
    /// The templates in it for labels and annotations.
    pub namespace_templates: Vec<String>,
}

impl Exemption {
    /// Whether it covers only some of a namespace's roles.
    pub fn names_roles(&self) -> bool {
        self.roles.is_some()
    }

    /// Names it as it is now. An edit gives another, as does a new object of the same name.
    pub fn revision(&self) -> Option<String> {
        Some(format!("{}/{}", self.uid.as_ref()?, self.generation?))
    }

    pub fn read(object: &Value) -> Self {
        let read = parse_spec(object).map_or_else(Self::unreadable, Self::compile);
        Self {
            name: text_at(object, "metadata.name").to_owned(),
            uid: at(object, "metadata.uid").as_str().map(str::to_owned),
            generation: at(object, "metadata.generation").as_i64(),
            ..read
        }
    }

    pub fn from_raw(raw: &Raw) -> Self {
        let read = raw
            .parse()
            .map_or_else(Self::unreadable, |it| Self::read(&it));
        Self {
            name: raw.key().name,
            uid: raw.metadata.uid.clone(),
            generation: raw.metadata.generation,
            ..read
        }
    }

    fn unreadable(problem: Finding) -> Self {
        Self {
            problems: vec![problem],
            ..Self::default()
        }
    }

    fn compile(spec: IamExemptionSpec) -> Self {
        let mut problems = Vec::new();
        for (path, message) in mistakes(&spec) {
            add_problem(
                &mut problems,
                Finding::refusal(Rule::InvalidExemption, path, message),
            );
        }
        if spec.grants.is_none()
            && spec.trust.is_none()
            && spec.escalation_paths.is_empty()
            && spec.managed_policies.is_empty()
        {
            let message = "admits nothing; add grants, escalationPaths, trust or managedPolicies";
            problems.push(Finding::warning(
                Rule::DoubtfulExemption,
                FieldPath::of("spec"),
                message,
            ));
        }
        let namespace_templates = templates_in(&serde_json::json!(spec));
        let at = FieldPath::of("spec.grants");
        let grants = spec.grants.and_then(|it| ceiling(&it, at, &mut problems));
        let trust = TrustRules::read(spec.trust.unwrap_or_default(), &mut problems);
        let managed_policies = iam_names::managed_policies(&spec.managed_policies, &mut problems);
        for problem in &mut problems {
            match problem.rule {
                Rule::InvalidGuardrail => problem.rule = Rule::InvalidExemption,
                Rule::DoubtfulGuardrail => problem.rule = Rule::DoubtfulExemption,
                _ => {}
            }
        }
        let globs = |texts: &[String]| texts.iter().map(|it| WildMatch::new(it)).collect();
        Self {
            problems,
            guardrails: spec.guardrails,
            namespaces: globs(&spec.namespaces),
            roles: spec.roles.as_deref().map(globs),
            grants,
            escalation_paths: spec.escalation_paths,
            trust,
            managed_policies,
            reason: spec.reason,
            expires: spec.expires.as_deref().and_then(parse_expiry),
            namespace_templates,
            ..Self::default()
        }
    }

    pub fn is_valid(&self) -> bool {
        !self.problems.iter().any(Finding::refuses)
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }

    pub fn covers_namespace(&self, namespace: &str) -> bool {
        self.is_valid() && self.namespaces.iter().any(|glob| glob.matches(namespace))
    }

    /// `names` are those of the role's object, and of the role in IAM.
    pub fn covers(&self, namespace: &str, names: &[&str]) -> bool {
        let is_named = |glob: &WildMatch| names.iter().any(|name| glob.matches(name));
        self.covers_namespace(namespace)
            && self.roles.as_ref().is_none_or(|it| it.iter().any(is_named))
    }

    pub fn adds_to(&self, guardrail: &str) -> bool {
        self.guardrails.iter().any(|name| name == guardrail)
    }

    pub fn lifts(&self, path: &EscalationPath) -> bool {
        self.escalation_paths.contains(&path.id)
    }

    /// The warnings that depend on the time, and on which guardrails exist.
    pub fn warnings(&self, exists: impl Fn(&str) -> bool, now: Timestamp) -> Vec<Finding> {
        let warning = |path, message| Finding::warning(Rule::DoubtfulExemption, path, message);
        let unknown = self
            .guardrails
            .iter()
            .enumerate()
            .filter(|(_, name)| !exists(name));
        let unknown = unknown.take(5).map(|(index, name)| {
            let message = format!(
                "there is no IamGuardrail {}, so this adds nothing to it",
                quoted(name)
            );
            warning(FieldPath::of("spec.guardrails").index(index), message)
        });
        let expired = self.has_expired(now).then(|| {
            let message = "has passed, so the exemption admits nothing, and what only it admitted \
                is taken from the roles that it covers";
            warning(FieldPath::of("spec.expires"), message.to_owned())
        });
        unknown.chain(expired).collect()
    }
}

/// An empty list could be read as none or as all, so it is refused.
fn mistakes(spec: &IamExemptionSpec) -> Vec<(FieldPath, String)> {
    let mut mistakes = Vec::new();
    let is_glob = |text: &str| {
        !text.is_empty()
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "*?_+=,.@-".contains(c))
    };
    let lists = [
        ("spec.guardrails", Some(&spec.guardrails), false),
        ("spec.namespaces", Some(&spec.namespaces), true),
        ("spec.roles", spec.roles.as_ref(), true),
    ];
    for (path, list, takes_globs) in lists {
        let is_valid = |it: &str| {
            if takes_globs {
                is_glob(it)
            } else {
                is_object_name(it)
            }
        };
        let expected = if takes_globs {
            "a name, with or without * and ?"
        } else {
            "an IamGuardrail's name; wildcards do not work here"
        };
        if list.is_some_and(Vec::is_empty) {
            mistakes.push((
                FieldPath::of(path),
                "is empty; give at least one name".into(),
            ));
        }
        let wrong = list
            .into_iter()
            .flatten()
            .enumerate()
            .filter(|(_, it)| !is_valid(it));
        for (index, entry) in wrong {
            mistakes.push((
                FieldPath::of(path).index(index),
                format!("{} is not {expected}", quoted(entry)),
            ));
        }
    }
    let ids = || EscalationPath::all().iter().map(|path| path.id.as_str());
    for (index, id) in spec.escalation_paths.iter().enumerate() {
        if ids().all(|known| known != id) {
            let advice = match nearest(id, ids()) {
                Some(known) => format!("did you mean {known:?}?"),
                None => "write it as a refusal does, such as \"pass-a-role-to-ec2\"".into(),
            };
            let message = format!("{} is no known path; {advice}", quoted(id));
            mistakes.push((FieldPath::of("spec.escalationPaths").index(index), message));
        }
    }
    if spec.reason.trim().is_empty() {
        mistakes.push((
            FieldPath::of("spec.reason"),
            "is empty; say why the exemption is needed".into(),
        ));
    }
    if let Some(text) = spec
        .expires
        .as_ref()
        .filter(|it| parse_expiry(it).is_none())
    {
        let message = format!("{} is not {EXPIRY_FORMS}", quoted(text));
        mistakes.push((FieldPath::of("spec.expires"), message));
    }
    mistakes
}
