//! Kyverno's policies, reduced to their names and the kinds that their rules match.

use serde_json::Value;

use super::{
    Group, autogen,
    glob::Budget,
    items,
    kinds::{Kinds, Spelling},
    text, texts,
};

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

#[derive(Debug, PartialEq, Eq)]
pub struct Policy {
    pub kind: PolicyKind,
    /// Empty for a cluster-scoped kind.
    pub namespace: String,
    pub name: String,
    /// A `kyverno.io` policy's rules, with their autogen copies; none if they are not known.
    pub rules: Vec<Rule>,
    /// What a ValidatingPolicy matches, with plural resource names in place of kinds.
    pub resources: Kinds,
    /// Whether Kyverno turns it into a native admission policy.
    pub native: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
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
        let kind = PolicyKind::named(Group::of(object)?, text(object, "/kind"))?;
        Some(Self::of_kind(kind, object))
    }

    /// A field of the wrong shape reads as absent: Kyverno's schema keeps those out of a cluster.
    pub fn of_kind(kind: PolicyKind, object: &Value) -> Self {
        let enabled = |native: &str| {
            object.pointer(&format!("/spec/autogen/{native}/enabled")) == Some(&Value::Bool(true))
        };
        Self {
            kind,
            namespace: match (
                kind == PolicyKind::NAMESPACED,
                text(object, "/metadata/namespace"),
            ) {
                (false, _) => String::new(),
                (true, "") => "default".into(),
                (true, namespace) => namespace.into(),
            },
            name: text(object, "/metadata/name").into(),
            rules: match kind {
                PolicyKind::NAMESPACED => rules_of_a_team(object),
                _ => rules(object),
            },
            resources: match kind {
                PolicyKind::VALIDATING => resources(object),
                _ => Kinds::default(),
            },
            native: enabled("validatingAdmissionPolicy") || enabled("mutatingAdmissionPolicy"),
        }
    }
}

/// A team's Policy only adds warnings, so an outsize one is not worth its memory.
fn rules_of_a_team(policy: &Value) -> Vec<Rule> {
    const MOST_RULES: usize = 200;
    const MOST_KINDS: usize = 2_000;
    if items(policy, "/spec/rules").len() > MOST_RULES {
        return Vec::new();
    }
    let rules = rules(policy);
    let kinds: usize = rules.iter().map(|rule| rule.kinds.len()).sum();
    if kinds > MOST_KINDS {
        Vec::new()
    } else {
        rules
    }
}

fn rules(policy: &Value) -> Vec<Rule> {
    let budget = Budget::new();
    let written = items(policy, "/spec/rules");
    let mut rules: Vec<_> = written
        .iter()
        .map(|rule| Rule::read(rule, &budget))
        .collect();
    let copies = autogen::copies(policy, &rules, &budget);
    if !copies.is_empty() {
        rules.retain(|rule| !rule.name.starts_with(autogen::PREFIX));
        rules.extend(copies);
    }
    rules
}

impl Rule {
    fn read(rule: &Value, budget: &Budget) -> Self {
        let validate = rule.get("validate").and_then(Value::as_object);
        // The schema fills in `allowExistingViolations`, even in `validate: {}`.
        let said =
            |(key, value): (&String, &Value)| key != "allowExistingViolations" && !value.is_null();
        Self {
            name: text(rule, "/name").into(),
            kinds: matched_kinds(rule, |kinds| Kinds::parse(kinds), budget),
            validates: validate.is_some_and(|fields| fields.iter().any(said)),
            pod_security: rule
                .pointer("/validate/podSecurity")
                .is_some_and(Value::is_object),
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
    let of = |filter: &Value| read(&texts(filter, "/resources/kinds").collect::<Vec<_>>());
    match (items(rule, "/match/any"), items(rule, "/match/all")) {
        ([], []) => rule.get("match").map(of).unwrap_or_default(),
        ([], all) => Kinds::intersection(all.iter().map(of), budget),
        (any, _) => Kinds::union(any.iter().map(of)),
    }
}

/// Far more combinations of group, version and resource than a real policy lists.
const MOST_RESOURCES: usize = 10_000;

fn resources(policy: &Value) -> Kinds {
    if text(policy, "/spec/evaluation/mode") == "JSON" {
        return Kinds::default();
    }
    let of_rule = |rule| {
        let served = texts(rule, "/apiGroups").flat_map(move |group| {
            texts(rule, "/apiVersions").map(move |version| (group, version))
        });
        served.flat_map(move |(group, version)| {
            texts(rule, "/resources").map(move |resource| {
                let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
                Spelling::new([group, version, resource, subresource])
            })
        })
    };
    let rules = items(policy, "/spec/matchConstraints/resourceRules").iter();
    let rules = rules.filter(|rule| !items(rule, "/resources").is_empty());
    let written = rules.flat_map(of_rule).take(MOST_RESOURCES);
    written
        .chain(autogen::controller_resources(policy))
        .collect()
}
