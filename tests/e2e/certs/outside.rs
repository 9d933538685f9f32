use std::fs;
use std::os::unix::fs::symlink;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{SECRET, VALIDATING, decoded};
use crate::support::{
    Identity, Manifest, NAMESPACE, Reply, Scratch, Stack, eventually, portreeve, repository, run,
    tool, until,
};

/// Updates the folder as the kubelet updates a mounted Secret, by swapping one link.
fn mount(folder: &Scratch, certificate: &str, key: &str) {
    let version = format!("..{}", rand::random::<u32>());
    fs::create_dir(folder.join(&version)).unwrap();
    for (name, content) in [("tls.crt", certificate), ("tls.key", key)] {
        folder.write(&format!("{version}/{name}"), content);
        if !folder.join(name).is_symlink() {
            symlink(format!("..data/{name}"), folder.join(name)).unwrap();
        }
    }
    symlink(version, folder.join("..data_tmp")).unwrap();
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
}

#[tokio::test]
async fn someone_elses_certificate_is_served_and_reloaded_and_nothing_is_injected() {
    let folder = Scratch::create();
    let stack = Stack::builder().features("exceptions");
    let stack = stack.env("PORTREEVE_CERT_DIR", folder.join("").display());
    let stack = stack.install().await;
    let server = &stack.server;
    let says = async |text: &str| {
        let readyz = || async { server.get("/readyz").await.ok() };
        let has_text =
            |reply: &Option<Reply>| reply.as_ref().is_some_and(|r| r.body.contains(text));
        until(text, readyz, has_text).await.unwrap().status
    };
    server.spawn();
    assert_eq!(says("tls.crt: No such file").await, 503);

    let (first, second) = (Identity::generate(), Identity::generate());
    let mut webhooks = stack.get(VALIDATING, "", "portreeve").await.unwrap();
    for webhook in webhooks["webhooks"].as_array_mut().unwrap() {
        webhook["clientConfig"]["caBundle"] = json!(BASE64_STANDARD.encode(&first.authority));
    }
    stack.replace(webhooks).await.unwrap();
    // With its CA after it, as OpenShift writes it, and as saved on Windows.
    let chain = format!("{}{}", first.certificate, first.authority).replace('\n', "\r\n");
    mount(&folder, &chain, &first.key);
    server.ready().await;
    stack.plane.webhooks_in_force().await;

    mount(&folder, &second.certificate, &first.key);
    assert_eq!(says("tls.key does not go with tls.crt").await, 200);
    server.handshake(&first.authority).await.unwrap();

    mount(&folder, &second.certificate, &second.key);
    eventually("the new certificate", || {
        server.handshake(&second.authority)
    })
    .await;

    assert_eq!(stack.get("Secret", NAMESPACE, SECRET).await, None);
    let webhooks = stack.get(VALIDATING, "", "portreeve").await.unwrap();
    assert_eq!(
        decoded(&webhooks["webhooks"][0]["clientConfig"]["caBundle"]),
        first.authority
    );

    each_way_in_the_guide_gives_a_valid_install(&stack).await;
}

/// Runs in the same cluster, as it only makes dry runs.
async fn each_way_in_the_guide_gives_a_valid_install(stack: &Stack) {
    let manifests = run(portreeve().args(["manifests", "--features=exceptions"]), "").await;
    let manifests = manifests.success();
    for (way, mark) in [
        ("files", None),
        ("cert-manager", Some("cert-manager.io/inject-ca-from")),
        (
            "openshift",
            Some("service.beta.openshift.io/inject-cabundle"),
        ),
    ] {
        let folder = Scratch::create();
        symlink(repository("certs"), folder.join("certs")).unwrap();
        folder.write("portreeve.yaml", &manifests);
        let kustomization =
            json!({"resources": ["portreeve.yaml"], "components": [format!("certs/{way}")]});
        folder.write("kustomization.yaml", kustomization.to_string());
        let built = run(tool("kubectl").arg("kustomize").arg(folder.join("")), "").await;
        let objects = built.success().objects();
        let of_kind = |kind| {
            objects
                .iter()
                .find(|object| object["kind"] == kind)
                .unwrap()
        };

        let pod = of_kind("Deployment")["spec"]["template"].to_string();
        assert!(pod.contains("--cert-dir=/etc/portreeve/tls") && pod.contains("portreeve-tls"));
        stack.dry_run(of_kind("Deployment")).await.unwrap();
        if let Some(mark) = mark {
            let metadata = &of_kind(VALIDATING)["metadata"];
            assert!(
                metadata["annotations"][mark].is_string(),
                "{way}: {metadata}"
            );
            assert_eq!(metadata["labels"]["portreeve.dev/inject-ca"], "false");
        }
    }
    stack.dry_run(repository("certs/job.yaml")).await.unwrap();
}
