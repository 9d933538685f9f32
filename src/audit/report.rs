//! `ConfigAuditReport` and `ClusterConfigAuditReport`, in the shape that trivy-operator's readers know.

use std::cmp::Reverse;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    checks,
    digest::Digest,
    failure::{Failure, Scope, capitalized},
    names::{Stamp, Target, marks},
    plugins::Plugin,
};
use crate::model::{Severity, shortened};

/// A hash of the report's verdicts, by which an edited report is noticed and restored.
pub const SEAL: &str = "portreeve.dev/checks-hash";
const OMITTED: &str = "portreeve.dev/omitted-checks";
/// Bytes of entries in one report.
pub const LARGEST: usize = 128 * 1024;
const LONGEST_TEXT: usize = 1024;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    update_timestamp: Time,
    scanner: Scanner,
    summary: Counts,
    checks: Vec<Value>,
    #[serde(skip)]
    omitted: usize,
}

#[derive(Serialize)]
pub struct Scanner {
    name: &'static str,
    vendor: &'static str,
    version: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub critical_count: u32,
    pub high_count: u32,
    pub medium_count: u32,
    pub low_count: u32,
}

/// What a report says, without its prose.
#[derive(Serialize, Deserialize)]
pub struct Verdicts {
    pub summary: Counts,
    checks: Vec<Verdict>,
}

#[derive(Serialize, Deserialize)]
struct Verdict {
    #[serde(rename = "checkID")]
    id: String,
    severity: Severity,
    success: bool,
}

impl Verdicts {
    pub fn seal(&self) -> Digest {
        Digest::of(&json!(self))
    }
}

impl Scanner {
    pub fn of(plugin: Option<&dyn Plugin>) -> Self {
        let (name, vendor) = plugin.map_or(("Portreeve", "Portreeve"), Plugin::identity);
        let version = plugin.map_or(env!("CARGO_PKG_VERSION"), |plugin| {
            image_version(plugin.image())
        });
        Self {
            name,
            vendor,
            version: version.to_owned(),
        }
    }
}

fn image_version(image: &str) -> &str {
    let name = image.rsplit('/').next().unwrap_or(image);
    let version = name.split_once('@').or_else(|| name.split_once(':'));
    version.map_or("latest", |(_, version)| version)
}

impl Report {
    /// Worst first. Entries that do not fit are left out, but still counted.
    pub fn new(
        scanner: Scanner,
        mut failures: Vec<Failure>,
        avd_prefix: bool,
        now: Timestamp,
    ) -> Self {
        fn rank(it: &Failure) -> impl Ord {
            let finding = &it.finding;
            (
                it.accepted.is_some(),
                Reverse(finding.severity),
                finding.id(),
                &finding.path,
                &finding.message,
            )
        }
        failures.sort_by(|a, b| rank(a).cmp(&rank(b)));
        let mut summary = Counts::default();
        for failure in failures.iter().filter(|failure| failure.accepted.is_none()) {
            *match failure.finding.severity {
                Severity::Critical => &mut summary.critical_count,
                Severity::High => &mut summary.high_count,
                Severity::Medium => &mut summary.medium_count,
                Severity::Low => &mut summary.low_count,
            } += 1;
        }
        let mut size = 0;
        let entries = failures.iter().map(|failure| entry(failure, avd_prefix));
        let fitting = entries.take_while(|entry| {
            size += entry.to_string().len() + 1;
            size <= LARGEST
        });
        let checks: Vec<_> = fitting.collect();
        let omitted = failures.len() - checks.len();
        Self {
            update_timestamp: Time(now),
            scanner,
            summary,
            checks,
            omitted,
        }
    }

