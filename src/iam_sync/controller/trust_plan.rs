//! How much of a desired trust policy may be written.
//!
//! IAM stores a trusted role or user by its unique ID, and shows that ID once the principal has
//! been deleted. Writing its ARN again would trust whoever has the name now.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};

use super::intent::Desired;
use crate::{
    iam_sync::trust::{OidcProvider, TrustError, pod_identities},
    model::at,
    role::{
        document::{self, VERSION, is_grant, normal_form, one_or_many, statements},
        iamrole::resource::{State, TRUST_AGAIN},
    },
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TrustPlan {
    pub write: Option<Value>,
    /// Why the trust policy will not be as declared, even after `write`.
    pub withheld: Option<Withheld>,
    /// The unique IDs of deleted principals. They are recorded before `write` erases them.
    pub deleted: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Withheld {
    /// For the conditions and the Event.
    pub reason: &'static str,
    pub why: String,
}

/// `trusted` are the ARNs that are known to have been in `held`, or none if that is not known.
pub fn plan_trust(desired: &Desired, held: &Value, trusted: &[String]) -> TrustPlan {
    let wanted = &desired.settings.trust;
    let mut forms = desired.trust_long_form.iter().chain([wanted]);
    if desired.trust_problem.is_none() && forms.any(|form| document::same(held, form)) {
        return TrustPlan::default();
    }
    let in_held: BTreeSet<_> = principals(held).collect();
    let mut deleted = BTreeSet::from_iter(desired.deleted_principals.iter().cloned());
    deleted.extend(
        in_held
            .iter()
            .filter(|it| is_unique_id(it))
            .map(|id| (*id).to_owned()),
    );
    let deleted = Vec::from_iter(deleted);
    let working = without(held, &deleted);
    let partly = |possible: Value, reason, why| TrustPlan {
        write: (!document::same(&working, &possible)).then_some(possible),
        withheld: Some(Withheld { reason, why }),
        deleted: deleted.clone(),
    };

    if let Some(why) = &desired.trust_problem {
        // Removing the last ServiceAccount leaves no trust policy, and is still a revocation.
        let possible = match why {
            TrustError::Missing => {
                without_service_accounts(&working, desired.oidc_provider.as_ref())
            }
            TrustError::NoEksCluster => still_wanted(&working, desired),
            _ => working.clone(),
        };
        return partly(possible, State::Error.name(), why.to_string());
    }
    let mut lost = named_principals(wanted);
    lost.retain(|arn| !in_held.contains(&**arn) && (trusted.is_empty() || trusted.contains(arn)));
    if lost.is_empty() || deleted.iter().all(|id| desired.trust_again.contains(id)) {
        return TrustPlan {
            write: Some(wanted.clone()),
            withheld: None,
            deleted,
        };
    }
    let why = format!(
        "a trusted role or user has been deleted, so {} is not trusted and the role gets no new \
         permissions; take it out of the trust policy, or to trust whoever has that name now, \
         annotate the Iamrole with {TRUST_AGAIN}={}",
        lost.join(", "),
        deleted.join(",")
    );
    partly(without(wanted, &lost), "DeletedPrincipal", why)
}

/// `held` without the grants that the desired policy has dropped, if that adds no statement.
pub fn narrowed_trust(desired: &Desired, held: &Value) -> Option<Value> {
    // Writing would erase the ID of a deleted principal before it has been recorded.
    if principals(held).any(is_unique_id) {
        return None;
    }
    if desired.trust_problem.is_some() {
        return plan_trust(desired, held, &[]).write;
    }
    let wanted = normal_forms(&desired.settings.trust);
    let mut kept = statements(held).to_vec();
    kept.retain(|statement| !is_grant(statement) || wanted.contains(&normal_form(statement)));
    (kept.len() < statements(held).len() && wanted.is_subset(&normal_forms(held)))
        .then(|| policy_of(kept))
}

fn normal_forms(trust: &Value) -> HashSet<Value> {
    statements(trust).iter().map(normal_form).collect()
}

/// The ARNs of the roles and users that the policy admits.
pub fn named_principals(trust: &Value) -> Vec<String> {
    let named = principals(trust).filter(|it| it.starts_with("arn:") && !it.ends_with(":root"));
    let named: BTreeSet<_> = named.map(str::to_owned).collect();
    named.into_iter().collect()
}

pub fn principals(trust: &Value) -> impl Iterator<Item = &str> {
    let grants = statements(trust).iter().filter(|it| is_grant(it));
    let lists = grants.map(|statement| at(statement, "Principal.AWS"));
    lists.flat_map(one_or_many).filter_map(Value::as_str)
}

/// The prefixes are those of roles and of users.
pub fn is_unique_id(principal: &str) -> bool {
    principal.starts_with("AROA") || principal.starts_with("AIDA")
}

/// The policy with no grant to these principals.
pub fn without(trust: &Value, unwanted: &[String]) -> Value {
    let cut = |statement: &Value| {
        let mut statement = statement.clone();
        if is_grant(&statement)
            && let Some(Value::Object(kinds)) = statement.get_mut("Principal")
            && let Some(listed) = kinds.remove("AWS")
        {
            let mut kept = one_or_many(&listed).to_vec();
            kept.retain(|principal| !unwanted.iter().any(|it| principal == it));
            kinds.extend((!kept.is_empty()).then(|| ("AWS".to_owned(), kept.into())));
            if kinds.is_empty() {
                return None;
            }
        }
        Some(statement)
    };
    policy_of(statements(trust).iter().filter_map(cut).collect())
}

fn without_service_accounts(trust: &Value, provider: Option<&OidcProvider>) -> Value {
    let mut kept = statements(trust).to_vec();
    kept.retain(|statement| !provider.is_some_and(|it| it.is_irsa_statement(statement)));
    kept.retain(|statement| pod_identities(statement).is_empty());
    policy_of(kept)
}

/// `held` without the grants that the Iamrole has dropped, while Pod Identity's cannot be written.
fn still_wanted(held: &Value, desired: &Desired) -> Value {
    let wanted = normal_forms(&desired.settings.trust);
    let names = || {
        desired
            .service_accounts
            .iter()
            .chain(&desired.pod_identity_accounts)
    };
    let mut kept = statements(held).to_vec();
    kept.retain(|statement| {
        let (alone, pods) = (
            policy_of(vec![statement.clone()]),
            pod_identities(statement),
        );
        let trusts = |name: &String| {
            let mut provider = desired.oidc_provider.iter();
            pods.iter().any(|(_, it)| it == name)
                || provider.any(|it| it.is_trusted(&alone, &desired.owner.namespace, name))
        };
        !is_grant(statement) || wanted.contains(&normal_form(statement)) || names().any(trusts)
    });
    policy_of(kept)
}

/// IAM takes no empty policy, so one that admits nobody has to say so.
pub fn policy_of(mut statements: Vec<Value>) -> Value {
    if statements.is_empty() {
        statements
            .push(json!({"Effect": "Deny", "Action": "sts:AssumeRole", "Principal": {"AWS": "*"}}));
    }
    json!({"Version": VERSION, "Statement": statements})
}
