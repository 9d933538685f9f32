//! The objects that install Portreeve.
//!
//! ```text
//! deploy/portreeve/objects.yaml ──┬──▶ `portreeve manifests`
//! `kinds`, each part's `needs()` ─┴──▶ crds/, deploy/portreeve/generated/ ──▶ the Helm chart
//! ```

#[cfg(test)]
mod generated;
mod parts;
#[cfg(test)]
mod tests;
mod webhooks;

use std::iter;

use k8s_openapi::{
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        apps::v1::Deployment,
        core::v1::{ConfigMapVolumeSource, EnvVar, PodSpec, Volume, VolumeMount},
        rbac::v1::{ClusterRole, Role},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use self::{parts::Part, webhooks::Endpoint};
use crate::{
    cluster::{DEFAULT_NAMESPACE, Feature},
    iam_sync::Admit,
};

pub const DEFAULT_IMAGE: &str = concat!("portreeve:", env!("CARGO_PKG_VERSION"));

const OBJECTS: &str = include_str!("../../deploy/portreeve/objects.yaml");

/// What differs between installs.
pub struct Settings {
    /// A DNS label.
    pub namespace: String,
    pub image: String,
    pub features: Vec<Feature>,
    pub admit: Vec<Admit>,
    pub cluster_name: Option<String>,
    pub iam_manager_config: bool,
    pub with_v1beta1: bool,
    /// A ConfigMap of more CAs to trust for AWS.
    pub trusted_ca: Option<String>,
    /// Where Portreeve listens when it runs outside the cluster.
    pub webhook_url: Option<String>,
}

/// `objects.yaml`. What is passed through untouched stays untyped.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Objects {
    service_account: Value,
    cluster_role: ClusterRole,
    cluster_role_binding: Value,
    role: Role,
    role_binding: Value,
    service: Value,
    deployment: Deployment,
    trusted_ca: TrustedCa,
    disruption_budget: Value,
    mutating_webhooks: MutatingWebhookConfiguration,
    validating_webhooks: ValidatingWebhookConfiguration,
}

/// What the pod gains with a ConfigMap of CAs.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct TrustedCa {
    variable: EnvVar,
    mount: VolumeMount,
}

/// A whole install, in an order that applies in one pass.
pub fn manifests(settings: &Settings) -> Result<Vec<Value>, serde_saphyr::Error> {
    let mut objects: Objects =
        serde_saphyr::from_str(&OBJECTS.replace(DEFAULT_NAMESPACE, &settings.namespace))?;
    let endpoint = match &settings.webhook_url {
        Some(url) => Endpoint::Url(url),
        None => Endpoint::Service(&settings.namespace),
    };
    let mut crds = Vec::new();
    for part in parts::all(endpoint) {
        if part.is_needed_by(&settings.features, &settings.admit) {
            crds.extend(objects.take_in(part));
        }
    }
    let crds = crds.into_iter().map(|crd| {
        if settings.with_v1beta1 && crd.spec.names.kind == "Iamrole" {
            json!(webhooks::with_conversion(crd, endpoint))
        } else {
            json!(crd)
        }
    });
    webhooks::ask_for_bundle(objects.mutating_webhooks.labels_mut());
    webhooks::ask_for_bundle(objects.validating_webhooks.labels_mut());

    let metadata = json!({"name": settings.namespace, "annotations": parts::never_prune()});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
    let mut manifests: Vec<Value> = iter::once(namespace).chain(crds).collect();
    manifests.extend([
        objects.service_account,
        json!(objects.cluster_role),
        objects.cluster_role_binding,
        json!(objects.role),
        objects.role_binding,
        objects.service,
    ]);
    if settings.webhook_url.is_none() {
        let deployment = settings.configure(objects.deployment, &objects.trusted_ca);
        manifests.extend([json!(deployment), objects.disruption_budget]);
    }
    manifests.extend([
        json!(objects.mutating_webhooks),
        json!(objects.validating_webhooks),
    ]);
    Ok(manifests)
}

impl Objects {
    /// Adds a part's rules and webhooks, and hands back its CRDs. All parts share one role, so
    /// that applying with fewer features takes the others' permissions away.
    fn take_in(&mut self, part: Part) -> Vec<CustomResourceDefinition> {
        fn append<T>(list: &mut Option<Vec<T>>, items: Vec<T>) {
            list.get_or_insert_default().extend(items);
        }
        append(&mut self.cluster_role.rules, part.cluster_rules);
        append(&mut self.role.rules, part.own_rules);
        append(&mut self.mutating_webhooks.webhooks, part.mutating);
        append(&mut self.validating_webhooks.webhooks, part.validating);
        part.crds
    }
}

impl TrustedCa {
    fn add_to(&self, pod: &mut PodSpec, config_map: &str) {
        for container in &mut pod.containers {
            container
                .env
                .get_or_insert_default()
                .push(self.variable.clone());
            container
                .volume_mounts
                .get_or_insert_default()
                .push(self.mount.clone());
        }
        pod.volumes.get_or_insert_default().push(Volume {
            name: self.mount.name.clone(),
            config_map: Some(ConfigMapVolumeSource {
                name: config_map.to_owned(),
                ..Default::default()
            }),
            ..Default::default()
        });
    }
}

impl Settings {
    fn configure(&self, mut deployment: Deployment, ca: &TrustedCa) -> Deployment {
        let pods = deployment.spec.iter_mut();
        let pods = pods.filter_map(|spec| spec.template.spec.as_mut());
        for pod in pods {
            for container in &mut pod.containers {
                container.image = Some(self.image.clone());
                container.args = Some(self.serve_arguments());
            }
            if let Some(config_map) = &self.trusted_ca {
                ca.add_to(pod, config_map);
            }
        }
        deployment
    }

    fn serve_arguments(&self) -> Vec<String> {
        let features: Vec<_> = self.features.iter().map(parts::feature_name).collect();
        let mut arguments = vec!["serve".into(), format!("--features={}", features.join(","))];
        arguments.extend(
            self.cluster_name
                .iter()
                .map(|name| format!("--cluster-name={name}")),
        );
        if !self.admit.is_empty() {
            let products: Vec<_> = self.admit.iter().map(|it| it.name()).collect();
            arguments.push(format!("--admit={}", products.join(",")));
        }
        if self.iam_manager_config {
            arguments.push("--iam-manager-config".into());
        }
        arguments
    }
}
