//! The verdict on one exception, for the webhook, the controller and `check` alike.

mod advice;
mod escape;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{
    bypass::Bypass,
    cel::Fault,
    guardrail::Guardrail,
    kyverno::{
        exception::{CelSpec, Exception, Spec},
        glob::{Budget, overlap},
        policy::Policy,
    },
    lifetime::EXPIRES,
    quoted,
    reach::{self, Reach},
};
use crate::finding::{Effect, Enforcement, FieldPath, Finding};

/// How many findings of one sort are worth showing for one exception.
const MOST_SHOWN: usize = 20;

/// What the platform team has set up.
#[derive(Debug, Default)]
pub struct Rules {
    pub guardrails: Vec<Arc<Guardrail>>,
    pub bypasses: Vec<Arc<Bypass>>,
    /// The cluster-scoped ones.
    pub policies: Vec<Arc<Policy>>,
}

/// What is known about the namespace that holds an exception.
pub struct Place<'a> {
    pub labels: &'a BTreeMap<String, String>,
    /// Its own Policies; `None` when nothing can be said about which policies exist.
    pub policies: Option<&'a [Arc<Policy>]>,
    /// Today's namespaces, which serve only as examples in messages.
    pub neighbours: &'a dyn Fn() -> Vec<String>,
}

impl Rules {
    /// Everything admission has to say.
    pub fn judge(&self, exception: &Exception, place: &Place, now: Timestamp) -> Vec<Finding> {
        let mut findings = Vec::from_iter(expired(exception, now));
        if self.is_bypass(exception) {
            return findings;
        }
        let applying: Vec<_> = self
            .guardrails
            .iter()
            .filter(|g| g.selects(place.labels))
            .collect();
        let strictest = applying
            .iter()
            .map(|guardrail| guardrail.enforcement.effect())
            .min();
        let faults_refuse = strictest == Some(Effect::Refuse) || exception.spec.is_err();
        let enforcement = if faults_refuse {
            Enforcement::Deny
        } else {
            Enforcement::Warn
        };
        findings.extend(
            faults(exception)
                .into_iter()
                .map(|fault| fault.under(enforcement)),
        );

        let reach = self.reach(exception);
        for guardrail in &applying {
            let breaches = breaches(exception, guardrail, reach.as_ref(), place.neighbours, now);
            findings.extend(breaches.into_iter().map(|mut breach| {
                breach.message += &format!(" (guardrail {})", guardrail.name);
                breach.under(guardrail.enforcement)
            }));
        }
        if applying.is_empty() {
            let escape = reach
                .as_ref()
                .and_then(|reach| escape::finding(exception, reach, place.neighbours));
            findings.extend(escape.map(|escape| escape.under(Enforcement::Warn)));
        }
        let mut advice = advice::of(exception, reach.as_ref(), &self.policies, place.policies);
        advice.retain(|warning| {
            let covers =
                |shown: &Finding| shown.path == warning.path && shown.effect != Effect::Report;
            !findings.iter().any(covers)
        });
        findings.extend(advice);
        findings
    }

    /// For a stored exception: each guardrail that it breaks, with its first problem.
    pub fn violations(
        &self,
        exception: &Exception,
        labels: &BTreeMap<String, String>,
        now: Timestamp,
    ) -> Vec<(&Guardrail, Finding)> {
        let applying: Vec<_> = self
            .guardrails
            .iter()
            .filter(|g| g.selects(labels))
            .collect();
        if applying.is_empty() || self.is_bypass(exception) {
            return Vec::new();
        }
        let (fault, reach) = (faults(exception).into_iter().next(), self.reach(exception));
        let first_problem = |guardrail| {
            let breach = || {
                breaches(exception, guardrail, reach.as_ref(), &Vec::new, now)
                    .into_iter()
                    .next()
            };
            fault.clone().or_else(breach)
        };
        applying
            .into_iter()
            .filter_map(|g| Some((&**g, first_problem(g)?)))
            .collect()
    }

    /// `None` for an exception whose faults leave nothing to analyse.
    pub fn reach(&self, exception: &Exception) -> Option<Reach> {
        let own = &exception.namespace;
        match exception.spec.as_ref().ok()? {
            Spec::Classic(spec) => Some(reach::of_classic(spec, own, &Budget::new())),
            Spec::Cel(spec)
                if spec
                    .conditions
                    .iter()
                    .any(|c| matches!(c.fault, Some(Fault::Invalid(_)))) =>
            {
                None
            }
            Spec::Cel(spec) => Some(reach::of_cel(spec, own, self.native_policy(spec))),
        }
    }

