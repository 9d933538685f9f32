//! The verdict on one exception, for the webhook, the controller and `check` alike.

mod advice;
mod escape;
#[cfg(test)]
mod tests;
mod violations;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    bypass::Bypass,
    cel::{self, Fault},
    guardrail::Guardrail,
    kyverno::{
        Group,
        exception::Exception,
        policy::{CelKind, Policy},
    },
    native,
    reach::{self, Reach},
    summary::{CelScope, Scope, Summary, condition_path},
};
use crate::model::{Effect, Enforcement, Finding, Rule};

/// How many findings of one sort are worth showing for one exception.
pub const MOST_SHOWN: usize = 20;
/// How many namespaces are tried as an example of what a glob reaches.
pub const MOST_EXAMPLE_NAMESPACES: usize = 50;

/// What the platform team has set up.
#[derive(Debug, Default)]
pub struct Rules {
    pub guardrails: Vec<Arc<Guardrail>>,
    pub bypasses: Vec<Arc<Bypass>>,
    /// The cluster-scoped ones, in name order.
    policies: Vec<Arc<Policy>>,
}

/// The first `MOST_EXAMPLE_NAMESPACES` of today's namespaces whose names start with a text.
pub type ExampleNamespaces<'a> = &'a dyn Fn(&str) -> Vec<String>;

/// What is known about the namespace that holds an exception.
pub struct ExceptionNamespace<'a> {
    pub labels: &'a BTreeMap<String, String>,
    /// Its own Policies in name order; `None` when nothing can be said about which policies exist.
    pub policies: Option<&'a [Arc<Policy>]>,
    /// Other namespaces, used only as examples in messages.
    pub example_namespaces: ExampleNamespaces<'a>,
}

impl Rules {
    pub fn new(
        guardrails: Vec<Arc<Guardrail>>,
        bypasses: Vec<Arc<Bypass>>,
        mut policies: Vec<Arc<Policy>>,
    ) -> Self {
        policies.sort_by(|left, right| left.name.cmp(&right.name));
        Self {
            guardrails,
            bypasses,
            policies,
        }
    }

    pub fn policies(&self) -> &[Arc<Policy>] {
        &self.policies
    }

    pub fn policies_named(&self, name: &str) -> &[Arc<Policy>] {
        with_name(&self.policies, name)
    }

    /// All the findings at admission. `conflicts` are with other exceptions of native policies.
    pub fn judge(
        &self,
        exception: &Exception,
        exception_namespace: &ExceptionNamespace,
        conflicts: Vec<Finding>,
        now: Timestamp,
    ) -> Vec<Finding> {
        let summary = &*exception.summary;
        let mut findings = Vec::from_iter(expired(summary, now));
        if self.is_bypass(summary) {
            return findings;
        }
        let applying = self.selecting(exception_namespace.labels);
        let denies = |guardrail: &&Guardrail| guardrail.denies();
        let enforcement = if applying.iter().any(denies) || summary.scope.is_err() {
            Enforcement::Deny
        } else {
            Enforcement::Warn
        };
        let faults = self.faults(summary).into_iter().chain(conflicts);
        findings.extend(faults.map(|fault| fault.under(enforcement)));

        let reach = self.reach(summary);
        let escape = reach.as_ref().and_then(|reach| {
            escape::finding(summary, reach, exception_namespace.example_namespaces)
        });
        for guardrail in &applying {
            findings.extend(guardrail.findings(|| {
                let mut violations = violations::find(summary, guardrail, escape.as_ref(), now);
                for violation in &mut violations {
                    violation.message += &format!(" (guardrail {})", guardrail.name);
                }
                violations
            }));
        }
        if applying.is_empty() {
            findings.extend(escape.map(|escape| escape.under(Enforcement::Warn)));
        }
        let mut advice = advice::warnings(
            exception,
            reach.as_ref(),
            self,
            exception_namespace.policies,
        );
        advice.retain(|warning| {
            let covers =
                |shown: &Finding| shown.path == warning.path && shown.effect != Effect::Audit;
            !findings.iter().any(covers)
        });
        findings.extend(advice);
        findings
    }

    /// For a stored exception: each guardrail that it breaks, with its first problem.
    pub fn violations(
        &self,
        exception: &Summary,
        labels: &BTreeMap<String, String>,
        conflicts: Vec<Finding>,
        now: Timestamp,
    ) -> Vec<(&Guardrail, Finding)> {
        let applying = self.selecting(labels);
        if applying.is_empty() || self.is_bypass(exception) {
            return Vec::new();
        }
        let fault = self.faults(exception).into_iter().chain(conflicts).next();
        let reach = self.reach(exception);
        let escape = reach.and_then(|reach| escape::finding(exception, &reach, &|_| Vec::new()));
        let first_problem = |guardrail: &Guardrail| {
            let violations = || {
                guardrail.findings(|| violations::find(exception, guardrail, escape.as_ref(), now))
            };
            (fault.clone())
                .or_else(|| violations().into_iter().next())
                .or_else(|| violations::expired_ttl(exception, guardrail, now))
        };
        applying
            .into_iter()
            .filter_map(|guardrail| Some((guardrail, first_problem(guardrail)?)))
            .collect()
    }

