//! What the chart and `manifests` print, with no cluster.

use std::fs;

use regex::Regex;
use serde_json::{Value, json};

use crate::support::{Manifest, Ran, portreeve, repository, run, tool};

async fn helm_template(values: Value) -> Ran {
    let mut helm = tool("helm");
    helm.args(["template", "any", "--namespace=platform", "--values=-"]);
    run(
        helm.arg(repository("deploy/portreeve")),
        &values.to_string(),
    )
    .await
}

async fn chart(values: Value) -> Vec<Value> {
    helm_template(values).await.success().objects()
}

async fn manifests(flags: &[&str]) -> Ran {
    run(portreeve().arg("manifests").args(flags), "").await
}

fn the<'a>(kind: &str, objects: &'a [Value]) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind);
    found.unwrap_or_else(|| panic!("no {kind}"))
}

fn iamrole_crd(objects: &[Value]) -> &Value {
    let is_it = |object: &&Value| object["spec"]["names"]["kind"] == "Iamrole";
    objects.iter().find(is_it).unwrap()
}

/// Helm makes the namespace itself.
fn comparable(mut objects: Vec<Value>) -> Vec<Value> {
    let whole_numbers = Regex::new(r#"(":-?\d+)\.0([,}])"#).unwrap();
    objects.retain(|object| object["kind"] != "Namespace");
    for object in &mut objects {
        if object["kind"] == "CustomResourceDefinition" {
            // Helm writes a schema's bound of 1.0 as 1.
            let text = whole_numbers
                .replace_all(&object.to_string(), "$1$2")
                .into_owned();
            *object = serde_json::from_str(&text).unwrap();
        }
    }
    objects.sort_by_key(|object| format!("{}{}", object["kind"], object["metadata"]["name"]));
    objects
}

#[tokio::test]
async fn the_chart_and_manifests_print_the_same_objects() {
    let cases = [
        (json!({}), ""),
        (json!({"features": ["audit"]}), "--features=audit"),
        (
            json!({"features": ["credentials", "exceptions"], "image": "own/portreeve:7"}),
            "--features=credentials,exceptions --image=own/portreeve:7",
        ),
        (
            json!({"clusterName": "prod", "iamManagerConfig": true, "withV1beta1": true}),
            "--cluster-name=prod --iam-manager-config --with-v1beta1",
        ),
        (
            json!({"admit": ["ack", "crossplane"]}),
            "--admit=ack,crossplane",
        ),
        (json!({"trustedCa": "corp.ca"}), "--trusted-ca=corp.ca"),
    ];
    for (values, flags) in cases {
        let flags: Vec<_> = flags
            .split_whitespace()
            .chain(["--namespace=platform"])
            .collect();
        let printed = comparable(manifests(&flags).await.success().objects());
        let rendered = comparable(chart(values).await);
        assert_eq!(rendered.len(), printed.len(), "{flags:?}");
        for (rendered, printed) in rendered.iter().zip(&printed) {
            assert_eq!(json_patch::diff(rendered, printed).to_string(), "[]");
        }
    }
}

#[tokio::test]
async fn portreeve_passes_its_own_audit_and_accepts_nothing_needlessly() {
    let on_host = helm_template(json!({"hostNetwork": true})).await.success();
    for install in [manifests(&[]).await.success(), on_host] {
        let check = async |objects: &[Value]| {
            let input = json!(objects).to_string();
            run(portreeve().args(["check", "-"]), &input).await
        };
        let mut objects = install.objects();
        check(&objects).await.success();

        let mut accepted = String::new();
        for object in &mut objects {
            if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations")
                && let Some(Value::String(lines)) = annotations.remove("portreeve.dev/accept")
            {
                accepted += &lines;
            }
        }
        let findings = check(&objects).await.stdout;
        let ids = accepted
            .lines()
            .map(|line| line.split_once(": ").unwrap().0);
        for id in ids.flat_map(|ids| ids.split(',')) {
            assert!(findings.contains(id), "{id} is accepted, but never found");
        }
    }
}

#[tokio::test]
async fn an_outside_certificate_is_mounted_and_has_one_injector() {
    let sources = [
        ("cert-manager", "cert-manager.io/inject-ca-from"),
        ("openshift", "service.beta.openshift.io/inject-cabundle"),
        ("secret", r#""caBundle":"UEVN""#),
    ];
    for (source, _) in sources {
        let certificate = json!({"source": source, "secretName": "mine", "caBundle": "PEM"});
        let objects = chart(json!({"certificate": certificate, "withV1beta1": true})).await;
        for target in [
            the("MutatingWebhookConfiguration", &objects),
            the("ValidatingWebhookConfiguration", &objects),
            iamrole_crd(&objects),
        ] {
            let target = target.to_string();
            assert!(!target.contains("portreeve.dev/inject-ca"));
            for (other, mark) in sources {
                assert_eq!(target.contains(mark), other == source, "{source}: {mark}");
            }
        }
        let pod = &the("Deployment", &objects)["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        let folder = container["volumeMounts"][1]["mountPath"].as_str().unwrap();
        assert_eq!(container["args"][2], format!("--cert-dir={folder}"));
        assert_eq!(pod["volumes"][1]["secret"]["secretName"], "mine");
        let rules = the("ClusterRole", &objects).to_string();
        assert!(!rules.contains("webhookconfigurations"), "{rules}");
    }
}

#[tokio::test]
async fn the_host_network_and_ports_reach_the_pod_and_its_flags() {
    let ports = json!({"webhook": 10260, "http": 10261});
    let objects = chart(json!({"hostNetwork": true, "ports": ports, "features": ["iam"]})).await;
    let pod = &the("Deployment", &objects)["spec"]["template"]["spec"];
    assert_eq!(pod["hostNetwork"], true);
    assert_eq!(pod["dnsPolicy"], "ClusterFirstWithHostNet");
    let container = &pod["containers"][0];
    assert_eq!(container["ports"][0]["containerPort"], 10260);
    assert_eq!(container["args"][2], "--webhook-listen=[::]:10260");
    assert_eq!(container["args"][3], "--http-listen=[::]:10261");
}

#[tokio::test]
async fn a_private_ca_is_mounted_beside_the_images_own() {
    let objects = chart(json!({"trustedCa": "corp"})).await;
    let pod = &the("Deployment", &objects)["spec"]["template"]["spec"];
    let (container, volume) = (&pod["containers"][0], &pod["volumes"][1]);
    let mount = &container["volumeMounts"][1];
    assert_eq!(volume["configMap"]["name"], "corp");
    assert_eq!(mount["name"], volume["name"]);
    let folders = format!("/etc/ssl/certs:{}", mount["mountPath"].as_str().unwrap());
    assert_eq!(
        container["env"][1],
        json!({"name": "SSL_CERT_DIR", "value": folders})
    );
}

#[tokio::test]
async fn bad_settings_are_refused_by_name() {
    for (values, cause) in [
        (json!({"replica": 3}), "replica"),
        (json!({"trustedCa": "-----BEGIN"}), "trustedCa"),
        (json!({"features": ["iams"]}), "/features/0"),
        (json!({"certificate": {"source": "secret"}}), "caBundle"),
        (
            json!({"features": ["audit"], "withV1beta1": true}),
            "must include iam",
        ),
    ] {
        let ran = helm_template(values).await;
        assert!(ran.code == Some(1) && ran.stderr.contains(cause), "{ran:?}");
    }
    for (flags, cause) in [
        (["--trusted-ca", "./ca.pem"], "not a file"),
        (["--namespace", "a\"b"], "lower-case letters"),
        (["--webhook-url", "http://localhost"], "only https"),
        (["--features=audit", "--admit=ack"], "must include iam"),
        (["--features=audit", "--with-v1beta1"], "must include iam"),
    ] {
        let ran = manifests(&flags).await;
        assert!(ran.code == Some(2) && ran.stderr.contains(cause), "{ran:?}");
    }
}

#[tokio::test]
async fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = run(portreeve().args(["completions", shell]), "").await;
        assert!(script.success().contains("fail-on"), "{shell}");
    }
}

#[tokio::test]
async fn alerts_and_the_dashboard_ask_only_for_metrics_that_exist() {
    let monitoring =
        json!({"serviceMonitor": true, "alerts": true, "dashboard": true, "labels": {"team": "a"}});
    let objects = chart(json!({"monitoring": monitoring})).await;
    assert_eq!(
        the("ServiceMonitor", &objects)["metadata"]["labels"]["team"],
        "a"
    );
    let dashboard = the("ConfigMap", &objects)["data"]["portreeve.json"].as_str();
    let dashboard: Value = serde_json::from_str(dashboard.unwrap()).unwrap();
    let queries = json!([
        dashboard["panels"],
        the("PrometheusRule", &objects)["spec"]["groups"]
    ]);

    let files = walkdir::WalkDir::new(repository("src"))
        .into_iter()
        .flatten();
    let source: String = files
        .filter_map(|file| fs::read_to_string(file.path()).ok())
        .collect();
    let metric = Regex::new(r"\b((?:portreeve|trivy)_\w+?)(?:_total|_bucket)?\b").unwrap();
    let queries = queries.to_string();
    let names: Vec<_> = metric
        .captures_iter(&queries)
        .map(|it| it[1].to_owned())
        .collect();
    assert!(names.len() > 10);
    for name in names {
        assert!(source.contains(&format!("\"{name}\"")), "{name}");
    }
}

#[tokio::test]
async fn teams_get_access_only_where_it_is_asked_for_and_never_to_a_status() {
    let usual = chart(json!({})).await;
    let mut added = chart(json!({"teamAccess": true})).await;
    added.retain(|object| !usual.contains(object));
    let rules = added
        .iter()
        .filter_map(|it| it["rules"].as_array())
        .flatten();
    let may_write = |rule: &&Value| rule["verbs"] != json!(["get", "list", "watch"]);
    let written: Vec<_> = rules.filter(may_write).map(|it| &it["resources"]).collect();
    assert_eq!((added.len(), written), (4, vec![&json!(["iamroles"])]));
}
