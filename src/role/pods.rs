//! The namespaces whose pods a trust policy admits. The answer may be too wide, never too narrow.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::document::{VERSION, statements};
use crate::{
    model::{Budget, FieldPath, is_namespace_name},
    policy::{Constraint, Kind, Policy, Principal, Provider, Statement},
};

const SUBJECT_PREFIX: &str = "system:serviceaccount:";
const WEB_IDENTITY: &str = "sts:AssumeRoleWithWebIdentity";
const POD_NAMESPACE: &str = "aws:requesttag/kubernetes-namespace";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodNamespaces {
    pub named: BTreeSet<String>,
    /// Patterns with `*` and `?`.
    pub globs: BTreeSet<String>,
    /// The issuers, without `https://`, that were taken for the cluster's.
    pub issuers: BTreeSet<String>,
    /// It trusts Pod Identity for whichever namespace has an association.
    pub trusts_associations: bool,
}

/// Whether an OIDC provider looks like a cluster's.
pub fn may_be_a_cluster(host: &str, allow: &Statement) -> bool {
    let mut values = allow.conditions.iter().flat_map(|it| it.patterns());
    host.starts_with("oidc.eks.") || values.any(|it| it.text.starts_with("system:"))
}

impl PodNamespaces {
    /// Without the cluster's `issuer`, any cluster's provider is taken for it.
    pub fn of(trust: &Policy, issuer: Option<&str>) -> Self {
        let ours = issuer.map(|it| it.trim_start_matches("https://").trim_end_matches('/'));
        let mut found = Self::default();
        for allow in trust.allows() {
            for who in &allow.principals {
                if who.is_pod_identity() && names(allow, "sts:AssumeRole") {
                    match values(trust, allow, who, POD_NAMESPACE, "sts:AssumeRole") {
                        Some(values) => values.iter().for_each(|it| found.add(it)),
                        None => found.trusts_associations = true,
                    }
                }
                let host = match (who.provider(), ours) {
                    _ if !names(allow, WEB_IDENTITY) => continue,
                    (Some(Provider::Oidc(host)), Some(ours)) if host.eq_ignore_ascii_case(ours) => {
                        host
                    }
                    (Some(Provider::Oidc(host)), None) if may_be_a_cluster(host, allow) => host,
                    _ if who.name == "*" => ours.unwrap_or_default(),
                    _ => continue,
                };
                found
                    .issuers
                    .extend((!host.is_empty()).then(|| host.to_owned()));
                let key = format!("{}:sub", host.to_lowercase());
                let subjects = values(trust, allow, who, &key, WEB_IDENTITY);
                for subject in subjects.unwrap_or(vec!["*".into()]) {
                    found.add(&namespace_of(&subject).unwrap_or_default());
                }
            }
        }
        found
    }

    /// If the whole does not parse, each statement that does still counts.
    pub fn of_text(trust: &str, issuer: Option<&str>) -> Self {
        let of = |document: &Value| {
            let parsed = Policy::parse(document, Kind::Trust, &FieldPath::default());
            Some(Self::of(&parsed.ok()?, issuer))
        };
        let document: Value = serde_json::from_str(trust).unwrap_or_default();
        of(&document).unwrap_or_else(|| {
            let mut found = Self::default();
            for statement in statements(&document) {
                let alone = json!({"Version": VERSION, "Statement": statement});
                found.extend(of(&alone).unwrap_or_default());
            }
            found
        })
    }

    pub fn add(&mut self, pattern: &str) {
        if pattern.contains(['*', '?']) {
            self.globs.insert(pattern.to_owned());
        } else if is_namespace_name(pattern) {
            self.named.insert(pattern.to_owned());
        }
    }

    pub fn extend(&mut self, other: Self) {
        self.named.extend(other.named);
        self.globs.extend(other.globs);
        self.issuers.extend(other.issuers);
        self.trusts_associations |= other.trusts_associations;
    }

    pub fn is_empty(&self) -> bool {
        self.named.is_empty() && self.globs.is_empty()
    }
}

/// Once the budget is spent nothing can be ruled out.
fn names(statement: &Statement, action: &str) -> bool {
    let budget = Budget::default();
    statement.action.passes(action, &budget) || budget.is_spent()
}