    fn selecting(&self, labels: &BTreeMap<String, String>) -> Vec<&Guardrail> {
        let guardrails = self.guardrails.iter().map(Arc::as_ref);
        guardrails.filter(|it| it.selects(labels)).collect()
    }

    /// `None` for an exception whose faults leave nothing to analyse.
    pub fn reach(&self, exception: &Summary) -> Option<Reach> {
        let is_invalid = |it: &cel::Condition| matches!(it.fault, Some(Fault::Invalid(_)));
        match exception.scope.as_ref().ok()? {
            Scope::Classic { reach, .. } => Some(reach.clone()),
            Scope::Cel(scope) if scope.conditions.iter().any(is_invalid) => None,
            Scope::Cel(scope) => {
                let native = self.native_policies(exception);
                let native = native.first().map(|(_, policy)| &*policy.name);
                Some(reach::cel_reach(scope, &exception.namespace, native))
            }
        }
    }

    /// The policies it names that Kyverno turns into native admission policies, each with its
    /// place in the list. Kyverno's generator goes by the name alone, whatever kind is written.
    pub fn native_policies(&self, exception: &Summary) -> Vec<(usize, &Policy)> {
        let mut found = Vec::new();
        for (index, name) in exception.policies.iter().enumerate() {
            let named = self.policies_named(name).iter();
            let native = named.filter(|it| it.native && it.kind.group == exception.group);
            found.extend(native.map(|policy| (index, &**policy)));
        }
        found
    }

    /// Whether the exception has the namespace, name and spec that a PolicyBypass asks for. Labels
    /// are ignored, because anyone can set them.
    pub fn is_bypass(&self, exception: &Summary) -> bool {
        let mut here = self
            .bypasses
            .iter()
            .filter(|bypass| bypass.writes_at(&exception.namespace, &exception.name));
        exception.fingerprint.is_some()
            && here.any(|bypass| {
                bypass.desired(exception.group, self).fingerprint() == exception.fingerprint
            })
    }

    /// The problems that do not depend on any guardrail's rules.
    fn faults(&self, exception: &Summary) -> Vec<Finding> {
        let mut faults = match &exception.scope {
            Err(unreadable) => vec![unreadable.clone()],
            Ok(Scope::Classic { .. }) => Vec::new(),
            Ok(Scope::Cel(scope)) => self.expression_faults(exception, scope),
        };
        faults.extend(native::faults(exception, self));
        faults.extend(exception.lifetime.unreadable.iter().cloned());
        faults
    }

    fn expression_faults(&self, exception: &Summary, scope: &CelScope) -> Vec<Finding> {
        let conditions = scope.conditions.iter().enumerate();
        let mut faults: Vec<_> = conditions
            .filter_map(|(index, it)| Some((index, it.fault.as_ref()?.why().to_owned())))
            .collect();
        faults.dedup_by(|(_, next), (_, first)| next == first);
        if faults.is_empty() {
            faults.extend(self.policy_failure(exception, scope));
        }
        let finding = |(index, why)| {
            let path = condition_path(index, "expression");
            Finding::refusal(Rule::ExceptionExpression, path, why)
        };
        faults.into_iter().take(MOST_SHOWN).map(finding).collect()
    }

    /// A condition that would make one of the policies fail in other namespaces, and how.
    fn policy_failure(&self, exception: &Summary, scope: &CelScope) -> Option<(usize, String)> {
        let mut tried = HashSet::new();
        let mut failure_of = |policy: cel::TargetPolicy| {
            let key = (CelKind::named(policy.kind), policy.native, policy.requests);
            if !tried.insert(key) {
                return None;
            }
            cel::policy_failure(&scope.conditions, &exception.namespace, &policy)
        };
        let mut references = exception.policies.iter().zip(&scope.kinds);
        references.find_map(|(name, kind)| {
            let kind = kind.map_or("", CelKind::name);
            let mut known = self.policies_named(name).iter().filter(|policy| {
                policy.kind.group == Group::Cel && (policy.native || policy.kind.name == kind)
            });
            let to_known = known.find_map(|policy| {
                failure_of(cel::TargetPolicy {
                    name,
                    kind: policy.kind.name,
                    native: policy.native,
                    requests: policy.requests,
                })
            });
            // The policy may be of an unwatched kind, or be created later. Any policy is assumed to
            // match at least the default requests.
            to_known.or_else(|| {
                failure_of(cel::TargetPolicy {
                    name,
                    kind,
                    native: false,
                    requests: cel::MatchedRequests::default(),
                })
            })
        })
    }
}

/// The policies that have the name. `sorted` must be in name order.
fn with_name<'a>(sorted: &'a [Arc<Policy>], name: &str) -> &'a [Arc<Policy>] {
    let (_, rest) = sorted.split_at(sorted.partition_point(|policy| *policy.name < *name));
    let (named, _) = rest.split_at(rest.partition_point(|policy| policy.name == name));
    named
}

fn expired(exception: &Summary, now: Timestamp) -> Option<Finding> {
    let expiry = exception.lifetime.ended(now)?;
    let why = format!(
        "the exception expired at {}; remove it from its source, or renew it",
        expiry.at
    );
    Some(Finding::refusal(
        Rule::ExceptionExpired,
        expiry.path.clone(),
        why,
    ))
}
