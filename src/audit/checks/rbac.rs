//! Trivy's checks on roles and bindings. As there, `*` matches only where a row lists it.

use serde_json::Value;

use super::{
    Check, Kinds, Object,
    Predicate::{self, Field},
    Subject, Violations, is_any,
};
use crate::model::{
    FieldPath, RBAC,
    Severity::{Critical, High, Low, Medium},
    items_at, texts_at,
};

pub const ROLES: Kinds = &["Role", "ClusterRole"];
pub const BINDINGS: Kinds = &["RoleBinding", "ClusterRoleBinding"];
pub const ANONYMOUS: &[&str] = &["system:anonymous", "system:unauthenticated"];
pub const WRITE: &str = "create update patch delete deletecollection impersonate *";
pub const MANAGE: &str = "create update delete deletecollection impersonate *";
const WORKLOADS: &str =
    "pods deployments daemonsets statefulsets replicationcontrollers replicasets cronjobs jobs";

pub const CHECKS: &[Check] = &[
    Check::trivy(
        "KSV-0041",
        Critical,
        "can reach Secrets in every namespace",
        "use a Role in the namespaces that need it, with resourceNames",
        Predicate::Rule(&["ClusterRole"], reaches_secrets),
    ),
    Check::trivy(
        "KSV-0042",
        Medium,
        "allows deleting pods' logs",
        "keep only get on pods/log",
        Predicate::Rule(ROLES, |rule| {
            rule.allows("delete deletecollection *", "pods/log")
        }),
    ),
    Check::trivy(
        "KSV-0043",
        Critical,
        "allows acting as any group",
        "remove the verb impersonate",
        Predicate::Rule(ROLES, |rule| {
            rule.in_group("*") && rule.allows("impersonate", "groups")
        }),
    ),
    Check::trivy(
        "KSV-0044",
        Critical,
        "allows everything on everything",
        "list the API groups, resources and verbs that are needed",
        Predicate::Rule(ROLES, |rule| rule.in_group("*") && rule.allows("*", "*")),
    ),
    Check::trivy(
        "KSV-0045",
        Critical,
        "allows every verb on workloads, Secrets, roles or identities",
        "list the verbs that are needed",
        Predicate::Rule(ROLES, |rule| {
            rule.allows("*", WORKLOADS)
                || rule.allows(
                    "*",
                    "secrets roles clusterroles rolebindings clusterrolebindings users groups",
                )
        }),
    ),
    Check::trivy(
        "KSV-0046",
        Critical,
        "reaches every resource in the cluster",
        "list the resources that are needed",
        Predicate::Rule(&["ClusterRole"], reaches_everything),
    ),
    Check::trivy(
        "KSV-0047",
        High,
        "opens the kubelet's API, which runs commands in any pod and leaves no audit record",
        "remove nodes/proxy; nodes/metrics and nodes/stats serve monitoring",
        Predicate::Rule(ROLES, |rule| rule.allows("get create", "nodes/proxy")),
    ),
    Check::trivy(
        "KSV-0048",
        Medium,
        "allows changing workloads, and so using their service accounts and Secrets",
        "keep only get, list and watch",
        Predicate::Rule(ROLES, |rule| rule.allows(WRITE, WORKLOADS)),
    ),
    Check::trivy(
        "KSV-0049",
        Medium,
        "allows changing ConfigMaps",
        "keep only get, list and watch",
        Predicate::Rule(ROLES, |rule| rule.allows(WRITE, "configmaps")),
    ),
    Check::trivy(
        "KSV-0050",
        Critical,
        "allows changing who may do what in a namespace",
        "keep only get, list and watch on roles and rolebindings",
        Predicate::Rule(ROLES, |rule| rule.allows(MANAGE, "roles rolebindings")),
    ),
    Check::trivy(
        "KSV-0051",
        High,
        "allows binding any role, and an earlier rule allows creating RoleBindings",
        "name the roles that may be bound in resourceNames",
        Predicate::Object(ROLES, binds_any_role),
    ),
    Check::trivy(
        "KSV-0052",
        High,
        "allows binding any ClusterRole, and an earlier rule allows creating ClusterRoleBindings",
        "name the roles that may be bound in resourceNames",
        Predicate::Object(ROLES, binds_any_cluster_role),
    ),
    Check::trivy(
        "KSV-0053",
        High,
        "allows running commands in pods",
        "remove pods/exec",
        Predicate::Rule(ROLES, |rule| rule.allows(WRITE, "pods/exec")),
    ),
    Check::trivy(
        "KSV-0054",
        High,
        "allows finding pods, and an earlier rule allows attaching to them",
        "remove pods/attach",
        Predicate::Object(ROLES, attaches_to_pods),
    ),
    Check::trivy(
        "KSV-0055",
        Low,
        "allows adding subjects to existing RoleBindings",
        "remove the verb patch",
        Predicate::Rule(ROLES, |rule| {
            rule.in_group("*") && rule.allows("get", "rolebindings") && rule.has_verb("patch")
        }),
    ),
    Check::trivy(
        "KSV-0056",
        High,
        "allows redirecting or opening up network traffic",
        "keep only get, list and watch",
        Predicate::Rule(ROLES, |rule| {
            rule.allows(
                WRITE,
                "services endpoints endpointslices networkpolicies ingresses",
            )
        }),
    ),
    Check::trivy(
        "KSV-0111",
        Medium,
        "grants cluster-admin, admin or edit",
        "bind a role that holds only what the subjects need",
        Field(BINDINGS, "roleRef.name", |role| {
            is_any(role, &["cluster-admin", "admin", "edit"])
        }),
    ),
    Check::trivy(
        "KSV-0112",
        Critical,
        "reaches every resource in the namespace",
        "list the resources that are needed",
        Predicate::Rule(&["Role"], reaches_everything),
    ),
    Check::trivy(
        "KSV-0113",
        Medium,
        "can reach the namespace's Secrets",
        "remove secrets, and mount those that a pod needs",
        Predicate::Rule(&["Role"], reaches_secrets),
    ),
    Check::trivy(
        "KSV-0114",
        Critical,
        "allows changing admission webhooks, which see and rewrite every request",
        "keep only get, list and watch",
        Predicate::Rule(ROLES, |rule| {
            rule.allows(
                WRITE,
                "mutatingwebhookconfigurations validatingwebhookconfigurations",
            )
        }),
    ),
    Check::trivy(
        "KSV-0115",
        Critical,
        "allows changing aws-auth, which decides who is an administrator on EKS",
        "remove aws-auth from resourceNames",
        Predicate::Rule(ROLES, |rule| {
            rule.allows(WRITE, "configmaps") && rule.names("aws-auth")
        }),
    ),
    Check::trivy(
        "KSV-0122",
        Critical,
        "grants a role to callers who have not logged in",
        "remove the subject",
        Field(&["RoleBinding"], "subjects.*.name", |name| {
            is_any(name, ANONYMOUS)
        }),
    ),
    Check::trivy(
        "KSV-0123",
        Critical,
        "names system:masters, a group whose access cannot be revoked",
        "bind a group of your own",
        Field(&["RoleBinding"], "subjects.*.name", |name| {
            name == "system:masters"
        }),
    ),
];

