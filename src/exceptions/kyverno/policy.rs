//! Kyverno's policies, reduced to their names and the kinds that their rules match.

use std::collections::HashSet;

use serde_json::Value;

use super::{
    Group, autogen,
    kinds::{KindSelector, Kinds, string_memory},
    namespace_or_default,
};
use crate::{
    exceptions::{cel, kyverno::glob::GLOB_STEPS, limits},
    model::{Budget, FieldPath, at, items_at, limits::Size, text_at, texts_at},
};

/// Limits on what is cached of a team's Policy. Its rules are used only for warnings.
const MOST_TEAM_RULES: usize = 200;
const MOST_TEAM_BYTES: usize = 32 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PolicyKind {
    pub group: Group,
    pub name: &'static str,
}

impl PolicyKind {
    pub const CLUSTER: Self = Self {
        group: Group::Classic,
        name: "ClusterPolicy",
    };
    pub const NAMESPACED: Self = Self {
        group: Group::Classic,
        name: "Policy",
    };
    pub const VALIDATING: Self = Self {
        group: Group::Cel,
        name: "ValidatingPolicy",
    };
    pub const MUTATING: Self = Self {
        group: Group::Cel,
        name: "MutatingPolicy",
    };

    /// Kyverno's other kinds of policy bear on no verdict, so they are not watched.
    pub const ALL: [Self; 4] = [
        Self::CLUSTER,
        Self::NAMESPACED,
        Self::VALIDATING,
        Self::MUTATING,
    ];

    pub fn named(group: Group, name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|kind| kind.group == group && kind.name == name)
    }

    pub fn plural(self) -> String {
        self.name.to_lowercase().replace("policy", "policies")
    }
}

/// A kind of policy that a CEL exception can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CelKind(u8);

impl CelKind {
    pub const NAMES: [&str; 10] = [
        "DeletingPolicy",
        "GeneratingPolicy",
        "ImageValidatingPolicy",
        "MutatingPolicy",
        "ValidatingPolicy",
        "NamespacedDeletingPolicy",
        "NamespacedGeneratingPolicy",
        "NamespacedImageValidatingPolicy",
        "NamespacedMutatingPolicy",
        "NamespacedValidatingPolicy",
    ];

    pub fn named(name: &str) -> Option<Self> {
        let mut kinds = (0..).zip(Self::NAMES);
        kinds.find_map(|(index, known)| (known == name).then_some(Self(index)))
    }

