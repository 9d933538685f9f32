use std::fs;
use std::os::unix::fs::symlink;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{SECRET, VALIDATING, decoded};
use crate::support::{Identity, NAMESPACE, Scratch, Stack, eventually, until};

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
        let has_text = |reply: &Option<crate::support::Reply>| {
            reply.as_ref().is_some_and(|r| r.body.contains(text))
        };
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
}
