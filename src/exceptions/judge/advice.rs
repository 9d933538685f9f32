//! Warnings about an exception that will not do what its author meant. None changes a verdict.

use std::sync::Arc;

use super::{MOST_SHOWN, Rules, with_name};
use crate::{
    exceptions::{
        did_you_mean,
        kyverno::{
            Group,
            exception::{CelSpec, ClassicSpec, Exception, PolicyEntry, Spec},
            filter::{Filter, WELL_FORMED, is_well_formed},
            glob::{GLOB_STEPS, is_glob, overlap, overlaps_any},
            kinds::{KindSelector, Kinds},
            policy::{CelKind, KyvernoRule, Policy, PolicyKind},
        },
        quoted,
        reach::Reach,
    },
    model::{Budget, FieldPath, Finding, Rule},
};

const NAMES_COMPARED: usize = 200;

struct Adviser<'a> {
    namespace: &'a str,
    rules: &'a Rules,
    own_policies: Option<&'a [Arc<Policy>]>,
    budget: Budget,
    warnings: Vec<Finding>,
}

pub fn warnings(
    exception: &Exception,
    reach: Option<&Reach>,
    rules: &Rules,
    own_policies: Option<&[Arc<Policy>]>,
) -> Vec<Finding> {
    let (namespace, budget) = (&*exception.summary.namespace, Budget::of(GLOB_STEPS));
    let mut adviser = Adviser {
        namespace,
        rules,
        own_policies,
        budget,
        warnings: Vec::new(),
    };
    for unknown in &exception.unknown_fields {
        let hint = unknown
            .nearest
            .map(|name| format!(" (did you mean {name:?}?)"))
            .unwrap_or_default();
        let why = format!(
            "is not a field of Kyverno's{hint}, so the API server drops it and it limits nothing"
        );
        adviser.warn(Rule::ExceptionIgnoredField, unknown.path.clone(), why);
    }
    match &exception.spec {
        Some(Spec::Classic(spec)) => adviser.classic(spec),
        Some(Spec::Cel(spec)) => adviser.cel(spec),
        None => return adviser.warnings,
    }
    if exception.summary.policies.is_empty() {
        adviser.warn(
            Rule::ExceptionMatchesNothing,
            FieldPath::of("spec"),
            "names no policy, so it excepts nothing".into(),
        );
    }
    if reach == Some(&Reach::Nowhere)
        && !adviser
            .warnings
            .iter()
            .any(|w| w.rule == Rule::ExceptionMatchesNothing)
    {
        let why = "no namespace meets all its constraints, so it can match nothing";
        adviser.warn(
            Rule::ExceptionMatchesNothing,
            FieldPath::of("spec"),
            why.into(),
        );
    }
    adviser.warnings
}

/// The policies nearest to the name in byte order, so that a hint costs the same among any number.
fn around<'a>(sorted: &'a [Arc<Policy>], name: &str) -> impl Iterator<Item = &'a Arc<Policy>> {
    let middle = sorted.partition_point(|policy| *policy.name < *name);
    let first = middle.saturating_sub(NAMES_COMPARED / 2);
    let first = first.min(sorted.len().saturating_sub(NAMES_COMPARED));
    sorted.iter().skip(first).take(NAMES_COMPARED)
}

impl<'a> Adviser<'a> {
    fn warn(&mut self, rule: Rule, path: FieldPath, why: String) {
        if !self.is_at_limit() {
            self.warnings.push(Finding::warning(rule, path, why));
        }
    }

    fn is_at_limit(&self) -> bool {
        self.warnings.len() >= MOST_SHOWN || self.budget.is_spent()
    }