/// Patterns of which the key's value must match one: the Allow's, or those of a Deny of all others.
fn values(
    trust: &Policy,
    allow: &Statement,
    who: &Principal,
    key: &str,
    action: &str,
) -> Option<Vec<String>> {
    let lists = |it: &&Constraint| it.key() == Some(key) && !it.patterns().is_empty();
    let allowed = allow.conditions.iter().map(AsRef::as_ref);
    let denies = trust.denies().filter(|deny| {
        let mut principals = deny.principals.iter();
        deny.conditions.len() == 1
            && principals.any(|it| it.name == who.name)
            && deny.action.passes(action, &Budget::default())
    });
    let spared = denies.flat_map(|deny| deny.conditions.iter().map(AsRef::as_ref));
    let limits = (allowed.filter(lists).filter(|it| !it.negated))
        .chain(spared.filter(lists).filter(|it| it.negated));
    let texts = |limit: &Constraint| -> Vec<_> {
        let patterns = limit.patterns().iter();
        // A variable may stand for anything.
        let text = |text: &str| match text.split_once('$') {
            Some((head, _)) => format!("{head}*"),
            None => text.to_owned(),
        };
        patterns.map(|it| text(&it.text).to_lowercase()).collect()
    };
    let wildcards = |texts: &Vec<String>| texts.iter().any(|it| it.contains(['*', '?']));
    limits.map(texts).min_by_key(wildcards)
}

/// A pattern for the namespaces of the subjects that match this one.
fn namespace_of(subject: &str) -> Option<String> {
    let head = |text: &str| Some(text.split_once(['*', '?'])?.0.to_owned());
    let Some(rest) = subject.strip_prefix(SUBJECT_PREFIX) else {
        return SUBJECT_PREFIX
            .starts_with(&head(subject)?)
            .then(|| "*".into());
    };
    match rest.split_once(':') {
        Some((namespace, _)) => Some(namespace.to_owned()),
        // A wildcard stands for the colon too.
        None => Some(format!("{}*", head(rest)?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn statement(effect: &str, host: &str, operator: &str, subject: &str) -> Value {
        json!({
            "Effect": effect, "Action": WEB_IDENTITY,
            "Principal": {"Federated": format!("arn:aws:iam::111122223333:oidc-provider/{host}")},
            "Condition": {operator: {format!("{host}:sub"): subject}},
        })
    }

    fn admitted(statements: Value, issuer: Option<&str>) -> String {
        let document = json!({"Statement": statements});
        let trust = Policy::parse(&document, Kind::Trust, &FieldPath::default()).unwrap();
        let found = PodNamespaces::of(&trust, issuer);
        Vec::from_iter(found.named.into_iter().chain(found.globs)).join(",")
    }

    #[test]
    fn a_subject_gives_every_namespace_that_could_match_it() {
        for (operator, subject, expected) in [
            ("StringEquals", "system:serviceaccount:shop:api", "shop"),
            ("StringLike", "system:serviceaccount:shop:*", "shop"),
            ("StringLike", "system:serviceaccount:shop*", "shop*"),
            ("StringLike", "system:serviceaccount:shop?api", "shop*"),
            ("StringLike", "system:serviceaccount:team-*:api", "team-*"),
            ("StringLike", "system:*", "*"),
            ("StringLike", "system:serviceaccount:${aws:userid}:a", "*"),
            (
                "StringEqualsIgnoreCase",
                "SYSTEM:serviceaccount:Shop:a",
                "shop",
            ),
            ("StringNotEquals", "system:serviceaccount:shop:api", "*"),
            ("StringLike", "repo:acme/*", ""),
        ] {
            let allow = statement("Allow", "a.example", operator, subject);
            assert_eq!(
                admitted(allow, Some("https://a.example/")),
                expected,
                "{subject}"
            );
        }
    }

    #[test]
    fn another_clusters_provider_admits_none_unless_the_issuer_is_unknown() {
        let allow = statement(
            "Allow",
            "b.example",
            "StringLike",
            "system:serviceaccount:a:b",
        );
        assert_eq!(admitted(allow.clone(), Some("https://a.example")), "");
        assert_eq!(admitted(allow, None), "a");
    }

    #[test]
    fn a_deny_of_all_others_confines() {
        let both = json!([
            statement("Allow", "a.example", "StringLike", "*"),
            statement(
                "Deny",
                "a.example",
                "StringNotEquals",
                "system:serviceaccount:shop:api"
            ),
        ]);
        assert_eq!(admitted(both, Some("a.example")), "shop");
    }
}
