//! A role that Portreeve does not write, or the part of one that an object declares.

use serde_json::{Value, json};

use super::{Part, Role, document::tidy};
use crate::{
    model::{
        FieldPath, Finding, Rule,
        arn::Arn,
        limits::{Limit, Size},
        owner_tags, quoted,
    },
    policy::{Kind, Policy, lint},
};

/// It leaves room for white space and escapes round the largest document that IAM takes.
const DOCUMENT_LIMIT: Limit = Limit {
    what: "a policy's text",
    bytes: 64 << 10,
    values: 8_000,
    advice: "IAM allows a policy only 10,240 characters, so merge statements or split the role",
};

/// ACK and Crossplane put these on whatever they make.
const CONTROLLERS_TAGS: [&str; 5] = [
    "services.k8s.aws/controller-version",
    "services.k8s.aws/namespace",
    "crossplane-kind",
    "crossplane-name",
    "crossplane-providerconfig",
];

#[derive(Clone, Debug, Default)]
pub struct DeclaredRole {
    /// With its inline policies only, and no boundary.
    pub role: Role,
    /// Policies that the role may have without its others, so that no other's Deny binds them.
    pub apart: Vec<Part<Policy>>,
    /// A trust policy that may be in force in place of the role's.
    pub other_trust: Option<Part<Policy>>,
    pub managed: Vec<ManagedPolicy>,
    pub boundary: Option<ManagedPolicy>,
    /// Where a missing boundary is reported, if the role must have its guardrails' one.
    pub needs_boundary: Option<FieldPath>,
    /// The same for their attached Denies.
    pub needs_denies: Option<FieldPath>,
    /// The names in IAM that `roleNames` binds.
    pub names: Vec<Part<String>>,
    /// The Allows in which a wildcard stands for a value that is not known, with their actions.
    pub widened: Vec<(FieldPath, Vec<String>)>,
    /// The texts of managed policies that will be known once a plan is applied.
    pub not_known_yet: Vec<FieldPath>,
    /// What is wrong with it under any guardrail.
    pub problems: Vec<Finding>,
}

#[derive(Clone, Debug)]
pub struct ManagedPolicy {
    /// `None` if it is not known.
    pub arn: Option<String>,
    pub text: Part<Policy>,
    /// It can be edited or detached by itself, so its Denies bind no other policy.
    pub stands_apart: bool,
}

impl ManagedPolicy {
    /// One that is known only by its ARN, which was written at `path`.
    pub fn unread(arn: &str, path: FieldPath) -> Self {
        Self {
            arn: Some(arn.to_owned()),
            text: Part::unknown(path),
            stands_apart: false,
        }
    }

    /// Its name, unless it is one of AWS's own.
    pub fn customers_name(&self) -> Option<&str> {
        let arn = Arn::parse(self.arn.as_ref()?)?;
        (arn.account != "aws").then(|| iam_name(arn.resource))
    }
}

/// The name in the ARN of a role or a policy. A name is given back as it is.
pub fn iam_name(arn: &str) -> &str {
    arn.rsplit('/').next().unwrap_or(arn)
}

/// Whether IAM takes these characters in the name of a role or a policy.
pub fn is_iam_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_+=,.@-".contains(c);
    (1..=128).contains(&name.len()) && name.chars().all(is_allowed)
}

impl DeclaredRole {
    /// Text that changes whenever what the role permits does, or to whom.
    pub fn content(&self) -> String {
        let managed = || self.managed.iter().chain(&self.boundary);
        let own = self.role.policies.iter().chain(&self.role.trust);
        let policies = own
            .chain(managed().map(|it| &it.text))
            .flat_map(|it| &it.value);
        let statements = policies.flat_map(|it| &it.statements).map(|statement| {
            let principals = statement.principals.iter().map(|it| &it.name);
            json!([statement.to_json(), Vec::from_iter(principals)])
        });
        let tags = self.role.tag_keys.as_ref().map(|it| &it.value);
        json!([
            Vec::from_iter(statements),
            Vec::from_iter(managed().map(|it| &it.arn)),
            tags
        ])
        .to_string()
    }

    /// Parses a document that is given as text. `None` if it is among the problems instead.
    pub fn parse(&mut self, text: &str, kind: Kind, at: &FieldPath) -> Option<Part<Policy>> {
        let read = || {
            let document = json_of(text, at).map_err(|problem| vec![problem])?;
            let policy = Policy::parse(&document, kind, at)?;
            Ok((lint(&document, &policy, at), policy))
        };
        let (problems, policy) = match read() {
            Ok((problems, policy)) => (problems, Some(policy)),
            Err(problems) => (problems, None),
        };
        let is_too_large = |it: &Finding| it.rule == Rule::IamSize && it.refuses();
        let policy = policy.filter(|_| !problems.iter().any(is_too_large));
        self.problems.extend(problems);
        Some(Part::known(at.clone(), policy?))
    }

    /// Takes the keys that the author chose. `is_owners` says which would mark a role as Portreeve's.
    pub fn set_tags<'a>(
        &mut self,
        at: FieldPath,
        keys: impl IntoIterator<Item = &'a str>,
        is_owners: impl Fn(&str) -> bool,
    ) {
        let keys = keys.into_iter().filter(|key| is_chosen_tag(key));
        let (owners, chosen): (Vec<_>, Vec<_>) = keys.partition(|key| is_owners(key));
        self.problems.extend(owners.first().map(|key| {
            let message = format!(
                "sets the tag {}, by which Portreeve knows its own roles; remove it",
                quoted(key)
            );
            Finding::refusal(Rule::IamTag, at.clone(), message)
        }));
        let chosen: Vec<_> = chosen.into_iter().map(str::to_owned).collect();
        self.role.tag_keys = (!chosen.is_empty()).then(|| Part::known(at, chosen));
    }
}

pub fn is_chosen_tag(key: &str) -> bool {
    !key.starts_with("aws:") && !CONTROLLERS_TAGS.contains(&key)
}

/// Other tools use `ManagedBy`, `Namespace` and `Cluster` too, which claim nothing without
/// iam-manager's name. `value` is `None` if it is not known.
pub fn claims_ownership(key: &str, value: Option<&str>) -> bool {
    if key.eq_ignore_ascii_case(owner_tags::MANAGED_BY) {
        return value.is_none_or(|it| it == owner_tags::IAM_MANAGER);
    }
    owner_tags::is_reserved(key) && key.contains('/')
}

fn json_of(text: &str, at: &FieldPath) -> Result<Value, Finding> {
    let size = Size::of_json(text);
    DOCUMENT_LIMIT.check(size, at)?;
    let malformed = |why: String| Finding::refusal(Rule::Malformed, at.clone(), why);
    let document: Value = serde_json::from_str(text)
        .map_err(|error| malformed(format!("is not a policy in JSON ({error})")))?;
    // The parser keeps the last of two values, and IAM may not.
    if Size::of(&document).values != size.values {
        return Err(malformed("repeats a key; remove one".into()));
    }
    Ok(tidy(document))
}