/// One entry of a role's `rules`. Its methods take alternatives, separated by spaces.
#[derive(Clone, Copy)]
pub struct Rule<'a>(&'a Value);

impl Rule<'_> {
    pub fn allows(self, verbs: &str, resources: &str) -> bool {
        self.lists("resources", resources) && self.has_verb(verbs)
    }

    pub fn has_verb(self, verbs: &str) -> bool {
        self.lists("verbs", verbs)
    }

    pub fn in_group(self, groups: &str) -> bool {
        self.lists("apiGroups", groups)
    }

    pub fn in_core_group(self) -> bool {
        self.in_group("") || self.in_group("*")
    }

    pub fn names(self, names: &str) -> bool {
        self.lists("resourceNames", names)
    }

    pub fn names_nothing(self) -> bool {
        items_at(self.0, "resourceNames").is_empty()
    }

    fn lists(self, field: &str, alternatives: &str) -> bool {
        let mut listed = texts_at(self.0, field);
        listed.any(|entry| alternatives.split([' ']).any(|wanted| wanted == entry))
    }
}

pub fn each_rule<'a>(
    role: &Object<'a>,
    mut fails: impl FnMut(Rule) -> bool,
    violations: &mut Violations<'a>,
) {
    for (index, rule) in items_at(role.value, "rules").iter().enumerate() {
        if fails(Rule(rule)) {
            violations.push((Subject::Rule, FieldPath::of("rules").index(index)));
        }
    }
}

/// Fails each rule that matches `later` and stands after one that matches `earlier`.
fn in_order<'a>(
    role: &Object<'a>,
    [earlier, later]: [fn(Rule) -> bool; 2],
    violations: &mut Violations<'a>,
) {
    let mut seen = false;
    let fails = |rule: Rule| {
        let fails = seen && later(rule);
        seen |= earlier(rule);
        fails
    };
    each_rule(role, fails, violations);
}

fn reaches_secrets(rule: Rule) -> bool {
    rule.allows(WRITE, "secrets") || rule.allows("get list watch", "secrets")
}

pub fn reaches_everything(rule: Rule) -> bool {
    rule.allows(MANAGE, "*") || rule.allows("get list", "*")
}

fn binds_any_role<'a>(role: &Object<'a>, violations: &mut Violations<'a>) {
    let creates = |rule: Rule| rule.in_group(RBAC) && rule.allows("create", "rolebindings");
    let binds = |rule: Rule| {
        rule.in_group(RBAC) && rule.allows("bind", "roles clusterroles") && rule.names("*")
    };
    in_order(role, [creates, binds], violations);
}

fn binds_any_cluster_role<'a>(role: &Object<'a>, violations: &mut Violations<'a>) {
    let creates = |rule: Rule| rule.in_group(RBAC) && rule.allows("create", "clusterrolebindings");
    let binds = |rule: Rule| rule.allows("bind", "clusterroles") && rule.names("*");
    in_order(role, [creates, binds], violations);
}

fn attaches_to_pods<'a>(role: &Object<'a>, violations: &mut Violations<'a>) {
    let attaches = |rule: Rule| rule.in_group("*") && rule.allows("create", "pods/attach");
    let finds = |rule: Rule| rule.in_group("*") && rule.allows("get", "pods");
    in_order(role, [attaches, finds], violations);
}
