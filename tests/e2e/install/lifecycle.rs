//! Install, upgrade and uninstall with real Helm.

use std::fs;

use serde_json::{Value, json};

use super::{CONFIGURATIONS, GUARDRAIL, ROLE, documented};
use crate::support::{
    ControlPlane, Moto, NAMESPACE, Scratch, Server, eventually, repository, run, tool,
};

const CRD: &str = "CustomResourceDefinition";
const IAMROLES: &str = "iamroles.iammanager.keikoproj.io";

struct Release {
    plane: ControlPlane,
    chart: Scratch,
}

impl Release {
    /// With no kubelet, the server runs on this machine. So this copy of the chart differs in
    /// its Service alone, which leads here.
    async fn prepare() -> Self {
        let (plane, chart) = (ControlPlane::start().await, Scratch::create());
        let port = plane.webhook_url().rsplit_once(':').unwrap().1.to_owned();
        let source = repository("deploy/portreeve");
        for entry in walkdir::WalkDir::new(&source) {
            let path = entry.unwrap().into_path();
            let copy = chart
                .join("chart")
                .join(path.strip_prefix(&source).unwrap());
            if path.is_dir() {
                fs::create_dir_all(copy).unwrap();
                continue;
            }
            let text = fs::read_to_string(path).unwrap();
            let text = text.replace("port: 443", &format!("port: {port}")).replace(
                "selector: *labels",
                "type: ExternalName\n    externalName: localhost",
            );
            fs::write(copy, text).unwrap();
        }
        Self { plane, chart }
    }

    async fn helm(&self, command: &str) {
        let mut helm = tool("helm");
        helm.args(command.split(' '))
            .args(["--namespace", NAMESPACE])
            .current_dir(self.chart.join(""))
            .env("KUBECONFIG", self.plane.kubeconfig());
        run(&mut helm, "").await.success();
    }

    async fn bundles(&self) -> Vec<Value> {
        let mut bundles = Vec::new();
        for kind in CONFIGURATIONS {
            let configuration = self.plane.get(kind, "", "portreeve").await.unwrap();
            let webhooks = configuration["webhooks"].as_array().unwrap().iter();
            bundles.extend(webhooks.map(|hook| hook["clientConfig"]["caBundle"].clone()));
        }
        bundles
    }

    /// Runs what the Deployment would, and checks that a restricted namespace takes its pod.
    async fn serve(&self, moto: &Moto) -> Server {
        let deployment = self.plane.get("Deployment", NAMESPACE, "portreeve").await;
        let pod = &deployment.unwrap()["spec"]["template"]["spec"];
        let metadata = json!({"name": "trial", "namespace": NAMESPACE});
        let trial = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod});
        self.plane.dry_run(trial).await.unwrap();

        let args: Vec<String> =
            serde_json::from_value(pod["containers"][0]["args"].clone()).unwrap();
        let server = Server::new(&self.plane).await;
        server
            .args(args.strip_prefix(&["serve".to_owned()]).unwrap())
            .without_env("PORTREEVE_WEBHOOK_URL")
            .without_env("PORTREEVE_CLUSTER_NAME")
            .env("AWS_ENDPOINT_URL", moto.url());
        server.start().await;
        self.plane.webhooks_in_force().await;
        server
    }
}

#[tokio::test]
async fn an_upgrade_keeps_the_bundle_and_an_uninstall_keeps_the_roles() {
    let (release, moto) = tokio::join!(Release::prepare(), Moto::start());
    let plane = &release.plane;
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let metadata = json!({"name": NAMESPACE, "labels": labels});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
    plane.apply(namespace).await.unwrap();

    release
        .helm("install portreeve ./chart --set clusterName=prod")
        .await;
    let server = release.serve(&moto).await;
    let team = plane.namespace("shop").await;
    plane.apply(GUARDRAIL).await.unwrap();
    eventually("the role to be admitted", || plane.apply_in(&team, ROLE)).await;
    plane
        .wait_for("Iamrole", &team, "api", "/status/state", "Ready")
        .await;
    let roles = moto.role_names().await;
    assert_eq!(roles, [format!("k8s-prod.{team}.api")]);
    let bundles = release.bundles().await;
    assert!(bundles.iter().all(Value::is_string), "{bundles:?}");

    // Stopped, so that nothing could put a wiped bundle back.
    server.terminate().await;
    release
        .helm("upgrade portreeve ./chart --reuse-values --set replicas=3,withV1beta1=true")
        .await;
    plane
        .wait_for("Deployment", NAMESPACE, "portreeve", "/spec/replicas", 3)
        .await;
    assert_eq!(release.bundles().await, bundles);

    server.start().await;
    let as_v1beta1 =
        format!("/apis/iammanager.keikoproj.io/v1beta1/namespaces/{team}/iamroles/api");
    eventually("conversion through the Service", || async {
        let reply = plane.request("GET", &as_v1beta1, None).await;
        (reply.status == 200).then_some(()).ok_or(reply)
    })
    .await;

    let v1beta1_off = serde_json::from_str(&documented("--type=json -p '", "'")).unwrap();
    plane.patch(CRD, "", IAMROLES, v1beta1_off).await.unwrap();
    release.helm("uninstall portreeve").await;
    server.terminate().await;
    for kind in CONFIGURATIONS {
        assert!(plane.list(kind, "").await.is_empty(), "{kind}");
    }
    for crd in plane.list(CRD, "").await {
        assert_eq!(crd["spec"]["conversion"], json!({"strategy": "None"}));
    }
    let role = plane.get("Iamrole", &team, "api").await.unwrap();
    assert!(role["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(moto.role_names().await, roles);

    // The CRDs that stayed behind do not stand in the way of coming back.
    release.helm("install portreeve ./chart").await;
}