    pub fn into_object(
        self,
        name: &str,
        target: &Target,
        stamp: &Stamp,
    ) -> serde_json::Result<DynamicObject> {
        let ((kind, key), body) = (target, json!(self));
        let mut metadata = marks(target, stamp);
        let annotations = metadata.annotations.get_or_insert_default();
        annotations.insert(
            SEAL.into(),
            Verdicts::deserialize(&body)?.seal().to_string(),
        );
        annotations.extend((self.omitted > 0).then(|| (OMITTED.into(), self.omitted.to_string())));
        metadata.name = Some(name.to_owned());
        metadata.namespace = kind.namespaced.then(|| key.namespace.clone());
        metadata.owner_references = Some(vec![OwnerReference {
            api_version: kind.resource().api_version,
            kind: kind.name.to_owned(),
            name: key.name.clone(),
            uid: stamp.uid.clone(),
            controller: Some(true),
            // True would need the right to update the owner's finalizers.
            block_owner_deletion: Some(false),
        }]);
        let object = DynamicObject::new(name, &resource(kind.namespaced));
        Ok(DynamicObject {
            metadata,
            data: json!({"report": body}),
            ..object
        })
    }
}

fn entry(failure: &Failure, avd_prefix: bool) -> Value {
    let (finding, short) = (&failure.finding, |text: &str| {
        shortened(text, LONGEST_TEXT).into_owned()
    });
    let is_trivys = checks::named(finding.id()).is_some() && !finding.id().starts_with("PRV");
    let prefix = if avd_prefix && is_trivys { "AVD-" } else { "" };
    let acceptance = failure
        .accepted
        .iter()
        .map(|reason| format!("accepted: {reason}"));
    let messages: Vec<_> = acceptance.chain([short(&finding.to_string())]).collect();
    // The fix has a field of its own.
    let cause = failure
        .fix
        .and_then(|fix| finding.message.strip_suffix(fix)?.strip_suffix("; "));
    let scope = match &failure.scope {
        Scope::Container(name) => Some(("Container", short(name))),
        Scope::ConfigMapKey(key) => Some(("ConfigMapKey", short(key))),
        Scope::Field if finding.path.steps().is_empty() => None,
        Scope::Field => Some(("JSONPath", short(&format!("$.{}", finding.path)))),
    };
    let fields = [
        (
            "checkID",
            Some(json!(short(&format!("{prefix}{}", finding.id())))),
        ),
        ("severity", Some(json!(finding.severity))),
        ("success", Some(json!(failure.accepted.is_some()))),
        ("category", Some(json!(short(&failure.category)))),
        ("title", Some(json!(short(&capitalized(&failure.title))))),
        (
            "description",
            cause.map(|cause| json!(short(&capitalized(cause)))),
        ),
        (
            "remediation",
            failure.fix.map(|fix| json!(capitalized(fix))),
        ),
        ("messages", Some(json!(messages))),
        (
            "scope",
            scope.map(|(kind, value)| json!({"type": kind, "value": value})),
        ),
    ];
    fields
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
        .collect()
}

pub fn resource(namespaced: bool) -> ApiResource {
    let kind = if namespaced {
        "ConfigAuditReport"
    } else {
        "ClusterConfigAuditReport"
    };
    ApiResource::from_gvk(&GroupVersionKind::gvk(
        "aquasecurity.github.io",
        "v1alpha1",
        kind,
    ))
}

pub fn crd_name(resource: &ApiResource) -> String {
    format!("{}.{}", resource.plural, resource.group)
}

