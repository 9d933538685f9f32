//! Report names and labels, spelt as trivy-operator spells them so that its readers find ours.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use super::{
    digest::Digest,
    kinds::{KINDS, Kind},
};
use crate::{
    cluster::NAME,
    model::{Key, is_label_value, is_namespace_name},
};

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const KIND: &str = "trivy-operator.resource.kind";
const NAMESPACE: &str = "trivy-operator.resource.namespace";
const OBJECT_NAME: &str = "trivy-operator.resource.name";
const NAME_HASH: &str = "trivy-operator.resource.name-hash";
const SPEC_HASH: &str = "resource-spec-hash";
const CONFIG_HASH: &str = "plugin-config-hash";

/// An object that may get a report.
pub type Target = (&'static Kind, Key);

/// What was scanned, and under which configuration. A report is current while this is unchanged.
#[derive(Clone, Debug, PartialEq)]
pub struct Fingerprint {
    pub uid: String,
    pub spec: Digest,
    pub config: Digest,
}

impl Fingerprint {
    pub fn from_metadata(metadata: &ObjectMeta, uid: &str) -> Option<Self> {
        let digest = |name| Digest::parse(map_value(&metadata.labels, name)?);
        Some(Self {
            uid: uid.to_owned(),
            spec: digest(SPEC_HASH)?,
            config: digest(CONFIG_HASH)?,
        })
    }
}

/// The name that readers expect, and a fallback for when another object's report has that name.
pub fn report_names((kind, key): &Target) -> [String; 2] {
    let kind = kind.name.to_ascii_lowercase();
    let plain = format!("{kind}-{}", key.name);
    // trivy-operator hashes a name that is not a DNS label, which is also the rule for namespaces.
    let usual = if is_namespace_name(&plain) {
        plain
    } else {
        format!("{kind}-{}", short_hash(&key.name))
    };
    // The fallback has a dot, so it cannot equal the usual name of any report.
    [
        usual,
        format!("{kind}.{}", Digest::from_json(&json!(key.name))),
    ]
}

/// The labels and annotations by which a report or a scan Job names its object.
pub fn target_metadata((kind, key): &Target, fingerprint: &Fingerprint) -> ObjectMeta {
    let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
    let (spec, config) = (fingerprint.spec.to_string(), fingerprint.config.to_string());
    let labels = [
        (MANAGED_BY, NAME),
        (KIND, kind.name),
        (NAMESPACE, &key.namespace),
        (SPEC_HASH, &spec),
        (CONFIG_HASH, &config),
    ];
    let (mut labels, mut annotations) = (BTreeMap::from(labels.map(owned)), BTreeMap::new());
    if is_label_value(&key.name) {
        labels.insert(OBJECT_NAME.to_owned(), key.name.clone());
    } else {
        labels.insert(NAME_HASH.to_owned(), short_hash(&key.name));
        annotations.insert(OBJECT_NAME.to_owned(), key.name.clone());
    }
    ObjectMeta {
        labels: Some(labels),
        annotations: Some(annotations),
        ..ObjectMeta::default()
    }
}

/// The object that [`target_metadata`] name.
pub fn target_from_metadata(metadata: &ObjectMeta) -> Option<Target> {
    let label = |name| map_value(&metadata.labels, name);
    let name = label(OBJECT_NAME).or_else(|| map_value(&metadata.annotations, OBJECT_NAME))?;
    Some((
        Kind::named(label(KIND)?)?,
        Key::new(label(NAMESPACE).unwrap_or_default(), name),
    ))
}

/// The object that a report is about: by its labels, or else its owner, or else its name.
pub fn report_target(metadata: &ObjectMeta) -> Option<Target> {
    let key = Key::from_metadata(metadata);
    let by_owner = || {
        let owner = metadata.owner_references.iter().flatten().next()?;
        Some((Kind::named(&owner.kind)?, owner.name.clone()))
    };
    let by_name = || {
        let (kind, name) = key.name.split_once('-')?;
        Some((
            KINDS.iter().find(|it| it.name.eq_ignore_ascii_case(kind))?,
            name.to_owned(),
        ))
    };
    let by_labels = target_from_metadata(metadata).map(|(kind, key)| (kind, key.name));
    let (kind, name) = by_labels.or_else(by_owner).or_else(by_name)?;
    // Whatever its labels claim, a report can only be about an object in its own namespace.
    Some((kind, Key::new(key.namespace, name)))
}

pub fn is_ours(metadata: &ObjectMeta) -> bool {
    map_value(&metadata.labels, MANAGED_BY) == Some(NAME)
}

pub fn map_value<'a>(map: &'a Option<BTreeMap<String, String>>, name: &str) -> Option<&'a str> {
    map.as_ref()?.get(name).map(String::as_str)
}

/// 32-bit FNV-1a of Go's dump of a string, in the alphabet of Kubernetes' generated names.
fn short_hash(name: &str) -> String {
    let bytes = "(string)".bytes().chain(name.bytes());
    let hash = bytes.fold(0x811c_9dc5_u32, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    });
    let letter = |digit: u8| "456789bcdf".chars().nth(usize::from(digit - b'0'));
    hash.to_string().bytes().filter_map(letter).collect()
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn target(kind: &str, namespace: &str, name: &str) -> Target {
        (Kind::named(kind).unwrap(), Key::new(namespace, name))
    }

    pub fn fingerprint() -> Fingerprint {
        Fingerprint {
            uid: "uid".into(),
            spec: Digest::from_json(&json!(1)),
            config: Digest::from_json(&json!(2)),
        }
    }

    #[test]
    fn a_name_is_hashed_as_trivy_operator_hashes_it() {
        for (kind, name, expected) in [
            ("StatefulSet", "db", "statefulset-db"),
            (
                "ClusterRole",
                "system:controller:node-controller",
                "clusterrole-6f69bb5b79",
            ),
            ("Role", "pod-Reader", "role-65c67c5c64"),
            ("Role", "some-Owner", "role-5ccc5d4cff"),
        ] {
            assert_eq!(report_names(&target(kind, "", name))[0], expected);
        }
        let named = |length| report_names(&target("Pod", "a", &"x".repeat(length)))[0].len();
        assert!(named(59) == 63 && named(60) < 20);
    }

    #[test]
    fn any_name_is_recorded_with_valid_labels() {
        for name in ["pod-Reader", "system:node", &"x".repeat(64)] {
            let target = target("Role", "shop", name);
            let metadata = target_metadata(&target, &fingerprint());
            assert!(
                metadata
                    .labels
                    .iter()
                    .flatten()
                    .all(|(_, value)| is_label_value(value))
            );
            assert_eq!(
                map_value(&metadata.labels, OBJECT_NAME).is_some(),
                name == "pod-Reader"
            );
            assert_eq!(target_from_metadata(&metadata), Some(target));
            assert_eq!(
                Fingerprint::from_metadata(&metadata, "uid"),
                Some(fingerprint())
            );
        }
    }
}
