//! How an exception that matches only in its own namespace can still break a policy in others.

use serde_json::Value;

use super::{
    Condition, Feature, namespace_test,
    other_namespaces::{ObjectScope, RequestType},
};
use crate::{
    exceptions::quoted,
    model::{items_at, text_at, texts_at},
};

/// The API server gives a policy's match conditions 2,500,000 between them, and allows 64.
const MOST_COST_IN_OTHER_NAMESPACES: u64 = 35_000;

/// Kubernetes' own resources that are namespaced. Any other may be cluster-scoped.
const NAMESPACED: &str = "bindings configmaps controllerrevisions cronjobs csistoragecapacities \
    daemonsets deployments endpoints endpointslices events horizontalpodautoscalers ingresses jobs \
    leases limitranges networkpolicies persistentvolumeclaims poddisruptionbudgets pods \
    podtemplates replicasets replicationcontrollers resourceclaims resourceclaimtemplates \
    resourcequotas rolebindings roles secrets serviceaccounts services statefulsets";

/// The requests that a policy matches, besides the creation and update of namespaced objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MatchedRequests {
    pub deletes: bool,
    pub connects: bool,
    pub cluster_scoped: bool,
}

impl MatchedRequests {
    pub fn from_policy(policy: &Value) -> Self {
        let mut requests = Self::default();
        for rule in items_at(policy, "spec.matchConstraints.resourceRules") {
            let any = |list, test: &dyn Fn(&str) -> bool| texts_at(rule, list).any(test);
            let has = |wanted| any("operations", &|found| found == wanted || found == "*");
            let is_unlisted = |resource: &str| {
                let parent = resource.split('/').next();
                !NAMESPACED.split_whitespace().any(|n| Some(n) == parent)
            };
            let is_custom = |group: &str| group.contains('.') && !group.ends_with(".k8s.io");
            requests.deletes |= has("DELETE");
            requests.connects |= has("CONNECT") && any("resources", &|name| name.contains('/'));
            requests.cluster_scoped |= text_at(rule, "scope") != "Namespaced"
                && (any("resources", &is_unlisted) || any("apiGroups", &is_custom));
        }
        requests
    }
}

/// A policy that an exception names.
pub struct TargetPolicy<'a> {
    pub name: &'a str,
    pub kind: &'a str,
    pub native: bool,
    pub requests: MatchedRequests,
}

