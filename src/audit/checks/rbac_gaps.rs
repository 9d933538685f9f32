//! Grants that are as dangerous as those in `rbac`, but that Trivy lets pass.

use super::{
    Check, Object,
    Predicate::{self, Field},
    Violations, is_any,
    rbac::{ANONYMOUS, BINDINGS, ROLES, Rule, WRITE, each_rule, reaches_everything},
};
use crate::model::{
    RBAC,
    Severity::{Critical, High},
    text_at,
};

pub const CHECKS: &[Check] = &[
    Check::portreeve(
        "PRV-0004",
        Critical,
        "grants a role across the cluster to callers who have not logged in",
        "remove the subject",
        Field(&["ClusterRoleBinding"], "subjects.*.name", |name| {
            is_any(name, ANONYMOUS)
        }),
    ),
    Check::portreeve(
        "PRV-0005",
        Critical,
        "names system:masters across the cluster, a group whose access cannot be revoked",
        "bind a group of your own",
        Field(&["ClusterRoleBinding"], "subjects.*.name", |name| {
            name == "system:masters"
        }),
    ),
    Check::portreeve(
        "PRV-0011",
        Critical,
        "allows acting as another user, group or service account",
        "remove the verb impersonate, or name the identities in resourceNames",
        Predicate::Rule(ROLES, impersonates),
    ),
    Check::portreeve(
        "PRV-0012",
        Critical,
        "allows granting permissions that its holder lacks, or changing who may do what",
        "remove escalate and write verbs, and limit bind with resourceNames",
        Predicate::Rule(ROLES, escalates),
    ),
    Check::portreeve(
        "PRV-0013",
        High,
        "opens the kubelet's API through a wildcard",
        "remove nodes/proxy; nodes/metrics and nodes/stats serve monitoring",
        Predicate::Rule(ROLES, |rule| {
            (rule.allows("*", "nodes/proxy") && !rule.has_verb("get create"))
                || (rule.in_core_group() && rule.allows("get create *", "*/proxy"))
        }),
    ),
    Check::portreeve(
        "PRV-0014",
        Critical,
        "allows patching or watching every resource, which is as good as writing or reading it",
        "list the resources that are needed",
        Predicate::Rule(ROLES, |rule| {
            rule.allows("patch watch", "*") && !reaches_everything(rule)
        }),
    ),
    Check::portreeve(
        "PRV-0015",
        High,
        "allows making a token for any service account",
        "name the service accounts in resourceNames",
        Predicate::Rule(ROLES, |rule| {
            rule.in_core_group()
                && rule.allows("create *", "serviceaccounts/token */token")
                && rule.names_nothing()
        }),
    ),
    Check::portreeve(
        "PRV-0016",
        High,
        "can change any ConfigMap in kube-system, aws-auth included",
        "name the ConfigMaps in resourceNames",
        Predicate::Object(ROLES, reaches_aws_auth),
    ),
    Check::portreeve(
        "PRV-0017",
        High,
        "allows entering pods by attaching, by a debugging container or over a WebSocket",
        "remove pods/attach, pods/ephemeralcontainers and pods/exec",
        Predicate::Rule(ROLES, enters_pods),
    ),
    Check::portreeve(
        "PRV-0019",
        High,
        "grants a role to every user or every service account",
        "bind only the groups that need it",
        Field(BINDINGS, "subjects.*.name", |name| {
            is_any(name, &["system:authenticated", "system:serviceaccounts"])
        }),
    ),
];

fn impersonates(rule: Rule) -> bool {
    let known_to_trivy = rule.in_group("*") && rule.allows("impersonate", "groups");
    let lists_the_verb =
        rule.allows("impersonate", "users groups serviceaccounts") && !known_to_trivy;
    // KSV-0045 finds the verb `*` on users and groups, but not on service accounts.
    rule.in_core_group()
        && rule.names_nothing()
        && (lists_the_verb || rule.allows("*", "serviceaccounts"))
}

fn escalates(rule: Rule) -> bool {
    let roles = "roles clusterroles *";
    (rule.in_group(RBAC) || rule.in_group("*"))
        && (rule.allows("escalate", roles)
            || (rule.allows("bind", roles) && rule.names_nothing())
            || rule.allows("patch", "roles rolebindings")
            || rule.allows("create update patch", "clusterroles clusterrolebindings"))
}

fn enters_pods(rule: Rule) -> bool {
    rule.in_core_group()
        && (rule.allows("get create *", "pods/attach */attach */exec")
            || rule.allows(
                "update patch *",
                "pods/ephemeralcontainers */ephemeralcontainers",
            )
            || (rule.allows("get", "pods/exec") && !rule.has_verb(WRITE)))
}

fn reaches_aws_auth<'a>(role: &Object<'a>, violations: &mut Violations<'a>) {
    if role.kind == "ClusterRole" || text_at(role.value, "metadata.namespace") == "kube-system" {
        let fails = |rule: Rule| {
            rule.in_core_group()
                && rule.allows("update patch *", "configmaps")
                && rule.names_nothing()
        };
        each_rule(role, fails, violations);
    }
}