/// Our own definition, for clusters that have none. It keeps unknown fields, so that
/// trivy-operator can write to it too.
pub fn crd(namespaced: bool) -> Value {
    let (resource, open) = (resource(namespaced), "x-kubernetes-preserve-unknown-fields");
    let column =
        |name: &str, kind: &str, path: &str| json!({"name": name, "type": kind, "jsonPath": path});
    let count = |name: &str| {
        column(
            name,
            "integer",
            &format!(".report.summary.{}Count", name.to_lowercase()),
        )
    };
    let part = |about: &str| json!({"type": "object", "description": about, open: true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": crd_name(&resource)},
        "spec": {
            "group": resource.group,
            "scope": if namespaced { "Namespaced" } else { "Cluster" },
            "names": {
                "kind": resource.kind,
                "plural": resource.plural,
                "shortNames": [if namespaced { "configaudit" } else { "clusterconfigaudit" }],
            },
            "versions": [{
                "name": resource.version,
                "served": true,
                "storage": true,
                "additionalPrinterColumns": [
                    column("Scanner", "string", ".report.scanner.name"),
                    count("Critical"), count("High"), count("Medium"), count("Low"),
                    column("Age", "date", ".metadata.creationTimestamp"),
                ],
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "description": "The misconfigurations found in the object that owns this report.",
                    "required": ["report"],
                    "properties": {"report": {
                        "type": "object",
                        open: true,
                        "required": ["checks"],
                        "properties": {
                            "updateTimestamp": {"type": "string", "format": "date-time"},
                            "scanner": part("The name, vendor and version of what judged the object."),
                            "summary": part("How many findings count, by severity."),
                            "checks": {"type": "array", "items": part("One finding.")},
                        },
                    }},
                }},
            }],
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::{
        checks::tests::{hardened, patched},
        names::tests::{stamp, target},
        settings::Settings,
    };

    fn report(object: &Value, avd_prefix: bool) -> Value {
        let failures = Settings::default().scan(object);
        let report = Report::new(
            Scanner::of(None),
            failures,
            avd_prefix,
            Timestamp::UNIX_EPOCH,
        );
        json!(
            report
                .into_object("r", &target("Deployment", "shop", "web"), &stamp())
                .unwrap()
        )
    }

    #[test]
    fn an_accepted_finding_is_shown_last_and_not_counted() {
        let object = patched(
            hardened(),
            &json!({
                "metadata": {"annotations": {"portreeve.dev/accept": "KSV-0009: Routes packets."}},
                "spec": {"template": {"spec": {"hostNetwork": true, "hostAliases": []}}},
            }),
        );
        let report = &report(&object, true)["report"];
        assert_eq!(
            report["summary"],
            json!(Counts {
                low_count: 1,
                ..Counts::default()
            })
        );
        assert_eq!(report["checks"][0]["checkID"], "AVD-KSV-0007");
        assert_eq!(
            report["checks"][1],
            json!({
                "checkID": "AVD-KSV-0009",
                "severity": "HIGH",
                "success": true,
                "category": "Kubernetes Security Check",
                "title": "Shares the node's network",
                "description": "The pod shares the node's network",
                "remediation": "Remove hostNetwork",
                "messages": [
                    "accepted: Routes packets.",
                    "spec.template.spec.hostNetwork: the pod shares the node's network; remove hostNetwork",
                ],
                "scope": {"type": "JSONPath", "value": "$.spec.template.spec.hostNetwork"},
            })
        );
    }

    #[test]
    fn a_huge_report_keeps_its_worst_entries_and_its_true_counts() {
        let containers = vec![json!({"name": "bare"}); 500];
        let patch = json!({"spec": {"template": {"spec": {"containers": containers}}}});
        let object = report(&patched(hardened(), &patch), false);
        let (report, checks) = (
            &object["report"],
            object["report"]["checks"].as_array().unwrap(),
        );
        assert!(object.to_string().len() < LARGEST + 2048);
        let listed_as = |severity| {
            checks
                .iter()
                .filter(|it| it["severity"] == severity)
                .count()
        };
        assert_eq!(report["summary"]["highCount"], listed_as("HIGH"));
        assert!(report["summary"]["lowCount"] != 0 && listed_as("LOW") == 0);
        let found: u64 = report["summary"]
            .as_object()
            .unwrap()
            .values()
            .filter_map(Value::as_u64)
            .sum();
        assert_eq!(
            object["metadata"]["annotations"][OMITTED],
            (found - checks.len() as u64).to_string()
        );
    }

    #[test]
    fn a_scanner_s_version_is_its_image_s_digest_or_tag() {
        let images = [
            "example.com:5000/a",
            "example.com:5000/a:v1",
            "a:v1@sha256:ab",
        ];
        assert_eq!(images.map(image_version), ["latest", "v1", "sha256:ab"]);
    }
}