    pub fn name(self) -> &'static str {
        Self::NAMES.get(usize::from(self.0)).unwrap_or(&"")
    }

    pub fn is_namespaced(self) -> bool {
        self.name().starts_with("Namespaced")
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Policy {
    pub kind: PolicyKind,
    /// Empty for a cluster-scoped kind.
    pub namespace: String,
    pub name: String,
    /// A `kyverno.io` policy's rules, with their autogen copies.
    pub rules: Vec<KyvernoRule>,
    /// Whether it is a team's Policy that is past a limit, so that its rules are not known.
    pub unreadable: bool,
    /// What a ValidatingPolicy matches, with plural resource names in place of kinds.
    pub resources: Kinds,
    /// Whether Kyverno turns it into a native admission policy.
    pub native: bool,
    /// The names of a CEL policy's own match conditions.
    pub condition_names: Vec<String>,
    pub requests: cel::MatchedRequests,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KyvernoRule {
    pub name: String,
    pub kinds: Kinds,
    pub validates: bool,
    pub pod_security: bool,
    /// For an autogen copy, the rule it was made from.
    pub original: Option<String>,
}

impl Policy {
    /// Reads the object if it is a policy.
    pub fn read(object: &Value) -> Option<Self> {
        let kind = PolicyKind::named(Group::from_object(object)?, text_at(object, "kind"))?;
        Some(Self::from_object(kind, object))
    }

    /// A field of the wrong shape reads as absent: Kyverno's schema keeps those out of a cluster.
    pub fn from_object(kind: PolicyKind, object: &Value) -> Self {
        let enabled = |path| at(object, path) == true;
        let rules = match kind {
            PolicyKind::NAMESPACED => namespaced_policy_rules(object),
            _ => Some(rules(object)),
        };
        let conditions = match kind.group {
            Group::Classic => &[],
            Group::Cel => items_at(object, "spec.matchConditions"),
        };
        Self {
            kind,
            namespace: match kind {
                PolicyKind::NAMESPACED => namespace_or_default(object).into(),
                _ => String::new(),
            },
            name: text_at(object, "metadata.name").into(),
            unreadable: rules.is_none(),
            rules: rules.unwrap_or_default(),
            resources: match kind {
                PolicyKind::VALIDATING => resources(object),
                _ => Kinds::default(),
            },
            native: match (kind, items_at(object, "spec.rules")) {
                (PolicyKind::CLUSTER, [rule]) => at(rule, "validate.cel.generate") == true,
                (PolicyKind::CLUSTER | PolicyKind::NAMESPACED, _) => false,
                _ => {
                    enabled("spec.autogen.validatingAdmissionPolicy.enabled")
                        || enabled("spec.autogen.mutatingAdmissionPolicy.enabled")
                }
            },
            condition_names: (conditions.iter())
                .map(|condition| text_at(condition, "name").into())
                .collect(),
            requests: match kind.group {
                Group::Classic => cel::MatchedRequests::default(),
                Group::Cel => cel::MatchedRequests::from_policy(object),
            },
        }
    }
}

/// `None` if the Policy is past a limit.
fn namespaced_policy_rules(policy: &Value) -> Option<Vec<KyvernoRule>> {
    let size = Size::of(at(policy, "spec"));
    let within = limits::TEAM_POLICY.check(size, &FieldPath::of("spec"));
    if within.is_err() || items_at(policy, "spec.rules").len() > MOST_TEAM_RULES {
        return None;
    }
    let (mut rules, mut shared, mut bytes) = (rules(policy), HashSet::<Kinds>::new(), 0);
    // Most rules match the same kinds, so they share one copy.
    for rule in &mut rules {
        bytes += size_of::<KyvernoRule>() + string_memory(&rule.name);
        bytes += rule.original.as_ref().map_or(0, String::len);
        match shared.get(&rule.kinds) {
            Some(same) => rule.kinds = same.clone(),
            None => {
                bytes += rule.kinds.memory();
                shared.insert(rule.kinds.clone());
            }
        }
    }
    rules.shrink_to_fit();
    (bytes <= MOST_TEAM_BYTES).then_some(rules)
}

fn rules(policy: &Value) -> Vec<KyvernoRule> {
    let budget = Budget::of(GLOB_STEPS);
    let written = items_at(policy, "spec.rules");
    let mut rules: Vec<_> = written
        .iter()
        .map(|rule| KyvernoRule::read(rule, &budget))
        .collect();
    let copies = autogen::copies(policy, &rules, &budget);
    if !copies.is_empty() {
        rules.retain(|rule| !rule.name.starts_with(autogen::PREFIX));
        rules.extend(copies);
    }
    rules
}

impl KyvernoRule {
    fn read(rule: &Value, budget: &Budget) -> Self {
        let validate = at(rule, "validate").as_object();
        // The schema fills in `allowExistingViolations`, even in `validate: {}`.
        let is_set =
            |(key, value): (&String, &Value)| key != "allowExistingViolations" && !value.is_null();
        Self {
            name: text_at(rule, "name").into(),
            kinds: matched_kinds(rule, |kinds| Kinds::parse(kinds), budget),
            validates: validate.is_some_and(|fields| fields.iter().any(is_set)),
            pod_security: at(rule, "validate.podSecurity").is_object(),
            original: None,
        }
    }
}

/// The kinds a rule's `match` can fit, given what each filter's list of kinds stands for.
pub(super) fn matched_kinds(
    rule: &Value,
    read: impl Fn(&[&str]) -> Kinds,
    budget: &Budget,
) -> Kinds {
    let filter_kinds =
        |filter: &Value| read(&texts_at(filter, "resources.kinds").collect::<Vec<_>>());
    match (items_at(rule, "match.any"), items_at(rule, "match.all")) {
        ([], []) => rule.get("match").map(filter_kinds).unwrap_or_default(),
        ([], all) => Kinds::intersection(all.iter().map(filter_kinds), budget),
        (any, _) => Kinds::union(any.iter().map(filter_kinds)),
    }
}

/// Far more combinations of group, version and resource than a real policy lists.
const MOST_RESOURCES: usize = 10_000;

fn resources(policy: &Value) -> Kinds {
    if text_at(policy, "spec.evaluation.mode") == "JSON" {
        return Kinds::default();
    }
    let rule_resources = |rule| {
        let served = texts_at(rule, "apiGroups").flat_map(move |group| {
            texts_at(rule, "apiVersions").map(move |version| (group, version))
        });
        served.flat_map(move |(group, version)| {
            texts_at(rule, "resources").map(move |resource| {
                let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
                KindSelector::new([group, version, resource, subresource])
            })
        })
    };
    let rules = items_at(policy, "spec.matchConstraints.resourceRules").iter();
    let rules = rules.filter(|rule| !items_at(rule, "resources").is_empty());
    let written = rules.flat_map(rule_resources).take(MOST_RESOURCES);
    written
        .chain(autogen::controller_resources(policy))
        .collect()
}