    /// The nearest name, while the budget can pay for the search.
    fn hint<'n>(&self, name: &str, candidates: impl Iterator<Item = &'n str>) -> String {
        let affordable =
            |candidate: &&str| self.budget.spend(1 + name.len() * candidate.len() / 32);
        did_you_mean(name, candidates.take_while(affordable))
    }

    fn classic(&mut self, spec: &ClassicSpec) {
        for (index, filter) in spec.r#match.filters.iter().enumerate() {
            self.filter(filter, &spec.r#match.path().index(index));
        }
        if spec.background != Some(false)
            && spec.r#match.filters.iter().any(Filter::names_requesters)
        {
            let why = "Kyverno refuses subjects and roles unless this is false";
            self.warn(
                Rule::ExceptionBackground,
                FieldPath::of("spec.background"),
                why.into(),
            );
        }
        let kinds = spec.r#match.kinds(&self.budget);
        if spec.r#match.filters.is_empty() {
            let why =
                "is empty, so from Kyverno 1.13 it matches nothing; list filters under any or all";
            self.warn(
                Rule::ExceptionMatchesNothing,
                FieldPath::of("spec.match"),
                why.into(),
            );
        } else if kinds.is_empty() {
            let why =
                "no kind meets every filter, so it can match nothing; use any in place of all";
            self.warn(
                Rule::ExceptionMatchesNothing,
                spec.r#match.path(),
                why.into(),
            );
        }
        for (index, entry) in spec.exceptions.iter().enumerate() {
            let path = FieldPath::of("spec.exceptions").index(index);
            if entry.rule_names.is_empty() {
                let why = "is empty, so it excepts nothing; name the rules, or \"*\"";
                self.warn(
                    Rule::ExceptionMatchesNothing,
                    path.key("ruleNames"),
                    why.into(),
                );
            }
            let policy = match entry.namespaced() {
                None => self.policy(
                    PolicyKind::CLUSTER,
                    &entry.policy_name,
                    path.key("policyName"),
                ),
                Some((namespace, name)) if namespace == self.namespace => {
                    self.policy(PolicyKind::NAMESPACED, name, path.key("policyName"))
                }
                // A warning would reveal another team's Policies to this author.
                Some(_) => None,
            };
            if let Some(policy) = policy.filter(|policy| policy.unreadable) {
                let why = format!(
                    "{} is past the limits on a Policy, so the names of its rules were not checked; \
                     split the Policy",
                    quoted(&policy.name)
                );
                self.warn(Rule::TooLarge, path.key("ruleNames"), why);
            }
            if let Some(policy) = policy.filter(|policy| !policy.rules.is_empty()) {
                self.rule_names(entry, policy, &path.key("ruleNames"));
                self.coverage(
                    spec,
                    &kinds,
                    policy,
                    &path.key("ruleNames"),
                    &entry.policy_name,
                );
            }
        }
    }

    fn filter(&mut self, filter: &Filter, path: &FieldPath) {
        if filter.is_empty() {
            self.warn(
                Rule::ExceptionMatchesNothing,
                path.clone(),
                "is empty, so it matches nothing".into(),
            );
        }
        let path = path.key("resources");
        if !filter.resources.operations.is_empty() {
            let why = "Kyverno ignores this field in an exception, which then covers every operation; \
                test {{ request.operation }} under spec.conditions";
            self.warn(
                Rule::ExceptionIgnoredField,
                path.key("operations"),
                why.into(),
            );
        }
        for (field, selector) in [
            ("selector", &filter.resources.selector),
            ("namespaceSelector", &filter.resources.namespace_selector),
        ] {
            if selector
                .as_ref()
                .is_some_and(|selector| !is_well_formed(selector))
            {
                let why = format!("is not a valid selector, so it matches nothing; {WELL_FORMED}");
                self.warn(Rule::ExceptionMatchesNothing, path.key(field), why);
            }
        }
        for (index, kind) in filter.resources.kinds.iter().enumerate() {
            if let Some(mistake) = KindSelector::parse(kind).mistake() {
                self.warn(
                    Rule::ExceptionMatchesNothing,
                    path.key("kinds").index(index),
                    mistake,
                );
            }
        }
    }

    /// Finds the policy, or warns that there is none.
    fn policy(&mut self, kind: PolicyKind, name: &str, path: FieldPath) -> Option<&'a Policy> {
        if is_glob(name) {
            let why = format!(
                "Kyverno takes {} as a name, not a glob, so it excepts nothing",
                quoted(name)
            );
            self.warn(Rule::ExceptionUnknownPolicy, path, why);
            return None;
        }
        let (cluster, own) = (self.rules.policies(), self.own_policies?);
        let mut same_name = with_name(cluster, name).iter().chain(with_name(own, name));
        if let Some(policy) = same_name.clone().find(|policy| policy.kind == kind) {
            return Some(policy);
        }
        if self.is_at_limit() {
            return None;
        }
        let hint = match same_name.next() {
            Some(other) if other.kind == PolicyKind::NAMESPACED && kind.group == Group::Classic => {
                format!(
                    " (for the Policy of that name, write \"{}/{name}\")",
                    other.namespace
                )
            }
            Some(other) => format!(" (there is a {} of that name)", other.kind.name),
            None => {
                let known = if kind == PolicyKind::NAMESPACED {
                    own
                } else {
                    cluster
                };
                let near = around(known, name).filter(|policy| policy.kind == kind);
                self.hint(name, near.map(|policy| &*policy.name))
            }
        };
        let why = format!(
            "there is no {} {}{hint}, so this excepts nothing",
            kind.name,
            quoted(name)
        );
        self.warn(Rule::ExceptionUnknownPolicy, path, why);
        None
    }

    fn rule_names(&mut self, entry: &PolicyEntry, policy: &Policy, path: &FieldPath) {
        for (index, name) in entry.rule_names.iter().enumerate() {
            if self.is_at_limit() {
                return;
            }
            if !policy
                .rules
                .iter()
                .any(|rule| overlap(name, &rule.name, &self.budget))
            {
                let hint = self.hint(name, policy.rules.iter().map(|rule| &*rule.name));
                let why = format!(
                    "{} has no rule {}{hint}, so this excepts nothing",
                    policy.name,
                    quoted(name)
                );
                self.warn(Rule::ExceptionUnknownRuleName, path.index(index), why);
            }
        }
    }

    /// Compares the rules that the exception names with the kinds that it matches.
    fn coverage(
        &mut self,
        spec: &ClassicSpec,
        kinds: &Kinds,
        policy: &Policy,
        path: &FieldPath,
        written: &str,
    ) {
        let entries: Vec<_> = spec
            .exceptions
            .iter()
            .filter(|entry| entry.policy_name == written)
            .collect();
        let budget = &self.budget;
        budget.spend(spec.exceptions.len() / 8);
        let is_named = |rule: &str| {
            !budget.spend(entries.len())
                || entries
                    .iter()
                    .any(|entry| overlaps_any(rule, &entry.rule_names, budget))
        };
        let (named, others): (Vec<&KyvernoRule>, Vec<&KyvernoRule>) =
            policy.rules.iter().partition(|rule| is_named(&rule.name));
        let forgotten: Vec<_> = (others.into_iter())
            .filter(|rule| {
                rule.original.as_deref().is_some_and(is_named) && rule.kinds.overlap(kinds, budget)
            })
            .map(|rule| quoted(&rule.name))
            .take(4)
            .collect();
        let applies = named.iter().any(|rule| rule.kinds.overlap(kinds, budget));
        if !forgotten.is_empty() {
            let why = format!(
                "Kyverno checks Pod controllers under other rule names; add {}",
                forgotten.join(", ")
            );
            self.warn(Rule::ExceptionAutogen, path.clone(), why);
        } else if !applies && !named.is_empty() && !kinds.is_empty() {
            let why = "none of these rules applies to the kinds that the exception matches, so they except nothing";
            self.warn(Rule::ExceptionMatchesNothing, path.clone(), why.into());
        }
        let whole = named.iter().find(|rule| !rule.pod_security);
        if let Some(rule) = whole.filter(|_| !spec.pod_security.is_empty()) {
            let why = format!(
                "Kyverno ignores spec.podSecurity for {}, and skips that rule whole",
                quoted(&rule.name)
            );
            self.warn(Rule::ExceptionIgnoredField, path.clone(), why);
        }
    }

    fn cel(&mut self, spec: &CelSpec) {
        for (index, policy) in spec.policy_refs.iter().enumerate() {
            let path = FieldPath::of("spec.policyRefs").index(index);
            let same_name = self.rules.policies_named(&policy.name).iter();
            let mut native = same_name.filter(|it| it.native && it.kind.group == Group::Cel);
            if let Some(other) = native.find(|other| other.kind.name != policy.kind) {
                let why = format!(
                    "Kyverno goes by the name alone for the native admission policy of the {} {}, so \
                     this applies there too, and stays there for a time after it is deleted",
                    other.kind.name,
                    quoted(&other.name)
                );
                self.warn(Rule::ExceptionNative, path.key("kind"), why);
            } else if let Some(kind) = PolicyKind::named(Group::Cel, &policy.kind) {
                self.policy(kind, &policy.name, path.key("name"));
            } else if CelKind::named(&policy.kind).is_none() {
                let hint = self.hint(&policy.kind, CelKind::NAMES.into_iter());
                let why = format!(
                    "a CEL exception does nothing for the kind {}{hint}",
                    quoted(&policy.kind)
                );
                self.warn(Rule::ExceptionUnknownPolicy, path.key("kind"), why);
            }
        }
    }
}
