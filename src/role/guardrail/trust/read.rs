//! Reads a guardrail's `trust`.

use anyhow::{bail, ensure};

use super::TrustRules;
use crate::{
    model::{FieldPath, Finding, arn::Arn, quoted},
    policy::{
        Dialect, Form, Pattern, Principal, Provider, namespace_templates,
        principal_pattern_problem, whole_account,
    },
    role::guardrail::{
        read::{add_problem, doubtful, invalid},
        resource::{FederatedSpec, TrustSpec},
    },
};

/// An OIDC provider and a SAML provider may have the same name, so an entry is only ever one.
#[derive(Clone, Debug, PartialEq)]
pub enum ListedProvider {
    Oidc(String),
    Saml(String),
    Arn(String),
}

impl ListedProvider {
    /// A bare name is a host if it has a dot, as every host that AWS can reach does.
    fn read(entry: &str) -> Self {
        let name = entry.trim_start_matches("https://").trim_end_matches('/');
        if let Some(name) = name.strip_prefix("saml-provider/") {
            Self::Saml(name.into())
        } else if name.starts_with("arn:") {
            Self::Arn(name.into())
        } else if entry.contains(['.', '/']) {
            Self::Oidc(name.strip_prefix("oidc-provider/").unwrap_or(name).into())
        } else {
            Self::Saml(name.into())
        }
    }

    pub fn names(&self, who: &Principal) -> bool {
        match self {
            Self::Oidc(host) => who.provider() == Some(Provider::Oidc(host)),
            Self::Saml(name) => who.provider() == Some(Provider::Saml(name)),
            Self::Arn(arn) => who.name == *arn,
        }
    }
}

impl std::fmt::Display for ListedProvider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Oidc(name) | Self::Arn(name) => f.write_str(name),
            Self::Saml(name) => write!(f, "saml-provider/{name}"),
        }
    }
}

impl TrustRules {
    pub fn read(spec: TrustSpec, problems: &mut Vec<Finding>) -> Self {
        let at = FieldPath::of("spec.trust");
        let principals = spec.principals.iter().map(|entry| principal_pattern(entry));
        let services = spec.services.iter().map(|entry| service_pattern(entry));
        let principals = patterns(principals, Form::Arn, &at.key("principals"), problems);
        let services = patterns(services, Form::Like, &at.key("services"), problems);
        let federated = (spec.federated.into_iter().enumerate())
            .map(|(index, entry)| federated(entry, &at.key("federated").index(index), problems));
        Self {
            principals,
            services,
            federated: federated.collect(),
        }
    }
}

fn federated(
    entry: FederatedSpec,
    at: &FieldPath,
    problems: &mut Vec<Finding>,
) -> (ListedProvider, Vec<Pattern>) {
    let provider = ListedProvider::read(&entry.provider);
    let (ListedProvider::Oidc(name) | ListedProvider::Saml(name) | ListedProvider::Arn(name)) =
        &provider;
    let is_provider = |arn: Arn| {
        let kinds = ["oidc-provider/", "saml-provider/"];
        arn.service == "iam"
            && arn.region.is_empty()
            && kinds.iter().any(|kind| arn.resource.starts_with(kind))
    };
    if name.is_empty() || name.contains(['*', '?', '{']) {
        let message = "must name one provider, without wildcards or templates";
        add_problem(problems, invalid(at.key("provider"), message));
    } else if name.starts_with("arn:") && !Arn::parse(name).is_some_and(is_provider) {
        let message = "matches no provider; write arn:aws:iam::ACCOUNT:oidc-provider/HOST, or the \
            same with saml-provider/NAME";
        add_problem(problems, doubtful(at.key("provider"), message));
    } else if name.starts_with("http://") {
        let message = "matches no provider, as AWS takes only an issuer with https://";
        add_problem(problems, doubtful(at.key("provider"), message));
    }
    if entry.subjects.is_empty() {
        let message = "is empty; list the subjects that a role may trust";
        add_problem(problems, invalid(at.key("subjects"), message));
    }
    let subjects = entry.subjects.into_iter().map(Ok);
    let subjects = patterns(subjects, Form::Like, &at.key("subjects"), problems);
    (provider, subjects)
}

/// An account's ID and its `:root` ARN both stand for every identity in it.
fn principal_pattern(entry: &str) -> anyhow::Result<String> {
    if let Some(Arn {
        partition,
        service: "iam",
        region: "",
        account,
        resource: "root",
    }) = Arn::parse(entry)
    {
        return Ok(format!("arn:{partition}:*::{account}:*"));
    }
    // An ARN with an empty field is accepted here, and draws a warning later.
    let has_arn_fields = entry.starts_with("arn:") && entry.matches(':').count() >= 5;
    if has_arn_fields || entry == "*" || entry.starts_with("{{annotations.") {
        return Ok(entry.to_owned());
    }
    let is_label = entry.starts_with("{{labels.") && namespace_templates(entry).contains(entry);
    if entry == "{{account}}" || is_label || whole_account(entry).is_some() {
        return Ok(format!("arn:*:*::{entry}:*"));
    }
    bail!("is neither a 12-digit account nor an ARN like arn:aws:iam::ACCOUNT:role/NAME")
}

fn service_pattern(entry: &str) -> anyhow::Result<String> {
    ensure!(
        entry.contains(['.', '*']),
        "is not a service; write one like lambda.amazonaws.com"
    );
    // A label's key has a case.
    let has_key = !namespace_templates(entry).is_empty();
    Ok(if has_key {
        entry.to_owned()
    } else {
        entry.to_lowercase()
    })
}

fn patterns(
    entries: impl Iterator<Item = anyhow::Result<String>>,
    form: Form,
    at: &FieldPath,
    problems: &mut Vec<Finding>,
) -> Vec<Pattern> {
    let mut patterns = Vec::new();
    for (index, entry) in entries.enumerate() {
        let parse = |text: String| Ok(Pattern::new(&text, form, Dialect::TEMPLATES)?);
        match entry.and_then(parse) {
            Ok(pattern) => {
                if let Some(doubt) = doubt(&pattern) {
                    add_problem(problems, doubtful(at.index(index), doubt));
                }
                patterns.push(pattern);
            }
            Err(problem) => add_problem(problems, invalid(at.index(index), problem.to_string())),
        }
    }
    patterns
}

fn doubt(pattern: &Pattern) -> Option<String> {
    if pattern.text == "*" {
        return Some("lets a team trust anyone".into());
    }
    if pattern.form != Form::Arn || pattern.text.starts_with("{{") {
        return None;
    }
    let problem = principal_pattern_problem(pattern)?;
    Some(format!("{} {problem}", quoted(&pattern.text)))
}
