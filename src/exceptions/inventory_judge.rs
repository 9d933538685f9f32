//! The same decisions from an inventory, for `check` and `explain`.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound,
    ptr,
    sync::{Arc, OnceLock},
};

use jiff::Timestamp;
use rayon::prelude::*;
use serde_json::Value;

use super::{
    BYPASS_KIND, GUARDRAIL_KIND,
    bypass::Bypass,
    guardrail::Guardrail,
    judge::{ExceptionNamespace, MOST_EXAMPLE_NAMESPACES, Rules},
    kyverno::{
        Group, exception,
        exception::Exception,
        policy::{Policy, PolicyKind},
    },
    lifetime,
    limits::{self, Trimmed},
    native::MatchConditions,
    workloads::Matchers,
};
use crate::{
    cluster::Source,
    inventory::Inventory,
    model::{Finding, GroupKind, NamespaceInfo, Raw, items_at, text_at},
};

pub struct InventoryJudge<'a> {
    rules: Rules,
    namespaces: &'a BTreeMap<String, NamespaceInfo>,
    /// Policies in name order, by their namespace.
    own_policies: HashMap<String, Vec<Arc<Policy>>>,
    exceptions: Vec<&'a Value>,
    /// The verdicts that depend on other exceptions, by the address of the input.
    ordered_verdicts: OnceLock<HashMap<usize, Vec<Finding>>>,
    now: Timestamp,
}

impl<'a> InventoryJudge<'a> {
    pub fn new(inventory: &'a Inventory, now: Timestamp) -> Self {
        let guardrails = inventory.of_kind(GUARDRAIL_KIND).map(Guardrail::read);
        let bypasses = inventory.of_kind(BYPASS_KIND).map(Bypass::read);
        let (mut policies, mut own_policies) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for kind in PolicyKind::ALL {
            let objects = inventory.of_kind(GroupKind::new(kind.group.name(), kind.name));
            for policy in objects.filter_map(Policy::read).map(Arc::new) {
                match policy.namespace.as_str() {
                    "" => policies.push(policy),
                    namespace => own_policies
                        .entry(namespace.to_owned())
                        .or_default()
                        .push(policy),
                }
            }
        }
        let exceptions = Group::ALL
            .into_iter()
            .flat_map(|group| inventory.of_kind(GroupKind::new(group.name(), exception::KIND)));
        for policies in own_policies.values_mut() {
            policies.sort_by(|left, right| left.name.cmp(&right.name));
        }
        Self {
            rules: Rules::new(
                guardrails.map(Arc::new).collect(),
                bypasses.map(Arc::new).collect(),
                policies,
            ),
            namespaces: inventory.namespaces(),
            own_policies,
            exceptions: exceptions.collect(),
            ordered_verdicts: OnceLock::new(),
            now,
        }
    }

    /// What admission would say of a PolicyException; `None` for any other kind.
    ///
    /// An object of the inventory may conflict with those before it. Any other is judged alone.
    pub fn judge(&self, object: &Value) -> Option<Vec<Finding>> {
        Exception::group_of(object)?;
        if !self.names_a_native_policy(object) {
            return Some(self.verdict(&Exception::read(object, self.now)?, Vec::new()));
        }
        let ordered_verdicts = self.ordered_verdicts.get_or_init(|| self.judge_in_order());
        ordered_verdicts.get(&address(object)).cloned().or_else(|| {
            let exception = Exception::read(object, self.now)?;
            let conflicts = MatchConditions::new(&self.rules).conflicts(&exception.summary);
            Some(self.verdict(&exception, conflicts))
        })
    }

    fn names_a_native_policy(&self, exception: &Value) -> bool {
        items_at(exception, "spec.policyRefs")
            .iter()
            .any(|reference| {
                let mut named = self.rules.policies_named(text_at(reference, "name")).iter();
                named.any(|policy| policy.native)
            })
    }

    /// Judges the exceptions of native policies as a cluster would get them: those that are stored
    /// already, oldest first, and then the rest in the order of the inputs.
    fn judge_in_order(&self) -> HashMap<usize, Vec<Finding>> {
        let mut objects = self.exceptions.clone();
        objects.retain(|object| self.names_a_native_policy(object));
        objects.sort_by_cached_key(|object| lifetime::created(object).unwrap_or(Timestamp::MAX));
        let mut conditions = MatchConditions::new(&self.rules);
        let mut verdicts = HashMap::new();
        for object in objects {
            let Some(exception) = Exception::read(object, self.now) else {
                continue;
            };
            let summary = &exception.summary;
            let findings = self.verdict(&exception, conditions.conflicts(summary));
            if summary.created.is_some() || !findings.iter().any(Finding::refuses) {
                conditions.replace(summary);
            }
            verdicts.insert(address(object), findings);
        }
        verdicts
    }

    fn verdict(&self, parsed: &Exception, conflicts: Vec<Finding>) -> Vec<Finding> {
        let exception = &parsed.summary;
        let known_namespace = self.namespaces.get(&exception.namespace);
        let assumed = NamespaceInfo::named(&exception.namespace);
        // If the inputs hold no policy at all, nothing is known about which policies exist.
        let has_policies = !(self.rules.policies().is_empty() && self.own_policies.is_empty());
        let own_policies = self
            .own_policies
            .get(&exception.namespace)
            .map_or(&[][..], Vec::as_slice);
        let exception_namespace = ExceptionNamespace {
            labels: &known_namespace.unwrap_or(&assumed).labels,
            policies: has_policies.then_some(own_policies),
            example_namespaces: &|prefix| {
                let from = (Bound::Included(prefix), Bound::Unbounded);
                let names = self.namespaces.range::<str, _>(from).map(|(name, _)| name);
                let near = names.take_while(|name| name.starts_with(prefix));
                near.take(MOST_EXAMPLE_NAMESPACES).cloned().collect()
            },
        };
        let mut findings = self
            .rules
            .judge(parsed, &exception_namespace, conflicts, self.now);
        if known_namespace.is_none() {
            let mut guardrails = self.rules.guardrails.iter();
            findings.extend(guardrails.find_map(|it| it.unknown_namespace(&exception.namespace)));
        }
        findings
    }

    pub fn matchers(&self) -> Matchers<'a> {
        let read = |object: &&Value| Exception::read(object, self.now);
        let exceptions = self.exceptions.par_iter().filter_map(read).collect();
        Matchers::new(exceptions, self.namespaces, &self.rules)
    }
}

/// Tells inputs apart, even two that are equal or have no name.
fn address(object: &Value) -> usize {
    ptr::from_ref(object).addr()
}

pub fn exception_sources() -> [Source; 2] {
    Group::ALL.map(Group::exception_source)
}

/// The policies that bear on which workloads an exception reaches.
pub fn policy_sources() -> [Source; 2] {
    [PolicyKind::VALIDATING, PolicyKind::MUTATING].map(PolicyKind::source)
}

/// What `matchers` reads of a stored exception, and why its spec is missing if it is.
pub fn trim_exception(exception: &Raw) -> (Value, Option<Finding>) {
    let Trimmed { object, spec_error } = Trimmed::from_raw(exception, Some(&limits::EXCEPTION));
    (object, spec_error)
}
