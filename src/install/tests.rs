use clap::ValueEnum;

use super::*;
use crate::{audit, aws, certs, cluster, exceptions, iam_sync};

fn defaults() -> Settings {
    Settings {
        namespace: DEFAULT_NAMESPACE.into(),
        image: DEFAULT_IMAGE.into(),
        features: Feature::value_variants().to_vec(),
        admit: Vec::new(),
        cluster_name: None,
        iam_manager_config: false,
        with_v1beta1: false,
        trusted_ca: None,
        webhook_url: None,
    }
}

fn of_kind(settings: &Settings, kind: &str) -> Vec<Value> {
    let mut objects = manifests(settings).unwrap();
    objects.retain(|object| object["kind"] == kind);
    objects
}

#[test]
fn another_namespace_replaces_the_default_everywhere_and_stays_text() {
    let settings = Settings {
        namespace: "123".into(),
        with_v1beta1: true,
        ..defaults()
    };
    let text = json!(manifests(&settings).unwrap()).to_string();
    assert!(!text.contains(r#""portreeve-system""#));
    assert!(!text.contains("caBundle"));
    let binding = &of_kind(&settings, "ClusterRoleBinding")[0];
    assert_eq!(binding["subjects"][0]["namespace"], "123");
}

#[test]
fn a_feature_that_is_off_brings_no_webhook_crd_or_permission() {
    let settings = Settings {
        features: vec![Feature::Exceptions],
        ..defaults()
    };
    let text = json!(manifests(&settings).unwrap()).to_string();
    assert!(text.contains("/validate/policyexception"));
    for absent in ["iammanager", "aquasecurity", "credentialsrequests"] {
        assert!(!text.contains(absent), "{absent}");
    }
}

#[test]
fn no_gitops_tool_may_prune_a_crd_or_the_namespace() {
    let settings = Settings {
        with_v1beta1: true,
        ..defaults()
    };
    let objects = ["CustomResourceDefinition", "Namespace"].map(|kind| of_kind(&settings, kind));
    assert_eq!(objects.each_ref().map(Vec::len), [7, 1]);
    for object in objects.concat() {
        let marks = &object["metadata"]["annotations"];
        assert_eq!(marks["kustomize.toolkit.fluxcd.io/prune"], "disabled");
        assert_eq!(
            marks["argocd.argoproj.io/sync-options"],
            "Prune=false,Delete=false"
        );
    }
}

#[test]
fn a_part_may_watch_the_crds_of_its_own_kinds_and_no_others() {
    let names = |part| {
        let parts = parts::all(Endpoint::Service("any")).into_iter();
        let mut rules = parts
            .filter(|it| it.name == part)
            .flat_map(|it| it.cluster_rules);
        let on_crds =
            rules.find(|rule| rule.resources == Some(vec!["customresourcedefinitions".into()]));
        on_crds.map(|rule| rule.resource_names.unwrap())
    };
    assert_eq!(
        names("aws").unwrap(),
        [
            "awsconfigs.portreeve.dev",
            "infrastructures.config.openshift.io"
        ]
    );
    assert_eq!(names("cluster"), None);
}

#[test]
fn a_url_takes_the_place_of_the_service_and_the_deployment() {
    let settings = Settings {
        webhook_url: Some("https://127.0.0.1:9443/".into()),
        ..defaults()
    };
    assert!(of_kind(&settings, "Deployment").is_empty());
    assert_eq!(
        of_kind(&settings, "MutatingWebhookConfiguration")[0]["webhooks"][0]["clientConfig"],
        json!({"url": "https://127.0.0.1:9443/mutate/iamrole"})
    );
}

#[test]
fn flags_reach_the_server() {
    let settings = Settings {
        features: vec![Feature::Iam, Feature::Audit],
        cluster_name: Some("prod".into()),
        iam_manager_config: true,
        ..defaults()
    };
    let pod = &of_kind(&settings, "Deployment")[0]["spec"]["template"]["spec"];
    let expected = "serve --features=iam,audit --cluster-name=prod --iam-manager-config";
    assert_eq!(
        pod["containers"][0]["args"],
        json!(expected.split(' ').collect::<Vec<_>>())
    );
}

#[test]
fn rules_meant_for_another_products_namespace_name_their_objects() {
    let needs = [
        audit::needs(),
        aws::needs(),
        aws::request_needs(),
        certs::needs(),
        cluster::needs(),
        exceptions::needs(),
        iam_sync::needs(),
    ];
    for (namespace, rules) in needs.into_iter().flat_map(|needs| needs.foreign_rules) {
        for rule in rules {
            let named = rule.resource_names.iter().flatten().count();
            assert!(named > 0, "{namespace}: {rule:?}");
        }
    }
}
