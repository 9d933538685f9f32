//! The ways in which one exception breaks one guardrail's rules.

use jiff::Timestamp;

use super::{MOST_SHOWN, escape};
use crate::{
    exceptions::{
        guardrail::Guardrail,
        kyverno::{
            glob::{GLOB_STEPS, overlap},
            policy::CelKind,
        },
        lifetime::EXPIRES,
        quoted,
        summary::Summary,
    },
    model::{Budget, FieldPath, Finding, Rule},
};

/// `escape` says how the exception reaches past its namespace, if it does.
pub fn find(
    exception: &Summary,
    guardrail: &Guardrail,
    escape: Option<&Finding>,
    now: Timestamp,
) -> Vec<Finding> {
    // Nothing is kept of the annotations of an exception that cannot be read.
    let missing = (guardrail.rules.required_annotations.iter())
        .filter(|key| exception.scope.is_ok() && !exception.annotated.contains(key));
    let missing = missing.map(|key| {
        let why = "is required; add it, with a value";
        Finding::refusal(
            Rule::ExceptionAnnotation,
            FieldPath::annotation(key.clone()),
            why,
        )
    });
    let escape = escape
        .filter(|_| guardrail.rules.own_namespace_only)
        .cloned();
    (escape.map(escape::with_central_hint).into_iter())
        .chain(protected(exception, guardrail))
        .chain(lifetime(exception, guardrail, now))
        .chain(missing)
        .collect()
}

fn protected(exception: &Summary, guardrail: &Guardrail) -> Vec<Finding> {
    let (budget, mut findings) = (Budget::of(GLOB_STEPS), Vec::new());
    for (index, name) in exception.policies.iter().enumerate() {
        let in_any_namespace = exception
            .policy_kind(index)
            .is_some_and(CelKind::is_namespaced);
        let mut patterns = guardrail.rules.protected.iter();
        let Some(pattern) = patterns.find(|it| protects(it, name, in_any_namespace, &budget))
        else {
            continue;
        };
        let path = exception.policy_name_path(index);
        if budget.is_spent() {
            let why = format!(
                "comparing the policy names took more than the limit of {} steps; split the exception",
                GLOB_STEPS
            );
            findings.push(Finding::refusal(Rule::ExceptionLimit, path, why));
            break;
        }
        let why = format!(
            "{} is protected by {} and may never be excepted; remove it",
            quoted(name),
            quoted(pattern)
        );
        findings.push(Finding::refusal(Rule::ExceptionProtected, path, why));
        if findings.len() == MOST_SHOWN {
            break;
        }
    }
    findings
}

/// Either side may be `NAMESPACE/NAME`. A CEL exception names a namespaced policy without its
/// namespace, and so in every one.
fn protects(pattern: &str, name: &str, in_any_namespace: bool, budget: &Budget) -> bool {
    let bare_name = name.split_once('/').map(|(_, name)| name);
    let bare_pattern = pattern.split_once('/').map(|(_, name)| name);
    overlap(pattern, name, budget)
        || match (bare_pattern, bare_name) {
            (None, Some(name)) => overlap(pattern, name, budget),
            (Some(pattern), None) => in_any_namespace && overlap(pattern, name, budget),
            _ => false,
        }
}

fn lifetime(exception: &Summary, guardrail: &Guardrail, now: Timestamp) -> Option<Finding> {
    let longest = guardrail.rules.max_lifetime?;
    let (path, why) = match exception.lifetime.earliest() {
        Some(expiry) if now.duration_until(expiry.at) <= longest => return None,
        Some(expiry) => (
            expiry.path.clone(),
            format!(
                "{} is more than {longest:#} away, past maxLifetime; choose an earlier expiry",
                expiry.at
            ),
        ),
        None if !exception.lifetime.unreadable.is_empty() => return None,
        None => (
            FieldPath::annotation(EXPIRES),
            format!(
                "is required by maxLifetime; add a date or an RFC 3339 time at most {longest:#} away"
            ),
        ),
    };
    Some(Finding::refusal(Rule::ExceptionLifetime, path, why))
}

/// Portreeve enforces the `ttl` label only under a `Deny` guardrail. Other guardrails report an
/// exception that Kyverno has failed to delete.
pub fn expired_ttl(exception: &Summary, guardrail: &Guardrail, now: Timestamp) -> Option<Finding> {
    let ttl = exception.lifetime.ttl.as_ref().filter(|ttl| {
        ttl.at <= now && !guardrail.denies() && guardrail.relies_on_ttl(&exception.lifetime, now)
    })?;
    let why = format!(
        "ran out at {}, and Kyverno has not deleted the exception; delete it, or renew it",
        ttl.at
    );
    Some(Finding::refusal(
        Rule::ExceptionExpired,
        ttl.path.clone(),
        why,
    ))
}
