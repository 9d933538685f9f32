//! Checks on networking, quotas and placement.

use serde_json::Value;

use super::{
    Check, Object, Pattern,
    Predicate::{self, Field},
    Subject, Violations, ascii_pattern, is_any, is_set,
};
use crate::model::{
    FieldPath,
    Severity::{Critical, High, Low, Medium},
    annotation, at, items_at, text_at,
};

pub const CHECKS: &[Check] = &[
    Check::trivy(
        "KSV-0037",
        Medium,
        "is in kube-system, among the cluster's own components",
        "give it a namespace of its own",
        Predicate::Object(&[], among_system_components),
    ),
    Check::trivy(
        "KSV-0038",
        Medium,
        "selects no pods or namespaces",
        "set podSelector; {} selects every pod in the namespace",
        Field(&["NetworkPolicy"], "spec", |spec| {
            is_set(spec) && !has_selector(spec)
        }),
    ),
    Check::trivy(
        "KSV-0039",
        Low,
        "has no entry that both bounds and defaults resources",
        "set type, min, max, default and defaultRequest in one entry of limits",
        Field(&["LimitRange"], "spec", |spec| {
            is_set(spec) && !has_full_range(spec)
        }),
    ),
    Check::trivy(
        "KSV-0040",
        Low,
        "leaves CPU or memory without a quota",
        "set requests.cpu, requests.memory, limits.cpu and limits.memory under hard",
        Field(&["ResourceQuota"], "spec", |spec| {
            is_set(spec) && !has_full_quota(spec)
        }),
    ),
    Check::trivy(
        "KSV-0108",
        High,
        "claims or points at an address outside the cluster, which can divert traffic",
        "remove externalIPs and externalName",
        Predicate::Object(&["Service"], external_address),
    ),
    Check::trivy(
        "KCV-0093",
        Critical,
        "has an annotation that can inject configuration into ingress-nginx",
        "remove line breaks, quotes, braces and other special characters from it",
        Predicate::Object(&["Ingress"], nginx_injection),
    ),
];

fn among_system_components<'a>(object: &Object<'a>, violations: &mut Violations<'a>) {
    // The audit reads no custom resource, and an Iamrole must be beside the pods that use it.
    if object.kind.is_empty() {
        return;
    }
    let object = object.value;
    if text_at(object, "metadata.namespace") != "kube-system" || at(object, "spec").is_null() {
        return;
    }
    let components = [
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
        "etcd",
    ];
    let is_component = text_at(object, "metadata.labels.tier") == "control-plane"
        && is_any(at(object, "metadata.labels.component"), &components)
        && text_at(object, "spec.priorityClassName") == "system-node-critical";
    if !is_component {
        violations.push((Subject::Object, FieldPath::of("metadata.namespace")));
    }
}

fn has_selector(spec: &Value) -> bool {
    let peers = |direction, side| {
        let rules = items_at(spec, direction).iter();
        rules.flat_map(move |rule| items_at(rule, side))
    };
    let selects = |peer| is_set(at(peer, "podSelector")) || is_set(at(peer, "namespaceSelector"));
    is_set(at(spec, "podSelector"))
        || peers("ingress", "from")
            .chain(peers("egress", "to"))
            .any(selects)
}

fn has_all(map: &Value, keys: &[&str]) -> bool {
    keys.iter().all(|key| map.get(key).is_some_and(is_set))
}

fn has_full_range(spec: &Value) -> bool {
    let keys = ["type", "min", "max", "default", "defaultRequest"];
    items_at(spec, "limits")
        .iter()
        .any(|range| has_all(range, &keys))
}

fn has_full_quota(spec: &Value) -> bool {
    let keys = [
        "requests.cpu",
        "requests.memory",
        "limits.cpu",
        "limits.memory",
    ];
    has_all(at(spec, "hard"), &keys)
}

fn external_address<'a>(service: &Object<'a>, violations: &mut Violations<'a>) {
    if !items_at(service.value, "spec.externalIPs").is_empty() {
        violations.push((Subject::Object, FieldPath::of("spec.externalIPs")));
    }
    if is_set(at(service.value, "spec.externalName")) {
        violations.push((Subject::Object, FieldPath::of("spec.externalName")));
    }
}

pub const NGINX_ANNOTATIONS: [&str; 4] = [
    "nginx.ingress.kubernetes.io/auth-tls-match-cn",
    "nginx.ingress.kubernetes.io/auth-url",
    "nginx.ingress.kubernetes.io/mirror-host",
    "nginx.ingress.kubernetes.io/mirror-target",
];

fn nginx_injection<'a>(ingress: &Object<'a>, violations: &mut Violations<'a>) {
    static BREAKS_OUT: Pattern =
        Pattern::new(|| ascii_pattern(r#"https?://\S*[\r\n<>"{}|^`\\]|CN=.*[\r\n#{};|]"#));
    if !text_at(ingress.value, "spec.ingressClassName").eq_ignore_ascii_case("nginx") {
        return;
    }

    for name in NGINX_ANNOTATIONS {
        let value = annotation(ingress.value, name);
        if value.is_some_and(|value| BREAKS_OUT.is_match(value.as_bytes())) {
            violations.push((Subject::Object, FieldPath::annotation(name)));
        }
    }
}
