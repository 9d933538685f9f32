//! Trust statements through which nobody can assume the role.

use crate::{
    model::{Budget, FieldPath, quoted},
    policy::{
        lint::{is_action, may_exist, principal_form},
        pattern::Pattern,
        principal::{ASSUME, Principal, Provider, TAG_SESSION},
        statement::{Constraint, Policy, Statement},
    },
};

/// What a trust policy governs, beside the actions that let someone in.
const WITH_ASSUME: [&str; 3] = [TAG_SESSION, "sts:SetSourceIdentity", "sts:SetContext"];

/// The identity providers that IAM knows by their host alone.
const BUILT_IN_PROVIDERS: [&str; 4] = [
    "accounts.google.com",
    "cognito-identity.amazonaws.com",
    "graph.facebook.com",
    "www.amazon.com",
];

const SERVICE_ACCOUNT: &str = "system:serviceaccount:";

pub fn problems<'a>(
    statement: &'a Statement,
    policy: &'a Policy,
) -> impl Iterator<Item = (FieldPath, String)> {
    let budget = Budget::of(Budget::STEPS / 100);
    let actions = statement.problems_in(&statement.action, move |action| {
        let mut governed = ASSUME.iter().chain(&WITH_ASSUME);
        // A malformed or misspelt action has a finding of its own.
        let is_idle = is_action(&action.text)
            && !governed.any(|name| action.matches(name, &budget))
            && may_exist(action, &budget)
            && !budget.is_spent();
        is_idle.then_some(
            "is not an action that a trust policy governs, and IAM may refuse it; what the role \
             may do belongs in its policy",
        )
    });
    let allowed = allowed_actions(statement, policy);
    let principals = statement.principals.iter().filter_map(move |who| {
        let problem = match allowed {
            Some(allowed) => principal_problem(who, allowed),
            None => only_tags(who, statement, policy),
        }?;
        Some((who.path.clone(), format!("{} {problem}", quoted(&who.name))))
    });
    let keys = statement.conditions.iter().filter_map(move |constraint| {
        let problem = key_problem(constraint, statement)?;
        Some((statement.path_of(constraint, None), problem))
    });
    let subjects = (statement.conditions.iter())
        .filter(|constraint| constraint.key().is_some_and(|key| key.ends_with(":sub")))
        .flat_map(|constraint| statement.problems_in(constraint, subject_problem));
    actions.chain(principals).chain(keys).chain(subjects)
}

#[derive(Clone, Copy)]
struct Allowed {
    /// Whether the statement allows each of `ASSUME`.
    assume: [bool; 3],
    /// Whether any statement lets Pod Identity tag a session.
    pod_tags: bool,
}

/// `None` for a Deny, or a statement that only adds to another, such as one for session tags.
fn allowed_actions(statement: &Statement, policy: &Policy) -> Option<Allowed> {
    let budget = Budget::of(Budget::STEPS / 100);
    let assume = ASSUME.map(|action| statement.action.passes(action, &budget));
    let names_pods = |allow: &Statement| allow.principals.iter().any(Principal::is_pod_identity);
    let lets_pods_tag = |allow: &Statement| {
        (names_pods(allow) || allow.principals.iter().any(Principal::is_anyone))
            && allow.action.passes(TAG_SESSION, &budget)
    };
    let pod_tags = names_pods(statement) && policy.allows().any(lets_pods_tag);
    (statement.allows && assume.contains(&true) && !budget.is_spent())
        .then_some(Allowed { assume, pod_tags })
}

fn principal_problem(who: &Principal, allowed: Allowed) -> Option<String> {
    let index = match who.provider() {
        _ if who.is_anyone() => return None,
        None => 0,
        Some(Provider::Oidc(_)) => 1,
        Some(Provider::Saml(_)) => 2,
    };
    let (action, is_allowed) = ASSUME.into_iter().zip(allowed.assume).nth(index)?;
    if !is_allowed {
        Some(format!(
            "assumes a role with {action}, which this statement does not allow; add it"
        ))
    } else if who.is_pod_identity() && !allowed.pod_tags {
        Some(format!(
            "also needs {TAG_SESSION}, as Pod Identity tags each session; add it"
        ))
    } else if who.provider() == Some(Provider::Oidc(&who.name))
        && principal_form(who).is_none()
        && !BUILT_IN_PROVIDERS.contains(&who.name.as_str())
    {
        Some("names no provider; write arn:aws:iam::ACCOUNT:oidc-provider/HOST".into())
    } else {
        None
    }
}

/// A service that may tag a session and cannot start one.
fn only_tags(who: &Principal, statement: &Statement, policy: &Policy) -> Option<String> {
    let budget = Budget::of(Budget::STEPS / 100);
    let [assume, ..] = ASSUME;
    let lets_in = |allow: &Statement| {
        let mut named = allow.principals.iter();
        named.any(|it| it.is_anyone() || it.name == who.name)
            && allow.action.passes(assume, &budget)
    };
    let is_kept_out = statement.allows
        && who.is_pod_identity()
        && statement.action.passes(TAG_SESSION, &budget)
        && !policy.allows().any(lets_in)
        && !budget.is_spent();
    is_kept_out.then(|| format!("also needs {assume}, which no statement allows it; add it"))
}

/// A token's claims are keys only under the host of the provider that issued it.
fn key_problem(constraint: &Constraint, statement: &Statement) -> Option<String> {
    let (host, claim) = constraint.spelling.key.rsplit_once(':')?;
    let providers = statement.principals.iter().map(Principal::provider);
    let mut hosts = providers.map(|provider| match provider {
        Some(Provider::Oidc(host)) => Some(host),
        _ => None,
    });
    let own = hosts.clone().next()??;
    let is_foreign = matches!(claim, "sub" | "aud")
        && hosts.all(|named| named.is_some_and(|named| !named.eq_ignore_ascii_case(host)));
    is_foreign.then(|| {
        let key = quoted(&format!("{own}:{claim}"));
        format!("is in no request from the statement's provider; did you mean {key}?")
    })
}

fn subject_problem(subject: &Pattern) -> Option<&'static str> {
    let head = subject.glob.head();
    let is_name = |name: &str| {
        let is_usual = |c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.');
        // A placeholder has a warning of its own.
        !name.is_empty() && (name.chars().all(is_usual) || name.contains("{{"))
    };
    let is_whole = |rest: &str| {
        let parts = rest.split_once(':');
        parts.is_some_and(|(namespace, name)| is_name(namespace) && is_name(name))
    };
    let is_fine = match head.strip_prefix(SERVICE_ACCOUNT) {
        Some(rest) => !subject.glob.is_literal() || is_whole(rest) || rest.contains('*'),
        None => !head.starts_with("system:serviceaccounts:"),
    };
    (!is_fine).then_some("is no service account; write system:serviceaccount:NAMESPACE:NAME")
}
