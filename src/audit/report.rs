//! `ConfigAuditReport` and `ClusterConfigAuditReport`, in the shape that trivy-operator's readers know.

use std::cmp::Reverse;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    checks::{self, Origin},
    digest::Digest,
    failure::{Failure, Scope, capitalized},
    names::{Fingerprint, Target, target_metadata},
    plugins::Plugin,
};
use crate::model::{Severity, shortened};

/// Holds a hash of the report's results, so that an edited report is noticed and restored.
pub const CHECKS_HASH: &str = "portreeve.dev/checks-hash";
const OMITTED: &str = "portreeve.dev/omitted-checks";
/// The most bytes of entries in one report.
pub const LARGEST_REPORT: usize = 128 * 1024;
const LONGEST_TEXT: usize = 1024;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    update_timestamp: Time,
    scanner: ScannerInfo,
    summary: Counts,
    checks: Vec<Value>,
    #[serde(skip)]
    omitted: usize,
}

#[derive(Serialize)]
pub struct ScannerInfo {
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

/// The results in a report, without their text. Their JSON is hashed, so it must not change.
#[derive(Serialize, Deserialize)]
pub struct CheckResults {
    pub summary: Counts,
    checks: Vec<CheckResult>,
}

#[derive(Serialize, Deserialize)]
struct CheckResult {
    #[serde(rename = "checkID")]
    id: String,
    severity: Severity,
    success: bool,
}

impl CheckResults {
    pub fn hash(&self) -> Digest {
        Digest::from_json(&json!(self))
    }
}

impl ScannerInfo {
    /// `None` stands for the built-in checks.
    pub fn new(plugin: Option<&dyn Plugin>) -> Self {
        match plugin {
            Some(plugin) => Self {
                name: plugin.name(),
                vendor: plugin.vendor(),
                version: image_version(plugin.image()).to_owned(),
            },
            None => Self {
                name: "Portreeve",
                vendor: "Portreeve",
                version: env!("CARGO_PKG_VERSION").to_owned(),
            },
        }
    }
}

fn image_version(image: &str) -> &str {
    let name = image.rsplit('/').next().unwrap_or(image);
    let version = name.split_once('@').or_else(|| name.split_once(':'));
    version.map_or("latest", |(_, version)| version)
}

impl Report {
    /// Lists the worst failures first. Entries that do not fit are left out, but still counted.
    pub fn new(
        scanner: ScannerInfo,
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
            let count = match failure.finding.severity {
                Severity::Critical => &mut summary.critical_count,
                Severity::High => &mut summary.high_count,
                Severity::Medium => &mut summary.medium_count,
                Severity::Low => &mut summary.low_count,
            };
            *count += 1;
        }
        let mut size = 0;
        let entries = failures.iter().map(|failure| entry(failure, avd_prefix));
        let fitting = entries.take_while(|entry| {
            size += entry.to_string().len() + 1;
            size <= LARGEST_REPORT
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
        fingerprint: &Fingerprint,
    ) -> serde_json::Result<DynamicObject> {
        let (kind, key) = target;
        let body = json!(self);
        let mut metadata = target_metadata(target, fingerprint);
        let annotations = metadata.annotations.get_or_insert_default();
        annotations.insert(
            CHECKS_HASH.into(),
            CheckResults::deserialize(&body)?.hash().to_string(),
        );
        if self.omitted > 0 {
            annotations.insert(OMITTED.into(), self.omitted.to_string());
        }
        metadata.name = Some(name.to_owned());
        metadata.namespace = kind.namespaced.then(|| key.namespace.clone());
        metadata.owner_references = Some(vec![OwnerReference {
            api_version: kind.resource().api_version,
            kind: kind.name.to_owned(),
            name: key.name.clone(),
            uid: fingerprint.uid.clone(),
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
    let finding = &failure.finding;
    let short = |text: &str| shortened(text, LONGEST_TEXT).into_owned();
    let is_trivys = checks::named(finding.id())
        .is_some_and(|check| check.origin == Origin::Trivy && check.id == finding.id());
    let prefix = if avd_prefix && is_trivys { "AVD-" } else { "" };
    let acceptance = failure
        .accepted
        .iter()
        .map(|reason| format!("accepted: {reason}"));
    let messages: Vec<_> = acceptance.chain([short(&finding.to_string())]).collect();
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
            failure
                .description()
                .map(|text| json!(short(&capitalized(text)))),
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
    let resource = resource(namespaced);
    let open = "x-kubernetes-preserve-unknown-fields";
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
        names::tests::{fingerprint, target},
        settings::Settings,
    };

    fn report(object: &Value, avd_prefix: bool) -> Value {
        let failures = Settings::default().scan(object);
        let report = Report::new(
            ScannerInfo::new(None),
            failures,
            avd_prefix,
            Timestamp::UNIX_EPOCH,
        );
        json!(
            report
                .into_object("r", &target("Deployment", "shop", "web"), &fingerprint())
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
    fn an_id_that_an_outside_scanner_spells_otherwise_gets_no_prefix() {
        for id in ["KSV012", "AVD-KSV-0012"] {
            let rule = crate::model::Rule::Check(id.into());
            let failure = Failure::new(rule, Severity::Low, "runs as root".into());
            assert_eq!(entry(&failure, true)["checkID"], id);
        }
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
        assert!(object.to_string().len() < LARGEST_REPORT + 2048);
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
    fn portreeve_s_own_checks_never_get_trivy_s_prefix() {
        let patch = json!({"spec": {"template": {"spec": {"automountServiceAccountToken": true}}}});
        let object = report(&patched(hardened(), &patch), true);
        assert_eq!(object["report"]["checks"][0]["checkID"], "PRV-0001");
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
