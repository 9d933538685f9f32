//! What each part of Portreeve adds to an install, and which features bring it in.

use std::collections::BTreeMap;

use clap::ValueEnum;
use k8s_openapi::{
    api::{
        admissionregistration::v1::{MutatingWebhook, ValidatingWebhook},
        rbac::v1::PolicyRule,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::ResourceExt;
use serde::Serialize;

use super::webhooks::Endpoint;
use crate::{
    audit, aws, certs,
    cluster::{self, Feature, Needs, rule, rule_for},
    exceptions,
    iam_sync::{self, Admit},
    kinds,
    kinds::{KINDS, Scope},
    model::CONFIG_NAME,
};

/// Serialized, this is what the chart reads from `generated/NAME.yaml`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Part {
    pub name: &'static str,
    /// Any one of these, in `--features` or `--admit`, brings the part in. With none, every install
    /// has it.
    pub features: Vec<String>,
    pub cluster_rules: Vec<PolicyRule>,
    pub own_rules: Vec<PolicyRule>,
    pub mutating: Vec<MutatingWebhook>,
    pub validating: Vec<ValidatingWebhook>,
    pub crds: Vec<CustomResourceDefinition>,
}

/// Every part, by name, which is also the order in which the chart finds them.
pub fn all(endpoint: Endpoint) -> Vec<Part> {
    use Feature::{Audit, Credentials, Exceptions, Iam};
    let part = |name, features: &[Feature], needs| Part::new(name, features, needs, endpoint);
    let admitted = |product: Admit| Part {
        features: vec![product.name().into()],
        ..part(product.name(), &[], product.needs())
    };
    vec![
        admitted(Admit::Ack),
        part("audit", &[Audit], audit::needs()),
        part("aws", &[Iam, Credentials], aws::needs()),
        part("certs", &[], certs::needs()),
        part("cluster", &[], cluster::needs()),
        part("credentials", &[Credentials], aws::request_needs()),
        admitted(Admit::Crossplane),
        part("exceptions", &[Exceptions], exceptions::needs()),
        part("iam", &[Iam], iam_sync::needs()),
    ]
}

/// The CRDs that the registry gives a part. `needs` gains the rules for their objects.
fn own_kinds(part: &str, needs: &mut Needs) -> Vec<CustomResourceDefinition> {
    let mut definitions = Vec::new();
    for kind in KINDS {
        let Some(crd) = kind.crd.as_ref().filter(|crd| crd.part == part) else {
            continue;
        };
        let mut definition = (crd.definition)();
        definition.annotations_mut().extend(never_prune());
        let (group, plural) = (kind.name.group, &definition.spec.names.plural);
        for (resource, verbs) in [
            (plural, crd.verbs),
            (&format!("{plural}/status"), &["patch"]),
        ] {
            if kind.scope == Scope::OwnNamespace {
                needs
                    .own_rules
                    .push(rule_for(CONFIG_NAME, group, &[resource], verbs));
            } else {
                needs.cluster_rules.push(rule(group, &[resource], verbs));
            }
        }
        definitions.push(definition);
    }
    definitions
}

impl Part {
    fn new(name: &'static str, features: &[Feature], mut needs: Needs, endpoint: Endpoint) -> Self {
        let crds = own_kinds(name, &mut needs);
        let crd_rule = needs.crd_rule();
        needs.cluster_rules.extend(crd_rule);
        let mut webhooks = kinds::webhooks();
        webhooks.retain(|webhook| webhook.part == name);
        let mutating = webhooks.iter().filter_map(|it| it.mutating(endpoint));
        // Another product's namespace may not exist and is not ours to create, so no Role can go
        // there. Those rules name their objects, and are granted across the cluster instead.
        let foreign = needs.foreign_rules.into_iter().flat_map(|(_, rules)| rules);
        Self {
            name,
            features: features.iter().map(feature_name).collect(),
            cluster_rules: needs.cluster_rules.into_iter().chain(foreign).collect(),
            own_rules: needs.own_rules,
            mutating: mutating.collect(),
            validating: webhooks.iter().map(|it| it.validating(endpoint)).collect(),
            crds,
        }
    }

    pub fn is_needed_by(&self, features: &[Feature], admit: &[Admit]) -> bool {
        let admitted = admit.iter().map(|it| it.name().to_owned());
        let mut enabled = features.iter().map(feature_name).chain(admitted);
        self.features.is_empty() || enabled.any(|name| self.features.contains(&name))
    }
}

/// Keeps Helm, Argo CD and Flux from deleting an object that has left what they apply. Deleting a
/// CRD or a namespace deletes every object in it.
pub fn never_prune() -> BTreeMap<String, String> {
    let marks = [
        ("helm.sh/resource-policy", "keep"),
        (
            "argocd.argoproj.io/sync-options",
            "Prune=false,Delete=false",
        ),
        ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ];
    marks.map(|(key, value)| (key.into(), value.into())).into()
}

/// The feature as `--features` spells it.
pub fn feature_name(feature: &Feature) -> String {
    let value = feature.to_possible_value().unwrap_or_default();
    value.get_name().to_owned()
}
