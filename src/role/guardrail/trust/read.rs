//! Reads a guardrail's `trust`.

use super::Trust;
use crate::{
    model::{FieldPath, Finding, quoted},
    policy::{
        Dialect, Form, Pattern, Principal, Provider, arn_fields, principal_pattern_problem,
        whole_account,
    },
    role::guardrail::{
        read::{doubtful, invalid, note},
        resource::{FederatedSpec, TrustSpec},
    },
};

/// An OIDC provider and a SAML provider may have the same name, so an entry is only ever one.
#[derive(Debug, PartialEq)]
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

impl Trust {
    pub fn read(spec: TrustSpec, problems: &mut Vec<Finding>) -> Self {
        let at = FieldPath::of("spec.trust");
        let principals = spec.principals.iter().map(|entry| principal_pattern(entry));
        let services = spec
            .services
            .iter()
            .map(|entry| match entry.contains(['.', '*']) {
                true => Ok(entry.to_lowercase()),
                false => Err("is not a service; write one like lambda.amazonaws.com"),
            });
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
    let is_provider = |[_, service, region, _, resource]: [&str; 5]| {
        let kinds = ["oidc-provider/", "saml-provider/"];
        service == "iam" && region.is_empty() && kinds.iter().any(|kind| resource.starts_with(kind))
    };
    if name.is_empty() || name.contains(['*', '?', '{']) {
        let message = "must name one provider, without wildcards or templates";
        note(problems, invalid(at.key("provider"), message));
    } else if name.starts_with("arn:") && !arn_fields(name).is_some_and(is_provider) {
        let message = "matches no provider; write arn:aws:iam::ACCOUNT:oidc-provider/HOST, or the \
            same with saml-provider/NAME";
        note(problems, doubtful(at.key("provider"), message));
    } else if name.starts_with("http://") {
        let message = "matches no provider, as AWS takes only an issuer with https://";
        note(problems, doubtful(at.key("provider"), message));
    }
    if entry.subjects.is_empty() {
        let message = "is empty; list the subjects that a role may trust";
        note(problems, invalid(at.key("subjects"), message));
    }
    let subjects = entry.subjects.into_iter().map(Ok);
    let subjects = patterns(subjects, Form::Like, &at.key("subjects"), problems);
    (provider, subjects)
}

/// An account's ID and its `:root` ARN both stand for every identity in it.
fn principal_pattern(entry: &str) -> Result<String, &'static str> {
    match arn_fields(entry) {
        Some([partition, "iam", "", account, "root"]) => {
            Ok(format!("arn:{partition}:*::{account}:*"))
        }
        Some(_) => Ok(entry.to_owned()),
        None if entry == "*" => Ok(entry.to_owned()),
        None if entry == "{{account}}" || whole_account(entry).is_some() => {
            Ok(format!("arn:*:*::{entry}:*"))
        }
        None => Err("is neither a 12-digit account nor an ARN like arn:aws:iam::ACCOUNT:role/NAME"),
    }
}

fn patterns(
    entries: impl Iterator<Item = Result<String, &'static str>>,
    form: Form,
    at: &FieldPath,
    problems: &mut Vec<Finding>,
) -> Vec<Pattern> {
    let mut patterns = Vec::new();
    for (index, entry) in entries.enumerate() {
        let entry = entry.map_err(String::from);
        match entry.and_then(|text| Pattern::parse(&text, form, Dialect::TEMPLATES)) {
            Ok(pattern) => {
                if let Some(doubt) = doubt(&pattern) {
                    note(problems, doubtful(at.index(index), doubt));
                }
                patterns.push(pattern);
            }
            Err(problem) => note(problems, invalid(at.index(index), problem)),
        }
    }
    patterns
}

fn doubt(pattern: &Pattern) -> Option<String> {
    if pattern.text == "*" {
        return Some("lets a team trust anyone".into());
    }
    let problem = (pattern.form == Form::Arn).then(|| principal_pattern_problem(pattern))??;
    Some(format!("{} {problem}", quoted(&pattern.text)))
}
