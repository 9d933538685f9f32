//! How the API server is told to call Portreeve. No `caBundle` is ever written here, so applying
//! again cannot wipe the injected one.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::admissionregistration::v1::{
        MatchCondition, MutatingWebhook, RuleWithOperations, ServiceReference, ValidatingWebhook,
        WebhookClientConfig,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1 as crd,
};
use kube::ResourceExt;

use crate::{cluster::NAME, kinds::Webhook, role::iamrole::conversion};

/// Finalizers and labels can be changed with no replica up. Being deleted is no reason to skip:
/// a finalizer can hold such an object in force for ever.
const CHANGES_WHAT_IS_JUDGED: &str = "request.operation != 'UPDATE' \
    || object.?spec != oldObject.?spec \
    || object.metadata.?annotations != oldObject.metadata.?annotations";
const TIMEOUT_SECONDS: i32 = 10;

/// Where the API server finds Portreeve.
#[derive(Clone, Copy)]
pub enum Endpoint<'a> {
    /// The Service in this namespace.
    Service(&'a str),
    Url(&'a str),
}

impl Endpoint<'_> {
    fn client_config(self, path: &str) -> WebhookClientConfig {
        match self {
            Self::Service(namespace) => WebhookClientConfig {
                service: Some(ServiceReference {
                    name: NAME.into(),
                    namespace: namespace.into(),
                    path: Some(path.into()),
                    port: Some(443),
                }),
                ..Default::default()
            },
            Self::Url(url) => WebhookClientConfig {
                url: Some(format!("{}{path}", url.trim_end_matches('/'))),
                ..Default::default()
            },
        }
    }
}

impl Webhook {
    pub fn validating(&self, endpoint: Endpoint) -> ValidatingWebhook {
        ValidatingWebhook {
            name: format!("{}.portreeve.dev", self.route),
            client_config: endpoint.client_config(&format!("/validate/{}", self.route)),
            admission_review_versions: vec!["v1".into()],
            failure_policy: Some("Fail".into()),
            match_policy: Some("Equivalent".into()),
            match_conditions: Some(vec![MatchCondition {
                name: "changes-spec-or-annotations".into(),
                expression: self.match_condition(),
            }]),
            rules: Some(vec![RuleWithOperations {
                api_groups: Some(self.groups().iter().map(ToString::to_string).collect()),
                api_versions: Some(vec![self.version.into()]),
                operations: Some(vec!["CREATE".into(), "UPDATE".into()]),
                resources: Some(self.resources.iter().map(ToString::to_string).collect()),
                scope: Some("*".into()),
            }]),
            side_effects: "NoneOnDryRun".into(),
            timeout_seconds: Some(TIMEOUT_SECONDS),
            ..Default::default()
        }
    }

    fn match_condition(&self) -> String {
        let Some(label) = self.judged_label else {
            return CHANGES_WHAT_IS_JUDGED.into();
        };
        let value = format!("metadata.?labels[?'{label}']");
        format!("{CHANGES_WHAT_IS_JUDGED} || object.{value} != oldObject.{value}")
    }

    pub fn mutating(&self, endpoint: Endpoint) -> Option<MutatingWebhook> {
        let is_needed = MatchCondition {
            name: "lacks-a-default".into(),
            expression: self.mutate?.is_needed.into(),
        };
        let mut same = self.validating(endpoint);
        same.match_conditions
            .get_or_insert_default()
            .push(is_needed);
        Some(MutatingWebhook {
            name: same.name,
            client_config: endpoint.client_config(&format!("/mutate/{}", self.route)),
            admission_review_versions: same.admission_review_versions,
            failure_policy: same.failure_policy,
            match_policy: same.match_policy,
            match_conditions: same.match_conditions,
            rules: same.rules,
            side_effects: same.side_effects,
            timeout_seconds: same.timeout_seconds,
            ..Default::default()
        })
    }
}

pub fn ask_for_bundle(labels: &mut BTreeMap<String, String>) {
    labels.insert("portreeve.dev/inject-ca".into(), "true".into());
}

/// The Iamrole CRD with `v1beta1` served through `/convert`.
pub fn with_conversion(
    iamroles: crd::CustomResourceDefinition,
    endpoint: Endpoint,
) -> crd::CustomResourceDefinition {
    let WebhookClientConfig { service, url, .. } = endpoint.client_config("/convert");
    let service = service.map(|service| crd::ServiceReference {
        name: service.name,
        namespace: service.namespace,
        path: service.path,
        port: service.port,
    });
    let mut iamroles = conversion::with_v1beta1(iamroles);
    ask_for_bundle(iamroles.labels_mut());
    iamroles.spec.conversion = Some(crd::CustomResourceConversion {
        strategy: "Webhook".into(),
        webhook: Some(crd::WebhookConversion {
            client_config: Some(crd::WebhookClientConfig {
                service,
                url,
                ca_bundle: None,
            }),
            conversion_review_versions: vec!["v1".into()],
        }),
    });
    iamroles
}