impl TargetPolicy<'_> {
    fn is_scheduled(&self) -> bool {
        self.kind.ends_with("DeletingPolicy")
    }

    fn receives(&self, request_type: RequestType) -> bool {
        // Portreeve does not read these kinds, so they may match anything.
        let is_namespaced = self.kind.starts_with("Namespaced");
        let is_unwatched = is_namespaced
            || [
                "DeletingPolicy",
                "GeneratingPolicy",
                "ImageValidatingPolicy",
            ]
            .contains(&self.kind);
        let in_scope = request_type.scope == ObjectScope::Namespaced
            || self.requests.cluster_scoped
            || is_unwatched && !is_namespaced;
        in_scope
            && match request_type.operation {
                None => self.is_scheduled(),
                Some(_) if self.is_scheduled() => false,
                Some("DELETE") => self.requests.deletes || is_unwatched,
                Some("CONNECT") => self.requests.connects || is_unwatched,
                Some(_) => true,
            }
    }

    /// Why the policy cannot take a feature, and what to write instead.
    fn lacks(&self, feature: Feature, own: &str) -> Option<String> {
        let name = quoted(self.name);
        let native = format!("{name} generates a native admission policy");
        let test = namespace_test(own, self.kind);
        Some(match feature {
            Feature::Request | Feature::NamespaceObject
                if self.kind.ends_with("MutatingPolicy") =>
            {
                format!(
                    "{name} is a MutatingPolicy, which does not compile in Kyverno 1.17 if an \
                     exception reads request or namespaceObject; read only the object, as in {test}"
                )
            }
            Feature::NamespaceObject if self.native => format!(
                "{native}, whose conditions get no namespaceObject, so it would fail in every \
                 namespace; write {test}"
            ),
            Feature::EndsInComment if self.native => format!(
                "{native}, where the closing bracket that Kyverno adds would fall inside the last \
                 comment; remove the comment"
            ),
            Feature::Images if self.native => format!(
                "{native}, and the API server has no image functions; test the image as a string"
            ),
            Feature::Bind if self.native => {
                format!("{native}, and the API server has no cel.bind; write the value out")
            }
            Feature::Bind if self.kind.ends_with("MutatingPolicy") => format!(
                "{name} is a MutatingPolicy, which lacks cel.bind in some releases of Kyverno; \
                 write the value out"
            ),
            Feature::Addresses if self.native => format!(
                "{native}, and Kubernetes before 1.31 has no ip() or cidr(); test the address as \
                 a string"
            ),
            Feature::TwoVariables if self.native => format!(
                "{native}, and Kubernetes before 1.33 has no macros with two variables; write \
                 map.exists(key, map[key] == value)"
            ),
            Feature::TwoVariables if self.is_scheduled() => format!(
                "{name} is a DeletingPolicy, which lacks macros with two variables in Kyverno \
                 1.19; write map.exists(key, map[key] == value)"
            ),
            _ => return None,
        })
    }

    /// Kyverno runs the conditions in order, and ignores their errors once one is false.
    fn fails(&self, conditions: &[Condition], own: &str) -> Option<(usize, String)> {
        let confines = |condition: &Condition| {
            let names = condition.formula.namespaces(own);
            names.is_some_and(|names| names.iter().all(|name| *name == own))
        };
        let confined_by = conditions.iter().position(confines)?;
        let test = namespace_test(own, self.kind);
        let name = quoted(self.name);
        let mut request_types =
            RequestType::all().filter(|request_type| self.receives(*request_type));
        request_types.find_map(|request_type| {
            let mut spent = 0;
            for (index, condition) in conditions.iter().enumerate() {
                let if_false = condition.other_namespaces.cost_of_false(request_type, own);
                spent += if_false.unwrap_or(condition.other_namespaces.whole_cost());
                if spent > MOST_COST_IN_OTHER_NAMESPACES {
                    let why = format!(
                        "does costly work before the namespace is tested, which could make {name} \
                         fail for other namespaces' objects; start with {test} &&"
                    );
                    return Some((index, why));
                }
                if if_false.is_some() {
                    return None;
                }
            }
            let why = format!(
                "can end in an error {}, which would make {name} fail there; test the namespace \
                 with {test}",
                describe(request_type)
            );
            Some((confined_by, why))
        })
    }
}

fn describe(request_type: RequestType) -> String {
    let objects = match request_type.scope {
        ObjectScope::Namespaced => "in other namespaces",
        ObjectScope::Namespace => "for other Namespace objects",
        ObjectScope::Cluster => "for cluster-scoped objects",
    };
    match request_type.operation {
        Some(operation) => format!("on {operation} {objects}"),
        None => format!("{objects} (a DeletingPolicy has no request)"),
    }
}

/// The condition by which an exception held in `own` would break the policy for others, and why.
pub fn policy_failure(
    conditions: &[Condition],
    own: &str,
    policy: &TargetPolicy,
) -> Option<(usize, String)> {
    // A condition with a fault has been reported already, and cannot be analysed.
    if conditions.iter().any(|condition| condition.fault.is_some()) {
        return None;
    }
    let mut each = conditions.iter().enumerate();
    let lacking = each.clone().find_map(|(index, condition)| {
        let mut features = condition.features.iter();
        Some((index, features.find_map(|used| policy.lacks(*used, own))?))
    });
    if lacking.is_some() {
        return lacking;
    }
    // A native policy evaluates each condition on its own.
    if policy.native {
        each.find_map(|(index, condition)| {
            let (_, why) = policy.fails(std::slice::from_ref(condition), own)?;
            Some((index, why))
        })
    } else {
        policy.fails(conditions, own)
    }
}