    /// A policy it names that Kyverno turns into a native admission policy.
    pub fn native_policy(&self, spec: &CelSpec) -> Option<&str> {
        let is_named = |policy: &&Arc<Policy>| {
            spec.policy_refs
                .iter()
                .any(|r| r.name == policy.name && r.kind == policy.kind.name)
        };
        let native = self
            .policies
            .iter()
            .filter(|policy| policy.native)
            .find(is_named);
        native.map(|policy| &*policy.name)
    }

    /// Whether it is, in place and content, what a PolicyBypass asks for. Labels play no part.
    fn is_bypass(&self, exception: &Exception) -> bool {
        let mut here = self
            .bypasses
            .iter()
            .filter(|bypass| bypass.writes_at(&exception.namespace, &exception.name));
        exception.spec.is_ok()
            && here.any(|bypass| {
                bypass.wanted(exception.group, self).fingerprint() == Some(exception.fingerprint)
            })
    }
}

fn expired(exception: &Exception, now: Timestamp) -> Option<Finding> {
    let expiry = exception.lifetime.ended(now)?;
    let why = format!(
        "the exception expired at {}; remove it from its source, or renew it",
        expiry.at
    );
    Some(Finding::refusal(
        "exception-expired",
        expiry.path.clone(),
        why,
    ))
}

/// What is wrong whatever a guardrail says.
fn faults(exception: &Exception) -> Vec<Finding> {
    let mut faults = Vec::new();
    match &exception.spec {
        Err(unreadable) => faults.push(unreadable.clone()),
        Ok(Spec::Classic(_)) => {}
        Ok(Spec::Cel(spec)) => {
            for (index, condition) in spec.conditions.iter().enumerate() {
                if let Some(Fault::Invalid(why) | Fault::UnknownName(why)) = &condition.fault {
                    let path = FieldPath::of("spec.matchConditions")
                        .index(index)
                        .key("expression");
                    faults.push(Finding::refusal("exception-expression", path, why));
                }
            }
            faults.dedup_by(|next, first| next.message == first.message);
        }
    }
    faults.extend(exception.lifetime.unreadable.iter().cloned());
    faults
}

fn breaches(
    exception: &Exception,
    guardrail: &Guardrail,
    reach: Option<&Reach>,
    neighbours: &dyn Fn() -> Vec<String>,
    now: Timestamp,
) -> Vec<Finding> {
    if let Some(problem) = guardrail.problems.first() {
        let why = format!(
            "no exception is admitted here until the platform team repairs the guardrail's {problem}"
        );
        return vec![Finding::refusal(
            "invalid-guardrail",
            FieldPath::default(),
            why,
        )];
    }
    let reach = reach.filter(|_| guardrail.own_namespace_only);
    let escape = reach.and_then(|reach| escape::finding(exception, reach, neighbours));
    let missing = guardrail
        .required_annotations
        .iter()
        .filter(|key| !exception.annotated.contains(*key));
    let missing = missing.map(|key| {
        let path = FieldPath::annotation(key.clone());
        Finding::refusal(
            "exception-annotation",
            path,
            "is required; add it, with a value",
        )
    });
    (escape.map(escape::with_central_hint).into_iter())
        .chain(protected(exception, guardrail))
        .chain(lifetime(exception, guardrail, now))
        .chain(missing)
        .collect()
}

fn protected(exception: &Exception, guardrail: &Guardrail) -> Vec<Finding> {
    let (budget, mut findings) = (Budget::new(), Vec::new());
    for (index, name) in exception.policy_names().into_iter().enumerate() {
        let Some(pattern) = guardrail
            .protected
            .iter()
            .find(|pattern| overlap(pattern, name, &budget))
        else {
            continue;
        };
        let path = exception.policy_name_path(index);
        if budget.spent() {
            let why = format!(
                "comparing the policy names took more than the limit of {} steps; split the exception",
                Budget::STEPS
            );
            findings.push(Finding::refusal("exception-limit", path, why));
            break;
        }
        let why = format!(
            "{} is protected by {} and may never be excepted; remove it",
            quoted(name),
            quoted(pattern)
        );
        findings.push(Finding::refusal("exception-protected", path, why));
    }
    findings.truncate(MOST_SHOWN);
    findings
}

fn lifetime(exception: &Exception, guardrail: &Guardrail, now: Timestamp) -> Option<Finding> {
    let longest = guardrail.max_lifetime?;
    let (path, why) = match &exception.lifetime.expiry {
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
    Some(Finding::refusal("exception-lifetime", path, why))
}
