//! Checks on networking, quotas and placement.

use serde_json::Value;

use super::{
    Check, Hits, Object, Pattern, Subject,
    Test::{
        Field, {self},
    },
    ascii_pattern, is_any, is_set,
};
use crate::model::{
    FieldPath,
    Severity::{Critical, High, Low, Medium},
    at, items, text_at,
};

pub const CHECKS: &[Check] = &[
    Check::new(
        "KSV-0037",
        Medium,
        "is in kube-system, among the cluster's own components",
        "give it a namespace of its own",
        Test::Object(&[], among_system_components),
    ),
    Check::new(
        "KSV-0038",
        Medium,
        "selects no pods or namespaces",
        "set podSelector; {} selects every pod in the namespace",
        Field(&["NetworkPolicy"], "spec", |spec| {
            is_set(spec) && !has_selector(spec)
        }),
    ),
    Check::new(
        "KSV-0039",
        Low,
        "has no entry that both bounds and defaults resources",
        "set type, min, max, default and defaultRequest in one entry of limits",
        Field(&["LimitRange"], "spec", |spec| {
            is_set(spec) && !has_full_range(spec)
        }),
    ),
    Check::new(
        "KSV-0040",
        Low,
        "leaves CPU or memory without a quota",
        "set requests.cpu, requests.memory, limits.cpu and limits.memory under hard",
        Field(&["ResourceQuota"], "spec", |spec| {
            is_set(spec) && !has_full_quota(spec)
        }),
    ),
    Check::new(
        "KSV-0108",
        High,
        "claims or points at an address outside the cluster, which can divert traffic",
        "remove externalIPs and externalName",
        Test::Object(&["Service"], external_address),
    ),
    Check::new(
        "KCV-0093",
        Critical,
        "has an annotation that can inject configuration into ingress-nginx",
        "remove line breaks, quotes, braces and other special characters from it",
        Test::Object(&["Ingress"], nginx_injection),
    ),
];

fn among_system_components<'a>(object: &Object<'a>, hits: &mut Hits<'a>) {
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
        hits.push((Subject::Object, FieldPath::of("metadata.namespace")));
    }
}

fn has_selector(spec: &Value) -> bool {
    let peers = |direction, side| {
        let rules = items(at(spec, direction)).iter();
        rules.flat_map(move |rule| items(at(rule, side)))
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
    items(at(spec, "limits"))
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

fn external_address<'a>(service: &Object<'a>, hits: &mut Hits<'a>) {
    if !items(at(service.value, "spec.externalIPs")).is_empty() {
        hits.push((Subject::Object, FieldPath::of("spec.externalIPs")));
    }
    if is_set(at(service.value, "spec.externalName")) {
        hits.push((Subject::Object, FieldPath::of("spec.externalName")));
    }
}

pub const NGINX_ANNOTATIONS: [&str; 4] = [
    "nginx.ingress.kubernetes.io/auth-tls-match-cn",
    "nginx.ingress.kubernetes.io/auth-url",
    "nginx.ingress.kubernetes.io/mirror-host",
    "nginx.ingress.kubernetes.io/mirror-target",
];

fn nginx_injection<'a>(ingress: &Object<'a>, hits: &mut Hits<'a>) {
    static BREAKS_OUT: Pattern =
        Pattern::new(|| ascii_pattern(r#"https?://\S*[\r\n<>"{}|^`\\]|CN=.*[\r\n#{};|]"#));
    if !text_at(ingress.value, "spec.ingressClassName").eq_ignore_ascii_case("nginx") {
        return;
    }
    let annotations = at(ingress.value, "metadata.annotations");
    for name in NGINX_ANNOTATIONS {
        let value = annotations.get(name).and_then(Value::as_str);
        if value.is_some_and(|value| BREAKS_OUT.is_match(value.as_bytes())) {
            hits.push((Subject::Object, FieldPath::annotation(name)));
        }
    }
}
