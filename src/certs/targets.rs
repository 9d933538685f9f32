//! The objects that get the CA bundle.

use std::{collections::BTreeMap, fmt, str::FromStr};

use anyhow::bail;
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::{
    api::admissionregistration::v1::{
        MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    api::{Patch, PatchParams},
    core::ApiResource,
};
use serde_json::{Value, json};

use super::material::Certificate;
use crate::{
    cluster::{Cluster, Source},
    model::{Raw, at, text_at},
};

const LABEL: &str = "portreeve.dev/inject-ca=true";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Mutating,
    Validating,
    Crd,
}

impl Kind {
    const ALL: [Self; 3] = [Self::Mutating, Self::Validating, Self::Crd];

    fn resource(self) -> ApiResource {
        match self {
            Self::Mutating => ApiResource::erase::<MutatingWebhookConfiguration>(&()),
            Self::Validating => ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
            Self::Crd => ApiResource::erase::<CustomResourceDefinition>(&()),
        }
    }

    /// Whether the text is one of the names that kubectl takes for this kind.
    fn is_called(self, text: &str) -> bool {
        let ApiResource {
            kind,
            plural,
            group,
            ..
        } = self.resource();
        let text = text.to_lowercase();
        let text = text.strip_suffix(&format!(".{group}")).unwrap_or(&text);
        text == kind.to_lowercase()
            || text == plural
            || (self == Self::Crd && ["crd", "crds"].contains(&text))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TargetName {
    kind: Kind,
    name: String,
}

impl FromStr for TargetName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (kind, name) = text.split_once('/').unwrap_or_default();
        if let Some(kind) = Kind::ALL.into_iter().find(|known| known.is_called(kind))
            && !name.is_empty()
        {
            let name = name.to_owned();
            return Ok(Self { kind, name });
        }
        let kinds = Kind::ALL.map(|kind| kind.resource().kind).join(", ");
        bail!("write KIND/NAME, where KIND is one of {kinds}")
    }
}

impl fmt::Display for TargetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.resource().kind, self.name)
    }
}

/// Where to find the labelled targets, and those named with `--inject`.
pub fn sources(named: &[TargetName]) -> Vec<(Kind, Source)> {
    let source = |kind: Kind| Source::new(kind.resource()).page_size(10);
    let labelled = Kind::ALL.map(|kind| (kind, source(kind).with_labels(LABEL)));
    let named = named
        .iter()
        .map(|one| (one.kind, source(one.kind).named(&one.name)));
    labelled.into_iter().chain(named).collect()
}

pub async fn list(
    cluster: &Cluster,
    named: &[TargetName],
) -> kube::Result<BTreeMap<TargetName, Target>> {
    let mut targets = BTreeMap::new();
    for (kind, source) in sources(named) {
        let add = |raw: Raw| {
            let name = TargetName {
                kind,
                name: raw.key().name,
            };
            targets.insert(name, Target::from_raw(&raw));
        };
        source.list(&cluster.client, add).await?;
    }
    Ok(targets)
}

pub struct Target {
    resource_version: Option<String>,
    /// The pointer to each `caBundle`, and its content. A CRD that converts nothing has none.
    ca_bundles: Vec<(String, Vec<u8>)>,
}

impl Target {
    fn from_raw(raw: &Raw) -> Self {
        #[derive(Default, serde::Deserialize)]
        #[serde(default)]
        struct Object {
            webhooks: Vec<Value>,
            spec: Spec,
        }
        #[derive(Default, serde::Deserialize)]
        #[serde(default)]
        struct Spec {
            conversion: Value,
        }
        // The API server has validated the shape. A CRD's schema can be large, and is not parsed.
        let Object { webhooks, spec } = raw.parse().unwrap_or_default();
        let admission = webhooks.iter().enumerate();
        let admission = admission.map(|(n, webhook)| (format!("/webhooks/{n}"), webhook));
        let conversion = (
            "/spec/conversion/webhook".to_owned(),
            at(&spec.conversion, "webhook"),
        );
        let ca_bundle = |(pointer, webhook): (String, &Value)| {
            let pem = BASE64_STANDARD.decode(text_at(webhook, "clientConfig.caBundle"));
            (
                format!("{pointer}/clientConfig/caBundle"),
                pem.unwrap_or_default(),
            )
        };
        let ca_bundles = admission
            .chain([conversion])
            .filter(|(_, webhook)| !at(webhook, "clientConfig").is_null())
            .map(ca_bundle)
            .collect();
        Self {
            resource_version: raw.metadata.resource_version.clone(),
            ca_bundles,
        }
    }

    pub fn bundles(&self) -> impl Iterator<Item = Vec<Certificate>> {
        self.ca_bundles
            .iter()
            .map(|(_, pem)| Certificate::parse_bundle(pem))
    }

    pub fn has(&self, bundle: &str) -> bool {
        self.ca_bundles
            .iter()
            .all(|(_, pem)| pem == bundle.as_bytes())
    }

    /// Writes the bundles that differ and nothing else, then updates `self` from the response.
    ///
    /// Server-side apply would make us co-owner of each webhook, and so block its later removal.
    pub async fn inject(
        &mut self,
        cluster: &Cluster,
        name: &TargetName,
        bundle: &str,
    ) -> kube::Result<()> {
        let value = BASE64_STANDARD.encode(bundle);
        let stale = self
            .ca_bundles
            .iter()
            .filter(|(_, pem)| pem != bundle.as_bytes());
        let patch: Value = stale
            .map(|(path, _)| json!({"op": "add", "path": path, "value": value}))
            // Makes the write a conflict if the object has changed since it was read.
            .chain([
                json!({"op": "add", "path": "/metadata/resourceVersion", "value": self.resource_version}),
            ])
            .collect();
        let patch =
            Patch::<()>::Json(serde_json::from_value(patch).map_err(kube::Error::SerdeError)?);
        let params = PatchParams {
            field_manager: Some(crate::cluster::NAME.to_owned()),
            ..PatchParams::default()
        };
        let api = cluster.api(&name.kind.resource(), "");
        *self = Self::from_raw(&api.patch(&name.name, &params, &patch).await?);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_named_as_for_kubectl() {
        for text in [
            "CustomResourceDefinition/a.b",
            "crd/a.b",
            "customresourcedefinitions.apiextensions.k8s.io/a.b",
        ] {
            assert_eq!(
                text.parse::<TargetName>().unwrap().to_string(),
                "CustomResourceDefinition/a.b"
            );
        }
        for text in ["Secret/a", "crd/", "crd"] {
            assert!(
                text.parse::<TargetName>()
                    .unwrap_err()
                    .to_string()
                    .contains("KIND/NAME")
            );
        }
    }
}
